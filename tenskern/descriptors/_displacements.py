"""DCK's tensors: sums over all pairs of frames, by pivot maps or by one Gaussian for all pivots."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import LARGEST, Call, accelerated, even_slices
from tenskern.descriptors._joint_pairs import Lags
from tenskern.descriptors._pivots import Pivots, _in_bandwidths
from tenskern.descriptors._sequences import frame_times

_LEAST_TILE = 8  # frames; smaller tiles would save little, at a quadratic cost in launches


def pair_moments(
    call: Call, tracks: Array, lengths: Any, space: Pivots, time: Pivots, lags: Lags, numbers: int
) -> Array:
    """(n, coordinates, joints, frames) to (n, pairs, coordinates * pivots, time, time).

    The pairs of frames are taken in square tiles that hold at most `numbers` numbers.
    """
    count, coordinates, joints, frames = tracks.shape
    times, shares = frame_times(lengths, tracks)
    clock = time.features(times) * (shares > 0)[:, None, :]
    by_lag = ops.constant(lags.weights(lengths, frames), tracks)
    scaled = _in_reach(call, tracks, space)
    route, x, copies = (_direct, tracks, space.count) if scaled is None else (_split, scaled, 1)

    # The root of 3 copies side^2 + 2 margin side = room.
    room, margin = numbers // (count * coordinates * joints), 2 * space.count * time.count
    side = (math.isqrt(margin**2 + 3 * copies * room) - margin) // (3 * copies)
    total = None
    for rows, columns in product(even_slices(frames, max(side, _LEAST_TILE)), repeat=2):
        lag = slice(rows.start - columns.stop + frames, rows.stop - columns.start + frames - 1)
        clocks = clock[:, :, rows], clock[:, :, columns]
        tile = route(x[..., rows], x[..., columns], by_lag[:, lag], *clocks, space)
        total = tile if total is None else total + tile
    return total


def _direct(
    a: Array, b: Array, by_lag: Array, clock: Array, later_clock: Array, space: Pivots
) -> Array:
    """One tile's share of `pair_moments`: the frames s of `a` against the frames u of `b`.

    Both are (n, coordinates, joints, frames), with (n, time, frames) clocks. `by_lag` is
    (n, lags), from the least s - u up.
    """
    count, coordinates, joints, frames = a.shape
    weights = _weights(by_lag, frames)

    def sums() -> Iterator[Array]:
        for i in range(joints):
            with np.errstate(over="ignore"):  # the pivot map clips what overflows
                moves = a[:, :, i, :, None, None] - b[:, :, None, i:]
            features = space.features(moves.reshape(count, coordinates, -1))
            features = features.reshape(count, -1, *moves.shape[2:]) * weights
            yield clock[:, None] @ features.reshape(count, features.shape[1], frames, -1)

    return _timed(sums(), later_clock, coordinates * space.count)


def _split(
    a: Array, b: Array, by_lag: Array, clock: Array, later_clock: Array, space: Pivots
) -> Array:
    """As `_direct`, on coordinates from `_in_reach`, with one exponential for all pivots z.

    It rests on ``exp(-(a - b - z)^2) = exp(-(a - b)^2) exp(2 a z - z^2) exp(-2 b z)``.
    """
    pivots = _in_bandwidths(a, space)[:, :, None]
    early = space._gain(1.0) * tl.exp((2 * a[:, :, None] - pivots) * pivots)
    late = tl.exp(-2 * pivots * b[:, :, None])
    return gaussian_sums(a, b, by_lag, early, late, clock, later_clock)


@accelerated("_gaussian")
def gaussian_sums(
    a: Array, b: Array, by_lag: Array, early: Array, late: Array, clock: Array, later_clock: Array
) -> Array:
    """For joints i <= k, the sum over s and u of ``w(s - u) exp(-(a_is - b_ku)^2)`` times
    ``(early_is late_ku) o clock_s o later_clock_u``.

    `early` and `late` are (n, coordinates, pivots, joints, frames); the rest is as in `_direct`.
    """
    count, coordinates, pivots, joints, frames = early.shape
    lead, weights = (count, coordinates), _weights(by_lag, frames)
    # -(a - b)^2 as a matrix product, which is faster than a broadcast difference.
    left = tl.stack([2 * a, -a * a, 1 + 0 * ops.detach(a)], axis=4)
    right = tl.stack([b, 1 + 0 * ops.detach(b), -b * b], axis=2)

    def sums() -> Iterator[Array]:
        for i in range(joints):
            near = tl.exp(left[:, :, i] @ right[:, :, :, i:].reshape(*lead, 3, -1))
            near = near.reshape(*lead, frames, joints - i, -1) * weights
            timed = early[:, :, :, i, None] * clock[:, None, None]
            summed = timed.reshape(*lead, -1, frames) @ near.reshape(*lead, frames, -1)
            summed = summed.reshape(*lead, pivots, clock.shape[1], -1)
            yield summed * late[:, :, :, i:].reshape(*lead, pivots, 1, -1)

    return _timed(sums(), later_clock, coordinates * pivots)


def _weights(by_lag: Array, rows: int) -> Array:
    """The weight of each pair of frames, as (n, 1, rows, 1, columns)."""
    count, lags = by_lag.shape
    index = ops.constant(np.arange(lags), by_lag)
    lag = index[:rows, None] - index[: lags + 1 - rows] + (lags - rows)
    return ops.take(by_lag, lag.reshape(-1), 1).reshape(count, 1, rows, 1, -1)


def _timed(sums: Iterator[Array], later_clock: Array, features: int) -> Array:
    """Finish each joint's (n, features, time, later joints, u) sums over s with the sum over u."""
    count, times, frames = later_clock.shape
    later_clock, blocks = ops.contiguous(later_clock.swapaxes(1, 2)), []
    for summed in sums:
        block = summed.reshape(count, -1, frames) @ later_clock
        blocks.append(
            tl.transpose(block.reshape(count, features, times, -1, times), (0, 3, 1, 2, 4))
        )
    return tl.concatenate(blocks, axis=1)


def _in_reach(call: Call, tracks: Array, space: Pivots) -> Array:
    """The tracks centred, and in bandwidths.

    None if `_split`'s factors could overflow even so, or if finding that out would stall a GPU.
    """
    if not call.may_wait:
        return None
    plain = ops.detach(tracks)
    low, high = ops.min(plain, (2, 3)) / 2, ops.max(plain, (2, 3)) / 2
    reach = (float((high - low).max()) + max(-space.low, space.high)) / space.bandwidth
    if reach > math.sqrt(0.5 * math.log(LARGEST[call.work])):
        return None
    return (tracks - (low + high)) / space.bandwidth
