# mypy: ignore-errors
"""The matrix product of lanes values, on which the tensor kernels are built."""

from functools import cache

import numpy as np

from tenskern._simd import LARGEST_SIDE
from tenskern._simd._lanes import LANES, splat
from tenskern._simd._launch import step

PAD = 4


def suits_simplices(count, side, order, work):
    """Large items too few to fill the lanes are better left to BLAS; `work` is as for `launch`."""
    return order == 3 and side <= LARGEST_SIDE and (2 * count > LANES or work < 200_000)


def in_order(size):
    """The table `at` of a plain matrix of at most `size` entries, its spare rows included."""
    return _counting(size.bit_length())


@cache
def _counting(bits):
    return np.arange(2**bits, dtype=np.int32)


@step
def products(a, a_stride, b, at, stride, out, out_stride, rows, columns, depth, upper):
    """``out[r, c] = sum over i < depth of a[r, i] b[at[c, i]]``; only c >= r if `upper`.

    The rows of `at` are `stride` apart. Blocks of 4 x 3 sums stay in registers, and are read and
    written whole, so every array needs `PAD` spare rows. Columns run backwards, so that the
    rows of `out` need no spare columns: what spills into the next row is then overwritten.
    """
    for r in range(0, rows, 4):
        a0 = a + r * a_stride
        a1, a2, a3 = a0 + a_stride, a0 + 2 * a_stride, a0 + 3 * a_stride
        least = r if upper else 0
        for c in range(least + (columns - least - 1) // 3 * 3, least - 1, -3):
            at0 = at + c * stride
            at1, at2 = at0 + stride, at0 + 2 * stride
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = s30 = s31 = s32 = splat(0.0)
            for i in range(depth):
                b0, b1, b2 = b[at0[i]], b[at1[i]], b[at2[i]]
                x = a0[i]
                s00, s01, s02 = s00 + x * b0, s01 + x * b1, s02 + x * b2
                x = a1[i]
                s10, s11, s12 = s10 + x * b0, s11 + x * b1, s12 + x * b2
                x = a2[i]
                s20, s21, s22 = s20 + x * b0, s21 + x * b1, s22 + x * b2
                x = a3[i]
                s30, s31, s32 = s30 + x * b0, s31 + x * b1, s32 + x * b2
            row = out + (r * out_stride + c)
            row[0], row[1], row[2] = s00, s01, s02
            row = row + out_stride
            row[0], row[1], row[2] = s10, s11, s12
            row = row + out_stride
            row[0], row[1], row[2] = s20, s21, s22
            row = row + out_stride
            row[0], row[1], row[2] = s30, s31, s32


@step
def mirror(square, side):
    """Copy the upper triangle to the lower."""
    for i in range(side):
        for j in range(i):
            square[i * side + j] = square[j * side + i]


@step
def transpose_lanes(matrix, rows, columns, out):
    """Copy a matrix of lanes values, transposed."""
    for i in range(rows):
        for j in range(columns):
            out[j * rows + i] = matrix[i * columns + j]


@step
def take_upper(matrix, stride, rows, columns, out, add):
    """Put the entries with c >= r in `out`, row by row, or add them; return what follows there."""
    for r in range(rows):
        row = matrix + (r * stride + r)
        for c in range(columns - r):
            out[c] = out[c] + row[c] if add else row[c]
        out = out + (columns - r)
    return out
