"""What the operators owe a GPU and its libraries. Without one, these run on the stand-ins."""

import numpy as np
import pytest
import tensorly as tl

from tenskern import algebra, config_context, epn, grassmann, kernels
from tenskern._arrays import primitives, using_backend
from tenskern._linalg import eigh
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
def solver_batches(torch_gpu, monkeypatch):
    """How many matrices each call of the eigensolver gets, when there is room for four."""
    import torch

    solve, counts = torch.linalg.eigh, []

    def counted(x):
        inner = x
        while torch._C._functorch.is_functorch_wrapped_tensor(inner):
            inner = torch._C._functorch.get_unwrapped(inner)
        counts.append(int(inner.shape[:-2].numel()))
        return solve(x)

    monkeypatch.setattr(torch.linalg, "eigh", counted)
    with config_context(working_memory=2**23):
        yield counts


@pytest.mark.parametrize("transform", ["vmap", pytest.param("grad", marks=pytest.mark.thorough)])
def test_a_transform_cuts_the_eigensolvers_batch(torch_gpu, solver_batches, rng, transform):
    import torch

    host = rng.normal(size=(10, 3, 5))
    host = host @ host.swapaxes(1, 2)
    x, root = torch_gpu.array(host), lambda x: algebra.matrix_power(x, 0.5)
    if transform == "grad":  # the squares of a root's entries sum to the trace
        found, expected = torch.func.grad(lambda x: (root(x) ** 2).sum())(x), 0 * host + np.eye(3)
    else:
        found, expected = torch.vmap(root)(x).matrix_power(2), host
    assert relative(to_numpy(found), expected) < 1e-10
    assert max(solver_batches) == 4


@pytest.mark.thorough
def test_a_compiled_graph_cuts_the_eigensolvers_batch(compiled, monkeypatch, rng):
    monkeypatch.setattr(type(primitives("pytorch")), "is_gpu", lambda *_: True)
    host = rng.normal(size=(10, 3, 5))
    host = host @ host.swapaxes(1, 2)
    with config_context(working_memory=2**23):
        root = compiled(lambda x: algebra.matrix_power(x, 0.5))(to_backend(host, device="cpu"))
    assert relative(to_numpy(root @ root), host) < 1e-10
    assert [len(x) for name, x in compiled.steps if "eigh" in name] == [4, 4, 2]


@pytest.mark.thorough
def test_jax_counts_the_workspace_above_side_32_under_jit_and_vmap(monkeypatch, rng):
    jax = pytest.importorskip("jax")
    library, counts = type(primitives("jax")), []
    solve = library.solve_eigh

    def counted(self, x):
        jax.debug.callback(lambda: counts.append(len(x)))
        return solve(self, x)

    monkeypatch.setattr(library, "is_gpu", lambda *_: True)
    monkeypatch.setattr(library, "solve_eigh", counted)
    host = rng.normal(size=(6, 33, 40))
    host = host @ host.swapaxes(1, 2)
    with using_backend("jax"), config_context(working_memory=2**23):
        root = np.asarray(jax.jit(jax.vmap(lambda x: algebra.matrix_power(x, 0.5)))(host))
    jax.effects_barrier()
    assert relative(root @ root, host) < 1e-10
    assert counts == [3, 3]  # four would fit, but groups of one size are compiled once


@pytest.mark.thorough
def test_an_overflow_gives_nan_once_inductor_has_folded_constants():
    """It takes any product with zero for zero, so such a product cannot carry a NaN."""
    torch = pytest.importorskip("torch")
    from torch._inductor.fx_passes.joint_graph import constant_fold_uniform_value
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.eye(3).repeat(2, 1, 1)
    x[1] = torch.inf
    with using_backend("pytorch"):
        graph = make_fx(lambda x: eigh(x)[0], tracing_mode="fake")(x)
    constant_fold_uniform_value(graph)
    graph.recompile()
    np.testing.assert_array_equal(graph(x), [[1] * 3, [np.nan] * 3])


@pytest.fixture
def compiled():
    """Compiles for the CPU, since the compiler cannot read a stand-in's tensors.

    Its `steps` are the name and the result, or the first, of each step forward and backward.
    """
    torch = pytest.importorskip("torch")
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    def note(graph, inputs):
        for node in graph.graph.nodes:
            value = node.meta.get("val")
            build.steps.append((str(node.target), value[0] if type(value) is tuple else value))
        return make_boxed_func(graph)

    def build(function):
        return torch.compile(function, fullgraph=True, backend=aot_autograd(fw_compiler=note))

    build.steps = []
    torch.compiler.reset()
    with using_backend("pytorch"):
        yield build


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


def scoped_product(x):
    """As a layer multiplies, in code that the compiler reads."""
    with primitives("pytorch").scope(x.device):
        return x.mT @ x


with_products = pytest.mark.parametrize(
    "call",
    [
        lambda x: epn.pool(x, 0.5, order=2, method="whiten"),
        lambda x: algebra.moment(x, order=3),
        scoped_product,
    ],
    ids=["whiten", "moment", "layer"],
)


@with_products
def test_tf32_does_not_reach_a_backward_pass(tf32, rng, call):
    host, gradients = rng.normal(size=(4, 64, 16)), []
    for dtype in ("float32", "float64"):
        result = call(x := tf32.leaf(host, dtype))
        result.backward(tf32.array(np.random.default_rng(1).normal(size=result.shape), dtype))
        gradients.append(tf32.numpy(x.grad, dtype))
    assert relative(*gradients) < 1e-5


@pytest.mark.thorough
@with_products
def test_a_graph_holds_no_product_that_tf32_would_round(compiled, rng, call):
    import torch

    x, function = torch.tensor(rng.normal(size=(4, 24, 6))).float(), compiled(call)
    expected = function(x.requires_grad_())
    compiled.steps.clear()
    torch.set_float32_matmul_precision("high")
    try:
        (result := function(x)).sum().backward()
    finally:
        torch.set_float32_matmul_precision("highest")
    assert {y.dtype for name, y in compiled.steps if "mm." in name} == {torch.float64}
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("switch", ["root", "root and own", "high", "medium", "allow_tf32"])
def test_a_call_leaves_the_precision_switches_as_they_were(switch):
    torch = pytest.importorskip("torch")
    root, cuda, cpu = torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul

    def reset():
        torch.set_float32_matmul_precision("highest")
        root.fp32_precision = cuda.fp32_precision = cpu.fp32_precision = "none"

    def history(call):
        reset()
        if switch.startswith("root"):
            root.fp32_precision = "tf32"
            cuda.fp32_precision = "tf32" if "own" in switch else "none"
        elif switch == "allow_tf32":
            cuda.allow_tf32 = True
        else:
            torch.set_float32_matmul_precision(switch)
        if call:
            with primitives("pytorch").scope(torch.device("cpu")):
                assert (cuda.allow_tf32, cpu.fp32_precision) == (False, "ieee")
        seen = [x.fp32_precision for x in (root, cuda, cpu)]
        seen += [] if switch.startswith("root") else [torch.get_float32_matmul_precision()]
        root.fp32_precision = "ieee"
        return [*seen, cuda.fp32_precision, cpu.fp32_precision]

    try:
        assert history(call=True) == history(call=False)
    finally:
        reset()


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
