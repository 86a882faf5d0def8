"""The sequence compatibility kernel itself, without pivots."""

import tensorly as tl

from tenskern._arrays import Array, Parameter, Sequences, ops
from tenskern._engine import (
    Collection,
    TileFunction,
    check_parameter,
    entry_point,
    map_tiles,
    registered,
    slices,
)
from tenskern._plans import contract_chunk
from tenskern._utils import check_int
from tenskern.descriptors._exact import gaussian, validate_collections
from tenskern.descriptors._sequences import frame_times


@registered("sequences", "definite", block=2)
@entry_point(overflow="any")
def sck_kernel(
    X: Sequences,
    Y: Sequences = None,
    *,
    bandwidth: Parameter = 0.6,
    time_bandwidth: Parameter = 0.5,
    time_weight: Parameter = 0.5,
    order: int = 3,
    progress: bool = False,
) -> Array:
    r"""The exact sequence compatibility kernel (SCK), which `sck` linearises.

    .. math:: \frac{1}{N M} \sum_i \sum_{s=1}^N \sum_{u=1}^M
        \big[(1 - \beta) \, G(x_{is} - y_{iu}) + \beta \, G(t_s - t_u)\big]^r

    for joints i, and frames s of one sequence and u of the other, at times from 0 to 1.
    :math:`G(z) = \exp(-z^2 / 2 \sigma^2)`, summed over coordinates. It has no EPN.

    Parameters
    ----------
    X, Y : lists of (frames, joints, coordinates) of any lengths, or arrays of them
        `Y` is `X` by default.
    bandwidth, time_bandwidth, time_weight : float or differentiable 0-d array
        :math:`\sigma` for positions, :math:`\sigma` for times, and :math:`\beta`, from 0 to 1.
    order : int
        :math:`r`.
    progress : bool
        Show a progress bar.

    Returns
    -------
    (len(X), len(Y))

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 7.

    Examples
    --------
    >>> sck_kernel([np.zeros((1, 15, 3))])  # 15 joints x (3 / 2 + 1 / 2)^3
    array([[120.]])
    """
    width = check_parameter("bandwidth", bandwidth, positive=True)
    time_width = check_parameter("time_bandwidth", time_bandwidth, positive=True)
    time_weight = check_parameter("time_weight", time_weight, least=0, most=1)
    order = check_int("order", order)
    left, right = validate_collections(X, Y)
    call = left.call
    joints, coordinates = left.rest
    longest = int(left.lengths.max()), int(right.lengths.max())

    def read(sequences: Collection, part: slice) -> tuple[Array, Array, Array]:
        poses = sequences.padded(part)
        tracks = ops.contiguous(tl.transpose(poses, (2, 3, 0, 1)))
        return tracks, *frame_times(sequences.lengths_of(part), poses.shape[1], poses)

    def tile(rows: slice, columns: slice) -> Array:
        (x, x_times, x_shares), (y, y_times, y_shares) = read(left, rows), read(right, columns)
        block: Array = 0.0
        per_frame = 6 * len(x_times) * y_times.shape[0] * y_times.shape[1]
        for some in slices(call, x_times.shape[1], per_frame):
            clock = time_weight * gaussian(x_times[:, some], y_times, time_width)
            total: Array = 0.0
            for i in range(joints):
                place = sum(gaussian(x[i, c, :, some], y[i, c], width) for c in range(coordinates))
                total = total + ((1 - time_weight) * place + clock) ** order
            block = block + contract_chunk("asbt,as,bt->ab", total, x_shares[:, some], y_shares)
        return block

    pair_cost = 6 * min(longest[0], 256) * longest[1]
    tiles = TileFunction(tile, pair_cost, 3 * max(longest) * joints * coordinates)
    return map_tiles(call, tiles, len(left), None if Y is None else len(right), progress=progress)
