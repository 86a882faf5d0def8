"""What the kernel machines settle for themselves: bandwidth, scale and definiteness."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from tenskern import kernels, learn
from tenskern.distributed import lazy_nystroem_features
from tests.support.clusters import clustered_bases, clustered_tensors, embedded

BASES, Y = clustered_bases(30, noise=0.8)
TENSORS = clustered_tensors(30, noise=1.0)[0]
MACHINES = [
    learn.KernelSVC(tol=1e-9),
    learn.KernelRidge(),
    learn.GGDA(),
    learn.KernelKMeans(3, n_init=1, random_state=0),
    learn.KernelLSH(n_bits=16, random_state=0),
    learn.KernelSparseCoder(),
    learn.SparseCodingClassifier(),
    learn.NearestMean(),
    learn.NeighborsClassifier(),
]


def results(estimator, train, test, **options):
    fitted = clone(estimator).set_params(**options).fit(train, Y[:20])
    methods = ("decision_function", "predict", "transform")
    return next(getattr(fitted, name) for name in methods if hasattr(fitted, name))(test)


@pytest.mark.parametrize("estimator", MACHINES, ids=lambda e: type(e).__name__)
def test_the_datas_unit_does_not_matter(estimator):
    gram = kernels.grassmann_kernel(BASES)
    for train, test, options in [
        (gram[:20, :20], gram[20:, :20], {"kernel": "precomputed"}),
        (TENSORS[:20, 0], TENSORS[20:, 0], {"kernel": "pooling"}),
        (TENSORS[:20], TENSORS[20:], {"kernel": "sum-product"}),
        (TENSORS[:20], TENSORS[20:], {"kernel": "dusk", "kernel_params": {"rank": 1}}),
    ]:
        expected = results(estimator, train, test, **options)
        for unit in (2.0**-120, 1e5):
            actual = results(estimator, unit * train, unit * test, **options)
            assert_allclose(actual, expected, atol=1e-4, err_msg=f"{options} {unit}")


def test_an_svm_sees_small_differences_beside_a_large_mean():
    rows = embedded(BASES)
    near, far = (x @ x[:20].T for x in (rows, rows + 1e3))
    expected, actual = (
        results(MACHINES[0], x[:20], x[20:], kernel="precomputed") for x in (near, far)
    )
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("kernel", "options", "items"),
    [
        ("projection", {"kind": "rbf"}, BASES),
        (partial(kernels.grassmann_kernel, kind="laplace"), None, BASES),
        (kernels.product_kernel, {"rank": 2}, TENSORS),
        ("dusk", {"rank": 1}, TENSORS),
    ],
)
def test_the_bandwidth_is_the_median_of_the_items_that_weigh(kernel, options, items):
    model = learn.KernelSVC(kernel, kernel_params=options).fit(items, Y, np.arange(30) < 12)
    expected = kernels.median_bandwidth(items[:12], model.kernel_)
    assert model.kernel_.keywords["bandwidth"] == pytest.approx(expected)
    given = model.set_params(kernel_params={**(options or {}), "bandwidth": 1.0}).fit(items, Y)
    assert given.kernel_.keywords["bandwidth"] == 1 != expected


def test_lazy_features_are_those_of_the_kernel_function():
    kernel = partial(kernels.grassmann_kernel, kind="rbf")
    features = np.asarray(lazy_nystroem_features(BASES, BASES, kernel=kernel))
    assert_allclose(features @ features.T, kernel(BASES), atol=1e-9)


@pytest.mark.parametrize("precomputed", [False, True])
def test_an_indefinite_kernel_is_clipped(precomputed):
    bases = clustered_bases(30, side=5, noise=1.0)[0]
    gram = kernels.grassmann_kernel(bases, embedding="plucker")
    values, vectors = np.linalg.eigh(gram[:20, :20])
    assert values[0] < -0.01
    rows = gram[:, :20] @ vectors[:, values > 0] @ vectors[:, values > 0].T
    expected = results(MACHINES[0], rows[:20], rows[20:], kernel="precomputed", repair=None)
    items, kernel = (gram[:, :20], "precomputed") if precomputed else (bases, "plucker")
    assert_allclose(
        results(MACHINES[0], items[:20], items[20:], kernel=kernel), expected, atol=1e-5
    )


def test_items_that_do_not_vary_give_the_commonest_class_or_the_mean():
    same, labels = BASES[[0] * 5], [1, 0, 1, 1, 0]
    assert_array_equal(learn.KernelSVC().fit(same, labels).predict(same), 1)
    assert_allclose(learn.KernelRidge().fit(same, labels).predict(BASES), 0.6)


@pytest.mark.thorough
@pytest.mark.parametrize(("case", "least"), [("rbf", 91.0), ("product", 87.0), ("pooling", 88.0)])
def test_the_default_svm_on_eth80(real_data, case, least):
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs/scripts/eth80.py"))
    images, labels = script["load"](real_data("eth80") / "gray32.npz")
    if case == "rbf":
        model = learn.KernelSVC(kernel_params={"kind": "rbf"})
        items = learn.ImageSetSubspaces(20).transform(images)
    elif case == "product":
        model, items = learn.KernelSVC(case), learn.TensorSubspaces(10).transform(images)
    else:
        model = learn.KernelSVC("precomputed")
        items = kernels.pooling_kernel(1e-5 * images.reshape(80, 41, -1))
    scores = cross_val_score(model, items, labels, cv=script["splits"](labels, 10, 0))
    assert 100 * scores.mean() > least - 1e-9
