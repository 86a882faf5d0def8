"""Reading skeleton files, and preprocessing."""

import tempfile
from pathlib import Path

import numpy as np

from tenskern.datasets import make_actions, read_ntu
from tenskern.skeleton import preprocess

from .common import Comparison


def plain_read_ntu(path):
    """Line by line, with no checks, following bodies by id."""
    with open(path) as file:
        frames, bodies = int(next(file)), {}
        for frame in range(frames):
            for _ in range(int(next(file))):
                body = next(file).split()[0]
                if body not in bodies:
                    bodies[body] = np.full((frames, 25, 3), np.nan)
                joints = range(int(next(file)))
                bodies[body][frame] = [[float(x) for x in next(file).split()[:3]] for _ in joints]
    return np.stack(sorted(bodies.values(), key=lambda x: -np.nanvar(x, axis=0).sum()))


class ReadNtu(Comparison):
    """Fifty reads of a file of 100 frames and two bodies."""

    def prepare(self):
        rng, lines = np.random.default_rng(0), ["100"]
        for _ in range(100):
            lines.append("2")
            for body in (72057594037931101, 72057594037931102):
                lines += [f"{body} 0 1 1 1 1 0 0.02 -0.1 2", "25"]
                lines += [" ".join(f"{x:.7g}" for x in row) + " 2" for row in rng.random((25, 11))]
        self.folder = tempfile.TemporaryDirectory()
        path = Path(self.folder.name, "a.skeleton")
        path.write_text("\n".join(lines), newline="\r\n")
        return (
            lambda: [plain_read_ntu(path) for _ in range(50)],
            lambda: [read_ntu(path) for _ in range(50)],
        )

    def teardown(self):
        self.folder.cleanup()


class Preprocess:
    """240 sequences of 20 joints, with a share of the joints missing."""

    params = [0.0, 0.1]
    param_names = ["missing"]

    def setup(self, missing):
        self.data, rng = make_actions(), np.random.default_rng(0)
        for x in self.data.sequences:
            x[rng.random(x.shape[:2]) < missing] = np.nan

    def time_every_step(self, missing):
        preprocess(self.data.sequences, self.data.layout, align="frame", scale="skeleton")
