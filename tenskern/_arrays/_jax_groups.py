"""A step of JAX's whose `vmap` takes a group of samples at a time, and so do its derivatives'.

`jax.custom_batching` cannot say this, since its functions have no gradient.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tenskern._arrays._ops import Array

Function: TypeAlias = Callable[..., Sequence[Array]]

_grouped: Any = Primitive("tenskern_grouped")
_grouped.multiple_results = True


def in_groups(function: Callable[[], Any], samples: int, room: int) -> Any:
    """`Primitives.in_groups`."""
    closed, results = jax.make_jaxpr(function, return_shape=True)()

    def flat(*arrays: Array) -> Sequence[Array]:
        return jax.core.eval_jaxpr(closed.jaxpr, arrays)

    size = max(1, room // max(1, _bytes(closed.jaxpr)))
    step = flat if size >= samples else partial(_bind, flat, size, closed.out_avals)
    return jax.tree.unflatten(jax.tree.structure(results), step(*closed.consts))


def _bytes(x: Any) -> int:
    """The size of all the results of a jaxpr's steps, which is the most that a gradient keeps."""
    if isinstance(x, list | tuple):
        return sum(map(_bytes, x))
    steps = getattr(x, "eqns", ())
    kinds = [result.aval for step in steps for result in step.outvars]
    own = sum(math.prod(kind.shape) * kind.dtype.itemsize for kind in kinds)
    return own + sum(_bytes([*step.params.values()]) for step in steps)


def _bind(function: Function, size: int, results: Sequence[Any], *arrays: Array) -> Sequence[Array]:
    return _grouped.bind(*arrays, function=function, size=size, results=tuple(results))


def _run(*arrays: Array, function: Function, **_: object) -> Sequence[Array]:
    return function(*arrays)


def _mapped(arrays: Any, axes: Any, *, function: Function, size: int, results: Any) -> Any:
    places = [i for i, axis in enumerate(axes) if axis is not None]
    count = arrays[places[0]].shape[axes[places[0]]]
    groups = max(1, -(-count // size))
    # Groups of one size are compiled once, so the first few samples may be taken twice.
    chosen = np.resize(np.arange(count), (groups, -(-count // groups)))

    def in_turn(*given: Array) -> Sequence[Array]:
        samples = [jnp.moveaxis(given[i], axes[i], 0) for i in places]
        each = jax.vmap(of_some(function, given, places))
        group = jax.checkpoint(lambda rows: each(*(x[rows] for x in samples)), prevent_cse=False)
        return [jax.lax.collapse(x, 0, 2)[:count] for x in jax.lax.map(group, chosen)]

    kinds = [x.update(shape=(count, *x.shape)) for x in results]
    return _bind(in_turn, max(1, size // max(1, chosen.shape[1])), kinds, *arrays), [0] * len(kinds)


def _derivative(primals: Any, tangents: Any, *, function: Function, size: int, results: Any) -> Any:
    moving = [i for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)]
    real = [i for i, x in enumerate(results) if jnp.issubdtype(x.dtype, jnp.floating)]

    def linear(*arrays: Array) -> Sequence[Array]:
        given, changes = arrays[: len(arrays) - len(moving)], arrays[len(arrays) - len(moving) :]
        found = jax.jvp(of_some(function, given, moving), [given[i] for i in moving], [*changes])
        return [found[1][i] for i in real]

    arrays = *primals, *(tangents[i] for i in moving)
    changes = dict(zip(real, _bind(linear, size, [results[i] for i in real], *arrays), strict=True))
    zeros = [ad.Zero(x.to_tangent_aval()) for x in results]
    return _bind(function, size, results, *primals), [changes.get(*x) for x in enumerate(zeros)]


def _transposed(gradients: Any, *arrays: Any, function: Function, size: int, results: Any) -> Any:
    linear = [i for i, x in enumerate(arrays) if ad.is_undefined_primal(x)]  # type: ignore[no-untyped-call]
    known = [i for i in range(len(arrays)) if i not in linear]
    kinds, count = [arrays[i].aval for i in linear], len(arrays)

    def pulled(*given: Array) -> Sequence[Array]:
        placed = dict(zip(known, given, strict=False))
        part = of_some(function, [placed.get(i) for i in range(count)], linear)
        return jax.linear_transpose(part, *kinds)([*given[len(known) :]])

    given = *(arrays[i] for i in known), *map(ad.instantiate_zeros, gradients)
    found = dict(zip(linear, _bind(pulled, size, kinds, *given), strict=True))
    return [found.get(i) for i in range(count)]


def of_some(function: Function, arrays: Sequence[Array], places: Sequence[int]) -> Function:
    """`function` of the arguments at `places`, with `arrays` for the others."""

    def call(*chosen: Array) -> Sequence[Array]:
        given = dict(zip(places, chosen, strict=True))
        return [*function(*(given.get(i, x) for i, x in enumerate(arrays)))]

    return call


_grouped.def_abstract_eval(lambda *arrays, results, **_: results)
_grouped.def_impl(_run)
mlir.register_lowering(_grouped, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_jvps[_grouped] = _derivative
ad.primitive_transposes[_grouped] = _transposed
batching.primitive_batchers[_grouped] = _mapped
