"""Florence 3D Actions (Seidenari, Varano, Berretti, Del Bimbo and Pala, CVPR Workshops 2013)."""

import os
from pathlib import Path

import numpy as np

from tenskern._utils import printable_errors
from tenskern.datasets._actions import ActionDataset
from tenskern.datasets._formats._folders import files_below, note_once
from tenskern.datasets._formats._numbers import read_numbers
from tenskern.skeleton import FLORENCE3D

# fmt: off
ACTIONS = (
    "wave", "drink", "answer phone", "clap", "tie lace", "sit down", "stand up", "read watch",
    "bow",
)
# fmt: on
FLORENCE_FILE = "Florence_dataset_WorldCoordinates.txt"
_NEAREST = 50.0  # millimetres; a file whose coordinates all stay below this is in another unit


@printable_errors()
def load_florence3d(path: str | os.PathLike[str]) -> ActionDataset:
    """Read ``Florence_dataset_WorldCoordinates.txt``: 215 sequences, converted to metres.

    Parameters
    ----------
    path
        The file, or a folder in or below which it lies.

    Returns
    -------
    Sequences of (frames, 15, 3), with the layout `FLORENCE3D`.

    References
    ----------
    Seidenari, Varano, Berretti, Del Bimbo and Pala, CVPR Workshops 2013.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> rows = [[1, 3, 9, *range(1000, 1045)]] * 4  # video, actor, class, millimetres
    >>> with TemporaryDirectory() as folder:
    ...     np.savetxt(Path(folder, "Florence_dataset_WorldCoordinates.txt"), rows)
    ...     data = load_florence3d(folder)
    >>> data.sequences[0].shape, data.subjects, data.class_names[data.labels[0]]
    ((4, 15, 3), array([3]), 'bow')
    """
    file = Path(path) if Path(path).is_file() else _find(Path(path))
    joints = len(FLORENCE3D.names)
    table, lines = read_numbers(file, 3 + 3 * joints)
    ids, poses = table[:, :3], table[:, 3:].reshape(-1, joints, 3)
    valid = (ids == np.round(ids)) & (ids >= 1) & (ids <= (1e9, 10, len(ACTIONS)))
    for row in np.flatnonzero(~valid.all(axis=1))[:1]:
        raise ValueError(
            f"{file}, line {lines[row]}: a row starts with a video, an actor (1 to 10) and a class "
            f"(1 to {len(ACTIONS)}), but this one with {', '.join(f'{x:g}' for x in ids[row])}"
        )
    if (reach := np.abs(poses).max()) < _NEAREST:
        raise ValueError(f"{file} reaches only {reach:g}, not millimetres; use the original file")

    starts = np.flatnonzero(np.diff(ids, axis=0, prepend=0).any(axis=1))
    videos, subjects, labels = ids[starts].astype(int).T
    first = np.unique(videos, return_index=True)[1]
    for run in np.setdiff1d(np.arange(len(starts)), first)[:1]:
        raise ValueError(
            f"{file}, line {lines[starts[run]]}: video {videos[run]} starts again; its rows must "
            "be together, with one actor and one class"
        )
    sequences = np.split(poses / 1000, starts[1:])
    names, classes = [f"video_{video:03}" for video in videos], dict(enumerate(ACTIONS, 1))
    return ActionDataset(sequences, labels, subjects, FLORENCE3D, names, classes, "florence3d")


def _find(folder: Path) -> Path:
    found: dict[str, Path] = {}
    for file in files_below(folder):
        if file.name.lower() == FLORENCE_FILE.lower():
            note_once(found, FLORENCE_FILE, file)
    if not found:
        raise ValueError(
            f"{folder} holds no {FLORENCE_FILE}; if it has another name, pass the file itself"
        )
    return found[FLORENCE_FILE]
