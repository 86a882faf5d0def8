"""Kernels and distances at the limits of their dtype: near-equal subspaces, and overflow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern import config_context
from tenskern.grassmann import ModeSubspaces, distance, pairwise_distances
from tenskern.kernels import grassmann_kernel, median_bandwidth, product_kernel, sum_kernel
from tests.support.oracles import orthonormal
from tests.support.subspaces import METRICS, all_angles, at_angles, kernel

every_dtype = pytest.mark.parametrize("dtype", ["float64", "float32"])


def copies(rng, count, side, rank):
    """Different bases of one subspace."""
    return orthonormal(rng, side, rank) @ orthonormal(rng, count, rank, rank)


@every_dtype
@pytest.mark.parametrize("embedding", ["projection", "binet-cauchy"])
def test_median_leaves_out_copies_of_a_large_subspace(be, rng, dtype, embedding):
    X = np.concatenate([copies(rng, 8, 200, 40), orthonormal(rng, 1, 200, 40)])
    expected = -np.log(kernel(X[:1], X[-1:], embedding, "laplace")[0, 0])
    assert_allclose(median_bandwidth(be.array(X, dtype), embedding=embedding), expected, rtol=1e-5)


@every_dtype
@pytest.mark.parametrize(
    "function",
    [
        lambda X: distance(X[0], X, metric="projection"),
        lambda X: pairwise_distances(X, metric="projection"),
        lambda X: grassmann_kernel(X, kind="laplace"),
        lambda X: grassmann_kernel(X, embedding="plucker", kind="laplace"),
        lambda X: sum_kernel(ModeSubspaces([X, X]), kind="laplace"),
    ],
)
def test_gradient_is_zero_between_copies_of_a_large_subspace(pt, rng, dtype, function):
    X = pt.leaf(copies(rng, 3, 300, 60), dtype)
    function(X).sum().backward()
    assert not X.grad.any()


@pytest.mark.parametrize("memory", [2**28, 2**16])
@pytest.mark.parametrize("shape", [(6, 30, 3), (150, 6, 4)], ids=["stacked", "packed"])
def test_projection_distances_ignore_a_small_error_in_the_bases(be, rng, shape, memory):
    X = orthonormal(rng, *shape)
    Y = X[:, :, :2]
    expected = METRICS["projection"](all_angles(X, Y))
    np.fill_diagonal(expected, 0)
    with config_context(working_memory=memory):
        found = pairwise_distances(*be.arrays([X * (1 + 4e-5), Y]), metric="projection")
    assert_allclose(be.numpy(found), expected, atol=1e-11)


@pytest.mark.parametrize("embedding", ["projection", "binet-cauchy"])
@pytest.mark.parametrize(("angle", "hidden"), [(0.012, True), (1e-6, False)])
def test_narrow_bandwidths_in_float32(be, rng, embedding, angle, hidden):
    pairs = [at_angles([0] * 7 + [angle], rng if hidden else None) for _ in range(6)]
    X, Y = be.arrays(zip(*pairs, strict=True), "float32")
    K = grassmann_kernel(X, Y, embedding=embedding, kind="rbf", bandwidth=float(np.sin(angle)))
    assert_allclose(be.numpy(K, "float32").diagonal(), np.exp(-1), atol=2e-5)


def test_a_polynomial_that_would_overflow_is_refused(be, rng):
    X = be.array(orthonormal(rng, 2, 7, 3), "float32")
    with pytest.raises(ValueError, match=r"degree 70 .* 1e42, beyond float32"):
        grassmann_kernel(X, kind="polynomial", degree=70)
    modes = ModeSubspaces([X, X, X])
    with pytest.raises(ValueError, match="degree 70"):
        sum_kernel(modes, kind="polynomial", degree=70)
    K = be.numpy(sum_kernel(modes, kind="polynomial", degree=30), "float32")
    assert_allclose(K.diagonal(), 3 * 4.0**30, rtol=1e-4)
    with pytest.raises(ValueError, match="degree 30"):
        product_kernel(modes, kind="polynomial", degree=30)
