"""Pooling each joint's feature vectors over the frames of its sequence, a chunk at a time."""

from collections.abc import Callable

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import Collection, Part, check_result, checking, deferring, is_fixed, policy
from tenskern.descriptors._sequences import describe_parts, frame_times, map_joints
from tenskern.epn._internal import Pooling, pooled


def pool_each_joint(
    sequences: Collection,
    feature_map: Callable[[Array, Array], list[Array]],
    side: int,
    pooling: Pooling,
    *,
    progress: bool,
) -> Array:
    """For each sequence, the pooled vectors of its joints, one joint after another.

    ``feature_map(x, t)`` takes (joints, n, coordinates, frames) positions and (n, frames) times.
    It returns the features of each, never negative, which together make vectors of length `side`.
    """
    call, joints, size = sequences.call, sequences.rest[0], pooling.size(side)

    def cost(frames: int) -> int:
        return pooled.cost(call, pooling, side, frames) + 2 * side * frames

    def describe(part: Part) -> Array:
        poses, lengths = sequences.padded(part), sequences.lengths_of(part)
        count, frames = poses.shape[:2]
        times, shares = frame_times(lengths, frames, poses)

        def describe_joints(tracks: Array) -> Array:
            lead, (place, clock) = (tracks.shape[0], count), feature_map(tracks, times)
            clocks = ops.broadcast_to(clock, (*lead, *clock.shape[1:]))
            columns = tl.concatenate([place.reshape(*lead, -1, frames), clocks], axis=2)
            weights: Array = 1 / frames
            if lengths.min() < frames:
                weights = ops.broadcast_to(shares, (*lead, frames)).reshape(-1, 1, frames)
            columns = columns.reshape(-1, side, frames)
            return pooled(pooling, columns, weights, scale=None, positive=True)

        tracks = ops.contiguous(tl.transpose(poses, (2, 0, 3, 1)))
        return map_joints(call, describe_joints, tracks, size, cost(frames))

    result = describe_parts(sequences, describe, joints, size, cost, progress=progress)
    powers = pooling.rule.gamma, pooling.rule.entry_gamma
    if (checking() or deferring()) and not (is_fixed(*powers) and max(powers) <= 1):
        check_result(policy().name, result)  # only an exponent above 1 can overflow
    return result
