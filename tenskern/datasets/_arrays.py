"""Sequences in NumPy's ``.npy`` and ``.npz`` files. Nothing is unpickled."""

import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tenskern.skeleton import Layout

AXES = ("sequences", "bodies", "frames", "joints", "coordinates")
_MOST_BODIES = 4  # a longer first axis is taken for sequences without a word
_MAGIC = (b"\x93NUMPY", b"PK")
# What NumPy's parser of headers and zipfile raise, between them, for damaged bytes.
_DAMAGE = (
    EOFError, MemoryError, OSError, RuntimeError, SyntaxError, TypeError, ValueError,
    tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def checked_axes(axes: str | Sequence[str] | None) -> list[str] | None:
    """The `axes` option as a list of words."""
    if axes is None:
        return None
    words = axes.replace(",", " ").split() if isinstance(axes, str) else list(axes)
    if len(set(words)) < len(words) or not {*AXES[2:]} <= {*words} <= {*AXES}:
        raise ValueError(
            f"axes must name frames, joints and coordinates, and may name sequences and bodies, "
            f"each once; got {axes!r}"
        )
    return words


def read_arrays(
    file: Path, layout: Layout | None, key: str | None, axes: list[str] | None
) -> dict[str, Any]:
    """The file's sequences, each under its name: the file's, with a key and an index if need be."""
    arrays, lengths = _load(file, key)
    sequences: dict[str, Any] = {}
    for name, array in arrays.items():
        if array.dtype.kind not in "iuf" or not array.size:
            raise ValueError(f"{name} holds {array.size} values of {array.dtype}, not coordinates")
        array = array if array.dtype.kind == "f" and array.itemsize <= 8 else array.astype(float)
        if np.isinf(array).any():
            index = np.argwhere(np.isinf(array))[0].tolist()
            raise ValueError(f"{name} is infinite at {index}; mark a missing joint with NaN")
        if array.ndim == 2 and axes is None:
            array = unflattened(name, array, layout)
        items = _items(name, array, axes or _usual_axes(name, array.shape, lengths is not None))
        if lengths is not None:
            items = _cut(name, items, lengths)
        several = len(items) > 1
        sequences |= {f"{name}[{i}]" if several else name: x for i, x in enumerate(items)}
    return sequences


def unflattened(name: object, rows: Any, layout: Layout | None) -> Any:
    """(frames, joints, coordinates) from rows of x y z x y z ..., or of x y x y ..."""
    width = rows.shape[1]
    if layout is None:
        raise ValueError(
            f"{name} has {width} numbers a row and no column names such as hip_x, hip_y; give the "
            "layout, so that they can be parted into joints"
        )
    joints = len(layout.names)
    if width not in (2 * joints, 3 * joints):
        raise ValueError(
            f"{name} has {width} numbers a row, but {joints} joints need {2 * joints} or "
            f"{3 * joints}; drop the other columns, or name these as hip_x, hip_y, ..."
        )
    return rows.reshape(len(rows), joints, -1)


def _load(file: Path, key: str | None) -> tuple[dict[str, Any], Any]:
    """The arrays that may hold sequences, and an archive's `lengths`."""
    with file.open("rb") as stream:
        if not stream.read(6).startswith(_MAGIC):
            raise ValueError(f"{file} is not a NumPy file; write it with numpy.save or numpy.savez")
        stream.seek(0)
        with naming_damage(file):
            content = np.load(stream, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {str(file): content}, None
        keys = ", ".join(content.files[:10]) or "none"
        if key is not None and key not in content.files:
            raise ValueError(f"{file} has no array {key!r}; its keys are {keys}")
        with naming_damage(file):
            arrays = {k: np.asarray(content[k]) for k in content if key in (None, k)}
            lengths = np.asarray(content["lengths"]) if "lengths" in content else None
    if key is None and len(arrays) > 1:
        arrays = {k: x for k, x in arrays.items() if x.ndim >= 3}
    if len({x.shape[-2:] for x in arrays.values()}) != 1:
        raise ValueError(f"{file} has the arrays {keys}; give the key of the one with the joints")
    return {f"{file}:{k}": x for k, x in arrays.items()}, lengths


@contextmanager
def naming_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if "allow_pickle" in str(error):
            raise ValueError(
                f"{file} holds pickled objects, which are never read; save sequences of different "
                "lengths with numpy.savez(file, *sequences), or give the key of a plain array"
            ) from None
        raise ValueError(f"{file} is damaged or cut short: {error}") from None


def _usual_axes(name: str, shape: tuple[int, ...], has_lengths: bool) -> list[str]:
    if len(shape) == 3:
        return list(AXES[2:])
    if len(shape) != 4:
        raise ValueError(
            f"{name} has shape {shape}; give its axes, such as {','.join(AXES)} or, for ST-GCN's "
            "arrays, sequences,coordinates,frames,joints,bodies"
        )
    if 1 < shape[0] <= _MOST_BODIES and not has_lengths:
        warnings.warn(
            f"{name} has shape {shape} and is read as {shape[0]} sequences; give its axes as "
            f"{','.join(AXES[1:])} if these are bodies, or start them with sequences",
            stacklevel=2,
        )
    return [AXES[0], *AXES[2:]]


def _items(name: str, array: Any, axes: list[str]) -> list[Any]:
    if len(axes) != array.ndim or array.shape[axes.index("coordinates")] not in (2, 3):
        raise ValueError(
            f"{name} has shape {array.shape}, which is not ({', '.join(axes)}) with 2 or 3 "
            "coordinates; give its axes, or drop any column of confidences"
        )
    array = array.transpose([axes.index(axis) for axis in AXES if axis in axes])
    return list(array) if "sequences" in axes else [array]


def _cut(name: str, items: list[Any], lengths: Any) -> list[Any]:
    """`lengths` part one long sequence, or trim the padding from several."""
    frames = items[0].shape[-3]
    if lengths.ndim == 1 and lengths.dtype.kind in "iu" and (lengths > 0).all():
        if len(items) == 1 and lengths.sum() == frames:
            return np.split(items[0], np.cumsum(lengths[:-1], dtype=int), axis=-3)
        if len(items) == len(lengths) and lengths.max() <= frames:
            return [x[..., :length, :, :] for x, length in zip(items, lengths, strict=True)]
    raise ValueError(
        f"{name} has {len(items)} x {frames} frames, which the file's lengths do not fit; they "
        "must be positive integers that add up to the frames, or one for each padded sequence"
    )
