"""What distances and kernels need to know of all pairs of subspaces, as sources of tiles.

One contraction gives a whole tile, but only through cosines, which hide small angles. Where those
matter, the formulas measure every pair from its own sines, and the routes only the few pairs that
need it. An `exact` of None stands for a bandwidth that cannot be read, and so may be narrow.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import tensorly as tl

from tenskern._arrays import Array, get_config, ops
from tenskern._engine import TileFunction, Tiles, contract_chunk, formula
from tenskern._linalg import log_abs_det, not_negative, polish
from tenskern.grassmann._angle_sums import log_volume, paired_measure
from tenskern.grassmann._angles import (
    OfAngles,
    half_norms,
    paired_cost,
    squared_chord,
    weighted_chord,
)
from tenskern.grassmann._basis_pair import BasisPair
from tenskern.grassmann._measures import (
    refined_angles,
    refined_chords,
    refined_volumes,
    stacked_determinants,
    stacked_overlaps,
    weighing_after_squaring,
)


@formula(stacked_overlaps)
def overlaps(pair: BasisPair) -> Tiles:
    """``|A'B|_F^2``, for columns that need not be orthonormal."""
    return _tiles(pair, _overlap, 3 * math.prod(pair.ranks))


@formula(stacked_determinants)
def log_determinants(pair: BasisPair) -> Tiles:
    """``-log det(A'B)^2`` for bases of one rank, just as they come out."""
    return _tiles(pair, _log_determinant, 6 * math.prod(pair.ranks))


@formula(weighing_after_squaring, refined_chords)
def squared_chords(pair: BasisPair, exact: bool | None, weighted: bool) -> Tiles:
    """``sum sin^2``. For `weighted` bases, of one rank, ``|A A' - B B'|_F^2 / 2``."""
    if _needs_sines(pair, exact):
        return _each_pair(pair, weighted_chord if weighted else squared_chord)

    def measure(a: Array, b: Array) -> Array:
        if not weighted:
            return not_negative(min(pair.ranks) - _overlap(polish(a), polish(b)))
        most = half_norms(a)[..., :, None] + half_norms(b)[..., None, :]
        return not_negative(most - _overlap(a, b))

    return _tiles(
        pair, measure, 3 * math.prod(pair.ranks) + 3, zero_diagonal=True, wide=exact is None
    )


@formula(refined_volumes)
def log_volumes(pair: BasisPair, exact: bool | None) -> Tiles:
    """``-sum log cos^2``, whatever the ranks."""
    if _needs_sines(pair, exact) or pair.ranks[0] != pair.ranks[1]:
        return angle_measures(pair, log_volume)

    def measure(a: Array, b: Array) -> Array:
        return not_negative(_log_determinant(polish(a), polish(b)))

    return _tiles(pair, measure, 6 * math.prod(pair.ranks), zero_diagonal=True, wide=exact is None)


@formula(refined_angles)
def angle_measures(pair: BasisPair, measure: OfAngles) -> Tiles:
    """Any function of the sines and cosines of the principal angles that is never negative."""
    return _each_pair(pair, partial(paired_measure, pair.call, measure))


def _needs_sines(pair: BasisPair, exact: bool | None) -> bool:
    """Under an unknown bandwidth, float64 cosines resolve all that float32 bases can hold."""
    double = get_config().precision == "double" and ops.has_float64()
    return not (pair.call.work == "float32" and double) if exact is None else exact


def _crosses(a: Array, b: Array) -> Array:
    return contract_chunk("...ndp,...mdq->...nmpq", a, b)


def _overlap(a: Array, b: Array) -> Array:
    return tl.sum(_crosses(a, b) ** 2, axis=(-2, -1))


def _log_determinant(a: Array, b: Array) -> Array:
    return -2 * log_abs_det(_crosses(a, b))


def _tiles(
    pair: BasisPair,
    measure: Callable[..., Array],
    cost: int,
    *,
    zero_diagonal: bool = False,
    wide: bool = False,
) -> Tiles:
    """The tiles of ``measure(A, B)``, which holds `cost` numbers for each pair.

    With `wide`, it is measured in float64.
    """
    pair = pair.checked()
    call = replace(pair.call, work="float64") if wide else pair.call

    def tile(rows: slice, columns: slice) -> Array:
        sides = (pair.left, rows), (pair.given[-1], columns)
        values = measure(*(call.load(x[..., part, :, :]) for x, part in sides))
        values = ops.astype(values, pair.call.work)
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
