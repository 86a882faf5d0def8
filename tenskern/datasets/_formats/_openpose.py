"""OpenPose's output, which has a JSON file for each frame."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import check_number
from tenskern.datasets._formats._folders import files_below
from tenskern.datasets._formats._json import list_at, stacked
from tenskern.datasets._formats._keypoints import CLEAR, grouped, grouping_costs, keypoints_at
from tenskern.datasets._formats._options import Notes
from tenskern.datasets._formats._poses import Poses, sequence_of
from tenskern.datasets._formats._text import parse_json
from tenskern.skeleton import OPENPOSE18

_OWN_NAME = re.compile(r"(.*?)[_-]?(\d+)_keypoints\.json", re.IGNORECASE)
_CURE = "add a confidence of 1 to each joint"


def read_openpose(path: str | os.PathLike[str], *, min_confidence: float = 0.0) -> Any:
    """Read one clip of OpenPose output, which has a numbered JSON file for each frame.

    The files are named as ``NAME_NUMBER_keypoints.json``, or in any other way with a number. People
    carry no id, so each is joined to the nearest one of the frames before. The one that moves most
    comes first. A clip that shows nobody is an error.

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

    See Also
    --------
    read_sequences : Many clips, and other formats.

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
    given, notes = Path(path), Notes()
    clips = {given: {0: given}} if given.is_file() else openpose_clips(files_below(given), 1)
    if not clips:
        raise ValueError(f"{path} holds no numbered frames, such as NAME_NUMBER_keypoints.json")
    if len(clips) > 1:
        first, second, *_ = clips
        raise ValueError(
            f"{path} holds {len(clips)} clips, such as {first} and {second}; pass one clip's "
            "folder, or read them all with read_sequences"
        )
    poses = clip_poses(path, clips.popitem()[1], notes)
    for note in notes.values():
        warnings.warn(note, stacklevel=2)
    return sequence_of(path, poses, floor)


def is_frame(content: Any) -> bool:
    """Whether a JSON file's content is one frame of OpenPose's."""
    return isinstance(content, dict) and "people" in content


def openpose_clips(files: list[Path], fewest: int = 2) -> dict[Path, dict[int, Path]]:
    """Each clip's numbered frames. A clip is named by its folder and the rest of its files' name.

    Files that are not named as OpenPose names them are a clip if at least the `fewest` differ only
    in a number, and the first holds a frame.
    """
    clips: dict[Path, dict[int, Path]] = {}
    alike: dict[tuple[Path, tuple[str, ...]], list[Path]] = {}
    for file in files:
        if match := _OWN_NAME.fullmatch(file.name):
            _add(clips.setdefault(file.parent / match[1], {}), int(match[2]), file)
        elif file.suffix.lower() == ".json" and len(words := re.split(r"\d+", file.stem)) > 1:
            alike.setdefault((file.parent, tuple(words)), []).append(file)
    for group in alike.values():
        if len(group) >= fewest and is_frame(parse_json(group[0])):
            pieces = [re.split(r"(\d+)", file.stem) for file in group]
            # Of a camera's number and a frame's, the frame's takes more values.
            at = max(range(len(pieces[0]) - 2, 0, -2), key=lambda i: len({x[i] for x in pieces}))
            for file, parts in zip(group, pieces, strict=True):
                name = ("".join(parts[:at]).rstrip("._- ") + "".join(parts[at + 1 :])).strip("._- ")
                _add(clips.setdefault(file.parent / name, {}), int(parts[at]), file)
    return clips


def clip_poses(name: object, files: dict[int, Path], notes: Notes) -> Poses:
    """The people in one of `openpose_clips`."""
    frames = {n: people_in(file, parse_json(file)) for n, file in files.items()}
    return openpose_poses(name, frames, notes)


def openpose_poses(name: object, frames: dict[int, list[Any]], notes: Notes) -> Poses:
    """`frame_poses`, unless the people are (x, y) pairs that were cut into triples."""
    poses = frame_poses(name, frames)
    joints = poses.confidence.shape[1]
    if joints % 2 == 0 and joints != len(OPENPOSE18.names):
        costs = grouping_costs(
            np.dstack([poses.coordinates, poses.confidence]).reshape(-1, 3 * joints)
        )
        pairs, lead = 3 * joints // 2, costs[3] - costs.get(2, np.inf)
        if lead > CLEAR:
            raise ValueError(
                f"{name} seems to hold {pairs} (x, y) pairs for each person, but OpenPose's form "
                f"is x, y and a confidence; {_CURE}"
            )
        # No model of OpenPose's has 12 joints, but its 18 pairs make 12 triples.
        if lead > -CLEAR and pairs == len(OPENPOSE18.names):
            notes["pairs"] = (
                f"{name} is read as {joints} triples of x, y and a confidence for each person, but "
                f"could be {pairs} (x, y) pairs; if so, {_CURE}"
            )
    return poses


def frame_poses(name: object, frames: dict[int, list[Any]]) -> Poses:
    """The long form of the (joints, 3) people, without ids, of each numbered frame."""
    if max(map(abs, frames), default=0) > 2**53:
        raise ValueError(f"{name} has the frame number {max(frames)}; number them 0, 1, 2, ...")
    people = stacked(name, [person for found in frames.values() for person in found])
    numbers = np.array(list(frames), dtype=np.int64)
    return Poses(
        people[..., :2],
        people[..., 2],
        numbers.repeat([len(found) for found in frames.values()]),
        bodies="untracked",
        all_frames=numbers,
        zero_is_lost=True,
    )


def people_in(file: Path, frame: Any) -> list[Any]:
    """The (joints, 3) of each person in one frame's content."""
    people = []
    for i, person in enumerate(list_at(file, frame, "people")):
        old = isinstance(person, dict) and "pose_keypoints" in person  # before OpenPose 1.3
        key = "pose_keypoints" if old else "pose_keypoints_2d"
        where = f"{file}, people[{i}]"
        people.append(grouped(where, key, keypoints_at(where, person, key), 3))
    return [person for person in people if len(person)]


def _add(frames: dict[int, Path], number: int, file: Path) -> None:
    if frames.setdefault(number, file) != file:
        raise ValueError(f"{frames[number]} and {file} are both frame {number}; remove one")
