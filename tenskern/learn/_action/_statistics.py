"""What surrounds each frame of a take: statistics of postures, speeds and distances, by window.

A stored model holds frames that are described by these values, so a change to any of them needs a
new version of the stored format.
"""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from tenskern._arrays import HostArray
from tenskern.learn._action._camera import Camera
from tenskern.learn._action._pooling import lengths
from tenskern.learn._stored import record
from tenskern.skeleton._internal import Poses, Tree, extremities, occupied, turned

_LAG = 2  # a velocity spans so many frames on either side, which evens out a tracker's jitter
_HISTORY = 6  # radii of the widest window: so far back goes one more mean, which adds no delay
# A limb ends at the last joint that is seen in this share of the frames that show its best one.
_WELL_SEEN = 0.9
_SAME_SIZE = 1.6  # an animal within this factor of the usual size has only reared or curled


@record("action-window-statistics")
@dataclass(frozen=True, eq=False)
class WindowStatistics:
    """Means, spreads and trends over windows of several widths, in units of the body's size."""

    camera: Camera
    points: HostArray  # the joints that are measured: the centre, and then the extremities
    bone_lengths: HostArray  # the usual ones, in body sizes
    to_centre: HostArray  # (joints, coordinates): the usual offsets, in body sizes
    size: float  # the usual one, in the unit of the training takes
    radii: tuple[int, ...]  # a window holds so many frames on either side of its own
    several: bool  # whether the distances between bodies count
    rate: float = 1.0  # the takes' frame rate divided by that of the training takes

    @classmethod
    def of(
        cls, clips: list[Poses], camera: Camera, radii: tuple[int, ...], *, several: bool
    ) -> "WindowStatistics":
        """With the proportions of the bodies in some (bodies, frames, joints, coordinates)."""
        layout, tree = camera.layout, Tree(camera.layout)
        poses = np.concatenate([x[occupied(x)][:: x.shape[1] // 16 + 1] for x in clips])
        usual = medians(tree.bones(poses.astype(np.float64))[1])
        seen, points = np.mean(~np.isnan(poses[..., 0]), axis=0), [layout.centre]
        for end in extremities(layout):
            limb = [layout.centre, *tree.far[tree.chains[end] > 0].tolist()]
            least = _WELL_SEEN * seen[limb[1:]].max(initial=0)
            points.append([joint for joint in limb if seen[joint] >= least][-1])
        size = tree.reach(usual) or 1.0
        (poses,) = camera.upright([poses.astype(np.float64)])
        to_centre = medians(poses[:, [layout.centre]] - poses) / size
        measured = np.array(list(dict.fromkeys(points)))
        return cls(camera, measured, usual / size, to_centre, size, radii, several)

    @property
    def context(self) -> int:
        """The frames after a frame that its statistics depend on."""
        return self.radii[-1] + self._lag + self._bridges[-1]

    @property
    def history(self) -> int:
        """The frames before a frame that its statistics depend on."""
        return self.context + (_HISTORY - 1) * self.radii[-1]

    @property
    def _bridges(self) -> tuple[int, ...]:
        """The radii that a lost joint is sought in. Bodies that meet hide each other for long."""
        return self.radii if self.several else self.radii[:1]

    def at(self, take: Poses, frames: HostArray) -> HostArray:
        """(frames, statistics) of a (bodies, frames, joints, coordinates) take with NaN for gaps.

        Of several bodies it gives each statistic's least and greatest value, so that their order
        does not matter.
        """
        (take,) = self.camera.upright([take])
        sizes, seen = self._sizes(take, frames), ~np.isnan(take[:, :, self.points, 0])
        take = np.stack([self._with_centre(self._bridged(body)) for body in take])
        points, bodies = take[:, :, self.points], zip(take, sizes, strict=True)
        own = [self._summary(self._own(body), frames, size) for body, size in bodies]
        groups = [own, [self._visibility(x, frames) for x in seen]]
        if self.several:
            pairs = list(permutations(range(len(take)), 2))
            gaps = [
                (self._between(points[i], points[j]), np.fmax(sizes[i], sizes[j])) for i, j in pairs
            ] or [(self._between(points[0], np.nan * points[0]), sizes[0])]
            groups.append([self._summary(x, frames, size) for x, size in gaps])
        ends = (np.fmin, np.fmax)[: 1 + self.several]
        table = np.hstack([end.reduce(group) for group in groups for end in ends])
        return table.clip(-1e6, 1e6).astype(np.float32)

    def _bridged(self, body: Poses) -> Poses:
        """The body with each lost joint at its mean place in the narrowest window that shows it."""
        flat = body.reshape(len(body), -1).copy()
        if len(gaps := np.flatnonzero(np.isnan(flat).any(axis=1))):
            sums = RunningSums(flat)
            for radius in self._bridges:
                means = sums.means(gaps - radius, gaps + radius + 1)
                flat[gaps] = np.where(np.isnan(flat[gaps]), means, flat[gaps])
        return flat.reshape(body.shape)

    def _with_centre(self, body: Poses) -> Poses:
        """Puts a person's hidden centre, as at a desk, at its usual offset from the nearest joint.

        Most statistics are measured from the centre. An animal heads any way, so it has no such
        offset.
        """
        layout, seen = self.camera.layout, ~np.isnan(body[..., 0])
        if self.camera.sided and len(gaps := np.flatnonzero(~seen[:, layout.centre])):
            order = np.argsort(lengths(self.to_centre), kind="stable")
            nearest = order[seen[gaps][:, order].argmax(axis=1)]
            bones = Tree(layout).bones(body[gaps])[1]
            usual = ~np.isnan(bones) @ self.bone_lengths
            sizes = (
                np.nansum(bones, axis=1, keepdims=True) / np.where(usual, usual, np.nan)[:, None]
            )
            body[gaps, layout.centre] = body[gaps, nearest] + sizes * self.to_centre[nearest]
        return body

    def _visibility(self, seen: HostArray, frames: HostArray) -> HostArray:
        """How often each point is seen, which tells of contact. Being few, these count twice."""
        sums = RunningSums(seen)
        windows = [(x, x) for x in self.radii] + [(_HISTORY * self.radii[-1], self.radii[-1])]
        return np.hstack(2 * [sums.means(frames - a, frames + b + 1) for a, b in windows])

    def _sizes(self, take: Poses, frames: HostArray) -> list[HostArray]:
        """Each body's size around the frames, from whichever of its bones are seen."""
        tree, radius, sizes = Tree(self.camera.layout), self.radii[-1], []
        for body in take:
            bones = tree.bones(body)[1]
            totals = np.c_[np.nansum(bones, axis=1), ~np.isnan(bones) @ self.bone_lengths]
            seen, usual = RunningSums(totals).means(frames - radius, frames + radius + 1).T
            size = np.divide(seen, usual, out=np.nan * seen, where=seen * usual > 0)
            if self.several and not self.camera.sided:
                size[~(abs(np.log(size / self.size)) > np.log(_SAME_SIZE))] = self.size
            sizes.append(size)
        return sizes

    def _own(self, body: Poses) -> HostArray:
        """(frames, signals) of one body. Each signal is a length."""
        points, (i, j) = body[:, self.points], np.triu_indices(len(self.points), 1)
        offsets, velocities = points[:, 1:] - points[:, :1], self._velocities(points)
        signals = [lengths(points[:, i] - points[:, j]), lengths(velocities)]
        signals.append(lengths(velocities[:, 1:] - velocities[:, :1]))
        vectors = np.concatenate([offsets, velocities[:, :1]], axis=1)
        if (lefts := list(self.camera.lefts)) and body.shape[-1] == 3:
            rights = np.array(self.camera.partners)[lefts]
            across, depth = np.nansum(body[:, rights] - body[:, lefts], axis=1), self.camera.depth
            vectors = turned(
                vectors, np.arctan2(across[:, depth], across[:, 0])[:, None], (0, depth)
            )
        if self.camera.sided:
            signals.append(vectors.reshape(len(body), -1))
        else:  # an animal heads any way, so its own axes stand in for those of the arena
            axes = offsets / np.maximum(lengths(offsets), 1e-300)[..., None]
            signals.append(np.einsum("fpc,fc->fp", axes, velocities[:, 0]))
        return np.hstack(signals)

    def _between(self, own: Poses, other: Poses) -> HostArray:
        """The distances from one body's points to another's, and how it moves towards that one."""
        i, j = np.triu_indices(own.shape[1])
        distances, towards = lengths(own[:, i] - other[:, j]), other[:, 0] - own[:, 0]
        towards = towards / np.maximum(lengths(towards), 1e-300)[:, None]
        vectors = np.concatenate([own[:, 1:] - own[:, :1], self._velocities(own[:, :1])], axis=1)
        nearest = np.fmin.reduce(distances, axis=1)
        relative = lengths(self._velocities(own[:, 0] - other[:, 0]))
        return np.c_[distances, nearest, relative, np.einsum("fpc,fc->fp", vectors, towards)]

    def _velocities(self, points: Poses) -> Poses:
        """The steps over twice `_LAG` training frames, which are unknown at the ends."""
        steps, lag = np.full_like(points, np.nan), self._lag
        steps[lag:-lag] = (points[2 * lag :] - points[: -2 * lag]) * (_LAG * self.rate / lag)
        return steps

    @property
    def _lag(self) -> int:
        return max(round(_LAG * self.rate), 1)

    def _summary(self, signals: HostArray, frames: HostArray, sizes: HostArray) -> HostArray:
        sums, squares, columns = RunningSums(signals), RunningSums(signals**2), []
        for radius in self.radii:
            start, stop = frames - radius, frames + radius + 1
            mean = sums.means(start, stop)
            spread = np.sqrt(np.maximum(squares.means(start, stop) - mean**2, 0))
            columns += [mean, spread, sums.means(frames, stop) - sums.means(start, frames + 1)]
        columns.append(sums.means(frames - _HISTORY * self.radii[-1], frames + self.radii[-1] + 1))
        # Rounding keeps the order in which a stream adds things up from showing.
        return np.round(np.hstack(columns) / sizes[:, None], 4)


def medians(table: HostArray) -> HostArray:
    """Of each column, without its NaN; 0 for a column that has nothing else."""
    return np.nanmedian(np.where(np.isnan(table).all(axis=0), 0, table), axis=0)


class RunningSums:
    """The means of (frames, signals) over any windows, at a fixed cost each. NaN is skipped."""

    def __init__(self, signals: HostArray) -> None:
        seen = ~np.isnan(signals)
        self._sums, self._counts = np.zeros((2, len(signals) + 1, signals.shape[1]))
        np.cumsum(np.where(seen, signals, 0), axis=0, out=self._sums[1:])
        np.cumsum(seen, axis=0, out=self._counts[1:])

    def means(self, starts: HostArray, stops: HostArray) -> HostArray:
        starts, stops = np.maximum(starts, 0), np.minimum(stops, len(self._sums) - 1)
        counts = self._counts[stops] - self._counts[starts]
        return (self._sums[stops] - self._sums[starts]) / np.where(counts > 0, counts, np.nan)
