"""One sequence in a CSV file: a frame a row, or a joint a row."""

import itertools
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tenskern.datasets._arrays import unflattened
from tenskern.datasets._bodies import frame_span
from tenskern.datasets._sheet import Sheet
from tenskern.skeleton import Layout
from tenskern.skeleton._layout import words_of

_AXES = ("x", "y", "z")
_AXIS_LAST = re.compile(r"(?:(.+) |(.*\d)|)([xyz])")
_AXIS_FIRST = re.compile(r"([xyz])(?: (.+)|(\d+))")
_UNIT = re.compile(r"\s*[(\[]\s*(m|cm|mm|px|pixels?|s|ms)\s*[)\]]\s*$", re.IGNORECASE)
_FRAME = ("frame", "frames", "frame index", "frame id", "frame number")
_JOINT = ("joint", "joint name", "joint id", "joint index", "keypoint", "landmark")
_BODY = ("body", "body id", "person", "person id")
_BOOKKEEPING = (*_FRAME, "", "index", "time", "timestamp", "label")


def read_csv(file: Path, layout: Layout | None) -> Any:
    """(frames, joints, coordinates), after an axis of bodies if a column names them."""
    sheet = Sheet(file)
    names = max(_headers(sheet), key=_joints_named, default=["unnamed"] * sheet.width)
    columns: dict[str, dict[str, int]] = {}
    for column, name in enumerate(names):
        joint, axis = _parted(name)
        if axis and columns.setdefault(joint, {}).setdefault(axis, column) != column:
            raise ValueError(f"{file}: two columns are named {name!r}; rename one")
    frame, joint_column, body = (_find(names, kind) for kind in (_FRAME, _JOINT, _BODY))

    if not columns:
        kept = [i for i, name in enumerate(names) if name not in _BOOKKEEPING + _BODY]
        poses = unflattened(file, sheet.numbers(kept), layout)
    else:
        axes = "xyz" if any("z" in found for found in columns.values()) else "xy"
        for joint, axis in itertools.product(columns, axes):
            if axis not in columns[joint]:
                raise ValueError(f"{file} has no column for the {axis} of {joint or 'the joints'}")
        joints = [""] if list(columns) == [""] else _ordered(file, list(columns), layout)
        poses = sheet.numbers([columns[joint][axis] for joint in joints for axis in axes])
        poses = poses.reshape(len(poses), len(joints), len(axes))
    poses[np.isnan(poses).any(axis=2)] = np.nan
    if list(columns) == [""]:
        if frame is None or joint_column is None:
            raise ValueError(f"{file} has a joint a row, so it needs the columns frame and joint")
        return _gathered(sheet, poses, frame, joint_column, body, layout)
    if frame is None and body is not None and len(set(sheet.texts(body))) > 1:
        raise ValueError(f"{file} has several bodies, so it needs a column named frame")
    return poses if frame is None else _gathered(sheet, poses, frame, None, body, layout)


def _headers(sheet: Sheet) -> list[list[str]]:
    """What may be the columns' names: a heading row, or one under a row of groups' names."""
    rows = [[_plain(cell) for cell in row] for row in sheet.headings]
    grouped = [
        [
            f"{group} {name}" if name in _AXES else name
            for group, name in zip(itertools.accumulate(above, _newer), row, strict=True)
        ]
        for above, row in itertools.pairwise(rows)
    ]
    counted = [  # x, y, z, x, y, z, ...
        [f"{name} {row[:i].count(name)}" if name in _AXES else name for i, name in enumerate(row)]
        for row in rows
    ]
    return [*reversed(rows), *grouped, *counted]


def _newer(old: str, new: str) -> str:
    return new or old


def _joints_named(names: list[str]) -> int:
    return len({part for part in map(_parted, names) if part[1]})


def _plain(name: str) -> str:
    return " ".join(words_of(_UNIT.sub("", name)))


def _parted(name: str) -> tuple[str, str]:
    """The joint and the axis in a column's plain name; no axis if it is not a coordinate."""
    if match := _AXIS_LAST.fullmatch(name):
        return match[1] or match[2] or "", match[3]
    if match := _AXIS_FIRST.fullmatch(name):
        return match[2] or match[3], match[1]
    return name, ""


def _find(names: list[str], spellings: tuple[str, ...]) -> int | None:
    return next((i for i, name in enumerate(names) if name in spellings), None)


def _ordered(file: Path, joints: list[str], layout: Layout | None) -> list[str]:
    """The joints in the layout's order if it names them, else by their numbers or as they come."""
    known = {frozenset(joint.split()): joint for joint in joints}
    wanted = [frozenset(words_of(name)) for name in layout.names] if layout else []
    if wanted and len(known) == len(joints) and all(name in known for name in wanted):
        return [known[name] for name in wanted]
    numbered = [re.fullmatch(r"(\D*)(\d+)", joint) for joint in joints]
    if all(numbered) and len({match[1] for match in numbered if match}) == 1:
        joints = sorted(joints, key=lambda joint: int(re.sub(r"\D", "", joint)))
    if layout is None:
        return joints
    given = [frozenset(joint.split()) for joint in joints]
    if len(given) != len(wanted) or any(
        name in wanted and name != other for name, other in zip(given, wanted, strict=True)
    ):
        absent = next((n for n in layout.names if frozenset(words_of(n)) not in known), None)
        raise ValueError(
            f"{file} has {len(joints)} joints, which are not the layout's {len(wanted)} in order, "
            f"and none is named {absent!r}; use the layout's names, or another layout"
        )
    return joints


def _gathered(
    sheet: Sheet, rows: Any, frame: int, joint: int | None, body: int | None, layout: Layout | None
) -> Any:
    """Each row put where its frame, joint and body say; NaN where no row does."""
    frames = sheet.whole_numbers(frame)
    joints = [""] * len(rows) if joint is None else [_plain(x) for x in sheet.texts(joint)]
    bodies = [""] * len(rows) if body is None else sheet.texts(body)
    order = [""] if joint is None else _ordered(sheet.file, list(dict.fromkeys(joints)), layout)
    joint_at = {name: i for i, name in enumerate(order)}
    if others := sorted(set(joints) - set(order)):
        warnings.warn(f"{sheet.file}: left out {others}, which the layout lacks", stacklevel=2)
    body_at = {name: i for i, name in enumerate(dict.fromkeys(bodies))}
    shape = (len(body_at), frame_span(sheet.file, frames), len(order), *rows.shape[1:])
    poses, first = np.full(shape, np.nan), min(frames)
    lines: dict[tuple[str, int, str], int] = {}
    for line, row, key in zip(
        sheet.lines, rows, zip(bodies, frames, joints, strict=True), strict=True
    ):
        if lines.setdefault(key, line) != line:
            raise ValueError(
                f"{sheet.file}, line {line}: frame {key[1]} was given on line {lines[key]}; a file "
                "holds one sequence, and several bodies need a column named body"
            )
        if key[2] in joint_at:
            poses[body_at[key[0]], key[1] - first, joint_at[key[2]]] = row
    poses = poses.reshape(*shape[:2], -1, shape[-1])
    return poses[0] if body is None else poses
