"""Text files of numbers in rows, as people really save them."""

import codecs
from pathlib import Path
from typing import Any

import numpy as np

_SEPARATORS = (None, ",", ";")  # None is any white space


def read_text(path: Path) -> str:
    """The file's text, in UTF-8 or, where a byte-order mark says so, UTF-16."""
    data = path.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text (byte {error.start}); save it as such"
        ) from None


def read_table(path: Path, columns: int) -> tuple[Any, list[int]]:
    """The (rows, `columns`) finite numbers in a file, and each row's line number.

    Fields may be quoted, and parted by white space, commas or semicolons. Blank lines, lines
    that start with # and a header above the first row are passed over.
    """
    lines = enumerate(read_text(path).replace('"', "").splitlines(), 1)
    rows = [(n, text) for n, line in lines if (text := line.strip(" \t,;")) and text[0] != "#"]
    first = next((i for i, (_, text) in enumerate(rows) if not _is_header(text)), None)
    if first is None:
        raise ValueError(f"{path} holds no numbers")
    rows = rows[first:]
    separator = next((s for s in _SEPARATORS if _fault(rows[0][1], s, columns) is None), None)
    try:
        table = np.loadtxt([text for _, text in rows], delimiter=separator, comments=None, ndmin=2)
        if table.shape[1] == columns and np.isfinite(table).all():
            return table, [line for line, _ in rows]
    except ValueError:
        pass
    if _fault(rows[0][1], separator, columns):  # blame the separator that the row seems to use
        separator = min(_SEPARATORS, key=lambda s: abs(len(rows[0][1].split(s)) - columns))
    for line, text in rows:
        if fault := _fault(text, separator, columns):
            raise ValueError(f"{path}, line {line}: {fault}")
    raise ValueError(f"{path} is not a table of {columns} plain numbers a line")


def _is_header(text: str) -> bool:
    """Words lead a header. A row with one damaged field still ends in numbers."""
    fields = text.replace(",", " ").replace(";", " ").split()
    return not fields or (
        not _is_number(fields[0]) and sum(map(_is_number, fields)) * 2 < len(fields)
    )


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _fault(text: str, separator: str | None, columns: int) -> str | None:
    fields = text.split(separator)
    if len(fields) != columns:
        return f"expected {columns} numbers but found {len(fields)}; is the file cut short?"
    for field in fields:
        if not _is_number(field) or not np.isfinite(float(field)):
            hint = "; write decimals with a point" if "," in field else ""
            return f"{field.strip()!r} is not a finite number{hint}"
    return None
