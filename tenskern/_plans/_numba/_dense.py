# mypy: ignore-errors
"""Mode products and Gram matrices of tensors so small that a call of BLAS costs more than they do.

Each mode in turn is used in last place and then moved to the front.
"""

import math

import numpy as np

from tenskern._plans._numba._wide import LARGEST_SIZE, wide_grams, wide_transform
from tenskern._simd import LARGEST_SIDE
from tenskern._simd._internal import (
    LANES,
    PAD,
    address,
    deinterleave,
    in_order,
    interleave,
    kernel,
    launch,
    mirror,
    pointer,
    products,
    transpose_lanes,
)

_LARGEST_IN_LANES = 4096


def _suits(shape):
    return len(shape) > 2 and 0 < math.prod(shape) <= LARGEST_SIZE and max(shape) <= LARGEST_SIDE


def on_every_mode(x, *matrices):
    shape, wanted = x.shape[1:], [m.shape[-2] for m in matrices]
    largest = [max(sides) for sides in zip(shape, wanted, strict=True)]
    if not (len(x) and _suits(largest) and all(m.shape[:-2] == (len(x),) for m in matrices)):
        return NotImplemented
    if math.prod(largest) > _LARGEST_IN_LANES:
        return wide_transform(x, matrices)
    joined = np.concatenate([m.reshape(len(x), -1) for m in reversed(matrices)], axis=1)
    result, size = np.empty((len(x), *wanted)), math.prod(largest)
    room = size + PAD * max(size // min(largest), *largest)
    shared = np.array([shape[::-1], wanted[::-1]]), room, in_order(room)
    scratch = 2 * room + joined.shape[1] + PAD * max(largest)
    launch(_transform, [x, joined], [result], *shared, scratch=scratch, work=size * sum(largest))
    return result


def mode_grams(x):
    shape = x.shape[1:]
    if not (len(x) and _suits(shape)):
        return NotImplemented
    size, ends = math.prod(shape), np.cumsum(np.square(shape[::-1]))
    joined, room = np.empty((len(x), ends[-1])), size + PAD * (size // min(shape))
    shared = np.array(shape[::-1]), room, in_order(room)
    scratch = 2 * room + ends[-1] + (PAD + 1) * max(shape) + PAD
    if size > _LARGEST_IN_LANES:
        wide_grams(x, joined)
    else:
        launch(_grams, [x], [joined], *shared, scratch=scratch, work=size * sum(shape))
    grams = np.split(joined, ends[:-1], axis=1)[::-1]
    return tuple(g.reshape(len(x), side, side) for g, side in zip(grams, shape, strict=True))


@kernel
def _transform(tensors, matrices, results, sides, room, counting, memory):
    for first in range(0, len(results), LANES):
        x, size = pointer(memory), tensors.shape[1]
        y, m = x + room, x + 2 * room
        interleave(tensors, first, x)
        interleave(matrices, first, m)
        for mode in range(sides.shape[1]):
            old, new = sides[0, mode], sides[1, mode]
            rest = size // old
            products(m, old, x, address(counting), old, y, rest, new, rest, old, 0)
            x, y, m, size = y, x, m + new * old, new * rest
        deinterleave(x, results, first)


@kernel
def _grams(tensors, grams, sides, room, counting, memory):
    for first in range(0, len(grams), LANES):
        x = pointer(memory)
        y, out = x + room, x + 2 * room
        interleave(tensors, first, x)
        for mode in range(len(sides)):
            side = sides[mode]
            rest = tensors.shape[1] // side
            transpose_lanes(x, rest, side, y)
            products(y, rest, y, address(counting), rest, out, side, side, side, rest, 1)
            mirror(out, side)
            x, y, out = y, x, out + side * side
        deinterleave(pointer(memory) + 2 * room, grams, first)
