"""The check that an argument holds orthonormal bases."""

import numpy as np

from tenskern.algebra._eigen import gram
from tenskern.backend._call import Call
from tenskern.backend._ops import Array, identity, ops
from tenskern.backend._schedule import map_batch
from tenskern.backend._values import check_finite, check_items, checking, peak, tolerance


def check_bases(call: Call, name: str, bases: Array, *, zero_columns: bool = False) -> None:
    """Refuse anything but (..., d, p) with orthonormal columns, or with some all zero."""
    shape = tuple(bases.shape)
    cure = "tenskern.grassmann.subspace(x, rank) makes a basis from the columns of x"
    if len(shape) < 2 or not 0 < shape[-1] <= shape[-2]:
        raise ValueError(
            f"{name} has shape {shape}, but bases are (..., d, p) with 1 <= p <= d; "
            f"is it transposed? {cure}"
        )
    if not checking():
        return
    *batch, side, rank = shape

    def stray(chunk: Array) -> Array:
        products = gram(ops.detach(chunk).swapaxes(1, 2))
        expected = identity(chunk, rank)
        return peak(products - (expected * (products != 0) if zero_columns else expected), 2)

    with np.errstate(over="ignore", invalid="ignore"):
        (errors,) = map_batch(call, stray, [bases], tuple(batch), [()], rank * (side + 3 * rank))
    bad = ~(errors <= tolerance(call))
    if bool(bad.any()):
        check_finite(name, bases)
        check_items(bad, tuple(batch), name, f"does not have orthonormal columns; {cure}")
