# mypy: ignore-errors
"""Third-order pooling from end to end, with one set of vectors in each lane.

Only the vectors and the result leave the cache. Each routine returns the results, times the
`gains` of each item and of each entry, and marks the items that it leaves to the formula: those
whose singular values may tie, and those on which the eigensolver failed.
"""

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
from tenskern.epn._numba._core import from_core, largest, steps_room


def suits(items, side, count):
    return suits_simplices(items, side, 3, side**3 * (side + count // 6))


def tepn_pooled(columns, weights, gains, gamma, positive):
    side, count = columns.shape[1:]
    limits = limits_with(ONE_SHIFT if positive else TWO_SHIFTS)
    # The cheaper way to the Gram matrix of positive vectors' moment may be through their own.
    few = positive and 36 * count**2 <= side**2 * (4 * count + 3 * side)
    room = (count + PAD) * (count + side + PAD) * few
    options = float(gamma), limits, positive, few, simplex_tables(side)
    return _run(_tepn, columns, weights, gains, options, room)


def whitened_pooled(columns, weights, gains, gamma, ridge):
    return _run(_whitened, columns, weights, gains, ((1 - gamma) / 2, float(ridge)), 0)


def _run(routine, columns, weights, gains, options, room):
    (items, side, count), size = columns.shape, len(gains[1])
    results, doubts = np.empty((items, size)), np.empty((items, 1))
    inputs = [columns, np.broadcast_to(weights, (items, 1, count)), gains[0]]
    vectors = (side + PAD) * (count + PAD)
    scratch = 2 * size + 3 * vectors + 3 * (side + PAD) ** 2 + max(room, steps_room(side))
    shared = read_only(gains[1]), in_order(max(vectors, room, (side + PAD) ** 2)), *options
    work = size * count + side**4
    launch(routine, inputs, [results, doubts], *shared, scratch=scratch, work=work)
    return results, doubts[:, 0] > 0


@step
def _layout(memory, side, count, size):
    """Two simplices, three sets of vectors, two matrices, a spectrum, and the rest."""
    v, room, square = memory + 2 * size, (side + PAD) * (count + PAD), (side + PAD) * (side + PAD)
    matrices = v + 3 * room
    return (
        (memory, memory + size),
        (v, v + room, v + 2 * room),
        (matrices, matrices + square, matrices + 2 * square, matrices + 3 * square),
    )


@step
def _scale_columns(v, side, count, factors, out):
    for i in range(side):
        for t in range(count):
            out[i * count + t] = v[i * count + t] * factors[t]


@step
def _write(result, entry_gains, gains, results, first, memory):
    interleave(gains, first, memory)
    gain = memory[0]
    for i in range(results.shape[1]):
        result[i] *= gain * entry_gains[i]
    deinterleave(result, results, first)


@kernel
def _whitened(
    columns, weights, gains, results, doubts, entry_gains, counting, power, ridge, memory
):
    count, at = weights.shape[1], address(counting)
    side = columns.shape[1] // count
    simplices, vectors, matrices = _layout(pointer(memory), side, count, results.shape[1])
    (result, _), (v, rows, shares), (basis, matrix, values, spare) = simplices, vectors, matrices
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
        _write(result, address(entry_gains), gains, results, first, spare)


@kernel
def _tepn(
    columns,
    weights,
    gains,
    results,
    doubts,
    entry_gains,
    counting,
    gamma,
    limits,
    positive,
    few,
    tables,
    memory,
):
    """This follows `moment_axes` and `moment_core`, on vectors times their weights' cube roots."""
    count, at = weights.shape[1], address(counting)
    side, places = (
        columns.shape[1] // count,
        (address(tables[0]), address(tables[1]), address(tables[2])),
    )
    simplices, vectors, matrices = _layout(pointer(memory), side, count, results.shape[1])
    (core, result), (v, rows, shares), (basis, graded, squares, spare) = (
        simplices,
        vectors,
        matrices,
    )
    for first in range(0, len(results), LANES):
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
        from_core(core, basis, side, gamma, 8 * EPS, result, places, spare)
        note_doubts(
            may_tie(squares, side, limits) | (splat(solved * 1.0) == 0.0), doubts, first, spare
        )
        _write(result, address(entry_gains), gains, results, first, spare)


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
