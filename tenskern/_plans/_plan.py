"""What a plan is: a list of steps, each of which hands rearranged arrays to one routine.

A step names axes and no lengths, so a plan also runs on slices of its operands, and on lengths
that a trace leaves symbolic. Arrays are numbered by *slots*: the operands first, then the results.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from tenskern._arrays import Array, Shape
from tenskern._plans._equation import Equation


class Layout(NamedTuple):
    """How a routine wants the array in `slot`: transposed, and then with axes merged."""

    slot: int
    axes: tuple[int, ...] | None  # None if they are in order
    groups: tuple[tuple[int, ...], ...] | None  # the former axes in each new one; None if single


class Step(NamedTuple):
    """``routine(*options, *arrays)``, whose result goes in `slot`."""

    slot: int
    routine: Callable[..., Array]
    inputs: tuple[Layout, ...]
    options: tuple[Array, ...]
    # The (slot, axis) that gives each length of the result, once its merged axes are parted.
    lengths: tuple[tuple[int, int], ...] | None
    shapes: tuple[Shape, ...]  # of the dense inputs, as they are laid out
    indices: str  # of the result
    entries: int  # in the result
    scratch: int  # the further numbers that the routine may hold
    products: int  # multiply-adds
    cost: int  # the time that it takes, in multiply-adds
    text: str


@dataclass(frozen=True, eq=False)
class ContractionPlan:
    """The steps of one contraction at given shapes; print it to read them.

    Indices in brackets are those of a symmetric array, of which only the distinct entries are held.

    Attributes
    ----------
    subscripts
        The equation, with its result and any ellipsis written out.
    shape
        The shape of the result.
    flops
        Multiplications and additions in all the products.
    largest
        Entries in the largest array that a step returns.

    See Also
    --------
    plan_contraction : Makes one.

    Examples
    --------
    >>> from tenskern.backend import plan_contraction
    >>> plan = plan_contraction("ij,jk", (2, 3), (3, 4))
    >>> plan.shape, plan.flops
    ((2, 4), 48)
    """

    subscripts: str
    shape: Shape
    flops: int
    largest: int
    _equation: Equation
    _slots: tuple[int, ...]  # of the operands; repeated ones have the same
    _steps: tuple[Step, ...]
    _spent: tuple[tuple[int, ...], ...]  # for each step, the slots that no later one reads
    _results: tuple[Layout, ...]

    def __repr__(self) -> str:
        lines = [f"{self.subscripts}: {self.flops:,} flops, largest array {self.largest:,}"]
        lines += [f"  {number}. {step.text}" for number, step in enumerate(self._steps, 1)]
        return "\n".join(lines)


@lru_cache(maxsize=256)
def held_numbers(plan: ContractionPlan) -> int:
    """The numbers in the operands, and in all that the steps make."""
    shapes = plan._equation.shapes
    operands = sum(math.prod(n or 0 for n in shapes[slot]) for slot in set(plan._slots))
    return operands + sum(step.entries + step.scratch for step in plan._steps)


def steps_behind(steps: tuple[Step, ...], slots: set[int]) -> tuple[Step, ...]:
    """Those of `steps` that the arrays in `slots` depend on, in order."""
    wanted, kept = set(slots), []
    for step in reversed(steps):
        if step.slot in wanted:
            wanted.update(layout.slot for layout in step.inputs)
            kept.append(step)
    return tuple(reversed(kept))
