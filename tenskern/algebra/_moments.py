"""Weighted moments of feature vectors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenskern._arrays import Array, constant_table, ops
from tenskern._engine import (
    LARGEST,
    Call,
    Shape,
    accelerated,
    check_finite,
    check_items,
    checking,
    map_batch,
    max_abs,
    validate,
)
from tenskern._utils import check_int
from tenskern.algebra import _simplex
from tenskern.algebra._shapes import broadcast_batches, split_axes

# Longer runs of feature vectors are summed in blocks, so that their products take bounded memory.
_BLOCK = 512


def moment(features: Any, *, order: int = 3, weights: Any = None) -> Array:
    """The mean of the r-fold outer powers of feature vectors, ``sum w v^(r) / sum w``.

    Parameters
    ----------
    features : (..., n, d)
    order
        r. The moment is not centred.
    weights : (..., n), optional
        Not negative, and not all zero. A zero drops its vector, as a padding mask does.

    Returns
    -------
    (..., d, ..., d), exactly super-symmetric.

    Examples
    --------
    >>> moment([[1, 0], [0, 2]], order=2)
    array([[0.5, 0. ],
           [0. , 2. ]])
    """
    return _moments(features, order, weights, _simplex.expand, dense=True)


def packed_moment(
    features: Any, *, order: int = 3, weights: Any = None, weighted: bool = True
) -> Array:
    """``pack(moment(features))``, without forming the dense tensors.

    `order` and `weights` are those of `moment`; `weighted` is that of `pack`.

    Parameters
    ----------
    features : (..., n, d)

    Returns
    -------
    (..., packed_size(d))

    Examples
    --------
    >>> import numpy as np
    >>> packed_moment(np.ones((32, 100, 21))).shape
    (32, 1771)
    """
    finish = _simplex.weigh if weighted else lambda simplex, side, order: simplex
    return _moments(features, order, weights, finish, dense=False)


def _moments(
    features: Any, order: int, weights: Any, finish: Callable[[Array, int, int], Array], dense: bool
) -> Array:
    order = check_int("order", order)
    call, batch, arrays, largest = validate_features(features, weights)
    count, side = arrays[0].shape[-2:]
    if largest > min(LARGEST[call.dtype], LARGEST[call.work] / count) ** (1 / order):
        raise ValueError(
            f"features reach {largest:.3g}, whose power {order} overflows {call.dtype}; "
            "rescale them, or use a wider dtype"
        )

    def compute(vectors: Array, shares: Array = None) -> Array:
        columns = vectors.swapaxes(1, 2)
        return finish(simplex_moment(columns, order, unit_weights(shares, count)), side, order)

    shape = (side,) * order if dense else (_simplex.simplex_size(side, order),)
    cost = moment_cost(side, order, count) + math.prod(shape)
    return map_batch(call, compute, arrays, batch, [shape], cost)[0]


def validate_features(
    features: Any, weights: Any, *, spectral: bool = False
) -> tuple[Call, Shape, list[Array], float]:
    """The call, its batch shape, [features] or [features, weights], and the largest feature."""
    call, (features, weights) = validate(features=features, weights=weights, spectral=spectral)
    if features.ndim < 2 or 0 in features.shape[-2:]:
        raise ValueError(
            f"features has shape {tuple(features.shape)}; it must be (..., n, d), with at least "
            "one vector of at least one entry"
        )
    batch, shape = split_axes("features", features, 2)
    largest = check_finite("features", features)
    if weights is None:
        return call, batch, [features], largest
    if tuple(weights.shape[-1:]) != shape[:1]:
        raise ValueError(
            f"weights has shape {tuple(weights.shape)}, but features of shape {batch + shape} "
            f"need (..., {shape[0]}): one weight for each vector"
        )
    own = tuple(weights.shape[:-1])
    check_finite("weights", weights)
    if checking():
        values = call.finish(weights)
        check_items(ops.min(values, -1) < 0, own, "weights", "has a negative entry")
        check_items(ops.max(values, -1) == 0, own, "weights", "is all zeros; keep a vector")
    batch = broadcast_batches(features=batch, weights=own)
    arrays = [
        ops.broadcast_to(features, batch + shape),
        ops.broadcast_to(weights, batch + shape[:1]),
    ]
    return call, batch, arrays, largest


def unit_weights(weights: Array, count: int) -> Any:
    """(n, count) weights as (n, 1, count) that sum to 1; None gives one number for all."""
    if weights is None:
        return 1 / count
    weights = weights / max_abs(weights, 1)
    return (weights / ops.sum(weights, -1))[:, None, :]


def moment_cost(side: int, order: int, count: int) -> int:
    """The numbers that `simplex_moment` holds for one item."""
    high, low = (_simplex.simplex_size(side, half) for half in ((order + 1) // 2, order // 2))
    return 3 * side * count + (2 * high + 2 * low) * min(count, _BLOCK) + 3 * high * low


@accelerated("_moments")
def simplex_moment(columns: Array, order: int, weights: Any = None) -> Array:
    """The simplex of ``sum w v^(r)`` over the columns v of a (n, d, count) chunk.

    It is one product of the distinct monomials of two halves of the order. `weights` is
    (n, 1, count), a number, or None for ones.
    """
    side, count = columns.shape[1:]
    if order == 1:
        return ops.sum(columns if weights is None else columns * weights, 2)[:, :, 0]
    total = None
    for start in range(0, count, _BLOCK):
        block = ops.contiguous(columns[:, :, start : start + _BLOCK] if count > _BLOCK else columns)
        low = _monomials(block, order // 2)
        high = _extended(block, low, order // 2) if order % 2 else low
        if weights is not None:
            uniform = isinstance(weights, float)
            low = low * (weights if uniform else weights[:, :, start : start + _BLOCK])
        product = low @ high.swapaxes(1, 2)
        total = product if total is None else total + product
    assert total is not None
    wanted = _simplex.split_positions(total, side, order, order // 2)
    return ops.take(total.reshape(len(total), -1), wanted, 1)


def _monomials(columns: Array, degree: int) -> Array:
    products = columns
    for reached in range(1, degree):
        products = _extended(columns, products, reached)
    return products


def _extended(columns: Array, monomials: Array, degree: int) -> Array:
    """The distinct monomials of one degree more."""
    first, rest = _factors(columns, columns.shape[1], degree + 1)
    return ops.take(columns, first, 1) * ops.take(monomials, rest, 1)


@constant_table
def _factors(side: int, degree: int) -> Any:
    rows = _simplex.tuples(side, degree)
    return np.stack([rows[0], _simplex.positions(side, rows[1:])])
