"""Functions for lazy matrices that other processes can import, and a process that gets killed."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorly as tl

from tenskern import get_config
from tenskern.descriptors import sck

SMALL = {"n_pivots": 2, "n_time_pivots": 2}

# Dies with one file written but not yet in its place, after the given number that are. One
# machine must do without the dask extra.
_DOOMED = """
import itertools, os, signal, sys
sys.modules.update(dask=None, distributed=None, zarr=None)
syncs = itertools.count()
os.fsync = lambda file: next(syncs) == {files} and os.kill(os.getpid(), signal.SIGKILL)
{code}
"""


def killed_while_writing(code, files):
    script = _DOOMED.format(code=code, files=files)
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=1800)
    assert result.returncode == -signal.SIGKILL, result.stderr.decode()


def stamps(folder, pattern="c/*/[0-9]*"):
    """What tells each chunk's file from one that was written again."""
    found = {file: file.stat() for file in Path(folder).rglob(pattern)}
    return {file.parts[-2:]: (s.st_ino, s.st_mtime_ns) for file, s in found.items()}


def ragged(count, joints=3, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, (frames, joints, 3)) for frames in rng.integers(5, 15, count)]


def fatal_sck(sequences, *, frames, tomb):
    """`sck`, but the first process to meet a sequence of so many frames is killed."""
    if any(len(x) == frames for x in sequences) and not os.path.exists(tomb):
        Path(tomb).write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGKILL)
    return sck(sequences, **SMALL)


def witness(items):
    """For each item: the backend, whether the items are its arrays, two settings, the process."""
    config, backend = get_config(), ["numpy", "pytorch", "cupy", "jax"].index(tl.get_backend())
    facts = backend, tl.is_tensor(items), config.precision == "single", config.threads or 0
    return np.tile([*facts, os.getpid()], (len(items), 1))
