"""EPN of tensors that a descriptor has formed itself, in the working precision."""

from dataclasses import replace
from typing import Any

import numpy as np

from tenskern.algebra import _simplex
from tenskern.algebra._eigen import ONE_SHIFT, graded_eigenvectors, gram
from tenskern.algebra._modes import unfolding
from tenskern.algebra._products import transform, transform_simplex
from tenskern.algebra._singular import track_axes
from tenskern.backend._call import EPS, Call
from tenskern.backend._ops import Array, constant_table, ops
from tenskern.backend._values import nonzero, peak
from tenskern.epn._normalization import Normalization
from tenskern.epn._pool import Pooling
from tenskern.epn._sepn import normalize_slices
from tenskern.epn._tepn import normalize_tensors

# One eigendecomposition of a Gram matrix scrambles singular values under sqrt(eps), which the
# power raises to eps^(gamma / 2) at worst: from this exponent on, under 1e-6 in float64.
_MILD = 0.8


def normalize_dense(call: Call, rule: Normalization, x: Array) -> Array:
    """tEPN of a chunk of tensors without symmetry."""
    if (rule.function, rule.gamma) == ("power", 1):
        return rule.rescaled(x.reshape(len(x), -1), None).reshape(x.shape)
    mild = rule.function == "power" and min(1, rule.entry_gamma) * rule.gamma >= _MILD
    if not mild or call.work != "float64" or ops.tracks(x):
        return normalize_tensors(replace(call, dtype=call.work), rule, x, False)
    scale = nonzero(peak(x, x.ndim - 1))
    x = x / scale
    factors = [ops.eigh(gram(unfolding(x, mode)))[1] for mode in range(x.ndim - 1)]
    core = transform(x, factors, transpose=True).reshape(len(x), -1)
    core = rule.of_core(core, 8 * EPS[call.work] * peak(core, 1), None)
    result = transform(core.reshape(x.shape), factors).reshape(len(x), -1)
    return rule.rescaled(result, scale.reshape(-1, 1)).reshape(x.shape)


def normalize_simplices(pooling: Pooling, simplex: Array, side: int) -> Array:
    """What `pooling` makes of moments, given as (n, size) simplices rather than as features."""
    rule, order, scale = pooling.rule, pooling.rule.order, None
    if (rule.function, rule.gamma) != ("power", 1):
        scale = nonzero(peak(simplex, 1))
        simplex = simplex / scale
        if pooling.method == "tepn" and order != 2:
            simplex = _through_core(rule, simplex, side, scale)
        else:
            eps, dense = EPS[ops.dtype(simplex)], _simplex.expand(simplex, side, order)
            dense = normalize_slices(rule, dense, max(8, side) * eps, scale, 1, 8 * eps + 0 * scale)
            simplex = _simplex.cut(
                dense if pooling.method == "sepn-cut" else _simplex.average(dense)
            )
    simplex = rule.rescaled(simplex, scale)
    return _simplex.weigh(simplex, side, order) if pooling.weighted else simplex


def _through_core(rule: Normalization, simplex: Array, side: int, scale: Array) -> Array:
    order = rule.order
    # The unfolding's distinct columns, weighted so that its Gram matrix stays the same.
    rows = ops.take(simplex, _distinct_columns(simplex, side, order), 1)
    rows = rows.reshape(len(simplex), side, -1)
    if order > 1:
        rows = _simplex.weigh(rows, side, order - 1)
    _, basis = ops.eigh(gram(ops.detach(rows)))
    basis = basis @ graded_eigenvectors(gram(basis.swapaxes(1, 2) @ ops.detach(rows)), ONE_SHIFT)
    basis = track_axes(basis, rows)
    core = transform_simplex(simplex, basis.swapaxes(1, 2), order)
    floor = 8 * EPS[ops.dtype(core)] * peak(core, 1)
    core = rule.of_core(core, floor, scale, 1, _simplex.multiplicities(core, side, order, 1.0))
    return transform_simplex(core, basis, order)


@constant_table
def _distinct_columns(side: int, order: int) -> Any:
    """The simplex position of (i, *rest), for each i and each sorted tuple `rest`."""
    if order == 1:
        return np.arange(side)
    rest = _simplex.tuples(side, order - 1)
    first = np.repeat(np.arange(side), rest.shape[1])
    return _simplex.positions(side, np.vstack([first, np.tile(rest, side)]))
