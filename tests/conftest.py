import gc
import os
import zlib
from collections import Counter, defaultdict
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tensorly as tl
from hypothesis import HealthCheck, settings

from tenskern import config_context
from tenskern._arrays import using_backend
from tests.support import backends, host_kernels

MOST_DEFAULT_CASES = 6  # of one test; its other cases are `thorough`

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Tracers make many small objects, and each full collection would walk all of PyTorch."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_report_header():
    return "backends: " + ", ".join(backend.label for backend in backends.ALL)


def pytest_addoption(parser):
    parser.addoption(
        "--one-of-each",
        action="store_true",
        help="run one variant of each test, but all of the files test_devices.py",
    )


def pytest_itemcollected(item):
    """Eager JAX compiles every step anew, and emulating CuPy is slow, so both run in part."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    label = getattr(params.get("be"), "label", None)
    if label in ("jax", "jax-cuda"):
        quick = params.get("name") in ("contract", "pack", "matrix_power", "grassmann_kernel")
        shared = item.path.name in ("test_call.py", "test_extend.py") or (
            quick and item.originalname.startswith("test_keeps_dtype")
        )
        shared |= item.originalname == "test_a_tied_symmetric_tensor_stays_symmetric_in_any_company"
        item.add_marker("thorough" if shared else "slow")
    elif label == "cupy-emulated" and item.path.parent.name != "tests":
        item.add_marker("thorough")


def _axes(item):
    """The item's value on each axis of its test's grid: a `parametrize`, or a fixture's params."""
    params = dict(item.callspec.params)
    for mark in item.iter_markers("parametrize"):
        names = (
            mark.args[0].replace(",", " ").split() if type(mark.args[0]) is str else mark.args[0]
        )
        yield tuple((name, id(params.pop(name))) for name in names)
    yield from ((name, id(value)) for name, value in params.items())


def _thin_out_grids(items):
    """Keep a few cases of each test, which between them take as many values as they can."""
    grids = defaultdict(list)
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        if hasattr(item, "callspec") and not marks & {"slow", "thorough", "skip", "every_case"}:
            grids[item.nodeid.partition("[")[0]].append((item, list(_axes(item))))
    for grid in grids.values():
        uses = Counter()
        grid.sort(key=lambda case: zlib.crc32(case[0].name.encode()))  # spread over a long list
        for _ in range(MOST_DEFAULT_CASES):
            if new := [case for case in grid if not all(uses[value] for value in case[1])]:
                case = min(new, key=lambda case: sum(uses[value] or -99 for value in case[1]))
                uses.update(case[1])
                grid.remove(case)
        for item, _ in grid:
            item.add_marker("thorough")


def _one_of_each(items):
    variants = defaultdict(list)
    for item in items:
        whole = item.path.name == "test_devices.py"
        variants[item.nodeid if whole else item.nodeid.partition("[")[0]].append(item)
    for group in variants.values():  # other runs have CuPy's stand-in, so prefer another device
        group[:] = [x for x in group if "cupy-emulated" not in x.name] or group
    # A checksum picks the same one in every process, and another place in each test's list.
    return [x[zlib.crc32(name.encode()) % len(x)] for name, x in variants.items()]


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    # This comes before pytest selects by marker. A file that the command line names runs whole.
    named = {Path(x.partition("::")[0]).resolve() for x in config.args}
    _thin_out_grids([item for item in items if item.path not in named])
    result = yield
    if config.getoption("--one-of-each"):
        items[:] = _one_of_each(items)
    return result


def _activate(backend):
    """JAX runs its own formulas, as on a GPU. test_host.py has the calls that NumPy runs for it."""
    tl.set_backend(backend.name)
    with config_context(compiled=False) if backend.name == "jax" else nullcontext():
        yield backend
    active = tl.get_backend()
    tl.set_backend("numpy")
    assert active == backend.name, "a call left the backend changed"


def _each(*candidates):
    """Fixture parameters, marked so that ``pytest -m gpu`` selects the GPUs."""
    return [
        pytest.param(x, id=x.label, marks=[pytest.mark.gpu] * x.counts_as_gpu)
        for x in candidates
        if x is not None
    ] or [pytest.param(None, marks=pytest.mark.skip(reason="PyTorch is not installed"))]


def _allow_atomics(backend, monkeypatch):
    """A GPU sums some gradients in no fixed order, and `gradcheck` wants two runs to be equal."""
    import torch

    for name in ("gradcheck", "gradgradcheck") if backend.device != "cpu" else ():
        check = partial(getattr(torch.autograd, name), nondet_tol=1e-9)
        monkeypatch.setattr(torch.autograd, name, check)


@pytest.fixture(params=_each(*backends.ALL))
def be(request):
    """Each backend and device in turn, made active."""
    yield from _activate(request.param)


@pytest.fixture(params=_each(*backends.TORCH))
def pt(request, monkeypatch):
    """PyTorch on each of its devices, made active."""
    _allow_atomics(request.param, monkeypatch)
    yield from _activate(request.param)


@pytest.fixture(params=_each(*backends.TORCH))
def device(request, monkeypatch):
    """The name of each PyTorch device, for layers, which work under any active backend."""
    _allow_atomics(request.param, monkeypatch)
    return request.param.device


@pytest.fixture(params=_each(backends.TORCH_GPU))
def torch_gpu(request, monkeypatch):
    """PyTorch on a GPU, real or emulated, made active."""
    _allow_atomics(request.param, monkeypatch)
    yield from _activate(request.param)


@pytest.fixture(params=_each(backends.CUPY))
def cupy_gpu(request):
    """CuPy, real or emulated, made active."""
    yield from _activate(request.param)


@pytest.fixture(params=_each(backends.CUPY, backends.TORCH_GPU))
def cuda(request):
    """Each library on a GPU, real or emulated, made active, with the CUDA kernels on."""
    if "emulated" in request.param.label and not host_kernels.AVAILABLE:
        pytest.skip("the kernels need a GPU, or g++ on Linux")
    with config_context(cuda_kernels=True):
        yield from _activate(request.param)


@pytest.fixture
def emulated():
    """The emulated CuPy backend, whose `emulated_cupy.counts` see every operation and wait."""
    if not backends.EMULATED:
        pytest.skip("real CuPy is in use")
    yield from _activate(backends.CUPY)


@pytest.fixture
def jax():
    library = pytest.importorskip("jax")
    with using_backend("jax"):
        yield library


@pytest.fixture
def torch():
    library = pytest.importorskip("torch")
    with using_backend("pytorch"):
        yield library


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
