"""What `ActionClassifier` sees of a raw sequence: three descriptors, and their mirror images."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tenskern.algebra._internal import _simplex
from tenskern.descriptors._internal import COORDINATES, TIME, Pivots, host_features
from tenskern.epn import pool
from tenskern.learn._base import Place, to_host
from tenskern.learn._stored import record
from tenskern.skeleton import Layout, preprocess, resample, split_bodies
from tenskern.skeleton._internal import Tree, depth_axis, joint_keys, turned

VIEWS = ("bones", "paths", "coordination")

_FRAMES = 64
_SPACE = Pivots(3, 0.8, *COORDINATES)
_CLOCKS = Pivots(3, 0.5, *TIME), Pivots(4, 0.5, *TIME), Pivots(6, 0.3, *TIME)
_FRONTAL = np.radians(90)  # headings well within this of the usual one count as part of the action
_SCATTERED = np.radians(25)  # a median turn from the usual heading that means several viewpoints
_SIDEWAYS = 0.3  # the vertical's mean share of a squared left-to-right line; about 0.01 if upright


@dataclass(frozen=True)
class Bodies:
    """Every body of some sequences, in units of its own size, about its mean place."""

    poses: Any  # (bodies, _FRAMES, joints, coordinates)
    frames: Any  # how many showed each body
    owners: Any  # the sequence that each is in

    @classmethod
    def of(cls, sequences: list[Any], layout: Layout) -> "Bodies":
        tracks, owners = split_bodies(sequences)
        tracks = [track.astype(np.float64) for track in tracks]
        tracks = preprocess(tracks, layout, centre="sequence", bones=False, scale="skeleton")
        smooth = [_blurred(x, 0.4 * len(x) / _FRAMES, 0) if len(x) > _FRAMES else x for x in tracks]
        poses = np.clip(np.stack(resample(smooth, _FRAMES)), -1e100, 1e100)
        return cls(poses, np.array([len(x) for x in tracks]), owners)

    @property
    def main(self) -> Any:
        """The index of each sequence's first body."""
        return np.unique(self.owners, return_index=True)[1]


@record("action-camera")
@dataclass(frozen=True)
class Camera:
    """Which way the training bodies face: their `usual` heading, and whether that varies much."""

    layout: Layout
    depth: int
    partners: tuple[int, ...]  # `layout.mirrored`, as the names were read when fitting
    lefts: tuple[int, ...]  # the joints that, with their partners, give the heading
    usual: float = 0.0
    scattered: bool = False
    sideways: bool = False  # whether the axis taken for the vertical is probably another

    @classmethod
    def of(cls, layout: Layout, vertical: int) -> "Camera":
        """One that has seen no body yet."""
        shoulders = [i for i, x in enumerate(joint_keys(layout.names)) if {"left", "shoulder"} <= x]
        lefts = () if layout.hips is None else tuple(sorted({layout.hips[0], *shoulders}))
        return cls(layout, depth_axis(vertical), layout.mirrored, lefts)

    @classmethod
    def fitted(cls, bodies: Bodies, layout: Layout, vertical: int) -> "Camera":
        camera, poses = cls.of(layout, vertical), bodies.poses[bodies.main]
        headings = camera.headings(poses)
        usual = np.angle(np.exp(1j * headings).sum())
        scattered = np.median(abs(_wrapped(headings - usual))) > _SCATTERED
        sideways = np.mean(_unit(camera._across(poses))[:, vertical] ** 2) > _SIDEWAYS
        return replace(
            camera, usual=float(usual), scattered=bool(scattered), sideways=bool(sideways)
        )

    def headings(self, poses: Any) -> Any:
        """The angle from x of each body's mean left-to-right line; 0 if there is none."""
        across = self._across(poses)
        return np.arctan2(across[:, self.depth], across[:, 0])

    def _across(self, poses: Any) -> Any:
        if not self.lefts or poses.shape[3] < 3:
            return np.zeros((len(poses), 3))
        lefts, rights = list(self.lefts), np.take(self.partners, self.lefts)
        return (poses[:, :, rights] - poses[:, :, lefts]).sum(axis=(1, 2))

    def facing(self, poses: Any) -> tuple[Any, Any]:
        """The bodies turned to face the front: all but small turns undone, and all undone."""
        if poses.shape[3] < 3:
            return poses, poses
        turns = _wrapped(self.headings(poses) - self.usual)[:, None, None]
        kept = 0 if self.scattered else turns * np.exp(-((turns / _FRONTAL) ** 4))
        whole = self.usual + turns
        return turned(poses, whole - kept, self.depth), turned(poses, whole, self.depth)


def describe(bodies: Bodies, camera: Camera, place: Place) -> list[Any]:
    """One (sequences, size) array of unit rows for each of `VIEWS`."""
    poses, frontal = camera.facing(bodies.poses)
    tree, count = Tree(camera.layout), len(poses)
    velocity = np.gradient(_blurred(poses, 1.4, 1), axis=1)
    fastest = np.sqrt((velocity**2).sum(axis=3).mean(axis=1).max(axis=1))
    velocity = _squashed(velocity / (2 * np.maximum(fastest, 1e-5)[:, None, None, None]))
    motion = _squashed(2 * (poses - poses.mean(axis=1, keepdims=True)))
    bones = _directions(poses, tree)

    def by_joint(*parts: Any) -> Any:
        """(bodies, joints, frames, channels). Once velocities are known, half the frames do."""
        return np.concatenate([x[:, ::2] for x in parts], axis=3).swapaxes(1, 2)

    def pooled(x: Any, clock: Pivots, weight: float, gamma: float, order: int) -> Any:
        time = host_features(clock, np.linspace(0, 1, x.shape[-2]), weight).T
        x = np.concatenate([x, np.broadcast_to(time, (*x.shape[:-1], clock.count))], axis=-1)
        return _unit(to_host(pool(place(x), gamma, order=order)).reshape(count, -1))

    states = by_joint(bones, 1.6 * velocity)
    states = host_features(_SPACE, states, 0.36).swapaxes(3, 4).reshape(*states.shape[:3], -1)
    rows = [
        pooled(states, _CLOCKS[0], 0.25, 0.45, 3),
        pooled(by_joint(0.5 * bones, motion, velocity), _CLOCKS[1], 0.5, 0.45, 3),
        pooled(_directions(frontal, tree).reshape(count, _FRAMES, -1), _CLOCKS[2], 1, 0.3, 2),
    ]
    # A further body counts half, at most: trackers also find bodies in furniture.
    shares = 0.5 * np.minimum(bodies.frames / bodies.frames[bodies.main][bodies.owners], 1)
    shares[bodies.main] = 1
    if len(bodies.main) == count:
        return rows
    return [_unit(np.add.reduceat(x * shares[:, None], bodies.main)) for x in rows]


def mirrors(mirrored: tuple[int, ...], coordinates: int) -> list[tuple[Any, Any]]:
    """For each view, (index, sign) such that ``sign * row[index]`` describes the mirror image."""
    partners, flips = np.array(mirrored), np.r_[-1, np.ones(coordinates - 1)]
    pivots = np.arange(2 * coordinates * _SPACE.count).reshape(2, coordinates, -1)
    pivots[:, 0] = pivots[:, 0, ::-1]
    swapped = (partners[:, None] * coordinates + np.arange(coordinates)).reshape(-1)
    return [
        _packed_mirror(partners, pivots.reshape(-1), np.ones(pivots.size), _CLOCKS[0], 3),
        _packed_mirror(partners, np.arange(3 * coordinates), np.tile(flips, 3), _CLOCKS[1], 3),
        _packed_mirror(np.zeros(1, int), swapped, np.tile(flips, len(partners)), _CLOCKS[2], 2),
    ]


def _packed_mirror(blocks: Any, channels: Any, signs: Any, clock: Pivots, order: int) -> Any:
    """What permuting `blocks` of packed tensors, and their features' signed `channels`, does."""
    side = len(channels) + clock.count
    channels, signs = np.r_[channels, len(channels) : side], np.r_[signs, np.ones(clock.count)]
    tuples = _simplex.tuples(side, order)
    index = blocks[:, None] * tuples.shape[1] + _simplex.positions(side, channels[tuples])
    return index.reshape(-1), np.tile(signs[tuples].prod(axis=0), len(blocks)).astype("float32")


def _directions(poses: Any, tree: Tree) -> Any:
    """At each joint, the unit vector along the bone that ends there; zero at the centre."""
    directions = np.zeros_like(poses)
    directions[:, :, tree.far] = _unit(poses[:, :, tree.far] - poses[:, :, tree.near])
    return directions


def _unit(x: Any) -> Any:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-9)


def _squashed(x: Any) -> Any:
    """Keeps a long walk, or a tracker's jump, within sight of the pivots."""
    return 1.5 * np.tanh(x / 1.5)


def _blurred(x: Any, frames: float, axis: int) -> Any:
    return gaussian_filter1d(x, frames, axis=axis, mode="nearest")


def _wrapped(angles: Any) -> Any:
    return (angles + np.pi) % (2 * np.pi) - np.pi
