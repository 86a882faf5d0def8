"""Digests of data and functions that come out the same in every process."""

import hashlib
import pickle
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tenskern.backend._call import library_of
from tenskern.backend._devices import to_numpy

_BLOCK_BYTES = 2**24
_CONSTANTS = (bool, int, float, str, bytes, tuple, range, np.generic, np.ndarray, partial)


def fingerprint(*things: Any) -> str:
    """A digest of arrays by value, of functions by code, and of other objects by their state.

    An object may give what stands for it in an ``_identity`` method. What cannot be pickled
    counts by its type alone.
    """
    return _digest(things, frozenset())


def is_array(x: Any) -> bool:
    """Whether `x` holds a backend's numbers; PyTorch's modules and data sets do not."""
    return bool(library_of(x)) and hasattr(x, "shape") and str(x.dtype) != "object"


def _digest(thing: Any, enclosing: frozenset[int]) -> str:
    digest = hashlib.sha256()
    try:
        _Pickler(digest, enclosing | {id(thing)}, thing).dump(thing)
    except (AttributeError, RuntimeError, TypeError, ValueError, pickle.PicklingError):
        return type(thing).__qualname__
    return digest.hexdigest()[:32]


class _Pickler(pickle.Pickler):
    """Walks one object. Those within it are digested apart, lest one failure hide the rest."""

    def __init__(self, digest: Any, enclosing: frozenset[int], root: Any) -> None:
        super().__init__(SimpleNamespace(write=digest.update), protocol=5)
        self.fast = True  # no memo, so that equal values count alike whether shared or not
        self.enclosing, self.root, self.started = enclosing, root, False

    def persistent_id(self, x: Any) -> str | None:
        if x is self.root and not self.started:
            self.started = True
            return self._summary(x)
        if x is None or type(x) in (bool, int, float, str, bytes):
            return None
        return "itself" if id(x) in self.enclosing else _digest(x, self.enclosing)

    def _summary(self, x: Any) -> str | None:
        inner = partial(_digest, enclosing=self.enclosing)
        if isinstance(x, type | ModuleType):
            return x.__name__
        if is_array(x):
            return _array_digest(to_numpy(x))
        if hasattr(type(x), "_identity"):
            return inner(x._identity())
        if isinstance(x, FunctionType):
            return inner(_function_parts(x))
        if isinstance(x, CodeType):
            return inner((x.co_code, x.co_consts, x.co_names))
        return inner(sorted(map(inner, x))) if isinstance(x, set | frozenset) else None


def _array_digest(x: Any) -> str:
    digest, x = hashlib.sha256(f"{x.dtype.str}{x.shape}".encode()), np.atleast_1d(x)
    rows = max(1, _BLOCK_BYTES // max(x[:1].nbytes, 1))
    for start in range(0, len(x), rows):
        digest.update(x[start : start + rows].tobytes())
    return digest.hexdigest()


def _function_parts(function: FunctionType) -> Any:
    """This library's functions count by name, so that a job outlives an upgrade."""
    if (function.__module__ or "").startswith("tenskern."):
        return function.__name__
    used = {name: function.__globals__.get(name) for name in _names(function.__code__)}
    relied_on = {
        name: x
        for name, x in used.items()
        if isinstance(x, _CONSTANTS)
        or (isinstance(x, FunctionType) and x.__module__ == function.__module__)
    }
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return function.__code__, function.__defaults__, function.__kwdefaults__, cells, relied_on


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
