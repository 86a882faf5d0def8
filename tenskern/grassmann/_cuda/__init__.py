"""The CUDA kernel for principal angles, which finds and refines the small ones by itself."""

import math
from collections.abc import Callable

from tenskern._arrays import Array, Device, ops
from tenskern._cuda import C_TYPES, Kernel, cuda_route, fits, is_reachable, launch
from tenskern._engine import EPS, Call, TileFunction, Tiles
from tenskern._linalg import LARGEST_IN_REGISTERS, polish
from tenskern._plans import contract_chunk
from tenskern.grassmann._basis_pair import BasisPair

# One thread goes through all the rows of a pair whose angles are small.
_MOST_ROWS = 4096


def angle_kernel(larger: int, smaller: int, dtype: str) -> Kernel:
    constants = ("P", larger), ("Q", smaller), ("REAL", C_TYPES[dtype])
    return Kernel("grassmann/_cuda/sines_and_cosines.cu", constants, 128, items_per_block=128)


def _kernel(left: Array, right: Array, dtype: str, device: Device) -> Kernel | None:
    smaller, larger = sorted((left.shape[-1], right.shape[-1]))
    if not (0 < smaller <= larger <= LARGEST_IN_REGISTERS and left.shape[-2] <= _MOST_ROWS):
        return None
    return kernel if fits(kernel := angle_kernel(larger, smaller, dtype), device) else None


def _angles(
    kernel: Kernel, crosses: Array, left: Array, right: Array, near: float, *, mirrored: bool
) -> tuple[Array, Array]:
    """(n m, rank) sines and cosines, from (n, m, p, q) `crosses` and bases that broadcast."""
    n, m, p, q = crosses.shape
    if p < q:
        crosses, left, right = crosses.swapaxes(2, 3), right, left
    bases = [ops.broadcast_to(x, (n, m, *x.shape[2:])) for x in (left, right)]
    # With the pairs innermost, neighbouring threads write neighbouring entries.
    rank = min(p, q)
    both = ops.empty((2, rank, n, m), ops.dtype(crosses), ops.device(crosses))
    results = [x.swapaxes(0, 1).swapaxes(1, 2) for x in (both[0], both[1])]
    launch(kernel, n * m, crosses, *bases, near, mirrored, *results)
    sines, cosines = (x.reshape(rank, n * m).swapaxes(0, 1) for x in (both[0], both[1]))
    return sines, cosines


@cuda_route()
def cuda_sines_and_cosines(call: Call, left: Array, right: Array) -> tuple[Array, Array]:
    if not (kernel := _kernel(left, right, ops.dtype(left), ops.device(left))):
        return NotImplemented
    left, right = polish(left), polish(right)
    crosses = contract_chunk("ndp,ndq->npq", left, right)
    paired = crosses[:, None], left[:, None], right[:, None]
    return _angles(kernel, *paired, math.inf, mirrored=False)


@cuda_route()
def cuda_angle_measures(pair: BasisPair, measure: Callable[[Array, Array], Array]) -> Tiles:
    call, (p, q) = pair.call, pair.ranks
    plain = pair.left.ndim == 3 and not ops.tracks(*pair.given, *pair.weights)
    kernel = plain and _kernel(pair.left, pair.given[-1], call.work, call.device)
    if not (kernel and is_reachable(*pair.given)):
        return NotImplemented
    pair, near = pair.checked(), EPS[call.work] ** 0.25  # cosines give 3/4 of such a sine's digits

    def tile(rows: slice, columns: slice) -> Array:
        mirrored, a = pair.on_diagonal(rows, columns), polish(call.load(pair.left[rows]))
        b = a if mirrored else polish(call.load(pair.given[-1][columns]))
        crosses = contract_chunk("adp,bdq->abpq", a, b)
        angles = _angles(kernel, crosses, a[:, None], b[None], near, mirrored=mirrored)
        return measure(*angles).reshape(len(a), len(b))

    return TileFunction(tile, 2 * p * q + 10 * min(p, q), 3 * pair.left.shape[1] * max(p, q))
