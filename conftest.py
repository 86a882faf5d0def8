"""Leaves out the modules and tests whose optional dependency is not installed."""

import os
from importlib.util import find_spec

import numpy as np
import pytest

_NEEDS = {
    "torch": [
        *("tenskern/_arrays/_torch*.py", "tenskern/nn", "tests/nn"),
        *("tests/formats/write_checkpoint.py", "tests/support/training_pair.py"),
        *("tests/formats/write_layers.py", "tests/support/emulated_torch.py"),
        "tenskern/_cuda/_torch.py",
    ],
    "jax": ["tenskern/_arrays/_jax*.py"],
    "cupy": ["tenskern/_arrays/_cupy.py", "tenskern/_cuda/_cupy.py"],
    "numba": [
        *("tenskern/_simd/_*", "tenskern/*/_numba"),
        *("tests/backend/compiled", "tests/support/scratch.py"),
    ],
    "matplotlib": ["tenskern/plot", "tests/plot"],
    "dask": ["tenskern/distributed/_graphs.py", "tests/distributed/test_dask.py"],
}

collect_ignore_glob = [
    path for module, paths in _NEEDS.items() if find_spec(module) is None for path in paths
]


def pytest_configure(config):
    """Parallel workers inherit one thread each; spinning threads would starve their neighbours."""
    if config.getoption("numprocesses", None):
        for library in ("OMP", "OPENBLAS", "MKL"):
            os.environ.setdefault(f"{library}_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _examples_know_numpy(doctest_namespace):
    doctest_namespace["np"] = np
