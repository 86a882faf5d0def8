"""Marked spans of takes: their checks, the frames that they label, and scores against them."""

from collections.abc import Hashable, Iterable, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from tenskern._arrays import HostArray


class Span(NamedTuple):
    """The frames from `start` up to, but not including, `stop`, which show one action."""

    start: int
    stop: int
    label: Hashable


def spans_of_takes(spans: Sequence[Iterable[object]], shown: list[HostArray]) -> list[list[Span]]:
    """The checked spans of takes, without those in which none of the frames is `shown`."""
    if len(spans := list(spans)) != len(shown):
        raise ValueError(
            f"spans has {len(spans)} lists, but there are {len(shown)} takes; give a list of "
            "(start, stop, label) for each take"
        )
    for i, own in enumerate(spans):
        if not np.iterable(own):
            raise ValueError(
                f"spans[{i}] must be a list of (start, stop, label), which is empty if nothing "
                f"happens in that take; got {own!r}"
            )
    checked = (
        checked_spans(((f"spans[{i}][{j}]", row) for j, row in enumerate(own)), len(shown[i]))
        for i, own in enumerate(spans)
    )
    pairs = zip(checked, shown, strict=True)
    return [[x for x in own if seen[x.start : x.stop].any()] for own, seen in pairs]


def checked_spans(rows: Iterable[tuple[str, object]], n_frames: int) -> list[Span]:
    """One take's spans in order of time, from rows that come with the name that errors give them.

    Spans of one label that overlap become one.
    """
    named = sorted(((_span(*row, n_frames), row[0]) for row in rows), key=lambda x: x[0][:2])
    spans: list[Span] = []
    last = ""  # the name of the span that reaches farthest so far
    for span, name in named:
        if not spans or span.start >= spans[-1].stop:
            spans.append(span)
            last = name
        elif span.label != spans[-1].label:
            raise ValueError(
                f"{name} overlaps {last}, but has the label {span.label!r} and not "
                f"{spans[-1].label!r}; a frame has one label, and a stop is the first frame after "
                "its span"
            )
        elif span.stop > spans[-1].stop:
            spans[-1], last = spans[-1]._replace(stop=span.stop), name
    return spans


def _span(name: str, row: object, n_frames: int) -> Span:
    cells = (
        list(row) if isinstance(row, Sequence | np.ndarray | np.void) and np.iterable(row) else []
    )
    if len(cells) < 3 or not all(isinstance(x, Real) for x in cells[:2]):
        raise ValueError(f"{name} must be (start, stop, label), with frame numbers; got {row!r}")
    start, stop, label = cells[:3]
    if not (float(start).is_integer() and float(stop).is_integer()):
        raise ValueError(f"{name} runs from {start} to {stop}; give whole frames, not seconds")
    if stop <= start:
        raise ValueError(f"{name} runs from {start} to {stop}; its stop must come after its start")
    if start < 0 or stop > n_frames:
        raise ValueError(
            f"{name} runs from {start} to {stop}, outside its take of {n_frames:,} frames"
        )
    if label is None or (isinstance(label, float | np.floating) and np.isnan(label)):
        raise ValueError(f"{name} has no label; leave it out, since time between spans has none")
    return Span(int(start), int(stop), label)


def frame_labels(spans: Iterable[Span], n_frames: int) -> HostArray:
    """An object array of each frame's label, which is None outside the spans."""
    labels, one = np.full(n_frames, None), np.full(1, None)
    for start, stop, one[0] in spans:  # a label that is a tuple must not be spread over frames
        labels[start:stop] = one
    return labels


def count_hits(found: Iterable[Span], truth: Iterable[Span]) -> int:
    """How many found spans have a true one's label and overlap it, once for each true one."""
    left, hits = list(truth), 0
    for x in found:
        for y in left:
            if x.label == y.label and y.start < x.stop and x.start < y.stop:
                left.remove(y)
                hits += 1
                break
    return hits
