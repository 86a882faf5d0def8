"""The tensor kernels with `gamma`, a power of each mode's Gram matrix."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern import grassmann, kernels
from tests.support.oracles import relative


def powers(X, mode, gamma):
    left, values, _ = np.linalg.svd(
        np.moveaxis(X, mode + 1, 1).reshape(*X.shape[: mode + 2 : mode + 1], -1),
        full_matrices=False,
    )
    values = np.where(values > 1e-10 * values[:, :1], values, 0)
    return left * values[:, None] ** (2 * gamma) @ left.swapaxes(1, 2)


def half_squares(X, Y, gamma):
    pairs = [(powers(X, m, gamma), powers(Y, m, gamma)) for m in range(X.ndim - 1)]
    return np.stack([((a[:, None] - b) ** 2).sum((2, 3)) / 2 for a, b in pairs])


@pytest.mark.parametrize(("shape", "gamma"), [((3, 4, 5), 0.5), ((7, 3), 0.2), ((20, 3, 1), 1.0)])
def test_values_follow_the_formula_for_wide_tall_and_deficient_modes(be, rng, shape, gamma):
    X, Y = rng.normal(size=(5, *shape)), rng.normal(size=(4, *shape))
    X[0], X[1] = 0, 1
    k = np.exp(-half_squares(X, Y, gamma) / 9)
    options = {"gamma": gamma, "bandwidth": 3.0}
    found = kernels.sum_product_kernel(be.array(X), be.array(Y), mu=0.3, **options)
    assert relative(be.numpy(found), 0.3 * k.sum(0) + 0.7 * k.prod(0)) < 1e-11


def test_sums_products_and_other_kinds(rng):
    X = rng.normal(size=(5, 3, 4, 5))
    k = np.exp(-np.sqrt(half_squares(X, X, 0.5)))
    options = {"gamma": 0.5, "kind": "laplace", "modes": [2, 0], "mode_weights": [2, 1]}
    assert_allclose(kernels.sum_kernel(X, **options), 2 * k[2] + k[0])
    assert_allclose(kernels.product_kernel(X, **options), k[2] ** 2 * k[0])
    flat = [powers(X, m, g).reshape(5, -1) for m, g in enumerate([0.5, 1, 2])]
    found = kernels.sum_kernel(X, gamma=[0.5, 1, 2], kind="linear")
    assert_allclose(found, sum(x @ x.T for x in flat))


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_median_is_free_of_units_and_equal_tensors_stay_equal(rng, unit):
    X = rng.normal(size=(7, 3, 4, 5))
    squares = half_squares(X, X, 0.5).mean(0)[np.triu_indices(7, 1)]
    width = kernels.median_bandwidth(X, kernels.sum_kernel, gamma=0.5)
    assert_allclose(width, np.sqrt(np.median(squares)))
    kernel = partial(kernels.sum_product_kernel, gamma=0.5)
    found = kernel(unit * X[:2], unit * X, bandwidth="median")
    assert_allclose(found, kernel(X, bandwidth=width)[:2])
    assert_allclose(kernel(unit * X, unit * X).diagonal(), 2)


@pytest.mark.parametrize("side", [4, 20])
def test_gradients_are_exact_at_ties_and_along_a_deficient_rank(pt, rng, side):
    import torch

    other, rows = pt.array(rng.normal(size=(2, side, 3))), pt.leaf(np.eye(2, 3))

    def kernel(columns, rows, gamma):
        return kernels.sum_product_kernel((columns @ rows)[None], other, gamma=gamma, bandwidth=3)

    assert torch.autograd.gradcheck(
        kernel, (pt.leaf(np.eye(side, 2)), rows, pt.leaf(np.array(0.3))), fast_mode=True
    )


def test_estimators_nystroem_and_lazy_matrices_take_gamma(rng):
    from tenskern.learn import KernelSVC, Nystroem

    y = np.arange(24) % 2
    X = 1e3 * rng.normal(size=(24, 4, 5)) * (1 + 2 * y[:, None, None])  # only their sizes differ
    options = {"gamma": 0.5, "bandwidth": "median"}
    model = KernelSVC("sum-product", kernel_params=options).fit(X[:16], y[:16])
    assert model.score(X[16:], y[16:]) == 1
    kernel = partial(kernels.sum_product_kernel, **options)
    for features in (
        kernels.nystroem_features(X, X, kernel=kernel),
        Nystroem(kernel, n_components=24).fit_transform(X),
    ):
        assert relative(features @ features.T, kernel(X)) < 1e-8
    pytest.importorskip("dask")
    from tenskern.distributed import lazy_gram

    assert (
        relative(np.asarray(lazy_gram(X, kernel=kernel, chunk_size=10).to_dask()), kernel(X))
        < 1e-10
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 2}, "gamma replaces"),
        ({"gamma": 0}, "gamma must be"),
        ({"embedding": "plucker"}, "needs subspaces"),
        ({"Y": np.ones((2, 3, 5))}, "of shape"),
        ({"Y": grassmann.ModeSubspaces([np.ones((1, 1, 1))] * 2)}, "the tensors themselves"),
        ({"gamma": 400.0}, "overflows"),
    ],
)
def test_bad_arguments_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        kernels.sum_kernel(np.full((2, 3, 4), 9.0), **{"gamma": 0.5} | options)
