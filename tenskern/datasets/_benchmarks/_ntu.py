"""NTU RGB+D (Shahroudy, Liu, Ng and Wang, CVPR 2016) and NTU RGB+D 120."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import check_int, printable_errors
from tenskern.datasets._actions import ActionDataset, in_float32
from tenskern.datasets._formats._batch import each_file
from tenskern.datasets._formats._folders import files_below, note_once
from tenskern.datasets._formats._numbers import miscount, read_rows, separator_of
from tenskern.datasets._formats._poses import Poses, sequence_of
from tenskern.datasets._formats._text import is_number, read_text
from tenskern.datasets._formats._tracks import NobodyError
from tenskern.skeleton import NTU_RGBD

_NAME = re.compile(r"S\d{3}C\d{3}P\d{3}R\d{3}A\d{3}")
_FILE = re.compile(rf"({_NAME.pattern})\.SKELETON")
_JOINTS, _BODY_FIELDS, _JOINT_FIELDS = 25, 10, 12
_FIELD = re.compile(r"[^\s,;]+")
_WINDOWS_NAN = re.compile(r"-?(nan\(ind\)|1\.#(ind|qnan)\d*)", re.IGNORECASE)

Rows = list[tuple[int, str]]


@printable_errors()
def read_ntu(path: str | os.PathLike[str]) -> Any:
    """Read one ``.skeleton`` file.

    Bodies are followed by their tracking id, whatever their order in a frame. The one that moves
    most, the main actor, comes first. A file that shows nobody is an error.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    (bodies, frames, 25, 3)
        In metres, with y up. NaN marks an absent body, and a joint that the file gives as NaN or
        as exactly zero, which is the camera's own place.

    References
    ----------
    Shahroudy, Liu, Ng and Wang, CVPR 2016.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> joints = ["0.1 0.2 3.0" + " 0" * 9] * 25
    >>> frame = ["1", "7" + " 0" * 9, "25", *joints]  # one body, whose id is 7
    >>> with TemporaryDirectory() as folder:
    ...     file = Path(folder, "S001C002P003R001A050.skeleton")
    ...     np.savetxt(file, ["2", *frame, *frame], fmt="%s")
    ...     read_ntu(file).shape
    (1, 2, 25, 3)
    """
    file = Path(path)
    if file.is_dir():
        raise ValueError(f"{file} is a folder; load_ntu reads folders")
    return sequence_of(file, ntu_poses(file))


@printable_errors()
def load_ntu(
    path: str | os.PathLike[str],
    *,
    actions: Iterable[int] | None = None,
    exclude: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None = None,
    progress: bool = False,
) -> ActionDataset:
    """Read the ``SsssCcccPpppRrrrAaaa.skeleton`` files in or below a folder, in order of name.

    Sequences are as `read_ntu` gives them, but in float32, the sensor's precision, which halves
    the memory. Files that show nobody are left out, with a warning. Subjects are the performers.

    Parameters
    ----------
    path
        The folder; for NTU-120, one that holds both archives' folders.
    actions
        Read only these labels, such as ``range(1, 61)``.
    exclude
        Samples to leave out unread: their names, or a text file that lists them, such as the
        authors' ``NTU_RGBD_samples_with_missing_skeletons.txt``, or several such files.
    progress
        Show a progress bar.

    Returns
    -------
    Sequences of (bodies, frames, 25, 3), with the layout `NTU_RGBD`.

    References
    ----------
    Shahroudy, Liu, Ng and Wang, CVPR 2016.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> joints = ["0.1 0.2 3.0" + " 0" * 9] * 25
    >>> frame = ["1", "7" + " 0" * 9, "25", *joints]  # one body, whose id is 7
    >>> with TemporaryDirectory() as folder:
    ...     file = Path(folder, "S001C002P003R001A050.skeleton")
    ...     np.savetxt(file, ["2", *frame, *frame], fmt="%s")
    ...     data = load_ntu(folder)
    >>> data.labels, data.subjects
    (array([50]), array([3]))
    """
    if actions is not None and not isinstance(actions, Iterable):
        raise TypeError(f"actions must be a list of labels such as range(1, 61), got {actions!r}")
    wanted = None if actions is None else {check_int("each of actions", x) for x in actions}
    found: dict[str, Path] = {}
    for file in files_below(Path(path)):
        if match := _FILE.fullmatch(file.name.upper()):
            note_once(found, match[1], file)
        elif file.suffix.lower() == ".skeleton":
            raise ValueError(f"{file} is not named SsssCcccPpppRrrrAaaa.skeleton, so has no label")
    names = sorted(found.keys() - _excluded(exclude))
    files = [found[name] for name in names if wanted is None or int(name[17:]) in wanted]
    if not files:
        content = "none of these actions" if names else "only excluded samples"
        content = content if found else "no SsssCcccPpppRrrrAaaa.skeleton files"
        raise ValueError(f"{path} holds {content}")
    read = {
        file.stem.upper(): in_float32(file, bodies)
        for file, bodies in each_file(files, read_ntu, progress)
    }
    labels, subjects = np.array([(int(name[17:]), int(name[9:12])) for name in read]).T
    classes = {int(label): f"A{label:03}" for label in np.unique(labels)}
    return ActionDataset(
        list(read.values()), labels, subjects, NTU_RGBD, list(read), classes, "ntu"
    )


def ntu_poses(file: Path) -> Poses:
    """The long form of one file. A joint at exactly zero is at the camera, and so is lost."""
    frames, places, rows = _structure(file, read_rows(file))
    if not places:
        raise NobodyError(file)
    joints = _coordinates(file, rows)
    joints[~joints.any(axis=1)] = np.nan
    body, frame = np.array(places).T
    skeletons = joints.reshape(-1, _JOINTS, 3)
    return Poses(skeletons, None, frame, body, bodies="tracked", all_frames=np.arange(frames))


def _excluded(exclude: Any) -> set[str]:
    """The samples that `exclude` names, or that the files which it names list."""
    several = isinstance(exclude, Iterable) and not isinstance(exclude, str | bytes)
    names: set[str] = set()
    for item in exclude if several else () if exclude is None else [exclude]:
        if not isinstance(item, str | os.PathLike):
            raise TypeError(f"exclude takes names of samples, or a file of them; got {item!r}")
        name = Path(item).name.strip().upper().removesuffix(".SKELETON")
        if _NAME.fullmatch(name):
            names.add(name)
        elif Path(item).is_file():
            if not (listed := _NAME.findall(read_text(Path(item)).upper())):
                raise ValueError(f"{item} lists no sample such as S001C002P005R002A008")
            names.update(listed)
        elif name:
            raise ValueError(
                f"exclude has {str(item)!r}, which is neither a sample such as "
                "S001C002P005R002A008 nor a file that lists samples"
            )
    return names


def _structure(file: Path, rows: Rows) -> tuple[int, list[tuple[int, int]], Rows]:
    """The frame count, the (body, frame) of each skeleton, and the rows of their joints."""
    position = 0

    def take(count: int, what: str) -> Rows:
        nonlocal position
        position += count
        if position > len(rows):
            raise ValueError(
                f"{file}, line {rows[-1][0]}: the file ends before {what}; is it cut short?"
            )
        return rows[position - count : position]

    def leading_number(fields: int, what: str) -> int:
        ((line, text),) = take(1, what)
        found = _FIELD.findall(text)
        if len(found) != fields or not (match := re.fullmatch(r"(\d{1,30})(\.0*)?", found[0])):
            raise ValueError(f"{file}, line {line}: expected {what}, but found {text[:60]!r}")
        return int(match[1])

    frames = leading_number(1, "the number of frames")
    tracks: dict[tuple[int, int], int] = {}
    places, joint_rows = [], []
    for frame in range(frames):
        ids: list[int] = []
        of = f"frame {frame + 1} of {frames}"
        for _ in range(leading_number(1, f"the number of bodies in {of}")):
            ids.append(leading_number(_BODY_FIELDS, f"a body's whole id and 9 more fields in {of}"))
            if (count := leading_number(1, f"the number of joints in {of}")) != _JOINTS:
                line = rows[position - 1][0]
                raise ValueError(f"{file}, line {line}: a body has {_JOINTS} joints, not {count}")
            joint_rows += take(_JOINTS, f"the last joint of {of}")
            # An id that one frame repeats stands for two bodies.
            places.append((tracks.setdefault((ids[-1], ids.count(ids[-1])), len(tracks)), frame))
    if position < len(rows):
        raise ValueError(
            f"{file}, line {rows[position][0]}: the file goes on after the {frames} frames that "
            "it announces; were two files joined?"
        )
    return frames, places, joint_rows


def _coordinates(file: Path, rows: Rows) -> Any:
    """(rows, 3). The other fields are only counted: real files have all sorts in them."""
    separator = separator_of(rows[0][1], _JOINT_FIELDS)
    try:
        texts, columns = [text for _, text in rows], (0, 1, 2, _JOINT_FIELDS - 1)
        table = np.loadtxt(texts, delimiter=separator, comments=None, usecols=columns)[:, :3]
        if len(texts[0].split(separator)) == _JOINT_FIELDS and not np.isinf(table).any():
            return table
    except ValueError:
        pass
    return np.array([_joint(f"{file}, line {line}", text.split(separator)) for line, text in rows])


def _joint(where: str, fields: list[str]) -> list[float]:
    if len(fields) != _JOINT_FIELDS:
        raise ValueError(f"{where}: {miscount(len(fields), _JOINT_FIELDS)}")
    fields = [_WINDOWS_NAN.sub("nan", field) for field in fields[:3]]
    for field in fields:
        if not is_number(field) or np.isinf(float(field)):
            raise ValueError(f"{where}: {field!r} is neither a finite number nor NaN")
    return [float(field) for field in fields]
