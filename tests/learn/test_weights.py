"""A whole-number `sample_weight` is that many copies of the item."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from tenskern import learn
from tests.support.clusters import clustered_bases, embedded, projectors

X, Y = clustered_bases(18)
NOISY = clustered_bases(18, noise=0.8)[0]
TEST = clustered_bases(200, noise=2.0)[0]
WEIGHTS = np.array([0, 9, 1, 2, 0, 1, 7, 1, 1, 1, 1, 8, 3, 1, 0, 1, 2, 1])


def both(estimator, items, labels=Y):
    weighted = clone(estimator).fit(items, labels, sample_weight=WEIGHTS)
    return weighted, clone(estimator).fit(items.repeat(WEIGHTS, axis=0), labels.repeat(WEIGHTS))


@pytest.mark.parametrize(
    "estimator",
    [learn.KernelSVC(C=0.1, tol=1e-9), learn.NearestMean(), learn.NearestMean(kernel="projection")],
)
def test_classifiers(be, estimator):
    weighted, repeated = both(estimator, NOISY)
    assert_array_equal(weighted.predict(TEST), repeated.predict(TEST))
    assert (weighted.predict(TEST) != clone(estimator).fit(NOISY, Y).predict(TEST)).any()


@pytest.mark.parametrize("cls", [learn.KernelSVC, learn.NearestMean])
def test_precomputed_columns_and_classes_without_weight(cls):
    weights, rows = WEIGHTS * (Y != 1), embedded(NOISY)
    named = cls(kernel="projection").fit(NOISY, Y, weights)
    fitted = cls(kernel="precomputed").fit(rows @ rows.T, Y, weights)
    assert fitted.classes_.tolist() == [0, 2]
    assert_array_equal(fitted.predict(embedded(TEST) @ rows.T), named.predict(TEST))
    assert weights[getattr(fitted, "support_", [2])].all()


@pytest.mark.parametrize("cls", [learn.KernelKMeans, learn.IntrinsicKMeans])
def test_clusters(cls):
    weighted, repeated = both(cls(3, random_state=0), X)
    assert_allclose(weighted.inertia_, repeated.inertia_)
    for items in (X, TEST):
        assert len(set(zip(weighted.predict(items), repeated.predict(items), strict=True))) == 3
    assert_array_equal(weighted.labels_, weighted.predict(X))


def test_transformers():
    weighted, repeated = both(learn.TangentSpace(), X)
    assert_allclose(projectors(weighted.reference_), projectors(repeated.reference_), atol=1e-8)
    assert learn.TangentSpace().fit(X.astype("f4"), None, WEIGHTS).reference_.dtype == "f4"
    weighted, repeated = both(learn.DescriptorScaler(), embedded(X))
    assert_allclose(weighted.transform(embedded(TEST)), repeated.transform(embedded(TEST)))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (WEIGHTS[1:], r"shape \(17,\), but X holds 18"),
        (WEIGHTS - 1, r"sample_weight\[0\] is -1"),
        (0 * WEIGHTS, "every sample_weight is zero"),
        (np.nan * WEIGHTS, "sample_weight contains NaN"),
        (Y == 0, "only one class with any sample_weight"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        learn.KernelSVC().fit(X, Y, weights)


@pytest.mark.parametrize("class_weight", [{0: 0, 1: 1, 2: 3}, {0: 0.0, 2: 3}])
def test_a_class_weight_of_zero_is_a_sample_weight_of_zero(class_weight):
    fitted = learn.KernelSVC(class_weight=class_weight).fit(NOISY, Y, WEIGHTS)
    expected = learn.KernelSVC().fit(NOISY, Y, WEIGHTS * np.array([0, 1, 3])[Y])
    assert fitted.classes_.tolist() == [1, 2]
    assert_allclose(fitted.decision_function(TEST), expected.decision_function(TEST))


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [({0: 0, 1: 0}, "one class with any .* class_weight"), ({0: -1}, r"class_weight\[0\] must")],
)
def test_bad_class_weights(class_weight, message):
    with pytest.raises(ValueError, match=message):
        learn.KernelSVC(class_weight=class_weight).fit(X, Y)
