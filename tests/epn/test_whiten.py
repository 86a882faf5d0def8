"""Whitened, centred and logarithmic pooling, in `pool` and in the descriptors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import logm

from tenskern import config_context
from tenskern.algebra import matrix_log, moment, packed_moment
from tenskern.descriptors import sck, sck_plus
from tenskern.epn import pool
from tests.support import oracles, window_oracles
from tests.support.oracles import orthonormal, relative
from tests.support.whitening import log_pool, whitened_pool

PRECISIONS = [("float64", "double", 1e-8), ("float32", "single", 1e-4)]


def whiten(x, gamma=0.5, **options):
    return pool(x, gamma, method="whiten", **options)


def awkward_sets(rng, count, side=5):
    """Generic; rectified; of a steep spectrum; of rank 2; and with all singular values tied."""
    x = rng.normal(size=(5, count, side))
    x[1] = np.maximum(x[1] + 1, 0)
    x[2] = x[2] * np.logspace(0, -5, side) @ orthonormal(rng, side, side)
    x[3] = x[3, :, :2] @ rng.normal(size=(2, side))
    x[4] = orthonormal(rng, count, side) if count >= side else orthonormal(rng, side, count).T
    return x


@pytest.mark.parametrize(("dtype", "precision", "tolerance"), PRECISIONS)
@pytest.mark.parametrize(
    ("gamma", "order", "count", "weighted", "centre"),
    [
        (0.5, 3, 12, False, False),
        (0.5, 2, 3, False, True),
        (0.36, 3, 3, False, False),
        (0.36, 2, 12, True, True),
        (1 / 3, 4, 3, True, False),
        (0.1, 1, 12, True, False),
        (1.0, 3, 12, True, True),
        (1.5, 5, 6, False, True),
    ],
)
def test_the_definition(
    be, rng, gamma, order, count, weighted, centre, dtype, precision, tolerance
):
    x = awkward_sets(rng, count).astype(dtype).astype(float)
    weights = rng.random((5, count)) * (np.arange(count) != 1) if weighted else [None] * 5
    given = be.array(weights, dtype) if weighted else None
    with config_context(precision=precision):
        rows = whiten(be.array(x, dtype), gamma, order=order, weights=given, centre=centre)
    for row, vectors, shares in zip(be.numpy(rows, dtype), x, weights, strict=True):
        expected = whitened_pool(vectors, gamma, order, weights=shares, centre=centre)
        assert relative(row, expected) < tolerance


@pytest.mark.parametrize("ridge", [0, 1e-7, 0.5])
@pytest.mark.parametrize("count", [3, 12])
def test_any_ridge_on_sets_of_full_and_of_low_rank(be, rng, count, ridge):
    x = awkward_sets(rng, count)[[0, 3, 4]]
    expected = [whitened_pool(vectors, ridge=ridge) for vectors in x]
    assert relative(be.numpy(whiten(be.array(x), ridge=ridge)), expected) < 1e-8


def test_without_a_ridge_it_is_tepn_of_matrices_and_of_single_vectors(rng):
    x = rng.normal(size=(2, 9, 4))
    assert_allclose(whiten(x, 0.4, order=2, ridge=0), pool(x, 0.4, order=2), atol=1e-10)
    assert_allclose(whiten(x[:, :1], 0.4, ridge=0), pool(x[:, :1], 0.4), atol=1e-10)


@pytest.mark.parametrize("gamma", [0.5, 0.36])
def test_zeros_masks_scales_and_chunks(be, rng, gamma):
    x = rng.normal(size=(6, 8, 4))
    expected = np.array([whitened_pool(vectors[:5], gamma) for vectors in x])
    scales = np.array([1, 0, 1e-60, 1e60, 1, 1])[:, None]
    x[:, 5:], mask = 1e30, np.tile(np.arange(8) < 5, (6, 1))
    with config_context(working_memory=2000):
        rows = be.numpy(whiten(be.array(x * scales[..., None]), gamma, weights=be.array(mask)))
    assert_allclose(rows, expected * scales ** (3 * gamma), rtol=1e-8)
    assert not be.numpy(whiten(be.array(np.ones((8, 4))), gamma, centre=True)).any()


@pytest.mark.parametrize("gamma", [0.5, 0.36])
def test_it_is_continuous_at_ties(rng, gamma):
    tied = orthonormal(rng, 12, 4)
    nearby = tied + 1e-9 * rng.normal(size=(5, 12, 4))
    assert abs(whiten(nearby, gamma) - whiten(tied, gamma)).max() < 1e-8


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 0.5, "method": "whiten"},
        {"gamma": 0.36, "method": "whiten", "centre": True},
        {"gamma": 1.0, "method": "log", "order": 2},
    ],
)
@pytest.mark.parametrize("count", [2, 5])
def test_gradients_at_ties_and_of_few_vectors(pt, rng, count, options):
    from torch.autograd import gradcheck

    x = pt.leaf(awkward_sets(rng, count, 3)[[0, 4]])
    assert gradcheck(lambda x: pool(x, **options), x, fast_mode=True)
    weights = pt.leaf(rng.uniform(1, 2, (2, count)))
    assert gradcheck(lambda x, w: pool(x, weights=w, **options), (x, weights), fast_mode=True)
    zeros = pt.leaf(np.zeros((count, 3)))
    pool(zeros, **options).sum().backward()
    assert np.isfinite(pt.numpy(zeros.grad)).all()


@pytest.mark.parametrize(("dtype", "precision", "tolerance"), PRECISIONS)
@pytest.mark.parametrize(("order", "centre"), [(3, False), (2, True), (1, False)])
def test_descriptors_of_ragged_sequences(be, rng, order, centre, dtype, precision, tolerance):
    sequences = [rng.uniform(-1, 1, (n, 2, 2)).astype(dtype).astype(float) for n in (9, 3, 7)]
    options = {"method": "whiten", "order": order, "centre": centre, "n_pivots": 3}
    with config_context(precision=precision):
        plain = sck(be.arrays(sequences, dtype), **options)
        windowed = sck_plus(be.arrays(sequences, dtype), window_lengths=(4, 6), **options)

    def described(sets):
        return np.concatenate([whitened_pool(x, 0.36, order, centre=centre) for x in sets])

    for i, sequence in enumerate(sequences):
        sets = [oracles.sck_features(sequence, joint, 3) for joint in range(2)]
        assert relative(be.numpy(plain, dtype)[i], described(sets)) < tolerance
        frames, time = window_oracles.sck_plus_rows(len(sequence), (4, 6))
        sets = [np.hstack([x[frames], time]) for x in window_oracles.joint_features(sequence, 3)]
        # SCK+ whitens a moment that is already formed, which amplifies float32's rounding more.
        allowed = 3e-4 if precision == "single" else tolerance
        assert relative(be.numpy(windowed, dtype)[i], described(sets)) < allowed


def test_centred_moments_and_covariance_pooling(be, rng):
    x, weights = rng.normal(size=(9, 4)) + 1e4, rng.random(9)
    given, options = be.array(x), {"weights": be.array(weights), "centre": True}
    covariance = np.cov(x.T, aweights=weights, bias=True)
    third = oracles.moment(x - np.average(x, axis=0, weights=weights), 3, weights)
    for actual, expected in [
        (moment(given, order=2, **options), covariance),
        (packed_moment(given, **options), oracles.pack(third)),
        (pool(given, 0.5, **options), oracles.pack(oracles.tepn(third, 0.5))),
        (pool(given, 0.5, order=2, **options), oracles.pack(oracles.sepn(covariance, 0.5))),
        (
            pool(given, 2.0, order=2, method="log", **options),
            2 * log_pool(x, weights=weights, centre=True),
        ),
    ]:
        assert relative(be.numpy(actual), expected) < 1e-9


def test_the_logarithm(be, rng):
    x = awkward_sets(rng, 12) * np.logspace(-40, 40, 5)[:, None, None]
    rows = be.numpy(pool(be.array(x), 1.0, order=2, method="log"))
    assert_allclose(rows, [log_pool(vectors) for vectors in x], atol=1e-9)
    full, singular = (y.T @ y for y in awkward_sets(rng, 12)[[0, 3]])
    assert relative(be.numpy(matrix_log(be.array(full))), logm(full)) < 1e-10
    expected = logm(singular + 0.01 * singular.trace() * np.eye(5))
    assert relative(be.numpy(matrix_log(be.array(singular), ridge=0.01)), expected) < 1e-10
    for matrix in (singular, -full, 0 * full):
        with pytest.raises(ValueError, match=r"x\[1\] is not positive definite.*ridge"):
            matrix_log(be.array([full, matrix]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "whiten", "ridge": -1}, "ridge must"),
        ({"method": "whiten", "function": "sigme"}, '"power" only'),
        ({"method": "whiten", "centre": "yes"}, "centre must"),
        ({"method": "log"}, "order must be 2"),
        ({"method": "log", "order": 2, "ridge": 0}, "ridge must"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pool(np.ones((3, 2)), 0.5, **options)
