"""The CUDA kernel that takes SCK from coordinates to packed descriptors."""

import numpy as np

from tenskern._arrays import Array, HostArray, Parameter, ops
from tenskern._cuda import Kernel, cuda_route, fits, is_reachable, launch
from tenskern._engine import Collection, budget, ensure_fits, even_slices, is_fixed
from tenskern._utils import progress_bar
from tenskern.descriptors._pivots import Pivots
from tenskern.epn._internal import Pooling, can_fuse, pooling_kernel

# The sequences' bounds travel among a launch's parameters, which may take 4 KB in all. To upload
# them would make PyTorch wait for its stream.
_SEQUENCES_AT_ONCE = 448


def descriptor_kernel(
    pooling: Pooling, coordinates: int, pivots: int, side: int, dtype: str
) -> Kernel:
    source = "descriptors/_cuda/joint_descriptors.cu"
    sizes = {"COORDINATES": coordinates, "PIVOTS": pivots, "SEQUENCES": _SEQUENCES_AT_ONCE}
    return pooling_kernel(source, pooling, side, dtype, **sizes)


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
    side, longest = coordinates * space.count + time.count, int(sequences.lengths.max())
    fixed = is_fixed(space.bandwidth, time.bandwidth, time_weight) and not call.tracked
    known = fixed and can_fuse(pooling, side, longest, call.work)
    if not known or pooling.centre or rule.entry_gamma != 1 or rule.gamma > 1:
        return NotImplemented
    dtype = "float32" if call.dtype == "float32" else "float64"
    kernel = descriptor_kernel(pooling, coordinates, space.count, side, dtype)
    items = sequences.items if isinstance(sequences.items, list) else [sequences.items]
    one_of_each_class = {type(x): x for x in items}.values()
    if not (fits(kernel, call.device) and is_reachable(*filter(ops.owns, one_of_each_class))):
        return NotImplemented
    maps = _pivot_map(space, 1 - time_weight), _pivot_map(time, time_weight)
    options = float(rule.gamma), float(pooling.ridge), bool(pooling.weighted)
    size = pooling.size(side)
    cost = joints * (2 * size + 4 * coordinates * longest)
    ensure_fits(call, [(len(sequences), joints * size)], cost)
    result = ops.empty((len(sequences), joints, size), call.dtype, call.device)
    most = min(_SEQUENCES_AT_ONCE, budget(call, cost).numbers // cost)
    with progress_bar(progress, len(sequences), "item") as advance:
        for part in even_slices(len(sequences), most):
            poses = ops.astype(sequences.concatenated(part), "float64")
            bounds, rows = _bounds(sequences.lengths[part]), result[part]
            packed = rows if dtype == call.dtype else ops.empty(rows.shape, dtype, call.device)
            launch(kernel, len(rows) * joints, poses, bounds, *maps, *options, packed)
            if packed is not rows:
                result[part] = ops.astype(packed, call.dtype)
            advance(len(rows))
    return result.reshape(len(sequences), joints * size)


def _bounds(lengths: HostArray) -> tuple[float, ...]:
    """The kernel's `Bounds`: each sequence's first frame, and then the end of the last."""
    return tuple(np.cumsum(np.pad(lengths, (1, _SEQUENCES_AT_ONCE - len(lengths)))).tolist())


def _pivot_map(pivots: Pivots, weight: float) -> tuple[float, ...]:
    """The members of the kernel's `PivotMap`."""
    spacing, width = (pivots.high - pivots.low) / (pivots.count - 1), pivots.bandwidth
    return pivots.gain(weight), 1 / width, pivots.low / width, spacing / width
