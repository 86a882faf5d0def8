"""Whitened moments of features over time, and what mirroring the features does to them."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from tenskern._linalg import simplices
from tenskern.algebra._internal import simplex_moment
from tenskern.learn._base import Place, to_host
from tenskern.skeleton._internal import Tree

# (index, sign) such that ``sign * row[index]`` describes the mirror image.
Mirror: TypeAlias = tuple[Any, Any]

_POOLED_AT_ONCE = 80  # blocks; their products stay in the cache


def whitened_moments(features: Any, root: int, order: int, ridge: float, place: Place) -> Any:
    """The packed moment of each (frames, channels) block x of `features`, whitened.

    That is of ``x (M / trace(M) + ridge)^(-1 / root)``, where M is the block's second moment, and
    times a power of the trace: `pool` with ``method="whiten"`` and ``gamma = 1 - 2 / root``, up to
    one factor. All is in float32 and by products, since a stream makes many small calls.
    """
    blocks, results = features.reshape(-1, *features.shape[-2:]), []
    frames, side = blocks.shape[1:]
    identity = place(np.eye(min(frames, side), dtype=features.dtype))
    for start in range(0, len(blocks), _POOLED_AT_ONCE):
        x = blocks[start : start + _POOLED_AT_ONCE]
        traces = np.einsum("nij,nij->n", x, x)[:, None, None]
        x = place(np.ascontiguousarray(x if side > frames else x.swapaxes(1, 2)) / np.sqrt(traces))
        moment = x @ x.swapaxes(1, 2) + ridge * identity  # the smaller Gram matrix does as well
        for level, slope in _root_steps(root, ridge):
            step = level * identity - slope * moment
            x, square = step @ x, step @ step
            moment = square @ moment @ (square if root == 4 else step)
        packed = simplex_moment(x.swapaxes(1, 2) if side > frames else x, order)
        packed = to_host(simplices.weigh(packed, side, order))
        results.append(packed * traces[:, 0] ** (order * (0.5 - 1 / root)))
    return np.concatenate(results).reshape(*features.shape[:-2], -1)


@cache
def _root_steps(root: int, ridge: float) -> list[tuple[float, float]]:
    """The lines ``t = level - slope a`` whose product is ``a^(-1 / root)``, for root 3 or 4.

    Each step replaces an eigenvalue a with ``a t^root``, which must come to 1. The eigenvalues
    start between `ridge` and 1 + `ridge`. The line that gives both ends of their range the same
    image narrows it fastest, and takes half as many steps as Newton's.
    """
    low, high, steps = 0.9 * ridge, 1.01 + ridge, []
    while high / low > 1 + 1e-5:
        ratio = (low / high) ** (1 / root)
        zero = (high - ratio * low) / (1 - ratio)
        peak = zero / (root + 1)
        slope = 1 / (peak ** (1 / root) * (zero - peak))
        steps.append((slope * zero, slope))
        low, high = low * (slope * (zero - low)) ** root, 1.0
    return steps


def packed_mirror(blocks: Any, channels: Any, signs: Any, fixed: int, order: int) -> Mirror:
    """What permuting `blocks` of packed tensors, and their features' signed `channels`, does.

    `signs` may have a row for each block. The last `fixed` channels, those of time, stay.
    """
    side = len(channels) + fixed
    signs = np.broadcast_to(signs, (len(blocks), len(channels)))
    signs = np.hstack([signs, np.ones((len(blocks), fixed))])
    channels, tuples = np.r_[channels, len(channels) : side], simplices.tuples(side, order)
    index = blocks[:, None] * tuples.shape[1] + simplices.positions(side, channels[tuples])
    return index.reshape(-1), signs[:, tuples].prod(axis=1).reshape(-1).astype("float32")


def directions(poses: Any, tree: Tree) -> Any:
    """At each joint, the unit vector along the bone that ends there; zero at the centre."""
    result = np.zeros_like(poses)
    result[:, :, tree.far] = unit(poses[:, :, tree.far] - poses[:, :, tree.near])
    return result


def lengths(x: Any) -> Any:
    """The norms along the last axis."""
    return np.sqrt(np.einsum("...i,...i->...", x, x))


def unit(x: Any) -> Any:
    """`x` with norms of 1 along the last axis; zero stays zero."""
    return x / np.maximum(lengths(x), 1e-9)[..., None]
