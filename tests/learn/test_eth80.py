import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.support.clusters import clustered_bases


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(Path(__file__).parents[2] / "docs/scripts/eth80.py"))


@pytest.mark.parametrize("name", ["SVM", "GGDA", "sparse coding", "LSH", "k-means"])
def test_no_choice_looks_at_the_test_objects(script, name):
    bases, labels = clustered_bases(30)
    train, test = next(script["splits"](labels))
    assert sorted([*train, *test]) == list(range(30))
    assert np.bincount(labels[train]).tolist() == [5, 5, 5]
    swapped = bases.copy()
    swapped[test] = clustered_bases(15, noise=9)[0]
    task = script["LEARNERS"][name], ("projection", "rbf")
    honest, blind = (script["evaluate"](*task, [x], labels, train, test) for x in (bases, swapped))
    assert honest == (1, 1)
    assert blind[0] == 1 > blind[1]


@pytest.mark.slow
def test_the_svm_reaches_93_percent(script, real_data):
    sets, labels = script["load"](real_data("eth80") / "gray32.npz")
    assert script["run"](sets, labels, "SVM")[1].mean() >= 0.93
