# mypy: ignore-errors
"""`from_core` for simplices of order 3, one in each lane."""

from tenskern._linalg._numba._power import POWER_ROOM, raise_to
from tenskern._linalg._numba._singular import refining_room
from tenskern._plans._numba._moments import moment_room
from tenskern._plans._numba._symmetric import multiply_modes, simplex_room
from tenskern._simd._internal import (
    PAD,
    inlined_step,
    maximum,
    splat,
    step,
    transpose_lanes,
)


def steps_room(side):
    """The lanes values that any step of tEPN needs as its `memory`."""
    others = (side + PAD) * side + simplex_room(side), moment_room(side), side + POWER_ROOM
    return max(refining_room(side), *others)


@step
def largest(x, size):
    top = splat(0.0)
    for i in range(size):
        top = maximum(abs(x[i]), top)
    return top


@inlined_step
def from_core(core, basis, side, gamma, noise, out, places, memory):
    """Raise the simplex of the core, which is rounding up to `noise` of it, and multiply it out."""
    size = side * (side + 1) * (side + 2) // 6
    raise_to(core, size, gamma, noise * largest(core, size), memory)
    transpose_lanes(basis, side, side, memory)
    multiply_modes(core, memory, side, side, out, places, memory + (side + PAD) * side)
