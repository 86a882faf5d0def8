import csv
import inspect
import os
import pickle
import re
import shutil
import socket
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest

from tenskern._utils import printable
from tenskern.cli import _train, main
from tenskern.cli._train_labels import listed_labels
from tenskern.datasets import load_ntu, read_openpose
from tenskern.skeleton import OPENPOSE18, OPENPOSE25
from tests.support.skeleton_files import kinetics_text, ntu_text, pyskl_content, write_openpose
from tests.support.training import FLAGS, actions

torch = pytest.importorskip("torch")
nn = pytest.importorskip("tenskern.nn")


def train(dataset, path, out, *more):
    """The quickest variant, unless `more` sets another."""
    flags = [*FLAGS, "--set=variant=backbone", *map(str, more)]
    return main(["train", dataset, str(path), "-o", str(out), *flags])


def predict(capsys, *arguments):
    capsys.readouterr()
    assert main(["predict", *map(str, arguments), "--no-progress"]) == 0
    return list(csv.DictReader(capsys.readouterr().out.splitlines()))


def people(rng, joints, frames=5):
    pose = rng.uniform(0.2, 0.8, (joints, 3))
    return {i: [pose + rng.normal(0, 0.02, pose.shape)] for i in range(frames)}


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    """train/CLASS/sN.npy and test/CLASS/sN.npy."""
    root = tmp_path_factory.mktemp("arrays")
    for x, label, subject in zip(*actions()[:3], strict=True):
        folder = root / ("test" if subject == 5 else "train") / f"action {label}"
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"s{subject}.npy", x)
    return root


@pytest.fixture(scope="module")
def model(arrays, tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "run.pt"
    assert train("files", arrays / "train", file, "--layout", "msr-action3d") == 0
    return file


def test_every_option_has_a_flag():
    from tenskern.nn._internal import PRESETS

    flags = {name for group in _train.FLAGS.values() for name in group}
    assert flags == {field.name for field in fields(PRESETS["cpu"])} - {"model", "coordinates"}
    assert set(_train.MODEL_FLAGS) <= set(inspect.signature(nn.UKTL).parameters)


def test_flags_reach_the_run_and_the_test_score_is_predicts(arrays, tmp_path, capsys):
    flags = "--layout msr-action3d --combine sum --bones --align none --vertical z --milestones 1,5"
    more = [*flags.split(), "--set", "rank=2,1,2", "--validation", 0.25, "--test", arrays / "test"]
    assert train("files", arrays / "train", tmp_path / "a.pt", *more, "--set=variant=uktl") == 0
    printed, warned = capsys.readouterr()
    content = torch.load(tmp_path / "a.pt", weights_only=True)
    assert (content["config"]["combine"], content["config"]["rank"]) == ("sum", [2, 1, 2])
    chosen = [content["options"][name] for name in ("bones", "align", "vertical", "milestones")]
    assert chosen == [True, None, 2, (1, 5)]
    assert "also trained on" not in warned
    assert re.search(r"epoch 2/2: loss [\d.]+, [\d.]+%; validation loss", printed)
    rows = predict(capsys, tmp_path / "a.pt", arrays / "test")
    assert f"({sum(row['class'] in row['name'] for row in rows)} of 3)" in printed


def test_ntu_trains_on_its_training_performers_alone(tmp_path, rng, capsys):
    for performer, action in np.ndindex(3, 2):
        frames = [[(i, rng.normal(size=(25, 3))) for i in range(action + 1)] for _ in range(4)]
        name = f"S001C001P00{performer + 1}R001A00{action + 1}.skeleton"
        (tmp_path / name).write_text(ntu_text(frames))
    assert train("ntu", tmp_path, tmp_path / "a.pt", "--validation-subjects", 2) == 0
    printed, warned = capsys.readouterr()
    assert "found 6 of the protocol's over 56000 sequences" in warned
    assert "4 training sequences of 2 classes, protocol ntu60-cross-subject" in printed
    assert "held out for validation: 2 sequences, by subjects 2\n" in printed
    assert re.search(r"test accuracy: [\d.]+% \(\d of 2\)", printed)
    expected = nn.load_model(tmp_path / "a.pt").predict_proba(load_ntu(tmp_path).sequences)
    rows = predict(capsys, tmp_path / "a.pt", tmp_path, "--top", 2)
    found = [float(row["probability"]) for row in rows]
    np.testing.assert_allclose(found, np.sort(expected)[:, ::-1].ravel(), atol=1e-3)
    assert {(row["label"], row["class"]) for row in rows} == {("1", "A001"), ("2", "A002")}
    assert train("ntu", tmp_path, tmp_path / "b.pt", "--validation-subjects", 3) == 1
    assert "cannot validate on the subject 3" in capsys.readouterr().err


def test_a_kinetics_model_classifies_openpose_clips(tmp_path, rng, capsys):
    for folder, count in (("kinetics_train", 4), ("kinetics_val", 2)):
        (tmp_path / folder).mkdir()
        for i in range(count):
            text = kinetics_text(people(rng, 18), ["juggling", "yoga"][i % 2], i % 2)
            (tmp_path / folder / f"{folder}{i}.json").write_text(text)
    assert train("kinetics", tmp_path, tmp_path / "a.pt") == 0
    assert re.search(r"(?s)4 training sequences.* of 2\)", capsys.readouterr().out)
    for clip in "ab":
        write_openpose(tmp_path / "clips" / clip, people(rng, 25) | {5: []})
    predict(capsys, tmp_path / "a.pt", tmp_path / "clips", "-o", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    joints = [OPENPOSE25.names.index(name) for name in OPENPOSE18.names]
    clips = [read_openpose(tmp_path / "clips" / clip)[:, :, joints] for clip in "ab"]
    expected = nn.load_model(tmp_path / "a.pt").predict_proba(clips)
    assert [row["class"] for row in rows] == [["juggling", "yoga"][i] for i in expected.argmax(1)]
    assert [float(x["probability"]) for x in rows] == pytest.approx(expected.max(1), abs=1e-4)


def test_pyskl_trains_on_its_own_split(tmp_path, rng, capsys):
    content = pyskl_content(rng)
    content["annotations"][1]["label"] = 0
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content))
    assert train("pyskl", tmp_path / "a.pkl", tmp_path / "a.pt", "--epochs", 1) == 0
    printed = capsys.readouterr().out
    assert re.search(r"(?s)2 training sequences of 2 classes, protocol xsub.* of 1\)", printed)


def test_a_table_gives_classes_and_subjects(arrays, tmp_path, capsys):
    rows = [f"action {a}/s{s};{s};{a > 5}" for a in (5, 7, 8) for s in range(1, 6)]
    (tmp_path / "labels.csv").write_text("\n".join(["Name;Subject;Label", *rows]))
    flags = ["--labels", tmp_path / "labels.csv", "--protocol", "odd-even"]
    assert train("files", arrays, tmp_path / "a.pt", *flags) == 0
    captured = capsys.readouterr()
    assert re.search(r"(?s)9 training sequences of 2 classes.* of 6\)", captured.out)
    assert "without --layout" in captured.err
    assert len(predict(capsys, tmp_path / "a.pt", arrays / "test")) == 3


def test_near_duplicate_classes_warn_and_subjects_are_numbers(tmp_path):
    (tmp_path / "labels.csv").write_text("name,label,subject\na,wave,1.0\nb,Wave,1E+01")
    with pytest.warns(UserWarning, match="two classes of 'Wave' and 'wave'"):
        found = listed_labels(tmp_path / "labels.csv", ["a", "b"])
    assert found == {"a": ("wave", 1), "b": ("Wave", 10)}


def test_tables_name_recordings_in_many_ways(tmp_path):
    for name in ("a.npy", "b.npz"):
        (tmp_path / name).touch()
    names = [str(tmp_path / x) for x in ("a.npy", "b.npz:xyz", "c.npy[0]", "clips/d/video")]
    sheet = tmp_path / "labels.csv"
    sheet.write_text('Takes\n\nfile,class\na,"x, y"\n./b.npz,1\nc.npy[0],2\nclips\\d,3,\n')
    assert [listed_labels(sheet, names)[x][0] for x in names] == ["x, y", "1", "2", "3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x/a,1\ny/a,2", "needs a row of headings"),
        ("name,label\na,1", "line 2: 'a' could be x/a or y/a"),
        ("name,label\nx/a,1\nz,2", "no row for 1 recordings such as y/a, and 'z' on line 3"),
        ("name,label\nx/a,1\nx/a,2\ny/a,1", "line 3: 'x/a' is listed before"),
        ("name,label\nx/a,", "line 2: the label is missing"),
        ("name,label,subject\nx/a,1,#N/A", "line 2: the subject is missing"),
        ("name,label\nx/a,sit, then stand", "expected 2 fields but found 3"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        listed_labels(tmp_path / "labels.csv", ["x/a", "y/a"])


def test_an_existing_run_is_resumed_or_left(arrays, model, capsys):
    before, arguments = model.read_bytes(), ["files", arrays / "train", model]
    for flags, status, message in [
        ("", 1, "exists"),
        ("--resume --seed 1", 1, "seed=0, not 1"),
        ("--resume --layout kinect-v1", 1, "other layout"),
        ("--resume --layout msr-action3d", 0, "resuming after epoch 2 of 2; a larger --epochs"),
    ]:
        assert train(*arguments, "--layout", "msr-action3d", *flags.split()) == status
        assert message in "".join(capsys.readouterr())
    assert model.read_bytes() == before


def test_a_finished_run_takes_more_epochs(arrays, model, tmp_path, capsys):
    file, flags = shutil.copy(model, tmp_path), ["--layout", "msr-action3d", "--resume"]
    assert train("files", arrays / "train", file, *flags, "--epochs", 3) == 0
    assert "resuming after epoch 2 of 3\nepoch 3/3: " in capsys.readouterr().out
    assert train("files", tmp_path / "never read", file, *flags, "--epochs", 4, "--seed", 1) == 1
    assert "was trained with seed=0, not 1;" in capsys.readouterr().err


def test_test_data_that_is_trained_on_is_left_out(arrays, tmp_path, capsys):
    shutil.copy(arrays / "train/action 7/s2.npy", tmp_path / "again.npy")
    rows = [f"action {a}/s{s},{a},{s}" for a in (5, 7, 8) for s in range(1, 5)]
    (tmp_path / "labels.csv").write_text("\n".join(["name,label,subject", *rows, "again,7,2"]))
    flags = ["--labels", tmp_path / "labels.csv", "--test", tmp_path, "--epochs", 1]
    assert train("files", arrays / "train", tmp_path / "a.pt", *flags) == 0
    printed, warned = capsys.readouterr()
    assert "test accuracy" not in printed
    assert re.search(r"1 of the 1 test sequences .*again.npy is a copy of .*7.s2.npy", warned)
    assert "1 of the test subjects, such as 2, are also trained on" in warned


@pytest.mark.parametrize(
    ("dataset", "path", "flags", "message"),
    [
        ("files", "", "", "splits, not classes"),
        ("files", "train/action 5", "", "lies in no class's folder"),
        ("files", "test", "--validation 0.2", "holds one recording, and so is a class of one"),
        ("files", "", "--test ROOT/test", "overlap"),
        ("files", "train", "--protocol odd-even", "needs subjects"),
        ("files", "train", "--set ranks=2", "no model option 'ranks'"),
        ("files", "train", "--set rank=two", "rank"),
        ("files", "train", "--optimizer sgd --learning-rate 1e30", "is not finite at step"),
        ("files", "train", "--device tpu", "cannot use the device"),
        ("ntu", "train", "--layout coco17", "--layout is for the data set 'files'"),
        ("ntu", "train", "--min-confidence 0.3", "--min-confidence is for JSON files"),
        ("ntu", "train", "--protocol ten-splits", "--protocol for ntu is"),
    ],
)
def test_errors(arrays, tmp_path, capsys, dataset, path, flags, message):
    flags = [word.replace("ROOT", str(arrays)) for word in flags.split()]
    assert train(dataset, arrays / path, tmp_path / "a.pt", *flags) == 1
    assert message in capsys.readouterr().err


def test_predict_refuses_other_skeletons(model, tmp_path, rng, capsys):
    write_openpose(tmp_path / "flat", people(rng, 25))
    (tmp_path / "a.skeleton").write_text(ntu_text([[(1, rng.normal(size=(25, 3)))]]))
    for arguments, message in [
        ([tmp_path / "flat"], "is 2-D, but the model is for 3-D"),
        ([tmp_path / "a.skeleton"], "needs the joints spine, hip_centre"),
        ([tmp_path / "flat", "-o", model], "is the checkpoint"),
    ]:
        assert main(["predict", str(model), *map(str, arguments)]) == 1
        assert message in capsys.readouterr().err


@pytest.mark.slow
def test_under_torchrun(arrays, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = ["-m", "tenskern", "train", "files", arrays / "train", "-o", tmp_path / "a.pt"]
    printed = subprocess.check_output(
        [sys.executable, *launch.split(), *command, *FLAGS, "--test", arrays / "test"],
        env=os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}),
        text=True,
    )
    assert printed.count("epoch 2/2") == printed.count("test accuracy") == 1
    assert nn.load_model(tmp_path / "a.pt").epoch == 2


def test_stacks_that_could_be_bodies_need_axes_which_the_model_remembers(tmp_path, rng, capsys):
    for label, take in np.ndindex(2, 3):
        (folder := tmp_path / "data" / f"class {label}").mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{take}.npy", rng.normal(size=(2, 6, 15, 3)))
    arguments = ["files", tmp_path / "data", tmp_path / "a.pt", "--layout", "florence3d"]
    assert train(*arguments) == 1
    (refusal,) = capsys.readouterr().err.splitlines()
    assert re.match(r"tenskern: error: .*0\.npy .* could be 2 sequences; .*--axes", refusal)
    assert train(*arguments, "--axes", "bodies,frames,joints,coordinates", "--epochs", 1) == 0
    assert len(predict(capsys, tmp_path / "a.pt", tmp_path / "data")) == 6
    other = "--axes=sequences,frames,joints,coordinates"
    assert len(predict(capsys, tmp_path / "a.pt", tmp_path / "data", other)) == 12


def test_a_running_jobs_output_is_not_overwritten(arrays, tmp_path, capsys, monkeypatch):
    arguments = ["files", arrays / "train", tmp_path / "a.pt", "--overwrite", "--epochs", 1]
    statuses = []

    def start_another(record, epochs):
        monkeypatch.undo()
        before = (tmp_path / "a.pt").read_bytes()
        statuses.append(train(*arguments, "--seed", 1))
        assert (tmp_path / "a.pt").read_bytes() == before
        return ""

    monkeypatch.setattr(_train, "_epoch_line", start_another)
    assert (train(*arguments), statuses) == (0, [1])
    assert "a.pt is being written by another run" in capsys.readouterr().err


def test_labels_in_a_fence_with_a_line_break_and_clips_by_their_own_names(tmp_path):
    text = '```csv\nname;label\nwalk;"café\nau lait"\nall.csv:run;=1+1\n```\n'
    (tmp_path / "labels.csv").write_text(text, encoding="cp1252")
    found = listed_labels(tmp_path / "labels.csv", ["x/all.csv:walk", "x/all.csv:run"])
    assert [label for label, _ in found.values()] == ["café\nau lait", "=1+1"]
    assert printable("café\r\x1b[2J") == r"café\r\x1b[2J"
