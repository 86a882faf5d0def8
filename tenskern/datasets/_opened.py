"""Sequences that stay in their files until they are needed."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenskern._store import array_digest
from tenskern._utils import printable_errors
from tenskern.datasets._recordings import (
    Location,
    Reading,
    Recordings,
    checked_options,
    listed_files,
    reading_jobs,
)
from tenskern.datasets._registry import Content
from tenskern.skeleton import Layout
from tenskern.skeleton._internal import occupied


@printable_errors()
def open_sequences(
    paths: Location | Iterable[Location],
    *,
    layout: Layout | None = None,
    key: str | None = None,
    axes: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    min_confidence: float = 0.0,
    progress: bool = False,
) -> Recordings:
    """Open more skeleton files than memory holds: a sequence is read when it is indexed.

    Every file is read once now and let go, so that a bad one fails at the start of a long job.
    A file that changes afterwards is an error. The result's ``sequences`` has a length and
    takes integers, slices, index arrays and masks; all but integers select without reading. Each
    single file must fit in memory.

    Parameters
    ----------
    paths
        One or several. Their order is kept, and a folder's files come in order of name.
    layout
        The joints. A table's named joints are put in its order.
    key
        The array, table or sheet to take from each file that holds several.
    axes
        The axes of arrays, if they are not (frames, joints, coordinates) or a stack of those:
        "bodies,frames,joints,coordinates", or "sequences,coordinates,frames,joints,bodies" for
        ST-GCN's.
    columns
        What each joint's numbers are in arrays and in tables without names, if not x, y and
        perhaps z: "x,y,confidence", or "y,x,confidence" for MoveNet's. "skip" passes one over.
    min_confidence
        Joints whose confidence is not above this are missing. Files without confidences keep their
        joints, and draw a warning.
    progress
        Show a progress bar.

    See Also
    --------
    read_sequences : Reads them all at once.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     np.savez(Path(folder, "takes.npz"), np.ones((9, 17, 2)), np.ones((7, 17, 2)))
    ...     open_sequences(folder).sequences[1].shape
    (7, 17, 2)
    """
    files, options = (
        listed_files(paths),
        checked_options(layout, key, axes, columns, min_confidence),
    )
    reading = Reading(reading_jobs(files, options), progress)
    # Later reads may happen in another working directory.
    anchored = reading_jobs([file.absolute() for file in files], options)
    entries, timelines = [], []
    for file, sequences in reading:
        for place, (name, (x, timeline)) in enumerate(sequences.items()):
            if not occupied(x).any():
                raise ValueError(f"{name} has no frame with a body in it; leave it out")
            entries.append(_Entry(name, anchored[file.absolute()], place, _digest(x)))
            timelines.append(timeline)
    opened: Any = OpenedSequences(entries)
    return Recordings(opened, opened.names, reading.conclude(layout), timelines)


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

    @printable_errors()
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return OpenedSequences(self._entries[index])
        if np.ndim(index):
            return OpenedSequences([self._entries[i] for i in np.arange(len(self))[index]])
        entry, (read, sequences) = self._entries[index], self._last
        if read is not entry.read:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # they were given when the file was opened
                sequences = [x.sequence for x in entry.read().recordings.values()]
            self._last = entry.read, sequences
        if entry.place >= len(sequences) or _digest(sequences[entry.place]) != entry.digest:
            raise ValueError(f"{entry.name} has changed since it was opened; open the files again")
        return sequences[entry.place].copy()

    def _identity(self) -> bytes:
        return b"".join(entry.digest for entry in self._entries)


def _digest(x: Any) -> bytes:
    return bytes.fromhex(array_digest([x]))[:16]
