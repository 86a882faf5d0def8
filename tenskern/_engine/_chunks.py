"""The chunk loop: cache-sized chunks across CPU threads, large chunks on a GPU."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, Shape, ops
from tenskern._engine._budget import at_once, chunks_of, ensure_fits, working_numbers
from tenskern._engine._call import Call
from tenskern._engine._deferred import deferring
from tenskern._engine._loops import filled_in_turn, overlapping_starts
from tenskern._engine._policy import RECOMPUTING, logger, policy
from tenskern._engine._threads import run_tasks
from tenskern._engine._values import check_finite, check_result, is_finite
from tenskern._utils import progress_bar

Part: TypeAlias = Any  # a slice of the batch, whose start JAX may trace, or an array of indices


def map_batch(
    call: Call,
    function: Callable[..., Any],
    arrays: Sequence[Array],
    batch: Shape,
    shapes: Sequence[Shape],
    cost: int,
    *,
    progress: bool = False,
    finite: str | None = None,
    dtypes: Sequence[str] | None = None,
) -> list[Array]:
    """Apply `function` to chunks of a batch, and gather its results in the call's dtype.

    The arrays lead with the axes `batch`, or with axes of length 1. `function` gets them with
    one leading axis, in the working dtype, and returns an array for each of the item `shapes`
    (a bare one if there is one). `cost` counts the numbers that it holds for one item at its peak.

    With `finite`, the name of the first array, that array and the first result are checked, a
    chunk at a time while they are in the cache. `dtypes` gives each result a dtype of its own.
    """
    count, dtypes = math.prod(batch), dtypes or [call.dtype] * len(shapes)
    if finite and policy().checks:
        function = partial(_checked, call, function, finite, arrays[0])
    elif finite and deferring():
        check_finite(finite, arrays[0])
    if type(count) is int and not count:
        return _cast([empty_result(call, arrays, batch + shape) for shape in shapes], dtypes)
    if at_once(count * cost) and not progress:
        logger.debug("%s items in one chunk", count)
        chunks = [call.load(_flattened(x, batch)) for x in arrays]
        results = list(map(ops.contiguous, _cast(_as_sequence(function(*chunks)), dtypes)))
    else:
        ensure_fits(call, [batch + shape for shape in shapes], cost)
        parts, threads = chunks_of(call, count, cost)
        readers = [_reader(x, batch, parts[0].stop) for x in arrays]

        def compute(part: slice) -> Any:
            return function(*(call.load(read(part)) for read in readers))

        results = map_parts(call, compute, parts, shapes, threads, progress=progress, dtypes=dtypes)
    return [x.reshape(batch + shape) for x, shape in zip(results, shapes, strict=True)]


def _checked(
    call: Call, function: Callable[..., Any], name: str, whole: Array, *chunks: Array
) -> Any:
    if not is_finite(chunks[0]):
        check_finite(name, whole)
    first, *others = _as_sequence(function(*chunks))
    check_result(policy().name, first := call.finish(first))
    return first, *others


def map_broadcast(
    call: Call, function: Callable[..., Any], shape: Shape, cost: int, **arrays: tuple[Array, int]
) -> Array:
    """`map_batch` for named (array, axes of one item) whose batch axes broadcast."""
    batches = {name: tuple(x.shape[: x.ndim - axes]) for name, (x, axes) in arrays.items()}
    batch = broadcast_batches(**batches)
    full = [
        x if len(own) == len(batch) else x[(None,) * (len(batch) - len(own))]
        for (x, _), own in zip(arrays.values(), batches.values(), strict=True)
    ]
    return map_batch(call, function, full, batch, [shape], cost)[0]


def broadcast_batches(**batches: Shape) -> Shape:
    """The batch shape that the named ones broadcast to."""
    first, *others = batches.values()
    if all(len(other) == len(first) and other == first for other in others):
        return first
    try:
        return np.broadcast_shapes(*batches.values())
    except ValueError:
        shapes = " and ".join(f"{shape} of {name}" for name, shape in batches.items())
        raise ValueError(f"the batch axes {shapes} do not broadcast") from None


def map_parts(
    call: Call,
    function: Callable[[Part], Any],
    parts: Sequence[Part],
    shapes: Sequence[Shape],
    threads: int,
    *,
    progress: bool = False,
    dtypes: Sequence[str] | None = None,
) -> list[Array]:
    """Gather ``function(part)`` for parts that cover a batch once, in the batch's order."""
    count, dtypes = sum(map(part_length, parts)), dtypes or [call.dtype] * len(shapes)
    sizes = count, len(parts), part_length(parts[0]), threads
    logger.debug("%s items in %s chunks of %s, on up to %s threads", *sizes)
    # The steps of the progress bar, even if parts overlap or run again.
    steps = iter([*map(part_length, parts)])

    def compute(part: Part) -> list[Array]:
        results = zip(_as_sequence(function(part)), shapes, strict=True)
        advance(next(steps, 0))
        return [x.reshape(part_length(part), *shape) for x, shape in results]

    def compute_cast(part: Part) -> list[Array]:
        return _cast(compute(part), dtypes)

    def store(part: Part) -> None:
        results = compute(part)
        where = part if isinstance(part, slice) else ops.from_numpy(part, call.device)
        for output, x, dtype in zip(outputs, results, dtypes, strict=True):
            output[where] = x if isinstance(part, slice) else ops.astype(x, dtype)

    with progress_bar(progress, count, "item") as advance:
        if len(parts) == 1 and isinstance(parts[0], slice):
            return list(map(ops.contiguous, compute_cast(parts[0])))
        if must_join(call):
            chunks = (joinable(compute_cast, part) for part in parts)
            joined = [tl.concatenate([*pieces], axis=0) for pieces in zip(*chunks, strict=True)]
            return [_in_order(x, parts) for x in joined]
        outputs = [
            ops.empty((count, *shape), dtype, call.device)
            for shape, dtype in zip(shapes, dtypes, strict=True)
        ]
        if not ops.mutable:
            starts = [[start] for start in overlapping_starts(parts)]
            return filled_in_turn(outputs, compute_cast, _written, starts, [part_length(parts[0])])
        run_tasks(store, parts, threads)
        return outputs


def cached_reader(
    call: Call,
    read: Callable[[slice], Array],
    count: int,
    shape: Shape,
    cost: int,
    *,
    shares: int = 1,
) -> Callable[[slice], Array]:
    """A stand-in for `read` that reads all items once and keeps them, if they fit.

    `shares` is the number of such readers, which take half the working memory between them.
    """
    parts, threads = [slice(0, count)], 1
    if not at_once(count * cost):
        if 2 * shares * count * math.prod(shape) > working_numbers(call):
            return read
        parts, threads = chunks_of(call, count, 2 * cost)
    (whole,) = map_parts(call.wide, read, parts, [shape], threads)
    return lambda part: whole[part]


def must_join(call: Call) -> bool:
    """Whether pieces are concatenated: writing in place would copy a gradient once a piece."""
    return ops.mutable and (call.tracked or policy().traced)


def joinable(function: Callable[..., Any], *arguments: Any) -> Any:
    """``function(*arguments)``, for one of the pieces that `must_join`."""
    return ops.recomputed(function, *arguments) if RECOMPUTING.get() else function(*arguments)


def _written(output: Array, block: Array, start: Any) -> Array:
    return ops.written(output, block, (start,) + (0,) * (block.ndim - 1))


def empty_result(call: Call, arrays: Sequence[Array], shape: Shape) -> Array:
    """The result of an empty batch. It depends on the input, which so gets an empty gradient."""
    zero = sum(tl.sum(call.finish(x[:0])) for x in arrays)
    return ops.empty(shape, call.dtype, call.device) + zero


def _reader(x: Array, batch: Shape, size: int) -> Callable[[slice], Array]:
    """Reads runs of `size` items from the flattened batch, never copying more than one run."""
    if math.prod(batch) <= size:  # the backward pass of a split would copy even a single piece
        return lambda part: _flattened(x, batch)
    if not ops.mutable:
        return partial(_gathered, x, batch)
    x = _broadcast(x, batch)
    axes = [(n, stride) for n, stride in zip(batch, ops.strides(x), strict=False) if n > 1]
    if all(outer == n * inner for (_, outer), (n, inner) in pairwise(axes)):
        pieces = ops.split(_flattened(x, batch), size)
        return lambda part: pieces[part.start // size]
    # Broadcast or transposed batch axes do not merge into a view.
    strides = ops.strides(x)[: len(batch)]
    source = x[tuple(slice(None) if stride else slice(1) for stride in strides)]
    kept = np.array(strides)[:, None] != 0
    return lambda part: source[tuple(ops.constant(np.unravel_index(np.r_[part], batch) * kept, x))]


def _gathered(x: Array, batch: Shape, part: Part) -> Array:
    """A run of the flattened batch, for arrays that have no strides to broadcast by."""
    own = x.shape[: len(batch)]
    if own == batch:
        return (_flattened(x, batch) if len(batch) > 1 else x)[part]
    indices = ops.xp.unravel_index(part.start + ops.xp.arange(part_length(part)), batch)
    return x[tuple(index % length for index, length in zip(indices, own, strict=True))]


def _broadcast(x: Array, batch: Shape) -> Array:
    shape = (*batch, *x.shape[len(batch) :])
    return x if tuple(x.shape) == shape else ops.broadcast_to(x, shape)


def _flattened(x: Array, batch: Shape) -> Array:
    return _broadcast(x, batch).reshape(math.prod(batch), *x.shape[len(batch) :])


def _cast(results: Sequence[Array], dtypes: Sequence[str]) -> list[Array]:
    return [ops.astype(x, dtype) for x, dtype in zip(results, dtypes, strict=True)]


def part_length(part: Part) -> int:
    return part.stop - part.start if isinstance(part, slice) else part.size


def _as_sequence(results: Any) -> Sequence[Array]:
    return results if isinstance(results, list | tuple) else [results]


def _in_order(joined: Array, parts: Sequence[Part]) -> Array:
    if all(isinstance(part, slice) for part in parts):
        return joined
    order = np.concatenate([np.r_[part] for part in parts])
    return ops.take(joined, ops.constant(np.argsort(order), joined), 0)
