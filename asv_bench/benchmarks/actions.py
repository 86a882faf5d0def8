"""Long sequences, and ActionClassifier."""

from tenskern import descriptors
from tenskern.datasets import make_actions

from . import common
from .inputs import LIMBS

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
