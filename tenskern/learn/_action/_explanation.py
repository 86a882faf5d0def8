"""Why a clip got its class: what the class's score loses when a part of the clip is held still."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from tenskern._arrays import HostArray
from tenskern.learn._action._scorer import Predictions
from tenskern.skeleton._internal import Poses, Tree, filled, occupied

_STRETCHES = 12  # of time, each of which overlaps half of the next


@dataclass(frozen=True, eq=False)
class Explanation:
    """Each joint's and each frame's part in one clip's class.

    Attributes
    ----------
    label
        The predicted class.
    joints
        (joints,) shares, which add up to 1. They are all 0 if no joint's motion matters.
    frames
        (frames,) shares, likewise.
    """

    label: Hashable
    joints: HostArray
    frames: HostArray


def explained(
    sequence: Poses, predict: Callable[[list[Poses]], Predictions], tree: Tree, classes: HostArray
) -> Explanation:
    """Of a clean sequence, all of whose bodies count."""
    bodies = sequence.reshape(-1, *sequence.shape[-3:]).astype(np.float64)
    shown = occupied(bodies)
    lost, bodies = np.isnan(bodies) | ~shown[..., None, None], bodies.copy()
    for body, seen in zip(bodies, shown, strict=True):
        if seen.any():
            body[seen] = filled(body[seen], tree)
    frames = np.flatnonzero(shown.any(axis=0))
    ends = np.linspace(0, len(frames) - 1, min(_STRETCHES + 2, len(frames))).round().astype(int)
    stretches = [frames[a : b + 1] for a, b in zip(ends, ends[2:], strict=False)]

    def scores(copies: list[Poses]) -> HostArray:
        return predict([np.where(lost, np.nan, x) for x in copies]).scores

    (own,) = scores([bodies])
    best, n_joints = own.argmax(), bodies.shape[2]
    held = scores([_with_joint_held(bodies, shown, j, tree.centre) for j in range(n_joints)])
    joints = np.maximum(own[best] - held[:, best], 0) * ~lost.all(axis=(0, 1, 3))
    times, covers = np.zeros((2, bodies.shape[1]))
    if stretches:
        skipped = scores([_with_stretch_skipped(bodies, shown, x) for x in stretches])
        for stretch, loss in zip(stretches, own[best] - skipped[:, best], strict=True):
            times[stretch] += max(loss, 0)
            covers[stretch] += 1
    return Explanation(classes.tolist()[best], _shares(joints), _shares(times / covers.clip(1)))


def _with_joint_held(bodies: Poses, shown: HostArray, joint: int, centre: int) -> Poses:
    """The joint keeps its first place on the body. For the centre, the body stays on one spot."""
    copy = bodies.copy()
    for body, seen in zip(copy, shown, strict=True):
        first = body[seen.argmax()].copy()
        if joint == centre:
            body -= body[:, [centre]] - first[centre]
        else:
            body[:, joint] = body[:, centre] + first[joint] - first[centre]
    return copy


def _with_stretch_skipped(bodies: Poses, shown: HostArray, stretch: HostArray) -> Poses:
    """The pose that the bodies have at the start of the stretch lasts until its end."""
    copy = bodies.copy()
    for body, seen in zip(copy, shown, strict=True):
        if len(frames := stretch[seen[stretch]]):
            body[frames] = body[frames[0]]
    return copy


def _shares(losses: HostArray) -> HostArray:
    """Rounding alone moves a score by less than a ten-thousandth."""
    losses = np.where(losses < 1e-4, 0, losses)
    return losses / (losses.sum() or 1)
