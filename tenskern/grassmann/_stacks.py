"""Two stacks of bases, laid out so that a tile of their pairs is one matrix product."""

from collections.abc import Callable
from dataclasses import replace

from tenskern.algebra._eigen import gram
from tenskern.backend._call import Call
from tenskern.backend._ops import Array, ops
from tenskern.backend._schedule import Shape, map_batch, working_numbers
from tenskern.grassmann._bases import polisher


class Stacks:
    """The embedded items of (n, d, p) and (m, d, q) bases; `right=None` means `left` again.

    They are embedded once if that fits 1 / `shares` of half the working memory, and else tile
    by tile. An item comes out with ``shape(bases)``, and takes `cost` numbers to embed.
    """

    def __init__(
        self,
        call: Call,
        left: Array,
        right: Array,
        embed: Callable[[Array], Array],
        shapes: list[Shape],
        cost: int,
        shares: int,
    ) -> None:
        self.call, self.embed, self.symmetric = call, embed, right is None
        self.sides = [left] if right is None else [left, right]
        pairs = list(zip(self.sides, shapes, strict=False))
        size = sum(len(x) * shape[0] * shape[1] for x, shape in pairs)
        self.ready = size <= room(call, shares)
        self.item_cost = 0 if self.ready else cost
        if self.ready:
            work = replace(call, dtype=call.work)
            self.sides = [
                map_batch(work, embed, [x], (len(x),), [shape], cost)[0] for x, shape in pairs
            ]

    def product(self, rows: slice, columns: slice) -> Array:
        """The dot products of the items' rows, as (n, rows of an item, m, rows of an item)."""
        a = self._items(self.sides[0], rows)
        b = a if self.symmetric and rows == columns else self._items(self.sides[-1], columns)
        (n, p, width), (m, q, _) = a.shape, b.shape
        return (a.reshape(n * p, width) @ b.reshape(m * q, width).T).reshape(n, p, m, q)

    def _items(self, source: Array, part: slice) -> Array:
        return source[part] if self.ready else self.embed(self.call.load(source[part]))


def room(call: Call, shares: int) -> int:
    """The numbers that one of `shares` stacks may keep."""
    return working_numbers(call) // (2 * shares)


def stack_bases(call: Call, left: Array, right: Array, shares: int, *, polished: bool) -> Stacks:
    """Stacks whose product holds every ``A'B``."""
    shapes: list[Shape] = [(x.shape[2], x.shape[1]) for x in (left, right) if x is not None]
    cost = (3 if polished else 2) * left.shape[1] * max(shape[0] for shape in shapes)
    return Stacks(call, left, right, _polished_rows if polished else _rows, shapes, cost, shares)


def _rows(bases: Array) -> Array:
    return ops.contiguous(bases.swapaxes(1, 2))


def _polished_rows(bases: Array) -> Array:
    rows = _rows(bases)
    return polisher(gram(rows)) @ rows
