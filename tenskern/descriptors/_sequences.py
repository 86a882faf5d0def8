"""Collections of skeleton sequences: their checks, and where each frame lies in time."""

import warnings
from collections.abc import Callable

import numpy as np

from tenskern._arrays import Array, HostArray, Sequences, ops
from tenskern._engine import (
    ENTRY_FRAMES,
    Call,
    Collection,
    Part,
    checking,
    float_if_readable,
    map_batch,
    objects_as_list,
    validate_types,
)
from tenskern.descriptors._pivots import Pivots
from tenskern.descriptors._windows import spread

# This many bandwidths beyond the last pivot, every feature is under 2% of its peak.
_FAR = 2
HOPELESS = 10  # times what the pivots see; no tracker's glitch lies so far from a body


class WrongUnitError(ValueError):
    """The coordinates lie so far beyond the pivots that the descriptors would be blank."""


def sequence_collection(name: str, sequences: Sequences, call: Call) -> Collection:
    """Validated `sequences` as a collection of (frames, joints, coordinates) arrays."""
    collection = Collection(name, sequences, call, ranged=True)
    if len(collection.rest) != 2:
        raise ValueError(
            f"{name}[0] has shape {(int(collection.lengths[0]), *collection.rest)}, but a sequence "
            "is (frames, joints, coordinates); pass a single sequence as [sequence]"
        )
    if collection.rest[1] > 3:
        raise ValueError(
            f"{name}[0] has {collection.rest[1]} coordinates on its last axis, but a sequence is "
            "(frames, joints, 2 or 3); move the axes, or drop any column of confidences"
        )
    return collection


def validate_sequences(sequences: Sequences) -> Collection:
    """The input of a descriptor whose only array argument is `sequences`."""
    sequences = objects_as_list(sequences)
    call = validate_types([("sequences", sequences)], spectral=True)
    return sequence_collection("sequences", sequences, call)


def describe_parts(
    sequences: Collection,
    describe: Callable[[Part], Array],
    blocks: int,
    size: int,
    cost: Callable[[int], int],
    progress: bool,
    *,
    least: int | None = None,
) -> Array:
    """Gather ``describe(part)``, (n, blocks, size), over groups of sequences of similar length.

    One block of one sequence holds ``cost(frames)`` numbers, or `least` if it must.
    """
    least, shapes = least or cost(int(sequences.lengths.max())), [(blocks, size)]
    (result,) = sequences.map(
        describe,
        shapes,
        lambda frames: blocks * cost(frames),
        least=least,
        blocks=blocks,
        progress=progress,
    )
    return result.reshape(result.shape[0], blocks * size)


def map_joints(
    call: Call, describe: Callable[[Array], Array], tracks: Array, size: int, cost: int
) -> Array:
    """(n, joints, size) from (joints, n, ...) `tracks`: at once, unless that is too much."""
    joints, count = tracks.shape[:2]
    (blocks,) = map_batch(call.wide, describe, [tracks], (joints,), [(count, size)], count * cost)
    return blocks.swapaxes(0, 1)


def frame_times(lengths: HostArray, padded: int, like: Array) -> tuple[Array, Array]:
    """Each frame's time on [0, 1] and its share of the mean, both (n, padded).

    A lone frame is at 0.5. Padding has no share.
    """
    frames, lengths = np.arange(padded), lengths[:, None]
    times = spread(frames, lengths)
    both = ops.constant(np.stack([times, (frames < lengths) / lengths]), like)
    return both[0], both[1]


def check_range(sequences: Collection, pivots: Pivots) -> None:
    """Refuse coordinates in the wrong unit, and warn of a few that the pivots cannot see."""
    if not checking():
        return
    (low, high), reach = sequences.extent, _FAR * float_if_readable(pivots.bandwidth)
    excess = max(pivots.low - low, high - pivots.high)
    if excess <= reach:
        return
    message = (
        f"{sequences.name} has coordinates from {low:.3g} to {high:.3g}, far outside the pivots' "
        f"range [{pivots.low:g}, {pivots.high:g}], where their features vanish; pass the skeletons "
        "through tenskern.skeleton.preprocess (give a layout), or set pivot_range"
    )
    if excess > HOPELESS * (pivots.high - pivots.low + reach):
        raise WrongUnitError(message)
    warnings.warn(message, stacklevel=3 + ENTRY_FRAMES)
