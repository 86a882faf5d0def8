"""DCK's tensors with one exponential for all pivots."""

import math
from collections.abc import Iterator
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import (
    LARGEST,
    Call,
    Policy,
    compiled_path,
    fast_path,
    formula,
    known,
    may_wait,
)
from tenskern.descriptors._internal import (
    Lags,
    Pivots,
    frame_pair_cost,
    lag_weights,
    over_frame_pairs,
    pair_moments,
)


def _cost(policy: Policy, space: Pivots, time: Pivots, frames: int) -> int | None:
    return frame_pair_cost(space, time, frames, 1) if policy.may_wait else None


@fast_path(pair_moments, may_wait, cost=_cost)
def by_split_gaussians(
    call: Call, tracks: Array, lengths: Any, space: Pivots, time: Pivots, lags: Lags
) -> Array:
    """On tracks centred and in bandwidths, unless the factors of `_split` could still overflow."""
    plain = ops.detach(tracks)
    low, high = ops.min(plain, (2, 3)) / 2, ops.max(plain, (2, 3)) / 2
    reach = (float((high - low).max()) + max(-space.low, space.high)) / known(space.bandwidth)
    if reach > math.sqrt(0.5 * math.log(LARGEST[call.work])):
        return NotImplemented
    return over_frame_pairs(
        _split, 1, call, (tracks - (low + high)) / space.bandwidth, lengths, space, time, lags
    )


def _split(
    a: Array, b: Array, by_lag: Array, clock: Array, later_clock: Array, space: Pivots
) -> Array:
    """One block of `over_frame_pairs`, with one exponential for all pivots z.

    It rests on ``exp(-(a - b - z)^2) = exp(-(a - b)^2) exp(2 a z - z^2) exp(-2 b z)``.
    """
    pivots = space.in_bandwidths(a)[:, :, None]
    early = space.gain(1.0) * tl.exp((2 * a[:, :, None] - pivots) * pivots)
    late = tl.exp(-2 * pivots * b[:, :, None])
    return gaussian_sums(a, b, by_lag, early, late, clock, later_clock)


@formula()
def gaussian_sums(
    a: Array, b: Array, by_lag: Array, early: Array, late: Array, clock: Array, later_clock: Array
) -> Array:
    """For joints i <= k, the sum over s and u of ``w(s - u) exp(-(a_is - b_ku)^2)`` times
    ``(early_is late_ku) o clock_s o later_clock_u``.

    `early` and `late` are (n, coordinates, pivots, joints, frames), `a` and `b` lack the pivots,
    the clocks are (n, time, frames), and `by_lag` is (n, lags), from the least s - u up.
    """
    count, coordinates, pivots, joints, frames = early.shape
    lead, weights = (count, coordinates), lag_weights(by_lag, frames)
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


compiled_path(gaussian_sums, "_gaussian")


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
