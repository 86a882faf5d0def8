"""Weighted moments of feature vectors."""

import math
from collections.abc import Callable
from typing import Any

from tenskern._arrays import Array, ArrayLike, Shape, Weights, ops
from tenskern._engine import (
    LARGEST,
    Call,
    broadcast_batches,
    check_finite,
    check_items,
    entry_point,
    map_batch,
    validate,
)
from tenskern._linalg import safe_divisor, simplices, unit_scaled
from tenskern._plans import moment_cost
from tenskern._utils import check_flag
from tenskern.algebra._contractions import simplex_moment


@entry_point(item_axes={"features": 2, "weights": 1})
def moment(
    features: ArrayLike, *, order: int = 3, weights: ArrayLike = None, centre: bool = False
) -> Array:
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


@entry_point(item_axes={"features": 2, "weights": 1})
def packed_moment(
    features: ArrayLike,
    *,
    order: int = 3,
    weights: ArrayLike = None,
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
    features: ArrayLike,
    order: int,
    weights: ArrayLike,
    centre: bool,
    finish: Callable[..., Array] | None,
) -> Array:
    order, centre = simplices.checked_order(order), check_flag("centre", centre)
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
    features: ArrayLike, weights: ArrayLike, *, spectral: bool = False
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
    """The batch shape, and `x` and its weights broadcast to it. One item of `x` has `axes` axes."""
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


def centred(columns: Array, weights: Weights) -> Array:
    """The columns less their mean under `unit_weights`. A second pass removes the rounding."""
    for _ in range(2):
        columns = columns - ops.sum(columns * weights, 2)
    return columns
