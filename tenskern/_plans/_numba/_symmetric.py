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
    suits_simplices,
    take_upper,
)

_RUN = 96  # pairs taken at a time, to stay in the cache
_COUNTING = in_order((LARGEST_SIDE + PAD) * (_RUN + PAD))


def transform_simplex(simplex, matrix, order):
    count, side, rank = matrix.shape
    size, pairs = math.comb(side + 2, 3), math.comb(rank + 1, 2)
    work = 2 * pairs * side * max(side, rank)
    if not suits_simplices(count, max(side, rank), order, work):
        return NotImplemented
    result, padded = np.empty((count, size)), max(side, rank) + PAD
    scratch = simplex.shape[1] + size + 3 * padded**2 + 4 * (pairs + PAD)
    shared = side, rank, *_positions(rank), _COUNTING
    launch(_transform, [simplex, matrix], [result], *shared, scratch=scratch, work=work)
    return result


def simplex_gram(simplex, side, order, basis=None):
    count, work = len(simplex), side**4 // 2
    if not suits_simplices(count, side, order, work):
        return NotImplemented
    result, padded = np.empty((count, side, side)), side + PAD
    rows = np.empty((count, 0)) if basis is None else basis.swapaxes(1, 2)
    scratch = simplex.shape[1] + 3 * padded**2 + padded * (_RUN + PAD)
    shared = side, _positions(side)[0], _COUNTING
    launch(_gram, [simplex, rows], [result], *shared, scratch=scratch, work=work)
    return result


@lru_cache(maxsize=16)
def _positions(side):
    """Where (j <= k, i) stands in a simplex of order 3, and (j, k) in one of order 2; padded."""
    first, second = np.triu_indices(side)
    pairs = np.zeros((side + PAD, side), dtype=np.int32)
    pairs[first, second] = pairs[second, first] = np.arange(len(first))
    a, b, c = np.sort(np.broadcast_arrays(first[:, None], second[:, None], np.arange(side)), axis=0)
    triples = np.zeros((len(first) + PAD, side), dtype=np.int32)
    later = (side - a - 1) * (side - a) * (side - a + 1) // 6  # triples that begin above a
    triples[: len(first)] = math.comb(side + 2, 3) - later - len(first) + pairs[b, c]
    return triples, pairs


@kernel
def _transform(simplices, matrices, results, side, rank, triples, pairs, counting, memory):
    padded, count = max(side, rank) + PAD, rank * (rank + 1) // 2
    x = pointer(memory)
    result = x + simplices.shape[1]
    m = result + results.shape[1]
    twice, thrice, once = m + padded**2, m + 2 * padded**2, m + 3 * padded**2
    spread, by_pair, by_triple = address(counting), address(pairs), address(triples)
    for first in range(0, len(results), LANES):
        interleave(simplices, first, x)
        interleave(matrices, first, m)
        out = result
        for a in range(side):  # the least index of the result; b and c follow
            rest, left = m + a * rank, side - a
            if a % 4 == 0:
                products(rest, rank, x, by_triple, rank, once, count + PAD, 4, count, rank, 0)
            turned = once + a % 4 * (count + PAD)
            products(rest, rank, turned, by_pair, rank, twice, padded, left, rank, rank, 0)
            products(twice, padded, rest, spread, rank, thrice, padded, left, left, rank, 1)
            out = take_upper(thrice, padded, left, left, out, 0)
        deinterleave(result, results, first)


@kernel
def _gram(simplices, bases, grams, side, triples, counting, memory):
    padded, count, stride = side + PAD, side * (side + 1) // 2, _RUN + PAD
    x = pointer(memory)
    m = x + simplices.shape[1]
    square, total, rows = m + padded**2, m + 2 * padded**2, m + 3 * padded**2
    spread = address(counting)
    for first in range(0, len(grams), LANES):
        interleave(simplices, first, x)
        interleave(bases, first, m)
        diagonal, gap = 0, side  # the next pair (j, j), and the distance to the one after
        for start in range(0, count, _RUN):
            run, at = min(_RUN, count - start), address(triples) + start * side
            if bases.shape[1]:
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
        deinterleave(total, grams, first)
