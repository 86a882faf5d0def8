"""Streaming to disk and training from it. docs/scripts/scale.py has the run at full size."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeClassifier

from tenskern import config_context
from tenskern.descriptors import sck
from tenskern.distributed import lazy_descriptors, lazy_gram
from tenskern.learn import OutOfCoreRidgeClassifier

from .common import TARGETS, Comparison, Operator, activate, scaled, seconds
from .inputs import normal, ntu_sized

WORKING_MEMORY = 2**25  # small, so that these sizes take many chunks


class OnDisk:
    def stored(self, make):
        """The matrix that ``make()`` plans, computed anew."""
        if not hasattr(self, "folder"):
            self.folder = tempfile.TemporaryDirectory()
        with config_context(working_memory=WORKING_MEMORY):
            return make().store(Path(tempfile.mkdtemp(dir=self.folder.name), "out.zarr"))

    def streamed(self, make):
        """As `stored`, but it leaves nothing, on disk or to be counted as a result."""
        shutil.rmtree(self.stored(make).path)
        return np.empty(0)

    def teardown(self, *parameters):
        if hasattr(self, "folder"):
            self.folder.cleanup()
            del self.folder


def sequences(count):
    return [x.astype("float32") for x in ntu_sized(count)]


class StreamedSck(OnDisk, Operator):
    """Sequences of NTU RGB+D's size. Memory must not grow with their number.

    PyTorch on the CPU is left out, since its profiler takes minutes over so many chunks.
    """

    params = [[x for x in TARGETS if x not in ("pytorch-cpu", "jax-cpu")], ["float32"], [40, 400]]
    param_names = [*Operator.param_names, "sequences"]

    def prepare(self, count):
        items = sequences(scaled(count))
        return lambda: self.streamed(lambda: lazy_descriptors(items, sck, device=self.device))

    def teardown(self, *parameters):
        OnDisk.teardown(self)
        Operator.teardown(self)


class Growth(OnDisk):
    timeout = 600

    def track_time_for_ten_times_the_sequences(self):
        activate("numpy-cpu")
        count = scaled(40, least=1)
        items = sequences(10 * count)
        _, few, many = (
            seconds(lambda n=n: self.streamed(lambda: lazy_descriptors(items[:n], sck)))
            for n in (count, count, 10 * count)
        )
        return many / few

    track_time_for_ten_times_the_sequences.unit = "times"


class StreamedGram(OnDisk, Comparison):
    """1,500 stored rows of 4,000, against one product in memory."""

    def prepare(self):
        x = normal(scaled(1500), 4000)
        rows = self.stored(lambda: lazy_descriptors(x, np.asarray))
        return lambda: x @ x.T, lambda: self.streamed(lambda: lazy_gram(rows))


class StreamedRidge(OnDisk, Comparison):
    """1,500 stored rows of 4,000 in 60 classes, against scikit-learn in memory."""

    def prepare(self):
        x, y = normal(scaled(1500), 4000), np.arange(scaled(1500)) % 60
        rows = self.stored(lambda: lazy_descriptors(x, np.asarray))

        def fit():
            with config_context(working_memory=WORKING_MEMORY):
                return OutOfCoreRidgeClassifier().fit(rows, y)

        return lambda: RidgeClassifier(0.01 * x.var(axis=0).sum()).fit(x, y), fit
