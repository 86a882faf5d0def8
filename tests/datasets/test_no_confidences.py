"""`min_confidence` for files that have none: the joints stay, and a warning says so."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from tenskern.datasets import load_pyskl, open_sequences, read_sequences
from tests.support import skeleton_files as files

X = np.random.default_rng(0).uniform(2, 9, (2, 25, 3))
FLORENCE = files.rows_text(files.florence_rows(np.random.default_rng(0)))
ANNOTATIONS = [{"frame_dir": "a", "label": 0, "keypoint": X[None]}]
WRITERS = {
    "wide.csv": lambda file: file.write_text("hip_x,hip_y\n1,2\n3,4\n"),
    "long.csv": lambda file: file.write_text("frame,joint,x,y\n0,hip,1,2\n0,knee,3,4\n"),
    "blank.csv": lambda file: file.write_text("hip_x,hip_y,hip_conf\n1,2,\n3,4,\n"),
    "a.npy": lambda file: np.save(file, X),
    "a.npz": lambda file: np.savez(file, X, X),
    "a.mat": lambda file: savemat(file, {"xyz": X}),
    "a.json": lambda file: file.write_text(json.dumps(X.tolist())),
    "a.pkl": lambda file: file.write_bytes(pickle.dumps(ANNOTATIONS)),
    "a.skeleton": lambda file: file.write_text(files.ntu_text([[(7, X[0])]])),
    "actionLabel.txt": lambda file: files.write_utkinect(file.parent, np.random.default_rng(0)),
    "joints_s01_e01.txt": lambda file: files.write_utkinect(file.parent, np.random.default_rng(0)),
    "Florence_dataset_WorldCoordinates.txt": lambda file: file.write_text(FLORENCE),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_without_confidences_warns(tmp_path, name):
    WRITERS[name](file := tmp_path / name)
    with pytest.warns(UserWarning, match=rf"min_confidence=0\.5 .* no effect on .*{name}") as given:
        found = read_sequences(file, min_confidence=0.5)
    assert len(given) == 1
    assert_array_equal(found.sequences[0], read_sequences(file).sequences[0])


@pytest.mark.parametrize("read", [read_sequences, open_sequences])
def test_one_warning_counts_only_the_files_without_any(tmp_path, read):
    (tmp_path / "a.csv").write_text("hip_x,hip_y,hip_conf\n1,2,0.9\n3,4,0.1\n")
    for name in "bcd":
        WRITERS["wide.csv"](tmp_path / f"{name}.csv")
    with pytest.warns(UserWarning, match=r"on \S*b\.csv.*likewise 2 more files") as given:
        found = read(tmp_path, min_confidence=0.5)
    assert len(given) == 1
    assert np.isnan(list(found.sequences)).sum(axis=(1, 2, 3)).tolist() == [2, 0, 0, 0]


def test_pyskl_names_the_clips_without_scores(tmp_path, rng):
    content = files.pyskl_content(rng)
    for clip in content["annotations"][1:]:
        del clip["keypoint_score"]
    (file := tmp_path / "a.pkl").write_bytes(pickle.dumps(content))
    with pytest.warns(UserWarning, match="no effect on 'S001C001P002R001A002' and 1 more of"):
        data = load_pyskl(file, min_confidence=0.5)
    assert [np.isnan(x).any() for x in data.sequences] == [True, False, False]
