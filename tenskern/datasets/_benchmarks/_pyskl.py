"""The annotation pickles of PYSKL and MMAction2."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import check_number, printable, printable_errors
from tenskern.datasets._actions import ActionDataset, in_float32, layout_among
from tenskern.datasets._formats._limits import check_memory
from tenskern.datasets._formats._options import no_confidences
from tenskern.datasets._formats._pickles import load_plain_pickle, plain
from tenskern.datasets._formats._poses import with_gaps
from tenskern.datasets._formats._tracks import NobodyError
from tenskern.skeleton import COCO17, NTU_RGBD, Layout
from tenskern.skeleton._internal import check_layout, occupied

_NTU_NAME = re.compile(r"S\d{3}C\d{3}P(\d{3})R\d{3}A\d{3}")


@printable_errors()
def load_pyskl(
    path: str | os.PathLike[str], *, layout: Layout | None = None, min_confidence: float = 0.0
) -> ActionDataset:
    """Read an annotation pickle of PYSKL or MMAction2, such as ``ntu60_hrnet.pkl``.

    Only plain containers and numeric NumPy arrays are built. A file that names any other class
    or function is refused, and none of its code runs.

    Labels are the file's, which count from 0. Subjects are the performers of NTU RGB+D; in other
    sets each clip is its own. Each pair of splits, such as ``xsub_train`` and ``xsub_val``, is a
    protocol, here "xsub". Clips that show nobody are left out, with a warning.

    Parameters
    ----------
    path
        The file.
    layout
        The joints, which the file does not name. By default 17 in 2-D are `COCO17`, 25 in 3-D are
        `NTU_RGBD`, and any others all hang from the first.
    min_confidence
        Joints whose score is not above this are missing. Clips without scores keep their joints,
        and draw a warning.

    Returns
    -------
    Sequences of (bodies, frames, joints, 2 or 3) in float32, with the bodies in the file's order
    and NaN for missing joints and absent bodies. ``splits`` maps each split's name to its indices,
    and ``confidences`` holds the scores.

    See Also
    --------
    protocol_splits : The training and test indices of a pair of splits.
    load_ntu : NTU RGB+D's own files.

    Examples
    --------
    >>> import pickle
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> clips = [{"frame_dir": x, "label": 0, "keypoint": np.ones((1, 9, 17, 2))} for x in "ab"]
    >>> content = {"split": {"train": ["b"], "val": ["a"]}, "annotations": clips}
    >>> with TemporaryDirectory() as folder:
    ...     _ = Path(folder, "gym.pkl").write_bytes(pickle.dumps(content))
    ...     load_pyskl(Path(folder, "gym.pkl")).splits
    {'train': array([1]), 'val': array([0])}
    """
    file, floor = Path(path), check_number("min_confidence", min_confidence, least=0)
    if file.is_dir():
        raise ValueError(f"{file} is a folder; pass the annotations' .pkl file")
    content = load_plain_pickle(file)
    content = content if isinstance(content, dict) else {"annotations": content}
    entries = content.get("annotations")
    if not (isinstance(entries, list | tuple) and entries):
        raise ValueError(f"{file} has no list of 'annotations', so it is not PYSKL's")
    clips = [_clip(f"{file}, annotations[{i}]", entry) for i, entry in enumerate(entries)]
    check_memory(file, sum(8 * poses.size for _, _, poses, _ in clips))

    kept: dict[str, tuple[int, Any, Any]] = {}
    empty, first = [], clips[0][2].shape[2:]
    for i, (name, label, poses, scores) in enumerate(clips):
        where = f"{file}, annotations[{i}]"
        if poses.shape[2:] != first:
            raise ValueError(f"{where} has joints of shape {poses.shape[2:]}, not {first}")
        if name in kept:
            raise ValueError(f"{where}: the frame_dir {name!r} is repeated")
        sequence = with_gaps(in_float32(where, poses), scores, floor, zero_is_lost=True)
        sequence[~occupied(sequence)] = np.nan  # the padding for an absent body
        if np.isnan(sequence).all():
            empty.append(name)
        else:
            kept[name] = label, sequence, None if scores is None else in_float32(where, scores)
    if not kept:
        raise NobodyError(file)
    if empty:
        note = f"left out {_some(empty)} of {file}: no body in any frame"
        warnings.warn(printable(note), stacklevel=3)
    if floor and (unscored := [name for name, (*_, scores) in kept.items() if scores is None]):
        note = no_confidences(f"{_some(unscored)} of {file}", floor)
        warnings.warn(printable(note), stacklevel=3)

    labels, sequences, confidences = map(list, zip(*kept.values(), strict=True))
    if layout is None:
        star = Layout([*map(str, range(first[0]))], [(0, i) for i in range(1, first[0])], 0)
        layout = layout_among((COCO17, NTU_RGBD), sequences[0]) or star
    check_layout(layout)
    if len(layout.names) != first[0]:
        raise ValueError(f"{file} has {first[0]} joints, but the layout has {len(layout.names)}")
    performers = [int(match[1]) for match in map(_NTU_NAME.search, kept) if match]
    return ActionDataset(
        sequences,
        np.array(labels),
        np.array(performers) if len(performers) == len(kept) else np.arange(len(kept)) + 1,
        layout,
        list(kept),
        {label: str(label) for label in sorted(set(labels))},
        "pyskl",
        splits=_splits(file, content.get("split", {}), list(kept)),
        confidences=confidences if any(x is not None for x in confidences) else None,
    )


def _clip(where: str, entry: Any) -> tuple[str, int, Any, Any]:
    """One annotation's name, label, keypoints and scores."""
    if not isinstance(entry, dict):
        raise ValueError(f"{where} is a {type(entry).__name__}, not a dictionary")
    if "keypoint" not in entry:
        raise ValueError(
            f"{where} has no 'keypoint'; annotations that keep their keypoints in other files, as "
            "those of Kinetics do, are not read"
        )
    keys = ("frame_dir" if "frame_dir" in entry else "filename", "label", "keypoint")
    name, label, poses, scores = (plain(entry.get(key)) for key in (*keys, "keypoint_score"))
    if not isinstance(name, str | int):
        raise ValueError(f"{where} has no name under 'frame_dir'")
    if not (isinstance(label, int) and abs(label) < 2**53):
        raise ValueError(f"{where} has no whole number under 'label'")
    if not (_is_numeric(poses) and poses.ndim == 4 and poses.shape[2] and 2 <= poses.shape[3] <= 3):
        found = getattr(poses, "shape", type(poses).__name__)
        raise ValueError(f"{where}: keypoint must be (bodies, frames, joints, 2 or 3), got {found}")
    if isinstance(total := entry.get("total_frames"), int) and total != poses.shape[1]:
        raise ValueError(f"{where}: keypoint has {poses.shape[1]} frames, unlike total_frames")
    if scores is not None and not (_is_numeric(scores) and scores.shape == poses.shape[:3]):
        raise ValueError(f"{where}: keypoint_score must be an array of shape {poses.shape[:3]}")
    return str(name), label, poses, scores


def _some(names: list[str]) -> str:
    return repr(names[0]) + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _is_numeric(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind in "iuf"


def _splits(file: Path, split: Any, names: list[str]) -> dict[str, Any]:
    """Each split's indices, ascending, without the clips that the file lists and lacks."""
    if not isinstance(split, dict):
        raise ValueError(f"{file}: 'split' must map names to lists of clips")
    places, splits = {name: i for i, name in enumerate(names)}, {}
    for key, listed in split.items():
        listed = plain(listed).tolist() if isinstance(plain(listed), np.ndarray) else listed
        many = isinstance(key, str) and isinstance(listed, list | tuple | set | frozenset)
        if not (many and all(isinstance(x, str | int) for x in listed)):
            raise ValueError(f"{file}: 'split' must map names to lists of clips")
        splits[key] = np.array(sorted({places[x] for x in map(str, listed) if x in places}), int)
    return splits
