"""The table of file formats. The manual's list is checked against it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tenskern.datasets._actions import ActionDataset
from tenskern.datasets._benchmarks._florence import FLORENCE_FILE, load_florence3d
from tenskern.datasets._benchmarks._kinetics import CLIP_FILE, kinetics_poses
from tenskern.datasets._benchmarks._msr import MSR_FILE, read_msr
from tenskern.datasets._benchmarks._ntu import ntu_poses
from tenskern.datasets._benchmarks._pyskl import load_pyskl
from tenskern.datasets._benchmarks._utkinect import LABEL_FILE, TAKE_FILE, load_utkinect, read_take
from tenskern.datasets._formats._coco import coco_poses, entries_in
from tenskern.datasets._formats._joints import are_named_as, numbers_of
from tenskern.datasets._formats._json import array_in, read_json_array
from tenskern.datasets._formats._matlab import may_hold_poses, read_matlab
from tenskern.datasets._formats._numpy import read_numpy
from tenskern.datasets._formats._openpose import clip_poses, is_frame, openpose_poses, people_in
from tenskern.datasets._formats._options import Notes, Options
from tenskern.datasets._formats._poses import Poses, note_idle_floor, sequences_of
from tenskern.datasets._formats._table import Table, read_table
from tenskern.datasets._formats._text import parse_json
from tenskern.datasets._formats._timeline import Recording, Timeline, unnumbered
from tenskern.datasets._formats._tracks import NobodyError
from tenskern.skeleton import (
    COCO17,
    FLORENCE3D,
    KINECT_V1,
    MEDIAPIPE_HAND,
    MEDIAPIPE_POSE,
    MSR_ACTION3D,
    NTU_RGBD,
    OPENPOSE18,
    OPENPOSE25,
    Layout,
)
from tenskern.skeleton._internal import occupied


@dataclass
class Source:
    """A file that is being read. It is parsed once, however many formats look at it.

    For a clip of OpenPose's, `file` is the clip's name and `frames` are its numbered files.
    """

    file: Path
    options: Options
    frames: dict[int, Path] | None = None
    notes: Notes = field(default_factory=dict)

    @cached_property
    def json(self) -> Any:
        return parse_json(self.file)

    @cached_property
    def table(self) -> Table:
        return read_table(self.file, self.options, self.notes)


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
        Gives the long form, or else the finished sequences by name.
    recognise
        Tells it from the later formats with the same `files`.
    layouts
        The one with as many joints as the file has is its own.
    plain
        Whether it is a table or an array, whose layout the user may know better.
    sought
        Whether a file that lies in a given folder is read.
    """

    name: str
    files: re.Pattern[str]
    read: Callable[[Source], Poses | dict[str, Any]]
    recognise: Callable[[Source], object] = lambda source: True
    layouts: tuple[Layout, ...] = ()
    plain: bool = False
    sought: Callable[[Path], bool] = lambda file: True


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


def _single(source: Source, frames: Any, sequence: Any) -> dict[str, Recording]:
    if not occupied(sequence).any():
        raise NobodyError(source.file)
    timeline = Timeline(range(len(sequence)) if frames is None else frames.astype(int))
    return {str(source.file): Recording(sequence, timeline)}


def _members(source: Source, data: ActionDataset) -> dict[str, Any]:
    return {
        f"{source.file}:{n}": unnumbered(x) for n, x in zip(data.names, data.sequences, strict=True)
    }


def _unscored(source: Source, sequences: dict[str, Any]) -> dict[str, Any]:
    """The sequences of a format that has no confidences."""
    note_idle_floor(source.file, None, source.options.floor, source.notes)
    return sequences


def _openpose(source: Source) -> Poses:
    if source.frames is not None:
        return clip_poses(source.file, source.frames, source.notes)
    return openpose_poses(source.file, {0: people_in(source.file, source.json)}, source.notes)


def _is_kinetics(source: Source) -> bool:
    found = isinstance(source.json, dict) and "data" in source.json
    return found and array_in(source.json, "data") is None


def _is_mediapipe(source: Source) -> bool:
    joints, poses = source.table.joints, source.table.poses
    solid = poses.coordinates.shape[-1] == 3
    if len(joints) == len(MEDIAPIPE_POSE.names) and numbers_of(joints):
        return solid and poses.confidence is not None
    if len(joints) == len(MEDIAPIPE_HAND.names) and numbers_of(joints):
        return solid and any("hand" in name for name in source.table.header.names)
    return are_named_as(joints, MEDIAPIPE_POSE) or are_named_as(joints, MEDIAPIPE_HAND)


def _is_yolo(source: Source) -> bool:
    joints, poses = source.table.joints, source.table.poses
    flat = poses.coordinates.shape[-1] == 2
    if len(joints) == len(COCO17.names) and numbers_of(joints):
        return flat and poses.confidence is not None
    return are_named_as(joints, COCO17)


def _table(name: str, recognise: Callable[[Source], object], *layouts: Layout) -> Format:
    """All tables have one reader. A ``.txt`` is one only if the user names it."""
    return Format(
        name,
        _ending("csv", "tsv", "txt"),
        lambda source: source.table.poses,
        recognise,
        layouts,
        plain=True,
        sought=lambda file: file.suffix.lower() != ".txt",
    )


def _json(
    name: str,
    recognise: Callable[[Source], object],
    read: Callable[[Source], Poses | dict[str, Any]],
    *layouts: Layout,
) -> Format:
    def sought(file: Path) -> bool:
        return bool(CLIP_FILE.fullmatch(file.name.lower()))

    return Format(name, _ending("json"), read, recognise, layouts, not layouts, sought)


OPENPOSE = _json("OpenPose", lambda s: is_frame(s.json), _openpose, OPENPOSE18, OPENPOSE25)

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
        sought=lambda file: False,  # most pickles in a folder are models
    ),
    OPENPOSE,
    _json("Kinetics-Skeleton", _is_kinetics, lambda s: kinetics_poses(s.file, s.json), OPENPOSE18),
    _json(
        "AlphaPose and COCO results",
        lambda s: entries_in(s.json),
        lambda s: coco_poses(s.file, entries_in(s.json) or [], s.options, s.notes),
        COCO17,
    ),
    _json(
        "JSON array",
        lambda s: array_in(s.json, s.options.key),
        lambda s: read_json_array(s.file, s.json, s.options, s.notes),
    ),
    Format(
        "NumPy", _ending("npy", "npz"), lambda s: read_numpy(s.file, s.options, s.notes), plain=True
    ),
    Format(
        "MATLAB",
        _ending("mat"),
        lambda s: read_matlab(s.file, s.options, s.notes),
        plain=True,
        sought=may_hold_poses,
    ),
    _table("DeepLabCut", lambda s: s.table.header.is_deeplabcut),
    _table("Vicon", lambda s: "sub frame" in s.table.header.names),
    _table("MediaPipe table", _is_mediapipe, MEDIAPIPE_POSE, MEDIAPIPE_HAND),
    _table("YOLO table", _is_yolo, COCO17),
    _table("Any other table", lambda s: True),
)
SUMMARY = (
    ".csv or .tsv tables, .json, .npy, .npz, .mat, .skeleton, PYSKL's .pkl, or the text files of "
    "MSR-Action3D, UTKinect and Florence3D"
)


def formats_named_as(file: Path) -> list[Format]:
    """The formats that a file of this name may have."""
    name = file.name.lower()
    return [kind for kind in FORMATS if kind.files.fullmatch(name)]


def format_of(source: Source) -> Format:
    """The file's format, or an error that lists what it could have been."""
    if source.frames is not None:
        return OPENPOSE
    if not (kinds := formats_named_as(source.file)):
        raise ValueError(f"{source.file} is not named as a skeleton file: {SUMMARY}")
    if found := next((kind for kind in kinds if kind.recognise(source)), None):
        return found
    raise ValueError(
        f"{source.file} is in none of the formats {', '.join(kind.name for kind in kinds)}: "
        "expected an object with the list 'data' or 'people', a list of objects with image_id and "
        f"keypoints, or one array of numbers, but got {source.json!r:.60}"
    )


def read_source(source: Source) -> Content:
    """Read one file, or one clip of OpenPose's."""
    kind = format_of(source)
    found = kind.read(source)
    if isinstance(found, Poses):
        found = sequences_of(source.file, found, source.options.floor, source.notes)
    joints = next(iter(found.values())).sequence.shape[-2]
    layout = next((x for x in kind.layouts if len(x.names) == joints), None)
    return Content(found, layout, kind.plain, source.notes)


def is_plain(file: Path) -> bool:
    """Whether the file is a table or an array, and so takes the layout that it is given."""
    kinds = formats_named_as(file)
    if kinds and kinds[0].files == OPENPOSE.files:
        source = Source(file, Options())
        return not any(kind.recognise(source) for kind in kinds if not kind.plain)
    return bool(kinds) and kinds[0].plain
