"""The primitives on CuPy."""

import re
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import cupy
import numpy as np

from tenskern._arrays import _numpy
from tenskern._arrays._ops import Array, Device

_JACOBI_SIDE = 64


class Primitives(_numpy.Primitives):
    """Devices are CUDA's device numbers."""

    name = "cupy"
    xp = cupy

    def owns(self, x: object) -> bool:
        return isinstance(x, cupy.ndarray)

    def device(self, x: Array) -> Device:
        return x.device.id

    def find_device(self, name: str | None) -> Device:
        if name is not None and not re.fullmatch(r"cuda(:\d+)?", name):
            raise ValueError(f"the cupy backend has no device {name!r}; use 'cuda' or 'cuda:N'")
        count = _device_count()
        if not count:
            raise ValueError("CuPy finds no CUDA device; use the numpy or pytorch backend")
        index = int(name[5:]) if name and ":" in name else cupy.cuda.Device().id
        if index >= count:
            raise ValueError(f"there is no device {name!r}: CuPy finds {count}")
        return index

    def is_gpu(self, device: Device) -> bool:
        return True

    def memory(self, device: Device) -> float:
        return _total_memory(device)

    def scope(self, device: Device) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(device)

    def synchronize(self, device: Device) -> None:
        cupy.cuda.Device(device).synchronize()

    def from_numpy(self, x: Array, device: Device) -> Array:
        with cupy.cuda.Device(device):
            return cupy.asarray(np.asarray(x, dtype=x.dtype.newbyteorder("=")))

    def host_view(self, x: Array) -> Array | None:
        return None

    def to_numpy(self, x: Array) -> Array:
        return cupy.asnumpy(x)

    def solve_eigh(self, x: Array) -> tuple[Array, Array]:
        # CuPy gives any batch to a Jacobi solver, and does not report when that fails to converge.
        if x.shape[1] <= max(_JACOBI_SIDE, min(16 * len(x), 512)):
            return super().solve_eigh(x)
        values, vectors = zip(*map(cupy.linalg.eigh, x), strict=True)
        return cupy.stack(values), cupy.stack(vectors)

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        return x.take(indices, axis=axis)


PRIMITIVES = Primitives()


@cache
def _device_count() -> int:
    try:
        return cupy.cuda.runtime.getDeviceCount()
    except RuntimeError:  # no driver
        return 0


@cache
def _total_memory(device: int) -> int:
    return cupy.cuda.Device(device).mem_info[1]
