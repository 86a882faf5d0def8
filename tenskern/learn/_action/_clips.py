"""Clean sequences made alike: no gaps, no idle ends, one size of body and one number of frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tenskern._arrays import HostArray
from tenskern._engine import even_slices
from tenskern.learn._action._threads import on_threads
from tenskern.skeleton._internal import (
    Poses,
    Tree,
    binary_unit,
    bodies_of,
    bridged,
    filled,
    occupied,
)

FRAMES = 64

_BATCH_FRAMES = 2048  # of the sequences that are worked on together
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
        tracks = [_tracks(x, tree, several=several) for x in sequences]
        counts, n_frames = np.array([x.seen.shape for x in tracks]).T
        first, total, shape = np.cumsum(counts) - counts, counts.sum(), sequences[0].shape[-2:]
        shapes = (FRAMES, *shape), (), shape[1:], ()
        poses, sizes, places, shares = (np.empty((total, *x), "float32") for x in shapes)
        spans = np.empty((len(tracks), 2), int)

        def fill(batch: HostArray) -> None:
            *bodies, spans[batch] = _clips([tracks[i] for i in batch], tree)
            rows = first[batch, None] + np.arange(counts[batch[0]])
            for whole, some in zip((poses, sizes, places, shares), bodies, strict=True):
                whole[rows] = some.clip(-_FARTHEST, _FARTHEST)

        on_threads(fill, _batches(counts, n_frames), worthwhile=n_frames.sum() > _BATCH_FRAMES)
        return cls(poses, sizes, places, shares, first, spans)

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


class _Tracks(NamedTuple):
    """One sequence without its empty frames."""

    poses: Poses  # (bodies, frames, joints, coordinates), without gaps
    seen: HostArray  # (bodies, frames)
    frames: HostArray  # their numbers in the sequence


def _tracks(raw: Poses, tree: Tree, *, several: bool) -> _Tracks:
    bodies = bodies_of(raw)[: None if several else 1].astype(np.float64)
    seen = occupied(bodies)
    bodies /= binary_unit(bodies)
    if seen.all() and not np.isnan(bodies).any():
        return _Tracks(bodies, seen, np.arange(seen.shape[1]))
    frames = np.flatnonzero(seen.any(axis=0))
    pairs = zip(bodies[:, frames], seen[:, frames], strict=True)
    return _Tracks(
        np.stack([_without_gaps(*pair, tree) for pair in pairs]), seen[:, frames], frames
    )


def _batches(counts: HostArray, n_frames: HostArray) -> Iterator[HostArray]:
    """Indices of sequences that have the same count of bodies, and about as many frames."""
    kinds = np.c_[counts, np.log2(n_frames).astype(int)]
    for kind in np.unique(kinds, axis=0):
        members = np.flatnonzero((kinds == kind).all(axis=1))
        for some in even_slices(len(members), max(_BATCH_FRAMES >> kind[1], 1)):
            yield members[some]


def _clips(batch: list[_Tracks], tree: Tree) -> tuple[HostArray, ...]:
    """The poses, sizes, places and shares, each as (sequences, bodies, ...), and the spans."""
    n_frames, each = np.array([len(x.frames) for x in batch]), np.arange(len(batch))
    count, _, *shape = batch[0].poses.shape
    tracks = np.empty((len(batch), count, n_frames.max(), *shape))
    for padded, x in zip(tracks, batch, strict=True):
        padded[:, : len(x.frames)], padded[:, len(x.frames) :] = x.poses, x.poses[:, -1:]
    real = np.arange(n_frames.max()) < n_frames[:, None]

    bones = tree.bones(tracks.reshape(-1, *shape))[1].reshape(*tracks.shape[:3], len(tree.far))
    bones = np.sort(np.where(real[:, None, :, None], bones, np.inf), axis=2)
    sizes = (bones[each, :, n_frames // 2] @ tree.chains.T).max(axis=2)
    sizes[sizes < 1e-100] = 1
    flat = tracks.reshape(*tracks.shape[:3], -1)
    mean = (real / n_frames[:, None])[:, None, None]  # a product with it averages the real frames
    offsets = flat - flat[:, :, :1]
    variances = (mean @ (offsets - mean @ offsets) ** 2).reshape(-1, count, *shape).sum(axis=3)
    start, stop = _active(flat, variances.repeat(shape[1], axis=2), n_frames - 1)

    shares = np.ones((len(batch), 1))
    if count > 1:
        # Trackers also find bodies in furniture, and for a moment in shadows.
        motions = np.sqrt(variances.mean(axis=2)) / sizes
        shares = np.array([x.seen.mean(axis=1) for x in batch]) * np.sqrt(motions + 1e-3)
        order = each[:, None], np.argsort(-shares, axis=1, kind="stable")
        flat, sizes, shares = flat[order], sizes[order], shares[order]

    margin = _MARGIN * (stop - start)
    first, last = np.maximum(start - margin, 0), np.minimum(stop + margin, n_frames - 1)
    poses = _resampled(flat, first, last)
    places = poses.reshape(-1, count, FRAMES, *shape)[:, :, :, tree.centre].mean(axis=2)
    poses -= np.tile(places, shape[0])[:, :, None]
    poses /= sizes[:, :, None, None]
    ends = np.rint([first, start, stop, last]).astype(int).T.tolist()
    return (
        poses.reshape(-1, count, FRAMES, *shape),
        sizes / sizes[:, :1],
        (places - places[:, :1]) / sizes[:, :1, None],
        shares / shares[:, :1],
        np.array([_span(x.frames, *own) for x, own in zip(batch, ends, strict=True)]),
    )


def _span(frames: HostArray, first: int, start: int, stop: int, last: int) -> tuple[int, int]:
    """The span's margins count every frame, so that they do not leap over a run of empty ones."""
    earliest, latest = frames[start] - (start - first), frames[stop] + (last - stop)
    return frames[frames.searchsorted(earliest)], frames[frames.searchsorted(latest + 1) - 1] + 1


def _without_gaps(body: HostArray, shown: HostArray, tree: Tree) -> Any:
    """The body with its lost joints filled in, and the frames that show only others."""
    if shown.all():
        return filled(body, tree)
    track = np.zeros_like(body)
    track[shown] = filled(body[shown], tree)
    return bridged(track.reshape(len(track), -1), shown).reshape(track.shape)


def _active(
    tracks: HostArray, variances: HostArray, last: HostArray
) -> tuple[HostArray, HostArray]:
    """The first and last frame of each action, which may lie between frames.

    `tracks` is (sequences, bodies, frames, channels), and repeats each one's `last` frame. The
    channels count by their `variances`, so that the joints that take part decide.
    """
    most = variances.max(axis=(1, 2), keepdims=True)
    weights = (variances / np.where(most > 0, most, 1))[..., None]

    def distances(x: HostArray, y: HostArray) -> HostArray:
        return np.sqrt(((x - y) ** 2 @ weights).sum(axis=(1, 3)))

    steps = np.c_[distances(tracks[:, :, 1:], tracks[:, :, :-1]), np.zeros(len(last))]
    start = _idle_frames(distances(tracks, tracks[:, :, :1]), steps)
    each, back = np.arange(len(last))[:, None], last[:, None] - np.arange(tracks.shape[2])
    away = distances(tracks, tracks[:, :, -1:])[each, back.clip(0)]
    stop = last - _idle_frames(away, steps[each, (back - 1).clip(0)])
    return np.where(start < stop, start, 0), np.where(start < stop, stop, last)


def _idle_frames(away: HostArray, steps: HostArray) -> HostArray:
    """When each sequence leaves its starting pose for good.

    Both arrays are (sequences, frames): the distances from that pose, and those to the next frame.
    """
    each, frames = np.arange(len(away)), np.arange(away.shape[1])
    low, high = np.multiply.outer(_IDLE, away.max(axis=1))
    near = np.argmax(away > high[:, None], axis=1)  # so many frames, or 0 if nothing ever moves
    steps = np.sort(np.where(frames < near[:, None] - 1, steps, np.inf), axis=1)
    level = np.where(near > 1, np.clip(_JITTERS * steps[each, (near - 1) // 2], low, high), low)
    idle = (frames * ((away <= level[:, None]) & (frames < near[:, None]))).max(axis=1)
    before, after = away[each, idle], away[each, idle + (near > 0)]
    return idle + (level - before) / np.where(near > 0, after - before, 1)


def _resampled(tracks: HostArray, starts: HostArray, stops: HostArray) -> HostArray:
    """`FRAMES` frames of (sequences, bodies, frames, channels) `tracks`, which it may overwrite."""
    for i in np.flatnonzero(stops - starts > FRAMES):
        blur = 0.4 * (stops[i] - starts[i]) / FRAMES
        tracks[i] = gaussian_filter1d(tracks[i], blur, axis=1, mode="nearest")
    times = (starts + np.linspace(0, 1, FRAMES)[:, None] * (stops - starts)).T[:, None]
    (each, bodies, _), before = np.indices((*tracks.shape[:2], 1), sparse=True), times.astype(int)
    earlier = tracks[each, bodies, before]
    poses = tracks[each, bodies, np.minimum(before + 1, tracks.shape[2] - 1)] - earlier
    poses *= (times - before)[..., None]
    return np.add(poses, earlier, out=poses)
