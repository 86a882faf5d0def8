# mypy: ignore-errors
"""The sweeps of the Tucker and CP decompositions, with one small tensor in each lane.

Factors lie transposed and end to end: `rank` rows of a mode's length, for each mode in turn.
A lane whose tensor has settled keeps its factors, so no result depends on its neighbours.
"""

import math

import numpy as np

from tenskern._simd import LARGEST_RANK
from tenskern._simd._internal import (
    LANES,
    any_lane,
    deinterleave,
    interleave,
    kernel,
    launch,
    maximum,
    pointer,
    splat,
    sqrt,
    step,
    where,
)

_EPS = 2.0**-52
# Beyond this many numbers an item, lanes outgrow the cache and BLAS wins.
_LARGEST = 2**15


def orthogonal_iteration(x, mask, sweeps, tol, *start):
    size, ranks = math.prod(x.shape[1:]), [factor.shape[2] for factor in start]
    if size > _LARGEST or max(ranks) > LARGEST_RANK:
        return NotImplemented
    core = np.empty((len(x), *ranks))
    return core, *_run(_tucker, x, mask, sweeps, tol, start, [core], 7 * size)


def alternating_least_squares(x, mask, sweeps, tol, *start):
    size, rank = math.prod(x.shape[1:]), start[0].shape[2]
    longest = rank * size // min(x.shape[1:])
    if max(size, longest) > _LARGEST or rank > LARGEST_RANK:
        return NotImplemented
    return _run(_cp, x, mask, sweeps, tol, start, [], 3 * size + longest)


def _run(routine, x, mask, sweeps, tol, start, outputs, room):
    """The factors that `routine` finds. It takes `room` for its tensors, beside its matrices."""
    sides, ranks = np.array([factor.shape[1:] for factor in start]).T.copy()
    offsets = np.cumsum([0, *(sides * ranks)])
    joined = np.concatenate([f.swapaxes(1, 2).reshape(len(x), -1) for f in start], axis=1)
    found, observed = np.empty(joined.shape), np.empty((len(x), 0)) if mask is None else mask
    scratch = room + offsets[-1] + 2 * max(sides * ranks) + (len(sides) + 1) * max(ranks) ** 2
    work = 4 * x[0].size * sum(ranks) * min(sweeps, 10)
    shared = sides, ranks, offsets, sweeps, tol
    launch(routine, [x, observed, joined], [found, *outputs], *shared, scratch=scratch, work=work)
    pieces = zip(np.split(found, offsets[1:-1], axis=1), ranks, strict=True)
    return tuple(rows.reshape(len(x), rank, -1).swapaxes(1, 2) for rows, rank in pieces)


@kernel
def _tucker(tensors, masks, starts, found, cores, sides, ranks, offsets, sweeps, tol, memory):
    size, order, masked = tensors.shape[1], len(sides), masks.shape[1] > 0
    x = pointer(memory)
    mask, core, first_pair, second_pair = x + size, x + 2 * size, x + 3 * size, x + 5 * size
    factors = x + 7 * size
    spare, shape, later_shape = factors + offsets[order], sides.copy(), sides.copy()
    for first in range(0, len(tensors), LANES):
        interleave(tensors, first, x)
        interleave(masks, first, mask)
        interleave(starts, first, factors)
        moving, error = splat(0.0) == 0.0, splat(np.inf)
        for sweep in range(sweeps + 1):  # the first only finds the core of the start
            reduced = x
            for mode in range(order):
                shape[mode] = sides[mode]
            for mode in range(order):
                rows, side, rank = factors + offsets[mode], sides[mode], ranks[mode]
                if sweep:
                    later, turn = reduced, 0
                    for other in range(order):
                        later_shape[other] = shape[other]
                    for other in range(mode + 1, order):
                        out, matrix = second_pair + turn * size, factors + offsets[other]
                        _along(
                            later, later_shape, other, matrix, ranks[other], sides[other], 1, out
                        )
                        later, turn = out, 1 - turn
                    unfolded, inner = second_pair + turn * size, second_pair + (1 - turn) * size
                    rest = _unfold(later, later_shape, mode, unfolded)
                    _improve(rows, rank, side, unfolded, rest, inner, spare, moving)
                out = first_pair + mode % 2 * size
                _along(reduced, shape, mode, rows, rank, side, 1, out)
                reduced = out
            previous, error = error, splat(1.0)
            for i in range(cores.shape[1]):
                core[i] = where(moving, reduced[i], core[i])
                error -= core[i] * core[i]
            if masked and sweep:
                model = core
                for mode in range(order):
                    out, rows = first_pair + mode % 2 * size, factors + offsets[mode]
                    _along(model, shape, mode, rows, sides[mode], 1, sides[mode], out)
                    model = out
                error = _refill(x, mask, model, size)
            elif masked:
                error = previous
            if sweep:
                moving &= previous - error > tol * error + 16 * _EPS
            if not any_lane(moving):
                break
        deinterleave(factors, found, first)
        deinterleave(core, cores, first)


@step
def _improve(rows, rank, side, matrix, rest, inner, spare, moving):
    """One step of subspace iteration, at right angles to the orthonormal `rows`."""
    pulled, held, square = spare, spare + rank * side, spare + 2 * rank * side
    _multiply(rows, side, 1, matrix, 1, rest, inner, rest, 1, rank, rest, side)
    _multiply(inner, rest, 1, inner, rest, 1, square, rank, 1, rank, rank, rest)
    _multiply(inner, rest, 1, matrix, rest, 1, pulled, side, 1, rank, side, rest)
    _multiply(square, rank, 1, rows, 1, side, held, side, 1, rank, side, rank)
    for i in range(rank * side):
        pulled[i] -= held[i]
    _solve(square, rank, splat(_EPS ** (0.5 if rest < rank else 0.75)), pulled, side)
    for i in range(rank * side):
        pulled[i] += rows[i]
    _multiply(pulled, side, 1, pulled, side, 1, square, rank, 1, rank, rank, side)
    _eliminate(square, rank, splat(0.0), pulled, side)
    for i in range(rank * side):
        rows[i] = where(moving, pulled[i], rows[i])


@kernel
def _cp(tensors, masks, starts, found, sides, ranks, offsets, sweeps, tol, memory):
    size, order, masked = tensors.shape[1], len(sides), masks.shape[1] > 0
    rank, shortest, longest = ranks[0], sides[0], sides[0]
    for side in sides:
        shortest, longest = min(shortest, side), max(longest, side)
    x = pointer(memory)
    mask, unfolded, factors = x + size, x + 2 * size, x + 3 * size
    target = factors + offsets[order]
    solved, square = target + rank * longest, target + 2 * rank * longest
    grams = square + rank * rank
    product = grams + order * rank * rank
    for first in range(0, len(tensors), LANES):
        interleave(tensors, first, x)
        interleave(masks, first, mask)
        interleave(starts, first, factors)
        for mode in range(order):
            rows, side, out = factors + offsets[mode], sides[mode], grams + mode * rank * rank
            _multiply(rows, side, 1, rows, side, 1, out, rank, 1, rank, rank, side)
        moving, error = splat(0.0) == 0.0, splat(np.inf)
        rows, side, rest = factors, sides[0], size
        for _ in range(sweeps):
            for mode in range(order):
                rows, side, out = factors + offsets[mode], sides[mode], grams + mode * rank * rank
                rest = _unfold(x, sides, mode, unfolded)
                _khatri_rao(factors, offsets, sides, rank, mode, product, rest)
                _multiply(product, rest, 1, unfolded, rest, 1, target, side, 1, rank, side, rest)
                largest = _entrywise_product(grams, order, mode, rank * rank, square)
                for i in range(rank * side):
                    solved[i] = target[i]
                _solve(square, rank, 64 * _EPS * maximum(largest, 1.0), solved, side)
                for i in range(rank * side):
                    rows[i] = where(moving, solved[i], rows[i])
                _multiply(rows, side, 1, rows, side, 1, out, rank, 1, rank, rank, side)
            residual = splat(1.0)
            if masked:
                _multiply(product, 1, rest, rows, 1, side, unfolded, side, 1, rest, side, rank)
                residual = _refill(x, mask, unfolded, size)
            else:
                _entrywise_product(grams, order, order, rank * rank, square)
                for i in range(rank * rank):
                    residual += square[i]
                for i in range(rank * side):
                    residual -= 2 * target[i] * rows[i]
            previous, error = error, sqrt(abs(residual))
            moving &= abs(error - previous) >= tol
            if not any_lane(moving):
                break
        deinterleave(factors, found, first)


@step
def _khatri_rao(factors, offsets, sides, rank, skipped, out, rest):
    """For each term, the outer product of its vectors in all modes but one, as a row."""
    for term in range(rank):
        row, length = out + term * rest, 1
        row[0] = splat(1.0)
        for mode in range(len(sides)):
            if mode != skipped:
                side = sides[mode]
                vector = factors + (offsets[mode] + term * side)
                for i in range(length - 1, -1, -1):  # backwards, so that it can grow in place
                    own = row[i]
                    for j in range(side):
                        row[i * side + j] = own * vector[j]
                length *= side


@step
def _entrywise_product(grams, order, skipped, size, out):
    """That of all Gram matrices but one. Returns its largest magnitude."""
    largest = splat(0.0)
    for i in range(size):
        entry = splat(1.0)
        for mode in range(order):
            if mode != skipped:
                entry *= grams[mode * size + i]
        out[i], largest = entry, maximum(abs(entry), largest)
    return largest


@step
def _refill(x, mask, model, size):
    """Give the missing entries the model's values. Returns the squared error of the others."""
    error = splat(0.0)
    for i in range(size):
        x[i] = where(mask[i] > 0.0, x[i], model[i])
        error += (x[i] - model[i]) * (x[i] - model[i])
    return error


@step
def _around(shape, mode):
    """The products of the lengths before `mode` and after it."""
    before = after = 1
    for other in range(len(shape)):
        before *= shape[other] if other < mode else 1
        after *= shape[other] if other > mode else 1
    return before, after


@step
def _unfold(x, shape, mode, out):
    """Returns the length of the unfolding's rows."""
    (before, after), side = _around(shape, mode), shape[mode]
    for i in range(side):
        for b in range(before):
            source, row = x + (b * side + i) * after, out + (i * before + b) * after
            for a in range(after):
                row[a] = source[a]
    return before * after


@step
def _along(x, shape, mode, matrix, count, row_step, column_step, out):
    """The mode product with a matrix of `count` rows. It updates `shape`."""
    (before, after), side = _around(shape, mode), shape[mode]
    if after >= before:
        for b in range(before):
            source, into = x + b * side * after, out + b * count * after
            _multiply(
                matrix, row_step, column_step, source, 1, after, into, after, 1, count, after, side
            )
    else:
        for a in range(after):
            source, into, apart = x + a, out + a, side * after
            _multiply(
                matrix,
                row_step,
                column_step,
                source,
                apart,
                after,
                into,
                after,
                count * after,
                count,
                before,
                side,
            )
    shape[mode] = count


@step
def _multiply(a, a_row, a_step, b, b_row, b_step, out, out_row, out_step, rows, columns, depth):
    """``out = a b'``, for matrices that each come with the steps between rows and within one.

    Blocks of 3 x 3 sums stay in registers. At an edge they repeat the last row or column.
    """
    for r0 in range(0, rows, 3):
        r1, r2 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1)
        a0, a1, a2 = a + r0 * a_row, a + r1 * a_row, a + r2 * a_row
        for c0 in range(0, columns, 3):
            c1, c2 = min(c0 + 1, columns - 1), min(c0 + 2, columns - 1)
            b0, b1, b2 = b + c0 * b_row, b + c1 * b_row, b + c2 * b_row
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = splat(0.0)
            for i in range(depth):
                y0, y1, y2 = b0[i * b_step], b1[i * b_step], b2[i * b_step]
                x = a0[i * a_step]
                s00, s01, s02 = s00 + x * y0, s01 + x * y1, s02 + x * y2
                x = a1[i * a_step]
                s10, s11, s12 = s10 + x * y0, s11 + x * y1, s12 + x * y2
                x = a2[i * a_step]
                s20, s21, s22 = s20 + x * y0, s21 + x * y1, s22 + x * y2
            o0, o1, o2 = out + c0 * out_step, out + c1 * out_step, out + c2 * out_step
            o0[r0 * out_row], o1[r0 * out_row], o2[r0 * out_row] = s00, s01, s02
            o0[r1 * out_row], o1[r1 * out_row], o2[r1 * out_row] = s10, s11, s12
            o0[r2 * out_row], o1[r2 * out_row], o2[r2 * out_row] = s20, s21, s22


@step
def _eliminate(square, rank, ridge, rows, side):
    """``rows = L^-1 rows``, where ``L L' = square + ridge I`` and a pivot of 0 counts as 1.

    L takes the place of the lower triangle, with the inverses of its diagonal.
    """
    for i in range(rank):
        own, row = square + i * rank, rows + i * side
        for j in range(i + 1):
            entry = own[j]
            for k in range(j):
                entry -= own[k] * square[j * rank + k]
            if j < i:
                own[j] = entry * square[j * rank + j]
                for k in range(side):
                    row[k] -= own[j] * rows[j * side + k]
            else:
                own[i] = 1 / sqrt(where(entry + ridge > 0.0, entry + ridge, 1.0))
        for k in range(side):
            row[k] *= own[i]


@step
def _solve(square, rank, ridge, rows, side):
    """``rows = (square + ridge I)^-1 rows``."""
    _eliminate(square, rank, ridge, rows, side)
    for i in range(rank - 1, -1, -1):
        row = rows + i * side
        for j in range(i + 1, rank):
            share = square[j * rank + i]
            for k in range(side):
                row[k] -= share * rows[j * side + k]
        for k in range(side):
            row[k] *= square[i * rank + i]
