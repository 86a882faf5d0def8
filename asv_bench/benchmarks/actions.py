"""SCK+, DCK, DCK+ and ActionClassifier."""

from itertools import combinations_with_replacement

import numpy as np

from tenskern import descriptors
from tenskern.datasets import make_actions

from . import common, inputs, plain

LIMBS = [7, 8, 11, 12, 13, 14, 17, 18]
CALLS = {
    "sck": descriptors.sck,
    "sck_plus": descriptors.sck_plus,
    "dck": lambda x: descriptors.dck(x, joints=LIMBS),
    "dck_plus": lambda x: descriptors.dck_plus(x, joints=LIMBS),
}


def plain_sck_plus(sequence):
    """Lists every frame of every window."""
    frames, positions = [], []
    for rank, length in enumerate(range(6, min(len(sequence), 24) + 1, 2)):
        count = len(sequence) - length + 1
        start, offset = np.indices((count, length)).reshape(2, -1)
        where = start / (count - 1) if count > 1 else start + 0.5
        frames.append(start + offset)
        positions.append([offset / (length - 1), where, np.full(len(start), rank / 9)])
    clocks = zip(np.hstack(positions), (5, 5, 3), strict=True)
    time = np.hstack([plain.gaussians(x, np.linspace(0, 1, z), 0.5) for x, z in clocks]) / 6**0.5
    blocks = []
    for track in sequence[np.concatenate(frames)].swapaxes(0, 1):
        place = plain.gaussians(track, np.linspace(-1, 1, 5), 0.6).reshape(len(track), -1)
        blocks.append(plain.pool(np.c_[place / 2**0.5, time], 0.36))
    return np.concatenate(blocks)


def plain_dck(sequence):
    """One exponential for each pair of frames and each pivot."""
    times = np.linspace(0, 1, len(sequence))
    clock = plain.gaussians(times, np.linspace(0, 1, 6), 0.3)
    weights = np.exp(-8 * np.subtract.outer(times, times) ** 2)
    np.fill_diagonal(weights, 0)
    weights /= weights.sum()
    blocks, lower = [], np.tri(6, k=-1, dtype=bool)
    for i, k in combinations_with_replacement(LIMBS, 2):
        moves = plain.gaussians(sequence[:, i, None] - sequence[:, k], np.linspace(-1, 1, 5), 0.3)
        slices = np.moveaxis(moves.reshape(*weights.shape, -1), 2, 0) * weights
        tensor = 2**0.5 * plain.tepn(clock.T @ slices @ clock, 0.85)
        blocks.append(tensor[:, lower] if i == k else tensor)
    return np.concatenate(blocks, axis=None)


class Descriptors(common.Operator):
    """Sequences of MSR-Action3D's size: 557 on a GPU, and 20 on a CPU."""

    params = [common.TARGETS, ["float64"], ["sck_plus", "dck", "dck_plus"]]
    param_names = ["target", "dtype", "descriptor"]

    def prepare(self, name):
        sequences = [self.array(x) for x in inputs.msr_sized(557 if self.device == "cuda" else 20)]
        return lambda: CALLS[name](sequences)


class AgainstPlain(common.Comparison):
    """The library describes 140 sequences; the plain time is scaled up from a sample of them."""

    params = [["sck_plus", "dck"]]
    param_names = ["descriptor"]

    def prepare(self, name):
        sequences = inputs.msr_sized()[::4]
        self.sample = sequences[:: 70 if name == "sck_plus" else 14]
        self.factor = sum(map(len, sequences)) / sum(map(len, self.sample))
        self.fast, one = CALLS[name], plain_sck_plus if name == "sck_plus" else plain_dck
        return lambda: np.array([one(x) for x in self.sample]), lambda: self.fast(sequences)

    def track_baseline_seconds(self, name):
        return self.factor * super().track_baseline_seconds()

    track_baseline_seconds.unit = "seconds"

    def track_speedup(self, name):
        return self.track_baseline_seconds(name) / common.seconds(self.call, 2)

    track_speedup.unit = "times"

    def track_error(self, name):
        expected = self.baseline()
        errors = np.linalg.norm(self.fast(self.sample) - expected, axis=1)
        return float(np.max(errors / np.linalg.norm(expected, axis=1)))

    track_error.unit = "relative"


class LongSequence(common.Operator):
    """One sequence of 1,000 frames, beside one of 100."""

    params = [["numpy-cpu"], ["float64"], list(CALLS)]
    param_names = ["target", "dtype", "descriptor"]

    def prepare(self, name):
        self.short, long = (
            [0.5 * (x - x[:, 6:7])]
            for frames in (100, 1000)
            for x in make_actions(n_subjects=1, n_repeats=1, frames=(frames, frames)).sequences[:1]
        )
        return lambda: CALLS[name](long)

    def track_growth(self, target, dtype, name):
        return common.seconds(self.call, 2) / common.seconds(lambda: CALLS[name](self.short), 3)

    track_growth.unit = "times"


class Classifier:
    """Fitting 120 generated sequences, and labelling as many."""

    timeout = 600
    number, repeat, rounds, warmup_time = 1, (1, 3, 10.0), 1, 0

    def setup(self):
        from tenskern.learn import ActionClassifier

        self.data = make_actions(n_subjects=5)
        self.model = ActionClassifier(self.data.layout)

    def time_fit_and_predict(self):
        data = self.data
        self.model.fit(data.sequences, data.labels, data.subjects).predict(data.sequences)
