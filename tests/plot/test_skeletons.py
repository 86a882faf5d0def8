import numpy as np
import pytest
from matplotlib.colors import to_hex
from PIL import Image, ImageSequence

from tenskern import plot
from tenskern.skeleton import MEDIAPIPE_POSE, Layout

ARMS = Layout(["neck", "HandLeft", "right_hand"], [(1, 0), (0, 2)], 0)
POSE = np.array([[1.0, 2, 3], [0, 4, 5], [3, 1, 9]])


def bones(ax):
    """Each bone drawn, as the vector from its inner end to its outer."""
    return [far - near for near, far in ax.collections[0].get_segments()]


@pytest.mark.parametrize(
    ("pose", "options", "left"),
    [
        (POSE, {"azimuth": 0}, (-1, 2)),
        (POSE, {"azimuth": 90}, (2, 2)),
        (POSE * [1, 3, 1], {"azimuth": 90, "vertical": 2}, (6, 2)),
        (POSE, {"azimuth": 0, "downward": True}, (-1, -2)),
        (POSE[:, :2], {}, (-1, -2)),
        (POSE[:, :2], {"downward": False}, (-1, 2)),
    ],
)
def test_the_view(ax, pose, options, left):
    np.testing.assert_allclose(bones(plot.skeleton_strip([pose], ARMS, ax=ax, **options))[0], left)
    colours = [to_hex(colour) for colour in ax.collections[0].get_colors()]
    assert colours == [to_hex("tab:blue"), to_hex("tab:orange")]


def test_a_strip_passes_over_what_is_missing_and_keeps_frames_apart(ax):
    sequence = np.stack([POSE + 100 * frame for frame in range(7)])
    sequence[0], sequence[6], sequence[3, 1, 2] = 0, np.nan, np.nan
    given = sequence.copy()
    plot.skeleton_strip(sequence, ARMS, n_frames=3, ax=ax)
    np.testing.assert_array_equal(sequence, given)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "3", "5"]
    assert len(bones(ax)) == 5
    first, second, third = np.split(ax.collections[1].get_offsets()[:, 0], [3, 5])
    assert ax.get_xlim()[0] < first.min() < first.max() < second.min()
    assert second.max() < third.min() < third.max() < ax.get_xlim()[1]


def test_the_first_body_that_appears_is_solid(ax):
    plot.skeleton_strip([[POSE * np.nan], [POSE], [POSE + 1]], ARMS, ax=ax)
    assert (ax.collections[0].get_colors()[:, 3] == 1).tolist() == [True, True, False, False]


@pytest.mark.parametrize("sign", [1, -1])
def test_mediapipes_3d_poses_stand_upright_whichever_way_y_points(ax, rng, sign):
    pose = rng.uniform(size=(1, 33, 3))
    pose[..., 1] = sign * np.linspace(-0.7, 0.8, 33)
    plot.skeleton_strip(pose, MEDIAPIPE_POSE, ax=ax)
    assert ax.collections[-1].get_offsets()[[0, 32], 1].tolist() == [0.7, -0.8]


def test_a_single_still_joint(ax):
    plot.skeleton_strip(np.ones((2, 1, 3)), Layout(["dot"], [], 0), ax=ax)
    assert len(np.unique(ax.collections[1].get_offsets(), axis=0)) == 2


def test_the_animation_shows_every_frame_in_time(ax, tmp_path):
    sequence = np.stack([0 * POSE, POSE, POSE + 2 * np.eye(3)[0]])
    animation = plot.skeleton_animation(sequence, ARMS, fps=5, azimuth=0, ax=ax)
    np.testing.assert_allclose(ax.collections[1].get_offsets(), POSE[:, :2])
    animation.save(tmp_path / "clip.gif", writer="pillow")
    np.testing.assert_allclose(ax.collections[1].get_offsets(), sequence[2, :, :2])
    assert ax.get_xlim()[0] < 0 < 5 < ax.get_xlim()[1]
    with Image.open(tmp_path / "clip.gif") as clip:
        assert [frame.info["duration"] for frame in ImageSequence.Iterator(clip)] == [200] * 3


@pytest.mark.parametrize("draw", [plot.skeleton_strip, plot.skeleton_animation])
@pytest.mark.parametrize(
    ("sequence", "options", "message"),
    [
        (POSE, {}, r"sequence has shape \(3, 3\)"),
        (np.ones((2, 4, 3)), {}, r"needs \(frames, 3, 2 or 3\)"),
        ([POSE[None], np.stack([POSE, POSE])], {}, "must share one shape"),
        (np.zeros((2, 3, 3)), {}, "no frame with a body"),
        ([POSE + np.inf], {}, r"sequence\[0, 0, 0\] is inf"),
        ([POSE], {"vertical": 3}, "vertical must be"),
    ],
)
def test_mistakes(draw, sequence, options, message):
    with pytest.raises(ValueError, match=message):
        draw(sequence, ARMS, **options)
