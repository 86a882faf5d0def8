"""The sequence compatibility kernel itself, without pivots."""

from typing import Any

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import (
    Collection,
    TileFunction,
    check_parameter,
    contract_chunk,
    entry_point,
    map_tiles,
    slices,
)
from tenskern._utils import check_int
from tenskern.descriptors._exact import gaussian, validate_collections
from tenskern.descriptors._sequences import frame_times
from tenskern.kernels._internal import registered


@registered("sequences", "definite")
@entry_point(overflow="any")
def sck_kernel(
    X: Any,
    Y: Any = None,
    *,
    bandwidth: Any = 0.6,
    time_bandwidth: Any = 0.5,
    time_weight: Any = 0.5,
    order: int = 3,
    progress: bool = False,
) -> Array:
    """The exact SCK (Eq. 7 of Koniusz, Wang and Cherian), which `sck` linearises.

    It is the sum over joints i, and the mean over frames s of one sequence and t of the other,
    of ``[b1 G(x_is - y_it) + b2 G(time_s - time_t)]^order``. G is ``exp(-u^2 / (2 s^2))``,
    summed over the coordinates of a position. It has no EPN, and one pair of sequences costs
    the product of their lengths.

    Parameters
    ----------
    X, Y
        Collections of sequences, as for `sck`. `Y` is `X` by default.
    bandwidth, time_bandwidth, time_weight, order, progress
        As for `sck`.

    Returns
    -------
    (len(X), len(Y))

    Examples
    --------
    >>> import numpy as np
    >>> sck_kernel([np.zeros((1, 15, 3))])  # 15 joints x (3 / 2 + 1 / 2)^3
    array([[120.]])
    """
    bandwidths = (
        check_parameter("bandwidth", bandwidth, positive=True),
        check_parameter("time_bandwidth", time_bandwidth, positive=True),
    )
    time_weight = check_parameter("time_weight", time_weight, least=0, most=1)
    order = check_int("order", order)
    left, right = validate_collections(X, Y)
    call = left.call
    joints, coordinates = left.rest
    longest = int(left.lengths.max()), int(right.lengths.max())

    def read(sequences: Collection, part: slice) -> tuple[Array, Array, Array]:
        poses = sequences.padded(part)
        tracks = ops.contiguous(tl.transpose(poses, (2, 3, 0, 1)))
        return tracks, *frame_times(sequences.lengths[part], poses)

    def tile(rows: slice, columns: slice) -> Array:
        (x, x_times, x_shares), (y, y_times, y_shares) = read(left, rows), read(right, columns)
        block: Array = 0.0
        per_frame = 6 * len(x_times) * y_times.shape[0] * y_times.shape[1]
        for some in slices(call, x_times.shape[1], per_frame):
            clock = time_weight * gaussian(x_times[:, some], y_times, bandwidths[1])
            total: Array = 0.0
            for i in range(joints):
                place = sum(
                    gaussian(x[i, c, :, some], y[i, c], bandwidths[0]) for c in range(coordinates)
                )
                total = total + ((1 - time_weight) * place + clock) ** order
            block = block + contract_chunk("asbt,as,bt->ab", total, x_shares[:, some], y_shares)
        return block

    pair_cost = 6 * min(longest[0], 256) * longest[1]
    tiles = TileFunction(tile, pair_cost, 3 * max(longest) * joints * coordinates)
    return map_tiles(call, tiles, len(left), None if Y is None else len(right), progress=progress)
