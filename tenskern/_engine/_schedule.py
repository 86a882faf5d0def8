"""The scheduler: cache-sized chunks across CPU threads, large chunks on a GPU."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, get_config, ops
from tenskern._engine._call import Call
from tenskern._engine._threads import run_tasks, sharers, thread_count
from tenskern._engine.numba import may_compile
from tenskern._utils import progress_bar

Shape: TypeAlias = tuple[int, ...]
Part: TypeAlias = Any  # a slice of the batch, or a NumPy array of its indices

_WORKING_MEMORY = 2**29
# What one chunk may hold on a CPU: about a last-level cache. Smaller chunks lose more in Python,
# where threads queue for the interpreter lock, than they gain from faster caches.
_CACHE_BYTES = 2**25
_SCRATCH_NUMBERS = 2**17  # what a compiled kernel holds, however few the items
_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}


class TooLargeError(MemoryError, ValueError):
    """Work that cannot fit the device's memory, refused before it starts.

    Examples
    --------
    >>> from tenskern.algebra import moment
    >>> try:
    ...     moment(np.ones((2, 100_000)))
    ... except TooLargeError:
    ...     print("refused")
    refused
    """


@dataclass(frozen=True)
class Budget:
    """How many chunks run at once, and how many working numbers each may hold."""

    threads: int
    numbers: int


def working_numbers(call: Call) -> int:
    """This thread's working memory, counted in numbers of the working dtype."""
    default = int(ops.memory(call.device) // 8) if call.gpu else _WORKING_MEMORY
    return (get_config().working_memory or default) // _BYTES[call.work] // sharers()


def budget(call: Call, cost: int) -> Budget:
    """Share the working memory out, for items that each hold `cost` numbers at their peak."""
    total = working_numbers(call)
    threads = max(1, min(thread_count(), total // max(cost, 1)))
    if call.gpu:
        return Budget(1, total)
    share = total // threads
    if may_compile(call.work, call.device, call.tracked):
        share -= min(share // 2, _SCRATCH_NUMBERS)
    return Budget(threads, min(share, _CACHE_BYTES // _BYTES[call.work]))


def ensure_fits(call: Call, shapes: Sequence[Shape], cost: int = 0) -> None:
    """Refuse a result of these shapes, plus `cost` working numbers, that the device cannot hold."""
    result = sum(map(math.prod, shapes)) * _BYTES[call.dtype]
    working, memory = cost * _BYTES[call.work], ops.memory(call.device)
    if result + working > memory:
        raise TooLargeError(
            f"a result of shape {' and '.join(map(str, shapes))} takes {_size(result)}, and one "
            f"item {_size(working)} to compute, but the device has {_size(memory)}; "
            "pass fewer or smaller items"
        )


def _size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"


def map_batch(
    call: Call,
    function: Callable[..., Any],
    arrays: Sequence[Array],
    batch: Shape,
    shapes: Sequence[Shape],
    cost: int,
    *,
    progress: bool = False,
) -> list[Array]:
    """Apply `function` to chunks of a batch, and gather its results in the call's dtype.

    The arrays lead with the axes `batch`. `function` gets them with one leading axis, in the
    working dtype, and returns an array for each of the item `shapes` (a bare one if there is
    one). `cost` counts the numbers that it holds for one item at its peak.
    """
    count = math.prod(batch)
    ensure_fits(call, [batch + shape for shape in shapes], cost)
    allowed = budget(call, cost)
    parts = even_slices(count, allowed.numbers // max(cost, 1), allowed.threads)
    size = parts[0].stop if parts else 1
    with ops.scope(call.device):
        readers = [_reader(x, batch, size) for x in arrays]

    def compute(part: slice) -> Any:
        return function(*(call.load(read(part)) for read in readers))

    results = map_parts(call, compute, parts, shapes, allowed.threads, progress=progress)
    return [x.reshape(batch + shape) for x, shape in zip(results, shapes, strict=True)]


def _reader(x: Array, batch: Shape, size: int) -> Callable[[slice], Array]:
    """Reads runs of `size` items from the flattened batch, never copying more than one run."""
    count = math.prod(batch)
    axes = [(n, stride) for n, stride in zip(batch, ops.strides(x), strict=False) if n > 1]
    if count <= size or all(outer == n * inner for (_, outer), (n, inner) in pairwise(axes)):
        pieces = ops.split(x.reshape(count, *x.shape[len(batch) :]), size)
        return lambda part: pieces[part.start // size]
    # Broadcast or transposed batch axes do not merge into a view.
    return lambda part: x[tuple(ops.constant(np.unravel_index(np.r_[part], batch), x))]


def even_slices(count: int, most: int, threads: int = 1) -> list[slice]:
    """Cut `count` items into equal slices of at most `most`, as many for each thread."""
    pieces = -(-count // max(most, 1))
    if pieces > 1:
        pieces += -pieces % threads
    size = -(-count // pieces) if count else 1
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def map_parts(
    call: Call,
    function: Callable[[Part], Any],
    parts: Sequence[Part],
    shapes: Sequence[Shape],
    threads: int,
    *,
    progress: bool = False,
) -> list[Array]:
    """Gather ``function(part)`` for parts that cover a batch once, in the batch's order."""
    count = sum(map(_length, parts))

    def compute(part: Part) -> list[Array]:
        results = function(part)
        advance(_length(part))
        return [
            x.reshape(_length(part), *shape)
            for x, shape in zip(_listed(results), shapes, strict=True)
        ]

    def store(part: Part) -> None:
        results = compute(part)
        where = part if isinstance(part, slice) else ops.from_numpy(part, call.device)
        for output, x in zip(outputs, results, strict=True):
            output[where] = x if isinstance(part, slice) else call.finish(x)

    with ops.scope(call.device), progress_bar(progress, count, "item") as advance:
        if len(parts) == 1 and isinstance(parts[0], slice):
            return [ops.contiguous(call.finish(x)) for x in compute(parts[0])]
        if parts and call.tracked:  # writing in place would copy the gradient once a chunk
            chunks = [[call.finish(x) for x in compute(part)] for part in parts]
            return [_join(pieces, parts) for pieces in zip(*chunks, strict=True)]
        outputs = [ops.empty((count, *shape), call.dtype, call.device) for shape in shapes]
        run_tasks(store, parts, threads)
        return outputs


def _length(part: Part) -> int:
    return part.stop - part.start if isinstance(part, slice) else len(part)


def _listed(results: Any) -> Sequence[Array]:
    return results if isinstance(results, list | tuple) else [results]


def _join(pieces: Sequence[Array], parts: Sequence[Part]) -> Array:
    joined = tl.concatenate(list(pieces), axis=0)
    if all(isinstance(part, slice) for part in parts):
        return joined
    order = np.concatenate([np.r_[part] for part in parts])
    return ops.take(joined, ops.constant(np.argsort(order), joined), 0)
