"""Kernels between subspaces."""

from typing import Any

from tenskern._arrays import Array
from tenskern._engine import TileFunction, entry_point, formula
from tenskern.grassmann._internal import BasisPair, validate_pair
from tenskern.kernels._family import GrassmannKernel
from tenskern.kernels._median import median_distance, resolve_bandwidth
from tenskern.kernels._spec import Options, registered


def _median(X: Any, options: Options) -> float:
    pair = validate_pair(X, None).checked()
    if pair.left.ndim > 3:
        raise ValueError(
            f"X has shape {tuple(pair.left.shape)}; one bandwidth needs one (n, d, p) stack"
        )
    return float(median_distance(pair.call, GrassmannKernel.named_by(options), pair.given))


@registered("bases", lambda options: GrassmannKernel.named_by(options).definiteness, median=_median)
@entry_point()
def grassmann_kernel(
    X: Any,
    Y: Any = None,
    *,
    embedding: str = "projection",
    kind: str = "linear",
    bandwidth: Any = 1.0,
    degree: Any = None,
    offset: Any = 1.0,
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
    X : (..., n, d, p)
        Orthonormal bases, as `tenskern.grassmann.subspace` makes them.
    Y : (..., m, d, q), optional
        By default `X`. The leading axes broadcast, and each of them has a Gram matrix of its own.
        Unequal ranks have min(p, q) angles, which stands for p above.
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
    (..., n, m)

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
    kernel, pair = (
        GrassmannKernel.checked(embedding, kind, bandwidth, degree, offset),
        validate_pair(X, Y),
    )
    kernel.check_range(pair.call, [min(pair.ranks)])
    if kernel.bandwidth is None:
        pair = pair.checked()
        kernel = resolve_bandwidth(pair.call, kernel, pair.given[-1:])
    return kernel_matrix(kernel, pair, progress)


@formula()
def kernel_matrix(kernel: GrassmannKernel, pair: BasisPair, progress: bool) -> Array:
    """The Gram matrices of one kernel of the family."""
    source = kernel.source(pair)

    def tile(rows: slice, columns: slice) -> Array:
        return kernel.of(pair.call, source(rows, columns), min(pair.ranks))

    return pair.matrix(TileFunction.drawing_on(tile, source), progress)
