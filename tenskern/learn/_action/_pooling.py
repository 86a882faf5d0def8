"""Lengths and directions of features, and what mirroring them does to their packed moments."""

from typing import Any, TypeAlias

import numpy as np

from tenskern._arrays import HostArray
from tenskern._linalg import simplices
from tenskern.skeleton._internal import Tree

# (index, sign) such that ``sign * row[index]`` describes the mirror image.
Mirror: TypeAlias = tuple[Any, Any]


def packed_mirror(blocks: Any, channels: Any, signs: HostArray, fixed: int, order: int) -> Mirror:
    """What permuting `blocks` of packed tensors, and their features' signed `channels`, does.

    `signs` may have a row for each block. The last `fixed` channels, those of time, stay.
    """
    side = len(channels) + fixed
    signs = np.broadcast_to(signs, (len(blocks), len(channels)))
    signs = np.hstack([signs, np.ones((len(blocks), fixed))])
    channels, tuples = np.r_[channels, len(channels) : side], simplices.tuples(side, order)
    index = blocks[:, None] * tuples.shape[1] + simplices.positions(side, channels[tuples])
    return index.reshape(-1), signs[:, tuples].prod(axis=1).reshape(-1).astype("float32")


def directions(poses: HostArray, tree: Tree) -> Any:
    """At each joint, the unit vector along the bone that ends there; zero at the centre."""
    result = np.zeros_like(poses)
    result[:, :, tree.far] = unit(poses[:, :, tree.far] - poses[:, :, tree.near])
    return result


def lengths(x: HostArray) -> Any:
    """The norms along the last axis."""
    return np.sqrt(np.einsum("...i,...i->...", x, x))


def unit(x: HostArray) -> Any:
    """`x` with norms of 1 along the last axis; zero stays zero."""
    return x / np.maximum(lengths(x), 1e-9)[..., None]
