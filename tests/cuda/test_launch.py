"""When a CUDA kernel is launched, and how: devices, streams, contexts, strides and limits."""

import mmap
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tensorly as tl
from numpy.testing import assert_allclose

from tenskern import algebra, config_context, descriptors, epn, grassmann
from tenskern._arrays import ops, using_backend
from tenskern._cuda import _driver, is_reachable
from tenskern._linalg import eigh
from tenskern.backend import Config, routes_taken, to_backend, to_numpy
from tests.support import backends, emulated_cupy, emulated_driver, host_kernels
from tests.support.operators import on_numpy
from tests.support.oracles import orthonormal, relative

needs_compiler = pytest.mark.skipif(not host_kernels.AVAILABLE, reason="it needs g++ on Linux")


@pytest.fixture
def definite(rng):
    rows = rng.normal(size=(5, 7, 9))
    return rows @ rows.swapaxes(1, 2)


def kernels_among(taken):
    return {route for routes in taken.values() for route in routes if route.startswith("cuda_")}


def test_the_kernels_are_off_until_the_setting_turns_them_on(cuda, definite):
    power, x = partial(algebra.matrix_power, exponent=0.3), cuda.array(definite)
    assert kernels_among(routes_taken(power, x)) == {"cuda_descending_eigh"}
    with config_context(cuda_kernels=Config().cuda_kernels):
        assert not kernels_among(routes_taken(power, x))
        expected = cuda.numpy(power(x))
    assert relative(cuda.numpy(power(x)), expected) < 1e-13
    with using_backend("numpy"):
        assert not kernels_among(routes_taken(power, definite))


def test_the_setting_is_a_flag():
    with pytest.raises(TypeError, match="cuda_kernels must be True or False"):
        Config(cuda_kernels="yes")


def test_views_are_read_where_they_lie_and_an_empty_batch_launches_nothing(cuda, definite):
    expected, wide = np.linalg.eigvalsh(definite)[:, ::-1], np.zeros((7, 10, 15))
    wide[:, ::2, 1::2] = definite.swapaxes(0, 1)
    x = cuda.array(wide)[:, ::2, 1::2].swapaxes(0, 1)
    assert_allclose(cuda.numpy(eigh(x)[0]), expected)
    assert_allclose(cuda.numpy(eigh(ops.broadcast_to(x[2], (3, 7, 7)))[0]), expected[[2, 2, 2]])
    assert_allclose(cuda.numpy(eigh(tl.flip(x, axis=0))[0]), expected[::-1])
    assert [tuple(y.shape) for y in eigh(x[:0])] == [(0, 7), (0, 7, 7)]


@pytest.mark.thorough
def test_what_a_kernel_cannot_hold_is_left_to_the_array_route(cuda, rng):
    assert not kernels_among(routes_taken(eigh, cuda.array(np.eye(65)[None])))
    for shape in (1, 9, 64), (1, 5000, 7):  # more than any block's shared memory; a long set
        taken = routes_taken(epn.pool, cuda.array(rng.normal(size=shape)), 0.5)
        assert kernels_among(taken) == {"cuda_descending_eigh"}
    bases = cuda.array(orthonormal(rng, 2, 65, 64))
    assert "cuda_angle_measures" not in kernels_among(
        routes_taken(grassmann.pairwise_distances, bases)
    )


@pytest.mark.thorough
@needs_compiler
def test_nothing_is_copied_and_nothing_waits(emulated, rng, definite):
    x, bases = emulated.array(definite).swapaxes(1, 2), emulated.array(orthonormal(rng, 9, 20, 8))
    with config_context(cuda_kernels=True, check_values=False):
        emulated_cupy.counts.clear()
        with emulated_cupy.traffic() as moved:
            values, vectors = eigh(x)
        assert moved.bytes == x.nbytes + values.nbytes + vectors.nbytes
        with emulated_cupy.traffic() as moved:
            packed = epn.pool(x, 0.5)
        assert moved.bytes < 6 * x.nbytes + packed.nbytes  # finding the scales takes some passes
        grassmann.pairwise_distances(bases)
    assert not emulated_cupy.counts["waits"]


@pytest.mark.thorough
@needs_compiler
def test_sck_of_more_sequences_than_a_launch_takes_uploads_nothing_and_writes_once(emulated, rng):
    """An upload makes PyTorch wait for its stream."""
    host = [rng.uniform(-1, 1, (n, 2, 3)) for n in rng.integers(1, 4, 896)]  # two full launches
    sck, x = partial(descriptors.sck, method="whiten"), emulated.arrays(host)
    emulated_cupy.counts.clear()
    settings = config_context(cuda_kernels=True, check_values=False)
    with settings, emulated_cupy.traffic() as moved:
        found = sck(x)
    assert (emulated_cupy.counts["uploads"], emulated_cupy.counts["waits"]) == (0, 0)
    assert moved.bytes == 3 * sum(y.nbytes for y in host) + found.nbytes  # it joins the sequences
    with config_context(compiled=False):
        assert relative(to_numpy(found)[::5], on_numpy(sck, host[::5])) < 1e-9


@pytest.mark.thorough
@needs_compiler
def test_cupy_launches_on_the_datas_device_and_asks_each_for_shared_memory(emulated):
    for device in (0, 1):
        x = to_backend(np.eye(64)[None], device=f"cuda:{device}")
        with config_context(cuda_kernels=True):
            result = algebra.matrix_power(x, 0.3)
        assert emulated_cupy.launches[-1] == ("descending_eigh", device)
        assert result.device.id == device


@needs_compiler
def test_an_item_may_lie_beyond_32_bit_indices(emulated, definite):
    stride, no_reserve = 2**31 + 8, 0x4000  # only the pages that are written take memory
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve
    try:
        memory = mmap.mmap(-1, 8 * (stride + 49), flags=flags)
    except OSError:
        pytest.skip("this process may not map 16 GiB")
    far = np.ndarray((2, 7, 7), "float64", memory, strides=(8 * stride, 56, 8))
    far[:] = definite[:2]
    with config_context(cuda_kernels=True):
        values = to_numpy(eigh(emulated_cupy.ndarray(far))[0])
    assert_allclose(values, np.linalg.eigvalsh(definite[:2])[:, ::-1])


@pytest.fixture
def torch_cuda(torch_gpu):
    if torch_gpu.device != "cuda" and not host_kernels.AVAILABLE:
        pytest.skip("it needs g++ on Linux")
    with config_context(cuda_kernels=True):
        yield torch_gpu


def test_pytorch_launches_on_the_current_stream_of_a_new_thread(torch_cuda, definite):
    import torch

    x, handle = torch_cuda.array(definite), 0x7F03_0000_0040

    def on_a_stand_in():
        emulated_driver.thread.stream = handle
        values = eigh(2 * x)[0]
        assert emulated_driver.launches[-1] == ("descending_eigh", handle)
        assert not emulated_driver.thread.contexts  # as the thread was found
        return to_numpy(values)

    def on_a_gpu():
        eigh(x)  # loading a kernel may wait for the device
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**8)  # on another stream, the kernel would start before its input
            return to_numpy(eigh(2 * x)[0])

    def work():
        with using_backend("pytorch"), config_context(cuda_kernels=True):
            return on_a_gpu() if torch_cuda.device == "cuda" else on_a_stand_in()

    with ThreadPoolExecutor(1) as pool:
        assert_allclose(pool.submit(work).result(), 2 * np.linalg.eigvalsh(definite)[:, ::-1])


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["tepn", "whiten"])
def test_a_gradient_keeps_the_eigensolver_but_not_the_fused_kernel(torch_cuda, rng, method):
    host, pool = rng.normal(size=(3, 20, 7)), partial(epn.pool, gamma=0.36, method=method)
    assert kernels_among(routes_taken(pool, torch_cuda.leaf(host))) == {"cuda_descending_eigh"}
    gradients = []
    for on in (True, False):
        with config_context(cuda_kernels=on):
            (pool(x := torch_cuda.leaf(host)) ** 3).sum().backward()
        gradients.append(to_numpy(x.grad))
    assert relative(*gradients) < 1e-9


@pytest.mark.thorough
def test_a_learnt_parameter_or_sequence_gets_its_gradient(torch_cuda, rng):
    host, few = rng.uniform(-1, 1, (2, 9, 2, 2)), {"n_pivots": 2, "n_time_pivots": 3}
    for name in ("gamma", "bandwidth", "time_weight"):
        learnt = torch_cuda.leaf(0.5)
        descriptors.sck(torch_cuda.array(host), **few, **{name: learnt}).sum().backward()
        assert learnt.grad != 0
    sequences = [torch_cuda.array(host[0]), torch_cuda.leaf(host[1])]
    descriptors.sck(sequences, **few).sum().backward()
    assert sequences[1].grad.any()


@pytest.mark.thorough
def test_transforms_modes_and_lazy_tensors_take_no_kernel(torch_cuda, definite):
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils.flop_counter import FlopCounterMode

    x, power = torch_cuda.array(definite), partial(algebra.matrix_power, exponent=0.3)
    expected = to_numpy(power(x))
    assert relative(to_numpy(torch.vmap(power)(x)), expected) < 1e-12
    if torch_cuda.device == "cuda":  # the compiler cannot read the stand-in's tensors
        assert relative(to_numpy(torch.compile(power, backend="aot_eager")(x)), expected) < 1e-12
    graph = make_fx(lambda y: power(y))(0 * x + torch.eye(7, device=x.device))
    assert relative(to_numpy(graph(x)), expected) < 1e-12  # a graph would miss a launch
    for call in (torch.vmap(power), torch.func.grad(lambda y: power(y).sum())):
        assert not kernels_among(routes_taken(call, x))
    with FlopCounterMode(display=False):
        assert not kernels_among(routes_taken(power, x))
    assert not kernels_among(routes_taken(power, x.cpu()))
    assert is_reachable(x)
    assert not is_reachable(x.to("meta"))
    torch._C._set_neg(x, True)
    assert not is_reachable(x)


def test_an_error_of_the_driver_names_the_cure():
    if not backends.TORCH_GPU or backends.TORCH_GPU.device == "cuda":
        pytest.skip("it needs PyTorch's stand-in")
    with pytest.raises(RuntimeError, match="invalid device ordinal.*cuda_kernels=False"):
        _driver.gpu(5)
