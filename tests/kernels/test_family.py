import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import config_context
from tenskern.grassmann import ModeSubspaces
from tenskern.kernels import (
    grassmann_kernel,
    median_bandwidth,
    product_kernel,
    sum_kernel,
    sum_product_kernel,
)
from tests.support import emulated_cupy, oracles, subspaces
from tests.support.oracles import orthonormal
from tests.support.subspaces import EMBEDDINGS, KINDS, assert_gradient, at_angles, cluster

every_embedding = pytest.mark.parametrize("embedding", EMBEDDINGS)
every_kind = pytest.mark.parametrize("kind", KINDS)
OPTIONS = {"bandwidth": 0.7, "degree": 3, "offset": 0.5}


@every_embedding
@every_kind
def test_values(be, rng, embedding, kind):
    X = cluster(rng, 9, 8, 3, 1.0)
    for Y, dtype, options in [
        (None, "float64", {}),
        (X[:4], "float32", OPTIONS),
        (orthonormal(rng, 4, 8, 2), "float64", OPTIONS),
        (orthonormal(rng, 4, 8, 4), "float64", {}),
    ]:
        other = None if Y is None else be.array(Y, dtype)
        K = grassmann_kernel(be.array(X, dtype), other, embedding=embedding, kind=kind, **options)
        expected = subspaces.kernel(X, X if Y is None else Y, embedding, kind, **options)
        bound = 1e-11 if dtype == "float64" else 1e-5
        assert_allclose(be.numpy(K, dtype), expected, rtol=bound, atol=bound)


def test_the_papers_forms_differ_by_a_factor_at_most(rng):
    X, rank, beta, alpha = orthonormal(rng, 6, 7, 3), 3, 4.5, 1.5
    q = subspaces.kernel(X, X, "projection", "linear")
    rbf = grassmann_kernel(X, kind="rbf", bandwidth=beta**-0.5)
    assert_allclose(rbf * np.exp(beta * rank), np.exp(beta * q))
    binomial = grassmann_kernel(X, kind="binomial", bandwidth=(beta - rank) ** 0.5, degree=alpha)
    assert_allclose(binomial * (beta - rank) ** -alpha, (beta - q) ** -alpha)
    assert_allclose(grassmann_kernel(X, kind="log"), -np.log(rank + 1 - q), atol=1e-14)


@pytest.mark.parametrize("rank", [1, 2, 3, 4, 6, 8, 12, 20])
def test_determinants_of_many_pairs(rng, rank):
    axes = np.eye(25)
    aligned = np.stack([axes[:, rng.permutation(rank + 1)[:rank]] for _ in range(20)])
    X = np.concatenate([orthonormal(rng, 50, 25, rank), aligned])
    expected = np.abs(np.linalg.det(X.swapaxes(1, 2)[:, None] @ X))
    assert_allclose(grassmann_kernel(X, embedding="plucker"), expected, rtol=1e-8, atol=1e-30)


def test_geometric_mean_survives_where_the_determinant_underflows(be, rng):
    X = be.array(at_angles(np.full(40, np.arccos(0.01)), rng), "float32")
    K = be.numpy(grassmann_kernel(X, embedding="geometric-mean"), "float32")
    assert_allclose(K[0, 1], 1e-4, rtol=1e-4)


@every_embedding
@pytest.mark.parametrize("kind", ["laplace", "rbf"])
def test_small_angles_are_kept(be, rng, embedding, kind):
    X = be.array(at_angles([3e-9, 4e-9], rng))
    r = 1.0 if embedding in ("projection", "binet-cauchy") else np.sqrt(0.5)
    expected = np.exp(-r if kind == "laplace" else -(r**2))
    options = {"embedding": embedding, "kind": kind, "bandwidth": 5e-9}
    for K in (
        grassmann_kernel(X, **options),
        grassmann_kernel(X, X, **options),
        sum_kernel(ModeSubspaces([X]), **options),
        grassmann_kernel(X[None], **options)[0],
    ):
        assert_allclose(be.numpy(K), [[1, expected], [expected, 1]], rtol=1e-6)


def test_small_angles_are_kept_by_each_batchs_median_and_under_a_transform(pt, rng):
    import torch

    X = pt.array([at_angles([3e-9, 4e-9], rng), at_angles([0.3, 0.4], rng)])
    K = grassmann_kernel(X, kind="rbf", bandwidth="median")
    assert_allclose(pt.numpy(K)[:, 0, 1], np.exp(-1), rtol=1e-6)
    assert grassmann_kernel(X[:0], kind="rbf", bandwidth="median").shape == (0, 2, 2)
    K = torch.vmap(lambda x: grassmann_kernel(x, kind="rbf", bandwidth=5e-9))(X)
    assert_allclose(pt.numpy(K)[:, 0, 1], [np.exp(-1), 0], rtol=1e-6)


@every_embedding
@every_kind
def test_extreme_bandwidths_and_right_angles_stay_finite(be, embedding, kind):
    X = be.array([np.eye(4)[:, columns] for columns in ([0, 1], [0, 2], [2, 3])], "float32")
    for bandwidth in (1e-300, 1e300):
        K = grassmann_kernel(X, X, embedding=embedding, kind=kind, bandwidth=bandwidth)
        assert np.isfinite(be.numpy(K, "float32")).all()


@given(
    st.sampled_from(EMBEDDINGS),
    st.sampled_from(KINDS),
    st.integers(1, 4),
    st.integers(3000, 40_000),
)
def test_neither_tiles_nor_bases_matter(embedding, kind, rank, memory):
    rng = np.random.default_rng(memory)
    X = orthonormal(rng, 14, 6, rank)
    kernel = partial(grassmann_kernel, embedding=embedding, kind=kind)
    with config_context(working_memory=memory):
        K = kernel(X @ orthonormal(rng, 14, rank, rank))
    assert_array_equal(K, K.T)
    assert_allclose(K, kernel(X, X), atol=1e-11)


@every_embedding
@every_kind
def test_gradient(pt, rng, embedding, kind):
    kernel = partial(grassmann_kernel, embedding=embedding, kind=kind, **OPTIONS)
    X = cluster(rng, 3, 6, 2, 1.0)
    assert_gradient(pt, kernel, X)
    assert_gradient(pt, kernel, X, X[:2] if kind != "laplace" else orthonormal(rng, 2, 6, 3))


@every_embedding
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_laplace_gradient_between_equal_subspaces_is_zero(pt, rng, embedding, dtype):
    bases = orthonormal(rng, 1, 30, 3)
    X, Y = pt.leaf(bases, dtype), pt.leaf(bases, dtype)
    for other in (Y, None):
        grassmann_kernel(X, other, embedding=embedding, kind="laplace").sum().backward()
    modes = ModeSubspaces([X]), ModeSubspaces([Y])
    sum_kernel(*modes, embedding=embedding, kind="laplace").sum().backward()
    assert_array_equal(pt.numpy(X.grad, dtype), 0)
    assert_array_equal(pt.numpy(Y.grad, dtype), 0)


@every_embedding
def test_gradient_at_right_angles_is_finite(pt, embedding):
    X = pt.leaf([np.eye(4)[:, columns] for columns in ([0, 1], [0, 2], [2, 3])])
    sum(grassmann_kernel(X, embedding=embedding, kind=kind).sum() for kind in KINDS).backward()
    assert np.abs(pt.numpy(X.grad)).max() < 100


@every_embedding
@pytest.mark.parametrize("kind", ["linear", "laplace"])
@pytest.mark.parametrize("memory", [None, 200_000])
def test_forty_thin_bases_take_under_a_megabyte(rng, embedding, kind, memory):
    X = orthonormal(rng, 40, 200, 2)
    with config_context(working_memory=memory):
        grassmann_kernel(X, X, embedding=embedding, kind=kind)  # imports and caches
        tracemalloc.start()
        try:
            grassmann_kernel(X, X, embedding=embedding, kind=kind)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 1e6


@every_embedding
@every_kind
def test_a_gpu_need_not_wait(emulated, rng, embedding, kind):
    X = cluster(rng, 6, 8, 2, 1.0)
    on_device = emulated.array(X)
    emulated_cupy.counts.clear()
    with config_context(check_values=False):
        K = grassmann_kernel(on_device, on_device, embedding=embedding, kind=kind)
    assert emulated_cupy.counts["waits"] == 0
    assert_allclose(emulated.numpy(K), subspaces.kernel(X, X, embedding, kind), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "error", "complaint"),
    [
        ({"embedding": "chordal"}, ValueError, "embedding must be one of 'projection'"),
        ({"kind": "gaussian"}, ValueError, "kind must be one of 'linear'"),
        ({"bandwidth": 0}, ValueError, "bandwidth must be positive"),
        ({"bandwidth": "scale"}, ValueError, "a positive number or 'median', got 'scale'"),
        ({"kind": "polynomial", "degree": 1.5}, TypeError, "degree .* must be a whole number"),
        ({"kind": "binomial", "degree": -1}, ValueError, "degree must be positive"),
        ({"offset": -1}, ValueError, "offset must be at least 0"),
    ],
)
def test_bad_options(rng, options, error, complaint):
    with pytest.raises(error, match=complaint):
        grassmann_kernel(orthonormal(rng, 3, 5, 2), **options)
    with pytest.raises(error, match=complaint):
        sum_kernel(rng.normal(size=(3, 4, 5)), rank=2, **options)


class TestAsFactors:
    @staticmethod
    def bases(tensors, mode):
        return np.stack([oracles.factors(x)[mode][:, :2] for x in tensors])

    @every_embedding
    @every_kind
    def test_values(self, be, rng, embedding, kind):
        X = rng.normal(size=(4, 4, 5, 3))
        options = {"embedding": embedding, "kind": kind, **OPTIONS}
        sigma = rng.uniform(0.5, 2, size=(3, 4, 2))
        for weights in (None, sigma):
            modes = [self.bases(X, m) for m in range(3)]
            if weights is not None:
                modes = [U / np.sqrt(s)[:, None] for U, s in zip(modes, sigma, strict=True)]
            factors = np.array([subspaces.kernel(U, U[:2], **options) for U in modes])
            options_y = {} if weights is None else {"uncertainty_y": sigma[:, :2]}
            K = sum_product_kernel(
                be.array(X), X[:2], rank=2, mu=0.3, uncertainty=weights, **options_y, **options
            )
            assert_allclose(be.numpy(K), 0.3 * factors.sum(0) + 0.7 * factors.prod(0), atol=1e-10)

    def test_sum_and_product_pass_the_options_on(self, rng):
        X, options = rng.normal(size=(4, 4, 5)), {"embedding": "plucker", "kind": "polynomial"}
        options |= OPTIONS
        a, b = (subspaces.kernel(self.bases(X, m), self.bases(X, m), **options) for m in range(2))
        assert_allclose(sum_kernel(X, rank=2, **options), a + b)
        assert_allclose(product_kernel(X, rank=2, **options), a * b)

    def test_near_pairs_with_weights(self, be, rng):
        X, sigma = cluster(rng, 4, 6, 2, 0.0)[:1].repeat(3, axis=0), np.ones((3, 2))
        X[1], sigma[2, 0] = np.linalg.qr(X[1] + 1e-7 * rng.normal(size=(6, 2)))[0], 1 + 1e-7
        P = subspaces.projector(X / np.sqrt(sigma)[:, None])
        distances = np.linalg.norm(P[:, None] - P, axis=(2, 3)) / np.sqrt(2)
        options = {"uncertainty": [sigma], "kind": "laplace", "bandwidth": 1e-7}
        K = sum_kernel(ModeSubspaces([be.array(X)]), **options)
        assert_allclose(be.numpy(K), np.exp(-distances / 1e-7), rtol=1e-7)

    @every_embedding
    @pytest.mark.parametrize("kind", ["linear", "laplace"])
    def test_gradient(self, pt, rng, embedding, kind):
        def kernel(X, sigma):
            return sum_product_kernel(X, rank=2, uncertainty=sigma, embedding=embedding, kind=kind)

        assert_gradient(pt, kernel, rng.normal(size=(3, 4, 5)), rng.uniform(0.5, 2, (2, 3, 2)))

    @every_embedding
    def test_zeroed_columns(self, pt, rng, embedding):
        X = rng.normal(size=(4, 4, 5))
        X[0], X[1] = 0, oracles.outer(X[1, :, 0], X[1, 0])
        leaf = pt.leaf(X)
        K = sum_kernel(leaf, leaf, rank=2, deficient="zero", embedding=embedding, kind="laplace")
        K.sum().backward()
        assert_allclose(pt.numpy(K).diagonal(), 2)
        assert np.isfinite(pt.numpy(leaf.grad)).all()


class TestMedianBandwidth:
    @every_embedding
    def test_is_the_median_distance_between_pairs_that_differ(self, be, rng, embedding):
        X = cluster(rng, 5, 8, 2, 1.0)[[0, 0, 0, 0, 1, 2, 3, 4, 4]]
        distances = -np.log(subspaces.kernel(X, X, embedding, "laplace"))
        expected = np.sqrt(np.median(distances[distances > 0] ** 2))
        actual = median_bandwidth(be.array(X), embedding=embedding)
        assert type(actual) is float
        assert_allclose(actual, expected)

    def test_training_and_test_matrices_are_one_kernel(self, be, rng):
        train, test = be.array(cluster(rng, 8, 6, 2, 0.1)), be.array(orthonormal(rng, 3, 6, 2))
        fixed = partial(grassmann_kernel, kind="rbf", bandwidth=median_bandwidth(train))
        for pair in ((train,), (test, train)):
            K = grassmann_kernel(*pair, kind="rbf", bandwidth="median")
            assert_allclose(be.numpy(K), be.numpy(fixed(*pair)))

    def test_tensors_average_the_modes_that_vary(self, be, rng):
        X = rng.normal(size=(6, 4, 2, 5))
        modes = [TestAsFactors.bases(X, m) for m in (0, 2)]
        squares = np.mean([2 - subspaces.kernel(U, U, "projection", "linear") for U in modes], 0)
        width = median_bandwidth(be.array(X), partial(product_kernel, rank=2))
        assert_allclose(width**2, np.median(squares[np.triu_indices(6, 1)]))
        K = sum_kernel(be.array(X), rank=2, bandwidth="median")
        assert_allclose(be.numpy(K), be.numpy(sum_kernel(be.array(X), rank=2, bandwidth=width)))

    def test_follows_the_scale_of_the_data(self, rng):
        tight, loose = (median_bandwidth(cluster(rng, 600, 9, 2, size)) for size in (1e-9, 1e-3))
        assert_allclose(loose / tight, 1e6, rtol=0.1)

    @pytest.mark.parametrize("count", [0, 1, 3])
    def test_is_one_when_nothing_differs(self, rng, count):
        assert median_bandwidth(cluster(rng, count, 5, 2, 0.0)) == 1

    def test_needs_a_kernel_of_the_family(self, rng):
        with pytest.raises(ValueError, match="kernels with a bandwidth"):
            median_bandwidth(orthonormal(rng, 3, 5, 2), np.dot)
