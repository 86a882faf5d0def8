"""The Tensor Power-Euclidean product and metric."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, config_context, get_config, ops
from tenskern._engine import (
    budget,
    check_finite,
    ensure_fits,
    even_slices,
    map_batch,
    map_parts,
    max_abs,
    safe_divisor,
    validate,
)
from tenskern.algebra._internal import broadcast_batches, split_filled
from tenskern.epn._normalization import Normalization
from tenskern.epn._tepn import normalize_tensors, tepn_cost


def power_euclidean_product(
    x: Any, y: Any, gamma: float, *, order: int = 3, function: str = "power"
) -> Array:
    """``<tepn(x), tepn(y)>``: Eq. 40 of Koniusz, Wang and Cherian.

    The batch axes of `x` and `y` broadcast, so ``x[:, None]`` against `y` gives all pairs,
    with each tensor normalised once. The other arguments are those of `tepn`.

    Parameters
    ----------
    x, y : (..., d_0, ..., d_r-1)

    Returns
    -------
    (...)

    Examples
    --------
    >>> import numpy as np
    >>> x = np.full((1, 1, 1), 4.0)
    >>> print(power_euclidean_product(x, x, 0.5).round(6))
    4.0
    """
    return _compare(x, y, gamma, order, function, _product)


def power_euclidean_distance(
    x: Any, y: Any, gamma: float, *, order: int = 3, function: str = "power"
) -> Array:
    """``|tepn(x) - tepn(y)|_F``: the Tensor Power-Euclidean metric.

    The arguments are those of `power_euclidean_product`. At distance 0 the gradient is 0.

    Parameters
    ----------
    x, y : (..., d_0, ..., d_r-1)

    Returns
    -------
    (...)

    Examples
    --------
    >>> import numpy as np
    >>> print(power_euclidean_distance(np.full((1, 1, 1), 4), np.full((1, 1, 1), 9), 0.5).round(6))
    1.0
    """
    return _compare(x, y, gamma, order, function, _distance)


def _product(a: Array, b: Array) -> Array:
    scales = safe_divisor(max_abs(a, 1)), safe_divisor(max_abs(b, 1))
    return ops.sum(a / scales[0] * (b / scales[1]), 1) * scales[0] * scales[1]


def _distance(a: Array, b: Array) -> Array:
    difference = a - b
    scale = max_abs(difference, 1)
    return tl.sqrt(safe_divisor(ops.sum((difference / safe_divisor(scale)) ** 2, 1))) * scale


def _compare(
    x: Any, y: Any, gamma: float, order: int, function: str, measure: Callable[..., Array]
) -> Array:
    rule = Normalization.checked(function, gamma, 1.0, order)
    call, (x, y) = validate(x=x, y=y, spectral=True)
    (x_batch, shape), (y_batch, other) = split_filled("x", x, order), split_filled("y", y, order)
    if shape != other:
        raise ValueError(f"x holds tensors of shape {shape} but y of shape {other}")
    batch = broadcast_batches(x=x_batch, y=y_batch)
    check_finite("x", x)
    check_finite("y", y)

    def normalized(chunk: Array) -> Array:
        # Equal tensors must be at distance 0, even if only one of them needs a gradient.
        with config_context(compiled=get_config().compiled and not call.tracked):
            return normalize_tensors(call, rule, chunk).reshape(len(chunk), -1)

    def paired(a: Array, b: Array) -> Array:
        return measure(normalized(a), normalized(b))

    if x_batch == y_batch:
        return map_batch(call, paired, [x, y], batch, [()], 2 * tepn_cost(shape))[0]

    size, exact = math.prod(shape), replace(call, dtype=call.work)
    sides = []
    for tensors, own in ((x, x_batch), (y, y_batch)):
        (flat,) = map_batch(exact, normalized, [tensors], own, [(size,)], tepn_cost(shape))
        index = np.broadcast_to(np.arange(math.prod(own)).reshape(own), batch)
        sides.append((flat.reshape(-1, size), index))

    def compute(part: slice) -> Array:
        return measure(*(ops.take(x, ops.constant(index.flat[part], x), 0) for x, index in sides))

    ensure_fits(call, [batch])
    allowed = budget(call, 6 * size)
    parts = even_slices(math.prod(batch), allowed.numbers // (6 * size), allowed.threads)
    return map_parts(call, compute, parts, [()], allowed.threads)[0].reshape(batch)
