"""The classes of users' own recordings: from their folders, or from a table."""

import re
import unicodedata
import warnings
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any

from tenskern.datasets._internal import is_number, rows_of, table_lines

_COLUMNS = (("name", "file"), ("label", "class"), ("subject",))
_MOST_HEADINGS = 1000
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_NO_VALUE = re.compile(r"|nan|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_MEMBER = re.compile(r"(?s)(.*?\.(?:npz|csv|tsv|txt|json|pkl)):(.*)", re.IGNORECASE)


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


def listed_labels(file: Path, names: list[str]) -> dict[str, tuple[str, Any]]:
    """Each recording's label and its subject, which is None if the table has no such column."""
    index: dict[str, list[str]] = {}
    for name in names:
        for key in _spellings(name):
            index.setdefault(_composed(key), []).append(name)
    found: dict[str, tuple[str, Any]] = {}
    unmatched = []
    for line, (key, label, *subject) in _rows(file):
        matches = index.get(PurePath(key.replace("\\", "/")).as_posix(), [])
        if len(matches) > 1:
            raise ValueError(
                f"{file}, line {line}: {key!r} could be {matches[0]} or {matches[1]}; give more of "
                "its name"
            )
        entry = (label, subject[0] if subject else None)
        if not matches:
            unmatched.append(f"{key!r} on line {line}")
        elif found.setdefault(matches[0], entry) != entry:
            raise ValueError(f"{file}, line {line}: {key!r} is listed before, with other values")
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
    forms |= {Path(member[2])} if member else set()
    return {PurePath(*x.parts[i:]).as_posix() for x in forms for i in range(len(x.parts))}


def _rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    """The line and the (name, label) or (name, label, subject) of each row below the headings."""
    lines = list(map(_composed, table_lines(file)))
    start, separator, headings, columns = _headings(file, lines)
    for number, cells, is_comment in rows_of(file, [""] * start + lines[start:], separator):
        if is_comment:
            continue
        if any(cells[len(headings) :]):
            raise ValueError(
                f"{file}, line {number}: expected {len(headings)} fields but found {len(cells)}; "
                f"quote any that holds {separator!r}"
            )
        for column in columns:
            if column >= len(cells) or _NO_VALUE.fullmatch(cells[column]):
                raise ValueError(f"{file}, line {number}: the {headings[column]} is missing")
        yield number, [cells[column] for column in columns]


def _headings(file: Path, lines: list[str]) -> tuple[int, str, list[str], list[int]]:
    for number, text in enumerate(lines[:_MOST_HEADINGS], 1):
        for separator in ",;\t|":
            cells = [cell.lower() for cell in _cells(file, text, separator)]
            places = [[cells.index(x) for x in words if x in cells] for words in _COLUMNS]
            if places[0] and places[1]:
                return number, separator, cells, [found[0] for found in places if found]
    raise ValueError(f"{file} needs a row of headings: name, label and, if known, subject")


def _cells(file: Path, text: str, separator: str) -> list[str]:
    """One line's cells, read as a comment's are, so that a stray quotation mark is harmless."""
    return next(rows_of(file, [f"# {text[:10_000]}"], separator)).cells
