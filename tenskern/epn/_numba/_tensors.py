# mypy: ignore-errors
"""tEPN of super-symmetric tensors of order 3 from end to end, with one tensor in each lane."""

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
    interleave,
    into_lanes,
    kernel,
    launch,
    maximum,
    pointer,
    scalars,
    splat,
    step,
    suits_simplices,
    transpose,
    where,
)
from tenskern.epn._numba._core import from_core, largest, steps_room

_RUN = 128  # entries that move into or out of lanes at a time


def normalize(rows, positions, side, gamma, noise, shifts, first, out):
    """Write tEPN to `out`, as `normalize_simplices` defines it, and mark the items in doubt.

    `positions` gives the place in the simplex of each entry of a row, which may be a dense tensor
    or a simplex. In doubt are the tensors that are not finite or not symmetric, those whose
    singular values may tie, and those on which the eigensolver failed.
    """
    if not suits_simplices(len(rows), side, 3, side**4):
        return np.ones(len(rows), dtype=bool)
    doubts, size = np.empty((len(rows), 1)), int(positions[-1]) + 1
    first = np.empty((len(rows), 0)) if first is None else first.swapaxes(1, 2)
    shared = (
        positions.astype(np.int32),
        side,
        float(gamma),
        noise,
        limits_with(shifts),
        simplex_tables(side),
    )
    scratch = 2 * size + 3 * (side + PAD) ** 2 + max(_RUN, steps_room(side))
    launch(_normalize, [rows, first], [out, doubts], *shared, scratch=scratch, work=3 * side**4)
    return doubts[:, 0] > 0


@kernel
def _normalize(rows, bases, results, doubts, positions, side, gamma, noise, limits, tables, memory):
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
        from_core(core, basis, side, gamma, noise, x, places, spare)
        squares[0] = top
        raise_to(squares, 1, gamma, splat(0.0), spare)
        _write(x, squares[0], address(positions), results, first, spare)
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


@step
def _write(simplex, gain, positions, results, first, run):
    size, count = results.shape[1], min(LANES, len(results) - first)
    for start in range(0, size, _RUN):
        length = min(_RUN, size - start)
        for i in range(length):
            run[i] = simplex[positions[start + i]] * gain
        transpose(
            scalars(run), LANES, length, count, address(results) + (first * size + start), size
        )
