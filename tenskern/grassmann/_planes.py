"""Many small matrices at once, held as planes: (rows, columns, count).

With the batch as the last axis each step of a decomposition is a few long entrywise passes,
several times faster than a solver that visits the matrices one by one. Householder reflections
suit that, as they need no pivots. Nothing here carries a gradient.
"""

from typing import Any

import numpy as np
import tensorly as tl

from tenskern.backend._call import LARGEST
from tenskern.backend._fused import sum_of_products
from tenskern.backend._ops import Array, constant_table, ops

# Up to this side, planes are faster than the libraries' solvers.
LARGEST_SIDE = 12
NODES_AT_ONCE = 16  # of the integral in `squared_arcs`


def as_planes(product: Array) -> Array:
    """The blocks of (n, p, m, q), each transposed if that leaves it fewer rows."""
    n, p, m, q = product.shape
    blocks = tl.transpose(ops.detach(product), (1, 3, 0, 2) if p <= q else (3, 1, 0, 2))
    return ops.contiguous(blocks).reshape(min(p, q), max(p, q), n * m)


def log_abs_determinant(planes: Array) -> Array:
    """``log |det|``, minus infinity at singular matrices."""
    norms = []
    while len(planes) > 1:
        _, norm, amounts = _reflection(planes)
        norms.append(norm)
        planes = planes[1:, 1:] - amounts[:, None] * planes[0, 1:]
    with np.errstate(divide="ignore"):
        return tl.sum(tl.log(tl.stack([*norms, tl.abs(planes[0, 0])], axis=0)), axis=0)


def squared_arcs(planes: Array) -> Array:
    """``sum arccos^2`` over the singular values of float64 matrices, without finding those.

    ``arccos(c)^2`` is the integral over u > 0 of ``-log(tanh^2 u + c^2 sech^2 u)``. Summed over
    the singular values, that needs only ``prod (1 + t c^2)``, a polynomial in t. A bidiagonal
    form gives its coefficients as sums of squares, so cosines near 0 lose nothing.
    """
    rank, coefficients = len(planes), _polynomial(planes)
    groups = (ops.split(x, NODES_AT_ONCE) for x in (_weights(planes), _monomials(planes, rank)))
    integral = sum(w @ tl.log(terms @ coefficients) for w, terms in zip(*groups, strict=True))
    return integral + rank * _BALANCE


def _reflection(planes: Array) -> tuple[Array, Array, Array]:
    """The reflection that turns the first row onto the first axis.

    Returns that row's norm, with its first entry's sign and without, and how much of the mirror
    (the row, plus the signed norm in its first entry) each other row loses.
    """
    row = planes[0]
    dots = sum_of_products(planes, row)
    norm = tl.sqrt(dots[0])
    signed = ops.copysign(norm, row[0])
    # A row whose square underflows is left as it is.
    halved = tl.where(dots[0] > LARGEST[ops.dtype(row)] ** -0.95, dots[0] + row[0] * signed, 1.0)
    return signed, norm, (dots[1:] + planes[1:, 0] * signed) / halved


def _polynomial(planes: Array) -> Array:
    """The coefficients of ``det(I + t A A')``, lowest first, as (rows + 1, count).

    Each entry x along the bidiagonal form's zigzag takes P to ``P + t x^2 (the P before)``.
    """
    zero = 0 * planes[0, :1]
    older = newer = tl.concatenate([zero + 1, *[zero] * len(planes)], axis=0)
    for _ in range(2 * len(planes) - 1):
        if len(planes) > 1:
            signed, norm, amounts = _reflection(planes)
            mirror = tl.concatenate([planes[0, :1] + signed, planes[0, 1:]], axis=0)
            square, planes = norm * norm, (planes[1:] - amounts[:, None] * mirror).swapaxes(0, 1)
        else:
            square = sum_of_products(planes[0], planes[0])
        older, newer = newer, newer + tl.concatenate([zero, square * older[:-1]], axis=0)
    return newer


def _rule() -> tuple[Any, Any]:
    """Nodes u and weights of a trapezoid rule in log u, thinned out where u is tiny.

    It gives ``arccos(c)^2`` to 5e-15 for every c from 0 to 1.
    """
    x = 0.24 * np.arange(-65, 15)
    nodes = np.exp(x - np.exp(-x / 5))
    return nodes, 0.24 * nodes * (1 + np.exp(-x / 5) / 5)


_NODES, _STEPS = _rule()
# Each factor is divided by this much, which keeps their product within float64's range.
_SCALES = np.minimum(1e4 * _NODES, 1.0)
_BALANCE = -float(np.log(_SCALES) @ _STEPS)


@constant_table
def _monomials(rank: int) -> Any:
    powers = np.arange(rank + 1)[:, None]
    sech, tanh = np.cosh(_NODES) ** -2 / _SCALES, np.tanh(_NODES) ** 2 / _SCALES
    return (sech**powers * tanh ** (rank - powers)).T.copy()


@constant_table
def _weights() -> Any:
    return -_STEPS
