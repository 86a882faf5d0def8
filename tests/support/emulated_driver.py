"""A stand-in for CUDA's driver, through which kernels reach PyTorch's emulated device.

Its functions are C function pointers without prototypes, as those of a loaded library are, and its
handles need all 64 bits. It refuses work without the right context, and more shared memory than a
function has asked for. A module's image is the kernel's text, which `host_kernels` runs.
"""

import ctypes
import threading
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from types import SimpleNamespace

from tests.support import host_kernels

CONTEXT, DEFAULT_STREAM = 0x7F00_0000_1000, 0
_MODULES, _FUNCTIONS = 0x7F01_0000_0000, 0x7F02_0000_0000  # the first handle of each kind
_ATTRIBUTES = {75: 8, 76: 0, 97: host_kernels.SHARED_LIMIT}

library = SimpleNamespace()
launches = []  # the name and the stream of each
_modules, _functions, _callbacks = [], [], []


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.stream, self.error = [], DEFAULT_STREAM, b""


thread = _Thread()  # a test may set its current `stream`


def _exported(*types):
    def export(function):
        def guarded(*arguments):
            try:
                function(*arguments)
            except Exception as error:  # ctypes would print it, and report success
                thread.error = repr(error).encode()
                return 1
            return 0

        _callbacks.append(callback := ctypes.CFUNCTYPE(c_int, *types)(guarded))
        address = ctypes.cast(callback, c_void_p).value
        setattr(library, function.__name__, ctypes.CFUNCTYPE(c_int)(address))

    return export


def _need_context():
    assert thread.contexts[-1:] == [CONTEXT], "invalid device context"


@_exported(c_uint)
def cuInit(flags):
    assert flags == 0


@_exported(c_int, POINTER(c_char_p))
def cuGetErrorString(status, words):
    words[0] = thread.error


@_exported(POINTER(c_int), c_int)
def cuDeviceGet(device, index):
    assert index == 0, "invalid device ordinal"
    device[0] = index


@_exported(POINTER(c_int), c_int, c_int)
def cuDeviceGetAttribute(value, attribute, device):
    value[0] = _ATTRIBUTES[attribute]


@_exported(POINTER(c_void_p), c_int)
def cuDevicePrimaryCtxRetain(context, device):
    context[0] = CONTEXT


@_exported(c_void_p)
def cuCtxPushCurrent_v2(context):
    thread.contexts.append(context)


@_exported(POINTER(c_void_p))
def cuCtxPopCurrent_v2(context):
    context[0] = thread.contexts.pop()


@_exported(POINTER(c_void_p), c_char_p)
def cuModuleLoadData(module, image):
    _need_context()
    module[0] = _MODULES + len(_modules)
    _modules.append(image.decode())


@_exported(POINTER(c_void_p), c_void_p, c_char_p)
def cuModuleGetFunction(function, module, name):
    _need_context()
    kernel = host_kernels.HostKernel(_modules[module - _MODULES], name.decode())
    function[0] = _FUNCTIONS + len(_functions)
    _functions.append(SimpleNamespace(kernel=kernel, shared=host_kernels.SHARED_BY_DEFAULT))


@_exported(c_void_p, c_int, c_int)
def cuFuncSetAttribute(function, attribute, value):
    assert attribute == 8
    assert value <= host_kernels.SHARED_LIMIT, "invalid argument"
    _functions[function - _FUNCTIONS].shared = value


@_exported(c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p)
def cuLaunchKernel(handle, blocks, *others):
    _need_context()
    rows, planes, threads, height, depth, shared, stream, parameters, extra = others
    function = _functions[handle - _FUNCTIONS]
    assert (rows, planes, height, depth, extra) == (1, 1, 1, 1, None)
    assert shared <= function.shared, "invalid argument"
    assert f"#define SHARED_BYTES {shared}\n" in function.kernel.text
    function.kernel.launch(blocks, threads, parameters[: len(function.kernel.sizes)])
    launches.append((function.kernel.name, stream or DEFAULT_STREAM))


def install(device_type, tensor_type):
    """Show the launcher a CUDA build of PyTorch, whose plain tensors are these emulated ones."""
    import torch

    from tenskern._cuda import _driver, _torch

    def compile_kernel(kernel, release, architecture):
        assert (release, architecture) == (12, 80)
        return kernel.text.encode(), ""

    _driver._cuda = lambda: library
    _torch._driver = SimpleNamespace(**vars(_driver) | {"compile_kernel": compile_kernel})
    _torch._DEVICE_TYPE = device_type
    _torch.torch = SimpleNamespace(
        Tensor=tensor_type,
        nn=torch.nn,
        _C=torch._C,
        version=SimpleNamespace(cuda="12.8"),
        cuda=SimpleNamespace(
            current_device=lambda: 0,
            current_stream=lambda index: SimpleNamespace(cuda_stream=thread.stream),
        ),
    )
