"""Long sums. Added one term after another, 100,000 terms in float32 lose four of seven digits."""

import math
from collections.abc import Iterable

from tenskern._arrays._ops import Array, ops

# BLAS keeps a few roundings' error on sums of up to this many terms, so they are left to it.
LONG_SUM = 4096
_BLOCK = 1024


def matmul(left: Array, right: Array) -> Array:
    """``left @ right`` for stacks of matrices, with an error that does not grow with their length.

    A long inner axis in float32 is cut into blocks, whose products are summed accurately.
    """
    inner = left.shape[-1]
    if type(inner) is not int or inner <= LONG_SUM or ops.dtype(left) == "float64":
        return left @ right
    count = inner // _BLOCK
    rows, columns = left.shape[-2], right.shape[-1]
    if type(rows * columns) is int and rows * columns > _BLOCK * (rows + columns) // 4:
        # The blocks' products together would outweigh the operands, so few are held at a time.
        size = math.ceil(inner / math.ceil(inner / LONG_SUM))
        parts = (slice(start, start + size) for start in range(0, inner, size))
        return pairwise_sum(left[..., part] @ right[..., part, :] for part in parts)
    whole = count * _BLOCK
    a = left[..., :whole].reshape(*left.shape[:-1], count, _BLOCK).swapaxes(-2, -3)
    b = right[..., :whole, :].reshape(*right.shape[:-2], count, _BLOCK, columns)
    total = ops.sum(a @ b, -3)[..., 0, :, :]
    return total if whole == inner else total + left[..., whole:] @ right[..., whole:, :]


def pairwise_sum(terms: Iterable[Array]) -> Array:
    """The sum of one or more arrays, added as a balanced tree. It holds one array a level."""
    levels: list[Array] = []
    for count, term in enumerate(terms, 1):
        for _ in range((count & -count).bit_length() - 1):
            term = levels.pop() + term
        levels.append(term)
    return sum(levels[-2::-1], levels[-1])
