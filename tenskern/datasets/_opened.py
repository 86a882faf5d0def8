"""Sequences that stay in their files until they are needed."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tenskern.backend._options import number
from tenskern.datasets._arrays import checked_axes
from tenskern.datasets._bodies import with_bodies
from tenskern.datasets._json import openpose_clips
from tenskern.datasets._recordings import (
    Content,
    Location,
    Recordings,
    _jobs,
    _read,
    read_sequences,
    skeleton_files,
)
from tenskern.skeleton import Layout
from tenskern.skeleton._raw import check_layout, occupied


def open_sequences(
    paths: Location | Iterable[Location],
    *,
    layout: Layout | None = None,
    key: str | None = None,
    axes: str | Sequence[str] | None = None,
    min_confidence: float = 0.0,
    progress: bool = False,
) -> Recordings:
    """`read_sequences` for more files than memory holds: a sequence is read when it is indexed.

    Every file is read once now and let go, so that a bad one fails at the start of a long job.
    A file that changes afterwards is an error. The result's ``sequences`` has a length and
    takes integers, slices, index arrays and masks; all but integers select without reading.

    Parameters
    ----------
    paths, layout, key, axes, min_confidence, progress
        As for `read_sequences`. Each single file must fit in memory.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     np.savez(Path(folder, "takes.npz"), np.ones((9, 17, 2)), np.ones((7, 17, 2)))
    ...     open_sequences(folder).sequences[1].shape
    (7, 17, 2)
    """
    given = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not given or not all(isinstance(path, str | PathLike) for path in given):
        return read_sequences(given)  # which says what is wrong
    if layout is not None:
        check_layout(layout)
    floor = number("min_confidence", min_confidence, least=0)
    read = partial(_read, layout=layout, key=key, axes=checked_axes(axes), floor=floor, orders={})
    files = list(dict.fromkeys(file for path in given for file in input_files(Path(path))))
    jobs = _jobs(files, read, floor)
    # Later reads may happen in another working directory.
    anchored = _jobs([file.absolute() for file in files], read, floor)

    entries, kinds = [], dict[Any, Path]()
    for file, (sequences, own) in with_bodies(list(jobs), lambda file: jobs[file](), progress):
        for place, (name, x) in enumerate(sequences.items()):
            if not occupied(x).any():
                raise ValueError(f"{name} has no frame with a body in it; leave it out")
            entries.append(_Entry(name, anchored[file.absolute()], place, _digest(x)))
            kinds.setdefault((own, x.shape[-2:]), file)

    # One file of each kind shows whether they all agree, and on which layout.
    clips = openpose_clips(files)
    some = [x for file in kinds.values() for x in clips.get(file, {0: file}).values()]
    options: dict[str, Any] = {"key": key, "axes": axes, "min_confidence": min_confidence}
    layout = read_sequences(some, layout=layout, **options).layout
    opened: Any = OpenedSequences(entries)
    return Recordings(opened, opened.names, layout)


def input_files(path: Path) -> list[Path]:
    """`skeleton_files`, without the metadata of any matrices that are stored among them."""
    if files := [file for file in skeleton_files(path) if file.name != "zarr.json"]:
        return files
    raise ValueError(f"{path} holds stored descriptors, but no skeleton files")


@dataclass(frozen=True, slots=True)
class _Entry:
    name: str
    read: Callable[[], Content]
    place: int  # among the file's sequences
    digest: bytes


class OpenedSequences(Sequence[Any]):
    """Raw sequences, read on demand. The last file is kept, since it may hold the next one too."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = entries
        self._last: tuple[Any, list[Any]] = None, []

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self._entries]

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<{len(self)} sequences in files>"

    def __reduce__(self) -> Any:
        return OpenedSequences, (self._entries,)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return OpenedSequences(self._entries[index])
        if np.ndim(index):
            return OpenedSequences([self._entries[i] for i in np.arange(len(self))[index]])
        entry, (read, sequences) = self._entries[index], self._last
        if read is not entry.read:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # they were given when the file was opened
                sequences = list(entry.read()[0].values())
            self._last = entry.read, sequences
        if entry.place >= len(sequences) or _digest(sequences[entry.place]) != entry.digest:
            raise ValueError(f"{entry.name} has changed since it was opened; open the files again")
        return sequences[entry.place].copy()

    def _identity(self) -> bytes:
        return b"".join(entry.digest for entry in self._entries)


def _digest(x: Any) -> bytes:
    return hashlib.sha256(f"{x.dtype.str}{x.shape}".encode() + x.tobytes()).digest()[:16]
