"""The sum, product and sum-product kernels on the mode subspaces of tensors."""

from dataclasses import replace
from typing import Any

import numpy as np

from tenskern._arrays import Array, ops
from tenskern._engine import checking
from tenskern._utils import check_number
from tenskern.grassmann._internal import Sides, assemble
from tenskern.kernels._family import Member
from tenskern.kernels._median import settled
from tenskern.kernels._mode_bases import mode_bases


def sum_product_kernel(
    X: Any,
    Y: Any = None,
    *,
    rank: Any = None,
    bandwidth: float | str = 1.0,
    mu: Any = 0.5,
    embedding: str = "projection",
    kind: str = "rbf",
    degree: float | None = None,
    offset: float = 1.0,
    uncertainty: Any = None,
    uncertainty_y: Any = None,
    deficient: str = "raise",
    progress: bool = False,
) -> Array:
    """``mu sum_m k_m + (1 - mu) prod_m k_m``, over the modes m of the tensors.

    The factor k_m is a `grassmann_kernel` between the leading left singular vectors U and V of
    the two tensors' unfoldings m: by default ``exp(-|U U' - V V'|_F^2 / (2 bandwidth^2))``,
    which makes the kernel positive definite. A mode whose rank equals its size has a constant
    k_m unless it is weighted.

    Parameters
    ----------
    X : (n, *shape), a list of tensors, or `ModeSubspaces` computed earlier
    Y : (m, *shape) likewise, optional
        By default `X`.
    rank
        One rank for all modes, or one for each. `ModeSubspaces` bring their own.
    bandwidth
        The paper's sigma, or "median" for the `median_bandwidth` of `Y` (of `X` without one).
    mu
        The share of the sum, from 0 to 1. Gradients reach one that is an array of no axes.
    embedding, kind, degree, offset
        The factor kernel, as for `grassmann_kernel`. `definiteness` tells what it guarantees.
    uncertainty, uncertainty_y
        For X and for Y: one positive (n, rank) array for each mode. Each column of each basis
        is divided by the square root of its entry, as in UKTL. The factor's ``m - s`` is then
        ``(s(U, U) + s(V, V)) / 2 - s(U, V)``.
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
    member = Member.checked(embedding, kind, bandwidth, degree, offset)
    mu = _share(mu)
    call, sides = mode_bases(X, Y, rank, uncertainty, uncertainty_y, deficient, progress)
    ranks, fixed = [bases.shape[2] for bases in sides[0]], isinstance(mu, float)
    member.check_range(call, [max(ranks)] if fixed and mu == 1 else ranks)
    if not fixed:
        call, mu = replace(call, tracked=call.tracked or ops.tracks(mu)), call.load(mu)
    member = settled(call, member, sides[-1], weighted=True)
    modes = [
        Sides(call, left, None if Y is None else right, shares=len(sides[0]))
        for left, right in zip(sides[0], sides[-1], strict=True)
    ]
    sources = [member.source(mode, weighted=True) for mode in modes]

    def tile(rows: slice, columns: slice) -> Array:
        total, product = 0.0, 1 - mu
        for source, own in zip(sources, ranks, strict=True):
            factor = member.of(call, source(rows, columns), own)
            total, product = total + factor, product * factor
        return mu * total + product

    return assemble(modes[0], tile, sources, progress)


def _share(mu: Any) -> Any:
    """`mu` as a float or, if it is an array of the backend, as it is."""
    if isinstance(mu, np.ndarray) or not ops.owns(mu) or mu.ndim:
        return check_number("mu", mu, least=0, most=1)
    if checking():
        check_number("mu", float(ops.detach(mu)), least=0, most=1)
    return mu


def sum_kernel(
    X: Any,
    Y: Any = None,
    *,
    rank: Any = None,
    bandwidth: float | str = 1.0,
    embedding: str = "projection",
    kind: str = "rbf",
    degree: float | None = None,
    offset: float = 1.0,
    uncertainty: Any = None,
    uncertainty_y: Any = None,
    deficient: str = "raise",
    progress: bool = False,
) -> Array:
    """``sum_m k_m``: `sum_product_kernel` at mu = 1. One similar mode is enough to score.

    Parameters
    ----------
    X : (n, *shape) tensors, or their `ModeSubspaces`
    Y : (m, *shape), optional

    Returns
    -------
    (n, m)

    Examples
    --------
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
        embedding=embedding,
        kind=kind,
        degree=degree,
        offset=offset,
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
    bandwidth: float | str = 1.0,
    embedding: str = "projection",
    kind: str = "rbf",
    degree: float | None = None,
    offset: float = 1.0,
    uncertainty: Any = None,
    uncertainty_y: Any = None,
    deficient: str = "raise",
    progress: bool = False,
) -> Array:
    """``prod_m k_m``: `sum_product_kernel` at mu = 0. Every mode must be similar to score.

    Parameters
    ----------
    X : (n, *shape) tensors, or their `ModeSubspaces`
    Y : (m, *shape), optional

    Returns
    -------
    (n, m)

    Examples
    --------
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
        embedding=embedding,
        kind=kind,
        degree=degree,
        offset=offset,
        uncertainty=uncertainty,
        uncertainty_y=uncertainty_y,
        deficient=deficient,
        progress=progress,
    )
