# mypy: ignore-errors
"""Products of super-symmetric tensors of order 3, stored as simplices, one in each lane.

They compute no entry twice, which matrix products of unfoldings cannot avoid.
"""

import math
from functools import lru_cache

import numpy as np

from tenskern._simd import LARGEST_SIDE
from tenskern._simd._internal import (
    LANES,
    PAD,
    address,
    deinterleave,
    in_order,
    interleave,
    kernel,
    launch,
    pointer,
    products,
    step,
    suits_simplices,
    take_upper,
)

_RUN = 96  # pairs taken at a time, to stay in the cache
_COUNTING = in_order((LARGEST_SIDE + PAD) * (_RUN + PAD))


def simplex_room(side):
    """The lanes values that `multiply_modes` and `unfolding_gram` need as their `memory`."""
    return (side + PAD) * (2 * side + 2 * PAD + max(2 * side, _RUN + PAD))


def transform_simplex(simplex, matrix, order):
    count, side, rank = matrix.shape
    size, largest = math.comb(side + 2, 3), max(side, rank)
    work = 2 * math.comb(rank + 1, 2) * side * largest
    if not suits_simplices(count, largest, order, work):
        return NotImplemented
    result = np.empty((count, size))
    scratch = simplex.shape[1] + size + (side + PAD) * rank + simplex_room(largest)
    shared = side, rank, simplex_tables(rank)
    launch(_transform, [simplex, matrix], [result], *shared, scratch=scratch, work=work)
    return result


def simplex_gram(simplex, side, order, basis=None):
    count, work = len(simplex), side**4 // 2
    if not suits_simplices(count, side, order, work):
        return NotImplemented
    result = np.empty((count, side, side))
    rows = np.empty((count, 0)) if basis is None else basis.swapaxes(1, 2)
    scratch = simplex.shape[1] + (2 * side + PAD) * side + simplex_room(side)
    launch(_gram, [simplex, rows], [result], side, simplex_tables(side), scratch=scratch, work=work)
    return result


@lru_cache(maxsize=16)
def simplex_tables(side):
    """The tables that `products` reads a simplex of order 3, one of order 2 and a matrix by.

    The first gives the place of (j <= k, i), and the second that of (j, k).
    """
    first, second = np.triu_indices(side)
    pairs = np.zeros((side + PAD, side), dtype=np.int32)
    pairs[first, second] = pairs[second, first] = np.arange(len(first))
    a, b, c = np.sort(np.broadcast_arrays(first[:, None], second[:, None], np.arange(side)), axis=0)
    triples = np.zeros((len(first) + PAD, side), dtype=np.int32)
    later = (side - a - 1) * (side - a) * (side - a + 1) // 6  # triples that begin above a
    triples[: len(first)] = math.comb(side + 2, 3) - later - len(first) + pairs[b, c]
    return triples, pairs, _COUNTING


@kernel
def _transform(simplices, matrices, results, side, rank, tables, memory):
    x = pointer(memory)
    result = x + simplices.shape[1]
    m = result + results.shape[1]
    places = address(tables[0]), address(tables[1]), address(tables[2])
    for first in range(0, len(results), LANES):
        interleave(simplices, first, x)
        interleave(matrices, first, m)
        multiply_modes(x, m, side, rank, result, places, m + (side + PAD) * rank)
        deinterleave(result, results, first)


@step
def multiply_modes(x, m, side, rank, out, places, memory):
    """A (side, rank) matrix along every mode. `places` holds the `simplex_tables` of `rank`."""
    padded, count = max(side, rank) + PAD, rank * (rank + 1) // 2
    twice, thrice, once = memory, memory + padded * padded, memory + 2 * padded * padded
    by_triple, by_pair, spread = places
    for a in range(side):  # the least index of the result; b and c follow
        rest, left = m + a * rank, side - a
        if a % 4 == 0:
            products(rest, rank, x, by_triple, rank, once, count + PAD, 4, count, rank, 0)
        turned = once + a % 4 * (count + PAD)
        products(rest, rank, turned, by_pair, rank, twice, padded, left, rank, rank, 0)
        products(twice, padded, rest, spread, rank, thrice, padded, left, left, rank, 1)
        out = take_upper(thrice, padded, left, left, out, 0)


@kernel
def _gram(simplices, bases, grams, side, tables, memory):
    x = pointer(memory)
    total = x + simplices.shape[1]
    m = total + side * side
    places = address(tables[0]), address(tables[1]), address(tables[2])
    for first in range(0, len(grams), LANES):
        interleave(simplices, first, x)
        interleave(bases, first, m)
        unfolding_gram(x, m, bases.shape[1], side, total, places, m + (side + PAD) * side)
        deinterleave(total, grams, first)


@step
def unfolding_gram(x, m, turned, side, total, places, memory):
    """``U U'`` for the unfolding U of a simplex or, if `turned`, for ``m @ U``."""
    padded, count, stride = side + PAD, side * (side + 1) // 2, _RUN + PAD
    square, rows, (by_triple, _, spread) = memory, memory + padded * padded, places
    diagonal, gap = 0, side  # the next pair (j, j), and the distance to the one after
    for start in range(0, count, _RUN):
        run, at = min(_RUN, count - start), by_triple + start * side
        if turned:
            products(m, side, x, at, side, rows, stride, side, run, side, 0)
        else:
            for p in range(run):
                for i in range(side):
                    rows[i * stride + p] = x[at[p * side + i]]
        while gap and diagonal < start + run:  # these columns stand once, the others twice
            for i in range(side):
                rows[i * stride + diagonal - start] *= math.sqrt(0.5)
            diagonal, gap = diagonal + gap, gap - 1
        products(rows, stride, rows, spread, stride, square, padded, side, side, run, 1)
        for i in range(side):
            for j in range(i, side):
                entry = 2 * square[i * padded + j] + (total[i * side + j] if start else 0.0)
                total[i * side + j] = total[j * side + i] = entry
