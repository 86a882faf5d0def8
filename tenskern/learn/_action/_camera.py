"""Which way bodies and hands face, and turning them to the front."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tenskern._arrays import HostArray
from tenskern.learn._action._pooling import lengths, unit
from tenskern.learn._stored import record
from tenskern.skeleton import Layout
from tenskern.skeleton._internal import ground_axes, hand_joints, joint_keys, turned

_FRONTAL = np.radians(90)  # headings well within this of the usual one count as part of the action
_SCATTERED = np.radians(25)  # a median turn from the usual heading that means several viewpoints
_FLAT = 0.03  # a curl of the fingers, in palm widths, too slight to tell the palm from the back
_AIMLESS = 0.25  # a hand's line of heading is up to 2 long; a shorter one than this tells nothing


@record("action-camera")
@dataclass(frozen=True)
class Camera:
    """Which way the training bodies face: their `usual` heading, and whether that varies much."""

    layout: Layout
    depth: int
    partners: tuple[int, ...]  # `layout.mirrored`, as the names were read when fitting
    lefts: tuple[int, ...]  # the joints that, with their partners, give a body's heading
    usual: float = 0.0
    scattered: bool = False
    hand: tuple[int, ...] = ()  # `hand_joints`, if the layout is a hand's
    x_up: bool = False  # whether x and y change places before all else, so that y is up
    palm: int = 1  # -1 if the training palms are nearer to facing along the vertical than against

    @classmethod
    def of(cls, layout: Layout, vertical: int) -> "Camera":
        """One that has seen no body yet."""
        shoulders = [i for i, x in enumerate(joint_keys(layout.names)) if {"left", "shoulder"} <= x]
        lefts = () if layout.hips is None else tuple(sorted({layout.hips[0], *shoulders}))
        depth, hand = ground_axes(vertical)[1], hand_joints(layout)
        return cls(layout, depth, layout.mirrored, lefts, hand=hand, x_up=vertical == 0)

    def upright(self, sequences: list[Any]) -> list[Any]:
        """The sequences with a horizontal x, which turning and mirroring count on."""
        if not self.x_up:
            return sequences
        return [x[..., [1, 0, 2][: x.shape[-1]]] for x in sequences]

    def fitted(self, poses: HostArray) -> "Camera":
        """One that has seen these (bodies, frames, joints, coordinates) poses."""
        if poses.shape[3] < 3:
            return self
        cameras = [replace(self, palm=palm) for palm in (1, -1)]
        camera = max(cameras, key=lambda x: float(lengths(x._lines(poses)[0]).sum()))
        lines, sides = camera._lines(poses)
        headings = sides * np.arctan2(lines[:, self.depth], lines[:, 0])
        usual = np.angle(np.exp(1j * headings).sum())
        scattered = np.median(abs(_wrapped(headings - usual))) > _SCATTERED
        return replace(camera, usual=float(usual), scattered=bool(scattered))

    @property
    def sided(self) -> bool:
        """Whether a skeleton's mirror image is one of the same layout."""
        return bool(self.lefts or self.hand)

    def facing(self, poses: HostArray) -> tuple[Any, Any]:
        """The bodies turned to face the front: all but small turns undone, and all undone."""
        if poses.shape[3] < 3:
            return poses, poses
        lines, sides = self._lines(poses)
        usual = sides * self.usual
        turns = _wrapped(np.arctan2(lines[:, self.depth], lines[:, 0]) - usual)
        if self.hand:
            turns = np.where(lengths(lines) < _AIMLESS, 0, turns)
        kept = 0 if self.scattered else turns * np.exp(-((turns / _FRONTAL) ** 4))
        whole, most = (
            x.astype(poses.dtype)[:, None, None] for x in (usual + turns, usual + turns - kept)
        )
        return turned(poses, most, (0, self.depth)), turned(poses, whole, (0, self.depth))

    def _lines(self, poses: HostArray) -> tuple[Any, Any]:
        """Each skeleton's line from left to right; and 1, or -1 for a hand of the other side."""
        if self.hand:
            return self._hand_lines(poses.mean(axis=1))
        lefts = np.array(self.lefts, dtype=int)
        rights = np.array(self.partners)[lefts]
        return (poses[:, :, rights] - poses[:, :, lefts]).sum(axis=(1, 2)), np.ones(len(poses))

    def _hand_lines(self, hands: HostArray) -> tuple[Any, Any]:
        """The knuckles give the line unless they stand upright, and the fingers unless they do.

        A left hand's knuckles run the other way. The side to which the thumb and the fingers curl
        tells the two apart.
        """
        index, little, *curling = (hands[:, j] - hands[:, self.layout.centre] for j in self.hand)
        across, forward = little - index, unit(index + little)
        normal = unit(np.cross(across, forward))
        curl = (np.mean(curling, axis=0) * normal).sum(axis=1) / np.maximum(lengths(across), 1e-9)
        lines = self.palm * np.tanh(curl / _FLAT)[:, None] * unit(across)
        lines[:, 3 - self.depth] = 0
        lines[:, 0] += forward[:, self.depth]
        lines[:, self.depth] -= forward[:, 0]
        return lines, np.where(curl < 0, -1.0, 1.0)


def _wrapped(angles: HostArray) -> Any:
    return (angles + np.pi) % (2 * np.pi) - np.pi
