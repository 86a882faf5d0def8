"""Kinetics-Skeleton (Yan, Xiong and Lin, AAAI 2018), which was made with OpenPose."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import check_number, printable_errors
from tenskern.datasets._actions import ActionDataset, in_float32
from tenskern.datasets._formats._batch import each_file
from tenskern.datasets._formats._entries import entries_in
from tenskern.datasets._formats._folders import files_below, note_once
from tenskern.datasets._formats._json import list_at, numbers_at, whole_at
from tenskern.datasets._formats._options import Options
from tenskern.datasets._formats._people import people_poses
from tenskern.datasets._formats._poses import Poses, sequence_of
from tenskern.datasets._formats._text import parse_json
from tenskern.skeleton import OPENPOSE18

CLIP_FILE = re.compile(r"(?s).*(?<!_label)\.json")  # the others are lists of labels


@printable_errors()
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

    References
    ----------
    Yan, Xiong and Lin, AAAI 2018.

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
    return sequence_of(path, kinetics_poses(Path(path), parse_json(Path(path))), floor)


@printable_errors()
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

    References
    ----------
    Yan, Xiong and Lin, AAAI 2018.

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
    for file in (x for x in files_below(Path(path)) if CLIP_FILE.fullmatch(x.name.lower())):
        note_once(found, file.stem, file)
    if not found:
        raise ValueError(f"{path} holds no JSON files of clips")

    def read(file: Path) -> tuple[Any, int, str]:
        clip = parse_json(file)
        bodies = sequence_of(file, kinetics_poses(file, clip), floor)
        label = whole_at(file, clip, "label_index")
        return in_float32(file, bodies), label, str(clip.get("label", label))

    clips = {file.stem: clip for file, clip in each_file(list(found.values()), read, progress)}
    sequences, labels, actions = zip(*clips.values(), strict=True)
    classes, subjects = dict(sorted(zip(labels, actions, strict=True))), np.arange(len(clips)) + 1
    return ActionDataset(
        list(sequences), np.array(labels), subjects, OPENPOSE18, list(clips), classes, "kinetics"
    )


def kinetics_poses(file: Path, clip: Any) -> Poses:
    """The long form of one clip's content."""
    frames, entries, joints = set(), [], len(OPENPOSE18.names)
    for i, entry in enumerate(list_at(file, clip, "data")):
        where = f"{file}, data[{i}]"
        if (frame := whole_at(where, entry, "frame_index")) in frames:
            raise ValueError(f"{where}: frame_index {frame} is repeated")
        frames.add(frame)
        place = {"where": where, "image_id": frame, "form": "OpenPose"}
        entries.append(place | {"keypoints": []})
        for person in list_at(where, entry, "skeleton"):
            pose, score = numbers_at(where, person, "pose"), numbers_at(where, person, "score")
            if (len(pose), len(score)) != (2 * joints, joints):
                raise ValueError(
                    f"{where}: a person has {len(pose)} numbers in pose and {len(score)} in "
                    f"score, not {2 * joints} and {joints}"
                )
            entries.append(place | {"keypoints": np.c_[pose.reshape(-1, 2), score].tolist()})
    return people_poses(file, entries or entries_in(file, []) or [], Options(), {})
