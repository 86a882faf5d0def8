"""Pivot maps: finite features whose dot products approximate a Gaussian."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ArrayLike, constant_table
from tenskern._engine import (
    Parameter,
    check_finite,
    check_parameter,
    entry_point,
    formula,
    is_fixed,
    map_broadcast,
    validate,
)
from tenskern._linalg import root
from tenskern._simd import simd_route
from tenskern._utils import check_int, check_number, check_positive

COORDINATES = (-1.0, 1.0)
TIME = (0.0, 1.0)


@entry_point(native=True)
def pivot_map(
    x: ArrayLike,
    *,
    n_pivots: int = 5,
    bandwidth: Parameter = 0.6,
    pivot_range: tuple[float, float] = COORDINATES,
) -> Array:
    r"""The pivot map: features of a number whose dot products approximate a Gaussian kernel.

    .. math:: \phi(u)_k = \sqrt{h \sqrt{2 / \pi} / s} \, \exp(-(u - \zeta_k)^2 / s^2)

    The pivots :math:`\zeta_k` lie :math:`h` apart. As they become dense and reach well beyond u and
    v, :math:`\phi(u) \cdot \phi(v)` tends to :math:`\exp(-(u - v)^2 / 2 s^2)`.

    Parameters
    ----------
    x : (...)
        The numbers :math:`u`.
    n_pivots : int
        The number of pivots.
    bandwidth : float or differentiable 0-d array
        :math:`s`.
    pivot_range : (float, float)
        The first and the last pivot.

    Returns
    -------
    (..., n_pivots)

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 2-3.

    Examples
    --------
    >>> u, v = pivot_map([0.0, 0.6], n_pivots=30, pivot_range=(-3, 3))
    >>> print((u @ v).round(4))  # exp(-1/2)
    0.6065
    """
    pivots = Pivots.checked("", n_pivots, bandwidth, pivot_range)
    call, (x,) = validate(x=x)
    check_finite("x", x)
    size = pivots.count
    return map_broadcast(call, lambda chunk: pivots.features(chunk).T, (size,), 3 * size, x=(x, 0))


@dataclass(frozen=True)
class Pivots:
    """One checked set of pivots."""

    count: int
    bandwidth: Parameter
    low: float
    high: float

    @classmethod
    def checked(cls, kind: str, count: int, bandwidth: Parameter, span: Any) -> "Pivots":
        """`kind` is the word in the options' names: "time_" for n_time_pivots."""
        name = f"{kind}pivot_range"
        if np.shape(span) != (2,) or not check_number(name, span[0]) < check_number(name, span[1]):
            raise ValueError(f"{name} must be (low, high) with low < high, got {span!r}")
        return cls(
            check_int(f"n_{kind}pivots", count, least=2),
            check_parameter(f"{kind}bandwidth", bandwidth, positive=True),
            float(span[0]),
            float(span[1]),
        )

    @classmethod
    def fixed(cls, kind: str, count: int, bandwidth: Parameter, span: Any) -> "Pivots":
        """Pivots whose features are tabled on the host, so that their width cannot be learnt."""
        return cls.checked(kind, count, check_positive(f"{kind}bandwidth", bandwidth), span)

    def features(self, x: Array, weight: Parameter = 1.0) -> Array:
        """``sqrt(weight) phi`` of a loaded (..., n) array, as (..., count, n)."""
        reach = 40 * self.bandwidth  # features are exactly zero from here on; squares stay finite
        scaled = tl.clip(x, self.low - reach, self.high + reach) / self.bandwidth
        return gaussians_at(scaled, self.in_bandwidths(x), self.gain(weight))

    def in_bandwidths(self, like: Array) -> Array:
        """The pivots over the bandwidth, as (count, 1)."""
        return _places(like, self.low, self.high, self.count) / self.bandwidth

    def gain(self, weight: Parameter) -> Parameter:
        """``sqrt(weight c)``, the height of a feature."""
        spacing = (self.high - self.low) / (self.count - 1)
        square = weight * spacing * math.sqrt(2 / math.pi) / self.bandwidth
        return math.sqrt(square) if is_fixed(square) else root(square)


@simd_route()
def compiled_gaussians_at(x: Array, places: Array, gain: Parameter) -> Array:
    from tenskern.descriptors._numba import _pivots

    return _pivots.gaussians(x, places, gain)


@formula(compiled_gaussians_at)
def gaussians_at(x: Array, places: Array, gain: Parameter) -> Array:
    """``gain exp(-(x - place)^2)`` for a (..., n) array and (count, 1) places: (..., count, n)."""
    offsets = x[..., None, :] - places
    return gain * tl.exp(-(offsets * offsets))


@constant_table
def _places(low: float, high: float, count: int) -> Any:
    return np.linspace(low, high, count)[:, None]
