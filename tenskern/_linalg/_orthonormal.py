"""Making bases orthonormal, and measuring how far they are from it."""

from tenskern._arrays import Array, identity, ops
from tenskern._linalg._scaling import max_abs
from tenskern._linalg._solvers import gram


def cholesky_qr(rows: Array, passes: int = 2) -> Array:
    """Nearly independent rows made orthonormal in turn; a row of zeros stays so.

    A second pass removes the first one's rounding.
    """
    for _ in range(passes):
        products = gram(rows)
        products = products + identity(rows, rows.shape[1]) * (products == 0)
        rows = ops.inv(ops.cholesky(products)) @ rows
    return rows


def polish(bases: Array) -> Array:
    """The nearest bases that are orthonormal to rounding; columns of zeros stay so.

    Validation lets float32 round trips pass, whose error would otherwise read as an angle.
    """
    products, eye = gram(bases.swapaxes(-1, -2)), identity(bases, bases.shape[-1])
    first = 1.5 * eye - 0.5 * products  # two Newton-Schulz steps give the products' inverse root
    return bases @ (first @ (1.5 * eye - 0.5 * (first @ products @ first)))


def orthogonality_error(products: Array, zero_columns: bool = False) -> Array:
    """How far each ``A'A`` of a chunk is from the identity."""
    expected = identity(products, products.shape[1])
    return max_abs(products - (expected * (products != 0) if zero_columns else expected), 2)
