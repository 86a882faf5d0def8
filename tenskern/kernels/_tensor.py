"""The sum, product and sum-product kernels on the mode subspaces of tensors."""

from typing import Any

import tensorly as tl

from tenskern.algebra._eigen import gram
from tenskern.backend._call import LARGEST
from tenskern.backend._ops import Array, ops
from tenskern.backend._options import number, positive
from tenskern.backend._tiles import map_tiles
from tenskern.grassmann._overlap import Overlap
from tenskern.kernels._mode_bases import mode_bases


def sum_product_kernel(
    X: Any,
    Y: Any = None,
    *,
    rank: Any = None,
    bandwidth: float = 1.0,
    mu: float = 0.5,
    uncertainty: Any = None,
    uncertainty_y: Any = None,
    deficient: str = "raise",
    progress: bool = False,
) -> Array:
    """``mu sum_m k_m + (1 - mu) prod_m k_m``, over the modes m of the tensors.

    ``k_m = exp(-|U U' - V V'|_F^2 / (2 bandwidth^2))`` compares the leading left singular
    vectors U and V of the two tensors' unfoldings m. The kernel is positive definite. A mode
    whose rank equals its size has k_m = 1 unless it is weighted.

    Parameters
    ----------
    X : (n, *shape), a list of tensors, or `ModeSubspaces` computed earlier
    Y : (m, *shape) likewise, optional
        By default `X`.
    rank
        One rank for all modes, or one for each. `ModeSubspaces` bring their own.
    bandwidth
        The paper's sigma.
    mu
        The share of the sum, from 0 to 1.
    uncertainty, uncertainty_y
        For X and for Y: one positive (n, rank) array for each mode. Each column of each basis
        is divided by the square root of its entry, as in UKTL.
    deficient
        As for `tenskern.grassmann.subspace`.
    progress
        Show progress bars.

    Returns
    -------
    (n, m)

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(3, 4, 5, 6))
    >>> sum_product_kernel(X, rank=2).diagonal()
    array([2., 2., 2.])
    """
    bandwidth, mu = positive("bandwidth", bandwidth), number("mu", mu, least=0, most=1)
    call, sides = mode_bases(X, Y, rank, uncertainty, uncertainty_y, deficient, progress)
    gain = min(1 / bandwidth / bandwidth, LARGEST[call.work] ** 0.25)
    modes = list(zip(*sides, strict=True))
    overlaps = [Overlap(call, *bases, shares=len(modes)) for bases in modes]
    with ops.scope(call.device):  # |A A' - B B'|^2 / 2 = |A'A|^2 / 2 + |B'B|^2 / 2 - |A'B|^2
        halves = [
            [0.5 * tl.sum(gram(x.swapaxes(1, 2)) ** 2, axis=(1, 2)) for x in bases]
            for bases in modes
        ]

    def tile(rows: slice, columns: slice) -> Array:
        total, product = 0.0, 1 - mu
        for overlap, half in zip(overlaps, halves, strict=True):
            exponent = overlap(rows, columns) - half[0][rows, None] - half[-1][None, columns]
            if Y is None and rows == columns:
                exponent = exponent * ops.off_diagonal(exponent)
            factor = tl.exp(gain * tl.clip(exponent, None, 0.0))
            total, product = total + factor, product * factor
        return mu * total + product

    return map_tiles(
        call,
        tile,
        len(sides[0][0]),
        None if Y is None else len(sides[1][0]),
        pair_cost=5 + max(overlap.pair_cost for overlap in overlaps),
        item_cost=max(overlap.item_cost for overlap in overlaps),
        progress=progress,
    )


def sum_kernel(
    X: Any,
    Y: Any = None,
    *,
    rank: Any = None,
    bandwidth: float = 1.0,
    uncertainty: Any = None,
    uncertainty_y: Any = None,
    deficient: str = "raise",
    progress: bool = False,
) -> Array:
    """``sum_m k_m``: `sum_product_kernel` at mu = 1. One similar mode is enough to score.

    >>> import numpy as np
    >>> sum_kernel(np.random.default_rng(0).normal(size=(1, 4, 5, 6)), rank=2)
    array([[3.]])
    """
    return sum_product_kernel(
        X,
        Y,
        rank=rank,
        bandwidth=bandwidth,
        mu=1.0,
        uncertainty=uncertainty,
        uncertainty_y=uncertainty_y,
        deficient=deficient,
        progress=progress,
    )


def product_kernel(
    X: Any,
    Y: Any = None,
    *,
    rank: Any = None,
    bandwidth: float = 1.0,
    uncertainty: Any = None,
    uncertainty_y: Any = None,
    deficient: str = "raise",
    progress: bool = False,
) -> Array:
    """``prod_m k_m``: `sum_product_kernel` at mu = 0. Every mode must be similar to score.

    >>> import numpy as np
    >>> product_kernel(np.random.default_rng(0).normal(size=(1, 4, 5, 6)), rank=2)
    array([[1.]])
    """
    return sum_product_kernel(
        X,
        Y,
        rank=rank,
        bandwidth=bandwidth,
        mu=0.0,
        uncertainty=uncertainty,
        uncertainty_y=uncertainty_y,
        deficient=deficient,
        progress=progress,
    )
