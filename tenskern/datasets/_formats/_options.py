"""How files are to be read, and what is found worth a warning on the way."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from tenskern.skeleton import Layout

AXES = ("sequences", "bodies", "frames", "joints", "coordinates")
CONFIDENCE_WORDS = (  # the first that a joint has is used
    "confidence", "conf", "likelihood", "score", "visibility", "vis", "visible", "probability",
    "prob", "certainty", "c", "v", "p", "s", "presence",
)  # fmt: skip

# One message for each kind of doubt about a file, so that many files draw one warning.
Notes: TypeAlias = dict[str, str]


class AmbiguousAxesWarning(UserWarning):
    """An array's short axis could count bodies, and was taken for something else."""


class UnreadFilesWarning(UserWarning):
    """A folder has files that could hold poses, and that were not read."""


@dataclass(frozen=True)
class Options:
    """The checked options of `read_sequences`. `floor` is its `min_confidence`.

    `orders` keeps the joints of the tables read so far, so that all come in one order.
    """

    layout: Layout | None = None
    key: str | None = None
    axes: list[str] | None = None
    columns: list[str] | None = None
    floor: float = 0.0
    orders: dict[tuple[str, ...], Path] = field(default_factory=dict)


def checked_axes(axes: str | Sequence[str] | None) -> list[str] | None:
    """The `axes` option as a list of words."""
    if axes is None:
        return None
    words = _words(axes)
    if len(set(words)) < len(words) or not {*AXES[2:]} <= {*words} <= {*AXES}:
        raise ValueError(
            f"axes must name frames, joints and coordinates, and may name sequences and bodies, "
            f"each once; got {axes!r}"
        )
    return words


def checked_columns(columns: str | Sequence[str] | None) -> list[str] | None:
    """The `columns` option as a list of x, y, z, confidence and skip."""
    if columns is None:
        return None
    words = ["confidence" if word in CONFIDENCE_WORDS else word for word in _words(columns)]
    used = [word for word in words if word != "skip"]
    if len(set(used)) < len(used) or not {"x", "y"} <= {*used} <= {"x", "y", "z", "confidence"}:
        raise ValueError(
            "columns must name x and y, and may name z and confidence, each once, with skip for "
            f"any other, as in 'y,x,confidence'; got {columns!r}"
        )
    return words


def no_confidences(name: object, floor: float) -> str:
    """The warning that `min_confidence` was given for something that it cannot filter."""
    return (
        f"min_confidence={floor:g} (--min-confidence) has no effect on {name}, from which no "
        "confidences were read"
    )


def _words(given: str | Sequence[str]) -> list[str]:
    return re.findall(r"[^\s,()]+", given.lower()) if isinstance(given, str) else list(given)
