"""What the engine does for every operator: decompositions as input, logging, and its limits."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tensorly as tl
from numpy.testing import assert_allclose
from tensorly.cp_tensor import CPTensor
from tensorly.tucker_tensor import TuckerTensor
from threadpoolctl import ThreadpoolController, threadpool_limits

from tenskern import algebra, backend, config_context, epn, grassmann, kernels
from tenskern._arrays import using_backend
from tenskern.backend import TooLargeError
from tests.backend.test_schedule import blas_threads, run_in_chunks


def decomposition(be, rng, kind):
    """One of TensorLy's decompositions on this backend, and its full tensor on the host."""
    factors = [rng.normal(size=(side, 3)) for side in (3, 4, 5)]
    first = rng.normal(size=(3,) if kind is CPTensor else (3, 3, 3))
    equation = "a,ia,ja,ka->ijk" if kind is CPTensor else "abc,ia,jb,kc->ijk"
    return kind((be.array(first), be.arrays(factors))), np.einsum(equation, first, *factors)


@pytest.mark.parametrize("kind", [CPTensor, TuckerTensor])
def test_a_decomposition_stands_for_its_tensor(be, rng, kind):
    items, full = zip(*(decomposition(be, rng, kind) for _ in range(3)), strict=True)
    for call in (
        lambda x: epn.tepn(x[0], 0.8),
        lambda x: algebra.unfold(x[0], 1),
        lambda x: algebra.hosvd(x, 2, order=3)[0],
        lambda x: grassmann.mode_subspaces(x[0], 2).bases[1],
        lambda x: kernels.sum_kernel(x, x[:2], rank=2),
    ):
        assert_allclose(be.numpy(call(items)), be.numpy(call(be.arrays(full))), atol=1e-9)
    with using_backend("numpy"):
        assert_allclose(backend.to_numpy(items[0]), full[0])


def test_a_call_logs_its_route_chunks_and_plan(rng, caplog):
    with caplog.at_level(logging.DEBUG, "tenskern"), config_context(working_memory=9000):
        epn.pool(rng.normal(size=(4, 9, 4)), 0.5)
    for fact in ("name='pool'", "4 items in", "chunks of", ": unguarded", ": formula", "flops"):
        assert fact in caplog.text


def test_a_thread_that_borrowed_a_backend_still_follows_the_default(pt):
    def borrow():
        with using_backend("pytorch"):
            pass

    tl.set_backend("numpy")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(borrow).result()
        tl.set_backend("pytorch")
        assert thread.submit(tl.get_backend).result() == "pytorch"


def test_an_interrupt_just_after_blas_is_limited_restores_it(monkeypatch):
    def interrupted(self, **limits):
        limit(self, **limits)
        raise KeyboardInterrupt

    limit = ThreadpoolController.limit
    with threadpool_limits(2), config_context(threads=2):
        before = blas_threads()
        with monkeypatch.context() as patch:
            patch.setattr(ThreadpoolController, "limit", interrupted)
            with pytest.raises(KeyboardInterrupt):
                run_in_chunks(np.arange(4.0), lambda chunk: None)
        assert blas_threads() == before
        run_in_chunks(np.arange(4.0), lambda chunk: None)
        assert blas_threads() == before


WIDE = 30 * np.random.default_rng(0).normal(size=(2, 6, 6, 6))


@pytest.mark.parametrize(
    ("call", "x", "dtype"),
    [
        (partial(algebra.matrix_power, exponent=2), 300 * np.eye(2), "float16"),
        (partial(algebra.matrix_power, exponent=-2), 1e-200 * np.eye(2), "float64"),
        (partial(epn.signed_power, gamma=2), [1e20], "float32"),
        (lambda x: epn.power_euclidean_product(x, x, 1), WIDE, "float16"),
        (partial(kernels.dusk_kernel, rank=3, kind="linear"), 3 * WIDE, "float16"),
        (partial(algebra.pack, order=2), np.full((2, 2), 6e4), "float16"),
        (algebra.hosvd, np.full((2, 2), 3e38), "float32"),
        (kernels.pooling_kernel, np.full((1, 2, 2), 1e20), "float32"),
    ],
)
def test_a_result_that_overflows_is_an_error(be, call, x, dtype):
    with pytest.raises(ValueError, match=f"overflows {dtype}"):
        call(be.array(x, dtype))


def test_a_float16_gradient_that_overflows_is_infinite_for_the_loss_scaler(pt, rng):
    host, gradients = 0.003 * (1 + rng.random((4, 4, 5, 6))), []
    for dtype in ("float16", "float64"):
        x = pt.leaf(host.astype("float16"), dtype)
        (kernels.sum_product_kernel(x, rank=2).double().sum() * 2**14).backward()
        gradients.append(pt.numpy(x.grad, dtype))
    finite = np.isfinite(gradients[0])
    assert (finite == (abs(gradients[1]) < 65520)).all()
    assert 0 < finite.mean() < 1
    assert_allclose(gradients[0][finite], gradients[1][finite], rtol=1e-2, atol=50)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(6, 9), (9, 6), (40, 6)])
@pytest.mark.parametrize("transformed", [False, True])
def test_half_precision_keeps_the_gradient_across_a_small_gap(pt, rng, dtype, shape, transformed):
    import torch

    left, right = (np.linalg.qr(rng.normal(size=(4, side, 6)))[0] for side in shape)
    values = np.array([1.0, 0.8, 0.79, 0.5, 0.4, 0.3])  # a gap of 2.5% in the squares, at the rank
    x = pt.array(left * values @ right.swapaxes(1, 2)).to(getattr(torch, dtype))

    def loss(x):
        return kernels.sum_product_kernel(x, rank=2).double().sum()

    def gradient(x):
        if transformed:
            return torch.func.grad(loss)(x).double()
        return torch.autograd.grad(loss(x.requires_grad_()), x)[0].double()

    expected = gradient(x.double())
    assert (gradient(x) - expected).norm() < 0.03 * expected.norm()


def test_an_empty_batch_has_an_empty_gradient(pt):
    x = pt.leaf(np.ones((0, 5, 3)))
    epn.pool(x, 0.5).sum().backward()
    assert x.grad.shape == x.shape
    bases = pt.leaf(np.eye(5)[None, :, :2])
    kernels.grassmann_kernel(bases, bases[:0]).sum().backward()
    assert not bases.grad.any()


@pytest.mark.parametrize("side", [2, 5, 64])
def test_an_absurd_order_is_refused_at_once(side):
    with pytest.raises(TooLargeError, match="limit is order 20"):
        epn.pool(np.ones((3, side)), 0.5, order=25)
    with pytest.raises(TooLargeError, match="limit is order 20|may use"):
        algebra.moment(np.ones((3, side)), order=25)


@pytest.mark.skipif(sys.platform != "linux", reason="it sets Linux's limit on address space")
def test_work_beyond_a_ulimit_is_refused_with_its_size_and_the_limit():
    script = """
import resource, numpy as np, tenskern
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
tenskern.algebra.moment(np.ones((2, 2, 500)))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )
    assert "takes 2.0 GB" in done.stderr
    assert "this process may use 0.5 GB" in done.stderr


def test_the_gradient_near_the_largest_number_is_finite(pt):
    x = pt.leaf(1e300 * np.outer([1, 2, 3], [3, 1, 2]))
    algebra.hosvd(x)[0].sum().backward()
    assert x.grad.isfinite().all()
