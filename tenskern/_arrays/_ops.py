"""`ops`: the primitives of whichever backend TensorLy has active."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, lru_cache, wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
import tensorly as tl

from tenskern._utils import needs_extra

if TYPE_CHECKING:
    from tenskern._arrays._numpy import Primitives

Array: TypeAlias = Any
Device: TypeAlias = Any

# TensorLy's name for each backend, and the library behind it.
BACKENDS = {"numpy": "numpy", "pytorch": "torch", "cupy": "cupy"}
_EXTRAS = {"pytorch": ("torch", ""), "cupy": ("cupy-cuda12", "; under CUDA 13, write 13 for 12")}


@cache
def primitives(backend: str) -> "Primitives":
    """The primitives of one backend, imported on first use."""
    if backend not in BACKENDS:
        raise ValueError(
            f"tenskern does not run on TensorLy's {backend!r} backend; "
            f"call tl.set_backend with one of {', '.join(map(repr, BACKENDS))}"
        )
    extra, note = _EXTRAS.get(backend, (None, ""))
    with needs_extra(extra, f"the {backend} backend", note=note) if extra else nullcontext():
        return import_module(f"tenskern._arrays._{BACKENDS[backend]}").Primitives()


class _Active:
    def __getattr__(self, name: str) -> Any:
        return getattr(primitives(tl.get_backend()), name)


ops = cast("Primitives", _Active())


@contextmanager
def using_backend(backend: str) -> Iterator[None]:
    """Switch this thread alone; TensorLy's own context also resets the global default."""
    previous = tl.get_backend()
    if previous == backend:
        yield
        return
    if backend in BACKENDS:
        primitives(backend)  # TensorLy's error for a missing library has no install command
    tl.set_backend(backend, local_threadsafe=True)
    try:
        yield
    finally:
        tl.set_backend(previous, local_threadsafe=True)


def constant_table(build: Callable[..., Any]) -> Callable[..., Array]:
    """Turn ``build(*key) -> host array`` into ``table(like, *key)``, cached on like's device."""

    @wraps(build)
    def table(like: Array, *key: Hashable) -> Array:
        return _table(build, key, ops.name, ops.device(like), ops.dtype(like))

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
