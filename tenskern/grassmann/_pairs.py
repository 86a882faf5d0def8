"""What distances and kernels need to know of all pairs of subspaces, as sources of tiles.

One contraction gives a whole tile, but only through cosines, which hide small angles. Where those
matter, the formulas measure every pair from its own sines, and the routes only the few pairs that
need it. An `exact` of None stands for a bandwidth that cannot be read, and so may be narrow.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import tensorly as tl

from tenskern._arrays import Array, get_config, ops
from tenskern._engine import TileFunction, Tiles, formula
from tenskern.grassmann._angle_sums import log_volume, paired_measure
from tenskern.grassmann._angles import (
    OfAngles,
    paired_cost,
    squared_chord,
    weighted_chord,
)
from tenskern.grassmann._basis_pair import BasisPair
from tenskern.grassmann._cuda import cuda_angle_measures
from tenskern.grassmann._measures import (
    Chords,
    Volumes,
    refined_angles,
    refined_chords,
    refined_volumes,
)


@formula(refined_chords)
def squared_chords(pair: BasisPair, exact: bool | None, weighted: bool) -> Tiles:
    """``sum sin^2``. For `weighted` bases, of one rank, ``|A A' - B B'|_F^2 / 2``."""
    if _needs_sines(pair, exact):
        return _each_pair(pair, weighted_chord if weighted else squared_chord)
    return _from_cosines(partial(Chords, exact=False, weighted=weighted), pair, wide=exact is None)


@formula(refined_volumes)
def log_volumes(pair: BasisPair, exact: bool | None) -> Tiles:
    """``-sum log cos^2``, whatever the ranks."""
    if _needs_sines(pair, exact) or pair.ranks[0] != pair.ranks[1]:
        return angle_measures(pair, log_volume)
    return _from_cosines(partial(Volumes, exact=False), pair, wide=exact is None)


@formula(cuda_angle_measures, refined_angles)
def angle_measures(pair: BasisPair, measure: OfAngles) -> Tiles:
    """Any function of the sines and cosines of the principal angles that is never negative."""
    return _each_pair(pair, partial(paired_measure, pair.call, measure))


def _needs_sines(pair: BasisPair, exact: bool | None) -> bool:
    """Under an unknown bandwidth, float64 cosines resolve all that float32 bases can hold."""
    double = get_config().precision == "double" and ops.has_float64()
    return not (pair.call.work == "float32" and double) if exact is None else exact


def _from_cosines(measure: Callable[[BasisPair], Tiles], pair: BasisPair, *, wide: bool) -> Tiles:
    """The tiles of `measure`. With `wide`, it works in float64."""
    if not wide:
        return measure(pair)
    source = measure(replace(pair.checked(), call=replace(pair.call, work="float64")))
    return TileFunction.mapping(lambda values: ops.astype(values, pair.call.work), source)


def _each_pair(pair: BasisPair, paired: Callable[[Array, Array], Array]) -> Tiles:
    """The tiles of a function of two chunks of bases that is 0 between equal ones."""
    pair = pair.checked()

    def tile(rows: slice, columns: slice) -> Array:
        a = pair.call.load(pair.left[..., rows, None, :, :])
        b = pair.call.load(pair.given[-1][..., None, columns, :, :])
        shape = (*a.shape[:-3], b.shape[-3])
        full = [ops.broadcast_to(x, (*shape, *x.shape[-2:])) for x in (a, b)]
        values = paired(*(x.reshape(-1, *x.shape[-2:]) for x in full)).reshape(shape)
        if pair.on_diagonal(rows, columns):
            return tl.where(ops.off_diagonal(values), values, 0.0)
        return values

    item_cost = 3 * pair.left.shape[-2] * max(pair.ranks)
    return TileFunction(tile, paired_cost(pair.left, pair.given[-1]), item_cost)
