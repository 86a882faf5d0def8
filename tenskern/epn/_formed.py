"""EPN of tensors that a descriptor has formed itself, in the working precision."""

from dataclasses import replace

from tenskern._arrays import Array, ops
from tenskern._engine import EPS, Call, max_abs, safe_divisor
from tenskern._linalg import eigh
from tenskern.algebra._internal import ONE_SHIFT, _simplex, mode_grams, simplex_axes, transform
from tenskern.epn._normalization import Normalization
from tenskern.epn._pool import Pooling
from tenskern.epn._sepn import normalize_slices
from tenskern.epn._tepn import normalize_tensors, through_core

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
    scale = safe_divisor(max_abs(x, x.ndim - 1))
    x = x / scale
    factors = [eigh(products)[1] for products in mode_grams(x)]
    core = transform(x, factors, transpose=True).reshape(len(x), -1)
    core = rule.of_core(core, 8 * EPS[call.work] * max_abs(core, 1), None)
    result = transform(core.reshape(x.shape), factors).reshape(len(x), -1)
    return rule.rescaled(result, scale.reshape(-1, 1)).reshape(x.shape)


def normalize_simplices(
    pooling: Pooling, simplex: Array, side: int, *, bounded: bool, second: Array = None
) -> Array:
    """What `pooling` makes of moments, given as (n, size) simplices rather than as features.

    `bounded` promises that their entries are near 1, which saves scaling them. Where the features
    are positive, the simplices of their `second` moments give a first basis more cheaply.
    """
    rule, order, scale = pooling.rule, pooling.rule.order, None
    if (rule.function, rule.gamma) != ("power", 1):
        if not bounded:
            scale = safe_divisor(max_abs(simplex, 1))
            simplex = simplex / scale
        if pooling.method == "tepn" and order != 2:
            floor, first = 8 * EPS[ops.dtype(simplex)], None
            if second is not None:
                first = eigh(_simplex.expand(second, side, 2))[1]
            basis = simplex_axes(simplex, side, order, ONE_SHIFT, first)
            simplex = through_core(rule, simplex, basis, floor, scale)
        else:
            eps, dense = EPS[ops.dtype(simplex)], _simplex.expand(simplex, side, order)
            floor = 8 * eps * max_abs(simplex, 1)
            dense = normalize_slices(rule, dense, max(8, side) * eps, scale, 1, floor)
            simplex = pooling.simplex_of_slices(dense)
    return pooling.packed(simplex, side, scale)
