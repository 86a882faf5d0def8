"""Tensor kernels that run on NumPy, PyTorch, CuPy or JAX after ``tensorly.set_backend``."""

from tenskern import _store as _store  # it lets old pickles find the names that have moved
from tenskern import (
    algebra,
    backend,
    datasets,
    descriptors,
    epn,
    extend,
    grassmann,
    kernels,
    skeleton,
)
from tenskern.backend import config_context, contract, get_config, set_config

__version__ = "0.1.0"

__all__ = [
    "algebra",
    "backend",
    "config_context",
    "contract",
    "datasets",
    "descriptors",
    "epn",
    "extend",
    "get_config",
    "grassmann",
    "kernels",
    "set_config",
    "skeleton",
]
