# mypy: ignore-errors
"""Divided differences of a function at each pair of eigenvalues, in one pass."""

import numpy as np

from tenskern._simd._internal import kernel, launch


def divided_differences(values, mapped, slopes, tie):
    if not values.size or not values.shape == mapped.shape == slopes.shape:
        return NotImplemented
    count, side = values.shape
    result = np.empty((count, side, side))
    launch(_differences, [values, mapped, slopes], [result], tie, work=4 * side**2)
    return result


@kernel
def _differences(values, mapped, slopes, results, tie, memory):
    count, side = values.shape
    for item in range(count):
        x, y, dy = values[item], mapped[item], slopes[item]
        for i in range(side):
            row, own, own_mapped, half = results[item, i * side :], x[i], y[i], 0.5 * dy[i]
            for j in range(side):
                gap = own - x[j]
                tied = abs(gap) <= tie * max(abs(own), abs(x[j]))
                quotient, mean = (own_mapped - y[j]) / gap, half + 0.5 * dy[j]
                row[j] = mean if tied else quotient
