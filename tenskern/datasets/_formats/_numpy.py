"""NumPy's ``.npy`` and ``.npz`` files. Nothing is unpickled."""

import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._engine import TooLargeError
from tenskern.datasets._formats._arrays import split_array
from tenskern.datasets._formats._limits import (
    MAX_BINARY_BYTES,
    check_file,
    check_memory,
    check_size,
)
from tenskern.datasets._formats._options import Notes, Options
from tenskern.datasets._formats._timeline import RATE_NAMES, stated_rate

_MAGIC = (b"\x93NUMPY", b"PK")
# What the parsers of binary files raise, between them, for damaged bytes.
_DAMAGE = (
    ArithmeticError, EOFError, LookupError, MemoryError, OSError, RuntimeError, SyntaxError,
    TypeError, ValueError, struct.error, tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def read_numpy(file: Path, options: Options, notes: Notes) -> dict[str, Any]:
    """The file's sequences, each under its name: the file's, with a key and an index if need be."""
    key = options.key
    arrays, keys = load_arrays(file, None if key is None else [key, "lengths", *RATE_NAMES])
    if keys is None:
        return split_array(str(file), arrays[""], options, notes)
    lengths, listed = arrays.get("lengths"), ", ".join(keys[:10]) or "none"
    fps = stated_rate(arrays)
    if key is not None and key not in arrays:
        raise ValueError(f"{file} has no array {key!r}; its keys are {listed}")
    if key is not None:
        arrays = {key: arrays[key]}
    elif len(arrays) > 1:
        arrays = {k: x for k, x in arrays.items() if x.ndim >= 3}
    if len({x.shape[-2:] for x in arrays.values()}) != 1:
        raise ValueError(f"{file} has the arrays {listed}; give the key of the one with the joints")
    sequences: dict[str, Any] = {}
    for name, array in arrays.items():
        sequences |= split_array(f"{file}:{name}", array, options, notes, lengths, fps)
    return sequences


def load_arrays(file: Path, wanted: list[str] | None) -> tuple[dict[str, Any], list[str] | None]:
    """An archive's `wanted` arrays, or all, and its keys; or a single array under "", and None."""
    with file.open("rb") as stream:
        magic = stream.read(6)
        check_file(file, MAX_BINARY_BYTES, copies=0 if magic.startswith(b"PK") else 1)
        if not magic.startswith(_MAGIC):
            raise ValueError(f"{file} is not a NumPy file; write it with numpy.save or numpy.savez")
        stream.seek(0)
        with naming_damage(file):
            content = np.load(stream, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return {"": content}, None
            sizes = {x.filename.removesuffix(".npy"): x.file_size for x in content.zip.infolist()}
            keys = [key for key in sizes if wanted is None or key in wanted]
            check_unpacked(file, sum(sizes[key] for key in keys))
            return {key: np.asarray(content[key]) for key in keys}, list(sizes)


def check_unpacked(file: Path, size: int) -> None:
    """Refuse a file that unpacks to more than the limit, or than memory holds."""
    check_size(f"{file} unpacks to", size, MAX_BINARY_BYTES)
    check_memory(f"{file}, once unpacked,", size + size // 2)


@contextmanager
def naming_damage(file: Path) -> Iterator[None]:
    """Turn a binary parser's errors into one that names the file."""
    try:
        yield
    except TooLargeError:
        raise
    except _DAMAGE as error:
        if "allow_pickle" in str(error):
            raise ValueError(
                f"{file} holds pickled objects, which are never read; save sequences of different "
                "lengths with numpy.savez(file, *sequences), or give the key of a plain array"
            ) from None
        raise ValueError(f"{file} is damaged or cut short: {error}") from None
