# mypy: ignore-errors
"""SCK+'s moments of features joined with time."""

import math

import numpy as np

from tenskern._plans._numba._moments import timed_moments
from tenskern._simd._internal import suits_simplices


def joined_moment(features, time_side, *clock):
    joints, count, side, frames = features.shape
    work = math.comb(side + time_side + 2, 3) * frames
    if not suits_simplices(joints * count, side + time_side, len(clock) - 1, work):
        return NotImplemented
    columns, owners = features.reshape(-1, side, frames), np.tile(np.arange(count), joints)
    result = timed_moments(columns, owners, np.concatenate(clock[:3], axis=2), time_side)
    result.reshape(joints, count, -1)[:, :, -clock[3].shape[1] :] = clock[3]
    return result
