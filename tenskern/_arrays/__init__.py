"""One file for each array library, the settings, and planned contractions."""

from tenskern._arrays._config import Config, config_context, get_config, set_config
from tenskern._arrays._fused import sum_of_products, symmetrized
from tenskern._arrays._ops import (
    BACKENDS,
    Array,
    Device,
    constant_table,
    identity,
    ops,
    primitives,
    using_backend,
)
from tenskern._arrays._plan import ContractionPlan, Layout, Preparation, plan_contraction

__all__ = [
    "BACKENDS",
    "Array",
    "Config",
    "ContractionPlan",
    "Device",
    "Layout",
    "Preparation",
    "config_context",
    "constant_table",
    "get_config",
    "identity",
    "ops",
    "plan_contraction",
    "primitives",
    "set_config",
    "sum_of_products",
    "symmetrized",
    "using_backend",
]
