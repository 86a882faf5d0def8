from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from tenskern import config_context
from tenskern.backend import to_numpy
from tenskern.grassmann import ModeSubspaces, mode_subspaces, subspace
from tenskern.kernels import nystroem_features, soft_kmeans, sum_product_kernel
from tests.support import emulated_cupy


def bases(rng, *shape):
    return np.linalg.qr(rng.normal(size=shape))[0]


def projectors(x):
    return x @ x.swapaxes(-1, -2)


def overlaps(x, y):
    return np.einsum("iab,jab->ij", projectors(x), projectors(y))


def plucker(X, Y):
    return np.abs(np.linalg.det(np.einsum("ida,jdb->ijab", X, Y)))


@pytest.mark.parametrize(("dtype", "bound"), [("float64", 1e-12), ("float32", 1e-5)])
@pytest.mark.parametrize("chosen", [[0, 1, 2, 3, 4, 5], [0, 1, 2], [0, 0, 1, 1, 2]])
def test_products_are_the_nystrom_approximation(be, rng, dtype, bound, chosen):
    X = bases(rng, 6, 5, 2)
    K = overlaps(X, X)
    Z = be.numpy(nystroem_features(be.array(X, dtype), X[chosen].astype(dtype)), dtype)
    expected = K[:, chosen] @ np.linalg.pinv(K[np.ix_(chosen, chosen)], 1e-10) @ K[chosen]
    assert_allclose(Z @ Z.T, expected, atol=bound)


@pytest.mark.parametrize("selection", ["random", "soft-kmeans"])
def test_found_pivots_span_repeated_items(be, rng, selection):
    X = bases(rng, 4, 7, 2)[[0, 1, 2, 3, 0, 1]]
    count = 6 if selection == "random" else 4
    Z = be.numpy(nystroem_features(be.array(X), count, selection=selection))
    assert_allclose(Z @ Z.T, overlaps(X, X), atol=1e-10)


def test_tensors_mode_subspaces_and_a_mean(be, rng):
    X, kernel = be.array(rng.normal(size=(5, 4, 5, 3))), partial(sum_product_kernel, rank=2)
    Z = be.numpy(nystroem_features(X, 3, kernel=kernel))
    centred = nystroem_features(mode_subspaces(X, 2, order=3), 3, kernel=kernel, mean=Z.mean(0))
    assert_allclose(be.numpy(centred), Z - Z.mean(0), atol=1e-12)


def test_an_indefinite_kernel_is_refused_or_repaired():
    angles = np.radians([0, 45, 90, 135])
    lines = np.stack([np.cos(angles), np.sin(angles)], 1)[:, :, None]
    with pytest.raises(ValueError, match='kernel plucker is not definite.*repair="clip"'):
        nystroem_features(lines, lines, kernel=plucker)
    for repair, last in (("clip", 0), ("flip", 2**0.5 - 1)):
        Z = nystroem_features(lines, lines, kernel=plucker, repair=repair)
        assert_allclose(np.linalg.eigvalsh(Z @ Z.T), [last, 1, 1, 1 + 2**0.5], atol=1e-12)


def test_gradient_where_the_pivots_eigenvalues_repeat(pt, rng):
    import torch

    def features(x, pivots):
        return nystroem_features(subspace(x, 1), subspace(pivots, 1))

    inputs = [pt.leaf(rng.normal(size=(2, 3, 1))), pt.leaf(np.eye(3)[:, :, None])]
    assert torch.autograd.gradcheck(features, inputs)


def test_soft_kmeans_agrees_with_literal_iterations(be, rng):
    X = 1e6 + rng.normal(size=(20, 3, 2, 2))
    expected = X[:3]
    for _ in range(4):
        shares = softmax(-((X[:, None] - expected) ** 2).sum((2, 3, 4)) / 2.5, axis=1)
        last, expected = expected, np.tensordot(shares / shares.sum(0), X, (0, 0))
    with config_context(working_memory=500):
        pivots, assignments = soft_kmeans(be.array(X), X[:3], temperature=2.5, n_iter=3)
    assert_allclose(be.numpy(pivots), last, atol=1e-8, rtol=0)
    assert_allclose(be.numpy(assignments), shares, atol=1e-8)


@pytest.mark.parametrize(("dtype", "bound"), [("float64", 1e-9), ("float32", 1e-5)])
def test_pivots_of_bases_are_weighted_projection_means(be, rng, dtype, bound):
    labels = np.arange(18) % 3
    X = np.linalg.qr(bases(rng, 3, 8, 2)[labels] + 0.1 * rng.normal(size=(18, 8, 2)))[0]
    found = soft_kmeans(be.array(X, dtype), 3, temperature=0.2, n_iter=40)
    pivots, shares = (be.numpy(x, dtype) for x in found)
    assert len(set(zip(labels, shares.argmax(1), strict=True))) == len(set(shares.argmax(1))) == 3
    assert_allclose(shares, softmax(overlaps(X, pivots) / 0.2, axis=1), atol=bound)
    means = np.linalg.eigh(np.tensordot(shares, projectors(X), (0, 0)))[1][:, :, -2:]
    assert_allclose(projectors(pivots), projectors(means), atol=bound)


def test_mode_subspaces_with_zero_columns_stay_usable(be, rng):
    X = rng.normal(size=(6, 4, 4, 4))
    X[:3] = np.einsum("ni,nj,nk->nijk", *rng.normal(size=(3, 3, 4)))
    items = mode_subspaces(be.array(X), 2, order=3, deficient="zero")
    pivots, _ = soft_kmeans(items, 4)
    assert isinstance(pivots, ModeSubspaces)
    assert_allclose(be.numpy(sum_product_kernel(pivots)).diagonal(), 2)


@pytest.mark.parametrize("side", [2, 500])
def test_the_default_temperature_keeps_pivots_apart_at_any_scale(rng, side):
    X = rng.normal(size=(100, side))
    pivots, shares = soft_kmeans(X, 10, n_iter=100)
    assert len(set(shares.argmax(1))) == 10
    assert np.linalg.norm(pivots[:, None] - pivots, axis=2)[np.triu_indices(10, 1)].min() > 0.3
    assert_allclose(soft_kmeans(1e200 * X, 10, n_iter=100)[0], 1e200 * pivots, rtol=1e-6)


@pytest.mark.parametrize("space", ["euclidean", "grassmann"])
def test_soft_kmeans_gradient(pt, rng, space):
    import torch

    def pivots(x):
        return soft_kmeans(subspace(x, 2), 2, n_iter=2, space=space)

    assert torch.autograd.gradcheck(pivots, [pt.leaf(rng.normal(size=(5, 3, 2)))], fast_mode=True)
    same = pt.leaf(np.ones((4, 1, 1)) * np.eye(3)[:, :2])
    nystroem_features(same, soft_kmeans(same, 3, space=space)[0]).sum().backward()
    assert torch.isfinite(same.grad).all()


def test_a_gpu_never_waits_once_checks_are_off(emulated, rng):
    X = emulated.array(bases(rng, 9, 5, 2))
    with config_context(check_values=False):
        emulated_cupy.counts.clear()
        Z = nystroem_features(X, soft_kmeans(X, 3, space="grassmann")[0])
        assert emulated_cupy.counts["waits"] == 0
    assert np.isfinite(to_numpy(Z)).all()


@pytest.mark.parametrize(
    ("function", "pivots", "options", "message"),
    [
        (nystroem_features, 7, {}, "pivots is 7, but X holds 6"),
        (nystroem_features, 0.5, {}, "pivots must be a whole number"),
        (nystroem_features, 2, {"mean": [0.0]}, "mean has shape"),
        (nystroem_features, 2, {"kernel": "rbf"}, "must be a callable"),
        (nystroem_features, 2, {"kernel": lambda X, Y: np.eye(2)}, r"must be \(6, 2\)"),
        (nystroem_features, np.ones((2, 5, 2)), {}, "subspace"),
        (soft_kmeans, np.ones((2, 5, 2)), {}, "subspace"),
        (soft_kmeans, np.ones((2, 4, 2)), {}, "but pivots of shape"),
        (soft_kmeans, 2, {"temperature": 0}, "temperature must be positive"),
    ],
)
def test_bad_input(rng, function, pivots, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        function(bases(rng, 6, 5, 2), pivots, **options)


@pytest.mark.parametrize("space", ["auto", "euclidean"])
def test_soft_kmeans_keeps_to_the_working_memory_with_the_same_result(rng, space):
    import tracemalloc

    from tenskern import config_context

    X, limit = np.linalg.qr(rng.normal(size=(1500, 100, 4)))[0], 2**20
    expected = soft_kmeans(X, 3, n_iter=2, space=space)
    with config_context(working_memory=limit):
        tracemalloc.start()
        found = soft_kmeans(X, 3, n_iter=2, space=space)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < limit < X.nbytes / 4
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-9)
