"""From the people found in each frame to one track for each body."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tenskern._utils import progress_bar

Content = TypeVar("Content")

_SPARSEST = 1000  # frames spanned for each one present; beyond that they are not frame numbers


class NobodyError(ValueError):
    """A sound file in which the tracker found no one."""

    def __init__(self, path: object) -> None:
        super().__init__(f"{path} has no body in any frame; leave it out")


def main_actor_first(path: object, bodies: Any) -> Any:
    """(bodies, frames, joints, coordinates) by falling motion, without those never seen.

    Motion is the sum of squared distances of the joints from their mean places, so a body that
    only jitters, or shows briefly, has little. Ties go to the body seen more, then to the first.
    """
    seen = ~np.isnan(bodies)
    sightings = seen.sum(axis=(1, 2, 3))
    if not sightings.any():
        raise NobodyError(path)
    if len(bodies) == 1:
        return bodies
    means = np.nansum(bodies, axis=1, keepdims=True) / np.maximum(seen.sum(1, keepdims=True), 1)
    motion = np.nansum((bodies - means) ** 2, axis=(1, 2, 3))
    order = np.lexsort((-sightings, -motion))
    return bodies[order[sightings[order] > 0]]


def followed(path: object, frames: dict[int, list[Any]]) -> Any:
    """Tracks from the unordered (joints, coordinates) people of each numbered frame.

    Each frame's people go to the tracks that were last nearest to them, so there are as many
    tracks as the fullest frame has people. Time starts at the lowest frame number.
    """
    frames = {n: [x for x in frames[n] if not np.isnan(x).all()] for n in sorted(frames)}
    count = max(map(len, frames.values()), default=0)
    if not count:
        raise NobodyError(path)
    shapes = {x.shape for people in frames.values() for x in people}
    if len(shapes) > 1:
        sizes = " and ".join(str(joints) for joints, _ in sorted(shapes))
        raise ValueError(f"{path} mixes skeletons of {sizes} joints; keep one model's output")
    first = min(frames)
    bodies = np.full((count, frame_span(path, frames), *shapes.pop()), np.nan)
    latest: dict[int, Any] = {}
    for number, people in frames.items():
        for track, pose in zip(_assigned(people, list(latest.values())), people, strict=True):
            bodies[track, number - first] = latest[track] = pose
    return main_actor_first(path, bodies)


def frame_span(path: object, numbers: Iterable[int]) -> int:
    """How many frames lie from the lowest of these numbers to the highest."""
    distinct = set(numbers)
    span = max(distinct) - min(distinct) + 1
    if span > _SPARSEST * len(distinct):
        raise ValueError(
            f"{path} numbers {len(distinct)} frames from {min(distinct)} to {max(distinct)}; if "
            "these are times, number the frames 0, 1, 2, ..."
        )
    return span


def with_bodies(
    files: list[Path], read: Callable[[Path], Content], progress: bool
) -> Iterator[tuple[Path, Content]]:
    """Each file and its content. One warning covers the files that show nobody, unless all do."""
    empty = []
    with progress_bar(progress, len(files), "file") as advance:
        for file in files:
            try:
                yield file, read(file)
            except NobodyError:
                empty.append(file)
                if len(empty) == len(files):
                    raise
            advance(1)
    if empty:
        more = f" and {len(empty) - 1} more" if len(empty) > 1 else ""
        warnings.warn(f"left out {empty[0]}{more}: no body in any frame", stacklevel=3)


def _assigned(people: list[Any], latest: list[Any]) -> list[int]:
    """Each person's track. Those beyond `latest` are new, and come in order."""
    if not people or not latest or len(people) == len(latest) == 1:
        return list(range(len(people)))
    from scipy.optimize import linear_sum_assignment

    now, before = np.array(people), np.array(latest)
    gaps = np.linalg.norm(now[:, None] - before, axis=-1)
    shared = np.count_nonzero(~np.isnan(gaps), axis=-1)
    apart = np.linalg.norm(np.nanmean(now, axis=1)[:, None] - np.nanmean(before, axis=1), axis=-1)
    cost = np.where(shared > 0, np.nansum(gaps, axis=-1) / np.maximum(shared, 1), apart)
    matched = dict(zip(*linear_sum_assignment(cost), strict=True))
    fresh = iter(range(len(latest), len(people)))
    return [int(matched[i]) if i in matched else next(fresh) for i in range(len(people))]
