# mypy: ignore-errors
"""The HOSVD's factors of a few tensors at a time, which stay in the cache meanwhile.

Their Gram matrices are formed one by one, and their eigenproblems solved side by side.
"""

import math

import numpy as np

from tenskern._linalg import TWO_SHIFTS
from tenskern._linalg._numba._eigen import eigenpairs
from tenskern._linalg._numba._singular import (
    is_rough,
    limits_with,
    may_tie,
    note_doubts,
    refine,
    refining_room,
    trace,
)
from tenskern._plans._numba._wide import (
    gram_room,
    turn,
    unfold,
    unfolding_room,
    wide_gram,
)
from tenskern._simd._internal import (
    LANES,
    PAD,
    address,
    any_lane,
    deinterleave,
    in_order,
    kernel,
    lane_numbers,
    launch,
    maximum,
    pointer,
    scalars,
    splat,
    step,
    where,
)


def factors_of(x, ranks, floor):
    shape, side, sides = x.shape[1:], max(x.shape[1:]), np.array([x.shape[1:], ranks])
    ends = np.cumsum(sides[0] * sides[1])
    joined, doubts = np.empty((len(x), ends[-1])), np.empty((len(x), 1))
    rooms = (side + PAD) ** 2, unfolding_room(shape)
    scratch = 3 * rooms[0] + ends[-1] + max(refining_room(side), 2 * rooms[1] + gram_room(shape))
    shared = sides, rooms, float(floor), limits_with(TWO_SHIFTS, -1.0), in_order(max(rooms))
    work = math.prod(shape) * sum(shape)
    launch(_factors, [x], [joined, doubts], *shared, scratch=scratch, work=work)
    each = zip(np.split(joined, ends[:-1], axis=1), shape, strict=True)
    return [factor.reshape(len(x), side, -1) for factor, side in each], doubts[:, 0] > 0


@kernel
def _factors(tensors, factors, doubts, sides, rooms, floor, limits, counting, memory):
    size, at, basis = tensors.shape[1], address(counting), pointer(memory)
    graded, squares, found = basis + rooms[0], basis + 2 * rooms[0], basis + 3 * rooms[0]
    spare = found + factors.shape[1]
    for first in range(0, len(tensors), LANES):
        count, x = min(LANES, len(tensors) - first), address(tensors) + first * size
        usable, before, start = lane_numbers() < count, 1, 0
        for mode in range(sides.shape[1]):
            side, rank = sides[0, mode], sides[1, mode]
            around = before, side, size // (before * side)
            for lane in range(count):
                wide_gram(x + lane * size, around, scalars(basis) + lane, LANES, at, spare)
            norm = trace(basis, side)
            usable &= (norm > 1e-90) & (norm < 1e90)
            for i in range(side * side):
                basis[i], graded[i] = where(usable, basis[i], 0.0), splat(0.0)
            solved = eigenpairs(basis, side, squares, spare)
            rough = usable & is_rough(squares, rank, limits)
            if solved and any_lane(rough):
                for lane in range(count):
                    if any_lane(rough & (lane_numbers() == splat(lane))):
                        rows, out = scalars(basis) + lane, scalars(graded) + lane
                        _gram_in(rows, x + lane * size, around, out, rooms[1], at, spare)
                solved = refine(basis, squares, graded, side, limits, rough, at, spare)
            usable &= ~may_tie(squares, min(rank + 1, side), limits) & (splat(solved * 1.0) > 0.0)
            if floor:
                usable &= squares[rank - 1] > 4 * floor * floor * squares[0]
            _as_signed_columns(basis, side, rank, found + start)
            before, start = before * side, start + side * rank
        deinterleave(found, factors, first)
        note_doubts(~usable, doubts, first, spare)


@step
def _gram_in(basis, x, around, out, room, at, memory):
    """One tensor's Gram matrix in a basis. Its rows, and `out`, lie in one lane."""
    side, rows, turned, rest = around[1], memory, memory + room, memory + 2 * room
    columns = unfold(x, around, rows) * LANES
    turn(scalars(rows), side, columns, basis, LANES, side * LANES, side, scalars(turned), x, rest)
    wide_gram(scalars(turned), (columns, side, 1), out, LANES, at, rest)


@step
def _as_signed_columns(basis, side, rank, out):
    """The first `rank` rows as columns, as `fix_signs` leaves them."""
    for a in range(rank):
        row, most, least = basis + a * side, splat(0.0), splat(0.0)
        for i in range(side):
            entry = row[i] * (1 + 1e-6 * (side - 1 - i) / max(side - 1, 1))
            most, least = maximum(entry, most), maximum(-entry, least)
        for i in range(side):
            out[i * rank + a] = where(most < least, -row[i], row[i])
