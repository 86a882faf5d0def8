# mypy: ignore-errors
"""Pivot maps in one pass."""

import numpy as np

from tenskern._simd._internal import LANES, address, exp, kernel, launch, load, read_only, store


def gaussians(x, places, gain):
    *lead, length = x.shape
    if length < LANES or not x.size:
        return NotImplemented
    rows, result = x.reshape(-1, length), np.empty((x.size // length, len(places), length))
    shared = read_only(places).ravel(), float(gain)
    launch(_gaussians, [rows], [result], *shared, work=4 * result[0].size)
    return result.reshape(*lead, len(places), length)


@kernel
def _gaussians(rows, results, places, gain, memory):
    """The lanes run along a row, whose last run overlaps the one before."""
    length = rows.shape[1]
    for item in range(len(rows)):
        for start in range(0, length, LANES):
            at = min(start, length - LANES)
            x, out = load(address(rows) + (item * length + at)), item * results.shape[1] + at
            for k in range(len(places)):
                offset = x - places[k]
                store(address(results) + (out + k * length), gain * exp(-offset * offset))
