"""HOSVD factors from Gram matrices that are formed without unfolding or rescaling the tensors."""

import math
from collections.abc import Sequence

import numpy as np

from tenskern._arrays import Array, Shape, ops
from tenskern._engine import LARGEST, Call, Policy, are_small, route
from tenskern._linalg import (
    TWO_SHIFTS,
    eigh,
    find_ties,
    matrix_gram,
    one_pass_suffices,
    refined_axes,
    settle_ties,
    stand_apart,
    well_conditioned,
)
from tenskern._simd import LARGEST_SIDE, MOST_DECLINED, runs_compiled
from tenskern.algebra._contractions import mode_grams
from tenskern.algebra._modes import unfolding

# Smaller tensors are faster side by side in lanes, and larger ones in BLAS.
_FEWEST, _MOST = 1024, 2**16


def unscaled_grams(x: Array) -> Sequence[Array] | None:
    """`mode_grams`, or None if the squares of some tensor come near overflow or underflow."""
    grams, limit = mode_grams(x), LARGEST[ops.dtype(x)] ** 0.3
    norms = ops.sum(ops.diagonal(grams[0]), 1)
    return grams if bool(((norms > 1 / limit) & (norms < limit)).all()) else None


def is_compact(x: Array) -> bool:
    """Whether every unfolding of a chunk is short and wide."""
    size = math.prod(x.shape[1:])
    return x.ndim > 3 and all(side <= LARGEST_SIDE and side * side <= size for side in x.shape[1:])


def fits_lanes(chosen: Policy, call: Call, x: Array) -> bool:
    """Whether `factors_in_lanes` takes a batch with one leading axis, and repays."""
    sized = is_compact(x) and len(x) > MOST_DECLINED and _FEWEST <= math.prod(x.shape[1:]) <= _MOST
    return sized and chosen.backend == "numpy" and call.dtype == "float64" and runs_compiled(x)


def factors_in_lanes(x: Array, ranks: Shape, floor: float) -> tuple[list[Array], Array]:
    """A chunk's HOSVD factors from one Numba routine, with their signs fixed, and a mask.

    The mask marks the tensors that are left to a formula: those that are not finite or of an
    extreme size, and those whose singular values may tie or sink to `floor` times the largest.
    """
    from tenskern.algebra._numba import _factors

    return _factors.factors_of(x, ranks, floor)


def _suits(policy: Policy, call: Call, x: Array, ranks: Shape, floor: float) -> bool:
    return is_compact(x) and runs_compiled(x)


@route(_suits)
def from_mode_grams(call: Call, x: Array, ranks: Shape, floor: float) -> list[Array]:
    if (grams := unscaled_grams(x)) is None:
        return NotImplemented
    factors = []
    for mode, ((squares, basis), rank) in enumerate(zip(map(eigh, grams), ranks, strict=True)):
        rough = one_pass_suffices(call, rank, squares.shape[1])
        if not (rough or well_conditioned(squares, rank)):
            matrix = unfolding(x, mode)
            basis, squares = refined_axes(matrix_gram, [matrix], basis, None, rank, TWO_SHIFTS)
        factors.append(settle_ties(basis, find_ties(squares, rough=rough), rank)[:, :, :rank])
    return factors


def _is_one_small_tensor(policy: Policy, call: Call, x: Array, ranks: Shape, floor: float) -> bool:
    return len(x) == 1 and not policy.compiled and are_small(x) and is_compact(x)


@route(_is_one_small_tensor)
def of_one_tensor(call: Call, x: Array, ranks: Shape, floor: float) -> list[Array]:
    """LAPACK on each mode's Gram matrix. It declines values near each other or near zero."""
    if not 1e-40 < np.abs(x).max() < 1e40:
        return NotImplemented
    factors = []
    for mode, rank in enumerate(ranks, 1):
        rows = x.swapaxes(1, mode).reshape(x.shape[mode], -1)
        squares, basis = np.linalg.eigh(rows @ rows.T)
        if not stand_apart(squares[::-1], rank):
            return NotImplemented
        factors.append(basis[None, :, : -rank - 1 : -1])
    return factors
