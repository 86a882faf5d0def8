# mypy: ignore-errors
"""Entrywise functions that take array operations several passes."""

import numpy as np

from tenskern.backend._compiled._lanes import (
    LANES,
    address,
    copysign,
    load,
    pointer,
    scalars,
    store,
    where,
)
from tenskern.backend._compiled._launch import kernel, launch, step
from tenskern.backend._compiled._math import LN2, nearest, small_exp, split_log, two_to


def floored_power(x, exponent, floor):
    floor = np.asarray(floor)
    by_row = x.ndim == 2 and floor.shape == (len(x), 1)
    if exponent > 1 or not x.size or not (by_row or floor.ndim == 0):
        return NotImplemented
    rows = x if x.ndim > 1 and x.shape[-1] >= LANES or by_row else x.reshape(1, -1)
    result, floors = np.empty(rows.shape), np.broadcast_to(floor, (len(rows), 1))
    launch(_power, [rows, floors], [result], float(exponent), scratch=1, work=40 * rows[0].size)
    return result.reshape(x.shape)


@step
def _powers(x, high, low, floor):
    """The exponent is ``high + low``, with `high` so short that its whole multiples are exact."""
    size = abs(x)
    n, fraction = split_log(size)
    rest = low * n + (high + low) * (1 / LN2) * fraction
    whole = nearest(high * n + rest)
    half = nearest(0.5 * whole)  # two factors reach subnormal numbers too
    value = small_exp(((high * n - whole) + rest) * LN2) * two_to(half) * two_to(whole - half)
    return where(size <= floor, 0.0, copysign(value, x) + 0 * x)  # NaN stays NaN


@kernel
def _power(rows, floors, results, exponent, memory):
    size, last = rows.shape[1], pointer(memory)
    high = np.floor(exponent * 2.0**30) / 2.0**30
    low, body = exponent - high, size - size % LANES
    for item in range(len(rows)):
        source, target = address(rows) + item * size, address(results) + item * size
        floor = floors[item, 0]
        for i in range(0, body, LANES):
            store(target + i, _powers(load(source + i), high, low, floor))
        for i in range(body, size):
            scalars(last)[i - body] = source[i]
        last[0] = _powers(last[0], high, low, floor)
        for i in range(body, size):
            target[i] = scalars(last)[i - body]
