"""A guard on the scratch memory of Numba routines, whose bounds nothing else checks."""

import sys

import numpy as np

from tenskern._simd import _launch


def poison_scratch(monkeypatch):
    """From now on, scratch memory starts as NaN, and writing beyond it fails the test."""

    def poisoned(function, *arguments, scratch=0, work=0):
        def run(*values):
            memory = np.full((2 * scratch + 64) * _launch.LANES, np.nan)
            memory = memory[-(memory.ctypes.data // 8) % _launch.LANES :]
            beyond = memory[scratch * _launch.LANES :]
            beyond[:] = np.pi
            result = function(*values[:-1], memory)
            assert (beyond == np.pi).all()
            return result

        return _launch.launch(run, *arguments)

    for name, module in list(sys.modules.items()):
        if name.startswith("tenskern.") and "._numba." in name:
            monkeypatch.setattr(module, "launch", poisoned, raising=False)
