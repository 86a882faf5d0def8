"""Pooling of moments that a descriptor has formed itself, without listing their vectors."""

from collections.abc import Callable

import tensorly as tl

from tenskern._arrays import Array, identity, ops
from tenskern._engine import EPS
from tenskern._linalg import ONE_SHIFT, eigh, max_abs, simplices, unit_scaled
from tenskern.algebra._internal import transform_simplex
from tenskern.epn._core import normalize_simplices
from tenskern.epn._pool import Pooling
from tenskern.epn._sepn import normalize_slices
from tenskern.epn._whiten import whitener


def pooled_moments(
    pooling: Pooling, moment: Callable[[int], Array], side: int, *, bounded: bool
) -> Array:
    """What `pooled` gives, where ``moment(k)`` is the (n, size) simplices of order k.

    Pass ``bounded=True`` if the features are positive and of order 1, to skip rescaling them.
    """
    rule, order, scale = pooling.rule, pooling.rule.order, None
    simplex = moment(order)
    if pooling.method == "log":
        simplex = pooling.simplex_of_log(simplices.expand(simplex, side, 2), None, 1)
    elif pooling.method == "whiten" and not rule.is_identity:
        factor = whitener(simplices.expand(moment(2), side, 2), rule.gamma, pooling.ridge)
        simplex = transform_simplex(simplex, factor, order)
    elif not rule.is_identity:
        simplex, scale = (simplex, None) if bounded else unit_scaled(simplex, 1)
        eps = EPS[ops.dtype(simplex)]
        if pooling.by_core:  # the second moment of positive features gives a first basis cheaply
            first = eigh(simplices.expand(moment(2), side, 2))[1] if bounded and order > 2 else None
            simplex = normalize_simplices(rule, simplex, 8 * eps, scale, ONE_SHIFT, first)
        else:
            dense, floor = simplices.expand(simplex, side, order), 8 * eps * max_abs(simplex, 1)
            slices = normalize_slices(rule, dense, max(8, side) * eps, scale, 1, floor)
            simplex = pooling.simplex_of_slices(slices)
    return pooling.packed(simplex, side, scale)


def central_moments(augmented: Callable[[int], Array], side: int) -> Callable[[int], Array]:
    """The moments of ``v - mean(v)``, from those of ``[1; v]``: it is ``[-mean, I]`` times that."""
    mean = augmented(1)[:, 1:, None]
    eye = ops.broadcast_to(identity(mean, side), (mean.shape[0], side, side))
    matrix = tl.concatenate([-mean, eye], axis=2)
    return lambda order: transform_simplex(augmented(order), matrix, order)
