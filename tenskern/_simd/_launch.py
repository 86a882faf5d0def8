# mypy: ignore-errors
"""Compiling kernels, running them on a batch, and moving items into lanes and out again."""

import pickle
import re
import sys
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

from tenskern._arrays import ops
from tenskern._engine import even_slices, thread_count
from tenskern._simd._lanes import LANES, address, lane_numbers, scalars, transpose_block, where

_PACKAGE = Path(__file__).parents[1]
# Starting a thread pays from about this many multiply-adds.
_THREAD_WORK = 2_000_000

# A function that only kernels call. `njit` would compile a copy for each constant argument.
step = register_jitable(error_model="numpy", no_cfunc_wrapper=True)
# One that mostly calls others, and would only have LLVM optimise and emit those once more.
inlined_step = numba.njit(inline="always")


def kernel(function):
    """Compile on first use, cached on disk where a folder can be written."""
    compiled = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    with suppress(OSError, RuntimeError):  # no source, or no folder
        # Numba watches only the kernel's own file, and after an edit or an upgrade would run old
        # steps in scratch of the new size. But it names the cached files after the function.
        sources = _with_imports(Path(function.__code__.co_filename))
        function.__qualname__ += f"_{zlib.crc32(sources):08x}_{LANES}"
        compiled.__qualname__ = function.__qualname__
        try:
            compiled._cache = _Cache(function)
        except AttributeError:  # a Numba beyond the extra's bound, whose private names have changed
            compiled.enable_caching()
    return compiled


class _Cache(FunctionCache):
    """Numba's cache, in which a damaged file is a miss and a failed write is no error."""

    def __init__(self, function):
        super().__init__(function)
        self._cache_file = _CheckedFiles(self._cache_file)

    def load_overload(self, signature, context):
        loaded = None
        try:
            loaded = super().load_overload(signature, context)
        except Exception:  # unpickling damaged bytes may raise anything
            with suppress(OSError):
                self.flush()  # a new index, so that the code compiled next can be saved
        if loaded is None:
            _announce()
        return loaded

    def save_overload(self, signature, result):
        with suppress(Exception):  # a full disk, or a damaged index that cannot be replaced
            super().save_overload(signature, result)


@cache
def _announce():
    """Say once, to a person who is waiting, why."""
    if sys.stderr is not None and sys.stderr.isatty():
        print("tenskern: compiling CPU kernels, which takes some seconds, once", file=sys.stderr)


class _CheckedFiles:
    """Stores machine code with a checksum of it and of the types and processor that it is for.

    Numba numbers its files without a lock, so the index of a shared cache may name another
    process's file; and it would run damaged code that still unpickles.
    """

    def __init__(self, files):
        self.files, self.flush = files, files.flush

    def save(self, key, data):
        content = serialize.dumps(data)
        self.files.save(key, (zlib.crc32(str(key).encode() + content), content))

    def load(self, key):
        checksum, content = self.files.load(key) or (None, b"")
        whole = checksum == zlib.crc32(str(key).encode() + content)
        return pickle.loads(content) if whole else None


def _with_imports(path):
    """The source of a file, and of the files of compiled code that it imports from."""
    source = path.read_bytes()
    modules = re.findall(r"from tenskern\.((?:\w+\._numba|_simd)\.\w+) import", source.decode())
    files = [_PACKAGE.joinpath(*module.split(".")).with_suffix(".py") for module in modules]
    return source + b"".join(map(_with_imports, files))


def launch(function, inputs, outputs, *shared, scratch=0, work=0):
    """Call ``function(*inputs, *outputs, *shared, memory)`` on slices of a batch; list its results.

    Inputs and outputs lead with the batch, and arrive as C-ordered (items, entries) matrices.
    `memory` holds `scratch` zeroed lanes values, for `pointer`. `work` counts one item's
    multiply-adds; large batches are spread over the threads that the scheduler left idle.
    """
    count = len(outputs[0])
    if not count:
        return []
    arrays = [read_only(x).reshape(count, -1) for x in inputs]
    arrays += [x.reshape(count, -1) for x in outputs]

    def run(groups):
        memory = np.zeros((scratch + 1) * LANES)
        memory = memory[-(memory.ctypes.data // 8) % LANES :]
        part = slice(groups.start * LANES, groups.stop * LANES)
        return function(*(x[part] for x in arrays), *shared, memory)

    groups, threads = -(-count // LANES), count * work // _THREAD_WORK
    if threads > 1:
        threads = min(threads, ops.own_threads() or thread_count())
    parts = even_slices(groups, -(-groups // max(threads, 1)))
    return ops.side_by_side(run, parts) if len(parts) > 1 else [run(parts[0])]


def read_only(x):
    """One array type for every input, so that each kernel is compiled once."""
    x = np.require(x, np.float64, "CA").view()
    x.flags.writeable = False
    return x


@step
def transpose(source, source_stride, rows, columns, target, target_stride):
    """Copy a matrix of plain numbers, transposed. Blocks at its edges overlap their neighbours."""
    if min(rows, columns) < LANES:
        for r in range(rows):
            for c in range(columns):
                target[c * target_stride + r] = source[r * source_stride + c]
        return
    for top in range(0, rows, LANES):
        for left in range(0, columns, LANES):
            r, c = min(top, rows - LANES), min(left, columns - LANES)
            block, turned = source + (r * source_stride + c), target + (c * target_stride + r)
            transpose_block(block, source_stride, turned, target_stride)


@step
def into_lanes(source, stride, count, size, run):
    """Put up to `LANES` of `count` rows of `size` numbers into lanes; the last row fills up."""
    transpose(source, stride, min(count, LANES), size, scalars(run), LANES)
    if count < LANES:
        for i in range(size):
            run[i] = where(lane_numbers() < count, run[i], scalars(run + i)[count - 1])


@step
def interleave(items, first, run):
    """Put the rows of `items` from `first` on into the lanes of `run`; the last row fills up."""
    size = items.shape[1]
    into_lanes(address(items) + first * size, size, len(items) - first, size, run)


@step
def deinterleave(run, items, first):
    """The reverse of `interleave`."""
    size, count = items.shape[1], min(len(items) - first, LANES)
    transpose(scalars(run), LANES, size, count, address(items) + first * size, size)
