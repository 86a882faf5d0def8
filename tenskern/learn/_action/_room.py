"""The memory that fitting `ActionClassifier` takes, counted before any of the work."""

import math
from typing import Any

import numpy as np

from tenskern._engine import TooLargeError
from tenskern._utils import host_memory
from tenskern.learn._action._camera import Camera
from tenskern.learn._action._clips import FRAMES
from tenskern.learn._action._pivots import DESCRIBED
from tenskern.learn._action._views import Anatomy, parts
from tenskern.skeleton._internal import extremities, occupied


def ensure_room(pivots: list[Any], camera: Camera, others: int) -> None:
    """Refuse a fit to these checked sequences, and so many `others`, that the host cannot hold."""
    if (needed := peak_bytes(pivots, camera, others)) > (limit := host_memory()):
        raise TooLargeError(
            f"ActionClassifier needs at least {needed / 1e9:,.2f} GB to fit {len(pivots):,} pivots "
            f"of {len(camera.partners):,} joints, but this process may use {limit / 1e9:,.2f} GB; "
            "lower max_pivots (--max-pivots), or keep fewer joints or bodies"
        )


def peak_bytes(pivots: list[Any], camera: Camera, others: int) -> int:
    """The bytes that a fit holds at its fullest. The count is low, so no feasible fit fails it."""
    count, (joints, coordinates) = len(pivots), pivots[0].shape[-2:]
    bodies = sum(int(occupied(x).any(axis=-1).sum()) for x in pivots)
    width = _width(camera, coordinates, several=bodies > count)
    own_width = _width(camera, coordinates, several=False)  # of the parts that each body has
    batch = max(n // math.ceil(n / DESCRIBED) for n in (count, others) if n) * bodies // count
    poses = 4 * bodies * FRAMES * joints * coordinates
    # An entry takes 4 bytes for each pivot, and a fifth once it is rounded. The bodies of a batch
    # pass through more copies, and the tables of the mirror take room for each entry too.
    describing = poses + width * (4 * count + 28) + 7 * own_width * batch
    matrices = 5 if others else 4  # two kernels' Gram matrices, and what their regressions hold
    solving = width * (5 * count + 24) + 8 * matrices * count**2
    return max(3 * poses, describing, solving)


def _width(camera: Camera, coordinates: int, several: bool) -> int:
    """The entries of one sequence's descriptors."""
    ends = np.arange(len(extremities(camera.layout)) + 1)
    outline = Anatomy(None, ends, np.array(camera.partners), ends)  # only its lengths count here
    width = 0
    for part in parts(several):
        blocks, channels, _ = part.mirror(outline, np.ones(coordinates))
        width += len(blocks) * math.comb(len(channels) + part.clock[0] + part.order - 1, part.order)
    return width
