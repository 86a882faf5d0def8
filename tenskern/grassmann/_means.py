"""Means of subspaces."""

import math
import warnings
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, Shape, ops
from tenskern._engine import (
    ENTRY_FRAMES,
    EPS,
    Call,
    broadcast_batches,
    check_finite,
    check_items,
    entry_point,
    is_fixed,
    known,
    map_batch,
    none_left,
    safe_divisor,
    with_backward,
)
from tenskern._linalg import fix_signs, root, singular_basis, singular_cost, square_svd
from tenskern._utils import check_choice, check_int, check_positive
from tenskern.grassmann._bases import check_bases, polish, validate_required
from tenskern.grassmann._geodesics import follow, horizontal, log_factor

_MEMORY = 8  # steps that shape the next one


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
    bases: Any,
    *,
    weights: Any = None,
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
    derivative.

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
    call, (bases, weights) = validate_required(("weights",), bases=bases, weights=weights)
    default = max(1e-10, min(call.eps, 1e-6), 64 * EPS[call.work])
    limit = default if tol is None else check_positive("tol", tol)
    check_bases(call, "bases", bases)
    if bases.ndim < 3 or not bases.shape[-3]:
        raise ValueError(
            f"bases has shape {tuple(bases.shape)}; a mean needs (..., n, d, p) with n >= 1"
        )
    count, side, rank = bases.shape[-3:]
    weights, batch = _shares(call, bases, weights)
    bases = ops.broadcast_to(bases, (*batch, count, side, rank))

    def compute(chunk: Array, shares: Array) -> list[Array]:
        shares = shares / safe_divisor(ops.max(ops.detach(shares), 1))
        rows = polish(chunk).swapaxes(2, 3).reshape(-1, count * rank, side)
        sets = _Sets(call, rows, shares / safe_divisor(ops.sum(shares, 1)))
        if not karcher:
            return [sets.projection_mean(), 0 * ops.detach(shares[:, 0])]
        fixed = sets.detached()
        centre, residual = _descend(fixed, limit, steps)
        # The mean is an implicit function: a change in the pull moves it by Hessian^-1 times that.
        pull, state = sets.pull(centre)[0], (centre, fixed.rows, fixed.shares)
        return [
            with_backward(centre, [pull], partial(_solve_hessian, call), None, *state),
            residual,
        ]

    cost = count * rank * (3 * side + 24 * rank) + singular_cost(side, count * rank, rank)
    cost += 2 * _MEMORY * side * rank
    centre, residual = map_batch(
        call.wide, compute, [bases, weights], batch, [(side, rank), ()], cost
    )
    if karcher and is_fixed(late := known((residual > limit).sum())) and late:
        warnings.warn(
            f"{late:.0f} of {math.prod(batch)} Karcher means did not converge in {steps} steps: "
            f"the mean tangent has norm {float(residual.max()):.1e}, above the tolerance "
            f'{limit:.1e}; raise max_iter, or pass metric="projection"',
            ConvergenceWarning,
            stacklevel=2 + ENTRY_FRAMES,
        )
    return call.finish(centre)


def _shares(call: Call, bases: Array, weights: Array) -> tuple[Array, Shape]:
    """The checked weights, broadcast, and the batch shape."""
    *own, count = bases.shape[:-2]
    if weights is None:
        weights = ops.constant([1.0] * count, call.load(bases[..., :0]))
    elif tuple(weights.shape[-1:]) != (count,):
        raise ValueError(
            f"weights has shape {tuple(weights.shape)}, but needs one entry for each of the "
            f"{count} bases along its last axis"
        )
    else:
        check_finite("weights", weights)
        bad = (ops.min(weights, -1) < 0) | (ops.max(weights, -1) <= 0)
        check_items(bad, tuple(weights.shape[:-1]), "weights", "must be at least 0, and not all 0")
    batch = broadcast_batches(bases=tuple(own), weights=tuple(weights.shape[:-1]))
    return ops.broadcast_to(weights, (*batch, count)), batch


class _Sets:
    """A chunk of weighted sets of bases, each set laid out as one (n p, d) matrix."""

    def __init__(self, call: Call, rows: Array, shares: Array) -> None:
        self.call, self.rows, self.shares = call, rows, shares
        (self.size, self.count), self.side = shares.shape, rows.shape[2]
        self.rank = rows.shape[1] // self.count

    def detached(self) -> "_Sets":
        return _Sets(self.call, ops.detach(self.rows), ops.detach(self.shares))

    def projection_mean(self) -> Array:
        # The mean has a slope at a weight of 0, where the root has none.
        shares = self.shares + EPS[self.call.work] ** 1.5 * ops.astype(
            self.shares <= 0, self.call.work
        )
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


def _dot(a: Array, b: Array) -> Array:
    return ops.sum(a * b, (1, 2))


def _descend(sets: _Sets, limit: float, steps: int) -> tuple[Array, Array]:
    """Limited-memory BFGS with backtracking: the means, and the norms of their mean tangents.

    Sets spread towards pi/2 have a nearly singular Hessian, where the usual unit steps crawl.
    """
    centre = sets.projection_mean()
    pull, cost = sets.pull(centre)
    history: deque[tuple[Array, Array, Array]] = deque(maxlen=_MEMORY)
    share = scale = 1 + 0 * cost
    slack = 64 * sets.rank * EPS[sets.call.work]
    for _ in range(steps):
        moving = _dot(pull, pull) > limit**2
        if none_left(moving):
            break
        step = horizontal(centre, _quasi_newton(pull, history, scale))
        step = step * (share / tl.clip(2 * tl.sqrt(_dot(step, step)), 1.0))  # half a radian at most
        trial = follow(centre, step)
        next_pull, next_cost = sets.pull(trial)
        taken, change = moving & (next_cost <= cost + slack), pull - next_pull
        curvature = _dot(step, change)
        convex = moving & (curvature > 1e-6 * _dot(step, step))
        history.append((step, change, convex / safe_divisor(curvature * convex)))
        scale = tl.where(
            convex, tl.clip(curvature / safe_divisor(_dot(change, change)), 1.0), scale
        )
        share = tl.where(taken, tl.clip(4 * share, None, 1.0), share / 4)
        centre, pull = tl.where(taken, trial, centre), tl.where(taken, next_pull, pull)
        cost = tl.where(taken, next_cost, cost)
    return centre, tl.sqrt(_dot(pull, pull)).reshape(-1)


def _quasi_newton(pull: Array, history: Sequence[tuple[Array, ...]], scale: Array) -> Array:
    """The two-loop recursion over (step, change in the pull, 1 / curvature or 0)."""
    amounts = []
    for step, change, weight in reversed(history):
        amounts.append(weight * _dot(step, pull))
        pull = pull - amounts[-1] * change
    direction = scale * pull
    for (step, change, weight), amount in zip(history, reversed(amounts), strict=True):
        direction = direction + (amount - weight * _dot(change, direction)) * step
    return direction


def _solve_hessian(call: Call, gradient: Array, centre: Array, *state: Array) -> list[Array]:
    """Conjugate gradients on the Hessian of half the mean squared distance.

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
        along = directions.swapaxes(1, 2) @ sets.crosses(vector).swapaxes(1, 2) @ left
        flipped = along.swapaxes(1, 2)
        extra = 0.5 * even * (along + flipped) + 0.5 * odd * (along - flipped) - plain * along
        return vector @ everywhere + sets.combine(centre, directions @ extra @ left.swapaxes(1, 2))

    residual = direction = horizontal(centre, gradient)
    solution, size = 0 * residual, _dot(residual, residual)
    goal = eps**1.5 * size
    for _ in range(min(200, 2 * sets.side * sets.rank)):
        if none_left(size > goal):
            break
        image = hessian(direction)
        curvature = _dot(direction, image)
        useful = (size > goal) & (curvature > eps**0.5 * _dot(direction, direction))
        length = useful * size / safe_divisor(curvature * useful)
        solution, residual = solution + length * direction, residual - length * image
        size, previous = _dot(residual, residual) * useful, size
        direction = residual + size / safe_divisor(previous) * direction
    return [solution]


def _x_cot(x: Array) -> Array:
    return tl.cos(x) / tl.clip(ops.xp.sinc(x / math.pi), EPS[ops.dtype(x)] ** 0.5)
