"""Operators and kernels written outside the package."""

import pickle
import tracemalloc

import numpy as np
import pytest
import tensorly as tl
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import config_context, extend
from tenskern.backend import to_numpy
from tenskern.extend import ops
from tenskern.kernels import definiteness, nystroem_features, sum_kernel


@extend.kernel(item_axes=2, definiteness="definite")
def laplacian(x, y, bandwidth=1.0):
    squares = tl.sum((x[:, None] - y[None]) ** 2, axis=(2, 3))
    return tl.exp(-ops.sqrt(squares) / bandwidth)


@extend.operator(item_axes=2)
def spectrum(chunk, power=1):
    values, vectors = ops.eigh(chunk @ chunk.swapaxes(1, 2))
    return values**power, vectors[:, :, 0]


def plain_laplacian(X, Y, bandwidth=1.0):
    return np.array([[np.exp(-np.linalg.norm(x - y) / bandwidth) for y in Y] for x in X])


@pytest.mark.parametrize("working_memory", [None, 3000])
def test_a_kernel_has_tiles_batches_and_every_backend(be, rng, working_memory):
    X, Y = rng.normal(size=(2, 7, 3, 2)), rng.normal(size=(5, 3, 2))
    with config_context(working_memory=working_memory):
        own = be.numpy(laplacian(be.array(X[0], "float32")), "float32")
        cross = be.numpy(laplacian(be.array(X), be.arrays(Y), bandwidth=2))
    assert_array_equal(own, own.T)
    assert_allclose(own, plain_laplacian(X[0], X[0]), atol=1e-6)
    assert_allclose(cross, [plain_laplacian(x, Y, 2) for x in X])


@pytest.mark.parametrize("working_memory", [None, 2000])
def test_an_operator_has_chunks_batches_and_every_backend(be, rng, working_memory):
    x = rng.normal(size=(3, 2, 3, 5))
    with config_context(working_memory=working_memory):
        values, leading = map(be.numpy, spectrum(be.array(x), 0.5))
    expected = np.linalg.svd(x)
    assert_allclose(values, expected.S)
    assert_allclose(abs(leading), abs(expected.U[..., 0]))


def test_both_keep_to_the_working_memory(rng):
    x, limit = rng.normal(size=(3000, 8, 16)), 2**21
    for call in (lambda: laplacian(x[:300]), lambda: spectrum(x)[1]):
        with config_context(working_memory=limit, compiled=False):
            tracemalloc.start()
            result = call()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak - 2 * result.nbytes < limit


@pytest.mark.parametrize("working_memory", [None, 1000])
def test_gradients_reach_the_items_and_the_options(pt, rng, working_memory):
    import torch

    with config_context(working_memory=working_memory):
        inputs = pt.leaf(rng.normal(size=(3, 2, 2))), pt.leaf(0.7)
        assert torch.autograd.gradcheck(lambda x, s: laplacian(x, bandwidth=s), inputs)


def test_the_primitives_are_right_at_singular_matrices(pt):
    import torch

    x = pt.leaf([[1, 2, 3], [2, 4, 6], [0, 1, 5]])
    assert torch.autograd.gradcheck(ops.det, x)
    assert_allclose(pt.numpy(ops.svdvals(x)), np.linalg.svdvals(pt.numpy(x)), atol=1e-12)


@pytest.mark.parametrize("count", [3, 30_000])
def test_a_wrong_shape_is_an_error_that_gives_both(count):
    summed = extend.operator(item_axes=1)(lambda chunk: chunk.sum(0))
    with pytest.raises(
        ValueError, match=r"shape \(2,\) for input of shape \(., 2\).*return \(.,\)"
    ):
        summed(np.ones((count, 2)))
    flipped = extend.kernel(item_axes=1)(lambda x, y: y @ x.T)
    with pytest.raises(ValueError, match=r"returned shape \(2, \d+\).*must return \(\d+, 2\)"):
        flipped(np.ones((count, 4)), np.ones((2, 4)))


def test_a_kernel_must_return_one_array():
    with pytest.raises(TypeError, match="returned tuple, not a numpy array"):
        extend.kernel(item_axes=1)(lambda x, y: (x @ y.T,))(np.ones((2, 2)))


@pytest.mark.parametrize("cross", [False, True])
def test_a_kernel_that_depends_on_the_rest_of_its_tile_is_refused(rng, cross):
    @extend.kernel(item_axes=2)
    def hiding(x, y):
        return sum_kernel(x, y, rank=1, bandwidth="median")

    X = rng.normal(size=(60, 3, 4))
    with config_context(working_memory=2**17), pytest.raises(ValueError, match="median_bandwidth"):
        hiding(X, X[5:] if cross else None)


def test_input_is_checked_as_by_the_librarys_own():
    with pytest.raises(ValueError, match=r"Y\[0, 0, 0\] is nan"):
        laplacian(np.ones((1, 1, 1)), np.full((1, 1, 1), np.nan))
    with pytest.raises(ValueError, match="needs at least 3 axes"):
        laplacian(np.ones((2, 2)))
    with pytest.raises(ValueError, match="definiteness must be one of"):
        extend.kernel(item_axes=1, definiteness="positive")


def test_a_kernel_declares_itself_pickles_and_makes_features(rng):
    X = rng.normal(size=(6, 3, 2))
    assert definiteness(pickle.loads(pickle.dumps(laplacian))) == "definite"
    features = nystroem_features(X, X, kernel=laplacian)
    assert_allclose(features @ features.T, plain_laplacian(X, X))


@pytest.mark.thorough
def test_compiling_changes_no_result():
    torch = pytest.importorskip("torch")
    shifted = extend.operator(item_axes=1)(lambda chunk: chunk + 1)
    linear = extend.kernel(item_axes=1)(lambda x, y: x @ y.T)
    extend.operator(item_axes=1)(lambda chunk: 100 * chunk)  # which must not stand in for them

    def converted(x):
        return shifted([x, x]), shifted(x.long())

    @extend.operator(item_axes=1)
    def with_constants(chunk):
        swapped = ops.take(chunk, ops.constant([1, 0], chunk), 1)
        return swapped * ops.constant([0.1, 2.0], chunk) + ops.constant(np.eye(2)[0] / 3, chunk)

    def plain(x):
        return shifted(x), linear(x), linear(x.half(), x.double()), with_constants(x.double())

    x = torch.full((2, 2), 1.001)
    with tl.backend_context("pytorch"), torch.autocast("cpu"):
        for function, whole in (converted, False), (plain, True):
            compiled = torch.compile(function, backend="eager", fullgraph=whole)
            torch.testing.assert_close(compiled(x), function(x), rtol=1e-14, atol=0)


@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize("memory", [None, 2**16])
def test_indices_and_flags_keep_their_dtype(be, count, memory):
    @extend.operator(item_axes=1)
    def peak(chunk):
        top = extend.ops.max(chunk, 1)[:, 0]
        return chunk.argmax(1), top > 0, top

    x = np.zeros((count, 4100))
    x[:, 4099] = 1
    with config_context(working_memory=memory):
        index, positive, top = peak(be.array(x, "float16"))
    assert (ops.dtype(index), ops.dtype(positive)) == ("int64", "bool")
    assert to_numpy(index).tolist() == [4099] * count
    assert to_numpy(positive).all()
    assert (be.numpy(top, "float16") == 1).all()
