"""Kernels on CuPy, which compiles them and keeps the binaries in its own cache."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cupy
import numpy as np

from tenskern._arrays import Array
from tenskern._cuda._kernel import OPTIONS, Kernel


def is_plain(x: Array) -> bool:
    return all(stride % x.itemsize == 0 for stride in x.strides)


def layout(x: Array) -> tuple[int, Sequence[int]]:
    """The address of the first entry, and the strides in entries."""
    return x.data.ptr, [stride // x.itemsize for stride in x.strides]


@cache
def shared_memory_limit(device: int) -> int | None:
    if cupy.cuda.runtime.is_hip:
        return None
    return cupy.cuda.Device(device).attributes["MaxSharedMemoryPerBlockOptin"]


def launch(kernel: Kernel, device: int, blocks: int, parameters: Sequence[np.ndarray]) -> None:
    with cupy.cuda.Device(device):  # CuPy launches on this device's current stream
        function = _compiled(kernel, device)
        function((blocks,), (kernel.threads,), tuple(parameters), shared_mem=kernel.shared_bytes)


@cache
def _compiled(kernel: Kernel, device: int) -> Any:
    function = cupy.RawKernel(kernel.text, kernel.name, OPTIONS)
    # Beyond 48 KB a function must ask for its shared memory, on each device.
    function.max_dynamic_shared_size_bytes = kernel.shared_bytes
    return function
