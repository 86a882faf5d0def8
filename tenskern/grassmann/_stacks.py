"""Two stacks of bases, laid out so that a tile of their pairs is one matrix product."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tenskern._arrays import Array, ops
from tenskern._engine import EPS, checking, map_batch, may_compile, policy, working_numbers
from tenskern._linalg import orthogonality_error, polish, polisher, simplices
from tenskern._simd import LARGEST_RANK, runs_compiled
from tenskern.grassmann._bases import check_errors, orthogonality_errors
from tenskern.grassmann._basis_pair import BasisPair
from tenskern.grassmann._embeddings import packed_projectors

# The numbers that a CPU works on at a time, so that they stay in its nearer caches.
_STRIP = 2**18
# A cost that gives compiled work tiles of about 190 x 190: few calls, and enough for all threads.
_COMPILED_TILES = 112


def room(pair: BasisPair) -> int:
    """The numbers that may be kept from tile to tile."""
    return working_numbers(pair.call) // (2 * pair.shares)


def compiles(pair: BasisPair) -> bool:
    """Whether the block functions would run compiled on these bases."""
    plain = pair.call.work == "float64" and not ops.tracks(*pair.given)
    return (
        plain
        and max(pair.ranks) <= LARGEST_RANK
        and may_compile(policy())
        and runs_compiled(pair.call.load(pair.left[:0]))
    )


class Stacks:
    """Each basis as rows: its columns or its `packed` projector, and `polished` first if asked.

    The rows are made once if they fit, and else tile by tile, at `item_cost` numbers a basis.
    Pass `compilable=True` if `reduce` gets a function with a kernel, which reads bases in place.
    """

    def __init__(
        self,
        pair: BasisPair,
        *,
        packed: bool = False,
        polished: bool = False,
        compilable: bool = False,
    ) -> None:
        self.pair, self.sources = pair, pair.given
        self.packed, self.polished = packed, polished
        self.compiled = compilable and not packed and compiles(pair)
        if self.compiled and all(map(_readable_in_place, pair.given)):
            if _check_and_judge(pair, polished):
                self.sources = [bases.swapaxes(1, 2) for bases in pair.given]
                self.ready, self.item_cost = True, 0
                return
            pair = replace(pair, unchecked=False)
        side = pair.left.shape[1]
        if packed:
            shapes = [(1, simplices.simplex_size(side, 2))] * 2
            cost = shapes[0][1] + 2 * side**2
        else:
            shapes = [(rank, side) for rank in pair.ranks]
            cost = 3 * side * max(pair.ranks)
        named = list(zip("XY", pair.given, shapes, strict=False))
        self.ready = sum(len(x) * shape[0] * shape[1] for _, x, shape in named) <= room(pair)
        self.item_cost = 0 if self.ready else cost
        self.fused = self.ready and pair.unchecked and checking() and not packed
        if not self.fused:
            pair.checked()
        if self.ready:
            self.sources = [self._all_rows(*each, cost) for each in named]

    def parts(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        """The two (bases, rows of a basis, width) arrays whose products make a tile."""
        left = self._part(self.sources[0], rows)
        mirrored = self.pair.on_diagonal(rows, columns)
        return left, left if mirrored else self._part(self.sources[-1], columns)

    def pair_cost(self, cost: int) -> int:
        """What a pair holds in `reduce`, whose function takes `cost` numbers for it."""
        if self.compiled:
            return _COMPILED_TILES
        p, q = self.pair.ranks
        return p * q + (cost if self.pair.call.gpu or self.pair.call.tracked else 1)

    def reduce(
        self, rows: slice, columns: slice, function: Callable[..., Array], cost: int, *more: Any
    ) -> Array:
        """The (n, m) tile of a block function, which a CPU takes in strips that fit its cache."""
        call, (p, q) = self.pair.call, self.pair.ranks
        # A library that shares each operation among its own threads needs larger ones.
        size = _STRIP * (4 if ops.own_threads() else 1)
        pairs = min(size // (p * q), min(4 * size, working_numbers(call) // 4) // cost)
        strip = None if call.gpu or call.tracked else pairs
        mirrored = self.pair.on_diagonal(rows, columns)
        return function(*self.parts(rows, columns), mirrored, strip, *more)

    def _part(self, source: Array, part: slice) -> Array:
        return source[part] if self.ready else self._rows(self.pair.call.load(source[part]))[0]

    def _all_rows(self, name: str, bases: Array, shape: tuple[int, int], cost: int) -> Array:
        call = self.pair.call
        work, shapes = call.wide, [shape, ()] if self.fused else [shape]
        # The cost is overstated so that a CPU's chunks stay in its nearer caches.
        with np.errstate(over="ignore", invalid="ignore"):
            rows, *errors = map_batch(work, self._rows, [bases], (len(bases),), shapes, 4 * cost)
        if self.fused:
            check_errors(call, name, bases, *errors)
        return rows

    def _rows(self, bases: Array) -> list[Array]:
        """A chunk's rows and, if its check is fused with this pass, its `orthogonality_error`."""
        if self.packed:
            return [packed_projectors(polish(bases) if self.polished else bases)[:, None]]
        rows = ops.contiguous(bases.swapaxes(1, 2))
        if not (self.polished or self.fused):
            return [rows]
        products = rows @ bases
        if self.polished:
            rows = polisher(products) @ rows
        return [rows, orthogonality_error(products)] if self.fused else [rows]


def _readable_in_place(bases: Array) -> bool:
    """Whether the kernels need no copy of these bases: float64, and without gaps in memory."""
    view = ops.host_view(bases) if runs_compiled(bases) else None
    if view is None:
        return False
    return bool(view.flags.c_contiguous or view.swapaxes(1, 2).flags.c_contiguous)


def _check_and_judge(pair: BasisPair, polished: bool) -> bool:
    """Check float64 bases, and tell whether they will do as they are.

    Polishing leaves a few roundings of error, so it cannot improve on bases that have no more.
    """
    if not polished:
        pair.checked()
        return True
    errors = [orthogonality_errors(pair.call, bases) for bases in pair.given]
    if pair.unchecked and checking():
        for name, bases, own in zip("XY", pair.given, errors, strict=False):
            check_errors(pair.call, name, bases, own)
    return all(bool((own <= 8 * EPS["float64"]).all()) for own in errors)
