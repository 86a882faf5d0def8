"""The few functions of NVRTC and of CUDA's driver that compile, load and launch a kernel."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tenskern._cuda._kernel import OPTIONS, Kernel

# Members of cuda.h's CUdevice_attribute and CUfunction_attribute.
_MAJOR, _MINOR, _SHARED_MEMORY_OPT_IN = 75, 76, 97
_MAX_DYNAMIC_SHARED_BYTES = 8
_CURE = "tenskern.set_config(cuda_kernels=False) turns the kernels off"


class Gpu(NamedTuple):
    context: int  # the primary one, in which PyTorch works
    architecture: int  # 90 for compute capability 9.0
    shared_memory_limit: int


@cache
def gpu(index: int) -> Gpu:
    device, context, value = c_int(), c_void_p(), c_int()
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device), index)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)

    def read(attribute: int) -> int:
        _call("cuDeviceGetAttribute", byref(value), attribute, device)
        return value.value

    return Gpu(context.value or 0, 10 * read(_MAJOR) + read(_MINOR), read(_SHARED_MEMORY_OPT_IN))


def compile_kernel(
    kernel: Kernel, release: int, architecture: int, *options: str
) -> tuple[bytes, str]:
    """The binary and the compiler's log, from the NVRTC of this major `release` of CUDA.

    A GPU that this NVRTC does not know gets PTX, which its driver translates.
    """
    nvrtc, program, count = _nvrtc(release), c_void_p(), c_int()

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(nvrtc, name)(*arguments):
            raise RuntimeError(f"{name} failed with status {status}; {_CURE}")

    def fetch(what: str) -> bytes:
        call(f"nvrtcGet{what}Size", program, byref(size := c_size_t()))
        call(f"nvrtcGet{what}", program, content := ctypes.create_string_buffer(size.value))
        return content.raw

    call("nvrtcGetNumSupportedArchs", byref(count))
    call("nvrtcGetSupportedArchs", known := (c_int * count.value)())
    nearest = max((x for x in known if x <= architecture), default=architecture)
    target, form = ("sm", "CUBIN") if nearest == architecture else ("compute", "PTX")
    flags = [x.encode() for x in (f"--gpu-architecture={target}_{nearest}", *OPTIONS, *options)]
    text, file = kernel.text.encode(), f"{kernel.name}.cu".encode()
    call("nvrtcCreateProgram", byref(program), text, file, 0, None, None)
    try:
        failed = nvrtc.nvrtcCompileProgram(program, len(flags), (c_char_p * len(flags))(*flags))
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if failed:
            raise RuntimeError(f"NVRTC cannot compile {kernel.source}; {_CURE}\n{log}")
        return fetch(form), log
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


def load(binary: bytes, kernel: Kernel, index: int) -> int:
    """The handle of the kernel's function on one device, which stays loaded."""
    module, function = c_void_p(), c_void_p()
    with _in_context(index):
        _call("cuModuleLoadData", byref(module), binary)
        _call("cuModuleGetFunction", byref(function), module, kernel.name.encode())
        # Beyond 48 KB a function must ask for its shared memory.
        _call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_BYTES, kernel.shared_bytes)
    return function.value or 0


def launch(
    function: int,
    kernel: Kernel,
    index: int,
    stream: int,
    blocks: int,
    parameters: Sequence[np.ndarray],
) -> None:
    """Queue a loaded function on a stream. The driver copies the parameters before it returns."""
    addresses = (c_void_p * len(parameters))(*(x.ctypes.data for x in parameters))
    sizes = blocks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes
    with _in_context(index):
        _call("cuLaunchKernel", c_void_p(function), *sizes, c_void_p(stream), addresses, None)


@contextmanager
def _in_context(index: int) -> Iterator[None]:
    """The thread may have another device's context or, if it is new, none."""
    _call("cuCtxPushCurrent_v2", c_void_p(gpu(index).context))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


def _call(name: str, *arguments: Any) -> None:
    """A Python int passes as a C int, so every handle must be wrapped as a pointer."""
    if status := getattr(_cuda(), name)(*arguments):
        _cuda().cuGetErrorString(status, byref(reason := c_char_p()))
        words = (reason.value or b"an unknown error").decode()
        raise RuntimeError(f"CUDA's {name} failed: {words}; {_CURE}")


@cache
def _cuda() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


@cache
def _nvrtc(release: int) -> ctypes.CDLL:
    name = f"nvrtc64_{release}0_0.dll" if os.name == "nt" else f"libnvrtc.so.{release}"
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        raise RuntimeError(
            f"the CUDA kernels need {name}, which PyTorch's CUDA wheels bring; put it on the "
            f"library path, or {_CURE}"
        ) from error
