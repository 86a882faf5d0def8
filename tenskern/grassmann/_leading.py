"""The leading singular vectors of a chunk of matrices, as bases."""

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import Call, rank_floor
from tenskern._linalg import fix_signs, singular_basis


def leading(call: Call, matrix: Array, rank: int, zero: bool) -> list[Array]:
    """A chunk's bases, and how many of their columns the data does not determine."""
    basis, values = singular_basis(call, matrix, rank)
    null = values <= rank_floor(call, max(matrix.shape[1:])) * values[:, :1]
    basis = fix_signs(basis)
    return [basis * ~null[:, None, :] if zero else basis, tl.sum(ops.astype(null, call.work), 1)]
