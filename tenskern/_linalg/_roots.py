"""Inverse powers and logarithms of definite matrices, by products alone where possible."""

import math
from collections.abc import Sequence

import tensorly as tl

from tenskern._arrays import Array, identity, ops
from tenskern._engine import (
    EPS,
    Call,
    Parameter,
    formula,
    inverse_floor,
    is_fixed,
    route,
    with_backward,
)
from tenskern._linalg._scaling import max_abs, safe_divisor, unit_scaled
from tenskern._linalg._solvers import eigh, symmetric_part
from tenskern._linalg._spectral import (
    divided_differences,
    floored_power,
    matrix_function,
    power_slopes,
    unit_trace,
)

_LARGEST_ROOT = 16


def _inverse_power_backward(
    gradient: Array, matrix: Array, exponent: Parameter, least: Parameter, *saved: Array
) -> Sequence[Array]:
    values, vectors, mapped = saved
    inner = vectors.swapaxes(1, 2) @ symmetric_part(gradient) @ vectors
    differences = divided_differences(values, mapped, -exponent * mapped / safe_divisor(values))
    gradients = [vectors @ (differences * inner) @ vectors.swapaxes(1, 2)]
    if ops.owns(exponent):
        gradients.append(-tl.sum(ops.diagonal(inner) * mapped * tl.log(safe_divisor(values))))
    return gradients + [None] * ops.owns(least)


@route(lambda policy, *_: not policy.gpu, backward=_inverse_power_backward)
def by_eigenvalues(matrix: Array, exponent: Parameter, least: Parameter) -> tuple[Array, ...]:
    """On a CPU one decomposition costs less than the products, and its backward pass far less."""
    values, vectors = definite_eigh(matrix)
    mapped = safe_divisor(values) ** -exponent * (values > 0)
    return (vectors * mapped[:, None, :]) @ vectors.swapaxes(1, 2), values, vectors, mapped


@route(lambda policy, matrix, *numbers: ops.tracks(matrix) and is_fixed(*numbers))
def without_iterates(matrix: Array, exponent: float, least: float) -> Array:
    """The backward pass iterates again, so that only one chunk's iterates are held at a time."""

    def iterated(x: Array) -> Array:
        return inverse_power.definition(x, exponent, least)

    return with_backward(iterated(ops.detach(matrix)), [matrix], None, iterated)


@formula(by_eigenvalues, without_iterates)
def inverse_power(matrix: Array, exponent: Parameter, least: Parameter) -> Array:
    """``matrix^-exponent``, for symmetric matrices with eigenvalues from `least` to 1 + `least`.

    Eigenvalues that are rounding, as they can be if `least` is 0, stay zero.
    """
    if is_fixed(least) and least > 64 * EPS[ops.dtype(matrix)]:
        degree = round(1 / exponent) if is_fixed(exponent) and exponent > 0 else 0
        if 0 < degree <= _LARGEST_ROOT and math.isclose(degree * exponent, 1, rel_tol=1e-14):
            return _by_products(matrix, least, degree, None)
        if ops.exports():  # ONNX has no eigensolver
            return _by_products(matrix, least, 4, 4 * exponent)
    values, vectors = definite_eigh(matrix)
    slopes = power_slopes(values, -exponent)
    return matrix_function(
        matrix, values, vectors, lambda x: floored_power(x, -exponent, 0.0), slopes
    )


def definite_eigh(matrix: Array) -> tuple[Array, Array]:
    """`eigh` of positive semi-definite matrices, with the eigenvalues that are rounding zero."""
    values, vectors = eigh(matrix)
    floor = max(8, matrix.shape[1] ** 0.5) * EPS[ops.dtype(matrix)] * values[:, :1]
    return tl.where(values <= floor, 0.0, values), vectors


def _by_products(matrix: Array, least: float, degree: int, power: Parameter | None) -> Array:
    """The coupled Newton iteration for ``matrix^(-1 / degree)``, raised to any `power`.

    Each step multiplies the matrix by ``T^degree``, with ``T = I + (I - matrix) / degree``, until
    it is the identity. The root is the product of the T.
    """
    eye, eps = identity(matrix, matrix.shape[1]), EPS[ops.dtype(matrix)]
    climb = math.log(1 + 1 / least) / (degree * math.log(1 + 1 / degree))
    rest, result = matrix / (1 + least), None
    for left in reversed(range(math.ceil(climb) + (4 if eps > 1e-10 else 5))):
        step = (1 + 1 / degree) * eye - rest / degree
        factor = step if power is None else _binomial_series(step, power)
        result = factor if result is None else result @ factor
        if left:
            rest = _whole_power(step, degree) @ rest
    return result * (1 + least) ** (-(1 if power is None else power) / degree)


def _whole_power(matrix: Array, degree: int) -> Array:
    result = matrix
    for bit in f"{degree:b}"[1:]:
        result = result @ result @ matrix if bit == "1" else result @ result
    return result


def _binomial_series(matrix: Array, power: Parameter) -> Array:
    """``matrix^power`` for eigenvalues from 1 to 5/4, expanded about 9/8."""
    eye = identity(matrix, matrix.shape[1])
    terms = math.ceil(math.log(EPS[ops.dtype(matrix)], 1 / 9))
    terms += math.ceil(max(0, -power)) if is_fixed(power) else 0
    offset = matrix / 1.125 - eye
    result = eye + (power - terms + 1) / terms * offset
    for k in range(terms - 1, 0, -1):
        result = eye + (power - k + 1) / k * (offset @ result)
    return 1.125**power * result


def logarithm(matrices: Array, ridge: Parameter, offset: Array) -> tuple[Array, Array]:
    """``log(M + ridge tr(M) I) + offset I`` for a chunk of M, and its least eigenvalue.

    That eigenvalue is a fraction of the trace. The logarithm raises any that is rounding to eps.
    """
    matrices, trace = unit_trace(matrices, ridge)
    values, vectors = eigh(matrices)
    spectrum = tl.clip(values, EPS[ops.dtype(values)])
    offset = (offset + tl.log(tl.abs(trace)))[:, 0]  # the caller refuses a negative trace
    result = matrix_function(
        matrices, spectrum, vectors, lambda x: tl.log(x) + offset, 1 / spectrum
    )
    return result, values[:, -1:]


def repair_slopes(values: Array, method: str) -> Array:
    """What "clip" or "flip" multiplies each eigenvalue by."""
    negative = ops.astype(values < 0, ops.dtype(values))
    return 1 - negative * (2 if method == "flip" else 1)


def inverse_root(call: Call, gram: Array, method: str) -> tuple[Array, Array]:
    """``gram^(-1/2)`` on the range of the repaired (n, n) matrix, and its least eigenvalue.

    The eigenvalue is that before the repair, as a fraction of the largest magnitude.
    """
    matrix, scale = unit_scaled(gram[None], 2)
    matrix = symmetric_part(matrix)
    values, vectors = eigh(matrix)
    top, signs = safe_divisor(max_abs(values, 1)), repair_slopes(values, method)
    kept = values * signs > inverse_floor(call, len(gram)) * top
    spectrum, slopes = values * kept, signs * power_slopes(values * signs * kept, -0.5)
    root = matrix_function(
        matrix, spectrum, vectors, lambda x: floored_power(x * signs, -0.5, 0.0), slopes
    )
    return (root / tl.sqrt(scale))[0], (values / top)[0, -1]
