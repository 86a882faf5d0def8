"""Which clip, body and frame each row of a table belongs to."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np

from tenskern._arrays import HostArray
from tenskern.datasets._formats._header import Header, unmerged
from tenskern.datasets._formats._options import Notes
from tenskern.datasets._formats._poses import Bodies, row_codes
from tenskern.datasets._formats._sheet import MISSING, Sheet
from tenskern.datasets._formats._text import natural_key
from tenskern.datasets._formats._timeline import numbers_in
from tenskern.skeleton._internal import words_of

_IMAGE = re.compile(r"\.(jpe?g|png|bmp|tiff?|webp)$", re.IGNORECASE)
_FRAME_NAME = re.compile(rf"^[^\W\d]+[ -]?\d+$|{_IMAGE.pattern}", re.IGNORECASE)
_VIDEO = re.compile(r"\.(mp4|avi|mov|mkv|webm)$", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"[-_. ]?\d{1,20}\D{0,20}$")
_SECONDS_IN = {"ms|msec|millis(econds)?": 1e-3, "us": 1e-6, "ns": 1e-9, "s|secs?|seconds?": 1.0}
_JITTER, _LONGEST_PAUSE = 10, 900  # in usual steps between two times
_DATES = 1e8  # seconds; later times count from 1970, not from the start of the recording
# Numbers under these names may be the order in which a frame's people were detected.
_ORDER = re.compile(
    r"(?!track)((hand|detection|det|pose|instance)( ?(id|num\w*|no|nr))?|.*(index|idx|ind))"
)
_ALWAYS_BODIES = ("body", "body id", "person", "person id")  # these give an axis of one body too


@dataclass
class Keys:
    """A number for each row in `frame`, `body` and `clip`, as `Poses` takes them.

    `used` are the columns that they came from, and `bodies` says what the ids in `body` are worth,
    as in `Poses`. `ranked` says that `frame` only gives an order.
    """

    frame: Any = None
    body: Any = None
    clip: Any = None
    clip_names: list[str] = field(default_factory=list)
    bodies: Bodies = "listed"
    ranked: bool = False
    used: set[int] = field(default_factory=set)


def coded(cells: list[str]) -> tuple[Any, list[str]]:
    """Each cell's number, in order of appearance, and the distinct cells. 3.0 is the id 3."""
    ids = {cell: re.sub(r"^(-?\d+)[.,]0*$", r"\1", cell) for cell in dict.fromkeys(cells)}
    places = {name: i for i, name in enumerate(dict.fromkeys(ids.values()))}
    codes = {cell: places[name] for cell, name in ids.items()}
    return np.fromiter(map(codes.__getitem__, cells), int, len(cells)), list(places)


def image_frames(names: list[str], codes: HostArray, clip: Any) -> Any:
    """Each row's frame, from the `coded` names of the images: their numbers, or their order."""
    if numbers := numbers_in(names):
        frame = np.array(numbers)[codes]
        if row_codes(frame, clip).max() == row_codes(codes, clip).max():
            return frame
    order = sorted(range(len(names)), key=lambda i: natural_key(names[i]))
    return _ranks(np.argsort(order)[codes], clip)


def _ranks(frame: Any, clip: Any) -> Any:
    """Numbers in the same order that count from 0 in each clip."""
    clip = np.zeros_like(frame) if clip is None else clip
    ranks, first = row_codes(clip, frame), np.full(clip.max() + 1, len(frame))
    np.minimum.at(first, clip, ranks)
    return ranks - first[clip]


def row_seconds(sheet: Sheet, header: Header) -> Any:
    """Each row's time, or None. A column without a unit is in seconds if it steps by fractions."""
    for column in header.roles["time"]:
        times, words = sheet.values(column), " ".join(words_of(header.shown[column]))
        if np.isinf(times).all():
            with suppress(TypeError, ValueError):  # as pandas and workbooks write dates
                dates = [*map(datetime.fromisoformat, sheet.texts(column))]
                return np.array([(x - dates[0]).total_seconds() for x in dates])
        if not len(steps := np.diff(known := np.unique(times[np.isfinite(times)]))):
            continue
        units = [x for name, x in _SECONDS_IN.items() if re.search(rf"\b({name})\b", words)]
        for unit in units or [1.0] * bool(np.median(steps) < 1):
            return unit * (times - known[0] if unit * known[0] > _DATES else times)
    return None


def row_keys(sheet: Sheet, header: Header, joint: Any, notes: Notes) -> Keys:
    """Place every row, or refuse a table in which two rows claim one place.

    `joint` numbers each row's joint, and is None where a row holds a whole skeleton.
    """
    keys, roles = Keys(), header.roles
    bodies, orders = _body_columns(sheet, header)
    clips = list(roles["clip"])
    for column in roles["subject"]:  # people who alternate are together, and others take turns
        codes = coded(unmerged(list(map(_folded, sheet.texts(column)))))[0]
        (bodies if (np.diff(codes) < 0).any() else clips).append(column)
    clocks = [*roles["frame"], *roles["index"][:1] * header.is_deeplabcut]
    images = [i for i in dict.fromkeys([*clocks, *clips]) if _holds_images(sheet, header, i)]
    clocks, clips = ([i for i in columns if i not in images] for columns in (clocks, clips))
    keys.used = {*bodies, *clips, *clocks, *images, *roles["time"]}

    if bodies:
        keys.body = _ids(sheet, bodies[0])
        keys.bodies = "numbered" if bodies[0] in orders else "listed"
    clock = _set_frames(sheet, header, keys, clocks, images)
    for column in clips:
        _part_clips(sheet, keys, column, joint)
    alike: dict[str, str] = {}
    for name in keys.clip_names:
        if (other := alike.setdefault(_folded(name), name)) != name:
            notes["clips"] = f"{sheet.file} makes two clips of {other!r} and {name!r}"
    if keys.frame is None:
        _count_frames(sheet, header, keys, joint, bodies)

    spare = [i for i in bodies[1:] if i not in orders or bodies[0] in orders]
    spare += [i for i in roles["id"] if header.names[i] == "id"]
    while (repeat := _first_repeat(keys.frame, keys.body, keys.clip, joint)) and spare:
        keys.used.add(column := spare.pop(0))
        ids = _ids(sheet, column)
        keys.body = ids if keys.body is None else row_codes(keys.body, ids)
    if repeat:  # several people without ids, or with only a hand's side or a place in a list
        weak = bool(orders) or any("hand" in header.names[i] for i in bodies)
        several = weak or keys.body[repeat[0]] < 0 if bodies else clock not in roles["time"]
        people = _people(keys, joint) if several else None
        _check_repeat(sheet, header, keys, clock, repeat, are_people=people is not None)
        keys.body, keys.bodies = people, "untracked"
    if clock in roles["time"]:
        _note_disorder(sheet, header, keys, clock, joint, notes)
    if keys.ranked:  # each clip's frames follow each other without gaps
        keys.frame = _ranks(keys.frame, keys.clip)
    if clock in roles["time"] and keys.clip is None and keys.frame.max() > 2:
        keys.frame = _with_pauses(keys.frame, sheet.values(clock))
    _settle_bodies(header, keys, bodies)
    return keys


def _with_pauses(frame: Any, times: HostArray) -> Any:
    """The frames, with empty ones wherever the times stop for far longer than jitter explains."""
    if not np.isfinite(times).all() or len(gaps := np.diff(np.unique(times))) != frame.max():
        return frame
    steps = (gaps / np.median(gaps)).clip(max=_LONGEST_PAUSE).round().astype(int)
    return np.r_[0, np.where(steps > _JITTER, steps, 1).cumsum()][frame]


def _body_columns(sheet: Sheet, header: Header) -> tuple[list[int], list[int]]:
    """The columns that tell bodies apart, the surest first, and those that may only count them."""
    bodies, names = list(header.roles["body"]), header.names
    if any("hand" in names[i] for i in bodies):  # MediaPipe calls a hand's side its label
        sides = header.roles["label"] + header.roles["id"]
        bodies += [i for i in sides if {*map(_folded, sheet.texts(i))} <= {"left", "right", ""}]
    orders = [i for i in bodies if _ORDER.fullmatch(names[i]) and sheet.is_numeric(i)]
    bodies.sort(key=lambda i: (len({*sheet.texts(i)}) == 1, i in orders, "track" not in names[i]))
    return bodies, orders


def _ids(sheet: Sheet, column: int) -> Any:
    """A number for each row's id, and -1 where it has none."""
    codes, names = coded(sheet.texts(column))
    folded = list(map(_folded, names))
    absent = [name in MISSING or name == "-1" for name in folded]
    return np.where(absent, -1, coded(folded)[0])[codes]


def _folded(name: str) -> str:
    return name.casefold().rstrip(".")


def _holds_images(sheet: Sheet, header: Header, column: int) -> bool:
    """Whether each of its cells names a frame, as img12.png and frame_12 do."""
    if re.fullmatch(r"(image|img|frame name).*", header.names[column]):
        return True
    pattern = _FRAME_NAME if column in header.roles["frame"] else _IMAGE
    return all(map(pattern.search, set(unmerged(sheet.texts(column)))))


def _set_frames(
    sheet: Sheet, header: Header, keys: Keys, clocks: list[int], images: list[int]
) -> int:
    """Number the frames, by frame numbers, images or times. Return the column, or -1."""
    if images:  # walk/001.png and run/001.png are frames of two clips
        codes, names = coded(unmerged(sheet.texts(images[0])))
        owners, stems = coded([_LAST_NUMBER.sub("", name).rstrip("/\\") for name in names])
        if 1 < len(stems) <= len(names) / 2:
            keys.clip, keys.clip_names = owners[codes], stems
    if clocks:
        if header.is_deeplabcut and np.isinf(sheet.values(clocks[0])).all():
            return -1  # labelled frames, under a folder's and an image's name
        keys.frame = sheet.whole_numbers(clocks[0])
        return clocks[0]
    if images and (len(names) > 1 or keys.body is not None or header.is_long):
        keys.frame = image_frames(names, codes, keys.clip)
        return images[0]
    if not header.roles["time"]:
        return -1
    column = max(header.roles["time"], key=lambda i: len(set(sheet.texts(i))))
    times, cells = sheet.values(column), sheet.texts(column)
    stamp = len(sheet) > 2 and len(set(cells)) == 1 and keys.body is None and not header.is_long
    if stamp or np.isnan(times).all():  # one time for all rows dates the recording
        return -1
    for row in np.flatnonzero(np.isinf(times) & np.isfinite(times).any())[:1]:
        raise sheet.fault(row, column, "is not a number, as the other times are")
    for row in np.flatnonzero(np.isnan(times))[:1]:
        if keys.body is not None or header.is_long:
            raise sheet.fault(row, column, "is not a time, so the row belongs to no frame")
        cells = [f"\n{i}" if np.isnan(times[i]) else cell for i, cell in enumerate(cells)]
    keys.frame = row_codes(times) if np.isfinite(times).all() else coded(cells)[0]
    keys.ranked = True
    return column


def _part_clips(sheet: Sheet, keys: Keys, column: int, joint: HostArray) -> None:
    """Part the clips by one more column, unless it is new in every frame and so counts them."""
    codes, names = coded(unmerged(sheet.texts(column)))
    if len(names) == 1:
        return
    may_count = not all(map(_VIDEO.search, names))
    if may_count and keys.frame is not None:
        pairs, frames = (row_codes(keys.frame, keys.clip, x).max() + 1 for x in (codes, None))
        if pairs == frames == row_codes(codes, keys.clip).max() + 1:
            return
    elif may_count and not _first_repeat(codes, keys.clip, keys.body, joint):
        keys.frame, keys.ranked = codes, True
        return
    if keys.clip is not None:
        pairs = row_codes(keys.clip, codes)
        if pairs.max() + 1 == len(keys.clip_names):
            return
        first = np.unique(pairs, return_index=True)[1]
        joined = [f"{keys.clip_names[keys.clip[row]]}:{names[codes[row]]}" for row in first]
        order = np.argsort(first)
        codes, names = np.argsort(order)[pairs], [joined[i] for i in order]
    keys.clip, keys.clip_names = codes, names


def _count_frames(
    sheet: Sheet, header: Header, keys: Keys, joint: HostArray, bodies: list[int]
) -> None:
    """Where nothing tells the time, each row, or each round of the joints, is the next frame."""
    keys.frame, keys.ranked = np.arange(len(sheet)), True
    if joint is not None:
        keys.frame //= (count := joint.max() + 1)
        if not np.array_equal(joint, np.resize(joint[:count], len(joint))) or len(joint) % count:
            raise ValueError(f"{sheet.file} has a joint a row, so it needs a column named frame")
    if bodies and row_codes(keys.body, keys.clip).max() >= max(len(keys.clip_names), 1):
        raise ValueError(
            f"{sheet.file} has several bodies under {header.shown[bodies[0]]!r}, so it needs a "
            "column named frame"
        )


def _settle_bodies(header: Header, keys: Keys, bodies: list[int]) -> None:
    if keys.body is None or keys.bodies == "untracked":
        return
    count, frames = len(np.unique(keys.body)), row_codes(keys.frame, keys.clip).max() + 1
    if any(header.names[i] in _ALWAYS_BODIES for i in bodies):
        return
    if count == 1:
        keys.body = None
    elif frames > 2 and count == row_codes(keys.body, keys.frame, keys.clip).max() + 1:
        keys.bodies = "untracked"


def _first_repeat(*columns: Any) -> tuple[int, int] | None:
    """The first row that agrees with an earlier one in all the columns, and that earlier row."""
    codes = row_codes(*columns)
    if codes.max() + 1 == len(codes):
        return None
    earliest = np.unique(codes, return_index=True)[1][codes]
    row = int(np.argmax(earliest != np.arange(len(codes))))
    return row, int(earliest[row])


def _people(keys: Keys, joint: HostArray) -> Any:
    """Each row's place among its frame's people, or None unless a frame's rows stand together."""
    frames = row_codes(keys.frame, keys.clip)
    order = np.argsort(places := row_codes(frames, joint), kind="stable")
    people = np.empty_like(order)
    people[order] = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    whole = not np.ptp(np.bincount(row_codes(frames, people)))  # else whose joint is lacking?
    return people if whole and np.count_nonzero(np.diff(frames)) == frames.max() else None


def _check_repeat(
    sheet: Sheet, header: Header, keys: Keys, clock: int, rows: tuple[int, int], *, are_people: bool
) -> None:
    """Refuse two rows for one place, unless they are two poses that no unknown word parts."""
    row, earlier = rows
    changed = {i for i in range(sheet.width) if sheet.cell(row, i) != sheet.cell(earlier, i)}
    points = {i for axes in header.points.values() for i in axes.values()}
    others = sorted(changed - points - keys.used - {*header.roles["aside"]})
    differ = [header.shown[i] for i in others if not sheet.is_numeric(i)]
    if are_people and changed & points and (keys.body is not None or not differ):
        return
    hint = f" (the rows differ in {', '.join(map(repr, differ[:3]))})" if differ else ""
    what = f"{header.names[clock]} {sheet.cell(row, clock):.60}" if clock >= 0 else "this frame"
    raise ValueError(
        f"{sheet.file}, line {sheet.lines[row]}: {what} was given on line {sheet.lines[earlier]}"
        f"{hint}; several bodies need a column named body, several clips one named clip, and "
        "frames that share a time one named frame"
    )


def _note_disorder(
    sheet: Sheet, header: Header, keys: Keys, clock: int, joint: HostArray, notes: Notes
) -> None:
    """Times that run neither forwards nor backwards may be those of two clips."""
    track = row_codes(np.zeros(len(sheet)), keys.clip, keys.body, joint)
    order = np.argsort(track, kind="stable")
    steps = np.diff(keys.frame[order]) * (np.diff(track[order]) == 0)
    if (steps < 0).any() and (steps > 0).any():
        line = sheet.lines[order[np.argmax(steps < 0) + 1]]
        notes["times"] = (
            f"{sheet.file}, line {line}: {header.shown[clock]!r} goes back, and the rows are put "
            "in its order; if another clip starts here, give the table a column named clip"
        )
