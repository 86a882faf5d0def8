"""From the people found in each frame to one track for each body."""

from typing import Any

import numpy as np

from tenskern._arrays import HostArray
from tenskern.datasets._formats._limits import MAX_PEOPLE, check_memory

_LARGEST = 1e100  # coordinates are cut to this for comparing, so that their squares stay finite


class NobodyError(ValueError):
    """A sound file in which the tracker found no one."""

    def __init__(self, path: object) -> None:
        super().__init__(f"{path} has no body in any frame; leave it out")


def main_actor_first(bodies: HostArray) -> Any:
    """(bodies, frames, joints, coordinates) by falling motion.

    Motion is the sum of squared distances of the joints from their mean places, so a body that
    only jitters, or shows briefly, has little. Ties go to the body seen more, then to the first.
    """
    if len(bodies) == 1:
        return bodies
    seen, places = ~np.isnan(bodies), bodies.clip(-_LARGEST, _LARGEST)
    means = np.nansum(places, axis=1, keepdims=True) / np.maximum(seen.sum(1, keepdims=True), 1)
    places -= means
    motion = np.nansum(np.square(places, out=places), axis=(1, 2, 3))
    return bodies[np.lexsort((-seen.sum(axis=(1, 2, 3)), -motion))]


def followed(name: object, frame: Any, people: Any) -> Any:
    """The track of each of the (people, joints, coordinates), who are each seen in one `frame`.

    Each frame's people go to the tracks that were last nearest to them, so there are as many
    tracks as the fullest frame has people.
    """
    numbers, counts = np.unique(frame, return_counts=True)
    most, tracks = int(counts.max()), np.zeros(len(frame), dtype=int)
    if most > MAX_PEOPLE:
        raise ValueError(
            f"{name} has {most:,} people in frame {numbers[counts.argmax()]}, and the limit is "
            f"{MAX_PEOPLE:,}; does each frame have an id of its own?"
        )
    if most == 1:
        return tracks
    check_memory(name, 3 * most * most * people[0].nbytes)
    people = people.clip(-_LARGEST, _LARGEST)
    latest, known = np.empty((most, *people.shape[1:])), 0
    for rows in np.split(np.argsort(frame, kind="stable"), np.cumsum(counts)[:-1]):
        tracks[rows] = _assigned(people[rows], latest[:known])
        latest[tracks[rows]], known = people[rows], max(known, len(rows))
    return tracks


def steadier(name: object, frame: Any, people: Any, numbers: HostArray) -> Any:
    """The people's `numbers`, or their `followed` tracks if those travel under half as far."""

    def travel(tracks: Any) -> float:
        order = np.lexsort((frame, tracks))
        steps = np.diff(people[order].clip(-_LARGEST, _LARGEST), axis=0)
        return float(np.nansum(np.abs(steps[np.diff(tracks[order]) == 0])))

    tracks = followed(name, frame, people)
    return tracks if 2 * travel(tracks) < travel(numbers) else numbers


def body_gaps(now: HostArray, before: HostArray) -> HostArray:
    """How far each body is from each one `before`: the mean over the joints that both show."""
    gaps = np.linalg.norm(now[:, None] - before, axis=-1)
    shared = np.count_nonzero(~np.isnan(gaps), axis=-1)
    cost = np.nansum(gaps, axis=-1) / np.maximum(shared, 1)
    if not shared.all():
        apart = np.nanmean(now, axis=1)[:, None] - np.nanmean(before, axis=1)
        cost = np.where(shared > 0, cost, np.linalg.norm(apart, axis=-1))
    return cost


def _assigned(now: HostArray, before: HostArray) -> list[int]:
    """Each person's track. Those beyond the tracks `before` are new, and come in order."""
    if not len(before) or len(now) == len(before) == 1:
        return list(range(len(now)))
    from scipy.optimize import linear_sum_assignment

    matched = dict(zip(*linear_sum_assignment(body_gaps(now, before)), strict=True))
    fresh = iter(range(len(before), len(now)))
    return [int(matched[i]) if i in matched else next(fresh) for i in range(len(now))]
