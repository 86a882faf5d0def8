"""Checks of orders, modes and ranks against an array's shape."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from tenskern._arrays import Array, Shape, ops
from tenskern._utils import check_int


def split_axes(name: str, x: Array, order: int | None) -> tuple[Shape, Shape]:
    """The batch axes and the `order` trailing axes of one tensor; None takes them all."""
    shape = tuple(x.shape)
    order = max(len(shape), 1) if order is None else check_int("order", order)
    if order > len(shape):
        raise ValueError(f"{name} has shape {shape}, too few axes for a tensor of order {order}")
    return shape[: len(shape) - order], tuple(map(ops.concrete, shape[len(shape) - order :]))


def split_filled(name: str, x: Array, order: int | None) -> tuple[Shape, Shape]:
    """As `split_axes`, for work that has no meaning on a tensor without entries."""
    batch, shape = split_axes(name, x, order)
    if 0 in shape:
        raise ValueError(f"{name} has shape {batch + shape}; only its batch axes may be empty")
    return batch, shape


def split_cubic(name: str, x: Array, order: int) -> tuple[Shape, int]:
    """The batch axes, and the one length of the `order` trailing axes."""
    batch, shape = split_filled(name, x, check_int("order", order))
    if len(set(shape)) > 1:
        raise ValueError(
            f"{name} has shape {batch + shape}, but its last {order} axes must have one length"
        )
    return batch, shape[0]


def check_mode(mode: int, order: int) -> int:
    """`mode` counted from 0; a negative one counts from the end."""
    if isinstance(mode, bool) or not isinstance(mode, Integral):
        raise TypeError(f"mode must be a whole number, got {mode!r}")
    if not -order <= mode < order:
        raise ValueError(f"mode must be from {-order} to {order - 1} at order {order}, got {mode}")
    return int(mode) % order


def check_ranks(rank: Any, shape: Shape) -> Shape:
    """One rank for each mode, from one for all or one for each; None keeps a mode whole."""
    several = isinstance(rank, Sequence) or getattr(rank, "ndim", 0) > 0
    ranks = list(rank) if several else [rank] * len(shape)
    if len(ranks) != len(shape):
        raise ValueError(
            f"rank has {len(ranks)} entries, but tensors of shape {shape} have {len(shape)} "
            "modes; give one rank for each mode, and leave batch axes out"
        )
    ranks = [n if r is None else check_int("rank", r) for r, n in zip(ranks, shape, strict=True)]
    for mode, (r, size) in enumerate(zip(ranks, shape, strict=True)):
        if r > size:
            raise ValueError(
                f"rank {r} is too large for mode {mode}, of size {size}, in tensors of shape "
                f"{shape}; give each mode a rank of at most its size"
            )
    return tuple(ranks)
