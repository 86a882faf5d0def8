# mypy: ignore-errors
"""The steps of `singular_axes` for routines that go on from there, with one item in each lane.

A basis is held as rows, with `PAD` spare ones.
"""

from tenskern._linalg import NEGLIGIBLE, TIE_ROUNDINGS, WELL_CONDITIONED
from tenskern._linalg._numba._eigen import eigen_room, eigenpairs, negated_inverse
from tenskern._simd._internal import (
    LANES,
    PAD,
    address,
    inlined_step,
    maximum,
    products,
    scalars,
    splat,
    sqrt,
    step,
    transpose_lanes,
    where,
)

EPS = 2.0**-52


def refining_room(side):
    """The lanes values that `refine` needs as its `memory`."""
    return 3 * (side + PAD) ** 2 + eigen_room(side)


def limits_with(shifts, least=NEGLIGIBLE * EPS):
    """Two `shifts` or one and a 0, the formula's thresholds, and `find_ties`' `least`.

    They reach the routines as arguments, since cached code would not notice a change of them.
    """
    first, second, *_ = *(EPS**power for power in shifts), 0.0
    return first, second, WELL_CONDITIONED, TIE_ROUNDINGS * EPS, least


@step
def trace(matrix, side):
    total = splat(0.0)
    for i in range(side):
        total += matrix[i * side + i]
    return total


@step
def is_rough(squares, rank, limits):
    """The lanes in which a Gram matrix's own eigenvectors will not do, up to `rank`."""
    return ~(squares[rank - 1] >= limits[2] * squares[0])


@inlined_step
def refine(basis, squares, graded, side, limits, rough, at, memory):
    """`refined_axes` in the `rough` lanes, from the `graded` Gram matrix; False if that failed."""
    room = (side + PAD) * (side + PAD)
    turn, product, flipped, spare = memory, memory + room, memory + 2 * room, memory + 3 * room
    total = trace(graded, side)
    inverse = 1 / where(total == 0.0, 1.0, total)
    for i in range(side * side):
        turn[i] = graded[i] * inverse
    for shift in (limits[0], limits[1]):
        if shift:
            for i in range(side * side):
                product[i] = graded[i] * inverse
            for i in range(0, side * side, side + 1):
                product[i] = product[i] * (1 + 64 * EPS) + shift
            negated_inverse(product, side, spare)
            for i in range(side * side):
                turn[i] += shift * product[i]
    if not eigenpairs(turn, side, product, spare):
        return False
    products(turn, side, graded, at, side, product, side, side, side, side, 0)
    for a in range(side):
        square = splat(0.0)
        for i in range(a * side, (a + 1) * side):
            square += turn[i] * product[i]
        squares[a] = where(rough, square, squares[a])
    transpose_lanes(basis, side, side, flipped)
    products(turn, side, flipped, at, side, product, side, side, side, side, 0)
    for i in range(side * side):
        basis[i] = where(rough, product[i], basis[i])
    return True


@step
def may_tie(squares, count, limits):
    """`find_ties` among `count` values, with twice its margins, so that it has the last word."""
    top = before = sqrt(maximum(squares[0], 0.0))
    ties = top < 0.0
    for i in range(1, count):
        value = sqrt(maximum(squares[i], 0.0))
        width = 2 * EPS**0.5 * value + 2 * limits[3] * top
        ties |= (abs(before - value) <= width) & (value > 0.5 * limits[4] * top)
        before = value
    return ties


@step
def note_doubts(doubtful, doubts, first, memory):
    """Write a mask to the rows of `doubts` from `first` on."""
    memory[0] = where(doubtful, 1.0, 0.0)
    for lane in range(min(LANES, len(doubts) - first)):
        address(doubts)[first + lane] = scalars(memory)[lane]
