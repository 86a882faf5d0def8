"""The stored format of estimators: what pickle and joblib write of them.

A pickle names the estimator's class by its public path, and holds its attributes as plain data:
Python's and NumPy's own types, `Layout`, and whatever the user passed in. Any other object that
an estimator keeps must be a `record`.

To change what is stored, append a function to `MIGRATIONS`, which raises the version, and run
``python -m tests.formats.write_estimators``. Never rewrite the files of a released version.
"""

import pkgutil
import sys
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from types import FunctionType
from typing import Any, TypeVar

from sklearn.base import BaseEstimator
from tensorly.cp_tensor import CPTensor

from tenskern._arrays import using_backend
from tenskern._engine import library_of
from tenskern._storage import significant
from tenskern.backend import to_numpy
from tenskern.grassmann import ModeSubspaces

State = dict[str, Any]
Record = TypeVar("Record", bound=type)

# The first takes version 1 to 2, and so on. Each gets the estimator and its plain state to edit.
MIGRATIONS: list[Callable[[Any, State], None]] = [
    lambda estimator, state: estimator._upgrade(state),
]

_VERSION, _KIND, _ROUTING = "_format_version", "__tenskern__", "_metadata_request"
_RECORDS: dict[str, Any] = {"mode-subspaces": ModeSubspaces}


def format_version() -> int:
    """The version that this release writes, and the newest that it reads."""
    return len(MIGRATIONS) + 1


def record(kind: str) -> Callable[[Record], Record]:
    """Store a dataclass as its fields under the name `kind`, so that the class is free to move."""

    def register(cls: Record) -> Record:
        _RECORDS[kind] = cls
        return cls

    return register


class StoredEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator that pickles in the stored format."""

    def _upgrade(self, state: State) -> None:
        """Edit the plain state of version 1 into that of version 2."""

    def _identity(self) -> Any:
        """What stands for the estimator in the fingerprint of a stored matrix."""
        state = {key: x for key, x in vars(self).items() if key != "_n_features_out"}
        return type(self), significant(type(self), state)

    def __getstate__(self) -> State:
        state = dict(vars(self))
        if _ROUTING in state:
            methods = vars(state[_ROUTING]).items()
            state[_ROUTING] = {k: x.requests for k, x in methods if getattr(x, "requests", None)}
        return {**_plain(state), _VERSION: format_version()}

    def __setstate__(self, state: State) -> None:
        state, name = dict(state), type(self).__name__
        version = state.pop(_VERSION, None)
        if type(version) is not int or version < 1:
            raise ValueError(f"this {name} was not saved by a release of tenskern; fit it again")
        if version > format_version():
            raise ValueError(
                f"this {name} was saved in format version {version}, but this tenskern reads up "
                f"to version {format_version()}; upgrade tenskern"
            )
        for migrate in MIGRATIONS[version - 1 :]:
            migrate(self, state)
        requests = state.pop(_ROUTING, None)
        self.__dict__.update(_restored(state))
        if requests is not None:
            routing = self.get_metadata_routing()
            for method, aliases in requests.items():
                getattr(routing, method).requests.update(aliases)
            setattr(self, _ROUTING, routing)


def _plain(x: Any) -> Any:
    """`x` with a dict that names its kind for each object of this library's or TensorLy's."""
    kind = type(x)
    if kind is dict:
        return {key: _plain(value) for key, value in x.items()}
    if kind in (list, tuple):
        return kind(map(_plain, x))
    if library_of(x) not in (None, "numpy") and hasattr(x, "shape"):
        return to_numpy(x)
    if kind.__module__ == "torch" and kind.__name__ == "device":
        return str(x)
    if kind is FunctionType and (path := _public_path(x)):
        return {_KIND: "function", "path": path}
    if kind is partial:
        # Not vars(x), after which Python would no longer flatten partials of x.
        parts = zip(("function", "args", "keywords", "attributes"), x.__reduce__()[2], strict=True)
        return {_KIND: "partial", **_plain(dict(parts))}
    if kind is CPTensor:
        return {_KIND: "cp", "weights": _plain(x.weights), "factors": _plain(x.factors)}
    for name, cls in _RECORDS.items():
        if kind is cls:
            return {_KIND: name, **{f.name: _plain(getattr(x, f.name)) for f in fields(x)}}
    return x


def _restored(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_restored, x))
    if type(x) is not dict:
        return x
    parts = {key: _restored(value) for key, value in x.items()}
    match parts.pop(_KIND, None):
        case None:
            return parts
        case "function":
            return pkgutil.resolve_name(parts["path"])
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


def _public_path(function: Any) -> str | None:
    """Such as "tenskern.kernels:sum_kernel", if it is one of this library's public functions."""
    package, name = ".".join(str(function.__module__).split(".")[:2]), function.__name__
    exported = package.startswith("tenskern.") and getattr(sys.modules.get(package), name, None)
    return f"{package}:{name}" if exported is function else None
