"""CP factors in one canonical form, from tensors or from TensorLy's `CPTensor`."""

import math
from typing import Any

import numpy as np
import tensorly as tl
from tensorly.cp_tensor import CPTensor

from tenskern._arrays import Array, constant_table, identity, ops
from tenskern._engine import (
    EPS,
    Call,
    Collection,
    Part,
    as_array,
    check_finite,
    max_abs,
    noise_floor,
    none_left,
    safe_divisor,
    unit_scaled,
)
from tenskern._linalg import fix_signs, gram
from tenskern.algebra._internal import hosvd_cost, mode_factors, unfolding

# Moves the start off the saddle points where the HOSVD of a structured tensor puts it.
_NUDGE = 0.01


def is_cp(x: Any) -> bool:
    """Whether `x` is a list of decompositions."""
    return isinstance(x, list | tuple) and len(x) > 0 and all(isinstance(i, CPTensor) for i in x)


def given_factors(call: Call, name: str, items: Any) -> list[Array]:
    """One (n, d_m, rank) array for each mode; the first carries the weights."""
    for i, item in enumerate(items):
        if (item.shape, item.rank) != (items[0].shape, items[0].rank):
            raise ValueError(
                f"{name}[{i}] has shape {item.shape} and rank {item.rank}, but {name}[0] has "
                f"{items[0].shape} and {items[0].rank}; decompose them at one shape and rank"
            )
    parts = zip(*([item.weights, *item.factors] for item in items), strict=True)
    weights, first, *rest = (call.load(as_array(name, list(part), call)) for part in parts)
    factors = [first * weights[:, None, :], *rest]
    for mode, factor in enumerate(factors):
        check_finite(f"the factors of {name} in mode {mode}", factor)
    return factors


def decomposed(
    call: Call, tensors: Collection, rank: int, max_iter: int, tol: float, progress: bool
) -> list[Array]:
    """As `given_factors`, by alternating least squares, started from the HOSVD."""
    shape = tensors.common_shape()
    if len(shape) == 2 and rank > min(shape):
        raise ValueError(f"rank must be at most {min(shape)} for {shape} matrices, got {rank}")
    ranks = tuple(min(rank, side) for side in shape)
    cost = hosvd_cost(shape, ranks) + math.prod(shape) * (len(shape) + 2 * rank // min(shape) + 1)

    def compute(part: Part) -> list[Array]:
        x, scale = unit_scaled(tensors.stacked(part), len(shape))
        norm = tl.sqrt(safe_divisor(ops.sum(x * x, tuple(range(1, x.ndim)))))
        bases = [fix_signs(basis) for basis in mode_factors(call.wide, x, ranks, 0.0)]
        starts = [_start(basis, rank, mode, len(shape)) for mode, basis in enumerate(bases)]
        first, *rest = _alternate(call, x / norm, starts, max_iter, tol)
        return [first * norm.reshape(-1, 1, 1) * scale.reshape(-1, 1, 1), *rest]

    shapes = [(side, rank) for side in shape]
    return tensors.map(compute, shapes, lambda _: cost, call=call.wide, progress=progress)


def balanced(call: Call, factors: list[Array]) -> list[Array]:
    """The same tensors, with each term's weight spread evenly and its signs fixed.

    In every mode but the last, a factor's largest entry is positive; the last takes the sign
    that is left. Terms at the level of rounding become zero, since the root would amplify them.
    """
    units, roots, order = [], [], len(factors)
    for factor in factors:
        scale = ops.max(tl.abs(ops.detach(factor)), 1)
        factor = factor / safe_divisor(scale)
        length = tl.sqrt(safe_divisor(ops.sum(factor * factor, 1)))
        units.append(factor / length)
        roots.append(scale ** (1 / order) * length ** (1 / order))
    size = tl.prod(tl.stack(roots, axis=0), axis=0)
    size = size * (size > noise_floor(call) ** (1 / order) * ops.max(ops.detach(size), 2))
    *leading, last = units
    fixed = [fix_signs(unit) for unit in leading]
    for before, after in zip(leading, fixed, strict=True):
        last = tl.where(ops.sum(before * after, 1) < 0, -last, last)
    return [unit * size for unit in (*fixed, last)]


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


def _alternate(call: Call, x: Array, factors: list[Array], sweeps: int, tol: float) -> list[Array]:
    """The sweeps of TensorLy's `parafac`, for a whole chunk of tensors of norm 1 or 0.

    `parafac` takes one tensor and reads its error back at every sweep. Here each tensor keeps
    its factors from the sweep at which it settles.
    """
    unfoldings = [unfolding(x, mode) for mode in range(len(factors))]
    ridge = 64 * EPS[call.work] * identity(x, factors[0].shape[2])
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


def _khatri_rao(factors: list[Array]) -> Array:
    product, *rest = factors
    for factor in rest:
        product = (product[:, :, None] * factor[:, None]).reshape(len(factor), -1, factor.shape[2])
    return product
