"""EPN of tensors that a descriptor has formed itself, in the working precision."""

from dataclasses import replace
from typing import Any

import numpy as np
import tensorly as tl

from tenskern.algebra import _simplex
from tenskern.algebra._eigen import ONE_SHIFT, graded_eigenvectors, gram, track_eigenvectors
from tenskern.algebra._modes import unfolding
from tenskern.algebra._products import _by_pairs, transform, transform_simplex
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
_CACHED_NUMBERS = 2**18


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


def normalize_simplices(pooling: Pooling, simplex: Array, side: int, *, bounded: bool) -> Array:
    """What `pooling` makes of moments, given as (n, size) simplices rather than as features.

    `bounded` promises that their entries are near 1, which saves scaling them.
    """
    rule, order, scale = pooling.rule, pooling.rule.order, None
    if (rule.function, rule.gamma) != ("power", 1):
        if not bounded:
            scale = nonzero(peak(simplex, 1))
            simplex = simplex / scale
        if pooling.method == "tepn" and order != 2:
            simplex = _through_core(rule, simplex, side, scale)
        else:
            eps, dense = EPS[ops.dtype(simplex)], _simplex.expand(simplex, side, order)
            floor = 8 * eps * peak(simplex, 1)
            dense = normalize_slices(rule, dense, max(8, side) * eps, scale, 1, floor)
            simplex = pooling.simplex_of_slices(dense)
    return pooling.packed(simplex, side, scale)


def _through_core(rule: Normalization, simplex: Array, side: int, scale: Array) -> Array:
    order = rule.order
    basis = _axes(simplex, side, order)
    core = _turned(simplex, ops.contiguous(basis.swapaxes(1, 2)), order)
    floor = 8 * EPS[ops.dtype(core)] * peak(core, 1)
    core = rule.of_core(core, floor, scale, 1, _simplex.multiplicities(core, side, order, 1.0))
    return _turned(core, basis, order)


def _axes(simplex: Array, side: int, order: int) -> Array:
    """The one HOSVD factor, from the distinct columns of the unfolding."""
    rows = ops.take(simplex, _distinct_columns(simplex, side, order), 1)
    rows = rows.reshape(len(simplex), side, -1)
    counts = _simplex.multiplicities(rows, side, order - 1, 1.0) if order > 1 else 1.0

    def unfolding_gram(basis: Array, columns: Array) -> Array:
        rotated = basis.swapaxes(1, 2) @ columns
        return (rotated * counts) @ rotated.swapaxes(1, 2)

    plain = ops.detach(rows)
    _, basis = ops.eigh(gram(plain))  # a basis in which the rows fall in size
    basis = basis @ graded_eigenvectors(unfolding_gram(basis, plain), ONE_SHIFT)
    return track_eigenvectors(basis, unfolding_gram(basis, rows)) if ops.tracks(rows) else basis


def _turned(simplex: Array, matrix: Array, order: int) -> Array:
    """`transform_simplex`; on a CPU with less waste, and of as many tensors as a cache holds."""
    side = matrix.shape[1]
    if ops.is_gpu(ops.device(simplex)) or order != 3 or side < 2:
        return transform_simplex(simplex, matrix, order)
    size, half = max(1, _CACHED_NUMBERS // side**order), side // 2
    by_pairs, pairs = _by_pairs(simplex, side), _simplex.simplex_positions(simplex, side, 2)
    wanted, take, results = _in_halves(simplex, side), ops.take, []
    arrays = simplex, matrix, ops.contiguous(matrix.swapaxes(1, 2))
    for some, left, right in zip(*(ops.split(x, size) for x in arrays), strict=True):
        count = len(some)
        x = take(some, by_pairs, 1).reshape(count, -1, side) @ right  # (j <= k), a
        x = take(x, pairs, 1).reshape(count, side, -1)  # j, (k, a)
        # Only a >= b >= c is wanted, so each half of b skips half of a or of c.
        low = (left[:, :half] @ x).reshape(count, half, side, side)  # b, k, a
        high = (left[:, half:] @ x).reshape(count, -1, side, side)[..., half:]
        low, high = left[:, None, :half] @ low, left[:, None] @ high  # b, c, a
        both = tl.concatenate([low.reshape(count, -1), high.reshape(count, -1)], axis=1)
        results.append(take(both, wanted, 1))
    return tl.concatenate(results, axis=0)


@constant_table
def _distinct_columns(side: int, order: int) -> Any:
    """The simplex position of (i, *rest), for each i and each sorted tuple `rest`."""
    if order == 1:
        return np.arange(side)
    rest = _simplex.tuples(side, order - 1)
    first = np.repeat(np.arange(side), rest.shape[1])
    return _simplex.positions(side, np.vstack([first, np.tile(rest, side)]))


@constant_table
def _in_halves(side: int) -> Any:
    """Where the simplex's entries stand in `_turned`'s two halves, laid end to end."""
    (c, b, a), half = _simplex.tuples(side, 3), side // 2
    low = (b * half + c) * side + a
    high = half * half * side + ((b - half) * side + c) * (side - half) + a - half
    return np.where(b < half, low, high)
