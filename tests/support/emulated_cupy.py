"""A stand-in for CuPy on machines without a GPU.

It wraps NumPy in arrays that are as strict as CuPy's: they do not turn into NumPy arrays, and
they refuse host operands. There are two devices. New arrays go to the thread's current one, and
an operation refuses arrays of the other, as CuPy does without peer access.

It drives TensorLy's real CuPy backend, and counts array operations and the waits that reading a
value back would cost. Its `RawKernel` runs on the host. It says nothing of cuSOLVER or of speed.
"""

import math
import sys
import threading
import weakref
from collections import Counter
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.support import host_kernels

counts = Counter()
launches = []  # the name and the device of each `RawKernel` that has run

_MISSING = {"svdvals", "vector_norm"}
_SOLVER_LIMIT = 23000
_DEVICES = 2
# These launch nothing if they can give a view, and `copy` fetches from any device.
_ANYWHERE = {
    *("reshape", "ravel", "swapaxes", "transpose", "moveaxis", "squeeze", "expand_dims", "view"),
    *("broadcast_to", "diagonal", "copy", "item", "tolist", "shape", "ndim"),
}


class _Thread(threading.local):
    def __init__(self):
        self.devices = [0]  # the last is current


_thread = _Thread()


class Device:
    mem_info = (2**33, 2**33)
    attributes = {"MaxSharedMemoryPerBlockOptin": host_kernels.SHARED_LIMIT}

    def __init__(self, device=None):
        self.id = _thread.devices[-1] if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __hash__(self):
        return self.id

    def __repr__(self):
        return f"<emulated CUDA Device {self.id}>"

    def __enter__(self):
        _thread.devices.append(self.id)
        return self

    def __exit__(self, *error):
        _thread.devices.pop()

    def synchronize(self):
        counts["waits"] += 1


class _Pool:
    """The memory of the arrays that were made while a `MemoryHook` was watching."""

    used, hooks = 0, []

    def used_bytes(self):
        return self.used

    def add(self, size):
        self.used += size

    def free_all_blocks(self):
        pass


_pool = _Pool()


class MemoryHook:
    def __enter__(self):
        _pool.hooks.append(self)
        return self

    def __exit__(self, *error):
        _pool.hooks.remove(self)


class RawKernel:
    """It takes each parameter by value, as a host array of one element."""

    def __init__(self, code, name, options=()):
        self._kernel, self._shared = host_kernels.HostKernel(code, name), {}

    def _allow(self, size):
        assert size <= host_kernels.SHARED_LIMIT, "CUDA_ERROR_INVALID_VALUE"
        self._shared[Device().id] = size

    max_dynamic_shared_size_bytes = property(fset=_allow)

    def __call__(self, grid, block, args, *, shared_mem=0):
        kernel, (blocks,), (threads,) = self._kernel, grid, block
        assert all(type(x) is tuple for x in (grid, block, args))
        assert [(x.size, x.nbytes) for x in args] == [(1, size) for size, _ in kernel.sizes]
        assert shared_mem <= self._shared.get(Device().id, host_kernels.SHARED_BY_DEFAULT)
        assert f"#define SHARED_BYTES {shared_mem}\n" in kernel.text
        size = kernel.launch(blocks, threads, [x.ctypes.data for x in args])
        for meter in _meters:
            meter.bytes += size
        counts["operations"] += 1
        launches.append((kernel.name, Device().id))


_meters = []


@contextmanager
def traffic():
    """Count in `.bytes` what the device reads and writes: each array of each operation, once."""
    _meters.append(meter := SimpleNamespace(bytes=0))
    try:
        yield meter
    finally:
        _meters.pop()


def _moved(*arrays):
    for meter in _meters:
        meter.bytes += _distinct_bytes(arrays)


def _distinct_bytes(x):
    if isinstance(x, list | tuple):
        return sum(map(_distinct_bytes, x))
    if not isinstance(x, np.ndarray):
        return 0
    return x.itemsize * math.prod(n for n, stride in zip(x.shape, x.strides, strict=True) if stride)


class ndarray:
    __module__ = "cupy"
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, data, view_of=None):
        self._data = np.asarray(data)
        self.device = Device() if view_of is None else view_of.device
        for hook in _pool.hooks if view_of is None else ():
            _pool.add(self._data.nbytes)
            owner = self._data if self._data.base is None else self._data.base
            weakref.finalize(owner, _pool.add, -self._data.nbytes)
            hook.malloc_postprocess(device_id=self.device.id, mem_size=self._data.nbytes)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._data, name)
        if callable(value):
            method = _on_device(getattr(np.ndarray, name), name)
            return lambda *args, **kwargs: method(self, *args, **kwargs)
        return ndarray(value, self) if isinstance(value, np.ndarray) else value

    @property
    def data(self):
        return SimpleNamespace(ptr=self._data.ctypes.data)

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, ndarray) and part.dtype == bool for part in parts):
            counts["waits"] += 1
        if any(isinstance(part, ndarray | np.ndarray | list) for part in parts):
            counts["operations"] += 1  # a gather; slices are free
            counts["uploads"] += any(isinstance(part, np.ndarray | list) for part in parts)
            _check_device([self, *parts], "indexing")
            gathered = self._data[index := _unwrap(index, host=True)]
            _moved(index, gathered, gathered)
            return ndarray(gathered)
        return ndarray(self._data[index], self)

    def __setitem__(self, index, value):
        counts["operations"] += 1
        _check_device([self, index, value], "assignment")
        index, value = _unwrap(index, host=True), _unwrap(value)
        self._data[index] = value
        _moved(index, value, value)

    def __repr__(self):
        return f"emulated {self._data!r}"

    def take(self, indices, axis=None):
        return _on_device(np.take, "take")(self, indices, axis)

    def get(self):
        return asnumpy(self)


def _wrap(x):
    if isinstance(x, np.ndarray | np.generic):
        return ndarray(x)
    if isinstance(x, list | tuple) and x and isinstance(x[0], np.ndarray | np.generic):
        return tuple(map(_wrap, x))
    return x


def _unwrap(x, host=False):
    if isinstance(x, ndarray):
        return x._data
    if isinstance(x, list | tuple):
        return type(x)(_unwrap(item, host) for item in x)
    if isinstance(x, np.ndarray) and not host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return x


def _check_device(operands, name):
    for x in operands:
        if isinstance(x, list | tuple):
            _check_device(x, name)
        elif isinstance(x, ndarray) and x.device.id != _thread.devices[-1]:
            raise ValueError(
                f"The device where the array resides ({x.device.id}) is different from the "
                f"current device ({_thread.devices[-1]}), in {name}"
            )


def _on_device(function, name):
    def call(*operands, **options):
        counts["operations"] += 1
        counts[name] += 1
        counts["waits"] += name in ("item", "tolist", "nonzero", "flatnonzero", "unique")
        counts["waits"] += name == "where" and len(operands) == 1
        args, kwargs = _unwrap(operands), {key: _unwrap(value) for key, value in options.items()}
        if name in ("eigh", "eigvalsh") and np.prod(args[0].shape[:-2]) > _SOLVER_LIMIT:
            raise RuntimeError("CUSOLVER_STATUS_INVALID_VALUE")
        with np.errstate(all="ignore"):  # a GPU does not warn
            result = function(*args, **kwargs)
        if name == "astype" and result is args[0]:
            return operands[0]
        if name not in _ANYWHERE:
            _check_device([operands, *options.values()], name)
        elif isinstance(operands[0], ndarray) and _is_view(result, args[0]):
            return ndarray(result, operands[0])
        if not name.startswith("empty"):
            _moved(args, result)
        return _wrap(result)

    return call


def _is_view(x, other):
    return isinstance(x, np.ndarray) and (not x.size or np.may_share_memory(x, other))


def _operator(name):
    return _on_device(getattr(np.ndarray, name), name)


def _read_back(convert):
    def read(self):
        counts["waits"] += 1
        return convert(self._data)

    return read


for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():  # noqa: SIM905
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
    setattr(ndarray, f"__r{_name}__", _operator(f"__r{_name}__"))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
for _type in (bool, int, float):
    setattr(ndarray, f"__{_type.__name__}__", _read_back(_type))


def asarray(x, dtype=None, order=None):
    counts["uploads"] += not isinstance(x, ndarray)
    here = isinstance(x, ndarray) and x.device == Device()
    data = np.array(_unwrap(x, host=True), dtype, order=order or "K", copy=None if here else True)
    if here and data is x._data:
        return x
    _moved(data, *[data] * here)
    return ndarray(data)


def asnumpy(x):
    counts["waits"] += 1
    return np.array(_unwrap(x, host=True))


def _module(name, source, **members):
    def find(attribute):
        if attribute.startswith("_") or attribute in _MISSING:
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        value = getattr(source, attribute)
        is_function = callable(value) and not isinstance(value, type)
        return _on_device(value, attribute) if is_function else value

    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __getattr__=find)
    return module


def install():
    """Make ``import cupy`` find the stand-in."""
    import scipy.special

    _module(
        "cupy",
        np,
        ndarray=ndarray,
        RawKernel=RawKernel,
        array=lambda x, dtype=None: asarray(x, dtype).copy(),
        asarray=asarray,
        asnumpy=asnumpy,
        linalg=_module("cupy.linalg", np.linalg),
        is_available=lambda: True,
        get_default_memory_pool=lambda: _pool,
        cuda=SimpleNamespace(
            Device=Device,
            MemoryHook=MemoryHook,
            runtime=SimpleNamespace(getDeviceCount=lambda: _DEVICES, is_hip=False),
        ),
    )
    special = _module("cupyx.scipy.special", scipy.special)
    _module("cupyx", None, scipy=_module("cupyx.scipy", None, special=special))
