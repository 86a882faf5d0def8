"""From a file's bytes to its text, and to the content of JSON."""

import itertools
import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from tenskern.datasets._formats._limits import (
    MAX_NESTING,
    MAX_TEXT_BYTES,
    check_file,
    check_memory,
    check_nesting,
)

_FENCE = re.compile(r"^[ \t]*(?:```|~~~).*$", re.MULTILINE)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NO_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def read_text(file: Path) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, with a line feed for each line end."""
    from charset_normalizer import from_bytes

    check_file(file, MAX_TEXT_BYTES, copies=5)
    # A table is not prose, so judging its language would misread short UTF-8 files. With these
    # settings the first encoding that fits the bytes wins.
    match = from_bytes(
        file.read_bytes(),
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise ValueError(f"{file} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    text = str(match).replace("\r\n", "\n").replace("\r", "\n")
    if (place := text.find("\0")) >= 0:
        line = text.count("\n", 0, place) + 1
        raise ValueError(
            f"{file}, line {line}: a zero byte, so this is a damaged file, a workbook or UTF-16 "
            "without its byte-order mark; save it as UTF-8 text"
        )
    return text


def first_bytes(file: Path) -> bytes:
    """Enough of a file to tell its format by, without a byte-order mark or UTF-16's zero bytes."""
    with file.open("rb") as stream:
        return stream.read(4096).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")


def unfenced(file: Path, text: str) -> str:
    """What stands within a Markdown fence, on the same lines, or else all of the text."""
    marked = "`" in text or "~" in text
    if not (fences := list(itertools.islice(_FENCE.finditer(text), 3)) if marked else []):
        return text
    if len(fences) != 2:
        line = text.count("\n", 0, fences[-1].start()) + 1
        raise ValueError(
            f"{file}, line {line}: this Markdown fence is unclosed, or opens a second block; keep "
            "one block in a file"
        )
    return "\n" * text.count("\n", 0, fences[0].end()) + text[fences[0].end() : fences[1].start()]


def parse_json(file: Path) -> Any:
    """The file's content, or an error with the line and the cause."""
    text = unfenced(file, read_text(file))
    containers = text.count("[") + text.count("{")
    check_memory(file, 3 * len(text) + 48 * text.count(",") + 100 * containers)
    if containers > MAX_NESTING:
        check_nesting(file, _depth(text))
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        ended = error.pos >= len(text.rstrip()) or not text.rstrip().endswith(("}", "]"))
        cause = "; is the file cut short?" if ended else ""
        if text[error.pos :].startswith(("#", "/")):
            cause = "; remove the comment"
        elif text[: error.pos + 1].rstrip("]}").rstrip().endswith(",") and not ended:
            cause = "; is there a comma too many?"
        raise ValueError(
            f"{file}, line {error.lineno}, column {error.colno}: not JSON ({error.msg}){cause}"
        ) from None
    except ValueError as error:  # an integer of thousands of digits
        raise ValueError(f"{file} holds a number that cannot be read: {error}") from None


def is_number(field: str) -> bool:
    """Whether it is a float as Python reads them, NaN and infinity included, but not 1_0."""
    try:
        float(field)
    except ValueError:
        return False
    return "_" not in field


def natural_key(name: str) -> tuple[list[Any], str]:
    """Sorts frame2 before frame10."""
    pieces = re.split(r"([0-9]{1,100})", name.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name


def _depth(text: str) -> int:
    brackets = _STRING.sub(b"", text.encode(errors="replace")).translate(None, _NO_BRACKETS)
    codes = np.frombuffer(brackets, np.uint8)
    steps = np.where((codes == ord("[")) | (codes == ord("{")), np.int8(1), np.int8(-1))
    return int(steps.cumsum(dtype=np.int32).max(initial=0))
