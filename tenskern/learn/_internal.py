"""What the packages above this one use of it, beyond its public names."""

from tenskern.learn._action import encoded, is_model_file
from tenskern.learn._base import Place, _first_device_array, _moved, to_host
from tenskern.learn._items import stacked
from tenskern.learn._kernel import KernelEstimator

__all__ = [
    "KernelEstimator",
    "Place",
    "_first_device_array",
    "_moved",
    "encoded",
    "is_model_file",
    "stacked",
    "to_host",
]
