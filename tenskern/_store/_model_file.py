"""The file that a model's ``save`` writes: a NumPy archive with no pickle in it.

Its array ``header`` is JSON text with the entries ``format``, ``version``, ``model`` (the name of
the class), ``content`` (the estimator's state as plain data) and ``checksum`` (of the last two).
In the content, an object with the key ``array`` names another array of the archive. One with the
keys ``kind`` and ``value`` is a tuple, bytes, a dict, an array of objects, a layout or an estimator
within the model.

A large array is cut into pieces, which are deflated on several threads: the object with the key
``pieces`` names arrays of bytes that inflate, one after the other, to its ``.npy`` file. Deflating
the archive as a whole is many times slower, and saves no more.
"""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._arrays import Array
from tenskern._store._files import atomic_file
from tenskern._store._migrations import KIND, VERSIONS, State, check_version, migrate
from tenskern._store._plain import field_values, is_operator_path

_FORMAT, _FIRST_FORMAT = "tenskern-model", "tenskern-action-classifier"
_HEADER = "header"
_LARGE_BYTES, _PIECE_BYTES = 2**12, 2**22
_CONTAINERS = {"tuple": tuple, "bytes": bytes, "dict": dict}


def is_model_file(path: Path) -> bool:
    """Whether the file begins as those of `write_model` do. It may still be damaged."""
    with path.open("rb") as stream:
        start = stream.read(64)
    return start.startswith(b"PK") and f"{_HEADER}.npy".encode() in start


def write_model(path: Path, model: str, state: State, classes: Mapping[str, type]) -> None:
    """Replace the file, whole or not at all. `state` may hold instances of the named `classes`."""
    arrays: dict[str, Any] = {}
    content = _encoded(state, arrays, {cls: name for name, cls in classes.items()})
    # Releases that know only the first format's name read this far, and then ask for an upgrade.
    form = _FIRST_FORMAT if model == "ActionClassifier" else _FORMAT
    header = {"format": form, "version": VERSIONS["model file"], "model": model, "content": content}
    header["checksum"] = _checksum(header)
    with atomic_file(path) as stream:
        pieces = {name: x for name, x in arrays.items() if isinstance(x, memoryview)}
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            arrays.update(zip(pieces, threads.map(_deflated, pieces.values()), strict=True))
        arrays = {_HEADER: np.array(json.dumps(header))} | arrays
        np.savez(stream, **arrays)


def read_model(path: Path, classes: Mapping[str, type]) -> tuple[str, State]:
    """The name and the state that `write_model` was given."""
    with path.open("rb") as stream:
        if not is_model_file(path):
            raise ValueError(
                f"{path} is damaged, or was not written by a model's save or by tenskern fit; a "
                "pickled model opens with pickle.load"
            )
        with blaming(path):
            archive = zipfile.ZipFile(stream)
            header = json.loads(_array(archive, _HEADER).item())
            if header["format"] not in (_FORMAT, _FIRST_FORMAT):
                raise ValueError("its header is of another format")
            version = header["version"]
        check_version("model file", version, str(path))
        with blaming(path):
            if version > 1 and header["checksum"] != _checksum(header):
                raise ValueError("its header was changed, or lacks an entry")
            header["content"] = _decoded(header["content"], archive, classes)
            migrate("model file", version, header)
            if header["model"] not in classes:
                raise ValueError(f"there is no model {header['model']!r}")
            return header["model"], dict(header["content"])


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Report whatever goes wrong as damage to the file."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # zipfile, zlib, NumPy and JSON each have their own
        reason = f"it has no entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged ({reason}); copy or fit it again") from None


def _deflated(piece: memoryview) -> Array:
    """Descriptors repeat nothing but runs, so the slow search for other repeats is left out."""
    packer = zlib.compressobj(1, memLevel=9, strategy=zlib.Z_RLE)
    return np.frombuffer(packer.compress(piece) + packer.flush(), np.uint8)


def _checksum(header: State) -> int:
    return zlib.crc32(json.dumps([header["model"], header["content"]]).encode())


def _encoded(x: Any, arrays: dict[str, Any], names: Mapping[type, str]) -> Any:
    """`x` as JSON values. Its arrays go into `arrays`."""
    kind = type(x)
    if isinstance(x, np.ndarray) and x.dtype.kind in "OT":
        return {"kind": "objects", "value": _encoded(x.tolist(), arrays, names)}
    if isinstance(x, np.ndarray) and x.nbytes >= _LARGE_BYTES:
        np.save(file := io.BytesIO(), x, allow_pickle=False)
        starts = range(0, file.tell(), _PIECE_BYTES)
        pieces = {f"array{len(arrays) + i}": start for i, start in enumerate(starts)}
        arrays |= {name: file.getbuffer()[i : i + _PIECE_BYTES] for name, i in pieces.items()}
        return {"pieces": list(pieces)}
    if isinstance(x, np.ndarray | np.generic):
        arrays[name := f"array{len(arrays)}"] = x
        return {"array": name}
    if x is None or kind in (bool, int, float, str):
        return x
    if kind is list:
        return [_encoded(item, arrays, names) for item in x]
    if kind in _CONTAINERS.values():
        items = [list(item) for item in x.items()] if kind is dict else list(x)
        return {"kind": kind.__name__, "value": _encoded(items, arrays, names)}
    if kind in names:
        state = x.__getstate__() if _is_estimator(kind) else field_values(x)
        return {"kind": names[kind], "value": _encoded(state, arrays, names)}
    raise TypeError(
        f"cannot save {x!r} without pickle; use labels that are strings, numbers or tuples of "
        "them, or pickle the model"
    )


def _decoded(x: object, archive: zipfile.ZipFile, classes: Mapping[str, type]) -> Any:
    if isinstance(x, list):
        return [_decoded(item, archive, classes) for item in x]
    if not isinstance(x, dict):
        return x
    if "array" in x:
        return _array(archive, x["array"])[()]
    if "pieces" in x:
        file = b"".join(zlib.decompress(_array(archive, name)) for name in x["pieces"])
        return np.load(io.BytesIO(file), allow_pickle=False)
    kind, value = x["kind"], _decoded(x["value"], archive, classes)
    if kind == "objects":
        return np.fromiter(value, dtype=object, count=len(value))
    if kind in _CONTAINERS:
        return _harmless(_CONTAINERS[kind](value))
    if kind not in classes:  # version 1 wrote records in this way
        return _harmless({KIND: kind, **value})
    if not _is_estimator(classes[kind]):
        return classes[kind](**value)
    estimator: Any = object.__new__(classes[kind])
    estimator.__setstate__(value)
    return estimator


def _harmless(x: object) -> Any:
    """`x`, unless it names a function that is not one of this library's operators."""
    if isinstance(x, dict) and x.get(KIND) == "function" and not is_operator_path(x["path"]):
        raise ValueError(f"it names the function {x['path']!r}")
    return x


def _is_estimator(cls: type) -> bool:
    return hasattr(cls, "fit")


def _array(archive: zipfile.ZipFile, name: str) -> Any:
    """The member is read whole first, since only that checks its checksum."""
    return np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
