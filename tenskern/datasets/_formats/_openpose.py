"""Clips that have a file for each frame, as OpenPose and Ultralytics write them."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

from tenskern._utils import check_number, printable, printable_errors
from tenskern.datasets._formats._entries import Entry, content_of, entries_in, is_saved_text
from tenskern.datasets._formats._folders import files_below
from tenskern.datasets._formats._numpy import holds_a_frame
from tenskern.datasets._formats._options import Notes, Options
from tenskern.datasets._formats._people import people_poses
from tenskern.datasets._formats._poses import sequence_of
from tenskern.skeleton import Layout

_OWN_NAME = re.compile(r"(.*?)[_-]?(\d+)_keypoints\.json", re.IGNORECASE)


@printable_errors()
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
    clips = {given: {0: given}}
    if not given.is_file():
        clips = numbered_clips([x for x in files_below(given) if x.suffix.lower() == ".json"], 1)
    if not clips:
        raise ValueError(f"{path} holds no numbered frames, such as NAME_NUMBER_keypoints.json")
    if len(clips) > 1:
        first, second, *_ = clips
        raise ValueError(
            f"{path} holds {len(clips)} clips, such as {first} and {second}; pass one clip's "
            "folder, or read them all with read_sequences"
        )
    poses = people_poses(given, clip_entries(clips.popitem()[1], None), Options(), notes)
    for note in notes.values():
        warnings.warn(printable(note), stacklevel=3)
    return sequence_of(path, poses, floor)


def numbered_clips(
    files: list[Path], fewest: int = 2, layout: Layout | None = None
) -> dict[Path, dict[int, Path]]:
    """Each clip's numbered frames. A clip is named by its folder and the rest of its files' name.

    Files that are not named as OpenPose names them are a clip if at least the `fewest` differ only
    in a number, and hold one frame each.
    """
    clips: dict[Path, dict[int, Path]] = {}
    alike: dict[tuple[Path, tuple[str, ...]], list[Path]] = {}
    for file in files:
        if match := _OWN_NAME.fullmatch(file.name):
            _add(clips.setdefault(file.parent / match[1], {}), int(match[2]), file)
        elif len(words := re.split(r"\d+", file.stem)) > 1:
            alike.setdefault((file.parent, (*words, file.suffix)), []).append(file)
    for group in alike.values():
        if len(group) >= fewest and _are_frames(group, layout):
            pieces = [re.split(r"(\d+)", file.stem) for file in group]
            # Of a camera's number and a frame's, the frame's takes more values.
            at = max(range(len(pieces[0]) - 2, 0, -2), key=lambda i: len({x[i] for x in pieces}))
            at = len(pieces[0]) - 2 if group[0].suffix == ".txt" else at  # as in VIDEO_FRAME.txt
            for file, parts in zip(group, pieces, strict=True):
                name = ("".join(parts[:at]).rstrip("._- ") + "".join(parts[at + 1 :])).strip("._- ")
                _add(clips.setdefault(file.parent / name, {}), int(parts[at]), file)
    return clips


def clip_entries(files: dict[int, Path], layout: Layout | None) -> list[Entry]:
    """The people in the files of one of `numbered_clips`."""
    entries = []
    for number, file in files.items():
        if (found := entries_in(file, content := content_of(file, layout))) is None:
            raise ValueError(f"{file}: expected the people of one frame, got {content!r:.60}")
        entries += [entry | {"image_id": number, "unnumbered": False} for entry in found]
    return entries


def _are_frames(files: list[Path], layout: Layout | None) -> bool:
    """Whether files of like names hold one frame each, going by the first that are not empty."""
    if (suffix := files[0].suffix.lower()) == ".npy":
        return holds_a_frame(files, layout)
    for file in [x for x in files if x.stat().st_size > len("[]\r\n")][:3]:
        if not (suffix == ".json" or (suffix in (".txt", ".csv") and is_saved_text(file, layout))):
            return False
        if not (entries := entries_in(file, content := content_of(file, layout))):
            return False
        is_one = all(entry["image_id"] == entries[0]["image_id"] for entry in entries)
        if is_one and (isinstance(content, dict) or entries[0].get("unnumbered")):
            return True
    return False


def _add(frames: dict[int, Path], number: int, file: Path) -> None:
    if frames.setdefault(number, file) != file:
        raise ValueError(f"{frames[number]} and {file} are both frame {number}; remove one")
