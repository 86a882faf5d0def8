"""The options `diag` and `normalize`, which every kernel has."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import descriptors, extend, grassmann, kernels
from tests.support import oracles


@extend.kernel(item_axes=1, definiteness="definite")
def quadratic(x, y, offset=1.0):
    return (offset + x @ y.T) ** 2


def normal(*shape):
    return lambda rng, n: rng.normal(size=(n, *shape))


def ragged(*shape):
    return lambda rng, n: [rng.normal(size=(2 + i % 3, *shape)) for i in range(n)]


def bases(rng, n):
    return oracles.orthonormal(rng, n, 5, 2)


MEDIAN = {"bandwidth": "median"}
# name: (the kernel, its items, a count of them that takes several blocks)
KERNELS = {
    "projection": (kernels.grassmann_kernel, bases, 70),
    "grassmann": (partial(kernels.grassmann_kernel, kind="rbf", **MEDIAN), bases, 70),
    "sum": (partial(kernels.sum_kernel, rank=2, kind="linear"), normal(3, 4), 130),
    "product": (partial(kernels.product_kernel, gamma=0.5, **MEDIAN), normal(3, 4), 130),
    "sum-product": (
        partial(kernels.sum_product_kernel, **MEDIAN),
        lambda rng, n: grassmann.ModeSubspaces((bases(rng, n), bases(rng, n))),
        130,
    ),
    "dusk": (partial(kernels.dusk_kernel, rank=2, max_iter=2, **MEDIAN), normal(3, 4, 2), 70),
    "pooling": (kernels.pooling_kernel, ragged(3), 11),
    "sck": (descriptors.sck_kernel, ragged(2, 2), 5),
    "dck": (descriptors.dck_kernel, ragged(2, 2), 3),
    "own": (partial(quadratic, offset=2.0), normal(3), 20),
}


@pytest.mark.parametrize("name", KERNELS)
def test_diagonals_and_normalised_matrices_are_those_of_the_whole_matrix(rng, name):
    kernel, make, count = KERNELS[name]
    X, Y = make(rng, count), make(rng, count)
    own, cross, fixed = kernel(X), kernel(X, Y), kernel
    if "bandwidth" in getattr(kernel, "keywords", ()):
        fixed = partial(kernel, bandwidth=kernels.median_bandwidth(Y, kernel))
    cosines = cross / np.sqrt(np.outer(fixed(X).diagonal(), fixed(Y).diagonal()))
    close = partial(assert_allclose, rtol=1e-9, atol=1e-12)
    close(kernel(X, diag=True), own.diagonal())
    close(kernel(X, Y, diag=True), cross.diagonal())
    close(kernel(X, Y, normalize=True), cosines)
    close(kernel(X, Y, normalize=True, diag=True), cosines.diagonal())
    close(kernel(X, normalize=True, diag=True), 1)
    close(unit := kernel(X, normalize=True), own / np.sqrt(np.outer(*[own.diagonal()] * 2)))
    assert_array_equal(unit, unit.T)


def test_a_diagonal_takes_linear_work(rng):
    pairs = []

    @extend.kernel(item_axes=1)
    def counted(x, y):
        pairs.append(len(x) * len(y))
        return x @ y.T

    X = rng.normal(size=(1600, 2))
    assert_allclose(counted(X, diag=True), (X * X).sum(1))
    assert sum(pairs) == 16 * len(X)


def test_batch_axes_and_uncertainties_are_cut_with_the_items(be, rng):
    X, Y = (be.array(rng.normal(size=(2, 130, 3, 4))) for _ in range(2))
    sigmas = [[be.array(rng.uniform(1, 2, (2, 130, 2))), [1.0, 2.0]] for _ in range(2)]
    kernel = partial(kernels.sum_kernel, rank=2, order=2, kind="linear")
    both = {"uncertainty": sigmas[0], "uncertainty_y": sigmas[1]}
    cross, left, right = (
        be.numpy(x).diagonal(0, 1, 2)
        for x in (
            kernel(X, Y, **both),
            kernel(X, uncertainty=sigmas[0]),
            kernel(Y, uncertainty=sigmas[1]),
        )
    )
    found = kernel(X, Y, diag=True, normalize=True, **both)
    assert_allclose(be.numpy(found), cross / np.sqrt(left * right))


def test_an_item_of_zeros_keeps_its_zeros_and_a_finite_gradient(pt, rng):
    x = pt.leaf(rng.normal(size=(3, 4, 2)) * np.arange(3)[:, None, None])
    matrix = kernels.pooling_kernel(x, normalize=True)
    matrix.sum().backward()
    assert_allclose(pt.numpy(matrix).diagonal(), [0, 1, 1])
    assert x.grad.isfinite().all()


def test_errors_name_their_cause(rng):
    X = bases(rng, 70)
    with pytest.raises(ValueError, match="X has 70 and Y has 3"):
        kernels.grassmann_kernel(X, X[:3], diag=True)
    with pytest.raises(ValueError, match="use a definite kernel"):
        kernels.grassmann_kernel(X, kind="log", normalize=True)
    X[66] = np.nan
    with pytest.raises(ValueError, match=r"counting from item 64: X\[2\b"):
        kernels.grassmann_kernel(X, diag=True)


def test_a_formula_keeps_its_own_option_of_that_name():
    @extend.kernel(item_axes=1)
    def scaled(x, y, normalize=1.0):
        return x @ y.T / normalize

    assert_allclose(scaled([[2.0]], normalize=8.0, diag=True), [0.5])


def test_scikit_learns_gaussian_process_predicts_with_the_diagonal(rng):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import Kernel, WhiteKernel

    kernel = partial(kernels.sum_product_kernel, gamma=0.5, bandwidth=3.0, normalize=True)

    class OnRows(Kernel):
        def __init__(self):
            pass

        def __call__(self, X, Y=None, eval_gradient=False):
            K = kernel(*(x.reshape(-1, 3, 4) for x in (X, Y) if x is not None))
            return (K, np.empty((*K.shape, 0))) if eval_gradient else K

        def diag(self, X):
            return kernel(X.reshape(-1, 3, 4), diag=True)

        def is_stationary(self):
            return False

    X = rng.normal(size=(60, 12))
    y = np.linalg.norm(X, axis=1) + 0.05 * rng.normal(size=60)
    model = GaussianProcessRegressor(OnRows() + WhiteKernel(0.1, "fixed"), normalize_y=True)
    mean, deviation = model.fit(X[:50], y[:50]).predict(X[50:], return_std=True)
    assert_allclose(deviation**2, model.predict(X[50:], return_cov=True)[1].diagonal())
    assert np.corrcoef(mean, y[50:])[0, 1] > 0.9
