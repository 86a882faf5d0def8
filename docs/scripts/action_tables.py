"""Print Tables I-III of Koniusz, Wang and Cherian beside tenskern's figures, as Markdown.

    python docs/scripts/action_tables.py DATA [--cache FOLDER]

DATA holds the folders florence3d, utkinect and msr_action3d. "Tuned" takes, in each split, the
settings of GRIDS that do best when the training subjects are left out one at a time.
"""

import argparse
import hashlib
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tenskern.cli._benchmarks import BENCHMARKS
from tenskern.cli._svm import descriptor_gram, svm_accuracy
from tenskern.datasets import protocol_splits

ROWS = [("sck",), ("dck",), ("sck", "dck"), ("sck+",), ("dck+",), ("sck+", "dck+")]
# (data set, protocol): the paper's table, and its accuracy for each of ROWS.
PAPER = {
    ("florence3d", "ten-splits"): ("I", [92.98, 92.77, 95.23, 96.50, 96.41, 97.45]),
    ("utkinect", "ten-splits"): ("II", [96.08, 97.5, 98.2, 98.50, 98.12, 99.2]),
    ("msr-action3d", "odd-even"): ("III", [90.72, 86.30, 91.45, 97.50, 90.03, 98.10]),
    ("msr-action3d", "action-sets"): ("III", [93.52, 91.71, 93.96, 98.12, 94.28, 98.62]),
}
_SHORT = {"window_lengths": (2, 4, 6)}
_FINE = {"bandwidth": 0.2, "pivot_range": (-0.6, 0.6)}
GRIDS = {
    "sck": [
        {"bandwidth": 0.4, "time_weight": 0.125},
        {"time_weight": 0.15},
        {"bandwidth": 0.4, "gamma": 0.45},
        {},
    ],
    "sck+": [
        {**_SHORT, "bandwidth": 0.4, "time_weight": (0.02, 0.1, 0.005)},
        {**_SHORT, "time_weight": (0.1, 0.4, 0.01)},
        {**_SHORT, "bandwidth": 0.4, "time_weight": (0.1, 0.4, 0.01), "gamma": 0.45},
        {},
    ],
    "dck": [{}, {"gamma": 0.5}, {**_FINE, "gamma": 0.65}, {"gamma": 0.36, "bandwidth": 0.6}],
    "dck+": [
        {},
        {"window_length": 2, "gamma": 0.5},
        {**_FINE, "window_length": 3, "gamma": 0.6},
        {"window_length": 8, "gamma": 0.5, "bandwidth": 0.15, "pivot_range": (-0.4, 0.4)},
    ],
}


class Experiment:
    """One data set, whose results are kept in a folder so that a run can be resumed."""

    def __init__(self, name, root, folder):
        self.name, self.folder, self.benchmark = name, folder, BENCHMARKS[name]
        self.data = self.benchmark.load(root / name.replace("-", "_"), progress=False)

    def kept(self, key, compute):
        file = self.folder / f"{hashlib.sha256(repr((self.name, key)).encode()).hexdigest()}.npy"
        if not file.exists():
            np.save(self.folder / "draft.npy", compute())
            (self.folder / "draft.npy").replace(file)
        return np.load(file)

    def gram(self, name, options):
        align = self.benchmark.align
        return self.kept(
            (name, options), lambda: descriptor_gram(self.data, name, align=align, **options)
        )

    def chosen(self, name, train):
        """The settings that label most training sequences right; the earlier ones win a tie."""

        def right(options):
            gram, subjects = self.gram(name, options), self.data.subjects[train]
            folds = [(train[subjects != s], train[subjects == s]) for s in np.unique(subjects)]
            return round(
                sum(len(b) * svm_accuracy([gram], self.data.labels, a, b) for a, b in folds)
            )

        return max(
            GRIDS[name], key=lambda x: self.kept((name, x, train.tolist()), lambda: right(x))
        )

    def accuracy(self, names, splits, settings):
        """The mean over the splits, with ``settings(name, train)`` as each descriptor's options."""
        scores = []
        for train, test in splits:
            scores.append(
                self.scored([(name, settings(name, train)) for name in names], train, test)
            )
        return np.mean(scores)

    def scored(self, descriptors, train, test):
        def compute():
            return svm_accuracy([self.gram(*x) for x in descriptors], self.data.labels, train, test)

        return self.kept((descriptors, train.tolist(), test.tolist()), compute)

    def table(self, protocol, published):
        splits = protocol_splits(self.data, protocol)
        yield "| | paper | defaults | tuned |"
        yield "|---|---|---|---|"
        for names, paper in zip(ROWS, published, strict=True):
            plain = self.accuracy(names, splits, lambda name, train: {})
            tuned = self.accuracy(names, splits, self.chosen)
            title = " with ".join(names).upper().replace("WITH", "with")
            yield f"| {title} | {paper:.2f} | {100 * plain:.2f} | {100 * tuned:.2f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, help="keep results here; empty it when code changes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.cache or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        experiment = cache(lambda name: Experiment(name, options.data, folder))
        for (name, protocol), (number, published) in PAPER.items():
            print(f"**Table {number}: {BENCHMARKS[name].title}, {protocol}**\n")
            print(*experiment(name).table(protocol, published), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
