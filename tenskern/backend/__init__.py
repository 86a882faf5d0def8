"""Settings, devices and planned contractions."""

from tenskern._arrays import (
    Config,
    config_context,
    get_config,
    set_config,
)
from tenskern._engine import TooLargeError, routes_taken
from tenskern._plans import ContractionPlan
from tenskern.backend._contract import contract, plan_contraction
from tenskern.backend._devices import synchronize, to_backend, to_numpy

__all__ = [
    "Config",
    "ContractionPlan",
    "TooLargeError",
    "config_context",
    "contract",
    "get_config",
    "plan_contraction",
    "routes_taken",
    "set_config",
    "synchronize",
    "to_backend",
    "to_numpy",
]
