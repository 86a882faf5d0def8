"""`ActionClassifier` on clips as users record them: with either hand, and in any image."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tenskern.cli._evaluate import BENCHMARKS
from tenskern.datasets import protocol_splits
from tenskern.learn import ActionClassifier
from tenskern.skeleton import mirror
from tests.support.actions import UPPER, people, take_of

FRAMES = (22, 30)
TRAIN, TEST = people(0, 4, frames=FRAMES), people(1, 2, frames=FRAMES)


@pytest.fixture(scope="module")
def model():
    return ActionClassifier(UPPER).fit(*TRAIN)


def in_image(sequences, width, height):
    return [x[..., :2] / [width, -height] + 0.5 for x in sequences]


def test_the_other_hand_is_classified_known_and_detected(model):
    other = mirror(TEST[0], UPPER)
    assert_array_equal(model.predict(other), TEST[1])
    assert model.familiarity(other).min() > 0.85
    found = model.detect(take_of(other[:4])[0])
    assert [x.label for x in found] == TEST[1][:4].tolist()


def test_left_and_right_stay_different_classes():
    def both(X, y, groups):
        sided = np.isin(y, ["raise arm", "punch"])
        labels = [*y, *np.where(sided, np.char.add("other ", y), y)]
        return X + mirror(X, UPPER), labels, np.tile(groups, 2)

    fitted, (X, y, _) = ActionClassifier(UPPER).fit(*both(*TRAIN)), both(*TEST)
    assert fitted.predict(X).tolist() == y
    assert fitted.classes_[~fitted._model.sided].tolist() == ["bow", "raise both arms"]


def test_another_aspect_ratio_is_corrected_from_the_bodys_proportions():
    train, test = ([x - x[:, [0]].mean(axis=0) for x in part[0]] for part in (TRAIN, TEST))
    fitted = ActionClassifier(UPPER).fit(in_image(train, 16 / 3, 3), *TRAIN[1:])
    for clips in (
        in_image(test, 3, 16 / 3),
        in_image(test, 4, 4),
        [300 * x[..., :2] * [1, -1] for x in test],
    ):
        assert_array_equal(fitted.predict(clips), TEST[1])
        assert fitted.is_known(clips).all()
        assert fitted.familiarity(clips).mean() > 0.85


def test_detect_takes_frames_as_trackers_give_them(model):
    take = take_of(TEST[0][:2])[0]
    expected, nobody = model.detect(take), np.isnan(take).all(axis=(1, 2))
    assert len(expected) == 2
    assert model.detect(list(take[:, None])) == model.detect(take[:, None]) == expected
    assert model.detect([take]) == expected
    frames = [
        np.empty((1, 0, 51)) if gone else x[None] for x, gone in zip(take, nobody, strict=True)
    ]
    frames[3] = np.stack([take[3], np.full_like(take[3], -1)])
    assert model.detect(frames) == expected
    assert model.stream().push(np.empty((1, 0, 51))) == []


def test_real_numbers_are_no_classes():
    with pytest.raises(ValueError, match="Unknown label type: continuous"):
        ActionClassifier(UPPER).fit(TRAIN[0], np.linspace(0, 1, len(TRAIN[0])))


def split(real_data, name):
    data = BENCHMARKS[name].load(real_data(name.replace("-", "_")), progress=False)
    return data, *protocol_splits(data)[0]


@pytest.mark.thorough
def test_msr_action3d_with_either_hand_and_without_subjects(real_data):
    data, train, test = split(real_data, "msr-action3d")
    fitted = ActionClassifier(data.layout).fit(
        [data.sequences[i] for i in train], data.labels[train]
    )
    clips = [data.sequences[i] for i in test]
    accuracy = fitted.score(clips, data.labels[test])
    assert abs(fitted.validation_accuracy_ - accuracy) < 0.03
    assert min(accuracy, fitted.score(mirror(clips, data.layout), data.labels[test])) > 0.93


@pytest.mark.thorough
def test_florence3d_in_another_image_with_lost_joints_and_confidences(real_data, rng):
    data, train, test = split(real_data, "florence3d")
    rays = [x[..., :2] / x[..., 2:] for x in data.sequences]
    fitted = ActionClassifier(data.layout)
    fitted.fit(
        in_image([rays[i] for i in train], 2.16, 1.215), data.labels[train], data.subjects[train]
    )
    usual, tall = (in_image([rays[i] for i in test], *x) for x in ((2.16, 1.215), (1.215, 2.16)))
    lost = [np.where(rng.random((*x.shape[:2], 1)) < 0.05, 0, x) for x in usual]
    scored = [np.dstack([x, rng.uniform(0.3, 1, x.shape[:2])]) for x in usual]
    accuracy = fitted.score(usual, data.labels[test])
    for clips in (tall, lost, scored):
        assert fitted.score(clips, data.labels[test]) > accuracy - 0.04
        assert fitted.is_known(clips).mean() > 0.8
