"""The benchmarks' text files, whose rows hold a known count of plain numbers."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from tenskern.datasets._formats._rows import table_lines
from tenskern.datasets._formats._text import is_number

_SEPARATORS = (None, ",", ";")  # None is any white space


def read_numbers(path: Path, columns: int) -> tuple[Any, list[int]]:
    """The (rows, `columns`) finite numbers in a file, and each row's line number.

    Fields may be quoted, and parted by white space, commas, semicolons or bars. Blank lines, lines
    that start with # and a header above the first row are passed over.
    """
    rows = read_rows(path)
    separator = separator_of(rows[0][1], columns)
    try:
        table = np.loadtxt([text for _, text in rows], delimiter=separator, comments=None, ndmin=2)
        if table.shape[1] == columns and np.isfinite(table).all():
            return table, [line for line, _ in rows]
    except ValueError:
        pass
    for line, text in rows:
        if fault := _fault(text, separator, columns):
            raise ValueError(f"{path}, line {line}: {fault}")
    raise ValueError(f"{path} is not a table of {columns} plain numbers a line")


def read_rows(path: Path) -> list[tuple[int, str]]:
    """The number and text of each line of data, from the first that is not a header."""
    lines = enumerate((x.replace('"', "").replace("|", " ") for x in table_lines(path)), 1)
    rows = [(n, text) for n, line in lines if (text := line.strip(" \t,;")) and text[0] != "#"]
    first = next((i for i, (_, text) in enumerate(rows) if not _is_header(text)), None)
    if first is None:
        raise ValueError(f"{path} holds no numbers")
    return rows[first:]


def separator_of(row: str, columns: int) -> str | None:
    """The separator that parts a row into `columns` numbers, or else comes nearest to it."""
    return min(
        _SEPARATORS,
        key=lambda s: (_fault(row, s, columns) is not None, abs(len(row.split(s)) - columns)),
    )


def miscount(found: int, columns: int) -> str:
    """The complaint about a row of the wrong width."""
    cause = "is the file cut short?" if found < columns else "remove any added columns"
    return f"expected {columns} numbers but found {found}; {cause}"


def _is_header(text: str) -> bool:
    """Words lead a header. A row with one damaged field still ends in numbers."""
    fields = text.replace(",", " ").replace(";", " ").split()
    if not fields or counts_columns(fields):
        return True
    return not is_number(fields[0]) and sum(map(is_number, fields)) * 2 < len(fields)


def counts_columns(fields: list[str], start: int = 0) -> bool:
    """Whether they are the 0, 1, 2, ... that pandas writes above unnamed columns."""
    return len(fields) > 3 and all(field == str(i) for i, field in enumerate(fields, start))


def _fault(text: str, separator: str | None, columns: int) -> str | None:
    fields = text.split(separator)
    if len(fields) != columns:
        return miscount(len(fields), columns)
    for field in fields:
        if not is_number(field) or not np.isfinite(float(field)):
            hint = "; write decimals with a point" if re.search(r"\d,\d", field) else ""
            return f"{field.strip()!r} is not a finite number{hint}"
    return None
