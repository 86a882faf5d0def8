"""The dynamics compatibility kernel itself, without pivots."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from tenskern._arrays import Array, Sequences, ops
from tenskern._engine import (
    LARGEST,
    Collection,
    TileFunction,
    entry_point,
    map_tiles,
    registered,
    slices,
)
from tenskern._plans import contract_chunk
from tenskern._utils import check_positive
from tenskern.descriptors._exact import gaussian, validate_collections
from tenskern.descriptors._joint_pairs import Lags, chosen_joints, read_tracks
from tenskern.descriptors._windows import spread


@registered("sequences", "definite", block=1)
@entry_point(overflow="any")
def dck_kernel(
    X: Sequences,
    Y: Sequences = None,
    *,
    joints: Sequence[int] | None = None,
    bandwidth: float = 0.3,
    time_bandwidth: float = 0.3,
    lag_bandwidth: float = 0.25,
    past_only: bool = False,
    same_joint: bool = True,
    progress: bool = False,
) -> Array:
    r"""The exact dynamics compatibility kernel (DCK), which `dck` linearises.

    .. math:: 2 \sum_{i < k} \sum_{s \ne u} \sum_{s' \ne u'} w_{su} w_{s'u'} \,
        G(x_{is} - x_{ku} - y_{is'} + y_{ku'}) \, G(t_s - t_{s'}) \, G(t_u - t_{u'})

    for joints i and k, and frames s, u of one sequence and s', u' of the other, at times from 0 to
    1. :math:`G(z) = \exp(-z^2 / 2 \sigma^2)`, summed over coordinates. It has no EPN, and one pair
    costs the square of the product of the lengths, so it suits short sequences only.

    Parameters
    ----------
    X, Y : lists of (frames, joints, coordinates) of any lengths, or arrays of them
        `Y` is `X` by default.
    joints : sequence of int, optional
        The joints to use; all by default.
    bandwidth, time_bandwidth, lag_bandwidth : float
        :math:`\sigma` for displacements, for times, and for the Gaussian :math:`w` of the lag.
    past_only : bool
        Sum over u < s only.
    same_joint : bool
        Add the terms i = k, which `dck` has and Eq. 19 lacks. The lower triangle that `dck` keeps
        gives the factor
        :math:`(1 + \operatorname{erf}((t_s - t_u + t_{s'} - t_{u'}) / 2\sigma))/2`.
    progress : bool
        Show a progress bar.

    Returns
    -------
    (len(X), len(Y))

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 19.

    Examples
    --------
    >>> still = [np.zeros((2, 2, 3))]
    >>> dck_kernel(still, past_only=True, same_joint=False)  # 2 x 1 pair x 3 coordinates
    array([[6.]])
    """
    from scipy.special import erfc

    width = check_positive("bandwidth", bandwidth)
    time_width = check_positive("time_bandwidth", time_bandwidth)
    lags = Lags.checked(lag_bandwidth, past_only)
    left, right = validate_collections(X, Y)
    call, chosen = left.call, chosen_joints(joints, left)
    longest = int(left.lengths.max()) ** 2, int(right.lengths.max()) ** 2

    def read(sequences: Collection, part: slice) -> tuple[Array, Array, Array, Any]:
        """For each pair of frames: both ends' tracks, both times with w, and the host lag."""
        tracks, lengths = read_tracks(sequences, part, chosen), sequences.lengths_of(part)
        frames = tracks.shape[3]
        ends = np.indices((frames, frames)).reshape(2, -1)
        times = spread(ends[:, None], lengths[:, None])
        weights = lags.weights(lengths, frames)[:, ends[0] - ends[1] + frames - 1]
        weights = weights * (ends.max(axis=0) < lengths[:, None])
        limit = LARGEST[call.work] / 8  # so that differences of differences stay finite
        tracks = tracks.clip(-limit, limit)
        early, late = (ops.take(tracks, ops.constant(end, tracks), 3) for end in ends)
        return early, late, ops.constant([*times, weights], tracks), times[0] - times[1]

    def tile(rows: slice, columns: slice) -> Array:
        x_early, x_late, x_times, x_lags = read(left, rows)
        y_early, y_late, y_times, y_lags = read(right, columns)
        per_row = 8 * len(x_lags) * y_lags.size
        block: Array = 0.0
        for some in slices(call, x_lags.shape[1], per_row):
            clock = gaussian(x_times[0, :, some], y_times[0], time_width)
            clock = clock * gaussian(x_times[1, :, some], y_times[1], time_width)
            below: Array = 0.0
            if same_joint:
                both = x_lags[:, some, None, None] + y_lags
                below = ops.constant(erfc(-both / (2 * time_width)) / 2, clock)
            total: Array = 0.0
            for i, k in combinations_with_replacement(range(len(chosen)), 2):
                x = x_early[:, :, i, some] - x_late[:, :, k, some]
                y = y_early[:, :, i] - y_late[:, :, k]
                near = sum(gaussian(x[:, c], y[:, c], width) for c in range(x.shape[1]))
                total = total + (below * near if i == k else near)
            weights = x_times[2, :, some], y_times[2]
            block = block + 2 * contract_chunk("asbt,as,bt->ab", total * clock, *weights)
        return block

    pair_cost = 8 * min(longest[0], 256) * longest[1]
    tiles = TileFunction(tile, pair_cost, (2 * len(chosen) * left.rest[1] + 8) * max(longest))
    return map_tiles(call, tiles, len(left), None if Y is None else len(right), progress=progress)
