"""The median heuristic, on bases that have passed the door."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, ops
from tenskern._engine import Call, max_abs, safe_divisor
from tenskern.grassmann._internal import Sides, assemble, cusp
from tenskern.kernels._family import Member

_SAMPLE = 512


def median_distance(
    call: Call, member: Member, modes: Sequence[Array], *, weighted: bool = False
) -> Array:
    """The median of ``sqrt(m - s)`` over pairs that differ, or 1 if none do; on the device.

    `modes` holds one stack of bases for each factor, over which ``m - s`` is averaged.
    """
    plain = replace(call, dtype=call.work, tracked=False)
    radial = replace(member, kind="laplace")
    floor = (4 * cusp(call, max(bases.shape[2] for bases in modes))) ** 2
    with ops.scope(call.device):
        if len(modes[0]) < 2:
            return ops.constant(1.0, plain.load(modes[0]))
        total: Array = 0.0
        informative: Array = 0.0
        for bases in modes:
            sides = Sides(plain, sample(bases))
            source = radial.source(sides, weighted=weighted)
            squares = assemble(sides, source, [source])
            varies = ops.astype(max_abs(squares, 2) > floor, plain.work)
            total, informative = total + squares * varies, informative + varies
        return tl.sqrt(median_where(total / safe_divisor(informative), total > floor, 1.0))


def sample(items: Array) -> Array:
    """A fixed sample of at most 512 items, without their gradient."""
    return ops.take(ops.detach(items), _sample(items, len(items)), 0)


@constant_table
def _sample(count: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(count)[:_SAMPLE])


def median_where(values: Array, kept: Array, default: float) -> Array:
    """The median of the `kept` values, or `default` without any. It reads nothing back."""
    ranked = tl.sort(tl.where(kept, values, math.inf).reshape(-1), axis=0)
    count = kept.sum().reshape(1)
    low, high = ops.take(ranked, tl.abs(count - 1) // 2, 0), ops.take(ranked, count // 2, 0)
    return tl.where(count > 0, 0.5 * low + 0.5 * high, default).reshape(())


def settled(
    call: Call, member: Member, modes: Sequence[Array], *, weighted: bool = False
) -> Member:
    """`member`, with the median bandwidth of these bases if it asked for that."""
    if member.bandwidth is not None:
        return member
    width = median_distance(call, member, modes, weighted=weighted)
    return replace(member, bandwidth=float(width) if call.may_wait else width)
