"""Eigenvectors of graded Gram matrices, and gradients that are finite at repeated eigenvalues.

Everything here works on chunks: arrays with one leading axis, in the working dtype.
"""

from collections.abc import Sequence
from functools import partial

import tensorly as tl

from tenskern._arrays import Array, identity, ops
from tenskern._engine import EPS, bounded, safe_divisor
from tenskern._linalg import eigh, inv_definite

# Shifts for `graded_eigenvectors`, as powers of the working precision.
ONE_SHIFT = (0.875,)  # angles good to 1e-9, which is all that EPN can feel
TWO_SHIFTS = (0.45, 1.15)  # angles nearly as good as an SVD's


def gram(matrix: Array) -> Array:
    """``matrix @ matrix'``."""
    return matrix @ matrix.swapaxes(-1, -2)


def graded_eigenvectors(graded: Array, shifts: Sequence[float]) -> Array:
    """Eigenvectors, largest first, of Gram matrices whose small eigenvalues matter.

    An eigensolver errs by eps times the largest eigenvalue, which scrambles every singular
    vector below sqrt(eps). But the Gram matrix G of rows that are already sorted by size holds
    its small entries to full relative accuracy, and so does its inverse. The matrix
    ``G - sum s (G + s)^-1`` has the same eigenvectors in the same order, with eigenvalues that
    climb by 1 around each shift s: some thirty decades become a range that any solver resolves.
    """
    graded = ops.detach(graded)
    eye, eps = identity(graded, graded.shape[1]), EPS[ops.dtype(graded)]
    graded = graded / safe_divisor(ops.sum(ops.diagonal(graded), -1))[:, :, None]
    spread = graded
    for power in shifts:
        shift = eps**power
        # The relative part keeps the matrix regular when its rows turn out to be dependent.
        spread = spread - shift * inv_definite(graded * (1 + 64 * eps * eye) + shift * eye)
    return eigh(spread + spread.swapaxes(1, 2))[1]


def track_eigenvectors(vectors: Array, rotated: Array, eps: float = 0.0) -> Array:
    """`vectors`, made differentiable through the Gram matrix G that they diagonalise.

    `rotated` is ``vectors' G vectors``, with the graph of G. The factor 1 / (l_i - l_j) falls
    to zero as the pair comes within sqrt(eps) of each other, or sinks into rounding. Vectors
    that leave in a coarser dtype need its `eps`: the factor multiplies their gradient's rounding.
    """
    backward = partial(_eigenvectors_backward, tie=max(eps, EPS[ops.dtype(vectors)]) ** 0.5)
    return ops.custom_gradient(vectors, [rotated], backward, vectors, ops.diagonal(rotated))


def inverse_gaps(values: Array, count: int, tie: float) -> tuple[Array, Array]:
    """``top / (l_i - l_j)`` at [j, i] for i < count, and top, the largest of the `values` l.

    An entry falls to zero as its pair comes within the fraction `tie`, or sinks into rounding.
    """
    top = safe_divisor(ops.max(values, -1))[:, :, None]
    rows, columns = values[:, :, None] / top, values[:, None, :count] / top
    gap, least = columns - rows, 64 * EPS[ops.dtype(values)] ** 2
    width = tl.clip(ops.maximum(tl.abs(gap), tie * ops.maximum(rows, columns)), least)
    return gap / width / width, top


def _eigenvectors_backward(
    gradient: Array, vectors: Array, values: Array, tie: float
) -> list[Array]:
    factors, top = inverse_gaps(values, values.shape[1], tie)
    turn = bounded((vectors.swapaxes(1, 2) @ gradient) * factors / top)
    return [0.5 * (turn + turn.swapaxes(1, 2))]


def recompose(matrix: Array, vectors: Array, values: Array, mapped: Array, slopes: Array) -> Array:
    """``U diag(mapped) U'``, as a differentiable function of ``matrix = U diag(values) U'``.

    `slopes` holds the derivatives of `mapped`. The gradient takes divided differences of the
    two, and so is finite and right at repeated eigenvalues.
    """
    result = (vectors * mapped[:, None, :]) @ vectors.swapaxes(1, 2)
    result = 0.5 * result + 0.5 * result.swapaxes(1, 2)
    saved = (vectors, values, mapped, slopes)
    return ops.custom_gradient(result, [matrix], _recompose_backward, *saved)


def _recompose_backward(
    gradient: Array, vectors: Array, values: Array, mapped: Array, slopes: Array
) -> list[Array]:
    gap = values[:, :, None] - values[:, None, :]
    size = ops.maximum(tl.abs(values)[:, :, None], tl.abs(values)[:, None, :])
    tied = tl.abs(gap) <= EPS[ops.dtype(values)] ** (1 / 3) * size
    differences = tl.where(
        tied,
        0.5 * slopes[:, :, None] + 0.5 * slopes[:, None, :],
        (mapped[:, :, None] - mapped[:, None, :]) / safe_divisor(gap),
    )
    inner = vectors.swapaxes(1, 2) @ (0.5 * gradient + 0.5 * gradient.swapaxes(1, 2)) @ vectors
    return [vectors @ (differences * inner) @ vectors.swapaxes(1, 2)]
