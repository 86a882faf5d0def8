"""What the loaders and readers of the first release returned still opens from a pickle."""

import json
import pickle
from pathlib import Path

from tenskern.datasets import protocol_splits


def test_pickled_data_sets(tmp_path):
    (tmp_path / "clip").mkdir()
    (tmp_path / "a.csv").write_text("hip_x,hip_y\n1,2\n3,4\n")
    frame = {"people": [{"pose_keypoints_2d": [5, 6, 1]}]}
    (tmp_path / "clip/c_0_keypoints.json").write_text(json.dumps(frame))
    stored = Path(__file__).with_name("datasets_v1.pickle").read_bytes().replace(b"\r\n", b"\n")
    # Protocol 0 is text, so the folder of the opened files can be put in.
    stored = stored.replace(b"FOLDER", tmp_path.as_posix().encode())
    opened, read, actions, images = pickle.loads(stored.replace(b"PosixPath", b"Path"))
    assert [x.tolist() for x in opened.sequences] == [[[[1, 2]], [[3, 4]]], [[[[5, 6]]]]]
    assert (read.names, len(images), actions.splits) == (["a.csv"], 1, None)
    assert [x.tolist() for x in protocol_splits(actions)[0]] == [[0], [1]]
