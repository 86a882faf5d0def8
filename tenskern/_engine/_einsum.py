"""Running a planned contraction on arrays that are already chunks."""

import math
from collections.abc import Sequence
from typing import Any

import tensorly as tl

from tenskern._arrays import (
    LONG_SUM,
    Array,
    ContractionPlan,
    MatrixStack,
    Reduction,
    matmul,
    ops,
    plan_contraction,
    plan_einsums,
)
from tenskern._engine._policy import logger, policy

# What a length that a trace leaves symbolic is taken to be, for choosing the order of the steps.
_NOMINAL_LENGTH = 64


def contract_chunk(subscripts: str, *arrays: Array, optimize: Any = "auto") -> Array:
    """`contract` for formulas: its arrays are already checked, loaded and chunk-sized."""
    if policy(*arrays).traced and not _has_long_sums(arrays):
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
        stack.append((ops.outer(left, right) if outer else matmul(left, right)).reshape(step.shape))
    return _transposed(stack[0], plan._final_axes)


def _has_long_sums(arrays: Sequence[Array]) -> bool:
    """Whether float32 arrays of known shapes are large enough to need `matmul`'s blocks."""
    sizes = [math.prod(x.shape) for x in arrays]
    known = all(type(size) is int for size in sizes)
    return known and max(sizes) > LONG_SUM and ops.dtype(arrays[0]) != "float64"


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
    return ops.sum(x, needs.summed).squeeze(needs.summed) if needs.summed else x


def _matrices(x: Array, stack: MatrixStack) -> Array:
    return _transposed(x, stack.axes).reshape(stack.shape)


def _transposed(x: Array, axes: tuple[int, ...]) -> Array:
    return x if axes == tuple(range(len(axes))) else tl.transpose(x, axes)
