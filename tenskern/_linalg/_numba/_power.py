# mypy: ignore-errors
"""Signed powers, entry by entry."""

import numpy as np

from tenskern._simd._internal import (
    LANES,
    LN2,
    address,
    copysign,
    kernel,
    launch,
    nearest,
    pointer,
    scalars,
    small_exp,
    splat,
    split_log,
    step,
    two_to,
    where,
)

_RUN = 32
POWER_ROOM = 2 * _RUN


def floored_power(x, exponent, floor):
    floor = np.asarray(floor)
    by_row = x.ndim == 2 and floor.shape == (len(x), 1)
    if not 0 < exponent <= 1 or not x.size or not (by_row or floor.ndim == 0):
        return NotImplemented
    rows = x if by_row else x.reshape(1, -1)
    result, floors = np.empty(rows.shape), np.broadcast_to(floor, (len(rows), 1))
    work = 40 * rows[0].size
    launch(_power, [rows, floors], [result], float(exponent), scratch=3 * _RUN, work=work)
    return result.reshape(x.shape)


@kernel
def _power(rows, floors, results, exponent, memory):
    size, x = rows.shape[1], pointer(memory)
    for item in range(len(rows)):
        for start in range(0, size, _RUN * LANES):
            run, source = min(_RUN * LANES, size - start), address(rows) + (item * size + start)
            for i in range(run):
                scalars(x)[i] = source[i]
            raise_to(x, -(-run // LANES), exponent, splat(floors[item, 0]), x + _RUN)
            target = address(results) + (item * size + start)
            for i in range(run):
                target[i] = scalars(x)[i]


@step
def raise_to(values, count, exponent, floor, memory):
    """Signed powers in place, zero up to `floor`, for an exponent in (0, 1].

    They take two short passes, since one long chain of products would leave the processor idle.
    """
    wholes, rests = memory, memory + _RUN
    high = np.floor(exponent * 2.0**30) / 2.0**30  # so short that its whole multiples are exact
    low = exponent - high
    for start in range(0, count, _RUN):
        x, run = values + start, min(_RUN, count - start)
        for i in range(run):
            n, fraction = split_log(abs(x[i]))
            rest = low * n + (exponent / LN2) * fraction
            whole = nearest(high * n + rest)
            wholes[i], rests[i] = whole, ((high * n - whole) + rest) * LN2
        for i in range(run):
            half = nearest(0.5 * wholes[i])  # two factors reach subnormal numbers too
            value = small_exp(rests[i]) * two_to(half) * two_to(wholes[i] - half)
            value = copysign(value, x[i]) + (x[i] - x[i])  # NaN stays NaN
            x[i] = where(abs(x[i]) <= floor, 0.0, value)
