"""One file for each array library, the settings, and planned contractions."""

from tenskern._arrays._config import Config, config_context, get_config, set_config
from tenskern._arrays._numpy import CONTAINERS, IN_GRAPH
from tenskern._arrays._ops import (
    BACKENDS,
    Array,
    Device,
    constant_table,
    flattened,
    identity,
    indices,
    ops,
    primitives,
    using_backend,
    with_value,
)
from tenskern._arrays._plan import (
    ContractionPlan,
    MatrixStack,
    Product,
    Reduction,
    Shape,
    plan_contraction,
    plan_einsums,
)
from tenskern._arrays._sums import LONG_SUM, matmul, pairwise_sum

__all__ = [
    "BACKENDS",
    "CONTAINERS",
    "IN_GRAPH",
    "LONG_SUM",
    "Array",
    "Config",
    "ContractionPlan",
    "Device",
    "MatrixStack",
    "Product",
    "Reduction",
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
    "plan_contraction",
    "plan_einsums",
    "primitives",
    "set_config",
    "using_backend",
    "with_value",
]
