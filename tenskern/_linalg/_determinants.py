"""Determinants of small matrices, with derivatives that hold at singular ones."""

import math

import tensorly as tl

from tenskern._arrays import Array, identity, ops, with_value
from tenskern._cuda import cuda_route
from tenskern._engine import EPS, Call, formula, route
from tenskern._linalg._cuda import launch_log_abs_det
from tenskern._linalg._planes import LARGEST_PLANES, as_planes, log_abs_determinant
from tenskern._linalg._scaling import unit_scaled
from tenskern._linalg._singular import square_svd
from tenskern._linalg._solvers import gram


def _log_abs_det_backward(gradient: Array, blocks: Array, value: Array) -> list[Array]:
    regular, inverse = regular_inverses(blocks, value)
    return [tl.where(regular, gradient[..., None, None] * inverse, 0.0).swapaxes(-1, -2)]


@route(lambda policy, blocks: blocks.ndim == 4, backward=_log_abs_det_backward)
def by_planes(blocks: Array) -> tuple[Array, Array]:
    if blocks.shape[-1] > LARGEST_PLANES:
        return (log_abs_det.definition(blocks),) * 2
    return (log_abs_determinant(as_planes(blocks.swapaxes(1, 2))).reshape(blocks.shape[:2]),) * 2


@cuda_route(backward=_log_abs_det_backward)
def cuda_log_abs_det(matrices: Array) -> tuple[Array, Array]:
    logs = launch_log_abs_det(matrices)
    return logs if logs is NotImplemented else (logs, logs)


@formula(cuda_log_abs_det, by_planes)
def log_abs_det(matrices: Array) -> Array:
    """``log |det|`` of (..., p, p) matrices with entries of order 1.

    It is minus infinity at a singular matrix. There, and within rounding of it, derivatives are 0.
    """
    value = ops.log_abs_det(ops.detach(matrices))
    if not ops.tracks(matrices):
        return value
    regular, inverse = regular_inverses(ops.detach(matrices), value)
    return with_value(_log_ratio(matrices, tl.where(regular, inverse, 0.0)), value)


def regular_inverses(matrices: Array, logs: Array) -> tuple[Array, Array]:
    """Which matrices are safely regular, as (..., 1, 1), and the inverses of those."""
    regular = (logs > -math.inf)[..., None, None]
    inverse = ops.inv(tl.where(regular, matrices, identity(matrices, matrices.shape[-1])))
    return regular & (ops.max(tl.abs(inverse), (-2, -1)) < EPS[ops.dtype(matrices)] ** -2), inverse


def _log_ratio(matrices: Array, inverse: Array) -> Array:
    """``log(det A / det A_0)`` at A = A_0. PyTorch's own errs in nested forward mode."""
    near = identity(matrices, matrices.shape[-1]) + inverse @ (matrices - ops.detach(matrices))
    return tl.sum(tl.log(ops.diagonal(ops.cholesky(gram(near)))), axis=-1)


def determinant(call: Call, matrix: Array) -> Array:
    """Determinants whose first and second derivatives are right at singular matrices too.

    In the singular vectors' coordinates, the two smallest directions are expanded in closed form.
    """
    value, side = ops.det(ops.detach(matrix)), matrix.shape[1]
    if not ops.tracks(matrix):
        return value
    if side < 3:
        return with_value(_small_determinant(matrix), value)
    left, values, right = square_svd(call, unit_scaled(matrix, 2)[0])
    inner = left.swapaxes(1, 2) @ matrix @ right
    regular = values[:, -3] > 64 * EPS[call.work] * values[:, 0]
    lead = tl.where(regular[:, None, None], inner[:, :-2, :-2], identity(matrix, side - 2))
    inverse = ops.inv(lead)
    corner = inner[:, -2:, -2:] - inner[:, -2:, :-2] @ inverse @ inner[:, :-2, -2:]
    size = ops.det(left @ right) * ops.det(ops.detach(lead)) * regular
    growth = tl.exp(_log_ratio(lead, ops.detach(inverse)))
    return with_value(size * growth * _small_determinant(corner), value)


def _small_determinant(x: Array) -> Array:
    return x[:, 0, 0] if x.shape[1] == 1 else x[:, 0, 0] * x[:, 1, 1] - x[:, 0, 1] * x[:, 1, 0]
