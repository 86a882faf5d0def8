import numpy as np
import pytest

from tenskern.datasets import load_ui_prmd, protocol_splits
from tenskern.skeleton import UI_PRMD

PARENTS = [-1, 0, 1, 2, 3, 4, 2, 6, 7, 8, 2, 10, 11, 12, 0, 14, 15, 16, 0, 18, 19, 20]


def write(folder, **changes):
    arrays = {
        "xyz": np.linspace(-2, 2, 9 * 66, dtype="float32").reshape(9, 22, 3),
        "lengths": [2, 3, 4],
        "movement": [1, 10, 10],
        "subject": [3, 2, 2],
        "parents": PARENTS,
    } | changes
    np.savez(folder / "xyz.npz", **{key: x for key, x in arrays.items() if x is not None})
    return arrays


def test_lengths_cut_the_frames(tmp_path):
    xyz = write(tmp_path)["xyz"]
    data = load_ui_prmd(tmp_path)
    for found, expected in zip(data.sequences, (xyz[:2], xyz[2:5], xyz[5:]), strict=True):
        np.testing.assert_array_equal(found, expected)
    assert data.names == ["m01_s03_e01", "m10_s02_e01", "m10_s02_e02"]
    assert data.class_names[data.labels[0]] == "deep squat"
    assert [x.tolist() for x in protocol_splits(data)[0]] == [[0], [1, 2]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"xyz": None}, "no array 'xyz'"),
        ({"lengths": None}, "no array 'lengths'"),
        ({"lengths": [2, 3, 5]}, "lengths do not fit"),
        ({"subject": [1, 2]}, "3 sequences, but subject has shape"),
        ({"movement": [0, 1, 2]}, r"movement\[0\] = 0"),
        ({"xyz": np.ones((9, 20, 3))}, r"\(20, 3\)"),
        ({"xyz": np.full((9, 22, 3), 170.0)}, "not in metres"),
        ({"parents": PARENTS[::-1]}, "put its joints in the order"),
    ],
)
def test_other_archives_are_refused(tmp_path, changes, message):
    write(tmp_path, **changes)
    with pytest.raises(ValueError, match=message):
        load_ui_prmd(tmp_path / "xyz.npz")


def test_a_folder_must_hold_one_archive(tmp_path):
    with pytest.raises(ValueError, match="holds 0 .npz files"):
        load_ui_prmd(tmp_path)


def test_the_real_set(real_data):
    data = load_ui_prmd(real_data("ui_prmd"))
    assert [len(x) for x in protocol_splits(data)[0]] == [500, 500]
    assert len(set(data.names)) == 1000
    pose = dict(zip(UI_PRMD.names, np.concatenate(data.sequences).mean(axis=0), strict=True))
    heights = [pose[name][1] for name in ("left_ankle", "left_knee", "waist", "chest", "head_tip")]
    assert heights == sorted(heights)
    assert pose["left_shoulder"][0] == pytest.approx(pose["right_shoulder"][0] + 0.33, abs=0.1)
