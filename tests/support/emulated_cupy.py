"""A stand-in for CuPy on machines without a GPU.

It wraps NumPy in arrays that are as strict as CuPy's: they do not turn into NumPy arrays, and
they refuse host operands. It drives TensorLy's real CuPy backend, and counts array operations
and the waits that reading a value back would cost. It says nothing of cuSOLVER or of speed.
"""

import sys
from collections import Counter
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np

counts = Counter()

_MISSING = {"svdvals", "vector_norm"}
_SOLVER_LIMIT = 23000


@dataclass(frozen=True)
class Device:
    id: int = 0
    mem_info = (2**33, 2**33)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def synchronize(self):
        counts["waits"] += 1


class ndarray:
    __module__ = "cupy"
    __array_ufunc__ = None
    __hash__ = None
    device = Device()

    def __init__(self, data):
        self._data = np.asarray(data)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._data, name)
        return _on_device(value, name) if callable(value) else _wrap(value)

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
        return ndarray(self._data[_unwrap(index, host=True)])

    def __setitem__(self, index, value):
        counts["operations"] += 1
        self._data[_unwrap(index, host=True)] = _unwrap(value)

    def __repr__(self):
        return f"emulated {self._data!r}"

    def take(self, indices, axis=None):
        return _on_device(self._data.take, "take")(indices, axis)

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


def _on_device(function, name):
    def call(*args, **kwargs):
        counts["operations"] += 1
        counts[name] += 1
        counts["waits"] += name in ("item", "tolist", "nonzero", "flatnonzero", "unique")
        counts["waits"] += name == "where" and len(args) == 1
        args, kwargs = _unwrap(args), {key: _unwrap(value) for key, value in kwargs.items()}
        if name in ("eigh", "eigvalsh") and np.prod(args[0].shape[:-2]) > _SOLVER_LIMIT:
            raise RuntimeError("CUSOLVER_STATUS_INVALID_VALUE")
        with np.errstate(all="ignore"):  # a GPU does not warn
            return _wrap(function(*args, **kwargs))

    return call


def _operator(name):
    return lambda self, *others: _on_device(getattr(self._data, name), name)(*others)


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
    copy = None if isinstance(x, ndarray) else True
    return ndarray(np.array(_unwrap(x, host=True), dtype=dtype, order=order or "K", copy=copy))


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
        array=lambda x, dtype=None: asarray(x, dtype).copy(),
        asarray=asarray,
        asnumpy=asnumpy,
        linalg=_module("cupy.linalg", np.linalg),
        cuda=SimpleNamespace(Device=Device, runtime=SimpleNamespace(getDeviceCount=lambda: 1)),
    )
    special = _module("cupyx.scipy.special", scipy.special)
    _module("cupyx", None, scipy=_module("cupyx.scipy", None, special=special))
