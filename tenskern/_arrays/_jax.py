"""The primitives on JAX."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import fields
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tenskern._arrays import _jax_groups, _jax_host, _jax_loops, _jax_solvers, _numpy
from tenskern._arrays._numpy import Backward, HostJob, Rule
from tenskern._arrays._ops import Array, Device, using_backend
from tenskern._arrays._types import HostArray

_underived = ContextVar("tenskern_underived", default=False)  # while `jitted` traces a function


class Primitives(_numpy.Primitives):
    """Devices are JAX's own objects; None stands for wherever JAX places a traced array."""

    name = "jax"
    xp = jnp
    mutable = False

    def owns(self, x: object) -> bool:
        return isinstance(x, jax.Array)

    def device(self, x: Array) -> Device:
        if isinstance(x, jax.core.Tracer) or len(x.devices()) > 1:
            return None
        return x.device

    def find_device(self, name: str | None) -> Device:
        if name is None:
            return None
        platform, _, index = name.partition(":")
        try:
            return jax.devices(platform)[int(index or 0)]
        except (IndexError, RuntimeError, ValueError):
            raise ValueError(f"JAX has no device {name!r}; it finds {jax.devices()}") from None

    def is_gpu(self, device: Device) -> bool:
        return (jax.default_backend() if device is None else device.platform) != "cpu"

    def has_float64(self) -> bool:
        """TensorLy turns it on, but a program may turn it off again."""
        return bool(jax.dtypes.canonicalize_dtype(np.float64) == np.float64)

    def memory(self, device: Device) -> float:
        statistics = (device or jax.devices()[0]).memory_stats()
        return statistics["bytes_limit"] if statistics else super().memory(device)

    def solver_workspace(self, device: Device, side: int) -> int:
        # Up to side 32, JAX calls a Jacobi solver that needs next to none.
        return _numpy.CUDA_SOLVER_WORKSPACE if side > 32 and self.is_gpu(device) else 0

    def scope(self, device: Device) -> AbstractContextManager[Any]:
        return jax.default_matmul_precision("highest")

    def synchronize(self, device: Device) -> None:
        jax.block_until_ready(jax.live_arrays(device and device.platform))  # type: ignore[no-untyped-call]

    def from_numpy(self, x: Array, device: Device) -> Array:
        # The caller may yet change x. On a CPU, JAX adopts an aligned copy and makes no other.
        copy = _numpy.aligned_empty(x.shape, x.dtype.newbyteorder("="))
        copy[...] = x
        return jax.device_put(copy, device)

    def adopted(self, x: HostArray, device: Device) -> Array:
        return jax.device_put(x, device)

    def to_numpy(self, x: Array) -> Array:
        return np.array(x.astype("float32") if x.dtype == jnp.bfloat16 else x)

    def host_view(self, x: Array) -> Array | None:
        device = self.device(x)
        return None if device is None or self.is_gpu(device) else np.asarray(x)

    def astype(self, x: Array, dtype: str) -> Array:
        return x if x.dtype == dtype and not x.weak_type else x.astype(dtype)

    def empty(self, shape: Sequence[int], dtype: str, device: Device) -> Array:
        return jnp.empty(tuple(shape), dtype, device=device)

    def contiguous(self, x: Array) -> Array:
        return x

    def strides(self, x: Array) -> Sequence[int]:
        return (0,) * x.ndim  # every reshape is as good as a view

    def sum(self, x: Array, axis: int | tuple[int, ...]) -> Array:
        return jnp.sum(x, axis, keepdims=True)

    def solve_eigh(self, x: Array) -> tuple[Array, Array]:
        return _jax_solvers.eigh(x)

    def inv(self, x: Array) -> Array:
        return _jax_solvers.inv(x)

    def cholesky(self, x: Array) -> Array:
        return _jax_solvers.cholesky(x)

    def det(self, x: Array) -> Array:
        return _jax_solvers.det(x)

    def log_abs_det(self, x: Array) -> Array:
        return _jax_solvers.log_abs_det(x)

    def traces(self, *arrays: Array) -> bool:
        # Within jit, even operations on real arrays give tracers.
        return _are_traced(*arrays, jax.lax.neg(np.float32(0)))

    def under_transform(self, job: HostJob, arrays: Sequence[Array]) -> Sequence[Array] | None:
        return _jax_host.bind(job, arrays)

    def may_cut(self, *arrays: Array) -> bool:
        # A loop over a batch that is sharded would gather it on every device.
        return _jax_host.on_one_device() and super().may_cut(*arrays)

    def samples(self, *arrays: Array) -> int:
        return max(map(_jax_host.samples, arrays), default=1)

    def in_turn(
        self, step: Any, store: Any, state: Any, starts: HostArray, sizes: Any, *, traced: bool
    ) -> Any:
        if traced:
            return _jax_loops.scan(step, store, state, starts, sizes)
        for row in starts:
            state = store(state, step(*_jax_loops.slices(row, sizes)), *row.tolist())
        return state

    def in_groups(self, function: Callable[[], Any], samples: int, room: int) -> Any:
        return _jax_groups.in_groups(function, samples, room)

    def written(self, x: Array, block: Array, corner: Sequence[Any]) -> Array:
        return _jax_loops.written(x, block, corner)

    def jitted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        refused = set()

        @jax.jit
        @wraps(function)
        def compiled(*arrays: Array) -> Any:
            token = _underived.set(True)
            try:
                return function(*arrays)
            finally:
                _underived.reset(token)

        def call(*arrays: Array) -> Any:
            if (shapes := tuple(x.shape for x in arrays)) not in refused:
                try:
                    return compiled(*arrays)
                except jax.errors.JAXTypeError:  # the class of all errors about a tracer's value
                    refused.add(shapes)
            return NotImplemented

        return call

    def only_if(self, needed: Array, function: Callable[[Array], Array], x: Array) -> Array:
        if not _are_traced(needed):
            return function(x) if needed else x
        return jax.lax.cond(needed, function, lambda x: x, x)

    def unmapped(self, function: Any, x: Array) -> tuple[Array, ...]:
        if not self.tracks(x):
            return function(x)
        whole = jax.custom_batching.custom_vmap(function)

        @whole.def_vmap
        def _(size: int, batched: list[bool], x: Array) -> tuple[Any, Any]:
            with _later():
                results = self.unmapped(function, jax.lax.collapse(x, 0, 2))
            results = tuple(y.reshape(x.shape[:2] + y.shape[1:]) for y in results)
            return results, (True,) * len(results)

        return whole(x)

    def tracks(self, *arrays: Array) -> bool:
        return _are_traced(*arrays) and not _underived.get()

    def detach(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x) if self.tracks(x) else x

    def with_derivative(self, value: Array, x: Array, forward: Rule, backward: Rule) -> Array:
        @jax.custom_jvp
        def function(value: Array, x: Array) -> Array:
            return value

        @function.defjvp
        def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
            with _later():
                result = function(*primals)
                return result, forward(tangents[1], result, primals[1])

        return function(self.detach(value), x)

    def with_backward(
        self, value: Array, inputs: Sequence[Array], backward: Backward, *saved: Array, formula: Any
    ) -> Array:
        @jax.custom_vjp
        def function(value: Array, inputs: Any, saved: Any) -> Array:
            return value

        def pull(kept: Any, gradient: Array) -> tuple[None, Any, None]:
            with _later():
                return None, _undifferentiable(tuple(backward(gradient, *kept[1])), kept[0]), None

        function.defvjp(lambda value, inputs, saved: (value, (inputs, saved)), pull)
        return function(self.detach(value), tuple(inputs), tuple(map(self.detach, saved)))


PRIMITIVES = Primitives()
for _container in _numpy.CONTAINERS:
    jax.tree_util.register_dataclass(_container, [x.name for x in fields(_container)], [])


def _are_traced(*arrays: Array) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in arrays)


@contextmanager
def _later() -> Iterator[None]:
    """JAX may call a derivative's rule after the operator has returned."""
    with using_backend("jax"), PRIMITIVES.scope(None):
        yield


@jax.custom_jvp
def _undifferentiable(gradients: Any, sources: Any) -> Any:
    return gradients


@_undifferentiable.defjvp
def _(primals: Any, tangents: Any) -> Any:
    raise RuntimeError(_numpy.NO_HIGHER_DERIVATIVE)
