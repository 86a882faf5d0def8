"""JAX's loop over the chunks of a call.

XLA may run the steps of a traced Python loop in any order, and a derivative keeps every step's
intermediate results. A `scan` runs one chunk at a time, and its backward pass computes each anew.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp

from tenskern._arrays._ops import Array
from tenskern._arrays._types import HostArray

_Slice: Any = type(jax.ds(0, 1))


class _NeedsIndices(Exception):
    """A step asked which items its run holds, as one that reads ragged sequences does."""


class _Run(_Slice):  # type: ignore[misc]
    """A slice whose start is traced. It can index JAX's arrays only."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise _NeedsIndices


jax.tree_util.register_pytree_node_class(_Run)


def scan(
    step: Callable[..., Any], store: Callable[..., Any], state: Any, starts: HostArray, sizes: Any
) -> Any:
    """`Primitives.in_turn` under a trace."""

    def on_runs(row: Array, number: Array) -> Any:
        return jax.checkpoint(lambda row: step(*map(_Run, row, sizes)), prevent_cse=False)(row)

    def on_slices(row: Array, number: Array) -> Any:
        steps = [partial(step, *slices(row, sizes)) for row in starts]
        return jax.lax.switch(number, [jax.checkpoint(x, prevent_cse=False) for x in steps])

    def loop(compute: Callable[[Array, Array], Any]) -> Any:
        def body(state: Any, place: Any) -> Any:
            return store(state, compute(*place), *place[0]), None

        return jax.lax.scan(body, state, (jnp.asarray(starts), jnp.arange(len(starts))))[0]

    try:
        return loop(on_runs)
    except _NeedsIndices:  # each step is then traced by itself
        return loop(on_slices)


def slices(starts: HostArray, sizes: Sequence[int]) -> list[slice]:
    return [slice(x, x + size) for x, size in zip(starts.tolist(), sizes, strict=True)]


def written(x: Array, block: Array, corner: Sequence[Any]) -> Array:
    """`Primitives.written`."""
    traced = any(isinstance(y, jax.core.Tracer) for y in (x, block))
    return (_written if traced else _written_in_place)(x, block, corner)


def _written(x: Array, block: Array, corner: Sequence[Any]) -> Array:
    return jax.lax.dynamic_update_slice(x, block, [jnp.asarray(i, int) for i in corner])


_written_in_place = jax.jit(_written, donate_argnums=0)
