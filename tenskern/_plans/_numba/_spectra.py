# mypy: ignore-errors
"""Functions of the singular values of small matrices, one in each lane, without finding those.

A matrix is a run of lanes values, row after row, with no more rows than columns. It is destroyed.
"""

import numpy as np

from tenskern._simd._internal import (
    EXPONENT_BITS,
    LN2,
    any_lane,
    bits_and,
    copysign,
    maximum,
    registers,
    splat,
    split_log,
    sqrt,
    step,
    where,
)

# Matrices that take their steps in turn, so that one's square roots overlap another's.
TOGETHER = 4


@step
def dot(x, y, size):
    total = splat(0.0)
    for i in range(size):
        total += x[i] * y[i]
    return total


@step
def _normalize(x, size):
    """Divide by a power of two near the largest entry, and return that."""
    top = splat(2.0**-1022)
    for i in range(size):
        top = maximum(abs(x[i]), top)
    scale = bits_and(top, EXPONENT_BITS)
    inverse = 1 / scale
    for i in range(size):
        x[i] *= inverse
    return scale


@step
def log_volume(a, rows, columns):
    """The log of the product of the singular values; minus infinity if one is 0.

    Modified Gram-Schmidt needs no pivots, and its triangle is as accurate as Householder's.
    """
    product, twos, fraction = splat(1.0), splat(0.0), splat(0.0)
    singular = product < 0
    for i in range(rows):
        row = a + i * columns
        square = dot(row, row, columns)
        if any_lane(square < 1e-50) or any_lane(product < 1e-200):  # clear of underflow
            twos += 2 * split_log(_normalize(row, columns))[0]
            square = dot(row, row, columns)
            singular |= square == 0
            square = where(square == 0, 1.0, square)
            whole, rest = split_log(product)
            product, twos, fraction = splat(1.0), twos + whole, fraction + rest
        product *= square
        inverse = 1 / square
        for k in range(i + 1, rows):
            other = a + k * columns
            share = dot(row, other, columns) * inverse
            for j in range(columns):
                other[j] -= share * row[j]
    whole, rest = split_log(product)
    value = 0.5 * ((twos + whole) * LN2 + (fraction + rest))
    return where(singular, -np.inf, value + 0 * product)  # NaN stays NaN


@step
def polynomials(a, rows, columns, memory):
    """The coefficients of ``det(I + t A A')``, lowest first, for TOGETHER matrices.

    The matrices' entries alternate, and so do their coefficients. Reflections make each matrix
    bidiagonal, and each entry x along that zigzag takes P to ``P + t x^2 (the P before)``.
    `memory` holds the result, as much again, and TOGETHER values for each column.
    """
    terms, squares = (rows + 1) * TOGETHER, registers()
    newer, older = memory, memory + terms
    for i in range(terms):
        newer[i] = older[i] = splat(1.0 if i < TOGETHER else 0.0)
    down, across = columns * TOGETHER, TOGETHER
    for turn in range(2 * rows - 1):
        _dots(a, a, columns, across, squares)
        if rows > 1 and columns > 1:
            _reflect(a, rows, columns, down, across, squares, memory + 2 * terms)
        for i in range((turn // 2 + 1) * TOGETHER, 0, -TOGETHER):
            for m in range(TOGETHER):
                older[i + m] = newer[i + m] + squares[m] * older[i + m - TOGETHER]
        newer, older = older, newer
        a, rows, columns, down, across = a + down, columns, rows - 1, across, down
    return newer


@step
def _dots(x, y, length, stride, out):
    s0 = s1 = s2 = s3 = splat(0.0)
    for _ in range(length):
        s0, s1, s2, s3 = s0 + x[0] * y[0], s1 + x[1] * y[1], s2 + x[2] * y[2], s3 + x[3] * y[3]
        x, y = x + stride, y + stride
    out[0], out[1], out[2], out[3] = s0, s1, s2, s3


@step
def _reflect(a, rows, columns, down, across, squares, dots):
    """Turn each first row, of these `squares`, onto the first axis, and the other rows with it."""
    lengths, gains, shares = registers(), registers(), registers()
    for m in range(TOGETHER):
        lengths[m] = copysign(sqrt(squares[m]), a[m])
        # A row whose square underflows is left as it is.
        gains[m] = where(squares[m] > 1e-292, 1 / (squares[m] + a[m] * lengths[m]), 0.0)
    for i in range(1, rows):  # these do not wait for the roots
        _dots(a, a + i * down, columns, across, dots + (i - 1) * TOGETHER)
    for m in range(TOGETHER):
        a[m] += lengths[m]
    for i in range(1, rows):
        mirror, row = a, a + i * down
        for m in range(TOGETHER):
            shares[m] = (dots[(i - 1) * TOGETHER + m] + row[m] * lengths[m]) * gains[m]
        for _ in range(columns):
            for m in range(TOGETHER):
                row[m] -= shares[m] * mirror[m]
            mirror, row = mirror + across, row + across


@step
def sums_of_ratios(coefficients, count, degree, rules, values):
    """For `count` of the `polynomials` P, the sum of ``(above . P) / (below . P)`` over a rule.

    `rules` holds a long one and a short one, each with its number of nodes, and the least squared
    singular value for which the short one serves. The top coefficients bound that from below.
    """
    (long, short, least), top, kept = rules, coefficients + degree * TOGETHER, registers()
    _sum_over(short, coefficients, degree + 1, values)
    wanted = False
    for m in range(TOGETHER):
        kept[m] = values[m]
        wanted |= m < count and any_lane(~(top[m] > least * top[m - TOGETHER]))
    if wanted:
        _sum_over(long, coefficients, degree + 1, values)
        for m in range(TOGETHER):
            values[m] = where(top[m] > least * top[m - TOGETHER], kept[m], values[m])


@step
def _sum_over(rule, coefficients, terms, values):
    """The first and the last node share a division, and so on inwards.

    So their number must be even, and the products of their terms within range, as for arcs.
    """
    weights, nodes = rule
    near, far = registers(), registers()
    for m in range(TOGETHER):
        values[m] = splat(0.0)
    for node in range(nodes // 2):
        _fractions(coefficients, weights + node * 2 * terms, terms, near)
        _fractions(coefficients, weights + (nodes - 1 - node) * 2 * terms, terms, far)
        for m in range(TOGETHER):
            above, below = 2 * m, 2 * m + 1
            both = near[above] * far[below] + far[above] * near[below]
            values[m] += both / (near[below] * far[below])


@step
def _fractions(coefficients, weights, terms, out):
    """One node's numerator and denominator, for each polynomial in turn."""
    sums = registers()
    for m in range(2 * TOGETHER):
        sums[m] = splat(0.0)
    for k in range(terms):
        for m in range(TOGETHER):
            sums[2 * m] += weights[k] * coefficients[k * TOGETHER + m]
            sums[2 * m + 1] += weights[terms + k] * coefficients[k * TOGETHER + m]
    for m in range(2 * TOGETHER):
        out[m] = sums[m]
