"""Joints that a tracker lost, and wrote as a fixed point instead of as NaN."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_SENTINELS = (0, -1, -999, -9999)  # a lost joint has one of these in every coordinate
_PIXELS, _FRACTIONS = 20.0, 1.5  # image coordinates reach beyond the one, or stay below the other
_WHOLE_BODY = 5  # joints; with fewer, the body's extent says too little
_WHOLE_PART = 6  # so many consecutive joints on one point are a lost hand, face or pair of legs
# The next four are in units of the body's extent.
_OFF_MIDDLE = 0.4  # from its middle; the floor under a standing person is farther
_OUTSIDE = 0.9  # from its bounding box; a palm is nearer than this to its fingers
_FAR_OUTSIDE = 3.0  # the same, for a body of few joints
_ONE_STEP = 0.2  # from where the joint was a frame earlier or later


def lost_joints(poses: NDArray[np.floating]) -> NDArray[np.bool_] | None:
    """Which of the (..., joints, 2 or 3) lie on a sentinel that means "lost"; None if none do.

    A sentinel, such as (0, 0), (-1, -1) or (0, 0, 0), means that in three cases: a whole body or
    a whole part of one lies on it; it is the corner of an image; or it is far from the body. In
    centred data it is a position, as it is for a joint that moves onto it or away from it. Pass
    many frames at once, since they are judged together. Each body of a (bodies, frames, joints,
    coordinates) array is judged by itself.
    """
    if poses.shape[-1] < 2:
        return None
    level = (poses[..., 0] == poses[..., 1]) & (poses[..., 0] <= 0)
    if poses.shape[-1] > 2:
        level &= poses[..., 0] == poses[..., 2]
    if not level.any():
        return None
    bodies = poses if poses.ndim == 4 else poses.reshape(1, -1, *poses.shape[-2:])
    marks = np.where(level, poses[..., 0], np.nan).reshape(bodies.shape[:-1])
    with np.errstate(over="ignore", invalid="ignore"):
        lost = np.stack([_lost_in_body(*pair) for pair in zip(bodies, marks, strict=True)])
    return lost.reshape(level.shape) if lost.any() else None


def _lost_in_body(frames: NDArray[np.floating], marks: NDArray[np.floating]) -> NDArray[np.bool_]:
    """`marks` is (frames, joints): the value that all of a joint's coordinates share, or NaN."""
    found = {value: on for value in _SENTINELS if (on := marks == value).any()}
    lost = np.zeros(marks.shape, bool)
    if not found:
        return lost
    shown = ~np.logical_or.reduce(list(found.values())) & ~np.isnan(frames).any(axis=-1)
    visible = shown.any(axis=1)
    pinned = (marks[visible] == 0).all(axis=0)  # such a joint may be the centre of centred data
    for value, on in found.items():
        if value or marks.shape[1] > 1 or (shown.any() and _is_corner(frames[shown], on, pinned)):
            lost |= on & ~visible[:, None]
        if not (partly := visible & on.any(axis=1)).any():
            continue
        if _is_corner(frames[shown], on[visible], pinned) or _is_far(
            value, frames[partly], shown[partly], centred=bool(pinned.any())
        ):
            lost |= on & ~_walks_there(value, frames, on & visible[:, None], shown)
        else:
            parts = _whole_parts(on)
            lost |= parts & ~(pinned & ~parts[visible].all(axis=0))
    return lost


def _is_corner(
    others: NDArray[np.floating], on: NDArray[np.bool_], pinned: NDArray[np.bool_]
) -> bool:
    """Whether the (n, coordinates) `others` lie in an image, whose corner the sentinel then is.

    Image coordinates are nearly all positive, whereas centred ones lie about the origin. One joint
    that is at the origin throughout is the centre, unless the rest of the body lies far from it.
    """
    if others.shape[1] != 2 or (others > 0).all(axis=1).mean() < 0.8:
        return False
    reach, whole = others.max(), len(pinned) >= _WHOLE_BODY
    if reach <= _PIXELS and (reach > _FRACTIONS or not whole):
        return False
    if on.any(axis=0).sum() == 1 == (pinned & on.any(axis=0)).sum():
        low, high = others.min(axis=0).astype(float), others.max(axis=0).astype(float)
        return whole and bool(np.maximum(low, 0).max() >= (high / 5 - low / 5).max())
    return True


def _is_far(
    value: int, frames: NDArray[np.floating], shown: NDArray[np.bool_], *, centred: bool
) -> bool:
    """Whether the sentinel lies far from the joints that are `shown` in these frames."""
    points = np.where(shown[..., None], frames.astype(np.float64) - value, np.nan)
    low, high = np.fmin.reduce(points, axis=1), np.fmax.reduce(points, axis=1)
    if not (extent := np.median((high - low).max(axis=1))):
        return False
    gap = np.median(np.hypot.reduce(np.clip(0, low, high), axis=1))
    if shown.shape[1] < _WHOLE_BODY:
        return bool(gap > _FAR_OUTSIDE * extent)
    if centred:
        return bool(gap > _OUTSIDE * extent)
    return bool(np.hypot.reduce(points[shown].mean(axis=0)) > _OFF_MIDDLE * extent)


def _walks_there(
    value: int, frames: NDArray[np.floating], on: NDArray[np.bool_], shown: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Where the sentinel is a position, since the joints step onto it and off it, and never leap.

    So they do in data that is centred on its first frame, or on each frame's bounding box.
    """
    beside = np.zeros_like(on)
    beside[1:] = on[:-1]
    beside[:-1] |= on[1:]
    if shown.shape[1] < _WHOLE_BODY or not (beside := beside & shown).any():
        return np.zeros_like(on)
    rows, joints = np.nonzero(beside)
    points = np.where(shown[rows, :, None], frames[rows].astype(np.float64) - value, np.nan)
    extents = (np.fmax.reduce(points, axis=1) - np.fmin.reduce(points, axis=1)).max(axis=1)
    steps = np.hypot.reduce(points[np.arange(len(rows)), joints], axis=1)
    return on & beside.any(axis=0) & (np.mean(steps < _ONE_STEP * extents) >= 0.5)


def _whole_parts(on: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Those of the (frames, joints) that are `on` together with a run of their neighbours."""
    parts = np.zeros_like(on)
    if on.sum(axis=1).max() >= _WHOLE_PART:
        starts = sliding_window_view(on, _WHOLE_PART, axis=1).all(axis=2)
        for shift in range(_WHOLE_PART):
            parts[:, shift : shift + starts.shape[1]] |= starts
    return parts
