"""What can be proven of the CUDA kernels without a GPU. None of it says anything of speed."""

import ctypes
import re
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenskern
from asv_bench.benchmarks import inputs
from asv_bench.gpu import smoke
from tenskern import config_context, descriptors, epn, grassmann
from tenskern._cuda import _driver, _kernel
from tenskern._linalg import eigh, log_abs_det
from tenskern._linalg._cuda import determinant_kernel, eigh_kernel
from tenskern.backend import to_numpy
from tenskern.descriptors._cuda import descriptor_kernel
from tenskern.epn._internal import Pooling, pooling_kernel
from tenskern.grassmann._cuda import angle_kernel
from tests.support import emulated_cupy, host_kernels
from tests.support.host_kernels import KernelFault, scheduled
from tests.support.oracles import relative
from tests.support.subspaces import cluster

pytestmark = pytest.mark.thorough


def pooling(method, order=3):
    return Pooling.checked(0.36, order, method, "power", 1.0, weighted=True)


POOLED = "epn/_cuda/pooled.cu"
AT_DEFAULT_SIZES = {
    "eigensolver": eigh_kernel(21, "float64"),
    "largest eigensolver": eigh_kernel(64, "float64"),
    "float32 eigensolver": eigh_kernel(33, "float32"),
    "tepn": pooling_kernel(POOLED, pooling("tepn"), 21, "float64"),
    "whiten": pooling_kernel(POOLED, pooling("whiten"), 21, "float32"),
    "whiten, order 2": pooling_kernel(POOLED, pooling("whiten", 2), 64, "float64"),
    "sck": descriptor_kernel(pooling("tepn"), 3, 5, 21, "float32"),
    "whitened sck": descriptor_kernel(pooling("whiten"), 3, 5, 21, "float64"),
    "angles": angle_kernel(8, 8, "float64"),
    "determinants": determinant_kernel(8, "float64"),
}


@pytest.fixture(scope="module")
def nvrtc():
    """Compiles with the library's own code, and the NVRTC of NVIDIA's wheel."""
    folders = spec.submodule_search_locations if (spec := find_spec("nvidia")) else []
    found = [file for x in folders for file in Path(x).glob("*/lib/libnvrtc.so.[0-9][0-9]")]
    if not found:
        pytest.skip("NVRTC is not installed; the dev extra has it")
    file = min(found, key=lambda x: x.suffix)  # the extra's, should PyTorch have brought a newer
    ctypes.CDLL(file)  # as PyTorch does, after which its bare name finds it
    release = int(file.suffix[1:])
    return lambda kernel, *target: _driver.compile_kernel(kernel, release, *target)


def test_every_source_is_among_those_compiled():
    package = Path(tenskern.__file__).parent
    sources = {x.relative_to(package).as_posix() for x in package.rglob("*.cu")}
    assert sources == {kernel.source for kernel in AT_DEFAULT_SIZES.values()}


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("name", AT_DEFAULT_SIZES)
def test_nvrtc_compiles_it_with_no_spills_and_no_warnings(nvrtc, name, architecture):
    binary, log = nvrtc(AT_DEFAULT_SIZES[name], architecture, "--ptxas-options=-v")
    assert binary.startswith(b"\x7fELF")
    assert f"sm_{architecture}" in log
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}
    assert "warning" not in log


def test_nvrtc_reports_spills_and_too_little_shared_memory(nvrtc):
    _, log = nvrtc(replace(determinant_kernel(8, "float64"), threads=1024), 90, "-Xptxas=-v")
    assert re.search(r"[1-9]\d* bytes spill", log)
    kernel = AT_DEFAULT_SIZES["eigensolver"]
    with pytest.raises(RuntimeError, match="must ask for more shared memory"):
        nvrtc(replace(kernel, shared_bytes=kernel.shared_bytes - 16), 90)


def test_the_shared_memory_suffices_at_every_side(nvrtc):
    """One program holds the declarations at each side, and checks them as a kernel would."""
    kernels = [
        pooling_kernel(POOLED, pooling("whiten", order), side, "float64")
        for side in range(1, 65)
        for order in (2, 3)
    ]
    kernels += [eigh_kernel(side, x) for side in range(1, 65) for x in ("float32", "float64")]
    text = "#define SHARED_BYTES 0\n"
    text += "".join(
        map(_kernel._with_includes, ["_cuda/prelude.cuh", "_linalg/_cuda/rotation.cuh"])
    )
    for number, kernel in enumerate(kernels):
        wanted = r"^(?:constexpr int .*?;|(?:template <class Real>\n)?struct (?:Eigen|Pool) .*?^};)"
        layout = "Pool" if kernel.name == "pooled" else "Eigen<REAL>"
        macros = dict(kernel.constants)
        text += f"namespace case{number} {{ using REAL = {macros['REAL']};"
        text += f"constexpr int SIDE = {macros['SIDE']}, ORDER = {macros.get('ORDER', 0)};"
        text += "".join(re.findall(wanted, kernel.text, re.DOTALL | re.MULTILINE))
        text += f"static_assert(sizeof({layout}) <= {kernel.shared_bytes}); }}\n"
    nvrtc(SimpleNamespace(text=text, name="sizes", source="sizes"), 90)


def test_a_gpu_newer_than_the_compiler_gets_ptx(nvrtc):
    assert b".entry descending_eigh" in nvrtc(eigh_kernel(2, "float64"), 990)[0]


def _matrices(rng, side):
    rows = rng.normal(size=(3, side, side))
    rows[1, :, 2:] = 0
    return rows @ rows.swapaxes(1, 2)


def _features(rng):
    """Signed, tied and not finite, and longer than a tile."""
    host, vectors = rng.normal(size=(3, 35, 7)), rng.random((5, 7))
    host[1], host[2, 0, 0] = np.concatenate([np.roll(vectors, k, 1) for k in range(7)]), np.nan
    return host


def _bases(rng):
    return np.concatenate([cluster(rng, 9, 20, 8, spread) for spread in (1e-4, 3)])


CALLS = {
    "eigensolver": (lambda x: eigh(x)[0], partial(_matrices, side=7)),
    "eigensolver, even side": (lambda x: eigh(x)[0], partial(_matrices, side=12)),
    "tepn": (partial(epn.pool, gamma=0.36), _features),
    "whiten": (partial(epn.pool, gamma=0.36, method="whiten"), _features),
    "whiten, order 2": (partial(epn.pool, gamma=0.36, method="whiten", order=2), _features),
    "sck": (descriptors.sck, lambda rng: rng.uniform(-1, 1, (1, 35, 2, 3))),
    "angles": (grassmann.pairwise_distances, _bases),
    "determinants": (log_abs_det, lambda rng: rng.normal(size=(15, 9, 8, 8))),
}
ORDERS = [range, lambda n: range(n)[::-1], lambda n: np.random.default_rng(0).permutation(n)]


@pytest.fixture
def run(emulated):
    """Makes one of the calls under a schedule, with one block for all of its items."""
    if not host_kernels.AVAILABLE:
        pytest.skip("it needs g++ on Linux")

    def call(name, **schedule):
        (function, make), before = CALLS[name], len(emulated_cupy.launches)
        x = emulated.array(make(np.random.default_rng(0)))
        settings = config_context(cuda_kernels=True, check_values=False)
        with settings, scheduled(**{"most_blocks": 1} | schedule):
            result = to_numpy(function(x))
        assert len(emulated_cupy.launches) == before + 1
        return result

    return call


@pytest.mark.parametrize("name", CALLS)
def test_any_order_of_threads_gives_the_same_bits(run, name):
    alone = run(name, most_blocks=None)
    for order in ORDERS:
        assert_array_equal(run(name, order=order), alone)
    assert_array_equal(run(name, order=range, most_blocks=None), alone)


@pytest.mark.parametrize("sanitizer", ["thread", "address"])
@pytest.mark.parametrize("name", CALLS)
def test_a_sanitizer_finds_nothing(run, name, sanitizer):
    found, expected = (np.nan_to_num(run(name, sanitizer=x)) for x in (sanitizer, None))
    assert relative(found, expected) < 1e-6


# What to replace in the eigensolver, the schedule that must notice, and its words.
PLANTED = {
    "race": ("  __syncthreads();\n  return true;", "  return true;", "thread", "data race"),
    "overrun": ("(i, SIDE) values(item, i)", "(i, SIDE) values(item, i + 1)", "address", "heap-b"),
    "overrun in shared memory": ("places[i] = ", "places[i + 1] = ", "address", "out of bounds"),
    "missed barrier": ("  EACH(lane, LANES) {", "  EACH(lane, 9) { __syncthreads();", None, "barr"),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_found(run, monkeypatch, fault):
    right, wrong, sanitizer, words = PLANTED[fault]
    text = eigh_kernel(7, "float64").text
    assert text.count(right) == 1
    planted = emulated_cupy.RawKernel(text.replace(right, wrong), "descending_eigh")
    monkeypatch.setattr("tenskern._cuda._cupy._compiled", lambda *_: planted)
    with pytest.raises(KernelFault, match=words):
        run("eigensolver", sanitizer=sanitizer, order=range)


def test_sck_moves_a_twentieth_of_the_array_routes_bytes(run, emulated):
    sequences, moved = emulated.arrays(inputs.ntu_sized(8), "float32"), {}
    for on in (False, True):
        with config_context(cuda_kernels=on):
            descriptors.sck(sequences[:1])  # uploads the tables
            with emulated_cupy.traffic() as moved[on]:
                result = descriptors.sck(sequences)
    least = result.nbytes + sum(x.nbytes for x in sequences)
    assert least < moved[True].bytes < 10 * least
    assert 20 * moved[True].bytes < moved[False].bytes


def test_the_kernel_gives_scks_accuracy_on_msr_action3d(run, real_data):
    real_data("msr_action3d")
    before = len(emulated_cupy.launches)
    with config_context(cuda_kernels=True):
        assert smoke.right_answers("cuda", real=True) == (246, 273)  # 90.1%
    assert {name for name, _ in emulated_cupy.launches[before:]} == {"joint_descriptors"}
