"""What the operators owe a GPU and its libraries. Without one, these run on the stand-ins."""

import numpy as np
import pytest
import tensorly as tl

from tenskern import config_context, grassmann, kernels
from tenskern.backend import to_backend, to_numpy
from tests.support import backends
from tests.support.operators import GPU, OPERATORS, each_operator, names
from tests.support.oracles import orthonormal, relative

# PyTorch's stand-in is slow, so outside a rehearsal it gets only these.
SOME = [
    *("contract", "hosvd", "matrix_power", "pool", "subspace", "pairwise_distances"),
    *("pairwise_distances-martin", "grassmann_kernel-volume-median", "sum_product_kernel", "sck"),
]
ON_TORCH = names(GPU) if backends.TORCH_GPU and backends.TORCH_GPU.counts_as_gpu else SOME
pytestmark = pytest.mark.filterwarnings("ignore::tenskern.grassmann.ConvergenceWarning")


def placed(host, device, dtype="float64"):
    if isinstance(host, list):
        return [placed(x, device, dtype) for x in host]
    return to_backend(host.astype(dtype), device=device)


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((600, 2, 12, 4), lambda x: grassmann.principal_angles(x[:, 0], x[:, 1])),
        ((40, 12, 4), grassmann.pairwise_distances),
        ((600, 12, 4), lambda x: grassmann.subspace(x, 2)),
    ],
    ids=["angles", "distances", "subspace"],
)
def test_the_working_memory_covers_the_eigensolvers_workspace(torch_gpu, rng, shape, call):
    """PyTorch's batched solver takes up to 2 MB a matrix on CUDA, however small the matrix."""
    import torch

    x, module = torch_gpu.array(orthonormal(rng, *shape)), torch.get_device_module(torch_gpu.device)
    call(x[:2])  # the libraries' handles take memory once
    module.reset_peak_memory_stats()
    before = module.memory_allocated()
    with config_context(working_memory=2**27):
        call(x)
    assert module.max_memory_allocated() - before < 2.5 * 2**27


@pytest.fixture
def tf32(torch_gpu):
    """TF32 products, as many training scripts turn them on."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = True
    yield torch_gpu
    kept = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = False
    assert kept, "a call left TF32 off"


@pytest.mark.parametrize(
    "call",
    [kernels.grassmann_kernel, lambda x: kernels.nystroem_features(x, x[:16])],
    ids=["kernel", "nystroem"],
)
@pytest.mark.parametrize("checks", [True, False])
def test_tf32_costs_no_accuracy(tf32, rng, call, checks):
    host = orthonormal(rng, 64, 20, 8)
    with config_context(check_values=checks):
        found = tf32.numpy(call(tf32.array(host, "float32")), "float32")
    assert relative(found, tf32.numpy(call(tf32.array(host)))) < 1e-5


@each_operator(GPU)
def test_cupy_works_where_the_data_is_and_not_on_the_current_device(cupy_gpu, rng, name):
    import cupy

    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("this takes two GPUs")
    make, call, _ = OPERATORS[name]
    host = make(rng, 8)
    result = call(placed(host, "cuda:1"))
    assert (result.device.id, cupy.cuda.Device().id) == (1, 0)
    assert relative(to_numpy(result), to_numpy(call(placed(host, "cuda:0")))) < 1e-9


@pytest.mark.parametrize("count", [(), (2,)], ids=["one", "two"])
def test_cupy_solves_a_few_large_matrices_one_at_a_time(cupy_gpu, rng, monkeypatch, count):
    """CuPy gives any stack to its batched Jacobi solver, and ignores whether that converged."""
    import cupy

    solve, shapes = cupy.linalg.eigh, []
    monkeypatch.setattr(cupy.linalg, "eigh", lambda x: shapes.append(x.shape) or solve(x))
    host = rng.normal(size=(*count, 300, 300))
    host += host.swapaxes(-1, -2)
    values, vectors = np.linalg.eigh(host)
    repaired = cupy_gpu.numpy(kernels.repair_gram(cupy_gpu.array(host), method="clip"))
    expected = vectors * values.clip(0)[..., None, :] @ vectors.swapaxes(-1, -2)
    assert relative(repaired, expected) < 1e-10
    assert set(shapes) == {(300, 300)}


@pytest.mark.parametrize("name", ON_TORCH)
def test_single_precision_needs_no_float64(torch_gpu, rng, name):
    if torch_gpu.device == "cuda":
        pytest.skip("only the stand-in can refuse float64")
    from tests.support.emulated_torch import without_float64

    make, call, _ = OPERATORS[name]
    x = placed(make(rng, 8), torch_gpu.device, "float32")
    inputs = [item.requires_grad_() for item in (x if isinstance(x, list) else [x])]
    with without_float64(), config_context(precision="single"):
        result = call(x)
        (result**2).sum().backward()
    assert np.isfinite(torch_gpu.numpy(result, "float32")).all()
    assert inputs[0].grad.device == result.device


@pytest.mark.parametrize("name", SOME)
def test_a_gpu_gives_the_cpus_values_and_gradients(torch_gpu, rng, name):
    make, call, _ = OPERATORS[name]
    host, found = make(rng, 3), []
    for device in (torch_gpu.device, "cpu"):
        x = placed(host, device).requires_grad_()
        loss = (call(x) ** 4).sum()
        loss.backward()
        found.append(np.append(to_numpy(x.grad), to_numpy(loss)))
    assert relative(*found) < 1e-7


def test_pytorchs_stand_in_is_as_strict_as_cuda(torch_gpu, rng):
    import torch

    x = torch_gpu.array(rng.normal(size=(64, 64)), "float32")
    for mixed in (lambda: x + x.cpu(), lambda: x @ x.cpu(), lambda: x.cpu()[x[0].argsort()]):
        with pytest.raises(RuntimeError, match="same device|indices should be"):
            mixed()
    with pytest.raises(TypeError, match="to numpy"):
        np.asarray(x)
    assert (x[torch.arange(2)] * torch.tensor(2.0)).device == x.device
    with torch.autocast(torch_gpu.device, torch.float16):
        assert ((x @ x).dtype, (x @ x).sum().dtype) == (torch.float16, torch.float32)


def test_tf32_is_coarse_outside_the_library(tf32, rng):
    x = tf32.array(rng.normal(size=(256, 256)), "float32")
    assert 1e-5 < relative(to_numpy(x @ x), to_numpy(x.double() @ x.double())) < 1e-2


def test_gradcheck_allows_for_sums_in_any_order(torch_gpu, rng):
    import torch

    index = torch.arange(64, device=torch_gpu.device) % 2
    x, weights = torch_gpu.leaf([1, 2]), torch_gpu.array(rng.normal(size=64))
    assert torch.autograd.gradcheck(lambda x: x.gather(0, index) @ weights, x)


def test_cupys_stand_in_tracks_the_current_device(emulated):
    import cupy

    x = to_backend(np.eye(2), device="cuda:1")
    assert x.T[0].reshape(2, 1).device.id == 1 > tl.zeros(2).device.id
    with pytest.raises(ValueError, match="different from the current device"):
        x + 1
    with cupy.cuda.Device(1):
        assert (x + 1).device.id == tl.zeros(2).device.id == 1
