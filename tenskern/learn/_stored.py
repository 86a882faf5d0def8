"""How estimators are stored: in pickles, and in model files, which need no pickle.

Both name the estimator's class by its public name, and hold its attributes as plain data:
Python's and NumPy's own types, `Layout`, other estimators, and whatever the user passed in. Any
other object that an estimator keeps must be a `record`. A change to what is kept needs a step in
``tenskern/_store/_migrations.py``.
"""

import os
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tenskern._store import (
    VERSION_KEY,
    VERSIONS,
    State,
    blaming,
    check_version,
    class_names,
    from_plain,
    migrate,
    read_model,
    record,
    significant,
    to_plain,
    write_model,
)
from tenskern._utils import printable_errors
from tenskern.grassmann import ModeSubspaces
from tenskern.skeleton import Layout

__all__ = ["State", "StoredEstimator", "load_estimator", "record", "save_estimator"]

Estimator = TypeVar("Estimator", bound="StoredEstimator")

_ROUTING = "_metadata_request"
_OF_THIS_MACHINE = {"backend": None, "device": None, "progress": False}

record("mode-subspaces")(ModeSubspaces)


class StoredEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator that pickles in the stored format."""

    def _identity(self) -> Any:
        """What stands for the estimator in the fingerprint of a stored matrix."""
        state = {key: x for key, x in vars(self).items() if key != "_n_features_out"}
        return type(self), significant(type(self), state)

    def __getstate__(self) -> State:
        state = dict(vars(self))
        if _ROUTING in state:
            methods = vars(state[_ROUTING]).items()
            state[_ROUTING] = {k: x.requests for k, x in methods if getattr(x, "requests", None)}
        return {**to_plain(state), VERSION_KEY: VERSIONS["estimator"]}

    def __setstate__(self, state: State) -> None:
        state, name = dict(state), f"this {type(self).__name__}"
        version = check_version("estimator", state.pop(VERSION_KEY, None), name)
        migrate("estimator", version, state, class_names(self))
        requests = state.pop(_ROUTING, None)
        self.__dict__.update(from_plain(state))
        if requests is not None:
            routing = self.get_metadata_routing()
            for method, aliases in requests.items():
                getattr(routing, method).requests.update(aliases)
            setattr(self, _ROUTING, routing)


def save_estimator(estimator: StoredEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator's model file, without its backend, device and progress bar."""
    check_is_fitted(estimator)
    state, classes = estimator.__getstate__(), _classes()
    state |= {name: x for name, x in _OF_THIS_MACHINE.items() if name in state}
    if not isinstance(state.get("random_state", 0), int | np.integer):
        state["random_state"] = None
    name = next(name for name in class_names(estimator) if name in classes)
    write_model(Path(path), name, state, classes)


@printable_errors()
def load_estimator(cls: type[Estimator], path: str | os.PathLike[str]) -> Estimator:
    """The estimator in a model file, which must be a `cls`; `StoredEstimator` accepts any."""
    classes = _classes()
    name, state = read_model(path := Path(path), classes)
    if not issubclass(cls, classes[name]) and not issubclass(classes[name], cls):
        raise ValueError(f"{path} holds a model of the class {name}; open it with {name}.load")
    kind = cls if issubclass(cls, classes[name]) else classes[name]
    check_version("estimator", state.get(VERSION_KEY), str(path))
    estimator: Estimator = object.__new__(kind)
    with blaming(path):
        estimator.__setstate__(state)
    return estimator


def _classes() -> dict[str, type]:
    """What a model file may hold beside plain data: layouts and the public estimators."""
    found: list[type] = [StoredEstimator]
    for cls in found:
        found += cls.__subclasses__()
    return {"layout": Layout} | {x.__name__: x for x in found if x.__module__ == "tenskern.learn"}
