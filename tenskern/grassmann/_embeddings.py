"""Subspaces as vectors, whose dot products are the linear kernels."""

import math
from itertools import chain, combinations
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ArrayLike, constant_table, ops
from tenskern._engine import (
    TooLargeError,
    ensure_fits,
    entry_point,
    map_batch,
    map_broadcast,
    slices,
    validate,
)
from tenskern._linalg import determinant, gram, simplices
from tenskern.grassmann._bases import check_bases


@entry_point(item_axes={"X": 2})
def projection_embedding(X: ArrayLike) -> Array:
    r"""The projectors :math:`X X^\top`, packed so that dot products are :math:`\|X^\top Y\|_F^2`.

    Parameters
    ----------
    X : (..., d, p)
        Orthonormal bases.

    Returns
    -------
    (..., d (d + 1) / 2)

    See Also
    --------
    tenskern.algebra.unpack : With ``order=2``, gives the d x d matrices.

    Examples
    --------
    >>> projection_embedding([[0.6], [0.8]]).round(3)
    array([0.36 , 0.679, 0.64 ])
    """
    call, (X,) = validate(X=X)
    check_bases(call, "X", X)
    size = simplices.simplex_size(X.shape[-2], 2)
    return map_broadcast(call, packed_projectors, (size,), 3 * X.shape[-2] ** 2, X=(X, 2))


@entry_point(item_axes={"X": 2})
def plucker_coordinates(X: ArrayLike) -> Array:
    r"""The Plücker coordinates: the p x p minors of a basis, by rows in lexicographic order.

    They form a unit vector, and dot products are :math:`\det X^\top Y`. A subspace fixes them up
    to one sign, which the orientation of its basis decides.

    Parameters
    ----------
    X : (..., d, p)
        Orthonormal bases.

    Returns
    -------
    (..., C(d, p))

    References
    ----------
    Harandi et al., *Expanding the Family of Grassmannian Kernels*, Sec. 3.

    Examples
    --------
    >>> plucker_coordinates([[1, 0], [0, 0.6], [0, 0.8]])
    array([0.6, 0.8, 0. ])
    """
    call, (X,) = validate(X=X)
    check_bases(call, "X", X)
    *batch, side, rank = X.shape
    size = math.comb(side, rank)
    if size > 2**48:
        raise TooLargeError(
            f"bases of shape {(side, rank)} have about 1e{int(math.log10(size))} Plücker "
            'coordinates; grassmann_kernel(embedding="plucker") compares them without forming any'
        )
    cost = size * (2 * rank + 2)  # mostly the table of rows
    ensure_fits(call, [(*batch, size)], cost)

    def compute(chunk: Array) -> Array:
        rows, each = _row_sets(chunk, side, rank), 3 * chunk.shape[0] * rank**2
        minors = [
            determinant(call, ops.take(chunk, rows[part].reshape(-1), 1).reshape(-1, rank, rank))
            for part in slices(call, size, each)
        ]
        return tl.concatenate([x.reshape(chunk.shape[0], -1) for x in minors], axis=1)

    return map_batch(call, compute, [X], tuple(batch), [(size,)], cost)[0]


def packed_projectors(bases: Array) -> Array:
    """``pack(A A')`` for a chunk of bases."""
    return simplices.weigh(simplices.cut(gram(bases)), bases.shape[1], 2)


@constant_table
def _row_sets(side: int, rank: int) -> Any:
    flat = chain.from_iterable(combinations(range(side), rank))
    return np.fromiter(flat, np.int64, rank * math.comb(side, rank)).reshape(-1, rank)
