"""Powers of symmetric positive semi-definite matrices."""

from typing import Any

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import (
    Call,
    Shape,
    check_finite,
    check_items,
    checking,
    map_batch,
    max_abs,
    noise_floor,
    safe_divisor,
    times_power,
    tolerance,
    validate,
)
from tenskern._linalg import eigh
from tenskern._utils import check_number
from tenskern.algebra._eigen import recompose
from tenskern.algebra._shapes import split_cubic
from tenskern.algebra._symmetric import check_symmetric


def matrix_power(x: Any, exponent: float) -> Array:
    """``U diag(l^exponent) U'`` for symmetric positive semi-definite ``x = U diag(l) U'``.

    Below an exponent of 1, eigenvalues under 8 eps times the largest are rounding, and stay
    zero: a negative exponent gives a power of the pseudo-inverse, and 0 the projector on the
    range. The gradient is finite, and right at repeated eigenvalues.

    Parameters
    ----------
    x : (..., d, d)
    exponent
        Any real number.

    Returns
    -------
    (..., d, d)

    Examples
    --------
    >>> matrix_power([[4, 0], [0, 9]], 0.5)
    array([[2., 0.],
           [0., 3.]])
    """
    exponent = check_number("exponent", exponent)
    call, x, batch, side = validate_symmetric(x)
    floor = noise_floor(call, side) if exponent < 1 else 0.0

    def compute(chunk: Array) -> tuple[Array, Array]:
        scale = safe_divisor(max_abs(chunk, 2))
        chunk = chunk / scale
        values, vectors = eigh(chunk + chunk.swapaxes(1, 2))
        top = safe_divisor(max_abs(values, 1))
        values, kept = values / top, values > floor * top
        # Powers are taken relative to the eigenvalue with the largest one, so none overflows.
        unit = ops.min(tl.where(kept, values, 1.0), 1) if exponent < 0 else 1 + 0 * top
        base = tl.where(kept, values / unit, 1.0)
        mapped = base**exponent * kept
        slopes = exponent * mapped / base + float(exponent == 1) * ops.astype(~kept, call.work)
        size = (0.5 * top * unit)[:, :, None]
        result = recompose(chunk / size, vectors, tl.clip(values, 0.0) / unit, mapped, slopes)
        return times_power(result, size * scale, exponent), values[:, -1]

    result, lowest = map_batch(call, compute, [x], batch, [(side, side), ()], 8 * side**2)
    if checking():
        complaint = "has a negative eigenvalue; epn.sepn(x, gamma, order=2) takes signed powers"
        check_items(lowest < -tolerance(call), batch, "x", complaint)
    return result


def inverse_sqrt(x: Any) -> Array:
    """``x^(-1/2)`` on the range of `x` and zero elsewhere: `matrix_power` at -1/2.

    Parameters
    ----------
    x : (..., d, d)
        Symmetric positive semi-definite.

    Returns
    -------
    (..., d, d)

    Examples
    --------
    >>> inverse_sqrt([[4, 0], [0, 0]])
    array([[0.5, 0. ],
           [0. , 0. ]])
    """
    return matrix_power(x, -0.5)


def validate_symmetric(x: Any, *, spectral: bool = True) -> tuple[Call, Array, Shape, int]:
    """The call, the checked symmetric matrices, their batch shape and their side."""
    call, (x,) = validate(x=x, spectral=spectral)
    batch, side = split_cubic("x", x, 2)
    check_finite("x", x)
    check_symmetric(call, "x", x, 2, "call symmetrize(x, order=2) first if that is meant")
    return call, x, batch, side
