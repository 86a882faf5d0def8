# mypy: ignore-errors
"""Moments of feature vectors, mostly of order 3, as simplices, one in each lane."""

import math

import numpy as np

from tenskern._simd._internal import (
    LANES,
    PAD,
    address,
    deinterleave,
    in_order,
    inlined_step,
    interleave,
    into_lanes,
    kernel,
    launch,
    mirror,
    pointer,
    products,
    scalars,
    splat,
    step,
    suits_simplices,
    take_upper,
    transpose_lanes,
)

_RUN = 96  # vectors taken at a time, to stay in the cache
_SHORT_RUN = 48


def moment_room(side):
    """The lanes values that `sum_cubes` needs as its `memory`, for a side that includes time."""
    return 4 * (_RUN + side + PAD)


def simplex_moment(columns, order, weights=None):
    count, side, vectors = columns.shape
    if order == 2 and weights is None and count > 8 * LANES and 0 < vectors <= side <= 32:
        result, scratch = np.empty((count, math.comb(side + 1, 2))), 3 * (side + PAD) ** 2
        shared = side, in_order(scratch)
        launch(_projectors, [columns], [result], *shared, scratch=scratch, work=side**2 * vectors)
        return result
    if not suits_simplices(count, side, order, math.comb(side + 2, 3) * vectors):
        return NotImplemented
    weights = np.broadcast_to(1.0 if weights is None else weights, (count, 1, vectors))
    return timed_moments(columns, np.arange(count), weights.swapaxes(1, 2), 0)


def timed_moments(columns, owners, clocks, time_side):
    """Item i takes its weights, and any moments of time after them, from ``clocks[owners[i]]``."""
    count, side, vectors = columns.shape
    size, padded = math.comb(side + time_side + 2, 3), side + time_side + PAD
    result, clocks = np.empty((count, size)), np.array(clocks, dtype=np.float64, order="C")
    scratch = size + (2 * padded + clocks.shape[2]) * _RUN + padded * clocks.shape[2]
    scratch += moment_room(side + time_side)
    shared = clocks, time_side, in_order((padded + clocks.shape[2]) * _RUN)
    launch(_moment, [columns, owners], [result], *shared, scratch=scratch, work=size * vectors)
    return result


def moment_gram(columns, order):
    count, side, vectors = columns.shape
    work = 2 * side * vectors**2
    if vectors > _RUN or 4 * vectors > side**2 or not suits_simplices(count, side, order, work):
        return NotImplemented
    result, padded = np.empty((count, side, side)), side + PAD
    scratch = (vectors + PAD) * (3 * padded + vectors) + padded**2 + PAD
    launch(_moment_gram, [columns], [result], side, in_order(scratch), scratch=scratch, work=work)
    return result


def moment_gradient(gradient, columns, order):
    count, side, vectors = columns.shape
    work = 2 * gradient.shape[1] * vectors
    if not suits_simplices(count, side, order, work // 2):
        return NotImplemented
    result, padded = np.empty(columns.shape), side + PAD
    scratch = gradient.shape[1] + padded * (padded + 3 * (_SHORT_RUN + PAD))
    shared = side, in_order(padded**2)
    launch(_moment_gradient, [gradient, columns], [result], *shared, scratch=scratch, work=work)
    return result


@step
def _fill_lane(target, source, rows, run, row_stride, stride):
    for i in range(rows):
        for t in range(run):
            target[(i * run + t) * LANES] = source[i * row_stride + t * stride]


@kernel
def _projectors(columns, simplices, side, counting, memory):
    """Second moments of a few vectors, for which a call of BLAS costs more than its work."""
    n, v, room = columns.shape[1] // side, pointer(memory), (side + PAD) * (side + PAD)
    for first in range(0, len(simplices), LANES):
        interleave(columns, first, v)
        products(v, n, v, address(counting), n, v + room, side, side, side, n, 1)
        take_upper(v + room, side, side, side, v + 2 * room, 0)
        deinterleave(v + 2 * room, simplices, first)


@kernel
def _moment(columns, owners, simplices, clocks, time_side, counting, memory):
    """All entries with an index among the features; those of time alone are left unset."""
    vectors, width = clocks.shape[1:]
    side, at = columns.shape[1] // vectors, address(counting)
    padded, time_pairs = side + time_side + PAD, width - 1 - time_side
    simplex = pointer(memory)
    v = simplex + simplices.shape[1]
    weighted = v + padded * _RUN
    timed = weighted + (padded + width) * _RUN
    spare = timed + padded * width
    for first in range(0, len(simplices), LANES):
        for start in range(0, vectors, _RUN):
            run = min(_RUN, vectors - start)
            clock = weighted + side * run  # time's moments of order 1 and 2
            for lane in range(LANES):
                item = min(first + lane, len(simplices) - 1)
                source = address(clocks) + (int(owners[item, 0]) * vectors + start) * width
                _fill_lane(scalars(spare) + lane, source, 1, run, 1, width)
                _fill_lane(scalars(clock) + lane, source + 1, width - 1, run, 1, width)
            for i in range(side):
                source = address(columns) + ((first * side + i) * vectors + start)
                into_lanes(source, side * vectors, len(simplices) - first, run, v + i * run)
                for t in range(run):
                    weighted[i * run + t] = v[i * run + t] * spare[t]
            second = clock + time_side * run
            products(v, run, second, at, run, timed, time_pairs, side, time_pairs, run, 0)
            sum_cubes(v, weighted, run, run, side, time_side, timed, simplex, start, at, spare)
        deinterleave(simplex, simplices, first)


@step
def sum_cubes(v, weighted, stride, run, side, time_side, timed, out, add, at, memory):
    """Put the simplex of ``sum v o v o weighted`` over up to `_RUN` columns in `out`, or `add` it.

    `weighted` has `time_side` further rows, and `timed` holds the entries with two indices there.
    """
    pairs, square, time_pairs = memory, memory + 4 * run, time_side * (time_side + 1) // 2
    for a in range(side):
        own = v + a * stride
        for b in range(a, side, 4):
            rows, later, others = min(4, side - b), side + time_side - b, weighted + b * stride
            for r in range(rows):
                for t in range(run):
                    pairs[r * run + t] = own[t] * v[(b + r) * stride + t]
            products(pairs, run, others, at, stride, square, later + 2, rows, later, run, 0)
            out = take_upper(square, later + 2, rows, later, out, add)
        out = take_upper(timed + a * time_pairs, 0, 1, time_pairs, out, add)


@inlined_step
def third_moment(v, side, count, out, at, memory):
    """The simplex of the sum of the cubes of the `count` columns of `v`."""
    for start in range(0, count, _RUN):
        run = min(_RUN, count - start)
        sum_cubes(v + start, v + start, count, run, side, 0, v, out, start, at, memory)


@kernel
def _moment_gram(columns, grams, side, counting, memory):
    n = columns.shape[1] // side
    v, room = pointer(memory), (n + PAD) * (side + PAD)
    rows, out = v + room, v + 2 * room
    for first in range(0, len(grams), LANES):
        interleave(columns, first, v)
        transpose_lanes(v, side, n, rows)
        gram_of_cubes(v, rows, side, n, out, address(counting), out + (side + PAD) * (side + PAD))
        deinterleave(out, grams, first)


@step
def gram_of_cubes(v, rows, side, n, out, at, memory):
    """The Gram matrix of the unfolded `third_moment`. `rows` holds the vectors in any basis."""
    mixed, inner = memory, memory + (n + PAD) * (side + PAD)
    products(rows, side, rows, at, side, inner, n, n, n, side, 1)
    for s in range(n):
        for t in range(s, n):
            inner[s * n + t] = inner[t * n + s] = inner[s * n + t] * inner[s * n + t]
    products(v, n, inner, at, n, mixed, n, side, n, n, 0)
    products(v, n, mixed, at, n, out, side, side, side, n, 1)
    mirror(out, side)


@kernel
def _moment_gradient(gradients, columns, results, side, counting, memory):
    """The cubic form is the sum over a of ``v_a v' S_a v / 2``, where S_a has no index below a."""
    vectors, padded, at = columns.shape[1] // side, side + PAD, address(counting)
    simplex = pointer(memory)
    square = simplex + gradients.shape[1]
    v = square + padded * padded
    images, total = v + padded * (_SHORT_RUN + PAD), v + 2 * padded * (_SHORT_RUN + PAD)
    for first in range(0, len(results), LANES):
        interleave(gradients, first, simplex)
        for start in range(0, vectors, _SHORT_RUN):
            run = min(_SHORT_RUN, vectors - start)
            for lane in range(LANES):
                item = min(first + lane, len(results) - 1)
                source = address(columns) + (item * side * vectors + start)
                _fill_lane(scalars(v) + lane, source, run, side, 1, vectors)
            for i in range(run * side):
                total[i] = splat(0.0)
            entries = simplex
            for a in range(side):
                left = side - a
                for b in range(left):
                    square[b * left + b] = 2 * entries[0]
                    for c in range(b + 1, left):
                        square[b * left + c] = square[c * left + b] = entries[c - b]
                    entries = entries + (left - b)
                products(v + a, side, square, at, left, images, padded, run, left, left, 0)
                for t in range(run):
                    row, image, out = (
                        v + (t * side + a),
                        images + t * padded,
                        total + (t * side + a),
                    )
                    lead, form = row[0], splat(0.0)
                    for b in range(left):
                        form += row[b] * image[b]
                        out[b] += lead * image[b]
                    out[0] += 0.5 * form
            for lane in range(min(LANES, len(results) - first)):
                target = address(results) + ((first + lane) * side * vectors + start)
                for i in range(side):
                    for t in range(run):
                        target[i * vectors + t] = scalars(total)[(t * side + i) * LANES + lane]
