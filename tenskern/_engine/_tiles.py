"""The scheduler for Gram matrices: square tiles, half of them when the matrix is symmetric."""

import math
from collections.abc import Callable

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine._call import Call
from tenskern._engine._schedule import budget, ensure_fits, even_slices, working_numbers
from tenskern._engine._threads import run_tasks
from tenskern._utils import progress_bar


def map_tiles(
    call: Call,
    tile: Callable[[slice, slice], Array],
    n_rows: int,
    n_columns: int | None,
    *,
    pair_cost: int,
    item_cost: int = 0,
    progress: bool = False,
) -> Array:
    """Assemble a matrix from ``tile(rows, columns)``; `n_columns=None` makes it symmetric.

    A tile holds `pair_cost` numbers for each of its entries, which should fit the cache, and
    `item_cost` for each of its rows and columns, which must fit the working memory. A symmetric
    matrix comes out exactly so, and its diagonal tiles are those with ``rows == columns``.
    """
    symmetric = n_columns is None
    shape = (n_rows, n_rows if n_columns is None else n_columns)
    least = pair_cost + 2 * item_cost
    ensure_fits(call, [shape], least)
    allowed = budget(call, least)
    share = working_numbers(call) // allowed.threads
    side = math.isqrt(min(allowed.numbers, share // 2) // (pair_cost + 1))
    side = max(1, min(side, share // max(4 * item_cost, 1)))
    row_parts, column_parts = even_slices(shape[0], side), even_slices(shape[1], side)
    pairs = [
        (i, j)
        for i in range(len(row_parts))
        for j in range(i if symmetric else 0, len(column_parts))
    ]
    pairs.sort(key=lambda pair: pair[0] == pair[1])  # the cheap diagonal last evens out the threads

    def compute(i: int, j: int) -> Array:
        block = tile(row_parts[i], column_parts[j])
        if symmetric and i == j:
            block = 0.5 * block + 0.5 * block.T
        advance(1)
        return block

    def store(pair: tuple[int, int]) -> None:
        rows, columns, block = row_parts[pair[0]], column_parts[pair[1]], compute(*pair)
        matrix[rows, columns] = block
        if symmetric and rows != columns:
            matrix[columns, rows] = block.T

    with ops.scope(call.device), progress_bar(progress, len(pairs), "tile") as advance:
        if len(pairs) == 1:
            return ops.contiguous(call.finish(compute(0, 0)))
        if pairs and call.tracked:
            blocks = {pair: call.finish(compute(*pair)) for pair in pairs}
            strips = [
                [
                    blocks[i, j] if (i, j) in blocks else blocks[j, i].T
                    for j in range(len(column_parts))
                ]
                for i in range(len(row_parts))
            ]
            return tl.concatenate([tl.concatenate(strip, axis=1) for strip in strips], axis=0)
        matrix = ops.empty(shape, call.dtype, call.device)
        run_tasks(store, pairs, allowed.threads)
        return matrix
