"""What the packages above this one use of it, beyond its public names."""

from tenskern.learn._action_labels import encoded
from tenskern.learn._base import Place, _first_device_array, _moved, to_host
from tenskern.learn._items import stacked
from tenskern.learn._kernel import KernelEstimator
from tenskern.learn._out_of_core import (
    claimed,
    ensure_disk,
    strip_products,
    tile_side,
    working_bytes,
)
from tenskern.learn._stored import StoredEstimator

__all__ = [
    "KernelEstimator",
    "Place",
    "StoredEstimator",
    "_first_device_array",
    "_moved",
    "claimed",
    "encoded",
    "ensure_disk",
    "stacked",
    "strip_products",
    "tile_side",
    "to_host",
    "working_bytes",
]
