"""One number for each block ``A'B`` of two chunks of bases, given as (n, p, d) and (m, q, d) rows.

`mirrored` says that the chunks are one and the same. `strip` is how many pairs to reduce at a
time, so that they stay in cache, or None for all. The compiled kernels fuse product and reduction.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tenskern._arrays import Array, constant_table, ops
from tenskern._engine import formula
from tenskern._linalg import as_planes, log_abs_det, sum_of_products, sum_of_ratios
from tenskern._simd import simd_route


@simd_route()
def compiled_block_norms(left: Array, right: Array, mirrored: bool, strip: int | None) -> Array:
    from tenskern.grassmann._numba import _crosses

    return _crosses.block_norms(left, right, mirrored, strip)


@formula(compiled_block_norms)
def block_norms(left: Array, right: Array, mirrored: bool, strip: int | None) -> Array:
    """``|A'B|_F^2``."""
    return reduce_blocks(left, right, mirrored, strip, _norms)


@simd_route()
def compiled_block_log_determinants(
    left: Array, right: Array, mirrored: bool, strip: int | None
) -> Array:
    from tenskern.grassmann._numba import _crosses

    return _crosses.block_log_determinants(left, right, mirrored, strip)


@formula(compiled_block_log_determinants)
def block_log_determinants(left: Array, right: Array, mirrored: bool, strip: int | None) -> Array:
    """``log |det A'B|``, for one rank."""
    return reduce_blocks(left, right, mirrored, strip, _log_determinants)


@simd_route()
def compiled_block_ratios(
    left: Array, right: Array, mirrored: bool, strip: int | None, rule: Array
) -> Array:
    from tenskern.grassmann._numba import _crosses

    return _crosses.block_ratios(left, right, mirrored, strip, rule)


@formula(compiled_block_ratios)
def block_ratios(
    left: Array, right: Array, mirrored: bool, strip: int | None, rule: Array
) -> Array:
    """The `sum_of_ratios` of ``A'B``; no gradient."""
    return reduce_blocks(left, right, mirrored, strip, partial(_ratios, rule))


def reduce_blocks(
    left: Array, right: Array, mirrored: bool, strip: int | None, function: Callable[[Array], Array]
) -> Array:
    """The (n, m) values that `function` makes of the (n, p, m, q) product."""
    (n, p, width), (m, q, _) = left.shape, right.shape
    a = left.reshape(n * p, width)
    b = a if mirrored else right.reshape(m * q, width)
    if strip is None or n * m <= strip:
        return function((a @ b.T).reshape(n, p, m, q))
    # Each strip forms its own product where the sums are short, and cost less than a trip to
    # memory, and where the strips are large, as with a library that runs its own threads.
    at_once = width > 64 and not ops.own_threads()
    product = (a @ b.T).reshape(n, p, m, q) if at_once else None
    tile, start = ops.empty((n, m), ops.dtype(a), ops.device(a)), 0
    while start < n:
        first = start if mirrored else 0
        rows = slice(start, start := min(n, start + max(1, strip // (m - first))))
        if product is None:
            blocks = (a[rows.start * p : start * p] @ b[first * q :].T).reshape(-1, p, m - first, q)
        else:
            blocks = product[rows, :, first:]
        tile[rows, first:] = values = function(blocks)
        if mirrored:
            tile[start:, rows] = values[:, start - first :].T
    return tile


def _log_determinants(product: Array) -> Array:
    return log_abs_det(product.swapaxes(1, 2))


def _norms(product: Array) -> Array:
    n, p, m, q = product.shape
    flat = product.reshape(n, p, m * q)
    return (sum_of_products(flat, flat).reshape(n * m, q) @ _ones(flat, q)).reshape(n, m)


@constant_table
def _ones(size: int) -> Array:
    return np.ones(size)


def _ratios(rule: Array, product: Array) -> Array:
    return sum_of_ratios(as_planes(product), rule).reshape(product.shape[0], product.shape[2])
