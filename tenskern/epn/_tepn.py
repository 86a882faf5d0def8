"""Eigenvalue power normalisation through the HOSVD."""

import math
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import (
    Call,
    Shape,
    check_finite,
    map_batch,
    max_abs,
    noise_floor,
    safe_divisor,
    validate,
)
from tenskern.algebra._internal import (
    TWO_SHIFTS,
    _simplex,
    asymmetry,
    check_symmetric,
    hosvd_cost,
    principal_axes,
    simplex_axes,
    singular_basis,
    split_cubic,
    split_filled,
    track_axes,
    transform,
    transform_simplex,
    unfolding,
)
from tenskern.epn._normalization import Normalization


def tepn(
    x: Any,
    gamma: float,
    *,
    order: int = 3,
    function: str = "power",
    entry_gamma: float = 1.0,
    symmetric: bool | None = None,
) -> Array:
    """tEPN: ``signed_power(core, gamma) x_0 A_0 x_1 A_1 ...`` for the HOSVD of `x`.

    This is Eq. 15-18 of Koniusz, Wang and Cherian. Core entries under 8 eps times the largest
    are rounding, which the power would amplify; they become zero. Where non-zero singular
    values tie, the HOSVD is not unique and the result depends on the basis found; there, and
    at rank deficiency, the gradient is a finite surrogate.

    Parameters
    ----------
    x : (..., d_0, ..., d_r-1)
    gamma
        The function's parameter: the exponent of the power, eta of MaxExp and SigmE, or the
        slope of AsinhE.
    order
        How many trailing axes make one tensor.
    function
        "power"; "maxexp", "sigme" or "asinhe", on the core divided by the sum of its
        magnitudes; or "maxexp-kappa", on the core divided by r^(-r/2), for moments of
        unit-norm features.
    entry_gamma
        The exponent of a closing entrywise signed power, the paper's gamma*.
    symmetric
        Whether the tensors are super-symmetric, so that one factor serves every mode and the
        result is exactly super-symmetric. By default this is detected, except on a GPU with
        value checks off.

    Returns
    -------
    An array of the shape of `x`.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.zeros((2, 2, 2))
    >>> x[0, 0, 0], x[1, 1, 1] = 9, -4
    >>> y = tepn(x, 0.5)
    >>> print(y[0, 0, 0].round(6), y[1, 1, 1].round(6))
    3.0 -2.0
    """
    rule = Normalization.checked(function, gamma, entry_gamma, order)
    call, (x,) = validate(x=x, spectral=True)
    batch, shape = split_filled("x", x, order)
    largest = check_finite("x", x)
    if symmetric:
        split_cubic("x", x, order)
        check_symmetric(call, "x", x, order, "leave symmetric= out")

    def compute(chunk: Array) -> Array:
        return normalize_tensors(call, rule, chunk, symmetric)

    with np.errstate(over="ignore"):
        (result,) = map_batch(call, compute, [x], batch, [shape], tepn_cost(shape))
    rule.check_overflow(result, "x", largest, math.prod(shape))
    return result


def tepn_cost(shape: Shape) -> int:
    """The numbers that tEPN holds for one tensor."""
    if _by_eigenvalues(shape):
        return 8 * sum(shape) ** 2
    return 2 * math.prod(shape) + hosvd_cost(shape, _thin_ranks(shape))


def normalize_tensors(
    call: Call, rule: Normalization, x: Array, symmetric: bool | None = None
) -> Array:
    """tEPN of a chunk."""
    count, *shape = x.shape
    scale = safe_divisor(max_abs(x, len(shape)))
    x, scale = x / scale, scale.reshape(count, 1)
    if symmetric is None and len(set(shape)) == 1 and len(shape) > 1 and call.may_wait:
        found = (asymmetry(x) <= noise_floor(call)).reshape(count, 1)
        symmetric = bool(found.all())
        if not symmetric and bool(found.any()):  # an item's result must not depend on its batch
            both = [_normalize(call, rule, x, scale, route) for route in (True, False)]
            return tl.where(found, *both).reshape(x.shape)
    return _normalize(call, rule, x, scale, bool(symmetric)).reshape(x.shape)


def _normalize(call: Call, rule: Normalization, x: Array, scale: Array, symmetric: bool) -> Array:
    count, shape = len(x), tuple(x.shape[1:])
    if _by_eigenvalues(shape):
        result = _of_matrices(call, rule, x, scale, symmetric)
    elif symmetric and len(shape) == 3 and not call.tracked:  # a gradient need not be symmetric
        simplex = _simplex.cut(x)
        basis = simplex_axes(simplex, shape[0], 3, TWO_SHIFTS, may_wait=call.may_wait)
        simplex = rule.rescaled(through_core(rule, simplex, basis, noise_floor(call), scale), scale)
        return _simplex.expand(simplex, shape[0], 3).reshape(count, -1)
    else:
        factors = _shared_factors(call, x) if symmetric else _factors(call, x)
        core = transform(x, factors, transpose=True)
        # Rounding could put an entry above the floor and its mirror image below.
        flat = (_mirrored(core) if symmetric else core).reshape(count, -1)
        flat = rule.of_core(flat, noise_floor(call) * max_abs(flat, 1), scale)
        result = transform(flat.reshape(core.shape), factors)
    return rule.rescaled((_mirrored(result) if symmetric else result).reshape(count, -1), scale)


def through_core(
    rule: Normalization, simplex: Array, basis: Array, relative: float, scale: Array
) -> Array:
    """tEPN of simplices with this HOSVD factor, dropping what is under `relative` of the core."""
    order, side = rule.order, basis.shape[1]
    core = transform_simplex(simplex, basis.swapaxes(1, 2), order)
    counts = _simplex.multiplicities(core, side, order, 1.0)
    core = rule.of_core(core, relative * max_abs(core, 1), scale, 1, counts)
    return transform_simplex(core, basis, order)


def _thin_ranks(shape: Shape) -> Shape:
    return tuple(min(side, math.prod(shape) // side) for side in shape)


def _factors(call: Call, x: Array) -> list[Array]:
    ranks = _thin_ranks(tuple(x.shape[1:]))
    return [singular_basis(call, unfolding(x, mode), r)[0] for mode, r in enumerate(ranks)]


def _shared_factors(call: Call, x: Array) -> list[Array]:
    basis, _ = principal_axes(call, unfolding(x, 0), x.shape[1])
    if not ops.tracks(x):
        return [basis] * (x.ndim - 1)
    return [track_axes(basis, unfolding(x, mode)) for mode in range(x.ndim - 1)]


def _mirrored(x: Array) -> Array:
    """Nearly super-symmetric tensors made exactly so, with the gradient left as it is."""
    exact = _simplex.expand(_simplex.cut(ops.detach(x)), x.shape[1], x.ndim - 1)
    return ops.custom_gradient(exact, [x], lambda gradient: [gradient])


def _by_eigenvalues(shape: Shape) -> bool:
    """Whether these are matrices small or square enough for `_of_matrices`."""
    return len(shape) == 2 and sum(shape) <= max(128, 4 * min(shape))


def _of_matrices(call: Call, rule: Normalization, x: Array, scale: Array, symmetric: bool) -> Array:
    """At order 2, tEPN is a function of [[0, X], [X', 0]], which ties do not disturb."""
    count, rows, columns = x.shape
    if symmetric and not ops.tracks(x):
        return rule.of_matrices(x, noise_floor(call, rows), scale)
    zero = 0 * ops.detach(x[:, :1, :1])
    upper = tl.concatenate([ops.broadcast_to(zero, (count, rows, rows)), x], axis=2)
    lower = [x.swapaxes(1, 2), ops.broadcast_to(zero, (count, columns, columns))]
    block = tl.concatenate([upper, tl.concatenate(lower, axis=2)], axis=1)
    floor = noise_floor(call, rows + columns)
    return rule.of_matrices(block, floor, scale, copies=2)[:, :rows, rows:]
