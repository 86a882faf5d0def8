"""The median heuristic, on bases that have passed the door."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tenskern.backend._call import Call
from tenskern.backend._ops import Array, ops
from tenskern.grassmann._angles import cusp
from tenskern.grassmann._measures import assemble
from tenskern.grassmann._stacks import Sides
from tenskern.kernels._family import Member

_SAMPLE = 512


def median_distance(
    call: Call, member: Member, modes: Sequence[Array], *, weighted: bool = False
) -> float:
    """The median of ``sqrt(m - s)`` over pairs that differ, or 1 if none do.

    `modes` holds one stack of bases for each factor, over which ``m - s`` is averaged.
    """
    count = len(modes[0])
    if count < 2:
        return 1.0
    sample = np.sort(np.random.default_rng(0).permutation(count)[:_SAMPLE])
    plain = replace(call, dtype=call.work, tracked=False)
    radial = replace(member, kind="laplace")
    floor = (4 * cusp(call, max(bases.shape[2] for bases in modes))) ** 2
    squares = []
    for bases in modes:
        with ops.scope(call.device):
            sides = Sides(plain, ops.detach(bases)[ops.constant(sample, bases)])
        source = radial.source(sides, weighted=weighted)
        matrix = ops.to_numpy(assemble(sides, source, [source]))
        squares.append(matrix[np.triu_indices(len(sample), 1)])
    informative = [x for x in squares if x.max() > floor]
    if not informative:
        return 1.0
    mean = np.mean(informative, axis=0)
    return math.sqrt(np.median(mean[mean > floor / len(informative)]))


def settled(
    call: Call, member: Member, modes: Sequence[Array], *, weighted: bool = False
) -> Member:
    """`member`, with the median bandwidth of these bases if it asked for that."""
    if member.bandwidth is not None:
        return member
    return replace(member, bandwidth=median_distance(call, member, modes, weighted=weighted))
