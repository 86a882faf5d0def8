import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tenskern.datasets import open_sequences, read_sequences
from tenskern.skeleton import NTU_RGBD
from tests.support import skeleton_files as files
from tests.support.memory import traced


def test_a_folder_of_ntu_files(tmp_path, rng, monkeypatch):
    poses = rng.uniform(1, 2, (4, 2, 25, 3))
    for name, frames in zip("abde", poses, strict=True):
        (tmp_path / f"{name}.skeleton").write_text(files.ntu_text([[(7, x)] for x in frames]))
    (tmp_path / "c.skeleton").write_text(files.ntu_text([[]]))
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match="left out c.skeleton"):
        found = open_sequences(".")
    monkeypatch.chdir(tmp_path.parent)
    assert (found.layout, found.names[2], len(found)) == (NTU_RGBD, "d.skeleton", 4)
    assert_array_equal(list(found.sequences), poses[:, None])
    for key in (slice(1, None, 2), [1, -1], np.array([False, True, False, True])):
        assert_array_equal(
            list(pickle.loads(pickle.dumps(found.sequences[key]))), poses[1::2, None]
        )

    (tmp_path / "b.skeleton").write_text(files.ntu_text([[(7, poses[0, 0])]]))
    with pytest.raises(ValueError, match="b.skeleton has changed"):
        found.sequences[1]


@pytest.mark.parametrize("kind", ["tables", "archives", "openpose", "utkinect"])
def test_it_equals_reading(tmp_path, rng, kind):
    if kind == "tables":  # the second takes the first one's order of joints
        (tmp_path / "a.csv").write_text("hip_x,hip_y,knee_x,knee_y\n1,2,3,4\n")
        (tmp_path / "b.csv").write_text("knee_x,knee_y,hip_x,hip_y\n7,8,5,6\n")
    for name in "ab" * (kind == "archives"):
        np.savez(tmp_path / name, *rng.normal(size=(3, 5, 4, 3)))
    for name in "ab" * (kind == "openpose"):
        files.write_openpose(tmp_path, {t: [rng.uniform(1, 9, (25, 3))] for t in range(3)}, name)
    if kind == "utkinect":
        files.write_utkinect(tmp_path, rng)
    opened, read = open_sequences(tmp_path), read_sequences(tmp_path)
    assert (opened.names, opened.layout) == (read.names, read.layout)
    for i in reversed(range(len(read))):
        alone = pickle.loads(pickle.dumps(opened.sequences[i : i + 1]))
        assert_array_equal(alone[0], read.sequences[i])


def test_the_sequences_are_not_kept(tmp_path):
    for i in range(40):
        np.save(tmp_path / f"{i}.npy", x := np.ones((200, 25, 3)))
    frames, peak = traced(lambda: sum(map(len, open_sequences(tmp_path).sequences)))
    assert frames == 8000
    assert peak < 10 * x.nbytes


def test_bad_files_fail_when_they_are_opened(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 4, 3)))
    for content, message in [
        (np.ones((3, 5, 3)), "b.npy has 5 joints in 3-D, but"),
        (np.zeros((3, 4, 3)), "b.npy has no frame with a body"),
    ]:
        np.save(tmp_path / "b.npy", content)
        with pytest.raises(ValueError, match=message):
            open_sequences(tmp_path)
    with pytest.raises(ValueError, match="paths is empty"):
        open_sequences([])
    with pytest.raises(TypeError, match="names of files"):
        open_sequences([np.ones(3)])
