"""Positions for the joints that a tracker lost."""

from typing import Any

import numpy as np

from tenskern._arrays import HostArray
from tenskern.skeleton._tree import Tree


def filled(poses: Any, tree: Tree) -> Any:
    """(frames, joints, coordinates) without NaN. Every frame must show some joint.

    A lost joint keeps moving with its parent: their offset is interpolated over the gap, and
    held before the first sighting and after the last. A joint never seen sits on its parent.
    """
    if not np.isnan(poses).any():
        return poses
    seen = ~np.isnan(poses).any(axis=2)
    poses = poses.copy()
    poses[:, tree.centre] = _centre_path(poses, seen, tree)
    for near, far in zip(tree.near, tree.far, strict=True):
        if (gap := ~seen[:, far]).any():
            offsets = bridged(poses[:, far] - poses[:, near], ~gap)
            poses[gap, far] = poses[gap, near] + offsets[gap]
    return poses


def bridged(values: HostArray, known: HostArray) -> Any:
    """(frames, k) `values`, linear between the `known` frames and level beyond; zero if none."""
    if not known.any():
        return np.zeros_like(values)
    frames = np.arange(len(values))
    return np.stack([np.interp(frames, frames[known], column) for column in values[known].T], 1)


def _centre_path(poses: Any, seen: Any, tree: Tree) -> Any:
    """The centre has no parent, so it follows the nearest joint in view."""
    root, *others = (joint for joint in (tree.centre, *tree.far) if seen[:, joint].any())
    path, known = poses[:, root].copy(), seen[:, root].copy()
    for joint in others:
        together, gap = known & seen[:, joint], ~known & seen[:, joint]
        if together.any() and gap.any():
            path[gap] = poses[gap, joint] + bridged(path - poses[:, joint], together)[gap]
            known |= gap
    return np.where(known[:, None], path, bridged(path, known))
