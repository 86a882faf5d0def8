"""Quicker routes through tEPN, for symmetric tensors and for mild exponents."""

import numpy as np

from tenskern._arrays import Array, flattened, ops
from tenskern._engine import (
    EPS,
    Call,
    Part,
    Policy,
    budget,
    chunks_of,
    ensure_fits,
    is_finite,
    is_fixed,
    noise_floor,
    route,
    run_tasks,
)
from tenskern._linalg import (
    TWO_SHIFTS,
    eigh,
    find_ties,
    max_abs,
    safe_divisor,
    settle_ties,
    simplices,
    unit_scaled,
)
from tenskern._simd import runs_compiled
from tenskern.algebra._internal import cut_and_compare, mode_grams, transform
from tenskern.epn._core import from_core, multiplied_out, normalize_simplices, tepn_cost
from tenskern.epn._normalization import Normalization

# One eigendecomposition of a Gram matrix scrambles singular values under sqrt(eps), which the
# power raises to eps^(gamma / 2) at worst: from this exponent on, under 1e-6 in float64.
_MILD = 0.8
_RESOLVED = 3e-7  # the least singular value, relative to the largest, whose ties it can see
_GROUP = 8  # the most lanes that a processor has


def _may_be_moments(
    policy: Policy, call: Call, rule: Normalization, x: Array, symmetric: bool | None
) -> bool:
    cubes = (
        rule.order == 3
        and x.ndim > 3
        and x.shape[-3:] == x.shape[-1:] * 3
        and symmetric is not False
    )
    return (
        policy.backend == "numpy"
        and cubes
        and x.size > 0
        and x.flags.c_contiguous
        and runs_compiled(x)
        and call.dtype == ops.dtype(x)
    )


@route(_may_be_moments)
def in_one_read_and_one_write(
    call: Call, rule: Normalization, x: Array, symmetric: bool | None
) -> Array:
    """Work on the distinct entries alone. It declines unless every tensor is super-symmetric."""
    from tenskern.epn._numba import _tensors

    side, rows = x.shape[-1], x.reshape(-1, x.shape[-1] ** 3)
    tables = simplices.dense_positions(x, side, 3), simplices.simplex_positions(x, side, 3)

    def read(part: Part) -> tuple[Array, Array] | None:
        simplex, gaps = cut_and_compare(rows[part], *tables)
        scale = max_abs(simplex, 1)
        if not (gaps <= noise_floor(call) * scale).all():  # NaN fails too
            return None
        return simplex / safe_divisor(scale), safe_divisor(scale)

    if read(slice(-1, None)) is None:
        return NotImplemented
    cost = tepn_cost(x.shape[-3:])
    ensure_fits(call, [x.shape], cost)
    result = np.empty(rows.shape)
    declined: list[slice] = []

    def step_by_step(part: Part) -> Array | None:
        if (found := read(part)) is None:
            return None
        simplex, scale = found
        simplex = normalize_simplices(rule, simplex, noise_floor(call), scale, TWO_SHIFTS)
        return simplex if is_finite(simplex := rule.rescaled(simplex, scale)) else None

    def normalize(part: slice) -> Array | None:
        options = tables[1], side, rule.gamma, noise_floor(call), TWO_SHIFTS, None
        found = _tensors.flat_cores(rows[part], *options) if rule.is_root else NotImplemented
        if found is NotImplemented:
            return step_by_step(part)
        simplex, left = multiplied_out(*found), found[2]
        if left.any():
            if (rest := step_by_step(np.r_[part][left])) is None:
                return None
            simplex[left] = rest
        return simplex

    def store(part: slice) -> None:
        if declined or (simplex := normalize(part)) is None:
            declined.append(part)
        else:
            simplex.take(tables[1], axis=1, out=result[part], mode="clip")

    # Whole groups of items fill the lanes, if the working memory holds one.
    group = _GROUP if budget(call, cost).numbers >= _GROUP * cost else 1
    groups, threads = chunks_of(call, -(-len(rows) // group), group * cost)
    parts = [slice(group * each.start, min(group * each.stop, len(rows))) for each in groups]
    run_tasks(store, parts, threads)
    return NotImplemented if declined else result.reshape(x.shape)


def _packs(
    policy: Policy, call: Call, rule: Normalization, x: Array, symmetric: bool | None
) -> bool:
    return (
        bool(symmetric) and rule.order in (2, 3) and not ops.tracks(x)
    )  # a gradient need not be symmetric


@route(_packs)
def as_simplices(call: Call, rule: Normalization, x: Array, symmetric: bool) -> Array:
    side = x.shape[1]
    simplex, scale = unit_scaled(simplices.cut(x), 1)
    if rule.order == 2:
        simplex = simplices.cut(
            rule.of_matrices(simplices.expand(simplex, side, 2), noise_floor(call, side), scale)
        )
    else:
        simplex = normalize_simplices(rule, simplex, noise_floor(call), scale, TWO_SHIFTS)
    return simplices.expand(rule.rescaled(simplex, scale), side, rule.order)


def _is_mild(policy: Policy, call: Call, rule: Normalization, x: Array) -> bool:
    plain = (
        rule.function == "power" and is_fixed(rule.gamma, rule.entry_gamma) and not rule.is_identity
    )
    return (
        plain
        and min(1, rule.entry_gamma) * rule.gamma >= _MILD
        and call.work == "float64"
        and not ops.tracks(x)
    )


@route(_is_mild)
def by_one_decomposition(call: Call, rule: Normalization, x: Array) -> Array:
    x, scale = unit_scaled(x, x.ndim - 1)
    factors = [
        settle_ties(basis, find_ties(squares, rough=True, least=_RESOLVED), basis.shape[2])
        for squares, basis in map(eigh, mode_grams(x))
    ]
    core = transform(x, factors, transpose=True)
    result = from_core(rule, core, factors, 8 * EPS[call.work] * max_abs(flattened(core), 1), None)
    return rule.rescaled(flattened(result), flattened(scale)).reshape(x.shape)
