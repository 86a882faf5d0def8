"""Hand-made products of super-symmetric tensors, which compute few entries twice."""

from collections.abc import Sequence
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import (
    MOST_DECLINED,
    Policy,
    blocks,
    compiled_path,
    fast_path,
    formula,
    untracked,
)
from tenskern._fast._spectral import widens
from tenskern._linalg import simplices
from tenskern.algebra._internal import (
    VECTOR_BLOCK,
    moment_gram,
    monomials,
    simplex_moment,
    transform_simplex,
)

_CACHED_NUMBERS = 2**18


@fast_path(transform_simplex, lambda policy, simplex, matrix, order: order == 3)
def by_distinct_pairs(simplex: Array, matrix: Array, order: int) -> Array:
    count, side, rank = matrix.shape
    size = count if ops.is_gpu(ops.device(simplex)) else _CACHED_NUMBERS // (side * rank**2)
    pieces = zip(*(ops.split(x, max(size, 1)) for x in (simplex, matrix)), strict=True)
    results = [_transform_cubic(*piece) for piece in pieces]
    return results[0] if len(results) == 1 else tl.concatenate(results, axis=0)


def _transform_cubic(simplex: Array, matrix: Array) -> Array:
    """The first and the last product take only distinct pairs of indices.

    Each has its long axis last, where MKL is twice as fast.
    """
    count, side, rank = matrix.shape
    x = matrix @ simplices.distinct_columns(simplex, rank, 3)  # a, (j <= k)
    x = ops.take(x, simplices.simplex_positions(x, rank, 2), 2).reshape(
        count, -1, rank
    )  # (a, j), k
    x = (matrix @ x.swapaxes(1, 2)).reshape(count, -1, rank)  # (b, a), j
    x = matrix @ ops.take(x, simplices.dense_positions(x, side, 2), 1).swapaxes(1, 2)  # c, (b <= a)
    return ops.take(x.reshape(count, -1), simplices.split_positions(x, side, 3, 1), 1)


def _few(policy: Policy, columns: Array, order: int) -> bool:
    return order > 1 and 4 * columns.shape[2] <= columns.shape[1] ** (order - 1)


@fast_path(moment_gram, _few)
def through_the_vectors_gram(columns: Array, order: int) -> Array:
    rows = ops.contiguous(columns.swapaxes(1, 2))
    return columns @ ((rows @ columns) ** (order - 1) @ rows)


@formula()
def moment_gradient(gradient: Array, columns: Array, order: int) -> Array:
    """The gradient of ``gradient . simplex_moment(columns)`` with respect to the columns."""
    side = columns.shape[1]
    unfolded = simplices.distinct_columns(
        order * gradient / simplices.multiplicities(gradient, side, order, 1.0), side, order
    )
    unfolded = unfolded * simplices.multiplicities(gradient, side, order - 1, 1.0)
    parts = [
        unfolded @ monomials(ops.contiguous(columns[:, :, x]), order - 1)
        for x in blocks(columns.shape[2], VECTOR_BLOCK)
    ]
    return parts[0] if len(parts) == 1 else tl.concatenate(parts, axis=2)


compiled_path(moment_gradient, "_moments")


def _widens(policy: Policy, columns: Array, order: int) -> bool:
    return order == 3 and len(columns) > MOST_DECLINED and widens(policy, columns)


def _wide(x: Any) -> Any:
    return ops.astype(x, "float64") if ops.owns(x) else x


@fast_path(
    simplex_moment,
    lambda policy, x, order, weights=None: (
        untracked(policy, x, weights) and _widens(policy, x, order)
    ),
)
def in_compiled_float64(columns: Array, order: int, weights: Any = None) -> Array:
    return ops.astype(simplex_moment(_wide(columns), order, _wide(weights)), "float32")


@fast_path(
    moment_gradient, lambda policy, gradient, columns, order: _widens(policy, columns, order)
)
def gradient_in_compiled_float64(gradient: Array, columns: Array, order: int) -> Array:
    return ops.astype(moment_gradient(_wide(gradient), _wide(columns), order), "float32")


def _moment_backward(
    gradient: Array, columns: Array, order: int, weights: Any = None
) -> Sequence[Array]:
    result = moment_gradient(gradient, columns, order)
    return result if weights is None else result * weights, *[None] * ops.owns(weights)


def _only_vectors_tracked(policy: Policy, columns: Array, order: int, weights: Any = None) -> bool:
    return order > 1 and ops.tracks(columns) and not ops.tracks(weights)


@fast_path(simplex_moment, _only_vectors_tracked, backward=_moment_backward)
def without_saved_monomials(columns: Array, order: int, weights: Any = None) -> tuple[Array]:
    return (simplex_moment(columns, order, weights),)
