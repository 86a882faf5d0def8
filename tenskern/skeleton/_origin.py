"""Joints that a 2-D tracker lost, and wrote as the image's corner."""

from typing import Any

import numpy as np

_PIXELS, _FRACTIONS = 20.0, 1.5  # image coordinates reach beyond the one, or stay below the other
_WHOLE_BODY = 5  # joints; with fewer, the body's extent says too little


def lost_at_origin(poses: Any) -> Any:
    """Which of the (..., joints, 2) are at exactly (0, 0) in an image, or None if none are.

    Image coordinates are nearly all positive, whereas centred ones lie about the origin. One joint
    that is at the origin throughout is the centre, unless the rest of the body lies far from it.
    """
    if poses.shape[-1] != 2 or not (origin := (poses[..., 0] == 0) & (poses[..., 1] == 0)).any():
        return None
    shown = ~origin & ~np.isnan(poses).any(axis=-1)
    others, joints = poses[shown], poses.shape[-2]
    if not len(others) or (others > 0).all(axis=1).mean() < 0.8:
        return None
    reach = others.max()
    if reach <= _PIXELS and (reach > _FRACTIONS or joints < _WHOLE_BODY):
        return None
    at_origin = origin[shown.any(axis=-1)]
    if at_origin.any(axis=0).sum() == 1 == at_origin.all(axis=0).sum():
        low, high = others.min(axis=0).astype(float), others.max(axis=0).astype(float)
        if joints < _WHOLE_BODY or np.maximum(low, 0).max() < (high / 5 - low / 5).max():
            return None
    return origin
