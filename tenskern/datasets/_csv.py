"""One sequence in a CSV file: a frame a row, or a joint a row."""

import itertools
import re
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tenskern.datasets._arrays import unflattened
from tenskern.datasets._bodies import frame_span
from tenskern.datasets._sheet import Sheet
from tenskern.skeleton import Layout
from tenskern.skeleton._internal import joint_keys, misplaced, words_of

_AXES = ("x", "y", "z")
_AXIS_LAST = re.compile(r"(?:(.+) |(.*\d)|)([xyz])")
_AXIS_FIRST = re.compile(r"([xyz])(?: (.+)|(\d+))")
_UNIT = re.compile(r"\s*[(\[]\s*(m|cm|mm|px|pixels?|s|ms)\s*[)\]]\s*$", re.IGNORECASE)
_FRAME = ("frame", "frames", "frame index", "frame id", "frame number")
_JOINT = ("joint", "joint name", "joint id", "joint index", "keypoint", "landmark")
_BODY = ("body", "body id", "person", "person id")
_CLIP = re.compile(r"(video|clip|sequence|take|trial|recording)( id| name)?")
_CONFIDENCE = ("c", "conf", "confidence", "score", "visibility")
_BOOKKEEPING = (*_FRAME, "", "index", "time", "timestamp", "label")


def read_csv(file: Path, layout: Layout | None, orders: dict[tuple[str, ...], Path]) -> Any:
    """(frames, joints, coordinates), after an axis of bodies if a column names them.

    `orders` keeps the joints of the files read so far, so that all come in one order.
    """
    sheet, arrange = Sheet(file), partial(_agreed, file, layout, orders)
    names = max(_headers(sheet), key=_joints_named, default=["unnamed"] * sheet.width)
    _refuse_several_clips(sheet, names)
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
        joints = [""] if list(columns) == [""] else arrange(list(columns))
        poses = sheet.numbers([columns[joint][axis] for joint in joints for axis in axes])
        poses = poses.reshape(len(poses), len(joints), len(axes))
        _mark_lost(sheet, names, joints, poses)
    poses[np.isnan(poses).any(axis=2)] = np.nan
    if list(columns) == [""]:
        if frame is None or joint_column is None:
            raise ValueError(f"{file} has a joint a row, so it needs the columns frame and joint")
        return _gathered(sheet, poses, frame, joint_column, body, arrange)
    if frame is None and body is not None and len(set(sheet.texts(body))) > 1:
        raise ValueError(f"{file} has several bodies, so it needs a column named frame")
    return poses if frame is None else _gathered(sheet, poses, frame, None, body, arrange)


def _refuse_several_clips(sheet: Sheet, names: list[str]) -> None:
    """A column that is new on every row only counts the rows."""
    for column in (i for i, name in enumerate(names) if _CLIP.fullmatch(name)):
        clips = list(itertools.accumulate(sheet.texts(column), _newer))
        if 1 < len(set(clips)) < len(clips):
            row = next(i for i, clip in enumerate(clips) if clip != clips[0])
            raise ValueError(
                f"{sheet.file}, line {sheet.lines[row]}: {names[column]} {clips[row]!r} follows "
                f"{clips[0]!r}, but a file holds one sequence; save each in a file of its own"
            )


def _mark_lost(sheet: Sheet, names: list[str], joints: list[str], poses: Any) -> None:
    """Trackers write a lost joint as zeros with a confidence of zero."""
    for i in np.flatnonzero((poses == 0).all(axis=2).any(axis=0)):
        forms = (f"{joints[i]} {{}}", f"{joints[i]}{{}}", f"{{}} {joints[i]}", f"{{}}{joints[i]}")
        column = _find(names, tuple(form.format(word) for form in forms for word in _CONFIDENCE))
        if column is not None:
            zero = np.array([bool(re.fullmatch(r"0([.,]0*)?", x)) for x in sheet.texts(column)])
            poses[zero & ~poses[:, i].any(axis=1), i] = np.nan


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
    return [*reversed(rows), *grouped, *counted, *map(_unglued, rows)]


def _unglued(row: list[str]) -> list[str]:
    """The names with hipx as "hip x", where hipy stands too: thorax is no coordinate."""
    stems = {name[:-1] for name in row if name.endswith("x") and f"{name[:-1]}y" in row}
    return [
        f"{name[:-1].strip()} {name[-1]}" if name[:-1] in stems and name[-1:] in _AXES else name
        for name in row
    ]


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


def _agreed(
    file: Path, layout: Layout | None, orders: dict[tuple[str, ...], Path], joints: list[str]
) -> list[str]:
    """The joints as `_ordered` puts them, or as an earlier file with the same names had them."""
    joints = _ordered(file, joints, layout)
    for order, earlier in orders.items():
        if set(order) == set(joints):
            return list(order)
        if len(order) == len(joints) and (name := misplaced(joints, order)):
            raise ValueError(
                f"{file} and {earlier} name different joints, and have {name!r} in different "
                "places; give both the same names"
            )
    orders[tuple(joints)] = file
    return joints


def _ordered(file: Path, joints: list[str], layout: Layout | None) -> list[str]:
    """The joints in the layout's order if it names them, else by their numbers or as they come."""
    known = dict(zip(joint_keys(joints), joints, strict=True))
    wanted = joint_keys(layout.names) if layout else []
    if wanted and len(known) == len(joints) and all(name in known for name in wanted):
        return [known[name] for name in wanted]
    numbered = [re.fullmatch(r"(\D*)(\d+)", joint) for joint in joints]
    if all(numbered) and len({match[1] for match in numbered if match}) == 1:
        joints = sorted(joints, key=lambda joint: int(re.sub(r"\D", "", joint)))
    if layout is None:
        return joints
    if len(joints) != len(wanted) or misplaced(joints, layout.names):
        named = zip(layout.names, wanted, strict=True)
        absent = next((name for name, key in named if key not in known), None)
        raise ValueError(
            f"{file} has {len(joints)} joints, which are not the layout's {len(wanted)} in order, "
            f"and none is named {absent!r}; use the layout's names, or another layout"
        )
    return joints


def _gathered(
    sheet: Sheet,
    rows: Any,
    frame: int,
    joint: int | None,
    body: int | None,
    arrange: Callable[[list[str]], list[str]],
) -> Any:
    """Each row put where its frame, joint and body say; NaN where no row does."""
    frames = sheet.whole_numbers(frame)
    joints = [""] * len(rows) if joint is None else [_plain(x) for x in sheet.texts(joint)]
    bodies = [""] * len(rows) if body is None else sheet.texts(body)
    owners = list(zip(bodies, frames, strict=True))
    [(fullest, _)] = Counter(owners).most_common(1)  # the first frame may lack a joint's row
    listed = [name for name, owner in zip(joints, owners, strict=True) if owner == fullest]
    order = [""] if joint is None else arrange(list(dict.fromkeys(listed + joints)))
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
