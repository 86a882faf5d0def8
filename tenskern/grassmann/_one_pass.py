"""Mode subspaces from one pass over each tensor, with gradients that cost thin products only.

If one mode is longer than all the others together, the Gram matrix of its unfolding's columns
holds every other mode's as a partial trace, so a single product serves all modes. The spectra
are found in the call's working dtype, and the gradients in that of the chunk, which may be
narrower. Everything here works on chunks.
"""

import math
from functools import partial
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, Shape, identity, ops
from tenskern._engine import Call, Policy, rank_floor, route, with_backward
from tenskern._linalg import (
    bounded,
    cholesky_qr,
    eigh,
    find_ties,
    fix_signs,
    inverse_gaps,
    max_abs,
    one_pass_suffices,
    safe_divisor,
    settle_ties,
    unit_scaled,
    well_conditioned,
)
from tenskern._plans import contract_chunk
from tenskern._simd import runs_compiled
from tenskern.algebra._internal import is_compact, mode_grams, unfolding, unscaled_grams
from tenskern.grassmann._leading import leading


def _suits(policy: Policy, call: Call, x: Array, ranks: dict[int, int], zero: bool) -> bool:
    """Whether every mode is wanted, and the route's columns of zeros can do no harm.

    A column that the data does not determine comes out as zeros. The caller must either want that,
    or be about to refuse such data.
    """
    every = list(ranks) == list(range(x.ndim - 1))
    return (
        every
        and (zero or policy.checks)
        and (one_pass_suffices(call) or (policy.may_wait and (policy.tracked or not zero)))
    )


@route(_suits)
def one_pass(call: Call, x: Array, by_mode: dict[int, int], zero: bool) -> list[Array]:
    """Every mode's basis, from one eigendecomposition of its Gram matrix.

    Squaring blurs singular values far below the largest. The route declines those, unless the
    input's own rounding blurs them more.
    """
    # The order of the modes means nothing, so take them as they lie in memory.
    modes = sorted(by_mode, key=lambda mode: -abs(ops.strides(x)[1 + mode]))
    found = _one_pass(
        call, tl.transpose(x, [0, *(1 + m for m in modes)]), [by_mode[m] for m in modes]
    )
    if found is NotImplemented:
        return found
    return [found[2 * modes.index(mode) + i] for mode in by_mode for i in range(2)]


def _one_pass(call: Call, x: Array, ranks: list[int]) -> list[Array]:
    grams: Any = None
    if is_compact(x) and ops.dtype(x) == "float64" and runs_compiled(ops.detach(x)):
        grams = unscaled_grams(ops.detach(x))
    if grams is None:
        top = safe_divisor(max_abs(x, len(ranks)))
        if call.gpu or not bool(((top > 2**-10) & (top < 2**20)).all()):
            x = x / (top / (2 * ops.xp.frexp(top)[0]))  # a power of two, which rounds nothing
    shape, size = tuple(x.shape[1:]), math.prod(x.shape[1:])
    tall = next((mode for mode, side in enumerate(shape) if side * side > size), None)
    if tall is None:
        wide = ops.astype(ops.detach(x), call.work)
        grams = grams or mode_grams(wide)
    else:
        matrix = unfolding(x, tall)
        wide = ops.astype(ops.detach(matrix), call.work)
        joint, rest = contract_chunk("ntp,ntq->npq", wide, wide), shape[:tall] + shape[tall + 1 :]
        grams = [_partial_trace(joint, rest, mode) for mode in range(len(rest))]
        grams.insert(tall, joint)
    spectra = [eigh(each) for each in grams]
    if not one_pass_suffices(call) and not all(
        well_conditioned(squares, min(rank, squares.shape[1]))
        for (squares, _), rank in zip(spectra, ranks, strict=True)
    ):
        return NotImplemented

    results = []
    for mode, ((squares, vectors), rank) in enumerate(zip(spectra, ranks, strict=True)):
        squares = tl.clip(squares, 0.0)
        floor = rank_floor(call, max(shape[mode], size // shape[mode]))
        kept = squares[:, None, :rank] > floor**2 * squares[:, None, :1]
        ties = find_ties(squares, rough=one_pass_suffices(call), least=floor)
        vectors = settle_ties(vectors, ties, rank, wide if mode == tall else None)
        kept_vectors = vectors[:, :, :rank] * kept
        if mode == tall:
            basis = fix_signs(unsigned := _images(wide, kept_vectors))
            kept_vectors = kept_vectors * tl.sum(basis * unsigned, axis=1)[:, None, :]
            saved = (matrix, basis, kept_vectors, vectors, squares)
            plain = partial(_by_formula, call, 0, basis.shape[2])
            basis = with_backward(
                basis, [matrix], partial(_tall_backward, eps=call.eps), plain, *saved
            )
            if rank > basis.shape[2]:
                basis = basis @ identity(basis, rank)[: basis.shape[2]]
        else:
            basis, backward = (
                fix_signs(kept_vectors),
                partial(_wide_backward, mode=mode, eps=call.eps),
            )
            plain = partial(_by_formula, call, mode, rank)
            basis = with_backward(basis, [x], backward, plain, x, basis, vectors, squares)
        results += [basis, rank - tl.sum(ops.astype(kept, call.work), axis=(1, 2))]
    return results


def _by_formula(call: Call, mode: int, rank: int, x: Array) -> Array:
    matrix = unfolding(unit_scaled(call.load(x), x.ndim - 1)[0], mode)
    return leading(call, matrix, rank, zero=True)[0]


def _around(shape: Shape, mode: int) -> Shape:
    """`shape` with the modes before `mode` merged, and those after it."""
    return math.prod(shape[:mode]), shape[mode], math.prod(shape[mode + 1 :])


def _partial_trace(joint: Array, shape: Shape, mode: int) -> Array:
    """One mode's Gram matrix, from that of all the modes of `shape` together."""
    blocks = joint.reshape(len(joint), *_around(shape, mode), *_around(shape, mode))
    return contract_chunk("naibajb->nij", blocks)


def _images(matrix: Array, right: Array) -> Array:
    """The left singular vectors that go with `right`; a zero column stays zero."""
    return cholesky_qr(right.swapaxes(1, 2) @ matrix.swapaxes(1, 2), passes=1).swapaxes(1, 2)


def _inverse_gaps(squares: Array, rank: int, eps: float) -> Array:
    """``1 / (l_i - l_j)`` at [j, i] for i < rank, damped near ties as in `track_axes`."""
    factors, top = inverse_gaps(squares, rank, eps**0.5, rank=rank)
    return factors / top


def _wide_backward(
    gradient: Array, x: Array, basis: Array, vectors: Array, squares: Array, mode: int, eps: float
) -> list[Array]:
    turn = (vectors.swapaxes(1, 2) @ gradient) * _inverse_gaps(squares, basis.shape[2], eps)
    change = vectors @ bounded(turn) @ basis.swapaxes(1, 2)
    change = bounded(ops.astype(change + change.swapaxes(1, 2), ops.dtype(x)))
    before, side, after = _around(tuple(x.shape[1:]), mode)
    if after == 1:
        return [(x.reshape(len(x), before, side) @ change).reshape(x.shape)]
    return [(change[:, None] @ x.reshape(len(x), before, side, after)).reshape(x.shape)]


def _tall_backward(
    gradient: Array, x: Array, left: Array, right: Array, vectors: Array, squares: Array, eps: float
) -> list[Array]:
    """With ``x V = U S`` for the leading vectors, the gradient is ``A V' + U B'``, of rank 2p."""
    rank, work = left.shape[2], ops.dtype(left)
    factors, values = _inverse_gaps(squares, rank, eps), tl.sqrt(squares[:, None, :rank])
    gradient = gradient * (ops.sum(right * right, 1) > 0)
    within = left.swapaxes(1, 2) @ gradient
    across, turn, tail = gradient - left @ within, within * factors[:, :rank], vectors[:, :, rank:]

    def narrow(y: Array) -> Array:
        return bounded(ops.astype(y, ops.dtype(x)))

    pulled = ops.astype(narrow(across).swapaxes(1, 2) @ x, work).swapaxes(1, 2)
    b = narrow(tail @ ((tail.swapaxes(1, 2) @ pulled) * factors[:, rank:]))
    a = (across + ops.astype(x @ b, work)) / safe_divisor(values)
    a = a + left @ ((turn + turn.swapaxes(1, 2)) * values)
    outer = tl.concatenate([narrow(a), narrow(left)], axis=2)
    inner = tl.concatenate([narrow(right), b], axis=2)
    if ops.strides(x)[1] < ops.strides(x)[2]:  # the gradient lies in memory as x does
        return [(inner @ outer.swapaxes(1, 2)).swapaxes(1, 2)]
    return [outer @ inner.swapaxes(1, 2)]
