"""The rows of a text table, wherever in the file it stands. `csv` reads their syntax."""

import csv
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tenskern._utils import needs_extra
from tenskern.datasets._formats._limits import (
    MAX_TEXT_BYTES,
    check_memory,
    check_size,
    naming_damage,
)
from tenskern.datasets._formats._text import read_text, unfenced

SEPARATORS = ";\t,| "
_SMALL = 10**5  # characters, which always fit in memory
_BLANK = ' \t,;|"\x1a\N{NO-BREAK SPACE}'
_MARKDOWN_RULE = re.compile(r"[ :|]*+-{3,}+[ :]*+\|[-:| ]*+")
_VICON_SECTION = re.compile(
    r'^"?(Trajectories|Devices|Joints|Model Outputs|Segments|Events)[",;\t ]*$', re.MULTILINE
)
_TRC_AXES = re.compile(r"^[\t ,;\"]*X1\b.*", re.MULTILINE | re.IGNORECASE)
_ONE_CELL = re.compile(r'"(?:[^"]++|"")*+"[,;\t ]*')
_LIKE_A_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*+(?<!,)([eE][-+]?\d+)?")


class Row(NamedTuple):
    """One record, with the line on which it starts."""

    line: int
    cells: list[str]
    is_comment: bool


def table_lines(file: Path, key: str | None = None) -> list[str]:
    """The file's lines, where those outside a Markdown fence or Vicon's trajectories are empty."""
    is_workbook = file.suffix.lower() in (".xlsx", ".xlsm")
    text = _workbook_text(file, key) if is_workbook else unfenced(file, read_text(file))
    if "PathFileType" in text[:100]:  # TRC numbers the axes that stand under the markers' names
        text = _TRC_AXES.sub(lambda row: re.sub(r"\d+", "", row[0]), text, count=1)
    if len(text) > _SMALL:
        cells = max(map(text.count, SEPARATORS))
        check_memory(file, 3 * len(text) + 100 * cells + 250 * text.count("\n"))
    if "Trajectories" in text:
        sections = list(_VICON_SECTION.finditer(text))
        ends = [section.start() for section in sections[1:]] + [len(text)] * bool(sections)
        spans = [(x.start(), e) for x, e in zip(sections, ends, strict=True) if x[1][0] == "T"]
        if len(spans) == 1:
            start, stop = spans[0]
            text = "\n" * text.count("\n", 0, start) + text[start:stop]
    return text.split("\n")


def _workbook_text(file: Path, key: str | None) -> str:
    """The values on the sheet that `key` names, or on the only one that has any, parted by tabs."""
    with needs_extra("formats", f"reading {file}"):
        from openpyxl import load_workbook
    with naming_damage(file), file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        size = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
        check_size(f"{file} unpacks to", size, MAX_TEXT_BYTES)
        sheets, size = dict[str, str](), 0
        book = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        for sheet in (x for x in book.worksheets if key == x.title or key not in book):
            sheet.reset_dimensions()  # a stated size can be wrong, and would cut the table
            lines = []
            for row in sheet.iter_rows(values_only=True):
                lines.append(
                    "\t".join(" ".join(str(x).split()) if x is not None else "" for x in row)
                )
                size += 8 + len(lines[-1])
                check_size(f"{file} unpacks to", size, MAX_TEXT_BYTES)
            width = max((line.count("\t") for line in lines), default=0)
            check_memory(file, 100 * width * len(lines))
            if "".join(lines).strip():
                sheets[sheet.title] = "".join(
                    x + "\t" * (width - x.count("\t")) + "\n" for x in lines
                )
    if len(sheets) > 1:
        raise ValueError(f"{file} has the sheets {[*sheets][:10]}; give one as the key (--key)")
    return "".join(sheets.values())


def unwrapped(lines: list[str]) -> list[str]:
    """The rows of a table that a spreadsheet held in one column, without the quotes it adds.

    It quotes all of them if they hold its separator, and else those that had quotes before.
    """
    if all(_ONE_CELL.fullmatch(x) for x in lines if x.strip(_BLANK)):
        return [_inner(x) if x.strip(_BLANK) else x for x in lines]
    if all(_ONE_CELL.fullmatch(x) for x in lines if '"' in x):
        return [_inner(x) if '""' in x else x for x in lines]
    return lines


def numeric_separator(lines: list[str]) -> str:
    """The separator that parts a sample of the lines into the most numbers."""
    filled = [text for text in lines if text.strip(_BLANK) and not _is_comment(text)]
    sample = [text[:500].strip() for text in filled[:: len(filled) // 8 + 1] + filled[-2:]]

    def score(separator: str) -> float:
        cells = [cell.strip() for text in sample for cell in _cells([text], separator)]
        numbers = sum(map(bool, map(_LIKE_A_NUMBER.fullmatch, cells)))
        return numbers + sum(separator in text for text in sample) * (separator != " ") / 2

    return max(SEPARATORS, key=score)


def rows_of(file: Path, lines: list[str], separator: str) -> Iterator[Row]:
    """The rows that are not blank, with their cells stripped. A quoted cell may span lines."""
    numbered = enumerate(lines, 1)

    def continued(line: int, text: str) -> Iterator[str]:
        yield text + "\n"
        for _, more in numbered:
            yield more + "\n"
        raise ValueError(f"{file}, line {line}: a quotation mark opens here and is never closed")

    for line, text in numbered:
        if not text.strip(_BLANK) or (separator == "|" and _MARKDOWN_RULE.fullmatch(text)):
            continue
        comment = _is_comment(text)
        text = text.lstrip("# \t") if comment else text.strip() if separator == " " else text
        quoted = '"' in text and not comment
        try:
            cells = _cells(continued(line, text) if quoted else [text], separator)
        except csv.Error as error:
            hint = "; is a quotation mark never closed?" if quoted else ""
            raise ValueError(f"{file}, line {line}: {error}{hint}") from None
        if quoted and any("\n" in x and x.count(separator) >= len(cells) - 1 > 1 for x in cells):
            raise ValueError(
                f"{file}, line {line}: a quotation mark opens here and takes in whole rows; "
                "remove it, or close it"
            )
        yield Row(line, list(map(str.strip, cells)), comment)


def _cells(lines: Iterable[str], separator: str) -> list[str]:
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])


def _inner(text: str) -> str:
    return text[1 : text.rindex('"')].replace('""', '"')


def _is_comment(text: str) -> bool:
    """Excel's #N/A and #DIV/0! are values."""
    return text.lstrip().startswith("#") and not re.match(r"\s*#(N/A|[A-Z/0]+[!?])", text)
