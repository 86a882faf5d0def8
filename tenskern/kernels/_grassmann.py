"""Kernels between subspaces."""

from typing import Any

from tenskern._arrays import Array
from tenskern.grassmann._internal import Overlap, assemble, validate_sides
from tenskern.kernels._family import Member
from tenskern.kernels._median import settled


def grassmann_kernel(
    X: Any,
    Y: Any = None,
    *,
    embedding: str = "projection",
    kind: str = "linear",
    bandwidth: float | str = 1.0,
    degree: float | None = None,
    offset: float = 1.0,
    progress: bool = False,
) -> Array:
    """A kernel of one of six kinds, on one of four similarities s of the principal angles t.

    ================  ================================  =========  ==========
    embedding         s                                 maximum m  kernels
    ================  ================================  =========  ==========
    "projection"      ``|X'Y|_F^2 = sum cos^2 t``       p          definite
    "binet-cauchy"    ``det(X'Y)^2 = prod cos^2 t``     1          definite
    "plucker"         ``|det X'Y| = prod cos t``        1          indefinite
    "geometric-mean"  ``(prod cos^2 t)^(1/p)``          1          indefinite
    ================  ================================  =========  ==========

    With the scaled distance ``r = sqrt(m - s) / bandwidth``:

    ============  =======================  ===================================================
    kind          kernel                   in the symbols of Harandi et al. (2014)
    ============  =======================  ===================================================
    "linear"      ``s``
    "polynomial"  ``(offset + s)^degree``  beta = offset, alpha = degree
    "rbf"         ``exp(-r^2)``            beta = 1 / bandwidth^2, up to a factor
    "laplace"     ``exp(-r)``              beta = 1 / bandwidth
    "binomial"    ``(1 + r^2)^-degree``    beta = m + bandwidth^2, alpha = degree, up to a factor
    "log"         ``-log(1 + r^2)``        bandwidth = 1; at best conditionally definite
    ============  =======================  ===================================================

    Parameters
    ----------
    X : (n, d, p)
        Orthonormal bases, as `tenskern.grassmann.subspace` makes them.
    Y : (m, d, q), optional
        By default `X`. Unequal ranks have min(p, q) angles, which stands for p above.
    embedding, kind
        As above. `definiteness` tells what a choice guarantees.
    bandwidth
        A number, or "median" for the `median_bandwidth` of `Y` (of `X` without one), so that
        ``k(train)`` and ``k(test, train)`` are one kernel. Gradients take it as a constant.
    degree
        Whole for "polynomial" (by default 2), positive for "binomial" (by default 1).
    offset
        At least 0.
    progress
        Show a progress bar.

    Returns
    -------
    (n, m)

    Examples
    --------
    >>> lines = [[[1], [0]], [[0.6], [0.8]]]
    >>> grassmann_kernel(lines)
    array([[1.  , 0.36],
           [0.36, 1.  ]])
    >>> grassmann_kernel(lines, embedding="plucker", kind="polynomial")
    array([[4.  , 2.56],
           [2.56, 4.  ]])
    """
    member = Member.checked(embedding, kind, bandwidth, degree, offset)
    sides = validate_sides(X, Y)
    rank = min(sides.ranks)
    member.check_range(sides.call, [rank])
    if member.bandwidth is None:
        sides = sides.checked()
        member = settled(sides.call, member, sides.given[-1:])
    source = member.source(sides)
    plain = kind == "linear" and not progress
    if plain and isinstance(source, Overlap) and (matrix := source.at_once()) is not None:
        return matrix

    def tile(rows: slice, columns: slice) -> Array:
        return member.of(sides.call, source(rows, columns), rank)

    return assemble(sides, tile, [source], progress)
