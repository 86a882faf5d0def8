import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from tensorly.cp_tensor import CPTensor
from tensorly.decomposition import parafac

from tenskern import config_context
from tenskern._arrays._ops import using_backend
from tenskern.kernels import definiteness, dusk_kernel, median_bandwidth


def decompositions(rng, count, rank=2, shape=(4, 5, 3)):
    """Orthogonal terms of distinct weights, which alternating least squares finds exactly."""
    return [
        (
            rng.uniform(1, 2, rank) * 3.0 ** np.arange(rank),
            [np.linalg.qr(rng.normal(size=(side, rank)))[0] for side in shape],
        )
        for _ in range(count)
    ]


def dense(items):
    return np.array([np.einsum("r,ir,jr,kr->ijk", w, *factors) for w, factors in items])


def terms(weights, factors):
    for r, weight in enumerate(weights):
        vectors = [factor[:, r] for factor in factors]
        signs = [np.sign(v[np.abs(v).argmax()]) for v in vectors[:-1]]
        signs.append(np.prod(signs))
        yield [s * v * weight ** (1 / len(vectors)) for s, v in zip(signs, vectors, strict=True)]


def literal(X, Y, bandwidth):
    def pair(a, b):
        squares = [np.sum((u - v) ** 2) for u, v in zip(a, b, strict=True)]
        return np.prod(np.exp(-np.array(squares) / (2 * bandwidth**2)))

    return [[sum(pair(a, b) for a in terms(*x) for b in terms(*y)) for y in Y] for x in X]


@pytest.mark.parametrize(("dtype", "bound"), [("float64", 1e-7), ("float32", 1e-4)])
def test_agrees_with_the_literal_sum(be, rng, dtype, bound):
    X, Y = decompositions(rng, 3), decompositions(rng, 2)
    actual = dusk_kernel(be.array(dense(X), dtype), be.array(dense(Y), dtype), rank=2, bandwidth=2)
    assert_allclose(be.numpy(actual, dtype), literal(X, Y, 2), atol=bound)


@pytest.mark.parametrize("checks", [True, False])
def test_each_tensor_of_a_batch_reaches_tensorlys_decomposition(be, rng, checks):
    X = dense(decompositions(rng, 4)) + rng.normal(size=(4, 4, 5, 3)) * 0.05
    with using_backend("numpy"):
        given = [parafac(x, 2, n_iter_max=200, tol=1e-15) for x in X]
        expected = dusk_kernel(given, bandwidth=2)
    with config_context(check_values=checks):
        actual = dusk_kernel(be.array(X), rank=2, bandwidth=2, tol=1e-14, max_iter=40)
    assert_allclose(be.numpy(actual), expected, atol=1e-5)


def test_given_decompositions_may_have_any_scales_signs_and_ranks(be, rng):
    X, Y = decompositions(rng, 3), decompositions(rng, 2, rank=3)
    moved = [CPTensor((be.array(-w), be.arrays([-4 * a, b / 2, c / 2]))) for w, (a, b, c) in X]
    plain = [CPTensor((be.array(w), be.arrays(factors))) for w, factors in Y]
    assert_allclose(be.numpy(dusk_kernel(moved, plain, bandwidth=2)), literal(X, Y, 2), atol=1e-12)


@pytest.mark.parametrize("scale", [1e-100, 1.0, 1e100])
def test_the_linear_kind_is_the_inner_product(rng, scale):
    X = np.einsum("nir,njr,nkr->nijk", *(rng.normal(size=(3, d, 2)) for d in (6, 5, 7))) * scale
    actual = dusk_kernel(X, rank=2, kind="linear", tol=1e-14, max_iter=500)
    assert_allclose(actual, np.einsum("aijk,bijk->ab", X, X), rtol=1e-5)


def test_the_median_bandwidth_is_ys_in_each_mode_and_follows_the_scale(be, rng):
    X, Y = decompositions(rng, 2), decompositions(rng, 3)
    modes = zip(*(term for y in Y for term in terms(*y)), strict=True)
    widths = [np.median(pdist(vectors)) * 1.5**0.5 for vectors in modes]

    def joined(item):
        return [np.concatenate(list(map(np.divide, term, widths))) for term in terms(*item)]

    expected = [
        [np.exp(-cdist(joined(x), joined(y), "sqeuclidean") / 2).sum() for y in Y] for x in X
    ]
    actual = dusk_kernel(be.array(1e9 * dense(X)), 1e9 * dense(Y), rank=2, bandwidth="median")
    assert_allclose(be.numpy(actual), expected, atol=1e-7)
    assert definiteness(dusk_kernel, rank=2) == "definite"


def test_matrices_are_split_by_their_svd(rng):
    X = rng.normal(size=(3, 5, 4))
    given = [(s[:2], [u[:, :2], v[:2].T]) for u, s, v in map(np.linalg.svd, X)]
    assert_allclose(dusk_kernel(X, rank=2), literal(given, given, 1), atol=1e-9)


def test_is_definite_repeatable_and_free_of_tiling(rng):
    X = rng.normal(size=(7, 2, 4, 3, 2))
    gram = dusk_kernel(X, rank=3, max_iter=5)
    assert_array_equal(gram, dusk_kernel(X, rank=3, max_iter=5))
    assert np.linalg.eigvalsh(gram)[0] > 0
    with config_context(working_memory=4000):
        assert_allclose(dusk_kernel(list(X), X[:4], rank=3, max_iter=5), gram[:, :4], atol=1e-10)


def test_zero_deficient_and_structured_tensors(be):
    X = np.zeros((3, 2, 2, 2))
    X[1] = 1
    X[2, 0, 0, 1] = X[2, 1, 1, 0] = 1
    actual = be.numpy(dusk_kernel(be.array(X), rank=2, kind="linear"))
    assert_allclose(actual, np.einsum("aijk,bijk->ab", X, X), atol=1e-6)


def test_gradients(pt, rng):
    import torch

    X = pt.leaf(dense(decompositions(rng, 2, shape=(3, 2, 2))) + 0.1 * rng.normal(size=(3, 2, 2)))
    assert torch.autograd.gradcheck(
        lambda X: dusk_kernel(X, rank=2, bandwidth=2, max_iter=2, tol=0), [X], fast_mode=True
    )
    flat = pt.leaf([np.zeros((2, 2, 2)), np.ones((2, 2, 2))])
    dusk_kernel(flat, rank=2).sum().backward()
    assert torch.isfinite(flat.grad).all()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([np.ones((2, 3, 3))], {}, "rank is needed"),
        ([np.ones((2, 3, 3))], {"rank": 4}, "at most 3"),
        ([np.ones((2, 3))], {"rank": 1}, "at least two modes"),
        ([np.ones((2, 3, 3)), np.ones((2, 3, 4))], {"rank": 1}, "but Y of shape"),
        ([[np.ones((3, 3)), np.full((3, 3), np.inf)]], {"rank": 1}, r"X\[1\]"),
        ([[CPTensor((None, [np.ones((3, 2))] * 3))]], {"rank": 1}, "leave rank= out"),
        ([[CPTensor((None, [np.ones((3, r))] * 3)) for r in (1, 2)]], {}, r"X\[1\] has shape"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dusk_kernel(*arguments, **options)


def test_median_bandwidth_is_the_one_that_the_kernel_uses(be, rng):
    X = be.array(rng.normal(size=(4, 3, 4, 2)))
    width = median_bandwidth(X, dusk_kernel, rank=2, max_iter=3)
    grams = (dusk_kernel(X, rank=2, max_iter=3, bandwidth=x) for x in ("median", width))
    np.testing.assert_allclose(*map(be.numpy, grams))
    assert width != 1
