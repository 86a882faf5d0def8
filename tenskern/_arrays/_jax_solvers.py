"""JAX's matrix solvers, in a form that cannot deadlock.

On a CPU, jaxlib runs a batched LAPACK call on a worker of XLA's thread pool, and that worker waits
while the same pool works through the batch. As many such calls side by side as there are cores
wait for each other for good. A call on one matrix waits for nobody, so here a batch is a compiled
loop over single matrices, and the axes that `vmap` adds join that loop.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

Solution = TypeVar("Solution")


def _one_by_one(solve: Callable[[jax.Array], Solution]) -> Callable[[jax.Array], Solution]:
    """`solve` for (..., d, d) matrices. It has no derivative."""

    @custom_vmap
    def solver(x: jax.Array) -> Solution:
        batch = x.shape[:-2]
        matrices = x.reshape(-1, *x.shape[-2:])
        found = jax.lax.platform_dependent(matrices, cpu=partial(jax.lax.map, solve), default=solve)
        return jax.tree.map(lambda y: y.reshape(batch + y.shape[1:]), found)

    @solver.def_vmap
    def _(size: int, batched: list[bool], x: jax.Array) -> tuple[Solution, object]:
        found = solver(x)
        return found, jax.tree.map(lambda _: batched[0], found)

    return jax.jit(solver)


eigh = _one_by_one(lambda x: tuple(jnp.linalg.eigh(x)))
det = _one_by_one(jnp.linalg.det)
log_abs_det = _one_by_one(lambda x: jnp.linalg.slogdet(x)[1])
inv = jax.custom_jvp(_one_by_one(jnp.linalg.inv))
cholesky = jax.custom_jvp(_one_by_one(jnp.linalg.cholesky))

_product = partial(jnp.matmul, precision="highest")


@inv.defjvp
def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    inverse = inv(*primals)
    return inverse, -_product(_product(inverse, tangents[0]), inverse)


@cholesky.defjvp
def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """``dL = L T``, where T is lower triangular and ``T + T' = L^-1 dX L^-T``."""
    factor = cholesky(*primals)
    inverse = inv(factor)
    change = _product(_product(inverse, tangents[0]), inverse.mT)
    change = 0.25 * (change + change.mT)
    return factor, _product(factor, jnp.tril(change) + jnp.tril(change, -1))
