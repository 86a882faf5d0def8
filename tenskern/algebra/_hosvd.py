"""The higher-order singular value decomposition."""

import math
from typing import Any

from tenskern._arrays import Array, Shape
from tenskern._engine import (
    Call,
    check_ranks,
    entry_point,
    formula,
    map_batch,
    split_filled,
    validate,
)
from tenskern._linalg import fix_signs, singular_basis, singular_cost, unit_scaled
from tenskern.algebra._factors import from_mode_grams
from tenskern.algebra._modes import unfolding
from tenskern.algebra._products import transform


@entry_point()
def hosvd(x: Any, rank: Any = None, *, order: int | None = None) -> tuple[Array, list[Array]]:
    r"""The higher-order singular value decomposition (HOSVD), full or truncated.

    .. math:: \mathcal{X} = \mathcal{E} \times_0 A_0 \times_1 A_1 \cdots \times_{r-1} A_{r-1}

    :math:`A_m` holds the leading left singular vectors of unfolding m, each with its largest entry
    positive. They are orthonormal even where the unfolding is rank deficient.

    Parameters
    ----------
    x : (..., d_0, ..., d_r-1)
        The tensors.
    rank : int or sequence of int, optional
        One rank for all modes, or one for each. None keeps a mode, or all of them, whole.
    order : int, optional
        How many trailing axes make one tensor; by default all of them.

    Returns
    -------
    core : (..., rank_0, ..., rank_r-1)
    factors : list of (..., d_m, rank_m)

    See Also
    --------
    multi_mode_product : Rebuilds the tensor from its core and factors.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(10, 4, 5, 6))
    >>> core, factors = hosvd(x, (2, 3, None), order=3)
    >>> core.shape, [factor.shape for factor in factors]
    ((10, 2, 3, 6), [(10, 4, 2), (10, 5, 3), (10, 6, 6)])
    """
    call, (x,) = validate(x=x, spectral=True)
    batch, shape = split_filled("x", x, order)
    ranks = check_ranks(rank, shape)

    def compute(chunk: Array) -> list[Array]:
        factors = [fix_signs(factor) for factor in mode_factors(call, chunk, ranks, 0.0)]
        return [transform(chunk, factors, transpose=True), *factors]

    shapes, cost = [ranks, *zip(shape, ranks, strict=True)], hosvd_cost(shape, ranks)
    core, *factors = map_batch(call, compute, [x], batch, shapes, cost, finite="x")
    return core, factors


@formula(from_mode_grams)
def mode_factors(call: Call, x: Array, ranks: Shape, floor: float) -> list[Array]:
    """The `singular_basis` of each unfolding of a chunk."""
    x = unit_scaled(x, len(ranks))[0]
    return [singular_basis(call, unfolding(x, m), rank, floor)[0] for m, rank in enumerate(ranks)]


def hosvd_cost(shape: Shape, ranks: Shape) -> int:
    """The numbers that finding the factors of one tensor holds."""
    size = math.prod(shape)
    return 2 * size + max(singular_cost(d, size // d, r) for d, r in zip(shape, ranks, strict=True))
