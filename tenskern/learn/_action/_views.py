"""What `ActionClassifier` sees of a clip: whitened moments of its features over time.

A stored model holds descriptors made here, so a change to any value needs a new version of the
stored format, and the old values kept for the old version.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tenskern._arrays import HostArray
from tenskern.descriptors._internal import TIME, Pivots, host_features
from tenskern.epn import pool
from tenskern.learn._action._camera import Camera
from tenskern.learn._action._clips import FRAMES, Clips
from tenskern.learn._action._pooling import Mirror, lengths, packed_mirror, unit
from tenskern.learn._base import Place, to_host
from tenskern.learn._stored import record
from tenskern.skeleton._internal import Tree, extremities

VIEWS = ("bones", "paths", "coordination", "reach", "between")

_STEPS = FRAMES // 2  # once velocities are known, half the frames do
_SLOWEST = 0.002  # body sizes a frame; slower motion, such as jitter, is not scaled up
_WITHIN = np.linspace(0.1, 1.3, 4, dtype="float32"), 0.35  # pivots of a distance, and their width
_ACROSS = np.linspace(0.1, 2.2, 4, dtype="float32"), 0.6


@record("action-anatomy")
@dataclass(frozen=True, eq=False)
class Anatomy:
    """The points that the views measure, as rows of weights of the joints.

    Each set is its own mirror image, so mirroring a clip only permutes its descriptors.
    """

    bones: Any  # (joints, joints): each joint less its parent
    ends: Any  # (ends, joints): the extremities, and then the trunk
    partners: Any  # of the joints
    end_partners: Any

    @classmethod
    def of(cls, camera: Camera) -> "Anatomy":
        layout, partners = camera.layout, np.array(camera.partners)
        tree, joints = Tree(layout), np.eye(len(partners), dtype="float32")
        bones = np.zeros_like(joints)
        bones[tree.far] = joints[tree.far] - joints[tree.near]
        ends = extremities(layout)
        trunk = joints[list(layout.hips or (layout.centre, partners[layout.centre]))].mean(axis=0)
        return cls(
            (bones + bones[partners][:, partners]) / 2,
            np.vstack([joints[ends], trunk]),
            partners,
            np.array([*(ends.index(x) for x in partners[ends]), len(ends)]),
        )


class _Features:
    """What the descriptors of some clips are made of, each (bodies, items, frames, channels)."""

    def __init__(self, clips: Clips, camera: Camera, anatomy: Anatomy) -> None:
        self.clips, self.anatomy = clips, anatomy
        poses, frontal = (
            np.ascontiguousarray(x.swapaxes(1, 2)) for x in camera.facing(clips.poses)
        )
        velocity = _slopes(FRAMES, 1.4)[::2] @ poses
        poses, frontal = poses[:, :, ::2], frontal[:, :, ::2]
        fastest = np.sqrt((lengths(velocity) ** 2).mean(axis=2).max(axis=1) + _SLOWEST**2)
        self.velocity: Any = _squashed(velocity / (2 * fastest[:, None, None, None]))
        self.motion: Any = _squashed(2 * (poses - poses.mean(axis=2, keepdims=True)))
        self.bones: Any = unit(_combined(anatomy.bones, poses))
        self.frontal_bones: Any = unit(_combined(anatomy.bones, frontal))
        ends, (i, j) = _combined(anatomy.ends, frontal), _pairs(len(anatomy.ends))
        self.gaps: Any = ends[:, i] - ends[:, j]
        self.distances: Any = lengths(self.gaps)[..., None]

    @cached_property
    def partnered(self) -> Any:
        """Each sequence's second body, or its first if it has no other."""
        first = self.clips.first
        return first + (np.diff(first, append=len(self.clips.poses)) > 1)

    @cached_property
    def crossings(self) -> Any:
        """The distances from each end of a sequence's first body to each end of its second."""
        clips = self.clips
        ends = _combined(self.anatomy.ends, clips.poses[:, ::2].swapaxes(1, 2))
        ends = ends * clips.sizes[:, None, None, None] + clips.places[:, None, None]
        size = (1 + clips.sizes[self.partnered])[:, None, None, None] / 2
        distances = lengths(ends[clips.first][:, :, None] - ends[self.partnered][:, None]) / size
        return distances.reshape(len(distances), -1, _STEPS, 1)


@dataclass(frozen=True)
class Part:
    """One descriptor: the whitened moment of some features and of time, in blocks."""

    view: str
    weight: float  # within its view
    features: Callable[[_Features], list[Any]]
    # The mirror image's (blocks, channels, signs), given the anatomy and each coordinate's sign.
    mirror: Callable[[Anatomy, Any], tuple[Any, Any, Any]]
    clock: tuple[int, float, float] = (3, 0.5, 0.5)  # time's pivots: count, bandwidth and weight
    order: int = 3
    gamma: float = 1 / 2  # like the ridge, that of the whitening
    ridge: float = 5e-4


def _bone_states(x: _Features) -> list[Any]:
    """Bones and velocities, and a bump of each coordinate, which tells large values from small."""
    states = np.concatenate([x.bones, 1.6 * x.velocity], axis=3)
    return [states, 0.8 * np.exp(-3 * states * states) - 0.3]


def _distance_states(distances: HostArray, pivots: Any, width: float) -> list[Any]:
    return [0.95 * np.exp(-(((distances - pivots) / width) ** 2)), _rates(distances, 10)]


def _together(*parts: Any) -> list[Any]:
    """One block that holds the channels of all items."""
    return [x.swapaxes(1, 2).reshape(len(x), 1, _STEPS, -1) for x in parts]


def _by_joint(vectors: int, unsigned: int) -> Callable[[Anatomy, Any], tuple[Any, Any, Any]]:
    """The mirror of a part that has one block for each joint.

    A block's channels are first `vectors` whose x changes sign in a mirror, and then `unsigned`
    vectors, which stay as they are.
    """

    def mirror(anatomy: Anatomy, flips: HostArray) -> tuple[Any, Any, Any]:
        signs = np.r_[np.tile(flips, vectors), np.ones(unsigned * len(flips))]
        return anatomy.partners, np.arange(len(signs)), signs

    return mirror


def _mirrored_pairs(anatomy: Anatomy) -> tuple[Any, Any]:
    """Where each pair of ends goes, and -1 where its two ends change places."""
    count = len(anatomy.ends)
    (i, j), index = _pairs(count), np.zeros((count, count), int)
    index[i, j] = index[j, i] = np.arange(len(i))
    i, j = anatomy.end_partners[i], anatomy.end_partners[j]
    return index[i, j], np.sign(j - i)


def _mirrored_gaps(anatomy: Anatomy, flips: HostArray) -> tuple[Any, Any, Any]:
    pairs, turns = _mirrored_pairs(anatomy)
    signs = turns[:, None] * flips
    return pairs, np.arange(2 * len(flips) + 1), np.c_[signs, signs, np.ones(len(pairs))]


def _mirrored_crossings(anatomy: Anatomy) -> Any:
    partners = anatomy.end_partners
    return (partners[:, None] * len(partners) + partners).reshape(-1)


def _in_one_block(items: Any, signs: Any = (1,), copies: int = 1) -> tuple[Any, Any, Any]:
    """The mirror of `_together`, if the `items` of each of its `copies` are permuted."""
    items = (len(items) * np.arange(copies)[:, None] + items).reshape(-1)
    channels = (items[:, None] * len(signs) + np.arange(len(signs))).reshape(-1)
    return np.zeros(1, int), channels, np.tile(signs, len(items))


_SECOND_ORDER: dict[str, Any] = {"order": 2, "gamma": 1 / 3, "ridge": 2e-5}
_PARTS = (
    Part("bones", 1, _bone_states, _by_joint(2, 2)),
    Part("paths", 1, lambda x: [0.5 * x.bones, x.motion, x.velocity], _by_joint(3, 0)),
    Part(
        "coordination",
        1 / 3,
        lambda x: _together(x.velocity),
        lambda anatomy, flips: _in_one_block(anatomy.partners, flips),
        (6, 0.3, 1),
        **_SECOND_ORDER,
    ),
    Part(
        "coordination",
        4 / 9,
        lambda x: _together(x.frontal_bones),
        lambda anatomy, flips: _in_one_block(anatomy.partners, flips),
        (6, 0.3, 1),
        **_SECOND_ORDER,
    ),
    Part(
        "coordination",
        2 / 9,
        lambda x: _together(np.sqrt(lengths(x.velocity)[..., None] + 1e-3)),
        lambda anatomy, flips: _in_one_block(anatomy.partners),
        (6, 0.3, 0.3),
        **_SECOND_ORDER,
    ),
    Part(
        "reach",
        1 / 2,
        lambda x: _distance_states(x.distances, *_WITHIN),
        lambda anatomy, flips: (_mirrored_pairs(anatomy)[0], np.arange(5), 1),
    ),
    Part(
        "reach",
        1 / 3,
        lambda x: [unit(x.gaps), _rates(x.gaps, 5), _squashed(x.distances - 0.7)],
        _mirrored_gaps,
    ),
    Part(
        "reach",
        1 / 6,
        lambda x: _together(np.log(x.distances + 0.2), _rates(x.distances, 10)),
        lambda anatomy, flips: _in_one_block(_mirrored_pairs(anatomy)[0], copies=2),
        (5, 0.3, 0.5),
        **_SECOND_ORDER,
    ),
    Part(
        "between",
        1,
        lambda x: _distance_states(x.crossings, *_ACROSS),
        lambda anatomy, flips: (_mirrored_crossings(anatomy), np.arange(5), 1),
    ),
)


def parts(several: bool) -> list[Part]:
    """The descriptors of a model of one body, or of `several`."""
    return [part for part in _PARTS if several or part.view != "between"]


def describe(
    clips: Clips, camera: Camera, anatomy: Anatomy, several: bool, place: Place
) -> list[Any]:
    """A (sequences, size) float32 array for each of the `parts`. No row is longer than 1."""
    features, rows = _Features(clips, camera, anatomy), []
    for part in parts(several):
        channels = part.features(features)
        time = np.broadcast_to(_clock(*part.clock), (*channels[0].shape[:3], part.clock[0]))
        # A wide second moment is nearly singular, so float32's rounding would grow 500-fold.
        x = np.concatenate([*channels, time], axis=3, dtype="float64" if part.order == 2 else None)
        x = to_host(pool(place(x), part.gamma, order=part.order, method="whiten", ridge=part.ridge))
        x = x.astype("float32", copy=False)
        if part.view == "paths":  # the path of a joint that stays put is mostly jitter
            travel = lengths(features.motion.reshape(*x.shape[:2], -1))
            x = x * np.sqrt(travel / (travel.max(axis=1, keepdims=True) + 0.01) + 0.1)[..., None]
        if part.view == "between":
            rows.append(_of_either_order(x, features))
            continue
        x = unit(x.reshape(len(x), -1))
        if len(x) > len(clips.first):
            x = unit(np.add.reduceat(x * clips.shares[:, None], clips.first))
        rows.append(x)
    return rows


def mirrors(anatomy: Anatomy, coordinates: int, several: bool) -> list[Mirror]:
    """What mirroring does to each of the `parts`."""
    flips = np.r_[-1, np.ones(coordinates - 1)]
    return [
        packed_mirror(*part.mirror(anatomy, flips), part.clock[0], part.order)
        for part in parts(several)
    ]


def _of_either_order(blocks: Any, features: _Features) -> Any:
    """The more active body leads, and two that are as active count alike. One alone gives zeros."""
    count, second = len(features.anatomy.ends), features.partnered
    shares = (features.clips.shares[second] * (second > features.clips.first))[:, None]
    swapped = blocks.reshape(len(blocks), count, count, -1).swapaxes(1, 2).reshape(len(blocks), -1)
    blend = unit(blocks.reshape(len(blocks), -1) + shares**2 * swapped)
    return blend * np.minimum(4 * shares, 1)


def _combined(weights: HostArray, joints: Any) -> Any:
    """Weighted sums of (bodies, joints, frames, coordinates) over the joints."""
    points = weights @ joints.reshape(*joints.shape[:2], -1)
    return points.reshape(*points.shape[:2], *joints.shape[2:])


def _rates(x: HostArray, gain: float) -> Any:
    return np.tanh(gain * (_slopes(_STEPS, 0.7) @ x))


def _squashed(x: HostArray) -> Any:
    """Keeps a long walk, or a tracker's jump, from drowning the other features."""
    return 1.5 * np.tanh(x / 1.5)


@cache
def _slopes(frames: int, blur: float) -> Any:
    """The matrix that smooths a signal and takes its derivative."""
    smooth = gaussian_filter1d(np.eye(frames), blur, axis=0, mode="nearest")
    return np.gradient(smooth, axis=0).astype("float32")


@cache
def _clock(count: int, bandwidth: float, weight: float) -> Any:
    pivots = Pivots(count, bandwidth, *TIME)
    return host_features(pivots, np.linspace(0, 1, _STEPS), weight).T.astype("float32")


@cache
def _pairs(count: int) -> Any:
    return np.triu_indices(count, 1)
