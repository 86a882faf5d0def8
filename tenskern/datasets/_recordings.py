"""Unlabelled sequences from files of any readable format."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import check_number, printable, printable_errors
from tenskern.datasets._benchmarks._utkinect import LABEL_FILE, TAKE_FILE
from tenskern.datasets._formats._batch import each_file
from tenskern.datasets._formats._folders import files_below
from tenskern.datasets._formats._openpose import numbered_clips
from tenskern.datasets._formats._options import (
    AmbiguousAxesWarning,
    Notes,
    Options,
    UnreadFilesWarning,
    checked_axes,
    checked_columns,
)
from tenskern.datasets._formats._text import first_bytes
from tenskern.datasets._formats._timeline import Recording, Timeline
from tenskern.datasets._registry import (
    SUMMARY,
    Content,
    Source,
    formats_named_as,
    read_source,
)
from tenskern.skeleton import Layout
from tenskern.skeleton._internal import check_layout, misplaced

Location = str | os.PathLike[str]
Jobs = dict[Path, Callable[[], Content]]

# A folder's files that cannot hold poses: media, documents, code, settings, and tools' side files.
_NO_POSES = re.compile(
    r"(?s).*\.(jpe?g|png|bmp|tiff?|webp|gif|svg|p[bgp]m|heic|mp4|m4v|avi|mov|mkv|webm|mpe?g|wmv|wav|mp3|"
    r"md|rst|pdf|docx?|pptx?|html?|py|pyc|ipynb|m|r|sh|bat|toml|ini|cfg|lock|enf|xcp|model)|"
    r"(readme|licen[cs]e)(\.txt)?|~\$.*|thumbs\.db|.*(train|val)_label\.(json|pkl)|.*dlc.*\.pickle"
)
_PROSE = (".txt", ".log", ".yaml", ".yml")  # these could hold poses only if they list numbers
_NUMBERS = re.compile(rb"(?:\d[\t ,;|\"()\[\]]++-?\.?\d[\d.e-]*?){3}|\d\.\d+.*\d\.\d+.*\d\.\d")


@dataclass(frozen=True, eq=False, repr=False)
class Recordings:
    """What `read_sequences` found.

    Attributes
    ----------
    sequences
        Raw (frames, joints, coordinates) arrays, after an axis of bodies in formats with one.
    names
        Each one's file, followed by ``:key``, ``:clip`` or ``[index]`` where a file holds several.
    layout
        The one given, or else the format's own. None for arrays, and for tables whose joints are
        not those of MediaPipe or COCO.
    timelines
        For each sequence, a `Timeline` of the file's own frame numbers and times.

    See Also
    --------
    read_sequences, open_sequences : They return it.

    Examples
    --------
    >>> Recordings([np.ones((9, 17, 2))], ["wave.npy"], None)
    Recordings(1 sequences, 17 joints, 2-D)
    """

    sequences: list[Any]
    names: list[str]
    layout: Layout | None
    timelines: Sequence[Timeline] = ()

    def __len__(self) -> int:
        return len(self.sequences)

    def __repr__(self) -> str:
        joints, coordinates = self.sequences[0].shape[-2:]
        return f"Recordings({len(self)} sequences, {joints} joints, {coordinates}-D)"


@printable_errors()
def read_sequences(
    paths: Location | Iterable[Location],
    *,
    layout: Layout | None = None,
    key: str | None = None,
    axes: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    min_confidence: float = 0.0,
    progress: bool = False,
) -> Recordings:
    """Read files, and the files in and below folders, each in the format that it has.

    It reads tables, arrays, the results of pose estimators, and motion capture, as the manual's
    "Reading files" lists them. A warning names any file of a folder that could hold poses and is
    not read. Of several files, those that show nobody are left out with a warning. Each other
    doubt, such as a column that was not understood, draws one warning however many files share it.

    Parameters
    ----------
    paths
        One or several. Their order is kept, and a folder's files come in order of name. A pandas
        data frame, or a list of them, is read as the same table in a file would be.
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
    open_sequences : The same, for more files than memory holds.

    Notes
    -----
    A table's joints come in the layout's order if it has their names, else by number, or as in the
    first file with these names. Its other columns are known by their names:

    - `frame`, `time`, `timestamp`, or images' names give the frame.
    - `body`, `person`, `track`, `individual`, `hand`, or names such as `person1_hip_x` give
      bodies. A single body has an axis of its own only under `body` or `person`.
    - `video`, `clip`, `filename`, `trial` and `camera` give clips, each named `FILE:CLIP`.
    - `subject` and `participant` give bodies if their rows alternate, and otherwise clips.
    - `confidence`, `score`, `likelihood` and `visibility` give a joint's confidence, as in
      `hip_score`, or by themselves that of the whole row.

    Text may be in UTF-8, UTF-16 or Windows-1252, and separated by tabs, commas, semicolons or
    bars. Titles, comments and rows of units or totals are skipped. Decimal commas are read unless
    they could be thousands marks. A table that was cut off between two rows looks like a whole one.

    Tables with ids keep their bodies in order of appearance, and PYSKL in the file's order.
    Otherwise the body that moves most comes first.

    Given a layout, an array's frame may be one flat row, of one body or two. An `.npz` gives all
    its arrays of three axes or more. Beside them, `lengths` cuts one long sequence or trims a
    padded stack, and `fps` is the frame rate.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     np.savez(Path(folder, "takes.npz"), np.ones((9, 17, 2)), np.ones((7, 17, 2)))
    ...     [x.shape for x in read_sequences(folder).sequences]
    [(9, 17, 2), (7, 17, 2)]
    """
    options = checked_options(layout, key, axes, columns, min_confidence)
    tables: Any = paths if isinstance(paths, list | tuple) else [paths]
    if tables and all(hasattr(x, "iloc") and hasattr(x, "columns") for x in tables):
        sources = (Source(Path(f"table {i}"), options, table=x) for i, x in enumerate(tables))
        jobs: Jobs = {x.file: partial(read_source, x) for x in sources}
    else:
        jobs = reading_jobs(listed_files(paths), options)
    reading = Reading(jobs, progress)
    found = {name: x for _, sequences in reading for name, x in sequences.items()}
    sequences, timelines = map(list, zip(*found.values(), strict=True))
    return Recordings(sequences, list(found), reading.conclude(layout), timelines)


def checked_options(
    layout: Layout | None, key: str | None, axes: Any, columns: Any, min_confidence: float
) -> Options:
    """The arguments of `read_sequences` that say how a file is read."""
    if layout is not None:
        check_layout(layout)
    floor = check_number("min_confidence", min_confidence, least=0)
    return Options(layout, key, checked_axes(axes), checked_columns(columns), floor)


def listed_files(paths: Location | Iterable[Location]) -> list[Path]:
    """The `skeleton_files` of all the paths, each once."""
    several = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    given: list[Any] = list(paths) if several else [paths]  # type: ignore[arg-type]
    for path in given:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"paths must be names of files or folders, got {type(path).__name__}")
    if not given:
        raise ValueError("paths is empty; pass at least one file or folder")
    return list(dict.fromkeys(file for path in given for file in skeleton_files(Path(path))))


def skeleton_files(path: Path, others: Iterable[Path] = ()) -> list[Path]:
    """The file itself, or those in and below the folder whose names say that they hold skeletons.

    A warning names the rest, but for the `others`, which are known to be something else.
    """
    if path.is_file():
        return [path]
    below, files, unread = files_below(path), [], []
    stores = {file.parent for file in below if file.name == "zarr.json"}
    known = {other.resolve() for other in others}
    for file in (x for x in below if stores.isdisjoint(x.parents)):
        if _NO_POSES.fullmatch(file.name.lower()):
            continue
        if any(kind.sought(file) for kind in formats_named_as(file)):
            files.append(file)
        elif file.resolve() not in known and (
            file.suffix.lower() not in _PROSE or _NUMBERS.search(first_bytes(file))
        ):
            unread.append(str(file))
    more = f" and {len(unread) - 100} more" if len(unread) > 100 else ""
    doubt = (
        f"{', '.join(unread[:100])}{more} could hold poses, but cannot be read from a folder. "
        "Save each as .csv, .trc, .c3d, .npy or SLEAP's analysis .h5, or move it away. A .txt "
        "table only needs to be named .csv, and PYSKL's .pkl is read if you pass it by itself"
    )
    if not files:
        cause = doubt if unread else "it holds stored descriptors" if stores else SUMMARY
        raise ValueError(f"{path} holds no skeleton files: {cause}")
    if unread:
        warnings.warn(printable(doubt), UnreadFilesWarning, stacklevel=4)
    return files


def takes_of(file: Path) -> list[Path]:
    """The files that are read on behalf of this one, if it is UTKinect's list of labels."""
    below = files_below(file.parent) if file.name.lower() == LABEL_FILE.lower() else []
    return [take for take in below if TAKE_FILE.fullmatch(take.name.lower())]


def reading_jobs(files: list[Path], options: Options) -> Jobs:
    """What to read, in order. Numbered frames make one clip, and UTKinect's labels cut takes."""
    clips = numbered_clips(files, layout=options.layout)
    starts = {min(frames.values()): clip for clip, frames in clips.items()}
    in_clips = {file for frames in clips.values() for file in frames.values()}
    labelled = [file.parent for file in files if file.name.lower() == LABEL_FILE.lower()]
    jobs: Jobs = {}
    for file in files:
        cut = TAKE_FILE.fullmatch(file.name.lower()) and any(map(file.is_relative_to, labelled))
        if clip := starts.get(file):
            jobs[clip] = partial(_read, clip, options, clips[clip])
        elif not (cut or file in in_clips):
            jobs[file] = partial(_read, file, options)
    return jobs


def _read(file: Path, options: Options, frames: dict[int, Path] | None = None) -> Content:
    """Each reading gets a new `Source`, since one keeps what it has parsed."""
    return read_source(Source(file, options, frames))


class Reading:
    """Runs the jobs, and keeps what it takes to tell whether the files go together."""

    def __init__(self, jobs: Jobs, progress: bool) -> None:
        self._jobs, self._progress = jobs, progress
        self._own: dict[Layout, Path] = {}
        self._suggested: set[Layout | None] = set()
        self._shapes: dict[tuple[int, int], str] = {}
        self._notes: Notes = {}
        self._noted = Counter[str]()

    def __iter__(self) -> Iterator[tuple[Path, dict[str, Recording]]]:
        """Each job's name, and its sequences by name."""
        table: tuple[Path, list[Any]] = Path(), []
        for file, content in each_file(list(self._jobs), lambda x: self._jobs[x](), self._progress):
            found = [x.sequence for x in content.recordings.values()]
            if file.suffix == ".csv":
                table = file.with_suffix(".h5"), found
            elif (
                file == table[0]
                and found[0].shape == table[1][0].shape
                and np.allclose(found[0], table[1][0], equal_nan=True)
            ):
                continue  # DeepLabCut saves one recording in both
            if content.plain or content.layout is None:
                self._suggested.add(content.layout)
            else:
                self._own.setdefault(content.layout, file)
            for name, (x, _) in content.recordings.items():
                self._shapes.setdefault(x.shape[-2:], name)
            self._notes = content.notes | self._notes
            self._noted.update(content.notes.keys())
            yield file, content.recordings

    def conclude(self, given: Layout | None) -> Layout | None:
        """Check the files against each other, give their warnings, and return their layout."""
        if len(self._own) > 1:
            one, other, *_ = self._own.values()
            raise ValueError(f"{one} and {other} have different skeletons; read them separately")
        agreed = next(iter(self._suggested)) if len(self._suggested) == 1 else None
        layout = given or next(iter(self._own), agreed)
        sample, first = next(iter(self._shapes.items()))
        doubt = f". Note that {self._notes['pairs']}" if "pairs" in self._notes else ""
        for (joints, coordinates), name in self._shapes.items():
            if layout is not None and joints != len(layout.names):
                raise ValueError(
                    f"{name} has {joints} joints, but the layout has {len(layout.names)}"
                )
            if (joints, coordinates) != sample:
                raise ValueError(
                    f"{name} has {joints} joints in {coordinates}-D, but {first} has {sample[0]} "
                    f"in {sample[1]}-D; read them separately{doubt}"
                )
        for own, file in self._own.items():
            if layout and (moved := misplaced(own.names, layout.names)):
                raise ValueError(
                    f"{file} has {moved} as joint {own.names.index(moved)}, and the given layout "
                    "has it elsewhere; leave the layout out, since this format has its own"
                )
        for kind, message in self._notes.items():
            more = f" (likewise {count} more files)" if (count := self._noted[kind] - 1) else ""
            category = AmbiguousAxesWarning if kind == "axes" else UserWarning
            warnings.warn(printable(message + more), category, stacklevel=4)
        return layout
