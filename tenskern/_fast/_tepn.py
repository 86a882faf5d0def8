"""Shortcuts through tEPN, and its backward pass on moments, which keeps every tensor packed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, flattened, ops
from tenskern._engine import (
    EPS,
    Call,
    Policy,
    chunks_of,
    compiled_path,
    ensure_fits,
    fast_path,
    formula,
    is_finite,
    is_fixed,
    noise_floor,
    run_tasks,
    runs_compiled,
)
from tenskern._fast._compiled import lanes_cost
from tenskern._fast._factors import mode_grams
from tenskern._fast._moments import moment_gradient
from tenskern._linalg import (
    TWO_SHIFTS,
    bounded,
    eigh,
    floored_power,
    inverse_gaps,
    max_abs,
    safe_divisor,
    simplices,
    symmetric_part,
    unit_scaled,
)
from tenskern.algebra._internal import asymmetry, simplex_gram, transform, transform_simplex
from tenskern.epn._internal import (
    Normalization,
    Pooling,
    from_core,
    moment_axes,
    moment_core,
    normalize_batch,
    normalize_formed,
    normalize_simplices,
    normalize_tensors,
    pooled,
    tepn_cost,
    tepn_of_moment,
)

# One eigendecomposition of a Gram matrix scrambles singular values under sqrt(eps), which the
# power raises to eps^(gamma / 2) at worst: from this exponent on, under 1e-6 in float64.
_MILD = 0.8


@formula()
def cut_and_compare(rows: Array, distinct: Array, places: Array) -> tuple[Array, Array]:
    """Each row's `distinct` entries, and its largest distance from those at their `places`."""
    simplex = ops.take(rows, distinct, 1)
    return simplex, max_abs(rows - ops.take(simplex, places, 1), 1)


compiled_path(cut_and_compare, "_entrywise")


def _may_be_moments(
    policy: Policy, call: Call, rule: Normalization, x: Array, symmetric: bool | None
) -> bool:
    cubes = (
        rule.order == 3
        and x.ndim > 3
        and x.shape[-3:] == x.shape[-1:] * 3
        and symmetric is not False
    )
    return (
        policy.backend == "numpy"
        and cubes
        and x.size > 0
        and x.flags.c_contiguous
        and runs_compiled(x)
        and call.dtype == ops.dtype(x)
    )


@fast_path(normalize_batch, _may_be_moments)
def in_one_read_and_one_write(
    call: Call, rule: Normalization, x: Array, symmetric: bool | None
) -> Array:
    """If every tensor is super-symmetric, as moments are: all else is on simplices."""
    side, rows = x.shape[-1], x.reshape(-1, x.shape[-1] ** 3)
    tables = simplices.dense_positions(x, side, 3), simplices.simplex_positions(x, side, 3)

    def read(part: slice) -> tuple[Array, Array] | None:
        simplex, gaps = cut_and_compare(rows[part], *tables)
        scale = max_abs(simplex, 1)
        if not (gaps <= noise_floor(call) * scale).all():  # NaN fails too
            return None
        return simplex / safe_divisor(scale), safe_divisor(scale)

    if read(slice(-1, None)) is None:
        return NotImplemented
    cost = tepn_cost(x.shape[-3:])
    ensure_fits(call, [x.shape], cost)
    result = np.empty(rows.shape)
    declined: list[slice] = []

    def store(part: slice) -> None:
        if not declined and (found := read(part)) is not None:
            simplex, scale = found
            simplex = normalize_simplices(rule, simplex, side, noise_floor(call), scale, TWO_SHIFTS)
            simplex = rule.rescaled(simplex, scale)
            if is_finite(simplex):
                simplex.take(tables[1], axis=1, out=result[part], mode="clip")
                return
        declined.append(part)

    run_tasks(store, *chunks_of(call, len(rows), cost))
    return NotImplemented if declined else result.reshape(x.shape)


def _may_be_symmetric(
    policy: Policy, call: Call, rule: Normalization, x: Array, symmetric: bool | None
) -> bool:
    return symmetric is None and policy.may_wait and x.ndim > 2 and len(set(x.shape[1:])) == 1


@fast_path(normalize_tensors, _may_be_symmetric, eager_jax=True)
def detecting_symmetry(call: Call, rule: Normalization, x: Array, symmetric: None) -> Array:
    found = asymmetry(x) <= noise_floor(call)
    if (every := bool(found.all())) or not bool(found.any()):
        return normalize_tensors(call, rule, x, every)
    # An item's result must not depend on its batch.
    return tl.where(found, *(normalize_tensors(call, rule, x, route) for route in (True, False)))


def _packs(
    policy: Policy, call: Call, rule: Normalization, x: Array, symmetric: bool | None
) -> bool:
    return (
        bool(symmetric) and rule.order in (2, 3) and not ops.tracks(x)
    )  # a gradient need not be symmetric


@fast_path(normalize_tensors, _packs)
def as_simplices(call: Call, rule: Normalization, x: Array, symmetric: bool) -> Array:
    side = x.shape[1]
    simplex, scale = unit_scaled(simplices.cut(x), 1)
    if rule.order == 2:
        simplex = simplices.cut(
            rule.of_matrices(simplices.expand(simplex, side, 2), noise_floor(call, side), scale)
        )
    else:
        simplex = normalize_simplices(rule, simplex, side, noise_floor(call), scale, TWO_SHIFTS)
    return simplices.expand(rule.rescaled(simplex, scale), side, rule.order)


def _is_mild(policy: Policy, call: Call, rule: Normalization, x: Array) -> bool:
    plain = (
        rule.function == "power" and is_fixed(rule.gamma, rule.entry_gamma) and not rule.is_identity
    )
    return (
        plain
        and min(1, rule.entry_gamma) * rule.gamma >= _MILD
        and call.work == "float64"
        and not ops.tracks(x)
    )


@fast_path(normalize_formed, _is_mild)
def by_one_decomposition(call: Call, rule: Normalization, x: Array) -> Array:
    x, scale = unit_scaled(x, x.ndim - 1)
    factors = [eigh(products)[1] for products in mode_grams(x)]
    core = transform(x, factors, transpose=True)
    result = from_core(rule, core, factors, 8 * EPS[call.work] * max_abs(flattened(core), 1), None)
    return rule.rescaled(flattened(result), flattened(scale)).reshape(x.shape)


def _may_be_positive(
    policy: Policy, pooling: Pooling, columns: Array, weights: Any, scale: Array, positive: bool
) -> bool:
    return policy.may_wait and pooling.by_core and not (positive or pooling.centre)


@fast_path(pooled, _may_be_positive, cost=lanes_cost)
def detecting_positive(
    pooling: Pooling, columns: Array, weights: Any, scale: Array, positive: bool
) -> Array:
    return (
        pooled(pooling, columns, weights, scale, True)
        if bool(columns.min() >= 0)
        else NotImplemented
    )


def _spans_less(
    policy: Policy, rule: Normalization, columns: Array, weights: Any, *rest: Any
) -> bool:
    return (
        rule.order > 1 and columns.shape[2] < columns.shape[1] and not ops.tracks(columns, weights)
    )


@fast_path(tepn_of_moment, _spans_less)
def within_the_span(
    rule: Normalization, columns: Array, weights: Any, scale: Array, positive: bool
) -> Array:
    """So few vectors span no more directions than their number."""
    basis = moment_axes(columns, weights, rule.order, positive)[:, :, : columns.shape[2]]
    core, floor = moment_core(columns, weights, basis, rule.order, positive)
    return from_core(rule, core, basis, floor, scale, rule.order)


def unfolding_products(a: Array, b: Array, side: int, order: int) -> Array:
    """``A B'`` for the unfoldings of two chunks of simplices."""
    left, right = (simplices.distinct_columns(x, side, order) for x in (a, b))
    return (left * simplices.multiplicities(left, side, order - 1, 1.0)) @ right.swapaxes(1, 2)


def summed_mode_products(simplex: Array, matrix: Array, order: int) -> Array:
    """The sum over the modes of the tensors' products with (n, d, d) `matrix` along that mode."""
    side = matrix.shape[1]
    products = flattened(matrix @ simplices.distinct_columns(simplex, side, order))
    return sum(ops.take(products, index, 1) for index in _mode_positions(simplex, side, order))


@constant_table
def _mode_positions(side: int, order: int) -> Any:
    """For each mode, where each tuple stands in the flattened `distinct_columns` along it."""
    rows, width = simplices.tuples(side, order), simplices.simplex_size(side, order - 1)
    return np.stack(
        [rows[m] * width + simplices.positions(side, np.delete(rows, m, 0)) for m in range(order)]
    )


def _tepn_backward(
    gradient: Array, rule: Normalization, columns: Array, weights: Any, scale: Array, *saved: Any
) -> Sequence[Array]:
    """With ``Y = f(E) x A``, the gradient reaches the core E directly and by turning A.

    Both ways are followed in the coordinates of A, on dense tensors' gradients held as simplices.
    """
    (_, basis, core, floor), side, order = saved, columns.shape[1], rule.order
    counts = simplices.multiplicities(core, side, order, 1.0)
    rotated = transform_simplex(gradient / counts, basis.swapaxes(1, 2), order)
    mapped = floored_power(core, rule.gamma, floor)
    flat = (tl.abs(core) <= floor) | rule.constant_entries(core, floor)
    direct = rotated * tl.where(flat, 0.0, rule.gamma * mapped / tl.where(flat, 1.0, core))
    turn = unfolding_products(rotated, mapped, side, order) + unfolding_products(
        core, direct, side, order
    )
    squares, tie = ops.diagonal(simplex_gram(core, side, order)), EPS[ops.dtype(core)] ** 0.5
    factors, top = inverse_gaps(squares, side, tie, rule.gradient_floor**2)
    turn = 2 * symmetric_part(bounded(turn * factors / top))
    total = (direct + summed_mode_products(core, turn, order)) * counts
    result = basis @ moment_gradient(total, basis.swapaxes(1, 2) @ columns, order)
    return result * weights, *[None] * (ops.owns(weights) + ops.owns(scale))


def _trains(policy: Policy, rule: Normalization, columns: Array, weights: Any, *rest: Any) -> bool:
    plain = rule.function == "power" and is_fixed(rule.gamma) and rule.order > 2
    return plain and ops.tracks(columns) and not ops.tracks(weights)


@fast_path(tepn_of_moment, _trains, backward=_tepn_backward)
def with_packed_backward(
    rule: Normalization, columns: Array, weights: Any, scale: Array, positive: bool
) -> tuple[Array, ...]:
    basis = moment_axes(columns, weights, rule.order, positive)
    core, floor = moment_core(columns, weights, basis, rule.order, positive)
    return from_core(rule, core, basis, floor, scale, rule.order), basis, core, floor
