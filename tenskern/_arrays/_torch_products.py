"""Float32 products in full precision, in a program that lets PyTorch round them to TF32 or less.

PyTorch's switches are read as a product runs, and belong to the process. They are turned off for
the length of a call, but a compiled graph or autograd's backward pass runs after that. The products
that they will run are therefore recorded in float64, which no switch rounds.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tenskern._arrays._ops import Array
from tenskern._utils import Shared

_backends: Any = torch.backends
_SWITCHES = {"cpu": _backends.mkldnn.matmul, "gpu": _backends.cuda.matmul}
_NAMES = "matmul __matmul__ __rmatmul__ mm bmm mv dot addmm baddbmm einsum tensordot".split()  # noqa: SIM905
_PRODUCTS = {getattr(x, name) for x in (torch, torch.Tensor) for name in _NAMES if hasattr(x, name)}
_SOLVERS = {torch.linalg.inv_ex, torch.linalg.cholesky_ex}  # their derivatives are products
_suspended: set[str] = (
    set()
)  # the switches that would round, had a running call not turned them off


def rounds(device_type: str) -> bool:
    """Whether the program lets this kind of device round the operands of float32 products."""
    kind = "cpu" if device_type == "cpu" else "gpu"
    return device_type != "mps" and (_is_on(kind) or kind in _suspended)


def _is_on(kind: str) -> bool:
    return _SWITCHES[kind].fp32_precision in ("tf32", "bf16")


@contextmanager
def full_products(device_type: str, *, traced: bool) -> Iterator[None]:
    """A context whose products keep their precision, now and in whatever graph records them."""
    with _switches_off.entered(), Widening(traced) if rounds(device_type) else nullcontext():
        yield


class Widening(TorchFunctionMode):
    """Runs in float64 the float32 products that autograd records or, if `traced`, all of them."""

    def __init__(self, traced: bool) -> None:
        super().__init__()
        self.traced = traced

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (func in _PRODUCTS or func in _SOLVERS) and self._recorded(args):
            result = func(*[x.double() if _is_single(x) else x for x in args], **(kwargs or {}))
            if func in _SOLVERS:
                return type(result)((result[0].float(), result[1]))
            return result.float()
        return func(*args, **(kwargs or {}))

    def _recorded(self, args: Any) -> bool:
        tracking = torch.is_grad_enabled()
        return any(_is_single(x) and (self.traced or (tracking and x.requires_grad)) for x in args)


def _is_single(x: Array) -> bool:
    return isinstance(x, torch.Tensor) and x.dtype == torch.float32


@contextmanager
def _without_rounding() -> Iterator[None]:
    """Turn the switches off, and then leave each as it was: set, or following its parent."""
    with ExitStack() as undo:
        if on := set(filter(_is_on, _SWITCHES)):
            _suspended.update(on)
            undo.callback(_suspended.clear)
            older = "highest"
            with suppress(RuntimeError):  # it cannot be read if only the newer switches were set
                older = torch.get_float32_matmul_precision()
            for switch, value in zip(_SWITCHES.values(), _own_values(), strict=True):
                undo.callback(setattr, switch, "fp32_precision", value)
            if older != "highest":  # PyTorch raises an error if it disagrees with the newer ones
                undo.callback(torch.set_float32_matmul_precision, older)
                torch.set_float32_matmul_precision("highest")
            for switch in _SWITCHES.values():
                switch.fp32_precision = "ieee"
        yield


def _own_values() -> list[str]:
    """What each switch was set to. One that is "none" reads as its parent, unless that is too."""
    with ExitStack() as undo:
        for parent in (_backends, _backends.cudnn):  # the second stands for all of CUDA
            undo.callback(setattr, parent, "fp32_precision", parent.fp32_precision)
            parent.fp32_precision = "none"
        return [switch.fp32_precision for switch in _SWITCHES.values()]


_switches_off = Shared(_without_rounding)
