"""Left singular vectors from matrix products and `eigh`, which a GPU runs batched.

Its SVD and QR loop over the batch instead. Everything here works on chunks whose entries have
been scaled to about 1, so that their squares neither overflow nor vanish.
"""

from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, identity, ops
from tenskern._engine import EPS, Call, safe_divisor
from tenskern._linalg import eigh
from tenskern.algebra._eigen import TWO_SHIFTS, graded_eigenvectors, gram, track_eigenvectors

# Down to this fraction of the largest eigenvalue, one pass loses under two digits to an SVD.
_WELL_CONDITIONED = 1e-4


def singular_basis(call: Call, matrix: Array, rank: int) -> tuple[Array, Array]:
    """The top `rank` left singular vectors of a (n, d, m) chunk, and their singular values.

    The vectors are orthonormal even beyond the matrix's own rank, and differentiable; the
    values carry no gradient.
    """
    rows, columns = matrix.shape[1:]
    if _is_tall(rows, columns, rank):
        return _from_right(call, matrix, rank)
    basis, values = principal_axes(call, matrix, rank)
    return track_axes(basis, matrix, call.eps)[:, :, :rank], values[:, :rank]


def singular_cost(rows: int, columns: int, rank: int) -> int:
    """The numbers that `singular_basis` holds for one item, the matrix included."""
    side = columns if _is_tall(rows, columns, rank) else rows
    return 3 * rows * columns + 8 * side**2 + 4 * rows * rank


def principal_axes(call: Call, matrix: Array, rank: int) -> tuple[Array, Array]:
    """All d left singular vectors and values, the first `rank` of them accurate; no gradient."""
    matrix = ops.detach(matrix)
    squares, basis = eigh(gram(matrix))
    if not _resolved(call, squares, rank):
        graded = gram(basis.swapaxes(1, 2) @ matrix)
        turn = graded_eigenvectors(graded, TWO_SHIFTS)
        squares, basis = tl.sum(turn * (graded @ turn), axis=1), basis @ turn
    return basis, tl.sqrt(tl.clip(squares, 0.0))


def track_axes(basis: Array, matrix: Array, eps: float = 0.0) -> Array:
    """The `principal_axes` of `matrix`, made differentiable; `eps` as for `track_eigenvectors`."""
    if not ops.tracks(matrix):
        return basis
    return track_eigenvectors(basis, gram(basis.swapaxes(1, 2) @ matrix), eps)


def fix_signs(basis: Array) -> Array:
    """Make each column's largest entry positive, so that all backends return one basis."""
    entries = ops.detach(basis)
    # The slack settles columns such as (1, -1), where rounding alone would decide.
    rows = _tie_breakers(basis, basis.shape[1])
    negative = ops.max(entries * rows, 1) < -ops.min(entries * rows, 1)
    return tl.where(negative, -basis, basis)


@constant_table
def _tie_breakers(size: int) -> Any:
    return np.linspace(1 + 1e-6, 1, size)[:, None]


def _resolved(call: Call, squares: Array, rank: int) -> bool:
    """Whether one eigendecomposition of the Gram matrix was accurate enough."""
    if _one_pass(call, rank, squares.shape[1]):
        return True
    return call.may_wait and well_conditioned(squares, rank)


def _one_pass(call: Call, rank: int, side: int) -> bool:
    """Whether the input's own rounding is a larger error than that of the Gram matrix."""
    return call.eps**2 >= EPS[call.work] * 16 and rank < side


def well_conditioned(squares: Array, rank: int) -> bool:
    """Whether a Gram matrix's own eigenvectors will do, up to `rank`. It reads a value back."""
    return bool((squares[:, rank - 1] >= _WELL_CONDITIONED * squares[:, 0]).all())


def _is_tall(rows: int, columns: int, rank: int) -> bool:
    return columns < rows and (rank <= columns or 2 * rank <= rows)


def _from_right(call: Call, matrix: Array, rank: int) -> tuple[Array, Array]:
    """For tall matrices: the images of the right singular vectors, made orthonormal."""
    right, values = singular_basis(call, matrix.swapaxes(1, 2), min(rank, matrix.shape[2]))
    if rank > matrix.shape[2]:
        padding = identity(matrix, rank)[: matrix.shape[2]]
        right, values = right @ padding, values @ padding
    noise = max(matrix.shape[2], 32) * EPS[call.work]
    if _one_pass(call, rank, matrix.shape[2]):  # the values are roots of a Gram matrix's rounding
        noise = 16 * EPS[call.work] ** 0.5
    null = values <= noise * values[:, :1]
    images = (matrix @ right) / safe_divisor(tl.where(null, 0 * values, values))[:, None, :]
    basis = tl.where(null[:, None, :], _fillers(matrix, matrix.shape[1], rank), images)
    for _ in range(2):  # Cholesky QR; the second pass removes the first one's rounding
        basis = basis @ ops.inv(ops.cholesky(gram(basis.swapaxes(1, 2)))).swapaxes(1, 2)
    return basis, values


@constant_table
def _fillers(size: int, rank: int) -> Any:
    """Columns in general position, which stand in for null directions."""
    return np.random.default_rng(0x7E45).normal(scale=size**-0.5, size=(size, rank))
