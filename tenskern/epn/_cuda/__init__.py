"""The CUDA kernel that forms a moment, normalises it and packs it, in shared memory."""

from typing import TYPE_CHECKING

from tenskern._arrays import Array, Device, Weights, get_config, ops
from tenskern._cuda import C_TYPES, Kernel, cuda_route, fits, launch
from tenskern._engine import Call, Policy, is_fixed
from tenskern._linalg import LARGEST_JACOBI, jacobi_bytes, jacobi_threads, simplices
from tenskern.algebra._internal import centred

if TYPE_CHECKING:
    from tenskern.epn._pool import Pooling

# One block reads all the vectors of a set. A longer set is left to the matrix products, which
# share it among all of the GPU's processors.
_MOST_VECTORS = 4096


def pooling_kernel(
    source: str, pooling: "Pooling", side: int, dtype: str, **constants: int
) -> Kernel:
    """A kernel that is built on pooling.cuh, with room for its `Pool`."""
    order, tile, pitch = pooling.rule.order, max(32, side), side + side % 2 + 1
    numbers = (simplices.simplex_size(side, 3) if order == 3 else 1) + tile * (2 * pitch + 1) + side
    shared_bytes = jacobi_bytes(side, "float64") + 8 * numbers + side * (side + 6) + 8
    constants |= {"SIDE": side, "ORDER": order, "WHITEN": int(pooling.method == "whiten")}
    macros: tuple[tuple[str, int | str], ...] = (*constants.items(), ("REAL", C_TYPES[dtype]))
    return Kernel(source, macros, jacobi_threads(side), shared_bytes=shared_bytes)


def can_fuse(pooling: "Pooling", side: int, count: int, work: str) -> bool:
    """Whether pooling.cuh has these options. It works in float64, which must be allowed."""
    rule = pooling.rule
    known = (pooling.method, rule.order) in (("tepn", 3), ("whiten", 2), ("whiten", 3))
    fixed = is_fixed(rule.gamma, rule.entry_gamma, pooling.ridge)
    plain = fixed and rule.function == "power" and not rule.is_identity
    double = work == "float64" or get_config().precision == "double"
    return known and plain and double and 0 < side <= LARGEST_JACOBI and 0 < count <= _MOST_VECTORS


def _kernel(pooling: "Pooling", side: int, count: int, work: str, device: Device) -> Kernel | None:
    if not can_fuse(pooling, side, count, work):
        return None
    kernel = pooling_kernel("epn/_cuda/pooled.cu", pooling, side, work)
    return kernel if fits(kernel, device) else None


def _cost(chosen: Policy, call: Call, pooling: "Pooling", side: int, count: int) -> int | None:
    if not chosen.cuda or call.tracked or not _kernel(pooling, side, count, call.work, call.device):
        return None
    return (5 if pooling.centre else 3) * side * count + (
        2 if pooling.rule.entry_gamma == 1 else 6
    ) * pooling.size(side)


@cuda_route(cost=_cost)
def cuda_pooled(
    pooling: "Pooling", columns: Array, weights: Weights, scale: Array, positive: bool
) -> Array:
    return _launch(pooling, columns, weights, None, scale)


@cuda_route()
def cuda_pooled_vectors(
    pooling: "Pooling", vectors: Array, weights: Weights, scale: Array
) -> Array:
    """The kernel scales the vectors as it reads them, where they lie."""
    if pooling.centre:
        return NotImplemented
    return _launch(pooling, vectors.swapaxes(1, 2), weights, scale, scale[:, :, 0])


def _launch(
    pooling: "Pooling", columns: Array, weights: Weights, divisors: Array, scale: Array
) -> Array:
    (items, side, count), dtype, device = columns.shape, ops.dtype(columns), ops.device(columns)
    if not (kernel := _kernel(pooling, side, count, dtype, device)):
        return NotImplemented
    rule, result = pooling.rule, ops.empty((items, pooling.size(side)), dtype, device)
    columns = centred(columns, weights) if pooling.centre else columns
    if ops.owns(weights):
        shares = ops.broadcast_to(ops.astype(weights, dtype), (items, 1, count)), 0.0
    else:
        shares = None, float(1 if weights is None else weights)
    finishes = rule.entry_gamma == 1  # a closing power comes before the scale and the packing
    scales = None if scale is None or not finishes else ops.astype(scale, dtype)
    options = float(rule.gamma), float(pooling.ridge), bool(finishes and pooling.weighted)
    launch(kernel, items, columns, *shares, divisors, scales, *options, result)
    return result if finishes else pooling.packed(result, side, scale, rule.order)
