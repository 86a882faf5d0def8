"""Powers and logarithms of symmetric positive semi-definite matrices."""

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ArrayLike, Parameter, Shape, ops
from tenskern._engine import (
    Call,
    Policy,
    are_small,
    check_finite,
    check_items,
    check_parameter,
    entry_point,
    formula,
    inverse_floor,
    map_batch,
    noise_floor,
    route,
    split_cubic,
    tolerance,
    validate,
)
from tenskern._linalg import (
    eigh,
    floored_power,
    logarithm,
    matrix_function,
    max_abs,
    power_slopes,
    safe_divisor,
    symmetric_part,
    times_power,
    unit_scaled,
)
from tenskern.algebra._symmetric import check_symmetric


@entry_point(overflow="any", item_axes={"x": 2})
def matrix_power(x: ArrayLike, exponent: Parameter) -> Array:
    r"""A real power of symmetric positive semi-definite matrices.

    .. math:: X^a = U \operatorname{diag}(\lambda^a) U^\top

    Below an exponent of 1, eigenvalues under 8 eps times the largest are rounding, and stay
    zero: a negative exponent gives a power of the pseudo-inverse, and 0 the projector on the
    range. A positive exponent treats half precision with float32's eps. The gradient is finite,
    and right at repeated eigenvalues.

    Parameters
    ----------
    x : (..., d, d)
        The matrices, with eigenvalues :math:`\lambda` and eigenvectors :math:`U`.
    exponent : float or differentiable 0-d array
        :math:`a`, any real number.

    Returns
    -------
    (..., d, d)

    See Also
    --------
    tenskern.epn.sepn : Signed powers of indefinite matrices.

    Examples
    --------
    >>> matrix_power([[4, 0], [0, 9]], 0.5)
    array([[2., 0.],
           [0., 3.]])
    """
    exponent = check_parameter("exponent", exponent)
    call, (x,) = validate(x=x, spectral=True)
    return powers(call, x, exponent)


def _is_one_small_matrix(policy: Policy, call: Call, x: Array, exponent: Parameter) -> bool:
    return are_small(x) and x.ndim > 1 and x.shape[-1] ** 2 == x.size == x.shape[-2] ** 2


@route(_is_one_small_matrix)
def of_one_definite_matrix(call: Call, x: Array, exponent: float) -> Array:
    if abs(exponent) > 4 or not (1e-40 < np.abs(x).max() < 1e40 and (x == x.mT).all()):
        return NotImplemented
    values, vectors = np.linalg.eigh(x.reshape(x.shape[-2:]))
    if not values[0] > 1e-8 * values[-1] > 0:
        return NotImplemented
    half = vectors * values ** (exponent / 2)
    return (half @ half.T).reshape(x.shape)


@formula(of_one_definite_matrix)
def powers(call: Call, x: Array, exponent: Parameter) -> Array:
    """The powers of matrices behind any batch axes, whose values are yet to be checked."""
    batch, side = _check_matrices(call, x)
    # A comparison gives a bool or, for a learnt exponent, an array of no axes.
    floor = noise_floor(call, side) * ((exponent > 0) & (exponent < 1))
    floor = floor + inverse_floor(call, side) * (exponent <= 0)

    def compute(chunk: Array) -> tuple[Array, Array]:
        chunk, scale = unit_scaled(chunk, 2)
        values, vectors = eigh(symmetric_part(chunk))
        top = safe_divisor(max_abs(values, 1))
        kept = values > floor * top
        # Powers are taken relative to the eigenvalue with the largest one, so none overflows.
        unit = ops.min(tl.where(kept & (exponent < 0), values, top), 1)
        spectrum, size = values * kept / unit, unit[:, :, None]
        slopes = power_slopes(spectrum, exponent)
        result = matrix_function(
            chunk / size, spectrum, vectors, lambda x: floored_power(x, exponent, 0.0), slopes
        )
        return times_power(result, size * scale, exponent), (values / top)[:, -1]

    result, lowest = map_batch(call, compute, [x], batch, [(side, side), ()], 8 * side**2)
    complaint = "has a negative eigenvalue; epn.sepn(x, gamma, order=2) takes signed powers"
    check_items(lowest < -tolerance(call), batch, "x", complaint)
    return result


def inverse_sqrt(x: ArrayLike) -> Array:
    """The inverse square root :math:`X^{-1/2}` on the range of `x`, and zero elsewhere.

    Parameters
    ----------
    x : (..., d, d)
        Symmetric positive semi-definite matrices.

    Returns
    -------
    (..., d, d)

    See Also
    --------
    matrix_power : Any real power.

    Examples
    --------
    >>> inverse_sqrt([[4, 0], [0, 0]])
    array([[0.5, 0. ],
           [0. , 0. ]])
    """
    return matrix_power(x, -0.5)


@entry_point(item_axes={"x": 2})
def matrix_log(x: ArrayLike, *, ridge: Parameter = 0.0) -> Array:
    r"""The logarithm of symmetric positive definite matrices, as in log-Euclidean pooling.

    .. math:: \log(X + \epsilon \operatorname{tr}(X) I) = U \operatorname{diag}(\log \lambda) U^\top

    The gradient is right at repeated eigenvalues.

    Parameters
    ----------
    x : (..., d, d)
        Symmetric, and positive definite once the ridge is added.
    ridge : float or differentiable 0-d array
        :math:`\epsilon`, the share of the trace that is added to the diagonal. The covariance of
        fewer vectors than channels needs one.

    Returns
    -------
    (..., d, d)

    See Also
    --------
    matrix_power : Any real power.
    tenskern.epn.pool : With ``method="log"``, from feature vectors in one step.

    Examples
    --------
    >>> matrix_log([[1, 0], [0, np.e]])
    array([[0., 0.],
           [0., 1.]])
    """
    ridge = check_parameter("ridge", ridge, least=0)
    call, x, batch, side = validate_symmetric(x)

    def compute(chunk: Array) -> tuple[Array, Array]:
        chunk, scale = unit_scaled(chunk, 2)
        result, lowest = logarithm(symmetric_part(chunk), ridge, tl.log(scale))
        return result, lowest * (ops.sum(ops.diagonal(chunk), 1) > 0)

    result, lowest = map_batch(call.wide, compute, [x], batch, [(side, side), ()], 8 * side**2)
    complaint = "is not positive definite; if it is only singular, pass a ridge such as 1e-4"
    check_items(lowest <= noise_floor(call.wide, side), batch, "x", complaint)
    return call.finish(result)


def validate_symmetric(x: ArrayLike, *, spectral: bool = True) -> tuple[Call, Array, Shape, int]:
    """The call, the checked symmetric matrices, their batch shape and their side."""
    call, (x,) = validate(x=x, spectral=spectral)
    return call, x, *_check_matrices(call, x)


def _check_matrices(call: Call, x: Array) -> tuple[Shape, int]:
    batch, side = split_cubic("x", x, 2)
    check_finite("x", x)
    check_symmetric(call, "x", x, 2, "call symmetrize(x, order=2) first if that is meant")
    return batch, side
