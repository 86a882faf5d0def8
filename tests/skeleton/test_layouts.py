import json

import numpy as np
import pytest

from tenskern import skeleton
from tenskern.skeleton import Layout
from tenskern.skeleton._limbs import limb_joints

SIZES = {
    "MSR_ACTION3D": (20, "hip_centre", (4, 5)),
    "KINECT_V1": (20, "hip_centre", (12, 16)),
    "FLORENCE3D": (15, "torso", (9, 12)),
    "NTU_RGBD": (25, "spine_base", (12, 16)),
    "COCO17": (17, "nose", (11, 12)),
    "OPENPOSE18": (18, "neck", (11, 8)),
    "OPENPOSE25": (25, "mid_hip", (12, 9)),
    "MEDIAPIPE_POSE": (33, "nose", (23, 24)),
    "MEDIAPIPE_HOLISTIC": (75, "nose", (23, 24)),
}


@pytest.mark.parametrize("name", SIZES)
def test_known_layouts_are_their_own_mirror_images(name):
    layout = getattr(skeleton, name)
    assert (len(layout.names), layout.names[layout.centre], layout.hips) == SIZES[name]
    partner = layout.mirrored
    assert {(partner[a], partner[b]) for a, b in layout.bones} == set(layout.bones)
    named = {(layout.names[a], layout.names[b]) for a, b in layout.bones}
    for chain in (("shoulder", "elbow", "wrist"), ("hip", "knee", "ankle")):
        assert {(f"left_{a}", f"left_{b}") for a, b in (chain[:2], chain[1:])} <= named


@pytest.mark.parametrize(
    ("name", "layout"), [("utkinect", skeleton.KINECT_V1), ("florence3d", skeleton.FLORENCE3D)]
)
def test_published_bones(real_data, name, layout):
    published = json.loads(real_data("protocols.json").read_text())[name]
    assert np.array_equal(layout.bones, published["bones"])
    assert list(layout.bone_lengths) == published["bone_lengths"]
    assert layout.hips == (published["left_hip"], published["right_hip"])


@pytest.mark.parametrize(
    "names",
    [
        ("left_hand", "right_hand"),
        ("Left 1", "RIGHT 1"),
        *(
            (form.format(left), form.format(right))
            for form in ("{}Hip", "Hip{}", "{}_hip", "hip.{}", "rig:{}UpLeg")
            for left, right in [("Left", "Right"), ("L", "R")]
        ),
        ("lhip", "rhip"),
        ("LHIP", "RHIP"),
        ("leftshoulder", "rightshoulder"),
        ("shoulderl", "shoulderr"),
    ],
)
def test_sides_pair_up_in_any_spelling(names):
    layout = Layout(["bright", *names, "left_out"], [(0, 1), (0, 2), (0, 3)], 0)
    assert layout.mirrored == (0, 2, 1, 3)
    assert layout.hips == (1, 2)


@pytest.mark.parametrize("names", ["a l r", "lowerback root heel", "head LHip RKnee"])
def test_no_sides(names):
    layout = Layout(names.split(), [(0, 1), (1, 2)], 1)
    assert layout.mirrored == (0, 1, 2)
    assert layout.hips is None


def test_abbreviated_sides_change_nothing():
    full = skeleton.OPENPOSE25
    short = [name.title().replace("Left_", "L").replace("Right_", "R") for name in full.names]
    layout = Layout(short, full.bones, full.centre)
    assert (layout.mirrored, layout.hips) == (full.mirrored, full.hips)
    assert limb_joints(layout) == [3, 4, 6, 7, 10, 11, 13, 14]


# fmt: off
POSE_CONNECTIONS = frozenset([
    (0, 1), (1, 2), (2, 3), (3, 7), (0, 4), (4, 5), (5, 6), (6, 8), (9, 10), (11, 12), (11, 13),
    (13, 15), (15, 17), (15, 19), (15, 21), (17, 19), (12, 14), (14, 16), (16, 18), (16, 20),
    (16, 22), (18, 20), (11, 23), (12, 24), (23, 24), (23, 25), (24, 26), (25, 27), (26, 28),
    (27, 29), (28, 30), (29, 31), (30, 32), (27, 31), (28, 32),
])
# fmt: on


def test_mediapipes_connections_become_a_tree():
    pose, hand = skeleton.MEDIAPIPE_POSE, skeleton.MEDIAPIPE_HAND
    assert set(Layout(pose.names, POSE_CONNECTIONS, 0).bones) == set(pose.bones)
    assert len(Layout(pose.names, POSE_CONNECTIONS, 23).walk()) == 32
    fingers = [(joint, joint + 1) for joint in range(1, 20) if joint % 4]
    palm = [(0, 1), (0, 5), (5, 9), (9, 13), (13, 17), (0, 17)]
    assert set(Layout(hand.names, palm + fingers, 0).bones) == {*palm, *fingers} - {(9, 13)}
    assert (hand.names[8], hand.mirrored) == ("index_finger_tip", tuple(range(21)))


def test_a_dropped_bone_takes_its_length_along():
    layout = Layout(list("abc"), [(0, 1), (1, 2), (2, 0)], 0, bone_lengths=[1, 2, 3])
    assert (layout.bones, layout.bone_lengths) == (((0, 1), (2, 0)), (1, 3))
