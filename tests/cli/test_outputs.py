"""No command replaces a file unasked, and none lets users' text act on the terminal."""

import stat
import sys

import numpy as np
import pytest

from tenskern import datasets
from tenskern.cli import main
from tenskern.distributed import StoredMatrix
from tenskern.learn import ActionClassifier
from tenskern.skeleton import Layout

HOSTILE = "a\x1b[2J\nb"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links, modes and odd names")


@pytest.fixture(scope="module")
def clips():
    pose = np.array([[0, 0, 0], [-0.5, -0.1, 0], [0.5, -0.1, 0]])
    return pose + 0.1 * np.random.default_rng(0).normal(size=(4, 12, 3, 3)).cumsum(axis=1)


@pytest.fixture(scope="module")
def model(clips):
    layout = Layout(["0", "1", "2"], [(0, 1), (0, 2)], 0)
    return ActionClassifier(layout).fit(clips, ["wave", "bow"] * 2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, clips, model):
    monkeypatch.chdir(tmp_path)
    for i, clip in enumerate(clips):
        (tmp_path / f"clips/{i % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"clips/{i % 2}/{i}.npy", clip)
    (tmp_path / "labels.csv").write_text("name,label\n0,a\n1,b\n2,a\n3,b\n")
    np.savez("mine.npz", header=np.arange(3))
    model.save("m")
    model.save("other")
    return tmp_path


def refused(folder, capsys, command):
    before = {x: x.read_bytes() for x in folder.rglob("*") if x.is_file()}
    assert main(command.split(" ")) == 1
    assert {x: x.read_bytes() for x in folder.rglob("*") if x.is_file()} == before
    return capsys.readouterr().err


@pytest.mark.parametrize("output", ["labels.csv", "other", "mine.npz"])
@pytest.mark.parametrize("command", ["predict m clips", "detect m clips", "fit clips"])
def test_an_existing_output_is_refused(folder, capsys, command, output):
    assert "--overwrite" in refused(folder, capsys, f"{command} -o {output}")


@pytest.mark.parametrize(
    "command",
    [
        "predict m clips -o m",
        "detect m clips -o clips/0/0.npy",
        "fit clips -o clips/1/1.npy",
        "fit clips/0 --test clips/1 -o clips/1/1.npy",
        "fit clips --labels labels.csv -o labels.csv",
        "train files clips --labels labels.csv -o labels.csv",
        "train files clips -o clips/0/2.npy",
    ],
)
def test_an_input_is_never_the_output(folder, capsys, command):
    if command.startswith("train"):
        pytest.importorskip("torch")
    assert "write to another" in refused(folder, capsys, f"{command} --overwrite")


def test_existing_pictures_are_refused_before_the_work(folder, capsys):
    pytest.importorskip("matplotlib")
    for name, command in [
        ("actions-skeletons", "demo"),
        ("utkinect-confusion", "evaluate utkinect nowhere"),
    ]:
        (folder / f"{name}.png").write_text("mine")
        assert "--overwrite" in refused(folder, capsys, f"{command} --figures .")


@posix
def test_overwriting_keeps_a_link_and_the_mode(folder, capsys, model):
    (folder / "link").symlink_to("labels.csv")
    (folder / "labels.csv").chmod(0o600)
    assert "--overwrite" in refused(folder, capsys, "predict m clips -o link")
    assert main(["predict", "m", "clips", "-o", "link", "--overwrite"]) == 0
    assert (folder / "link").is_symlink()
    assert (folder / "labels.csv").read_text().startswith("name,label,class")
    model.save("link")
    assert stat.S_IMODE((folder / "labels.csv").stat().st_mode) == 0o600


@posix
def test_names_are_spelt_out(folder, capsys, clips):
    (folder / f"{HOSTILE}.npy").write_bytes(b"damaged")
    error = refused(folder, capsys, f"predict m {HOSTILE}.npy --no-progress")
    assert r"a\x1b[2J\nb.npy" in error
    assert error.count("\n") == 1
    np.save(f"{HOSTILE}.npy", clips[0])
    assert main(["predict", "m", f"{HOSTILE}.npy"]) == 0
    assert main(["predict", "m", "clips", "-o", HOSTILE]) == 0
    with pytest.raises(SystemExit):
        main(["demo", HOSTILE])
    shown = capsys.readouterr()
    assert (shown.out.count(r"\x1b[2J"), shown.err.count(r"\x1b[2J")) == (2, 1)


@posix
def test_names_are_spelt_out_in_python_too(folder, model):
    readers = [x for x in datasets.__all__ if x.startswith(("load_", "open_", "read_"))]
    (folder / f"{HOSTILE}.npy").write_bytes(b"damaged")
    for read in [*map(vars(datasets).get, readers), ActionClassifier.load, StoredMatrix]:
        with pytest.raises((OSError, ValueError), match=r"a\\x1b\[2J\\nb\.npy"):
            read(f"{HOSTILE}.npy")
    with pytest.raises(OSError, match=r"a\\x1b\[2J\\nb"):
        model.save(f"{HOSTILE}/m")
    (folder / "clips" / f"{HOSTILE}.bvh").write_bytes(b"1 2 3")
    with pytest.warns(UserWarning, match=r"a\\x1b\[2J\\nb\.bvh"):
        datasets.read_sequences("clips")
