import os
from pathlib import Path

import numpy as np
import pytest
import tensorly as tl
from hypothesis import HealthCheck, settings

from tests.support import backends

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_report_header():
    return "backends: " + ", ".join(backend.label for backend in backends.ALL)


def _activate(backend):
    tl.set_backend(backend.name)
    yield backend
    active = tl.get_backend()
    tl.set_backend("numpy")
    assert active == backend.name, "a call left the backend changed"


@pytest.fixture(params=backends.ALL, ids=lambda backend: backend.label)
def be(request):
    """Each backend and device in turn, made active."""
    yield from _activate(request.param)


@pytest.fixture(params=backends.TORCH or [None], ids=lambda backend: backend and backend.label)
def pt(request):
    """PyTorch on each of its devices, made active."""
    if request.param is None:
        pytest.skip("PyTorch is not installed")
    yield from _activate(request.param)


@pytest.fixture
def emulated():
    """The emulated CuPy backend, whose `emulated_cupy.counts` see every operation and wait."""
    if not backends.EMULATED:
        pytest.skip("real CuPy is in use")
    yield from _activate(backends.CUPY)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def real_data():
    """Finds a real data set's folder under TENSKERN_DATA, or skips."""

    def find(name):
        root = os.environ.get("TENSKERN_DATA")
        if not root or not Path(root, name).exists():
            pytest.skip(f"set TENSKERN_DATA to a folder that holds {name}")
        return Path(root, name)

    return find
