"""The figures of the manual's performance table, in float64 on the CPU.

A shared machine drifts, so one process takes all the figures of an operator back to back. The
benchmarks then only report them.
"""

import math
import os
import subprocess
import time
from functools import partial
from pathlib import Path

from tenskern.backend import to_backend

from . import common, floors, memory
from .cases import CASES, HEADLINE, MATRICES, Case

TARGETS = ["numpy-cpu", "numpy-portable", "pytorch-cpu", "pytorch-portable"]
# The plain SCK+ takes minutes on the whole set, so it runs on every sixteenth sequence.
_EVERY = {"descriptors.sck_plus": 16}
_PEERS = Path(__file__).parent.parent / "peers.py"


def _seconds(case, target, data):
    """The best of the runs that start within half a second, after one that compiles."""
    try:
        common.activate(target)
    except NotImplementedError:
        return math.nan
    data = list(map(to_backend, data)) if isinstance(data, list) else to_backend(data)
    case.call(data)
    time.sleep(0.15 * common.SCALE)  # idle BLAS and OpenMP threads spin for a while
    return common.seconds(partial(case.call, data), 9, patience=0.5 * common.SCALE)


def _peer_seconds(name, data):
    """From peers.py, in the environment that TENSKERN_PEERS names; NaN without one."""
    python = os.environ.get("TENSKERN_PEERS")
    if not python or not name.startswith(tuple(MATRICES)):
        return math.nan
    command = [python, _PEERS, name.partition("/")[0], *map(str, data.shape)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def measure(name):
    case = CASES[name]
    data = case.input()
    figures = {target: _seconds(case, target, data) for target in reversed(TARGETS)}
    figures["baseline"] = case.baseline_seconds(data, _EVERY.get(name, 1))
    # A second sample, so that the library's time and the baseline's see the same machine.
    figures["numpy-cpu"] = min(figures["numpy-cpu"], _seconds(case, "numpy-cpu", data))
    figures["floor"] = floors.floor(name, data)
    figures["tenfold"] = _seconds(case, "numpy-cpu", case.input("tenfold"))
    figures["memory"] = memory.working_memory(partial(case.call, data))
    figures["peer"] = _peer_seconds(name, data)
    figures["items"] = len(data)
    Case.input.cache_clear()
    return figures


class Headline:
    params, param_names = [HEADLINE], ["operator"]

    def setup_cache(self):
        common.load_kernels()
        return {name: measure(name) for name in HEADLINE}

    setup_cache.timeout = 3600

    def track_seconds(self, figures, name, side):
        return figures[name][side]

    track_seconds.params = [HEADLINE, [*TARGETS, "baseline", "peer", "floor"]]
    track_seconds.param_names = ["operator", "side"]
    track_seconds.unit = "seconds"

    def track_speedup(self, figures, name):
        return figures[name]["baseline"] / figures[name]["numpy-cpu"]

    track_speedup.unit = "times"

    def track_growth(self, figures, name):
        return figures[name]["tenfold"] / figures[name]["numpy-cpu"]

    track_growth.unit = "times"

    def track_working_memory(self, figures, name):
        return figures[name]["memory"]

    track_working_memory.unit = "MB"

    def track_items(self, figures, name):
        """Tells a dry run's results from real ones."""
        return figures[name]["items"]

    track_items.unit = "items"
