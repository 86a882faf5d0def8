"""The sequence compatibility kernel's descriptor."""

from dataclasses import replace
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import Part, map_batch
from tenskern._utils import check_number
from tenskern.descriptors._pivots import COORDINATES, TIME, Pivots
from tenskern.descriptors._sequences import (
    describe_parts,
    frame_times,
    validate_sequences,
    warn_if_far,
)
from tenskern.epn._internal import Pooling


def sck(
    sequences: Any,
    *,
    gamma: float = 0.36,
    n_pivots: int = 5,
    bandwidth: float = 0.6,
    n_time_pivots: int = 6,
    time_bandwidth: float = 0.5,
    time_weight: float = 0.5,
    pivot_range: tuple[float, float] = COORDINATES,
    time_pivot_range: tuple[float, float] = TIME,
    order: int = 3,
    method: str = "tepn",
    function: str = "power",
    entry_gamma: float = 1.0,
    weighted: bool = True,
    progress: bool = False,
) -> Array:
    """SCK descriptors (Eq. 7-18 of Koniusz, Wang and Cherian): where each joint is, and when.

    Each frame gives each joint the vector ``[sqrt(b1) phi(position); sqrt(b2) phi(time)]`` of
    `pivot_map` features, with time running from 0 to 1. The descriptor is `tenskern.epn.pool`
    of those vectors, joint after joint. At gamma = 1 its dot products approximate `sck_kernel`.

    Parameters
    ----------
    sequences : a list of (frames, joints, coordinates) of any lengths, or one array of them
        In 2-D or 3-D, centred and scaled into `pivot_range`: see `tenskern.skeleton`.
    gamma
        The EPN exponent; 1 turns EPN off.
    n_pivots, bandwidth, pivot_range
        The pivots of each coordinate: Z2 and sigma2.
    n_time_pivots, time_bandwidth, time_pivot_range
        The pivots of time: Z3 and sigma3.
    time_weight
        b2, from 0 to 1; b1 is the rest.
    order, method, function, entry_gamma, weighted
        As for `tenskern.epn.pool`.
    progress
        Show a progress bar.

    Returns
    -------
    (n, joints * packed_size(coordinates * n_pivots + n_time_pivots, order=order))

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> sck([rng.uniform(-1, 1, (frames, 15, 3)) for frames in (30, 45)]).shape
    (2, 26565)
    """
    pooling = Pooling.checked(gamma, order, method, function, entry_gamma, weighted)
    space = Pivots.checked("", n_pivots, bandwidth, pivot_range)
    time = Pivots.checked("time_", n_time_pivots, time_bandwidth, time_pivot_range)
    time_weight = check_number("time_weight", time_weight, least=0, most=1)
    collection = validate_sequences(sequences)
    call, (joints, coordinates) = collection.call, collection.rest
    side = coordinates * space.count + time.count
    size = pooling.size(side)

    def cost(frames: int) -> int:
        return pooling.cost(call, side, frames) + 2 * side * frames

    def describe_joints(tracks: Array, clock: Array, shares: Array) -> Array:
        """(joints, n, coordinates, frames) to (joints, n, size)."""
        some, count, _, frames = tracks.shape
        place = space.features(tracks, 1 - time_weight).reshape(some, count, -1, frames)
        clock = ops.broadcast_to(clock, (some, count, time.count, frames))
        columns = tl.concatenate([place, clock], axis=2) * shares
        columns = columns.reshape(some * count, side, frames)
        return pooling(columns, None, positive=True)

    def describe(part: Part) -> Array:
        poses = collection.padded(part)
        count, frames = poses.shape[:2]
        times, shares = frame_times(collection.lengths[part], poses)
        clock, shares = time.features(times, time_weight), shares[:, None, :] ** (1 / order)
        (blocks,) = map_batch(  # one chunk, unless a single sequence exceeds the budget
            replace(call, dtype=call.work),
            lambda tracks: describe_joints(tracks, clock, shares),
            [ops.contiguous(tl.transpose(poses, (2, 0, 3, 1)))],
            (joints,),
            [(count, size)],
            count * cost(frames),
        )
        return blocks.swapaxes(0, 1)

    result = describe_parts(collection, describe, joints, size, cost, progress)
    warn_if_far(collection, space)
    return result
