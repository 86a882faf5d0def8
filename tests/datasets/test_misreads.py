"""Files that could pass for something else: each is read rightly, or says what is wrong."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tenskern.datasets import load_ntu, make_actions, protocol_splits, read_sequences
from tenskern.skeleton import KINECT_V1, MSR_ACTION3D, Layout
from tests.support.skeleton_files import rows_text

LEG = Layout(["hip", "knee"], [(0, 1)], 0)
NAMES = "hip_x,hip_y,knee_x,knee_y"
POSE, NO_HIP = [[1, 2], [3, 4]], [[np.nan, np.nan], [3, 4]]


def tables(folder, *texts, layout=None):
    for name, text in zip("abc", texts, strict=False):
        (folder / f"{name}.csv").write_text(text, encoding="utf-8")
    return read_sequences(folder, layout=layout).sequences


@pytest.mark.parametrize(
    ("text", "layout", "expected"),
    [
        (f"a,b,c,d,{NAMES}\nf,kick,al,left,1,2,3,4\n", None, [POSE]),
        (f"time,label,{NAMES}\n9:00,kick,,,3,4\n9:01,kick,1,2,3,4\n", None, [NO_HIP, POSE]),
        ("frame,joint,x,y\n0,hip,,\n0,knee,3,4\n1,hip,1,2\n1,knee,3,4\n", None, [NO_HIP, POSE]),
        ("frame,joint,x,y\n0,knee,3,4\n1,hip,1,2\n1,knee,3,4\n", None, [NO_HIP, POSE]),
        ("\N{MINUS SIGN}1,\N{MINUS SIGN}2,3,4\n1,2,3,4\n", LEG, [[[-1, -2], [3, 4]], POSE]),
        (f"fps,30,,\n{NAMES}\n1,2,3,4\n", None, [POSE]),
        ("0,1,2,3\n310,220,330,440\n", LEG, [[[310, 220], [330, 440]]]),
        ("KNEEX,KNEEY,HIPX,HIPY,INDEX\n3,4,1,2,0\n", LEG, [POSE]),
        (f"{NAMES}\n1,2,3,4\n".replace(",", "|"), None, [POSE]),
        (f"sequence,{NAMES}\n1,1,2,3,4\n2,1,2,3,4\n", None, [POSE, POSE]),
        (f"{NAMES},hip_score\n0,0,3,4,0.0\n1,2,3,4,0\n", None, [NO_HIP, POSE]),
        ("x0,y0,c0,x1,y1,c1\n0,0,0,3,4,1\n0,0,1,3,4,1\n", None, [NO_HIP, [[0, 0], [3, 4]]]),
        ("frame,joint,x,y,confidence\n0,hip,0,0,0\n0,knee,3,4,1\n", None, [NO_HIP]),
    ],
)
def test_every_row_and_joint_keeps_its_place(tmp_path, text, layout, expected):
    assert_array_equal(tables(tmp_path, text, layout=layout), [expected])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#DIV/0!,#DIV/0!,3,4\n1,2,3,4\n", "line 1, column 1: '#DIV/0!'"),
        (f"{NAMES}\n-,-,3,4\n1,2,3,4\n", "line 2, column 1: '-'"),
    ],
)
def test_rows_are_not_dropped_or_joined_silently(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        tables(tmp_path, text, layout=LEG)


def test_files_agree_on_the_order_of_their_joints(tmp_path):
    texts = f"{NAMES}\n1,2,3,4\n", "knee_x,knee_y,hip_x,hip_y\n3,4,1,2\n"
    assert_array_equal(tables(tmp_path, *texts), [[POSE], [POSE]])
    with pytest.raises(ValueError, match=r"c\.csv and .*a\.csv .* 'knee' in different places"):
        tables(tmp_path, *texts, "knee_x,knee_y,foot_x,foot_y\n3,4,5,6\n")


@pytest.mark.parametrize("separator", [",", "|"])
@pytest.mark.parametrize(
    ("name", "shape"), [("a01_s01_e01_skeleton3D.txt", (40, 4)), ("joints_s01_e01.txt", (2, 61))]
)
def test_a_data_set_saved_by_pandas(tmp_path, name, shape, separator):
    rows = np.linspace(1, 3, np.prod(shape)).reshape(shape)
    (tmp_path / name).write_text(rows_text([range(shape[1]), *rows], separator))
    expected = rows[:, :3] if shape[1] == 4 else rows[:, 1:]
    assert_array_equal(read_sequences(tmp_path).sequences, [expected.reshape(2, 20, 3)])


def test_a_layout_may_not_contradict_the_format(tmp_path, rng):
    np.savetxt(tmp_path / "a01_s01_e01_skeleton3D.txt", rng.uniform(size=(20, 4)))
    own = replace(MSR_ACTION3D, bone_lengths=None)
    assert read_sequences(tmp_path, layout=own).layout == own
    with pytest.raises(ValueError, match="has left_shoulder as joint 0, and the given layout"):
        read_sequences(tmp_path, layout=KINECT_V1)


def test_confidences_are_not_taken_for_depth_silently(tmp_path, rng, recwarn):
    poses = rng.uniform(size=(5, 17, 3))
    for scale in (1, 1000, (640, 480, 0)):
        np.save(tmp_path / "a.npy", poses * scale)
        read_sequences(tmp_path)
    assert not recwarn
    np.save(tmp_path / "a.npy", poses * (640, 480, 1))
    with pytest.warns(UserWarning, match=r"a\.npy is read as 3-D, but looks like"):
        read_sequences(tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez_compressed)])
def test_a_damaged_byte_in_an_array_names_the_file(tmp_path, name, save):
    save(file := tmp_path / name, np.ones((1, 2, 2)))
    whole, messages = file.read_bytes(), []
    for place in range(len(whole)):
        file.write_bytes(whole[:place] + b"A" + whole[place + 1 :])
        try:
            read_sequences(file)
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert all(name in message for message in messages)


def test_wrong_arguments_are_named(tmp_path):
    for paths in (None, [np.ones(3)]):
        with pytest.raises(TypeError, match="paths must be names of files"):
            read_sequences(paths)
    with pytest.raises(TypeError, match="actions must be a list"):
        load_ntu(tmp_path, actions=3)
    with pytest.raises(TypeError, match="bones must be a list"):
        Layout(["hip"], None, 0)
    data = replace(make_actions(n_subjects=2, n_repeats=1), subjects=8 * ["al", "bo"])
    with pytest.raises(ValueError, match=r"needs numbered subjects, got \['al'\]"):
        protocol_splits(data)
