"""Inverse powers of positive definite matrices, by products alone wherever that is possible."""

import math

import tensorly as tl

from tenskern._arrays import Array, identity, ops
from tenskern._engine import EPS, Parameter, formula, is_fixed
from tenskern._linalg._solvers import eigh
from tenskern._linalg._spectral import floored_power, matrix_function, power_slopes

_LARGEST_ROOT = 16


@formula()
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
