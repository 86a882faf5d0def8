"""The door for orthonormal bases: their checks, and batches of them that broadcast."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenskern._arrays import Array, identity, ops
from tenskern._engine import (
    Call,
    Shape,
    accelerated,
    budget,
    check_finite,
    check_items,
    checking,
    ensure_fits,
    even_slices,
    map_batch,
    map_parts,
    max_abs,
    tolerance,
    validate,
)
from tenskern.algebra._internal import broadcast_batches, gram

_CURE = "tenskern.grassmann.subspace(x, rank) makes a basis from the columns of x"


def check_bases(call: Call, name: str, bases: Array, *, zero_columns: bool = False) -> None:
    """Refuse anything but (..., d, p) with orthonormal columns, or with some all zero."""
    check_shape(name, bases)
    if checking():
        check_strays(call, name, bases, strays(call, bases, zero_columns))


@accelerated("_crosses")
def column_products(bases: Array) -> Array:
    """``A'A`` for a chunk of (d, p) matrices."""
    return gram(bases.swapaxes(1, 2))


def strays(call: Call, bases: Array, zero_columns: bool = False) -> Array:
    """The `stray` of each basis of any batch."""
    *batch, side, rank = bases.shape

    def compute(chunk: Array) -> Array:
        return stray(column_products(ops.detach(chunk)), zero_columns)

    with np.errstate(over="ignore", invalid="ignore"):
        return map_batch(call, compute, [bases], tuple(batch), [()], rank * (side + 3 * rank))[0]


def stray(products: Array, zero_columns: bool = False) -> Array:
    """How far each ``A'A`` of a chunk is from the identity."""
    expected = identity(products, products.shape[1])
    return max_abs(products - (expected * (products != 0) if zero_columns else expected), 2)


def check_strays(call: Call, name: str, bases: Array, errors: Array) -> None:
    """Refuse the first of `bases` whose `stray` is too large."""
    bad = ~(errors <= tolerance(call))
    if bool(bad.any()):
        check_finite(name, bases)
        complaint = f"does not have orthonormal columns; {_CURE}"
        check_items(bad, tuple(bases.shape[:-2]), name, complaint)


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

    The door lets float32 round trips pass, whose error would otherwise read as an angle.
    """
    return bases @ polisher(gram(bases.swapaxes(-1, -2)))


def map_broadcast(
    call: Call, function: Callable[..., Array], arrays: dict[str, Array], shape: Shape, cost: int
) -> Array:
    """`map_batch` for named stacks of matrices, which are broadcast a chunk at a time."""
    batch = broadcast_batches(**{name: tuple(x.shape[:-2]) for name, x in arrays.items()})
    count = math.prod(batch)
    ensure_fits(call, [batch + shape], cost)
    allowed = budget(call, cost)
    parts = even_slices(count, allowed.numbers // cost, allowed.threads)

    def reader(x: Array) -> Callable[[slice], Array]:
        own = tuple(x.shape[:-2])
        flat = x.reshape(math.prod(own), *x.shape[-2:])
        if len(flat) == count:
            pieces = ops.split(flat, parts[0].stop if parts else 1)
            return lambda part: pieces[part.start // parts[0].stop]
        if len(flat) == 1:
            return lambda part: ops.broadcast_to(flat, (part.stop - part.start, *flat.shape[1:]))
        source = np.broadcast_to(np.arange(len(flat)).reshape(own), batch)
        return lambda part: ops.take(flat, ops.constant(source.flat[part], flat), 0)

    def compute(part: slice) -> Array:
        return function(*(call.load(read(part)) for read in readers))

    with ops.scope(call.device):
        readers = [reader(x) for x in arrays.values()]
    return map_parts(call, compute, parts, [shape], allowed.threads)[0].reshape(batch + shape)
