"""tEPN of one small tensor of order 3, where each call of NumPy costs more than its work.

These functions take the usual case, and return None for whatever is doubtful or invalid.
"""

import numpy as np

from tenskern._arrays import Array
from tenskern._engine import EPS, Call, Policy, are_small, route
from tenskern._linalg import simplices, stand_apart
from tenskern.epn._normalization import Normalization

_WIDEST = 16  # beyond this, a dense moment costs more than the calls that it saves


def is_one_small_item(policy: Policy, rule: Normalization, x: Array) -> bool:
    return rule.order == 3 and not policy.compiled and are_small(x) and rule.is_root


@route(lambda policy, call, rule, x, symmetric: x.ndim == 3 and is_one_small_item(policy, rule, x))
def of_one_tensor(call: Call, rule: Normalization, x: Array, symmetric: bool | None) -> Array:
    if call.dtype != "float64" or not 1e-40 < (top := np.abs(x).max()) < 1e40:
        return NotImplemented
    if len(set(x.shape)) == 1 and symmetric is not False:
        skew = np.abs(x - x.transpose(1, 2, 0)).max() + np.abs(x - x.swapaxes(1, 2)).max()
        if skew <= 4 * EPS["float64"] * top:
            simplex = _simplex_of_tepn(x, rule.gamma)
            return NotImplemented if simplex is None else simplices.expand(simplex, len(x), 3)[0]
        if symmetric or skew < 1e-12 * top:
            return NotImplemented
    result = _through_core(x, [_axes(x.swapaxes(0, mode)) for mode in range(3)], rule.gamma)
    return NotImplemented if result is None else result


def simplex_of_one_set(vectors: Array, gamma: float) -> Array | None:
    """The (1, size) simplex of tEPN for the moment of (count, side) vectors."""
    (count, side), top = vectors.shape, np.abs(vectors).max()
    if side > _WIDEST or not 1e-13 < top < 1e13:
        return None
    columns = np.ascontiguousarray(vectors.T)
    moment = (columns[:, None] * columns).reshape(-1, count) @ (vectors / count)
    cancels = np.abs(moment).max() < 1e-4 * top**3
    return None if cancels else _simplex_of_tepn(moment.reshape(side, side, side), gamma)


def _simplex_of_tepn(x: Array, gamma: float) -> Array | None:
    result = _through_core(x, [_axes(x)] * 3, gamma)
    return None if result is None else simplices.cut(result[None])


def _axes(x: Array) -> Array | None:
    """The first mode's singular vectors, if their values stand apart from each other and zero."""
    rows = x.reshape(len(x), -1)
    if len(rows) > rows.shape[1]:
        return None
    squares, basis = np.linalg.eigh(rows @ rows.T)
    return basis if stand_apart(squares[::-1], len(x)) else None


def _through_core(x: Array, factors: list[Array], gamma: float) -> Array | None:
    """It declines a core with entries so small that the formula's floors may matter."""
    if any(factor is None for factor in factors):
        return None
    sizes = np.abs(core := _multiplied(x, *factors))
    if sizes.min() < 1e-9 * sizes.max():
        return None
    return _multiplied(np.copysign(sizes**gamma, core), *(factor.T for factor in factors))


def _multiplied(x: Array, first: Array, second: Array, third: Array) -> Array:
    """Each matrix, transposed, along its mode."""
    return second.T @ (first.T @ x.reshape(len(x), -1)).reshape(x.shape) @ third
