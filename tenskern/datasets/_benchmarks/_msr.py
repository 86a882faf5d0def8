"""MSR-Action3D (Li, Zhang and Liu, CVPR Workshops 2010)."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import printable_errors, progress_bar
from tenskern.datasets._actions import ActionDataset
from tenskern.datasets._formats._folders import files_below, note_once
from tenskern.datasets._formats._numbers import read_numbers
from tenskern.datasets._formats._poses import with_gaps
from tenskern.skeleton import MSR_ACTION3D

# fmt: off
ACTIONS = (
    "high arm wave", "horizontal arm wave", "hammer", "hand catch", "forward punch", "high throw",
    "draw X", "draw tick", "draw circle", "hand clap", "two hand wave", "side boxing", "bend",
    "forward kick", "side kick", "jogging", "tennis swing", "tennis serve", "golf swing",
    "pickup and throw",
)
# Published work leaves these out: their skeletons are missing or badly wrong.
CORRUPT = frozenset({
    "a02_s03_e02", "a04_s03_e01", "a07_s04_e01", "a13_s09_e01", "a13_s09_e02", "a13_s09_e03",
    "a14_s03_e01", "a20_s07_e01", "a20_s07_e03", "a20_s10_e03",
})
# fmt: on
SEQUENCES = 557  # without the corrupt ones

MSR_FILE = re.compile(r"(a(\d\d)_s(\d\d)_e\d\d)_skeleton(3d)?\.txt")
_FARTHEST = 50.0  # metres; the sensor sees about 5
_OTHER_DOWNLOAD = (
    "screen coordinates (pixels and raw depth); use the data set's other download, "
    "MSRAction3DSkeletonReal3D, whose files are named aAA_sSS_eEE_skeleton3D.txt"
)


@printable_errors()
def load_msr_action3d(
    path: str | os.PathLike[str], *, keep_corrupt: bool = False, progress: bool = False
) -> ActionDataset:
    """Read the original ``aAA_sSS_eEE_skeleton3D.txt`` files in or below a folder.

    Sequences come in the order of their names, with their all-zero frames, which
    `tenskern.skeleton.preprocess` drops. The standard protocol trains on the odd subjects.

    Parameters
    ----------
    path
        The folder.
    keep_corrupt
        Also read the ten sequences that published work leaves out: 567 rather than 557.
    progress
        Show a progress bar.

    Returns
    -------
    Sequences of (frames, 20, 3), with the layout `MSR_ACTION3D`.

    References
    ----------
    Li, Zhang and Liu, CVPR Workshops 2010.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:  # a joint a row: x, y, z and a confidence
    ...     np.savetxt(Path(folder, "a03_s01_e01_skeleton3D.txt"), np.ones((40, 4)))
    ...     data = load_msr_action3d(folder)
    >>> data.sequences[0].shape, data.class_names[data.labels[0]]
    ((2, 20, 3), 'hammer')
    """
    files = {name: file for name, file in _find(Path(path)) if keep_corrupt or name not in CORRUPT}
    if not files:
        raise ValueError(f"{path} holds only corrupt sequences; keep_corrupt=True reads them")
    sequences = []
    with progress_bar(progress, len(files), "file") as advance:
        for file in files.values():
            sequences.append(read_msr(file))
            advance(1)
    labels, subjects = np.array([(int(name[1:3]), int(name[5:7])) for name in files]).T
    classes = dict(enumerate(ACTIONS, 1))
    return ActionDataset(
        sequences, labels, subjects, MSR_ACTION3D, list(files), classes, "msr-action3d"
    )


def _find(folder: Path) -> list[tuple[str, Path]]:
    found: dict[str, Path] = {}
    screen = False
    for file in files_below(folder):
        if not (match := MSR_FILE.fullmatch(file.name.lower())):
            continue
        name, action, subject, metric = match.groups()
        if not metric:
            screen = True
        elif not (1 <= int(action) <= len(ACTIONS) and 1 <= int(subject) <= 10):
            raise ValueError(f"{file}: MSR-Action3D has actions 1 to 20 and subjects 1 to 10")
        else:
            note_once(found, name, file)
    if not found:
        content = _OTHER_DOWNLOAD if screen else "no files named aAA_sSS_eEE_skeleton3D.txt"
        raise ValueError(f"{folder} holds {content}")
    return sorted(found.items())


def read_msr(file: Path, floor: float = 0.0) -> Any:
    """One file's (frames, 20, 3). Confidences count only with a `floor`, as in published work."""
    table, lines = read_numbers(file, 4)
    rows, joints = table[:, :3], len(MSR_ACTION3D.names)
    if len(rows) % joints:
        raise ValueError(
            f"{file} has {len(rows)} rows, but a frame takes {joints}: the last frame ends after "
            f"{len(rows) % joints}; is the file cut short? It stops at line {lines[-1]}"
        )
    if (reach := np.abs(rows).max()) > _FARTHEST:
        raise ValueError(f"{file} reaches {reach:g}, not metres: it may hold {_OTHER_DOWNLOAD}")
    poses = np.ascontiguousarray(rows.reshape(-1, joints, 3))
    return with_gaps(poses, table[:, 3].reshape(-1, joints), floor) if floor else poses
