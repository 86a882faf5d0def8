"""The sum, product and sum-product kernels on the mode subspaces of tensors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tenskern._arrays import Array, ops
from tenskern._engine import (
    Kernel,
    Options,
    Parameter,
    TileFunction,
    check_parameter,
    entry_point,
    is_fixed,
    registered,
)
from tenskern.backend import to_numpy
from tenskern.grassmann import ModeSubspaces
from tenskern.grassmann._internal import BasisPair
from tenskern.kernels._family import GrassmannKernel, check_bandwidth
from tenskern.kernels._median import median_distance
from tenskern.kernels._mode_bases import mode_pairs, per_mode


def _gram(options: Options) -> Array:
    """`sum_product_kernel` of these arguments."""
    mu = check_parameter("mu", options["mu"], least=0, most=1)
    family = GrassmannKernel.named_by(options)
    modes, order, pairs = mode_pairs(options["X"], options["Y"], options)
    call, ranks = pairs[0].call, [pair.ranks[0] for pair in pairs]
    family.check_range(call, [max(ranks)] if is_fixed(mu) and mu == 1 else ranks)
    weights = _mode_weights(options["mode_weights"], modes, order)
    widths = _bandwidths(family, options["bandwidth"], modes, order, pairs)
    kernels = [replace(family, bandwidth=width) for width in widths]
    sources = [k.source(pair, weighted=True) for k, pair in zip(kernels, pairs, strict=True)]

    def tile(rows: slice, columns: slice) -> Array:
        total, product = 0.0, 1 - mu
        for kernel, source, rank, weight in zip(kernels, sources, ranks, weights, strict=True):
            x = source(rows, columns)
            factor = kernel.of(call, x, rank)
            if is_fixed(weight) and weight == 1:
                total, product = total + factor, product * factor
            else:
                total, product = total + weight * factor, product * kernel.of(call, x, rank, weight)
        return mu * total + product

    return pairs[0].matrix(TileFunction.drawing_on(tile, *sources), options["progress"])


def _mode_weights(weights: Any, modes: list[int], order: int) -> list[Parameter]:
    given = per_mode("mode_weights", 1.0 if weights is None else weights, modes, order)
    return [check_parameter("mode_weights", weight, least=0) for weight in given]


def _bandwidths(
    family: GrassmannKernel, bandwidth: Any, modes: list[int], order: int, pairs: list[BasisPair]
) -> list[Parameter]:
    """One "median" is that of all the modes together, and one in a list its mode's own."""

    def median(some: list[BasisPair]) -> Parameter:
        bases = [pair.checked().given[-1] for pair in some]
        return median_distance(some[0].call, family, bases, weighted=True)

    widths = [check_bandwidth(x) for x in per_mode("bandwidth", bandwidth, modes, order)]
    if not family.radial:
        return [1.0] * len(modes)
    if isinstance(bandwidth, str):
        return [median(pairs)] * len(modes)
    return [median([pair]) if s is None else s for s, pair in zip(widths, pairs, strict=True)]


def _median(X: Any, options: Options) -> Any:
    modes, order, pairs = mode_pairs(X, None, options | {"uncertainty_y": None})
    if pairs[0].left.ndim > 3:
        raise ValueError("X has batch axes, but one bandwidth needs one stack of tensors")
    given = options["bandwidth"]
    several = isinstance(given, list | tuple) and any(isinstance(x, str) for x in given)
    family = replace(GrassmannKernel.named_by(options), kind="rbf")
    widths = _bandwidths(family, given if several else "median", modes, order, pairs)
    return tuple(map(float, widths)) if several else float(widths[0])


def _prepare(X: Any, options: Options) -> Any:
    if isinstance(X, ModeSubspaces) or options["rank"] is None:
        return X
    certain = options | {"uncertainty": None, "uncertainty_y": None}
    modes, order, pairs = mode_pairs(X, None, certain)
    found = {mode: pair.call.finish(pair.left) for mode, pair in zip(modes, pairs, strict=True)}
    like = found[modes[0]]
    for mode, length in enumerate(np.shape(X[0])[-order:]):
        if mode not in found:  # it keeps its place, with one column of zeros
            found[mode] = ops.constant(np.zeros((*like.shape[:-2], length, 1)), like)
    return ModeSubspaces(tuple(found[mode] for mode in range(order)))


def _definiteness(share: float, options: Options) -> str:
    """Sums keep conditional definiteness; products do not, and nor do all fractional powers."""
    family = GrassmannKernel.named_by(options)
    if check_parameter("mu", options.get("mu", share), least=0, most=1) == 1:
        return family.definiteness
    weights = 1 if options["mode_weights"] is None else to_numpy(options["mode_weights"])
    fractional = not family.radial and np.any(weights % 1)
    return "definite" if family.definiteness == "definite" and not fractional else "indefinite"


def _tensor_kernel(share: float) -> Callable[[Kernel], Kernel]:
    return registered("tensors", partial(_definiteness, share), median=_median, prepare=_prepare)


@_tensor_kernel(0.5)
@entry_point()
def sum_product_kernel(
    X: Any,
    Y: Any = None,
    *,
    rank: Any = None,
    bandwidth: Any = 1.0,
    mu: Any = 0.5,
    embedding: str = "projection",
    kind: str = "rbf",
    degree: Any = None,
    offset: Any = 1.0,
    uncertainty: Any = None,
    uncertainty_y: Any = None,
    deficient: str = "raise",
    progress: bool = False,
    modes: Any = None,
    mode_weights: Any = None,
    order: int | None = None,
) -> Array:
    r"""The sum-product kernel, which compares two tensors through the subspaces of their modes.

    .. math:: \mu \sum_m w_m k_m + (1 - \mu) \prod_m k_m^{w_m}, \qquad
        k_m = \exp(-\|U_m U_m^\top - V_m V_m^\top\|_F^2 / 2 s^2)

    :math:`U_m` and :math:`V_m` are the leading left singular vectors of the tensors' unfoldings m.
    A mode whose rank equals its size has a constant :math:`k_m`, unless it has an uncertainty.

    Parameters
    ----------
    X : (..., n, *shape), a list of tensors, or `ModeSubspaces`
        The tensors, or their subspaces found earlier.
    Y : (..., m, *shape) likewise, optional
        By default `X`.
    rank : int or sequence of int
        One rank for all modes, or one for each. `ModeSubspaces` bring their own.
    bandwidth : float or differentiable 0-d array, "median", or one of them for each mode
        :math:`s`. "median" is the `median_bandwidth` of `Y`, or of `X` without one.
    mu : float or differentiable 0-d array
        :math:`\mu`, the share of the sum, from 0 to 1.
    embedding, kind, degree, offset
        The similarity, the shape and the shape's parameters that make :math:`k_m` any other
        `grassmann_kernel`. A polynomial's `offset` and a binomial's `degree` are differentiable.
    uncertainty, uncertainty_y : one positive (..., n, rank) array a mode, optional
        For `X` and for `Y`: each column of each basis is divided by the root of its entry.
    deficient : str
        What to do where a mode's numerical rank is lower: "raise", or "zero" the extra columns.
    progress : bool
        Show progress bars.
    modes : sequence of int, optional
        The modes to compare; all by default. Other lists have an entry for each of these, or all.
    mode_weights : sequence or differentiable array, optional
        :math:`w_m \ge 0`; 1 by default.
    order : int, optional
        How many trailing axes make one tensor. Any axes before n then have a Gram matrix each.

    Returns
    -------
    (..., n, m)

    References
    ----------
    *Subspace Kernel Learning on Tensor Sequences*, Eq. 14-15.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(3, 4, 5, 6))
    >>> sum_product_kernel(X, rank=2).diagonal()
    array([2., 2., 2.])
    """
    return _gram(locals())


@_tensor_kernel(1.0)
@entry_point()
def sum_kernel(
    X: Any,
    Y: Any = None,
    *,
    rank: Any = None,
    bandwidth: Any = 1.0,
    embedding: str = "projection",
    kind: str = "rbf",
    degree: Any = None,
    offset: Any = 1.0,
    uncertainty: Any = None,
    uncertainty_y: Any = None,
    deficient: str = "raise",
    progress: bool = False,
    modes: Any = None,
    mode_weights: Any = None,
    order: int | None = None,
) -> Array:
    r"""The sum kernel between tensors, under which one similar mode subspace is enough to score.

    .. math:: \sum_m w_m k_m, \qquad k_m = \exp(-\|U_m U_m^\top - V_m V_m^\top\|_F^2 / 2 s^2)

    Parameters
    ----------
    X : (..., n, *shape), a list of tensors, or `ModeSubspaces`
        The tensors, or their subspaces found earlier.
    Y : (..., m, *shape) likewise, optional
        By default `X`.
    rank : int or sequence of int
        One rank for all modes, or one for each. `ModeSubspaces` bring their own.
    bandwidth : float or differentiable 0-d array, "median", or one of them for each mode
        :math:`s`. "median" is the `median_bandwidth` of `Y`, or of `X` without one.
    embedding, kind, degree, offset
        The similarity, the shape and the shape's parameters that make :math:`k_m` any other
        `grassmann_kernel`. A polynomial's `offset` and a binomial's `degree` are differentiable.
    uncertainty, uncertainty_y : one positive (..., n, rank) array a mode, optional
        For `X` and for `Y`: each column of each basis is divided by the root of its entry.
    deficient : str
        What to do where a mode's numerical rank is lower: "raise", or "zero" the extra columns.
    progress : bool
        Show progress bars.
    modes : sequence of int, optional
        The modes to compare; all by default. Other lists have an entry for each of these, or all.
    mode_weights : sequence or differentiable array, optional
        :math:`w_m \ge 0`; 1 by default.
    order : int, optional
        How many trailing axes make one tensor. Any axes before n then have a Gram matrix each.

    Returns
    -------
    (..., n, m)

    See Also
    --------
    sum_product_kernel : This is its case ``mu=1``.

    Examples
    --------
    >>> sum_kernel(np.random.default_rng(0).normal(size=(1, 4, 5, 6)), rank=2)
    array([[3.]])
    """
    return _gram(locals() | {"mu": 1.0})


@_tensor_kernel(0.0)
@entry_point()
def product_kernel(
    X: Any,
    Y: Any = None,
    *,
    rank: Any = None,
    bandwidth: Any = 1.0,
    embedding: str = "projection",
    kind: str = "rbf",
    degree: Any = None,
    offset: Any = 1.0,
    uncertainty: Any = None,
    uncertainty_y: Any = None,
    deficient: str = "raise",
    progress: bool = False,
    modes: Any = None,
    mode_weights: Any = None,
    order: int | None = None,
) -> Array:
    r"""The product kernel between tensors, under which every mode subspace must be similar.

    .. math:: \prod_m k_m^{w_m}, \qquad k_m = \exp(-\|U_m U_m^\top - V_m V_m^\top\|_F^2 / 2 s^2)

    Parameters
    ----------
    X : (..., n, *shape), a list of tensors, or `ModeSubspaces`
        The tensors, or their subspaces found earlier.
    Y : (..., m, *shape) likewise, optional
        By default `X`.
    rank : int or sequence of int
        One rank for all modes, or one for each. `ModeSubspaces` bring their own.
    bandwidth : float or differentiable 0-d array, "median", or one of them for each mode
        :math:`s`. "median" is the `median_bandwidth` of `Y`, or of `X` without one.
    embedding, kind, degree, offset
        The similarity, the shape and the shape's parameters that make :math:`k_m` any other
        `grassmann_kernel`. A polynomial's `offset` and a binomial's `degree` are differentiable.
    uncertainty, uncertainty_y : one positive (..., n, rank) array a mode, optional
        For `X` and for `Y`: each column of each basis is divided by the root of its entry.
    deficient : str
        What to do where a mode's numerical rank is lower: "raise", or "zero" the extra columns.
    progress : bool
        Show progress bars.
    modes : sequence of int, optional
        The modes to compare; all by default. Other lists have an entry for each of these, or all.
    mode_weights : sequence or differentiable array, optional
        :math:`w_m \ge 0`; 1 by default.
    order : int, optional
        How many trailing axes make one tensor. Any axes before n then have a Gram matrix each.

    Returns
    -------
    (..., n, m)

    See Also
    --------
    sum_product_kernel : This is its case ``mu=0``.

    Examples
    --------
    >>> product_kernel(np.random.default_rng(0).normal(size=(1, 4, 5, 6)), rank=2)
    array([[1.]])
    """
    return _gram(locals() | {"mu": 0.0})
