"""Checks of the options that are not arrays."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np


def check_int(name: str, value: object, *, least: int = 1) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def check_number(
    name: str, value: object, *, least: float = -math.inf, most: float = math.inf
) -> float:
    """`value` as a Python float, which never promotes an array, if it is finite and in range."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value}")
    if not least <= float(value) <= most:
        bounds = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise ValueError(f"{name} must be {bounds}, got {value}")
    return float(value)


def check_positive(name: str, value: object) -> float:
    """`value` as a Python float, if it is finite and above zero."""
    checked = check_number(name, value)
    if checked <= 0:
        raise ValueError(f"{name} must be positive, got {value}")
    return checked


def check_choice(name: str, value: object, allowed: Collection[str]) -> str:
    """`value`, if it is one of the `allowed` words."""
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}")
    return value


def check_flag(name: str, value: object) -> bool:
    """`value`, if it is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)
