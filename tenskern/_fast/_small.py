"""Calls on one small NumPy array, where the engine's steps cost more than the arithmetic.

Each shortcut takes only float64 input that is plainly valid and far from any tie or rounding
floor. It leaves all else, and so every error, to the operator itself.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from tenskern._arrays import Array, Shape
from tenskern._engine import Call, Policy, fast_path, shortcut
from tenskern._linalg import simplices
from tenskern.algebra import hosvd, matrix_power
from tenskern.epn import pool, tepn
from tenskern.grassmann import distance, principal_angles, subspace
from tenskern.grassmann._internal import project, sines_and_cosines
from tenskern.kernels import grassmann_kernel

_NUMBERS = 2**12
_ROUNDING = 2e-15  # how far from orthonormal or symmetric input may be
_APART = 1e-4  # the least gap in a spectrum, and its least value, relative to the largest


def _is_small(x: Any, ndim: int) -> bool:
    return (
        type(x) is np.ndarray
        and x.dtype == np.float64
        and x.ndim == ndim
        and 0 < x.size <= _NUMBERS
    )


def _is_moderate(x: Array) -> bool:
    return bool(1e-40 < np.abs(x).max() < 1e40)  # NaN fails too


def _is_root(gamma: Any) -> bool:
    return type(gamma) is float and 0 < gamma < 1


@lru_cache(maxsize=64)
def _eye(size: int) -> Array:
    return np.eye(size)


def _are_orthonormal(x: Array) -> bool:
    return bool(np.abs(x).max() < 2 and np.abs(x.mT @ x - _eye(x.shape[-1])).max() <= _ROUNDING)


def _angles(X: Any, Y: Any) -> Array | None:
    if not (_is_small(X, 2) and _is_small(Y, 2) and X.shape == Y.shape):
        return None
    if not _are_orthonormal(np.array((X, Y))):
        return None
    cross = X.T @ Y
    cosines = np.linalg.svd(cross, compute_uv=False)
    if cosines[0] < 0.9:
        return np.arccos(cosines)
    return np.arctan2(np.linalg.svd(Y - X @ cross, compute_uv=False)[::-1], cosines)


@shortcut(principal_angles)
def angles_of_one_pair(X: Any = None, Y: Any = None, *more: Any, **others: Any) -> Any:
    angles = None if more or others else _angles(X, Y)
    return NotImplemented if angles is None else angles


@shortcut(distance)
def distance_of_one_pair(
    X: Any = None, Y: Any = None, *more: Any, metric: Any = "geodesic", **others: Any
) -> Any:
    known = type(metric) is str and metric in ("geodesic", "projection") and not (more or others)
    if not known or (angles := _angles(X, Y)) is None:
        return NotImplemented
    return np.array(math.hypot(*(angles if metric == "geodesic" else np.sin(angles)).tolist()))


@shortcut(grassmann_kernel)
def few_projection_kernels(X: Any = None, Y: Any = None, *more: Any, **others: Any) -> Any:
    sides = [X] if Y is None else [X, Y]
    if more or others or not all(_is_small(x, 3) and x.shape[1] == X.shape[1] for x in sides):
        return NotImplemented
    if len(X) * len(sides[-1]) > 256 or not all(map(_are_orthonormal, sides)):
        return NotImplemented
    rows = [x.mT.reshape(-1, x.shape[1]) for x in sides]
    squares = np.square(rows[0] @ rows[-1].T).reshape(len(X), X.shape[2], len(sides[-1]), -1)
    matrix = squares.sum((1, 3))
    return 0.5 * (matrix + matrix.T) if Y is None else matrix


def _signed(basis: Array) -> Array:
    """As `fix_signs`."""
    slack = 1 + 1e-6 - np.arange(len(basis))[:, None] * (1e-6 / max(len(basis) - 1, 1))
    largest = (np.abs(basis) * slack).argmax(0)
    return basis * np.sign(basis[largest, np.arange(basis.shape[1])])


def _are_apart(descending: Array, rank: int) -> bool:
    values = [*descending[: rank + 1].tolist(), 0.0][: rank + 1]
    return all(a - b > _APART * values[0] for a, b in pairwise(values))


def _axes(unfolding: Array, rank: int) -> Array | None:
    """The leading left singular vectors, if they stand apart."""
    squares, basis = np.linalg.eigh(unfolding @ unfolding.T)
    return basis[:, : -rank - 1 : -1] if _are_apart(squares[::-1], rank) else None


def _factors(x: Array, ranks: Shape) -> list[Array] | None:
    factors = [_axes(x.swapaxes(0, m).reshape(x.shape[m], -1), r) for m, r in enumerate(ranks)]
    return None if any(factor is None for factor in factors) else factors


def _multiplied(x: Array, factors: Sequence[Array]) -> Array:
    """`x` times the transpose of each factor along its mode."""
    for factor in factors:
        x = x.reshape(len(factor), -1).T @ factor
    return x.reshape([factor.shape[1] for factor in factors])


@shortcut(subspace)
def subspace_of_one_matrix(x: Any = None, rank: Any = None, *more: Any, **others: Any) -> Any:
    if more or others or not (_is_small(x, 2) and type(rank) is int and 0 < rank <= min(x.shape)):
        return NotImplemented
    if not _is_moderate(x):
        return NotImplemented
    basis, values, _ = np.linalg.svd(x, full_matrices=False)
    return _signed(basis[:, :rank]) if _are_apart(values, rank) else NotImplemented


@shortcut(hosvd)
def hosvd_of_one_tensor(x: Any = None, rank: Any = None, *more: Any, **others: Any) -> Any:
    if more or others or not (_is_small(x, max(2, getattr(x, "ndim", 0))) and max(x.shape) <= 64):
        return NotImplemented
    ranks = x.shape if rank is None else rank if type(rank) in (list, tuple) else [rank] * x.ndim
    valid = len(ranks) == x.ndim and all(
        type(r) is int and 0 < r <= n for r, n in zip(ranks, x.shape, strict=True)
    )
    if not (valid and _is_moderate(x)) or (factors := _factors(x, tuple(ranks))) is None:
        return NotImplemented
    factors = list(map(_signed, factors))
    return _multiplied(x, factors), factors


@shortcut(matrix_power)
def power_of_one_matrix(x: Any = None, exponent: Any = None, *more: Any, **others: Any) -> Any:
    one = _is_small(x, 2) or (_is_small(x, 3) and len(x) == 1)
    if more or others or not (one and type(exponent) is float and abs(exponent) <= 4):
        return NotImplemented
    if x.shape[-1] != x.shape[-2] or not (_is_moderate(x) and (x == x.mT).all()):
        return NotImplemented
    values, vectors = np.linalg.eigh(x.reshape(x.shape[-2:]))
    if not values[0] > 1e-8 * values[-1] > 0:
        return NotImplemented
    half = vectors * values ** (exponent / 2)
    return (half @ half.T).reshape(x.shape)


def _tepn(x: Array, factors: list[Array], gamma: float) -> Array | None:
    core = _multiplied(x, factors)
    sizes = np.abs(core)
    if sizes.min() < 1e-9 * sizes.max():
        return None
    return _multiplied(np.copysign(sizes**gamma, core), [factor.T for factor in factors])


def _simplex_of_tepn(x: Array, gamma: float) -> Array | None:
    basis = _axes(x.reshape(len(x), -1), len(x))
    result = None if basis is None else _tepn(x, [basis] * 3, gamma)
    return None if result is None else simplices.cut(result[None])


@shortcut(tepn)
def tepn_of_one_tensor(x: Any = None, gamma: Any = None, *more: Any, **others: Any) -> Any:
    if (
        more
        or others
        or not (_is_small(x, 3) and _is_root(gamma) and max(x.shape) <= 64 and _is_moderate(x))
    ):
        return NotImplemented
    if len(set(x.shape)) == 1:
        skew = np.abs(x - x.transpose(1, 2, 0)).max() + np.abs(x - x.mT).max()
        if skew <= _ROUNDING / 2 * (top := np.abs(x).max()):
            simplex = _simplex_of_tepn(x, gamma)
            return NotImplemented if simplex is None else simplices.expand(simplex, len(x), 3)[0]
        if skew < 1e-12 * top:
            return NotImplemented
    result = None if (factors := _factors(x, x.shape)) is None else _tepn(x, factors, gamma)
    return NotImplemented if result is None else result


@shortcut(pool)
def pool_of_one_set(features: Any = None, gamma: Any = None, *more: Any, **others: Any) -> Any:
    if (
        more
        or others
        or not (_is_small(features, 2) and _is_root(gamma) and features.shape[1] <= 16)
    ):
        return NotImplemented
    if not _is_moderate(features):
        return NotImplemented
    (count, side), columns = features.shape, np.ascontiguousarray(features.T)
    moment = (columns[:, None] * columns).reshape(-1, count) @ (features / count)
    if np.abs(moment).max() < _APART * np.abs(columns).max() ** 3:  # its terms cancel
        return NotImplemented
    simplex = _simplex_of_tepn(moment.reshape(side, side, side), gamma)
    return NotImplemented if simplex is None else simplices.weigh(simplex, side, 3)[0]


def _are_few(policy: Policy, call: Call, left: Array, right: Array) -> bool:
    return policy.backend == "numpy" and len(left) <= 4 and left.size <= 4 * _NUMBERS


@fast_path(sines_and_cosines, _are_few)
def by_lapack(call: Call, left: Array, right: Array) -> tuple[Array, Array]:
    cross, residual = project(left, right)
    if not math.isfinite(cross.sum()):
        return NotImplemented
    return np.linalg.svdvals(residual)[:, ::-1], np.linalg.svdvals(cross)
