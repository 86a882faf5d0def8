import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from tests.support.clusters import clustered_bases, embedded


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(Path(__file__).parents[2] / "docs/scripts/eth80.py"))


@pytest.mark.thorough
def test_no_choice_looks_at_the_test_objects(script):
    bases, labels = clustered_bases(18)
    noise = np.linalg.qr(np.random.default_rng(1).normal(size=bases.shape))[0]
    train, test = next(script["splits"](labels, 1, 0))
    assert sorted([*train, *test]) == list(range(18))
    good_in_training, good_in_testing = noise.copy(), noise.copy()
    good_in_training[train], good_in_testing[test] = bases[train], bases[test]
    scores, choice = script["evaluate"](
        [good_in_testing, good_in_training], labels, train, test, ["SVM"]
    )
    assert choice == (0, 1)
    assert scores[-1] < 0.7
    scores, _ = script["evaluate"]([bases], labels, train, test, list(script["LEARNERS"]))
    assert scores[-1].tolist() == [1] * 5


def test_the_closed_form_counts_leave_one_out_mistakes(script):
    bases, labels = clustered_bases(30, noise=1.2)
    features = embedded(bases)
    guesses = cross_val_predict(RidgeClassifier(0.01), features, labels, cv=LeaveOneOut())
    assert script["mistakes"](features @ features.T, labels) == np.sum(guesses != labels) > 0


@pytest.mark.slow
def test_ggda_reaches_93_percent(script, real_data):
    sets, labels = script["load"](real_data("eth80") / "gray32.npz")
    assert script["run"](sets, labels, ["GGDA"])[:, -1].mean() >= 0.93
