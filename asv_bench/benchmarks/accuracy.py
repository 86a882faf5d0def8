"""How far the fast routes stray from the plain ones, on each backend and device."""

import numpy as np

from tenskern import config_context
from tenskern.backend import to_backend, to_numpy
from tenskern.descriptors import sck

from . import common, inputs, plain
from .cases import CASES

PIVOTS = {"d=21": (5, 6), "d=26": (6, 8), "d=33": (9, 6)}


def worst_error(fast, exact):
    """The largest relative L2 error of an item."""
    fast, exact = (np.reshape(x, (len(x), -1)) for x in (fast, exact))
    return float(np.max(np.linalg.norm(fast - exact, axis=1) / np.linalg.norm(exact, axis=1)))


class Errors(common.Operator):
    """Against plain.py, on about ten items. Its own rounding is part of the difference."""

    # Singular vectors have no fixed signs to compare.
    names = [
        n for n, x in CASES.items() if x.has_baseline and not n.endswith(("hosvd", "subspace"))
    ]
    params = [common.TARGETS, ["float64"], [n for n in names if "/" not in n or "20x8" in n]]
    param_names = ["target", "dtype", "operator"]
    time_call = track_working_memory = None

    def prepare(self, name):
        data = CASES[name].input()
        self.sample = data[:: max(1, len(data) // common.scaled(10))]
        moved = self.move(self.sample)
        return lambda: CASES[name].call(moved)

    def track_error(self, target, dtype, name):
        fast = to_numpy(self.run())
        common.activate("numpy-cpu")
        return worst_error(fast, CASES[name].baseline(self.sample))

    track_error.unit = "relative error"


class SckError:
    """The worst relative L2 error over every twentieth sequence, against TensorLy's SVD route."""

    params = [common.TARGETS, ["float64", "float32", "float32 throughout"], list(PIVOTS)]
    param_names = ["target", "dtype", "size"]
    timeout = 600

    def setup_cache(self):
        sequences = inputs.msr_sized(common.scaled(557))[::20]
        exact = {
            size: [plain.sck(x, *counts) for x in sequences] for size, counts in PIVOTS.items()
        }
        return sequences, exact

    def setup(self, cache, target, dtype, size):
        _, self.device = common.activate(target)

    def track_error(self, cache, target, dtype, size):
        sequences, exact = cache[0], np.array(cache[1][size])
        arrays = [to_backend(x.astype(dtype.split()[0]), device=self.device) for x in sequences]
        with config_context(precision="single" if "throughout" in dtype else "double"):
            fast = to_numpy(sck(arrays, n_pivots=PIVOTS[size][0], n_time_pivots=PIVOTS[size][1]))
        return worst_error(fast, exact)

    track_error.unit = "relative error"
