"""`ops`: the primitives of whichever backend TensorLy has active."""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
import tensorly as tl

from tenskern._utils import needs_extra

if TYPE_CHECKING:
    from tenskern._arrays._numpy import Primitives

Array: TypeAlias = Any
Device: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]

# TensorLy's name for each backend, and the library behind it.
BACKENDS = {"numpy": "numpy", "pytorch": "torch", "cupy": "cupy", "jax": "jax"}
_EXTRAS = {"cupy": ("cupy-cuda12", "; under CUDA 13, write 13 for 12")}
_loaded: dict[str, "Primitives"] = {}


def primitives(backend: str) -> "Primitives":
    """The primitives of one backend, imported on first use."""
    if backend in _loaded:
        return _loaded[backend]
    if backend not in BACKENDS:
        raise ValueError(
            f"tenskern does not run on TensorLy's {backend!r} backend; "
            f"call tl.set_backend with one of {', '.join(map(repr, BACKENDS))}"
        )
    extra, note = _EXTRAS.get(backend, (BACKENDS[backend], ""))
    with needs_extra(extra, f"the {backend} backend", note=note):
        if backend == "pytorch":  # torch.compile can follow this statement, but not import_module
            from tenskern._arrays import _torch as module
        else:
            module = import_module(f"tenskern._arrays._{BACKENDS[backend]}")
    _loaded[backend] = module.PRIMITIVES
    return module.PRIMITIVES


class _Active:
    """Passes each primitive on to the active backend."""


ops = cast("Primitives", _Active())


def dispatch(name: str) -> None:
    """Let `ops` find a primitive. A property takes a third of the time of ``__getattr__``."""

    def find(_: _Active) -> Any:
        backend = tl.get_backend()
        return getattr(_loaded[backend] if backend in _loaded else primitives(backend), name)

    setattr(_Active, name, property(find))


@contextmanager
def using_backend(backend: str) -> Iterator[None]:
    """Switch this thread alone. One that had not chosen a backend follows the default again."""
    if tl.get_backend() == backend:
        yield
        return
    if backend in BACKENDS:
        primitives(backend)  # TensorLy's error for a missing library has no install command
    with pinned_backend(backend):
        yield


@contextmanager
def pinned_backend(backend: str) -> Iterator[None]:
    """`using_backend` for work that may run while another thread changes the default."""
    # TensorLy's own context resets the global default, and has no way to undo a thread's choice.
    chosen = tl.backend.BackendManager._THREAD_LOCAL_DATA.__dict__
    previous = chosen.get("backend")
    tl.set_backend(backend, local_threadsafe=True)
    try:
        yield
    finally:
        if previous is None:
            del chosen["backend"]
        else:
            chosen["backend"] = previous


def constant_table(build: Callable[..., Any]) -> Callable[..., Array]:
    """Turn ``build(*key) -> host array`` into ``table(like, *key)``, on like's device.

    Tables are cached, unless they are made during a trace, where they hold no real values.
    """

    @wraps(build)
    def table(like: Array, *key: Hashable) -> Array:
        library = primitives(tl.get_backend())
        if library.traces(like):
            return library.constant(build(*map(library.concrete, key)), like)
        return _table(build, key, library.name, library.device(like), library.dtype(like))

    return table


@lru_cache(maxsize=64)
def _table(
    build: Callable[..., Any], key: tuple[Hashable, ...], backend: str, device: Device, dtype: str
) -> Array:
    return ops.constant(build(*key), ops.empty((0,), dtype, device))


@constant_table
def identity(size: int) -> Array:
    """The identity matrix."""
    return np.eye(size)


def with_value(x: Array, value: Array) -> Array:
    """`value`, with the derivatives of `x`: for a result that is known more exactly than `x`."""
    return ops.detach(value) + (x - ops.detach(x)) if ops.tracks(x) else value


def flattened(x: Array) -> Array:
    """A chunk with each item as one row."""
    return x.reshape(x.shape[0], math.prod(x.shape[1:]))


@constant_table
def indices(count: int) -> Array:
    """0, 1, ..., count - 1."""
    return np.arange(count)
