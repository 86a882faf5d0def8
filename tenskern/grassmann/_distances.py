"""The nine distances between subspaces, paired and pairwise."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ArrayLike, ops
from tenskern._engine import (
    Call,
    TileFunction,
    entry_point,
    formula,
    map_broadcast,
    route,
    validate,
)
from tenskern._linalg import root
from tenskern._utils import check_choice
from tenskern.grassmann._angle_sums import arcs, half_chords, log_volume, paired_measure
from tenskern.grassmann._angles import OfAngles, cusp, paired_cost, squared_chord
from tenskern.grassmann._bases import check_pair
from tenskern.grassmann._basis_pair import validate_pair
from tenskern.grassmann._one_pair import angles_of_one_pair, is_one_small_pair
from tenskern.grassmann._pairs import angle_measures, log_volumes, squared_chords


@dataclass(frozen=True)
class _Metric:
    """A measure of the angles (None is ``sum sin^2``), and the distance that it makes."""

    measure: OfAngles | None
    finish: Callable[[Array, float], Array] = root


def _fubini_study(volume: Array, floor: float) -> Array:
    sine, cosine = root(-ops.expm1(-volume), floor), tl.exp(-0.5 * volume)
    if ops.tracks(volume):  # at the cusp the cosine has no derivative either
        cosine = tl.where(sine > floor, cosine, ops.detach(cosine))
    return ops.xp.arctan2(sine, cosine)


_METRICS = {
    "geodesic": _Metric(arcs),
    "projection": _Metric(None),
    "binet-cauchy": _Metric(log_volume, lambda x, floor: root(-ops.expm1(-x), floor)),
    "plucker": _Metric(log_volume, lambda x, floor: root(-2 * ops.expm1(-0.5 * x), floor)),
    "asimov": _Metric(lambda sines, cosines: arcs(sines[:, -1:], cosines[:, -1:])),
    "fubini-study": _Metric(log_volume, _fubini_study),
    "martin": _Metric(log_volume),
    "procrustes": _Metric(half_chords),
    "spectral": _Metric(lambda sines, cosines: half_chords(sines[:, -1:], cosines[:, -1:])),
}


@entry_point(overflow="none", item_axes={"X": 2, "Y": 2})
def distance(X: ArrayLike, Y: ArrayLike, *, metric: str = "geodesic") -> Array:
    r"""The distance between each subspace of `X` and its partner in `Y`.

    With :math:`\theta` the `principal_angles` and :math:`b = \prod_i \cos \theta_i`:

    .. math::
        \begin{array}{ll|ll}
        \text{geodesic} & \|\theta\| & \text{binet-cauchy} & \sqrt{1 - b^2} \\
        \text{projection} & \|\sin \theta\| & \text{plucker} & \sqrt{2 - 2 b} \\
        \text{procrustes} & 2 \|\sin(\theta / 2)\| & \text{fubini-study} & \arccos b \\
        \text{asimov} & \max \theta & \text{martin} & \sqrt{-\log b^2} \\
        \text{spectral} & 2 \sin(\max \theta / 2)
        \end{array}

    All keep small angles, and have gradient 0 between equal subspaces. Martin's is infinite
    where an angle is pi/2, or about 9 if rounding leaves its cosine above zero. A subspace is at
    distance 0 from any that contains it.

    Parameters
    ----------
    X, Y : (..., d, p) and (..., d, q)
        Orthonormal bases. The leading axes broadcast.
    metric : str
        One of the nine names above.

    Returns
    -------
    (...)

    See Also
    --------
    pairwise_distances : Between all pairs.

    Examples
    --------
    >>> float(distance([[1], [0]], [[0.8], [0.6]], metric="projection").round(6))
    0.6
    """
    chosen = _METRICS[check_choice("metric", metric, _METRICS)]
    call, (X, Y) = validate(X=X, Y=Y, spectral=True)
    return paired_distances(call, X, Y, chosen)


@route(is_one_small_pair)
def of_one_pair(call: Call, X: Array, Y: Array, chosen: _Metric) -> Array:
    if (found := angles_of_one_pair(X, Y)) is None:
        return NotImplemented
    if chosen.measure is None:
        return np.array(math.hypot(*found[0]))
    if chosen.measure is arcs:
        return np.array(math.hypot(*map(math.atan2, *found)))
    return chosen.finish(chosen.measure(*np.array(found)[:, None]), 0.0).reshape(())


@formula(of_one_pair)
def paired_distances(call: Call, X: Array, Y: Array, chosen: _Metric) -> Array:
    """The distances between bases behind any batch axes, whose values are yet to be checked."""
    check_pair(call, X, Y)
    floor = cusp(call, min(X.shape[-1], Y.shape[-1]))

    def compute(left: Array, right: Array) -> Array:
        if chosen.measure is None:
            return chosen.finish(squared_chord(left, right), floor)
        return chosen.finish(paired_measure(call, chosen.measure, left, right), floor)

    return map_broadcast(call, compute, (), paired_cost(X, Y), X=(X, 2), Y=(Y, 2))


@entry_point(overflow="none")
def pairwise_distances(
    X: ArrayLike, Y: ArrayLike = None, *, metric: str = "geodesic", progress: bool = False
) -> Array:
    """The matrix of distances :math:`D_{ij} = d(X_i, Y_j)` between two collections of subspaces.

    Tiles of pairs come from one matrix product, and the few pairs whose angles that cannot
    resolve are measured again. Without `Y` the matrix is exactly symmetric, with a zero diagonal.

    Parameters
    ----------
    X, Y : (..., n, d, p) and (..., m, d, q)
        Orthonormal bases; `Y` is `X` by default. The leading axes broadcast.
    metric : str
        "geodesic", "projection", "procrustes", "asimov", "spectral", "binet-cauchy", "plucker",
        "fubini-study" or "martin".
    progress : bool
        Show a progress bar.

    Returns
    -------
    (..., n, m)

    See Also
    --------
    distance : The formula of each metric.

    Examples
    --------
    >>> pairwise_distances([[[1], [0]], [[1], [5e-9]]])
    array([[0.e+00, 5.e-09],
           [5.e-09, 0.e+00]])
    """
    chosen = _METRICS[check_choice("metric", metric, _METRICS)]
    pair = validate_pair(X, Y, spectral=chosen.measure is not None)
    if chosen.measure is None:
        source = squared_chords(pair, exact=True, weighted=False)
    elif chosen.measure is log_volume:
        source = log_volumes(pair, exact=True)
    else:
        source = angle_measures(pair, chosen.measure)
    floor = cusp(pair.call, min(pair.ranks))
    return pair.matrix(TileFunction.mapping(lambda x: chosen.finish(x, floor), source), progress)
