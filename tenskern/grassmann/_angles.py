"""Principal angles between paired subspaces."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ArrayLike, identity, ops
from tenskern._engine import EPS, Call, Policy, entry_point, formula, map_broadcast, route, validate
from tenskern._linalg import gram, polish, root, safe_divisor, singular_values
from tenskern._plans import contract_chunk
from tenskern.grassmann._bases import check_pair
from tenskern.grassmann._cuda import cuda_sines_and_cosines
from tenskern.grassmann._one_pair import angles_of_one_pair, is_one_small_pair

OfAngles: TypeAlias = Callable[[Array, Array], Array]  # (sines, cosines) -> one value a pair


@entry_point(item_axes={"X": 2, "Y": 2})
def principal_angles(X: ArrayLike, Y: ArrayLike) -> Array:
    r"""The principal angles between two subspaces, ascending, in radians.

    .. math:: \cos \theta = \operatorname{svd}(X^\top Y), \qquad
        \sin \theta = \operatorname{svd}(Y - X X^\top Y)

    Both are used, so every angle from 0 to pi/2 is right to a few roundings; ``arccos`` alone
    loses those below 1e-8. An angle of 0 or pi/2 is a cusp, where the gradient is 0.

    Parameters
    ----------
    X, Y : (..., d, p) and (..., d, q)
        Orthonormal bases. The leading axes broadcast.

    Returns
    -------
    (..., min(p, q))

    See Also
    --------
    distance : The metrics built on the angles.

    Examples
    --------
    >>> principal_angles([[1], [0]], [[1], [1e-12]])
    array([1.e-12])
    """
    call, (X, Y) = validate(X=X, Y=Y, spectral=True)
    return paired_angles(call, X, Y)


@route(is_one_small_pair)
def of_one_pair(call: Call, X: Array, Y: Array) -> Array:
    found = angles_of_one_pair(X, Y)
    return NotImplemented if found is None else np.array(sorted(map(math.atan2, *found)))


@formula(of_one_pair)
def paired_angles(call: Call, X: Array, Y: Array) -> Array:
    """The angles between bases behind any batch axes, whose values are yet to be checked."""
    check_pair(call, X, Y)

    def compute(left: Array, right: Array) -> Array:
        return tl.sort(ops.xp.arctan2(*sines_and_cosines(call, left, right)), axis=1)

    shape = (min(X.shape[-1], Y.shape[-1]),)
    return map_broadcast(call, compute, shape, paired_cost(X, Y), X=(X, 2), Y=(Y, 2))


def paired_cost(left: Array, right: Array) -> int:
    """The numbers that one pair of bases takes to compare."""
    rank = max(left.shape[-1], right.shape[-1])
    return 8 * left.shape[-2] * rank + 16 * rank**2


def cusp(call: Call, count: int = 1) -> float:
    """The norm of `count` angles below which two subspaces differ by rounding alone."""
    spread = math.sqrt(count)
    if call.eps > EPS["float32"]:  # rounding to half precision moves a column by eps / 2 at most
        return call.eps / 2 * spread
    return call.eps * (16 * spread if call.dtype == call.work else max(4, spread))


def project(left: Array, right: Array) -> tuple[Array, Array]:
    """The coordinates of the smaller basis of each pair in the larger, and what is left over."""
    if left.shape[2] < right.shape[2]:
        left, right = right, left
    left, right = polish(left), polish(right)
    cross = contract_chunk("ndp,ndq->npq", left, right)
    return cross, right - left @ cross


def _are_few(policy: Policy, call: Call, left: Array, right: Array) -> bool:
    return policy.backend == "numpy" and len(left) <= 4 and left.size <= 2**14


@route(_are_few)
def by_lapack(call: Call, left: Array, right: Array) -> tuple[Array, Array]:
    cross, residual = project(left, right)
    if not math.isfinite(cross.sum()):
        return NotImplemented
    return np.linalg.svdvals(residual)[:, ::-1], np.linalg.svdvals(cross)


@formula(cuda_sines_and_cosines, by_lapack)
def sines_and_cosines(call: Call, left: Array, right: Array) -> tuple[Array, Array]:
    """The sines and cosines of the principal angles, ascending, between two chunks of bases."""
    cross, residual = project(left, right)
    sines = tl.flip(singular_values(call, residual, cusp(call)), axis=1)
    return sines, singular_values(call, cross, 0.0)


def squared_chord(left: Array, right: Array) -> Array:
    """``sum sin^2`` for two chunks of bases."""
    return tl.sum(project(left, right)[1] ** 2, axis=(1, 2))


def unit_columns(bases: Array) -> tuple[Array, Array]:
    """Columns of length 1 or 0, and their former lengths as (..., 1, p)."""
    lengths = root(ops.sum(bases * bases, -2))
    return bases / safe_divisor(lengths), lengths


def half_norms(bases: Array) -> Array:
    """``|A'A|_F^2 / 2``. With it, ``|A A' - B B'|^2 / 2`` is the two halves less ``|A'B|^2``."""
    return 0.5 * tl.sum(gram(bases.swapaxes(-1, -2)) ** 2, axis=(-2, -1))


def weighted_chord(left: Array, right: Array) -> Array:
    """``|A A' - B B'|_F^2 / 2``, summed over its blocks within and across the span of A."""
    (a, a_lengths), (b, b_lengths) = unit_columns(left), unit_columns(right)
    a, b = polish(a), polish(b) * b_lengths
    cross = a.swapaxes(1, 2) @ b
    outside = gram((b - a @ cross).swapaxes(1, 2))
    within = a_lengths**2 * identity(a, a.shape[2]) - gram(cross)
    across = outside * gram(cross.swapaxes(1, 2))
    return tl.sum(0.5 * within**2 + across + 0.5 * outside**2, axis=(1, 2))
