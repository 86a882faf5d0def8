# mypy: ignore-errors
"""The exponential and the logarithm of lanes values, good to about one unit in the last place."""

import math

from tenskern._simd._lanes import (
    bits_and,
    bits_left,
    bits_or,
    bits_plus,
    bits_right,
    bits_xor,
    maximum,
    where,
)
from tenskern._simd._launch import step

LN2 = math.log(2)
_LN2_HIGH = 0.6931471803691238  # its 32 leading bits, so that whole multiples are exact
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the last bits
_EXP = tuple(1 / math.factorial(k) for k in range(2, 14))  # (exp(x) - 1 - x) / x^2
_ATANH = tuple(2 / k for k in range(3, 22, 2))  # (2 atanh(t) - 2 t) / t^3, in t^2
EXPONENT_BITS = 2047 << 52
_FRACTION, _BITS_OF_ONE, _BITS_OF_2_52 = 2**52 - 1, 1023 << 52, (1023 + 52) << 52


@step
def nearest(x):
    """The nearest integers."""
    return (x + _ROUNDER) - _ROUNDER


@step
def two_to(n):
    """2^n for integers from -1022 to 1023, and 0 for -1023."""
    return bits_left(n + (_ROUNDER + 1023), 52)


@step
def inverse_root_scale(x):
    """A power of two g with ``1 <= g^2 x < 4``, for normal x > 0."""
    halved = bits_right(bits_plus(bits_xor(x, EXPONENT_BITS), _BITS_OF_ONE), 1)
    return bits_and(halved, EXPONENT_BITS)


@step
def small_exp(x):
    """exp(x) for ``|x| <= log(2) / 2``."""
    c, x2 = _EXP, x * x
    x4 = x2 * x2  # Estrin's scheme: a processor overlaps its short chains of products
    low = (c[0] + c[1] * x) + (c[2] + c[3] * x) * x2
    middle = (c[4] + c[5] * x) + (c[6] + c[7] * x) * x2
    high = (c[8] + c[9] * x) + (c[10] + c[11] * x) * x2
    return 1 + (x + x2 * (low + x4 * (middle + x4 * high)))


@step
def exp(x):
    """exp(x) for x < 709; results under about 1e-308 are zero."""
    x = maximum(-709.0, x)
    n = nearest(x * (1 / LN2))
    return small_exp((x - n * _LN2_HIGH) - n * _LN2_LOW) * two_to(n)


@step
def split_log(x):
    """(n, f) with ``log(x) = n log(2) + f`` and ``|f| <= log(2) / 2``, for finite x > 0."""
    tiny = x < 2.0**-1000
    x = where(tiny, x * 2.0**64, x)
    n = bits_or(bits_right(x, 52), _BITS_OF_2_52) - where(tiny, 2.0**52 + 1087, 2.0**52 + 1023)
    m = bits_or(bits_and(x, _FRACTION), _BITS_OF_ONE)
    high = m > math.sqrt(2)
    m = where(high, 0.5 * m, m)
    t = (m - 1) / (m + 1)
    c, s = _ATANH, t * t
    s2 = s * s
    low = (c[0] + c[1] * s) + (c[2] + c[3] * s) * s2
    middle = (c[4] + c[5] * s) + (c[6] + c[7] * s) * s2
    total = low + (s2 * s2) * (middle + (s2 * s2) * (c[8] + c[9] * s))
    return where(high, n + 1, n), (t + t) + (t * s) * total
