"""What DCK, DCK+ and the exact kernel share: pairs of joints, and the weights of frame pairs."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, HostArray, Shape, constant_table, ops
from tenskern._engine import ENTRY_FRAMES, Collection, Part, checking, float_if_readable, map_batch
from tenskern._utils import check_int, check_positive
from tenskern.descriptors._pivots import Pivots
from tenskern.descriptors._sequences import HOPELESS, WrongUnitError, describe_parts
from tenskern.epn._internal import Normalization, normalize_formed, tepn_cost

# A skeleton this many times wider than the pivots' range draws a warning.
_TOO_WIDE = 4


def chosen_joints(joints: Any, sequences: Collection) -> list[int]:
    """The checked `joints` option; None stands for all."""
    count = sequences.rest[0]
    if joints is None:
        return list(range(count))
    if np.ndim(joints) != 1 or not len(joints):
        raise ValueError(f"joints must be a list of one joint index or more, got {joints!r}")
    chosen = [check_int("each of joints", joint, least=0) for joint in joints]
    if max(chosen) >= count:
        raise ValueError(
            f"joints names joint {max(chosen)}, but {sequences.name} ends at {count - 1}"
        )
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"joints must name each joint once, got {chosen}")
    return chosen


def read_tracks(sequences: Collection, part: Part, joints: list[int]) -> Array:
    """The chosen joints of padded sequences, as (n, coordinates, joints, frames)."""
    poses = sequences.padded(part)
    if joints != list(range(poses.shape[2])):
        poses = ops.take(poses, ops.constant(joints, poses), 2)
    return ops.contiguous(tl.transpose(poses, (0, 3, 2, 1)))


@dataclass(frozen=True)
class Lags:
    """The checked weight w(s, u) of two frames, which depends on their lag s - u alone."""

    bandwidth: float
    past_only: bool

    @classmethod
    def checked(cls, bandwidth: float, past_only: bool) -> "Lags":
        return cls(check_positive("lag_bandwidth", bandwidth), bool(past_only))

    def weights(self, lengths: HostArray, longest: int) -> Any:
        """(n, 2 longest - 1) host weights, from lag 1 - longest up, that sum to 1 over (s, u)."""
        lag, lengths = np.arange(1 - longest, longest), lengths[:, None]
        pairs = np.maximum(lengths - abs(lag), 0) * (lag > 0 if self.past_only else lag != 0)
        width = max(self.bandwidth, 1e-100) * np.maximum(lengths - 1, 1)
        # Measured from neighbouring frames, whose weight then cannot underflow.
        weights = np.exp(-0.5 * np.maximum(lag**2 - 1, 0) / width / width) * (pairs > 0)
        return weights / np.maximum((weights * pairs).sum(axis=1, keepdims=True), 1)


def describe_pairs(
    sequences: Collection,
    joints: list[int],
    space: Pivots,
    time_modes: Shape,
    rule: Normalization,
    moments: Callable[[Array, Any], Array],
    cost: Callable[[int], int],
    progress: bool,
) -> Array:
    """Normalise the tensors of all pairs of joints, and lay them end to end.

    ``moments(tracks, lengths)`` gives them as (n, pairs, coordinates * pivots, *time_modes), and
    would like to hold ``cost(frames)`` numbers for each sequence.
    """
    call, shape = sequences.call, (sequences.rest[1] * space.count, *time_modes)
    pairs = math.comb(len(joints) + 1, 2)
    dropped = math.prod(shape) * (time_modes[0] + 1) // (2 * time_modes[0])
    size, widths = pairs * math.prod(shape) - len(joints) * dropped, [0.0]
    normalize = partial(normalize_formed, call, rule)

    def describe(part: Part) -> Array:
        tracks = read_tracks(sequences, part, joints)
        if checking():
            poses = ops.detach(tracks)
            width = ops.max(ops.max(poses / 2, 2) - ops.min(poses / 2, 2), 1)
            widths.append(2 * float(ops.min(width, 3).max()))
        x = moments(tracks, sequences.lengths_of(part))
        (x,) = map_batch(call.wide, normalize, [x], (len(x), pairs), [shape], tepn_cost(shape))
        x = x.reshape(len(x), -1)
        return math.sqrt(2) * ops.take(x, _kept_entries(x, len(joints), shape), 1)

    def whole_cost(frames: int) -> int:
        return max(cost(frames), pairs * tepn_cost(shape)) + 2 * pairs * math.prod(shape)

    least = 3 * pairs * math.prod(shape)
    result = describe_parts(sequences, describe, 1, size, whole_cost, progress, least=least)
    if checking():
        _check_width(sequences.name, max(widths), space)
    return result


def _check_width(name: str, width: float, space: Pivots) -> None:
    """Refuse a skeleton in the wrong unit, and warn of one that the pivots see only in part."""
    if width <= _TOO_WIDE * (seen := space.high - space.low + float_if_readable(space.bandwidth)):
        return
    message = (
        f"{name} has joints {width:.3g} apart, far outside the pivots' range [{space.low:g}, "
        f"{space.high:g}], where the features of displacements vanish; pass the skeletons through "
        "tenskern.skeleton.preprocess (give a layout), or set pivot_range"
    )
    if width > HOPELESS * seen:
        raise WrongUnitError(message)
    warnings.warn(message, stacklevel=4 + ENTRY_FRAMES)


@constant_table
def _kept_entries(joints: int, shape: Shape) -> Any:
    """A joint with itself keeps only the strict lower triangle of the first two time modes."""
    first, second = np.triu_indices(joints)
    kept = np.ones((len(first), *shape), dtype=bool)
    below = np.tri(shape[1], k=-1, dtype=bool)
    kept[first == second] = below.reshape(below.shape + (1,) * (len(shape) - 3))
    return np.flatnonzero(kept)
