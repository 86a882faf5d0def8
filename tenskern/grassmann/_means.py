"""Means of subspaces."""

import math
import warnings
from functools import partial

import tensorly as tl

from tenskern._arrays import Array, ArrayLike, ops
from tenskern._engine import (
    ENTRY_FRAMES,
    EPS,
    Call,
    entry_point,
    float_if_readable,
    is_fixed,
    map_batch,
    validate,
    with_backward,
)
from tenskern._linalg import (
    HISTORY,
    conjugate_gradients,
    descend,
    fix_signs,
    polish,
    root,
    singular_basis,
    singular_cost,
    square_svd,
)
from tenskern._utils import check_choice, check_int, check_positive
from tenskern.algebra._internal import unit_weights, with_weights
from tenskern.grassmann._bases import check_bases
from tenskern.grassmann._geodesics import follow, horizontal, log_factor


class ConvergenceWarning(UserWarning):
    """An iteration ran out of steps before it met its tolerance.

    See Also
    --------
    mean

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=ConvergenceWarning):
    ...     mean([[[1], [0]], [[0.6], [0.8]]]).shape  # would raise, had it not converged
    (2, 1)
    """


@entry_point()
def mean(
    bases: ArrayLike,
    *,
    weights: ArrayLike = None,
    metric: str = "geodesic",
    tol: float | None = None,
    max_iter: int = 500,
) -> Array:
    r"""The weighted mean of subspaces: the one nearest to them all.

    .. math:: \arg\min_M \sum_i w_i \, d(M, X_i)^2

    The "projection" mean is the leading eigenspace of :math:`\sum_i w_i X_i X_i^\top`. The
    "geodesic" (Karcher) mean descends from there until :math:`\|\sum_i w_i \log_M X_i\|` is within
    `tol`, and gives a `ConvergenceWarning` if it is not. It is unique for subspaces within pi/4 of
    one centre, and else the stationary point that descent reaches. Its gradient is that of the
    exact minimum, for any function of the subspace rather than its basis. It has no other
    derivative. It holds about three copies of one set in memory, however many steps it takes.

    Parameters
    ----------
    bases : (..., n, d, p)
        Orthonormal bases; each set of n has a mean of its own.
    weights : (..., n), optional
        :math:`w`: not negative. They are scaled to sum to 1.
    metric : str
        The distance :math:`d`: "geodesic" or "projection".
    tol : float, optional
        In radians. By default 1e-10 for float64, and the rounding of narrower input.
    max_iter : int
        The most steps to take. Under a transform, or on a GPU with value checks off, all are taken
        and there is no warning.

    Returns
    -------
    (..., d, p)

    See Also
    --------
    distance, log

    Examples
    --------
    >>> mean([[[1], [0]], [[0.6], [0.8]]]).round(3)
    array([[0.894],
           [0.447]])
    """
    karcher = check_choice("metric", metric, ("geodesic", "projection")) == "geodesic"
    steps = check_int("max_iter", max_iter)
    call, (bases, weights) = validate(
        bases=bases, weights=weights, optional="weights", spectral=True
    )
    default = max(1e-10, min(call.eps, 1e-6), 64 * EPS[call.work])
    tol = default if tol is None else check_positive("tol", tol)
    check_bases(call, "bases", bases)
    if bases.ndim < 3 or not bases.shape[-3]:
        raise ValueError(
            f"bases has shape {tuple(bases.shape)}; a mean needs (..., n, d, p) with n >= 1"
        )
    count, side, rank = bases.shape[-3:]
    if weights is None:
        weights = ops.constant([1.0] * count, call.load(bases[..., :0]))
    batch, arrays = with_weights(call, "bases", bases, 2, weights)

    def compute(chunk: Array, shares: Array) -> list[Array]:
        rows = polish(chunk).swapaxes(2, 3).reshape(-1, count * rank, side)
        sets = _Sets(call, rows, unit_weights(shares, count)[:, 0])
        if not karcher:
            return [sets.projection_mean(), 0 * ops.detach(shares[:, 0])]
        state = ops.detach(sets.rows), ops.detach(sets.shares)
        fixed = _Sets(call, *state)
        # Sets spread towards pi/2 have a nearly singular Hessian, where the usual unit steps crawl.
        centre, left = descend(fixed.projection_mean(), fixed.pull, horizontal, follow, tol, steps)
        # The mean is an implicit function: a change in the pull moves it by Hessian^-1 times that.
        pull, solve = sets.pull(centre)[0], partial(_solve_hessian, call)
        return [with_backward(centre, [pull], solve, None, centre, *state), left]

    cost = count * rank * (3 * side + 24 * rank) + singular_cost(side, count * rank, rank)
    cost += 2 * HISTORY * side * rank
    centre, residual = map_batch(call.wide, compute, arrays, batch, [(side, rank), ()], cost)
    if karcher and is_fixed(late := float_if_readable((residual > tol).sum())) and late:
        warnings.warn(
            f"{late:.0f} of {math.prod(batch)} Karcher means did not converge in {steps} steps: "
            f"the mean tangent has norm {float(residual.max()):.1e}, above the tolerance "
            f'{tol:.1e}; raise max_iter, or pass metric="projection"',
            ConvergenceWarning,
            stacklevel=2 + ENTRY_FRAMES,
        )
    return call.finish(centre)


class _Sets:
    """A chunk of weighted sets of bases, each set laid out as one (n p, d) matrix."""

    def __init__(self, call: Call, rows: Array, shares: Array) -> None:
        self.call, self.rows, self.shares = call, rows, shares
        self.size, self.count = shares.shape
        self.rank = rows.shape[1] // self.count

    def projection_mean(self) -> Array:
        # The mean has a slope at a weight of 0, where the root has none.
        shares = tl.where(self.shares > 0, self.shares, self.shares + EPS[self.call.work] ** 1.5)
        rows = self.rows.reshape(self.size, self.count, -1) * root(shares)[:, :, None]
        columns = rows.reshape(self.rows.shape).swapaxes(1, 2)
        return fix_signs(singular_basis(self.call, columns, self.rank)[0])

    def crosses(self, centre: Array) -> Array:
        """``M' X_i`` for every basis of every set."""
        return (self.rows @ centre).reshape(-1, self.rank, self.rank).swapaxes(1, 2)

    def combine(self, centre: Array, factors: Array) -> Array:
        """``sum_i w_i (X_i - M M' X_i) K_i`` for one (p, p) factor K_i a basis."""
        weighted = (factors * self.shares.reshape(-1, 1, 1)).reshape(self.size, -1, self.rank)
        return horizontal(centre, self.rows.swapaxes(1, 2) @ weighted)

    def pull(self, centre: Array) -> tuple[Array, Array]:
        """The mean tangent towards the bases, and half their mean squared distance."""
        factors, angles = log_factor(self.call, self.crosses(centre))
        squares = tl.sum(angles**2, axis=1).reshape(self.size, self.count) * self.shares
        return self.combine(centre, factors), 0.5 * ops.sum(squares, 1)[:, :, None]


def _solve_hessian(call: Call, gradient: Array, centre: Array, *state: Array) -> list[Array]:
    """Apply the inverse of the Hessian of half the mean squared distance.

    Towards one basis at angles t, with ``h(x) = x cot x``, the Hessian scales the symmetric and
    skew parts of a tangent's coordinates along the geodesic's own directions by h(t_i - t_j) and
    h(t_i + t_j), and the rest of its column j by h(t_j).
    """
    sets, eps = _Sets(call, *state), EPS[call.work]
    left, cosines, right = square_svd(sets.call, sets.crosses(centre))
    angles = tl.arccos(tl.clip(cosines, 0.0, 1.0))
    rows, columns = angles[:, :, None], angles[:, None, :]
    plain, even, odd = _x_cot(columns), _x_cot(rows - columns), _x_cot(rows + columns)
    inverse = (angles > eps**0.25) / tl.clip(tl.sin(angles), eps**0.25)
    directions = right * inverse[:, None, :]  # X_i times these leaves M at unit speed
    everywhere = ((left * plain) @ left.swapaxes(1, 2)) * sets.shares.reshape(-1, 1, 1)
    everywhere = tl.sum(everywhere.reshape(sets.size, sets.count, sets.rank, sets.rank), axis=1)

    def hessian(vector: Array) -> Array:
        crosses = (sets.rows @ vector).reshape(left.shape)
        along = directions.swapaxes(1, 2) @ crosses @ left
        flipped = tl.transpose(along, (0, 2, 1))  # PyTorch's batched gradients lack swapaxes
        extra = 0.5 * even * (along + flipped) + 0.5 * odd * (along - flipped) - plain * along
        return vector @ everywhere + sets.combine(centre, directions @ extra @ left.swapaxes(1, 2))

    return [conjugate_gradients(hessian, horizontal(centre, gradient))]


def _x_cot(x: Array) -> Array:
    return tl.cos(x) / tl.clip(ops.xp.sinc(x / math.pi), EPS[ops.dtype(x)] ** 0.5)
