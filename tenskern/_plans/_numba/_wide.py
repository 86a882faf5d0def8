# mypy: ignore-errors
"""Mode products and Gram matrices of tensors too large for lanes of them to stay in the cache.

They take one tensor at a time, and the lanes run along the rows of its unfolding. BLAS spends
most of its time on packing such thin matrices.
"""

import math

import numpy as np

from tenskern._simd._internal import (
    LANES,
    PAD,
    address,
    in_order,
    kernel,
    launch,
    pointer,
    products,
    scalars,
    splat,
    step,
)

LARGEST_SIZE = 2**16


def wide_transform(x, joined, wanted):
    """`joined` holds each item's (new, old) matrices, the last mode's first."""
    shape, result = x.shape[1:], np.empty((len(x), *wanted))
    largest = [max(sides) for sides in zip(shape, wanted, strict=True)]
    room, work = _room(largest), math.prod(largest) * sum(largest)
    sides = np.array([shape, wanted])
    launch(_transform, [x, joined], [result], sides, room, scratch=2 * room, work=work)
    return result


def wide_grams(x, joined):
    """Fill `joined` with each item's Gram matrices, the last mode's first."""
    shape, room = x.shape[1:], _room(x.shape[1:])
    scratch, work = room + (max(shape) + PAD) ** 2, x[0].size * sum(shape)
    launch(_grams, [x], [joined], np.array(shape), room, in_order(room), scratch=scratch, work=work)


def _room(shape):
    """The lanes values of the largest unfolding, with its spare rows and columns."""
    return max((side + PAD) * (math.prod(shape) // side // LANES + PAD + 1) for side in shape)


@step
def _unfold(source, before, side, after, rows, width):
    """A (before, side, after) tensor as `side` rows of `width` lanes values, filled with zeros."""
    for i in range(side):
        rows[(i + 1) * width - 1] = splat(0.0)
        row = scalars(rows + i * width)
        if after == 1:
            for b in range(before):
                row[b] = source[b * side + i]
        else:
            for b in range(before):
                run, target = source + (b * side + i) * after, row + b * after
                for a in range(after):
                    target[a] = run[a]


@kernel
def _grams(tensors, grams, sides, room, counting, memory):
    size, rows = tensors.shape[1], pointer(memory)
    sums = rows + room
    for item in range(len(grams)):
        out, after = address(grams) + item * grams.shape[1], 1
        for side in sides[::-1]:
            width, stride = (size // side - 1) // LANES + 1, side + PAD
            _unfold(
                address(tensors) + item * size, size // (side * after), side, after, rows, width
            )
            products(
                rows, width, rows, address(counting), width, sums, stride, side, side, width, 1
            )
            for i in range(side):
                for j in range(i, side):
                    parts, total = scalars(sums + (i * stride + j)), 0.0
                    for lane in range(LANES):
                        total += parts[lane]
                    out[i * side + j] = out[j * side + i] = total
            out, after = out + side * side, after * side


@step
def _combine(matrix, new, old, rows, width, out, stride):
    """``out = matrix @ rows``, in blocks of 4 x 3 that may spill into spare rows and columns."""
    for r in range(0, new, 4):
        m0, m1 = matrix + r * old, matrix + min(r + 1, new - 1) * old
        m2, m3 = matrix + min(r + 2, new - 1) * old, matrix + min(r + 3, new - 1) * old
        for c in range(0, width, 3):
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = s30 = s31 = s32 = splat(0.0)
            for i in range(old):
                b = rows + (i * width + c)
                b0, b1, b2 = b[0], b[1], b[2]
                x = splat(m0[i])
                s00, s01, s02 = s00 + x * b0, s01 + x * b1, s02 + x * b2
                x = splat(m1[i])
                s10, s11, s12 = s10 + x * b0, s11 + x * b1, s12 + x * b2
                x = splat(m2[i])
                s20, s21, s22 = s20 + x * b0, s21 + x * b1, s22 + x * b2
                x = splat(m3[i])
                s30, s31, s32 = s30 + x * b0, s31 + x * b1, s32 + x * b2
            row = out + (r * stride + c)
            row[0], row[1], row[2] = s00, s01, s02
            row = row + stride
            row[0], row[1], row[2] = s10, s11, s12
            row = row + stride
            row[0], row[1], row[2] = s20, s21, s22
            row = row + stride
            row[0], row[1], row[2] = s30, s31, s32


@kernel
def _transform(tensors, matrices, results, sides, room, memory):
    """Each mode in turn is used in first place and then moved to the back."""
    rows, order = pointer(memory), sides.shape[1]
    out = rows + room
    for item in range(len(results)):
        rest, matrix = (
            tensors.shape[1] // sides[0, 0],
            address(matrices) + (item + 1) * matrices.shape[1],
        )
        width = (rest - 1) // LANES + 1
        _unfold(address(tensors) + item * tensors.shape[1], 1, sides[0, 0], rest, rows, width)
        for mode in range(order):
            old, new, stride = sides[0, mode], sides[1, mode], (width + 2) * LANES
            matrix = matrix + (-new * old)
            _combine(matrix, new, old, rows, width, out, width + 2)
            following = sides[0, mode + 1] if mode + 1 < order else 1
            inner = rest // following
            rest = inner * new
            width = (rest - 1) // LANES + 1
            for i in range(following):
                target = address(results) + item * results.shape[1]
                if mode + 1 < order:
                    rows[(i + 1) * width - 1] = splat(0.0)
                    target = scalars(rows + i * width)
                for t in range(inner):
                    source, run = scalars(out) + (i * inner + t), target + t * new
                    for r in range(new):
                        run[r] = source[r * stride]
