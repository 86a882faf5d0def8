"""``tenskern fit``, and ``predict`` and ``detect`` with its models."""

import csv
import io
import json
import shutil
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest

from tenskern.cli import main
from tenskern.datasets import make_actions
from tenskern.learn import ActionClassifier
from tenskern.learn._action._pivots import KeptSequences
from tests.support.actions import UPPER, people, take_of

AXES = "coordinates,frames,joints"
FRAMES = (22, 30)


def run(*arguments):
    return main([*map(str, arguments), "--no-progress"])


def rows(capsys, *arguments):
    capsys.readouterr()
    assert run(*arguments) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out, newline="")))


def write(file, sequence):
    file.parent.mkdir(parents=True, exist_ok=True)
    np.save(file, sequence.transpose(2, 0, 1))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Clips in a folder for each class, with unusual axes; and a model of them."""
    root = tmp_path_factory.mktemp("fit")
    for i, (x, label, _) in enumerate(zip(*people(0, 4, frames=FRAMES), strict=True)):
        write(root / "clips" / label.replace("bow", "=bow") / f"{i}.npy", x)
    (root / "layout.json").write_text(json.dumps(asdict(UPPER)))
    flags = "--layout", root / "layout.json", "--axes", AXES
    assert run("fit", root / "clips", *flags, "-o", root / "model") == 0
    return root


def test_predict_and_detect_read_files_as_fit_did(root, tmp_path, capsys):
    clips, labels, _ = people(1, 1, frames=FRAMES)
    labels = [x.replace("bow", "'=bow") for x in labels]
    for i, x in enumerate([*clips, clips[0][:1].repeat(25, axis=0)]):
        write(tmp_path / "new" / f"{i}.npy", x)
    found = rows(capsys, "predict", root / "model", tmp_path / "new", "--known", "--top", 2)[::2]
    assert [x["class"] for x in found[:4]] == labels
    assert [x["known"] for x in found] == ["yes"] * 4 + ["no"]

    take = take_of(clips)[0]
    write(tmp_path / "take.npy", take)
    found = rows(capsys, "detect", root / "model", tmp_path / "take.npy")
    expected = ActionClassifier.load(root / "model").detect(take)
    assert [x["class"] for x in found] == labels
    assert [(int(x["start"]), int(x["stop"])) for x in found] == [x[:2] for x in expected]


@pytest.mark.parametrize(("first", "step", "title"), [(500, 1, ""), (0, 5, "# fps: 50")])
def test_detect_reports_the_files_own_frames_and_times(root, tmp_path, capsys, first, step, title):
    take = take_of(people(1, 1, frames=FRAMES)[0])[0]
    header = ",".join(["frame", *(f"{x}_{axis}" for x in UPPER.names for axis in "xyz")])
    cells = np.c_[first + step * np.arange(len(take)), take.reshape(len(take), -1)]
    np.savetxt(tmp_path / "a.csv", cells, delimiter=",", header=f"{title}\n{header}", comments="")
    found = rows(capsys, "detect", root / "model", tmp_path / "a.csv", "--fps", 25)
    spans = first + step * np.array(
        [x[:2] for x in ActionClassifier.load(root / "model").detect(take)]
    )
    assert len(spans) == 4
    assert [[int(x["start"]), int(x["stop"])] for x in found] == spans.tolist()
    times = [[float(x["start_seconds"]), float(x["stop_seconds"])] for x in found]
    np.testing.assert_allclose(times, spans / (50 if title else 25))


def test_fit_refuses_a_folder_that_would_lose_a_class(root, tmp_path, capsys):
    shutil.copytree(root / "clips", clips := tmp_path / "clips")
    (clips / "jump").mkdir()
    (clips / "jump/a.bvh").write_text("HIERARCHY")
    flags = "--layout", root / "layout.json", "--axes", AXES, "-o", clips / "out"
    assert run("fit", clips, *flags) == 1
    assert "a.bvh could hold poses" in capsys.readouterr().err
    assert not (clips / "out").exists()


def test_detect_says_what_to_try_when_it_finds_nothing(root, tmp_path, capsys):
    write(tmp_path / "take.npy", people(1, 1)[0][0][:1].repeat(40, axis=0))
    main(["detect", str(root / "model"), str(tmp_path / "take.npy"), "--threshold", "0.5"])
    out, err = capsys.readouterr()
    assert out.splitlines() == [
        "name,start,stop,label,class,score,start_seconds,stop_seconds,repetitions,body"
    ]
    assert "no action that scores 0.50; try a lower --threshold" in err


def test_known_is_always_written_and_describes_each_clip_once(root, capsys, monkeypatch):
    arguments = "predict", root / "model", root / "clips" / "punch"
    describe, counts = KeptSequences.describe, []

    def counted(self, sequences, place):
        counts.append(len(sequences))
        return describe(self, sequences, place)

    monkeypatch.setattr(KeptSequences, "describe", counted)
    assert [x["known"] for x in rows(capsys, *arguments)] == ["yes"] * 4
    assert counts == [4]


def test_a_least_confidence_without_confidences_draws_a_warning(root, capsys):
    assert run("predict", root / "model", root / "clips" / "punch", "--min-confidence", 0.3) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("tenskern: warning: min_confidence=0.3 (--min-confidence) has no effect")
    assert line.endswith("(likewise 3 more files)")


def test_a_benchmarks_files_are_recognised_and_confusions_reported(tmp_path, capsys):
    data = make_actions(n_subjects=1, n_repeats=1, frames=(10, 12))
    for subject, label, action in [(1, 1, 0), (1, 2, 1), (2, 1, 1), (2, 2, 0)]:
        x = data.sequences[action].reshape(-1, 3)
        name = f"a{label:02}_s{subject:02}_e01_skeleton3D.txt"
        np.savetxt(tmp_path / name, np.pad(x, [(0, 0), (0, 1)], constant_values=1))
    assert run("fit", tmp_path, "--layout", "msr-action3d", "-o", tmp_path / "model") == 0
    printed = capsys.readouterr().out
    assert "validation accuracy: 0.00%, leaving out each of 2 subjects" in printed
    assert "high arm wave taken for horizontal arm wave: 2 of 2" in printed
    (row,) = rows(capsys, "predict", tmp_path / "model", tmp_path / name)
    # The two subjects swap the labels, so either may come back; but it comes with its name.
    assert row["class"] == {"1": "high arm wave", "2": "horizontal arm wave"}[row["label"]]


def test_errors_lose_nothing(root, tmp_path, capsys):
    model, clip = root / "model", next(root.glob("clips/punch/*"))
    (tmp_path / "cut").write_bytes(model.read_bytes()[:-99])
    write(nobody := tmp_path / "clips" / "a" / "nobody.npy", np.full((9, 6, 3), np.nan))
    write(tmp_path / "clips" / "b" / "somebody.npy", np.ones((9, 6, 3)))
    flags = "--layout", root / "layout.json", "--axes", AXES, "-o", model, "--overwrite"
    before = [x.read_bytes() for x in (model, clip)]
    for arguments, message in [
        (["fit", root / "clips", "-o", clip], "is one of the files to read"),
        (["fit", root / "clips", "-o", tmp_path / "no" / "model"], "a folder that exists"),
        (["predict", tmp_path / "cut", clip], "is damaged"),
        (["fit", tmp_path / "clips", *flags], "nobody.npy has no frame with a body"),
        (["predict", model, clip, nobody], "nobody.npy has no frame with a body"),
        (["detect", clip, clip], "was not written by"),
        (["detect", model, clip, "-o", model], "write to another"),
        (["detect", model, clip, "-o", clip], "write to another"),
        (["detect", model, clip, "--threshold", 2], "at most 1"),
    ]:
        assert run(*arguments) == 1
        assert message in capsys.readouterr().err
    assert [x.read_bytes() for x in (model, clip)] == before


@pytest.mark.thorough
def test_none_of_them_imports_pytorch(root, tmp_path):
    script = (
        "import sys; from tenskern.cli import main\n"
        f"flags = ['--layout', 'layout.json', '--axes', {AXES!r}]\n"
        "assert not main(['fit', 'clips', '-o', sys.argv[1], *flags])\n"
        "assert not any(main([x, sys.argv[1], 'clips/punch']) for x in ('predict', 'detect'))\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], cwd=root, check=True)


@pytest.mark.slow
def test_msr_action3d_ships(real_data, tmp_path, capsys):
    assert run("fit", real_data("msr_action3d"), "-o", tmp_path / "model") == 0
    assert float(capsys.readouterr().out.split("test accuracy: ")[1].partition("%")[0]) >= 93
    assert (tmp_path / "model").stat().st_size <= 10e6


def test_copies_of_training_clips_are_left_out_of_the_test(root, tmp_path, capsys):
    for file in sorted((root / "clips" / "punch").iterdir()):
        write(tmp_path / "test" / "punch" / file.name, np.load(file).transpose(1, 2, 0).round(5))
    write(tmp_path / "test" / "punch" / "new.npy", people(1, 1, ["punch"], FRAMES)[0][0])
    flags = "--layout", root / "layout.json", "--axes", AXES, "--test", tmp_path / "test"
    assert run("fit", root / "clips", *flags, "-o", tmp_path / "model") == 0
    printed, warned = capsys.readouterr()
    assert "(1 of 1)" in printed
    assert "4 of the 5 test sequences" in warned
