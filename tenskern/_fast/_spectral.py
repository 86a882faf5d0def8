"""Shortcuts through eigenproblems, and the backward passes of functions of spectra."""

import math
from collections.abc import Sequence
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, get_config, ops
from tenskern._engine import (
    LARGEST_SIDE,
    Parameter,
    Policy,
    fast_path,
    is_fixed,
    may_compile,
    may_wait,
    untracked,
    with_backward,
)
from tenskern._linalg import (
    bounded,
    definite_eigh,
    descending_eigh,
    divided_differences,
    eigenvalues,
    floored_power,
    in_solver_batches,
    inverse_power,
    power_slopes,
    recompose,
    refined_axes,
    safe_divisor,
    symmetric_part,
)

# Down to this fraction of the largest eigenvalue, one pass loses under two digits to an SVD.
_WELL_CONDITIONED = 1e-4


def well_conditioned(squares: Array, rank: int) -> bool:
    """Whether a Gram matrix's own eigenvectors will do, up to `rank`. It reads a value back."""
    return bool((squares[:, rank - 1] >= _WELL_CONDITIONED * squares[:, 0]).all())


@fast_path(refined_axes, may_wait)
def unrefined(
    gram_in: Any, arrays: Any, basis: Array, squares: Array, rank: int, shifts: Any
) -> Array:
    return basis if squares is not None and well_conditioned(squares, rank) else NotImplemented


def tracked(policy: Policy, *arguments: Any) -> bool:
    """A `when` for paths that gain only through their backward pass."""
    return ops.tracks(*arguments)


def _eigenvalues_backward(
    gradient: Array, matrix: Array, values: Array, vectors: Array
) -> Sequence[Array]:
    return (vectors * gradient[:, None, :]) @ vectors.swapaxes(1, 2), None, None


@fast_path(eigenvalues, tracked, backward=_eigenvalues_backward)
def given_eigenvalues(matrix: Array, values: Array, vectors: Array) -> tuple[Array]:
    return (values,)


def _recompose_backward(
    gradient: Array, matrix: Array, values: Array, vectors: Array, mapped: Array, slopes: Array
) -> Sequence[Array]:
    inner = vectors.swapaxes(1, 2) @ symmetric_part(gradient) @ vectors
    across = tl.where(
        ops.off_diagonal(inner), divided_differences(values, mapped, slopes) * inner, 0.0
    )
    return vectors @ across @ vectors.swapaxes(1, 2), None, None, ops.diagonal(inner), None


@fast_path(recompose, tracked, backward=_recompose_backward)
def daleckii_krein(*arguments: Array) -> tuple[Array]:
    return (recompose.plain(*arguments),)


def _power_backward(gradient: Array, x: Array, exponent: float, floor: Any) -> Sequence[Array]:
    return bounded(gradient * power_slopes(x, exponent, floor)), *[None] * ops.owns(floor)


@fast_path(
    floored_power,
    lambda policy, x, exponent, floor: is_fixed(exponent) and ops.tracks(x),
    backward=_power_backward,
)
def power_with_slopes(x: Array, exponent: float, floor: Any) -> tuple[Array]:
    return (floored_power(x, exponent, floor),)


@fast_path(floored_power, untracked)
def power_in_fewer_passes(x: Array, exponent: Parameter, floor: Any) -> Array:
    size = tl.abs(x)
    kept = size > floor
    if not is_fixed(exponent) or exponent < 0:
        size = tl.where(size <= floor, 1.0, size)
    return ops.copysign(size**exponent, x) * kept


def _inverse_power_backward(
    gradient: Array, matrix: Array, exponent: Parameter, least: Parameter, *saved: Array
) -> Sequence[Array]:
    values, vectors, mapped = saved
    inner = vectors.swapaxes(1, 2) @ symmetric_part(gradient) @ vectors
    differences = divided_differences(values, mapped, -exponent * mapped / safe_divisor(values))
    gradients = [vectors @ (differences * inner) @ vectors.swapaxes(1, 2)]
    if ops.owns(exponent):
        gradients.append(-tl.sum(ops.diagonal(inner) * mapped * tl.log(safe_divisor(values))))
    return gradients + [None] * ops.owns(least)


@fast_path(inverse_power, lambda policy, *_: not policy.gpu, backward=_inverse_power_backward)
def by_eigenvalues(matrix: Array, exponent: Parameter, least: Parameter) -> tuple[Array, ...]:
    """On a CPU one decomposition costs less than the products, and its backward pass far less."""
    values, vectors = definite_eigh(matrix)
    mapped = safe_divisor(values) ** -exponent * (values > 0)
    return (vectors * mapped[:, None, :]) @ vectors.swapaxes(1, 2), values, vectors, mapped


@fast_path(
    inverse_power, lambda policy, matrix, *numbers: ops.tracks(matrix) and is_fixed(*numbers)
)
def without_iterates(matrix: Array, exponent: float, least: float) -> Array:
    """The backward pass iterates again, so that only one chunk's iterates are held at a time."""

    def plain(x: Array) -> Array:
        return inverse_power.plain(x, exponent, least)

    return with_backward(plain(ops.detach(matrix)), [matrix], None, plain)


def widens(policy: Policy, x: Array) -> bool:
    """Whether a float32 chunk is faster in the kernels, although they take float64."""
    narrow = ops.dtype(x) == "float32" and get_config().precision == "double"
    return narrow and x.shape[1] <= LARGEST_SIDE and may_compile(policy)


@fast_path(descending_eigh, widens)
def in_compiled_float64(x: Array) -> tuple[Array, ...]:
    return tuple(ops.astype(y, "float32") for y in descending_eigh(ops.astype(x, "float64")))


@fast_path(descending_eigh, may_wait)
def unguarded(x: Array) -> Any:
    """Finite matrices need no guard."""
    if not math.isfinite(float(x.sum())):
        return NotImplemented
    negated, basis = in_solver_batches(ops.solve_eigh, -x)
    return -negated, basis
