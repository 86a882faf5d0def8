"""Kernels on PyTorch, through the driver and the NVRTC that its CUDA builds have loaded.

PyTorch's own ``_compile_kernel`` is private, needs a CUDA toolkit, and passes 32-bit integers.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from tenskern._arrays import Array, Device
from tenskern._cuda import _driver
from tenskern._cuda._kernel import Kernel

_DEVICE_TYPE = "cuda"


def is_plain(x: Array) -> bool:
    """A subclass, a lazy negation or a lazy zero does not hold its values at its address.

    A dispatch mode would not see a launch, and so could neither record nor replace it.
    """
    plain = type(x) in (torch.Tensor, torch.nn.Parameter) and x.device.type == _DEVICE_TYPE
    lazy = plain and (x.is_neg() or x._is_zerotensor())
    return plain and not (lazy or torch._C._len_torch_dispatch_stack())


def layout(x: Array) -> tuple[int, Sequence[int]]:
    """The address of the first entry, and the strides in entries."""
    return x.data_ptr(), x.stride()


def shared_memory_limit(device: Device) -> int | None:
    if device.type != _DEVICE_TYPE or torch.version.cuda is None:  # ROCm's devices are "cuda" too
        return None
    return _driver.gpu(_index(device)).shared_memory_limit


def launch(kernel: Kernel, device: Device, blocks: int, parameters: Sequence[np.ndarray]) -> None:
    index = _index(device)
    stream = torch.cuda.current_stream(index).cuda_stream
    _driver.launch(_compiled(kernel, index), kernel, index, stream, blocks, parameters)


def _index(device: Device) -> int:
    """The number of a device. The default device, "cuda", has none of its own."""
    return torch.cuda.current_device() if device.index is None else device.index


@cache
def _compiled(kernel: Kernel, index: int) -> int:
    release = int(str(torch.version.cuda).partition(".")[0])
    binary, _ = _driver.compile_kernel(kernel, release, _driver.gpu(index).architecture)
    return _driver.load(binary, kernel, index)
