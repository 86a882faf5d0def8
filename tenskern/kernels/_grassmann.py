"""Kernels between subspaces."""

from dataclasses import replace
from functools import partial

import numpy as np

from tenskern._arrays import Array, ArrayLike, Bandwidth, identity
from tenskern._engine import (
    Options,
    Parameter,
    Policy,
    TileFunction,
    are_small,
    entry_point,
    formula,
    registered,
    route,
    tolerance,
)
from tenskern._plans import contract_chunk
from tenskern.grassmann._internal import BasisPair, overlaps, validate_pair
from tenskern.kernels._family import GrassmannKernel
from tenskern.kernels._median import median_distance

_FEW_PAIRS = 256


def _median(X: ArrayLike, options: Options) -> Parameter:
    pair = validate_pair(X, None).checked()
    if pair.left.ndim > 3:
        raise ValueError("X has batch axes, but one bandwidth needs one (n, d, p) stack")
    return median_distance(pair.call, GrassmannKernel.named_by(options), pair.given)


@registered(
    "bases",
    lambda options: GrassmannKernel.named_by(options).definiteness,
    median=_median,
    block=64,
)
@entry_point()
def grassmann_kernel(
    X: ArrayLike,
    Y: ArrayLike = None,
    *,
    embedding: str = "projection",
    kind: str = "linear",
    bandwidth: Bandwidth = 1.0,
    degree: Parameter = None,
    offset: Parameter = 1.0,
    progress: bool = False,
) -> Array:
    r"""A kernel between subspaces: one of six kinds, on one of four similarities.

    The `embedding` gives a similarity :math:`s` of the principal angles :math:`\theta`, at most
    :math:`m`. The `kind` is a function of :math:`s`, or of :math:`r = \sqrt{m - s} / \sigma`:

    .. math::
        \begin{array}{lll|ll}
        \text{embedding} & s & m & \text{kind} & k \\ \hline
        \text{projection} & \sum \cos^2 \theta & p & \text{linear} & s \\
        \text{binet-cauchy} & \prod \cos^2 \theta & 1 & \text{polynomial} & (c + s)^a \\
        \text{plucker} & \prod \cos \theta & 1 & \text{rbf} & \exp(-r^2) \\
        \text{geometric-mean} & (\prod \cos^2 \theta)^{1/p} & 1 & \text{laplace} & \exp(-r) \\
        &&& \text{binomial} & (1 + r^2)^{-a} \\ &&& \text{log} & -\log(1 + r^2)
        \end{array}

    A kind ignores the options that it does not use. The geometric mean is computed in logarithms,
    so it survives where the determinant underflows. "laplace" keeps small angles as the distances
    do, and so do the other kinds under a bandwidth below 0.01 (0.05 in float32). Under a transform,
    or on a GPU with value checks off, give so narrow a bandwidth as a Python number.

    Parameters
    ----------
    X, Y : (..., n, d, p) and (..., m, d, q)
        Orthonormal bases; `Y` is `X` by default. The leading axes broadcast, and each has a Gram
        matrix of its own. Unequal ranks have min(p, q) angles, which stands for p above.
    embedding, kind : str
        Names from the table. "plucker" and "geometric-mean" give indefinite kernels, and "log" is
        at best conditionally definite.
    bandwidth : float or differentiable 0-d array, or "median"
        :math:`\sigma`. "median" is the `median_bandwidth` of `Y` (of `X` without one), so that
        ``k(train)`` and ``k(test, train)`` are one kernel; gradients take that as a constant.
    degree : optional
        :math:`a`: whole for "polynomial" (2 by default); positive, and differentiable if a 0-d
        array, for "binomial" (1 by default).
    offset : float or differentiable 0-d array
        :math:`c \ge 0`.
    progress : bool
        Show a progress bar.

    Returns
    -------
    (..., n, m)

    References
    ----------
    Harandi et al., *Expanding the Family of Grassmannian Kernels*, Table 1.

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
    kernel = GrassmannKernel.checked(embedding, kind, bandwidth, degree, offset)
    pair = validate_pair(X, Y)
    kernel.check_range(pair.call, [min(pair.ranks)])
    if kernel.bandwidth is None:
        pair = pair.checked()
        kernel = replace(kernel, bandwidth=median_distance(pair.call, kernel, pair.given[-1:]))
    if (kernel.embedding, kernel.kind) == ("projection", "linear"):
        return projection_kernel(pair, progress=progress)
    values = partial(kernel.of, pair.call, rank=min(pair.ranks))
    return pair.matrix(TileFunction.mapping(values, kernel.source(pair)), progress)


def _are_few(policy: Policy, pair: BasisPair, progress: bool) -> bool:
    few = are_small(*pair.given) and pair.left.ndim == 3 and not progress
    return few and len(pair.left) * len(pair.given[-1]) <= _FEW_PAIRS


@route(_are_few)
def of_few_bases(pair: BasisPair, progress: bool) -> Array:
    for bases in pair.given:
        errors = bases.mT @ bases - identity(bases, bases.shape[2])
        if not np.abs(errors).max() <= tolerance(pair.call):
            return NotImplemented
    A, B = pair.left, pair.given[-1]
    matrix = np.square(contract_chunk("adp,bdq->apbq", A, B)).sum((1, 3))
    return 0.5 * (matrix + matrix.T) if pair.right is None else matrix


@formula(of_few_bases)
def projection_kernel(pair: BasisPair, progress: bool) -> Array:
    """``|A'B|_F^2`` for all pairs."""
    return overlaps(pair).matrix(symmetric=pair.right is None, progress=progress)
