"""Batched solvers. Everything in this package works on chunks: arrays with one leading axis."""

import math
from collections.abc import Callable

import tensorly as tl

from tenskern._arrays import Array, get_config, matmul, ops
from tenskern._engine import formula, may_wait, route
from tenskern._linalg._cuda import cuda_descending_eigh
from tenskern._simd import simd_route, widens

# The batched solvers on CUDA refuse more than about 23,000 eigenproblems.
_SOLVER_BATCH = 16384


def gram(matrix: Array) -> Array:
    """``matrix @ matrix'``."""
    return matmul(matrix, matrix.swapaxes(-1, -2))


def symmetric_part(matrix: Array) -> Array:
    half = 0.5 * matrix
    return half + half.swapaxes(-1, -2)


def eigh(x: Array) -> tuple[Array, Array]:
    """Eigenvalues, largest first, and eigenvectors of symmetric (n, d, d) matrices.

    The result carries no derivative, since the libraries' own is NaN at repeated eigenvalues.
    """
    return descending_eigh(ops.detach(x))


@simd_route()
def compiled_descending_eigh(x: Array) -> Array:
    from tenskern._linalg._numba import _eigen

    return _eigen.descending_eigh(x)


@route(widens)
def in_compiled_float64(x: Array) -> tuple[Array, ...]:
    return tuple(ops.astype(y, "float32") for y in descending_eigh(ops.astype(x, "float64")))


@route(may_wait)
def unguarded(x: Array) -> tuple[Array, Array]:
    """The solver alone, for finite matrices, which cannot make it raise."""
    if not math.isfinite(float(x.sum())):
        return NotImplemented
    negated, basis = in_solver_batches(ops.solve_eigh, -x)
    return -negated, basis


@formula(cuda_descending_eigh, compiled_descending_eigh, in_compiled_float64, unguarded)
def descending_eigh(x: Array) -> tuple[Array, Array]:
    """The values and vectors of `eigh`. A matrix that is not finite gives NaN, not an error."""
    finite = ops.xp.isfinite(ops.sum(x, (1, 2)))
    negated, basis = in_solver_batches(ops.solve_eigh, tl.where(finite, -x, 0.0))
    # Negating is cheaper than reversing the columns.
    return tl.where(finite[:, 0], 0.0 - negated, math.nan), basis


def in_solver_batches(solve: Callable[[Array], tuple[Array, ...]], x: Array) -> tuple[Array, ...]:
    """`solve` on as many matrices at a time as a GPU's solver and its workspace allow."""
    device = ops.device(x)
    if not ops.is_gpu(device):
        return solve(x)
    room = (get_config().working_memory or ops.memory(device) // 8) // 2
    workspace = ops.solver_workspace(device, x.shape[-1])
    size = max(1, min(_SOLVER_BATCH, int(room) // max(1, workspace)))

    def in_batches(x: Array) -> tuple[Array, ...]:
        # A program that is exported for any batch size cannot hold a loop over its parts.
        if (type(x.shape[0]) is not int and ops.exports()) or x.shape[0] <= size:
            return tuple(solve(x))
        parts = zip(*map(solve, ops.split(x, size)), strict=True)
        return tuple(tl.concatenate(each, axis=0) for each in parts)

    return ops.unmapped(in_batches, x)


@simd_route()
def compiled_inv_definite(x: Array) -> Array:
    from tenskern._linalg._numba import _eigen

    return _eigen.inv_definite(x)


@formula(compiled_inv_definite)
def inv_definite(x: Array) -> Array:
    """Inverses of (n, d, d) matrices known to be symmetric and positive definite."""
    return ops.inv(x)
