"""Many small matrices at once, held as planes: (rows, columns, count).

With the batch as the last axis each step of a decomposition is a few long entrywise passes,
several times faster than a solver that visits the matrices one by one. Householder reflections
suit that, as they need no pivots. Nothing here carries a gradient.
"""

from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, ops
from tenskern._engine import LARGEST
from tenskern._plans import sum_of_products

# Up to this side, planes are faster than the libraries' solvers.
LARGEST_PLANES = 12
NODES_AT_ONCE = 16  # of a rule, in `sum_of_ratios`
LEAST_SQUARE, _SHORT_NODES = 1e-8, 42  # of the `short_arc_rule`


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


def sum_of_ratios(planes: Array, rule: Array) -> Array:
    """The sum of ``(above . P) / (below . P)`` over a (nodes, 2, rows + 1) `rule`.

    P holds the coefficients of ``det(I + t A A')``. A bidiagonal form gives them as sums of
    squares, so singular values near 0 lose nothing.
    """
    coefficients = _polynomial(planes)
    return sum(
        tl.sum((nodes[:, 0] @ coefficients) / (nodes[:, 1] @ coefficients), axis=0)
        for nodes in ops.split(rule, len(rule) if ops.is_gpu(ops.device(rule)) else NODES_AT_ONCE)
    )


@constant_table
def arc_rule(rank: int) -> Any:
    """The rule whose `sum_of_ratios` is ``sum arccos^2`` over the singular values, in float64.

    With ``T = tanh^2 u`` and ``S = sech^2 u``, ``arccos(c)^2`` is the integral over u > 0 of
    ``2 u sqrt(T) S (1 - c^2) / (T + S c^2)``. Summed over the singular values, that is a ratio
    of two combinations of the coefficients of ``prod (1 + t c^2)``. A trapezoid rule in log u,
    thinned out where u is tiny, gives it to 3e-15 for every c from 0 to 1.
    """
    return _as_rule(rank, *_arc_nodes())


@constant_table
def short_arc_rule(rank: int) -> Any:
    """As exact as `arc_rule` in under half the nodes, for squared cosines over `LEAST_SQUARE`.

    It is that rule's rational Gauss quadrature: the nodes are Ritz values of T, in the span of the
    integrand at some squared cosines. A last fit of the weights removes their rounding.
    """
    T, S, weights = _arc_nodes()
    spread = np.linspace(0, 1, 2 * _SHORT_NODES + 1)[1::2]
    squares = LEAST_SQUARE ** (spread - 0.05 * np.sin(2 * np.pi * spread))
    span = np.linalg.qr(np.sqrt(weights) / (T + S * squares))[0]
    ritz = span @ np.linalg.svd(np.sqrt(T) * span, full_matrices=False).Vh.T
    T, S, weights = (ritz**2).T @ T, (ritz**2).T @ S, (ritz.T @ np.sqrt(weights)) ** 2
    squares = np.geomspace(LEAST_SQUARE, 1, 400)
    terms = weights * (1 - squares) / (T + S * squares)
    errors = np.arccos(np.sqrt(squares)) ** 2 - terms.sum(0)
    weights += weights * np.linalg.lstsq(terms.T, errors, rcond=1e-4)[0][:, None]
    return _as_rule(rank, T, S, weights)


def _arc_nodes() -> tuple[Any, Any, Any]:
    """The columns T, S and w for which ``arccos(c)^2`` is ``sum w (1 - c^2) / (T + S c^2)``."""
    x = 0.22 * np.arange(-79, 17)[:, None]
    u = np.exp(x - np.exp(-x / 6))
    steps, S = 0.22 * u * (1 + np.exp(-x / 6) / 6), np.cosh(u) ** -2
    return np.tanh(u) ** 2, S, 2 * steps * u * np.tanh(u) * S


def _as_rule(rank: int, T: Any, S: Any, weights: Any) -> Any:
    k = np.arange(rank + 1)
    scale = np.minimum(1e4 * np.sqrt(T), 1.0)  # keeps the powers within float64's range
    below = (S / scale) ** k * (T / scale) ** (rank - k)
    return np.stack([weights * ((rank - k) / T - k / S) * below, below], axis=1)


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
