"""CSV tables in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def safe_cell(value: object) -> str:
    """`value` as text, after an apostrophe if a spreadsheet would run it as a formula.

    Numbers stay as they are, so that the label -1 is still -1.
    """
    text = str(value)
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky and not _NUMBER.fullmatch(text) else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """The rows as CSV of `safe_cell`s. A cell that holds any line break is quoted."""
    lines = []
    for row in rows:
        line = io.StringIO()
        # The writer quotes only the line breaks that are in its own terminator.
        csv.writer(line, lineterminator="\r\n").writerow(map(safe_cell, row))
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)
