"""UTKinect, Florence3D and the protocols."""

import functools
import json
import operator
import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tenskern.datasets import (
    ActionDataset,
    load_florence3d,
    load_utkinect,
    make_actions,
    protocol_names,
    protocol_splits,
)
from tenskern.skeleton import NTU_RGBD
from tests.support.skeleton_files import RESAVED, florence_rows, rows_text, write_utkinect

FLORENCE = "Florence_dataset_WorldCoordinates.txt"


def edit(file, change):
    file.write_text("".join(change(file.read_text().splitlines(keepends=True))))


@pytest.mark.parametrize("form", [None, *RESAVED])
def test_utkinect(tmp_path, rng, form):
    tables = write_utkinect(tmp_path / "joints", rng)
    (tmp_path / "joints/actionLabel.txt").rename(tmp_path / "actionLabel.txt")
    for file in tmp_path.rglob("*.txt") if form else []:
        file.write_bytes(RESAVED[form](file.read_text()))
    data = load_utkinect(tmp_path)
    assert data.labels.tolist() == 2 * list(range(1, 11))
    assert data.subjects.tolist() == 10 * [1] + 10 * [2]
    assert data.names[11] == "s02_e01_sitDown"
    assert_array_equal(data.sequences[11], tables["s02_e01"][9:13, 1:].reshape(4, 20, 3))


def test_utkinect_repeated_frames_and_unlabelled_actions(tmp_path, rng):
    table = write_utkinect(tmp_path, rng, ["s01_e01"])["s01_e01"]
    edit(tmp_path / "joints_s01_e01.txt", lambda x: [*x[:4], "10" + " 9" * 60 + "\n", *x[4:]])
    edit(tmp_path / "actionLabel.txt", lambda x: [*x[:5], "carry:  NaN NaN\n", *x[6:]])
    data = load_utkinect(tmp_path)
    assert data.labels.tolist() == [1, 2, 3, 4, 6, 7, 8, 9, 10]
    assert_array_equal(data.sequences[0].reshape(4, 60), table[4:8, 1:])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("actionLabel.txt", lambda x: x[:-2], "line 20: s02_e01 has no line for waveHands"),
        ("actionLabel.txt", lambda x: x[:11], "does not list s02_e01"),
        ("actionLabel.txt", lambda x: [*x[:-1], "clapHands: 100 1"], "line 22: expected a first"),
        ("actionLabel.txt", lambda x: [x[0], *x[2:]], "line 11: s01_e01 has no line for walk"),
        ("actionLabel.txt", lambda x: [x[0], "run: 1 2\n", *x[2:]], "line 2: .* found 'run'"),
        ("joints_s02_e01.txt", lambda x: x[:51], r"line 22: .*joints_s02_e01.txt .* cut short"),
        ("joints_s02_e01.txt", lambda x: [*x[:8], x[8][:50]], "line 9: expected 61 numbers"),
        ("joints_s02_e01.txt", lambda x: x + x, "line 60: frame 2 follows frame 118"),
    ],
)
def test_damaged_utkinect(tmp_path, rng, name, change, message):
    write_utkinect(tmp_path, rng)
    edit(tmp_path / name, change)
    with pytest.raises(ValueError, match=f"{name}.*{message}|{message}"):
        load_utkinect(tmp_path)


def test_real_utkinect_gets_the_published_corrections(real_data, tmp_path):
    folder = real_data("utkinect")
    for file in folder.glob("joints_*"):
        shutil.copyfile(file, tmp_path / file.name)
    shutil.copyfile(folder / "actionLabel_modified.txt", tmp_path / "actionLabel.txt")
    ours, theirs = load_utkinect(folder), load_utkinect(tmp_path, corrected=False)
    released = load_utkinect(folder, corrected=False)
    assert len(ours) == 199
    assert all(map(np.array_equal, ours.sequences, theirs.sequences))
    assert sum(map(np.array_equal, ours.sequences, released.sequences)) == 199 - 7


@pytest.mark.parametrize("form", RESAVED)
def test_florence(tmp_path, rng, form):
    rows, file = florence_rows(rng), tmp_path / "Florence_3d_actions" / FLORENCE
    file.parent.mkdir()
    file.write_bytes(RESAVED[form](rows_text(rows)))
    for data in map(load_florence3d, (tmp_path, file)):
        assert (data.labels.tolist(), data.subjects.tolist()) == ([1, 9, 4], [1, 1, 10])
        assert_array_equal(np.stack(data.sequences), rows[:, 3:].reshape(3, 4, 15, 3) / 1000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[[0, 1, 4, 2]], "line 4: video 1 starts again"),
        (lambda x: x + np.eye(48)[2], "line 5: .* a class"),
        (lambda x: np.c_[x[:, :3], x[:, 3:] / 1000], "not millimetres"),
        (lambda x: [*x[:3], x[3, :20]], "line 4: expected 48 numbers but found 20"),
    ],
)
def test_damaged_florence(tmp_path, rng, change, message):
    (tmp_path / FLORENCE).write_text(rows_text(change(florence_rows(rng))))
    with pytest.raises(ValueError, match=f"{FLORENCE}.*{message}"):
        load_florence3d(tmp_path)


def test_archive_litter_is_ignored_but_two_copies_are_refused(tmp_path, rng):
    write_utkinect(tmp_path / "a", rng)
    write_utkinect(tmp_path / "__MACOSX", rng)
    assert len(load_utkinect(tmp_path)) == 20
    write_utkinect(tmp_path / "b", rng)
    with pytest.raises(ValueError, match="pass one of the folders"):
        load_utkinect(tmp_path)


def grid(source):
    """Ten subjects doing twenty actions."""
    subjects, labels = np.mgrid[1:11, 1:21].reshape(2, -1)
    return ActionDataset([None] * 200, labels, subjects, NTU_RGBD, [""] * 200, {}, source)


@pytest.mark.parametrize("source", ["msr-action3d", "utkinect", "florence3d"])
def test_published_splits(real_data, source):
    published = json.loads(real_data("protocols.json").read_text())[source.replace("-", "_")]
    data = grid(source)
    halves = [sorted(set(data.subjects[x])) for x, _ in protocol_splits(data, "ten-splits")]
    assert halves == published["ten_splits_train_subjects"]
    if "action_sets" in published:
        for side in zip(*protocol_splits(data, "action-sets"), strict=True):
            assert [sorted(set(data.labels[x])) for x in side] == published["action_sets"]


@pytest.mark.parametrize(
    ("source", "counts"),
    [("msr-action3d", [1, 3, 10, 10]), ("utkinect", [10, 1, 10]), ("", [1, 10])],
)
def test_no_subject_is_on_both_sides(source, counts):
    data = grid(source)
    splits = [protocol_splits(data, name) for name in protocol_names(data)]
    assert list(map(len, splits)) == counts
    assert len(protocol_splits(data)) == counts[0]
    for train, test in functools.reduce(operator.iadd, splits, []):
        assert sorted([*set(data.subjects[train]), *set(data.subjects[test])]) == [*range(1, 11)]
    assert set(data.subjects[protocol_splits(data, "odd-even")[0][0]]) == {1, 3, 5, 7, 9}


def test_ntu_protocols():
    keys = [(p % 32 + 1, c, p, a) for c in (1, 2, 3) for p in range(1, 107) for a in (60, 61)]
    keys = [key for key in keys if key[2] <= 40 or key[3] > 60]
    setup, camera, performer, action = np.array(keys).T
    names = ["S{:03}C{:03}P{:03}R001A{:03}".format(*key) for key in keys]
    data = ActionDataset([None] * len(keys), action, performer, NTU_RGBD, names, {}, "ntu")

    def sides(protocol, field):
        [(train, test)] = protocol_splits(data, protocol)
        assert len(train) + len(test) == (120 if "ntu60" in protocol else len(keys))
        return set(field[train]), set(field[test])

    sixty = {1, 2, 4, 5, 8, 9, 13, 14, 15, 16, 17, 18, 19, 25, 27, 28, 31, 34, 35, 38}
    assert sides("ntu60-cross-subject", performer) == (sixty, set(range(1, 41)) - sixty)
    assert sides("ntu60-cross-view", camera) == ({2, 3}, {1})
    assert sides("ntu120-cross-setup", setup) == (set(range(2, 33, 2)), set(range(1, 33, 2)))
    train, test = sides("ntu120-cross-subject", performer)
    assert len(train) == len(test) == 53
    assert sixty | {45, 59, 86, 95, 103} < train
    assert {48, 51, 60, 87, 96, 106} < test


def test_protocols_that_do_not_apply():
    data = make_actions(n_subjects=1, n_repeats=1)
    with pytest.raises(ValueError, match="protocol must be one of 'odd-even'"):
        protocol_splits(data, "ten-splits")
    with pytest.raises(ValueError, match="8 sequences to train on and 0 to test"):
        protocol_splits(replace(data, source="msr-action3d"))
