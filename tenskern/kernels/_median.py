"""The median heuristic, on validated bases."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, indices, ops
from tenskern._engine import Call, Parameter, float_if_readable
from tenskern._linalg import max_abs, safe_divisor
from tenskern.grassmann._internal import BasisPair, cusp
from tenskern.kernels._family import GrassmannKernel

SAMPLE = 512


def median_distance(
    call: Call, kernel: GrassmannKernel, modes: Sequence[Array], *, weighted: bool = False
) -> Parameter:
    """The median of ``sqrt(m - s)`` over pairs that differ, or 1 if none do.

    `modes` holds one (..., n, d, p) stack of bases for each factor, over which ``m - s`` is
    averaged. Each of a batch of stacks has its own median, as (..., 1, 1).
    """
    if modes[0].shape[-3] < 2:
        return 1.0
    plain = replace(call.wide, tracked=False)
    radial = replace(kernel, kind="laplace", bandwidth=1.0)
    floor = (4 * cusp(call, max(bases.shape[-1] for bases in modes))) ** 2
    total: Array = 0.0
    informative: Array = 0.0
    for bases in modes:
        pair = BasisPair(plain, sample(bases, -3))
        squares = pair.matrix(radial.source(pair, weighted=weighted))
        varies = ops.astype(max_abs(squares, 2) > floor, plain.work)
        total, informative = total + squares * varies, informative + varies
    return float_if_readable(
        tl.sqrt(median_where(total / safe_divisor(informative), total > floor, 1.0))
    )


def sample(items: Array, axis: int = 0) -> Array:
    """A fixed sample of at most 512 items, without their derivative."""
    return ops.take(ops.detach(items), _sample(items, items.shape[axis]), axis)


@constant_table
def _sample(count: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(count)[:SAMPLE])


def median_where(values: Array, kept: Array, default: float) -> Array:
    """The median of each matrix's `kept` values, or `default` without any. It reads nothing back.

    That of one matrix has no axes, and those of a batch are (..., 1, 1).
    """
    batch, size = tuple(values.shape[:-2]), math.prod(values.shape[-2:])
    ranked = tl.sort(tl.where(kept, values, math.inf).reshape(-1, size), axis=1).reshape(-1)
    count = kept.reshape(-1, size).sum(1)
    start = size * indices(values, len(count))
    low, high = (ops.take(ranked, start + middle // 2, 0) for middle in (tl.abs(count - 1), count))
    medians = tl.where(count > 0, 0.5 * low + 0.5 * high, default)
    return medians.reshape((*batch, 1, 1) if batch else ())
