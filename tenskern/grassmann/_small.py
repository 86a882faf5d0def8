"""Decompositions of chunks of small matrices, with gradients that stay finite."""

import math
from functools import partial
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, identity, ops
from tenskern._engine import EPS, Call, max_abs, runs_compiled, safe_divisor
from tenskern._linalg import SOLVER_BATCH, eigh
from tenskern.algebra._internal import gram, principal_axes
from tenskern.grassmann._planes import LARGEST_SIDE, as_planes, log_abs_determinant


def root(x: Array, floor: float = 0.0) -> Array:
    """``sqrt(max(x, 0))``. A root of at most `floor` stands at the cusp, and has gradient 0."""
    value = tl.sqrt(tl.clip(ops.detach(x), 0.0))
    return ops.custom_gradient(value, [x], partial(_root_backward, floor=floor), value)


def _root_backward(gradient: Array, value: Array, floor: float) -> list[Array]:
    return [tl.where(value > floor, 0.5 * gradient / safe_divisor(value), 0.0)]


def singular_values(call: Call, matrix: Array, floor: float) -> Array:
    """The q singular values of each (d, q) matrix, descending, good to eps times the largest."""
    scale = safe_divisor(max_abs(matrix, 2))
    rows = matrix.swapaxes(1, 2)
    if rows.shape[1] > 1:
        rows = principal_axes(call, rows / scale, rows.shape[1])[0].swapaxes(1, 2) @ rows
    return root(tl.sum(rows * rows, axis=2), floor)


def squared_singular_values(matrix: Array) -> Array:
    """The eigenvalues of ``matrix' matrix``, descending, good to eps times the largest."""
    if matrix.shape[2] == 1:
        return tl.sum(matrix * matrix, axis=1)
    products = ops.contiguous(ops.detach(matrix).swapaxes(1, 2)) @ ops.detach(matrix)
    if ops.tracks(matrix):
        return tl.sum((matrix @ eigh(products)[1]) ** 2, axis=1)
    if runs_compiled(products):
        return eigh(products)[0]
    pieces = [-ops.xp.linalg.eigvalsh(-x) for x in ops.split(products, SOLVER_BATCH)]
    return tl.concatenate(pieces, axis=0)


def square_svd(call: Call, matrix: Array) -> tuple[Array, Array, Array]:
    """U, s and V of square matrices ``U diag(s) V'`` with norms of at most 1; no gradient."""
    matrix, side = ops.detach(matrix), matrix.shape[1]
    scale = safe_divisor(max_abs(matrix, 2))
    left, values = principal_axes(call, matrix / scale, side)
    null = values <= max(side, 32) * EPS[call.work]
    images = (matrix / scale).swapaxes(1, 2) @ left / safe_divisor(values * ~null)[:, None, :]
    right = tl.where(null[:, None, :], _fillers(matrix, side), images)
    for _ in range(2):  # Cholesky QR, which trusts the columns of the larger values most
        right = right @ ops.inv(ops.cholesky(gram(right.swapaxes(1, 2)))).swapaxes(1, 2)
    return left, values * scale[:, 0], right


@constant_table
def _fillers(side: int) -> Any:
    """An orthogonal matrix in general position, whose columns stand in for null directions."""
    return np.linalg.qr(np.random.default_rng(0x6A55).normal(size=(side, side)))[0]


def polar(matrix: Array, left: Array, values: Array, right: Array) -> Array:
    """The orthogonal factor ``U V'``, as a differentiable function of ``U diag(s) V'``."""
    factor = left @ right.swapaxes(1, 2)
    return ops.custom_gradient(factor, [matrix], _polar_backward, left, values, right)


def _polar_backward(gradient: Array, left: Array, values: Array, right: Array) -> list[Array]:
    inner, sums = left.swapaxes(1, 2) @ gradient @ right, values[:, :, None] + values[:, None, :]
    kept = sums > 64 * EPS[ops.dtype(values)]
    turn = (inner - inner.swapaxes(1, 2)) * kept / safe_divisor(sums * kept)
    return [left @ turn @ right.swapaxes(1, 2)]


def log_determinants(product: Array) -> Array:
    """``log |det|`` of the blocks of (n, p, m, p): minus infinity, with gradient 0, if singular."""
    n, side, m, _ = product.shape
    if side <= LARGEST_SIDE:
        value = log_abs_determinant(as_planes(product)).reshape(n, m)
    else:
        value = ops.xp.linalg.slogdet(ops.detach(product).swapaxes(1, 2))[1]
    return ops.custom_gradient(value, [product], _log_determinants_backward, product, value)


def _log_determinants_backward(gradient: Array, product: Array, value: Array) -> list[Array]:
    regular, blocks = (value > -math.inf)[:, :, None, None], product.swapaxes(1, 2)
    inverse = ops.inv(tl.where(regular, blocks, identity(product, product.shape[1])))
    regular = regular & (max_abs(inverse, 2) < EPS[ops.dtype(product)] ** -2)
    slopes = tl.where(regular, gradient[:, :, None, None] * inverse, 0.0)
    return [tl.transpose(slopes, (0, 3, 1, 2))]


def determinant(call: Call, matrix: Array) -> Array:
    """Determinants whose gradient, the cofactors, is right at singular matrices too."""
    value = ops.xp.linalg.det(ops.detach(matrix))
    return ops.custom_gradient(value, [matrix], partial(_determinant_backward, call=call), matrix)


def _determinant_backward(gradient: Array, matrix: Array, call: Call) -> list[Array]:
    left, values, right = square_svd(call, matrix)
    apart = ops.off_diagonal(identity(matrix, matrix.shape[1]))
    others = ops.xp.prod(tl.where(apart, values[:, None, :], 1.0), 2)
    signed = gradient * ops.xp.linalg.det(left @ right)
    return [(left * (others * signed[:, None])[:, None, :]) @ right.swapaxes(1, 2)]
