"""A whole call as one JAX primitive, which NumPy runs on a CPU.

Its derivatives are the formula's, and so is what it lowers to for an export or another device.
`jax.pure_callback` cannot tell those cases apart, and it copies its operands on XLA's own thread
pool, for which a callback must never wait.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tenskern._arrays._jax_groups import of_some
from tenskern._arrays._numpy import HostJob, Layouts
from tenskern._arrays._ops import Array
from tenskern._arrays._types import HostArray

Formula: TypeAlias = Callable[..., Sequence[Array]]

_call: Any = Primitive("tenskern_call")
_call.multiple_results = True


def bind(job: HostJob, arrays: Sequence[Array]) -> Sequence[Array] | None:
    """The job's results, or None where it is clear already that only the formula will run."""
    whole = [*map(_unmapped, arrays)]
    if not on_one_device():
        return None
    if any(hasattr(x, "primal") for x in whole) or not job.repays([x.shape for x in whole], 0):
        return None
    return _call.bind(*arrays, job=job, formula=job.formula, depth=0)


def on_one_device() -> bool:
    """Whether no traced array can be sharded."""
    return jax.device_count() == 1 and jax.sharding.get_abstract_mesh().empty


def _unmapped(x: Array) -> Array:
    """`x` with the axes that enclosing calls of `vmap` hide."""
    return _unmapped(x.val) if hasattr(x, "batch_dim") else x


def samples(x: Array) -> int:
    """How many samples of enclosing calls of `vmap` the array `x` stands for."""
    if hasattr(x, "primal"):
        return samples(x.primal)
    if not hasattr(x, "batch_dim"):
        return 1
    size = 1 if x.batch_dim is None else x.val.shape[x.batch_dim]
    return samples(x.val) * (size if type(size) is int else 1)


def _results(*arrays: Any, formula: Formula, **_: object) -> Any:
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in arrays]  # type: ignore[no-untyped-call]
    return jax.make_jaxpr(lambda *x: formula(*x, whole=True))(*shapes).out_avals


def _layouts(results: Sequence[Any]) -> Layouts:
    return [(x.shape, x.dtype) for x in results]


def _eager(*arrays: Array, job: HostJob, formula: Formula, depth: int) -> Sequence[Array]:
    if not job.repays([x.shape for x in arrays], depth):
        return formula(*arrays)
    views = [*map(np.asarray, arrays)]
    results = job.run(
        views, depth, lambda: _layouts(_results(*map(jax.typeof, arrays), formula=formula))
    )
    return [jax.device_put(x) for x in results]


def _traced(context: Any, *operands: Any, formula: Formula, **_: object) -> Any:
    return mlir.lower_fun(formula, multiple_results=True)(context, *operands)


def _on_cpu(context: Any, *operands: Any, job: HostJob, formula: Formula, depth: int) -> Any:
    exported = context.module_context.lowering_parameters.for_export
    if exported or not job.repays([x.shape for x in context.avals_in], depth):
        return _traced(context, *operands, formula=formula)
    _wait_at_exit()
    given, layouts = context.avals_in, _layouts(context.avals_out)

    def callback(*views: HostArray) -> tuple[HostArray, ...]:
        results = zip(job.run(views, depth, lambda: layouts), layouts, strict=True)
        return tuple(np.asarray(x, dtype, order="C") for x, (_, dtype) in results)

    return mlir.emit_python_callback(
        context, callback, None, list(operands), given, context.avals_out, has_side_effect=False
    )[0]


@cache
def _wait_at_exit() -> None:
    """A callback that runs while Python shuts down aborts the process, so wait for XLA's queue.

    `atexit` is too late: by then a callback can start no threads.
    """

    def wait() -> None:
        x = jax.device_put(np.ones((64, 64), "float32"), jax.devices("cpu")[0])
        (x @ x).block_until_ready()  # less work would run at once, ahead of the queue

    threading._register_atexit(wait)  # type: ignore[attr-defined]


def _derivative(primals: Any, tangents: Any, *, formula: Formula, **_: object) -> Any:
    moving = [i for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)]
    of_moving = of_some(formula, primals, moving)
    return jax.jvp(of_moving, [primals[i] for i in moving], [tangents[i] for i in moving])


def _mapped(arrays: Any, axes: Any, *, job: HostJob, formula: Formula, depth: int) -> Any:
    def of_samples(*leading: Array, whole: bool = False) -> Sequence[Array]:
        given = [x[0] if axis is None else x for x, axis in zip(leading, axes, strict=True)]
        return jax.vmap(
            partial(formula, whole=whole), [None if axis is None else 0 for axis in axes]
        )(*given)

    leading = [
        jnp.expand_dims(x, 0) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(arrays, axes, strict=True)
    ]
    results = _call.bind(*leading, job=job, formula=of_samples, depth=depth + 1)
    return results, [0] * len(results)


_call.def_abstract_eval(_results)
_call.def_impl(_eager)
mlir.register_lowering(_call, _traced)
mlir.register_lowering(_call, _on_cpu, platform="cpu")
ad.primitive_jvps[_call] = _derivative
batching.primitive_batchers[_call] = _mapped
