"""Batched solvers."""

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import accelerated

SOLVER_BATCH = 16384


def eigh(x: Array) -> tuple[Array, Array]:
    """Eigenvalues, largest first, and eigenvectors of symmetric (n, d, d) matrices."""
    x = ops.detach(x)
    if len(x) > SOLVER_BATCH and ops.is_gpu(ops.device(x)):
        values, vectors = zip(*map(eigh, ops.split(x, SOLVER_BATCH)), strict=True)
        return tl.concatenate(values, axis=0), tl.concatenate(vectors, axis=0)
    return descending_eigh(x)


@accelerated("_eigen")
def descending_eigh(x: Array) -> tuple[Array, Array]:
    negated, basis = ops.solve_eigh(-x)  # cheaper than reversing the columns
    return -negated, basis


@accelerated("_eigen")
def inv_definite(x: Array) -> Array:
    return ops.inv(x)
