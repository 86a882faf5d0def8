# mypy: ignore-errors
"""Functions of the singular values of small matrices, one in each lane, without finding those.

A matrix is a run of lanes values, row after row, with no more rows than columns. It is destroyed.
"""

import numpy as np

from tenskern._simd._internal import (
    LN2,
    address,
    any_lane,
    bits_and,
    copysign,
    maximum,
    splat,
    split_log,
    sqrt,
    step,
    where,
)

# Matrices that take their steps in turn, so that one's square roots overlap another's.
TOGETHER = 4

_EXPONENT = 2047 << 52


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
    scale = bits_and(top, _EXPONENT)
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
    """The coefficients of ``det(I + t A A')``, lowest first, for TOGETHER matrices, interleaved.

    Reflections make each matrix bidiagonal, and each entry x along that zigzag takes P to
    ``P + t x^2 (the P before)``. `memory` holds the result, and as much again.
    """
    size, terms = rows * columns, (rows + 1) * TOGETHER
    newer, older = memory, memory + terms
    for i in range(terms):
        newer[i] = older[i] = splat(1.0 if i < TOGETHER else 0.0)
    corner, down, across = 0, columns, 1
    for turn in range(2 * rows - 1):
        for item in range(TOGETHER):
            square = _reflect(a + (item * size + corner), rows, columns, down, across)
            for i in range(item + (turn // 2 + 1) * TOGETHER, item, -TOGETHER):
                older[i] = newer[i] + square * older[i - TOGETHER]
        newer, older = older, newer
        corner, rows, columns, down, across = corner + down, columns, rows - 1, across, down
    return newer


@step
def _reflect(a, rows, columns, down, across):
    """Turn the first row onto the first axis, and the others with it; returns its squared norm."""
    head, square = a[0], splat(0.0)
    for j in range(columns):
        square += a[j * across] * a[j * across]
    if rows > 1:
        length = copysign(sqrt(square), head)
        a[0] = head + length
        # A row whose square underflows is left as it is.
        gain = where(square > 1e-292, 1 / (square + head * length), 0.0)
        for i in range(1, rows):
            row, share = a + i * down, splat(0.0)
            for j in range(columns):
                share += a[j * across] * row[j * across]
            share *= gain
            for j in range(columns):
                row[j * across] -= share * a[j * across]
    return square


@step
def sums_of_ratios(coefficients, rule, values):
    """For each of the `polynomials` P, the sum of ``(above . P) / (below . P)`` over the `rule`."""
    nodes, _, terms = rule.shape
    for item in range(TOGETHER):
        values[item] = splat(0.0)
    for node in range(nodes):
        weights = address(rule) + node * 2 * terms
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0.0)
        for k in range(terms):
            above, below, c = weights[k], weights[terms + k], coefficients + k * TOGETHER
            a0, a1, a2, a3 = (
                a0 + above * c[0],
                a1 + above * c[1],
                a2 + above * c[2],
                a3 + above * c[3],
            )
            b0, b1, b2, b3 = (
                b0 + below * c[0],
                b1 + below * c[1],
                b2 + below * c[2],
                b3 + below * c[3],
            )
        values[0] += a0 / b0
        values[1] += a1 / b1
        values[2] += a2 / b2
        values[3] += a3 / b3
