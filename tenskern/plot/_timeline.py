"""Detected actions along the frames of a take."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from tenskern._utils import check_int, check_positive
from tenskern.plot._arguments import axes, by_class, on_host
from tenskern.plot._text import LITERAL, legend


def timeline(
    segments: Iterable[Any],
    truth: Iterable[Any] | None = None,
    *,
    n_frames: int | None = None,
    fps: float | None = None,
    class_names: Mapping[Any, str] | Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a timeline of actions: a row for each class, and a bar for each segment.

    Parameters
    ----------
    segments
        What `tenskern.learn.ActionClassifier.detect` returns, or (start, stop, label) tuples.
        A segment covers the frames from `start` up to, but not including, `stop`.
    truth
        The true segments, in either form. They are drawn in grey behind the detected ones.
    n_frames
        The length of the take. By default the axis ends with the last segment.
    fps
        The frames in a second. With it the axis is in seconds, and without it in frames.
    class_names
        The name to show for each label.
    ax
        The Axes to draw on. By default those of a new figure.

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> ax = timeline([(12, 40, "wave"), (70, 95, "bow")], truth=[(10, 42, "wave")], fps=20)

    See Also
    --------
    skeleton_strip : The poses of one segment.
    """
    found, true = _spans("segments", segments), _spans("truth", () if truth is None else truth)
    spans = found + true
    rate = 1 if fps is None else check_positive("fps", fps)
    last = max((stop for _, stop, _ in spans), default=1)
    end = last if n_frames is None else check_int("n_frames", n_frames)
    rows = by_class([label for _, _, label in spans], class_names, len(spans))

    ax = axes(ax, (8, 1.4 + 0.3 * len(rows)))
    for row, (_, members) in enumerate(rows):
        for chosen, height, colour in (
            (members[members >= len(found)], 0.8, "0.8"),
            (members[members < len(found)], 0.4, "C0"),
        ):
            bars = [(spans[i][0] / rate, (spans[i][1] - spans[i][0]) / rate) for i in chosen]
            ax.broken_barh(bars, (row - height / 2, height), facecolor=colour, edgecolor="white")
    ax.set_yticks(range(len(rows)), [name for name, _ in rows], **LITERAL)
    ax.set(xlim=(0, end / rate), ylim=(max(len(rows), 1) - 0.5, -0.5))
    ax.set_xlabel("frame" if fps is None else "seconds")
    if truth is not None:
        keys = [ax.fill([], [], color=colour)[0] for colour in ("C0", "0.8")]
        entries = zip(keys, ("detected", "true"), strict=True)
        legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _spans(name: str, segments: Iterable[Any]) -> list[tuple[float, float, Any]]:
    spans = []
    for i, segment in enumerate(on_host(segments)):
        if hasattr(segment, "label"):
            segment = segment.start, segment.stop, segment.label
        try:
            start, stop, label, *_ = segment
            start, stop = float(start), float(stop)
        except (TypeError, ValueError):
            raise ValueError(f"{name}[{i}] must be (start, stop, label), got {segment!r}") from None
        if not 0 <= start < stop < float("inf"):
            raise ValueError(f"{name}[{i}] must have 0 <= start < stop, got {start} and {stop}")
        spans.append((start, stop, label))
    return spans
