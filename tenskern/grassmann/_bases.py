"""Checks of orthonormal bases."""

import numpy as np

from tenskern._arrays import Array, ops
from tenskern._engine import (
    Call,
    check_finite,
    check_items,
    checking,
    defer,
    deferring,
    map_broadcast,
    tolerance,
)
from tenskern._linalg import orthogonality_error
from tenskern._plans import contract_chunk

_CURE = "tenskern.grassmann.subspace(x, rank) makes a basis from the columns of x"
NOT_ORTHONORMAL = f"does not have orthonormal columns; {_CURE}"


def check_bases(call: Call, name: str, bases: Array, *, zero_columns: bool = False) -> None:
    """Refuse anything but (..., d, p) with orthonormal columns, or with some all zero."""
    check_shape(name, bases)
    if checking(bases):
        check_errors(call, name, bases, orthogonality_errors(call, bases, zero_columns))
    elif deferring():
        defer(~(orthogonality_errors(call, bases, zero_columns) <= tolerance(call)))


def orthogonality_errors(call: Call, bases: Array, zero_columns: bool = False) -> Array:
    """The `orthogonality_error` of each basis of any batch."""
    side, rank = bases.shape[-2:]

    def compute(chunk: Array) -> Array:
        return orthogonality_error(contract_chunk("ndp,ndq->npq", chunk, chunk), zero_columns)

    with np.errstate(over="ignore", invalid="ignore"):
        return map_broadcast(call, compute, (), rank * (side + 3 * rank), x=(ops.detach(bases), 2))


def check_errors(call: Call, name: str, bases: Array, errors: Array) -> None:
    """Refuse the first of `bases` whose `orthogonality_error` is too large."""
    if not bool((fine := errors <= tolerance(call)).all()):
        check_finite(name, bases)
        check_items(~fine, tuple(bases.shape[:-2]), name, NOT_ORTHONORMAL)


def check_shape(name: str, bases: Array) -> None:
    shape = tuple(bases.shape)
    if len(shape) < 2 or not 0 < shape[-1] <= shape[-2]:
        raise ValueError(
            f"{name} has shape {shape}, but bases are (..., d, p) with 1 <= p <= d; "
            f"is it transposed? {_CURE}"
        )


def check_pair(call: Call, X: Array, Y: Array) -> None:
    """Refuse anything but bases of subspaces of one space."""
    check_bases(call, "X", X)
    check_bases(call, "Y", Y)
    check_one_space(X, Y)


def check_one_space(X: Array, Y: Array) -> None:
    if X.shape[-2] != Y.shape[-2]:
        raise ValueError(
            f"X has shape {tuple(X.shape)} and Y {tuple(Y.shape)}; their subspaces must lie in "
            "one space, so (..., d, p) and (..., d, q) need one d"
        )
