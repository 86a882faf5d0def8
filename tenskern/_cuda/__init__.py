"""How to compile and launch a CUDA C++ kernel on CuPy's arrays and PyTorch's tensors.

The kernels live in their operators' packages, in ``_cuda`` folders. A launch joins the queue of
the caller's stream on the arrays' device, reads the arrays where they lie, and does not wait.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenskern._arrays import Array, Device, ops
from tenskern._cuda._kernel import C_TYPES, Kernel
from tenskern._engine import Policy, Route, route

__all__ = ["C_TYPES", "Kernel", "cuda_route", "fits", "is_reachable", "launch"]

_MOST_BLOCKS = 2**31 - 1  # a kernel's loop over its items strides by the size of the grid
_AXES = 4
# The layout of `Array` in prelude.cuh.
_ARRAY = np.dtype([("data", "u8"), ("shape", "i8", _AXES), ("strides", "i8", _AXES)])


def cuda_route(
    *,
    backward: Callable[..., Sequence[Array]] | None = None,
    cost: Callable[..., int | None] | None = None,
) -> Callable[[Callable[..., Any]], Route]:
    """Make a `Route` of a function that launches a kernel, or returns NotImplemented.

    It applies when the kernels are turned on and every array among the arguments `is_reachable`.
    Without a `backward`, none of them may need a gradient.
    """

    def when(chosen: Policy, *arguments: Any) -> bool:
        if not chosen.cuda:
            return False
        arrays = [x for x in arguments if ops.owns(x)]
        return is_reachable(*arrays) and (backward is not None or not ops.tracks(*arrays))

    return route(when, backward=backward, cost=cost)


def is_reachable(*arrays: Array) -> bool:
    """Whether a kernel can read the values of these arrays from their memory."""
    return not ops.traces(*arrays) and all(map(_library().is_plain, arrays))


def fits(kernel: Kernel, device: Device) -> bool:
    """Whether this is an NVIDIA GPU that can give a block the kernel's shared memory."""
    limit = _library().shared_memory_limit(device)
    return limit is not None and kernel.shared_bytes <= limit


def launch(kernel: Kernel, items: int, *arguments: Any) -> None:
    """Queue `kernel` over so many `items`, on the device of its first argument.

    An array of up to four axes arrives as an `Array`, None as an `Array` without data, an int as
    an `Index`, a float as a double and a tuple as a struct of doubles. A temporary array may be
    dropped at once, since both libraries reuse its memory only for later work on its stream.
    """
    if items:
        blocks = min(-(-items // kernel.items_per_block), _MOST_BLOCKS)
        parameters = [_parameter(x) for x in arguments]
        _library().launch(kernel, ops.device(arguments[0]), blocks, parameters)


def _parameter(x: Any) -> np.ndarray:
    """A host array of one element, whose bytes the kernel takes by value."""
    if isinstance(x, int | float):
        return np.array([x], "f8" if isinstance(x, float) else "i8")
    if isinstance(x, tuple):
        return np.array([(x,)], [("members", "f8", len(x))])
    address, strides = (0, ()) if x is None else _library().layout(x)
    shape, missing = () if x is None else x.shape, _AXES - len(strides)
    return np.array([(address, (*shape, *[1] * missing), (*strides, *[0] * missing))], _ARRAY)


def _library() -> Any:
    if ops.name == "cupy":
        from tenskern._cuda import _cupy

        return _cupy
    from tenskern._cuda import _torch

    return _torch
