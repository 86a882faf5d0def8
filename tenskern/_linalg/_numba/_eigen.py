# mypy: ignore-errors
"""Eigenproblems and inverses of small symmetric matrices, one in each lane.

A lane that has nothing to do is masked, so an item's result does not depend on its neighbours.
"""

import numpy as np

from tenskern._simd import LARGEST_SIDE
from tenskern._simd._internal import (
    LANES,
    address,
    any_lane,
    bits_and,
    copysign,
    deinterleave,
    interleave,
    kernel,
    launch,
    maximum,
    pointer,
    scalars,
    splat,
    sqrt,
    step,
    where,
)

_EXPONENT = 2047 << 52
_MOST_SWEEPS = 60


def descending_eigh(x):
    count, side = x.shape[:2]
    if not 0 < side <= LARGEST_SIDE:
        return NotImplemented
    results = np.empty((count, side)), np.empty((count, side, side))
    converged = launch(_eigh, [x], results, scratch=2 * side**2 + 4 * side, work=8 * side**3)
    return results if all(converged) else NotImplemented


def inv_definite(x):
    side = x.shape[1]
    if not 0 < side <= LARGEST_SIDE:
        return NotImplemented
    result = np.empty(x.shape)
    launch(_inv_definite, [x], [result], side, scratch=side**2 + side, work=side**3)
    return result


@kernel
def _eigh(matrices, values, vectors, memory):
    n = values.shape[1]
    a = pointer(memory)
    basis = a + n * n
    diagonal = basis + n * n
    beside, spare, ranks = diagonal + n, diagonal + 2 * n, diagonal + 3 * n
    for first in range(0, len(values), LANES):
        interleave(matrices, first, a)
        scale = _normalize(a, n)
        _tridiagonalize(a, n, diagonal, beside, spare)
        _accumulate(a, n, basis)
        if not _diagonalize(diagonal, beside, n, basis):
            return False
        for i in range(n):  # how many eigenvalues come before this one
            rank = splat(0.0)
            for j in range(i):
                rank += where(diagonal[j] >= diagonal[i], 1.0, 0.0)
            for j in range(i + 1, n):
                rank += where(diagonal[j] > diagonal[i], 1.0, 0.0)
            ranks[i], spare[i] = rank, diagonal[i] * scale
            if any_lane(~(abs(diagonal[i]) < np.inf)):
                return False
        for lane in range(min(LANES, len(values) - first)):
            item = first + lane
            for i in range(n):
                column = int(scalars(ranks)[i * LANES + lane])
                address(values)[item * n + column] = scalars(spare)[i * LANES + lane]
                source = scalars(basis + i * n) + lane
                target = address(vectors) + (item * n * n + column)
                for row in range(n):
                    target[row * n] = source[row * LANES]
    return True


@step
def _normalize(a, n):
    """Divide the lower triangle by a power of two near its largest entry, and return that."""
    top = splat(2.0**-1022)
    for i in range(n):
        for j in range(i + 1):
            top = maximum(abs(a[i * n + j]), top)
    scale = bits_and(top, _EXPONENT)
    inverse = 1 / scale
    for i in range(n):
        for j in range(i + 1):
            a[i * n + j] *= inverse
    return scale


@step
def _tridiagonalize(a, n, diagonal, beside, w):
    """Householder's reduction of the lower triangle, from the first column on.

    ``beside[k]`` joins k and k + 1. Reflection k is ``I - v v'``, with v left in row k, to the
    right of the diagonal.
    """
    for k in range(n - 1):
        v, head = a + k * n, a[(k + 1) * n + k]
        tail = splat(0.0)
        for i in range(k + 2, n):
            v[i] = a[i * n + k]
            tail += v[i] * v[i]
        reflects = ~(tail < 1e-120)
        length = copysign(sqrt(head * head + tail), head)
        v[k + 1] = head + length
        gain = where(reflects, 1 / sqrt(length * (head + length)), 0.0)
        diagonal[k], beside[k] = v[k], where(reflects, -length, head)
        for i in range(k + 1, n):
            v[i] *= gain
        for i in range(k + 1, n):  # w = A v
            row, own = a + i * n, v[i]
            total = row[i] * own
            for j in range(k + 1, i):
                entry = row[j]
                total += entry * v[j]
                w[j] += entry * own
            w[i] = total
        half = splat(0.0)
        for i in range(k + 1, n):
            half += v[i] * w[i]
        for i in range(k + 1, n):
            row, own = a + i * n, v[i]
            other = w[i] - 0.5 * half * own
            w[i] = other
            for j in range(k + 1, i + 1):
                row[j] = row[j] - own * w[j] - other * v[j]
    diagonal[n - 1], beside[n - 1] = a[n * n - 1], splat(0.0)


@step
def _accumulate(a, n, basis):
    """The product of the reflections, as rows."""
    for i in range(n):
        row = basis + i * n
        for j in range(n):
            row[j] = splat(1.0 if i == j else 0.0)
    for k in range(n - 3, -1, -1):
        v = a + k * n
        for i in range(k + 1, n):
            row, total = basis + i * n, splat(0.0)
            for j in range(k + 1, n):
                total += row[j] * v[j]
            for j in range(k + 1, n):
                row[j] -= total * v[j]


@step
def _joins(diagonal, beside, i):
    """Whether the link exceeds the rounding of its two ends and of the largest entry, near 1."""
    return abs(beside[i]) > 2.0**-53 * (abs(diagonal[i]) + abs(diagonal[i + 1]) + 0.5)


@step
def _diagonalize(diagonal, beside, n, basis):
    """QR sweeps with Wilkinson's shift, which turn the rows of `basis` into eigenvectors."""
    for last in range(n - 1, 0, -1):
        sweeps = 0
        while True:
            # Each lane works on its own unreduced block, which ends at `last`.
            busy = _joins(diagonal, beside, last - 1)
            joined, start, lowest = busy, splat(last), last
            while any_lane(joined):
                lowest -= 1
                start = where(joined, lowest, start)
                if lowest == 0:
                    break
                joined &= _joins(diagonal, beside, lowest - 1)
            if lowest == last:
                break
            sweeps += 1
            if sweeps > _MOST_SWEEPS:
                return False

            gap, square = 0.5 * (diagonal[last - 1] - diagonal[last]), beside[last - 1]
            square *= square
            shift = diagonal[last] - square / (gap + copysign(sqrt(gap * gap + square), gap))
            pivot, cos, sin = diagonal[lowest] - shift, splat(1.0), splat(0.0)
            for i in range(lowest, last):
                active, link, following = start <= i, beside[i], diagonal[i + 1] - shift
                turned, kept = cos * link, cos * pivot
                length = sqrt(pivot * pivot + link * link)
                if i > 0:
                    beside[i - 1] = where(active, sin * length, beside[i - 1])
                cos, sin = where(active, pivot / length, 1.0), where(active, link / length, 0.0)
                pivot = cos * following - sin * turned
                moved = kept + sin * (cos * turned + sin * following) + shift
                diagonal[i] = where(active, moved, diagonal[i])
                upper, lower = basis + i * n, basis + (i + 1) * n
                for j in range(n):
                    x, y = upper[j], lower[j]
                    upper[j], lower[j] = cos * x + sin * y, cos * y - sin * x
            beside[last - 1] = where(busy, sin * pivot, beside[last - 1])
            diagonal[last] = where(busy, cos * pivot + shift, diagonal[last])
    return True


@kernel
def _inv_definite(matrices, inverses, n, memory):
    """Gauss-Jordan sweeps of the lower triangle, which leave minus the inverse."""
    a = pointer(memory)
    column = a + n * n
    for first in range(0, len(matrices), LANES):
        interleave(matrices, first, a)
        for k in range(n):
            for i in range(n):
                column[i] = a[max(i, k) * n + min(i, k)]
            inverse = 1 / column[k]
            for i in range(n):
                row, share = a + i * n, column[i] * inverse
                for j in range(i + 1):
                    row[j] -= share * column[j]
            for i in range(n):
                a[max(i, k) * n + min(i, k)] = column[i] * inverse
            a[k * n + k] = -inverse
        for i in range(n):
            for j in range(i + 1):
                a[i * n + j] = a[j * n + i] = -a[i * n + j]
        deinterleave(a, inverses, first)
