"""The formats with several bodies: NTU RGB+D, OpenPose and Kinetics-Skeleton."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tenskern.datasets import (
    load_kinetics,
    load_ntu,
    protocol_splits,
    read_kinetics,
    read_ntu,
    read_openpose,
    read_sequences,
)
from tenskern.descriptors import dck, sck
from tenskern.skeleton import NTU_RGBD, OPENPOSE25, preprocess
from tests.support.skeleton_files import RESAVED, kinetics_text, ntu_text, write_openpose

SEVEN, NINE = 72057594037931007, 72057594037931009  # one and the same float64


@pytest.fixture
def clip(rng):
    """A file's text, and its bodies: nobody; two; the same swapped, one having moved; that one."""
    bodies = np.full((2, 4, 25, 3), np.nan)
    bodies[0, 1:] = rng.uniform(2, 2.5, (25, 3)) + np.array([0, 0.3, 0.4])[:, None, None]
    bodies[1, 1:3] = rng.uniform(3, 3.5, (25, 3))
    bodies[0, 3, 6] = np.nan
    mover, still = bodies
    frames = [[], [(NINE, still[1]), (SEVEN, mover[1])], [(SEVEN, mover[2]), (NINE, still[2])]]
    return ntu_text([*frames, [(SEVEN, mover[3])]]), bodies


@pytest.mark.parametrize("form", RESAVED)
def test_ntu_follows_ids_and_puts_the_mover_first(tmp_path, clip, form):
    (file := tmp_path / "a.skeleton").write_bytes(RESAVED[form](clip[0]))
    assert_array_equal(read_ntu(file), clip[1])


def test_ntu_gaps_give_finite_descriptors(tmp_path, clip):
    (file := tmp_path / "a.skeleton").write_text(clip[0])
    sequences = preprocess([read_ntu(file)], NTU_RGBD)
    assert sequences[0].shape == (3, 25, 3)
    assert np.isfinite(sck(sequences)).all()
    assert np.isfinite(dck(sequences, joints=[5, 6])).all()


@pytest.mark.parametrize("lost", ["0 0 0", "-nan(ind) 1 1", "1.#QNAN 1.#QNAN -1.#IND"])
def test_ntu_spellings_of_a_lost_joint(tmp_path, clip, lost):
    text = clip[0].replace("NaN NaN NaN", lost).replace("277.4", "-Infinity")
    (file := tmp_path / "a.skeleton").write_text(text)
    assert_array_equal(read_ntu(file), clip[1])


def test_ntu_cut_at_any_line_is_refused(tmp_path, clip):
    file, lines = tmp_path / "a.skeleton", clip[0].splitlines(keepends=True)
    for count in range(1, len(lines)):
        file.write_text("".join(lines[:count]))
        with pytest.raises(ValueError, match=rf"a\.skeleton, line {count}: .* cut short"):
            read_ntu(file)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "line 140: expected 12 numbers"),
        (lambda text: text + text, "line 141: the file goes on"),
        (lambda text: text.replace(str(NINE), "7.20576E+16"), "line 4: expected a body's whole id"),
        (lambda text: text.replace("\n25\n", "\n20\n"), "line 5: a body has 25 joints, not 20"),
        (lambda text: text.replace("NaN", "inf"), "line 122: 'inf' is neither"),
        (lambda text: text.replace(".", ","), "line 4: expected a body"),
        (lambda text: "2\n0\n0\n", "has no body in any frame"),
    ],
)
def test_damaged_ntu(tmp_path, clip, change, message):
    (file := tmp_path / "a.skeleton").write_text(change(clip[0]))
    with pytest.raises(ValueError, match=rf"a\.skeleton.*{message}"):
        read_ntu(file)


def test_ntu_folder(tmp_path, clip):
    (folder := tmp_path / "nturgb+d_skeletons").mkdir()
    for name in ("S001C002P003R001A050", "S001C001P001R002A007"):
        (folder / f"{name}.skeleton").write_text(clip[0])
    (folder / "S002C001P001R001A001.skeleton").write_text("1\n0\n")
    with pytest.warns(UserWarning, match="left out .*S002C001P001R001A001"):
        data = load_ntu(tmp_path)
    assert (data.labels.tolist(), data.subjects.tolist()) == ([7, 50], [1, 3])
    assert_array_equal(data.sequences[1], clip[1].astype(np.float32))
    assert np.ravel(protocol_splits(data)).tolist() == [0, 1]
    assert np.ravel(protocol_splits(data, "ntu60-cross-view")).tolist() == [1, 0]
    assert load_ntu(tmp_path, actions=[50]).names == ["S001C002P003R001A050"]
    (listed := tmp_path / "missing.txt").write_text("Missing:\nS002C001P001R001A001\r\n")
    for exclude in ([listed, "s001c002p003r001a050.skeleton"], [listed, folder / data.names[1]]):
        assert load_ntu(tmp_path, exclude=exclude).names == ["S001C001P001R002A007"]
    assert load_ntu(tmp_path, exclude=str(listed)).names == data.names
    with pytest.raises(ValueError, match="'absent.txt', which is neither"):
        load_ntu(tmp_path, exclude="absent.txt")


def crowd(rng, joints, first):
    """Shuffled people by frame number, and their tracks. One walks; one stands, and comes late."""
    bodies = np.full((2, 6, joints, 2), np.nan)
    bodies[0] = rng.uniform(0.1, 0.2, (joints, 2)) + 0.03 * np.arange(6)[:, None, None]
    bodies[1, 2:] = rng.uniform(0.7, 0.8, (joints, 2))
    bodies[0, 4] = bodies[0, 1, 3] = bodies[:, 3] = np.nan
    frames = {}
    for t in (5, 0, 1, 2, 4):
        people = [x for x in bodies[:: (-1) ** (t + 1), t] if not np.isnan(x).all()]
        frames[first + t] = [np.nan_to_num(np.c_[x, 0 * x[:, 0] + 0.6]) for x in people]
    return frames, bodies


@pytest.mark.parametrize(("joints", "key"), [(25, "pose_keypoints_2d"), (18, "pose_keypoints")])
def test_openpose_follows_people(tmp_path, rng, joints, key):
    frames, bodies = crowd(rng, joints, 8)
    write_openpose(tmp_path / "out", frames, key=key)
    assert_array_equal(read_openpose(tmp_path), bodies)
    assert_array_equal(read_openpose(min((tmp_path / "out").iterdir())), bodies[:1, :1])
    with pytest.raises(ValueError, match="no body in any frame"):
        read_openpose(tmp_path, min_confidence=0.6)

    write_openpose(tmp_path / "out", frames, clip="take_2")
    with pytest.raises(ValueError, match="holds 2 clips"):
        read_openpose(tmp_path)
    found = read_sequences(tmp_path)
    assert found.names == [str(tmp_path / "out" / name) for name in ("clip", "take_2")]
    assert len(found.layout.names) == joints
    assert_array_equal(found.sequences[1], bodies)


def test_real_openpose(real_data):
    bodies = read_openpose(real_data("openpose"))
    assert bodies.shape == (1, 90, 25, 2)
    assert_array_equal(bodies[0, 36, :2], [[671.451, 386.166], [np.nan, np.nan]])
    sequences = preprocess([bodies], OPENPOSE25, scale="skeleton")
    assert len(sequences[0]) == 45
    assert np.isfinite(sck(sequences)).all()


@pytest.mark.parametrize("first", [0, 1])
def test_kinetics(tmp_path, rng, first):
    frames, bodies = crowd(rng, 18, first)
    (tmp_path / "b.json").write_text(kinetics_text(frames), encoding="utf-8-sig")
    assert_array_equal(read_kinetics(tmp_path / "b.json"), bodies)
    (tmp_path / "a.json").write_text(kinetics_text(frames, "abseiling", 0))
    (tmp_path / "c.json").write_text(kinetics_text({1: []}))
    (tmp_path / "kinetics_val_label.json").write_text("{}")
    with pytest.warns(UserWarning, match=r"left out .*c\.json"):
        data = load_kinetics(tmp_path)
    assert (data.names, data.labels.tolist()) == (["a", "b"], [0, 7])
    assert data.class_names == {0: "abseiling", 7: "juggling"}
    assert_allclose(data.sequences[0], bodies, rtol=1e-7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:300], "line 1, column .* cut short"),
        (lambda text: text.replace('x": 5', 'x": 4'), r"data\[4\]: frame_index 4 is repeated"),
        (lambda text: text.replace('x": 5', 'x": 1700000000'), "if these are times"),
        (lambda text: text.replace("0.6, ", "", 1), "36 numbers in pose and 17 in score"),
        (lambda text: text.replace("0.6, ", '"high", ', 1), r"score\[0\] is 'high'"),
        (lambda text: "[]", "expected an object with the list 'data'"),
    ],
)
def test_damaged_kinetics(tmp_path, rng, change, message):
    (file := tmp_path / "a.json").write_text(change(kinetics_text(crowd(rng, 18, 0)[0])))
    with pytest.raises(ValueError, match=rf"a\.json.*{message}"):
        read_kinetics(file)
