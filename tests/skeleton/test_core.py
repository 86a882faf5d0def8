import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern.skeleton import MSR_ACTION3D, Layout, preprocess


def test_centres_and_rebuilds_bones_in_their_directions(rng):
    raw = rng.normal(size=(6, 20, 3))
    raw[[0, 4]] = 0
    (poses,), kept = preprocess([raw], MSR_ACTION3D), raw[[1, 2, 3, 5]]
    assert not poses[:, MSR_ACTION3D.centre].any()
    for (a, b), length in zip(MSR_ACTION3D.bones, MSR_ACTION3D.bone_lengths, strict=True):
        bone = kept[:, b] - kept[:, a]
        expected = length * bone / np.linalg.norm(bone, axis=1, keepdims=True)
        assert_allclose(poses[:, b] - poses[:, a], expected, atol=1e-14)


def test_bones_may_come_in_any_order_and_direction():
    layout = Layout("a b c".split(), [(2, 1), (0, 1)], 0, bone_lengths=[2, 1])  # noqa: SIM905
    (poses,) = preprocess(np.array([[[[5, 5], [5, 8], [9, 8]]]]), layout)
    assert_allclose(poses, [[[0, 0], [0, 1], [2, 1]]])


@pytest.mark.parametrize(
    ("bones", "centre", "message"),
    [
        ([(0, 1)], 0, "joins c to the centre"),
        ([(0, 1), (1, 0)], 0, "no chain of bones"),
        ([(0, 1), (1, 3)], 0, r"bones\[1\] names joint 3"),
        ([(0, 1), (1, 2)], 5, "centre names joint 5"),
    ],
)
def test_a_layout_must_be_a_tree(bones, centre, message):
    with pytest.raises(ValueError, match=message):
        Layout(["a", "b", "c"], bones, centre)


@pytest.mark.parametrize(
    "bad", [np.zeros((4, 20, 3)), np.ones((4, 15, 3)), np.full((4, 20, 3), np.inf)]
)
def test_names_the_bad_sequence(bad):
    with pytest.raises(ValueError, match=r"sequences\[1\]"):
        preprocess([np.ones((4, 20, 3)), bad], MSR_ACTION3D)
