"""The leading singular vectors of a chunk of matrices, as bases."""

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import Call, are_small, rank_floor, route
from tenskern._linalg import fix_signs, singular_basis, stand_apart


def leading(call: Call, matrix: Array, rank: int, zero: bool) -> list[Array]:
    """A chunk's bases, and how many of their columns the data does not determine."""
    basis, values = singular_basis(call, matrix, rank)
    null = values <= rank_floor(call, max(matrix.shape[1:])) * values[:, :1]
    basis = fix_signs(basis)
    return [basis * ~null[:, None, :] if zero else basis, tl.sum(ops.astype(null, call.work), 1)]


@route(lambda policy, call, x, rank, zero: x.ndim == 2 and are_small(x) and rank <= min(x.shape))
def of_one_matrix(call: Call, x: Array, rank: int, zero: bool) -> Array:
    """LAPACK's SVD. It declines singular values that come near each other or near zero."""
    if not 1e-40 < np.abs(x).max() < 1e40:
        return NotImplemented
    basis, values, _ = np.linalg.svd(x, full_matrices=False)
    return fix_signs(basis[None, :, :rank])[0] if stand_apart(values, rank) else NotImplemented
