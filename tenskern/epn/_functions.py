"""The scalar functions that flatten a spectrum. All are odd: they keep signs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import LARGEST, accelerated, bounded, check_finite, map_batch, validate
from tenskern._utils import check_number, check_positive


@dataclass(frozen=True)
class Curve:
    """A function of magnitudes and one parameter, with its derivative."""

    value: Callable[[Array, float], Array]
    slope: Callable[[Array, float], Array]

    def values(self, x: Array, parameter: float, floor: Any = 0.0) -> Array:
        """The odd extension at `x`, zero where ``|x| <= floor``; no gradient."""
        x = ops.detach(x)
        if self is POWER:
            return floored_power(x, parameter, floor)
        return _odd(self, x, parameter, floor)

    def slopes(self, x: Array, parameter: float, floor: Any = 0.0) -> Array:
        """The derivative of `values`. It is zero within the floor, unless it is bounded there."""
        size = tl.abs(ops.detach(x))
        if self is not POWER or parameter >= 1:
            return self.slope(size, parameter)
        kept = size > floor
        slopes = self.slope(tl.where(kept, size, 1.0), parameter)
        return tl.clip(slopes, None, LARGEST[ops.dtype(x)]) * kept

    def __call__(self, x: Array, parameter: float, floor: Any = 0.0) -> Array:
        """`values`, differentiable."""
        result = self.values(x, parameter, floor)
        if not ops.tracks(x):
            return result
        return ops.custom_gradient(result, [x], _chain, self.slopes(x, parameter, floor))


def _odd(curve: Curve, x: Array, parameter: float, floor: Any) -> Array:
    size = tl.abs(x)
    return ops.copysign(curve.value(size, parameter), x) * (size > floor)


@accelerated("_entrywise")
def floored_power(x: Array, exponent: float, floor: Any) -> Array:
    return _odd(POWER, x, exponent, floor)


def _chain(gradient: Array, slopes: Array) -> list[Array]:
    return [bounded(gradient * slopes)]


def _maxexp(size: Array, eta: float) -> Array:
    inside = size < 1
    return tl.where(inside, -ops.expm1(eta * ops.log1p(-size * inside)), 1.0)


def _maxexp_slope(size: Array, eta: float) -> Array:
    return eta * tl.clip(1 - size, 0.0) ** (eta - 1) * (size < 1)


POWER = Curve(lambda size, g: size**g, lambda size, g: g * size ** (g - 1))
MAXEXP = Curve(_maxexp, _maxexp_slope)
SIGME = Curve(
    lambda size, eta: tl.tanh(0.5 * eta * size),
    lambda size, eta: 0.5 * eta * (1 - tl.tanh(0.5 * eta * size) ** 2),
)
ASINHE = Curve(
    lambda size, g: tl.arcsinh(g * size), lambda size, g: g / tl.sqrt(1 + (g * size) ** 2)
)


def signed_power(x: Any, gamma: float) -> Array:
    """``sign(x) |x|^gamma``, entry by entry. For gamma < 1 the gradient at 0 is taken as 0.

    Returns
    -------
    An array of the shape of `x`.

    Examples
    --------
    >>> signed_power([-4, 0, 9], 0.5)
    array([-2.,  0.,  3.])
    """
    return _entrywise(POWER, x, check_positive("gamma", gamma))


def maxexp(x: Any, eta: float) -> Array:
    """MaxExp, ``sign(x) (1 - (1 - |x|)^eta)`` for eta >= 1, with ``|x|`` clipped at 1.

    Returns
    -------
    An array of the shape of `x`.

    Examples
    --------
    >>> maxexp([0.5, -2], 2)
    array([ 0.75, -1.  ])
    """
    return _entrywise(MAXEXP, x, check_number("eta", eta, least=1))


def sigme(x: Any, eta: float) -> Array:
    """SigmE, ``tanh(eta x / 2)``, entry by entry.

    Returns
    -------
    An array of the shape of `x`.

    Examples
    --------
    >>> sigme([0, 1], 2).round(4)
    array([0.    , 0.7616])
    """
    return _entrywise(SIGME, x, check_positive("eta", eta))


def asinhe(x: Any, gamma: float) -> Array:
    """AsinhE, ``asinh(gamma x)``, entry by entry.

    Returns
    -------
    An array of the shape of `x`.

    Examples
    --------
    >>> asinhe([0, 1], 2).round(4)
    array([0.    , 1.4436])
    """
    return _entrywise(ASINHE, x, check_positive("gamma", gamma))


def _entrywise(curve: Curve, x: Any, parameter: float) -> Array:
    call, (x,) = validate(x=x, spectral=True)
    check_finite("x", x)
    shape = tuple(x.shape)

    def compute(chunk: Array) -> Array:
        return curve(chunk, parameter)

    return map_batch(call, compute, [x], shape, [()], 6)[0]
