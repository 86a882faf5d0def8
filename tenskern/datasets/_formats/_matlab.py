"""MATLAB and HDF5 files that hold a numeric array."""

import math
import struct
import warnings
import zlib
from pathlib import Path
from typing import Any

from tenskern.datasets._formats._arrays import split_array
from tenskern.datasets._formats._hdf5 import datasets_in, loaded
from tenskern.datasets._formats._limits import (
    MAX_BINARY_BYTES,
    check_file,
    check_unpacked,
    naming_damage,
)
from tenskern.datasets._formats._options import Notes, Options
from tenskern.datasets._formats._text import first_bytes
from tenskern.datasets._formats._timeline import RATE_NAMES, stated_rate

_HEADER, _COMPRESSED, _COMPLEX = 128, 15, 0x800
_NUMERIC_CLASSES = range(6, 16)
_ITEM_SIZES = {1: 1, 2: 1, 3: 2, 4: 2, 5: 4, 6: 4, 7: 4, 9: 8, 12: 8, 13: 8}


def read_only_array(file: Path, options: Options, notes: Notes) -> dict[str, Any]:
    """The sequences in the array that `key` names, or in the only one that could hold any."""
    shapes = _numeric_shapes(file)
    names = [options.key] if options.key in shapes else _candidates(shapes)
    if len(names) != 1 or options.key not in (None, names[0]):
        listed = ", ".join(f"{name!r} {shape}" for name, shape in list(shapes.items())[:10])
        raise ValueError(
            f"{file} has the numeric arrays {listed}; give the key of the one with the joints"
            if shapes
            else f"{file} holds no plain numeric array; cells, structures and links are not read"
        )
    check_unpacked(file, 8 * math.prod(shapes[names[0]]))
    arrays = _loaded(
        file, names + [name for name in RATE_NAMES if shapes.get(name) in ((), (1, 1))]
    )
    array = arrays[names[0]].astype(arrays[names[0]].dtype.newbyteorder("="), copy=False)
    dropped = len(options.axes or ()) - array.ndim  # MATLAB drops last axes of length 1
    array = array.reshape(array.shape + (1,) * dropped)
    return split_array(str(file), array, options, notes, fps=stated_rate(arrays))


def matlab_arrays(file: Path) -> dict[str, Any]:
    """All of a MATLAB or HDF5 file's numeric arrays, by name."""
    shapes = _numeric_shapes(file)
    check_unpacked(file, 8 * sum(map(math.prod, shapes.values())))
    arrays = _loaded(file, list(shapes))
    return {name: arrays[name] for name in shapes}


def may_hold_poses(file: Path) -> bool:
    """Whether a file found in a folder is worth reading. A damaged one is, so as to be reported."""
    try:
        shapes = _numeric_shapes(file)
    except ValueError:
        return True
    return any(len(shapes[name]) > 2 or len(shapes) == 1 for name in _candidates(shapes))


def _is_hdf5(file: Path) -> bool:
    return file.suffix.lower() != ".mat" or b"\x89HDF\r\n" in first_bytes(file)[:520]


def _loaded(file: Path, names: list[str]) -> dict[str, Any]:
    if _is_hdf5(file):  # MATLAB's version 7.3 stores the axes in reverse
        with datasets_in(file) as sets:
            arrays = {name: loaded(file, sets[name]) for name in names}
            arrays = {k: x.T if "MATLAB_class" in sets[k].attrs else x for k, x in arrays.items()}
            owners = [x for data in sets.values() for x in (data.file, data)]
            return {k: x.attrs[k] for x in owners for k in RATE_NAMES if k in x.attrs} | arrays
    from scipy.io import loadmat

    with naming_damage(file), file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        return loadmat(stream, variable_names=names)


def _candidates(shapes: dict[str, tuple[int, ...]]) -> list[str]:
    """Arrays of three axes or more or, without any, matrices: not a frame rate or labels."""
    solid = [name for name, shape in shapes.items() if len(shape) > 2]
    return solid or [name for name, shape in shapes.items() if min(shape, default=0) > 1]


def _numeric_shapes(file: Path) -> dict[str, tuple[int, ...]]:
    """The real numeric variables. SciPy trusts their tags and crashes on a wrong one, so check."""
    check_file(file, MAX_BINARY_BYTES, copies=0)
    if _is_hdf5(file):
        with datasets_in(file) as sets:
            plain = (x for x in sets.items() if x[1].attrs.get("MATLAB_class") != b"char")
            return {name: x.shape or () for name, x in plain if x.dtype.kind in "iuf"}
    with file.open("rb") as stream:
        header, shapes = stream.read(_HEADER), {}
        if not (order := {b"IM": "<", b"MI": ">"}.get(header[_HEADER - 2 :])):
            raise ValueError(f"{file} is not a MATLAB file of version 5 or later; save it with -v7")
        with naming_damage(file):
            while tag := stream.read(8):
                (kind, size), start = struct.unpack(f"{order}II", tag), stream.tell()
                head = stream.read(min(size, 4096))
                head = (
                    zlib.decompressobj().decompress(head, 4096)[8:] if kind == _COMPRESSED else head
                )
                name, shape = _variable(head, order, start)
                if name in shapes or start + size > file.stat().st_size:
                    raise ValueError(f"the variable at byte {start} is incomplete or repeated")
                shapes[name] = shape
                stream.seek(start + size)
    return {name: shape for name, shape in shapes.items() if shape and name}


def _variable(head: bytes, order: str, start: int) -> tuple[str, tuple[int, ...]]:
    """A variable's name and, if it is real and numeric, its shape, from its first bytes."""
    (flags,), place, parts = struct.unpack_from(f"{order}I", head, 8), 16, []
    numeric = flags & 0xFF in _NUMERIC_CLASSES and not flags & _COMPLEX
    for _ in range(3 if numeric else 2):  # the shape, the name and the values
        kind, size = struct.unpack_from(f"{order}II", head, place)
        if small := kind >> 16:
            parts.append((kind & 0xFFFF, small, head[place + 4 : place + 4 + small]))
        else:
            parts.append((kind, size, head[place + 8 : place + 8 + size]))
        place += 8 if small else 8 + -(-size // 8) * 8
    name = parts[1][2].decode("latin-1")
    if not numeric:
        return (name if flags & 0xFF < 17 else f"object at {start}"), ()
    shape = struct.unpack(f"{order}{parts[0][1] // 4}I", parts[0][2])
    kind, size, _ = parts[2]
    if kind not in _ITEM_SIZES or size != math.prod(shape) * _ITEM_SIZES[kind]:
        raise ValueError(f"the values of the variable at byte {start} do not fit its shape {shape}")
    return name, shape
