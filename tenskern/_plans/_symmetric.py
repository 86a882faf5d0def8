"""The steps on super-symmetric tensors, held as simplices, which compute few entries twice.

Vectors come as the (b, d, count) columns of a chunk. Their weights are a number, or an array that
broadcasts to (b, 1, count).
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, flattened, matmul, ops, pairwise_sum
from tenskern._engine import Policy, blocks, formula, route
from tenskern._plans import _simplex as simplices
from tenskern._plans._products import for_each_item, half_gram, mode_products
from tenskern._simd import MOST_DECLINED, simd_route, widens

# Longer runs of vectors are summed in blocks, so that their products take bounded memory.
VECTOR_BLOCK = 512
_CACHED_NUMBERS = 2**18


def _side(simplex: Array, order: int) -> int:
    return simplices.simplex_side(ops.concrete(simplex.shape[1]), order)


def unpacked(order: int, simplex: Array) -> Array:
    return simplices.expand(simplex, _side(simplex, order), order)


def weighed(order: int, simplex: Array) -> Array:
    return simplices.weigh(simplex, _side(simplex, order), order)


def monomials(columns: Array, degree: int) -> Array:
    """The distinct products of `degree` entries of each column, as (b, size, count)."""
    products = columns
    for reached in range(1, degree):
        products = _extended(columns, products, reached)
    return products


def _extended(columns: Array, products: Array, degree: int) -> Array:
    """The distinct monomials of one degree more."""
    first, rest = _factors(columns, columns.shape[1], degree + 1)
    return ops.take(columns, first, 1) * ops.take(products, rest, 1)


@constant_table
def _factors(side: int, degree: int) -> Array:
    rows = simplices.tuples(side, degree)
    return np.stack([rows[0], simplices.positions(side, rows[1:])])


def _widens(policy: Policy, order: int, columns: Array, *others: Array) -> bool:
    suits = order == 3 and len(columns) > MOST_DECLINED and not ops.tracks(columns, *others)
    return suits and widens(policy, columns)


def _wide(x: Array) -> Array:
    return ops.astype(x, "float64") if ops.owns(x) else x


@simd_route()
def compiled_moment_gradient(order: int, columns: Array, gradient: Array) -> Array:
    from tenskern._plans._numba import _moments

    return _moments.moment_gradient(gradient, columns, order)


@route(_widens)
def gradient_in_compiled_float64(order: int, columns: Array, gradient: Array) -> Array:
    return ops.astype(moment_gradient(order, _wide(columns), _wide(gradient)), "float32")


@formula(compiled_moment_gradient, gradient_in_compiled_float64)
def moment_gradient(order: int, columns: Array, gradient: Array) -> Array:
    """The gradient of ``gradient . packed_moment(order, columns)`` with respect to the columns."""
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


@simd_route()
def compiled_moment(order: int, columns: Array, weights: Array = None) -> Array:
    from tenskern._plans._numba import _moments

    return _moments.simplex_moment(columns, order, weights)


@route(_widens)
def in_compiled_float64(order: int, columns: Array, weights: Array = None) -> Array:
    return ops.astype(packed_moment(order, _wide(columns), _wide(weights)), "float32")


def _moment_backward(
    gradient: Array, order: int, columns: Array, weights: Array = None
) -> Sequence[Array]:
    result = moment_gradient(order, columns, gradient)
    return result if weights is None else result * weights, *[None] * ops.owns(weights)


def _only_vectors_tracked(policy: Policy, order: int, columns: Array, *weights: Array) -> bool:
    return order > 1 and ops.tracks(columns) and not ops.tracks(*weights)


@route(_only_vectors_tracked, backward=_moment_backward)
def without_saved_monomials(order: int, columns: Array, weights: Array = None) -> tuple[Array]:
    return (packed_moment(order, columns, weights),)


def _in_pieces(step: Callable[..., Array], cost: int, order: int, *arrays: Array) -> Array:
    """`step` on runs of items that stay in the cache, where each item holds `cost` numbers."""
    count, size = len(arrays[0]), max(_CACHED_NUMBERS // max(cost, 1), 1)
    if count <= size:
        return NotImplemented
    each = [
        ops.split(x, size) if ops.owns(x) and len(x) == count else [x] * -(-count // size)
        for x in arrays
    ]
    return tl.concatenate([step(order, *piece) for piece in zip(*each, strict=True)], axis=0)


@route(lambda policy, order, *arrays: order > 2 and policy.backend == "numpy")
def monomials_in_the_cache(order: int, columns: Array, weights: Array = None) -> Array:
    side, count = columns.shape[1:]
    cost = simplices.simplex_size(side, order - order // 2) * min(count, VECTOR_BLOCK)
    return _in_pieces(packed_moment.definition, cost, order, columns, weights)


@formula(compiled_moment, in_compiled_float64, without_saved_monomials, monomials_in_the_cache)
def packed_moment(order: int, columns: Array, weights: Array = None) -> Array:
    """The simplex of ``sum w v^(r)``: one product of the distinct monomials of each half of r."""
    side, count = columns.shape[1:]
    if order == 1:
        return ops.sum(columns if weights is None else columns * weights, 2)[:, :, 0]
    if varied := ops.owns(weights):
        weights = ops.broadcast_to(weights, (*weights.shape[:2], count))

    def block_sum(block: slice) -> Array:
        some = ops.contiguous(columns[:, :, block])
        low = monomials(some, order // 2)
        high = _extended(some, low, order // 2) if order % 2 else low
        if weights is not None:
            low = low * (weights[:, :, block] if varied else weights)
        return half_gram.definition(low, low) if low is high else matmul(high, low.swapaxes(1, 2))

    total = pairwise_sum(map(block_sum, blocks(count, VECTOR_BLOCK)))
    wanted = simplices.split_positions(total, side, order, order - order // 2)
    return ops.take(flattened(total), wanted, 1)


def packed_moments(order: int, columns: Array, weights: Array) -> Array:
    """A `packed_moment` for each row of (b, k, count) weights, which share the monomials."""

    def block_sum(block: slice) -> Array:
        products = monomials(ops.contiguous(columns[:, :, block]), order)
        return matmul(weights[:, :, block], products.swapaxes(1, 2))

    return pairwise_sum(map(block_sum, blocks(columns.shape[2], VECTOR_BLOCK)))


def moment_cost(side: int, order: int, count: int) -> int:
    """The numbers that `packed_moment` holds for one item."""
    high, low = (simplices.simplex_size(side, half) for half in ((order + 1) // 2, order // 2))
    if order == 2:  # the vectors are their own monomials
        return 3 * side * count + 2 * side**2
    block = count if type(count) is not int else min(count, VECTOR_BLOCK)
    return 3 * side * count + 2 * (high + low) * block + 3 * high * low


@simd_route()
def compiled_packed_products(order: int, simplex: Array, matrix: Array) -> Array:
    from tenskern._plans._numba import _symmetric

    return _symmetric.transform_simplex(simplex, for_each_item(matrix, simplex), order)


@route(lambda policy, order, simplex, matrix: order == 3 and not policy.gpu)
def within_the_cache(order: int, simplex: Array, matrix: Array) -> Array:
    side, rank = matrix.shape[1:]
    return _in_pieces(packed_mode_products.definition, side * rank**2, order, simplex, matrix)


@formula(compiled_packed_products, within_the_cache)
def packed_mode_products(order: int, simplex: Array, matrix: Array) -> Array:
    """One (b, new, old) matrix along every mode, from simplex to simplex."""
    count, (side, rank) = simplex.shape[0], matrix.shape[1:]
    if order != 3:
        dense = simplices.expand(simplex, rank, order)
        return simplices.cut(mode_products(dense, *[matrix] * order))
    # The first and the last product take only distinct pairs of indices. Each product has its
    # long axis last, where MKL is twice as fast.
    x = matrix @ simplices.distinct_columns(simplex, rank, 3)  # a, (j <= k)
    x = ops.take(x, simplices.simplex_positions(x, rank, 2), 2)  # a, (j, k)
    x = matrix @ x.reshape(count, side * rank, rank).swapaxes(1, 2)  # b, (a, j)
    x = ops.take(x.reshape(count, side * side, rank), simplices.dense_positions(x, side, 2), 1)
    x = matrix @ x.swapaxes(1, 2)  # c, (b <= a)
    return ops.take(flattened(x), simplices.split_positions(x, side, 3, 1), 1)


@simd_route()
def compiled_packed_gram(order: int, simplex: Array, turn: Array = None) -> Array:
    from tenskern._plans._numba import _symmetric

    basis = None if turn is None else for_each_item(turn, simplex).swapaxes(1, 2)
    return _symmetric.simplex_gram(simplex, _side(simplex, order), order, basis)


@formula(compiled_packed_gram)
def packed_gram(order: int, simplex: Array, turn: Array = None) -> Array:
    """``U U'`` for the tensors' unfolding U, or for ``turn @ U`` with a square matrix."""
    side = _side(simplex, order)
    rows = simplices.distinct_columns(simplex, side, order)
    rows = rows if turn is None else turn @ rows
    if order > 1:
        rows = rows * simplices.multiplicities(rows, side, order - 1, 0.5)
    return half_gram.definition(rows, rows)


@simd_route()
def compiled_gram_of_moment(order: int, columns: Array) -> Array:
    from tenskern._plans._numba import _moments

    return _moments.moment_gram(columns, order)


@formula(compiled_gram_of_moment)
def gram_of_moment(order: int, columns: Array) -> Array:
    """The `packed_gram` of the `packed_moment` of few vectors, without forming it."""
    rows = ops.contiguous(columns.swapaxes(1, 2))
    return columns @ ((rows @ columns) ** (order - 1) @ rows)
