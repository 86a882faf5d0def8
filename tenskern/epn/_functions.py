"""The scalar functions that flatten a spectrum. All are odd: they keep signs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, ArrayLike, ops, with_value
from tenskern._engine import (
    Parameter,
    check_finite,
    check_parameter,
    entry_point,
    map_broadcast,
    validate,
)
from tenskern._linalg import floored_power, power_slopes, signs


@dataclass(frozen=True)
class Curve:
    """An odd function ``value(x, parameter, floor)``, zero within the floor, and its slope."""

    value: Callable[[Array, Parameter, Any], Array]
    slope: Callable[[Array, Parameter], Array]

    @classmethod
    def smooth(cls, value: Callable[..., Array], slope: Callable[..., Array]) -> "Curve":
        """From functions of magnitudes. The slope is bounded, and so holds within the floor too."""

        def odd(x: Array, parameter: Parameter, floor: Array) -> Array:
            sign = signs(x)
            result = sign * value(sign * x, parameter)
            return with_value(result, result * (sign * x > floor))

        return cls(odd, lambda x, parameter: slope(tl.abs(x), parameter))


def _maxexp(size: Array, eta: Parameter) -> Array:
    inside = size < 1
    return tl.where(inside, -ops.expm1(eta * ops.log1p(-size * inside)), 1.0)


POWER = Curve(floored_power, power_slopes)
MAXEXP = Curve.smooth(
    _maxexp, lambda size, eta: eta * tl.clip(1 - size, 0.0) ** (eta - 1) * (size < 1)
)
SIGME = Curve.smooth(
    lambda size, eta: tl.tanh(0.5 * eta * size),
    lambda size, eta: 0.5 * eta * (1 - tl.tanh(0.5 * eta * size) ** 2),
)
ASINHE = Curve.smooth(
    lambda size, g: tl.arcsinh(g * size), lambda size, g: g / tl.sqrt(1 + (g * size) ** 2)
)


@entry_point(overflow="any", native=True)
def signed_power(x: ArrayLike, gamma: Parameter) -> Array:
    r"""The signed power :math:`\operatorname{sign}(x) |x|^\gamma`, entry by entry.

    Parameters
    ----------
    x : array
        Of any shape, which the result keeps.
    gamma : float or differentiable 0-d array
        :math:`\gamma > 0`. Below 1, the gradient at x = 0 is taken as 0.

    See Also
    --------
    tepn, sepn : Apply it to a spectrum.

    Examples
    --------
    >>> signed_power([-4, 0, 9], 0.5)
    array([-2.,  0.,  3.])
    """
    return _entrywise(POWER, x, check_parameter("gamma", gamma, positive=True))


@entry_point(native=True)
def maxexp(x: ArrayLike, eta: Parameter) -> Array:
    r"""MaxExp, :math:`\operatorname{sign}(x) (1 - (1 - |x|)^\eta)`, entry by entry.

    Parameters
    ----------
    x : array
        Of any shape, which the result keeps. Magnitudes are clipped at 1.
    eta : float or differentiable 0-d array
        :math:`\eta \ge 1`.

    See Also
    --------
    tepn, matrix_maxexp : Apply it to a spectrum.

    Examples
    --------
    >>> maxexp([0.5, -2], 2)
    array([ 0.75, -1.  ])
    """
    return _entrywise(MAXEXP, x, check_parameter("eta", eta, least=1))


@entry_point(native=True)
def sigme(x: ArrayLike, eta: Parameter) -> Array:
    r"""SigmE, the sigmoid :math:`\tanh(\eta x / 2)`, entry by entry.

    Parameters
    ----------
    x : array
        Of any shape, which the result keeps.
    eta : float or differentiable 0-d array
        :math:`\eta > 0`.

    See Also
    --------
    tepn, sepn : Apply it to a spectrum.

    Examples
    --------
    >>> sigme([0, 1], 2).round(4)
    array([0.    , 0.7616])
    """
    return _entrywise(SIGME, x, check_parameter("eta", eta, positive=True))


@entry_point(overflow="any", native=True)
def asinhe(x: ArrayLike, gamma: Parameter) -> Array:
    r"""AsinhE, :math:`\operatorname{asinh}(\gamma x)`, entry by entry.

    Parameters
    ----------
    x : array
        Of any shape, which the result keeps.
    gamma : float or differentiable 0-d array
        :math:`\gamma > 0`.

    See Also
    --------
    tepn, sepn : Apply it to a spectrum.

    Examples
    --------
    >>> asinhe([0, 1], 2).round(4)
    array([0.    , 1.4436])
    """
    return _entrywise(ASINHE, x, check_parameter("gamma", gamma, positive=True))


def _entrywise(curve: Curve, x: ArrayLike, parameter: Parameter) -> Array:
    call, (x,) = validate(x=x, spectral=True)
    check_finite("x", x)
    return map_broadcast(call, lambda chunk: curve.value(chunk, parameter, 0.0), (), 6, x=(x, 0))
