# mypy: ignore-errors
"""Products of super-symmetric tensors of order 3, stored as simplices, one in each lane.

They compute no entry twice, which matrix products of unfoldings cannot avoid.
"""

import math
from functools import lru_cache

import numpy as np

from tenskern.backend._compiled._lanes import LANES, address, pointer, scalars, splat
from tenskern.backend._compiled._launch import deinterleave, interleave, kernel, launch, step

_LARGEST_SIDE = 64
_PAD = 4  # `_products` works in whole blocks, so it touches up to this many more rows and columns
_RUN = 96  # vectors or pairs taken at a time, to stay in the cache


def _suits(count, side, order, work):
    """Large items too few to fill the lanes are better left to BLAS."""
    return order == 3 and side <= _LARGEST_SIDE and (2 * count > LANES or work < 200_000)


def simplex_moment(columns, order, weights=None):
    count, side, vectors = columns.shape
    size = math.comb(side + 2, 3)
    if not _suits(count, side, order, size * vectors):
        return NotImplemented
    weights = np.broadcast_to(1.0 if weights is None else weights, (count, 1, vectors))
    result, padded = np.empty((count, size)), side + _PAD
    scratch = size + padded * (2 * _RUN + padded) + _RUN
    launch(_moment, [columns, weights], [result], _in_order(), scratch=scratch, work=size * vectors)
    return result


def transform_simplex(simplex, matrix, order):
    count, side, rank = matrix.shape
    size, pairs = math.comb(side + 2, 3), math.comb(rank + 1, 2)
    work = 2 * pairs * side * max(side, rank)
    if not _suits(count, max(side, rank), order, work):
        return NotImplemented
    result, padded = np.empty((count, size)), max(side, rank) + _PAD
    scratch = simplex.shape[1] + size + 3 * padded**2 + 4 * (pairs + _PAD)
    shared = side, rank, *_positions(rank), _in_order()
    launch(_transform, [simplex, matrix], [result], *shared, scratch=scratch, work=work)
    return result


def simplex_gram(simplex, side, order, basis=None):
    count, work = len(simplex), side**4 // 2
    if not _suits(count, side, order, work):
        return NotImplemented
    result, padded = np.empty((count, side, side)), side + _PAD
    rows = np.empty((count, 0)) if basis is None else basis.swapaxes(1, 2)
    scratch = simplex.shape[1] + 3 * padded**2 + padded * (_RUN + _PAD)
    shared = side, _positions(side)[0], _in_order()
    launch(_gram, [simplex, rows], [result], *shared, scratch=scratch, work=work)
    return result


@lru_cache(maxsize=16)
def _positions(side):
    """Where (j <= k, i) stands in a simplex of order 3, and (j, k) in one of order 2; padded."""
    first, second = np.triu_indices(side)
    pairs = np.zeros((side + _PAD, side), dtype=np.int32)
    pairs[first, second] = pairs[second, first] = np.arange(len(first))
    a, b, c = np.sort(np.broadcast_arrays(first[:, None], second[:, None], np.arange(side)), axis=0)
    triples = np.zeros((len(first) + _PAD, side), dtype=np.int32)
    later = (side - a - 1) * (side - a) * (side - a + 1) // 6  # triples that begin above a
    triples[: len(first)] = math.comb(side + 2, 3) - later - len(first) + pairs[b, c]
    return triples, pairs


@lru_cache(maxsize=1)
def _in_order():
    return np.arange((_LARGEST_SIDE + _PAD) * (_RUN + _PAD), dtype=np.int32)


@step
def _products(a, b, at, stride, out, out_stride, rows, columns, depth, upper):
    """``out[r, c] = sum over i < depth of a[r, i] b[at[c, i]]``; only c >= r if `upper`.

    The rows of `a` and `at` are `stride` apart. Twelve sums stay in registers.
    """
    for r in range(0, rows, 4):
        a0 = a + r * stride
        a1, a2, a3 = a0 + stride, a0 + 2 * stride, a0 + 3 * stride
        for c in range(r if upper else 0, columns, 3):
            at0 = at + c * stride
            at1, at2 = at0 + stride, at0 + 2 * stride
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = s30 = s31 = s32 = splat(0.0)
            for i in range(depth):
                b0, b1, b2 = b[at0[i]], b[at1[i]], b[at2[i]]
                x = a0[i]
                s00, s01, s02 = s00 + x * b0, s01 + x * b1, s02 + x * b2
                x = a1[i]
                s10, s11, s12 = s10 + x * b0, s11 + x * b1, s12 + x * b2
                x = a2[i]
                s20, s21, s22 = s20 + x * b0, s21 + x * b1, s22 + x * b2
                x = a3[i]
                s30, s31, s32 = s30 + x * b0, s31 + x * b1, s32 + x * b2
            row = out + (r * out_stride + c)
            row[0], row[1], row[2] = s00, s01, s02
            row = row + out_stride
            row[0], row[1], row[2] = s10, s11, s12
            row = row + out_stride
            row[0], row[1], row[2] = s20, s21, s22
            row = row + out_stride
            row[0], row[1], row[2] = s30, s31, s32


@step
def _take_triangle(square, stride, side, out, add):
    """Put the upper triangle of `square` in `out`, row by row; return what follows it there."""
    for r in range(side):
        row = square + (r * stride + r)
        for c in range(side - r):
            out[c] = out[c] + row[c] if add else row[c]
        out = out + (side - r)
    return out


@kernel
def _moment(columns, weights, simplices, in_order, memory):
    count, vectors = weights.shape
    side, at = columns.shape[1] // vectors, address(in_order)
    padded, simplex = side + _PAD, pointer(memory)
    v = simplex + simplices.shape[1]
    pairs, square = v + padded * _RUN, v + 2 * padded * _RUN
    shares = square + padded * padded
    for first in range(0, count, LANES):
        for start in range(0, vectors, _RUN):
            run = min(_RUN, vectors - start)
            for lane in range(LANES):
                item = min(first + lane, count - 1)
                for i in range(side):
                    source = address(columns) + ((item * side + i) * vectors + start)
                    target = scalars(v + i * run) + lane
                    for t in range(run):
                        target[t * LANES] = source[t]
                for t in range(run):
                    scalars(shares + t)[lane] = weights[item, start + t]
            out = simplex
            for a in range(side):
                rest, left = v + a * run, side - a
                for t in range(run):
                    weighted = rest[t] * shares[t]
                    for b in range(left):
                        pairs[b * run + t] = weighted * rest[b * run + t]
                _products(pairs, rest, at, run, square, padded, left, left, run, 1)
                out = _take_triangle(square, padded, left, out, start)
        deinterleave(simplex, simplices, first)


@kernel
def _transform(simplices, matrices, results, side, rank, triples, pairs, in_order, memory):
    padded, count = max(side, rank) + _PAD, rank * (rank + 1) // 2
    x = pointer(memory)
    result = x + simplices.shape[1]
    m = result + results.shape[1]
    twice, thrice, once = m + padded**2, m + 2 * padded**2, m + 3 * padded**2
    spread = address(in_order)
    for first in range(0, len(results), LANES):
        interleave(simplices, first, x)
        interleave(matrices, first, m)
        out = result
        for a in range(side):  # the least index of the result; b and c follow
            rest, left = m + a * rank, side - a
            if a % 4 == 0:
                _products(rest, x, address(triples), rank, once, count + _PAD, 4, count, rank, 0)
            turned = once + a % 4 * (count + _PAD)
            _products(rest, turned, address(pairs), rank, thrice, padded, left, rank, rank, 0)
            for b in range(left):
                for k in range(rank):
                    twice[b * rank + k] = thrice[b * padded + k]
            _products(twice, rest, spread, rank, thrice, padded, left, left, rank, 1)
            out = _take_triangle(thrice, padded, left, out, 0)
        deinterleave(result, results, first)


@kernel
def _gram(simplices, bases, grams, side, triples, in_order, memory):
    padded, count, stride = side + _PAD, side * (side + 1) // 2, _RUN + _PAD
    x = pointer(memory)
    m = x + simplices.shape[1]
    square, total, rows = m + padded**2, m + 2 * padded**2, m + 3 * padded**2
    for first in range(0, len(grams), LANES):
        interleave(simplices, first, x)
        interleave(bases, first, m)
        diagonal, gap = 0, side  # the next pair (j, j), and the distance to the one after
        for start in range(0, count, _RUN):
            run, at = min(_RUN, count - start), address(triples) + start * side
            if bases.shape[1]:
                _products(m, x, at, side, rows, stride, side, run, side, 0)
            else:
                for p in range(run):
                    for i in range(side):
                        rows[i * stride + p] = x[at[p * side + i]]
            while gap and diagonal < start + run:  # these columns stand once, the others twice
                for i in range(side):
                    rows[i * stride + diagonal - start] *= math.sqrt(0.5)
                diagonal, gap = diagonal + gap, gap - 1
            _products(rows, rows, address(in_order), stride, square, padded, side, side, run, 1)
            for i in range(side):
                for j in range(i, side):
                    entry = 2 * square[i * padded + j] + (total[i * side + j] if start else 0.0)
                    total[i * side + j] = total[j * side + i] = entry
        deinterleave(total, grams, first)
