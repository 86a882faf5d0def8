"""Lists of keypoints in JSON, and whether a flat one holds (x, y) pairs or triples."""

from typing import Any

import numpy as np

from tenskern._arrays import HostArray
from tenskern.datasets._formats._json import floats, list_at, numbers_at

# In nats for a person. A grouping that costs so much less than another is clearly the better one.
CLEAR = 4.0
_FLAGS, _PIXELS = 2, 20  # COCO's flags of visibility go up to the one, and pixels beyond the other
_TIGHTEST = 1e-3  # of a person's variance; equal numbers count as spread so widely


def keypoints_at(where: object, parent: Any, key: str) -> Any:
    """The numbers under `key`: flat, or with a row for each joint if they are nested so."""
    items = list_at(where, parent, key)
    nested = floats(items) if items and isinstance(items[0], list) else None
    return numbers_at(where, parent, key) if nested is None else nested


def grouped(where: object, key: str, values: HostArray, width: int) -> Any:
    """(joints, width) from what `keypoints_at` gave."""
    if values.ndim > 1 and values.shape[1:] != (width,):
        raise ValueError(
            f"{where}: {key} has shape {values.shape}, not {width} numbers for each joint"
        )
    if values.size % width:
        raise ValueError(f"{where}: {key} has {values.size} numbers, not {width} for each joint")
    return values.reshape(-1, width)


def grouping_costs(people: Any) -> dict[int, float]:
    """How badly (people, numbers) part into joints of 2, 3 and 4 numbers, for those that divide.

    A person's x are alike, as are the y and the confidences, and a wrong grouping mixes them. The
    cost is a person's mean negative log-likelihood under a Gaussian for each, plus one for each
    parameter. Zeros are left out, since they mark lost joints.
    """
    widths = [width for width in (2, 3, 4) if people.shape[1] % width == 0]
    sizes = np.abs(np.nan_to_num(people))
    if 3 in widths and sizes[:, 2::3].max() <= _FLAGS and sizes.max() > _PIXELS:
        return {3: 0.0}
    values = np.ma.masked_where(sizes == 0, np.nan_to_num(people) / (sizes.max() or 1))
    least = _TIGHTEST * values.var(axis=1).filled(0)[:, None] + 1e-30

    def cost(width: int) -> float:
        joints = values.reshape(len(values), -1, width)
        spreads = np.log(joints.var(axis=1).filled(0) + least)
        return float((joints.count(axis=1) * spreads).sum() / (2 * len(values)) + 2 * width)

    return {width: cost(width) for width in widths}
