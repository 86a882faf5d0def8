"""CP decompositions of a whole chunk of tensors at once."""

import math
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, identity, ops
from tenskern._engine import EPS, none_left
from tenskern._linalg._scaling import max_abs
from tenskern._linalg._solvers import gram

# Moves the start off the saddle points where the HOSVD of a structured tensor puts it.
_NUDGE = 0.01


def alternating_least_squares(
    unfoldings: list[Array], bases: list[Array], rank: int, sweeps: int, tol: float
) -> list[Array]:
    """The (n, d_m, rank) factors of tensors of norm 1 or 0, starting from their HOSVD `bases`.

    These are the sweeps of TensorLy's `parafac`, which takes one tensor and reads its error back
    at every sweep. Here each tensor keeps its factors from the sweep at which it settles.
    """
    factors = [_start(basis, rank, mode, len(bases)) for mode, basis in enumerate(bases)]
    ridge = 64 * EPS[ops.dtype(bases[0])] * identity(bases[0], rank)
    grams = [gram(factor.swapaxes(1, 2)) for factor in factors]
    error: Array = math.inf
    moving = max_abs(factors[0], 2) >= 0
    for _ in range(sweeps):
        for mode, matrix in enumerate(unfoldings):
            others: Array = math.prod(grams[:mode] + grams[mode + 1 :])
            target = matrix @ _khatri_rao(factors[:mode] + factors[mode + 1 :])
            # Two triangular factors in turn lose half the digits that their product would.
            half = ops.inv(ops.cholesky(others + ridge * tl.clip(max_abs(others, 2), 1.0)))
            factors[mode] = tl.where(moving, target @ half.swapaxes(1, 2) @ half, factors[mode])
            grams[mode] = gram(factors[mode].swapaxes(1, 2))
        square = 1 + ops.sum(others * grams[-1], (1, 2)) - 2 * ops.sum(target * factors[-1], (1, 2))
        error, previous = tl.sqrt(tl.abs(ops.detach(square))), error
        moving = moving & (tl.abs(error - previous) >= tol)
        if none_left(moving):
            break
    return factors


def _start(basis: Array, rank: int, mode: int, order: int) -> Array:
    if order == 2:  # the SVD is the one CP of a matrix that does not depend on the start
        return basis
    count, side, known = basis.shape
    noise = _noise(basis, mode, side, rank)
    extra = ops.broadcast_to(noise[:, known:], (count, side, rank - known))
    return tl.concatenate([basis + _NUDGE * noise[:, :known], extra], axis=2)


@constant_table
def _noise(mode: int, side: int, rank: int) -> Any:
    return np.random.default_rng(mode).normal(scale=side**-0.5, size=(side, rank))


def _khatri_rao(factors: list[Array]) -> Array:
    product, *rest = factors
    for factor in rest:
        product = (product[:, :, None] * factor[:, None]).reshape(len(factor), -1, factor.shape[2])
    return product
