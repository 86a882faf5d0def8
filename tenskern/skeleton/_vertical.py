"""The axis that points up, and turns about it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tenskern._utils import check_int
from tenskern.skeleton._layout import Layout
from tenskern.skeleton._limbs import trunk_joints
from tenskern.skeleton._preparation import main_track, voters
from tenskern.skeleton._raw import Poses
from tenskern.skeleton._tree import binary_unit

# Mean shares of a squared unit vector.
_LEVEL = 0.1  # of the left-to-right line: the vertical has about 0.01, and a horizontal axis more
_UPRIGHT = 0.6  # of the trunk, along the vertical


def vertical_axis(sequences: Sequence[Poses], layout: Layout, given: int | None = None) -> int:
    """The axis that points up or down in these clean sequences, unless it is `given`.

    Bodies' left-to-right lines avoid it whichever way they face, and their trunks mostly lie along
    it. It is y unless the bodies say otherwise, as 2-D ones and those without sides never do.
    """
    if given is not None:
        return check_vertical(given)
    tracks = [main_track(x) for x in voters(sequences) if x.shape[-1] == 3]
    if not tracks or layout.hips is None:
        return 1
    across = _shares(tracks, [layout.hips[0]], [layout.hips[1]])
    trunk = trunk_joints(layout)
    along = _shares(tracks, trunk[:2], trunk[2:]) if trunk else np.zeros(3)
    if along[0] > _UPRIGHT and across[0] < _LEVEL < across[1:].min():
        return 0
    if across[1] > max(_LEVEL, 3 * across[2]):
        return 2 if along[2] >= max(along[:2]) else 1  # or else they lie on their sides
    return 2 if along[2] > _UPRIGHT and across[2] < _LEVEL else 1


def check_vertical(vertical: int) -> int:
    """The index of an axis."""
    if check_int("vertical", vertical, least=0) > 2:
        raise ValueError(f"vertical must be 0 (x), 1 (y) or 2 (z), got {vertical}")
    return int(vertical)


def ground_axes(vertical: int) -> tuple[int, int]:
    """The two other axes: the one along which a frontal body's hips lie, and the depth."""
    return ((1, 2), (0, 2), (0, 1))[check_vertical(vertical)]


def depth_axis(vertical: int) -> int:
    """The axis that is neither x nor `vertical`, for callers that need x to be horizontal."""
    if check_int("vertical", vertical) > 2:
        raise ValueError(f"vertical must be 1 (y) or 2 (z), got {vertical}")
    return 3 - int(vertical)


def turned(points: Poses, angle: ArrayLike, ground: tuple[int, int]) -> Poses:
    """(..., 3) points turned so that the heading `angle` lies along the first `ground` axis."""
    x, z, cos, sin = points[..., ground[0]], points[..., ground[1]], np.cos(angle), np.sin(angle)
    result = points.copy()
    result[..., ground[0]], result[..., ground[1]] = cos * x + sin * z, cos * z - sin * x
    return result


def _shares(tracks: list[Poses], starts: Sequence[int], ends: Sequence[int]) -> Poses:
    """Each axis's share of the squared line between two groups of joints, as a mean of tracks."""
    shares = []
    for track in tracks:
        lines = (track[:, ends] / (unit := binary_unit(track)) - track[:, starts] / unit).sum(
            axis=1
        )
        if (squares := np.nansum(lines**2, axis=0)).any():
            shares.append(squares / squares.sum())
    return np.mean(shares, axis=0) if shares else np.zeros(3)
