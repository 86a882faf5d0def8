"""DCK's tensors: sums of pivot maps over all pairs of frames."""

import math
from collections.abc import Callable
from itertools import product

import tensorly as tl

from tenskern._arrays import Array, HostArray, ops
from tenskern._engine import (
    LARGEST,
    Call,
    Policy,
    float_if_readable,
    formula,
    may_wait,
    route,
    square_slices,
)
from tenskern._plans import contract_chunk
from tenskern.descriptors._gaussians import lag_weights, split_block
from tenskern.descriptors._joint_pairs import Lags
from tenskern.descriptors._pivots import Pivots
from tenskern.descriptors._sequences import frame_times

_LEAST_BLOCK = 8  # frames; smaller blocks would save little, at a quadratic cost in launches


def frame_pair_cost(space: Pivots, time: Pivots, frames: int, copies: int | None = None) -> int:
    """The numbers held for one coordinate of one joint, with `copies` values a pair of frames."""
    return frames * (4 * (copies or space.count) * frames + 4 * space.count * time.count)


def _split_cost(policy: Policy, space: Pivots, time: Pivots, frames: int) -> int | None:
    return frame_pair_cost(space, time, frames, 1) if policy.may_wait else None


@route(may_wait, cost=_split_cost)
def by_split_gaussians(
    call: Call, tracks: Array, lengths: HostArray, space: Pivots, time: Pivots, lags: Lags
) -> Array:
    """Centre the tracks and sum by `split_block`, unless its factors could overflow."""
    plain = ops.detach(tracks)
    low, high = ops.min(plain, (2, 3)) / 2, ops.max(plain, (2, 3)) / 2
    reach = (float((high - low).max()) + max(-space.low, space.high)) / float_if_readable(
        space.bandwidth
    )
    if reach > math.sqrt(0.5 * math.log(LARGEST[call.work])):
        return NotImplemented
    return over_frame_pairs(
        split_block, 1, call, (tracks - (low + high)) / space.bandwidth, lengths, space, time, lags
    )


@formula(by_split_gaussians, cost=frame_pair_cost)
def pair_moments(
    call: Call, tracks: Array, lengths: HostArray, space: Pivots, time: Pivots, lags: Lags
) -> Array:
    """(n, coordinates, joints, frames) to (n, pairs, coordinates * pivots, time, time)."""
    return over_frame_pairs(_block, space.count, call, tracks, lengths, space, time, lags)


def over_frame_pairs(
    block: Callable[..., Array],
    copies: int,
    call: Call,
    tracks: Array,
    lengths: HostArray,
    space: Pivots,
    time: Pivots,
    lags: Lags,
) -> Array:
    """The sum of a function such as `_block` over square blocks of the pairs of frames."""
    count, coordinates, joints, frames = tracks.shape
    times, shares = frame_times(lengths, frames, tracks)
    clock = time.features(times) * (shares > 0)[:, None, :]
    by_lag = ops.constant(lags.weights(lengths, frames), tracks)
    series = count * coordinates * joints
    costs = 4 * copies * series, 2 * space.count * time.count * series
    total = None
    for rows, columns in product(square_slices(call, frames, *costs, least=_LEAST_BLOCK), repeat=2):
        lag = slice(rows.start - columns.stop + frames, rows.stop - columns.start + frames - 1)
        clocks = clock[:, :, rows], clock[:, :, columns]
        part = block(tracks[..., rows], tracks[..., columns], by_lag[:, lag], *clocks, space)
        total = part if total is None else total + part
    return total


def _block(
    a: Array, b: Array, by_lag: Array, clock: Array, later_clock: Array, space: Pivots
) -> Array:
    """The share of the frames s of `a` against the frames u of `b`.

    Both are (n, coordinates, joints, frames), with (n, time, frames) clocks. `by_lag` is
    (n, lags), from the least s - u up.
    """
    count, coordinates, joints, frames = a.shape
    weights, pairs = lag_weights(by_lag, frames), []
    for i in range(joints):
        moves = a[:, :, i, :, None, None] - b[:, :, None, i:]
        features = space.features(moves.reshape(count, coordinates, -1))
        features = features.reshape(count, -1, *moves.shape[2:]) * weights
        pairs.append(contract_chunk("nfsku,nbu,nas->nkfab", features, later_clock, clock))
    return tl.concatenate(pairs, axis=1)
