# mypy: ignore-errors
"""Measures of ``A'B`` for all pairs of two stacks of thin matrices, one A in each lane.

The product is formed here too, a few blocks at a time, so that it never leaves the cache and
arrives in lanes. Matrices are given as their (p, d) transposes, in either memory order.
"""

import math
from functools import lru_cache

import numpy as np

from tenskern._plans._numba import NORM, RATIOS
from tenskern._plans._numba._spectra import (
    TOGETHER,
    dot,
    log_volume,
    polynomials,
    sums_of_ratios,
)
from tenskern._simd._internal import (
    LANES,
    address,
    kernel,
    launch,
    pointer,
    prefetch,
    read_only,
    registers,
    scalars,
    splat,
    step,
)

# One pass of the product keeps _HIGH x _WIDE sums in registers, of which AVX-512 has 32.
_HIGH, _WIDE = 6, 4 if LANES == 8 else 2
_DEPTH = 256  # the terms of one pass: short sums round less, and their operands stay in cache
_SUMS = 2**19 // (8 * LANES)  # the lanes values of a product that a core's own cache holds
_NO_RULE = np.empty((0, 2, 0))


def measure(left, right, mirrored, what, rule=_NO_RULE, short_rule=_NO_RULE, least=np.inf):
    (n, p, depth), (m, q, _) = left.shape, right.shape
    result = np.empty((n, m))
    if not result.size:
        return result
    (left, left_steps), (right, right_steps) = _in_memory(left), _in_memory(right)
    right, rules = read_only(right).reshape(m, -1), (read_only(rule), read_only(short_rule), least)
    groups = _WIDE // math.gcd(p, _WIDE)  # of LANES items, whose columns fill whole passes
    others = 12  # they fill whole passes, and short products then stay in the first-level cache
    if depth > _DEPTH or p * q < 16:
        if 2 * groups * p <= 4 * _WIDE:
            groups *= 4 * _WIDE // (groups * p)
        others = min(m, max(_HIGH, _SUMS // (groups * p * q)))
    row_at, column_at, room = _layout(p, q, groups, others, what)
    starts = np.add.outer(np.arange(others) * q * depth, np.arange(q) * right_steps[0]).ravel()
    plan = depth, groups, others, room, what, int(mirrored)
    shared = right, rules, (p, *left_steps), (q, *right_steps), plan, starts, row_at, column_at
    scratch = groups * (p * _DEPTH + room) + TOGETHER * (2 * p + max(p, q) + 3)
    work = m * p * q * (depth + p + q) // LANES
    launch(_measure_all, [left, np.arange(n)], [result], *shared, scratch=scratch, work=work)
    if mirrored:
        np.copyto(result, result.T, where=np.tri(n, k=-1, dtype=bool))
    return result


@lru_cache(maxsize=64)
def _layout(p, q, groups, others, what):
    """Where each row and column of the product goes among its blocks, and one group's room.

    A block has its shorter side as rows. For `polynomials`, the entries of TOGETHER alternate.
    """
    mixed = TOGETHER if what == RATIOS else 1
    across, along = (p * mixed, mixed) if q <= p else (mixed, q * mixed)
    block, i = np.divmod(np.arange(others * q + _HIGH, dtype=np.int32), q)
    group, j = np.divmod(np.arange(groups * p, dtype=np.int32), p)
    room = (int(block[-1]) + TOGETHER) * p * q
    return (
        (block - block % mixed) * p * q + block % mixed + i * across,
        group * room + j * along,
        room,
    )


def _in_memory(rows):
    """The matrices in the order that needs no copy, and the steps across and along their rows."""
    columns = rows.swapaxes(1, 2)
    if columns.flags.c_contiguous:
        return columns, (1, rows.shape[1])
    return rows, (rows.shape[2], 1)


@kernel
def _measure_all(
    left,
    places,
    result,
    right,
    rules,
    left_form,
    right_form,
    plan,
    starts,
    row_at,
    column_at,
    memory,
):
    """A form is (rows, step across, step along); `places` numbers the items of `left`."""
    depth, groups, others, room, what, mirrored = plan
    p, q, wide = left_form[0], right_form[0], groups * left_form[0]
    packed = pointer(memory)
    sums = packed + wide * _DEPTH
    values, (long, short, least) = sums + groups * room, rules
    quadratures = (address(long), len(long)), (address(short), len(short)), least
    for first in range(0, len(left), groups * LANES):
        used = min(groups, -(-(len(left) - first) // LANES))
        diagonal = int(places[first, 0])
        for start in range(diagonal * mirrored, len(right), others):
            count = min(others, len(right) - start)
            source = address(right) + start * right.shape[1]
            for level in range(0, depth, _DEPTH):
                terms = min(_DEPTH, depth - level)
                if depth > _DEPTH or start == diagonal * mirrored:
                    _pack(left, left_form, first, used, level, terms, packed)
                for row in range(0, count * q, _HIGH):
                    # Past the diagonal, a group of lanes holds only mirror images.
                    reach = (start + (row + _HIGH - 1) // q - diagonal) // LANES + 1
                    for column in range(0, (min(used, reach) if mirrored else used) * p, _WIDE):
                        _multiply(
                            source + level * right_form[2],
                            (address(starts), row, count * q - 1, right.shape[1], terms),
                            right_form,
                            packed + column * _DEPTH,
                            (sums, address(row_at) + row, address(column_at) + column),
                            level > 0,
                        )
            for group in range(used):
                item = first + group * LANES
                skipped = max(0, diagonal + group * LANES - start) * mirrored
                for j in range(skipped - skipped % TOGETHER, count, TOGETHER):
                    size, blocks = min(TOGETHER, count - j), sums + (group * room + j * p * q)
                    _reduce(blocks, size, min(p, q), max(p, q), what, quadratures, values)
                    for lane in range(min(LANES, len(left) - item)):
                        at = (item + lane) * result.shape[1] + start + j
                        for i in range(size):
                            address(result)[at + i] = scalars(values)[i * LANES + lane]


@step
def _pack(items, form, first, groups, level, terms, packed):
    """Rows of `items` in lanes, as panels of (_DEPTH, _WIDE); the last item fills up."""
    rank, across, along = form
    size, last = items.shape[1], len(items) - 1
    for column in range(groups * rank):
        item = first + column // rank * LANES
        source = address(items) + (column % rank * across + level * along)
        target = scalars(packed + (column // _WIDE * _WIDE * _DEPTH + column % _WIDE))
        for k in range(terms):
            for lane in range(LANES):
                target[k * _WIDE * LANES + lane] = source[min(item + lane, last) * size + k * along]


@step
def _multiply(source, extent, form, panel, target, add):
    """The products of _HIGH rows of `source` with a panel; rows past the last repeat it."""
    (starts, first, last, size, terms), (rank, _, along) = extent, form

    def row(i):
        return source + starts[min(first + i, last)]

    rows, held = (row(0), row(1), row(2), row(3), row(4), row(5)), registers()
    for i in range(_HIGH * _WIDE):
        held[i] = splat(0.0)
    ahead = size * -(-_HIGH // rank)  # to the items of the next call
    for k in range(terms):
        prefetch(rows[0] + (k * along + ahead))
        prefetch(rows[_HIGH - 1] + (k * along + ahead))
        for i in range(_HIGH):
            entry = splat(rows[i][k * along])
            for j in range(_WIDE):
                held[i * _WIDE + j] += entry * panel[k * _WIDE + j]
    sums, row_at, column_at = target
    for j in range(_WIDE):
        column = sums + column_at[j]
        for i in range(_HIGH):
            total = held[i * _WIDE + j]
            column[row_at[i]] = column[row_at[i]] + total if add else total


@step
def _reduce(blocks, count, rows, columns, what, rules, values):
    size = rows * columns
    if what == RATIOS:
        coefficients = polynomials(blocks, rows, columns, values + TOGETHER)
        sums_of_ratios(coefficients, count, rows, rules, values)
    else:
        for i in range(count):
            block = blocks + i * size
            values[i] = (
                dot(block, block, size) if what == NORM else log_volume(block, rows, columns)
            )
