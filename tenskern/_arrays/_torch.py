"""The primitives on PyTorch."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
from typing import Any

import numpy as np
import torch

from tenskern._arrays import _numpy
from tenskern._arrays._numpy import Backward, HostJob, Rule
from tenskern._arrays._ops import Array, Device
from tenskern._arrays._torch_autograd import (
    Transform,
    Unmapped,
    WithBackward,
    WithDerivative,
    is_transformed,
    transforms,
)
from tenskern._arrays._torch_host import Step, are_plain, eager_gradients, outside_transforms
from tenskern._arrays._torch_products import Widening, full_products
from tenskern._arrays._torch_threads import on_team, team
from tenskern._arrays._types import ArrayLike

_internals: Any = torch._C  # nothing public tells whether a tracer is at work
_MODES = _internals._TorchDispatchModeKey.FAKE, _internals._TorchDispatchModeKey.PROXY


class Primitives(_numpy.Primitives):
    """Devices are `torch.device` objects."""

    name = "pytorch"
    xp = torch

    def owns(self, x: object) -> bool:
        return isinstance(x, torch.Tensor)

    def dtype(self, x: Array) -> str:
        return str(x.dtype).removeprefix("torch.")

    def device(self, x: Array) -> Device:
        return x.device

    def find_device(self, name: str | None) -> Device:
        if name is None:
            return torch.get_default_device()
        try:
            return torch.empty(0, device=name).device
        except (AssertionError, RuntimeError) as error:
            reason = str(error).splitlines()[0]
            raise ValueError(f"PyTorch cannot use the device {name!r}: {reason}") from None

    def is_gpu(self, device: Device) -> bool:
        return device.type != "cpu"

    def memory(self, device: Device) -> float:
        if device.type == "cuda":
            return torch.cuda.get_device_properties(device).total_memory
        return super().memory(device)

    def solver_workspace(self, device: Device, side: int) -> int:
        return _numpy.CUDA_SOLVER_WORKSPACE if self.is_gpu(device) else 0

    def scope(self, device: Device) -> AbstractContextManager[Any]:
        kind = device.type
        casts = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        plain: Any = torch.autocast(kind, enabled=False) if casts else nullcontext()
        if not self.compiling():
            return _both(plain, full_products(kind, traced=self.traces()))
        from tenskern._arrays._torch_compile import rounds_in_graph

        return _both(plain, Widening(traced=True)) if rounds_in_graph(kind) else plain

    def synchronize(self, device: Device) -> None:
        if self.is_gpu(device):
            torch.accelerator.synchronize(device)

    def from_numpy(self, x: Array, device: Device) -> Array:
        x = np.asarray(x, dtype=x.dtype.newbyteorder("="), order="C")
        if any(stride < 0 for stride in x.strides):  # a reversed axis of length 1
            x = x.copy()
        # Cached constants must stay usable by autograd after an inference_mode block.
        with torch.inference_mode(False), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return torch.as_tensor(x, device=device)

    def to_numpy(self, x: Array) -> Array:
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)

    def host_view(self, x: Array) -> Array | None:
        if x.device.type != "cpu" or self.tracks(x) or self.traces(x) or not are_plain(x):
            return None
        return x.numpy(force=True)

    def own_threads(self) -> int | None:
        return torch.get_num_threads()

    def side_by_side(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
        return (on_team if team() else super().side_by_side)(function, tasks)

    def astype(self, x: Array, dtype: str) -> Array:
        return x.to(getattr(torch, dtype))

    def empty(self, shape: Sequence[int], dtype: str, device: Device) -> Array:
        return torch.empty(tuple(shape), dtype=getattr(torch, dtype), device=device)

    def constant(self, values: ArrayLike, like: Array) -> Array:
        values = np.asarray(values)
        if self.compiling():  # the compiler reads a user's formula, but not NumPy's dtypes
            host = torch.as_tensor(values)
            return host.to(like.device, like.dtype if host.is_floating_point() else None)
        if values.dtype.kind == "f" and like.dtype == torch.float32:
            values = values.astype("float32")  # on the host: some devices have no float64
        with torch.inference_mode(False):
            return super().constant(values, like)

    def contiguous(self, x: Array) -> Array:
        return x.contiguous()

    def strides(self, x: Array) -> Sequence[int]:
        return x.stride()

    def split(self, x: Array, size: int) -> Sequence[Array]:
        return x.split(size)  # its backward is one pass; that of slices is one for each

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        if axis % x.ndim == x.ndim - 1:  # where index_select copies entry by entry
            return x.gather(-1, indices.expand(*x.shape[:-1], -1))
        return x.index_select(axis, indices)

    def off_diagonal(self, x: Array) -> Array:
        return ~torch.eye(x.shape[-1], dtype=torch.bool, device=x.device)

    def max(self, x: Array, axis: int | tuple[int, ...]) -> Array:
        return x.amax(axis, keepdim=True)

    def min(self, x: Array, axis: int | tuple[int, ...]) -> Array:
        return x.amin(axis, keepdim=True)

    def sum(self, x: Array, axis: int | tuple[int, ...]) -> Array:
        return x.sum(axis, keepdim=True)

    def clipped_sqrt(self, x: Array) -> Array:
        return x.detach().clamp(min=0.0).sqrt()

    def solve_eigh(self, x: Array) -> tuple[Array, Array]:
        # PyTorch solves one matrix after another, and its threads gain little within a small one.
        threads, plain = torch.get_num_threads(), self.host_view(x) is not None
        if not (plain and team() and x.ndim == 3 and len(x) >= threads > 1 and x.numel() > 2**14):
            return torch.linalg.eigh(x)
        values, vectors = zip(*on_team(torch.linalg.eigh, x.tensor_split(threads)), strict=True)
        return torch.cat(values), torch.cat(vectors)

    def inv(self, x: Array) -> Array:
        return torch.linalg.inv_ex(x).inverse  # the _ex forms do not wait for the device

    def cholesky(self, x: Array) -> Array:
        return torch.linalg.cholesky_ex(x).L

    def traces(self, *arrays: Array) -> bool:
        if torch.compiler.is_compiling() or self.exports() or is_transformed(*arrays):
            return True
        return any(_internals._get_dispatch_mode(mode) is not None for mode in _MODES)

    def exports(self) -> bool:
        return torch.compiler.is_exporting() or _internals._is_tracing()

    def compiling(self) -> bool:
        return torch.compiler.is_dynamo_compiling()

    def in_graph(self, key: str, arguments: Any) -> Any:
        from tenskern._arrays._torch_compile import run_registered

        return run_registered(key, arguments)

    def outside_graph(self, function: Any, *arguments: Any) -> Any:
        return torch.compiler.disable(function)(*arguments)  # type: ignore[no-untyped-call]

    def unmapped(self, function: Any, x: Array) -> tuple[Array, ...]:
        return Unmapped.apply(x, function) if is_transformed() else function(x)  # type: ignore[no-untyped-call]

    def under_transform(self, job: HostJob, arrays: Sequence[Array]) -> Sequence[Array] | None:
        if self.exports() or not arrays or any(x.device.type != "cpu" for x in arrays):
            return None
        return Step(job).eager(arrays)

    def may_cut(self, *arrays: Array) -> bool:
        # A compiled backward pass keeps what every chunk needs, so chunks would only lengthen it.
        learning = torch.compiler.is_compiling() and self.tracks(*arrays)
        return not (learning or self.exports()) and super().may_cut(*arrays)

    def samples(self, *arrays: Array) -> int:
        maps = [x for x in transforms() if x.key() == Transform.Vmap]
        sizes = [_internals._functorch.CVmapInterpreterPtr(x).batchSize() for x in maps]
        return math.prod(size for size in sizes if type(size) is int)

    def as_option(self, x: Any) -> Any:
        # To the compiler, one of NumPy's numbers is an array, which it would pass on as a tensor.
        boxed = self.compiling() and isinstance(x, np.ndarray) and not x.ndim
        if boxed and not torch.as_tensor(x).is_floating_point():
            return torch.as_tensor(x).item()
        return super().as_option(x)

    def fixed(self, x: Any) -> Any:
        from torch.fx.experimental.symbolic_shapes import guard_scalar

        return guard_scalar(x) if type(x) in (int, float) else x

    def concrete(self, size: Any) -> Any:
        return int(size) if isinstance(size, torch.SymInt | torch.Tensor) else size

    def gradients(self, function: Any, inputs: Any, wanted: Any, gradients: Any) -> list[Array]:
        return eager_gradients(function, inputs, wanted, gradients)

    def outside_transforms(self, function: Callable[[], Any]) -> Any:
        return outside_transforms(function)

    def recomputed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        from torch.utils.checkpoint import checkpoint

        context = copy_context()

        def run() -> Any:
            return context.copy().run(function, *arguments)

        return checkpoint(run, use_reentrant=False, preserve_rng_state=False)

    def tracks(self, *arrays: Array) -> bool:
        tensors = [x for x in arrays if isinstance(x, torch.Tensor)]
        # A tensor's own flag ignores tangents, and the gradients asked outside a transform.
        if tensors and (is_transformed() or self.exports()):
            return True
        return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)

    def detach(self, x: Array) -> Array:
        return x.detach()

    def with_derivative(self, value: Array, x: Array, forward: Rule, backward: Rule) -> Array:
        if not self.exports():
            return WithDerivative.apply(value.detach(), x, forward, backward, self)  # type: ignore[no-untyped-call]
        # An exported program keeps no custom rule. The midpoint rule on a step of length zero
        # has the same value, and the same first and second derivatives.
        value, step = value.detach(), x - x.detach()
        half = value + 0.5 * forward(step, value, x.detach())
        return value + forward(step, half, x.detach() + 0.5 * step)

    def with_backward(
        self, value: Array, inputs: Sequence[Array], backward: Backward, *saved: Array, formula: Any
    ) -> Array:
        if not self.tracks(*inputs):
            return value
        constants = [x.detach() for x in (value, *saved)]
        return WithBackward.apply((backward, formula, len(inputs), self), *inputs, *constants)  # type: ignore[no-untyped-call]


PRIMITIVES = Primitives()
for _container in _numpy.CONTAINERS:
    torch.export.register_dataclass(
        _container, serialized_type_name=f"tenskern.{_container.__name__}"
    )


@contextmanager
def _both(
    first: AbstractContextManager[Any], second: AbstractContextManager[Any]
) -> Iterator[None]:
    with first, second:
        yield
