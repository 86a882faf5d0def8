"""Eigenvectors of graded Gram matrices, and derivatives that are finite at repeated eigenvalues."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, identity, ops
from tenskern._engine import EPS
from tenskern._linalg._scaling import bounded, max_abs, safe_divisor
from tenskern._linalg._solvers import eigh, inv_definite, symmetric_part

Gaps = Callable[[Array], tuple[Array, Array]]

# Shifts for `graded_eigenvectors`, as powers of the working precision.
ONE_SHIFT = (0.875,)  # angles good to 1e-9, which is all that EPN can feel
TWO_SHIFTS = (0.45, 1.15)  # angles nearly as good as an SVD's
_SINGLE_TIE = EPS["float32"] ** 0.5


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


def rotation(diagonal: Array, tie: float, floor: float = 0.0, rank: int | None = None) -> Array:
    """The eigenvectors of matrices that are diagonal to rounding: the identity, with derivatives.

    This is the one derivative that the library writes by hand: ``dQ = Q (F * (Q' dR Q))``, where
    F is `inverse_gaps` of the eigenvalues of R, with this `tie`, `floor` and `rank`.
    """
    eye = ops.broadcast_to(identity(diagonal, diagonal.shape[1]), diagonal.shape)
    gaps = partial(inverse_gaps, count=diagonal.shape[1], tie=tie, floor=floor, rank=rank)
    rules = (partial(rule, gaps) for rule in (_rotation_forward, _rotation_backward))
    return ops.with_derivative(eye, diagonal, *rules)


def inverse_gaps(
    values: Array, count: int, tie: float, floor: float = 0.0, rank: int | None = None
) -> tuple[Array, Array]:
    """``top / (l_i - l_j)`` at [j, i] for i < count, and top, the largest of the `values` l.

    An entry falls to zero as its pair comes within the fraction `tie` of each other, or within
    `floor` times top, or sinks into rounding. If only `rank` vectors are used, a tie wider than
    float32's holds among those alone: their terms may cancel, which half precision would spoil.
    """
    top = safe_divisor(max_abs(values, 1))[:, :, None]
    rows, columns = values[:, :, None] / top, values[:, None, :count] / top
    gap, least = columns - rows, max(floor, 64 * EPS[ops.dtype(values)] ** 2)
    ties = tie
    if rank is not None and tie > _SINGLE_TIE:
        ties = _ties(values, values.shape[1], rank, tie)[:, :count]
    width = tl.clip(ties * ops.maximum(tl.abs(rows), tl.abs(columns)), least)
    apart, width = tl.abs(gap) > width, ops.detach(width)
    return tl.where(apart, 1 / tl.where(apart, gap, 1.0), ops.detach(gap) / width / width), top


@constant_table
def _ties(size: int, rank: int, tie: float) -> Array:
    used = np.arange(size) < rank
    return np.where(used[:, None] & used, tie, _SINGLE_TIE)


def _rotation_forward(gaps: Gaps, change: Array, turn: Array, matrix: Array) -> Array:
    factors, top = gaps(tl.sum(turn * (matrix @ turn), axis=1))
    return turn @ ((turn.swapaxes(1, 2) @ symmetric_part(change) @ turn) * factors / top)


def _rotation_backward(gaps: Gaps, gradient: Array, turn: Array, matrix: Array) -> Array:
    factors, top = gaps(tl.sum(turn * (matrix @ turn), axis=1))
    half = 0.5 * bounded((turn.swapaxes(1, 2) @ gradient) * factors / top)
    # The gradients that `torch.autograd.grad` batches have no `swapaxes`.
    return turn @ (half + tl.transpose(half, (0, 2, 1))) @ turn.swapaxes(1, 2)
