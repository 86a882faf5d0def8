"""A table's headings and cells, as spreadsheets and data frames write them."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tenskern.datasets._formats._header import names_axes
from tenskern.datasets._formats._limits import check_memory
from tenskern.datasets._formats._numbers import counts_columns
from tenskern.datasets._formats._rows import Row, numeric_separator, rows_of, table_lines, unwrapped
from tenskern.datasets._formats._text import is_number

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "null", "none", "nan"})
_MOST_HEADINGS = 500
_CACHED_CELLS = 2**13  # walking down whole columns would miss the processor's cache at every cell
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_GROUPED_WHOLE = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median|min|max|std|sd):?", re.IGNORECASE)
# Above a table, a frame rate follows its name, or stands below TRC's row of names.
_RATE = re.compile(
    r"(?:^trajectories|^datarate.*\n|\bfps|frame ?rate)\W*?(\d{1,6}(?:[.,]\d+)?)", re.I | re.M
)
# Grouped digits that leave no doubt: 1,234.5 and 1.234,5, or with spaces or apostrophes.
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?:([,.])\d{3}(?:\1\d{3})*(?!\1)[,.]\d+"
    r"|([' ])\d{3}(?:\2\d{3})*(?:[,.]\d+)?)"
)


class Sheet:
    """A table's `headings`, which are the rows of words above it, and its rows of `width` cells.

    `lines` holds each row's line in the file, and `fps` any frame rate that a title gives. Blank
    lines, comments, a note or totals below the table, and empty columns without a name on the
    right are passed over.
    """

    def __init__(self, file: Path, key: str | None = None) -> None:
        self.file, lines = file, unwrapped(table_lines(file, key))
        lines = [x if x.isascii() else unicodedata.normalize("NFKC", x) for x in lines]
        self._ends_whole = not lines[-1].strip()
        rows = rows_of(file, lines, numeric_separator(lines))
        top = list(itertools.islice(rows, _MOST_HEADINGS))
        top += itertools.islice((row for row in rows if not row.is_comment), 2)
        start = _first_data(top)
        if start is None:
            raise ValueError(f"{file} holds no rows of numbers")
        first = top[start].cells
        widest = max(_filled(row.cells) for row in top[start:] if not row.is_comment)
        above = [
            row.cells
            for row in top[:start]
            if not row.is_comment or len(row.cells) == len(first) or names_axes(row.cells)
        ]
        named = [row for row in above if names_axes(row)]
        named = named or [row for row in above if 2 * sum(map(bool, row)) > widest]
        titles = "\n".join(" ".join(x.cells)[:500] for x in top[:start] if not names_axes(x.cells))
        rates = [float(x.replace(",", ".")) for x in _RATE.findall(titles)]
        self.fps = rates[-1] or None if rates else None
        self._stride = _filled(named[-1]) if named else len(first)
        if named:  # a name may stand in the row above, over an empty cell
            self._stride = max(self._stride, min(widest, max(map(_filled, above))))
        check_memory(file, 40 * self._stride * (len(lines) - lines.count("")))
        widest = self._store(itertools.chain(top[start:], rows), is_number(first[0]))
        self.width = self._stride if named else widest
        self.headings = [(row + [""] * self.width)[: self.width] for row in above if named]

    def __len__(self) -> int:
        return len(self.lines)

    def check_widths(self, lead: int) -> None:
        """Refuse short rows, but for those that stop after the `lead` cells before the joints."""
        for row, count in self._short:
            last = row == len(self) - 1
            nobody = count <= lead and is_number(self.cell(row, count - 1))
            if count < self.width and not (nobody and (self._ends_whole or not last)):
                cause = "is the file cut short?" if last else "is a cell lost, or a line broken?"
                raise ValueError(
                    f"{self.file}, line {self.lines[row]}: expected {self.width} fields but found "
                    f"{count}; {cause}"
                )

    def texts(self, column: int) -> list[str]:
        """One column's cells."""
        return self._cells[column :: self._stride]

    def values(self, column: int) -> Any:
        """One column's numbers, with NaN for cells that have none and infinity for other text."""
        return self.parsed([column])[:, 0]

    def is_numeric(self, column: int) -> bool:
        """Whether a column holds nothing but numbers and gaps."""
        return not np.isinf(self.values(column)).any()

    def parsed(self, columns: Sequence[int]) -> Any:
        """The `values` of several columns, which must agree on their decimal mark."""
        values, stride, odd = np.empty((len(self), len(columns))), self._stride, set()
        step = max(_CACHED_CELLS // stride, 64)
        for start in range(0, len(self), step):
            block = self._cells[start * stride : (start + step) * stride]
            for place, column in enumerate(columns):
                if place not in odd and (floats := _floats(block[column::stride])) is not None:
                    values[start : start + step, place] = floats
                else:
                    odd.add(place)
        commas = any("," in "".join(self.texts(columns[place])) for place in odd)
        commas = commas and not any(_has_points(self.texts(column)) for column in columns)
        commas = commas and self._shows_decimal_commas
        for place in odd:
            cells = self.texts(columns[place])
            floats = _floats([cell.replace(",", ".") for cell in cells]) if commas else None
            values[:, place] = [cell_value(x, commas) for x in cells] if floats is None else floats
        return values

    def numbers(self, columns: Sequence[int]) -> Any:
        """(rows, columns) of finite numbers, with NaN for cells that say they have none."""
        values = self.parsed(columns)
        for row, place in np.argwhere(np.isinf(values))[:1]:
            hint = "write decimals with a point, and no thousands marks"
            hint = hint if "," in self.cell(row, columns[place]) else "leave it empty if missing"
            raise self.fault(row, columns[place], f"is not a finite number; {hint}")
        return values

    def whole_numbers(self, column: int) -> Any:
        """One column, which must be full of whole numbers."""
        values, cells = self.values(column), self.texts(column)
        if not "".join(cells).isdecimal() and any(x.isdecimal() and len(x) == 3 for x in cells):
            for row in (i for i, x in enumerate(cells) if _GROUPED_WHOLE.fullmatch(x)):
                values[row] = float(re.sub("[.,]", "", cells[row]))  # 1.000 follows 999
        for row in np.flatnonzero((values != np.round(values)) | (np.abs(values) > 2**53))[:1]:
            raise self.fault(row, column, "is not a whole number")
        return values.astype(np.int64)

    def fault(self, row: int, column: int, complaint: str) -> ValueError:
        """The error about one cell."""
        where = f"{self.file}, line {self.lines[row]}, column {column + 1}"
        return ValueError(f"{where}: {self.cell(row, column)[:60]!r} {complaint}")

    def cell(self, row: int, column: int) -> str:
        """One cell's text."""
        return self._cells[row * self._stride + column]

    def _store(self, rows: Iterable[Row], starts_with_numbers: bool) -> int:
        """Keep the cells in one flat list, and return how many columns are in use."""
        self.lines: list[int] = []
        self._cells: list[str] = []
        self._short: list[tuple[int, int]] = []
        stride, widest, end = self._stride, 0, 0
        for line, cells, is_comment in rows:
            if is_comment:
                continue
            if (filled := _filled(cells)) > stride:
                raise ValueError(
                    f"{self.file}, line {line}: expected {stride} fields but found {filled}; is a "
                    "column unnamed, or a separator inside a number?"
                )
            if len(cells) < stride:
                self._short.append((len(self), len(cells)))
            self._cells += cells if len(cells) == stride else (cells + [""] * stride)[:stride]
            self.lines.append(line)
            widest = max(widest, filled)
            if not (filled == 1 and starts_with_numbers and _is_word(cells[0])):
                end = len(self)
        while end > 1 and self._is_summary(end - 1):
            end -= 1
        del self.lines[end:], self._cells[end * stride :]
        self._short = [(row, count) for row, count in self._short if row < end]
        return widest

    def _is_summary(self, row: int) -> bool:
        """Whether the row is called "Total" or the like, as the row above it is not."""
        pairs = ((self.cell(row, i), self.cell(row - 1, i)) for i in range(min(self._stride, 4)))
        return any(_SUMMARY.fullmatch(cell) and cell != above for cell, above in pairs)

    @cached_property
    def _shows_decimal_commas(self) -> bool:
        """Whether some comma can only be a decimal mark: 1,234 could be either kind."""
        commas = (cell for cell in self._cells if "," in cell and not _THOUSANDS.fullmatch(cell))
        return any(is_number(cell.replace(",", ".")) for cell in commas)


def _first_data(top: list[Row]) -> int | None:
    """The index of the first row of data. All that stands above names such as hip_x is a title."""
    plain = [(i, row.cells) for i, row in enumerate(top) if not row.is_comment]
    if not plain:
        return None
    last, may_start = plain[-1][1], True
    for i, row in enumerate(top):
        words = sum(map(_is_word, row.cells))
        if words > 1 and names_axes(row.cells) and 2 * _filled(row.cells) > _filled(last):
            return next((k for k, cells in plain if k > i and not _is_words(cells)), None)
        full = not row.is_comment and 2 * sum(map(_is_figure, row.cells)) > len(last) > 3
        if (is_data := full and not _counts(row.cells, last)) and may_start:
            break  # names further down have been sorted into the data
        may_start = is_data or (may_start and row.is_comment)
    wide = False
    for i, row in enumerate(top):
        wide = wide or len(row.cells) == len(last) < 2 * _filled(row.cells)
        if not (row.is_comment or _is_heading(row.cells, last, wide)):
            return i
    return None


def _is_heading(cells: list[str], last: list[str], wide: bool) -> bool:
    """Whether a row is mostly words, in a table that does not name its coordinates.

    A row of the table's width with a number in it is data, however many words it has, unless it
    is a short note such as "fps, 30" that comes before any `wide` row.
    """
    given = [cell for cell in cells if cell.lower() not in MISSING - {"nan"}]
    if counts_columns(given):
        return _counts(cells, last)
    words = sum(not _is_figure(cell) for cell in given)
    if wide and len(cells) == len(last) and words < len(given):
        return False
    return words > 0 and 2 * words >= len(given)


def _counts(cells: list[str], last: list[str]) -> bool:
    """Whether it is pandas's 0, 1, 2, ... over a table whose `last` row does not count too."""
    first = last[0]
    also = cells[0] and first.isdecimal() and len(first) < 16 and counts_columns(last, int(first))
    return counts_columns([cell for cell in cells if cell]) and not also


def _is_words(cells: list[str]) -> bool:
    """Whether it is a further row of headings, such as the units."""
    words = sum(cell == "-" or _is_word(cell) for cell in cells)
    return not any(map(_is_figure, cells)) and 2 * words >= _filled(cells)


def _is_word(cell: str) -> bool:
    plain = cell.lower() in MISSING or cell.startswith("#") or is_number(cell)
    return not plain and any(map(str.isalpha, cell)) and not _is_figure(cell)


def _is_figure(cell: str) -> bool:
    return is_number(re.sub(r"[\s.,'\N{MINUS SIGN}]", "", cell))


def _has_points(cells: list[str]) -> bool:
    return "." in "".join(cells) and any("." in cell and is_number(cell) for cell in cells)


def _filled(cells: list[str]) -> int:
    """How many cells there are, up to the last that is not empty."""
    count = len(cells)
    while count and not cells[count - 1]:
        count -= 1
    return count


def _floats(cells: list[str]) -> Any:
    """The cells as numbers if all are plain ones or empty, and else None."""
    try:
        return None if "_" in "".join(cells) else np.array([x or "nan" for x in cells], float)
    except ValueError:
        return None


def cell_value(cell: str, decimal_commas: bool = False) -> float:
    """A cell's number. Infinity stands for anything unreadable."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if grouped := _GROUPED.fullmatch(cell):
        cell = cell.replace(grouped[1] or grouped[2], "").replace(",", ".")
    elif decimal_commas:
        cell = cell.replace(",", ".")
    return np.nan if cell.lower() in MISSING else float(cell) if is_number(cell) else np.inf
