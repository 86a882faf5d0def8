"""Unlabelled sequences from files of any readable format."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import check_number
from tenskern.datasets._actions import ActionDataset
from tenskern.datasets._arrays import checked_axes, read_arrays
from tenskern.datasets._bodies import NobodyError, with_bodies
from tenskern.datasets._csv import read_csv
from tenskern.datasets._florence import FLORENCE_FILE, load_florence3d
from tenskern.datasets._folders import files_below
from tenskern.datasets._json import OPENPOSE_FILE, is_clip, openpose_clips, read_clip, read_json
from tenskern.datasets._msr import MSR_FILE, read_msr
from tenskern.datasets._ntu import read_ntu
from tenskern.datasets._utkinect import LABEL_FILE, TAKE_FILE, load_utkinect, read_take
from tenskern.skeleton import KINECT_V1, MSR_ACTION3D, NTU_RGBD, OPENPOSE18, OPENPOSE25, Layout
from tenskern.skeleton._internal import check_layout, misplaced, occupied

FORMATS = (
    ".skeleton, OpenPose or Kinetics-Skeleton .json, .npy, .npz, .csv, .tsv, or the text files of "
    "MSR-Action3D, UTKinect and Florence3D"
)
_TABLES = (".csv", ".tsv")
_ARRAYS = (".npy", ".npz")
_PIXELS, _SUREST = 50.0, 1.5  # OpenPose's confidences can pass 1

Location = str | os.PathLike[str]
Content = tuple[dict[str, Any], Layout | None]


@dataclass(frozen=True, eq=False, repr=False)
class Recordings:
    """What `read_sequences` found.

    Attributes
    ----------
    sequences
        Raw (frames, joints, coordinates) arrays, after an axis of bodies in formats with one.
    names
        Each one's file, followed by ``:key`` or ``[index]`` where a file holds several.
    layout
        The one given, or else the format's own. None for plain arrays and tables.

    Examples
    --------
    >>> Recordings([np.ones((9, 17, 2))], ["wave.npy"], None)
    Recordings(1 sequences, 17 joints, 2-D)
    """

    sequences: list[Any]
    names: list[str]
    layout: Layout | None

    def __len__(self) -> int:
        return len(self.sequences)

    def __repr__(self) -> str:
        joints, coordinates = self.sequences[0].shape[-2:]
        return f"Recordings({len(self)} sequences, {joints} joints, {coordinates}-D)"


def read_sequences(
    paths: Location | Iterable[Location],
    *,
    layout: Layout | None = None,
    key: str | None = None,
    axes: str | Sequence[str] | None = None,
    min_confidence: float = 0.0,
    progress: bool = False,
) -> Recordings:
    """Read files, and the files in and below folders, each in the format that its name says.

    These are every format of this package's other readers, and:

    - ``.npy`` and ``.npz``: a (frames, joints, coordinates) array, or a stack of them. An archive
      gives all such arrays; one named ``lengths`` cuts a long array or trims a padded stack.
      Pickled objects are refused.
    - ``.csv`` and ``.tsv``: a frame a row, under names such as ``hip_x`` or ``x0`` or, given the
      layout, under none; or a joint a row, under ``frame, joint, x, y, z``. Other columns are
      ignored, and an empty cell is a missing joint.

    Of several files, those that show nobody are left out with a warning.

    Parameters
    ----------
    paths
        One or several. Their order is kept, and a folder's files come in order of name.
    layout
        The joints. Named columns are put in its order.
    key
        The array to take from each ``.npz``.
    axes
        The axes of the arrays, if they are not the usual ones: "bodies,frames,joints,coordinates",
        or "sequences,coordinates,frames,joints,bodies" for ST-GCN's.
    min_confidence
        In JSON files, joints whose confidence is not above this are missing.
    progress
        Show a progress bar.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     np.savez(Path(folder, "takes.npz"), np.ones((9, 17, 2)), np.ones((7, 17, 2)))
    ...     [x.shape for x in read_sequences(folder).sequences]
    [(9, 17, 2), (7, 17, 2)]
    """
    jobs = reading_jobs(listed_files(paths), layout, key, axes, min_confidence, {})

    found: dict[str, Any] = {}
    layouts: dict[Layout, Path] = {}
    for file, (sequences, own) in with_bodies(list(jobs), lambda file: jobs[file](), progress):
        found |= sequences
        if own is not None:
            layouts.setdefault(own, file)
    if len(layouts) > 1:
        one, other, *_ = layouts.values()
        raise ValueError(f"{one} and {other} have different skeletons; read them separately")
    layout = layout or next(iter(layouts), None)
    _check_shapes(found, layout)
    for own, file in layouts.items():
        if layout and (name := misplaced(own.names, layout.names)):
            raise ValueError(
                f"{file} has {name} as joint {own.names.index(name)}, and the given layout has it "
                "elsewhere; leave the layout out, since this format has its own"
            )
    _warn_of_confidences(found)
    return Recordings(list(found.values()), list(found), layout)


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


def skeleton_files(path: Path) -> list[Path]:
    """The file itself, or those in and below the folder whose names say they hold skeletons."""
    found = [path] if path.is_file() else list(filter(_is_readable, files_below(path)))
    if files := [file for file in found if file.name != "zarr.json"]:
        return files
    if found:
        raise ValueError(f"{path} holds stored descriptors, but no skeleton files")
    raise ValueError(f"{path} holds no skeleton files: {FORMATS}")


def takes_of(file: Path) -> list[Path]:
    """The files that are read on behalf of this one, if it is UTKinect's list of labels."""
    below = files_below(file.parent) if file.name.lower() == LABEL_FILE.lower() else []
    return [take for take in below if TAKE_FILE.fullmatch(take.name.lower())]


def _is_readable(file: Path) -> bool:
    name = file.name.lower()
    return bool(
        name.endswith((".skeleton", ".npy", ".npz", *_TABLES))
        or name in (LABEL_FILE.lower(), FLORENCE_FILE.lower())
        or is_clip(file)
        or MSR_FILE.fullmatch(name)
        or TAKE_FILE.fullmatch(name)
    )


def reading_jobs(
    files: list[Path],
    layout: Layout | None,
    key: str | None,
    axes: Any,
    min_confidence: float,
    orders: dict[tuple[str, ...], Path],
) -> dict[Path, Callable[[], Content]]:
    """What to read, in order. OpenPose's frames make one clip, and UTKinect's labels cut takes.

    Tables that share `orders` give their joints in one order, as in `read_csv`.
    """
    if layout is not None:
        check_layout(layout)
    order, floor = checked_axes(axes), check_number("min_confidence", min_confidence, least=0)
    read = partial(_read, layout=layout, key=key, axes=order, floor=floor, orders=orders)
    clips = openpose_clips(files)
    starts = {min(frames.values()): clip for clip, frames in clips.items()}
    labelled = [file.parent for file in files if file.name.lower() == LABEL_FILE.lower()]
    jobs: dict[Path, Callable[[], Content]] = {}
    for file in files:
        cut = TAKE_FILE.fullmatch(file.name.lower()) and any(map(file.is_relative_to, labelled))
        if file in starts:
            jobs[starts[file]] = partial(_read_openpose, starts[file], clips[starts[file]], floor)
        elif not (cut or OPENPOSE_FILE.fullmatch(file.name)):
            jobs[file] = partial(read, file)
    return jobs


def _read(
    file: Path,
    *,
    layout: Layout | None,
    key: str | None,
    axes: list[str] | None,
    floor: float,
    orders: dict[tuple[str, ...], Path],
) -> Content:
    name = file.name.lower()
    if name.endswith(_ARRAYS):
        return read_arrays(file, layout, key, axes), None
    if name.endswith(".skeleton"):
        return _single(file, read_ntu(file), NTU_RGBD)
    if name.endswith(".json"):
        return _image_poses(file, read_json(file, floor))
    if MSR_FILE.fullmatch(name):
        return _single(file, read_msr(file), MSR_ACTION3D)
    if TAKE_FILE.fullmatch(name):
        return _single(file, read_take(file)[1], KINECT_V1)
    if name == LABEL_FILE.lower():
        return _members(file, load_utkinect(file.parent))
    if name == FLORENCE_FILE.lower():
        return _members(file, load_florence3d(file))
    if name.endswith((*_TABLES, ".txt")):
        return _single(file, read_csv(file, layout, orders), None)
    raise ValueError(f"{file} is not named as a skeleton file: {FORMATS}")


def _read_openpose(clip: Path, frames: dict[int, Path], floor: float) -> Content:
    return _image_poses(clip, read_clip(clip, frames, floor))


def _image_poses(file: Path, bodies: Any) -> Content:
    return _single(file, bodies, {18: OPENPOSE18, 25: OPENPOSE25}.get(bodies.shape[2]))


def _single(file: Path, sequence: Any, layout: Layout | None) -> Content:
    if not occupied(sequence).any():
        raise NobodyError(file)
    return {str(file): sequence}, layout


def _members(file: Path, data: ActionDataset) -> Content:
    return {f"{file}:{n}": x for n, x in zip(data.names, data.sequences, strict=True)}, data.layout


def _warn_of_confidences(found: dict[str, Any]) -> None:
    """Pose estimators save (x, y, confidence), which has the shape of 3-D data."""
    for name, sequence in found.items():
        third = np.nan_to_num(sequence[..., 2:])
        if not (third.any() and third.min() >= 0 and third.max() <= _SUREST):
            return
        if np.nanmax(np.abs(sequence)) > _PIXELS:
            warnings.warn(
                f"{name} is read as 3-D, but looks like x and y in pixels and a confidence; if so, "
                "save only x and y, with NaN for missing joints",
                stacklevel=3,
            )
            return


def _check_shapes(found: dict[str, Any], layout: Layout | None) -> None:
    first, sample = next(iter(found.items()))
    for name, sequence in found.items():
        joints, coordinates = sequence.shape[-2:]
        if layout is not None and joints != len(layout.names):
            raise ValueError(f"{name} has {joints} joints, but the layout has {len(layout.names)}")
        if (joints, coordinates) != sample.shape[-2:]:
            raise ValueError(
                f"{name} has {joints} joints in {coordinates}-D, but {first} has "
                f"{sample.shape[-2]} in {sample.shape[-1]}-D; read them separately"
            )
