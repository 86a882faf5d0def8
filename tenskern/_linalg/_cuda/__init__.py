"""The CUDA kernels for small eigenproblems and determinants."""

from tenskern._arrays import Array, ops
from tenskern._cuda import C_TYPES, Kernel, cuda_route, fits, launch
from tenskern._engine import BYTES

# Two matrices of this side fit the shared memory of a block.
LARGEST_JACOBI = 64
# A thread holds a matrix of this side in registers and, from side 10 or so, in its cache.
LARGEST_IN_REGISTERS = 12


def jacobi_threads(side: int) -> int:
    """A block in which each thread has a few of a round's 3 side^2 / 4 pairs of entries."""
    return 32 if side <= 10 else 64 if side <= 16 else 128 if side <= 28 else 256


def jacobi_bytes(side: int, dtype: str) -> int:
    """Room for `Eigen`, of jacobi.cuh."""
    even = side + side % 2
    return BYTES[dtype] * ((even + side) * (even + 1) + side + even + 32) + 4 * even


def eigh_kernel(side: int, dtype: str) -> Kernel:
    constants = ("SIDE", side), ("REAL", C_TYPES[dtype])
    source, threads = "_linalg/_cuda/descending_eigh.cu", jacobi_threads(side)
    return Kernel(source, constants, threads, shared_bytes=jacobi_bytes(side, dtype))


def determinant_kernel(side: int, dtype: str) -> Kernel:
    constants = ("SIDE", side), ("REAL", C_TYPES[dtype])
    return Kernel("_linalg/_cuda/log_abs_det.cu", constants, 128, items_per_block=128)


@cuda_route()
def cuda_descending_eigh(x: Array) -> tuple[Array, Array]:
    (count, side), dtype, device = x.shape[:2], ops.dtype(x), ops.device(x)
    suits = 0 < side <= LARGEST_JACOBI and dtype in C_TYPES
    if not (suits and fits(kernel := eigh_kernel(side, dtype), device)):
        return NotImplemented
    values, vectors = ops.empty((count, side), dtype, device), ops.empty(x.shape, dtype, device)
    launch(kernel, count, x, values, vectors)
    return values, vectors


def launch_log_abs_det(matrices: Array) -> Array:
    """``log |det|`` of (n, p, p) or (n, m, p, p) matrices, or NotImplemented."""
    side, dtype, device = matrices.shape[-1], ops.dtype(matrices), ops.device(matrices)
    suits = 0 < side <= LARGEST_IN_REGISTERS and dtype in C_TYPES and matrices.ndim in (3, 4)
    if not (suits and fits(kernel := determinant_kernel(side, dtype), device)):
        return NotImplemented
    blocks = matrices if matrices.ndim == 4 else matrices[:, None]
    logs = ops.empty(matrices.shape[:-2], dtype, device)
    launch(kernel, blocks.shape[0] * blocks.shape[1], blocks, logs)
    return logs
