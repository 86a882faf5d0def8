"""The cells of a CSV file, as spreadsheets and data frames write them."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tenskern.datasets._table import counts_columns, is_number, read_text

_MISSING = frozenset({"", "na", "n/a", "#n/a", "null", "none"})
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class Sheet:
    """A table's `headings`, which are the rows of words above it, and its rows of `width` cells.

    Blank lines, comments and empty columns without a name on the right are passed over.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        lines = [
            (number, text)
            for number, text in enumerate(read_text(file).splitlines(), 1)
            if text.strip(' \t,;|"')
        ]
        tail = [(number, text) for number, text in lines if not _is_comment(text)][-2:]
        marks = "".join(text for _, text in tail)
        self._separator = next((mark for mark in ";\t,|" if mark in marks), " ")
        last = self._cells(*tail[-1]) if tail else []
        found: list[tuple[bool, list[str]]] = []
        self.lines: list[int] = []
        self._rows: list[list[str]] = []
        for number, text in lines:
            comment = _is_comment(text)
            cells = self._cells(number, text.lstrip("# ") if comment else text)
            if not self._rows and (comment or _is_heading(cells, last, found)):
                found.append((comment, cells))
            elif not comment:
                self.lines.append(number)
                self._rows.append(cells)
        if not self._rows:
            raise ValueError(f"{file} holds no rows of numbers")

        widest = max(map(_filled, self._rows))
        above = [row for comment, row in found if not comment or len(row) == len(self._rows[0])]
        named = [row for row in above if 2 * sum(map(bool, row)) > widest]
        self.width = max([widest, *map(_filled, named)])
        expected = _filled(named[-1]) if named else _filled(self._rows[0])
        for number, row in zip(self.lines, self._rows, strict=True):
            if len(row) < self.width:
                self._refuse_width(number, row, expected)
        self.headings = [(row + [""] * self.width)[: self.width] for row in above if named]
        if named and max(map(_filled, named)) < self.width:
            self._refuse_width(self.lines[0], self._rows[0], expected)

    def texts(self, column: int) -> list[str]:
        """One column's cells."""
        return [row[column] for row in self._rows]

    def whole_numbers(self, column: int) -> list[int]:
        """One column, which must be full of whole numbers."""
        values = self.numbers([column])[:, 0]
        for row in np.flatnonzero(values != np.round(values))[:1]:
            raise self._fault(row, column, "is not a whole number")
        return [int(value) for value in values]

    def numbers(self, columns: Iterable[int]) -> Any:
        """(rows, columns) of finite numbers, with NaN for cells that say they have none."""
        columns = list(columns)
        cells = [row[column] for row in self._rows for column in columns]
        try:
            values = np.array(cells, dtype=float)
        except ValueError:
            commas = self._decimal_commas(cells)
            values = np.array([_value(x.replace(",", ".") if commas else x) for x in cells])
        values = values.reshape(len(self._rows), len(columns))
        for row, place in np.argwhere(np.isinf(values))[:1]:
            hint = "; write decimals with a point, and no thousands marks"
            hint = hint if "," in self._rows[row][columns[place]] else "; leave it empty if missing"
            raise self._fault(row, columns[place], f"is not a finite number{hint}")
        return values

    def _decimal_commas(self, cells: list[str]) -> bool:
        """Whether commas can only be decimal marks: 1,234 alone could be either kind."""
        return not any("." in cell for cell in cells) and any(
            "," in cell and not _THOUSANDS.fullmatch(cell) for cell in cells
        )

    def _cells(self, number: int, text: str) -> list[str]:
        text = text.strip() if self._separator == " " else text
        try:
            cells = next(csv.reader([text], delimiter=self._separator, skipinitialspace=True))
        except csv.Error as error:
            raise ValueError(f"{self.file}, line {number}: {error}") from None
        return [cell.strip() for cell in cells]

    def _fault(self, row: int, column: int, complaint: str) -> ValueError:
        where = f"{self.file}, line {self.lines[row]}, column {column + 1}"
        return ValueError(f"{where}: {self._rows[row][column]!r} {complaint}")

    def _refuse_width(self, number: int, row: list[str], expected: int) -> None:
        """Blame a row that is wider than `expected`, if there is one, and else this one."""
        for line, cells in zip(self.lines, self._rows, strict=True):
            if len(row) >= expected < _filled(cells):
                raise ValueError(
                    f"{self.file}, line {line}: expected {expected} fields but found "
                    f"{_filled(cells)}; is a column unnamed, or a separator inside a number?"
                )
        raise ValueError(
            f"{self.file}, line {number}: expected {self.width} fields but found {len(row)}; is "
            "the file cut short?"
        )


def _is_comment(text: str) -> bool:
    return text.lstrip().startswith("#") and not re.match(r"\s*#(N/A|[A-Z/0]+[!?])", text)


def _filled(cells: list[str]) -> int:
    """How many cells there are, up to the last that is not empty."""
    return next((len(cells) - i for i, cell in enumerate(reversed(cells)) if cell), 0)


def _is_heading(cells: list[str], last: list[str], above: list[tuple[bool, list[str]]]) -> bool:
    """Mostly words, or pandas's 0, 1, 2, ... over a table whose `last` row does not count too.

    A row of the table's width with a number in it is data, however many words it has, unless it
    is a short note such as "fps, 30" that comes before the columns' names.
    """
    given = [cell for cell in cells if cell.lower() not in _MISSING]
    if counts_columns(given):
        return not (cells[0] and last[0].isdecimal() and counts_columns(last, int(last[0])))
    words = sum(not is_number(re.sub(r"[\s.,\N{MINUS SIGN}]", "", cell)) for cell in given)
    wide = any(len(row) == len(last) < 2 * _filled(row) for _, row in [*above, (False, cells)])
    if wide and len(cells) == len(last) and words < len(given):
        return False
    return words > 0 and 2 * words >= len(given)


def _value(cell: str) -> float:
    """Infinity stands for anything unreadable."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    return np.nan if cell.lower() in _MISSING else float(cell) if is_number(cell) else np.inf
