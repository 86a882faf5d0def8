"""Runs the text of a CUDA kernel on the host, compiled by g++ under cuda_shim.h.

The stand-ins for CuPy and for CUDA's driver launch through it. It proves arithmetic, barriers and
bounds, and says nothing of speed.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

AVAILABLE = sys.platform == "linux" and shutil.which("g++") is not None
SHARED_BY_DEFAULT = 48 * 1024  # a function must ask for more
SHARED_LIMIT = 163 * 1024  # an A100's

_SHIM = Path(__file__).with_name("cuda_shim.h")
_FLAGS = {
    # A GPU fuses products with sums too. The sanitizers' builds do not, so both are tried.
    None: "-O2 -march=native -fno-math-errno -shared -fPIC -Wl,-Bsymbolic -fno-gnu-unique",
    "thread": "-g1 -DSANITIZED -fsanitize=thread",
    "address": "-g1 -DSANITIZED -fsanitize=address,undefined,bounds-strict",
}
_lock = threading.Lock()  # the shim keeps a launch in global variables


class KernelFault(Exception):
    """What would be undefined on a GPU: a race, an overrun, or a barrier that some threads miss."""


@dataclass(frozen=True)
class Schedule:
    """How launches run. By default one thread does all of a block's work, which is quickest.

    `order` takes the number of a block's threads and lists those that run, in their order. Under a
    `sanitizer`, "thread" or "address", all run as real threads. `most_blocks` cuts the grid, so
    that a block takes one item after another.
    """

    order: object = None
    sanitizer: str | None = None
    most_blocks: int | None = None


_schedule = Schedule()


@contextmanager
def scheduled(**settings):
    """Within this block, launches follow this `Schedule`."""
    global _schedule
    before, _schedule = _schedule, Schedule(**settings)
    try:
        yield
    finally:
        _schedule = before


@cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="tenskern-kernels-")


@cache
def _built(text, name, sanitizer):
    folder = Path(tempfile.mkdtemp(dir=_folder().name))
    (folder / "kernel.cu").write_text(text, encoding="utf-8")
    command = ["g++", "-std=c++17", "-fno-strict-aliasing", *_FLAGS[sanitizer].split(), "-pthread"]
    command += [f"-DNAME={name}", f"-I{folder}", "-x", "c++", _SHIM, "-o", folder / "built"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert not done.returncode, done.stderr
    return folder / "built"


class HostKernel:
    """A compiled kernel. `sizes` has the bytes of each parameter, and of an array's entries."""

    def __init__(self, text, name):
        self.text, self.name = text, name
        self.library = ctypes.CDLL(_built(text, name, None))
        self.library.launch.restype = ctypes.c_bool
        count = self.library.signature(sizes := (ctypes.c_int * 64)())
        self.sizes = np.reshape(sizes, (-1, 2))[:count].tolist()

    def launch(self, blocks, threads, addresses):
        """Run on the parameters at these addresses. Returns the bytes of all their arrays."""
        assert 0 < blocks < 2**31
        assert 0 < threads <= 1024
        assert sum(size for size, _ in self.sizes) <= 4096  # the parameters' limit before CUDA 12.1
        blocks = min(blocks, _schedule.most_blocks or blocks)
        pairs = list(zip(addresses, self.sizes, strict=True))
        arrays = [_extent(address, entry) for address, (_, entry) in pairs]
        if _schedule.sanitizer:
            self._launch_sanitized(blocks, pairs, arrays)
        else:
            order = list(_schedule.order(threads)) if _schedule.order else [0]
            turns = (ctypes.c_int * len(order))(*order)
            listed = (ctypes.c_void_p * len(addresses))(*addresses)
            with _lock:
                if not self.library.launch(blocks, len(order), turns, listed):
                    raise KernelFault(f"the threads of {self.name} wait at different barriers")
        return sum(distinct for *_, distinct in arrays)

    def _launch_sanitized(self, blocks, pairs, arrays):
        """In a process of its own, where each array lies alone in memory of just its size."""
        words, given = [blocks], b""
        for (address, (size, _)), (start, span, offset, _) in zip(pairs, arrays, strict=True):
            words += [size, span, offset]
            given += ctypes.string_at(address, size) + ctypes.string_at(start, span)
        options = {f"{x}SAN_OPTIONS": "halt_on_error=1:detect_leaks=0" for x in ("T", "A", "UB")}
        # ThreadSanitizer's fixed map of memory fails under some kernels' random addresses.
        command = ["setarch", "-R"] if _can_fix_addresses() else []
        command += [_built(self.text, self.name, _schedule.sanitizer), *map(str, words)]
        done = subprocess.run(
            command, input=given, capture_output=True, env=os.environ | options, check=False
        )
        if done.returncode or done.stderr:
            raise KernelFault(done.stderr.decode(errors="replace"))
        left = done.stdout
        for start, span, *_ in arrays:
            if left[:span] != ctypes.string_at(start, span):
                ctypes.memmove(start, left, span)
            left = left[span:]


@cache
def _can_fix_addresses():
    found = shutil.which("setarch")
    return found and not subprocess.run([found, "-R", "true"], check=False).returncode


def _extent(address, entry):
    """An `Array`'s lowest address, the bytes from there to its end and to its data, and its own."""
    if not entry:
        return 0, 0, 0, 0
    data, *numbers = (ctypes.c_int64 * 9).from_address(address)
    shape, strides = np.reshape(numbers, (2, 4))
    if not (data and shape.all()):
        return 0, 0, 0, 0
    reach = (shape - 1) * strides * entry
    offset, distinct = -int(reach[reach < 0].sum()), int(shape[strides != 0].prod()) * entry
    return data - offset, int(abs(reach).sum()) + entry, offset, distinct
