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
    load,
    pointer,
    products,
    registers,
    scalars,
    splat,
    step,
    store,
    transpose,
)

LARGEST_SIZE = 2**16
_HIGH = 12  # the sums that `_turn` keeps in registers


def wide_transform(x, joined, wanted):
    """`joined` holds each item's (new, old) matrices, the last mode's first."""
    shape, result = x.shape[1:], np.empty((len(x), *wanted))
    largest = [max(sides) for sides in zip(shape, wanted, strict=True)]
    size, longest, sides = math.prod(largest), max(largest), np.array([shape, wanted])
    room = (size + _HIGH * longest) // LANES + 2
    scratch, work = 2 * room + longest * (longest // LANES + 1), size * sum(largest)
    launch(_transform, [x, joined], [result], sides, room, scratch=scratch, work=work)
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
def _copy(source, count, target):
    if count < LANES:
        for i in range(count):
            target[i] = source[i]
        return
    for i in range(0, count - LANES, LANES):
        store(target + i, load(source + i))
    store(target + (count - LANES), load(source + (count - LANES)))


@step
def _unfold(source, before, side, after, rows, width):
    """A (before, side, after) tensor as `side` rows of `width` lanes values, filled with zeros."""
    for i in range(side):
        rows[(i + 1) * width - 1] = splat(0.0)
    if after == 1:
        transpose(source, side, before, side, scalars(rows), width * LANES)
        return
    for i in range(side):
        for b in range(before):
            _copy(source + (b * side + i) * after, after, scalars(rows + i * width) + b * after)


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
def _turn(x, old, rest, matrix, new, out):
    """The (old, rest) numbers of `x`, transposed, times an (old, new) matrix of padded rows.

    A row of `out` spills into the next, and is written before it. Both arrays need spare rows.
    """
    width, sums = (new - 1) // LANES + 1, registers()
    for first in range(0, rest, _HIGH):
        for column in range(width - 1, -1, -1):
            for r in range(_HIGH):
                sums[r] = splat(0.0)
            for i in range(old):
                entries, factor = x + (i * rest + first), matrix[i * width + column]
                for r in range(_HIGH):
                    sums[r] += entries[r] * factor
            for r in range(_HIGH):
                store(out + ((first + r) * new + column * LANES), sums[r])


@kernel
def _transform(tensors, matrices, results, sides, room, memory):
    """Each mode in turn is used in first place and then stands last, so nothing is transposed."""
    turned = pointer(memory) + 2 * room
    for item in range(len(results)):
        x, y, size = scalars(pointer(memory)), scalars(pointer(memory) + room), tensors.shape[1]
        _copy(address(tensors) + item * size, size, x)
        matrix = address(matrices) + (item + 1) * matrices.shape[1]
        for mode in range(sides.shape[1]):
            old, new = sides[0, mode], sides[1, mode]
            matrix, rest = matrix + (-new * old), size // old
            transpose(matrix, old, new, old, scalars(turned), ((new - 1) // LANES + 1) * LANES)
            _turn(x, old, rest, turned, new, y)
            x, y, size = y, x, rest * new
        _copy(x, size, address(results) + item * size)
