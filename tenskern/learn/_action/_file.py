"""The file that `ActionClassifier.save` writes: a NumPy archive with no pickle in it.

Its array ``header`` is JSON text: ``{"format": ..., "version": ..., "content": ...}``. In the
content an object with the one key ``array`` names another array of the archive, and one with the
key ``kind`` is a tuple, bytes, a dict, an array of objects or one of `_KINDS`.

To change what is stored, raise `VERSION`, keep reading the older ones, and run
``python -m tests.formats.write_action_model``.
"""

import io
import json
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import atomic_file
from tenskern.learn._action._camera import Camera
from tenskern.learn._action._machine import Machine
from tenskern.learn._action._pivots import KeptSequences
from tenskern.learn._action._ridge import Settings
from tenskern.learn._action._version1 import FirstModel, FirstPivots
from tenskern.learn._action._views import Anatomy
from tenskern.skeleton import Layout

VERSION = 1

_FORMAT = "tenskern-action-classifier"
_HEADER = "header"
_KINDS: dict[str, Any] = {
    "anatomy": Anatomy,
    "camera": Camera,
    "first-model": FirstModel,
    "first-pivots": FirstPivots,
    "kept-sequences": KeptSequences,
    "layout": Layout,
    "machine": Machine,
    "settings": Settings,
}


def is_model_file(path: Path) -> bool:
    """Whether the file begins as those of `write_model` do. It may still be damaged."""
    with path.open("rb") as stream:
        start = stream.read(64)
    return start.startswith(b"PK") and f"{_HEADER}.npy".encode() in start


def write_model(path: Path, content: dict[str, Any]) -> None:
    """Replace the file, whole or not at all."""
    arrays: dict[str, Any] = {}
    header = {"format": _FORMAT, "version": VERSION, "content": _encoded(content, arrays)}
    arrays = {_HEADER: np.array(json.dumps(header))} | arrays
    with atomic_file(path) as stream:
        np.savez_compressed(stream, **arrays)


def read_model(path: Path) -> dict[str, Any]:
    """What `write_model` was given."""
    with path.open("rb") as stream:
        if not is_model_file(path):
            raise ValueError(
                f"{path} is damaged, or was not written by ActionClassifier.save or tenskern fit; "
                "a pickled classifier opens with pickle.load"
            )
        try:
            archive = zipfile.ZipFile(stream)
            header = json.loads(_array(archive, _HEADER).item())
            if header["format"] != _FORMAT or header["version"] < 1:
                raise ValueError("its header is of another format")
            if header["version"] <= VERSION:
                return dict(_decoded(header["content"], archive))
        except MemoryError:
            raise
        except Exception as error:  # zipfile, zlib, NumPy and JSON each have their own
            raise ValueError(f"{path} is damaged ({error}); copy or fit it again") from None
    raise ValueError(
        f"{path} was saved in format version {header['version']}, but this tenskern reads up to "
        f"version {VERSION}; upgrade tenskern"
    )


def _encoded(x: Any, arrays: dict[str, Any]) -> Any:
    """`x` as JSON values. Its arrays go into `arrays`."""
    if isinstance(x, np.ndarray) and x.dtype.kind in "OT":
        return {"kind": "objects", "value": _encoded(x.tolist(), arrays)}
    if isinstance(x, np.ndarray | np.generic):
        arrays[name := f"array{len(arrays)}"] = x
        return {"array": name}
    if x is None or type(x) in (bool, int, float, str):
        return x
    if type(x) is list:
        return [_encoded(item, arrays) for item in x]
    if type(x) in (tuple, bytes, dict):
        items = [list(item) for item in x.items()] if type(x) is dict else list(x)
        return {"kind": type(x).__name__, "value": _encoded(items, arrays)}
    for kind, cls in _KINDS.items():
        if type(x) is cls:
            values = {field.name: getattr(x, field.name) for field in fields(x)}
            return {"kind": kind, "value": _encoded(values, arrays)}
    raise TypeError(
        f"cannot save {x!r} without pickle; use labels that are strings, numbers or tuples of them"
    )


def _decoded(x: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(x, list):
        return [_decoded(item, archive) for item in x]
    if not isinstance(x, dict):
        return x
    if "array" in x:
        return _array(archive, x["array"])[()]
    value = _decoded(x["value"], archive)
    if x["kind"] == "objects":
        return np.fromiter(value, dtype=object, count=len(value))
    if x["kind"] in _KINDS:
        return _KINDS[x["kind"]](**value)
    return {"tuple": tuple, "bytes": bytes, "dict": dict}[x["kind"]](value)


def _array(archive: zipfile.ZipFile, name: str) -> Any:
    """The member is read whole first, since only that checks its checksum."""
    return np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
