"""The CUDA kernel that takes SCK from coordinates to packed descriptors."""

import numpy as np

from tenskern._arrays import Array, Parameter, indices, ops
from tenskern._cuda import Kernel, cuda_route, fits, is_reachable, launch
from tenskern._engine import Collection, Part, is_fixed
from tenskern.descriptors._pivots import Pivots
from tenskern.descriptors._sequences import describe_parts
from tenskern.epn._internal import Pooling, can_fuse, pooling_kernel


def descriptor_kernel(
    pooling: Pooling, coordinates: int, pivots: int, side: int, dtype: str
) -> Kernel:
    source = "descriptors/_cuda/joint_descriptors.cu"
    return pooling_kernel(source, pooling, side, dtype, COORDINATES=coordinates, PIVOTS=pivots)


@cuda_route()
def cuda_joint_descriptors(
    sequences: Collection,
    space: Pivots,
    time: Pivots,
    time_weight: Parameter,
    pooling: Pooling,
    progress: bool,
) -> Array:
    """It leaves centring, a closing power and exponents that can overflow to `pool`'s kernel."""
    call, rule, (joints, coordinates) = sequences.call, pooling.rule, sequences.rest
    side = coordinates * space.count + time.count
    fixed = is_fixed(space.bandwidth, time.bandwidth, time_weight) and not call.tracked
    known = fixed and can_fuse(pooling, side, int(sequences.lengths.max()), call.work)
    if not known or pooling.centre or rule.entry_gamma != 1 or rule.gamma > 1:
        return NotImplemented
    dtype = "float32" if call.dtype == "float32" else "float64"
    kernel, size = (
        descriptor_kernel(pooling, coordinates, space.count, side, dtype),
        pooling.size(side),
    )
    items = sequences.items if isinstance(sequences.items, list) else [sequences.items]
    one_of_each_class = {type(x): x for x in items}.values()
    if not (fits(kernel, call.device) and is_reachable(*filter(ops.owns, one_of_each_class))):
        return NotImplemented
    maps = _pivot_map(space, 1 - time_weight), _pivot_map(time, time_weight)
    options = float(rule.gamma), float(pooling.ridge), pooling.weighted

    def describe(part: Part) -> Array:
        poses = ops.astype(sequences.concatenated(part), "float64")
        lengths = sequences.lengths[part]
        if lengths.min() == lengths.max():  # an upload would make PyTorch wait for its stream
            bounds = indices(poses, len(lengths) + 1) * int(lengths[0])
        else:
            bounds = ops.constant(np.cumsum(np.r_[0, lengths], dtype="int64"), poses)
        result = ops.empty((len(lengths), joints, size), dtype, call.device)
        launch(kernel, len(lengths) * joints, poses, bounds, *maps, *options, result)
        return result

    def cost(frames: int) -> int:
        return 2 * size + 4 * coordinates * frames

    return describe_parts(sequences, describe, joints, size, cost, progress=progress)


def _pivot_map(pivots: Pivots, weight: float) -> tuple[float, ...]:
    """The members of the kernel's `PivotMap`."""
    spacing, width = (pivots.high - pivots.low) / (pivots.count - 1), pivots.bandwidth
    return pivots.gain(weight), 1 / width, pivots.low / width, spacing / width
