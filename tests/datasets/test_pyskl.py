import datetime
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tenskern.datasets import load_pyskl, protocol_names, protocol_splits, read_sequences
from tenskern.skeleton import COCO17, NTU_RGBD
from tests.support.skeleton_files import pyskl_content


def saved(tmp_path, content, protocol=4):
    (file := tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    return file


@pytest.mark.parametrize("protocol", [0, 2, 3, 4, 5])
def test_annotations(tmp_path, rng, protocol):
    content = pyskl_content(rng)
    first, second, _ = content["annotations"]
    first["keypoint_score"][:] = 0
    second["label"], second["keypoint"] = np.int64(1), np.asfortranarray(second["keypoint"])
    with pytest.warns(UserWarning, match="left out 'S001C001P001R001A001'"):
        data = load_pyskl(saved(tmp_path, content, protocol), min_confidence=0.25)
    assert (data.labels.tolist(), data.subjects.tolist(), data.layout) == ([1, 2], [2, 3], COCO17)
    scores = second["keypoint_score"]
    expected = np.where(scores[..., None] > 0.25, second["keypoint"], np.nan).astype(np.float32)
    assert_array_equal(data.sequences[0], expected, strict=True)
    assert_array_equal(data.confidences[0], scores)
    assert {k: x.tolist() for k, x in data.splits.items()} == {"xsub_train": [1], "xsub_val": [0]}
    assert protocol_names(data)[0] == "xsub"
    assert np.ravel(protocol_splits(data)).tolist() == [1, 0]


def test_three_dimensions_as_numpy_1_wrote_them(tmp_path, rng):
    poses = rng.uniform(1, 2, (2, 3, 25, 3)).astype(">f4")
    poses[1, 0] = 0
    content = {"annotations": [{"frame_dir": "a", "label": 0, "keypoint": poses}]}
    file = saved(tmp_path, content, 2)
    file.write_bytes(file.read_bytes().replace(b"numpy._core", b"numpy.core"))
    for found in (load_pyskl(file), read_sequences(file)):
        assert found.layout == NTU_RGBD
        assert_array_equal(found.sequences, [np.where(poses == 0, np.nan, poses)])


class Marker:
    """Unpickling it makes a file."""

    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"more": Marker()}, r"holds _?io\.open, which is never built"),
        ({"more": datetime.date(2020, 1, 1)}, r"holds datetime\.date"),
        ({"more": np.array([None])}, "holds an array of dtype 'O8'"),
        ({"keypoint": ...}, r"annotations\[1\] has no 'keypoint'"),
        ({"keypoint": np.ones((2, 17, 2))}, r"keypoint must be .* got \(2, 17, 2\)"),
        ({"keypoint": np.full((2, 2, 17, 2), 1e300)}, "out of range"),
        ({"keypoint_score": np.ones(3)}, "keypoint_score must be"),
        ({"total_frames": 9}, "unlike total_frames"),
        ({"label": "wave"}, "no whole number under 'label'"),
        ({"frame_dir": "S001C001P001R001A001"}, "is repeated"),
    ],
)
def test_refusals(tmp_path, rng, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    content = pyskl_content(rng)
    entry = content["annotations"][1] | change
    content["annotations"][1] = {key: x for key, x in entry.items() if x is not ...}
    with pytest.raises(ValueError, match=rf"a\.pkl.*{message}"):
        load_pyskl(saved(tmp_path, content))
    assert not (tmp_path / "ran").exists()
