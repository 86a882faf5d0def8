import json
import os

import numpy as np
import pytest
import tensorly as tl
from numpy.testing import assert_allclose

from tenskern import config_context, descriptors
from tenskern.cli import main
from tenskern.distributed import StoredMatrix
from tenskern.skeleton import COCO17, FLORENCE3D, NTU_RGBD, Layout, preprocess
from tests.support import skeleton_files as files
from tests.support.jobs import killed_while_writing, ragged, stamps


def describe(out, *arguments):
    return main(["describe", *map(str, arguments), "-o", str(out), "--no-progress"])


def read_back(out):
    stored = StoredMatrix(out)
    return stored.read(), stored.names, stored.settings


@pytest.fixture
def clips(tmp_path, rng):
    """A folder, and the two sequences in it."""
    (folder := tmp_path / "clips").mkdir()
    sequences = [rng.uniform(-0.4, 0.4, (frames, 15, 3)) for frames in (9, 1)]
    for name, x in zip("ab", sequences, strict=True):
        np.save(folder / f"{name}.npy", x)
    return folder, sequences


@pytest.mark.parametrize("name", ["sck", "sck+", "dck", "dck_plus"])
def test_the_settings_reproduce_the_descriptors(tmp_path, clips, name):
    folder, sequences = clips
    options = ["--descriptor", name, "--layout", "florence3d", "--align", "frame"]
    assert describe(tmp_path / "out", folder, *options, "--set", "pivot_range=-2,2") == 0
    rows, names, settings = read_back(tmp_path / "out")
    assert names == [str(folder / "a.npy"), str(folder / "b.npy")]
    assert settings["descriptor"] == name.replace("+", "_plus")
    assert settings["parameters"]["pivot_range"] == [-2, 2]
    assert settings["reading"] == {"key": None, "axes": None, "min_confidence": 0}
    assert "ridge" not in settings["parameters"]  # a job begun without these options resumes
    assert settings["parameters"].get("joints") in (None, [4, 5, 7, 8, 10, 11, 13, 14])
    assert Layout(**settings["layout"]) == FLORENCE3D
    prepared = preprocess(sequences, FLORENCE3D, **settings["preprocess"])
    again = getattr(descriptors, settings["descriptor"])(prepared, **settings["parameters"])
    assert_allclose(rows, again, atol=1e-12)


def test_defaults_on_every_backend(be, tmp_path, clips):
    tl.set_backend("numpy")
    options = ["--layout", "florence3d", "--backend", be.name, "--device", be.device]
    status = describe(tmp_path / "out.zarr", clips[0], *options, "--dtype", "float32")
    expected = descriptors.sck(preprocess(clips[1], FLORENCE3D))
    tl.set_backend(be.name)
    assert status == 0
    rows = read_back(tmp_path / "out.zarr")[0]
    assert rows.dtype == np.float32
    assert np.linalg.norm(rows - expected) < 2e-4 * np.linalg.norm(expected)


def test_without_a_layout_coordinates_are_taken_as_they_are(tmp_path, clips):
    out = clips[0] / "out.zarr"
    for _ in range(2):  # the second run must not read the first one's output
        assert describe(out, clips[0]) == 0
        assert_allclose(read_back(out)[0], descriptors.sck(clips[1]), atol=1e-12)


def test_a_layout_file_and_named_joints(tmp_path, capsys):
    layout = {"names": ["a", "b", "c"], "bones": [[0, 1], [1, 2]], "centre": 0}
    (tmp_path / "layout.json").write_text(json.dumps(layout))
    (tmp_path / "a.csv").write_text("0,0,300,0,300,400\n0,100,0,400,400,400\n")
    options = ["--layout", tmp_path / "layout.json", "--descriptor", "dck", "--joints", "c,1"]
    assert describe(tmp_path / "out.zarr", tmp_path / "a.csv", *options) == 0
    x = np.array([[[0, 0], [3, 0], [3, 4]], [[0, 1], [0, 4], [4, 4]]]) / 7
    assert_allclose(
        read_back(tmp_path / "out.zarr")[0], descriptors.dck([x], joints=[2, 1]), atol=1e-9
    )


def test_bodies(tmp_path, rng, capsys):
    bodies = rng.uniform(2, 3, (2, 3, 25, 3)) * np.array([2, 1])[:, None, None, None]
    frames = [[(5, bodies[1, t]), (6, bodies[0, t])] for t in range(3)]
    (tmp_path / "a.skeleton").write_text(files.ntu_text(frames))
    (tmp_path / "b.skeleton").write_text(files.ntu_text([[]]))
    each = descriptors.sck(preprocess(bodies, NTU_RGBD, scale="skeleton"))
    for choice, expected in (("main", each[0]), ("mean", each.mean(axis=0))):
        assert describe(tmp_path / "out.zarr", tmp_path, "--bodies", choice, "--overwrite") == 0
        assert_allclose(read_back(tmp_path / "out.zarr")[0], [expected], atol=1e-9)
        assert capsys.readouterr().err.startswith("tenskern: warning: left out")


@pytest.mark.parametrize(
    ("kind", "count", "joints", "side"),
    [
        ("msr", 1, 20, 21),
        ("utkinect", 10, 20, 21),
        ("florence", 3, 15, 21),
        ("openpose", 1, 25, 16),
        ("kinetics", 1, 18, 16),
    ],
)
def test_every_format(tmp_path, rng, kind, count, joints, side):
    people = {t: [rng.uniform(1, 600, (joints, 3))] for t in range(3)}
    if kind == "msr":
        np.savetxt(tmp_path / "a01_s01_e01_skeleton3D.txt", rng.uniform(size=(40, 4)))
    elif kind == "utkinect":
        files.write_utkinect(tmp_path, rng, ["s01_e01"])
    elif kind == "florence":
        np.savetxt(tmp_path / "Florence_dataset_WorldCoordinates.txt", files.florence_rows(rng))
    elif kind == "openpose":
        files.write_openpose(tmp_path, people)
    else:
        (tmp_path / "a.json").write_text(files.kinetics_text(people))
    for inputs in (sorted(tmp_path.iterdir()), [tmp_path]):
        assert describe(tmp_path / "out.zarr", *inputs) == 0
        rows, names, _ = read_back(tmp_path / "out.zarr")
        assert rows.shape == (count, joints * side * (side + 1) * (side + 2) // 6)
        assert len(set(names)) == count
        assert (np.linalg.norm(rows, axis=1) > 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["absent.npy"], "absent.npy does not exist"),
        (["--set", "gama=1"], "--set takes NAME=VALUE with one of gamma"),
        (["--set", "gamma=high"], "gamma must be a number"),
        (["--set", "weighted=no"], "takes true or false"),
        (["--layout", "kinect"], "--layout takes msr-action3d"),
        (["--layout", "ntu"], "a.npy has 15 joints, but the layout has 25"),
        (["--centre", "frame"], "--centre frame needs --layout"),
        (["--joints", "1,2"], "--joints is for dck"),
        (["--descriptor", "dck", "--joints", "hand"], "--joints has no 'hand'"),
    ],
)
def test_a_failure_leaves_nothing(tmp_path, clips, capsys, options, message):
    assert describe(tmp_path / "out.zarr", clips[0], *options) == 1
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [clips[0]]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.thorough
def test_a_killed_command_resumes(tmp_path, capsys):
    sequences, out = ragged(8), tmp_path / "out.zarr"
    for i, x in enumerate(sequences):
        np.save(tmp_path / f"{i}.npy", x)
    code = f"""
import tenskern.cli
tenskern.set_config(working_memory=800_000, compiled=False)
tenskern.cli.main(["describe", {str(tmp_path)!r}, "-o", {str(out)!r}])
"""
    killed_while_writing(code, files=3)
    before = stamps(tmp_path)
    assert (len(before), out.exists()) == (2, False)
    assert describe(out, tmp_path, "--set", "gamma=0.5") == 1
    assert "was begun with gamma=0.36, not 0.5" in capsys.readouterr().err
    np.save(tmp_path / "7.npy", -sequences[7])
    assert describe(out, tmp_path) == 1
    assert "was begun with other inputs" in capsys.readouterr().err
    np.save(tmp_path / "7.npy", sequences[7])
    assert describe(out, tmp_path) == 0
    assert before.items() < stamps(out).items()
    assert_allclose(read_back(out)[0], descriptors.sck(sequences), atol=1e-9)
    assert describe(out, tmp_path, "--scale", "extent") == 1
    assert "computed with scale=None, not 'extent'; overwrite" in capsys.readouterr().err


def test_chunks_do_not_repeat_a_warning(tmp_path, capsys):
    np.savez(tmp_path / "a.npz", *(10 * x for x in ragged(3)))
    with config_context(working_memory=100_000):
        assert describe(tmp_path / "out.zarr", tmp_path) == 0
    assert StoredMatrix(tmp_path / "out.zarr").chunks[0] == 1
    assert capsys.readouterr().err.count("far outside") == 1


@pytest.mark.parametrize(
    ("out", "message"),
    [("out.npz", "name it"), ("clips", "is no stored matrix"), ("no/a", "cannot")],
)
def test_bad_outputs(tmp_path, clips, capsys, out, message):
    assert describe(tmp_path / out, clips[0]) == 1
    assert message in capsys.readouterr().err


def test_a_layout_file_is_neither_described_nor_replaced(tmp_path, clips, capsys):
    text = json.dumps({"names": FLORENCE3D.names, "bones": FLORENCE3D.bones, "centre": 2})
    (layout := clips[0] / "layout.json").write_text(text)
    assert describe(tmp_path / "out.zarr", clips[0], "--layout", layout) == 0
    assert len(read_back(tmp_path / "out.zarr")[1]) == 2
    assert describe(layout, clips[0] / "a.npy", "--layout", layout) == 1
    assert "is no stored matrix" in capsys.readouterr().err
    assert layout.read_text() == text


def test_a_layout_that_a_table_suggests_is_used(tmp_path, rng):
    x = rng.uniform(100, 400, (3, 17, 2))
    names = [f"{joint}_{axis}" for joint in COCO17.names for axis in "xy"]
    (tmp_path / "a.csv").write_text(files.rows_text([names, *x.reshape(3, -1)], ","))
    assert describe(tmp_path / "out.zarr", tmp_path) == 0
    expected = descriptors.sck(preprocess([x / 100], COCO17))
    assert_allclose(read_back(tmp_path / "out.zarr")[0], expected, atol=1e-6)


def test_pixels_without_a_layout_are_refused(tmp_path, rng, capsys):
    np.save(tmp_path / "a.npy", rng.uniform(100, 400, (3, 16, 2)))
    assert describe(tmp_path / "out.zarr", tmp_path) == 1
    assert "give a layout" in capsys.readouterr().err
    assert not (tmp_path / "out.zarr").exists()


def test_whitening(tmp_path, clips):
    options = ["--method", "whiten", "--ridge", 0.01, "--set", "centre=true"]
    assert describe(tmp_path / "out.zarr", clips[0] / "a.npy", *options) == 0
    rows, _, settings = read_back(tmp_path / "out.zarr")
    expected = descriptors.sck(clips[1][:1], method="whiten", ridge=0.01, centre=True)
    assert_allclose(rows, expected, atol=1e-9)
    assert settings["parameters"]["ridge"] == 0.01
