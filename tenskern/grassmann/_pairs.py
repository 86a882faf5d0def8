"""What distances and kernels need to know of all pairs of subspaces, as sources of tiles.

One contraction gives a whole tile, but only through cosines, which hide small angles. Where those
matter, the formulas measure every pair from its own sines. An `exact` of None, for a bandwidth
that cannot be read, leaves that to the fast paths, which can tell the few pairs that need it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import tensorly as tl

from tenskern._arrays import Array, identity, ops
from tenskern._engine import (
    Call,
    TileFunction,
    Tiles,
    broadcast_batches,
    contract_chunk,
    formula,
    map_tiles,
    validate,
)
from tenskern._linalg import gram, log_abs_det, polish, root, safe_divisor
from tenskern.grassmann._angles import log_volume, paired_cost, sines_and_cosines, squared_chord
from tenskern.grassmann._bases import check_bases, check_one_space, check_shape

OfAngles: TypeAlias = Callable[[Array, Array], Array]  # (sines, cosines) -> one value a pair


@dataclass(frozen=True)
class BasisPair:
    """The (..., n, d, p) and (..., m, d, q) bases of matrices of pairs."""

    call: Call
    left: Array
    right: Array = None  # None means `left` again
    unchecked: bool = False  # these are the caller's X and Y, whose values are yet to be checked
    shares: int = 1  # how many of these share the working memory
    weights: tuple[Array, ...] = ()  # for each side, the (..., n, p) squared lengths of its columns

    @property
    def given(self) -> list[Array]:
        return [self.left] if self.right is None else [self.left, self.right]

    @property
    def ranks(self) -> tuple[int, int]:
        return self.left.shape[-1], self.given[-1].shape[-1]

    def on_diagonal(self, rows: slice, columns: slice) -> bool:
        return self.right is None and rows == columns

    def with_bases(self, bases: list[Array]) -> "BasisPair":
        right = None if self.right is None else bases[1]
        return replace(self, left=bases[0], right=right, weights=())

    def checked(self) -> "BasisPair":
        """This pair, with its values checked now and its `weights` applied."""
        if self.unchecked:
            for name, bases in zip("XY", self.given, strict=False):
                check_bases(self.call, name, bases)
        weights = [tl.sqrt(w)[..., None, :] for w in self.weights]
        scaled = [bases * w for bases, w in zip(self.given, weights, strict=False)]
        return replace(self.with_bases(scaled or self.given), unchecked=False)

    def matrix(self, tiles: Tiles, progress: bool = False) -> Array:
        """The matrices of which these are the `tiles`."""
        batch, counts = tuple(self.left.shape[:-3]), [x.shape[-3] for x in self.given]
        return map_tiles(
            self.call, tiles, *counts, batch=batch, progress=progress, inputs=self.given
        )


def validate_pair(X: Any, Y: Any, *, spectral: bool = False) -> BasisPair:
    """The arguments of a kernel or of pairwise distances, with their batch axes broadcast."""
    call, (X, Y) = validate(X=X, Y=Y, optional="Y", spectral=spectral)
    named = {name: x for name, x in (("X", X), ("Y", Y)) if x is not None}
    for name, bases in named.items():
        check_shape(name, bases)
        if bases.ndim < 3:
            raise ValueError(
                f"{name} has shape {tuple(bases.shape)}; kernels and pairwise distances take "
                "stacks (..., n, d, p) of bases, so pass a single basis as basis[None]"
            )
    check_one_space(X, X if Y is None else Y)
    batch = broadcast_batches(**{name: tuple(x.shape[:-3]) for name, x in named.items()})
    sides = [ops.broadcast_to(x, (*batch, *x.shape[-3:])) if batch else x for x in named.values()]
    return BasisPair(call, sides[0], None if Y is None else sides[1], unchecked=True)


@formula()
def overlaps(pair: BasisPair) -> Tiles:
    """``|A'B|_F^2``, for columns that need not be orthonormal."""
    return _tiles(pair, _overlap, 3 * math.prod(pair.ranks))


@formula()
def log_determinants(pair: BasisPair) -> Tiles:
    """``-log det(A'B)^2`` for bases of one rank, just as they come out."""
    return _tiles(pair, _log_determinant, 6 * math.prod(pair.ranks))


@formula()
def squared_chords(pair: BasisPair, exact: bool | None, weighted: bool) -> Tiles:
    """``sum sin^2``. For `weighted` bases, of one rank, ``|A A' - B B'|_F^2 / 2``."""
    if exact:
        return _each_pair(pair, weighted_chord if weighted else squared_chord)

    def measure(a: Array, b: Array) -> Array:
        if not weighted:
            return tl.clip(min(pair.ranks) - _overlap(polish(a), polish(b)), 0.0)
        most = half_norms(a)[..., :, None] + half_norms(b)[..., None, :]
        return tl.clip(most - _overlap(a, b), 0.0)

    return _tiles(pair, measure, 3 * math.prod(pair.ranks) + 3, zero_diagonal=True)


@formula()
def log_volumes(pair: BasisPair, exact: bool | None) -> Tiles:
    """``-sum log cos^2``, whatever the ranks."""
    if exact or pair.ranks[0] != pair.ranks[1]:
        return angle_measures(pair, log_volume)

    def measure(a: Array, b: Array) -> Array:
        return tl.clip(_log_determinant(polish(a), polish(b)), 0.0)

    return _tiles(pair, measure, 6 * math.prod(pair.ranks), zero_diagonal=True)


@formula()
def angle_measures(pair: BasisPair, measure: OfAngles) -> Tiles:
    """Any function of the sines and cosines of the principal angles that is never negative."""
    return _each_pair(pair, lambda a, b: measure(*sines_and_cosines(pair.call, a, b)))


def _crosses(a: Array, b: Array) -> Array:
    return contract_chunk("...ndp,...mdq->...nmpq", a, b)


def _overlap(a: Array, b: Array) -> Array:
    return tl.sum(_crosses(a, b) ** 2, axis=(-2, -1))


def _log_determinant(a: Array, b: Array) -> Array:
    return -2 * log_abs_det(_crosses(a, b))


def _tiles(
    pair: BasisPair, measure: Callable[..., Array], cost: int, *, zero_diagonal: bool = False
) -> Tiles:
    """The tiles of ``measure(A, B)``, which holds `cost` numbers for each pair."""
    pair = pair.checked()

    def tile(rows: slice, columns: slice) -> Array:
        sides = (pair.left, rows), (pair.given[-1], columns)
        values = measure(*(pair.call.load(x[..., part, :, :]) for x, part in sides))
        if zero_diagonal and pair.on_diagonal(rows, columns):
            return tl.where(ops.off_diagonal(values), values, 0.0)
        return values

    return TileFunction(tile, cost, 3 * pair.left.shape[-2] * max(pair.ranks))


def _each_pair(pair: BasisPair, paired: Callable[[Array, Array], Array]) -> Tiles:
    """The tiles of a function of two chunks of bases that is 0 between equal ones."""

    def measure(a: Array, b: Array) -> Array:
        shape = (*a.shape[:-2], b.shape[-3])
        sides = a[..., :, None, :, :], b[..., None, :, :, :]
        full = [ops.broadcast_to(x, (*shape, *x.shape[-2:])) for x in sides]
        return paired(*(x.reshape(-1, *x.shape[-2:]) for x in full)).reshape(shape)

    return _tiles(pair, measure, paired_cost(pair.left, pair.given[-1]), zero_diagonal=True)


def unit_columns(bases: Array) -> tuple[Array, Array]:
    """Columns of length 1 or 0, and their former lengths as (..., 1, p)."""
    lengths = root(ops.sum(bases * bases, -2))
    return bases / safe_divisor(lengths), lengths


def half_norms(bases: Array) -> Array:
    """``|A'A|_F^2 / 2``. With it, ``|A A' - B B'|^2 / 2`` is the two halves less ``|A'B|^2``."""
    return 0.5 * tl.sum(gram(bases.swapaxes(-1, -2)) ** 2, axis=(-2, -1))


def weighted_chord(left: Array, right: Array) -> Array:
    """``|A A' - B B'|_F^2 / 2``, summed over its blocks within and across the span of A."""
    (a, a_lengths), (b, b_lengths) = unit_columns(left), unit_columns(right)
    a, b = polish(a), polish(b) * b_lengths
    cross = a.swapaxes(1, 2) @ b
    outside = gram((b - a @ cross).swapaxes(1, 2))
    within = a_lengths**2 * identity(a, a.shape[2]) - gram(cross)
    across = outside * gram(cross.swapaxes(1, 2))
    return tl.sum(0.5 * within**2 + across + 0.5 * outside**2, axis=(1, 2))
