"""The backward pass of tEPN on moments, which keeps every tensor packed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, Weights, constant_table, flattened, ops
from tenskern._engine import EPS
from tenskern._linalg import bounded, floored_power, inverse_gaps, simplices, symmetric_part
from tenskern._plans import moment_gradient
from tenskern.algebra._internal import simplex_gram, transform_simplex
from tenskern.epn._normalization import Normalization


def packed_backward(
    gradient: Array,
    rule: Normalization,
    columns: Array,
    weights: Weights,
    scale: Array,
    *saved: Any,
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
    squares, tie = ops.diagonal(simplex_gram(core, order)), EPS[ops.dtype(core)] ** 0.5
    factors, top = inverse_gaps(squares, side, tie, rule.gradient_floor**2)
    turn = 2 * symmetric_part(bounded(turn * factors / top))
    total = (direct + summed_mode_products(core, turn, order)) * counts
    result = basis @ moment_gradient(order, basis.swapaxes(1, 2) @ columns, total)
    return result * weights, *[None] * (ops.owns(weights) + ops.owns(scale))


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
