"""The one way from users' sequences to bodies that can be described.

Every function, estimator and command that takes raw skeletons calls `clean_sequences`, which
settles confidences and lost joints, and then `bodies_of` or `main_track`, which settle the main
actor. `_vertical` finds the axis that points up, and `Tree.size` is the unit of length.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tenskern._utils import check_int
from tenskern.skeleton._confidences import holds_confidences, may_be_confidences
from tenskern.skeleton._layout import Layout
from tenskern.skeleton._lost import lost_joints
from tenskern.skeleton._raw import Poses, occupied, validated
from tenskern.skeleton._tree import binary_unit

Item = TypeVar("Item")

_MOST_VOTERS = 51  # sequences that are asked about a convention of the whole collection
_FIRST_BODY = 1.5  # a later body is the main actor only if it is so many times as active


def clean_sequences(
    sequences: Iterable[ArrayLike], layout: Layout | None, *, coordinates: int | None = None
) -> list[Poses]:
    """The checked sequences, with NaN for lost joints and without any column of confidences.

    Each one shows somebody. `coordinates` is 2 if a third column is a confidence, and 3 if it is a
    depth; by default the values tell. A sequence that needs no change is not copied.
    """
    named = list(validated(sequences, layout))
    if coordinates is None:
        coordinates = count_coordinates([poses for _, poses in named])
    elif check_int("coordinates", coordinates) > 3:
        raise ValueError(f"coordinates must be 2 or 3, got {coordinates}")
    results = [
        lost_as_nan(without_confidences(name, x) if x.shape[-1] == 3 > coordinates else x)
        for name, x in named
    ]
    for (name, _), poses in zip(named, results, strict=True):
        if not occupied(poses).any():
            raise ValueError(f"{name} has no frame with a body in it; leave it out")
    return results


def without_confidences(name: str, poses: Poses) -> Poses:
    """The x and y of (..., joints, 3), with NaN for a joint that is at zero with no confidence."""
    if not may_be_confidences(poses):
        raise ValueError(
            f"{name} is 3-D, since its third column is no confidence from 0 to 1, but 2-D "
            "sequences are expected; make all 2-D or all 3-D"
        )
    plane, unsure = poses[..., :2], poses[..., 2] <= 0
    return np.where((unsure & ~plane.any(axis=-1))[..., None], np.nan, plane)


def lost_as_nan(poses: Poses, judged: Poses | None = None) -> Poses:
    """`poses` with NaN for the `lost_joints`, which are sought in `judged` if that is given.

    A frame of zeros is empty as it stands, and stays.
    """
    if (lost := lost_joints(poses if judged is None else judged)) is None:
        return poses
    lost &= occupied(poses)[..., None]
    return np.where(lost[..., None], np.nan, poses) if lost.any() else poses


def count_coordinates(sequences: Sequence[Poses]) -> int:
    """2 if the third column of most of the sequences that have one is a confidence, or else 3."""
    votes = [holds_confidences(x) for x in voters(sequences) if x.shape[-1] == 3]
    return 2 if 2 * sum(votes) > len(votes) else 3


def voters(sequences: Sequence[Item]) -> list[Item]:
    """A few of the sequences, evenly spread."""
    return [sequences[i] for i in range(0, len(sequences), len(sequences) // _MOST_VOTERS + 1)]


def bodies_of(poses: Poses) -> Poses:
    """The (bodies, frames, joints, coordinates) that a clean sequence shows, main actor first."""
    if poses.ndim == 3:
        return poses[None]
    bodies = poses[occupied(poses).any(axis=1)]
    main = main_actor(bodies)
    return bodies[[main, *range(main), *range(main + 1, len(bodies))]] if main else bodies


def main_track(poses: Poses) -> Poses:
    """The main actor of a clean sequence, in float64, without its empty frames."""
    track = bodies_of(poses)[0]
    return track[occupied(track)].astype(np.float64, copy=False)


def main_actor(bodies: Poses) -> int:
    """Which of the (bodies, frames, joints, coordinates) is seen longest and moves most.

    Of bodies that are about as active, as two who shake hands are, it is the first.
    """
    if len(bodies) < 2:
        return 0
    activities = np.array([_activity(body, occupied(body)) for body in bodies])
    activities[np.argmax(activities > 0)] *= _FIRST_BODY
    return int(activities.argmax())


def _activity(body: Poses, shown: NDArray[np.bool_]) -> float:
    """The frames that show the body, times the root of its motion in units of its own extent.

    Motion is the covariance of consecutive frames, to which a tracker's jitter adds nothing.
    """
    if not shown.any():
        return 0.0
    track = body[shown].astype(np.float64) / binary_unit(body[shown])
    extent = np.median((np.fmax.reduce(track, axis=1) - np.fmin.reduce(track, axis=1)).max(axis=1))
    seen = ~np.isnan(track)
    offsets = np.nan_to_num(track - np.nansum(track, axis=0) / np.maximum(seen.sum(axis=0), 1))
    covariance = max(float((offsets[1:] * offsets[:-1]).sum() / seen.sum()), 0)
    return float(len(track) * np.sqrt(np.sqrt(covariance) / (extent or 1) + 2e-4))
