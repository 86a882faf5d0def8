"""TensorClassifier: beside aeon's MiniRocket, and on many tensors."""

import os
import tracemalloc
from pathlib import Path

import numpy as np

from . import Skip, common

# For each set, the shape of the generated tensors that stand in for it, and its mode of time.
SETS = {
    "covid": ((438, 6, 11), 1),
    "indian_pines": ((388, 5, 5, 200), 2),
    "basic_motions": ((80, 6, 100), 1),
    "japanese_vowels": ((270, 12, 16), 1),
    "scp1": ((300, 6, 112), 1),
    "hand_movement": ((234, 10, 100), 1),
    "msr_action3d": ((557, 24, 20, 3), 0),
    "orl_faces": ((400, 28, 23), 1),
}


def classifier(**options):
    from tenskern import learn

    common.activate("numpy-cpu")
    if not hasattr(learn, "TensorClassifier"):
        raise Skip("there is no TensorClassifier at this commit")
    return learn.TensorClassifier(**options)


def walks(count, shape, mode):
    """Random walks along a mode, which drift by their class, and the classes."""
    rng, y = np.random.default_rng(0), np.arange(count) % 4
    steps = rng.standard_normal((count, *shape), dtype="float32")
    steps += 0.3 * rng.standard_normal((4, *shape), dtype="float32")[y]
    return steps.cumsum(axis=mode + 1), y


class FitAndPredict:
    """The first fold of a set in TENSKERN_DATA/tensors, or generated tensors of its shape."""

    params = [list(SETS) if common.SCALE >= 1 else ["japanese_vowels"]]
    param_names = ["data"]
    timeout = 600
    number, repeat, rounds, warmup_time = 1, 3, 1, 0

    def setup(self, name):
        (count, *shape), self.mode = SETS[name]
        file = Path(os.environ.get("TENSKERN_DATA", ""), "tensors", f"{name}.npz")
        if file.is_file() and common.SCALE >= 1:
            with np.load(file) as data:
                self.X, self.y, self.test = data["X"], data["y"], data["fold"] == 0
        else:
            self.X, self.y = walks(common.scaled(count, 20), shape, self.mode)
            self.test = np.arange(len(self.y)) % 5 == 0
        self.model = classifier()
        self.run(self.model, self.X)

    def run(self, model, X):
        return model.fit(X[~self.test], self.y[~self.test]).predict(X[self.test])

    def time_fit_and_predict(self, name):
        self.run(self.model, self.X)


class BesideMiniRocket(FitAndPredict):
    """The same, with MiniRocket at its better thread setting. It needs aeon."""

    time_fit_and_predict = None

    def setup(self, name):
        try:
            from aeon.classification.convolution_based import MiniRocketClassifier
        except ImportError as error:
            raise Skip("aeon is not installed") from error
        super().setup(name)
        self.rival = MiniRocketClassifier

    def track_speedup(self, name):
        series = np.moveaxis(self.X, self.mode + 1, -1).astype("float32")
        series = series.reshape(len(series), -1, series.shape[-1])
        rivals = [self.rival(random_state=0, n_jobs=jobs) for jobs in {1, common.cores()}]
        theirs = min(common.best_seconds(lambda x=x: self.run(x, series), 2) for x in rivals)
        return theirs / common.seconds(lambda: self.run(self.model, self.X), 3)

    track_speedup.unit = "times"


class ManyTensors:
    """Fits on 5,000 and 50,000 signals of 4 x 16, and on a million tensors of 4 x 4."""

    timeout = 1800

    def setup(self):
        self.model = classifier(max_pivots=None if common.SCALE >= 1 else 32)
        self.X, self.y = walks(common.scaled(50_000), (4, 16), 1)
        self.fit(20)

    def fit(self, count):
        self.model.fit(self.X[:count], self.y[:count])

    def track_growth(self):
        """The time of ten times the tensors."""
        count = len(self.y)
        many, few = (common.seconds(lambda n=n: self.fit(n)) for n in (count, count // 10))
        return many / few

    track_growth.unit = "times"

    def track_working_memory(self):
        tracemalloc.start()
        self.fit(len(self.y))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6

    track_working_memory.unit = "MB"

    def track_a_million(self):
        """With 256 pivots."""
        X, y = walks(common.scaled(1_000_000), (4, 4), 1)
        model = classifier(max_pivots=common.scaled(256, 32))
        return common.seconds(lambda: model.fit(X, y))

    track_a_million.unit = "seconds"
