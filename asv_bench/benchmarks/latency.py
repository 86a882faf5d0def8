"""Where a user waits although there is little to compute: small calls, and the first call."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np

from tenskern import algebra, epn, grassmann, kernels

from . import common, plain
from .inputs import bases, moments, normal


def _distance(x, y):
    return np.linalg.norm(plain.angles(x.T @ y))


# name: (its arguments, the library's call, the plain formula)
SMALL = {
    "distance": (lambda: bases(2, 50, 3), grassmann.distance, _distance),
    "principal_angles": (
        lambda: bases(2, 50, 3),
        grassmann.principal_angles,
        lambda x, y: plain.angles(x.T @ y),
    ),
    "grassmann_kernel": (
        lambda: [bases(10, 50, 3)],
        kernels.grassmann_kernel,
        plain.projection_kernel,
    ),
    "subspace": (
        lambda: [normal(50, 10)],
        partial(grassmann.subspace, rank=3),
        lambda x: np.linalg.svd(x, full_matrices=False).U[:, :3],
    ),
    "matrix_power": (
        lambda: [moments(1, 2, 8)],
        partial(algebra.matrix_power, exponent=0.5),
        plain.square_roots,
    ),
    "hosvd": (lambda: [normal(6, 7, 8)], algebra.hosvd, lambda x: plain.hosvd(x, x.shape)),
    "tepn": (
        lambda: moments(1, 3, 8),
        partial(epn.tepn, gamma=0.36),
        partial(plain.tepn, gamma=0.36),
    ),
    "pool": (
        lambda: [normal(49, 8)],
        partial(epn.pool, gamma=0.36),
        partial(plain.pool, gamma=0.36),
    ),
}


class SmallCalls(common.Operator):
    """One pair of 50 x 3 bases, one small tensor, and the like, with default settings."""

    params = [["numpy-cpu"], ["float64"], list(SMALL)]
    param_names = [*common.Operator.param_names, "operator"]
    number = common.scaled(200)
    track_working_memory = None

    def prepare(self, name):
        make, call, formula = SMALL[name]
        arguments = make()
        self.formula = partial(formula, *arguments)
        return partial(call, *arguments)

    def run(self):
        return self.call()  # a CPU needs no waiting for, and asking would cost a tenth of the call

    def track_time_over_plain(self, *parameters):
        """Over the plain formula, which for `hosvd` is TensorLy's; the two take turns."""
        repeats = common.scaled(100)
        turns = [[common.seconds(x, repeats) for x in (self.call, self.formula)] for _ in range(5)]
        ours, theirs = np.min(turns, axis=0)
        return float(ours / theirs)

    track_time_over_plain.unit = "times"


class FirstCall:
    """``tenskern demo`` in a new process with no compiled kernels yet, and then again."""

    def setup_cache(self):
        # A dry run has no time to compile, so it only asks for the help.
        command = [sys.executable, "-m", "tenskern", "demo", *["--help"] * (common.SCALE < 1)]
        with tempfile.TemporaryDirectory() as empty:
            fresh = os.environ | {"NUMBA_CACHE_DIR": empty}
            run = partial(subprocess.run, command, env=fresh, check=True, stdout=subprocess.DEVNULL)
            return {"first": common.seconds(run), "second": common.seconds(run, 2)}

    setup_cache.timeout = 600

    def track_seconds(self, times, which):
        return times[which]

    track_seconds.params, track_seconds.param_names = ["first", "second"], ["run"]
    track_seconds.unit = "seconds"

    def track_first_over_second(self, times):
        return times["first"] / times["second"]

    track_first_over_second.unit = "times"
