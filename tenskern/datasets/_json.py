"""OpenPose's JSON files, and Kinetics-Skeleton (Yan, Xiong and Lin, AAAI 2018), made from them."""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import check_number
from tenskern.datasets._actions import ActionDataset
from tenskern.datasets._bodies import followed, with_bodies
from tenskern.datasets._folders import files_below, note_once
from tenskern.datasets._table import read_text
from tenskern.skeleton import OPENPOSE18

OPENPOSE_FILE = re.compile(r"(.*?)[_-]?(\d+)_keypoints\.json", re.IGNORECASE)


def read_openpose(path: str | os.PathLike[str], *, min_confidence: float = 0.0) -> Any:
    """Read one clip of OpenPose output, which has a ``NAME_NUMBER_keypoints.json`` a frame.

    People carry no id, so each is joined to the nearest one of the frames before. The one that
    moves most comes first. A clip that shows nobody is an error.

    Parameters
    ----------
    path
        The clip's folder, or a single frame's file. `read_sequences` reads many clips.
    min_confidence
        Joints whose confidence is not above this are missing.

    Returns
    -------
    (bodies, frames, joints, 2)
        As in the files: pixels, with y down. NaN marks missing joints, people and files. The
        layout is `OPENPOSE25` or `OPENPOSE18`.

    Examples
    --------
    >>> import json
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> frame = json.dumps({"people": [{"pose_keypoints_2d": [320, 240, 0.9] * 25}]})
    >>> with TemporaryDirectory() as folder:
    ...     for i in range(3):
    ...         _ = Path(folder, f"wave_{i:012}_keypoints.json").write_text(frame)
    ...     read_openpose(folder).shape
    (1, 3, 25, 2)
    """
    floor = check_number("min_confidence", min_confidence, least=0)
    if Path(path).is_file():
        return read_clip(path, {0: Path(path)}, floor)
    clips = openpose_clips(files_below(Path(path)))
    if not clips:
        raise ValueError(f"{path} holds no files named NAME_NUMBER_keypoints.json")
    if len(clips) > 1:
        first, second, *_ = clips
        raise ValueError(
            f"{path} holds {len(clips)} clips, such as {first} and {second}; pass one clip's "
            "folder, or read them all with read_sequences"
        )
    return read_clip(path, clips.popitem()[1], floor)


def read_kinetics(path: str | os.PathLike[str], *, min_confidence: float = 0.0) -> Any:
    """Read one clip of Kinetics-Skeleton, as released with ST-GCN.

    People are followed and ordered as by `read_openpose`. Time starts at the lowest
    ``frame_index``, be it 0 or 1.

    Parameters
    ----------
    path
        The JSON file.
    min_confidence
        Joints whose score is not above this are missing.

    Returns
    -------
    (bodies, frames, 18, 2)
        Fractions of the image's width and height, with y down; NaN where missing. The layout is
        `OPENPOSE18`.

    Examples
    --------
    >>> import json
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> frame = {"frame_index": 1, "skeleton": [{"pose": [0.5] * 36, "score": [0.9] * 18}]}
    >>> clip = json.dumps({"data": [frame], "label": "juggling", "label_index": 7})
    >>> with TemporaryDirectory() as folder:
    ...     _ = Path(folder, "clip.json").write_text(clip)
    ...     read_kinetics(Path(folder, "clip.json")).shape
    (1, 1, 18, 2)
    """
    floor = check_number("min_confidence", min_confidence, least=0)
    return _kinetics_bodies(Path(path), parse_json(Path(path)), floor)


def load_kinetics(
    path: str | os.PathLike[str], *, min_confidence: float = 0.0, progress: bool = False
) -> ActionDataset:
    """Read the Kinetics-Skeleton clips in or below a folder, such as ``kinetics_val``.

    Sequences are as `read_kinetics` gives them, in float32, and labels are ``label_index``. No
    performers are known, so each clip is its own subject. Clips that show nobody are left out,
    with a warning. The release's ``*_label.json`` lists are not needed.

    Parameters
    ----------
    path
        The folder.
    min_confidence
        Joints whose score is not above this are missing.
    progress
        Show a progress bar.

    Returns
    -------
    Sequences of (bodies, frames, 18, 2), with the layout `OPENPOSE18`.

    Examples
    --------
    >>> import json
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> frame = {"frame_index": 1, "skeleton": [{"pose": [0.5] * 36, "score": [0.9] * 18}]}
    >>> clip = json.dumps({"data": [frame], "label": "juggling", "label_index": 7})
    >>> with TemporaryDirectory() as folder:
    ...     _ = Path(folder, "clip.json").write_text(clip)
    ...     load_kinetics(folder).class_names
    {7: 'juggling'}
    """
    floor = check_number("min_confidence", min_confidence, least=0)
    found: dict[str, Path] = {}
    for file in filter(is_clip, files_below(Path(path))):
        note_once(found, file.stem, file)
    if not found:
        raise ValueError(f"{path} holds no JSON files of clips")

    def read(file: Path) -> tuple[Any, int, str]:
        clip = parse_json(file)
        bodies, label = _kinetics_bodies(file, clip, floor), _whole(file, clip, "label_index")
        return bodies.astype(np.float32), label, str(clip.get("label", label))

    clips = {file.stem: clip for file, clip in with_bodies(list(found.values()), read, progress)}
    sequences, labels, actions = zip(*clips.values(), strict=True)
    classes, subjects = dict(sorted(zip(labels, actions, strict=True))), np.arange(len(clips)) + 1
    return ActionDataset(
        list(sequences), np.array(labels), subjects, OPENPOSE18, list(clips), classes, "kinetics"
    )


def is_clip(file: Path) -> bool:
    """Whether it is a JSON file, and not one of Kinetics-Skeleton's lists of labels."""
    return file.suffix.lower() == ".json" and not file.stem.lower().endswith("_label")


def read_json(file: Path, floor: float) -> Any:
    """A lone OpenPose frame or a Kinetics-Skeleton clip, whichever the file holds."""
    content = parse_json(file)
    if isinstance(content, dict) and "people" in content:
        return followed(file, {0: _openpose_people(file, content, floor)})
    return _kinetics_bodies(file, content, floor)


def openpose_clips(files: list[Path]) -> dict[Path, dict[int, Path]]:
    """Each clip's numbered frames. A clip is named by its folder and its files' prefix."""
    clips: dict[Path, dict[int, Path]] = {}
    for file in files:
        if match := OPENPOSE_FILE.fullmatch(file.name):
            frames, frame = clips.setdefault(file.parent / match[1], {}), int(match[2])
            if frames.setdefault(frame, file) != file:
                raise ValueError(f"{frames[frame]} and {file} are both frame {frame}; remove one")
    return clips


def read_clip(name: object, files: dict[int, Path], floor: float) -> Any:
    """The tracks in one of `openpose_clips`."""
    return followed(name, {n: _openpose_people(x, parse_json(x), floor) for n, x in files.items()})


def _openpose_people(file: Path, frame: Any, floor: float) -> list[Any]:
    people = []
    for i, person in enumerate(_list(file, frame, "people")):
        where = f"{file}, people[{i}]"
        old = isinstance(person, dict) and "pose_keypoints" in person  # before OpenPose 1.3
        key = "pose_keypoints" if old else "pose_keypoints_2d"
        values = _numbers(where, person, key)
        if len(values) % 3:
            raise ValueError(f"{where}: {key} has {len(values)} numbers, not 3 for each joint")
        triples = values.reshape(-1, 3)
        people.append(_confident(triples[:, :2], triples[:, 2], floor))
    return people


def _kinetics_bodies(file: Path, clip: Any, floor: float) -> Any:
    frames: dict[int, list[Any]] = {}
    joints = len(OPENPOSE18.names)
    for i, entry in enumerate(_list(file, clip, "data")):
        where = f"{file}, data[{i}]"
        if (frame := _whole(where, entry, "frame_index")) in frames:
            raise ValueError(f"{where}: frame_index {frame} is repeated")
        frames[frame] = []
        for person in _list(where, entry, "skeleton"):
            pose, score = _numbers(where, person, "pose"), _numbers(where, person, "score")
            if (len(pose), len(score)) != (2 * joints, joints):
                raise ValueError(
                    f"{where}: a person has {len(pose)} numbers in pose and {len(score)} in "
                    f"score, not {2 * joints} and {joints}"
                )
            frames[frame].append(_confident(pose.reshape(-1, 2), score, floor))
    return followed(file, frames)


def _confident(points: Any, confidences: Any, floor: float) -> Any:
    seen = (confidences > floor) & ~np.isnan(points).any(axis=1)
    return np.where(seen[:, None], points, np.nan)


def parse_json(file: Path) -> Any:
    """The file's content, or an error with the line and the cause."""
    text = read_text(file)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        ended = error.pos >= len(text.rstrip()) or not text.rstrip().endswith("}")
        raise ValueError(
            f"{file}, line {error.lineno}, column {error.colno}: not JSON ({error.msg})"
            + ("; is the file cut short?" if ended else "")
        ) from None
    except RecursionError:
        raise ValueError(f"{file} is nested too deeply to be a skeleton file") from None


def _list(where: object, parent: Any, key: str) -> list[Any]:
    if not isinstance(parent, dict) or not isinstance(parent.get(key), list):
        raise ValueError(f"{where}: expected an object with the list {key!r}, got {parent!r:.60}")
    return list(parent[key])


def _whole(where: object, parent: Any, key: str) -> int:
    value = parent.get(key) if isinstance(parent, dict) else None
    if not re.fullmatch(r"-?\d{1,15}(\.0)?", str(value)):
        raise ValueError(f"{where}: {key} must be a whole number, got {value!r}")
    return int(float(str(value)))


def _numbers(where: object, parent: Any, key: str) -> Any:
    """A flat list of finite numbers, with NaN for null."""
    items = _list(where, parent, key)
    if (values := _floats(items)) is not None:
        return values
    index = next(i for i, item in enumerate(items) if _floats([item]) is None)
    raise ValueError(f"{where}: {key}[{index}] is {items[index]!r:.60}, not a finite number")


def _floats(items: list[Any]) -> Any:
    try:
        values = np.array(items, dtype=float)
    except (OverflowError, TypeError, ValueError):
        return None
    return values if values.ndim == 1 and not np.isinf(values).any() else None
