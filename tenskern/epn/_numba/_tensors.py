# mypy: ignore-errors
"""The flattened cores of super-symmetric tensors of order 3, with one tensor in each lane."""

import numpy as np

from tenskern._linalg._numba._eigen import eigenpairs
from tenskern._linalg._numba._power import raise_to
from tenskern._linalg._numba._singular import (
    is_rough,
    limits_with,
    may_tie,
    note_doubts,
    refine,
)
from tenskern._plans._numba._symmetric import multiply_modes, simplex_tables, unfolding_gram
from tenskern._simd._internal import (
    LANES,
    PAD,
    address,
    any_lane,
    deinterleave,
    interleave,
    into_lanes,
    kernel,
    launch,
    maximum,
    pointer,
    splat,
    step,
    suits_simplices,
    where,
)
from tenskern.epn._numba._core import flatten, largest, steps_room, write_factor

_RUN = 128  # entries that move into lanes at a time


def flat_cores(rows, positions, side, gamma, noise, shifts, first):
    """The cores of `normalize_simplices` after the power, their factors, and the items in doubt.

    `positions` gives the place in the simplex of each entry of a row, which may be a dense tensor
    or a simplex. In doubt are the tensors that are not finite or not symmetric, those whose
    singular values may tie, and those on which the eigensolver failed.
    """
    count, size = len(rows), int(positions[-1]) + 1
    if not suits_simplices(count, side, 3, side**4):
        return NotImplemented
    results = np.empty((count, size)), np.empty((count, side, side)), np.empty((count, 1))
    first = np.empty((count, 0)) if first is None else first.swapaxes(1, 2)
    options = side, float(gamma), noise, limits_with(shifts)
    shared = positions.astype(np.int32), *options, simplex_tables(side)
    scratch = 2 * size + 3 * (side + PAD) ** 2 + max(_RUN, steps_room(side))
    launch(_cores, [rows, first], results, *shared, scratch=scratch, work=2 * side**4)
    return *results[:2], results[2][:, 0] > 0


@kernel
def _cores(
    rows, bases, cores, factors, doubts, positions, side, gamma, noise, limits, tables, memory
):
    size, room = side * (side + 1) * (side + 2) // 6, (side + PAD) * (side + PAD)
    x, places = pointer(memory), (address(tables[0]), address(tables[1]), address(tables[2]))
    core, basis = x + size, x + 2 * size
    graded, squares, spare = basis + room, basis + 2 * room, basis + 3 * room
    for first in range(0, len(rows), LANES):
        gap, finite = _read(rows, first, address(positions), x, spare)
        top = largest(x, size)
        usable = finite & (gap <= noise * top) & (top < 2.0**1000)
        usable &= (top > 2.0**-1000) | (top == 0.0)
        top = where(usable & (top > 0.0), top, 1.0)
        inverse = 1 / top
        for i in range(size):
            x[i] = where(usable, x[i] * inverse, 0.0)
        solved, rough = True, top > 0.0
        if bases.shape[1]:
            interleave(bases, first, basis)
        else:
            unfolding_gram(x, graded, 0, side, basis, places, spare)
            solved = eigenpairs(basis, side, squares, spare)
            rough = is_rough(squares, side, limits)
        if solved and any_lane(rough):
            unfolding_gram(x, basis, 1, side, graded, places, spare)
            solved = refine(basis, squares, graded, side, limits, rough, places[2], spare)
        usable &= ~may_tie(squares, side, limits) & (splat(solved * 1.0) > 0.0)
        multiply_modes(x, basis, side, side, core, places, spare)
        squares[0] = top
        raise_to(squares, 1, gamma, splat(0.0), spare)
        flatten(core, size, gamma, noise, squares[0], spare)
        deinterleave(core, cores, first)
        write_factor(basis, side, factors, first, spare)
        note_doubts(~usable, doubts, first, spare)


@step
def _read(rows, first, positions, simplex, run):
    """Cut out the simplex. Returns the largest gap to an entry's mirror image, and what is finite.

    An entry of the simplex comes before all its images, and after the entries that it follows.
    """
    size, filled, gap = rows.shape[1], 0, splat(0.0)
    finite = gap == 0.0
    for start in range(0, size, _RUN):
        length = min(_RUN, size - start)
        into_lanes(address(rows) + (first * size + start), size, len(rows) - first, length, run)
        for i in range(length):
            place = positions[start + i]
            simplex[filled] = run[i]
            filled += place == filled
            apart = abs(run[i] - simplex[place])
            gap, finite = maximum(apart, gap), finite & (apart < np.inf)
    return gap, finite
