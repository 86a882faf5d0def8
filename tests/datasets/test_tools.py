"""What pose estimators save themselves, and what scripts around them commonly do."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import skeleton
from tenskern.datasets import load_pyskl, open_sequences, read_sequences
from tenskern.skeleton import COCO17, MEDIAPIPE_HAND, MEDIAPIPE_HOLISTIC, MEDIAPIPE_POSE, NTU_RGBD
from tests.support import tool_files as tools
from tests.support.skeleton_files import rows_text


def walkers(joints=17):
    """Two people in 4 frames, of whom the first moves more."""
    poses = np.random.default_rng(0).uniform([0.1, 0.1, 0.6], [0.3, 0.6, 1], (2, 1, joints, 3))
    steps = np.arange(4)[:, None, None] * [0.01, 0, 0]
    return np.stack([poses[0] + steps, poses[1] + [0.5, 0, 0] + steps / 2]).round(4)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        file = tmp_path / ("a.csv" if isinstance(content, str) else "a.json")
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        return read_sequences(file, **options)

    return read


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("suffix", ["txt", "json", "csv"])
def test_ultralytics_a_file_for_each_frame(tmp_path, suffix, tracked):
    poses = walkers()
    poses[0, 1, 5, 2] = 0.003
    for video, t in np.ndindex(2, 4):
        people = [] if t == 2 else poses[:: 1 if tracked or t % 2 else -1, t]
        tools.write_ultralytics(tmp_path / f"take{video}_{t + 9}.{suffix}", people, tracked=tracked)
    expected = poses[..., :2].copy()
    expected[:, 2] = expected[0, 1, 5] = np.nan
    for found in (read_sequences(tmp_path), open_sequences(tmp_path)):
        assert (found.names, found.layout) == ([str(tmp_path / f"take{i}") for i in "01"], COCO17)
        assert_array_equal(list(found.sequences), [expected, expected])
        assert found.timelines[0].span(0, 4) == (9, 13)
    alone = read_sequences(tmp_path / f"take0_10.{suffix}", min_confidence=0.001)
    assert_array_equal(alone.sequences, [poses[:, 1:2, :, :2]])


@pytest.mark.parametrize("tracked", [False, True])
def test_ultralytics_appended_to_one_file_for_each_video(tmp_path, tracked):
    for video, t in np.ndindex(2, 4):
        tools.write_ultralytics(tmp_path / f"take{video}.txt", walkers()[:, t], tracked=tracked)
    with pytest.warns(UserWarning, match="numbers no frames"):
        assert_array_equal(read_sequences(tmp_path).sequences, [walkers()[..., :2]] * 2)


def test_ultralytics_with_other_joints_needs_their_layout(tmp_path):
    tools.write_ultralytics(file := tmp_path / "a.txt", walkers(21)[:, 0])
    with pytest.raises(ValueError, match="68 numbers a row .* give the layout"):
        read_sequences(file)
    assert_array_equal(
        read_sequences(file, layout=MEDIAPIPE_HAND).sequences, [walkers(21)[:, :1, :, :2]]
    )


def mmpose(people):
    return [
        {
            "keypoints": x[:, :2].tolist(),
            "keypoint_scores": x[:, 2].tolist(),
            "bbox": [[0, 0, 1, 1]],
        }
        for x in people
    ]


FORMS = {
    "MMPose": lambda frames: [{"frame_id": t, "instances": mmpose(x)} for t, x in frames],
    "MMPose's demo": lambda frames: {"meta_info": {}, "instance_info": FORMS["MMPose"](frames)},
    "AlphaPose open": lambda frames: {
        f"{t}.jpg": {
            "version": "AlphaPose v0.3",
            "people": [{"pose_keypoints_2d": y.ravel().tolist()} for y in x],
        }
        for t, x in frames
    },
    "AlphaPose cmu": lambda frames: {
        f"{t}.jpg": {"bodies": [{"joints": y.ravel().tolist()} for y in x]} for t, x in frames
    },
    "Ultralytics' summaries": lambda frames: [tools.ultralytics_summary(x) for _, x in frames],
}


@pytest.mark.parametrize("form", FORMS)
def test_all_frames_in_one_json_file(read, form):
    layout = skeleton.OPENPOSE18 if "AlphaPose" in form else COCO17
    poses = walkers(len(layout.names))
    found = read(FORMS[form]([(t, poses[:: (-1) ** t, t] if t else []) for t in range(4)]))
    poses[:, 0] = np.nan
    assert_array_equal(found.sequences, [poses[..., :2]])
    assert found.layout == layout


@pytest.mark.parametrize("named", [False, True])
def test_keypoints_as_objects(read, named):
    def objects(pose):
        points = [dict(zip(("x", "y", "score"), x, strict=True)) for x in pose.tolist()]
        return (
            [x | {"name": n} for x, n in zip(points, COCO17.names, strict=True)][::-1]
            if named
            else points
        )

    poses = walkers()[0]
    content = [
        {"keypoints": objects(x) if t != 2 else [], "score": 0.9} for t, x in enumerate(poses)
    ]
    found = read(content, layout=COCO17 if named else None, min_confidence=0.7)
    poses[2] = np.nan
    assert_array_equal(found.sequences, [np.where(poses[..., 2:] > 0.7, poses[..., :2], np.nan)])
    assert found.layout == COCO17


@pytest.mark.parametrize("key", ["keypoints", "joints", "landmarks"])
def test_json_whose_third_numbers_are_depths(read, key):
    poses = walkers()[0] * [1, 1, 3]
    objects = [[dict(zip("xyz", x, strict=True)) for x in pose] for pose in poses.tolist()]
    for content in ({"fps": 30, key: poses.tolist()}, objects, [{key: x} for x in objects]):
        assert_array_equal(read(content).sequences, [poses])
    found = read([{"frame": t, key: x} for t, x in enumerate(poses.tolist())])
    assert_array_equal(found.sequences, [poses[None]])
    assert found.layout is None


def test_marks_of_lost_joints_in_tables(read):
    poses = walkers(2) * [600, 600, 1]
    poses[1], poses[0, 1, 0] = -1, -1
    levels = ["scorer", "individuals", "bodyparts", "coords"]
    labels = zip(levels, *tools.deeplabcut_labels(poses), strict=True)
    rows = [[t, *x] for t, x in enumerate(tools.side_by_side(poses))]
    expected = np.where(poses[..., :2] < 0, np.nan, poses[..., :2])
    assert_array_equal(read(rows_text([*labels, *rows], ",")).sequences, [expected])
    rows = [["a_x", "a_y", "b_x", "b_y"], *poses[0, ..., :2].reshape(4, 4)]
    assert_array_equal(read(rows_text(rows, ",")).sequences, expected[:1])


def test_a_joint_that_yolo_made_up_in_a_users_table(read):
    poses = walkers()[0]
    poses[1, 5, 2] = 0.003
    names = [f"{joint}_{x}" for joint in COCO17.names for x in ("x", "y", "conf")]
    (found,) = read(rows_text([names, *poses.reshape(4, -1)], ",")).sequences
    assert np.argwhere(np.isnan(found[..., 0])).tolist() == [[1, 5]]


@pytest.mark.parametrize(
    "columns",
    [
        ["hand_index", "handedness"],
        ["handedness", "hand_index"],
        ["hand", "label"],
        ["hand_index"],
        ["person_idx", "individual"],
        ["track"],
        [],
    ],
)
def test_the_order_of_detection_does_not_mix_bodies(read, columns):
    rows = [["frame", *columns, "wrist_x", "wrist_y"]]
    for t, i in np.ndindex(3, 2):
        side, x = ("Left", 100 + 2 * t) if i == t % 2 else ("Right", 400 + t)
        ids = {"handedness": side, "label": side, "individual": side, "track": ""}
        rows.append([t, *(ids.get(name, i) for name in columns), x, 50])
    (found,) = read(rows_text(rows, ",")).sequences
    assert found[:, :, 0, 0].tolist() == [[100, 102, 104], [400, 401, 402]]


def test_two_hands_that_are_called_left_are_followed(read):
    rows = "0,0,Left,100,5\n0,1,Right,400,5\n1,0,Left,401,5\n1,1,Left,102,5"
    (found,) = read(f"frame,hand_index,handedness,wrist_x,wrist_y\n{rows}").sequences
    assert found[:, :, 0, 0].tolist() == [[100, 102], [400, 401]]


def test_people_without_ids_in_a_long_table(read):
    poses = walkers(3)[..., :2]
    rows = [[t, j, *poses[(i + t) % 2, t, j]] for t, i, j in np.ndindex(4, 2, 3)]
    assert_array_equal(read(rows_text([["frame", "joint", *"xy"], *rows], ",")).sequences, [poses])


@pytest.mark.parametrize("framed", [False, True])
def test_a_joint_a_row_without_a_column_of_joints(read, rng, framed):
    poses = rng.uniform(-1, 1, (6, 33, 3))
    rows = [[t] * framed + [*poses[t, j]] for t, j in np.ndindex(6, 33)]
    text = rows_text([["frame"] * framed + [f"Landmark_{x}" for x in "XYZ"], *rows], ",")
    with pytest.raises(ValueError, match="or a layout .* its 198 rows"):
        read(text)
    with pytest.raises(ValueError, match="its 198 rows"):
        read(text, layout=COCO17)
    assert_array_equal(read(text, layout=MEDIAPIPE_POSE).sequences, [poses])


def test_a_class_number_before_unnamed_columns(read):
    poses = walkers(21)[0, ..., :2]

    def text(classes):
        return rows_text([[k, *x.ravel()] for k, x in zip(classes, poses, strict=True)], ",")

    assert_array_equal(read(text([3] * 4), layout=MEDIAPIPE_HAND).sequences, [poses])
    with pytest.raises(ValueError, match="line 2, column 1: .* a class's number.* calls it label"):
        read(text([0, 0, 1, 1]), layout=MEDIAPIPE_HAND)
    found = read("clip," + "n," * 41 + "n\n" + text([0, 0, 1, 1]), layout=MEDIAPIPE_HAND)
    assert_array_equal(found.sequences, [poses[:2], poses[2:]])
    with pytest.warns(UserWarning, match="ignored the column 'label'"):
        found = read("label," + "n," * 41 + "n\n" + text([0, 0, 1, 1]), layout=MEDIAPIPE_HAND)
    assert_array_equal(found.sequences, [poses])


@pytest.mark.parametrize(
    "parts", [("left_hand", "pose", "right_hand"), ("face", "left_hand", "pose")]
)
def test_mediapipe_holistic_tables(read, rng, recwarn, parts):
    values = {x: rng.uniform(-1, 1, (2, 33 if x == "pose" else 21, 3)) for x in parts}
    rows = [["frame", "row_id", "type", "landmark_index", *"xyz"]]
    for t in range(2):
        rows += [[t, f"{t}-{x}-{j}", x, j, *y] for x in parts for j, y in enumerate(values[x][t])]
    found = read(rows_text(rows, ","))
    joints = [
        values.get(x, np.full((2, 21, 3), np.nan)) for x in ("pose", "left_hand", "right_hand")
    ]
    assert_array_equal(found.sequences, [np.concatenate(joints, axis=1)])
    assert found.layout == MEDIAPIPE_HOLISTIC
    assert ["face" in str(x.message) for x in recwarn] == [True] * ("face" in parts)


@pytest.mark.parametrize("shape", [(63,), (21, 3)])
def test_an_array_for_each_frame(tmp_path, rng, shape):
    poses = rng.uniform(-1, 1, (12, 21, 3))
    for t, pose in enumerate(poses):
        np.save(tmp_path / f"{t}.npy", pose.reshape(shape))
    if len(shape) == 1:
        with pytest.raises(ValueError, match="63 numbers a row .* give the layout"):
            read_sequences(tmp_path)
    found = read_sequences(tmp_path, layout=MEDIAPIPE_HAND)
    assert_array_equal(found.sequences, [poses])
    assert found.names == [str(tmp_path)]


@pytest.mark.parametrize(("layout", "bodies"), [(NTU_RGBD, (2,)), (MEDIAPIPE_HAND, ())])
def test_a_stack_of_flat_frames(tmp_path, rng, layout, bodies):
    poses = rng.uniform(-1, 1, (3, 7, *bodies, len(layout.names), 3))
    np.save(tmp_path / "a.npy", poses.reshape(3, 7, -1))
    with pytest.raises(ValueError, match="give the layout"):
        read_sequences(tmp_path)
    found = read_sequences(tmp_path, layout=layout)
    assert_array_equal(found.sequences, np.moveaxis(poses, 1, -3))


@pytest.mark.parametrize("face", [0, 468 * 3])
def test_holistic_rows_with_a_lost_hand(tmp_path, rng, face):
    poses = rng.uniform([0.3, 0.3, -0.2], [0.7, 0.7, 0.2], (5, 75, 3))
    poses[2, 33:54] = 0
    pose = np.dstack([poses[:, :33], np.ones((5, 33))]).reshape(5, -1)
    np.save(tmp_path / "a.npy", np.c_[pose, np.ones((5, face)), poses[:, 33:].reshape(5, -1)])
    poses[2, 33:54] = np.nan
    assert_array_equal(read_sequences(tmp_path, layout=MEDIAPIPE_HOLISTIC).sequences, [poses])


@pytest.mark.parametrize(
    ("shape", "guess", "given"),
    [
        ((25, 2), None, skeleton.OPENPOSE25),
        ((17, 3), None, COCO17),
        ((25, 3), NTU_RGBD, skeleton.OPENPOSE25),
        ((17, 2), COCO17, skeleton.Layout(COCO17.names[::-1], COCO17.bones, 0)),
    ],
)
def test_pyskl_takes_the_given_layout(tmp_path, rng, shape, guess, given):
    poses, file = rng.uniform(1, 9, (1, 3, *shape)), tmp_path / "a.pkl"
    file.write_bytes(pickle.dumps([{"frame_dir": "a", "label": 0, "keypoint": poses}]))
    assert read_sequences(file).layout == guess
    assert load_pyskl(file).layout.names[0] == (guess.names[0] if guess else "0")
    for found in (read_sequences(file, layout=given), load_pyskl(file, layout=given)):
        assert found.layout == given
        assert_allclose(found.sequences, [poses], rtol=1e-6)


def test_ntus_thumbs_hang_from_the_hands():
    bones = {NTU_RGBD.names[child]: NTU_RGBD.names[parent] for parent, child in NTU_RGBD.bones}
    assert (bones["left_thumb"], bones["right_thumb"]) == ("left_hand", "right_hand")


def test_twelve_scored_joints_of_ultralytics_are_not_seventeen_pairs(tmp_path):
    tools.write_ultralytics(file := tmp_path / "a.txt", walkers(12)[:, 0])
    with pytest.raises(ValueError, match="give the layout"):
        read_sequences(file)
    layout = skeleton.Layout([*"abcdefghijkl"], [(0, i) for i in range(1, 12)], 0)
    assert_array_equal(read_sequences(file, layout=layout).sequences, [walkers(12)[:, :1, :, :2]])


@pytest.mark.parametrize(("first", "layout"), [("nose", COCO17), ("L_Eye", None)])
def test_mmposes_animals_do_not_get_the_layout_of_people(read, first, layout):
    frames = [{"frame_id": t, "instances": mmpose(walkers()[:, t])} for t in range(4)]
    content = {"meta_info": {"keypoint_id2name": {"0": first}}, "instance_info": frames}
    assert read(content).layout == layout


def test_numbered_body_parts_of_deeplabcut_are_not_cocos(read):
    parts = [f"bodypart{i + 1}" for i in range(17) for _ in "xyc"]
    rows = [["scorer", *["DLC"] * 51], ["bodyparts", *parts]]
    rows += [["coords", *["x", "y", "likelihood"] * 17]]
    rows += [[t, *x.ravel()] for t, x in enumerate(walkers()[0])]
    assert read(rows_text(rows)).layout is None


def test_posenets_keypoints_and_a_rate_beside_the_frames(read):
    def keypoints(pose):
        joints = zip(COCO17.names, pose.tolist(), strict=True)
        return [{"part": n, "score": c, "position": {"x": x, "y": y}} for n, (x, y, c) in joints]

    frames = [{"detections": [{"keypoints": keypoints(x)}]} for x in walkers()[0]]
    found = read({"fps": 25, "frames": frames})
    assert_array_equal(found.sequences, walkers()[:1, ..., :2])
    assert (found.layout, found.timelines[0].fps) == (COCO17, 25)


def test_a_marker_that_is_called_box_is_not_dropped_in_silence(read):
    with pytest.warns(UserWarning, match="box x"):
        read("hip_x,hip_y,hip_z,box_x,box_y,box_z\n1,2,3,4,5,6\n")
