"""The transformer that pools sets of vectors, and whitening in the descriptors' transformers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from tenskern import config_context, descriptors, learn
from tenskern.learn import HigherOrderPooling
from tests.support import oracles
from tests.support.whitening import whitened_pool

COUNTS = (9, 2, 14, 9, 5)


@pytest.mark.parametrize("memory", [1000, 2**26])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_each_ragged_set_is_pooled_as_it_is_alone(be, rng, dtype, memory):
    sets = [rng.normal(size=(n, 4)) + 1 for n in COUNTS]
    with config_context(working_memory=memory):
        rows = HigherOrderPooling(0.4, ridge=0.01, centre=True).transform(be.arrays(sets, dtype))
    assert (type(rows), rows.dtype) == (np.ndarray, dtype)
    expected = [whitened_pool(x, 0.4, ridge=0.01, centre=True) for x in sets]
    assert oracles.relative(rows, expected) < (1e-8 if dtype == "float64" else 1e-4)


def test_another_method_at_unit_length(rng):
    sets = rng.normal(size=(3, 9, 4)) * np.array([1, 1e100, 0])[:, None, None]
    rows = HigherOrderPooling(method="tepn", normalize=True).fit_transform(sets)
    expected = oracles.pack(oracles.tepn(oracles.moment(sets[0]), 0.5))
    assert_allclose(rows[0], expected / np.linalg.norm(expected), atol=1e-9)
    assert_allclose(np.linalg.norm(rows, axis=1), [1, 1, 0])


@pytest.mark.parametrize("centre", [False, True])
def test_the_axes_are_those_of_the_mean_second_moment(rng, centre):
    sets = [rng.normal(size=(n, 6)) * np.arange(6) + 3 for n in COUNTS]
    second = sum(oracles.moment(x - centre * x.mean(axis=0), 2) for x in sets)
    with config_context(working_memory=8000):
        fitted = HigherOrderPooling(n_components=3, centre=centre).fit(sets)
    assert_allclose(abs(fitted.components_), abs(np.linalg.svd(second)[2][:3]), atol=1e-10)
    expected = [whitened_pool(x @ fitted.components_.T, centre=centre) for x in sets]
    assert oracles.relative(fitted.transform(sets), expected) < 1e-8
    assert fitted.get_feature_names_out()[-1] == "higherorderpooling9"


def test_a_search_finds_that_only_the_third_order_sees_skew(rng):
    signs = [1, -1] * 8
    sets = [s * (rng.exponential(size=(200 + i, 2)) - 1) for i, s in enumerate(signs)]
    pipeline = make_pipeline(HigherOrderPooling(), RidgeClassifier())
    search = GridSearchCV(pipeline, {"higherorderpooling__order": [2, 3]}, cv=2).fit(sets, signs)
    second, third = search.cv_results_["mean_test_score"]
    assert second < 0.8 < third == 1


def test_bad_input(rng):
    sets = rng.normal(size=(3, 5, 4))
    with pytest.raises(NotFittedError):
        HigherOrderPooling(n_components=2).transform(sets)
    with pytest.raises(ValueError, match="n_components=5 is too many"):
        HigherOrderPooling(n_components=5).fit(sets)
    with pytest.raises(ValueError, match="gamma must"):
        HigherOrderPooling(-1).fit(sets)
    with pytest.raises(ValueError, match="may use"):
        HigherOrderPooling().transform(np.ones((1000, 2, 4096)))
    for X, message in [
        (sets[0], r"single set as \[X\]"),
        (sets[..., :3], "length 3, but fit saw 4"),
        ([sets[0], sets[1, :0]], r"X\[1\] has shape \(0, 4\)"),
        ([sets[0], np.full((2, 4), np.nan)], r"X\[1\]\[0, 0\] is nan"),
        ([], "empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            HigherOrderPooling().fit(sets).transform(X)


@pytest.mark.parametrize(
    ("kind", "function"), [(learn.SCK, descriptors.sck), (learn.SCKPlus, descriptors.sck_plus)]
)
def test_the_descriptors_transformers_whiten(rng, kind, function):
    sequences = [rng.uniform(-1, 1, (n, 2, 2)) for n in (9, 7)]
    options = {"method": "whiten", "ridge": 0.01, "centre": True, "n_pivots": 2}
    assert_allclose(kind(**options).fit_transform(sequences), function(sequences, **options))
