"""What distances and kernels need to know of all pairs of subspaces, a tile at a time.

One matrix product gives a whole tile, but only through cosines, which hide small angles. Each
measure therefore has a second, exact form for paired bases, and the pairs of a tile that need
it are measured again.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol, TypeAlias

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, identity, ops
from tenskern._engine import EPS, Call, budget, even_slices, map_batch, map_tiles, safe_divisor
from tenskern.algebra._internal import gram
from tenskern.grassmann._angles import decompose, paired_cost, sines_and_cosines
from tenskern.grassmann._bases import polish
from tenskern.grassmann._blocks import block_log_determinants, block_ratios, reduce_blocks
from tenskern.grassmann._overlap import Overlap
from tenskern.grassmann._planes import LARGEST_SIDE, NODES_AT_ONCE, arc_rule
from tenskern.grassmann._small import root, squared_singular_values
from tenskern.grassmann._stacks import Sides, Stacks

OfAngles: TypeAlias = Callable[[Array, Array], Array]  # (sines, cosines) -> one value a pair


class Tiles(Protocol):
    """A source of tiles, with the costs that `map_tiles` asks for."""

    pair_cost: int
    item_cost: int

    def __call__(self, rows: slice, columns: slice) -> Array: ...


def assemble(
    sides: Sides,
    tile: Callable[[slice, slice], Array],
    sources: Sequence[Tiles],
    progress: bool = False,
) -> Array:
    """The matrix of a `tile` function that draws on `sources`, one after the other."""
    return map_tiles(
        sides.call,
        tile,
        len(sides.left),
        None if sides.right is None else len(sides.right),
        pair_cost=max(x.pair_cost for x in sources) + (2 if len(sources) > 1 else 0),
        item_cost=max(x.item_cost for x in sources),
        progress=progress,
    )


class _Measure:
    """A measure that is 0 between a subspace and itself. `exact` keeps small angles."""

    pair_cost: int
    item_cost: int

    def __init__(self, sides: Sides, exact: bool) -> None:
        self.sides, self.call = sides, sides.call
        call = sides.call
        self.near = EPS[call.work] ** 0.25  # a squared angle that cosines give to 3/4 of its digits
        # Float64 cosines of narrower input miss only angles that its rounding blurs anyway.
        self.exact = exact and (call.may_wait or call.eps**2 < 16 * EPS[call.work])

    def fast(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        """A tile, and which of its entries are in doubt; that may be None if not `exact`."""
        raise NotImplementedError

    def paired(self, left: Array, right: Array) -> Array:
        """The exact values for two chunks of bases."""
        raise NotImplementedError

    def __call__(self, rows: slice, columns: slice) -> Array:
        left, right = self.sides.left[rows], self.sides.given[-1][columns]
        mirrored = self.sides.on_diagonal(rows, columns)
        if self.exact and not self.call.may_wait:  # finding the doubtful pairs would be a wait
            shape = len(left), len(right)
            every = _indices(left, shape[0])[:, None], _indices(left, shape[1])
            i, j = (ops.broadcast_to(x, shape).reshape(-1) for x in every)
            values, doubt = self._again(left, right, i, j).reshape(shape), None
        else:
            values, doubt = self.fast(rows, columns)
        if mirrored:
            apart = ops.off_diagonal(values)
            values, doubt = tl.where(apart, values, 0.0), None if doubt is None else doubt & apart
        if doubt is None or not bool(doubt.any()):
            return values
        i, j = ops.xp.where(ops.xp.triu(doubt | doubt.T) if mirrored else doubt)
        values, exact = tl.where(doubt, 0.0, values), self._again(left, right, i, j)
        values[i, j] = exact
        if mirrored:
            values[j, i] = exact
        return values

    def _again(self, left: Array, right: Array, i: Array, j: Array) -> Array:
        """The exact values of ``left[i]`` against ``right[j]``."""
        cost, load = paired_cost(left, right), self.call.load
        most = budget(self.call, cost).numbers // (2 * cost)
        if not self.call.gpu:  # a few doubtful pairs should not outweigh the tile's own bases
            most = min(most, max(2**16 // cost, (len(left) + len(right)) // 4, len(i) // 16))
        parts = even_slices(len(i), most)
        pieces = [self.paired(load(left[i[part]]), load(right[j[part]])) for part in parts]
        return tl.concatenate(pieces, axis=0)


@constant_table
def _indices(count: int) -> Array:
    return np.arange(count)


class Chords(_Measure):
    """``sum sin^2``. For `weighted` bases, of one rank, ``|A A' - B B'|_F^2 / 2``."""

    def __init__(self, sides: Sides, *, exact: bool, weighted: bool = False) -> None:
        super().__init__(sides, exact)
        self.overlap, self.weighted = Overlap(sides, polished=not weighted), weighted
        self.pair_cost, self.item_cost = self.overlap.pair_cost + 3, self.overlap.item_cost
        # |A A' - B B'|^2 / 2 = |A'A|^2 / 2 + |B'B|^2 / 2 - |A'B|^2
        self.halves = [_half_norms(sides.call, x) for x in sides.given if weighted]

    def fast(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        most: Array = min(self.sides.ranks)
        if self.weighted:
            most = self.halves[0][rows, None] + self.halves[-1][None, columns]
        values = tl.clip(most - self.overlap(rows, columns), 0.0)
        return values, values < self.near * most if self.exact else None

    def paired(self, left: Array, right: Array) -> Array:
        return _weighted_chord(left, right) if self.weighted else squared_chord(left, right)


class Spectra(_Measure):
    """Any function of the sines and cosines of the principal angles that is never negative."""

    def __init__(self, sides: Sides, function: OfAngles) -> None:
        super().__init__(sides, exact=True)
        self.function, self.stacks = function, Stacks(sides, polished=True)
        self.cost = 4 * math.prod(sides.ranks) + 8 * min(sides.ranks)
        self.pair_cost, self.item_cost = self.stacks.pair_cost(self.cost) + 3, self.stacks.item_cost

    def fast(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        values = self.stacks.reduce(rows, columns, reduce_blocks, self.cost, self._marked)
        return values, values < 0 if self.exact else None

    def paired(self, left: Array, right: Array) -> Array:
        return self.function(*sines_and_cosines(self.call, left, right))

    def _marked(self, product: Array) -> Array:
        """The values, with -1 for those in doubt."""
        n, p, m, q = product.shape
        cross = tl.transpose(product, (0, 2, 1, 3) if p >= q else (0, 2, 3, 1))
        squares = squared_singular_values(cross.reshape(n * m, max(p, q), min(p, q)))
        values = self.function(root(1 - squares), root(squares))
        if self.exact:  # squaring also blurs the cosines that are far smaller than the largest
            least, most = squares[:, -1], squares[:, 0]
            doubt = (least > 1 - self.near) | (least < (self.near * most) ** 2)
            values = tl.where(doubt, -1.0, values)
        return values.reshape(n, m)


class _Arcs(_Measure):
    """``sum t^2``, by the `arc_rule`."""

    def __init__(self, sides: Sides) -> None:
        super().__init__(sides, exact=True)
        self.stacks, self.rank = Stacks(sides, polished=True, twinned=True), min(sides.ranks)
        with ops.scope(self.call.device):
            self.rule = arc_rule(self.call.load(sides.left[:0]), self.rank)
        nodes = len(self.rule) if self.call.gpu else NODES_AT_ONCE
        self.cost = 4 * math.prod(sides.ranks) + 8 * self.rank + 3 * nodes
        self.pair_cost, self.item_cost = self.stacks.pair_cost(self.cost) + 3, self.stacks.item_cost

    def fast(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        values = self.stacks.reduce(rows, columns, block_ratios, self.cost, self.rule)
        return values, values < self.near * self.rank if self.exact else None

    def paired(self, left: Array, right: Array) -> Array:
        return arcs(*sines_and_cosines(self.call, left, right))


class Determinants:
    """Tiles of ``-log det(A'B)^2`` for bases of one rank, just as they come out."""

    def __init__(self, sides: Sides, *, polished: bool = False) -> None:
        side, rank = sides.left.shape[1:]
        self.work, self.cost = sides.call.work, 4 * rank**2 + 4
        wide = replace(sides, call=replace(sides.call, work="float64"))
        if side < 32 * rank and wide.compiles:  # that gains more than a float32 product does
            sides = wide
        self.stacks = Stacks(sides, polished=polished, twinned=True)
        self.pair_cost, self.item_cost = self.stacks.pair_cost(self.cost) + 3, self.stacks.item_cost

    def __call__(self, rows: slice, columns: slice) -> Array:
        logs = self.stacks.reduce(rows, columns, block_log_determinants, self.cost)
        return -2 * ops.astype(logs, self.work)


class _Volumes(_Measure):
    def __init__(self, sides: Sides, exact: bool) -> None:
        super().__init__(sides, exact)
        self.determinants = Determinants(sides, polished=True)
        self.pair_cost, self.item_cost = self.determinants.pair_cost, self.determinants.item_cost

    def fast(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        values = tl.clip(self.determinants(rows, columns), 0.0)
        return values, values < self.near * self.sides.ranks[0] if self.exact else None

    def paired(self, left: Array, right: Array) -> Array:
        return log_volume(*sines_and_cosines(self.call, left, right))


def volumes(sides: Sides, *, exact: bool) -> Tiles:
    """Tiles of ``-sum log cos^2``, whatever the ranks."""
    p, q = sides.ranks
    return _Volumes(sides, exact) if p == q else Spectra(sides, log_volume)


def tiles_of(sides: Sides, measure: OfAngles | None) -> Tiles:
    """The fastest exact tiles of a measure of the angles; None is ``sum sin^2``."""
    call = sides.call
    if measure is None:
        return Chords(sides, exact=True)
    if measure is log_volume:
        return volumes(sides, exact=True)
    small = min(sides.ranks) > 1 and max(sides.ranks) <= LARGEST_SIDE
    if measure is arcs and small and call.work == "float64" and not call.tracked:
        return _Arcs(sides)
    return Spectra(sides, measure)


def arcs(sines: Array, cosines: Array) -> Array:
    """``sum t^2``."""
    return tl.sum(ops.xp.arctan2(sines, cosines) ** 2, axis=1)


def log_volume(sines: Array, cosines: Array) -> Array:
    """``-sum log cos^2``, infinite where a cosine is 0."""
    small, right_angle = sines < cosines, cosines <= 0
    by_sine = -ops.log1p(-(tl.where(small, sines, 0.0) ** 2))
    by_cosine = -2 * tl.log(tl.where(small | right_angle, 1.0, cosines))
    return tl.sum(tl.where(right_angle, math.inf, by_sine + by_cosine), axis=1)


def squared_chord(left: Array, right: Array) -> Array:
    """``sum sin^2`` for two chunks of bases."""
    return tl.sum(decompose(left, right)[1] ** 2, axis=(1, 2))


def unit_columns(bases: Array) -> tuple[Array, Array]:
    """Columns of length 1 or 0, and their former lengths as (n, 1, p)."""
    lengths = root(ops.sum(bases * bases, 1))
    return bases / safe_divisor(lengths), lengths


def _half_norms(call: Call, bases: Array) -> Array:
    def compute(chunk: Array) -> Array:
        return 0.5 * tl.sum(gram(chunk.swapaxes(1, 2)) ** 2, axis=(1, 2))

    work, cost = replace(call, dtype=call.work), 2 * bases.shape[1] * bases.shape[2]
    return map_batch(work, compute, [bases], (len(bases),), [()], cost)[0]


def _weighted_chord(left: Array, right: Array) -> Array:
    """``|A A' - B B'|_F^2 / 2``, summed over its blocks within and across the span of A."""
    (a, a_lengths), (b, b_lengths) = unit_columns(left), unit_columns(right)
    a, b = polish(a), polish(b) * b_lengths
    cross = a.swapaxes(1, 2) @ b
    outside = gram((b - a @ cross).swapaxes(1, 2))
    within = a_lengths**2 * identity(a, a.shape[2]) - gram(cross)
    across = outside * gram(cross.swapaxes(1, 2))
    return tl.sum(0.5 * within**2 + across + 0.5 * outside**2, axis=(1, 2))
