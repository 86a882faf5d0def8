"""Running a plan on arrays that are already checked, loaded and chunk-sized."""

import math
import re
from collections.abc import Sequence
from functools import cache

import tensorly as tl

from tenskern._arrays import Array, Shape, ops
from tenskern._engine import logger, policy
from tenskern._plans._plan import ContractionPlan, Layout, Step
from tenskern._plans._planner import TUNED, Strategy, cached_plan, plan_for, slots_of


def contract_chunk(subscripts: str, *arrays: Array) -> Array:
    """`contract` for formulas, whose subscripts may hold packed terms and several equations.

    If all terms lead with one batch, the plan is that of one item. It then serves chunks of every
    size, and an item takes the same route alone as in company.
    """
    optimize, batched = _kind(subscripts)
    if (traced := policy(*arrays).traced) or not batched:
        return execute(plan_for(subscripts, arrays, optimize, traced=traced), arrays)
    shapes: list[Shape] = [getattr(x, "shape", ()) for x in arrays]
    if all(shape[0] == shapes[0][0] for shape in shapes if shape):
        shapes = [shape and (1, *shape[1:]) for shape in shapes]
    plan = cached_plan(subscripts, tuple(shapes), slots_of(arrays), optimize, math.inf, None)
    return execute(plan, arrays)


@cache
def _kind(subscripts: str) -> tuple[Strategy, bool]:
    """The strategy for a formula's subscripts, and whether all their terms lead with one index."""
    leads = {term[0] for term in re.split(",|;|->", subscripts) if term}
    tuned = "(" in subscripts or subscripts.partition(";")[0].count(",") > 2
    return TUNED if tuned else "auto", len(leads) == 1 and leads != {"."} and subscripts[-1] != ">"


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
