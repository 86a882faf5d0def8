"""Index tables of the simplex i_1 <= ... <= i_r, and the gathers that use them on chunks.

A *simplex* array holds the entries at those tuples in lexicographic order, unweighted.
"""

import bisect
import math
from functools import lru_cache
from typing import Any

import numpy as np

from tenskern._arrays import Array, constant_table, flattened, ops
from tenskern._engine import TooLargeError
from tenskern._utils import check_int

LARGEST_ORDER = 20  # of a tensor that is formed densely
_LARGEST_POWER = 1000


def checked_order(order: int) -> int:
    """The order of a moment, checked before anything counts or lists its entries."""
    if (order := check_int("order", order)) > _LARGEST_POWER:
        raise TooLargeError(
            f"order is {order:,}, and the limit is {_LARGEST_POWER:,}, beyond which such powers "
            "leave the range of float64; lower it, usually to 2 or 3"
        )
    return order


def simplex_size(side: int, order: int) -> int:
    """C(side + order - 1, order)."""
    return math.comb(side + order - 1, order)


@lru_cache(maxsize=256)
def simplex_side(size: int, order: int) -> int:
    """The least side whose simplex has at least `size` entries."""
    return bisect.bisect_left(range(size), size, key=lambda side: simplex_size(side, order))


def tuples(side: int, order: int) -> Any:
    """The sorted index tuples in lexicographic order, as (order, size)."""
    rows = np.arange(side)[None]
    for _ in range(order - 1):
        counts = side - rows[-1]
        last = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - side, counts)
        rows = np.vstack([np.repeat(rows, counts, axis=1), last])
    return rows


index_table = constant_table(tuples)


def positions(side: int, rows: Any) -> Any:
    """Where the (order, n) index tuples `rows` stand in the simplex, once sorted."""
    order = len(rows)
    later = np.zeros(rows.shape[1], dtype=np.int64)  # how many tuples follow each one
    for k, index in enumerate(np.sort(rows, axis=0)):
        later += np.array([simplex_size(side - 1 - i, order - k) for i in range(side)])[index]
    return simplex_size(side, order) - 1 - later


@constant_table
def multiplicities(side: int, order: int, exponent: float) -> Any:
    """How many entries of the tensor each tuple stands for, to the power `exponent`."""
    rows = tuples(side, order)
    count, run = np.ones(rows.shape[1]), np.ones(rows.shape[1])
    for k in range(1, order):
        run = np.where(rows[k] == rows[k - 1], run + 1, 1)
        count = count * (k + 1) / run
    return count**exponent


@constant_table
def dense_positions(side: int, order: int) -> Any:
    """Where each tuple stands in the flattened dense tensor."""
    return np.ravel_multi_index(tuple(tuples(side, order)), (side,) * order)


@constant_table
def simplex_positions(side: int, order: int) -> Any:
    """The simplex position of every entry of the flattened dense tensor."""
    return positions(side, _dense_tuples(side, order))


@constant_table
def split_positions(side: int, order: int, lead: int) -> Any:
    """Where each tuple stands in a flattened matrix of its first `lead` indices by the others."""
    rows, width = tuples(side, order), simplex_size(side, order - lead)
    return positions(side, rows[:lead]) * width + positions(side, rows[lead:])


@constant_table
def sorted_positions(side: int, order: int) -> Any:
    """For every entry of the flattened dense tensor, where its sorted indices stand."""
    return np.ravel_multi_index(tuple(np.sort(_dense_tuples(side, order), axis=0)), (side,) * order)


@constant_table
def column_positions(side: int, order: int) -> Any:
    """The simplex position of every entry of the flattened `distinct_columns`."""
    if order == 1:
        return np.arange(side)
    rest = tuples(side, order - 1)
    first = np.repeat(np.arange(side), rest.shape[1])
    return positions(side, np.vstack([first, np.tile(rest, side)]))


def _dense_tuples(side: int, order: int) -> Any:
    if side > 1 and order > LARGEST_ORDER:
        raise TooLargeError(
            f"a dense tensor of order {order} has {side**order:.1e} entries, and its table of "
            f"indices {order} times as many; the limit is order {LARGEST_ORDER}"
        )
    return np.indices((side,) * order, dtype=np.min_scalar_type(side)).reshape(order, -1)


def distinct_columns(simplex: Array, side: int, order: int) -> Array:
    """The unfolding without its repeats: (n, side, sorted tuples of order - 1)."""
    columns = ops.take(simplex, column_positions(simplex, side, order), 1)
    return columns.reshape(simplex.shape[0], side, simplex_size(side, order - 1))


def cut(x: Array) -> Array:
    """The simplex of each tensor in a (n, d, ..., d) chunk."""
    side, order = x.shape[1], x.ndim - 1
    return ops.take(flattened(x), dense_positions(x, side, order), 1)


def expand(simplex: Array, side: int, order: int) -> Array:
    """The super-symmetric (n, d, ..., d) tensors with these simplices."""
    dense = ops.take(simplex, simplex_positions(simplex, side, order), 1)
    return dense.reshape(simplex.shape[0], *(side,) * order)


def weigh(simplex: Array, side: int, order: int) -> Array:
    """The packed form, in which dot products are tensor inner products."""
    return simplex * multiplicities(simplex, side, order, 0.5)


def unweigh(packed: Array, side: int, order: int) -> Array:
    """The inverse of `weigh`."""
    return packed / multiplicities(packed, side, order, 0.5)


def average(x: Array) -> Array:
    """The mean over all permutations of the modes of a chunk, in r^2 / 2 passes rather than r!."""
    for last in range(2, x.ndim):
        share = x / last
        x = sum((share.swapaxes(axis, last) for axis in range(1, last)), share)
    return x
