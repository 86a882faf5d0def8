# mypy: ignore-errors
"""Third-order pooling, with one set of vectors in each lane, in which they stay between steps.

Results come times the `gains` of their items. The last result marks the items that are left to
the formula: those whose singular values may tie, and those on which the eigensolver failed.
"""

import math

import numpy as np

from tenskern._linalg import ONE_SHIFT, TWO_SHIFTS
from tenskern._linalg._numba._eigen import eigenpairs
from tenskern._linalg._numba._power import raise_to
from tenskern._linalg._numba._singular import (
    EPS,
    is_rough,
    limits_with,
    may_tie,
    note_doubts,
    refine,
    trace,
)
from tenskern._plans._numba._moments import gram_of_cubes, third_moment
from tenskern._plans._numba._symmetric import simplex_tables, unfolding_gram
from tenskern._simd._internal import (
    LANES,
    PAD,
    address,
    any_lane,
    deinterleave,
    in_order,
    interleave,
    kernel,
    launch,
    pointer,
    products,
    read_only,
    splat,
    step,
    suits_simplices,
    transpose_lanes,
    where,
)
from tenskern.epn._numba._core import flatten, largest, steps_room, write_factor


def suits(items, side, count):
    return suits_simplices(items, side, 3, side**3 * (side + count // 6))


def flat_cores(columns, weights, gains, gamma, positive):
    """The cores of `tepn_of_moment` after the power, and their factors."""
    items, side, count = columns.shape
    limits = limits_with(ONE_SHIFT if positive else TWO_SHIFTS)
    # The cheaper way to the Gram matrix of positive vectors' moment may be through their own.
    few = positive and 36 * count**2 <= side**2 * (4 * count + 3 * side)
    room = (count + PAD) * (count + side + PAD) * few
    options = float(gamma), limits, positive, few, simplex_tables(side)
    factors = np.empty((items, side, side))
    return _run(_cores, columns, weights, gains, [factors], options, room)


def whitened_moments(columns, weights, gains, gamma, ridge, entry_gains):
    options = (1 - gamma) / 2, float(ridge), read_only(entry_gains)
    return _run(_whitened, columns, weights, gains, [], options, 0)


def _run(routine, columns, weights, gains, further, options, room):
    (items, side, count), size = columns.shape, math.comb(columns.shape[1] + 2, 3)
    results, doubts = [np.empty((items, size)), *further], np.empty((items, 1))
    inputs = [columns, np.broadcast_to(weights, (items, 1, count)), gains]
    vectors, square = (side + PAD) * (count + PAD), (side + PAD) ** 2
    scratch = size + 3 * vectors + 3 * square + max(room, steps_room(side))
    shared = in_order(max(vectors, room, square)), options
    launch(
        routine, inputs, [*results, doubts], *shared, scratch=scratch, work=size * count + side**4
    )
    return *results, doubts[:, 0] > 0


@step
def _layout(memory, side, count, size):
    """A simplex; three sets of vectors; and two matrices, a spectrum and the rest."""
    v, room, square = memory + size, (side + PAD) * (count + PAD), (side + PAD) * (side + PAD)
    a = v + 3 * room
    return memory, (v, v + room, v + 2 * room), (a, a + square, a + 2 * square, a + 3 * square)


@step
def _scale_columns(v, side, count, factors, out):
    for i in range(side):
        for t in range(count):
            out[i * count + t] = v[i * count + t] * factors[t]


@kernel
def _whitened(columns, weights, gains, results, doubts, counting, options, memory):
    (power, ridge, entry_gains), count, at = options, weights.shape[1], address(counting)
    side, size = columns.shape[1] // count, results.shape[1]
    result, vectors, matrices = _layout(pointer(memory), side, count, size)
    (v, rows, shares), (basis, matrix, values, spare) = vectors, matrices
    for first in range(0, len(results), LANES):
        interleave(columns, first, v)
        interleave(weights, first, shares)
        _scale_columns(v, side, count, shares, rows)
        products(rows, count, v, at, count, matrix, side, side, side, count, 1)
        total = trace(matrix, side)
        total = where(total == 0.0, 1.0, total)
        inverse = 1 / total
        for i in range(side):
            for j in range(i + 1):
                basis[i * side + j] = matrix[j * side + i] * inverse
            basis[i * side + i] += ridge
        solved = eigenpairs(basis, side, values, spare)
        values[side] = total
        raise_to(values, side + 1, power, splat(0.0), spare)
        for a in range(side):
            values[a] = 1 / (values[a] * values[side])
        transpose_lanes(basis, side, side, spare)
        _scale_columns(spare, side, side, values, basis)
        products(basis, side, spare, at, side, matrix, side, side, side, side, 0)
        raise_to(shares, count, 1 / 3, splat(0.0), spare)
        _scale_columns(v, side, count, shares, v)
        transpose_lanes(v, side, count, rows)
        products(matrix, side, rows, at, side, v, count, side, count, side, 0)
        third_moment(v, side, count, result, at, spare)
        note_doubts(splat(solved * 1.0) == 0.0, doubts, first, spare)
        interleave(gains, first, spare)
        for i in range(size):
            result[i] *= spare[0] * address(entry_gains)[i]
        deinterleave(result, results, first)


@kernel
def _cores(columns, weights, gains, cores, factors, doubts, counting, options, memory):
    """This follows `moment_axes` and `moment_core`, on vectors times their weights' cube roots."""
    (gamma, limits, positive, few, tables), count, at = options, weights.shape[1], address(counting)
    side, size = columns.shape[1] // count, cores.shape[1]
    places = address(tables[0]), address(tables[1]), address(tables[2])
    core, vectors, matrices = _layout(pointer(memory), side, count, size)
    (v, rows, shares), (basis, graded, squares, spare) = vectors, matrices
    for first in range(0, len(cores), LANES):
        interleave(columns, first, v)
        interleave(weights, first, shares)
        raise_to(shares, count, 1 / 3, splat(0.0), spare)
        _scale_columns(v, side, count, shares, v)
        transpose_lanes(v, side, count, rows)
        if positive:
            products(v, count, v, at, count, graded, side, side, side, count, 1)
        else:
            third_moment(v, side, count, core, at, spare)
            unfolding_gram(core, basis, 0, side, graded, places, spare)
        transpose_lanes(graded, side, side, basis)
        solved = eigenpairs(basis, side, squares, spare)
        rough = is_rough(squares, side, limits) | (splat(positive * 1.0) > 0.0)
        if solved and any_lane(rough):
            products(basis, side, rows, at, side, v, count, side, count, side, 0)
            if few:
                gram_of_cubes(v, rows, side, count, graded, at, spare)
            else:
                third_moment(v, side, count, core, at, spare)
                unfolding_gram(core, basis, 0, side, graded, places, spare)
            solved = refine(basis, squares, graded, side, limits, rough, at, spare)
        products(basis, side, rows, at, side, v, count, side, count, side, 0)
        third_moment(v, side, count, core, at, spare)
        if not positive:
            _drop_cancelled(core, v, side, count, spare)
        interleave(gains, first, spare)
        flatten(core, size, gamma, 8 * EPS, spare[0], spare)
        deinterleave(core, cores, first)
        write_factor(basis, side, factors, first, spare)
        note_doubts(
            may_tie(squares, side, limits) | (splat(solved * 1.0) == 0.0), doubts, first, spare
        )


@step
def _drop_cancelled(core, v, side, count, memory):
    """Zero the entries that are within their `_rounding_by_entry`."""
    sizes = memory
    for a in range(side):
        total = splat(0.0)
        for t in range(a * count, (a + 1) * count):
            total += abs(v[t]) * (v[t] * v[t])
        sizes[a] = total
    raise_to(sizes, side, 1 / 3, splat(0.0), memory + side)
    top = 8 * EPS * largest(sizes, side)
    for a in range(side):
        for b in range(a, side):
            floor = top * sizes[a] * sizes[b]
            for c in range(side - b):
                core[c] = where(abs(core[c]) <= floor, 0.0, core[c])
            core = core + (side - b)
