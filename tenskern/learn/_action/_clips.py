"""Clean sequences made alike: no gaps, no idle ends, one size of body and one number of frames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tenskern._arrays import HostArray
from tenskern.learn._action._pooling import lengths
from tenskern.skeleton._internal import Tree, binary_unit, bodies_of, bridged, filled, occupied

FRAMES = 64

_FARTHEST = 1e3  # body sizes; squares and cubes stay finite in float32
# An end is idle while the pose stays within a share of its farthest departure. That share follows
# the jitter between these limits, since a slow start belongs to the action and jitter does not.
_IDLE = (0.03, 0.15)
_JITTERS = 1.5
_MARGIN = 0.25  # of the active part: so much of each idle end is kept


@dataclass(frozen=True)
class Clips:
    """The bodies of some sequences, each sequence's most active one first."""

    poses: Any  # (bodies, FRAMES, joints, coordinates), in its own size and about its mean place
    sizes: Any  # (bodies,), relative to the first of its sequence
    places: Any  # (bodies, coordinates), relative to that one too
    shares: Any  # (bodies,): how much each counts, 1 for the first
    first: Any  # (sequences,): the index of each one's first body
    spans: Any  # (sequences, 2): the half-open range of frames between the idle ends

    @classmethod
    def of(cls, sequences: list[Any], tree: Tree, *, several: bool) -> "Clips":
        """Of clean sequences. Unless `several`, each keeps its main actor only."""
        *bodies, spans = zip(*(_clip(x, tree, several=several) for x in sequences), strict=True)
        first = np.cumsum([0, *map(len, bodies[0][:-1])])
        poses, sizes, places, shares = (np.concatenate(x, dtype="float32") for x in bodies)
        return cls(poses, sizes, places, shares, first, np.array(spans))

    def part(self, some: slice) -> "Clips":
        """The clips of a run of sequences."""
        start, stop = np.r_[self.first, len(self.poses)][[some.start, some.stop]]
        bodies = (x[start:stop] for x in (self.poses, self.sizes, self.places, self.shares))
        poses, sizes, places, shares = bodies
        return Clips(poses, sizes, places, shares, self.first[some] - start, self.spans[some])

    @property
    def motions(self) -> Any:
        """How far each sequence's busiest joint strays from its mean place, in body sizes."""
        coarse = self.poses.reshape(len(self.poses), 16, -1, *self.poses.shape[2:]).mean(axis=2)
        return np.maximum.reduceat(np.sqrt(coarse.var(axis=1).sum(axis=2).max(axis=1)), self.first)


def _clip(raw: Any, tree: Tree, *, several: bool) -> tuple[Any, ...]:
    """One sequence's poses, sizes, places, shares and span."""
    bodies = bodies_of(raw)[: None if several else 1].astype(np.float64)
    seen = occupied(bodies)
    frames = np.flatnonzero(seen.any(axis=0))
    bodies, seen = bodies[:, frames] / binary_unit(bodies), seen[:, frames]
    tracks = np.stack(
        [_without_gaps(x, shown, tree) for x, shown in zip(bodies, seen, strict=True)]
    )
    medians = (np.sort(tree.bones(x)[1], axis=0)[len(x) // 2] for x in tracks)
    sizes = np.array([tree.reach(x) for x in medians])
    sizes[sizes < 1e-100] = 1

    shares = np.ones(1)
    if len(tracks) > 1:
        # Trackers also find bodies in furniture, and for a moment in shadows.
        motions = np.sqrt(tracks.var(axis=1).sum(axis=2).mean(axis=1)) / sizes
        shares = seen.mean(axis=1) * np.sqrt(motions + 1e-3)
        order = np.argsort(-shares, kind="stable")
        tracks, sizes, shares = tracks[order], sizes[order], shares[order] / shares.max()

    start, stop = _active(np.concatenate(list(tracks), axis=1))
    margin = _MARGIN * (stop - start)
    first, last = max(start - margin, 0), min(stop + margin, len(frames) - 1)
    poses = _resampled(tracks, first, last)
    places = poses[:, :, tree.centre].mean(axis=1)
    poses = (poses - places[:, None, None]) / sizes[:, None, None, None]
    relative = poses, sizes / sizes[0], (places - places[0]) / sizes[0]
    # The span's margins count every frame, so that they do not leap over a run of empty ones.
    earliest = frames[round(start)] - (round(start) - round(first))
    latest = frames[round(stop)] + (round(last) - round(stop))
    span = frames[frames >= earliest][0], frames[frames <= latest][-1] + 1
    return *(np.clip(x, -_FARTHEST, _FARTHEST) for x in relative), shares, span


def _without_gaps(body: HostArray, shown: HostArray, tree: Tree) -> Any:
    """The body with its lost joints filled in, and the frames that show only others."""
    if shown.all():
        return filled(body, tree)
    track = np.zeros_like(body)
    track[shown] = filled(body[shown], tree)
    return bridged(track.reshape(len(track), -1), shown).reshape(track.shape)


def _active(track: HostArray) -> tuple[float, float]:
    """The first and last frame of the action. They may lie between frames."""
    last = len(track) - 1
    weights = track.var(axis=0).sum(axis=1)  # the joints that take part decide
    track = (track * np.sqrt(weights / (weights.max() or 1))[:, None]).reshape(len(track), -1)
    start, stop = _idle_frames(track), last - _idle_frames(track[::-1])
    return (start, stop) if start < stop else (0, last)


def _idle_frames(track: HostArray) -> float:
    """When the (frames, channels) `track` leaves its starting pose for good."""
    away = lengths(track - track[0])
    if not away.any():
        return 0
    low, high = np.multiply(_IDLE, away.max())
    near = track[: np.argmax(away > high)]
    steps = np.sort(lengths(near[1:] - near[:-1]))
    level = min(max(_JITTERS * steps[len(steps) // 2], low), high) if len(steps) else low
    left = int(np.flatnonzero(away[: len(near)] <= level)[-1]) + 1
    return left - float((away[left] - level) / (away[left] - away[left - 1]))


def _resampled(tracks: HostArray, start: float, stop: float) -> Any:
    """`FRAMES` poses of each (frames, joints, coordinates) track, from `start` to `stop`."""
    if stop - start > FRAMES:
        tracks = gaussian_filter1d(tracks, 0.4 * (stop - start) / FRAMES, axis=1, mode="nearest")
    times = np.linspace(start, stop, FRAMES)
    before = times.astype(int)
    earlier, later = tracks[:, before], tracks.take(before + 1, axis=1, mode="clip")
    return earlier + (times - before)[:, None, None] * (later - earlier)
