"""The tile loop of Gram matrices: square tiles, half of them when the matrix is symmetric."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, Protocol

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, Shape, ops
from tenskern._engine._budget import at_once, budget, chunk_slices, ensure_fits, working_numbers
from tenskern._engine._call import Call
from tenskern._engine._chunks import empty_result, joinable, must_join
from tenskern._engine._loops import filled_in_turn, overlapping_starts
from tenskern._engine._policy import logger
from tenskern._engine._threads import run_tasks
from tenskern._utils import progress_bar

_SAME = {"float64": 1e-4, "float32": 2e-3}  # beyond rounding, even of a narrower type within


class Tiles(Protocol):
    """A source of the tiles ``matrix[..., rows, columns]``.

    A tile holds `pair_cost` numbers for each of its entries, which should fit the cache, and
    `item_cost` for each of its rows and columns, which must fit the working memory.
    """

    pair_cost: int
    item_cost: int

    def __call__(self, rows: slice, columns: slice) -> Array: ...


@dataclass
class TileFunction:
    """`Tiles` from a function and its costs."""

    function: Callable[[slice, slice], Array]
    pair_cost: int
    item_cost: int = 0

    def __call__(self, rows: slice, columns: slice) -> Array:
        return self.function(rows, columns)

    @classmethod
    def drawing_on(
        cls, function: Callable[[slice, slice], Array], *sources: Tiles
    ) -> "TileFunction":
        """The tiles of a `function` that takes those of `sources`, one after the other."""
        pair_cost = max(x.pair_cost for x in sources) + (2 if len(sources) > 1 else 0)
        return cls(function, pair_cost, max(x.item_cost for x in sources))

    @classmethod
    def mapping(cls, function: Callable[[Array], Array], source: Tiles) -> "TileFunction":
        """The tiles of `source`, each passed through an entrywise `function`."""
        return cls.drawing_on(lambda rows, columns: function(source(rows, columns)), source)


def map_tiles(
    call: Call,
    tiles: Tiles,
    n_rows: int,
    n_columns: int | None = None,
    *,
    batch: Shape = (),
    progress: bool = False,
    inputs: Sequence[Array] = (),
) -> Array:
    """Assemble (*batch, n_rows, n_columns) matrices; without `n_columns`, symmetric ones.

    A symmetric matrix comes out exactly so; its diagonal tiles are those with ``rows == columns``.
    An empty one depends on `inputs`, which so get a gradient of zeros.
    """
    symmetric = n_columns is None
    shape = (*batch, n_rows, n_rows if n_columns is None else n_columns)
    if type(math.prod(shape)) is int and not math.prod(shape):
        return empty_result(call, inputs, shape)
    row_parts, column_parts, threads = _cut(call, tiles, shape)
    pairs = [
        (i, j)
        for i in range(len(row_parts))
        for j in range(i if symmetric else 0, len(column_parts))
    ]
    pairs.sort(key=lambda pair: pair[0] == pair[1])  # the cheap diagonal last evens out the threads
    sizes = len(pairs), row_parts[0].stop, column_parts[0].stop, threads
    logger.debug("%s tiles of %s x %s, on up to %s threads", *sizes)

    def compute(rows: slice, columns: slice) -> Array:
        block = tiles(rows, columns)
        if symmetric and rows == columns:
            block = 0.5 * block
            block = block + block.swapaxes(-1, -2)
        advance(1)
        return block

    def finished(rows: slice, columns: slice) -> Array:
        return call.finish(compute(rows, columns))

    def store(pair: tuple[int, int]) -> None:
        rows, columns = row_parts[pair[0]], column_parts[pair[1]]
        matrix[..., rows, columns] = block = compute(rows, columns)
        if symmetric and rows != columns:
            matrix[..., columns, rows] = block.swapaxes(-1, -2)

    with progress_bar(progress, len(pairs), "tile") as advance:
        if len(pairs) == 1:
            return ops.contiguous(finished(row_parts[0], column_parts[0]))
        if must_join(call):
            blocks = {(i, j): joinable(finished, row_parts[i], column_parts[j]) for i, j in pairs}
            strips = [
                [
                    blocks[i, j] if (i, j) in blocks else blocks[j, i].swapaxes(-1, -2)
                    for j in range(len(column_parts))
                ]
                for i in range(len(row_parts))
            ]
            return tl.concatenate([tl.concatenate(strip, axis=-1) for strip in strips], axis=-2)
        matrix = ops.empty(shape, call.dtype, call.device)
        if not ops.mutable:
            return _filled_in_turn(matrix, finished, row_parts, None if symmetric else column_parts)
        run_tasks(store, pairs, threads)
        return matrix


def _filled_in_turn(
    matrix: Array,
    tile: Callable[[slice, slice], Array],
    row_parts: list[slice],
    column_parts: list[slice] | None,
) -> Array:
    """`matrix` filled with tiles of one shape. Without `column_parts` it is symmetric."""
    rows, side, lead = overlapping_starts(row_parts), row_parts[0].stop, (0,) * (matrix.ndim - 2)

    def store(x: Array, block: Array, row: Any, column: Any = None) -> Array:
        if column is None:
            return ops.written(x, block, (*lead, row, row))
        if column_parts is None:
            x = ops.written(x, block.swapaxes(-1, -2), (*lead, column, row))
        return ops.written(x, block, (*lead, row, column))

    def compute(*runs: slice) -> list[Array]:
        return [tile(runs[0], runs[-1])]

    if column_parts is not None:
        starts = [*product(rows, overlapping_starts(column_parts))]
        return filled_in_turn([matrix], compute, store, starts, [side, column_parts[0].stop])[0]
    # The diagonal's tiles come last, since they alone are right where runs overlap.
    above = filled_in_turn([matrix], compute, store, [*combinations(rows, 2)], [side, side])
    return filled_in_turn(above, compute, store, [[row] for row in rows], [side])[0]


def check_tiles_agree(together: np.ndarray, apart: np.ndarray, cure: str = "") -> None:
    """Refuse a caller's kernel that gave the same pairs different values in different company."""
    gap = np.abs(together - apart).max()
    if gap > _SAME[together.dtype.name] * np.abs(together).max():
        raise ValueError(
            f"the kernel's value for a pair moves by {gap:.2g} with the other items of the call, "
            'so its tiles would not fit together. If it hides bandwidth="median", pass the number '
            f"that tenskern.kernels.median_bandwidth gives{cure}"
        )


def _cut(call: Call, tiles: Tiles, shape: Shape) -> tuple[list[slice], list[slice], int]:
    """The runs of rows and of columns, and how many tiles may be computed at once."""
    *batch, n, m = shape
    pair_cost, item_cost = math.prod(batch) * tiles.pair_cost, math.prod(batch) * tiles.item_cost
    if at_once(n * m * pair_cost + (n + m) * item_cost):
        return [slice(0, n)], [slice(0, m)], 1
    least = pair_cost + 2 * item_cost
    ensure_fits(call, [shape], least)
    allowed = budget(call, least)
    share = working_numbers(call) // allowed.threads
    side = math.isqrt(min(allowed.numbers, share // 2) // (pair_cost + 1))
    side = max(1, min(side, share // max(4 * item_cost, 1)))
    return chunk_slices(n, side), chunk_slices(m, side), allowed.threads
