"""Singular vectors from matrix products and `eigh`, which a GPU runs batched.

Its SVD and QR loop over the batch instead. Entries must have been scaled to about 1, so that
their squares neither overflow nor vanish.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, identity, ops
from tenskern._engine import EPS, Call, formula, may_wait, route
from tenskern._linalg._eigenvectors import TWO_SHIFTS, graded_eigenvectors, rotation
from tenskern._linalg._orthonormal import cholesky_qr
from tenskern._linalg._scaling import unit_scaled
from tenskern._linalg._solvers import eigh, gram
from tenskern._linalg._spectral import eigenvalues, matrix_function, root
from tenskern._linalg._ties import find_ties, settle_ties
from tenskern._plans import contract_chunk

# Down to this fraction of the largest eigenvalue, one pass loses under two digits to an SVD.
WELL_CONDITIONED = 1e-4
# Singular values under this many eps times the largest are too rough to tell a tie from a gap.
NEGLIGIBLE = 4096


# ``gram_in(basis, *arrays)`` is ``basis' X X' basis`` for the matrices X that `arrays` stand for,
# such as the unfoldings of moments. A basis of None is the identity.
GramIn: TypeAlias = Callable[..., Array]


def matrix_gram(basis: Array, matrix: Array) -> Array:
    """The `GramIn` of matrices that are given as they are."""
    rows = matrix if basis is None else contract_chunk("nit,nia->nat", matrix, basis)
    return contract_chunk("nit,njt->nij", rows, rows)


def singular_axes(
    gram_in: GramIn,
    arrays: Sequence[Any],
    shifts: Sequence[float] = TWO_SHIFTS,
    first: Array = None,
) -> Array:
    """All left singular vectors, accurate however graded the spectrum; no derivative.

    Ties are settled, except in the null space. `first` is a basis in which the rows of X fall in
    size, if one is known.
    """
    squares = None
    if first is None:
        squares, first = eigh(gram_in(None, *_detached(arrays)))
    side = first.shape[1]
    basis, squares = refined_axes(gram_in, arrays, first, squares, side, shifts)
    least = NEGLIGIBLE * EPS[ops.dtype(squares)]
    return settle_ties(basis, find_ties(squares, least=least), side)


def well_conditioned(squares: Array, rank: int) -> bool:
    """Whether a Gram matrix's own eigenvectors will do, up to `rank`. It reads a value back."""
    return bool((squares[:, rank - 1] >= WELL_CONDITIONED * squares[:, 0]).all())


@route(may_wait)
def unrefined(
    gram_in: GramIn,
    arrays: Sequence[Array],
    basis: Array,
    squares: Array,
    rank: int,
    shifts: Sequence[float],
) -> tuple[Array, Array]:
    will_do = squares is not None and well_conditioned(squares, rank)
    return (basis, squares) if will_do else NotImplemented


@formula(unrefined)
def refined_axes(
    gram_in: GramIn,
    arrays: Sequence[Any],
    basis: Array,
    squares: Array,
    rank: int,
    shifts: Sequence[float],
) -> tuple[Array, Array]:
    """Left singular vectors and squared values, from a `basis` in which X's rows fall in size.

    If that basis came from the Gram matrix of X, `squares` holds its eigenvalues, of which the
    first `rank` matter; otherwise it is None.
    """
    graded = gram_in(basis, *_detached(arrays))
    turn = graded_eigenvectors(graded, shifts)
    return basis @ turn, tl.sum(turn * (graded @ turn), axis=1)


def track_axes(
    gram_in: GramIn,
    arrays: Sequence[Any],
    basis: Array,
    eps: float = 0.0,
    floor: float = 0.0,
    rank: int | None = None,
) -> Array:
    """The left singular vectors `basis`, made differentiable.

    They stop following each other as their singular values come within sqrt(eps), or sink under
    `floor` times the largest. Vectors that leave in a coarser dtype need its `eps`, since the
    inverse gaps multiply their gradient's rounding; `rank` says how many of them leave.
    """
    if not ops.tracks(*arrays):
        return basis
    tie = max(eps, EPS[ops.dtype(basis)]) ** 0.5
    return basis @ rotation(gram_in(basis, *arrays), tie, floor**2, rank)


def _detached(arrays: Sequence[Any]) -> list[Any]:
    return [ops.detach(x) if ops.owns(x) else x for x in arrays]


def singular_basis(call: Call, matrix: Array, rank: int, floor: float = 0.0) -> tuple[Array, Array]:
    """The top `rank` left singular vectors of a (n, d, m) chunk, and their singular values.

    The vectors are orthonormal even beyond the matrix's own rank, settled at ties, and
    differentiable, with the `floor` of `track_axes`. The values carry no derivative.
    """
    rows, columns = matrix.shape[1:]
    if _is_tall(rows, columns, rank):
        return _from_right(call, matrix, rank, floor)
    basis, values = settled_axes(call, matrix, rank)
    basis = track_axes(matrix_gram, [matrix], basis, call.eps, floor, rank)
    return basis[:, :, :rank], values[:, :rank]


def singular_cost(rows: int, columns: int, rank: int) -> int:
    """The numbers that `singular_basis` holds for one item, the matrix included."""
    side = columns if _is_tall(rows, columns, rank) else rows
    return 3 * rows * columns + 8 * side**2 + 4 * rows * rank


def principal_axes(call: Call, matrix: Array, rank: int) -> tuple[Array, Array]:
    """All d left singular vectors and values, the first `rank` of them accurate; no derivative."""
    matrix = ops.detach(matrix)
    squares, basis = eigh(matrix_gram(None, matrix))
    if not one_pass_suffices(call, rank, squares.shape[1]):
        basis, squares = refined_axes(matrix_gram, [matrix], basis, squares, rank, TWO_SHIFTS)
    return basis, tl.sqrt(tl.clip(squares, 0.0))


def settled_axes(call: Call, matrix: Array, rank: int) -> tuple[Array, Array]:
    """`principal_axes`, with the first `rank` vectors the same on every route where values tie."""
    basis, values = principal_axes(call, matrix, rank)
    ties = find_ties(values**2, rough=one_pass_suffices(call, rank, values.shape[1]))
    return settle_ties(basis, ties, rank), values


def singular_pairs(call: Call, matrix: Array, floor: float) -> list[Array]:
    """The left and right singular vectors of (n, d, m) matrices, matched even where values tie."""
    if matrix.shape[1] > matrix.shape[2]:
        return singular_pairs(call, matrix.swapaxes(1, 2), floor)[::-1]
    side = matrix.shape[1]
    left, values = singular_basis(call, matrix, side, floor)
    null = values <= max(side, 32) * EPS[call.work] * values[:, :1]
    return [left, _images(matrix.swapaxes(1, 2), left, values, null)]


def one_pass_suffices(call: Call, rank: int = 0, side: int = 1) -> bool:
    """Whether the input's own rounding is a larger error than that of a Gram matrix."""
    return call.eps**2 >= 16 * EPS[call.work] and rank < side


def singular_values(call: Call, matrix: Array, floor: float) -> Array:
    """The q singular values of each (d, q) matrix, descending, good to eps times the largest."""
    rows, count = matrix.swapaxes(1, 2), matrix.shape[2]
    if count > 1:
        rows = principal_axes(call, unit_scaled(rows, 2)[0], count)[0].swapaxes(1, 2) @ rows
    products = gram(rows)
    axes = ops.broadcast_to(identity(rows, count), products.shape)
    return root(eigenvalues(products, ops.detach(ops.diagonal(products)), axes), floor)


def square_svd(call: Call, matrix: Array) -> tuple[Array, Array, Array]:
    """U, s and V of square matrices ``U diag(s) V'`` with entries up to 1; no derivative.

    Values within rounding of 0 have the same vectors on every route.
    """
    matrix, side = ops.detach(matrix), matrix.shape[1]
    left, values = principal_axes(call, matrix, side)
    null = values <= max(side, 32) * EPS[call.work]
    left = fix_signs(settle_ties(left, null[:, :-1] & null[:, 1:], side))
    return left, values, _images(matrix.swapaxes(1, 2), left, values, null)


def polar(matrix: Array, left: Array, values: Array, right: Array) -> Array:
    """The orthogonal factor ``U V'``, as a differentiable function of ``U diag(s) V'``.

    It is a block of the sign of ``[[0, matrix], [matrix', 0]]``.
    """
    if not ops.tracks(matrix):
        return left @ right.swapaxes(1, 2)
    side, values = matrix.shape[1], values * (values > 32 * EPS[ops.dtype(values)])
    halves = [tl.concatenate(x, axis=2) for x in ([left, left], [right, -right])]
    vectors, ones = 0.5**0.5 * tl.concatenate(halves, axis=1), 1 + 0 * values
    spectrum, sign = (tl.concatenate([x, -x], axis=1) for x in (values, ones))
    result = matrix_function(symmetric_block(matrix), spectrum, vectors, lambda _: sign, 0 * sign)
    return result[:, :side, side:]


def symmetric_block(matrix: Array) -> Array:
    """``[[0, matrix], [matrix', 0]]``, with eigenvalues plus and minus the singular values."""
    count, rows, columns = matrix.shape
    zero = 0 * ops.detach(matrix[:, :1, :1])
    upper = [ops.broadcast_to(zero, (count, rows, rows)), matrix]
    lower = [matrix.swapaxes(1, 2), ops.broadcast_to(zero, (count, columns, columns))]
    return tl.concatenate([tl.concatenate(half, axis=2) for half in (upper, lower)], axis=1)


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


def _is_tall(rows: int, columns: int, rank: int) -> bool:
    return columns < rows and (rank <= columns or 2 * rank <= rows)


def _from_right(call: Call, matrix: Array, rank: int, floor: float) -> tuple[Array, Array]:
    """For tall matrices: the images of the right singular vectors."""
    columns = matrix.shape[2]
    rows, count = matrix.swapaxes(1, 2), min(rank, columns)
    rough = one_pass_suffices(call, rank, columns)  # the values are roots of a Gram matrix's
    noise = 16 * EPS[call.work] ** 0.5 if rough else max(columns, 32) * EPS[call.work]
    right, values = principal_axes(call, rows, count)
    ties = find_ties(values**2, rough=rough, least=noise)
    right = settle_ties(right, ties, count, ops.detach(matrix))
    right = track_axes(matrix_gram, [rows], right, call.eps, floor, count)[:, :, :count]
    values = values[:, :count]
    if rank > columns:
        padding = identity(matrix, rank)[:columns]
        right, values = right @ padding, values @ padding
    return _images(matrix, right, values, values <= noise * values[:, :1]), values


def _images(matrix: Array, right: Array, values: Array, null: Array) -> Array:
    """The left singular vectors that go with `right`, with stand-ins where values are `null`."""
    images = (matrix @ right).swapaxes(1, 2) / tl.where(null, 1.0, values)[:, :, None]
    rows = tl.where(null[:, :, None], _fillers(matrix, *images.shape[1:]), images)
    return cholesky_qr(rows).swapaxes(1, 2)  # which trusts the rows of the larger values most


@constant_table
def _fillers(rank: int, size: int) -> Any:
    """Orthonormal rows in general position."""
    return np.linalg.qr(np.random.default_rng(0x7E45).normal(size=(size, rank)))[0].T
