"""The sum, product and sum-product kernels, which compare tensors mode by mode."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tenskern._arrays import Array, ArrayLike, ItemsLike, ops
from tenskern._engine import (
    Kernel,
    Options,
    Parameter,
    check_parameter,
    entry_point,
    is_fixed,
    registered,
)
from tenskern.backend import to_numpy
from tenskern.grassmann import ModeSubspaces
from tenskern.kernels._family import GrassmannKernel
from tenskern.kernels._mode_bases import ModeOptions, subspace_modes
from tenskern.kernels._mode_kernels import ModeKernels, compared_modes, mode_bandwidths


def _median(X: ItemsLike, options: Options) -> Parameter | tuple[Parameter, ...]:
    family = replace(GrassmannKernel.named_by(options), kind="rbf")
    modes = compared_modes(X, None, family, ModeOptions.named_by(options | {"uncertainty_y": None}))
    if modes.batch:
        raise ValueError("X has batch axes, but one bandwidth needs one stack of tensors")
    given = options["bandwidth"]
    several = isinstance(given, list | tuple) and any(isinstance(x, str) for x in given)
    widths = mode_bandwidths(modes, family, given if several else "median")
    return tuple(widths) if several else widths[0]


def _prepare(X: ItemsLike, options: Options) -> Any:
    if isinstance(X, ModeSubspaces) or options["rank"] is None or options["gamma"] is not None:
        return X
    certain = options | {"uncertainty": None, "uncertainty_y": None}
    given = subspace_modes(X, None, ModeOptions.named_by(certain))
    found = {m: given.call.finish(x.left) for m, x in zip(given.modes, given.pairs, strict=True)}
    like = found[given.modes[0]]
    for mode, length in enumerate(np.shape(X[0])[-given.order :]):
        if mode not in found:  # it keeps its place, with one column of zeros
            found[mode] = ops.constant(np.zeros((*like.shape[:-2], length, 1)), like)
    return ModeSubspaces(tuple(found[mode] for mode in range(given.order)))


def _definiteness(share: float, options: Options) -> str:
    """Sums keep conditional definiteness; products do not, and nor do all fractional powers."""
    family = GrassmannKernel.named_by(options)
    if check_parameter("mu", options.get("mu", share), least=0, most=1) == 1:
        return family.definiteness
    weights = 1 if options["mode_weights"] is None else to_numpy(options["mode_weights"])
    fractional = not family.radial and np.any(weights % 1)
    return "definite" if family.definiteness == "definite" and not fractional else "indefinite"


def _tensor_kernel(share: float) -> Callable[[Kernel], Kernel]:
    return registered(
        "tensors",
        partial(_definiteness, share),
        median=_median,
        prepare=_prepare,
        block=128,
        item_options=("uncertainty", "uncertainty_y"),
    )


@_tensor_kernel(0.5)
@entry_point()
def sum_product_kernel(
    X: ItemsLike,
    Y: ItemsLike = None,
    *,
    rank: Any = None,
    gamma: Parameter | Sequence[Parameter] | None = None,
    bandwidth: Any = 1.0,
    mu: Parameter = 0.5,
    embedding: str = "projection",
    kind: str = "rbf",
    degree: Parameter = None,
    offset: Parameter = 1.0,
    uncertainty: Any = None,
    uncertainty_y: Any = None,
    deficient: str = "raise",
    progress: bool = False,
    modes: Any = None,
    mode_weights: ArrayLike = None,
    order: int | None = None,
) -> Array:
    r"""The sum-product kernel, which compares two tensors through the subspaces of their modes.

    .. math:: \mu \sum_m w_m k_m + (1 - \mu) \prod_m k_m^{w_m}, \qquad
        k_m = \exp(-\|U_m U_m^\top - V_m V_m^\top\|_F^2 / 2 s^2)

    :math:`U_m` and :math:`V_m` are the leading left singular vectors of the tensors' unfoldings m.
    A mode whose rank equals its size has a constant :math:`k_m`, unless it has an uncertainty.
    With uncertainties, a factor's :math:`m - s` is :math:`(s(U, U) + s(V, V)) / 2 - s(U, V)`, which
    keeps it definite. A basis with columns of zeros has :math:`s = 0` under a determinant.

    With `gamma`, eigenvalues that are rounding count as zero. Gradients are exact where
    eigenvalues tie, and for changes that keep the rank. A change that raises the rank meets a cusp
    if :math:`\gamma \le 1/2`, which gets the slope 0.

    Parameters
    ----------
    X : (..., n, *shape), a list of tensors, or `ModeSubspaces`
        The tensors, or their subspaces found earlier.
    Y : (..., m, *shape) likewise, optional
        By default `X`.
    rank : int or sequence of int
        One rank for all modes, or one for each. `ModeSubspaces` bring their own.
    gamma : float or differentiable 0-d array, or one for each mode
        In place of a rank: compare :math:`(X_{(m)} X_{(m)}^\top)^\gamma`, for the unfoldings
        :math:`X_{(m)}`, instead of the projectors. Sizes then count, so scale the `bandwidth` too.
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
    mu = check_parameter("mu", mu, least=0, most=1)
    family = GrassmannKernel.checked(embedding, kind, "median", degree, offset)
    taken = ModeOptions(rank, gamma, modes, order, uncertainty, uncertainty_y, deficient, progress)
    compared = compared_modes(X, Y, family, taken)
    multiplied = not is_fixed(mu) or mu < 1
    k = ModeKernels(compared, family, bandwidth, mode_weights, multiplied=multiplied)

    def combine(terms: list[Array], factors: list[Array]) -> Array:
        return mu * sum(terms) + math.prod(factors, start=1 - mu)

    return k.matrix(combine, progress=progress)


@_tensor_kernel(1.0)
@entry_point()
def sum_kernel(
    X: ItemsLike,
    Y: ItemsLike = None,
    *,
    rank: Any = None,
    gamma: Parameter | Sequence[Parameter] | None = None,
    bandwidth: Any = 1.0,
    embedding: str = "projection",
    kind: str = "rbf",
    degree: Parameter = None,
    offset: Parameter = 1.0,
    uncertainty: Any = None,
    uncertainty_y: Any = None,
    deficient: str = "raise",
    progress: bool = False,
    modes: Any = None,
    mode_weights: ArrayLike = None,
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
    gamma : float or differentiable 0-d array, or one for each mode
        In place of a rank: compare :math:`(X_{(m)} X_{(m)}^\top)^\gamma`, for the unfoldings
        :math:`X_{(m)}`, instead of the projectors. Sizes then count, so scale the `bandwidth` too.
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
    family = GrassmannKernel.checked(embedding, kind, "median", degree, offset)
    taken = ModeOptions(rank, gamma, modes, order, uncertainty, uncertainty_y, deficient, progress)
    compared = compared_modes(X, Y, family, taken)
    k = ModeKernels(compared, family, bandwidth, mode_weights, multiplied=False)
    return k.matrix(lambda terms, _: sum(terms), progress=progress)


@_tensor_kernel(0.0)
@entry_point()
def product_kernel(
    X: ItemsLike,
    Y: ItemsLike = None,
    *,
    rank: Any = None,
    gamma: Parameter | Sequence[Parameter] | None = None,
    bandwidth: Any = 1.0,
    embedding: str = "projection",
    kind: str = "rbf",
    degree: Parameter = None,
    offset: Parameter = 1.0,
    uncertainty: Any = None,
    uncertainty_y: Any = None,
    deficient: str = "raise",
    progress: bool = False,
    modes: Any = None,
    mode_weights: ArrayLike = None,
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
    gamma : float or differentiable 0-d array, or one for each mode
        In place of a rank: compare :math:`(X_{(m)} X_{(m)}^\top)^\gamma`, for the unfoldings
        :math:`X_{(m)}`, instead of the projectors. Sizes then count, so scale the `bandwidth` too.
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
    family = GrassmannKernel.checked(embedding, kind, "median", degree, offset)
    taken = ModeOptions(rank, gamma, modes, order, uncertainty, uncertainty_y, deficient, progress)
    compared = compared_modes(X, Y, family, taken)
    k = ModeKernels(compared, family, bandwidth, mode_weights)
    return k.matrix(lambda _, factors: math.prod(factors), progress=progress)
