"""The step that makes one number of each block ``A B'`` of two stacks of matrices.

The stacks are (b, n, p, d) and (b, m, q, d), and the result (b, n, m). The product of the stacks
is p q times as large as that, so it is formed a strip at a time, or in a Numba routine's registers.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, matmul, ops
from tenskern._engine import Call, Policy, formula, policy, route, working_numbers
from tenskern._plans._numba import NORM
from tenskern._plans._products import even_parts, from_upper_strips
from tenskern._simd import LARGEST_RANK, simd_route

# The numbers that a CPU works on at a time, so that they stay in its nearer caches.
_STRIP = 2**18
# Strips that are joined, and not written in place, each add to a graph.
_MOST_JOINED = 32


class BlockMeasure(NamedTuple):
    """A function of blocks, which a plan fuses with the product that forms them.

    Attributes
    ----------
    of_blocks
        Takes the (n, p, m, q) product and the step's further arguments, and returns (n, m).
    cost
        ``cost(p, q, *further)`` counts the numbers that it holds for one pair.
    compiled
        Which of the Numba routine's measures it is, if any.
    weighted
        Whether the further arguments are weights, (b, n, p) and (b, m, q).
    """

    name: str
    of_blocks: Callable[..., Array]
    cost: Callable[..., int]
    compiled: int | None = None
    weighted: bool = False

    def compiles(self, p: int, q: int) -> bool:
        return self.compiled is not None and 0 < min(p, q) <= max(p, q) <= LARGEST_RANK


def sum_of_products(a: Array, b: Array) -> Array:
    """``(a * b).sum(-2)``, for broadcasting arrays whose last axis is long."""
    if ops.name == "numpy":  # elsewhere einsum would make this a batch of tiny matrix products
        return ops.xp.einsum("...jn,...jn->...n", a, b)
    return (a * b).sum(-2)


def _norms(product: Array) -> Array:
    n, p, m, q = product.shape
    flat = product.reshape(n, p, m * q)
    squares = sum_of_products(flat, flat).reshape(n * m, q)
    return (squares @ _ones(flat, q) if type(q) is int else squares.sum(1)).reshape(n, m)


@constant_table
def _ones(size: int) -> Array:
    return np.ones(size)


def _weighted_norms(product: Array, rows: Array, columns: Array) -> Array:
    """Weighing after squaring keeps stacks that need no gradient of their own out of the graph."""
    (b, n, p), (m, q) = rows.shape, columns.shape[1:]
    by_row = rows.reshape(b * n, 1, p) @ (product**2).reshape(b * n, p, m * q)
    return tl.sum(by_row.reshape(b, n, m, q) * columns[:, None], axis=3)


NORMS = BlockMeasure("squared norms", _norms, lambda p, q: p * q + q, NORM)
WEIGHTED_NORMS = BlockMeasure(
    "weighted squared norms", _weighted_norms, lambda p, q, *_: p * q + 2 * q, weighted=True
)


def measured_blocks(measure: BlockMeasure, left: Array, right: Array, *further: Array) -> Array:
    """The step. Where both sides are one array, it computes only half of the symmetric result."""
    mirrored = left is right and (not measure.weighted or further[0] is further[1])
    return block_measures(measure, mirrored, left, right, *further)


@simd_route()
def compiled_blocks(
    measure: BlockMeasure, mirrored: bool, left: Array, right: Array, *further: Array
) -> Array:
    (count, n, p, depth), (m, q) = left.shape, right.shape[1:3]
    # The routine takes one matrix of pairs at a time, with an item of `left` in each lane.
    repays = count == 1 or (n > 2 and n * m * p * q > 2**12)
    if not (measure.compiles(p, q) and repays and count * depth):
        return NotImplemented
    from tenskern._plans._numba import _crosses

    pairs = zip(left, right, strict=True)
    found = [_crosses.measure(*pair, mirrored, measure.compiled, *further) for pair in pairs]
    return found[0][None] if count == 1 else np.stack(found)


def _writes_in_place(
    chosen: Policy, measure: BlockMeasure, mirrored: bool, left: Array, *others: Array
) -> bool:
    large = math.prod(left.shape[1:3] + others[0].shape[1:3]) > _STRIP // 64
    return large and len(left) == 1 and not chosen.gpu and not ops.tracks(left, *others)


@route(_writes_in_place)
def in_cached_strips(
    measure: BlockMeasure, mirrored: bool, left: Array, right: Array, *further: Array
) -> Array:
    (n, p, depth), (m, q) = left.shape[1:], right.shape[1:3]
    # A library that shares each operation among its own threads needs larger ones.
    size = _STRIP * (4 if ops.own_threads() else 1)
    cost = max(measure.cost(p, q, *further), 1)
    pairs = min(size // max(p * q, 1), min(4 * size, _room(left) // 4) // cost)
    if n * m <= pairs:
        return NotImplemented
    # Each strip forms its own product where the sums are short, and cost less than a trip to
    # memory, and where the strips are large.
    strip = _strips(measure, left, right, further, at_once=depth > 64 and not ops.own_threads())
    tile, start = ops.empty((1, n, m), ops.dtype(left), ops.device(left)), 0
    while start < n:
        first = start if mirrored else 0
        rows = slice(start, start := min(n, start + max(1, pairs // (m - first))))
        tile[:, rows, first:] = values = strip(rows, first)
        if mirrored:
            tile[:, start:, rows] = values[:, :, start - first :].swapaxes(1, 2)
    return tile


@formula(compiled_blocks, in_cached_strips)
def block_measures(
    measure: BlockMeasure, mirrored: bool, left: Array, right: Array, *further: Array
) -> Array:
    """The `measure` of every block, from a few strips that fit the working memory."""
    (b, n, p, _), (m, q) = left.shape, right.shape[1:3]
    entries, count = b * n * p * m * q, 1
    if type(entries) is int and entries > _STRIP:
        halves = mirrored and not policy(left).gpu
        count = min(n, _MOST_JOINED, max(-(-2 * entries // _room(left)), 6 if halves else 1))
    strip = _strips(measure, left, right, further, at_once=count == 1)
    if count == 1:
        return strip(slice(None), 0)
    if mirrored:
        return from_upper_strips(lambda rows: strip(rows, rows.start), even_parts(n, count))
    return tl.concatenate([strip(rows, 0) for rows in even_parts(n, count)], axis=1)


def _strips(
    measure: BlockMeasure, left: Array, right: Array, further: tuple[Array, ...], *, at_once: bool
) -> Callable[[slice, int], Array]:
    """A function that gives the values of some rows of blocks, from one column of them on."""
    (b, n, p, depth), (m, q) = left.shape, right.shape[1:3]
    x = left.reshape(b, n * p, depth)
    y = (x if left is right else right.reshape(b, m * q, depth)).swapaxes(1, 2)
    whole = matmul(x, y).reshape(b, n, p, m, q) if at_once else None

    def strip(rows: slice, first: int) -> Array:
        if whole is None:
            product = matmul(x[:, rows.start * p : rows.stop * p], y[:, :, first * q :])
            product = product.reshape(b, rows.stop - rows.start, p, m - first, q)
        else:
            product = whole[:, rows, :, first:]
        count = product.shape[1]
        more = (further[0][:, rows], further[1][:, first:]) if measure.weighted else further
        values = measure.of_blocks(product.reshape(b * count, p, m - first, q), *more)
        return values.reshape(b, count, m - first)

    return strip


def _room(like: Array) -> int:
    dtype = ops.dtype(like)
    return max(1, working_numbers(Call(dtype, dtype, ops.device(like), tracked=False)))
