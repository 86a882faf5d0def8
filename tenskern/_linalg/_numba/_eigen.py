# mypy: ignore-errors
"""Eigenproblems and inverses of small symmetric matrices, one in each lane.

A lane that has nothing to do is masked, so an item's result does not depend on its neighbours.
"""

import numpy as np

from tenskern._simd import LARGEST_SIDE
from tenskern._simd._internal import (
    EXPONENT_BITS,
    LANES,
    any_lane,
    bits_and,
    copysign,
    deinterleave,
    interleave,
    inverse_root_scale,
    kernel,
    launch,
    maximum,
    pointer,
    registers,
    scalars,
    splat,
    sqrt,
    step,
    where,
)

_SWEEPS_EACH = 30  # the most for an eigenvalue, on average; two are usual
_STRIP = 4  # columns of the basis that turn together
_LOGGED_SWEEPS = 16


def eigen_room(side):
    """The lanes values that `eigenpairs` needs as its `memory`."""
    return (side + 5) * (side + 2 * _LOGGED_SWEEPS + 7)


def descending_eigh(x):
    count, side = x.shape[:2]
    if not 0 < side <= LARGEST_SIDE:
        return NotImplemented
    results = np.empty((count, side)), np.empty((count, side, side))
    scratch = side**2 + side + eigen_room(side)
    converged = launch(_eigh, [x], results, scratch=scratch, work=8 * side**3)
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
    spectrum = a + n * n
    for first in range(0, len(values), LANES):
        interleave(matrices, first, a)
        if not eigenpairs(a, n, spectrum, spectrum + n):
            return False
        for i in range(n):
            for j in range(i):
                a[i * n + j], a[j * n + i] = a[j * n + i], a[i * n + j]
        deinterleave(spectrum, values, first)
        deinterleave(a, vectors, first)
    return True


@step
def eigenpairs(a, n, values, memory):
    """Replace a lower triangle by rows of eigenvectors, largest first; False if that failed."""
    diagonal, beside, spare, basis = memory, memory + n, memory + 2 * n, memory + 3 * n
    # Rows hold whole strips. An even stride would make them compete for the same cache lines.
    stride = (n + _STRIP - 1) // _STRIP * _STRIP + 1
    scale = _normalize(a, n)
    _tridiagonalize(a, n, diagonal, beside, spare)
    _accumulate(a, n, basis, stride)
    if not _diagonalize(diagonal, beside, n, basis, stride, basis + (n + 3) * stride):
        return False
    for i in range(n):
        if any_lane(~(abs(diagonal[i]) < np.inf)):
            return False
    for i in range(n):
        rank = splat(0.0)  # how many eigenvalues come before this one
        for j in range(i):
            rank += where(diagonal[j] >= diagonal[i], 1.0, 0.0)
        for j in range(i + 1, n):
            rank += where(diagonal[j] > diagonal[i], 1.0, 0.0)
        spare[0], row = rank, basis + i * stride
        for lane in range(LANES):  # lanes of equal rank move together
            place = int(scalars(spare)[lane])
            if place >= 0:
                here, target = rank == splat(place), a + place * n
                spare[0] = where(here, -1.0, spare[0])
                values[place] = where(here, diagonal[i] * scale, values[place])
                for j in range(n):
                    target[j] = where(here, row[j], target[j])
    return True


@step
def _normalize(a, n):
    """Divide the lower triangle by a power of two near its largest entry, and return that."""
    top = splat(2.0**-1022)
    for i in range(n):
        for j in range(i + 1):
            top = maximum(abs(a[i * n + j]), top)
    scale = bits_and(top, EXPONENT_BITS)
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
def _accumulate(a, n, basis, stride):
    """The product of the reflections, as rows. It takes four at a time, and three spare ones."""
    for i in range(0, n, 4):
        r0 = basis + i * stride
        r1, r2, r3 = r0 + stride, r0 + 2 * stride, r0 + 3 * stride
        for j in range(4 * stride):
            r0[j] = splat(0.0)
        for j in range(min(4, n - i)):
            r0[j * stride + i + j] = splat(1.0)
        for k in range(min(i + 2, n - 3), -1, -1):
            v = a + k * n
            t0 = t1 = t2 = t3 = splat(0.0)
            for j in range(k + 1, n):
                x = v[j]
                t0, t1, t2, t3 = t0 + r0[j] * x, t1 + r1[j] * x, t2 + r2[j] * x, t3 + r3[j] * x
            for j in range(k + 1, n):
                x = v[j]
                r0[j], r1[j] = r0[j] - t0 * x, r1[j] - t1 * x
                r2[j], r3[j] = r2[j] - t2 * x, r3[j] - t3 * x


@step
def _joins(diagonal, beside, i):
    """Whether the link exceeds the rounding of its two ends and of the largest entry, near 1."""
    return abs(beside[i]) > 2.0**-53 * (abs(diagonal[i]) + abs(diagonal[i + 1]) + 0.5)


@step
def _diagonalize(diagonal, beside, n, basis, stride, log):
    """QR sweeps with Wilkinson's shift, which turn the rows of `basis` into eigenvectors.

    Each lane works on its own last unreduced block, from `start` to `last`, so that none waits for
    another to deflate. The sweeps reach the basis through a `log`, several at a time.
    """
    last, top, logged = splat(n - 1), n - 1, 0
    for _ in range(_SWEEPS_EACH * n):
        start, lowest, highest = last, top, 0
        before = corner = link = splat(1.0)
        while lowest > 0 and any_lane((start <= lowest) & (last > 0.0)):
            joined, ends = _joins(diagonal, beside, lowest - 1), last == splat(lowest)
            start = where((start == splat(lowest)) & (joined | ends), lowest - 1, start)
            if any_lane(ends):
                highest = max(highest, lowest * any_lane(ends & joined))
                before = where(ends, diagonal[lowest - 1], before)
                corner = where(ends, diagonal[lowest], corner)
                link = where(ends, beside[lowest - 1], link)
                last = where(ends & ~joined, lowest - 1, last)
            lowest -= 1
        if highest == 0 or logged > 2 * n * (_LOGGED_SWEEPS - 1):
            _replay(log, logged, basis, n, stride)
            logged = 0
        if highest == 0:
            return True
        gap, square = 0.5 * (before - corner), link * link
        shift = corner - square / (gap + copysign(sqrt(gap * gap + square), gap))
        scalars(log + logged)[0], scalars(log + logged)[1] = lowest, highest
        _sweep(diagonal, beside, shift, start, last, lowest, highest, log + (logged + 1))
        top, logged = highest, logged + 1 + 2 * (highest - lowest)
    return False


@step
def _sweep(diagonal, beside, shift, start, last, lowest, highest, turns):
    """One QR step of each lane's block. The cosine and sine of each rotation go to `turns`.

    A pivot is `minor` over `norm`, the root of `square`. The minors follow from each other by
    products, rescaled by powers of two, so that no rotation waits for the root of the one before.
    """
    minor, older = diagonal[lowest] - shift, splat(1.0)
    square = norm = inverse = cos = splat(1.0)
    sin, busy = splat(0.0), start < last
    for i in range(lowest, highest):
        within = busy & (start <= i) & (last >= i)
        active, pivot, following = within & (last > i), minor * inverse, diagonal[i + 1] - shift
        link, minor = where(active, beside[i], 0.0), where(active, minor, 1.0)
        square = minor * minor + (link * link) * square
        scale = inverse_root_scale(square)
        minor, older = (minor * following - (link * link) * older) * scale, minor * scale
        turned, kept, sin_before = cos * link, cos * pivot, sin
        square, height = square * scale * scale, link * scale * norm
        norm = sqrt(square)
        inverse = 1 / norm
        cos, sin = older * inverse, height * inverse
        turns[0], turns[1], turns = cos, sin, turns + 2
        if i > 0:
            beside[i - 1] = where(within, sin_before * (cos * pivot + sin * link), beside[i - 1])
        moved = kept + sin * (cos * turned + sin * following) + shift
        diagonal[i] = where(within, moved, diagonal[i])
    within, pivot = busy & (last >= highest), minor * inverse
    beside[highest - 1] = where(within, sin * pivot, beside[highest - 1])
    diagonal[highest] = where(within, cos * pivot + shift, diagonal[highest])


@step
def _replay(log, length, basis, columns, stride):
    """Apply logged sweeps to strips of columns, which stay in the cache from one to the next."""
    held = registers()  # the row that one rotation hands to the next
    for column in range(0, columns, _STRIP):
        at = 0
        while at < length:
            lowest, last = int(scalars(log + at)[0]), int(scalars(log + at)[1])
            row, at = basis + (lowest * stride + column), at + 1
            for j in range(_STRIP):
                held[j] = row[j]
            for _ in range(lowest, last):
                cos, sin, at = log[at], log[at + 1], at + 2
                for j in range(_STRIP):
                    x, y = held[j], row[stride + j]
                    row[j], held[j] = cos * x + sin * y, cos * y - sin * x
                row = row + stride
            for j in range(_STRIP):
                row[j] = held[j]


@kernel
def _inv_definite(matrices, inverses, n, memory):
    a = pointer(memory)
    for first in range(0, len(matrices), LANES):
        interleave(matrices, first, a)
        negated_inverse(a, n, a + n * n)
        for i in range(n):
            for j in range(i + 1):
                a[i * n + j] = a[j * n + i] = -a[i * n + j]
        deinterleave(a, inverses, first)


@step
def negated_inverse(a, n, column):
    """Gauss-Jordan sweeps of a definite lower triangle, in place. `column` is room for n values."""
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
