"""DCK's tensors with one exponential for all pivots."""

from collections.abc import Iterator

import tensorly as tl

from tenskern._arrays import Array, indices, ops
from tenskern._engine import formula
from tenskern._simd import simd_route
from tenskern.descriptors._pivots import Pivots


def split_block(
    a: Array, b: Array, by_lag: Array, clock: Array, later_clock: Array, space: Pivots
) -> Array:
    """One block of `over_frame_pairs`, with one exponential for all pivots z.

    It rests on ``exp(-(a - b - z)^2) = exp(-(a - b)^2) exp(2 a z - z^2) exp(-2 b z)``.
    """
    pivots = space.in_bandwidths(a)[:, :, None]
    early = space.gain(1.0) * tl.exp((2 * a[:, :, None] - pivots) * pivots)
    late = tl.exp(-2 * pivots * b[:, :, None])
    return gaussian_sums(a, b, by_lag, early, late, clock, later_clock)


@simd_route()
def compiled_gaussian_sums(*arrays: Array) -> Array:
    from tenskern.descriptors._numba import _gaussian

    return _gaussian.gaussian_sums(*arrays)


@formula(compiled_gaussian_sums)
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


def lag_weights(by_lag: Array, rows: int) -> Array:
    """The weight of each pair of frames, as (n, 1, rows, 1, columns)."""
    count, lags = by_lag.shape
    index = indices(by_lag, lags)
    lag = index[:rows, None] - index[: lags + 1 - rows] + (lags - rows)
    return ops.take(by_lag, lag.reshape(-1), 1).reshape(count, 1, rows, 1, -1)
