"""Running a plan on arrays that are already checked, loaded and chunk-sized."""

import math
from collections.abc import Sequence

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import logger, policy
from tenskern._plans._plan import ContractionPlan, Layout, Step
from tenskern._plans._planner import plan_for


def contract_chunk(subscripts: str, *arrays: Array) -> Array:
    """`contract` for formulas, whose subscripts may hold packed terms and several equations."""
    return execute(plan_for(subscripts, arrays, traced=policy(*arrays).traced), arrays)


def execute(plan: ContractionPlan, arrays: Sequence[Array], *further: Array) -> Array:
    """The result of `plan`, or a tuple of several. Its last step also gets what is `further`."""
    logger.debug("plan %r", plan)
    values = dict(enumerate(arrays))
    for step, spent in zip(plan._steps, plan._spent, strict=True):
        values[step.slot] = run_step(step, values, *(further if step is plan._steps[-1] else ()))
        for slot in spent:
            del values[slot]
    results = [laid_out(values[layout.slot], layout) for layout in plan._results]
    return results[0] if len(results) == 1 else tuple(results)


def run_step(step: Step, values: dict[int, Array], *further: Array) -> Array:
    """A routine that is given one array twice in the same layout can tell that it is."""
    arrays: dict[Layout, Array] = {}
    for layout in step.inputs:
        if layout not in arrays:
            arrays[layout] = laid_out(values[layout.slot], layout)
    result = values[step.slot] = step.routine(
        *step.options, *map(arrays.get, step.inputs), *further
    )
    if step.lengths is None:
        return result
    return result.reshape([values[slot].shape[axis] for slot, axis in step.lengths])


def laid_out(x: Array, layout: Layout) -> Array:
    """`x` as a routine wants it. A plain number stays as it is."""
    _, axes, groups = layout
    if groups is None:
        return x if axes is None else tl.transpose(x, axes)
    if not ops.owns(x):
        return x
    shape = x.shape
    merged = [math.prod([shape[axis] for axis in group]) for group in groups]
    return (x if axes is None else tl.transpose(x, axes)).reshape(merged)
