"""One file for each array library, and the settings."""

from tenskern._arrays._config import Config, config_context, get_config, set_config
from tenskern._arrays._numpy import CONTAINERS, IN_GRAPH
from tenskern._arrays._ops import (
    BACKENDS,
    Array,
    Device,
    Shape,
    constant_table,
    flattened,
    identity,
    indices,
    ops,
    primitives,
    using_backend,
    with_value,
)
from tenskern._arrays._sums import matmul, pairwise_sum

__all__ = [
    "BACKENDS",
    "CONTAINERS",
    "IN_GRAPH",
    "Array",
    "Config",
    "Device",
    "Shape",
    "config_context",
    "constant_table",
    "flattened",
    "get_config",
    "identity",
    "indices",
    "matmul",
    "ops",
    "pairwise_sum",
    "primitives",
    "set_config",
    "using_backend",
    "with_value",
]
