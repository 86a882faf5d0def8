# mypy: ignore-errors
"""The products of the columns of thin matrices, one matrix in each lane."""

import numpy as np

from tenskern._simd._internal import (
    LANES,
    address,
    deinterleave,
    into_lanes,
    kernel,
    launch,
    pointer,
    splat,
)


def column_products(matrices):
    count, depth, rank = matrices.shape
    result, scratch = np.empty((count, rank, rank)), rank * (rank + 64)
    launch(_column_products, [matrices], [result], rank, scratch=scratch, work=4 * depth * rank)
    return result


@kernel
def _column_products(matrices, products, rank, memory):
    total = pointer(memory)
    run, size = total + rank * rank, matrices.shape[1]
    for first in range(0, len(matrices), LANES):
        for i in range(rank * rank):
            total[i] = splat(0.0)
        for start in range(0, size, 64 * rank):
            length, source = min(64 * rank, size - start), address(matrices) + first * size
            into_lanes(source + start, size, len(matrices) - first, length, run)
            for i in range(rank):
                for j in range(i + 1):
                    part = splat(0.0)
                    for k in range(0, length, rank):
                        part += run[k + i] * run[k + j]
                    total[i * rank + j] = total[j * rank + i] = total[i * rank + j] + part
        deinterleave(total, products, first)
