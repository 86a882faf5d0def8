"""``|A'B|_F^2`` for all pairs of two stacks of bases, a tile at a time."""

import numpy as np
import tensorly as tl

from tenskern.algebra import _simplex
from tenskern.algebra._eigen import gram
from tenskern.backend._call import Call
from tenskern.backend._ops import Array, constant_table
from tenskern.grassmann._stacks import Stacks, room, stack_bases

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
        (n, side, p), (m, _, q) = left.shape, (left if right is None else right).shape
        size = _simplex.simplex_size(side, 2)
        items, pairs = (n, n * m / 2) if right is None else (n + m, n * m)
        by_projectors = pairs * size + items * side**2 * (_PACKING + max(p, q))
        cheaper = by_projectors < pairs * p * q * (side + _ENTRY)
        self.packed = cheaper and 64 * side**2 <= room(call, shares)
        if self.packed:
            cost = size + 2 * side**2
            self.stacks = Stacks(
                call, left, right, packed_projectors, [(1, size)] * 2, cost, shares
            )
        else:
            self.stacks = stack_bases(call, left, right, shares, polished=False)
        self.pair_cost = 1 if self.packed else 2 * p * q
        self.item_cost = self.stacks.item_cost

    def __call__(self, rows: slice, columns: slice) -> Array:
        product = self.stacks.product(rows, columns)
        n, p, m, q = product.shape
        if self.packed:
            return product.reshape(n, m)
        by_row = tl.sum((product**2).reshape(n, p, m * q), axis=1)
        return (by_row.reshape(n * m, q) @ _ones(by_row, q)).reshape(n, m)


def packed_projectors(bases: Array) -> Array:
    """``pack(A A')`` for a chunk of bases, as (n, 1, size)."""
    return _simplex.weigh(_simplex.cut(gram(bases)), bases.shape[1], 2)[:, None]


@constant_table
def _ones(size: int) -> Array:
    return np.ones(size)
