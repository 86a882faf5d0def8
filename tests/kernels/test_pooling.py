"""`pooling_kernel`, against the dot products of tensors that are formed."""

import numpy as np
import pytest

from tenskern import config_context
from tenskern.kernels import pooling_kernel
from tests.support.memory import traced
from tests.support.oracles import relative
from tests.support.whitening import whitened_pool


def literal(X, Y, **options):
    left, right = (np.array([whitened_pool(x, **options) for x in sets]) for sets in (X, Y))
    return left @ right.T


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 1e-4)])
@pytest.mark.parametrize(
    ("counts", "options"),
    [
        ((4, 4, 4), {}),
        ((9, 1, 5), {"gamma": 0.36}),
        ((3, 5, 2), {"order": 2, "centre": True}),
        ((9, 9, 9), {"order": 4, "gamma": 1.0, "centre": True}),
        ((2, 9, 4), {"order": 1, "ridge": 0}),
    ],
)
def test_ragged_sets_whole_and_in_tiles(be, rng, counts, options, dtype, tolerance):
    X, Y = ([rng.normal(size=(n, 6)) + 0.5 for n in sizes] for sizes in (counts, (7, 3)))
    given = be.arrays(X, dtype)
    gram = be.numpy(pooling_kernel(given, **options), dtype)
    assert relative(gram, literal(X, X, **options)) < tolerance
    with config_context(working_memory=500):
        tiled = be.numpy(pooling_kernel(given, be.arrays(Y, dtype), **options), dtype)
        assert relative(be.numpy(pooling_kernel(given, **options), dtype), gram) < tolerance
    assert relative(tiled, literal(X, Y, **options)) < tolerance


@pytest.mark.parametrize("memory", [500, 2**26])
def test_episodes_broadcast(be, rng, memory):
    X, Y = rng.normal(size=(2, 1, 3, 4, 5)), rng.normal(size=(3, 2, 6, 5))
    with config_context(working_memory=memory):
        cross = be.numpy(pooling_kernel(be.array(X), be.array(Y), centre=True))
        own = be.numpy(pooling_kernel(be.array(Y)))
        shared = be.numpy(pooling_kernel(be.array(Y), be.arrays([X[0, 0, 0], Y[0, 0]])))
    assert relative(cross, [[literal(x, y, centre=True) for y in Y] for (x,) in X]) < 1e-8
    assert relative(own, [literal(y, y) for y in Y]) < 1e-8
    assert relative(shared, [literal(y, [X[0, 0, 0], Y[0, 0]]) for y in Y]) < 1e-8


def test_zero_sets_and_extreme_scales(rng):
    X, scales = rng.normal(size=(4, 3, 5)), np.array([0, 1e-50, 1, 1e50])
    gram = pooling_kernel(X * scales[:, None, None])
    np.testing.assert_allclose(gram, literal(X, X) * np.outer(scales, scales) ** 1.5, rtol=1e-8)


def test_gradients_of_ragged_sets(pt, rng):
    from torch.autograd import gradcheck

    sets = [pt.leaf(rng.normal(size=(n, 3))) for n in (2, 5, 3)]
    assert gradcheck(lambda *x: pooling_kernel(x, x[:1], centre=True), sets, fast_mode=True)


@pytest.mark.thorough
def test_a_backbones_width_within_the_working_memory(rng):
    X = rng.random((24, 49, 2048), dtype=np.float32)  # 10 MB
    with config_context(working_memory=2**23, compiled=False):
        gram, peak = traced(lambda: pooling_kernel(X))
    assert peak < 2**23
    # The kernel does not change when two sets are written in a basis of their own span.
    pair = X[:2, :6].astype(float)
    narrow = pair @ np.linalg.qr(pair.reshape(12, -1).T)[0]
    assert relative(pooling_kernel(pair), literal(narrow, narrow)) < 1e-8
    assert relative(gram[:2, :2], pooling_kernel(X[:2].astype(float))) < 1e-4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.ones((3, 4))], r"pass a single set as \[X\]"),
        ([np.ones((2, 3, 4)), np.ones((2, 3, 5))], "length 4 but Y of length 5"),
        ([[np.ones((3, 4)), np.ones((0, 4))]], r"X\[1\] has shape \(0, 4\)"),
        ([np.ones((2, 2, 3, 4)), np.ones((3, 2, 3, 4))], "broadcast"),
        ([[np.ones((3, 1)), np.array([[1], [np.inf]])]], r"X\[1\]\[1, 0\] is inf"),
        ([np.where(np.arange(3) == 2, np.nan, np.ones((2, 1, 2, 3)))], r"X\[0, 0, 0, 2\] is nan"),
    ],
)
def test_bad_sets(arguments, message):
    with pytest.raises(ValueError, match=message):
        pooling_kernel(*arguments)
