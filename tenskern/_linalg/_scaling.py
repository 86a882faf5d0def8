"""Scales, which keep the intermediate results of a formula within range."""

import math

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import LARGEST, Parameter

_FEW_NUMBERS = 2**12  # on fewer, a call of NumPy costs more than a copy


def max_abs(x: Array, axes: int) -> Array:
    """Each item's largest magnitude over its last `axes` axes, which are kept; no gradient."""
    if type(x) is np.ndarray and x.size < _FEW_NUMBERS:
        return np.abs(x).max(tuple(range(-axes, 0)), keepdims=True)
    x = ops.detach(x)
    lead = tuple(x.shape[: x.ndim - axes])
    flat = x.reshape(*lead, math.prod(x.shape[x.ndim - axes :]))
    return ops.maximum(ops.max(flat, -1), -ops.min(flat, -1)).reshape(lead + (1,) * axes)


def unit_scaled(x: Array, axes: int) -> tuple[Array, Array]:
    """`x` with each item's largest magnitude brought to 1, and the constant that divided it."""
    scale = safe_divisor(max_abs(x, axes))
    return x / scale, scale


def safe_divisor(x: Array) -> Array:
    """`x` with ones for its zeros."""
    return x + (x == 0)


def bounded(gradient: Array) -> Array:
    """`gradient`, clipped far enough below overflow for the products still to come."""
    limit = 1e-6 * LARGEST[ops.dtype(gradient)]
    return tl.clip(gradient, -limit, limit)


def times_power(x: Array, scale: Array, exponent: Parameter) -> Array:
    """``x * scale**exponent`` for a positive `scale`; where that overflows, zeros stay zero."""
    with np.errstate(over="ignore"):
        half = tl.clip(scale ** (exponent / 2), None, LARGEST[ops.dtype(x)])
    return x * half * half
