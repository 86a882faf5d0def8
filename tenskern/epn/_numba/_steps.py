# mypy: ignore-errors
"""The steps of tEPN at order 3 that its routines share, with one tensor in each lane.

They follow `singular_axes` and `from_core`. A basis is held as rows, with `PAD` spare ones.
"""

from tenskern._linalg import NEGLIGIBLE, TIE_ROUNDINGS, WELL_CONDITIONED
from tenskern._linalg._numba._eigen import eigen_room, eigenpairs, negated_inverse
from tenskern._linalg._numba._power import POWER_ROOM, raise_to
from tenskern._plans._numba._moments import moment_room
from tenskern._plans._numba._symmetric import multiply_modes, simplex_room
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


def steps_room(side):
    """The lanes values that any of these steps, or those that they call, need as their `memory`."""
    rooms = eigen_room(side), simplex_room(side), moment_room(side), POWER_ROOM
    return 3 * (side + PAD) ** 2 + max(rooms)


def limits_with(shifts):
    """The two `shifts`, of which the second may be 0, and the formula's thresholds.

    They reach the routines as arguments, since cached code would not notice a change of them.
    """
    first, second, *_ = *(EPS**power for power in shifts), 0.0
    return first, second, WELL_CONDITIONED, TIE_ROUNDINGS * EPS, NEGLIGIBLE * EPS


@step
def largest(x, size):
    top = splat(0.0)
    for i in range(size):
        top = maximum(abs(x[i]), top)
    return top


@step
def safe_trace(matrix, side):
    """The trace, or 1 in place of 0."""
    trace = splat(0.0)
    for i in range(side):
        trace += matrix[i * side + i]
    return where(trace == 0.0, 1.0, trace)


@step
def is_rough(squares, side, limits):
    """The lanes in which a Gram matrix's own eigenvectors will not do."""
    return ~(squares[side - 1] >= limits[2] * squares[0])


@inlined_step
def refine(basis, squares, graded, side, limits, rough, at, memory):
    """`refined_axes` in the `rough` lanes, from the `graded` Gram matrix; False if that failed."""
    room = (side + PAD) * (side + PAD)
    turn, product, flipped, spare = memory, memory + room, memory + 2 * room, memory + 3 * room
    inverse = 1 / safe_trace(graded, side)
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
def may_tie(squares, side, limits):
    """`find_ties` in any place, with twice its margins, so that it has the last word."""
    top = before = sqrt(maximum(squares[0], 0.0))
    ties = top < 0.0
    for i in range(1, side):
        value = sqrt(maximum(squares[i], 0.0))
        width = 2 * EPS**0.5 * value + 2 * limits[3] * top
        ties |= (abs(before - value) <= width) & (value > 0.5 * limits[4] * top)
        before = value
    return ties


@inlined_step
def from_core(core, basis, side, gamma, noise, out, places, memory):
    """Raise the simplex of the core, which is rounding up to `noise` of it, and multiply it out."""
    size = side * (side + 1) * (side + 2) // 6
    raise_to(core, size, gamma, noise * largest(core, size), memory)
    transpose_lanes(basis, side, side, memory)
    multiply_modes(core, memory, side, side, out, places, memory + (side + PAD) * side)


@step
def note_doubts(doubtful, doubts, first, memory):
    """Write a mask to the rows of `doubts` from `first` on."""
    memory[0] = where(doubtful, 1.0, 0.0)
    for lane in range(min(LANES, len(doubts) - first)):
        address(doubts)[first + lane] = scalars(memory)[lane]
