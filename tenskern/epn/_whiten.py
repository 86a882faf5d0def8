"""Whitening, which flattens a moment's spectrum without its singular vectors."""

from tenskern._arrays import Array, Weights, ops
from tenskern._engine import Parameter, is_fixed
from tenskern._linalg import gram, inverse_power, simplices, unit_trace
from tenskern._plans import contract_chunk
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
