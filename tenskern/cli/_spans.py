"""Tables that mark spans of recordings, in the files' own frame numbers or in seconds."""

import re
import warnings
from bisect import bisect
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from tenskern._arrays import HostArray
from tenskern._utils import check_positive
from tenskern.cli._train_labels import LabelRow, label_rows, span_columns
from tenskern.datasets import Recordings, Timeline
from tenskern.learn._internal import Span, checked_spans, count_hits, frame_labels

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_CLOCK = re.compile(r"(\d+:){1,2}\d+\.?\d*")
_LEAST_FPS = 10  # seconds that are taken for frames fall within such a part of each take


def _unit(heading: str) -> str | None:
    """What a heading says that its column counts."""
    if re.search(r"(?<![a-z])(ms|milliseconds)\b", heading):
        return "milliseconds"
    if re.search("frame|index", heading):
        return "frames"
    return "seconds" if re.search(r"time|sec|(?<![a-z])s\b", heading) else None


def read_spans(
    file: Path, takes: Recordings, fps: float | None
) -> tuple[list[list[Span]], list[str] | None]:
    """Each take's checked spans, as indices of its frames, and each one's subject if it is given.

    Under plain headings the numbers are frames, unless some have a fraction or are clock times.
    A row without a start and a stop lists a take in which nothing happens.
    """
    rows = label_rows(file, takes.names, spans=True)
    every = [row for own in rows.values() for row in own]
    if (columns := span_columns(file, list(every[0].cells))) is None:
        raise ValueError(f"{file} marks no spans; it needs the columns name, start, stop and label")
    if not (every := [row for row in every if any(row.cells[x] for x in columns)]):
        raise ValueError(f"{file} marks no spans; fill its columns {columns[0]} and {columns[1]}")
    cells = [(row.cells[x], _number(file, row, x)) for row in every for x in columns]
    timed = any(":" in text or not value.is_integer() for text, value in cells)
    units = {_unit(x) for x in columns} - {None} or {"seconds" if timed else "frames"}
    if len(units) > 1:
        raise ValueError(f"{file} has the columns {columns}; give both in frames or in seconds")
    unit, spans, subjects = str(units.pop()), [], []
    for name, timeline in zip(takes.names, takes.timelines, strict=True):
        marks, named = _marks(name, timeline, unit, fps), []
        for row in rows[name]:
            where = f"{file}, line {row.line}"
            if row.subject != rows[name][0].subject:
                raise ValueError(f"{where}: {name!r} is listed before, with another subject")
            if not any(row.cells[x] for x in columns):
                continue
            start, stop = (_number(file, row, x) for x in columns)
            if unit == "frames" and "last" in columns[1]:
                stop += 1
            named.append((where, (*_indices(where, start, stop, marks, unit), row.label)))
        spans.append(checked_spans(named, len(timeline.frames)))
        subjects.append(rows[name][0].subject)
    pairs = zip(spans, takes.timelines, strict=True)
    early = all(_LEAST_FPS * x.stop <= len(line.frames) for own, line in pairs for x in own)
    if early and unit == "frames" and not any(map(_unit, columns)):
        warnings.warn(
            f"the spans of {file} are read as frames, and all end in the first tenth of their "
            "takes; if they are seconds, head the columns start_seconds and stop_seconds",
            stacklevel=1,
        )
    return spans, [x for x in subjects if x is not None] or None


def _number(file: Path, row: LabelRow, column: str) -> float:
    """A cell's number, which may have a decimal comma or be a time such as 1:02.5."""
    text = row.cells[column].replace(",", ".")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", row.cells[column]) and _unit(column) != "seconds":
        raise ValueError(
            f"{file}, line {row.line}: the comma in {row.cells[column]!r} could mark thousands or "
            "decimals; leave it out, or head the columns start_seconds and stop_seconds"
        )
    if _CLOCK.fullmatch(text):
        return float(sum(float(x) * 60**i for i, x in enumerate(reversed(text.split(":")))))
    if not _NUMBER.fullmatch(text):
        raise ValueError(
            f"{file}, line {row.line}: the {column} must be a number, got {row.cells[column]!r}"
        )
    return float(text)


def _marks(name: str, timeline: Timeline, unit: str, fps: float | None) -> list[float]:
    """Where each frame begins in that unit, and then where the last one ends."""
    timed, count = unit != "frames", len(timeline.frames)
    own = timed and timeline.seconds is not None
    end = timeline.span(0, count, in_seconds=own)[1]
    marks = np.r_[timeline.seconds if own else timeline.frames, end].astype(float)
    if timed and not own:
        if fps is None:
            raise ValueError(f"the spans are in {unit}, but {name} has no frame rate; give --fps")
        marks /= check_positive("--fps", fps)
    return list(marks * (1000 if unit == "milliseconds" else 1))


def _indices(where: str, start: float, stop: float, marks: list[float], unit: str) -> list[int]:
    """The frames that begin nearest to the two ends. A span holds at least one frame."""
    runs = f"{where} runs from {start:.10g} to {stop:.10g}"
    if stop <= start:
        raise ValueError(f"{runs}; its stop must come after its start")
    slack = 0 if unit == "frames" else marks[-1] - marks[-2]
    if start < marks[0] - slack or start >= marks[-1] or stop > marks[-1] + slack:
        raise ValueError(
            f"{runs}, outside its take, whose {unit} run from {marks[0]:.10g} to {marks[-1]:.10g}"
        )
    ends = [bisect(marks, x, 1, len(marks) - 1) for x in (start, stop)]
    first, last = (
        i - (x - marks[i - 1] < marks[i] - x) for i, x in zip(ends, (start, stop), strict=True)
    )
    first = min(first, len(marks) - 2)
    return [first, max(last, first + 1)]


def runs_of(labels: HostArray) -> list[Span]:
    """The runs of frames with one label other than None."""
    ends = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist(), len(labels)]
    return [Span(a, b, labels[a]) for a, b in pairwise(ends) if labels[a] is not None]


@dataclass
class Scores:
    """How well the frames and segments that were found in some takes match the true spans."""

    background: bool  # whether the frames outside the true spans are scored
    frames: Counter[tuple[object, object]] = field(default_factory=Counter)  # by true and found
    hits: int = 0
    n_found: int = 0
    n_true: int = 0

    def add(
        self, found: list[Span], truth: list[Span], n_frames: int, names: Mapping[object, str]
    ) -> None:
        """Count one more take. The truth may give a class's label, or its name among `names`."""
        spelt = {str(label): name for label, name in names.items()}
        spelt |= {name: name for name in names.values()}
        found = [x._replace(label=names[x.label]) for x in found]
        truth = [x._replace(label=spelt.get(str(x.label), x.label)) for x in truth]
        true_labels = frame_labels(truth, n_frames)
        pairs = zip(true_labels, frame_labels(found, n_frames), strict=True)
        self.frames.update(x for x in pairs if self.background or x[0] is not None)
        marked = np.not_equal(true_labels, np.array(None))
        scored = [x for x in found if self.background or marked[x.start : x.stop].any()]
        self.hits += count_hits(scored, truth)
        self.n_found += len(scored)
        self.n_true += len(truth)

    def lines(self) -> list[str]:
        """The frames' accuracy, each class's F1 over frames, and the segments' F1."""
        right = sum(count for (true, found), count in self.frames.items() if true == found)
        total = self.frames.total()
        lines = [f"frame accuracy: {right / total:.2%} ({right} of {total})"]
        if self.background:
            marked = [(a == b, n) for (a, b), n in self.frames.items() if a is not None]
            share = sum(same * n for same, n in marked) / sum(n for _, n in marked)
            lines[0] += f", and {share:.2%} within the spans"
        for label in sorted({x for pair in self.frames for x in pair} - {None}, key=str):
            both = sum(count * pair.count(label) for pair, count in self.frames.items())
            lines.append(f"  F1 of {label}: {2 * self.frames[label, label] / both:.3f}")
        f1 = 2 * self.hits / (self.n_found + self.n_true)
        return [
            *lines,
            f"segment F1: {f1:.3f} ({self.hits} of {self.n_true} found, "
            f"{self.n_found - self.hits} false alarms)",
        ]
