"""Tensors with missing entries, as the decompositions take them."""

from collections.abc import Callable, Sequence

import tensorly as tl

from tenskern._arrays import Array, Shape, ops
from tenskern._engine import (
    Call,
    as_array,
    check_finite,
    checking,
    defer,
    defer_finite,
    deferring,
    is_finite,
    map_batch,
    validate_types,
)
from tenskern._linalg import safe_divisor, unit_scaled


def validate_mask(call: Call, x: Array, mask: Array | None) -> Array | None:
    """`mask`, checked and broadcast to the shape of `x`."""
    if mask is None:
        return None
    validate_types([("x", x), ("mask", mask)])
    mask, shape = as_array("mask", mask, call), tuple(x.shape)
    sides = zip(reversed(mask.shape), reversed(shape), strict=False)
    if mask.ndim > x.ndim or any(side != 1 and side != wanted for side, wanted in sides):
        raise ValueError(f"mask has shape {tuple(mask.shape)}, which does not fit x's {shape}")
    if ops.dtype(mask) != "bool" and deferring():
        defer((mask != 0) & (mask != 1))
    if ops.dtype(mask) != "bool" and checking() and bool(((mask != 0) & (mask != 1)).any()):
        raise ValueError("mask must be True (or 1) where x is observed, and False (or 0) elsewhere")
    return ops.broadcast_to(ops.detach(mask), shape)


def map_observed(
    call: Call,
    function: Callable[[Array, Array | None], list[Array]],
    x: Array,
    mask: Array | None,
    batch: Shape,
    shapes: Sequence[Shape],
    cost: int,
) -> list[Array]:
    """`map_batch` of ``function(chunk, mask)``, where the chunk has zeros for missing entries."""
    if mask is None:
        return map_batch(call, lambda c: function(c, None), [x], batch, shapes, cost, finite="x")

    def compute(chunk: Array, observed: Array) -> list[Array]:
        chunk = tl.where(observed != 0, chunk, 0.0)
        defer_finite(chunk)
        if checking() and not is_finite(chunk):
            check_finite("x", tl.where(mask != 0, x, 0.0))
        return function(chunk, observed)

    return map_batch(call, compute, [x, mask], batch, shapes, 2 * cost)


def standardized(x: Array, mask: Array | None) -> tuple[Array, Array, Array]:
    """A chunk whose observed entries have norm 1 (or 0), with their mean for the missing ones.

    Also returns the two numbers that divided each tensor, whose product might overflow.
    """
    axes = tuple(range(1, x.ndim))
    x, scale = unit_scaled(x, len(axes))
    norm = tl.sqrt(safe_divisor(ops.sum(x * x, axes)))
    x = x / norm
    if mask is not None:
        x = x + (1 - mask) * (ops.sum(x, axes) / safe_divisor(ops.sum(mask, axes)))
    return x, norm, scale
