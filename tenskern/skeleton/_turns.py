"""Turns about the vertical."""

from typing import Any

import numpy as np

from tenskern._utils import check_int


def depth_axis(vertical: Any) -> int:
    """The axis that is neither x nor `vertical`, which is checked."""
    if check_int("vertical", vertical) > 2:
        raise ValueError(f"vertical must be 1 (y) or 2 (z), got {vertical}")
    return 3 - int(vertical)


def turned(points: Any, angle: Any, depth: int) -> Any:
    """(..., 3) points turned so that the heading `angle`, from x towards `depth`, lies along x."""
    x, z, cos, sin = points[..., 0], points[..., depth], np.cos(angle), np.sin(angle)
    result = points.copy()
    result[..., 0], result[..., depth] = cos * x + sin * z, cos * z - sin * x
    return result
