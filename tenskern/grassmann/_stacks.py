"""Two stacks of bases, laid out so that a tile of their pairs is one matrix product."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tenskern._arrays import Array, ops
from tenskern._engine import (
    EPS,
    LARGEST_RANK,
    Call,
    checking,
    map_batch,
    runs_compiled,
    working_numbers,
)
from tenskern.algebra._internal import _simplex, gram
from tenskern.grassmann._bases import (
    check_bases,
    check_one_space,
    check_shape,
    check_strays,
    polish,
    polisher,
    stray,
    strays,
    validate_required,
)

# The numbers that a CPU works on at a time, so that they stay in its nearer caches.
_STRIP = 2**18
# A cost that gives compiled work tiles of about 190 x 190: few calls, and enough for all threads.
_COMPILED_TILES = 112


@dataclass(frozen=True)
class Sides:
    """The (n, d, p) and (m, d, q) bases of a matrix of pairs; `right=None` means `left` again."""

    call: Call
    left: Array
    right: Array = None
    unchecked: bool = False  # the caller's X and Y, whose values `Stacks` checks on its way
    shares: int = 1  # how many of these share the working memory

    @property
    def given(self) -> list[Array]:
        return [self.left] if self.right is None else [self.left, self.right]

    @property
    def ranks(self) -> tuple[int, int]:
        return self.left.shape[2], self.given[-1].shape[2]

    @property
    def room(self) -> int:
        """The numbers that may be kept from tile to tile."""
        return working_numbers(self.call) // (2 * self.shares)

    @property
    def compiles(self) -> bool:
        """Whether the block functions would run compiled on these bases."""
        return max(self.ranks) <= LARGEST_RANK and runs_compiled(
            *(self.call.load(bases[:0]) for bases in self.given)
        )

    def on_diagonal(self, rows: slice, columns: slice) -> bool:
        return self.right is None and rows == columns

    def checked(self) -> "Sides":
        """These sides, with their values checked now."""
        if self.unchecked:
            for name, bases in zip("XY", self.given, strict=False):
                check_bases(self.call, name, bases)
        return replace(self, unchecked=False)


def validate_sides(X: Any, Y: Any, *, spectral: bool = False) -> Sides:
    """The door of kernels and pairwise distances."""
    call, (X, Y) = validate_required(("Y",), X=X, Y=Y, spectral=spectral)
    sides = Sides(call, X, Y, unchecked=True)
    for name, bases in zip("XY", sides.given, strict=False):
        check_shape(name, bases)
        if bases.ndim != 3:
            raise ValueError(
                f"{name} has shape {tuple(bases.shape)}; kernels and pairwise distances take "
                "stacks (n, d, p) of bases, so pass a single basis as basis[None]"
            )
    check_one_space(X, sides.given[-1])
    return sides


class Stacks:
    """Each basis as rows: its columns or its `packed` projector, and `polished` first if asked.

    The rows are made once if they fit, and else tile by tile, at `item_cost` numbers a basis.
    `twinned` says that `reduce` gets a function with a compiled twin, which reads bases in place.
    """

    def __init__(
        self, sides: Sides, *, packed: bool = False, polished: bool = False, twinned: bool = False
    ) -> None:
        self.sides, self.sources = sides, sides.given
        self.packed, self.polished = packed, polished
        self.compiled = twinned and not packed and sides.compiles
        if self.compiled and all(map(_readable_in_place, sides.given)):
            if _check_and_judge(sides, polished):
                self.sources = [bases.swapaxes(1, 2) for bases in sides.given]
                self.ready, self.item_cost = True, 0
                return
            sides = replace(sides, unchecked=False)
        side = sides.left.shape[1]
        if packed:
            shapes = [(1, _simplex.simplex_size(side, 2))] * 2
            cost = shapes[0][1] + 2 * side**2
        else:
            shapes = [(rank, side) for rank in sides.ranks]
            cost = 3 * side * max(sides.ranks)
        named = list(zip("XY", sides.given, shapes, strict=False))
        self.ready = sum(len(x) * shape[0] * shape[1] for _, x, shape in named) <= sides.room
        self.item_cost = 0 if self.ready else cost
        self.fused = self.ready and sides.unchecked and checking() and not packed
        if not self.fused:
            sides.checked()
        if self.ready:
            self.sources = [self._all_rows(*each, cost) for each in named]

    def parts(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        """The two (bases, rows of a basis, width) arrays whose products make a tile."""
        left = self._part(self.sources[0], rows)
        mirrored = self.sides.on_diagonal(rows, columns)
        return left, left if mirrored else self._part(self.sources[-1], columns)

    def pair_cost(self, cost: int) -> int:
        """What a pair holds in `reduce`, whose function takes `cost` numbers for it."""
        if self.compiled:
            return _COMPILED_TILES
        p, q = self.sides.ranks
        return p * q + (cost if self.sides.call.gpu or self.sides.call.tracked else 1)

    def reduce(
        self, rows: slice, columns: slice, function: Callable[..., Array], cost: int, *more: Any
    ) -> Array:
        """The (n, m) tile of a block function, which a CPU takes in strips that fit its cache."""
        call, (p, q) = self.sides.call, self.sides.ranks
        # A library that shares each operation among its own threads needs larger ones.
        size = _STRIP * (4 if ops.own_threads() else 1)
        pairs = min(size // (p * q), min(4 * size, working_numbers(call) // 4) // cost)
        strip = None if call.gpu or call.tracked else pairs
        mirrored = self.sides.on_diagonal(rows, columns)
        return function(*self.parts(rows, columns), mirrored, strip, *more)

    def _part(self, source: Array, part: slice) -> Array:
        return source[part] if self.ready else self._rows(self.sides.call.load(source[part]))[0]

    def _all_rows(self, name: str, bases: Array, shape: tuple[int, int], cost: int) -> Array:
        call = self.sides.call
        work, shapes = replace(call, dtype=call.work), [shape, ()] if self.fused else [shape]
        # The cost is overstated so that a CPU's chunks stay in its nearer caches.
        with np.errstate(over="ignore", invalid="ignore"):
            rows, *errors = map_batch(work, self._rows, [bases], (len(bases),), shapes, 4 * cost)
        if self.fused:
            with ops.scope(call.device):
                check_strays(call, name, bases, *errors)
        return rows

    def _rows(self, bases: Array) -> list[Array]:
        """A chunk's rows and, if its check is fused with this pass, its `stray`."""
        if self.packed:
            return [packed_projectors(polish(bases) if self.polished else bases)[:, None]]
        rows = ops.contiguous(bases.swapaxes(1, 2))
        if not (self.polished or self.fused):
            return [rows]
        products = rows @ bases
        if self.polished:
            rows = polisher(products) @ rows
        return [rows, stray(products)] if self.fused else [rows]


def _readable_in_place(bases: Array) -> bool:
    """Whether the kernels need no copy of these bases: float64, and without gaps in memory."""
    view = ops.host_view(bases) if runs_compiled(bases) else None
    if view is None:
        return False
    return bool(view.flags.c_contiguous or view.swapaxes(1, 2).flags.c_contiguous)


def _check_and_judge(sides: Sides, polished: bool) -> bool:
    """Check float64 sides, and tell whether they will do as they are.

    Polishing leaves a few roundings of error, so it cannot improve on bases that have no more.
    """
    if not polished:
        sides.checked()
        return True
    errors = [strays(sides.call, bases) for bases in sides.given]
    if sides.unchecked and checking():
        for name, bases, own in zip("XY", sides.given, errors, strict=False):
            check_strays(sides.call, name, bases, own)
    return all(bool((own <= 8 * EPS["float64"]).all()) for own in errors)


def packed_projectors(bases: Array) -> Array:
    """``pack(A A')`` for a chunk of bases."""
    return _simplex.weigh(_simplex.cut(gram(bases)), bases.shape[1], 2)
