"""The Tensor Power-Euclidean product and metric."""

import math
from collections.abc import Callable

import tensorly as tl

from tenskern._arrays import Array, ArrayLike, Parameter, flattened, ops
from tenskern._engine import (
    broadcast_batches,
    check_finite,
    entry_point,
    map_batch,
    map_broadcast,
    split_filled,
    validate,
)
from tenskern._linalg import root, unit_scaled
from tenskern.epn._core import tepn_cost
from tenskern.epn._normalization import Normalization
from tenskern.epn._tepn import normalize_tensors


@entry_point(overflow="any", item_axes={"x": "order", "y": "order"})
def power_euclidean_product(
    x: ArrayLike, y: ArrayLike, gamma: Parameter, *, order: int = 3, function: str = "power"
) -> Array:
    r"""The Tensor Power-Euclidean product: the inner product of tensors after `tepn`.

    .. math:: \langle \operatorname{tEPN}(\mathcal{X}), \operatorname{tEPN}(\mathcal{Y}) \rangle

    Parameters
    ----------
    x, y : (..., d_0, ..., d_r-1)
        Batch axes broadcast: ``x[:, None]`` with `y` gives all pairs, normalising each tensor once.
    gamma : float or differentiable 0-d array
        The exponent of the power, or the parameter of another `function`.
    order : int
        How many trailing axes make one tensor.
    function : str
        What is applied to the core: "power", "maxexp", "maxexp-kappa", "sigme" or "asinhe".

    Returns
    -------
    (...)

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 40.

    Examples
    --------
    >>> x = np.full((1, 1, 1), 4.0)
    >>> print(power_euclidean_product(x, x, 0.5).round(6))
    4.0
    """
    return _compare(x, y, gamma, order, function, _product)


@entry_point(overflow="any", item_axes={"x": "order", "y": "order"})
def power_euclidean_distance(
    x: ArrayLike, y: ArrayLike, gamma: Parameter, *, order: int = 3, function: str = "power"
) -> Array:
    r"""The Tensor Power-Euclidean metric: the distance between tensors after `tepn`.

    .. math:: \| \operatorname{tEPN}(\mathcal{X}) - \operatorname{tEPN}(\mathcal{Y}) \|_F

    Parameters
    ----------
    x, y : (..., d_0, ..., d_r-1)
        Batch axes broadcast. At distance 0 the gradient is 0.
    gamma : float or differentiable 0-d array
        The exponent of the power, or the parameter of another `function`.
    order : int
        How many trailing axes make one tensor.
    function : str
        What is applied to the core: "power", "maxexp", "maxexp-kappa", "sigme" or "asinhe".

    Returns
    -------
    (...)

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 40.

    Examples
    --------
    >>> print(power_euclidean_distance(np.full((1, 1, 1), 4), np.full((1, 1, 1), 9), 0.5).round(6))
    1.0
    """
    return _compare(x, y, gamma, order, function, _distance)


def _product(a: Array, b: Array) -> Array:
    (a, a_scale), (b, b_scale) = unit_scaled(a, 1), unit_scaled(b, 1)
    return ops.sum(a * b, 1) * a_scale * b_scale


def _distance(a: Array, b: Array) -> Array:
    difference, scale = unit_scaled(a - b, 1)
    return root(ops.sum(difference**2, 1)) * scale


def _compare(
    x: ArrayLike,
    y: ArrayLike,
    gamma: Parameter,
    order: int,
    function: str,
    measure: Callable[..., Array],
) -> Array:
    rule = Normalization.checked(function, gamma, 1.0, order)
    call, (x, y) = validate(x=x, y=y, spectral=True)
    (x_batch, shape), (y_batch, other) = split_filled("x", x, order), split_filled("y", y, order)
    if shape != other:
        raise ValueError(f"x holds tensors of shape {shape} but y of shape {other}")
    batch = broadcast_batches(x=x_batch, y=y_batch)
    check_finite("x", x)
    check_finite("y", y)
    # Equal tensors must be at distance 0, so both take one route even if one needs a gradient.
    zero = tl.sum(call.load(x[..., :0])) + tl.sum(call.load(y[..., :0]))
    size, cost = math.prod(shape), tepn_cost(shape)

    def normalized(chunk: Array) -> Array:
        return flattened(normalize_tensors(call, rule, chunk + zero, None))

    def paired(a: Array, b: Array) -> Array:
        return measure(normalized(a), normalized(b))

    if x_batch == y_batch:
        return map_batch(call, paired, [x, y], batch, [()], 2 * cost)[0]
    sides = {
        name: (map_batch(call.wide, normalized, [tensors], own, [(size,)], cost)[0], 1)
        for name, tensors, own in (("x", x, x_batch), ("y", y, y_batch))
    }
    return map_broadcast(call, measure, (), 6 * size, **sides)
