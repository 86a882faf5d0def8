"""Planned contractions, run as batched matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, ContractionPlan, Layout, Preparation, ops, plan_contraction
from tenskern._engine import (
    Call,
    as_array,
    budget,
    ensure_fits,
    even_slices,
    map_parts,
    validate_types,
    working_numbers,
)


def contract(subscripts: str, *operands: Any, optimize: Any = "auto") -> Array:
    """Einstein summation, with every step a batched matrix product.

    opt_einsum chooses the order of the steps, once for each set of shapes; `plan_contraction`
    shows it. Large work is cut along the result's leading indices, so that intermediate arrays
    stay within the working memory. As with ``einsum``, values are not checked, and one operand
    that is only rearranged comes back as a view.

    Parameters
    ----------
    subscripts
        As for ``numpy.einsum``, with ellipses, broadcasting and repeated indices.
    operands
        One array for each term.
    optimize
        An opt_einsum strategy such as "greedy" or "optimal", or an explicit path.

    Returns
    -------
    An array with an axis for each index of the result.

    Examples
    --------
    >>> import numpy as np
    >>> v = np.ones((64, 100, 8))
    >>> contract("bni,bnj,bnk->bijk", v, v, v).shape
    (64, 8, 8, 8)
    """
    named = [(f"operands[{i}]", x) for i, x in enumerate(operands)]
    call = validate_types(named)
    return scheduled(call, subscripts, [as_array(name, x, call) for name, x in named], optimize)


def scheduled(call: Call, subscripts: str, arrays: Sequence[Array], optimize: Any) -> Array:
    """`contract` on admitted arrays."""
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
    parts = even_slices(count, max(allowed.numbers, least) // max(cost, 1), allowed.threads)
    if lead is None or len(parts) < 2:
        ensure_fits(call, [plan.shape], plan.largest)
        with ops.scope(call.device):
            return call.finish(_execute(plan, [ops.astype(x, call.work) for x in arrays]))

    def compute(part: slice) -> Array:
        pieces = [
            x[tuple(part if axis in axes else slice(None) for axis in range(x.ndim))]
            for x, axes in zip(arrays, cut, strict=True)
        ]
        if cost > max(working_numbers(call), least):  # one slice is too large: cut its next index
            return scheduled(call, plan.subscripts, pieces, optimize)
        loaded = [ops.astype(x, call.work) for x in pieces]
        return contract_chunk(plan.subscripts, *loaded, optimize=optimize)

    (result,) = map_parts(call, compute, parts, [plan.shape[lead + 1 :]], allowed.threads)
    return result.reshape(plan.shape)


def contract_chunk(subscripts: str, *arrays: Array, optimize: Any = "auto") -> Array:
    """`contract` for operators: its arrays are already checked, loaded and chunk-sized."""
    return _execute(plan_contraction(subscripts, *arrays, optimize=optimize), arrays)


def _execute(plan: ContractionPlan, arrays: Sequence[Array]) -> Array:
    stack = [_prepare(x, needs) for x, needs in zip(arrays, plan._preparations, strict=True)]
    for step in plan._products:
        left = _matrices(stack[step.positions[0]], step.left)
        right = _matrices(stack[step.positions[1]], step.right)
        stack = [x for i, x in enumerate(stack) if i not in step.positions]
        outer = step.left.shape[2] == 1  # where a broadcast product is faster than BLAS
        stack.append((left * right if outer else left @ right).reshape(step.shape))
    return _transposed(stack[0], plan._final_axes)


def _prepare(x: Array, needs: Preparation) -> Array:
    x = x.reshape(needs.squeezed)
    for first, second in needs.diagonals:
        x = x.diagonal(0, first, second)
    return tl.sum(x, axis=needs.summed) if needs.summed else x


def _matrices(x: Array, layout: Layout) -> Array:
    return _transposed(x, layout.axes).reshape(layout.shape)


def _transposed(x: Array, axes: tuple[int, ...]) -> Array:
    return x if axes == tuple(range(len(axes))) else tl.transpose(x, axes)
