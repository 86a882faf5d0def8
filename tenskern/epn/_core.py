"""The steps that every way to tEPN shares, and what they cost."""

import math
from typing import Any

import numpy as np

from tenskern._arrays import Array, Shape, flattened
from tenskern._engine import Policy, following, formula, policy, route
from tenskern._linalg import max_abs, simplices, singular_axes, track_axes
from tenskern._simd import MOST_DECLINED, runs_compiled
from tenskern.algebra._internal import hosvd_cost, simplex_gram, transform, transform_simplex
from tenskern.epn._normalization import Normalization


def from_core(
    rule: Normalization, core: Array, factors: Any, floor: Array, scale: Array, degree: int = 1
) -> Array:
    """tEPN's own step: flatten the core, which is rounding up to `floor`, and multiply it out.

    The core is dense, with a list of `factors`, or a simplex, with the one that all modes share.
    """
    if isinstance(factors, list):
        flat = rule.of_core(flattened(core), floor, scale, degree)
        return transform(flat.reshape(core.shape), factors)
    counts = simplices.multiplicities(core, factors.shape[2], rule.order, 1.0)
    return transform_simplex(rule.of_core(core, floor, scale, degree, counts), factors, rule.order)


def compiles_whole(chosen: Policy, rule: Normalization) -> bool:
    """Whether this package's Numba routines, which take several steps at once, know the rule."""
    return chosen.backend == "numpy" and rule.order == 3 and rule.is_root


def multiplied_out(core: Array, factor: Array, left: Array) -> Array:
    """The simplices for such a routine's cores and factors, zero where it has `left` an item."""
    core[left], factor[left] = 0.0, 0.0
    return transform_simplex(core, factor, 3)


def sparing_compilation(left: Array) -> following:
    """The policy for the items that such a routine has `left` to the formula, such as tied ones.

    A few of them would never repay compiling the routines of the formula's single steps.
    """
    return following(policy(left), compiled=bool(left.sum() > 2 * MOST_DECLINED))


@route(lambda chosen, rule, simplex, *_: compiles_whole(chosen, rule) and runs_compiled(simplex))
def compiled_simplices(
    rule: Normalization,
    simplex: Array,
    noise: float,
    scale: Array,
    shifts: Any,
    first: Array = None,
) -> Array:
    from tenskern.epn._numba import _tensors

    size = simplex.shape[1]
    options = simplices.simplex_side(size, 3), rule.gamma, noise, shifts, first
    if (found := _tensors.flat_cores(simplex, np.arange(size), *options)) is NotImplemented:
        return found
    result, left = multiplied_out(*found), found[2]
    if left.any():
        first = None if first is None else first[left]
        with sparing_compilation(left):
            rest = normalize_simplices.definition(rule, simplex[left], noise, None, shifts, first)
        result[left] = rest
    return result


@formula(compiled_simplices)
def normalize_simplices(
    rule: Normalization,
    simplex: Array,
    noise: float,
    scale: Array,
    shifts: Any,
    first: Array = None,
) -> Array:
    """tEPN of (n, size) simplices, before rescaling, dropping what is under `noise` of the core.

    `first` is a basis in which the unfolding's rows fall in size, if one is known.
    """

    def gram_in(basis: Array, tensors: Array) -> Array:
        return simplex_gram(tensors, rule.order, basis)

    basis = singular_axes(gram_in, [simplex], shifts, first)
    basis = track_axes(gram_in, [simplex], basis, floor=rule.gradient_floor)
    core = transform_simplex(simplex, basis.swapaxes(1, 2), rule.order)
    return from_core(rule, core, basis, noise * max_abs(core, 1), scale)


def tepn_cost(shape: Shape) -> int:
    """The numbers that tEPN holds for one tensor."""
    if by_eigenvalues(shape):
        return 8 * sum(shape) ** 2
    return 2 * math.prod(shape) + hosvd_cost(shape, thin_ranks(shape))


def thin_ranks(shape: Shape) -> Shape:
    """The most that the rank of each unfolding can be."""
    return tuple(min(side, math.prod(shape) // side) for side in shape)


def by_eigenvalues(shape: Shape) -> bool:
    """Whether these are matrices for which ``[[0, X], [X', 0]]`` is cheap enough to decompose.

    That holds if they are small, or if neither side is over three times as long as the other.
    """
    return len(shape) == 2 and sum(shape) <= max(128, 4 * min(shape))
