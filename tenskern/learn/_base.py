"""What every estimator shares: its ``backend=`` and ``device=``."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorly as tl
from tensorly.cp_tensor import CPTensor
from tensorly.tucker_tensor import TuckerTensor

from tenskern._arrays import BACKENDS, Device, ItemsLike, get_config, ops, primitives, using_backend
from tenskern._engine import (
    is_library_function,
    library_of,
    objects_as_list,
    validate,
    validate_types,
)
from tenskern._utils import check_choice
from tenskern.backend import to_numpy
from tenskern.grassmann import ModeSubspaces
from tenskern.learn._stored import State, StoredEstimator

Place: TypeAlias = Callable[[Any], Any]

DECOMPOSITIONS = (CPTensor, TuckerTensor)
FLOATS = (np.float64, np.float32)
_CONTAINERS = (list, tuple, ModeSubspaces, *DECOMPOSITIONS)
_BETWEEN = ("tenskern", "sklearn", "joblib")


class BackendEstimator(StoredEstimator):
    """An estimator whose ``__init__`` stores `backend` and `device`, both None by default.

    Its methods call the operators inside `_placement`, and keep only what `to_host` returns,
    so that a fitted estimator unpickles on any machine::

        with self._placement(X) as place:
            return to_host(sck(place(X)))
    """

    backend: str | None
    device: str | None

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if isinstance(self.backend, str) and self.backend in BACKENDS:
            try:
                primitives(self.backend).find_device(self.device)
            except (ImportError, ValueError) as error:
                warn(
                    f"this {type(self).__name__} was saved with backend={self.backend!r} and "
                    f"device={self.device!r}, which are not available here ({error}); both are "
                    "now None, so it computes on the active backend"
                )
                self.backend = self.device = None

    @contextmanager
    def _placement(self, X: ItemsLike = None) -> Iterator[Place]:
        """Make the estimator's backend active in this thread, and yield a mover to its device.

        Without `backend` that is the active one. Without `device` it is the device that `X` is
        on, or else the backend's default. The mover takes an array, a list of arrays of any
        lengths or `ModeSubspaces`, and leaves anything else for the operator to validate.
        NumPy stands in for JAX's CPU.
        """
        backend = tl.get_backend() if self.backend is None else self.backend
        with using_backend(check_choice("backend", backend, BACKENDS)):
            own = _first_device_array(X)
            if own is not None and not ops.owns(own):
                library = str(library_of(own))
                raise TypeError(
                    f"X is a {BACKENDS[library]} array but the backend is {backend!r}; pass "
                    f'backend="{library}", or call tl.set_backend("{library}") first'
                )
            try:
                unset = self.device is None and own is not None
                device = ops.device(own) if unset else ops.find_device(self.device)
            except ValueError as error:
                raise ValueError(f"{error}; or call set_params(device=None)") from None
            lends = not (ops.mutable or ops.is_gpu(device)) and get_config().compiled
            if lends and not _needs_backend(self.get_params()):
                with using_backend("numpy"):  # JAX would compile each step anew for each shape
                    yield to_host
                return
            with ops.scope(device):
                yield partial(_moved, device=device)


def warn(message: str) -> None:
    """Warn at the caller's line, however many of this library's and scikit-learn's lie between."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _BETWEEN:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def to_host(x: ItemsLike) -> Any:
    """`x` with NumPy arrays for those of other libraries, in lists and other containers too."""
    if isinstance(x := objects_as_list(x), _CONTAINERS):
        with using_backend("numpy"):
            return _rebuilt(x, to_host)
    return x if library_of(x) in (None, "numpy") else to_numpy(x)


def is_single(x: ItemsLike) -> bool:
    """Whether these host items are in float32."""
    return bool(getattr(_first_array(x), "dtype", None) == np.float32)


def widened(x: ItemsLike) -> Any:
    """Host items with float64 arrays for those in float32."""
    if isinstance(x, _CONTAINERS):
        with using_backend("numpy"):
            return _rebuilt(x, widened)
    return x.astype(float) if is_single(x) else x


def expanded(x: ItemsLike) -> Any:
    """Host items with full tensors for TensorLy's decompositions, alone or in a list."""
    if isinstance(x, list):
        return [expanded(item) if isinstance(item, DECOMPOSITIONS) else item for item in x]
    if not isinstance(x, DECOMPOSITIONS):
        return x
    with using_backend("numpy"):
        return validate(X=x)[1][0]


def _rebuilt(x: ItemsLike, function: Callable[[Any], Any]) -> Any:
    """One of the `_CONTAINERS` with `function` of each of its parts. A tuple becomes a list."""
    if isinstance(x, ModeSubspaces):
        return replace(x, bases=tuple(map(function, x.bases)))
    if isinstance(x, DECOMPOSITIONS):
        cls = CPTensor if isinstance(x, CPTensor) else TuckerTensor
        return cls((function(x[0]), [function(factor) for factor in x[1]]))
    return [function(item) for item in x]


def _needs_backend(x: object) -> bool:
    """Whether parameters hold a backend's array, or a user's function that may expect one."""
    if isinstance(x, dict | list | tuple):
        return any(map(_needs_backend, x.values() if isinstance(x, dict) else x))
    if callable(x):
        return not is_library_function(x)
    return _first_device_array(x) is not None


def _first_device_array(x: ItemsLike) -> Any:
    x = _first_array(x)
    return None if library_of(x) in (None, "numpy") else x


def _first_array(x: ItemsLike) -> Any:
    x = x.bases if isinstance(x, ModeSubspaces) else objects_as_list(x)
    x = x.factors if isinstance(x, DECOMPOSITIONS) else x
    if isinstance(x, list | tuple):
        return _first_array(x[0]) if x else None
    return x


def _moved(x: ItemsLike, device: Device) -> Any:
    x = objects_as_list(x)
    if ops.name == "numpy":
        return x
    if isinstance(x, list | tuple) and _joinable(x):
        joined, stops = _moved(np.concatenate(x), device), np.cumsum([len(item) for item in x])
        return [joined[stop - len(item) : stop] for item, stop in zip(x, stops, strict=True)]
    if isinstance(x, _CONTAINERS):
        return _rebuilt(x, partial(_moved, device=device))
    if ops.owns(x):
        return ops.detach(x) if ops.device(x) == device else ops.from_numpy(to_numpy(x), device)
    if isinstance(x, np.ndarray):
        return replace(validate_types([("X", x)]), device=device).place(x)
    return x


def _joinable(items: ItemsLike) -> bool:
    """Whether these are host arrays that can cross to a device in one transfer."""
    plain = all(type(item) is np.ndarray and item.ndim for item in items)
    return plain and len({(item.dtype, item.shape[1:]) for item in items}) == 1
