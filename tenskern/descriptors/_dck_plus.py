"""DCK+: the dynamics compatibility kernel's descriptor of velocities, over windows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, HostArray, Parameter, Sequences, ops
from tenskern._engine import entry_point, slices
from tenskern._plans import contract_chunk
from tenskern._utils import check_int
from tenskern.descriptors._joint_pairs import Lags, chosen_joints, describe_pairs
from tenskern.descriptors._pivots import COORDINATES, TIME, Pivots
from tenskern.descriptors._sequences import validate_sequences
from tenskern.descriptors._windows import host_features, spread, window_starts
from tenskern.epn._internal import Normalization

WINDOW_LENGTH = 4


@entry_point(always_compiled=True)
def dck_plus(
    sequences: Sequences,
    *,
    joints: Sequence[int] | None = None,
    gamma: Parameter = 0.85,
    window_length: int = WINDOW_LENGTH,
    stride: int = 1,
    n_pivots: int = 5,
    bandwidth: Parameter = 0.3,
    n_time_pivots: int = 6,
    time_bandwidth: float = 0.3,
    n_start_pivots: int = 4,
    start_bandwidth: float = 0.3,
    lag_bandwidth: float = 0.25,
    past_only: bool = False,
    pivot_range: tuple[float, float] = COORDINATES,
    time_pivot_range: tuple[float, float] = TIME,
    function: str = "power",
    entry_gamma: Parameter = 1.0,
    progress: bool = False,
) -> Array:
    r"""DCK+ descriptors: the joints' relative speeds, by `dck` within sliding windows.

    With :math:`\phi` the `pivot_map`, joints :math:`i \le k` give the tEPN of the mean of

    .. math:: \sum_{s \ne u} w_{su} \, \phi\Big(\frac{x_{is} - x_{ku}}{|s - u|}\Big)
        \otimes \phi(t_s) \otimes \phi(t_u) \otimes \phi(\text{start})

    over the windows, times :math:`\sqrt{2}`. Time runs from 0 to 1 within a window, and its start
    from 0 for the first to 1 for the last. The cost is linear in the number of frames.

    Parameters
    ----------
    sequences : a list of (frames, joints, coordinates) of any lengths, or one array of them
        In 2-D or 3-D, in metres or a like unit. They need no centring.
    joints : sequence of int, optional
        The joints to use; all by default. Time and size grow with the square of their number.
    n_pivots, bandwidth, pivot_range
        The number, width (differentiable) and span of the pivots of each coordinate.
    n_time_pivots, time_bandwidth, n_start_pivots, start_bandwidth, time_pivot_range
        The number and width of the pivots of time, those of the start, and the span of both.
    window_length, stride : int
        In frames. A shorter sequence is one window.
    lag_bandwidth : float
        The width of the Gaussian :math:`w` of the lag, as a fraction of the window.
    past_only : bool
        Sum over u < s only.
    function : str
        What is applied to the core: "power", "maxexp", "maxexp-kappa", "sigme" or "asinhe".
    gamma, entry_gamma : float or differentiable 0-d array
        The exponents of the core and of a closing entrywise signed power; 1 turns either off.
    progress : bool
        Show a progress bar.

    Returns
    -------
    (n, n_start_pivots * coordinates * n_pivots * C(n_time_pivots * len(joints), 2))

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 28.

    Examples
    --------
    >>> dck_plus(np.random.default_rng(0).uniform(-1, 1, (2, 30, 6, 3))).shape
    (2, 37800)
    """
    rule = Normalization.checked(function, gamma, entry_gamma, 4)
    space = Pivots.checked("", n_pivots, bandwidth, pivot_range)
    time = Pivots.fixed("time_", n_time_pivots, time_bandwidth, time_pivot_range)
    start = Pivots.fixed("start_", n_start_pivots, start_bandwidth, time_pivot_range)
    window, stride = check_int("window_length", window_length, least=2), check_int("stride", stride)
    lags = Lags.checked(lag_bandwidth, past_only)
    collection = validate_sequences(sequences)
    chosen, modes = chosen_joints(joints, collection), (time.count, time.count, start.count)
    side, width = collection.rest[1] * space.count, time.count**2 * start.count

    def per_frame(frames: int) -> int:
        return 2 * min(window, frames) * (width + 4 * side * len(chosen))

    def moments(tracks: Array, lengths: HostArray) -> Array:
        count, _, _, frames = tracks.shape
        sizes = np.minimum(lengths, window)
        lag, within = _within_windows(sizes, time, lags, tracks)
        tracks, gaps = tracks.swapaxes(1, 2), ops.constant(1 / abs(lag), tracks)
        total: Array = 0.0
        for rows in slices(collection.call, frames, count * per_frame(frames)):
            frame = np.arange(rows.start, rows.stop)[:, None]
            starts = _start_features(frame, lengths, sizes, stride, start)
            table = (within @ ops.constant(starts, tracks)).reshape(count, -1, width)
            other = ops.constant(np.clip(frame - lag, 0, frames - 1).reshape(-1), tracks)
            others = ops.take(tracks, other, 3).reshape(*tracks.shape[:3], -1, len(lag))
            blocks = []
            for i in range(len(chosen)):
                speeds = (tracks[:, i : i + 1, :, rows, None] - others[:, i:]) * gaps
                features = space.features(speeds.reshape(count, -1, table.shape[1]))
                features = features.reshape(count, -1, table.shape[1])
                blocks.append(contract_chunk("nft,ntw->nfw", features, table))
            total = total + tl.concatenate(blocks, axis=1)
        return total.reshape(count, -1, side, *modes)

    def cost(frames: int) -> int:
        return frames * per_frame(frames)

    return describe_pairs(collection, chosen, space, modes, rule, moments, cost, progress)


def _within_windows(sizes: HostArray, time: Pivots, lags: Lags, like: Array) -> tuple[Any, Array]:
    """The lags s - u, and ``w(s, u) phi(time_s) o phi(time_u)`` in each sequence's windows.

    The latter is (n, 1, lags * time * time, place of s). A pair of frames has the same velocity
    in every window, so summing this over windows first leaves one matrix product.
    """
    distinct, which = np.unique(sizes, return_inverse=True)
    longest = max(2, int(distinct[-1]))
    lag, place = np.arange(1 - longest, longest), np.arange(longest)
    weights, wanted = lags.weights(distinct, longest), lag > 0 if lags.past_only else lag != 0
    lag, weights, size = lag[wanted], weights[:, wanted, None], distinct[:, None, None]
    other = place - lag[:, None]
    weights = weights * ((place < size) & (other >= 0) & (other < size))
    early, late = (host_features(time, spread(x, size)) for x in (place, other))
    table = weights[:, :, None, None] * early[:, :, :, None] * late[:, :, None]
    table = ops.constant(table.reshape(len(distinct), 1, -1, longest), like)
    return lag, table if len(distinct) == 1 else ops.take(table, ops.constant(which, like), 0)


def _start_features(
    frame: Any, lengths: HostArray, sizes: HostArray, stride: int, start: Pivots
) -> Any:
    """(n, frames, place, pivots): the start of the window that has this frame at this place."""
    starts = frame - np.arange(max(2, sizes.max()))
    lengths, sizes = lengths[:, None, None], sizes[:, None, None]
    present, position, count = window_starts(starts, lengths, sizes, stride)
    return host_features(start, position).swapaxes(2, 3) * (present / count)[..., None]
