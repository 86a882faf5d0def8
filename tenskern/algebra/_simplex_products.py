"""Mode products, Gram matrices and factors of super-symmetric tensors, as chunks of simplices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, ops
from tenskern._engine import accelerated
from tenskern._linalg import eigh
from tenskern.algebra import _simplex
from tenskern.algebra._eigen import graded_eigenvectors, gram, track_eigenvectors
from tenskern.algebra._products import transform
from tenskern.algebra._singular import well_conditioned

_CACHED_NUMBERS = 2**18


@accelerated("_symmetric")
def transform_simplex(simplex: Array, matrix: Array, order: int) -> Array:
    """`transform` by one (n, d, k) matrix on every mode, from simplex to simplex."""
    count, side, rank = matrix.shape
    if order != 3:
        return _simplex.cut(transform(_simplex.expand(simplex, rank, order), [matrix] * order))
    size = count if ops.is_gpu(ops.device(simplex)) else _CACHED_NUMBERS // (side * rank**2)
    pieces = zip(*(ops.split(x, max(size, 1)) for x in (simplex, matrix)), strict=True)
    results = [_transform_cubic(*piece) for piece in pieces]
    return results[0] if len(results) == 1 else tl.concatenate(results, axis=0)


def _transform_cubic(simplex: Array, matrix: Array) -> Array:
    """The first and the last product take only distinct pairs of indices.

    Each has its long axis last, where MKL is twice as fast.
    """
    count, side, rank = matrix.shape
    x = matrix @ _distinct_columns(simplex, rank, 3)  # a, (j <= k)
    x = ops.take(x, _simplex.simplex_positions(x, rank, 2), 2).reshape(count, -1, rank)  # (a, j), k
    x = (matrix @ x.swapaxes(1, 2)).reshape(count, -1, rank)  # (b, a), j
    x = matrix @ ops.take(x, _simplex.dense_positions(x, side, 2), 1).swapaxes(1, 2)  # c, (b <= a)
    return ops.take(x.reshape(count, -1), _simplex.split_positions(x, side, 3, 1), 1)


@accelerated("_symmetric")
def simplex_gram(simplex: Array, side: int, order: int, basis: Array = None) -> Array:
    """``U U'`` for the tensors' unfolding U, or for ``basis' U`` with a (n, side, side) basis."""
    columns = _distinct_columns(simplex, side, order)
    columns = columns if basis is None else basis.swapaxes(1, 2) @ columns
    if order > 1:
        columns = columns * _simplex.multiplicities(columns, side, order - 1, 0.5)
    return gram(columns)


@accelerated("_moments")
def moment_gram(columns: Array, order: int) -> Array:
    """`simplex_gram` of the moment of few (n, d, count) columns, through their own Gram matrix."""
    rows = ops.contiguous(columns.swapaxes(1, 2))
    return columns @ ((rows @ columns) ** (order - 1) @ rows)


def simplex_axes(
    simplex: Array,
    side: int,
    order: int,
    shifts: Sequence[float],
    first: Array = None,
    *,
    may_wait: bool = False,
) -> Array:
    """The one HOSVD factor, differentiable; `shifts` are those of `graded_eigenvectors`.

    `first` is a basis in which the unfolding's rows fall in size, if one is known. With
    `may_wait`, well-conditioned tensors take one pass.
    """
    plain, basis, resolved = ops.detach(simplex), first, False
    if basis is None:
        squares, basis = eigh(simplex_gram(plain, side, order))
        resolved = may_wait and well_conditioned(squares, side)
    if not resolved:
        basis = basis @ graded_eigenvectors(simplex_gram(plain, side, order, basis), shifts)
    if not ops.tracks(simplex):
        return basis
    return track_eigenvectors(basis, simplex_gram(simplex, side, order, basis))


def _distinct_columns(simplex: Array, side: int, order: int) -> Array:
    """The unfolding without its repeats: (n, side, sorted tuples of order - 1)."""
    columns = ops.take(simplex, _column_positions(simplex, side, order), 1)
    return columns.reshape(len(simplex), side, -1)


@constant_table
def _column_positions(side: int, order: int) -> Any:
    if order == 1:
        return np.arange(side)
    rest = _simplex.tuples(side, order - 1)
    first = np.repeat(np.arange(side), rest.shape[1])
    return _simplex.positions(side, np.vstack([first, np.tile(rest, side)]))
