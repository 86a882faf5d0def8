"""COCO's results, OpenPose's frames under other names, and arrays in JSON and MATLAB files."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from tenskern import skeleton
from tenskern.datasets import open_sequences, read_openpose, read_sequences
from tenskern.datasets._registry import FORMATS
from tenskern.skeleton import COCO17, MSR_ACTION3D


def test_the_manual_lists_every_format():
    page = (Path(__file__).parents[2] / "docs/files.md").read_text(encoding="utf-8")
    section = page.partition("## Formats")[2].partition("\n## ")[0]
    rows = [row.split(" | ") for row in re.findall(r"^\| (.*) \|$", section, re.MULTILINE)[1:]]
    assert sorted(row[0] for row in rows) == sorted(kind.name for kind in FORMATS)
    for name, files, layouts, _ in rows:
        (kind,) = (kind for kind in FORMATS if kind.name == name)
        examples = re.findall("`(.*?)`", files)
        assert examples
        assert all(kind.files.fullmatch(x.lower().replace("*", "a")) for x in examples)
        named = [getattr(skeleton, x) for x in re.findall("`(.*?)`", layouts)]
        assert named == list(kind.layouts)


@pytest.mark.parametrize("ids", [lambda t: f"{t + 8}.jpg", lambda t: 100 * t + 80])
@pytest.mark.parametrize("idx", [lambda body: [0.0], lambda body: 0, lambda body: 7 - body])
def test_coco_results(tmp_path, rng, ids, idx):
    bodies = rng.uniform(100, 110, (2, 3, 17, 3))
    bodies[0] += 300 + 20 * np.arange(3)[:, None, None]
    bodies[..., 2] = rng.uniform(size=(2, 3, 17))
    entries = [
        {"image_id": ids(t), "keypoints": bodies[i, t].ravel().tolist(), "idx": idx(i)}
        for i, t in [(1, 2), (0, 0), (0, 2), (1, 0), (1, 1), (0, 1)]
    ]
    expected = np.where(bodies[..., 2:] > 0.2, bodies[..., :2], np.nan)
    for content in (entries, {"annotations": entries}):
        (tmp_path / "a.json").write_text(json.dumps(content))
        found = read_sequences(tmp_path, min_confidence=0.2)
        assert found.layout == COCO17
        assert_array_equal(found.sequences, [expected])


@pytest.mark.parametrize(
    ("pattern", "name"),
    [("cam01.{:04}.json", "cam01"), ("{}.json", ""), ("frame{}_cam1.json", "frame_cam1")],
)
def test_openpose_frames_under_any_numbered_name(tmp_path, rng, pattern, name):
    poses = rng.uniform(1, 9, (3, 25, 3))
    for t, pose in enumerate(poses, 9):
        content = {"people": [{"pose_keypoints_2d": pose.ravel().tolist()}]}
        (tmp_path / pattern.format(t)).write_text(json.dumps(content))
    assert_array_equal(read_openpose(tmp_path), poses[None, ..., :2])
    for found in (read_sequences(tmp_path), open_sequences(tmp_path)):
        assert found.names == [str(tmp_path / name)]
        assert_array_equal(found.sequences[0], poses[None, ..., :2])


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        ("mat", lambda file, x: savemat(file, {"fps": 30, "xyz": x, "by": "me"})),
        ("mat", lambda file, x: savemat(file, {"xyz": x}, do_compression=True)),
        ("json", lambda file, x: file.write_text(json.dumps(x.tolist()).replace("NaN", "null"))),
        ("json", lambda file, x: file.write_text(json.dumps({"fps": 30, "data": x.tolist()}))),
    ],
)
def test_one_array(tmp_path, rng, suffix, save):
    x = rng.normal(size=(5, 20, 3))
    x[2, 4] = np.nan
    for i in (1, 2):
        save(tmp_path / f"take{i}.{suffix}", x.transpose(1, 2, 0))
    assert_array_equal(read_sequences(tmp_path, axes="joints,coordinates,frames").sequences, [x, x])
    with pytest.raises(ValueError, match=r"has shape \(20, 3, 5\).*--axes"):
        read_sequences(tmp_path)
    save(file := tmp_path / f"flat.{suffix}", x.reshape(5, 60))
    assert_array_equal(read_sequences(file, layout=MSR_ACTION3D).sequences, [x])


def test_matlab_files_that_are_not_one_array(tmp_path):
    np.save(tmp_path / "a.npy", x := np.ones((4, 5, 3)))
    savemat(file := tmp_path / "b.mat", {"labels": [1, 2, 3], "notes": {"by": "me"}})
    with pytest.warns(UserWarning, match="b.mat could hold poses"):
        assert len(read_sequences(tmp_path)) == 1
    savemat(file, {"world": x, "image": 2 * x})
    assert_array_equal(read_sequences(file, key="image").sequences, [2 * x])
    with pytest.raises(ValueError, match="'world' .* 'image' .* give the key"):
        read_sequences(file)
    file.write_bytes(b"MATLAB 4".ljust(200))
    with pytest.raises(ValueError, match="save it with -v7"):
        read_sequences(file)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([[[1, 2], [3, 4]], [[1, 2]]], r"\[1\] has shape \(1, 2\), but \[0\] has \(2, 2\)"),
        ([[[1, "two"]]], r"\[0\]\[0\]\[1\] is 'two'"),
        ([{"image_id": 1, "keypoints": [1]}], "entry 0: keypoints has 1 numbers"),
        ([{"image_id": 1, "bbox": [1, 2]}], "entry 0: expected .* 'keypoints'"),
        ([{"image_id": 1, "keypoints": []}, {"keypoints": []}], "entry 1: image_id is None"),
        ({"frames": 3}, "is in none of the formats"),
    ],
)
def test_bad_json(tmp_path, content, message):
    (tmp_path / "a.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match=rf"a\.json.*{message}"):
        read_sequences(tmp_path)


def test_a_last_column_of_scores(tmp_path, rng):
    yx, scores = rng.uniform(0.2, 0.8, (6, 17, 2)), rng.uniform(0.3, 1, (6, 17, 1))
    np.save(tmp_path / "a.npy", both := np.concatenate([yx, scores], axis=-1))
    with pytest.warns(UserWarning, match="x, y and a confidence.*columns="):
        read_sequences(tmp_path)
    found = read_sequences(tmp_path, columns="y,x,score", min_confidence=0.5)
    assert_array_equal(found.sequences, [np.where(scores > 0.5, yx[..., ::-1], np.nan)])
    assert_array_equal(read_sequences(tmp_path, columns="x,y,z").sequences, [both])
    with pytest.raises(ValueError, match="columns must name x and y"):
        read_sequences(tmp_path, columns="x,score")


@pytest.mark.parametrize("scale", [1, 640])
def test_lost_joints_in_arrays(tmp_path, rng, scale):
    x = (scale * rng.uniform(0.4, 0.9, (6, 17, 2))).astype(np.float32)
    np.save(tmp_path / "centred.npy", centred := x - x[:, :1])
    for name, lost in (("some", rng.uniform(size=(6, 17, 1)) < 0.1), ("always", np.eye(17, 1) > 0)):
        np.save(tmp_path / f"{name}.npy", np.where(lost, 0, x))
        (found,) = read_sequences(tmp_path / f"{name}.npy").sequences
        assert_array_equal(found, np.where(lost, np.nan, x), strict=True)
    assert_array_equal(read_sequences(tmp_path / "centred.npy").sequences, [centred])


def test_frames_of_two_bodies_are_not_taken_for_sequences_silently(tmp_path):
    np.save(tmp_path / "a.npy", np.full((9, 2, 15, 3), 2.0))
    with pytest.warns(UserWarning, match="as frames,bodies,joints,coordinates"):
        read_sequences(tmp_path)


def test_min_confidence_in_msr_files(tmp_path):
    rows = np.c_[np.ones((20, 3)), np.linspace(0, 1, 20)]
    np.savetxt(tmp_path / "a01_s01_e01_skeleton3D.txt", rows)
    assert not np.isnan(read_sequences(tmp_path).sequences).any()
    assert np.isnan(read_sequences(tmp_path, min_confidence=0.5).sequences).sum() == 30
