"""Iterative solvers for a chunk of problems whose unknowns are matrices.

Each problem keeps its answer from the step at which it settles, so nothing branches on values.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import EPS, none_left
from tenskern._linalg._scaling import safe_divisor

HISTORY = 8  # the steps that shape the next one


def descend(
    start: Array,
    pull_and_cost: Callable[[Array], tuple[Array, Array]],
    tangent: Callable[[Array, Array], Array],
    move: Callable[[Array, Array], Array],
    tol: float,
    steps: int,
) -> tuple[Array, Array]:
    """Limited-memory BFGS with backtracking on a manifold: the minima, and their pulls' norms.

    The pull is minus the gradient of the cost. ``tangent(point, step)`` projects a step, which is
    then cut to a length of 1/2 at most, and ``move(point, step)`` takes it.
    """
    point, (pull, cost) = start, pull_and_cost(start)
    history: deque[tuple[Array, Array, Array]] = deque(maxlen=HISTORY)
    share = scale = 1 + 0 * cost
    slack = 64 * start.shape[2] * EPS[ops.dtype(start)]
    for _ in range(steps):
        moving = _dot(pull, pull) > tol**2
        if none_left(moving):
            break
        step = tangent(point, _quasi_newton(pull, history, scale))
        step = step * (share / tl.clip(2 * tl.sqrt(_dot(step, step)), 1.0))
        trial = move(point, step)
        next_pull, next_cost = pull_and_cost(trial)
        taken, change = moving & (next_cost <= cost + slack), pull - next_pull
        curvature = _dot(step, change)
        convex = moving & (curvature > 1e-6 * _dot(step, step))
        history.append((step, change, convex / safe_divisor(curvature * convex)))
        estimate = tl.clip(curvature / safe_divisor(_dot(change, change)), 1.0)
        scale = tl.where(convex, estimate, scale)
        share = tl.where(taken, tl.clip(4 * share, None, 1.0), share / 4)
        point, pull = tl.where(taken, trial, point), tl.where(taken, next_pull, pull)
        cost = tl.where(taken, next_cost, cost)
    return point, tl.sqrt(_dot(pull, pull)).reshape(-1)


def conjugate_gradients(operator: Callable[[Array], Array], target: Array) -> Array:
    """Solve ``operator(x) = target``, stopping at any direction without positive curvature."""
    residual = direction = target
    solution, size, eps = 0 * target, _dot(target, target), EPS[ops.dtype(target)]
    goal = eps**1.5 * size
    for _ in range(min(200, 2 * math.prod(target.shape[1:]))):
        if none_left(size > goal):
            break
        image = operator(direction)
        curvature = _dot(direction, image)
        useful = (size > goal) & (curvature > eps**0.5 * _dot(direction, direction))
        length = useful * size / safe_divisor(curvature * useful)
        solution, residual = solution + length * direction, residual - length * image
        size, previous = _dot(residual, residual) * useful, size
        direction = residual + size / safe_divisor(previous) * direction
    return solution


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


def _dot(a: Array, b: Array) -> Array:
    return ops.sum(a * b, (1, 2))
