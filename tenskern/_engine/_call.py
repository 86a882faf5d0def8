"""The door: what a call's arrays are, and the dtype and device of its work and its result."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import BACKENDS, Array, Device, get_config, ops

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
    def may_wait(self) -> bool:
        """Whether the call may read a value back to choose a cheaper route."""
        return get_config().check_values or not self.gpu

    def place(self, x: Array) -> Array:
        """Host data as an array of the backend, in the call's dtype; other arrays as they are."""
        if ops.owns(x):
            return x
        host = x.astype(self.dtype.replace("bfloat16", "float32"), copy=False)
        return ops.astype(ops.from_numpy(host, self.device), self.dtype)

    def load(self, x: Array) -> Array:
        """`x` in the working dtype. Its gradient saturates rather than overflow x's dtype."""
        x = self.place(x)
        loaded = ops.astype(x, self.work)
        if not ops.tracks(x):
            return loaded
        saturate = partial(_saturate, limit=min(LARGEST[ops.dtype(x)], LARGEST[self.work]))
        return ops.custom_gradient(loaded, [loaded], saturate)

    def finish(self, result: Array) -> Array:
        """`result` in the input's dtype."""
        return ops.astype(result, self.dtype)


def _saturate(gradient: Array, limit: float) -> list[Array]:
    return [tl.clip(gradient, -limit, limit)]


def validate(*, spectral: bool = False, **arrays: Any) -> tuple[Call, list[Array]]:
    """Check the named arguments and return them as arrays of the backend.

    Any but the first may be None, and stays so. The arrays keep their own dtype, so that a large
    one is widened a chunk at a time by `Call.load`. `spectral` work runs in float64 unless the
    precision setting is "single".
    """
    for name, first in list(arrays.items())[:1]:
        if first is None:
            raise TypeError(f"{name} must be an array of numbers, got None")
    call = validate_types(arrays.items(), spectral=spectral)
    return call, [None if x is None else as_array(name, x, call) for name, x in arrays.items()]


def validate_types(arguments: Iterable[tuple[str, Any]], *, spectral: bool = False) -> Call:
    """The `Call` that the (name, argument) pairs make. Lists are judged by their items."""
    own: list[tuple[str, Array]] = []
    host: list[tuple[str, Array]] = []
    owns, dtype_of, device_of = ops.owns, ops.dtype, ops.device
    for name, argument in arguments:
        for label, leaf in _leaves(name, argument):
            if owns(leaf):
                own.append((label, leaf))
            else:
                host.append((label, leaf))
    # Naming a dtype is slow, so do it once for each distinct one.
    own_dtypes = {_real(n, dtype_of(x)) for n, x in {x.dtype: (n, x) for n, x in own}.values()}
    host_dtypes = {_real(n, dtype.name) for dtype, n in {x.dtype: n for n, x in host}.items()}
    dtype = _promote(own_dtypes or host_dtypes)

    devices = {device_of(x): name for name, x in reversed(own)}
    if len(devices) > 1:
        places = " and ".join(f"{name} is on {device}" for device, name in devices.items())
        raise ValueError(f"{places}; move them to one device")
    device = next(iter(devices)) if devices else ops.find_device(None)
    double = dtype == "float64" or (spectral and get_config().precision == "double")
    tracked = ops.tracks(*(x for _, x in own))
    return Call(dtype, "float64" if double else "float32", device, tracked)


def as_array(name: str, x: Any, call: Call) -> Array:
    """One surveyed argument as an array of the backend; a list of arrays is stacked."""
    return call.place(unlisted(name, x, call))


def unlisted(name: str, x: Any, call: Call) -> Array:
    """One surveyed argument as an array, left on the host if it is there."""
    if isinstance(x, np.ndarray):
        return np.asarray(x)
    if ops.owns(x):
        return x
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


def library_of(x: Any) -> str | None:
    """The backend that `x` is an array of, found without importing any library."""
    packages = {cls.__module__.partition(".")[0] for cls in type(x).__mro__}
    return next((backend for backend, package in BACKENDS.items() if package in packages), None)


def _leaves(name: str, x: Any) -> Iterator[tuple[str, Array]]:
    """The arrays in an argument. Python's numbers have no dtype, and so no say."""
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; call .filled()")
    if isinstance(x, np.ndarray) or ops.owns(x):
        yield name, x
    elif isinstance(x, list | tuple):
        if not _is_numbers(x):
            for i, item in enumerate(x):
                yield from _leaves(f"{name}[{i}]", item)
    elif (backend := library_of(x)) not in (None, "numpy"):
        raise TypeError(
            f"{name} is a {BACKENDS[str(backend)]} array but the backend is {ops.name!r}; "
            f'call tl.set_backend("{backend}") first'
        )
    elif x is not None and type(x) not in (bool, int, float):
        yield name, _host_array(name, x)


def _is_numbers(items: list[Any] | tuple[Any, ...]) -> bool:
    return all(type(item) in (bool, int, float) for item in items)


def _host_array(name: str, x: Any) -> Array:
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


def _promote(dtypes: set[str]) -> str:
    if len(dtypes) == 1:
        return next(iter(dtypes))
    return "float32" if dtypes and "float64" not in dtypes else "float64"
