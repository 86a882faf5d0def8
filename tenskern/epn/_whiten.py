"""Whitening, which flattens a moment's spectrum without its singular vectors."""

from collections.abc import Sequence

import tensorly as tl

from tenskern._arrays import Array, Weights, ops
from tenskern._engine import EPS, Parameter, Policy, formula, is_fixed, route
from tenskern._linalg import (
    divided_differences,
    eigh,
    gram,
    inverse_power,
    safe_divisor,
    simplices,
    unit_trace,
)
from tenskern._plans import contract_chunk
from tenskern._simd import widens
from tenskern.algebra._internal import simplex_moment


def whitener(second: Array, gamma: Parameter, ridge: Parameter) -> Array:
    """``W = (M + ridge tr(M) I)^(-(1 - gamma) / 2)`` for a chunk of second moments M."""
    matrix, trace = unit_trace(second, ridge)
    return inverse_power(matrix, (1 - gamma) / 2, ridge) * trace ** ((gamma - 1) / 2)


def whitened(columns: Array, weights: Weights, gamma: Parameter, ridge: Parameter) -> Array:
    """``W v`` for the columns v of a (n, d, count) chunk, under `unit_weights`."""
    if _through_own_gram(columns, weights):
        return columns @ whitener(gram(columns.swapaxes(1, 2)) * weights, gamma, ridge)
    return whitener(second_moment(columns, weights), gamma, ridge) @ columns


def whitened_moment(
    columns: Array, weights: Weights, gamma: Parameter, ridge: Parameter, order: int
) -> Array:
    """The simplices of the moments of the `whitened` columns."""
    if order != 2 or _through_own_gram(columns, weights):
        return simplex_moment(whitened(columns, weights, gamma, ridge), order, weights)
    return whitened_matrix(columns, weights, gamma, ridge)


def _one_function_backward(
    gradient: Array, columns: Array, weight: float, gamma: float, ridge: float, *saved: Array
) -> Sequence[Array]:
    (values, vectors, mapped, trace), dtype = saved, ops.dtype(columns)
    side, shifted = values.shape[1], values + ridge
    by_ridge, gain = (gamma - 1) * mapped / shifted, 2 * weight * trace ** (gamma - 1)
    # Half of each entry off the diagonal belongs to its mirror image.
    whole = simplices.expand(gradient * simplices.multiplicities(gradient, side, 2, -1), side, 2)
    inner = vectors.swapaxes(1, 2) @ (whole @ vectors)
    by_trace = ridge * gain * ops.sum(ops.diagonal(inner) * by_ridge, 1)
    slopes = gain * (shifted ** (gamma - 1) + by_ridge)
    inner *= ops.astype(divided_differences(shifted, gain * mapped, slopes), dtype)
    ops.diagonal(inner)[...] += by_trace
    by_moment = vectors @ inner @ vectors.swapaxes(1, 2)
    if ops.strides(columns)[1] < ops.strides(columns)[2]:  # the gradient then lies as they do
        return [(columns.swapaxes(1, 2) @ by_moment).swapaxes(1, 2)]
    return [by_moment @ columns]


def _solved_exactly(
    policy: Policy, columns: Array, weights: Weights, gamma: Parameter, ridge: Parameter
) -> bool:
    """A float32 solver will not do: the route feels its error ten times as much as the formula."""
    double = ops.dtype(columns) == "float64" or widens(policy, columns)
    fixed = is_fixed(weights, gamma, ridge)
    return double and fixed and not policy.gpu and ridge > 64 * EPS[ops.dtype(columns)]


@route(_solved_exactly, backward=_one_function_backward)
def as_one_function(columns: Array, weight: float, gamma: float, ridge: float) -> tuple[Array, ...]:
    """W and M share their eigenvectors, so ``W M W`` is one function of M, in fewer products."""
    second, dtype = contract_chunk("nit,njt->nij", columns, columns), ops.dtype(columns)
    values, vectors = eigh(ops.astype(second, "float64"))
    values, vectors = tl.clip(values, 0.0), ops.astype(vectors, dtype)
    total = ops.sum(ops.astype(ops.diagonal(second), "float64"), 1)
    values, trace = values / safe_divisor(total), safe_divisor(weight * total)
    mapped = values * (values + ridge) ** (gamma - 1)
    spectrum = ops.astype(mapped * trace**gamma, dtype)[:, None, :]
    result = (vectors * spectrum) @ vectors.swapaxes(1, 2)
    return simplices.cut(result), values, vectors, mapped, trace


@formula(as_one_function)
def whitened_matrix(columns: Array, weights: Weights, gamma: Parameter, ridge: Parameter) -> Array:
    """The simplices of ``W M W``, where M is the second moment of the columns."""
    second = second_moment(columns, weights)
    factor = whitener(second, gamma, ridge)
    return simplices.cut(factor @ second @ factor)


def second_moment(columns: Array, weights: Weights) -> Array:
    """``sum w v v'``, dense."""
    if not ops.owns(weights):
        return contract_chunk("nit,njt->nij", columns, columns) * weights
    return contract_chunk("nit,njt->nij", columns * weights, columns)


def _through_own_gram(columns: Array, weights: Weights) -> bool:
    """For fewer vectors than channels, of equal weight, ``W V = V f(V'V)`` is less work."""
    side, count = columns.shape[1:]
    return not ops.owns(weights) and is_fixed(count) and count < side
