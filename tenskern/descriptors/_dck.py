"""The dynamics compatibility kernel's descriptor."""

import math
from collections.abc import Sequence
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
        return _moments(call, tracks, lengths, space, time, lags)

    modes = (time.count, time.count)
    return describe_pairs(collection, chosen, space, modes, rule, moments, cost, progress)


def _moments(
    call: Call, tracks: Array, lengths: Any, space: Pivots, time: Pivots, lags: Lags
) -> Array:
    """(n, coordinates, joints, frames) to (n, pairs, coordinates * pivots, time, time)."""
    count, coordinates, joints, frames = tracks.shape
    times, shares = frame_times(lengths, tracks)
    clock = time.features(times) * (shares > 0)[:, None, :]
    later_clock = ops.contiguous(clock.swapaxes(1, 2))
    by_lag = ops.constant(lags.weights(lengths, frames), tracks)
    index = ops.constant(np.arange(frames), tracks)
    route = _Split.attempt(call, tracks, space) or _Direct(tracks, space)

    per_row = 3 * route.copies * count * coordinates * joints * frames
    total: Array = 0.0
    for rows in even_slices(frames, budget(call, per_row).numbers // per_row):
        lag = index[rows, None] - index + (frames - 1)
        weights = ops.take(by_lag, lag.reshape(-1), 1).reshape(count, 1, -1, 1, frames)
        blocks = []
        for i in range(joints):
            summed = route.over_rows(i, rows, weights, clock[:, :, rows])
            x = summed.reshape(count, -1, frames) @ later_clock
            x = x.reshape(count, -1, time.count, joints - i, time.count)
            blocks.append(tl.transpose(x, (0, 3, 1, 2, 4)))
        total = total + tl.concatenate(blocks, axis=1)
    return total


class _Direct:
    """One exponential for each pair of frames and each pivot."""

    def __init__(self, tracks: Array, space: Pivots) -> None:
        self.tracks, self.space, self.copies = tracks, space, space.count

    def over_rows(self, i: int, rows: slice, weights: Array, clock: Array) -> Array:
        """The sum over frames s in `rows` of joint i, against each frame of each joint k >= i.

        `weights` is (n, 1, rows, 1, frames), `clock` (n, time, rows), and the result
        (n, coordinates, pivots, time, joints k * frames).
        """
        with np.errstate(over="ignore"):  # the pivot map clips what overflows
            moves = self.tracks[:, :, i, rows, None, None] - self.tracks[:, :, None, i:]
        count, coordinates, some = moves.shape[:3]
        features = self.space.features(moves.reshape(count, coordinates, -1))
        features = features.reshape(count, -1, *moves.shape[2:]) * weights
        return clock[:, None] @ features.reshape(count, features.shape[1], some, -1)


class _Split:
    """One exponential for each pair of frames serves all pivots z, since, in bandwidths,
    ``exp(-(a - b - z)^2) = exp(-(a - b)^2) exp(2 a z - z^2) exp(-2 b z)``.
    """

    copies = 1

    @classmethod
    def attempt(cls, call: Call, tracks: Array, space: Pivots) -> "_Split | None":
        """None if the factors could overflow, or if finding that out would stall a GPU."""
        if not call.may_wait:
            return None
        plain = ops.detach(tracks)
        low, high = ops.min(plain, (2, 3)) / 2, ops.max(plain, (2, 3)) / 2
        farthest = max(-space.low, space.high)
        reach = (float((high - low).max()) + farthest) / space.bandwidth
        if reach > math.sqrt(0.5 * math.log(LARGEST[call.work])):
            return None
        return cls((tracks - (low + high)) / space.bandwidth, space)

    def __init__(self, x: Array, space: Pivots) -> None:
        pivots, ones = _in_bandwidths(x, space)[:, :, None], 1 + 0 * ops.detach(x)
        # -(a - b)^2 as a matrix product, which is faster than a broadcast difference.
        self.left = tl.stack([2 * x, -x * x, ones], axis=4)
        self.right = tl.stack([x, ones, -x * x], axis=2)
        self.early = space._gain(1.0) * tl.exp((2 * x[:, :, None] - pivots) * pivots)
        self.late = tl.exp(-2 * pivots * x[:, :, None])

    def over_rows(self, i: int, rows: slice, weights: Array, clock: Array) -> Array:
        """As `_Direct.over_rows`."""
        count, coordinates, pivots, _, frames = self.late.shape
        some, times = clock.shape[2], clock.shape[1]
        right = self.right[:, :, :, i:].reshape(count, coordinates, 3, -1)
        near = tl.exp(self.left[:, :, i, rows] @ right)
        near = near.reshape(count, coordinates, some, -1, frames) * weights
        early = self.early[:, :, :, i, None, rows] * clock[:, None, None]
        summed = early.reshape(count, coordinates, -1, some) @ near.reshape(*near.shape[:3], -1)
        late = self.late[:, :, :, i:].reshape(count, coordinates, pivots, 1, -1)
        return summed.reshape(count, coordinates, pivots, times, -1) * late
