"""The tensor kernels' choice of modes, with their weights and bandwidths; and batches of Grams."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern import config_context
from tenskern.grassmann import mode_subspaces
from tenskern.kernels import grassmann_kernel, product_kernel, sum_kernel, sum_product_kernel
from tests.support.oracles import factors, orthonormal

SHAPE = (4, 5, 3)


def distances(X, Y, ranks=(2, 2, 2)):
    """The (modes, n, m) distances between projectors."""

    def projectors(x):
        return [u[:, :rank] @ u[:, :rank].T for u, rank in zip(factors(x), ranks, strict=True)]

    left, right = [projectors(x) for x in X], [projectors(y) for y in Y]
    return np.array(
        [[[np.linalg.norm(a[m] - b[m]) for b in right] for a in left] for m in range(3)]
    )


def literal(distances, bandwidths=1.0, weights=1.0, mu=0.5):
    bandwidths, weights = np.reshape(bandwidths, (-1, 1, 1)), np.reshape(weights, (-1, 1, 1))
    k = np.exp(-(distances**2) / (2 * bandwidths**2))
    return mu * (weights * k).sum(axis=0) + (1 - mu) * (k**weights).prod(axis=0)


@pytest.mark.parametrize(
    ("options", "modes", "bandwidths", "weights"),
    [
        ({"bandwidth": [1, 2, 3], "mode_weights": [0.5, 0, 2]}, [0, 1, 2], [1, 2, 3], [0.5, 0, 2]),
        ({"modes": [2, 0], "bandwidth": (3, 2), "mode_weights": [2, 1]}, [2, 0], [3, 2], [2, 1]),
        ({"modes": [-1, 1], "bandwidth": np.array([1, 2, 3])}, [2, 1], [3, 2], 1),
        ({"modes": 1, "mode_weights": 3}, [1], 1, 3),
    ],
)
def test_modes_weights_and_bandwidths(be, rng, options, modes, bandwidths, weights):
    X, Y, ranks = rng.normal(size=(3, *SHAPE)), rng.normal(size=(2, *SHAPE)), (2, 3, 1)
    chosen = distances(X, Y, ranks)[modes]
    X, Y = be.array(X), be.array(Y)
    for kernel, mu in [(sum_kernel, 1), (product_kernel, 0), (sum_product_kernel, 0.5)]:
        expected = literal(chosen, bandwidths, weights, mu)
        assert_allclose(be.numpy(kernel(X, Y, rank=ranks, **options)), expected, atol=1e-10)
    found = [mode_subspaces(x, ranks, order=3) for x in (X, Y)]
    assert_allclose(be.numpy(sum_product_kernel(*found, **options)), expected, atol=1e-10)


def test_lists_follow_the_order_of_modes_when_all_are_named(rng):
    X = rng.normal(size=(3, *SHAPE))
    gram = sum_product_kernel(X, modes=[2, 0, 1], rank=[1, 2, 3], bandwidth=[3, 1, 2])
    assert_allclose(gram, literal(distances(X, X, (2, 3, 1)), [1, 2, 3]), atol=1e-10)


def test_a_median_in_a_list_is_its_modes_own(rng):
    X = rng.normal(size=(6, *SHAPE))
    gram = sum_kernel(X, rank=2, bandwidth=["median", 2.0, "median"])
    alone = [sum_kernel(X, rank=2, modes=m, bandwidth="median") for m in (0, 2)]
    assert_allclose(gram - sum(alone), literal(distances(X, X)[[1]], 2.0), atol=1e-10)


@pytest.mark.parametrize("memory", [500, 2**26])
def test_episodes_broadcast(be, rng, memory):
    X, Y = rng.normal(size=(2, 1, 3, *SHAPE)), rng.normal(size=(3, 2, *SHAPE))
    U, V = orthonormal(rng, 2, 1, 3, 6, 2), orthonormal(rng, 3, 2, 6, 2)
    with config_context(working_memory=memory):
        cross = sum_product_kernel(be.array(X), be.array(Y), rank=2, order=3)
        own = sum_product_kernel(mode_subspaces(be.array(Y), 2, order=3))
        projection = grassmann_kernel(be.array(U), be.array(V))
        determinant = grassmann_kernel(be.array(V), embedding="binet-cauchy")
    assert_allclose(be.numpy(cross), [[literal(distances(x, y)) for y in Y] for (x,) in X])
    assert_allclose(be.numpy(own), [literal(distances(y, y)) for y in Y])
    products = np.einsum("...ndp,...mdq->...nmpq", U, V)
    assert_allclose(be.numpy(projection), (products**2).sum(axis=(-2, -1)))
    assert_allclose(be.numpy(determinant), np.linalg.det(np.einsum("endp,emdq->enmpq", V, V)) ** 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modes": [0, 0]}, "each once"),
        ({"modes": []}, "one mode or more"),
        ({"modes": [3]}, "mode"),
        ({"bandwidth": [1, 2]}, "bandwidth must list one entry for each of the 3 modes"),
        ({"bandwidth": [1, 0, 1]}, "bandwidth must"),
        ({"mode_weights": [1, -1, 1]}, "mode_weights must"),
        ({"order": 4}, r"X\[None\]"),
    ],
)
def test_bad_options(rng, options, message):
    with pytest.raises(ValueError, match=message):
        sum_kernel(rng.normal(size=(2, *SHAPE)), rank=2, **options)
