"""SCK+: the sequence compatibility kernel's descriptor over windows and modalities."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, HostArray, Parameter, Sequences, constant_table, ops
from tenskern._engine import Call, Part, Policy, entry_point, formula
from tenskern._linalg import simplices
from tenskern._plans import contract_chunk, moment_cost, monomials
from tenskern._simd import simd_route
from tenskern.algebra._internal import simplex_moment
from tenskern.descriptors._modalities import Modalities
from tenskern.descriptors._pivots import COORDINATES, TIME, Pivots
from tenskern.descriptors._sequences import check_range, describe_parts, map_joints
from tenskern.descriptors._windows import Windows
from tenskern.epn._internal import (
    RIDGE,
    Pooling,
    central_moments,
    lanes_cost,
    pooled,
    pooled_moments,
)

WINDOW_LENGTHS = tuple(range(6, 25, 2))


@entry_point(overflow="any", always_compiled=True)
def sck_plus(
    sequences: Sequences = None,
    *,
    scores: Any = None,
    gamma: Parameter = 0.36,
    window_lengths: Iterable[int] | int = WINDOW_LENGTHS,
    stride: int = 1,
    n_pivots: int = 5,
    bandwidth: Parameter = 0.6,
    n_time_pivots: Sequence[int] | int = (5, 5, 3),
    time_bandwidth: Sequence[float] | float = 0.5,
    time_weight: Sequence[float] | float = 0.5,
    modality_weights: Mapping[str, float] | None = None,
    rectify: bool = True,
    pivot_range: tuple[float, float] = COORDINATES,
    time_pivot_range: tuple[float, float] = TIME,
    order: int = 3,
    method: str = "tepn",
    function: str = "power",
    entry_gamma: Parameter = 1.0,
    weighted: bool = True,
    progress: bool = False,
    ridge: Parameter = RIDGE,
    centre: bool = False,
) -> Array:
    r"""SCK+ descriptors: `sck` over sliding windows of several lengths, with classifier scores.

    Each joint's block is `tenskern.epn.pool`, over every frame of every window, of the vectors

    .. math:: \big[\sqrt{\beta_{1q}} \, \phi_q(x_q) \text{ for each modality } q; \,
        \sqrt{\beta_2} \, \phi(\text{place}); \, \sqrt{\beta_3} \, \phi(\text{start}); \,
        \sqrt{\beta_4} \, \phi(\text{length})\big]

    which hold the `pivot_map` of the frame's place in the window, and of the window's start and
    length. The windows are never listed, so the cost is linear in the number of frames.

    Parameters
    ----------
    sequences : a list of (frames, joints, coordinates) of any lengths, or one array of them
        Centred and scaled into `pivot_range`; None to describe scores alone.
    scores : a list of (frames, classes), one array of them, or a dict of such streams
        Per-frame classifier scores. Their map is linear, and every joint gets a copy of them.
    window_lengths, stride
        In frames. Lengths above a sequence's own are left out; if all are, the sequence is one
        window. A length's position on [0, 1] is its rank among `window_lengths`.
    n_pivots, bandwidth, pivot_range
        The number, width (differentiable) and span of the pivots of each coordinate.
    n_time_pivots, time_bandwidth, time_pivot_range
        The numbers and widths of the pivots of (place, start, length), or one for all; their span.
    time_weight : float or three floats
        :math:`(\beta_2, \beta_3, \beta_4)`, or their sum, to be split evenly.
    modality_weights : dict, optional
        In what proportions the modalities share the rest of 1, under the keys "joints", and
        "scores" or the names of the streams. Equally by default.
    rectify : bool
        Set negative scores to zero, as the paper does with logits.
    order : int
        :math:`r`, the order of the moment.
    method : str
        How the spectrum is flattened: "tepn", "whiten", "sepn", "sepn-cut" or, at order 2, "log".
    function : str
        "power", or for tEPN and sEPN one of "maxexp", "maxexp-kappa", "sigme" and "asinhe".
    gamma, entry_gamma : float or differentiable 0-d array
        The exponents of the spectrum and of a closing entrywise signed power; 1 turns either off.
    ridge : float or differentiable 0-d array
        For "whiten" and "log", the share of the second moment's trace added to its diagonal.
    centre : bool
        Subtract each joint's mean vector before pooling.
    weighted : bool
        Scale the packed entries so that dot products are inner products of tensors.
    progress : bool
        Show a progress bar.

    Returns
    -------
    (n, joints * packed_size(coordinates * n_pivots + classes + sum(n_time_pivots), order=order)),
    where scores alone count as one joint with no coordinates.

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 23-27.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> sck_plus([rng.uniform(-1, 1, (30, 15, 3))]).shape
    (1, 60900)
    >>> sck_plus(scores=[rng.normal(size=(30, 60))]).shape
    (1, 67525)
    """
    pooling = Pooling.checked(gamma, order, method, function, entry_gamma, weighted, ridge, centre)
    space = Pivots.checked("", n_pivots, bandwidth, pivot_range)
    windows = Windows.checked(
        window_lengths, stride, n_time_pivots, time_bandwidth, time_pivot_range, time_weight
    )
    rest = max(0.0, 1 - sum(windows.weights))
    inputs = Modalities(sequences, scores, modality_weights, rest, space, rectify)
    call, side = inputs.call, inputs.side + windows.side
    size = pooling.size(side)

    def cost(frames: int) -> int:
        mixed = joined_moment.cost(call, pooling, inputs.side, windows.side, frames)
        dense = 4 * side**order if centre or method == "whiten" else 0
        return max(pooled.cost(call, pooling, side, 1) + 2 * size, mixed + 3 * size, dense)

    def describe(part: Part) -> Array:
        tracks, streams = inputs.read(part, order)
        highest = max(order, 2) if method == "whiten" else order
        clock = _time_moments(windows, inputs.first.lengths_of(part), highest, tracks)

        def describe_joints(some: Array) -> Array:
            features = inputs.features(some, streams)
            if centre:
                features = tl.concatenate([1 + 0 * features[:, :, :1], features], axis=2)

            def moment(k: int) -> Array:
                top = clock[k] if k == highest else tl.sum(clock[k], axis=1)
                return joined_moment(features, windows.side, *clock[:k], top)

            moments = central_moments(moment, side) if centre else moment
            return pooled_moments(pooling, moments, side, bounded=not (streams or centre))

        return map_joints(call, describe_joints, tracks, size, cost(tracks.shape[3]))

    result = describe_parts(inputs.first, describe, inputs.joints, size, cost, progress)
    if inputs.poses is not None:
        check_range(inputs.poses, space)
    return result


def _time_moments(windows: Windows, lengths: HostArray, order: int, like: Array) -> list[Array]:
    """`Windows.moments` of each sequence, padded with zeros to the frames on `like`'s last axis."""
    distinct, which = np.unique(lengths, return_inverse=True)
    *lower, top = zip(*(windows.moments(int(frames), order) for frames in distinct), strict=True)
    tables = [np.zeros((len(distinct), like.shape[-1], items[0].shape[1])) for items in lower]
    for table, items in zip(tables, lower, strict=True):
        for row, item in zip(table, items, strict=True):
            row[: len(item)] = item
    index = ops.constant(which, like)
    return [ops.take(ops.constant(x, like), index, 0) for x in (*tables, np.stack(top))]


def _joined_cost(call: Call, pooling: Pooling, side: int, time_side: int, frames: int) -> int:
    order = pooling.rule.order
    return 3 * frames * (side + time_side) ** (order - 1) // 2 + moment_cost(side, order, frames)


def _compiled_cost(
    policy: Policy, call: Call, pooling: Pooling, side: int, time_side: int, frames: int
) -> int | None:
    if (
        call.tracked
        or call.work != "float64"
        or not lanes_cost(policy, call, pooling, side + time_side, frames)
    ):
        return None
    return frames * (5 * (side + time_side) + simplices.simplex_size(time_side, 2))


@simd_route(cost=_compiled_cost)
def compiled_joined_moment(features: Array, time_side: int, *clock: Array) -> Array:
    from tenskern.descriptors._numba import _joined

    return _joined.joined_moment(features, time_side, *clock)


@formula(compiled_joined_moment, cost=_joined_cost)
def joined_moment(features: Array, time_side: int, *clock: Array) -> Array:
    """The simplices of the moment of [features; time], from (joints, n, side, frames) features.

    An entry with k indices among the features is the sum over frames of their monomial times
    the frame's time moment of order r - k.
    """
    joints, count, side, frames = features.shape
    order, columns = len(clock) - 1, features.reshape(joints * count, side, frames)
    shares = ops.broadcast_to(clock[0], (joints, count, frames, 1)).reshape(-1, 1, frames)
    blocks = [ops.broadcast_to(clock[order], (joints, *clock[order].shape))]
    for k in range(1, order):
        products = monomials(columns, k).reshape(joints, count, -1, frames)
        blocks.append(contract_chunk("jnpt,ntq->jnpq", products, clock[order - k]))
    blocks.append(simplex_moment(columns, order, shares))
    flat = tl.concatenate([x.reshape(joints * count, -1) for x in blocks], axis=1)
    return ops.take(flat, _block_positions(flat, side, time_side, order), 1)


@constant_table
def _block_positions(side: int, time_side: int, order: int) -> Any:
    """Where each entry of the whole simplex stands in `joined_moment`'s blocks."""
    rows = simplices.tuples(side + time_side, order)
    result, start = np.empty(rows.shape[1], dtype=np.int64), 0
    for k in range(order + 1):
        chosen, width = (rows < side).sum(axis=0) == k, simplices.simplex_size(time_side, order - k)
        row = simplices.positions(side, rows[:k, chosen])
        column = simplices.positions(time_side, rows[k:, chosen] - side)
        result[chosen] = start + row * width + column
        start += simplices.simplex_size(side, k) * width
    return result
