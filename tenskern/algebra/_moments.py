"""Weighted moments of feature vectors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, Shape, constant_table, flattened, ops, pairwise_sum
from tenskern._engine import (
    LARGEST,
    Call,
    Policy,
    blocks,
    broadcast_batches,
    check_finite,
    check_items,
    contract_chunk,
    entry_point,
    formula,
    map_batch,
    route,
    untracked,
    validate,
)
from tenskern._linalg import safe_divisor, simplices, unit_scaled
from tenskern._simd import MOST_DECLINED, simd_route, widens
from tenskern._utils import check_flag, check_int

# Longer runs of feature vectors are summed in blocks, so that their products take bounded memory.
VECTOR_BLOCK = 512


@entry_point()
def moment(features: Any, *, order: int = 3, weights: Any = None, centre: bool = False) -> Array:
    r"""The moment of feature vectors: the weighted mean of their r-fold outer powers.

    .. math:: \mathcal{X} = \sum_i w_i v_i^{\otimes r} \Big/ \sum_i w_i

    Parameters
    ----------
    features : (..., n, d)
        Sets of n vectors :math:`v_i`.
    order : int
        :math:`r`.
    weights : (..., n), optional
        :math:`w`: not negative, and not all zero. A zero drops its vector, as a mask does.
    centre : bool
        Subtract the weighted mean from the vectors first. At order 2 that gives the covariance.

    Returns
    -------
    (..., d, ..., d), exactly super-symmetric.

    See Also
    --------
    packed_moment : The distinct entries alone.

    Examples
    --------
    >>> moment([[1, 0], [0, 2]], order=2)
    array([[0.5, 0. ],
           [0. , 2. ]])
    """
    return _moments(features, order, weights, centre, simplices.expand)


@entry_point()
def packed_moment(
    features: Any,
    *,
    order: int = 3,
    weights: Any = None,
    weighted: bool = True,
    centre: bool = False,
) -> Array:
    r"""The packed moment of feature vectors, found without forming the dense tensors.

    .. math:: \operatorname{pack}\Big(\sum_i w_i v_i^{\otimes r} \Big/ \sum_i w_i\Big)

    Parameters
    ----------
    features : (..., n, d)
        Sets of n vectors :math:`v_i`.
    order : int
        :math:`r`.
    weights : (..., n), optional
        :math:`w`: not negative, and not all zero. A zero drops its vector, as a mask does.
    weighted : bool
        Scale the entries so that packed dot products equal tensor inner products.
    centre : bool
        Subtract the weighted mean from the vectors first. At order 2 that gives the covariance.

    Returns
    -------
    (..., packed_size(d, order=order))

    See Also
    --------
    moment, pack

    Examples
    --------
    >>> packed_moment(np.ones((32, 100, 21))).shape
    (32, 1771)
    """
    return _moments(features, order, weights, centre, simplices.weigh if weighted else None)


def _moments(
    features: Any, order: int, weights: Any, centre: bool, finish: Callable[..., Array] | None
) -> Array:
    order, centre = check_int("order", order), check_flag("centre", centre)
    call, batch, arrays, largest = validate_features(features, weights)
    count, side = arrays[0].shape[-2], ops.concrete(arrays[0].shape[-1])
    limit = min(LARGEST[call.dtype], LARGEST[call.work] / count) ** (1 / order) if largest else 0
    if largest * (1 + centre) > limit:
        raise ValueError(
            f"features reach {largest:.3g}, whose power {order} overflows {call.dtype}; "
            "rescale them, or use a wider dtype"
        )

    def compute(vectors: Array, shares: Array = None) -> Array:
        columns, shares = vectors.swapaxes(1, 2), unit_weights(shares, count)
        columns = centred(columns, shares) if centre else columns
        simplex = simplex_moment(columns, order, shares)
        return finish(simplex, side, order) if finish else simplex

    dense = finish is simplices.expand
    shape = (side,) * order if dense else (simplices.simplex_size(side, order),)
    cost = moment_cost(side, order, count) + math.prod(shape)
    return map_batch(call, compute, arrays, batch, [shape], cost)[0]


def validate_features(
    features: Any, weights: Any, *, spectral: bool = False
) -> tuple[Call, Shape, list[Array], float]:
    """The call, its batch shape, [features] or [features, weights], and the largest feature."""
    call, (features, weights) = validate(
        features=features, weights=weights, optional="weights", spectral=spectral
    )
    if features.ndim < 2 or 0 in features.shape[-2:]:
        raise ValueError(
            f"features has shape {tuple(features.shape)}; it must be (..., n, d), with at least "
            "one vector of at least one entry"
        )
    largest = check_finite("features", features)
    if weights is None:
        return call, tuple(features.shape[:-2]), [features], largest
    return call, *with_weights(call, "features", features, 1, weights), largest


def with_weights(call: Call, name: str, x: Array, axes: int, weights: Array) -> tuple[Shape, Any]:
    """The batch shape, and sets of items of so many `axes` with their weights, broadcast to it."""
    batch, shape = tuple(x.shape[: -1 - axes]), tuple(x.shape[-1 - axes :])
    if tuple(weights.shape[-1:]) != shape[:1]:
        raise ValueError(
            f"weights has shape {tuple(weights.shape)}, but {name} of shape {batch + shape} "
            f"need (..., {shape[0]}): one weight for each of the {shape[0]} {name}"
        )
    own, values = tuple(weights.shape[:-1]), call.finish(weights)
    check_finite("weights", weights)
    check_items(ops.min(values, -1) < 0, own, "weights", "has a negative entry")
    check_items(ops.max(values, -1) == 0, own, "weights", "is all zeros; keep one item")
    batch = broadcast_batches(**{name: batch}, weights=own)
    return batch, [ops.broadcast_to(x, batch + shape), ops.broadcast_to(weights, batch + shape[:1])]


def unit_weights(weights: Array, count: int) -> Any:
    """(n, count) weights as (n, 1, count) that sum to 1; None gives one number for all."""
    if weights is None:
        return 1 / count
    weights = unit_scaled(weights, 1)[0]
    return (weights / safe_divisor(ops.sum(weights, -1)))[:, None, :]


def centred(columns: Array, weights: Any) -> Array:
    """The columns less their mean under `unit_weights`. A second pass removes the rounding."""
    for _ in range(2):
        columns = columns - ops.sum(columns * weights, 2)
    return columns


def moment_cost(side: int, order: int, count: int) -> int:
    """The numbers that `simplex_moment` holds for one item."""
    high, low = (simplices.simplex_size(side, half) for half in ((order + 1) // 2, order // 2))
    block = blocks(count, VECTOR_BLOCK)[0].stop
    return 3 * side * count + 2 * (high + low) * block + 3 * high * low


def _widens(policy: Policy, columns: Array, order: int) -> bool:
    return order == 3 and len(columns) > MOST_DECLINED and widens(policy, columns)


def _wide(x: Array) -> Array:
    return ops.astype(x, "float64") if ops.owns(x) else x


@simd_route()
def compiled_moment_gradient(gradient: Array, columns: Array, order: int) -> Array:
    from tenskern.algebra._numba import _moments

    return _moments.moment_gradient(gradient, columns, order)


@route(lambda policy, gradient, columns, order: _widens(policy, columns, order))
def gradient_in_compiled_float64(gradient: Array, columns: Array, order: int) -> Array:
    return ops.astype(moment_gradient(_wide(gradient), _wide(columns), order), "float32")


@formula(compiled_moment_gradient, gradient_in_compiled_float64)
def moment_gradient(gradient: Array, columns: Array, order: int) -> Array:
    """The gradient of ``gradient . simplex_moment(columns)`` with respect to the columns."""
    side = columns.shape[1]
    unfolded = simplices.distinct_columns(
        order * gradient / simplices.multiplicities(gradient, side, order, 1.0), side, order
    )
    unfolded = unfolded * simplices.multiplicities(gradient, side, order - 1, 1.0)
    parts = [
        unfolded @ monomials(ops.contiguous(columns[:, :, x]), order - 1)
        for x in blocks(columns.shape[2], VECTOR_BLOCK)
    ]
    return parts[0] if len(parts) == 1 else tl.concatenate(parts, axis=2)


@simd_route()
def compiled_simplex_moment(columns: Array, order: int, weights: Array = None) -> Array:
    from tenskern.algebra._numba import _moments

    return _moments.simplex_moment(columns, order, weights)


@route(
    lambda policy, x, order, weights=None: (
        untracked(policy, x, weights) and _widens(policy, x, order)
    ),
)
def in_compiled_float64(columns: Array, order: int, weights: Any = None) -> Array:
    return ops.astype(simplex_moment(_wide(columns), order, _wide(weights)), "float32")


def _moment_backward(
    gradient: Array, columns: Array, order: int, weights: Any = None
) -> Sequence[Array]:
    result = moment_gradient(gradient, columns, order)
    return result if weights is None else result * weights, *[None] * ops.owns(weights)


def _only_vectors_tracked(policy: Policy, columns: Array, order: int, weights: Any = None) -> bool:
    return order > 1 and ops.tracks(columns) and not ops.tracks(weights)


@route(_only_vectors_tracked, backward=_moment_backward)
def without_saved_monomials(columns: Array, order: int, weights: Any = None) -> tuple[Array]:
    return (simplex_moment(columns, order, weights),)


@formula(compiled_simplex_moment, in_compiled_float64, without_saved_monomials)
def simplex_moment(columns: Array, order: int, weights: Any = None) -> Array:
    """The simplex of ``sum w v^(r)`` over the columns v of a (n, d, count) chunk.

    It is one contraction of the distinct monomials of two halves of the order. `weights` is
    (n, 1, count), a number, or None for ones.
    """
    side, count = columns.shape[1:]
    if order == 1:
        return ops.sum(columns if weights is None else columns * weights, 2)[:, :, 0]

    def block_sum(block: slice) -> Array:
        some = ops.contiguous(columns[:, :, block])
        low = monomials(some, order // 2)
        high = _extended(some, low, order // 2) if order % 2 else low
        if weights is not None:
            low = low * (weights[:, :, block] if ops.owns(weights) else weights)
        return contract_chunk("npt,nqt->npq", low, high)

    total = pairwise_sum(map(block_sum, blocks(count, VECTOR_BLOCK)))
    wanted = simplices.split_positions(total, side, order, order // 2)
    return ops.take(flattened(total), wanted, 1)


def monomials(columns: Array, degree: int) -> Array:
    """The distinct products of `degree` entries of each column, as (n, size, count)."""
    products = columns
    for reached in range(1, degree):
        products = _extended(columns, products, reached)
    return products


def _extended(columns: Array, products: Array, degree: int) -> Array:
    """The distinct monomials of one degree more."""
    first, rest = _factors(columns, columns.shape[1], degree + 1)
    return ops.take(columns, first, 1) * ops.take(products, rest, 1)


@constant_table
def _factors(side: int, degree: int) -> Any:
    rows = simplices.tuples(side, degree)
    return np.stack([rows[0], simplices.positions(side, rows[1:])])
