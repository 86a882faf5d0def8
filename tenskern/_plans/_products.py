"""The steps on dense arrays. Each takes its options first, and then chunks as its rule lays out."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, matmul, ops
from tenskern._engine import formula
from tenskern._simd import simd_route

# A Gram matrix of at least two strips of this many rows is formed from its upper half.
_STRIP = 64
# With shorter sums than this, joining the strips takes longer than they save.
_DEEP = 256


def reduced(
    broadcast: tuple[int, ...],
    diagonals: tuple[tuple[int, int], ...],
    summed: tuple[int, ...],
    x: Array,
) -> Array:
    """`x` without its `broadcast` axes, then with `diagonals` taken, and then `summed`."""
    x = x.squeeze(broadcast) if broadcast else x
    for first, second in diagonals:
        x = x.diagonal(0, first, second)
    return ops.sum(x, summed).squeeze(summed) if summed else x


def outer_product(columns: Array, rows: Array) -> Array:
    return ops.outer(columns, rows)


@simd_route()
def compiled_half_gram(rows: Array, again: Array) -> Array:
    (count, side, depth), columns = rows.shape, rows.swapaxes(1, 2)
    # BLAS wins on wider matrices, on those that lie the other way, and on a few long ones.
    if not (0 < side <= 16 and depth and columns.flags.c_contiguous) or depth > 4096 * count:
        return NotImplemented
    from tenskern._plans._numba import _columns

    return _columns.column_products(columns)


@formula(compiled_half_gram)
def half_gram(rows: Array, again: Array) -> Array:
    """``rows @ rows'``, in little over half the arithmetic. NumPy sees the symmetry by itself."""
    side, depth = rows.shape[1:]
    if type(side * depth) is not int or side < 2 * _STRIP or depth < _DEEP or ops.name == "numpy":
        return matmul(rows, rows.swapaxes(1, 2))

    def strip(part: slice) -> Array:
        return matmul(rows[:, part], rows[:, part.start :].swapaxes(1, 2))

    return from_upper_strips(strip, even_parts(side, min(side // _STRIP, 4)))


def even_parts(length: int, count: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(length * i // count for i in range(count + 1))]


def from_upper_strips(strip: Callable[[slice], Array], parts: list[slice]) -> Array:
    """Symmetric (b, n, n) matrices, where ``strip(part)`` is ``[:, part, part.start:]`` of them."""
    strips, rows = [strip(part) for part in parts], []
    for i, part in enumerate(parts):
        mirrored = [
            x[:, :, part.start - above.start : part.stop - above.start].swapaxes(1, 2)
            for x, above in zip(strips[:i], parts, strict=False)
        ]
        rows.append(tl.concatenate([*mirrored, strips[i]], axis=2))
    return tl.concatenate(rows, axis=1)


@simd_route()
def compiled_mode_grams(x: Array) -> Array:
    from tenskern._plans._numba import _dense

    return _dense.mode_grams(x)


@formula(compiled_mode_grams)
def mode_grams(x: Array) -> tuple[Array, ...]:
    """``U U'`` for each unfolding U of a chunk."""
    grams, modes = [], range(1, x.ndim)
    for mode in modes:
        moved = tl.transpose(x, [0, mode, *(other for other in modes if other != mode)])
        rows = moved.reshape(*moved.shape[:2], math.prod(moved.shape[2:]))
        grams.append(half_gram.definition(rows, rows))
    return tuple(grams)


@simd_route()
def compiled_mode_products(x: Array, *matrices: Array) -> Array:
    from tenskern._plans._numba import _dense

    return _dense.on_every_mode(x, *(for_each_item(m, x) for m in matrices))


@formula(compiled_mode_products)
def mode_products(x: Array, *matrices: Array) -> Array:
    """A (b, new, old) matrix along each mode.

    Taking the modes in turn moves each from first to last place, so nothing is transposed.
    """
    for matrix in matrices:
        count, side, *rest = x.shape
        fibres = x.reshape(count, side, math.prod(rest)).swapaxes(1, 2)
        x = matmul(fibres, matrix.swapaxes(1, 2)).reshape(count, *rest, matrix.shape[1])
    return x


def for_each_item(matrix: Array, chunk: Array) -> Array:
    """A host array whose leading axis may have length 1, with an item for each of `chunk`."""
    return np.broadcast_to(matrix, (len(chunk), *matrix.shape[1:]))
