"""CP factors in one canonical form, from tensors or from TensorLy's `CPTensor`."""

from typing import Any

import numpy as np
import tensorly as tl
from tensorly.cp_tensor import CPTensor
from tensorly.decomposition import parafac

from tenskern.algebra._hosvd import hosvd, hosvd_cost
from tenskern.algebra._singular import fix_signs
from tenskern.backend._call import EPS, Call, as_array
from tenskern.backend._collection import Collection
from tenskern.backend._ops import Array, ops, using_backend
from tenskern.backend._schedule import budget, even_slices, progress_bar
from tenskern.backend._values import check_finite, noise_floor, nonzero, peak

# Moves the start off the saddle points where the HOSVD of a structured tensor puts it.
_NUDGE = 0.01


def is_cp(x: Any) -> bool:
    """Whether `x` is a list of decompositions."""
    return isinstance(x, list | tuple) and len(x) > 0 and all(isinstance(i, CPTensor) for i in x)


def given_factors(call: Call, name: str, items: Any) -> list[Array]:
    """One (n, d_m, rank) array for each mode; the first carries the weights."""
    for i, item in enumerate(items):
        if (item.shape, item.rank) != (items[0].shape, items[0].rank):
            raise ValueError(
                f"{name}[{i}] has shape {item.shape} and rank {item.rank}, but {name}[0] has "
                f"{items[0].shape} and {items[0].rank}; decompose them at one shape and rank"
            )
    parts = zip(*([item.weights, *item.factors] for item in items), strict=True)
    weights, first, *rest = (call.load(as_array(name, list(part), call)) for part in parts)
    factors = [first * weights[:, None, :], *rest]
    for mode, factor in enumerate(factors):
        check_finite(f"the factors of {name} in mode {mode}", factor)
    return factors


def decomposed(
    call: Call, tensors: Collection, rank: int, max_iter: int, tol: float, progress: bool
) -> list[Array]:
    """As `given_factors`, by TensorLy's alternating least squares, started from the HOSVD."""
    shape = tensors.common_shape()
    if len(shape) == 2 and rank > min(shape):
        raise ValueError(f"rank must be at most {min(shape)} for {shape} matrices, got {rank}")
    ranks = tuple(min(rank, side) for side in shape)
    cost = hosvd_cost(shape, ranks)
    chunks = []
    with progress_bar(progress, len(tensors), "item") as advance:
        for part in even_slices(len(tensors), budget(call, cost).numbers // cost):
            x = tensors.stacked(part)
            scale = peak(x, len(shape))
            x = x / nonzero(scale)
            bases = hosvd(x, ranks, order=len(shape))[1]
            starts = [_start(basis, rank, mode, len(shape)) for mode, basis in enumerate(bases)]
            first, *rest = _solve(x, starts, max_iter, tol, advance)
            chunks.append([first * nonzero(scale).reshape(-1, 1, 1), *rest])
    return [tl.concatenate(list(mode), axis=0) for mode in zip(*chunks, strict=True)]


def balanced(call: Call, factors: list[Array]) -> list[Array]:
    """The same tensors, with each term's weight spread evenly and its signs fixed.

    In every mode but the last, a factor's largest entry is positive; the last takes the sign
    that is left. Terms at the level of rounding become zero, since the root would amplify them.
    """
    units, roots, order = [], [], len(factors)
    for factor in factors:
        scale = ops.max(tl.abs(ops.detach(factor)), 1)
        factor = factor / nonzero(scale)
        length = tl.sqrt(nonzero(ops.sum(factor * factor, 1)))
        units.append(factor / length)
        roots.append(scale ** (1 / order) * length ** (1 / order))
    size = tl.prod(tl.stack(roots, axis=0), axis=0)
    size = size * (size > noise_floor(call) ** (1 / order) * ops.max(ops.detach(size), 2))
    *leading, last = units
    fixed = [fix_signs(unit) for unit in leading]
    for before, after in zip(leading, fixed, strict=True):
        last = tl.where(ops.sum(before * after, 1) < 0, -last, last)
    return [unit * size for unit in (*fixed, last)]


def _start(basis: Array, rank: int, mode: int, order: int) -> Array:
    if order == 2:  # the SVD is the one CP of a matrix that does not depend on the start
        return basis
    count, side, known = basis.shape
    noise = np.random.default_rng(mode).normal(scale=side**-0.5, size=(side, rank))
    extra = ops.broadcast_to(ops.constant(noise[:, known:], basis), (count, side, rank - known))
    return tl.concatenate([basis + ops.constant(_NUDGE * noise[:, :known], basis), extra], axis=2)


def _solve(x: Array, starts: list[Array], max_iter: int, tol: float, advance: Any) -> list[Array]:
    """The factors of a chunk. `parafac` takes one tensor and reads its error back at every
    step, so it runs on the host unless autograd has to follow it.
    """
    if ops.name != "numpy" and not ops.tracks(x):
        host, *host_starts = map(ops.to_numpy, (x, *starts))
        with using_backend("numpy"):
            factors = _solve(host, host_starts, max_iter, tol, advance)
        return [ops.constant(factor, x) for factor in factors]
    rank, ridge = starts[0].shape[2], 64 * EPS[ops.dtype(x)]
    ones, results = ops.constant(np.ones(rank), x), []
    for tensor, *start in zip(x, *starts, strict=True):
        norm = tl.sqrt(nonzero(tl.sum(tensor * tensor)))
        if bool((tensor != 0).any()):
            options = {"n_iter_max": max_iter, "tol": tol, "l2_reg": ridge}
            first, *rest = parafac(tensor / norm, rank, init=(ones, start), **options).factors
            results.append([first * norm, *rest])
        else:
            results.append([0 * factor for factor in start])
        advance(1)
    return [tl.stack(list(mode), axis=0) for mode in zip(*results, strict=True)]
