"""Validation: what a call's arrays are, and the dtype and device of its work and its result."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorly as tl
from tensorly.cp_tensor import CPTensor
from tensorly.tucker_tensor import TuckerTensor

from tenskern._arrays import BACKENDS, Array, ArrayLike, Device, get_config, ops, primitives
from tenskern._engine._policy import policy

EPS = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
LARGEST = {"float16": 65504.0, "bfloat16": 3.38e38, "float32": 3.4e38, "float64": 1.79e308}


@dataclass(frozen=True)
class Call:
    """What the arrays of one call have in common."""

    dtype: str  # of the result
    work: str  # of the arithmetic
    device: Device
    tracked: bool  # whether autograd follows any input

    @property
    def eps(self) -> float:
        """The precision in which the input was formed."""
        return EPS[self.dtype]

    @property
    def gpu(self) -> bool:
        return ops.is_gpu(self.device)

    @property
    def wide(self) -> "Call":
        """This call, for an intermediate result that stays in the working dtype."""
        return self if self.dtype == self.work else replace(self, dtype=self.work)

    def place(self, x: Array) -> Array:
        """Host data as an array of the backend, in the call's dtype; other arrays as they are."""
        if ops.owns(x):
            return x
        host = x.astype(self.dtype.replace("bfloat16", "float32"), copy=False)
        return ops.astype(ops.from_numpy(host, self.device), self.dtype)

    def load(self, x: Array) -> Array:
        """`x` in the working dtype."""
        return ops.astype(self.place(x), self.work)

    def finish(self, result: Array) -> Array:
        """`result` in the input's dtype."""
        return ops.astype(result, self.dtype)


_MANY = 16  # items; a shorter list is as quickly read one by one
FLOAT64 = np.dtype("float64")
_USUAL = Call("float64", "float64", "cpu", tracked=False)


def validate(
    *, spectral: bool = False, optional: str = "", **arrays: ArrayLike
) -> tuple[Call, list[Array]]:
    """Check the named arguments and return them as arrays of the backend.

    The `optional` one may be None, and stays so. The arrays keep their own dtype, so that a large
    one is widened a chunk at a time by `Call.load`. `spectral` work runs in float64 unless the
    precision setting is "single".
    """
    usual = tl.get_backend() == "numpy"  # and all in float64, which leaves nothing to work out
    for name, x in arrays.items():
        if x is None and name != optional:
            raise TypeError(f"{name} must be an array of numbers, got None")
        usual = usual and (x is None or (type(x) is np.ndarray and x.dtype is FLOAT64))
    if usual:
        return _USUAL, [*arrays.values()]
    call = validate_types(arrays.items(), spectral=spectral)
    return call, [None if x is None else as_array(name, x, call) for name, x in arrays.items()]


def validate_types(arguments: Iterable[tuple[str, Any]], *, spectral: bool = False) -> Call:
    """The `Call` that the (name, argument) pairs make. Lists are judged by their items."""
    library = primitives(tl.get_backend())
    dtypes: tuple[dict[Any, str], dict[Any, str]] = {}, {}  # of the backend's arrays, and others
    devices: dict[Device, str] = {}
    own = []
    for name, argument in arguments:
        for label, leaf in _leaves(name, argument):
            owned = library.owns(leaf)
            if leaf.dtype not in (named := dtypes[not owned]):  # naming a dtype is slow
                named[leaf.dtype] = _real(label, library.dtype(leaf) if owned else leaf.dtype.name)
            if owned:
                own.append(leaf)
                devices.setdefault(library.device(leaf), label)
    dtype = promoted({*(dtypes[0] or dtypes[1]).values()})
    devices.pop(None, None)  # a traced array has no device yet
    if len(devices) > 1:
        places = " and ".join(f"{name} is on {device}" for device, name in devices.items())
        raise ValueError(f"{places}; move them to one device")
    chosen = policy(own)
    device = next(iter(devices)) if devices else chosen.device
    double = dtype == "float64" or (
        spectral and get_config().precision == "double" and library.has_float64()
    )
    return Call(dtype, "float64" if double else "float32", device, chosen.tracked)


def as_array(name: str, x: ArrayLike, call: Call) -> Array:
    """One validated argument as an array of the backend; a list of arrays is stacked."""
    return call.place(as_one_array(name, x, call))


def as_one_array(name: str, x: ArrayLike, call: Call) -> Array:
    """One validated argument as an array, left on the host if it is there."""
    if isinstance(x, np.ndarray):
        return np.asarray(x)
    if ops.owns(x):
        return x
    if isinstance(x, CPTensor | TuckerTensor):
        return _full_tensor(name, x, call)
    if not isinstance(x, list | tuple) or not x or _is_numbers(x):
        return _host_array(name, x).astype(call.dtype.replace("bfloat16", "float32"))
    items = [as_array(f"{name}[{i}]", item, call) for i, item in enumerate(x)]
    for i, item in enumerate(items):
        if item.shape != items[0].shape:
            raise ValueError(
                f"{name}[{i}] has shape {tuple(item.shape)} but {name}[0] has "
                f"{tuple(items[0].shape)}; the items of {name} must share one shape"
            )
    return tl.stack([ops.astype(item, call.dtype) for item in items], axis=0)


def _full_tensor(name: str, x: ArrayLike, call: Call) -> Array:
    """The tensor that one of TensorLy's decompositions stands for."""
    first, *factors = (call.load(as_one_array(name, part, call)) for part in (x[0], *x[1]))
    full = tl.tucker_to_tensor if isinstance(x, TuckerTensor) else tl.cp_to_tensor
    return call.finish(full((first, factors)))


def library_of(x: object) -> str | None:
    """The backend that `x` is an array of, found without importing any library."""
    packages = {cls.__module__.partition(".")[0].removesuffix("lib") for cls in type(x).__mro__}
    return next((backend for backend, package in BACKENDS.items() if package in packages), None)


def _leaves(name: str, x: ArrayLike) -> Iterator[tuple[str, Array]]:
    """The kinds of array in an argument. Python's numbers have no dtype, and so no say."""
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; call .filled()")
    if isinstance(x, np.ndarray) or ops.owns(x):
        yield name, x
    elif isinstance(x, CPTensor | TuckerTensor):
        yield from _leaves(name, [x[0], *x[1]])
    elif isinstance(x, list | tuple):
        if not _is_numbers(x):
            for i in _first_of_each_kind(x) if are_plain_arrays(x) else range(len(x)):
                yield from _leaves(f"{name}[{i}]", x[i])
    elif (backend := library_of(x)) not in (None, "numpy"):
        raise TypeError(
            f"{name} is a {BACKENDS[str(backend)]} array but the backend is {ops.name!r}; "
            f'call tl.set_backend("{backend}") first'
        )
    elif x is not None and type(x) not in (bool, int, float):
        yield name, _host_array(name, x)


def are_plain_arrays(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether `items` are many arrays of one class, which need no conversion one by one."""
    if len(items) < _MANY or len(set(map(type, items))) > 1:
        return False
    return type(items[0]) is np.ndarray or (ops.name != "numpy" and ops.owns(items[0]))


def _first_of_each_kind(arrays: list[Any] | tuple[Any, ...]) -> Iterable[int]:
    """Where each dtype, device and need of a gradient first occurs."""
    device = (ops if ops.owns(arrays[0]) else primitives("numpy")).device
    first: dict[Any, int] = {}
    for i, x in enumerate(arrays):
        first.setdefault((x.dtype, device(x), getattr(x, "requires_grad", None)), i)
    return first.values()


def _is_numbers(items: list[Any] | tuple[Any, ...]) -> bool:
    return all(type(item) in (bool, int, float) for item in items)


def _host_array(name: str, x: ArrayLike) -> Array:
    array = np.asarray(x)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must be an array of numbers, got {type(x).__name__}")
    return array


def _real(name: str, dtype: str) -> str:
    if dtype in EPS:
        return dtype
    if dtype.startswith(("int", "uint", "bool")):
        return "float64"
    if dtype.startswith("complex"):
        raise TypeError(f"{name} is {dtype}, and tenskern works on real numbers only")
    raise TypeError(f"{name} has dtype {dtype}; convert it to float32 or float64")


def promoted(dtypes: set[str]) -> str:
    """The dtype of a result, from those of its floating-point arguments."""
    if len(dtypes) == 1:
        return next(iter(dtypes))
    return "float32" if dtypes and "float64" not in dtypes else "float64"
