"""Pose estimators save (x, y, confidence), which has the shape of 3-D data."""

import numpy as np

from tenskern.skeleton._raw import Poses

_SUREST = 1.5  # OpenPose's confidences can pass 1
_PIXELS = 20.0  # a body that spans more than this has no depth between 0 and `_SUREST`
_ROUGHER = 3.0  # a confidence flickers over so many times as much as x and y do
_FLICKER, _NOISE = 0.8, 1.6  # second differences over first: 1.7 for noise, under 0.5 for movement
_MEDIAN, _TOP_TENTH = 0.7, 0.85  # most confidences lie above the one, and many above the other
_RIGID = 0.1  # a correlation that a confidence seldom has with distances, in a clip of any length
_MOST_JOINTS = 64  # that are asked whether they are rigid


def may_be_confidences(poses: Poses) -> bool:
    """Whether the third column of (..., joints, 3) stays within the range of a confidence."""
    third = _placed(poses)[..., 2]
    return not ((third < 0) | (third > _SUREST)).any()


def holds_confidences(poses: Poses) -> bool:
    """Whether the third column of (..., frames, joints, 3) is a confidence rather than a depth.

    It is if it stays within a confidence's range, and x and y are pixels, or it flickers as they
    do not, or they are fractions of an image and it crowds towards 1 as they do not. So does a
    camera's depth that was scaled into [0, 1], but it reaches 1 just once, or keeps bones rigid.
    """
    if poses.shape[-1] != 3 or not may_be_confidences(poses):
        return False
    poses = _placed(poses).astype(np.float64)
    seen = ~np.isnan(poses).any(axis=-1)
    plane, third = poses[seen][:, :2], poses[seen][:, 2]
    if not third.any():
        return False
    frames = poses[seen.any(axis=-1)][..., :2].clip(-1e100, 1e100)
    spans = (np.fmax.reduce(frames, axis=1) - np.fmin.reduce(frames, axis=1)).max(axis=1)
    if np.median(spans) > _PIXELS:
        return True
    steps, bends = (_mean_difference(poses.clip(-1e100, 1e100), order) for order in (1, 2))
    if bends[2] > max(_ROUGHER * bends[:2].max(), _FLICKER * steps[2], 1e-3):
        return True
    in_image = ((plane >= -0.25) & (plane <= 1.25)).mean() > 0.99 and np.median(plane) > 0.1
    one_cube = max(abs(third.min() - plane.min()), abs(third.max() - plane.max())) < 0.05
    median, top = np.quantile(third, [0.5, 0.9])
    crowded = median > _MEDIAN and top > _TOP_TENTH and third.max() <= 1
    is_noise = bends[2] > _NOISE * steps[2]
    scaled = one_cube or 0 < (third == 1).sum() <= len(third) / 100
    return bool(in_image and crowded and not scaled and (is_noise or not _is_rigid(poses)))


def _is_rigid(poses: Poses) -> bool:
    """Whether neighbouring joints gain in the third column the distance that they lose in x, y."""
    frames = poses.reshape(-1, *poses.shape[-2:])[:, :_MOST_JOINTS].clip(-1e10, 1e10)
    means = np.nansum(frames, axis=0) / np.maximum((~np.isnan(frames)).sum(axis=0), 1)
    nearest = np.linalg.norm(means[:, None] - means, axis=-1).argsort(axis=1)[:, 1:3]
    changes = np.nan_to_num(np.diff((frames[:, :, None] - frames[:, nearest]) ** 2, axis=0))
    flat, deep = changes[..., :2].sum(axis=-1), changes[..., 2]
    norms = np.linalg.norm(flat, axis=0) * np.linalg.norm(deep, axis=0)
    total = ((flat * deep).sum(axis=0) / (norms + 1e-300)).sum()
    chance = 3 / np.sqrt(max(flat.size, 1))
    return bool(-total > max(_RIGID, chance) * nearest.size)


def _placed(poses: Poses) -> Poses:
    """With NaN for the joints at (0, 0), (-1, -1) and the like, whose confidence may be -1."""
    return np.where(
        ((poses[..., 0] == poses[..., 1]) & (poses[..., 0] <= 0))[..., None], np.nan, poses
    )


def _mean_difference(poses: Poses, order: int) -> Poses:
    """For each column, the mean magnitude of its differences of this order over the frames."""
    differences = np.abs(np.diff(poses, order, axis=-3)).reshape(-1, 3)
    return np.nansum(differences, axis=0) / np.maximum((~np.isnan(differences)).sum(axis=0), 1)
