"""The higher-order singular value decomposition."""

import math

import numpy as np

from tenskern._arrays import Array, Rank, Shape, ops
from tenskern._engine import (
    Call,
    Policy,
    check_finite,
    entry_point,
    formula,
    is_finite,
    map_batch,
    route,
    split_filled,
    validate,
)
from tenskern._linalg import fix_signs, singular_basis, singular_cost, unit_scaled
from tenskern.algebra._contractions import transform
from tenskern.algebra._factors import (
    factors_in_lanes,
    fits_lanes,
    from_mode_grams,
    of_one_tensor,
)
from tenskern.algebra._modes import unfolding
from tenskern.algebra._shares import ModeRanks


@entry_point(item_axes={"x": "order"})
def hosvd(x: Array, rank: Rank = None, *, order: int | None = None) -> tuple[Array, list[Array]]:
    r"""The higher-order singular value decomposition (HOSVD), full or truncated.

    .. math:: \mathcal{X} = \mathcal{E} \times_0 A_0 \times_1 A_1 \cdots \times_{r-1} A_{r-1}

    :math:`A_m` holds the leading left singular vectors of unfolding m, each with its largest entry
    positive. They are orthonormal even where the unfolding is rank deficient.

    Parameters
    ----------
    x : (..., d_0, ..., d_r-1)
        The tensors.
    rank : int, float, or a sequence of them, optional
        One rank for all modes, or one for each. None keeps a mode, or all of them, whole.
        A float below 1 is a share of the variance: each tensor keeps the fewest vectors that hold
        this share of its unfolding's sum of squares, so the losses of r modes may add up to r
        times ``1 - rank``. The batch takes the largest rank that any of its tensors needs, and
        the others have zeros in the columns and slices beyond their own. Under a transform,
        or on a GPU with value checks off, the zeros go on to the unfolding's full rank.
    order : int, optional
        How many trailing axes make one tensor; by default all of them.

    Returns
    -------
    core : (..., rank_0, ..., rank_r-1)
    factors : list of (..., d_m, rank_m)

    See Also
    --------
    multi_mode_product : Rebuilds the tensor from its core and factors.
    tucker : Improves on a truncated HOSVD, and takes missing entries.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(10, 4, 5, 6))
    >>> core, factors = hosvd(x, (2, 3, None), order=3)
    >>> core.shape, [factor.shape for factor in factors]
    ((10, 2, 3, 6), [(10, 4, 2), (10, 5, 3), (10, 6, 6)])
    """
    call, (x,) = validate(x=x, spectral=True)
    batch, shape = split_filled("x", x, order)
    ranks = ModeRanks.checked(rank, shape)
    core, *factors = cores_and_factors(call, x, batch, ranks)
    return ranks.settled(core, factors)


def _lies_ready(policy: Policy, call: Call, x: Array, batch: Shape, ranks: ModeRanks) -> bool:
    if not (batch and policy.backend == "numpy" and x.flags.c_contiguous) or any(ranks.shares):
        return False
    return fits_lanes(policy, call, x.reshape(math.prod(batch), *x.shape[len(batch) :]))


@route(_lies_ready)
def compiled_factors(call: Call, x: Array, batch: Shape, ranks: ModeRanks) -> list[Array]:
    """The routine notices what is not finite, so only the tensors that it leaves are checked."""

    def compute(chunk: Array) -> list[Array]:
        factors, left = factors_in_lanes(chunk, ranks.most, 0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            results = [transform(chunk, factors, transpose=True), *factors]
        if left.any():
            if not is_finite(rest := chunk[left]):
                check_finite("x", x)
            found = cores_and_factors.definition(call, rest, (len(rest),), ranks)
            for result, own in zip(results, found, strict=True):
                result[left] = own
        return results

    return map_batch(call, compute, [x], batch, *_sizes(x.shape[len(batch) :], ranks.most))


@formula(compiled_factors, splits=True)
def cores_and_factors(call: Call, x: Array, batch: Shape, ranks: ModeRanks) -> list[Array]:
    """The HOSVD of tensors behind the axes `batch`, whose values are yet to be checked."""
    shape = tuple(map(ops.concrete, x.shape[len(batch) :]))

    def compute(chunk: Array) -> list[Array]:
        factors = [fix_signs(factor) for factor in mode_factors(call, chunk, ranks.most, 0.0)]
        if any(ranks.shares):
            factors = ranks.needed(unit_scaled(chunk, len(shape))[0], factors)
        return [transform(chunk, factors, transpose=True), *factors]

    return map_batch(call, compute, [x], batch, *_sizes(shape, ranks.most), finite="x")


def _sizes(shape: Shape, ranks: Shape) -> tuple[list[Shape], int]:
    """The shapes of one tensor's results, and its cost."""
    return [ranks, *zip(shape, ranks, strict=True)], hosvd_cost(shape, ranks)


@formula(from_mode_grams, of_one_tensor)
def mode_factors(call: Call, x: Array, ranks: Shape, floor: float) -> list[Array]:
    """The `singular_basis` of each unfolding of a chunk."""
    x = unit_scaled(x, len(ranks))[0]
    return [singular_basis(call, unfolding(x, m), rank, floor)[0] for m, rank in enumerate(ranks)]


def hosvd_cost(shape: Shape, ranks: Shape) -> int:
    """The numbers that finding the factors of one tensor holds."""
    size = math.prod(shape)
    return 2 * size + max(singular_cost(d, size // d, r) for d, r in zip(shape, ranks, strict=True))
