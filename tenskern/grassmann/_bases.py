"""Orthonormal bases: their checks, and the polish that removes their rounding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenskern._arrays import Array, identity, ops
from tenskern._engine import (
    Call,
    check_finite,
    check_items,
    checking,
    formula,
    map_batch,
    max_abs,
    tolerance,
    validate,
)
from tenskern._linalg import gram

_CURE = "tenskern.grassmann.subspace(x, rank) makes a basis from the columns of x"
NOT_ORTHONORMAL = f"does not have orthonormal columns; {_CURE}"


def check_bases(call: Call, name: str, bases: Array, *, zero_columns: bool = False) -> None:
    """Refuse anything but (..., d, p) with orthonormal columns, or with some all zero."""
    check_shape(name, bases)
    if checking(bases):
        check_errors(call, name, bases, orthogonality_errors(call, bases, zero_columns))


@formula()
def column_products(bases: Array) -> Array:
    """``A'A`` for a chunk of (d, p) matrices."""
    return gram(bases.swapaxes(1, 2))


def orthogonality_errors(call: Call, bases: Array, zero_columns: bool = False) -> Array:
    """The `orthogonality_error` of each basis of any batch."""
    *batch, side, rank = bases.shape

    def compute(chunk: Array) -> Array:
        return orthogonality_error(column_products(chunk), zero_columns)

    with np.errstate(over="ignore", invalid="ignore"):
        return map_batch(
            call, compute, [ops.detach(bases)], tuple(batch), [()], rank * (side + 3 * rank)
        )[0]


def orthogonality_error(products: Array, zero_columns: bool = False) -> Array:
    """How far each ``A'A`` of a chunk is from the identity."""
    expected = identity(products, products.shape[1])
    return max_abs(products - (expected * (products != 0) if zero_columns else expected), 2)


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


def validate_required(
    optional: Sequence[str] = (), *, spectral: bool = True, **arrays: Any
) -> tuple[Call, list[Array]]:
    """`validate`, refusing None for all but the `optional` arguments."""
    for name, x in arrays.items():
        if x is None and name not in optional:
            raise TypeError(f"{name} must be an array, got None")
    return validate(spectral=spectral, **arrays)


def polisher(products: Array) -> Array:
    """``products^(-1/2)`` for matrices near the identity, by two Newton-Schulz steps."""
    eye = identity(products, products.shape[-1])
    first = 1.5 * eye - 0.5 * products
    return first @ (1.5 * eye - 0.5 * (first @ products @ first))


def polish(bases: Array) -> Array:
    """The nearest bases that are orthonormal to rounding; columns of zeros stay so.

    Validation lets float32 round trips pass, whose error would otherwise read as an angle.
    """
    return bases @ polisher(gram(bases.swapaxes(-1, -2)))
