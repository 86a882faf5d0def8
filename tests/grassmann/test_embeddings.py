from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import config_context
from tenskern.backend import TooLargeError
from tenskern.grassmann import plucker_coordinates, projection_embedding, random_subspaces
from tests.support import oracles
from tests.support.oracles import orthonormal
from tests.support.subspaces import assert_gradient, projector


@pytest.mark.parametrize(("dtype", "bound"), [("float64", 1e-14), ("float32", 1e-6)])
def test_projection_embedding_is_the_packed_projector(be, rng, dtype, bound):
    X = orthonormal(rng, 3, 6, 2)
    vectors = be.numpy(projection_embedding(be.array(X, dtype)), dtype)
    assert_allclose(vectors, [oracles.pack(P) for P in projector(X)], atol=bound)
    assert_allclose(vectors[0] @ vectors[1], ((X[0].T @ X[1]) ** 2).sum(), atol=bound)


@pytest.mark.parametrize("rank", [1, 2, 4, 6])
@pytest.mark.parametrize("memory", [None, 2000])
def test_plucker_coordinates_are_the_minors(be, rng, rank, memory):
    X = orthonormal(rng, 2, 1, 6, rank)
    with config_context(working_memory=memory):
        vectors = be.numpy(plucker_coordinates(be.array(X)))
    minors = [np.linalg.det(X[:, :, rows]) for rows in combinations(range(6), rank)]
    assert_allclose(vectors, np.stack(minors, axis=-1), atol=1e-14)
    assert_allclose(vectors[0, 0] @ vectors[1, 0], np.linalg.det(X[0, 0].T @ X[1, 0]), atol=1e-14)


def test_gradients_hold_at_singular_minors_too(pt, rng):
    for X in (orthonormal(rng, 2, 5, 3), np.eye(5, 3), np.eye(3, 1)):
        assert_gradient(pt, plucker_coordinates, X)
        assert_gradient(pt, projection_embedding, X)


@pytest.mark.parametrize("shape", [(1024, 5), (2304, 200)])
def test_too_many_coordinates_are_refused(shape):
    with pytest.raises(TooLargeError, match="GB|Plücker coordinates"):
        plucker_coordinates(np.eye(*shape))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_random_subspaces_follow_their_seed(be, dtype):
    def draw(seed):
        return be.numpy(
            random_subspaces((2, 3, 7, 4), seed=seed, dtype=dtype, device=be.device), dtype
        )

    X = draw(1)
    assert_allclose(X.swapaxes(2, 3) @ X - np.eye(4), 0, atol=10 * np.finfo(dtype).eps)
    assert_array_equal(X, draw(np.random.default_rng(1)))
    assert np.abs(X - draw(2)).max() > 0.1


def test_random_subspaces_are_uniform():
    X = random_subspaces((20_000, 4, 2), seed=0)
    assert_allclose(projector(X).mean(axis=0), np.eye(4) / 2, atol=0.01)
    assert_allclose(X.mean(axis=0), 0, atol=0.015)  # plain QR leans its columns one way
    assert_allclose((X**4).mean(axis=0), 3 / (4 * 6), atol=0.006)


def test_random_subspaces_refuse_bad_shapes():
    with pytest.raises(ValueError, match=r"shape is \(2, 5\).*p <= d"):
        random_subspaces((2, 5))
    with pytest.raises(TypeError, match=r"shape must be a tuple \(..., d, p\), got 5"):
        random_subspaces(5)
    with pytest.raises(TooLargeError):
        random_subspaces((10**9, 1000, 10))
