"""UTKinect-Action3D (Xia, Chen and Aggarwal, CVPR Workshops 2012)."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import printable_errors, progress_bar
from tenskern.datasets._actions import ActionDataset
from tenskern.datasets._formats._folders import files_below, note_once
from tenskern.datasets._formats._numbers import read_numbers
from tenskern.datasets._formats._rows import table_lines
from tenskern.skeleton import KINECT_V1

# fmt: off
ACTIONS = (
    "walk", "sitDown", "standUp", "pickUp", "carry", "throw", "push", "pull", "waveHands",
    "clapHands",
)
# fmt: on
# Vemulapalli, Arrate and Chellappa's corrections: the released first and last frames, and theirs.
_CORRECTIONS = {
    ("s01_e02", "walk", 154, 192): (154, 270),
    ("s03_e01", "push", 2556, 3622): (3556, 3622),
    ("s07_e01", "pull", 3350, 3522): (3432, 3522),
    ("s07_e02", "pull", 2496, 2618): (2530, 2618),
    ("s09_e01", "push", 3266, 3390): (3266, 3300),
    ("s10_e01", "carry", 1394, 1846): (1394, 1676),
    ("s10_e02", "pull", 1982, 2062): (1994, 2062),
}
LABEL_FILE = "actionLabel.txt"
_TAKE = re.compile(r"s\d\d_e\d\d")
TAKE_FILE = re.compile(r"joints_(s\d\d_e\d\d)\.txt")


@printable_errors()
def load_utkinect(
    path: str | os.PathLike[str], *, corrected: bool = True, progress: bool = False
) -> ActionDataset:
    """Read ``actionLabel.txt`` and the ``joints_sSS_eEE.txt`` files in or below a folder.

    Each labelled span of a take is one sequence: 199 in all, in the label file's order. Of rows
    that repeat a frame number, the last is kept.

    Parameters
    ----------
    path
        The folder.
    corrected
        Apply Vemulapalli's corrections of seven spans, on which published figures rest.
    progress
        Show a progress bar.

    Returns
    -------
    Sequences of (frames, 20, 3), with the layout `KINECT_V1`.

    References
    ----------
    Xia, Chen and Aggarwal, CVPR Workshops 2012.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> actions = "walk sitDown standUp pickUp carry throw push pull waveHands clapHands".split()
    >>> spans = [f"{action}: {3 * i} {3 * i + 2}" for i, action in enumerate(actions)]
    >>> with TemporaryDirectory() as folder:
    ...     np.savetxt(Path(folder, "actionLabel.txt"), ["s01_e01", *spans], fmt="%s")
    ...     np.savetxt(Path(folder, "joints_s01_e01.txt"), np.c_[:30, np.ones((30, 60))])
    ...     load_utkinect(folder)
    ActionDataset(10 sequences, 10 actions, 1 subjects, 20 joints)
    """
    found: dict[str, Path] = {}
    for file in files_below(Path(path)):
        if match := TAKE_FILE.fullmatch(file.name.lower()):
            note_once(found, match[1], file)
        elif file.name.lower() == LABEL_FILE.lower():
            note_once(found, LABEL_FILE, file)
    if LABEL_FILE not in found:
        raise ValueError(
            f"{path} holds no {LABEL_FILE}; put it beside the joints_sSS_eEE.txt files"
        )
    label_file = found.pop(LABEL_FILE)
    takes = _read_labels(label_file)
    if unlabelled := sorted(found.keys() - takes.keys()):
        raise ValueError(f"{label_file} does not list {unlabelled[0]}; is the file cut short?")

    sequences, keys, names = [], [], []
    with progress_bar(progress, len(takes), "file") as advance:
        for take, spans in takes.items():
            if take not in found:
                raise ValueError(f"{label_file} lists {take}, but {path} has no joints_{take}.txt")
            frames, poses = read_take(found[take])
            for action, (line, first, last) in spans.items():
                if corrected:
                    first, last = _CORRECTIONS.get((take, action, first, last), (first, last))
                inside = (frames >= first) & (frames <= last)
                if not inside.any() or last > frames[-1]:
                    raise ValueError(
                        f"{label_file}, line {line}: {action} spans frames {first} to {last}, but "
                        f"{found[take]} has {inside.sum()} of them and ends at {frames[-1]:.0f}; "
                        "is that file cut short?"
                    )
                sequences.append(poses[inside])
                keys.append((ACTIONS.index(action) + 1, int(take[1:3])))
                names.append(f"{take}_{action}")
            advance(1)
    if not keys:
        raise ValueError(f"{label_file} labels no frames")
    labels, subjects = np.array(keys).T
    classes = dict(enumerate(ACTIONS, 1))
    return ActionDataset(sequences, labels, subjects, KINECT_V1, names, classes, "utkinect")


def read_take(file: Path) -> tuple[Any, Any]:
    """The frame numbers, each once, and their poses."""
    table, lines = read_numbers(file, 1 + 3 * len(KINECT_V1.names))
    frames = table[:, 0]
    steps = np.diff(frames, append=np.inf)
    for row in np.flatnonzero(steps < 0)[:1]:
        raise ValueError(
            f"{file}, line {lines[row + 1]}: frame {frames[row + 1]:g} follows frame "
            f"{frames[row]:g}; the rows must be in order"
        )
    return frames[steps > 0], table[steps > 0, 1:].reshape(-1, len(KINECT_V1.names), 3)


def _read_labels(file: Path) -> dict[str, dict[str, tuple[int, int, int]]]:
    """Each take's actions, with their line, first frame and last frame."""
    takes: dict[str, dict[str, tuple[int, int, int]]] = {}
    actions = {action.lower(): action for action in ACTIONS}
    take, line = "", 0
    waiting: list[str] = []
    for line, (word, *bounds) in _fields(file):
        where = f"{file}, line {line}"
        if _TAKE.fullmatch(word):
            if waiting or word in takes:
                cause = f"{take} has no line for {waiting[0]}" if waiting else f"{word} is repeated"
                raise ValueError(f"{where}: {cause}")
            take, waiting = word, list(ACTIONS)
            takes[take] = {}
        elif take or word in actions:  # anything else is a heading
            if actions.get(word) not in waiting:
                expected = f"one of {', '.join(waiting)}" if waiting else "a take such as s01_e01"
                raise ValueError(f"{where}: expected {expected}, but found {word!r}")
            waiting.remove(actions[word])
            if bounds != ["nan", "nan"]:
                takes[take][actions[word]] = (line, *_span(where, bounds))
    if waiting:
        raise ValueError(
            f"{file}, line {line}: {take} has no line for {waiting[0]}; is the file cut short?"
        )
    return takes


def _fields(file: Path) -> Iterator[tuple[int, list[str]]]:
    for line, text in enumerate(map(str.lower, table_lines(file)), 1):
        if (fields := re.findall(r'[^\s:,;"]+', text)) and fields[0][0] != "#":
            yield line, fields


def _span(where: str, bounds: list[str]) -> tuple[int, int]:
    if len(bounds) == 2 and all(re.fullmatch(r"\d{1,15}(\.0*)?", bound) for bound in bounds):
        first, last = (int(float(bound)) for bound in bounds)
        if first <= last:
            return first, last
    raise ValueError(f"{where}: expected a first and a last frame, but found {' '.join(bounds)!r}")
