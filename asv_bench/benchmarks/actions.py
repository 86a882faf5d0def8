"""Long sequences, and ActionClassifier."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tenskern import descriptors
from tenskern.datasets import load_msr_action3d, make_actions

from . import common
from .inputs import LIMBS, msr_folder

CALLS = {
    "sck": descriptors.sck,
    "sck_plus": descriptors.sck_plus,
    "dck": lambda x: descriptors.dck(x, joints=LIMBS),
    "dck_plus": lambda x: descriptors.dck_plus(x, joints=LIMBS),
}


class LongSequence(common.Operator):
    """One sequence of 1,000 frames, beside one of 100."""

    params = [["numpy-cpu"], ["float64"], list(CALLS)]
    param_names = ["target", "dtype", "descriptor"]

    def prepare(self, name):
        self.short, long = (
            [0.5 * (x - x[:, 6:7])]
            for frames in (common.scaled(100, 10), common.scaled(1000, 100))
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

        common.activate("numpy-cpu")
        self.data = make_actions(n_subjects=common.scaled(5), n_repeats=common.scaled(3, 1))
        self.model = ActionClassifier(self.data.layout)

    def time_fit_and_predict(self):
        data = self.data
        self.model.fit(data.sequences, data.labels, data.subjects).predict(data.sequences)


class Fitting:
    """Fitting generated clips; 5,000 are more than the classifier keeps as pivots."""

    params, param_names = [320, 5000], ["clips"]
    timeout = 600
    number, repeat, rounds, warmup_time = 1, (1, 3, 10.0), 1, 0

    def setup(self, clips):
        from tenskern.learn import ActionClassifier

        common.activate("numpy-cpu")
        subjects, repeats = {320: (10, 4), 5000: (25, 25)}[clips]
        data = make_actions(n_subjects=common.scaled(subjects), n_repeats=common.scaled(repeats, 1))
        self.arguments = data.sequences, data.labels, data.subjects
        few = slice(None, None, len(data.labels) // 16 + 1)  # of several classes, to warm up
        self.model = ActionClassifier(data.layout).fit(data.sequences[few], data.labels[few])

    def time_fit(self, clips):
        self.model.fit(*self.arguments)


class Shipped:
    """A classifier of MSR-Action3D's 284 training sequences, or of as many generated ones."""

    timeout = 600

    def setup(self):
        from tenskern.learn import ActionClassifier

        common.activate("numpy-cpu")
        folder = msr_folder()
        data = load_msr_action3d(folder) if folder else make_actions(n_repeats=7, frames=(20, 60))
        train = np.flatnonzero(data.subjects % 2)[:284]
        train = np.random.default_rng(0).permutation(train)[: common.scaled(284, 20)]
        clips = [data.sequences[i] for i in train]
        self.model = ActionClassifier(data.layout).fit(clips, data.labels[train])
        self.clips = [data.sequences[i] for i in np.flatnonzero(data.subjects % 2 == 0)[::12]]

    def track_file_size(self):
        with TemporaryDirectory() as folder:
            self.model.save(file := Path(folder, "model"))
            return file.stat().st_size / 1e6

    track_file_size.unit = "MB"

    def time_saving(self):
        with TemporaryDirectory() as folder:
            self.model.save(Path(folder, "model"))

    def track_one_prediction(self):
        times = [common.seconds(lambda x=x: self.model.predict([x]), 2) for x in self.clips]
        return 1e3 * np.median(times)

    track_one_prediction.unit = "ms"

    def track_stream(self):
        """Thirty frames a second are real time."""
        take = np.concatenate(self.clips)[: common.scaled(900, 30)]
        return len(take) / common.seconds(lambda: self.model.detect(take), 2)

    track_stream.unit = "frames a second"


class Takes:
    """An hour at 30 frames a second, and a model that was fitted to marked takes."""

    timeout = 600
    number, repeat, rounds, warmup_time = 1, (1, 3, 10.0), 1, 0

    def setup(self):
        from tenskern.learn import ActionClassifier

        common.activate("numpy-cpu")
        data = make_actions(n_subjects=common.scaled(5), n_repeats=1, frames=(20, 60))
        take, stops = np.concatenate(data.sequences), np.cumsum([len(x) for x in data.sequences])
        spans = list(zip([0, *stops[:-1]], stops, data.labels, strict=True))
        self.model = ActionClassifier(data.layout).fit_recordings([take], [spans])
        self.take = np.resize(take, (common.scaled(108_000), *take.shape[1:]))

    def time_label_frames(self):
        self.model.label_frames(self.take)

    def peakmem_label_frames(self):
        self.model.label_frames(self.take)

    def peakmem_count(self):
        """It runs `detect`, which takes minutes."""
        self.model.count(self.take)

    peakmem_count.timeout = 1800
