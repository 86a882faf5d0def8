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
    prefetch,
    products,
    registers,
    scalars,
    splat,
    step,
    store,
    transpose,
)

LARGEST_SIZE = 2**16
_HIGH = 12  # the sums that `turn` keeps in registers


def wide_transform(x, matrices):
    shape, wanted = x.shape[1:], [m.shape[1] for m in matrices]
    result, sides = np.empty((len(x), *wanted)), np.array([shape, wanted])
    joined = np.concatenate([m.swapaxes(1, 2).reshape(len(x), -1) for m in matrices], axis=1)
    largest = sides.max(0).tolist()
    room, work = unfolding_room(largest), math.prod(largest) * sum(largest)
    scratch = 2 * room + max(largest) * (max(largest) // LANES + 1)
    launch(_transform, [x, joined], [result], sides, room, scratch=scratch, work=work)
    return result


def wide_grams(x, joined):
    """Fill `joined` with each item's Gram matrices, the last mode's first."""
    shape, work = x.shape[1:], x[0].size * sum(x.shape[1:])
    shared = np.array(shape), in_order(unfolding_room(shape))
    launch(_grams, [x], [joined], *shared, scratch=gram_room(shape), work=work)


def unfolding_room(shape):
    """The lanes values of the largest unfolding, with its spare rows and columns."""
    return max((side + PAD) * (math.prod(shape) // side // LANES + _HIGH) for side in shape)


def gram_room(shape):
    """The lanes values that `wide_gram` needs as its `memory`."""
    return unfolding_room(shape) + (max(shape) + PAD) ** 2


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
def unfold(source, around, rows):
    """A (before, side, after) tensor as `side` rows, filled with zeros; returns their width."""
    before, side, after = around
    width = (before * after - 1) // LANES + 1
    for i in range(side):
        rows[(i + 1) * width - 1] = splat(0.0)
    if after == 1:
        transpose(source, side, before, side, scalars(rows), width * LANES)
        return width
    for b in range(before):
        for i in range(side):
            _copy(source + (b * side + i) * after, after, scalars(rows + i * width) + b * after)
    return width


@step
def wide_gram(x, around, out, stride, at, memory):
    """The Gram matrix of that unfolding, with its entries `stride` apart."""
    side, padded = around[1], around[1] + PAD
    sums, rows = memory, memory + padded * padded
    width = unfold(x, around, rows)
    products(rows, width, rows, at, width, sums, padded, side, side, width, 1)
    for i in range(side):
        for j in range(i, side):
            parts, total = scalars(sums + (i * padded + j)), 0.0
            for lane in range(LANES):
                total += parts[lane]
            out[(i * side + j) * stride] = out[(j * side + i) * stride] = total


@kernel
def _grams(tensors, grams, sides, counting, memory):
    size = tensors.shape[1]
    for item in range(len(grams)):
        x, out, after = address(tensors) + item * size, address(grams) + item * grams.shape[1], 1
        for side in sides[::-1]:
            around = size // (side * after), side, after
            wide_gram(x, around, out, 1, address(counting), pointer(memory))
            out, after = out + side * side, after * side


@step
def turn(x, old, rest, matrix, down, across, new, out, ahead, memory):
    """The (old, rest) numbers of `x`, transposed, times an (old, new) `matrix` with these strides.

    It reads and writes up to `_HIGH` rows past their ends. A row of `out` spills into the next,
    and is written before it. Meanwhile as many numbers as `x` has are fetched from `ahead`.
    """
    width, sums = (new - 1) // LANES + 1, registers()
    pace = _HIGH // width
    for i in range(old):
        memory[(i + 1) * width - 1] = splat(0.0)
        for c in range(new):
            scalars(memory + i * width)[c] = matrix[i * down + c * across]
    for first in range(0, rest, _HIGH):
        for column in range(width - 1, -1, -1):
            for r in range(_HIGH):
                sums[r] = splat(0.0)
            for i in range(old):
                entries, factor = x + (i * rest + first), memory[i * width + column]
                prefetch(ahead)
                ahead = ahead + pace
                for r in range(_HIGH):
                    sums[r] += entries[r] * factor
            for r in range(_HIGH):
                store(out + ((first + r) * new + column * LANES), sums[r])


@kernel
def _transform(tensors, matrices, results, sides, room, memory):
    """Each mode in turn is used in first place and then stands last, so nothing is transposed.

    The items after the present one serve as its spare rows, where they are enough.
    """
    order, spare = sides.shape[1], pointer(memory)
    for item in range(len(results)):
        size, later = tensors.shape[1], len(results) - 1 - item
        x, result = address(tensors) + item * size, address(results) + item * results.shape[1]
        matrix = address(matrices) + item * matrices.shape[1]
        if later * size < _HIGH:
            _copy(x, size, scalars(spare + room))
            x = scalars(spare + room)
        direct = later * results.shape[1] >= _HIGH * sides[1, order - 1] + LANES
        for mode in range(order):
            old, new = sides[0, mode], sides[1, mode]
            out = result if direct and mode == order - 1 else scalars(spare + mode % 2 * room)
            ahead = address(tensors) + (item + 1) * tensors.shape[1] if mode else result
            turn(x, old, size // old, matrix, new, 1, new, out, ahead, spare + 2 * room)
            x, size, matrix = out, size // old * new, matrix + old * new
        if not direct:
            _copy(x, size, result)
