"""Predicts with the classifiers that were stored in version 1 of the estimators' format.

They pool three descriptors with tEPN. Nothing here may change a result: their coefficients were
fitted to exactly these descriptors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tenskern._arrays import HostArray
from tenskern._engine import even_slices
from tenskern.descriptors._internal import COORDINATES, TIME, Pivots, host_features
from tenskern.epn import pool
from tenskern.learn._action._camera import Camera
from tenskern.learn._action._pooling import Mirror, directions, packed_mirror, unit
from tenskern.learn._base import Place, to_host
from tenskern.learn._stored import record
from tenskern.skeleton import preprocess, split_bodies
from tenskern.skeleton._internal import Tree, bodies_of, resampled

_FRAMES = 64
_BATCH = 256
_SPACE = Pivots(3, 0.8, *COORDINATES)
_CLOCKS = Pivots(3, 0.5, *TIME), Pivots(4, 0.5, *TIME), Pivots(6, 0.3, *TIME)


@record("action-model")
@dataclass(frozen=True)
class FirstModel:
    """What was tuned."""

    weights: tuple[float, ...]
    mirror: float
    ridge: float
    sharpness: float


@record("action-pivots")
@dataclass(eq=False)
class FirstPivots:
    """The kept training sequences: their log lengths, and each view's standardised descriptors."""

    camera: Camera
    coordinates: int
    durations: Any
    rows: list[Any]
    centres: list[Any]
    scales: list[Any]

    def kernel(
        self, sequences: list[Any], model: FirstModel, place: Place, advance: Callable[[int], None]
    ) -> Any:
        """The kernel between `sequences` and the kept ones."""
        spread, blocks = 2 * max(float(self.durations.var()), 0.05), []
        for some in even_slices(len(sequences), _BATCH):
            views, durations = _described(sequences[some], self.camera, place)
            exponent = 0.03 * (durations[:, None] - self.durations) ** 2 / spread
            for v, (index, sign) in enumerate(self._mirrors):
                x = (views[v] - self.centres[v]) / self.scales[v]
                sides = np.stack([x, sign * x[:, index]] if self.camera.lefts else [x])
                parts = even_slices(len(self.durations), _BATCH)
                distances = np.dstack([_distances(sides, self.rows[v][i], place) for i in parts])
                exponent = exponent + model.weights[v] / sum(model.weights) * distances
            gaussians = np.exp(-0.25 * exponent)
            blocks.append(1 + gaussians[0] + model.mirror * gaussians[-1])
            advance(some.stop - some.start)
        return np.concatenate(blocks)

    @cached_property
    def _mirrors(self) -> list[Mirror]:
        partners, coordinates = np.array(self.camera.partners), self.coordinates
        flips = np.r_[-1, np.ones(coordinates - 1)]
        pivots = np.arange(2 * coordinates * _SPACE.count).reshape(2, coordinates, -1)
        pivots[:, 0] = pivots[:, 0, ::-1]
        swapped = (partners[:, None] * coordinates + np.arange(coordinates)).reshape(-1)
        return [
            packed_mirror(partners, pivots.reshape(-1), np.ones(pivots.size), 3, 3),
            packed_mirror(partners, np.arange(3 * coordinates), np.tile(flips, 3), 4, 3),
            packed_mirror(np.zeros(1, int), swapped, np.tile(flips, len(partners)), 6, 2),
        ]


def _distances(x: HostArray, rows: HostArray, place: Place) -> Any:
    y = rows.astype(np.float64)
    return (x * x).sum(axis=2)[..., None] + (y * y).sum(axis=1) - 2 * to_host(place(x) @ place(y).T)


def _described(sequences: list[Any], camera: Camera, place: Place) -> tuple[list[Any], Any]:
    """Each view's unit rows, and the log lengths."""
    tracks, owners = split_bodies(map(bodies_of, sequences))
    tracks = [track.astype(np.float64) for track in tracks]
    steps: dict[str, Any] = {"centre": "sequence", "bones": False, "scale": "skeleton"}
    tracks = preprocess(tracks, camera.layout, coordinates=3, **steps)
    smooth = [_blurred(x, 0.4 * len(x) / _FRAMES, 0) if len(x) > _FRAMES else x for x in tracks]
    poses = np.stack([resampled(x, _FRAMES) for x in smooth])
    poses, frontal = camera.facing(np.clip(poses, -1e100, 1e100))
    tree, count = Tree(camera.layout), len(poses)
    velocity = np.gradient(_blurred(poses, 1.4, 1), axis=1)
    fastest = np.sqrt((velocity**2).sum(axis=3).mean(axis=1).max(axis=1))
    velocity = 1.5 * np.tanh(velocity / (3 * np.maximum(fastest, 1e-5)[:, None, None, None]))
    motion = 1.5 * np.tanh((poses - poses.mean(axis=1, keepdims=True)) / 0.75)
    bones = directions(poses, tree)

    def by_joint(*parts: Any) -> Any:
        return np.concatenate([x[:, ::2] for x in parts], axis=3).swapaxes(1, 2)

    def pooled(x: HostArray, clock: Pivots, weight: float, gamma: float, order: int) -> Any:
        time = host_features(clock, np.linspace(0, 1, x.shape[-2]), weight).T
        x = np.concatenate([x, np.broadcast_to(time, (*x.shape[:-1], clock.count))], axis=-1)
        return unit(to_host(pool(place(x), gamma, order=order)).reshape(count, -1))

    states = by_joint(bones, 1.6 * velocity)
    states = host_features(_SPACE, states, 0.36).swapaxes(3, 4).reshape(*states.shape[:3], -1)
    rows = [
        pooled(states, _CLOCKS[0], 0.25, 0.45, 3),
        pooled(by_joint(0.5 * bones, motion, velocity), _CLOCKS[1], 0.5, 0.45, 3),
        pooled(directions(frontal, tree).reshape(count, _FRAMES, -1), _CLOCKS[2], 1, 0.3, 2),
    ]
    frames, main = np.array([len(x) for x in tracks]), np.unique(owners, return_index=True)[1]
    shares = 0.5 * np.minimum(frames / frames[main][owners], 1)
    shares[main] = 1
    return [unit(np.add.reduceat(x * shares[:, None], main)) for x in rows], np.log(frames[main])


def _blurred(x: HostArray, frames: float, axis: int) -> Any:
    return gaussian_filter1d(x, frames, axis=axis, mode="nearest")
