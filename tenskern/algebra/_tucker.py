"""The Tucker decomposition, by higher-order orthogonal iteration on a whole chunk at once."""

import math
from dataclasses import replace

import tensorly as tl

from tenskern._arrays import Array, Rank, Shape, identity, ops
from tenskern._engine import EPS, Call, entry_point, formula, none_left, split_filled, validate
from tenskern._linalg import cholesky_qr, fix_signs, gram, inv_definite, singular_basis
from tenskern._simd import simd_route
from tenskern._utils import check_int, check_number
from tenskern.algebra._contractions import transform
from tenskern.algebra._hosvd import hosvd_cost, mode_factors
from tenskern.algebra._missing import map_observed, standardized, validate_mask
from tenskern.algebra._modes import unfolding
from tenskern.algebra._products import project
from tenskern.algebra._shares import ModeRanks

_SWEEPS, _MASKED_SWEEPS = 25, 100


@entry_point()
def tucker(
    x: Array,
    rank: Rank,
    *,
    order: int | None = None,
    mask: Array | None = None,
    max_iter: int | None = None,
    tol: float = 1e-4,
) -> tuple[Array, list[Array]]:
    r"""The Tucker decomposition: a small core and orthonormal factors, fitted by least squares.

    .. math:: \min \lVert \mathcal{M} * (\mathcal{X}
        - \mathcal{G} \times_0 A_0 \times_1 A_1 \cdots \times_{r-1} A_{r-1}) \rVert_F

    It starts from the `hosvd` and improves one factor at a time, so it needs no seed, and finds a
    local minimum. The core's slices along each mode are orthogonal and fall in norm, and each
    column of a factor has its largest entry positive.

    Parameters
    ----------
    x : (..., d_0, ..., d_r-1)
        The tensors.
    rank : int, float, or a sequence of them
        One rank for all modes, or one for each; None keeps a mode whole. A float below 1 is a
        share of the variance, as in `hosvd`.
    order : int, optional
        How many trailing axes make one tensor; by default all of them.
    mask : boolean array that broadcasts to `x`, optional
        :math:`\mathcal{M}`, True where an entry is observed. The other entries of `x` are ignored,
        and may be NaN. ``multi_mode_product(core, factors, order=order)`` estimates them.
    max_iter : int, optional
        The most sweeps over the modes: by default 25, or 100 with a mask. Under a transform, or on
        a GPU with value checks off, a call takes the time of all of them.
    tol : float
        A tensor stops once a sweep lowers its squared error by less than this fraction.

    Returns
    -------
    core : (..., rank_0, ..., rank_r-1)
    factors : list of (..., d_m, rank_m)

    See Also
    --------
    hosvd, cp

    Examples
    --------
    >>> from tenskern.algebra import multi_mode_product
    >>> x = np.einsum("i,j,k->ijk", [1.0, 2, 3], [1.0, 2, 3], [1.0, 2, 3])
    >>> x[0, 1, 2] = np.nan
    >>> core, factors = tucker(x, 1, mask=~np.isnan(x))
    >>> round(float(multi_mode_product(core, factors)[0, 1, 2]), 3)
    6.0
    """
    call, (x,) = validate(x=x, spectral=True)
    batch, shape = split_filled("x", x, order)
    ranks, mask = ModeRanks.checked(rank, shape), validate_mask(call, x, mask)
    default = _SWEEPS if mask is None else _MASKED_SWEEPS
    sweeps = default if max_iter is None else check_int("max_iter", max_iter)
    tol = check_number("tol", tol, least=0)

    def compute(chunk: Array, observed: Array | None) -> list[Array]:
        chunk, norm, scale = standardized(chunk, observed)
        if observed is not None and any(ranks.shares):
            chunk = _completed(call, chunk, observed, ranks, sweeps, tol)
        elif observed is not None:
            chunk = roughly_filled(call, chunk, observed, ranks.most, sweeps)
        start = ranks.needed(chunk, _start(call, chunk, ranks.most))
        core, *factors = orthogonal_iteration(chunk, observed, sweeps, tol, *start)
        core, *factors = _all_orthogonal(call, core, factors, padded=any(ranks.shares))
        return [core * norm * scale, *factors]

    shapes = [ranks.most, *zip(shape, ranks.most, strict=True)]
    cost = hosvd_cost(shape, ranks.most) + 3 * math.prod(shape)
    core, *factors = map_observed(call, compute, x, mask, batch, shapes, cost)
    return ranks.settled(core, factors)


def _start(call: Call, x: Array, ranks: Shape) -> list[Array]:
    """The HOSVD's factors, without the second pass that resolves singular values under 1e-8.

    The sweeps move them further than that pass would, and it takes a fifth of the time.
    """
    return mode_factors(replace(call, dtype="float32"), x, ranks, 0.0)


@simd_route()
def compiled_tucker_sweeps(
    x: Array, mask: Array | None, sweeps: int, tol: float, *start: Array
) -> Array:
    from tenskern.algebra._numba import _sweeps

    return _sweeps.orthogonal_iteration(x, mask, sweeps, tol, *start)


@formula(compiled_tucker_sweeps)
def orthogonal_iteration(
    x: Array, mask: Array | None, sweeps: int, tol: float, *start: Array
) -> tuple[Array, ...]:
    """The core and the factors of `standardized` tensors; columns of zeros in `start` stay so.

    Each tensor keeps the result of the sweep at which it settles. After each sweep its missing
    entries take the values of the model.
    """
    factors, axes = list(start), tuple(range(1, x.ndim))
    core = transform(x, factors, transpose=True)
    error: Array = 1 - ops.sum(ops.detach(core) ** 2, axes) if mask is None else math.inf
    moving = ops.sum(ops.detach(core) ** 2, axes) >= 0
    for _ in range(sweeps):
        reduced = x
        for mode in range(len(factors)):
            later = project(reduced, factors, range(mode + 1, len(factors)))
            improved = _improved(factors[mode], unfolding(later, mode))
            factors[mode] = tl.where(moving.reshape(-1, 1, 1), improved, factors[mode])
            reduced = project(reduced, factors, [mode])
        core, previous = tl.where(moving, reduced, core), error
        if mask is None:
            error = 1 - ops.sum(ops.detach(core) ** 2, axes)
        else:
            model = transform(core, factors)
            residual = mask * (x - model)
            x, error = model + residual, ops.sum(ops.detach(residual) ** 2, axes)
        moving = moving & (previous - error > tol * error + 16 * EPS[ops.dtype(x)])
        if none_left(moving):
            break
    return core, *factors


def _improved(basis: Array, matrix: Array) -> Array:
    """One step of subspace iteration from `basis` towards the leading vectors of `matrix`.

    The step is added at right angles to the basis, so the columns stay independent even where
    the matrix has a lower rank. If it has fewer columns than the basis, some directions are pulled
    by rounding alone, and a larger ridge keeps them still.
    """
    rows = basis.swapaxes(1, 2) @ matrix
    products, pulled = gram(rows), rows @ matrix.swapaxes(1, 2)
    power = 0.5 if matrix.shape[2] < basis.shape[2] else 0.75
    ridge = EPS[ops.dtype(basis)] ** power * identity(basis, basis.shape[2])
    step = inv_definite(products + ridge) @ (pulled - products @ basis.swapaxes(1, 2))
    return cholesky_qr(basis.swapaxes(1, 2) + step, passes=1).swapaxes(1, 2)


def _all_orthogonal(call: Call, core: Array, factors: list[Array], *, padded: bool) -> list[Array]:
    """The same model, turned to the HOSVD of its core and with its signs fixed."""
    if padded:  # a small multiple of A'A keeps the columns in use ahead of those of zeros
        turns = []
        for mode, factor in enumerate(factors):
            used = gram(ops.detach(factor).swapaxes(1, 2)) > 0.5
            marks = identity(factor, factor.shape[2]) * used
            matrix = tl.concatenate([unfolding(core, mode), call.eps**0.25 * marks], axis=2)
            turns.append(marks @ singular_basis(call, matrix, factor.shape[2])[0] @ marks)
    else:
        turns = mode_factors(call, core, tuple(core.shape[1:]), 0.0)
    turned = [fix_signs(factor @ turn) for factor, turn in zip(factors, turns, strict=True)]
    turns = [new.swapaxes(1, 2) @ old for new, old in zip(turned, factors, strict=True)]
    return [transform(core, turns), *turned]


def roughly_filled(call: Call, x: Array, mask: Array, ranks: Shape, sweeps: int) -> Array:
    """`x` with its missing entries filled by models whose ranks double while below `ranks`.

    A model that starts at its full rank spends columns on the pattern of the gaps, and stays there.
    """
    for doublings in range((max(ranks) - 1).bit_length()):
        start = _start(call, x, tuple(min(rank, 2**doublings) for rank in ranks))
        core, *factors = orthogonal_iteration(x, mask, -(-sweeps // 10), 0.0, *start)
        x = tl.where(mask == 0, transform(core, factors), x)
    return x


def _completed(
    call: Call, x: Array, mask: Array, ranks: ModeRanks, sweeps: int, tol: float
) -> Array:
    """`x` with its missing entries filled by models that grow until they meet the shares.

    A constant in the gaps acts as noise, which would inflate the ranks that the shares ask for.
    """
    growing = ops.sum(mask, tuple(range(1, x.ndim))) >= 0
    widest = max(most for most, share in zip(ranks.most, ranks.shares, strict=True) if share)
    for limit in range(1, widest):
        start = ranks.needed(x, _start(call, x, ranks.most))
        beyond: Array = 0.0
        for mode in (mode for mode, share in enumerate(ranks.shares) if share):
            beyond = beyond + ops.sum(start[mode][:, :, limit - 1 :] ** 2, (1, 2))
            start[mode] = start[mode][:, :, :limit]
        growing = growing & (beyond > 0).reshape(growing.shape)
        if none_left(growing):
            break
        core, *factors = orthogonal_iteration(x, mask, -(-sweeps // 4), tol, *start)
        x = tl.where(growing & (mask == 0), transform(core, factors), x)
    return x
