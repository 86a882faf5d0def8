"""The classes or targets of users' own recordings: from their folders, or from a table."""

import re
import unicodedata
import warnings
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from tenskern.datasets._internal import is_number, rows_of, table_lines
from tenskern.skeleton._internal import words_of

# The headings that are understood, the surest first. Each may be followed by "name" or "id".
_NAMES = (
    "name", "file", "filename", "path", "filepath", "file path", "video", "video path", "clip",
    "recording", "take", "sequence", "sample", "id",
)  # fmt: skip
_LABELS = (
    "label", "class", "target", "action", "activity", "gesture", "sign", "gloss", "behaviour",
    "behavior", "exercise", "category", "y",
)  # fmt: skip
_SUBJECTS = (
    "subject", "participant", "signer", "performer", "actor", "person", "patient", "user", "animal",
)  # fmt: skip
_UNIT = r"[\W_]*(in[\W_]*)?(frames?|index|time|s|secs?|seconds?|ms|milliseconds)?[\W_]*"
_START = re.compile(rf"{_UNIT}(start|begin|onset|from){_UNIT}{_UNIT}|first[\W_]*frame")
_STOP = re.compile(rf"{_UNIT}(stop|end|offset|to){_UNIT}{_UNIT}|last[\W_]*frame")
_MOST_HEADINGS, _MOST_TITLES = 1000, 5
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_NO_VALUE = re.compile(r"|nan|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_MEMBER = re.compile(r"(?s)(.*?\.(?:npz|csv|tsv|txt|json|pkl|xlsx|parquet|h5)):(.*)", re.IGNORECASE)
_EXTENSION = re.compile(r"\.(?=\d?[a-z])[a-z\d]{2,8}$", re.IGNORECASE)
# What pose tools add to the name of the video that they were given.
_ADDED = re.compile(r"(?<=.)(DLC_.*|\.(mp4|avi|mov|mkv|webm|analysis))$", re.IGNORECASE)


class LabelRow(NamedTuple):
    """One row of a table of labels. `cells` has all of its text, under lower-case headings."""

    line: int
    label: str
    subject: str | None
    cells: dict[str, str]


def folder_labels(root: Path, names: list[str]) -> list[str]:
    """For each recording, the folder directly below `root` that holds it."""
    labels = []
    for name in names:
        parts = Path(name).relative_to(root).parts if root.is_dir() else ()
        if not (parts and (root / parts[0]).is_dir()):
            raise ValueError(
                f"{name} lies in no class's folder; put the recordings in {root}/CLASS/, or list "
                "their classes in --labels"
            )
        labels.append(parts[0])
    if {label.lower() for label in labels} <= _SPLITS:
        raise ValueError(
            f"the folders in {root} are splits, not classes; pass the one to train on, and the "
            "other as --test"
        )
    return labels


def label_rows(
    file: Path,
    names: list[str],
    *,
    target: str | None = None,
    other: str | None = None,
    spans: bool = False,
) -> dict[str, list[LabelRow]]:
    """The rows of a table that name each recording. Every recording must have one.

    The label is the column headed `target`, or else one with a usual heading such as "class", or
    else the only column that is left. A row may give the name of the video that a recording was
    made from, but a row that names the recording itself comes first. The column headed `other`
    must be there and be full, and is not the label. In a table of `spans`, a row without a start
    and a stop needs no label.
    """
    index: dict[str, list[str]] = {}
    for name in names:
        for key in _spellings(name):
            index.setdefault(_composed(key), []).append(name)
    headings, rows = _table(file, target)

    def matched(column: int) -> int:
        keys = {cells[column] for _, cells in rows}
        return len({x[0] for key in keys if len(x := _named(key, index)[1]) == 1})

    naming = max(_columns(headings, _NAMES), key=matched)  # "name" may be the person's
    ends = span_columns(file, headings) if spans else None
    labelled = _labeller(file, headings, target, other, naming, ends=ends)
    by_distance: dict[str, dict[int, list[LabelRow]]] = {}
    unmatched = []
    for line, cells in rows:
        row = labelled(line, cells)
        distance, matches = _named(key := cells[naming], index)
        if len(matches) > 1:
            raise ValueError(
                f"{file}, line {line}: {key!r} could be {matches[0]} or {matches[1]}; give more of "
                "its name"
            )
        if not matches:
            unmatched.append(f"{key!r} on line {line}")
            continue
        by_distance.setdefault(matches[0], {}).setdefault(distance, []).append(row)
    found = {name: x.pop(min(x)) for name, x in by_distance.items()}
    further = (row for x in by_distance.values() for others in x.values() for row in others)
    unmatched += [f"{row.cells[headings[naming]]!r} on line {row.line}" for row in further]
    if absent := [name for name in names if name not in found]:
        hint = f", and {unmatched[0]} names none" if unmatched else ""
        raise ValueError(
            f"{file} has no row for {len(absent)} recordings such as {absent[0]}{hint}"
        )
    if unmatched:
        warnings.warn(
            f"{len(unmatched)} rows of {file} name no recording, such as {unmatched[0]}",
            stacklevel=1,
        )
    return found


def rows_in_order(
    file: Path, count: int, *, target: str | None = None, other: str | None = None
) -> list[LabelRow]:
    """As `label_rows`, for a table whose rows stand for `count` items in their order."""
    headings, rows = _table(file, target, named=False)
    if len(rows) != count:
        raise ValueError(
            f"{file} has {len(rows)} rows below its headings, but there are {count} tensors; give "
            "a row of headings, and one row for each tensor"
        )
    for column in _columns(headings, ("index", "row", *_NAMES)):
        numbers = [int(cells[column]) for _, cells in rows if cells[column].isdecimal()]
        ranks = sorted(numbers)
        if ranks != numbers and ranks in (list(range(count)), list(range(1, count + 1))):
            raise ValueError(
                f"{file} is read in the order of the tensors, but its column {headings[column]!r} "
                "numbers the rows in another; sort the table by that column, or remove the column"
            )
    labelled = _labeller(file, headings, target, other)
    return [labelled(line, cells) for line, cells in rows]


def span_columns(file: Path, headings: list[str]) -> tuple[str, str] | None:
    """The headings of the starts and the stops, if the table marks spans. Frames come first."""
    starts, stops = (
        sorted(
            (x for x in headings if len(x) < 30 and end.fullmatch(x)),
            key=lambda x: "time" in x or "sec" in x,
        )
        for end in (_START, _STOP)
    )
    if starts and stops:
        return starts[0], stops[0]
    if lone := {*starts, *stops} - {"from", "to", "offset"}:
        raise ValueError(
            f"{file} has the column {min(lone)!r}, but spans need both a start and a stop; add the "
            "other, or remove it"
        )
    return None


def marks_spans(file: Path) -> bool:
    """Whether a table of labels has columns of starts and stops."""
    return span_columns(file, _table(file, None)[0]) is not None


def listed_labels(
    file: Path, names: list[str], *, target: str | None = None
) -> dict[str, tuple[str, Any]]:
    """Each recording's one label and its subject, which is None without a column of subjects."""
    found: dict[str, tuple[str, Any]] = {}
    for name, (first, *others) in label_rows(file, names, target=target).items():
        found[name] = first.label, first.subject
        for row in (row for row in others if (row.label, row.subject) != found[name]):
            raise ValueError(
                f"{file}, line {row.line}: {name!r} is listed before, with other values"
            )
    alike: dict[str, str] = {}
    for label in sorted({label for label, _ in found.values()}):
        folded = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if (other := alike.setdefault(folded, label)) != label:
            warnings.warn(f"{file} makes two classes of {other!r} and {label!r}", stacklevel=1)
    if all(x is not None and is_number(x) and float(x).is_integer() for _, x in found.values()):
        return {name: (label, int(Decimal(x))) for name, (label, x) in found.items()}
    return found


def _composed(text: str) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", text)


def _spellings(name: str) -> set[str]:
    """Every ending of its path, with or without the extension.

    A clip's folder stands for it, and so does its own name in a file of several.
    """
    path = Path(name).absolute()
    member = _MEMBER.fullmatch(path.as_posix())
    file = Path(member[1]) if member else path
    forms = {path, file, file.with_suffix("") if file.is_file() else file.parent}
    forms |= {x.parent / _ADDED.sub("", x.name) for x in forms}
    forms |= {Path(member[2])} if member else set()
    return {PurePath(*x.parts[i:]).as_posix() for x in forms for i in range(len(x.parts))}


def _named(key: str, index: dict[str, list[str]]) -> tuple[int, list[str]]:
    """How much of a row's name has to go before it names recordings, and those recordings.

    Its extension goes first, and then its folders, as in videos/take3.mp4 for poses/take3.npy.
    """
    parts = PurePath(key.replace("\\", "/")).parts
    endings = [PurePath(*parts[i:]).as_posix() for i in range(len(parts))[:100]]
    forms = [form for ending in endings for form in (ending, _EXTENSION.sub("", ending))]
    for distance, form in enumerate(forms):
        # Without its folders, walk/1.mp4 is no nearer to run/1.npy than to sit/1.npy.
        if (matches := index.get(form, [])) and (distance < 2 or len(matches) == 1):
            return distance, matches
    return 0, []


def _columns(headings: list[str], words: tuple[str, ...]) -> list[int]:
    """The columns that are headed by one of the words, in the order of the words."""
    spelt = [" ".join(words_of(heading)) for heading in headings]
    known = (word + more for word in words for more in ("", " name", " id"))
    return [spelt.index(heading) for heading in known if heading in spelt]


def _labeller(
    file: Path,
    headings: list[str],
    target: str | None,
    other: str | None,
    *needed: int,
    ends: tuple[str, str] | None = None,
) -> Callable[[int, list[str]], LabelRow]:
    """Makes a row of a line's cells, of which none that is used or `needed` may be missing.

    The label is not used if both columns of a span's `ends` are empty.
    """
    if other is not None and other.lower() not in headings:
        raise ValueError(f"{file} has the columns {headings[:20]}, and none is {other!r}")
    others = [] if other is None else [headings.index(other.lower())]
    label = _label_column(file, ["" if i in others else x for i, x in enumerate(headings)], target)
    subject = [i for i in _columns(headings, _SUBJECTS) if i != label][:1]

    def labelled(line: int, cells: list[str]) -> LabelRow:
        idle = ends is not None and not any(cells[headings.index(x)] for x in ends)
        for column in (*needed, *([] if idle else [label]), *(others or subject)):
            if _NO_VALUE.fullmatch(cells[column]):
                raise ValueError(f"{file}, line {line}: the {headings[column]} is missing")
        who = cells[subject[0]] if subject else None
        return LabelRow(line, cells[label], who, dict(zip(headings, cells, strict=False)))

    return labelled


def _label_column(file: Path, headings: list[str], target: str | None) -> int:
    if target is not None:
        if target.lower() not in headings:
            raise ValueError(f"{file} has the columns {headings[:20]}, and none is {target!r}")
        return headings.index(target.lower())
    taken = _columns(headings, ("index", "row", *_NAMES, *_SUBJECTS))
    taken += [
        i for i, x in enumerate(headings) if _START.fullmatch(x[:30]) or _STOP.fullmatch(x[:30])
    ]
    left = [i for i, heading in enumerate(headings) if heading and i not in taken]
    if columns := _columns(headings, _LABELS) or left * (len(left) == 1):
        return columns[0]
    raise ValueError(f"{file} has the columns {headings[:20]}; head the one to predict 'label'")


def _table(
    file: Path, target: str | None, *, named: bool = True
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The lower-case headings, and the line and the cells of each row below them."""
    lines = list(map(_composed, table_lines(file)))
    start, separator, headings = (_headings if named else _any_headings)(file, lines, target)
    rows = []
    for number, cells, is_comment in rows_of(file, [""] * start + lines[start:], separator):
        if is_comment:
            continue
        if any(cells[len(headings) :]):
            raise ValueError(
                f"{file}, line {number}: expected {len(headings)} fields but found {len(cells)}; "
                f"quote any that holds {separator!r}"
            )
        rows.append((number, cells + [""] * (len(headings) - len(cells))))
    return headings, rows


def _headings(file: Path, lines: list[str], target: str | None) -> tuple[int, str, list[str]]:
    """The headings' line, separator and cells. A title may hold one of their words."""
    possible = []
    for number, text in enumerate(lines[:_MOST_HEADINGS], 1):
        for separator in ",;\t|":
            cells = [cell.lower() for cell in _cells(file, text, separator)]
            if sum(map(bool, cells)) > 1 and _columns(cells, _NAMES):
                if target.lower() in cells if target else _columns(cells, _LABELS):
                    return number, separator, cells
                possible.append((number, separator, cells))
    if possible and not target:
        return possible[0]
    raise ValueError(
        f"{file} needs a row of headings: name, {target or 'label'} and, if known, subject"
    )


def _any_headings(file: Path, lines: list[str], target: str | None) -> tuple[int, str, list[str]]:
    """As `_headings`, of a table that needs no names. A column of numbers needs no heading."""
    splits = [
        (
            number,
            *max(((x, _cells(file, text.lower(), x)) for x in ";\t|,"), key=lambda x: len(x[1])),
        )
        for number, text in enumerate(lines[:_MOST_HEADINGS], 1)
        if text.strip(" \t,;") and not text.lstrip().startswith("#")
    ]
    if not splits:
        raise ValueError(f"{file} is empty")
    if is_number(lines[splits[0][0] - 1].strip()):
        return 0, ";", [(target or "label").lower()]
    # A title may stand above the headings, but in a single column "Y" is as likely to be a label.
    for number, separator, cells in splits[:_MOST_TITLES]:
        wanted = target.lower() in cells if target else _columns(cells, _LABELS)
        if wanted and len(cells) > 1 and sum(map(bool, splits[0][2])) == 1:
            return number, separator, cells
    return splits[0]


def _cells(file: Path, text: str, separator: str) -> list[str]:
    """One line's cells, read as a comment's are, so that a stray quotation mark is harmless."""
    return next(rows_of(file, [f"# {text[:10_000]}"], separator)).cells
