# mypy: ignore-errors
"""The HOSVD of a few tensors at a time, which stay in the cache from end to end.

Their Gram matrices and cores are formed one by one, and their eigenproblems solved side by side.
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
    multiply_in_turn,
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
    in_order,
    kernel,
    lane_numbers,
    launch,
    maximum,
    pointer,
    scalars,
    splat,
    step,
    transpose,
    where,
)


def decompose(x, numbers, floor, cores, factors):
    """Write the HOSVD of `x` to the `numbers`-th items of `factors`, and to `cores` if it is given.

    `factors` are views of one array, mode after mode. The result marks the tensors that are left
    to the formula: those that are not finite or of an extreme size, whose singular values may tie
    or sink to `floor` times the largest, or on which the eigensolver failed.
    """
    shape, ranks = x.shape[1:], [factor.shape[2] for factor in factors]
    doubts, side, sides = np.empty((len(x), 1)), max(shape), np.array([shape, ranks])
    cores = np.empty((len(x), 0)) if cores is None else cores
    rooms = (side + PAD) ** 2, unfolding_room(shape)
    scratch = 3 * rooms[0] + sum(sides[0] * sides[1])
    scratch += max(refining_room(side), 2 * rooms[1] + gram_room(shape))
    limits, counting = limits_with(TWO_SHIFTS, -1.0), in_order(max(rooms))
    shared = factors[0].base, len(factors[0]), sides, rooms, float(floor), limits, counting
    work = math.prod(shape) * sum(shape)
    launch(_decompose, [x, numbers], [cores, doubts], *shared, scratch=scratch, work=work)
    return doubts[:, 0] > 0


@kernel
def _decompose(
    tensors, numbers, cores, doubts, factors, total, sides, rooms, floor, limits, counting, memory
):
    size, at, joined = tensors.shape[1], address(counting), 0
    for mode in range(sides.shape[1]):
        joined += sides[0, mode] * sides[1, mode]
    basis = pointer(memory)
    graded, squares, found = basis + rooms[0], basis + 2 * rooms[0], basis + 3 * rooms[0]
    spare = found + joined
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
            target = address(factors) + (start * total + int(numbers[first, 0]) * side * rank)
            transpose(scalars(found + start), LANES, side * rank, count, target, side * rank)
            before, start = before * side, start + side * rank
        for lane in range(count if cores.shape[1] else 0):
            if any_lane(usable & (lane_numbers() == splat(lane))):
                matrices = scalars(found) + lane
                multiply_in_turn(
                    tensors, cores, first + lane, matrices, LANES, sides, rooms[1], spare
                )
        note_doubts(~usable, doubts, first, spare)


@step
def _gram_in(basis, x, around, out, room, at, memory):
    """One tensor's Gram matrix in a basis. Its rows, and `out`, lie in one lane."""
    side, rows, turned, rest = around[1], memory, memory + room, memory + 2 * room
    columns = unfold(x, around, rows) * LANES
    turn(scalars(rows), side, columns, basis, LANES, side * LANES, side, scalars(turned), rest)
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
