"""Sums over the principal angles, such as ``sum t^2``, whose derivatives hold where they repeat.

Single angles have no second derivative where two meet, nor a first one at 0. Their sums do, as
smooth functions of the eigenvalues of ``C'C``, the squared cosines, for ``C = X'Y``.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import tensorly as tl

from tenskern._arrays import Array, identity, ops, with_value
from tenskern._engine import Call
from tenskern._linalg import eigenvalues, gram, principal_axes, root, tie_terms, unit_scaled
from tenskern.grassmann._angles import OfAngles, project, sines_and_cosines

_SMALL = 1e-3  # a squared sine under which a series stands in for the arc


@dataclass(frozen=True)
class AngleSum:
    """``sum f(cos^2 t)``, as a function of (n, q) sines and cosines.

    `term` gives f, and `curvature` gives ``cos^4 t f''``, from squared sines and squared cosines.
    """

    term: Callable[[Array, Array], Array]
    curvature: Callable[[Array, Array], Array]

    def __call__(self, sines: Array, cosines: Array) -> Array:
        return self.term(sines * sines, cosines * cosines).sum(1)

    def of_spectrum(self, products: Array, values: Array, vectors: Array, sines: Array) -> Array:
        """The sum as a function of ``C'C``, from its decomposition and the squared `sines`."""
        cosines = eigenvalues(products, values, vectors)
        total = tl.sum(self.term(with_value(-cosines, sines), cosines), axis=1)
        return total + tie_terms(products, values, vectors, self.curvature(sines, values))


def paired_measure(call: Call, measure: OfAngles, left: Array, right: Array) -> Array:
    """A `measure` of the angles between two chunks of bases."""
    if not (isinstance(measure, AngleSum) and ops.tracks(left, right)):
        return measure(*sines_and_cosines(call, left, right))
    cross, residual = project(left, right)
    # These axes cannot tell small angles apart, but a sum of those does not depend on its axes.
    axes = principal_axes(call, unit_scaled(cross.swapaxes(1, 2), 2)[0], cross.shape[2])[0]
    inside, outside = (gram((x @ axes).swapaxes(1, 2)) for x in (cross, residual))
    cosines, sines = (ops.detach(ops.diagonal(x)) for x in (inside, outside))
    # The two matrices add up to the identity, and each changes more exactly where it is small.
    wide = cosines < sines
    products = tl.where(wide[:, :, None] & wide[:, None, :], inside, -outside)
    eye = ops.broadcast_to(identity(products, products.shape[1]), products.shape)
    return measure.of_spectrum(products, cosines, eye, sines)


def _squared_arc(sines: Array, cosines: Array) -> Array:
    if not ops.tracks(sines):
        xp = ops.xp
        return xp.arctan2(xp.sqrt(sines), xp.sqrt(cosines)) ** 2
    series = sines * (
        1 + sines * (1 / 3 + sines * (8 / 45 + sines * (4 / 35 + sines * 128 / 1575)))
    )
    small = sines < _SMALL
    arc = ops.xp.arctan2(tl.sqrt(tl.where(small, 1.0, sines)), root(cosines))
    return tl.where(small, series, arc**2)


def _arc_curvature(sines: Array, cosines: Array) -> Array:
    small = sines < _SMALL
    sine, cosine = tl.sqrt(tl.where(small, 1.0, sines)), tl.sqrt(cosines)
    exact = cosine * (sine * cosine - ops.xp.arctan2(sine, cosine) * (cosines - sines)) / sine**3
    return tl.where(small, cosines**2 * (2 / 3 + sines * (16 / 15 + sines * 48 / 35)), exact / 2)


def _log_secant(sines: Array, cosines: Array) -> Array:
    small, right_angle = sines < cosines, cosines <= 0
    by_sine = -ops.log1p(-tl.where(small, sines, 0.0))
    by_cosine = -tl.log(tl.where(small | right_angle, 1.0, cosines))
    return tl.where(right_angle, math.inf, by_sine + by_cosine)


# sum t^2
arcs = AngleSum(_squared_arc, _arc_curvature)
# -sum log cos^2, which is infinite where a cosine is 0
log_volume = AngleSum(_log_secant, lambda sines, cosines: 1 + 0 * cosines)
# sum (2 sin(t / 2))^2
half_chords = AngleSum(
    lambda sines, cosines: 2 * sines / (1 + root(cosines)),
    lambda sines, cosines: 0.5 * tl.sqrt(cosines),
)
