"""The only code that tells NumPy, PyTorch and CuPy apart, and the performance core."""

from tenskern.backend._config import Config, config_context, get_config, set_config
from tenskern.backend._contract import contract
from tenskern.backend._devices import synchronize, to_backend, to_numpy
from tenskern.backend._plan import ContractionPlan, plan_contraction
from tenskern.backend._schedule import TooLargeError

__all__ = [
    "Config",
    "ContractionPlan",
    "TooLargeError",
    "config_context",
    "contract",
    "get_config",
    "plan_contraction",
    "set_config",
    "synchronize",
    "to_backend",
    "to_numpy",
]
