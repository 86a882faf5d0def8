"""The CP decomposition, by alternating least squares on a whole chunk at once."""

import math

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, Shape, constant_table, identity, indices, ops
from tenskern._engine import (
    EPS,
    Call,
    entry_point,
    formula,
    none_left,
    require_values,
    split_filled,
    validate,
)
from tenskern._linalg import fix_signs, gram, max_abs, safe_divisor
from tenskern._simd import simd_route
from tenskern._utils import check_int, check_number
from tenskern.algebra._hosvd import hosvd_cost, mode_factors
from tenskern.algebra._missing import map_observed, standardized, validate_mask
from tenskern.algebra._modes import unfolding
from tenskern.algebra._shares import columns_in_use, share_of
from tenskern.algebra._tucker import roughly_filled

# Moves the start off the saddle points where the HOSVD of a structured tensor puts it.
_NUDGE = 0.01
# Each count of terms is fitted in turn until a share is met, so the search must end somewhere.
_MOST_TERMS = 64


@entry_point()
def cp(
    x: Array,
    rank: int | float,
    *,
    order: int | None = None,
    mask: Array | None = None,
    max_iter: int = 100,
    tol: float = 1e-8,
) -> tuple[Array, list[Array]]:
    r"""The CP decomposition (CANDECOMP/PARAFAC): a sum of outer products, fitted by least squares.

    .. math:: \min \lVert \mathcal{M} * (\mathcal{X}
        - \sum_k w_k \, a^0_k \circ a^1_k \circ \cdots \circ a^{r-1}_k) \rVert_F

    Alternating least squares starts from the `hosvd`, so it needs no seed, and finds a local
    minimum. The weights fall, and are not negative. The factors' columns have length 1, or 0 with
    a weight of 0, and in every mode but the last their largest entry is positive.

    Parameters
    ----------
    x : (..., d_0, ..., d_r-1)
        The tensors, of two modes or more.
    rank : int or float
        The number of terms. A float below 1 gives each tensor the fewest terms, up to 64, that
        explain this share of its sum of squares. The batch has as many as its neediest tensor,
        and the others end in terms of zeros. That search cannot run under a transform.
    order : int, optional
        How many trailing axes make one tensor; by default all of them.
    mask : boolean array that broadcasts to `x`, optional
        :math:`\mathcal{M}`, True where an entry is observed. The other entries of `x` are ignored,
        and may be NaN.
    max_iter : int
        The most sweeps over the modes. Under a transform, or on a GPU with value checks off, a
        call takes the time of all of them.
    tol : float
        A tensor stops once a sweep moves its relative error by less than this.

    Returns
    -------
    weights : (..., rank)
    factors : list of (..., d_m, rank)

    See Also
    --------
    tucker
    tenskern.kernels.dusk_kernel : Compares tensors by these factors.

    Examples
    --------
    >>> x = np.zeros((2, 2, 2))
    >>> x[0, 0, 0], x[1, 1, 1] = 2, 3
    >>> weights, factors = cp(x, 2)
    >>> weights.round(6), factors[0].shape
    (array([3., 2.]), (2, 2))
    """
    call, (x,) = validate(x=x, spectral=True)
    batch, shape = split_filled("x", x, order)
    mask, share = validate_mask(call, x, mask), share_of(rank)
    sweeps, tol = check_int("max_iter", max_iter), check_number("tol", tol, least=0)
    if share:
        require_values("the number of terms for a share", "pass a whole number as rank")
        rank = min(_MOST_TERMS, math.prod(shape) // max(shape))
    terms = check_terms(rank, shape)

    def compute(chunk: Array, observed: Array | None) -> list[Array]:
        return cp_terms(call, chunk, observed, terms, sweeps, tol, share)

    shapes = [(terms,), *((side, terms) for side in shape)]
    weights, *factors = map_observed(call, compute, x, mask, batch, shapes, cp_cost(shape, terms))
    if share:
        terms = columns_in_use(factors[0])
        weights, *factors = (ops.contiguous(part[..., :terms]) for part in (weights, *factors))
    return weights, factors


def check_terms(rank: object, shape: Shape) -> int:
    """The number of terms, for tensors of `shape`."""
    terms = check_int("rank", rank)
    if len(shape) < 2:
        raise ValueError(f"a CP decomposition needs two modes or more, got the shape {shape}")
    if len(shape) == 2 and terms > min(shape):
        raise ValueError(f"rank must be at most {min(shape)} for {shape} matrices, got {terms}")
    return terms


def cp_cost(shape: Shape, terms: int) -> int:
    """The numbers that `cp_terms` holds for one tensor."""
    ranks = tuple(min(terms, side) for side in shape)
    return hosvd_cost(shape, ranks) + math.prod(shape) * (len(shape) + 2 * terms // min(shape) + 1)


def cp_terms(
    call: Call,
    x: Array,
    mask: Array | None,
    terms: int,
    sweeps: int,
    tol: float,
    share: float | None = None,
) -> list[Array]:
    """The weights and the factors of a chunk; with a `share`, `terms` is the most to try."""
    x, norm, scale = standardized(x, mask)
    ranks = tuple(min(terms, side) for side in x.shape[1:])
    if mask is not None and not share:
        x = roughly_filled(call, x, mask, ranks, sweeps)
    bases = [fix_signs(basis) for basis in mode_factors(call.wide, x, ranks, 0.0)]
    if share:
        factors = _fewest_terms(x, mask, bases, terms, share, sweeps, tol)
    else:
        factors = list(alternating_least_squares(x, mask, sweeps, tol, *_start(bases, terms)))
    weights, *factors = _normalized(factors)
    return [weights * norm.reshape(-1, 1) * scale.reshape(-1, 1), *factors]


@simd_route()
def compiled_cp_sweeps(
    x: Array, mask: Array | None, sweeps: int, tol: float, *start: Array
) -> Array:
    from tenskern.algebra._numba import _sweeps

    return _sweeps.alternating_least_squares(x, mask, sweeps, tol, *start)


@formula(compiled_cp_sweeps)
def alternating_least_squares(
    x: Array, mask: Array | None, sweeps: int, tol: float, *start: Array
) -> tuple[Array, ...]:
    """The (n, d_m, rank) factors of `standardized` tensors.

    Each tensor keeps the factors of the sweep at which it settles. After each sweep its missing
    entries take the values of the model.
    """
    factors = list(start)
    unfoldings = [unfolding(x, mode) for mode in range(len(factors))]
    ridge = 64 * EPS[ops.dtype(x)] * identity(x, factors[0].shape[2])
    grams = [gram(factor.swapaxes(1, 2)) for factor in factors]
    error: Array = math.inf
    moving = max_abs(factors[0], 2) >= 0
    for _ in range(sweeps):
        for mode, matrix in enumerate(unfoldings):
            others: Array = math.prod(grams[:mode] + grams[mode + 1 :])
            target = matrix @ _khatri_rao(factors[:mode] + factors[mode + 1 :])
            # Two triangular factors in turn lose half the digits that their product would.
            half = ops.inv(ops.cholesky(others + ridge * tl.clip(max_abs(others, 2), 1.0)))
            factors[mode] = tl.where(moving, target @ half.swapaxes(1, 2) @ half, factors[mode])
            grams[mode] = gram(factors[mode].swapaxes(1, 2))
        if mask is None:
            fitted = ops.sum(others * grams[-1], (1, 2))
            square = 1 + fitted - 2 * ops.sum(target * factors[-1], (1, 2))
        else:
            model, square = _model_and_error(x, mask, factors)
            x = tl.where(mask != 0, x, model)
            unfoldings = [unfolding(x, mode) for mode in range(len(factors))]
        error, previous = tl.sqrt(tl.abs(ops.detach(square))), error
        moving = moving & (tl.abs(error - previous) >= tol)
        if none_left(moving):
            break
    return tuple(factors)


def _model_and_error(x: Array, mask: Array | None, factors: list[Array]) -> tuple[Array, Array]:
    """The tensors that `factors` stand for, and their (n, 1, 1) squared errors where observed."""
    model = (factors[0] @ _khatri_rao(factors[1:]).swapaxes(1, 2)).reshape(x.shape)
    residual = x - model if mask is None else mask * (x - model)
    return model, ops.sum(unfolding(residual, 0) ** 2, (1, 2))


def _fewest_terms(
    x: Array,
    mask: Array | None,
    bases: list[Array],
    most: int,
    share: float,
    sweeps: int,
    tol: float,
) -> list[Array]:
    """For each tensor the first decomposition that meets `share`, padded to `most` terms."""
    found: list[Array] = [0.0] * len(bases)
    pending = max_abs(bases[0], 2) >= 0
    for terms in range(1, most + 1):
        factors = list(alternating_least_squares(x, mask, sweeps, tol, *_start(bases, terms)))
        padding = identity(x, most)[:terms]
        found = [tl.where(pending, a @ padding, b) for a, b in zip(factors, found, strict=True)]
        error = _model_and_error(x, mask, factors)[1]
        pending = pending & (error > 1 - share + 64 * EPS[ops.dtype(x)])
        if not bool(pending.any()):
            return found
    raise ValueError(
        f"{most} terms explain less than the share {share} of some tensor in x; lower the share, "
        "raise max_iter, or pass a whole number as rank"
    )


def _normalized(factors: list[Array]) -> list[Array]:
    """The weights, falling, and factors of unit columns whose signs are fixed."""
    squares = [ops.sum(factor * factor, 1) for factor in factors]
    lengths = [tl.sqrt(safe_divisor(square)) for square in squares]
    weights: Array = math.prod(a * (b > 0) for a, b in zip(lengths, squares, strict=True))
    units = [a / b * (weights > 0) for a, b in zip(factors, lengths, strict=True)]
    # Sorting is a product with a permutation matrix, which every transform can follow.
    places, own = indices(weights, weights.shape[2]), weights.swapaxes(1, 2)
    ahead = (weights > own) | ((weights == own) & (places < places[:, None]))
    permutation = ops.astype(ahead.sum(2)[:, :, None] == places, ops.dtype(weights))
    weights, *units = (part @ permutation for part in (weights, *signed_terms(units)))
    return [weights[:, 0], *units]


def signed_terms(factors: list[Array]) -> list[Array]:
    """The same terms, with each column's largest entry positive in every mode but the last."""
    *leading, last = factors
    fixed = [fix_signs(factor) for factor in leading]
    for before, after in zip(leading, fixed, strict=True):
        last = tl.where(ops.sum(before * after, 1) < 0, -last, last)
    return [*fixed, last]


def _start(bases: list[Array], terms: int) -> list[Array]:
    """The leading columns of the HOSVD's `bases`, nudged, and noise where they run out."""
    bases = [basis[:, :, :terms] for basis in bases]
    if len(bases) == 2:  # the SVD is the one CP of a matrix that does not depend on the start
        return bases
    factors = []
    for mode, basis in enumerate(bases):
        count, side, columns = basis.shape
        noise = _noise(basis, mode, side, terms)
        extra = ops.broadcast_to(noise[:, columns:], (count, side, terms - columns))
        factors.append(tl.concatenate([basis + _NUDGE * noise[:, :columns], extra], axis=2))
    return factors


@constant_table
def _noise(mode: int, side: int, terms: int) -> Array:
    return np.random.default_rng(mode).normal(scale=side**-0.5, size=(side, terms))


def _khatri_rao(factors: list[Array]) -> Array:
    product, *rest = factors
    for factor in rest:
        product = (product[:, :, None] * factor[:, None]).reshape(len(factor), -1, factor.shape[2])
    return product
