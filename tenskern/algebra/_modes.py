"""Unfolding, folding and concatenation along modes."""

import math
from collections.abc import Sequence
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, ArrayLike, ops
from tenskern._engine import (
    as_array,
    broadcast_batches,
    check_mode,
    entry_point,
    split_axes,
    validate,
    validate_types,
)
from tenskern._utils import check_choice, check_int


@entry_point(overflow="none", native=True)
def unfold(
    x: ArrayLike, mode: int, *, order: int | None = None, convention: str = "tensorly"
) -> Array:
    """The unfolding :math:`X_{(m)}`: the matrix whose columns are the fibres along one mode.

    Parameters
    ----------
    x : (..., d_0, ..., d_r-1)
        The tensors. The result may be a view of them.
    mode : int
        :math:`m`, counted from 0 within the tensor's own axes.
    order : int, optional
        How many trailing axes make one tensor; by default all of them.
    convention : str
        In "tensorly" the last of the other modes varies fastest along a row; in "kolda"
        (Kolda and Bader) the first does.

    Returns
    -------
    (..., d_mode, product of the other d)

    See Also
    --------
    fold : The inverse.

    Examples
    --------
    >>> x = np.arange(12).reshape(2, 3, 2)
    >>> unfold(x, 0)[0]
    array([0., 1., 2., 3., 4., 5.])
    >>> unfold(x, 0, convention="kolda")[0]
    array([0., 2., 4., 1., 3., 5.])
    """
    call, (x,) = validate(x=x)
    batch, shape = split_axes("x", x, order)
    return unfolding(call.finish(x), check_mode(mode, len(shape)), len(batch), convention)


def unfolding(x: Array, mode: int, lead: int = 1, convention: str = "tensorly") -> Array:
    """`unfold` of a validated array with `lead` batch axes."""
    modes = _mode_order(mode, x.ndim - lead, convention)
    moved = tl.transpose(x, [*range(lead), *(lead + m for m in modes)])
    return moved.reshape(*moved.shape[: lead + 1], math.prod(moved.shape[lead + 1 :]))


@entry_point(overflow="none", native=True)
def fold(
    matrix: ArrayLike, mode: int, shape: Sequence[int], *, convention: str = "tensorly"
) -> Array:
    """The tensor that has a given unfolding.

    Parameters
    ----------
    matrix : (..., d_mode, product of the other d)
        The unfoldings. The result may be a view of them.
    mode : int
        The mode that the rows stand for.
    shape : sequence of int
        The shape of one tensor, without the batch axes.
    convention : str
        Along a row, the last of the other modes varies fastest ("tensorly") or the first ("kolda").

    Returns
    -------
    (..., *shape)

    See Also
    --------
    unfold : The inverse.

    Examples
    --------
    >>> fold(np.ones((7, 3, 8)), 1, (2, 3, 4)).shape
    (7, 2, 3, 4)
    """
    call, (matrix,) = validate(matrix=matrix)
    if not hasattr(shape, "__len__") or not len(shape):
        raise TypeError(f"shape must list the lengths of the tensor's modes, got {shape!r}")
    shape = tuple(check_int("each entry of shape", size, least=0) for size in shape)
    modes = _mode_order(check_mode(mode, len(shape)), len(shape), convention)
    batch, given = split_axes("matrix", matrix, 2)
    sizes = [shape[m] for m in modes]
    if given != (expected := (sizes[0], math.prod(sizes[1:]))):
        raise ValueError(
            f"matrix has shape {batch + given}, but mode {mode} of shape {shape} unfolds to "
            f"{expected}; shape must leave out the batch axes"
        )
    axes = [*range(len(batch)), *(len(batch) + modes.index(m) for m in range(len(shape)))]
    return tl.transpose(call.finish(matrix).reshape(*batch, *sizes), axes)


@entry_point(overflow="none", native=True)
def concatenate(
    tensors: Sequence[Any], mode: int, *, order: int | None = None, new: bool = False
) -> Array:
    """Join tensors along one of their modes, or along a new one.

    Parameters
    ----------
    tensors : list of arrays
        They agree in every other mode. Their batch axes broadcast.
    mode : int
        The mode to join along. The mode just past the last, ``mode == order``, is a new one:
        matrices joined along mode 2 become the slices of a third-order tensor.
    order : int, optional
        How many trailing axes make one tensor; by default all of them.
    new : bool
        Insert a new mode at position `mode`, wherever that is.

    Returns
    -------
    (..., d_0, ..., d_r-1), with the sum of their sizes at `mode`; or with one more mode.

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Sec. III-A.

    Examples
    --------
    >>> a = np.ones((2, 3))
    >>> [concatenate([a, a], mode).shape for mode in (0, 1, 2)]
    [(4, 3), (2, 6), (2, 3, 2)]
    >>> concatenate([a, a, a, a], 1, new=True).shape
    (2, 4, 3)
    """
    named = [(f"tensors[{i}]", x) for i, x in enumerate(tensors)]
    if not named:
        raise ValueError("tensors is empty; pass at least one")
    call = validate_types(named)
    arrays = {name: call.finish(as_array(name, x, call)) for name, x in named}
    splits = {name: split_axes(name, x, order) for name, x in arrays.items()}
    first = splits["tensors[0]"][1]
    new = new or mode == len(first)
    mode = check_mode(mode, len(first) + new)
    for name, (_, shape) in splits.items():
        fixed = (m for m in range(len(first)) if new or m != mode)
        if len(shape) != len(first) or any(shape[m] != first[m] for m in fixed):
            raise ValueError(
                f"{name} has shape {shape} and tensors[0] has {first}; they must agree in "
                + ("every mode" if new else f"every mode but {mode}")
            )
    batch = broadcast_batches(**{name: split[0] for name, split in splits.items()})
    full = [ops.broadcast_to(x, batch + splits[name][1]) for name, x in arrays.items()]
    return (tl.stack if new else tl.concatenate)(full, axis=len(batch) + mode)


def _mode_order(mode: int, order: int, convention: str) -> list[int]:
    others = [m for m in range(order) if m != mode]
    kolda = check_choice("convention", convention, ("tensorly", "kolda")) == "kolda"
    return [mode, *(others[::-1] if kolda else others)]
