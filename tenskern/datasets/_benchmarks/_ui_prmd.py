"""UI-PRMD (Vakanski, Jun, Paul and Baker, Data 3(1):2, 2018), in world coordinates."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._arrays import HostArray
from tenskern._utils import printable_errors
from tenskern.datasets._actions import ActionDataset
from tenskern.datasets._formats._folders import files_below
from tenskern.datasets._formats._numpy import load_arrays, read_numpy
from tenskern.datasets._formats._options import Options
from tenskern.skeleton import UI_PRMD

# fmt: off
EXERCISES = (
    "deep squat", "hurdle step", "inline lunge", "side lunge", "sit to stand",
    "straight leg raise", "shoulder abduction", "shoulder extension", "shoulder rotation",
    "shoulder scaption",
)
# fmt: on
_KEYS = ("xyz", "lengths", "movement", "subject")
_FARTHEST = 50.0  # metres; a file that reaches beyond this is in another unit


@printable_errors()
def load_ui_prmd(path: str | os.PathLike[str]) -> ActionDataset:
    """Read UI-PRMD's 1,000 Kinect sequences of ten exercises from one ``.npz`` archive.

    The data set is released as offsets and angles along the bones, which this does not read. The
    archive holds them converted to world coordinates:

    - ``xyz``: (all frames, 22, 3), in metres, with y up, in the order of `UI_PRMD`;
    - ``lengths``: the frames of each sequence, which cut ``xyz``;
    - ``movement`` and ``subject``: for each sequence, from 1 to 10;
    - optionally ``parents``, each joint's parent or -1, which is checked against the layout.

    Parameters
    ----------
    path
        The archive, or a folder in or below which it is the only one.

    References
    ----------
    Vakanski, Jun, Paul and Baker, Data 3(1):2, 2018.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> arrays = {"xyz": np.ones((9, 22, 3)), "lengths": [4, 5], "movement": [1, 2]}
    >>> with TemporaryDirectory() as folder:
    ...     np.savez(Path(folder, "ui_prmd.npz"), subject=[1, 1], **arrays)
    ...     load_ui_prmd(folder)
    ActionDataset(2 sequences, 2 actions, 1 subjects, 22 joints)
    """
    file = Path(path) if Path(path).is_file() else _find(Path(path))
    sequences = [x.sequence for x in read_numpy(file, Options(UI_PRMD, "xyz"), {}).values()]
    arrays = load_arrays(file, [*_KEYS[1:], "parents"])[0]
    if absent := [key for key in _KEYS[1:] if key not in arrays]:
        raise ValueError(f"{file} has no array {absent[0]!r}; UI-PRMD's holds {', '.join(_KEYS)}")
    _check_joints(file, sequences, arrays.get("parents"))
    labels, subjects = (_numbers(file, key, arrays[key], len(sequences)) for key in _KEYS[2:])
    takes = [f"m{label:02}_s{subject:02}" for label, subject in zip(labels, subjects, strict=True)]
    names = [f"{take}_e{takes[: i + 1].count(take):02}" for i, take in enumerate(takes)]
    classes = dict(enumerate(EXERCISES, 1))
    return ActionDataset(sequences, labels, subjects, UI_PRMD, names, classes, "ui-prmd")


def _find(folder: Path) -> Path:
    found = [file for file in files_below(folder) if file.suffix.lower() == ".npz"]
    if len(found) != 1:
        raise ValueError(
            f"{folder} holds {len(found)} .npz files; pass the archive of {', '.join(_KEYS)} itself"
        )
    return found[0]


def _check_joints(file: Path, sequences: list[Any], parents: Any) -> None:
    if (shape := sequences[0].shape[1:]) != (len(UI_PRMD.names), 3):
        raise ValueError(f"{file} has frames of shape {shape}, but UI-PRMD's are (22, 3)")
    if (reach := max(np.abs(np.nan_to_num(x)).max() for x in sequences)) > _FARTHEST:
        raise ValueError(f"{file} reaches {reach:g}, which is not in metres; convert xyz")
    expected = [-1, *(parent for parent, _ in UI_PRMD.bones)]
    if parents is not None and parents.tolist() != expected:
        raise ValueError(
            f"{file} has the parents {parents.tolist()}, not {expected}; put its joints in the "
            "order of tenskern.skeleton.UI_PRMD"
        )


def _numbers(file: Path, key: str, values: HostArray, count: int) -> Any:
    if values.shape != (count,):
        raise ValueError(f"{file} has {count} sequences, but {key} has shape {values.shape}")
    for i in np.flatnonzero([value not in range(1, 11) for value in values.tolist()])[:1]:
        raise ValueError(f"{file} has {key}[{i}] = {values[i]}; it must be one of 1 to 10")
    return values.astype(int)
