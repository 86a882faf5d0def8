"""Reading ten times the data takes about ten times the time and the memory."""

import json
import pickle
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from scipy.io import savemat

from tenskern.datasets import read_sequences

from .common import scaled

JOINTS = 17
FRAMES = 10 * scaled(200), 100 * scaled(200)


def write_table(file, header, rows):
    np.savetxt(file, rows, fmt="%.6g", delimiter=",", header=",".join(header), comments="")


def wide(file, x):
    names = [f"kp{j}_{entry}" for j in range(JOINTS) for entry in ("x", "y", "conf")]
    places = np.indices(x.shape[:2]).reshape(2, -1).T
    write_table(file, ["frame", "track_id", *names], np.c_[places, x.reshape(len(places), -1)])


def long(file, x):
    places = np.indices(x.shape[:3]).reshape(3, -1).T
    header = ["frame", "person", "keypoint", "x", "y", "conf"]
    write_table(file, header, np.c_[places, x.reshape(-1, 3)])


def clips(file, x):
    names = [f"{entry}{j}" for j in range(JOINTS) for entry in "xyc"]
    rows = x.reshape(-1, 3 * JOINTS)
    write_table(file, ["video", *names], np.c_[np.arange(len(rows)) // 20, rows])


def coco(file, x):
    entries = [
        {"image_id": f"{t}.jpg", "keypoints": x[t, body].ravel().tolist()}
        for t, body in np.ndindex(x.shape[:2])
    ]
    file.write_text(json.dumps(entries))


def pyskl(file, x):
    parts = x.reshape(-1, 2, 10, JOINTS, 3)
    annotations = [
        {"frame_dir": str(i), "label": 0, "keypoint": y[..., :2], "keypoint_score": y[..., 2]}
        for i, y in enumerate(parts)
    ]
    file.write_bytes(pickle.dumps({"annotations": annotations}))


WRITERS = {
    "wide.csv": wide,
    "long.csv": long,
    "clips.csv": clips,
    "coco.json": coco,
    "array.json": lambda file, x: file.write_text(json.dumps(x[:, 0, :, :2].tolist())),
    "array.npz": lambda file, x: np.savez_compressed(file, x[:, 0, :, :2]),
    "array.mat": lambda file, x: savemat(file, {"x": x[:, 0, :, :2]}, do_compression=True),
    "pyskl.pkl": pyskl,
}


class Growth:
    """The cost of 20,000 frames of two people, over that of 2,000."""

    params = list(WRITERS)
    param_names = ["file"]
    timeout = 300

    def setup(self, name):
        self.folder = tempfile.TemporaryDirectory()
        self.files = [Path(self.folder.name, f"{frames}_{name}") for frames in FRAMES]
        for file, frames in zip(self.files, FRAMES, strict=True):
            x = np.random.default_rng(0).uniform(0.1, 1, (frames, 2, JOINTS, 3)) * (640, 480, 1)
            WRITERS[name](file, x.round(3))
        read_sequences(self.files[0])

    def teardown(self, name):
        self.folder.cleanup()

    def track_time(self, name):
        small, large = (min(self._seconds(file) for _ in range(3)) for file in self.files)
        return large / small

    def track_memory(self, name):
        small, large = map(self._peak, self.files)
        return large / small

    def time_large_file(self, name):
        read_sequences(self.files[1])

    track_time.unit = track_memory.unit = "times"

    def _seconds(self, file):
        start = time.process_time()
        read_sequences(file)
        return time.process_time() - start

    def _peak(self, file):
        tracemalloc.start()
        try:
            read_sequences(file)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
