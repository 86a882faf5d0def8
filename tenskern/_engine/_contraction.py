"""Cutting a large contraction along the leading indices of its result."""

import math
from collections.abc import Sequence
from typing import Any

from tenskern._arrays import Array, ops, plan_contraction
from tenskern._engine._budget import budget, ensure_fits, even_slices, working_numbers
from tenskern._engine._call import Call
from tenskern._engine._chunks import map_parts
from tenskern._engine._einsum import contract_chunk, execute
from tenskern._engine._policy import policy

_CORE_NUMBERS = 2**19


def map_contraction(call: Call, subscripts: str, arrays: Sequence[Array], optimize: Any) -> Array:
    """`contract` on validated arrays."""
    if policy(*arrays).traced:
        return call.finish(contract_chunk(subscripts, *map(call.load, arrays)))
    plan = plan_contraction(subscripts, *arrays, optimize=optimize)
    inputs, output = plan.subscripts.split("->")
    lead = next((axis for axis, length in enumerate(plan.shape) if length != 1), None)
    index, count = ("", 1) if lead is None else (output[lead], plan.shape[lead])
    cut = [
        [axis for axis, letter in enumerate(term) if letter == index and x.shape[axis] == count]
        for term, x in zip(inputs.split(","), arrays, strict=True)
    ]
    held = [(math.prod(x.shape), bool(axes)) for x, axes in zip(arrays, cut, strict=True)]
    held += [(math.prod(step.shape), index in step.result) for step in plan._products]
    cost = -(-sum(size for size, is_cut in held if is_cut) * 2 // max(count, 1))
    ensure_fits(call, [plan.shape])
    allowed = budget(call, cost)
    # Every chunk meets the uncut arrays again, so it must be large enough to repay that.
    least = 4 * sum(size for size, is_cut in held if not is_cut)
    # NumPy's steps each make a pass over memory, unless a chunk stays in a core's own cache.
    most = (
        allowed.numbers
        if ops.own_threads() or call.gpu or not ops.mutable
        else min(allowed.numbers, _CORE_NUMBERS)
    )
    parts = even_slices(count, max(most, least) // max(cost, 1), allowed.threads)
    if lead is None or len(parts) < 2:
        ensure_fits(call, [plan.shape], plan.largest)
        return call.finish(execute(plan, [ops.astype(x, call.work) for x in arrays]))

    too_large = cost > max(working_numbers(call), least)

    def compute(part: slice) -> Array:
        pieces = [
            x[tuple(part if axis in axes else slice(None) for axis in range(x.ndim))]
            for x, axes in zip(arrays, cut, strict=True)
        ]
        if too_large:  # one slice is too large: cut its next index
            return map_contraction(call, plan.subscripts, pieces, optimize)
        loaded = [ops.astype(x, call.work) for x in pieces]
        return contract_chunk(plan.subscripts, *loaded, optimize=optimize)

    (result,) = map_parts(call, compute, parts, [plan.shape[lead + 1 :]], allowed.threads)
    return result.reshape(plan.shape)
