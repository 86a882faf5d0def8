"""Running a planned contraction on arrays that are already chunks."""

from collections.abc import Sequence
from typing import Any

import tensorly as tl

from tenskern._arrays import (
    Array,
    ContractionPlan,
    MatrixStack,
    Reduction,
    ops,
    plan_contraction,
    plan_einsums,
)
from tenskern._engine._policy import logger, policy

# What a length that a trace leaves symbolic is taken to be, for choosing the order of the steps.
_NOMINAL_LENGTH = 64


def contract_chunk(subscripts: str, *arrays: Array, optimize: Any = "auto") -> Array:
    """`contract` for formulas: its arrays are already checked, loaded and chunk-sized."""
    if policy(*arrays).traced:
        return _by_einsums(subscripts, arrays)
    return execute(plan_contraction(subscripts, *arrays, optimize=optimize), arrays)


def execute(plan: ContractionPlan, arrays: Sequence[Array]) -> Array:
    """Follow `plan`, with every step one batched matrix product."""
    logger.debug("plan %r", plan)
    stack = [_prepare(x, needs) for x, needs in zip(arrays, plan._preparations, strict=True)]
    for step in plan._products:
        left = _matrices(stack[step.positions[0]], step.left)
        right = _matrices(stack[step.positions[1]], step.right)
        stack = [x for i, x in enumerate(stack) if i not in step.positions]
        outer = step.left.shape[2] == 1  # where a broadcast product is faster than BLAS
        stack.append((ops.outer(left, right) if outer else left @ right).reshape(step.shape))
    return _transposed(stack[0], plan._final_axes)


def _by_einsums(subscripts: str, arrays: Sequence[Array]) -> Array:
    """The same steps, without reshaping to lengths that a trace would then fix for good."""
    shapes = tuple(tuple(n if type(n) is int else _NOMINAL_LENGTH for n in x.shape) for x in arrays)
    stack, steps = list(arrays), plan_einsums(subscripts, shapes)
    logger.debug("plan %s", steps)
    for positions, equation in steps:
        product = tl.einsum(equation, *(stack[i] for i in positions))
        stack = [*(x for i, x in enumerate(stack) if i not in positions), product]
    return stack[0]


def _prepare(x: Array, needs: Reduction) -> Array:
    x = x.reshape(needs.squeezed)
    for first, second in needs.diagonals:
        x = x.diagonal(0, first, second)
    return tl.sum(x, axis=needs.summed) if needs.summed else x


def _matrices(x: Array, stack: MatrixStack) -> Array:
    return _transposed(x, stack.axes).reshape(stack.shape)


def _transposed(x: Array, axes: tuple[int, ...]) -> Array:
    return x if axes == tuple(range(len(axes))) else tl.transpose(x, axes)
