"""Whatever takes raw skeletons reads lost joints, confidences, units, axes and bodies alike."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from tenskern._store import migrate
from tenskern.datasets import make_actions
from tenskern.learn import DCK, SCK, ActionClassifier, DCKPlus, SCKPlus
from tenskern.skeleton import Layout, estimate_bone_lengths, mirror, preprocess, resample
from tenskern.skeleton._internal import count_coordinates, holds_confidences
from tests.support.actions import UPPER, people
from tests.support.oracles import relative

SMALL = {"n_pivots": 2, "n_time_pivots": 2}
X, Y, _ = people(0, 2, frames=(14, 18))
CENTRED = [x - x[:, [5]].mean(axis=0) for x in X]
SPACES = {
    "pixels": [x[..., :2] * [200, -200] + [320, 300] for x in CENTRED],
    "fractions": [x[..., :2] * [0.4, -0.4] + [0.5, 0.6] for x in CENTRED],
    "camera": [x + np.array([0.1, 0, 3]) for x in CENTRED],
}
MEASURED = estimate_bone_lengths(X, UPPER)


def joints(train, test, layout=UPPER):
    return np.concatenate(preprocess(test, layout))


def classifier(train, test, layout=UPPER):
    return ActionClassifier(layout).fit(train, Y).decision_function(test)


def network(train, test, layout=UPPER):
    pytest.importorskip("torch")
    from tenskern.nn._training._options import TrainingOptions
    from tenskern.nn._training._train import _preprocessor
    from tenskern.skeleton._internal import clean_sequences

    recipe = TrainingOptions(epochs=1, learning_rate=1)
    return np.hstack(_preprocessor(clean_sequences(train, layout), layout, recipe)(test))


def transformer(kind):
    def rows(train, test, layout=UPPER):
        return kind(layout, **SMALL).fit(train).transform(test)

    rows.__name__ = kind.__name__
    return rows


ENTRIES = [joints, classifier, network, *map(transformer, (SCK, SCKPlus, DCK, DCKPlus))]
EVERY_ENTRY = pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.__name__)


def with_lost(sequences, value):
    rng = np.random.default_rng(0)
    return [np.where(rng.random((*x.shape[:2], 1)) < 0.05, value, x) for x in sequences]


def with_confidences(sequences, least):
    rng = np.random.default_rng(0)
    return [np.dstack([x, rng.uniform(least, 1, x.shape[:2])]) for x in sequences]


@EVERY_ENTRY
def test_sentinels_are_missing_joints(entry):
    for space, value in (("pixels", -1), ("fractions", 0), ("camera", 0)):
        marked, missing = with_lost(SPACES[space], value), with_lost(SPACES[space], np.nan)
        assert_allclose(entry(marked, marked), entry(missing, missing), atol=1e-5)


def test_transforms_do_not_move_a_sentinel():
    marked, missing = with_lost(SPACES["pixels"], -1), with_lost(SPACES["pixels"], np.nan)
    assert_array_equal(mirror(marked, UPPER)[0], mirror(missing, UPPER)[0])
    assert_array_equal(resample(marked, 9), resample(missing, 9))


@EVERY_ENTRY
def test_a_column_of_confidences_is_no_depth(entry):
    for space, least in (("fractions", 0.2), ("pixels", 1)):
        plain, scored = SPACES[space], with_confidences(SPACES[space], least)
        assert_allclose(entry(scored, scored), entry(plain, plain), atol=1e-5)


def test_a_cameras_depth_that_was_scaled_into_the_unit_cube_is_kept(rng):
    far = [x + np.array([0, 0, 3]) for x in make_actions(n_subjects=1, noise=0).sequences]
    together = [(x - x.mean(axis=(0, 1))) / 5 + [0.3, 0.3, 0.88] for x in far]
    for scaled in (together, [(x - x.min()) / np.ptp(x) for x in far]):
        assert count_coordinates(scaled) == 3
    drifts = (np.linspace(0, 3, len(x))[:, None] + rng.uniform(0, 6, x.shape[1]) for x in far)
    pairs = zip(together, drifts, strict=True)
    assert count_coordinates([np.dstack([x[..., :2], 0.9 + np.sin(t) / 20]) for x, t in pairs]) == 2


def test_a_depth_between_0_and_1_is_no_confidence(rng):
    assert all(map(holds_confidences, with_confidences(SPACES["fractions"], 1)))
    assert not any(holds_confidences((x - x.min()) / np.ptp(x)) for x in CENTRED)
    assert not holds_confidences(rng.random((20, 17, 3)))
    scored = with_confidences(SPACES["fractions"], 0.2)
    assert preprocess(scored, UPPER, coordinates=3)[0].shape[-1] == 3
    with pytest.raises(ValueError, match=r"sequences\[0\] is 3-D"):
        SCK(UPPER).fit(scored).transform(X)


@EVERY_ENTRY
def test_any_unit_gives_the_result_for_metres(entry):
    for layout, unit in ((MEASURED, 1000), (UPPER, 39.37)):
        scaled = [unit * x for x in X]
        assert relative(entry(scaled, scaled, layout), entry(X, X, layout)) < 2e-3


@EVERY_ENTRY
def test_a_bystander_who_is_listed_first_is_not_the_actor(entry, rng):
    pairs = [np.stack([x[0] + 1 + rng.normal(0, 0.01, x.shape), x]) for x in X]
    assert_allclose(entry(X, pairs), entry(X, X), atol=1e-5)


@pytest.mark.parametrize(("vertical", "axes"), [(0, [1, 0, 2]), (1, [0, 1, 2]), (2, [0, 2, 1])])
def test_the_vertical_is_told_from_the_bodies(vertical, axes):
    layout = Layout([*UPPER.names, "left_hip", "right_hip"], [*UPPER.bones, (5, 6), (5, 7)], 5)
    hips = np.array([[-0.1, 0, 0], [0.1, 0, 0]])
    turns = Rotation.from_euler("y", np.arange(len(X))[:, None] * 50, degrees=True).as_matrix()
    upright = [np.hstack([x, x[:, [5]] + hips]) @ turn for x, turn in zip(X, turns, strict=True)]
    given = [x[..., axes] for x in upright]
    expected = preprocess(upright, layout, align="frame")[1][..., axes]
    assert_allclose(preprocess(given, layout, align="frame")[1], expected, atol=1e-12)
    described = SCK(layout, align="frame", **SMALL).fit(given).transform(given[1:2])
    assert_allclose(described, SCK(**SMALL).transform([expected]), atol=1e-6)
    model = ActionClassifier(layout).fit(given, Y)
    assert model.vertical_ == vertical
    assert_allclose(model.decision_function(given), classifier(upright, upright, layout), atol=2e-3)


def test_a_dck_that_a_release_stored_keeps_its_unit():
    millimetres = [1000 * x for x in X]
    state = DCK(MEASURED, vertical=1, **SMALL).__getstate__()
    del state["scale"], state["coordinates"]
    migrate("estimator", 2, state, ["DCK"])
    (stored := DCK()).__setstate__(state)
    stored = pickle.loads(pickle.dumps(stored))
    wide = {**SMALL, "pivot_range": (-1000, 1000), "bandwidth": 300}
    assert np.isfinite(stored.transform(millimetres)).all()
    expected = DCK(**wide).transform(millimetres)
    assert_allclose(stored.set_params(**wide).transform(millimetres), expected)
