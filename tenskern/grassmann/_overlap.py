"""``|A'B|_F^2`` for all pairs of two stacks of bases, a tile at a time."""

from dataclasses import replace

import numpy as np
import tensorly as tl

from tenskern.algebra import _simplex
from tenskern.algebra._eigen import gram
from tenskern.backend._call import Call
from tenskern.backend._ops import Array, constant_table, ops
from tenskern.backend._schedule import map_batch, working_numbers

# What writing, squaring and summing one entry of a product costs, in multiply-adds.
_ENTRY = 48
# What forming one entry of a projector and packing it costs, likewise.
_PACKING = 100


class Overlap:
    """Tiles of ``|A'B|_F^2`` for (n, d, p) against (m, d, q); `right=None` means `left` again.

    It takes the cheaper of two routes: one product of the stacked bases, at d p q a pair, or
    one product of their packed projectors, at d (d + 1) / 2. `pair_cost` and `item_cost` are
    those of `map_tiles`. The columns need not be orthonormal. The overlap may keep
    1 / `shares` of half the working memory.
    """

    def __init__(self, call: Call, left: Array, right: Array = None, *, shares: int = 1) -> None:
        self.call, self.symmetric = call, right is None
        self.sides = [left] if right is None else [left, right]
        (n, side, p), (m, _, q) = left.shape, self.sides[-1].shape
        size, items = _simplex.simplex_size(side, 2), sum(map(len, self.sides))
        pairs = n * m / (2 if self.symmetric else 1)
        by_projectors = pairs * size + items * side**2 * (_PACKING + max(p, q))
        room = working_numbers(call) // (2 * shares)
        self.packed = by_projectors < pairs * p * q * (side + _ENTRY) and 64 * side**2 <= room
        self.pair_cost = 1 if self.packed else 2 * p * q
        width = size if self.packed else side * max(p, q)
        cost = width + 2 * side**2 if self.packed else 2 * width
        self.ready = items * width <= room
        self.item_cost = 0 if self.ready else cost
        if self.ready:
            work = replace(call, dtype=call.work)
            self.sides = [
                map_batch(work, self._embed, [x], (len(x),), [self._shape(x)], cost)[0]
                for x in self.sides
            ]

    def __call__(self, rows: slice, columns: slice) -> Array:
        a = self._rows(self.sides[0], rows)
        b = a if self.symmetric and rows == columns else self._rows(self.sides[-1], columns)
        if self.packed:
            return a @ b.T
        (n, p, side), (m, q, _) = a.shape, b.shape
        squares = (a.reshape(n * p, side) @ b.reshape(m * q, side).T) ** 2
        by_row = tl.sum(squares.reshape(n, p, m * q), axis=1)
        return (by_row.reshape(n * m, q) @ _ones(by_row, q)).reshape(n, m)

    def _shape(self, bases: Array) -> tuple[int, ...]:
        side, rank = bases.shape[1:]
        return (_simplex.simplex_size(side, 2),) if self.packed else (rank, side)

    def _rows(self, source: Array, part: slice) -> Array:
        return source[part] if self.ready else self._embed(self.call.load(source[part]))

    def _embed(self, bases: Array) -> Array:
        if self.packed:
            return _simplex.weigh(_simplex.cut(gram(bases)), bases.shape[1], 2)
        return ops.contiguous(bases.swapaxes(1, 2))


@constant_table
def _ones(size: int) -> Array:
    return np.ones(size)
