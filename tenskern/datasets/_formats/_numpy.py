"""NumPy's ``.npy`` and ``.npz`` files. Nothing is unpickled."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tenskern.datasets._formats._arrays import split_array
from tenskern.datasets._formats._limits import (
    MAX_BINARY_BYTES,
    check_file,
    check_unpacked,
    naming_damage,
)
from tenskern.datasets._formats._options import Notes, Options
from tenskern.datasets._formats._poses import Poses
from tenskern.datasets._formats._timeline import RATE_NAMES, stated_rate
from tenskern.skeleton import Layout

_MAGIC = (b"\x93NUMPY", b"PK")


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


def holds_a_frame(files: list[Path], layout: Layout | None) -> bool:
    """Whether numbered ``.npy`` files each hold a flat row, or all hold one (joints, numbers)."""
    with naming_damage(files[0]):
        shape = np.load(files[0], mmap_mode="r", allow_pickle=False).shape
    alike = len(shape) == 2 and len({file.stat().st_size for file in files}) == 1
    alike = alike and (shape[0] == len(layout.names) if layout else shape[0] > 4)
    return len(shape) == 1 or (alike and 2 <= shape[1] <= 4)


def read_frames(name: Path, files: dict[int, Path], options: Options, notes: Notes) -> Poses:
    """A clip that has a ``.npy`` file for each frame."""
    frames = [load_arrays(file, None)[0].get("", np.empty(0)) for file in files.values()]
    for file, x in zip(files.values(), frames, strict=True):
        if x.shape != frames[0].shape:
            raise ValueError(f"{file} has shape {x.shape}, but other frames have {frames[0].shape}")
    options = replace(options, axes=None)
    ((x, _),) = split_array(str(name), np.stack(frames), options, notes).values()
    rows = x.reshape(-1, *x.shape[-2:])
    body = np.arange(len(rows)) // len(files) if x.ndim == 4 else None
    return Poses(rows, None, np.resize(list(files), len(rows)), body)
