# mypy: ignore-errors
"""Gathers and comparisons that take array operations several passes."""

import numpy as np

from tenskern._simd._internal import kernel, launch


def half_gaps(rows, partners):
    result = np.empty((len(rows), 1))
    partners = np.array(partners, dtype=np.uint64)  # unsigned indices need no test of their sign
    launch(_half_gaps, [rows], [result], partners, work=8 * len(partners))
    return result


def cut_and_compare(rows, distinct, places):
    simplices, gaps = np.empty((len(rows), len(distinct))), np.empty((len(rows), 1))
    tables = [np.array(x, dtype=np.uint32) for x in (distinct, places)]
    launch(_cut_and_compare, [rows], [simplices, gaps], *tables, work=8 * len(places))
    return simplices, gaps


@kernel
def _cut_and_compare(rows, simplices, gaps, distinct, places, memory):
    for item in range(len(rows)):
        row, simplex, largest, total = rows[item], simplices[item], 0.0, 0.0
        for i in range(len(simplex)):
            simplex[i] = row[distinct[i]]
        for i in range(len(row)):
            gap = abs(row[i] - simplex[places[i]])
            if not gap <= largest:  # seldom, so that no step waits for the last
                largest, total = max(largest, gap), total + gap
        gaps[item, 0] = largest + 0 * total  # NaN stays NaN


@kernel
def _half_gaps(rows, results, partners, memory):
    for item in range(len(rows)):
        row, largest = rows[item], 0.0
        for i in range(len(row)):
            gap = abs(0.5 * row[i] - 0.5 * row[partners[i]])
            if gap > largest:
                largest = gap
        results[item, 0] = largest
