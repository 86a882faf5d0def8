"""tEPN and sEPN of moments, from their feature vectors: the (n, d, count) columns of a chunk.

`weights` is as for `simplex_moment`, and `positive` promises that no entry is negative.
"""

from functools import partial

import tensorly as tl

from tenskern._arrays import Array, Weights, ops
from tenskern._engine import EPS, Policy, formula, is_fixed, route
from tenskern._linalg import (
    ONE_SHIFT,
    eigh,
    matrix_gram,
    max_abs,
    simplices,
    singular_axes,
    track_axes,
)
from tenskern._plans import VECTOR_BLOCK, contract_chunk
from tenskern.algebra._internal import moment_gram, simplex_gram, simplex_moment
from tenskern.epn._backward import packed_backward
from tenskern.epn._core import from_core
from tenskern.epn._normalization import Normalization
from tenskern.epn._sepn import normalize_slices


def _spans_less(
    policy: Policy, rule: Normalization, columns: Array, weights: Weights, *rest: object
) -> bool:
    return (
        rule.order > 1 and columns.shape[2] < columns.shape[1] and not ops.tracks(columns, weights)
    )


@route(_spans_less)
def within_the_span(
    rule: Normalization, columns: Array, weights: Weights, scale: Array, positive: bool
) -> Array:
    """With fewer vectors than dimensions, the core needs only one axis for each vector."""
    basis = moment_axes(columns, weights, rule.order, positive)[:, :, : columns.shape[2]]
    core, floor = moment_core(columns, weights, basis, rule.order, positive)
    return from_core(rule, core, basis, floor, scale, rule.order)


def _trains(
    policy: Policy, rule: Normalization, columns: Array, weights: Weights, *rest: object
) -> bool:
    plain = rule.function == "power" and is_fixed(rule.gamma) and rule.order > 2
    return plain and ops.tracks(columns) and not ops.tracks(weights)


@route(_trains, backward=packed_backward)
def with_packed_backward(
    rule: Normalization, columns: Array, weights: Weights, scale: Array, positive: bool
) -> tuple[Array, ...]:
    basis = moment_axes(columns, weights, rule.order, positive)
    core, floor = moment_core(columns, weights, basis, rule.order, positive)
    return from_core(rule, core, basis, floor, scale, rule.order), basis, core, floor


@formula(within_the_span, with_packed_backward)
def tepn_of_moment(
    rule: Normalization, columns: Array, weights: Weights, scale: Array, positive: bool
) -> Array:
    """The simplices of tEPN, before rescaling. The core is the moment of the rotated vectors."""
    basis = moment_axes(columns, weights, rule.order, positive)
    gram_in = partial(_gram_in, rule.order)
    basis = track_axes(gram_in, [columns, weights], basis, floor=rule.gradient_floor)
    basis = basis[:, :, :1] if rule.order == 1 else basis  # a vector's core is its length
    core, floor = moment_core(columns, weights, basis, rule.order, positive)
    return from_core(rule, core, basis, floor, scale, rule.order)


def sepn_of_moment(rule: Normalization, columns: Array, weights: Weights, scale: Array) -> Array:
    """The dense results of sEPN, before rescaling."""
    (side, count), order, eps = columns.shape[1:], rule.order, EPS[ops.dtype(columns)]
    dense = simplices.expand(simplex_moment(columns, order, weights), side, order)
    # Equal terms all round the same way, so the error of a sum can grow with its length.
    slack = max(8, (min(count, VECTOR_BLOCK) + count // VECTOR_BLOCK) / 2)
    floor = slack * eps * ops.max(_uncancelled(columns, weights, order), 1)
    return normalize_slices(rule, dense, max(slack, side) * eps, scale, order, floor)


def moment_axes(columns: Array, weights: Weights, order: int, positive: bool) -> Array:
    """The one HOSVD factor of the moments, without derivative.

    In the features' own principal basis the unfolding's rows fall in size, unless they cancel.
    """
    columns = ops.detach(columns)
    if ops.owns(weights):
        columns = columns * ops.detach(weights) ** (1 / order)
    if not positive:
        return singular_axes(partial(_gram_in, order), [columns])
    first = eigh(matrix_gram(None, columns))[1]
    return singular_axes(partial(_positive_gram_in, order), [columns], ONE_SHIFT, first)


def moment_core(
    columns: Array, weights: Weights, basis: Array, order: int, positive: bool
) -> tuple[Array, Array]:
    """The simplex of the core, and the size up to which each of its entries is rounding."""
    rotated = _rotated(basis, columns)
    core = simplex_moment(rotated, order, weights)
    if ops.dtype(core) == "float32":  # a common floor would erase too much
        return core, _rounding_by_entry(rotated, weights, order)
    common = 8 * EPS["float64"] * max_abs(core, 1)
    if positive:
        return core, common
    return core, ops.maximum(common, _rounding_by_entry(rotated, weights, order))


def _rotated(basis: Array, columns: Array) -> Array:
    return columns if basis is None else contract_chunk("nit,nia->nat", columns, basis)


def _gram_in(order: int, basis: Array, columns: Array, weights: Weights = None) -> Array:
    simplex = simplex_moment(_rotated(basis, columns), order, weights)
    return simplex_gram(simplex, order)


def _positive_gram_in(order: int, basis: Array, columns: Array) -> Array:
    return moment_gram(_rotated(basis, columns), order)


def _rounding_by_entry(rotated: Array, weights: Weights, order: int) -> Array:
    """The rounding in each entry of the core, which remains where its terms cancel.

    Rotating errs by eps times the largest row, and in a core entry that error is multiplied
    only by the entry's other, larger rows.
    """
    rows = _uncancelled(rotated, weights, order) ** (1 / order)
    floor = 8 * EPS[ops.dtype(rotated)] * ops.max(rows, 1)
    for index in simplices.index_table(rows, rows.shape[1], order)[:-1]:
        floor = floor * ops.take(rows, index, 1)
    return floor


def _uncancelled(columns: Array, weights: Weights, order: int) -> Array:
    """The (n, d) diagonal of the moment of the features' magnitudes."""
    sizes = tl.abs(ops.detach(columns)) ** order
    if weights is not None:
        sizes = sizes * (ops.detach(weights) if ops.owns(weights) else weights)
    return tl.sum(sizes, axis=2)
