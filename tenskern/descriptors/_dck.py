"""The dynamics compatibility kernel's descriptor."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import tensorly as tl

from tenskern.backend._call import LARGEST, Call
from tenskern.backend._ops import Array, ops
from tenskern.backend._schedule import budget, even_slices
from tenskern.descriptors._joint_pairs import Lags, chosen_joints, describe_pairs
from tenskern.descriptors._pivots import COORDINATES, TIME, Pivots, _in_bandwidths
from tenskern.descriptors._sequences import admit_sequences, frame_times
from tenskern.epn._normalization import Normalization

_LEAST_TILE = 8  # frames; smaller tiles would save little, at a quadratic cost in launches


def dck(
    sequences: Any,
    *,
    joints: Sequence[int] | None = None,
    gamma: float = 0.85,
    n_pivots: int = 5,
    bandwidth: float = 0.3,
    n_time_pivots: int = 6,
    time_bandwidth: float = 0.3,
    lag_bandwidth: float = 0.25,
    past_only: bool = False,
    pivot_range: tuple[float, float] = COORDINATES,
    time_pivot_range: tuple[float, float] = TIME,
    function: str = "power",
    entry_gamma: float = 1.0,
    progress: bool = False,
) -> Array:
    """DCK descriptors (Eq. 19-21 of Koniusz, Wang and Cherian): how joints move against each other.

    Joints i <= k give the tensor ``sum over frames s != u of w(s, u) phi(x_is - x_ku) o
    phi(time_s) o phi(time_u)`` of `pivot_map` features, where w is a Gaussian of
    ``time_s - time_u`` that sums to 1. The descriptor is ``sqrt(2) tepn`` of each, pair after
    pair; a joint with itself keeps the strict lower triangle of the two time modes. At gamma = 1
    its dot products approximate `dck_kernel`. A sequence of one frame gives zeros.

    Parameters
    ----------
    sequences : a list of (frames, joints, coordinates) of any lengths, or one array of them
        In 2-D or 3-D, in metres or a like unit. They need no centring.
    joints
        The indices of the joints to use; all by default. The paper takes elbows, hands, knees
        and feet. Time and size grow with the square of their number.
    gamma
        The EPN exponent; 1 turns EPN off.
    n_pivots, bandwidth, pivot_range
        The pivots of each coordinate of a displacement: Z2 and sigma2'.
    n_time_pivots, time_bandwidth, time_pivot_range
        The pivots of time, which runs from 0 to 1: Z3 and sigma3'.
    lag_bandwidth
        sigma4', the width of w, as a fraction of the sequence.
    past_only
        Sum over u < s only, as the paper's Appendix A does.
    function, entry_gamma
        As for `tenskern.epn.tepn`.
    progress
        Show a progress bar.

    Returns
    -------
    (n, coordinates * n_pivots * C(n_time_pivots * len(joints), 2))

    Examples
    --------
    >>> import numpy as np
    >>> sequence = np.random.default_rng(0).uniform(-1, 1, (30, 15, 3))
    >>> dck([sequence], joints=[4, 5, 7, 8, 10, 11, 13, 14]).shape
    (1, 16920)
    """
    rule = Normalization.checked(function, gamma, entry_gamma, 3)
    space = Pivots.checked("", n_pivots, bandwidth, pivot_range)
    time = Pivots.checked("time_", n_time_pivots, time_bandwidth, time_pivot_range)
    lags = Lags.checked(lag_bandwidth, past_only)
    collection = admit_sequences(sequences)
    call, chosen = collection.call, chosen_joints(joints, collection)
    channels = collection.rest[1] * len(chosen)

    def cost(frames: int) -> int:
        direct = 1 if call.may_wait else space.count
        return channels * frames * (3 * direct * frames + 4 * space.count * time.count)

    def moments(tracks: Array, lengths: Any) -> Array:
        return _moments(call, tracks, lengths, space, time, lags, numbers)

    modes, numbers = (time.count, time.count), budget(call, 1).numbers
    return describe_pairs(collection, chosen, space, modes, rule, moments, cost, progress)


def _moments(
    call: Call, tracks: Array, lengths: Any, space: Pivots, time: Pivots, lags: Lags, numbers: int
) -> Array:
    """(n, coordinates, joints, frames) to (n, pairs, coordinates * pivots, time, time).

    The pairs of frames are taken in square tiles that hold at most `numbers` numbers.
    """
    count, coordinates, joints, frames = tracks.shape
    times, shares = frame_times(lengths, tracks)
    clock = time.features(times) * (shares > 0)[:, None, :]
    by_lag = ops.constant(lags.weights(lengths, frames), tracks)
    index = ops.constant(np.arange(frames), tracks)
    scaled = _in_reach(call, tracks, space)
    route, x, copies = (_direct, tracks, space.count) if scaled is None else (_split, scaled, 1)

    # The root of 3 copies side^2 + 2 margin side = room.
    room, margin = numbers // (count * coordinates * joints), 2 * space.count * time.count
    side = (math.isqrt(margin**2 + 3 * copies * room) - margin) // (3 * copies)
    total: Array = 0.0
    for rows, columns in product(even_slices(frames, max(side, _LEAST_TILE)), repeat=2):
        lag = index[rows, None] - index[columns] + (frames - 1)
        weights = ops.take(by_lag, lag.reshape(-1), 1).reshape(count, 1, len(lag), 1, -1)
        later_clock, blocks = ops.contiguous(clock[:, :, columns].swapaxes(1, 2)), []
        for summed in route(x[..., rows], x[..., columns], weights, clock[:, :, rows], space):
            block = summed.reshape(count, -1, lag.shape[1]) @ later_clock
            block = block.reshape(count, coordinates * space.count, time.count, -1, time.count)
            blocks.append(tl.transpose(block, (0, 3, 1, 2, 4)))
        total = total + tl.concatenate(blocks, axis=1)
    return total


def _direct(a: Array, b: Array, weights: Array, clock: Array, space: Pivots) -> Iterator[Array]:
    """For each joint i, the sum over the frames of `a`, against those of joints k >= i in `b`.

    Both are (n, coordinates, joints, frames), `weights` is (n, 1, a's frames, 1, b's frames) and
    `clock` (n, time, a's frames). Each result is (n, coordinates, pivots, time, k, b's frames).
    """
    count, coordinates, joints, frames = a.shape
    for i in range(joints):
        with np.errstate(over="ignore"):  # the pivot map clips what overflows
            moves = a[:, :, i, :, None, None] - b[:, :, None, i:]
        features = space.features(moves.reshape(count, coordinates, -1))
        features = features.reshape(count, -1, *moves.shape[2:]) * weights
        yield clock[:, None] @ features.reshape(count, features.shape[1], frames, -1)


def _split(a: Array, b: Array, weights: Array, clock: Array, space: Pivots) -> Iterator[Array]:
    """As `_direct`, on coordinates from `_in_reach`, with one exponential for all pivots z.

    It rests on ``exp(-(a - b - z)^2) = exp(-(a - b)^2) exp(2 a z - z^2) exp(-2 b z)``.
    """
    count, coordinates, joints, frames = a.shape
    lead, pivots = (count, coordinates), _in_bandwidths(a, space)[:, :, None]
    # -(a - b)^2 as a matrix product, which is faster than a broadcast difference.
    left = tl.stack([2 * a, -a * a, 1 + 0 * ops.detach(a)], axis=4)
    right = tl.stack([b, 1 + 0 * ops.detach(b), -b * b], axis=2)
    early = space._gain(1.0) * tl.exp((2 * a[:, :, None] - pivots) * pivots)
    late = tl.exp(-2 * pivots * b[:, :, None])
    for i in range(joints):
        near = tl.exp(left[:, :, i] @ right[:, :, :, i:].reshape(*lead, 3, -1))
        near = near.reshape(*lead, frames, joints - i, -1) * weights
        timed = early[:, :, :, i, None] * clock[:, None, None]
        summed = timed.reshape(*lead, -1, frames) @ near.reshape(*lead, frames, -1)
        summed = summed.reshape(*lead, space.count, clock.shape[1], -1)
        yield summed * late[:, :, :, i:].reshape(*lead, space.count, 1, -1)


def _in_reach(call: Call, tracks: Array, space: Pivots) -> Array:
    """The tracks centred, and in bandwidths.

    None if `_split`'s factors could overflow even so, or if finding that out would stall a GPU.
    """
    if not call.may_wait:
        return None
    plain = ops.detach(tracks)
    low, high = ops.min(plain, (2, 3)) / 2, ops.max(plain, (2, 3)) / 2
    reach = (float((high - low).max()) + max(-space.low, space.high)) / space.bandwidth
    if reach > math.sqrt(0.5 * math.log(LARGEST[call.work])):
        return None
    return (tracks - (low + high)) / space.bandwidth
