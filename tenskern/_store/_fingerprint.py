"""Digests of data and functions that come out the same in every process."""

import dis
import hashlib
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tenskern._arrays import Array
from tenskern._engine import library_of
from tenskern._store._migrations import EARLIER_JOB_DEFAULTS, NEWER_JOB_OPTIONS
from tenskern.backend import to_numpy

_BLOCK_BYTES = 2**24
INCIDENTAL = frozenset({"progress", "backend", "device"})  # options that leave the values alone
_INSTALLED = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()


def fingerprint(*things: object) -> str:
    """A digest of arrays by value, of functions by code, and of other objects by their state.

    An object may give what stands for it in an ``_identity`` method. What cannot be pickled
    counts by its type alone.
    """
    return _digest(things, frozenset())


def significant(owner: object, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a function or a class that tell one job from another, in order."""
    ours = [x for x in getattr(owner, "__mro__", [owner]) if _is_ours(x)]
    own_name = getattr(ours[0], "__name__", "") if ours else ""
    newer, earlier = (x.get(own_name, {}) for x in (NEWER_JOB_OPTIONS, EARLIER_JOB_DEFAULTS))
    options = {k: earlier.get(k) if x is None else x for k, x in options.items()}
    unchanged = {k for k, x in newer.items() if repr(options.get(k)) == repr(x)}
    return {name: options[name] for name in sorted(options.keys() - INCIDENTAL - unchanged)}


def is_array(x: Any) -> bool:
    """Whether `x` holds a backend's numbers; PyTorch's modules and data sets do not."""
    return bool(library_of(x)) and hasattr(x, "shape") and str(x.dtype) != "object"


def _digest(thing: object, enclosing: frozenset[int]) -> str:
    digest = hashlib.sha256()
    try:
        _Pickler(digest, enclosing | {id(thing)}, thing).dump(thing)
    except Exception:  # an object may refuse pickling with any error
        return type(thing).__qualname__
    return digest.hexdigest()[:32]


class _Pickler(pickle.Pickler):
    """Walks one object. Those within it are digested apart, lest one failure hide the rest."""

    def __init__(self, digest: Any, enclosing: frozenset[int], root: Any) -> None:
        super().__init__(SimpleNamespace(write=digest.update), protocol=5)
        self.fast = True  # no memo, so that equal values count alike whether shared or not
        self.enclosing, self.root, self.started = enclosing, root, False

    def persistent_id(self, x: object) -> str | None:
        if x is self.root and not self.started:
            self.started = True
            return self._summary(x)
        if x is None or type(x) in (bool, int, float, str, bytes):
            return None
        return "itself" if id(x) in self.enclosing else _digest(x, self.enclosing)

    def _summary(self, x: Any) -> str | None:
        inner = partial(_digest, enclosing=self.enclosing)
        if isinstance(x, type) and _is_users(x.__module__):
            return inner((x.__name__, x.__bases__, _members(x)))
        if isinstance(x, type | ModuleType):
            return x.__name__
        if is_array(x):
            return array_digest([to_numpy(x)])
        if hasattr(type(x), "_identity"):
            return inner(x._identity())
        if isinstance(x, FunctionType):
            return inner(_function_parts(x))
        if type(x).__name__ in ("CPUDispatcher", "_lru_cache_wrapper"):  # Numba's, and a cache
            return inner(x.__wrapped__)
        if isinstance(x, staticmethod | classmethod | property):
            return inner(x.fget if isinstance(x, property) else x.__func__)
        if isinstance(x, CodeType):
            return inner((x.co_code, x.co_consts, x.co_names))
        return inner(sorted(map(inner, x))) if isinstance(x, set | frozenset) else None


def array_digest(arrays: Iterable[Array], *, shape_first: bool = False) -> str:
    """A digest of NumPy arrays' dtypes, shapes and values. Checkpoints put the shape first."""
    digest = hashlib.sha256()
    for x in arrays:
        dtype, shape, x = x.dtype.str, x.shape, np.atleast_1d(x)
        digest.update((f"{shape}{dtype}" if shape_first else f"{dtype}{shape}").encode())
        rows = max(1, _BLOCK_BYTES // max(x[:1].nbytes, 1))
        for start in range(0, len(x), rows):
            digest.update(x[start : start + rows].tobytes())
    return digest.hexdigest()


def _is_ours(x: object) -> bool:
    return str(getattr(x, "__module__", "")).startswith("tenskern.")


def _is_users(module: str | None) -> bool:
    """Whether it is a script, a notebook or a module of the user's, which edits change."""
    name = module or ""
    if name == "__main__" or name not in sys.modules:
        return True
    file = getattr(sys.modules[name], "__file__", None)
    return bool(file) and not str(file).startswith(_INSTALLED) and name.split(".")[0] != "tenskern"


def _members(cls: type) -> dict[str, Any]:
    """A class's methods and constants, less what Python and its libraries note there."""
    methods = FunctionType, staticmethod, classmethod, property
    return {k: x for k, x in vars(cls).items() if k[0] != "_" or isinstance(x, methods)}


def _function_parts(function: FunctionType) -> Any:
    """This library's functions count by name, so that a job outlives an upgrade."""
    users = _is_users(function.__globals__.get("__name__"))  # `wraps` changes __module__
    if not users and _is_ours(function):
        return function.__name__
    wrappers = "tenskern.extend.", "tenskern._engine._kernels"
    if function.__globals__.get("__name__", "").startswith(wrappers):
        return getattr(function, "__wrapped__", None)  # the user's formula, in whichever engine
    code, used = function.__code__, {}
    names = dict.fromkeys(_names(code)) if users else {}
    for name in (name for name, is_global in names if is_global):
        x = used[name] = function.__globals__.get(name)
        if isinstance(x, ModuleType) and _is_users(x.__name__):
            used[name] = {key: vars(x).get(key) for key, is_global in names if not is_global}
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return code, function.__defaults__, function.__kwdefaults__, cells, used


def _names(code: CodeType) -> Iterator[tuple[str, bool]]:
    """The names that `code` reads, and whether each is a global's or an attribute's."""
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR", "LOAD_METHOD"):
            yield step.argval, step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
