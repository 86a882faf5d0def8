"""Test sequences that repeat training ones, perhaps rounded on their way through another format."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tenskern.skeleton._internal import Poses, occupied

_ROUNDING = 1e-3  # of a sequence's extent; two takes of one action differ by far more


def find_originals(training: Sequence[Poses], test: Sequence[Poses]) -> NDArray[np.intp]:
    """For each test sequence, the index of a training sequence that it repeats, or -1."""
    by_shape: dict[tuple[int, ...], list[tuple[float, float]]] = defaultdict(list)
    for i, poses in enumerate(map(_shown, training)):
        by_shape[poses.shape].append((i, _mean(poses)))
    tables = {shape: np.array(rows).T for shape, rows in by_shape.items()}
    originals = np.full(len(test), -1)
    for j, poses in enumerate(map(_shown, test)):
        if poses.shape not in tables or not poses.size:
            continue
        indices, means = tables[poses.shape]
        spans = np.nanmax(poses, axis=(0, 1)) - np.nanmin(poses, axis=(0, 1))
        tolerance = _ROUNDING * spans.max()
        for i in indices[abs(means - _mean(poses)) <= tolerance].astype(int):
            if np.allclose(_shown(training[i]), poses, rtol=0, atol=tolerance, equal_nan=True):
                originals[j] = i
                break
    return originals


def _shown(poses: Poses) -> Poses:
    """The (skeletons, joints, coordinates) of all bodies, without the empty ones."""
    return poses[occupied(poses)].astype(np.float64)


def _mean(poses: Poses) -> float:
    return float(np.nanmean(poses)) if poses.size else 0.0
