"""Lets pickles find the classes and functions that have moved since they were written."""

import pkgutil
import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from tenskern._store._migrations import MOVED

_MODULES = {name.partition(":")[0] for name in MOVED}
_PACKAGES = {name[:i] for name in _MODULES for i, x in enumerate(name) if x == "."}


def serve_moved_names() -> None:
    """Make each name in `MOVED` an attribute of its old module, even if that module is gone."""
    sys.meta_path.insert(0, _Finder())
    for name in _MODULES & sys.modules.keys():
        _forward(sys.modules[name])


def _forward(module: ModuleType) -> ModuleType:
    vars(module)["__getattr__"] = partial(_moved, module.__name__)
    return module


def _moved(module: str, name: str) -> object:
    if f"{module}:{name}" not in MOVED:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return pkgutil.resolve_name(MOVED[f"{module}:{name}"])


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is None or (name not in _MODULES and name not in _PACKAGES):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return ModuleSpec(name, _EmptyLoader(name, ""), is_package=name in _PACKAGES)
        if name in _MODULES:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _forward(ModuleType(spec.name))


class _EmptyLoader(_Loader):
    def exec_module(self, module: ModuleType) -> None:
        """The module is gone, so there is nothing to run."""
