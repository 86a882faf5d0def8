"""The rule that tells a sentinel for a lost joint from a position."""

import numpy as np
import pytest

from tenskern.datasets import make_actions
from tenskern.skeleton._internal import lost_joints

DATA = make_actions(n_subjects=1, n_repeats=1)
CENTRED = DATA.sequences[0] - DATA.sequences[0][:, [DATA.layout.centre]]
SPACES = {
    "pixels": CENTRED[..., :2] * [200, -200] + [320, 240],
    "fractions": CENTRED[..., :2] * [0.3, -0.4] + 0.5,
    "camera": CENTRED + np.array([0.1, 0.2, 2.5]),
    "millimetres": 1000 * CENTRED + [100, 200, 2500],
    "floor": CENTRED + np.array([0.01, 1.0, 0.02]),
}
SOME = np.random.default_rng(0).random(CENTRED.shape[:2]) < 0.05


def marked(poses, where, value):
    return np.where(where[..., None], value, poses)


@pytest.mark.parametrize("space", SPACES)
def test_sentinels_away_from_the_body_are_lost(space):
    assert lost_joints(SPACES[space]) is None
    for value in (0, -1, -9999):
        np.testing.assert_array_equal(lost_joints(marked(SPACES[space], SOME, value)), SOME)


@pytest.mark.parametrize("space", ["pixels", "fractions", "camera"])
def test_a_joint_that_is_never_seen_is_no_centre(space):
    never = np.broadcast_to(np.arange(CENTRED.shape[1]) == 3, SOME.shape)
    np.testing.assert_array_equal(lost_joints(marked(SPACES[space], never, 0)), never)


@pytest.mark.parametrize("coordinates", [2, 3])
def test_in_centred_data_they_are_positions(coordinates):
    poses = 200 * CENTRED[..., :coordinates]
    for centred in (poses, poses - poses[:, [3]], poses - poses.mean(axis=(0, 1))):
        assert lost_joints(centred) is None
        assert lost_joints(marked(centred, SOME, 0)) is None
        assert lost_joints(marked(centred, SOME, -1)) is None


def test_a_whole_hand_or_body_is_lost_even_in_centred_data():
    hand = np.zeros(SOME.shape, bool)
    hand[5:9, 9:17] = True
    np.testing.assert_array_equal(lost_joints(marked(CENTRED, hand, 0)), hand)
    for value in (0, -1):
        lost = lost_joints(np.stack([CENTRED, np.full_like(CENTRED, value)]))
        assert lost[1].all()
        assert not lost[0].any()


def test_a_joint_that_steps_onto_the_origin_is_there():
    flat = SPACES["fractions"]
    boxed = flat - flat.min(axis=1, keepdims=True)
    boxed[:5, 3] *= np.linspace(0, 1, 5)[:, None] * 0.1  # it leaves the box's corner
    for poses in (boxed, *(CENTRED - CENTRED[0, joint] for joint in range(CENTRED.shape[1]))):
        assert lost_joints(poses) is None


def test_a_palm_at_the_origin_is_there_though_the_fingers_are_all_to_one_side():
    fingers = np.random.default_rng(0).uniform([-0.5, 0.7, -0.1], [0.5, 1.5, 0.1], (9, 19, 3))
    assert lost_joints(np.concatenate([np.zeros((9, 1, 3)), fingers], axis=1)) is None
