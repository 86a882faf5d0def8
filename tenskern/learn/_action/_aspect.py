"""Fractions of an image hide its aspect ratio, which the body's proportions give away.

A proportion is the logarithm of a body's width over its height. Where a clip's is unlike those of
the training clips, it is also judged with y stretched to fit them.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tenskern.learn._stored import record
from tenskern.skeleton import Layout
from tenskern.skeleton._internal import Poses, Tree, binary_unit, main_track, trunk_joints, voters

_STEP = math.log(4 / 3)  # the usual images, from 9:16 to 16:9, are whole steps apart
_USUAL_STEPS = (1, 2, 4)  # from 16:9 to 4:3, to a square or pixels, and to 9:16
_IMAGE = (-0.5, 1.5)  # trackers guess at joints beyond the image's edges


@record("action-proportions")
@dataclass(frozen=True)
class Proportions:
    """The training bodies' proportions: their first decile, their median and their last decile."""

    low: float
    usual: float
    high: float
    fractions: bool  # whether the training clips were in fractions of an image

    @classmethod
    def of(cls, sequences: list[Poses], layout: Layout) -> "Proportions | None":
        """Of clean sequences, or None if they cannot be from images or show no proportions."""
        tracks, tree = [main_track(x) for x in voters(sequences)], Tree(layout)
        fractions = bool(np.mean([_in_fractions(x) for x in tracks]) > 0.5)
        if not fractions and tracks[0].shape[-1] != 2:
            return None
        found = [_proportion(x, trunk_joints(layout), tree) for x in tracks]
        if not (measured := [x for x in found if x is not None]):
            return None
        low, usual, high = np.quantile(measured, [0.1, 0.5, 0.9]).tolist()
        return cls(low, usual, high, fractions)

    def corrected(
        self, sequences: list[Poses], layout: Layout, known: NDArray[np.bool_]
    ) -> list[tuple[int, Poses]]:
        """Stretched copies that are worth judging, each with its index in the clean `sequences`.

        A proportion between the deciles stands if the sequence is `known` as it is. So does that of
        a hand or an animal, which turns freely.
        """
        copies, trunk, tree = [], trunk_joints(layout), Tree(layout)
        for i, poses in enumerate(sequences):
            if not (self.fractions or _in_fractions(poses)):
                continue
            own = _proportion(main_track(poses), trunk, tree)
            if own is None or abs(own - self.usual) < _STEP / 2:
                continue
            if self.low <= own <= self.high and (known[i] or layout.hips is None):
                continue
            steps = abs(own - self.usual) / _STEP
            for count in _USUAL_STEPS[:2] if steps < _USUAL_STEPS[1] else _USUAL_STEPS[1:]:
                stretch = math.exp(math.copysign(count * _STEP, own - self.usual))
                copies.append((i, poses * [1, stretch, 1][: poses.shape[-1]]))
        return copies


def _in_fractions(poses: Poses) -> bool:
    """Whether x and y stay about the unit square, and mostly within it."""
    plane = poses[..., :2][~np.isnan(poses).any(axis=-1)]
    inside = (plane >= 0) & (plane <= 1)
    return bool(_IMAGE[0] < plane.min() and plane.max() < _IMAGE[1] and inside.mean() > 0.8)


def _proportion(track: Poses, trunk: tuple[int, ...], tree: Tree) -> float | None:
    """That of the `trunk` if it is seen, since it keeps its shape, and otherwise of all bones.

    Turning and bending only shorten a trunk, so it is measured in its fuller frames.
    """
    if track.shape[-1] < 2:
        return None
    track = track / binary_unit(track)
    corners = track[:, list(trunk), :2]
    if trunk and len(corners := corners[~np.isnan(corners).any(axis=(1, 2))]):
        widths = abs(corners[:, ::2, 0] - corners[:, 1::2, 0]).sum(axis=1)
        heights = abs(corners[:, :2, 1] - corners[:, 2:, 1]).sum(axis=1)
        width, height = np.quantile([widths, heights], 0.75, axis=1)
    else:
        width, height = np.nansum(abs(tree.bones(track)[0][..., :2]), axis=(0, 1))
    return math.log(width) - math.log(height) if width > 0 and height > 0 else None
