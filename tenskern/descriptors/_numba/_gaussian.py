# mypy: ignore-errors
"""Sums of Gaussians over all pairs of points, which never leave the cache."""

import math

import numpy as np

from tenskern._simd._internal import (
    LANES,
    PAD,
    address,
    exp,
    in_order,
    interleave,
    kernel,
    launch,
    pointer,
    products,
    scalars,
)

_RUN = 12  # frames whose Gaussians are held at a time


def gaussian_sums(a, b, by_lag, early, late, clock, later_clock):
    count, coordinates, joints, rows = a.shape
    pivots, times, columns = early.shape[2], clock.shape[1], b.shape[3]
    items, pairs, wide = count * coordinates, math.comb(joints + 1, 2), pivots * times + PAD
    inputs = [x.reshape(items, -1) for x in (a, b, early, late)]
    inputs += [np.repeat(x, coordinates, axis=0) for x in (by_lag, clock, later_clock)]
    scratch = sum(x[0].size for x in inputs) + PAD * rows
    scratch += (wide + _RUN) * columns + wide * (rows + _RUN + times + PAD)
    result = np.empty((items, pairs, pivots, times, times))
    shared = joints, pivots, times, in_order(max(_RUN * columns, wide * (rows + _RUN)))
    launch(_sums, inputs, [result], *shared, scratch=scratch, work=pairs * rows * columns * wide)
    result = result.reshape(count, coordinates, pairs, -1).swapaxes(1, 2)
    return result.reshape(count, pairs, coordinates * pivots, times, times)


@kernel
def _sums(aa, bb, earlies, lates, lags, clocks, laters, results, joints, pivots, times, at, memory):
    rows, columns, wide = aa.shape[1] // joints, bb.shape[1] // joints, pivots * times
    stride = rows + _RUN
    a = pointer(memory)
    b = a + aa.shape[1]
    early = b + bb.shape[1]
    late = early + earlies.shape[1]
    by_lag = late + lates.shape[1]
    later = by_lag + lags.shape[1]
    clock = later + laters.shape[1]
    timed = clock + (times + PAD) * rows  # (pivot, later time), u
    near = timed + (wide + PAD) * columns  # s, u
    summed = near + _RUN * columns  # (pivot, later time), s
    out = summed + (wide + PAD) * stride  # time, (pivot, later time)
    for first in range(0, len(results), LANES):
        interleave(aa, first, a)
        interleave(bb, first, b)
        interleave(earlies, first, early)
        interleave(lates, first, late)
        interleave(lags, first, by_lag)
        interleave(laters, first, later)
        interleave(clocks, first, clock)
        for k in range(joints):
            for row in range(wide):
                factor, time = late + (row // times * joints + k) * columns, row % times
                for u in range(columns):
                    timed[row * columns + u] = factor[u] * later[time * columns + u]
            for i in range(k + 1):
                for start in range(0, rows, _RUN):
                    run = min(_RUN, rows - start)
                    for s in range(run):
                        here, weights = a[i * rows + start + s], by_lag + (start + s + columns - 1)
                        for u in range(columns):
                            gap = here - b[k * columns + u]
                            near[s * columns + u] = exp(-gap * gap) * weights[-u]
                    part, table = summed + start, address(at)
                    products(
                        timed, columns, near, table, columns, part, stride, wide, run, columns, 0
                    )
                for row in range(wide):
                    factor = early + (row // times * joints + i) * rows
                    for s in range(rows):
                        summed[row * stride + s] *= factor[s]
                products(clock, rows, summed, address(at), stride, out, wide, times, wide, rows, 0)
                pair = i * joints - i * (i + 1) // 2 + k
                for lane in range(min(LANES, len(results) - first)):
                    target = address(results) + (
                        (first + lane) * results.shape[1] + pair * wide * times
                    )
                    for z in range(pivots):
                        for t in range(times):
                            source = scalars(out + (t * wide + z * times)) + lane
                            for v in range(times):
                                target[v] = source[v * LANES]
                            target = target + times
