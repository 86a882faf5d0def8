"""The table of file formats. The manual's list is checked against it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tenskern._arrays import ArrayLike
from tenskern.datasets._actions import ActionDataset, layout_among
from tenskern.datasets._benchmarks._florence import FLORENCE_FILE, load_florence3d
from tenskern.datasets._benchmarks._kinetics import kinetics_poses
from tenskern.datasets._benchmarks._msr import MSR_FILE, read_msr
from tenskern.datasets._benchmarks._ntu import ntu_poses
from tenskern.datasets._benchmarks._pyskl import load_pyskl
from tenskern.datasets._benchmarks._utkinect import LABEL_FILE, TAKE_FILE, load_utkinect, read_take
from tenskern.datasets._formats._columns import pandas_columns, read_c3d, read_parquet
from tenskern.datasets._formats._entries import SAVED_TXT, content_of, entries_in, is_saved_text
from tenskern.datasets._formats._hdf5 import hdf5_table
from tenskern.datasets._formats._json import array_in, read_json_array
from tenskern.datasets._formats._matlab import may_hold_poses, read_only_array
from tenskern.datasets._formats._numpy import read_frames, read_numpy
from tenskern.datasets._formats._openpose import clip_entries
from tenskern.datasets._formats._options import Notes, Options
from tenskern.datasets._formats._people import form_of, objects_table, people_poses
from tenskern.datasets._formats._poses import Poses, note_idle_floor, sequences_of
from tenskern.datasets._formats._sheet import Sheet
from tenskern.datasets._formats._table import read_table
from tenskern.datasets._formats._text import first_bytes
from tenskern.datasets._formats._timeline import Recording, Timeline, stated_rate, unnumbered
from tenskern.datasets._formats._tracks import NobodyError
from tenskern.skeleton import (
    COCO17,
    FLORENCE3D,
    KINECT_V1,
    MSR_ACTION3D,
    NTU_RGBD,
    OPENPOSE18,
    OPENPOSE25,
    Layout,
)
from tenskern.skeleton._internal import holds_confidences, occupied


@dataclass
class Source:
    """A file that is being read. It is parsed once, however many formats look at it.

    For a clip with a file for each frame, `file` is the clip's name and `frames` are its numbered
    files. For a data frame, `file` only names the `table`.
    """

    file: Path
    options: Options
    frames: dict[int, Path] | None = None
    table: Any = None
    notes: Notes = field(default_factory=dict)

    @cached_property
    def json(self) -> Any:
        return content_of(self.file, self.options.layout)

    @cached_property
    def entries(self) -> Any:
        if self.frames is not None:
            return clip_entries(self.frames, self.options.layout)
        return entries_in(self.file, self.json)


@dataclass(frozen=True)
class Format:
    """One kind of file.

    Attributes
    ----------
    name
        As the manual lists it.
    files
        Matches the lower-case names of its files.
    read
        Gives a table, the long form, or else the finished recordings by name.
    recognise
        Tells it from the later formats with the same `files`.
    layouts
        The one with the file's count of joints and of coordinates is its own.
    fixed
        Whether that is certain. If not, any given layout replaces it.
    plain
        Whether it is a table or an array, whose layout the user may know better.
    sought
        Whether a file that lies in a given folder is read.
    """

    name: str
    files: re.Pattern[str]
    read: Callable[[Source], Sheet | Poses | dict[str, Recording]]
    recognise: Callable[[Source], object] = lambda source: True
    layouts: tuple[Layout, ...] = ()
    fixed: bool = True
    plain: bool = False
    sought: Callable[[Path], object] = lambda file: True


class Content(NamedTuple):
    """What one file holds. Its `layout` gives way to any other if the format is `plain`."""

    recordings: dict[str, Recording]
    layout: Layout | None
    plain: bool
    notes: Notes


def _ending(*suffixes: str) -> re.Pattern[str]:
    return re.compile(rf"(?s).*\.({'|'.join(suffixes)})")


def _exactly(name: str) -> re.Pattern[str]:
    return re.compile(re.escape(name.lower()))


def _single(source: Source, frames: Any, sequence: ArrayLike) -> dict[str, Recording]:
    if not occupied(sequence).any():
        raise NobodyError(source.file)
    timeline = Timeline(range(len(sequence)) if frames is None else frames.astype(int))
    return {str(source.file): Recording(sequence, timeline)}


def _members(source: Source, data: ActionDataset) -> dict[str, Any]:
    names = (f"{source.file}:{name}" for name in data.names)
    return dict(zip(names, map(unnumbered, data.sequences), strict=True))


def _unscored(source: Source, sequences: dict[str, Any]) -> dict[str, Any]:
    """The sequences of a format that has no confidences."""
    note_idle_floor(source.file, None, source.options.floor, source.notes)
    return sequences


def _people(source: Source) -> Poses:
    return people_poses(source.file, source.entries, source.options, source.notes)


def _in_form(form: str) -> Callable[[Source], bool]:
    return lambda source: form_of(source.entries) == form


def _is_ultralytics(source: Source) -> bool:
    file, layout = source.file, source.options.layout
    listed = source.frames or file.suffix.lower() == ".json" or is_saved_text(file, layout)
    return bool(listed) and form_of(source.entries) == "Ultralytics"


def _data_frame(source: Source, table: Any) -> Sheet | Poses:
    """Ultralytics' ``to_df`` has an object in each cell of its keypoints."""
    if "keypoints" in [*table.columns] and len(table) and table["keypoints"].dtype == object:
        rows = table.reset_index(drop=table.index.name in (None, *table.columns)).to_dict("records")
        rows = [row | {"keypoints": _listed(row["keypoints"])} for row in rows]
        source.entries = entries_in(source.file, rows)
        return _people(source)
    return pandas_columns(source.file, table)


def _listed(cell: object) -> object:
    """Parquet gives lists back as arrays, and the frames that show nobody as None."""
    return [*map(_listed, cell)] if isinstance(cell, np.ndarray) else [] if cell is None else cell


def _array(source: Source) -> dict[str, Recording]:
    return read_only_array(source.file, source.options, source.notes)


def _is_kinetics(source: Source) -> bool:
    found = not source.frames and isinstance(source.json, dict) and "data" in source.json
    return found and array_in(source.json, "data") is None


def _plain(name: str, suffixes: str, read: Callable[[Source], Any], **more: Any) -> Format:
    return Format(name, _ending(*suffixes.split()), read, plain=True, **more)


def _sheet(source: Source) -> Sheet:
    return Sheet(source.file, source.options.key)


_JSON = _ending("json")
_SAMPLED_FRAMES = 100  # enough to tell a confidence from a depth

# A file has the first format that matches its name and recognises it.
FORMATS = (
    Format(
        "MSR-Action3D",
        MSR_FILE,
        lambda s: _single(s, None, read_msr(s.file, s.options.floor)),
        layouts=(MSR_ACTION3D,),
    ),
    Format(
        "UTKinect",
        _exactly(LABEL_FILE),
        lambda s: _unscored(s, _members(s, load_utkinect(s.file.parent))),
        layouts=(KINECT_V1,),
    ),
    Format(
        "UTKinect take",
        TAKE_FILE,
        lambda s: _unscored(s, _single(s, *read_take(s.file))),
        layouts=(KINECT_V1,),
    ),
    Format(
        "Florence3D",
        _exactly(FLORENCE_FILE),
        lambda s: _unscored(s, _members(s, load_florence3d(s.file))),
        layouts=(FLORENCE3D,),
    ),
    Format("NTU RGB+D", _ending("skeleton"), lambda s: ntu_poses(s.file), layouts=(NTU_RGBD,)),
    Format(
        "PYSKL",
        _ending("pkl", "pickle"),
        lambda s: _members(s, load_pyskl(s.file, min_confidence=s.options.floor)),
        layouts=(COCO17, NTU_RGBD),
        fixed=False,
        sought=lambda file: False,  # most pickles in a folder are models
    ),
    Format(
        "Kinetics-Skeleton",
        _JSON,
        lambda s: kinetics_poses(s.file, s.json),
        _is_kinetics,
        (OPENPOSE18,),
    ),
    Format("OpenPose", _JSON, _people, _in_form("OpenPose"), (OPENPOSE18, OPENPOSE25)),
    Format("COCO results", _JSON, _people, _in_form("COCO"), (COCO17,), fixed=False),
    Format(
        "Ultralytics",
        _ending("json", "csv", "txt"),
        _people,
        _is_ultralytics,
        (COCO17,),
        fixed=False,
        sought=lambda file: SAVED_TXT.match(first_bytes(file)),
    ),
    _plain(
        "JSON keypoints",
        "json",
        lambda s: objects_table(s.file, s.entries, s.notes),
        recognise=_in_form("objects"),
    ),
    _plain(
        "JSON array",
        "json",
        lambda s: read_json_array(s.file, s.json, s.options, s.notes),
        recognise=lambda s: array_in(s.json, s.options.key),
    ),
    _plain(
        "NumPy",
        "npy npz",
        lambda s: (
            read_frames(s.file, s.frames, s.options, s.notes)
            if s.frames
            else read_numpy(s.file, s.options, s.notes)
        ),
    ),
    _plain("MATLAB", "mat", _array, sought=may_hold_poses),
    _plain("HDF5", "h5 hdf5 hdf", lambda s: hdf5_table(s.file, s.options.key) or _array(s)),
    _plain("Parquet", "parquet pq", lambda s: _data_frame(s, read_parquet(s.file))),
    _plain("C3D", "c3d", lambda s: read_c3d(s.file)),
    _plain(
        "Table", "csv tsv trc xlsx xlsm txt", _sheet, sought=lambda x: x.suffix.lower() != ".txt"
    ),
)
_DATA_FRAME = _plain("pandas", "", lambda s: _data_frame(s, s.table))
SUMMARY = (
    ".csv, .tsv, .xlsx, .parquet, .json, .npy, .npz, .mat, .h5, .c3d, .trc, .skeleton, "
    "PYSKL's .pkl, or the text files of Ultralytics, MSR-Action3D, UTKinect and Florence3D"
)


def formats_named_as(file: Path) -> list[Format]:
    """The formats that a file of this name may have."""
    name = file.name.lower()
    return [kind for kind in FORMATS if kind.files.fullmatch(name)]


def format_of(source: Source) -> Format:
    """The file's format, or an error that lists what it could have been."""
    if source.table is not None:
        return _DATA_FRAME
    file = min(source.frames.values()) if source.frames else source.file
    if not (kinds := formats_named_as(file)):
        raise ValueError(f"{source.file} is not named as a skeleton file: {SUMMARY}")
    if found := next((kind for kind in kinds if kind.recognise(source)), None):
        return found
    raise ValueError(
        f"{source.file} is in none of the formats {', '.join(kind.name for kind in kinds)}: "
        "expected an object with the list 'data' or 'people', a list of objects with "
        f"keypoints, or one array of numbers, but got {source.json!r:.60}"
    )


def read_source(source: Source) -> Content:
    """Read one file, or one clip of numbered files."""
    kind = format_of(source)
    found, layout = kind.read(source), None
    if isinstance(found, Sheet):
        found, layout = read_table(found, source.options, source.notes)
    whole = vars(source).get("json")  # only if it has been parsed
    about = whole if isinstance(whole, dict) else {}
    if isinstance(found, Poses):
        found = replace(found, fps=found.fps or stated_rate(about))
        found = sequences_of(source.file, found, source.options.floor, source.notes)
    first = next(iter(found.values())).sequence
    if kind.layouts and (kind.fixed or (source.options.layout is None and _may_be_coco(about))):
        layout = layout_among(kind.layouts, first)
    sample = first[..., max(first.shape[-3] - _SAMPLED_FRAMES, 0) // 2 :, :, :]
    sample = sample[..., :_SAMPLED_FRAMES, :, :]
    if kind.plain and not source.options.columns and holds_confidences(sample):
        source.notes["confidences"] = (
            f"{source.file} is read as 3-D, but looks like x, y and a confidence, which only a "
            "3-D model takes for a depth. Say which with columns='x,y,confidence' or 'x,y,z' "
            "(--columns), or head a table's columns as hip_confidence"
        )
    return Content(found, layout, kind.plain, source.notes)


def _may_be_coco(content: dict[str, Any]) -> bool:
    """Whether MMPose does not say otherwise: its animals have 17 joints too."""
    about = content.get("meta_info")
    names = about.get("keypoint_id2name") if isinstance(about, dict) else None
    return not isinstance(names, dict) or names.get("0") == COCO17.names[0]


def is_plain(file: Path) -> bool:
    """Whether the file is a table or an array, and so takes the layout that it is given."""
    source, kinds = Source(file, Options()), formats_named_as(file)
    return bool(kinds) and not any(kind.recognise(source) for kind in kinds if not kind.plain)
