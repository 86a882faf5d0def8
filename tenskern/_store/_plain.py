"""Plain data, which outlives the code that wrote it: Python's and NumPy's own types."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from types import FunctionType
from typing import Any, TypeVar

import numpy as np
from tensorly.cp_tensor import CPTensor

from tenskern._arrays import using_backend
from tenskern._engine import library_of
from tenskern._store._migrations import KIND, VERSIONS, State, check_version, migrate
from tenskern.backend import to_numpy

Class = TypeVar("Class", bound=type)

VERSION_KEY = "_format_version"
_MOST_NUMBERS = 1024
_RECORDS: dict[str, type] = {}
_OPERATORS = ("algebra", "backend", "descriptors", "epn", "grassmann", "kernels", "skeleton")


def record(kind: str) -> Callable[[Class], Class]:
    """Store a dataclass as its fields under the name `kind`, so that the class is free to move."""

    def register(cls: Class) -> Class:
        _RECORDS[kind] = cls
        return cls

    return register


def converted(x: object, convert: Callable[[Any], object]) -> Any:
    """`x` after `convert`, and so on down through the dicts, lists and tuples that result."""
    kind = type(result := convert(x))
    if isinstance(result, dict) and kind is dict:
        return {key: converted(value, convert) for key, value in result.items()}
    if isinstance(result, list | tuple) and kind in (list, tuple):
        return type(result)(converted(item, convert) for item in result)
    return result


def to_plain(x: object) -> Any:
    """`x` with a dict that names its kind for each object of this library's or TensorLy's.

    An operator is stored with its defaults, since a later release may have others. What the user
    passed in, such as a kernel of their own, stays as it is.
    """
    return converted(x, _plain_value)


def as_json(x: object) -> Any:
    """Settings for people to read, with a name for what JSON cannot hold, such as a large array."""
    return converted(x, _json_value)


def _plain_value(x: Any) -> object:
    kind = type(x)
    if library_of(x) not in (None, "numpy") and hasattr(x, "shape"):
        return to_numpy(x)
    if kind.__module__ == "torch" and kind.__name__ == "device":
        return str(x)
    if kind is FunctionType and (path := _public_path(x)):
        return {KIND: "function", "path": path, "defaults": _defaults(x)}
    if kind is partial:
        # Not vars(x), after which Python would no longer flatten partials of x.
        parts = zip(("function", "args", "keywords", "attributes"), x.__reduce__()[2], strict=True)
        return {KIND: "partial", **dict(parts)}
    if kind is CPTensor:
        return {KIND: "cp", "weights": x.weights, "factors": x.factors}
    for name, cls in _RECORDS.items():
        if kind is cls:
            return {KIND: name, **field_values(x)}
    return x


def _json_value(x: object) -> object:
    if isinstance(x, np.generic | np.ndarray) and x.size <= _MOST_NUMBERS:
        x = x.tolist()
    if is_dataclass(x) and not isinstance(x, type) and not hasattr(x, "get_params"):
        return field_values(x)
    if isinstance(x, Mapping):
        return {str(key): value for key, value in x.items()}
    if isinstance(x, list | tuple | range):
        return list(x)
    if isinstance(x, float):
        return x if np.isfinite(x) else str(x)
    return x if isinstance(x, int | str | None) else getattr(x, "__name__", type(x).__name__)


def field_values(x: Any) -> State:
    """A dataclass's fields by name."""
    return {field.name: getattr(x, field.name) for field in fields(x)}


def from_plain(x: Any) -> Any:
    """What `to_plain` was given, with NumPy's arrays for those of other libraries."""
    if type(x) in (list, tuple):
        return type(x)(map(from_plain, x))
    if type(x) is not dict:
        return x
    parts = {key: from_plain(value) for key, value in x.items()}
    match parts.pop(KIND, None):
        case None:
            return parts
        case "function":
            return with_defaults(pkgutil.resolve_name(parts["path"]), parts["defaults"])
        case "partial":
            bound = partial(parts["function"], *parts["args"], **parts["keywords"])
            for name, value in (parts["attributes"] or {}).items():
                setattr(bound, name, value)
            return bound
        case "cp":
            with using_backend("numpy"):
                return CPTensor((parts["weights"], parts["factors"]))
        case kind:
            return _RECORDS[kind](**parts)


def with_defaults(
    function: Callable[..., Any], defaults: Mapping[str, object]
) -> Callable[..., Any]:
    """`function`, or a partial that binds those of the `defaults` that it no longer has."""
    present = _defaults(function)
    changed = {name: x for name, x in defaults.items() if name in present and present[name] != x}
    return partial(function, **changed) if changed else function


def is_operator_path(path: str) -> bool:
    """Whether a stored function is one that only computes, and so may come from any file."""
    package, _, name = path.partition(":")
    if package not in [f"tenskern.{x}" for x in _OPERATORS]:
        return False
    return name in sys.modules[package].__all__


def class_names(x: object) -> list[str]:
    """The names of this library's classes that `x` is an instance of."""
    return [cls.__name__ for cls in type(x).__mro__ if cls.__module__.startswith("tenskern.")]


class Versioned:
    """An object whose pickles carry a version, and pass through the steps of "object"."""

    def __getstate__(self) -> State:
        return {**super().__getstate__(), VERSION_KEY: VERSIONS["object"]}  # type: ignore[dict-item]

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = check_version("object", state.pop(VERSION_KEY, 1), f"this {type(self).__name__}")
        migrate("object", version, state, class_names(self))
        getattr(super(), "__setstate__", vars(self).update)(state)


def _defaults(function: Callable[..., Any]) -> dict[str, object]:
    options = inspect.signature(function).parameters.values()
    simple = bool, int, float, str, tuple, type(None)
    return {
        x.name: x.default
        for x in options
        if x.kind is x.KEYWORD_ONLY and isinstance(x.default, simple) and x.name != "progress"
    }


def _public_path(function: FunctionType) -> str | None:
    """Such as "tenskern.kernels:sum_kernel", if it is one of this library's public functions."""
    package, name = ".".join(str(function.__module__).split(".")[:2]), function.__name__
    exported = package.startswith("tenskern.") and getattr(sys.modules.get(package), name, None)
    return f"{package}:{name}" if exported is function else None
