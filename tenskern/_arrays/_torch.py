"""The primitives on PyTorch, with the custom-gradient hook."""

import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch

from tenskern._arrays import _numpy
from tenskern._arrays._numpy import Backward
from tenskern._arrays._ops import Array, Device, using_backend

_forward_ad: Any = torch.autograd.forward_ad
_internals: Any = torch._C  # nothing public tells whether a transform or a tracer is at work


class Primitives(_numpy.Primitives):
    """Devices are `torch.device` objects."""

    name = "pytorch"
    xp = torch

    def owns(self, x: Any) -> bool:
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

    def scope(self, device: Device) -> AbstractContextManager[Any]:
        if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
            return torch.autocast(device.type, enabled=False)
        return nullcontext()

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
        if type(x) is not torch.Tensor or x.device.type != "cpu" or self.tracks(x):
            return None
        if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            return None
        if _forward_ad.unpack_dual(x).tangent is not None:
            return None
        # torch.func's tensors have no storage, or an empty one; make_fx would record a constant.
        if _internals._are_functorch_transforms_active() or _internals._len_torch_dispatch_stack():
            return None
        return x.numpy(force=True)

    def untraced(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _hidden_from_compile(function) if "torch._dynamo" in sys.modules else function

    def own_threads(self) -> int | None:
        return torch.get_num_threads()

    def astype(self, x: Array, dtype: str) -> Array:
        return x.to(getattr(torch, dtype))

    def empty(self, shape: Sequence[int], dtype: str, device: Device) -> Array:
        return torch.empty(tuple(shape), dtype=getattr(torch, dtype), device=device)

    def constant(self, values: Any, like: Array) -> Array:
        values = np.asarray(values)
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
        return ~torch.eye(len(x), dtype=torch.bool, device=x.device)

    def inv(self, x: Array) -> Array:
        return torch.linalg.inv_ex(x).inverse  # the _ex forms do not wait for the device

    def cholesky(self, x: Array) -> Array:
        return torch.linalg.cholesky_ex(x).L

    def tracks(self, *arrays: Array) -> bool:
        return torch.is_grad_enabled() and any(
            isinstance(x, torch.Tensor) and _requires_grad(x) for x in arrays
        )

    def detach(self, x: Array) -> Array:
        if _forward_ad.unpack_dual(x).tangent is not None:
            raise RuntimeError("tenskern has no forward-mode derivatives; use backward or jacrev")
        return x.detach()

    def custom_gradient(
        self, value: Array, inputs: Sequence[Array], backward: Backward, *saved: Array
    ) -> Array:
        if not self.tracks(*inputs):
            return value
        constants = [x.detach() for x in (value, *saved)]
        return _apply(_CustomGradient, backward, len(inputs), *inputs, *constants)


def _requires_grad(x: Array) -> bool:
    """Inside torch.func's transforms, a tensor's own flag ignores the gradients asked outside."""
    if _internals._are_functorch_transforms_active():
        while not x.requires_grad and _internals._functorch.is_functorch_wrapped_tensor(x):
            x = _internals._functorch.get_unwrapped(x)
    return x.requires_grad


@cache
def _hidden_from_compile(function: Callable[..., Any]) -> Any:
    compiler: Any = torch.compiler
    return compiler.disable(function)


def _apply(function: Any, *arguments: Any) -> Array:
    return function.apply(*arguments)


class _CustomGradient(torch.autograd.Function):
    """Takes (backward, number of inputs, *inputs, value, *saved) and returns the value."""

    generate_vmap_rule = True

    @staticmethod
    def forward(backward: Backward, count: int, *tensors: Array) -> Array:
        return tensors[count].detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        ctx.rule, count, *tensors = inputs
        ctx.save_for_backward(output, *tensors[count + 1 :])

    @staticmethod
    def backward(ctx: Any, *gradient: Array) -> tuple[Array, ...]:
        output, *saved = ctx.saved_tensors
        with using_backend("pytorch"), torch.no_grad(), Primitives().scope(output.device):
            gradients = ctx.rule(*gradient, *saved)
        if torch.is_grad_enabled():
            gradients = [_apply(_FirstOrderOnly, g, output, *gradient) for g in gradients]
        return (None, None, *gradients, None, *(None for _ in saved))


class _FirstOrderOnly(torch.autograd.Function):
    """Makes a second derivative an error, where autograd would silently drop terms."""

    generate_vmap_rule = True

    @staticmethod
    def forward(gradient: Array, *sources: Array) -> Array:
        return gradient.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *gradient: Array) -> None:
        raise RuntimeError("tenskern's spectral operators have first derivatives only")
