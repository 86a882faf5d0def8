# mypy: ignore-errors
"""The last steps of the routines for tEPN, on simplices of order 3, one in each lane."""

from tenskern._linalg._numba._power import POWER_ROOM, raise_to
from tenskern._linalg._numba._singular import refining_room
from tenskern._plans._numba._moments import moment_room
from tenskern._plans._numba._symmetric import simplex_room
from tenskern._simd._internal import (
    deinterleave,
    maximum,
    splat,
    step,
    transpose_lanes,
)


def steps_room(side):
    """The lanes values that any step of tEPN needs as its `memory`."""
    others = simplex_room(side), moment_room(side), side + POWER_ROOM
    return max(refining_room(side), *others)


@step
def largest(x, size):
    top = splat(0.0)
    for i in range(size):
        top = maximum(abs(x[i]), top)
    return top


@step
def flatten(core, size, gamma, noise, gain, memory):
    """Raise the core, which is rounding up to `noise` of its largest entry, and scale it."""
    raise_to(core, size, gamma, noise * largest(core, size), memory)
    for i in range(size):
        core[i] *= gain


@step
def write_factor(basis, side, factors, first, memory):
    """Write the rows of `basis` as columns."""
    transpose_lanes(basis, side, side, memory)
    deinterleave(memory, factors, first)
