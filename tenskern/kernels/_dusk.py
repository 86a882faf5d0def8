"""DuSK, the dual structure-preserving kernel of He et al. (SDM 2014)."""

import math
from typing import Any

import tensorly as tl
from tensorly.cp_tensor import CPTensor

from tenskern._arrays import Array, ops
from tenskern._engine import (
    EPS,
    LARGEST,
    Call,
    Collection,
    Options,
    Parameter,
    TileFunction,
    entry_point,
    listed,
    map_tiles,
    max_abs,
    registered,
    safe_divisor,
    validate_types,
)
from tenskern._utils import check_choice, check_int, check_number
from tenskern.kernels._cp import balanced, decomposed, given_factors, is_cp
from tenskern.kernels._family import check_bandwidth
from tenskern.kernels._median import median_where, sample


def _factors_of(X: Any, options: Options) -> tuple[Call, list[Array]]:
    call, (factors,) = cp_factors(
        X, **{name: options[name] for name in ("rank", "max_iter", "tol", "progress")}
    )
    return call, factors


def _median(X: Any, options: Options) -> float:
    return float(_median_width(_factors_of(X, options)[1]))


def _prepare(X: Any, options: Options) -> Any:
    if is_cp(X) or options["rank"] is None:
        return X
    call, factors = _factors_of(X, options)
    return [CPTensor((None, list(item))) for item in zip(*map(call.finish, factors), strict=True)]


@registered("decompositions", "definite", median=_median, prepare=_prepare)
@entry_point(overflow="any")
def dusk_kernel(
    X: Any,
    Y: Any = None,
    *,
    rank: int | None = None,
    kind: str = "rbf",
    bandwidth: Any = 1.0,
    max_iter: int = 100,
    tol: float = 1e-8,
    progress: bool = False,
) -> Array:
    r"""The dual structure-preserving kernel (DuSK), which compares the CP factors of two tensors.

    .. math:: k(\mathcal{X}, \mathcal{Y}) = \sum_{r, s} \prod_m \kappa(x_r^m, y_s^m)

    Each term's weight is spread evenly over its factors, and their signs are fixed by a rule
    that keeps their product. Alternating least squares starts from the HOSVD, so the result does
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
    bandwidth : float or differentiable 0-d array, or "median"
        :math:`s`. A factor's norm is the M-th root of its term's, for M modes. "median" gives
        the median pair of terms of `Y` (of `X` without one) the value 1 / e.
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
    width = check_bandwidth(bandwidth)
    call, sides = cp_factors(X, Y, rank=rank, max_iter=max_iter, tol=tol, progress=progress)
    (n, _, p), (m, _, q) = sides[0][0].shape, sides[-1][0].shape
    terms = [[ops.contiguous(factor.swapaxes(1, 2)) for factor in side] for side in sides]
    block: _Linear | _Gaussian = _Linear(terms)
    if kind == "rbf":
        block = _Gaussian(call, terms, _median_width(sides[-1]) if width is None else width)

    def tile(rows: slice, columns: slice) -> Array:
        values = block(rows, columns)
        by_row = tl.sum(values.reshape(-1, p, values.shape[1]), axis=1)
        return tl.sum(by_row.reshape(len(by_row), -1, q), axis=2)

    columns = None if Y is None else m
    return map_tiles(call, TileFunction(tile, 4 * p * q), n, columns, progress=progress)


def _median_width(factors: list[Array]) -> Array:
    """The median bandwidth of one side's `cp_factors`, from a fixed sample; 1 if none differ."""
    terms = sample(_flat(tl.concatenate(factors, axis=1).swapaxes(1, 2)))
    scale = safe_divisor(max_abs(terms, 2))
    terms = (terms - terms[0]) / scale
    products = terms @ terms.T
    squares = ops.diagonal(products)[:, None] + ops.diagonal(products) - 2 * products
    apart = squares > max(1e-12, 16 * EPS[ops.dtype(terms)]) * terms.shape[1]
    width = scale[0, 0] * tl.sqrt(median_where(squares, apart, 0.0) / 2)
    return safe_divisor(width)


def cp_factors(
    X: Any,
    Y: Any = None,
    *,
    rank: int | None = None,
    max_iter: int = 100,
    tol: float = 1e-8,
    progress: bool = False,
) -> tuple[Call, list[list[Array]]]:
    """The call, and for X (and Y, if given) the balanced (n, d_m, rank) factors of each mode."""
    max_iter, tol = check_int("max_iter", max_iter), check_number("tol", tol, least=0)
    data = {name: listed(x) for name, x in (("X", X), ("Y", Y)) if name == "X" or x is not None}
    known = [x[0].rank for x in data.values() if is_cp(x)]
    if rank is None and not known:
        raise TypeError("rank is needed: the number of terms in each CP decomposition")
    if rank is not None and any(own != rank for own in known):
        raise ValueError(f"rank is {rank}, but the decompositions have {known}; leave rank= out")
    rank = check_int("rank", known[0] if rank is None else rank)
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
        decomposed(call, x, rank, max_iter, tol, progress)
        if isinstance(x, Collection)
        else given_factors(call, name, x)
        for name, x in sources.items()
    ]
    return call, [balanced(call, side) for side in sides]


class _Linear:
    """Tiles of the products of the modes' inner products, term against term."""

    def __init__(self, terms: list[list[Array]]) -> None:
        self.modes = list(zip(terms[0], terms[-1], strict=True))

    def __call__(self, rows: slice, columns: slice) -> Array:
        return math.prod(_flat(a[rows]) @ _flat(b[columns]).T for a, b in self.modes)


class _Gaussian:
    """Likewise for Gaussians, whose product is one Gaussian of the factors set end to end."""

    def __init__(self, call: Call, terms: list[list[Array]], bandwidth: Parameter) -> None:
        joined = [tl.concatenate(side, axis=2) for side in terms]
        scale = safe_divisor(ops.maximum(max_abs(joined[0], 3), max_abs(joined[-1], 3)))
        self.sides = [x / scale for x in joined]
        self.halves = [0.5 * tl.sum(x * x, axis=2) for x in self.sides]
        limit = LARGEST[call.work] ** 0.125
        self.gain = (scale[0] / ops.maximum(bandwidth + 0 * scale[0], scale[0] / limit)) ** 2

    def __call__(self, rows: slice, columns: slice) -> Array:
        exponent = _flat(self.sides[0][rows]) @ _flat(self.sides[-1][columns]).T
        exponent = exponent - self.halves[0][rows].reshape(-1, 1)
        exponent = exponent - self.halves[-1][columns].reshape(1, -1)
        if len(self.sides) == 1 and rows == columns:
            exponent = exponent * ops.off_diagonal(exponent)
        return tl.exp(self.gain * tl.clip(exponent, None, 0.0))


def _flat(terms: Array) -> Array:
    return terms.reshape(-1, terms.shape[2])
