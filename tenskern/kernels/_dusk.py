"""DuSK, the dual structure-preserving kernel of He et al. (SDM 2014)."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import tensorly as tl
from tensorly.cp_tensor import CPTensor

from tenskern._arrays import Array, Bandwidth, ItemsLike, ops
from tenskern._engine import (
    EPS,
    LARGEST,
    Call,
    Collection,
    Options,
    Parameter,
    TileFunction,
    asks_median,
    entry_point,
    float_if_readable,
    kernel_arguments,
    map_tiles,
    registered,
    validate_types,
)
from tenskern._linalg import max_abs, safe_divisor
from tenskern._utils import check_choice, check_int, check_number
from tenskern.kernels._cp import balanced, decomposed, given_factors, is_cp
from tenskern.kernels._family import check_bandwidth
from tenskern.kernels._median import median_where, sample
from tenskern.kernels._mode_bases import per_mode
from tenskern.kernels._mode_kernels import Bandwidths


def _median(X: ItemsLike, options: Options) -> tuple[Parameter, ...]:
    given = options["bandwidth"] if asks_median(options) else "median"
    return tuple(_bandwidths(given, _cp_factors(X, None, options)[1][0]))


def _prepare(X: ItemsLike, options: Options) -> Any:
    if is_cp(X) or options["rank"] is None:
        return X
    call, (factors,) = _cp_factors(X, None, options)
    return [CPTensor((None, list(item))) for item in zip(*map(call.finish, factors), strict=True)]


@registered("decompositions", "definite", median=_median, prepare=_prepare, block=64)
@entry_point(overflow="any")
def dusk_kernel(
    X: ItemsLike,
    Y: ItemsLike = None,
    *,
    rank: int | None = None,
    kind: str = "rbf",
    bandwidth: Bandwidth = 1.0,
    max_iter: int = 100,
    tol: float = 1e-8,
    progress: bool = False,
) -> Array:
    r"""The dual structure-preserving kernel (DuSK), which compares the CP factors of two tensors.

    .. math:: k(\mathcal{X}, \mathcal{Y}) = \sum_{r, s} \prod_m \kappa(x_r^m, y_s^m)

    Each term's weight is spread evenly over its factors, and their signs are fixed by a rule
    that keeps their product. The decomposition is `tenskern.algebra.cp`, so the result does
    not depend on a seed. The kernel is positive definite.

    Parameters
    ----------
    X, Y : (n, *shape) and (m, *shape), lists of tensors, or lists of TensorLy's `CPTensor`
        `Y` is `X` by default. To decompose only once, or in another way, pass decompositions.
    rank : int, optional
        The number of terms. Decompositions bring their own.
    kind : str
        "rbf" is :math:`\kappa(a, b) = \exp(-\|a - b\|^2 / 2 s^2)`. With "linear",
        :math:`a \cdot b`, the kernel is the inner product of the two CP approximations.
    bandwidth : float or differentiable 0-d array, "median", or one of them for each mode
        :math:`s`. A factor's norm is the M-th root of its term's, for M modes. "median" measures
        each mode on its own, and gives the median pair of its vectors in `Y` (in `X` without one)
        the value :math:`e^{-1/M}`, whatever the data's unit.
    max_iter, tol : int and float
        A decomposition stops after this many sweeps, or once its relative error moves less than
        this. Under a transform, or on a GPU with value checks off, it takes the time of all sweeps.
    progress : bool
        Show progress bars.

    Returns
    -------
    (n, m)

    References
    ----------
    *Subspace Kernel Learning on Tensor Sequences*, Appendix F.7, after He et al. (2014).

    Examples
    --------
    >>> X = np.stack([np.ones((2, 3, 4)), 2 * np.ones((2, 3, 4))])
    >>> dusk_kernel(X, rank=1, kind="linear").round(6)
    array([[24., 48.],
           [48., 96.]])
    """
    check_choice("kind", kind, ("rbf", "linear"))
    options = {"rank": rank, "max_iter": max_iter, "tol": tol, "progress": progress}
    call, sides = _cp_factors(X, Y, options)
    p, q = sides[0][0].shape[2], sides[-1][0].shape[2]
    widths = _bandwidths(bandwidth, sides[-1])
    terms = [[ops.contiguous(factor.swapaxes(1, 2)) for factor in side] for side in sides]
    if kind == "rbf":
        block = _gaussians(call, terms, widths)
    else:
        block = partial(_products, terms[0], terms[-1])

    def tile(rows: slice, columns: slice) -> Array:
        values = block(rows, columns)
        by_row = tl.sum(values.reshape(-1, p, values.shape[1]), axis=1)
        return tl.sum(by_row.reshape(len(by_row), -1, q), axis=2)

    counts = [len(side[0]) for side in sides]
    return map_tiles(call, TileFunction(tile, 4 * p * q), *counts, progress=progress)


def _products(left: list[Array], right: list[Array], rows: slice, columns: slice) -> Array:
    """A tile of the products of the modes' inner products, term against term."""
    return math.prod(_flat(a[rows]) @ _flat(b[columns]).T for a, b in zip(left, right, strict=True))


def _gaussians(
    call: Call, terms: list[list[Array]], widths: list[Parameter]
) -> Callable[..., Array]:
    """Likewise for Gaussians, whose product is one Gaussian of the factors set end to end."""
    zero = 0 * max_abs(terms[0][0], 3)[0]
    bandwidth = ops.detach(reduce(ops.maximum, (width + zero for width in widths)))
    bandwidth = tl.clip(bandwidth, 1 / LARGEST[call.work])
    least = LARGEST[call.work] ** -0.125
    ratios = [tl.clip(width / bandwidth, least) for width in widths]
    joined = [
        tl.concatenate([x / ratio for x, ratio in zip(side, ratios, strict=True)], axis=2)
        for side in terms
    ]
    scale = safe_divisor(ops.maximum(max_abs(joined[0], 3), max_abs(joined[-1], 3)))[0]
    sides = [x / scale for x in joined]
    halves = [0.5 * tl.sum(x * x, axis=2) for x in sides]
    gain = (scale / ops.maximum(bandwidth, scale / LARGEST[call.work] ** 0.125)) ** 2

    def block(rows: slice, columns: slice) -> Array:
        exponent = _products(sides[:1], sides[-1:], rows, columns)
        exponent = exponent - halves[0][rows].reshape(-1, 1) - halves[-1][columns].reshape(1, -1)
        if len(sides) == 1 and rows == columns:
            exponent = exponent * ops.off_diagonal(exponent)
        return tl.exp(gain * tl.clip(exponent, None, 0.0))

    return block


def _bandwidths(bandwidth: Bandwidths, factors: list[Array]) -> list[Parameter]:
    """Each mode's bandwidth.

    A "median" is chosen so that the mode's median pair contributes a factor exp(-1 / modes).
    """
    order = len(factors)
    given = map(check_bandwidth, per_mode("bandwidth", bandwidth, range(order), order))
    return [
        float_if_readable(_median_width(factor, order)) if width is None else width
        for width, factor in zip(given, factors, strict=True)
    ]


def _median_width(factor: Array, order: int) -> Array:
    """From a fixed sample of one mode's vectors; their size, or 1, if none differ."""
    terms = sample(_flat(factor.swapaxes(1, 2)))
    scale = safe_divisor(max_abs(terms, 2))
    terms = (terms - terms[0]) / scale
    products = terms @ terms.T
    squares = ops.diagonal(products)[:, None] + ops.diagonal(products) - 2 * products
    apart = squares > max(1e-12, 16 * EPS[ops.dtype(terms)]) * terms.shape[1]
    return scale[0, 0] * tl.sqrt(median_where(squares, apart, 1.0) * order / 2)


def _cp_factors(X: ItemsLike, Y: ItemsLike, options: Options) -> tuple[Call, list[list[Array]]]:
    """The call, and for X (and Y, if given) the balanced (n, d_m, rank) factors of each mode."""
    sweeps = check_int("max_iter", options["max_iter"])
    tol = check_number("tol", options["tol"], least=0)
    data, rank = kernel_arguments(X, Y), options["rank"]
    ranks = [x[0].rank for x in data.values() if is_cp(x)]
    if rank is None and not ranks:
        raise TypeError("rank is needed: the number of terms in each CP decomposition")
    if rank is not None and any(own != rank for own in ranks):
        raise ValueError(f"rank is {rank}, but the decompositions have {ranks}; leave rank= out")
    rank = check_int("rank", ranks[0] if rank is None else rank)
    arrays = [
        (name, [[item.weights, *item.factors] for item in x] if is_cp(x) else x)
        for name, x in data.items()
    ]
    call = validate_types(arrays, spectral=True)
    sources = {name: x if is_cp(x) else Collection(name, x, call) for name, x in data.items()}
    shapes = [x[0].shape if is_cp(x) else x.common_shape() for x in sources.values()]  # type: ignore[index]
    if len(shapes[0]) < 2:
        raise ValueError(
            f"X holds vectors of shape {shapes[0]}, but must be (n, *shape) with at least two "
            "modes; pass a single matrix as X[None]"
        )
    if shapes[0] != shapes[-1]:
        raise ValueError(f"X holds tensors of shape {shapes[0]} but Y of shape {shapes[1]}")
    sides = [
        decomposed(call, x, rank, sweeps, tol, options["progress"])
        if isinstance(x, Collection)
        else given_factors(call, name, x)
        for name, x in sources.items()
    ]
    return call, [balanced(call, side) for side in sides]


def _flat(terms: Array) -> Array:
    return terms.reshape(-1, terms.shape[2])
