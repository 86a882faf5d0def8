"""Pickles of plain containers and numeric arrays, read without importing or calling anything.

NumPy's own constructors trust their arguments, so stand-ins check them and build the arrays.
"""

import math
import pickle
import re
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from tenskern.datasets._formats._limits import (
    MAX_BINARY_BYTES,
    MAX_NESTING,
    check_file,
    check_nesting,
)


class _ForeignError(Exception):
    """The pickle names something that is not built."""


class _Dtype:
    def __init__(self, code: str, *flags: bool) -> None:
        if not re.fullmatch(r"[biufUS]\d{1,6}", code):
            raise _ForeignError(f"an array of dtype {code!r:.20}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """An array that awaits its state. `plain` gives what it stands for."""

    def __init__(self, *unused: object) -> None:
        self.value: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        data = data.encode("latin-1") if isinstance(data, str) else data  # from Python 2
        self.value = _from_buffer(data, dtype, shape, "F" if fortran else "C")


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> Any:
    values = np.frombuffer(data, dtype.dtype)
    if len(values) != math.prod(map(int, shape)):
        raise ValueError(f"an array of shape {shape} has {len(values)} values")
    return values.reshape(shape).transpose(axes) if axes else values.reshape(shape, order=order)


def _scalar(dtype: _Dtype, data: bytes | str) -> Any:
    data = data.encode("latin-1") if isinstance(data, str) else data
    return np.frombuffer(data, dtype.dtype).item() if data else ""


def _encode(text: str, encoding: str) -> bytes:
    return text.encode("latin-1")  # how protocol 2 spells bytes


_BUILT: dict[str, Any] = {
    "numpy.ndarray": _Array,
    "numpy.dtype": _Dtype,
    "_codecs.encode": _encode,
    **{f"numpy.{core}.multiarray._reconstruct": _Array for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _from_buffer for core in ("core", "_core")},
    **{f"{home}.bytes": lambda: b"" for home in ("builtins", "__builtin__")},
    **{f"{home}.set": set for home in ("builtins", "__builtin__")},
    **{f"{home}.frozenset": frozenset for home in ("builtins", "__builtin__")},
}


class _Unpickler(pickle._Unpickler):
    """The unpickler written in Python: for one damaged index, that in C fills gigabytes."""

    dispatch = dict(pickle._Unpickler.dispatch)

    def find_class(self, module: str, name: str) -> Any:
        if (builder := _BUILT.get(f"{module}.{name}")) is None:
            raise _ForeignError(f"{module}.{name}"[:200].encode("unicode_escape").decode())
        return partial(builder)  # a new object, so that the pickle cannot alter the builder

    def _load_bytearray(self: Any) -> None:
        """Read it as bytes, which allocates no more than the file holds."""
        self.load_binbytes8()

    dispatch[pickle.BYTEARRAY8[0]] = _load_bytearray


def load_plain_pickle(file: Path) -> Any:
    """The content. Pass each of its values that may be an array through `plain`."""
    check_file(file, MAX_BINARY_BYTES, copies=3)
    with file.open("rb") as stream:
        return unpickled(file, stream)


def unpickled(name: object, stream: IO[bytes]) -> Any:
    """The same, of a stream."""
    try:
        content = _Unpickler(stream, encoding="latin-1").load()
    except _ForeignError as error:
        raise ValueError(
            f"{name}, byte {stream.tell()}: it holds {error}, which is never built; only plain "
            "containers and numeric NumPy arrays are"
        ) from None
    except Exception as error:
        raise ValueError(
            f"{name}, byte {stream.tell()}: not a pickle, or damaged or cut short "
            f"({type(error).__name__}: {error!s:.100})"
        ) from None
    check_nesting(name, _depth(content))
    return content


def plain(value: Any) -> Any:
    """A value of `load_plain_pickle`'s result, or the read-only array that it stands for."""
    return value.value if isinstance(value, _Array) else value


def _depth(content: Any) -> int:
    """How deeply the containers nest, counted up to one past the limit."""
    level, depth = [content], 0
    while depth <= MAX_NESTING:
        found = {id(x): x for x in level if isinstance(x, dict | list | tuple | set | frozenset)}
        if not found:
            break
        level = [y for x in found.values() for y in (x.values() if isinstance(x, dict) else x)]
        depth += 1
    return depth
