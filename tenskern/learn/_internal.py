"""What the packages above this one use of it, beyond its public names."""

from tenskern.learn._action import encoded, encoded_classes
from tenskern.learn._base import (
    DECOMPOSITIONS,
    Place,
    _first_device_array,
    _moved,
    expanded,
    to_host,
)
from tenskern.learn._kernel import KernelEstimator
from tenskern.learn._named import median_sample, with_own_bandwidth

__all__ = [
    "DECOMPOSITIONS",
    "KernelEstimator",
    "Place",
    "_first_device_array",
    "_moved",
    "encoded",
    "encoded_classes",
    "expanded",
    "median_sample",
    "to_host",
    "with_own_bandwidth",
]
