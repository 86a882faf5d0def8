"""The numbers and times that a file gives its frames."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tenskern._arrays import ArrayLike

RATE_NAMES = ("fps", "frame_rate", "framerate")
_SPARSEST = 1000  # frames spanned for each one present; beyond that they are not frame numbers
_LARGEST = 2**53


@dataclass(frozen=True, eq=False)
class Timeline:
    """Where the frames of one sequence stand in its file.

    Attributes
    ----------
    frames
        The file's number for each frame. They count from 0 in a file that gives none.
    fps
        How many of those numbers pass in a second, or None if the file does not say.
    seconds
        The time of each frame, or None.

    See Also
    --------
    Recordings : It has one for each sequence.

    Examples
    --------
    >>> Timeline(range(500, 600, 5)).span(2, 4)
    (510, 520)
    """

    frames: Any
    fps: float | None = None
    seconds: Any = None

    def span(self, start: int, stop: int, *, in_seconds: bool = False) -> tuple[Any, Any]:
        """The file's frame numbers, or its times, for the half-open ``sequence[start:stop]``."""
        marks = np.asarray(self.seconds if in_seconds else self.frames)
        last = marks[-1] - marks[-2] if len(marks) > 1 else 1 / self.fps if in_seconds else 1  # type: ignore[operator]
        return marks[start].item(), (marks[stop] if stop < len(marks) else marks[-1] + last).item()


class Recording(NamedTuple):
    """One sequence of a file."""

    sequence: Any
    timeline: Timeline


def unnumbered(sequence: ArrayLike, fps: float | None = None) -> Recording:
    """The recording of a file that does not number its frames."""
    count = sequence.shape[-3]
    return Recording(sequence, Timeline(range(count), fps, np.arange(count) / fps if fps else None))


def stated_rate(values: Mapping[str, Any]) -> float | None:
    """The frame rate among a file's named values, if it has one."""
    for rate in (values[name] for name in RATE_NAMES if name in values):
        rate = rate.item() if isinstance(rate, np.ndarray | np.generic) and rate.size == 1 else rate
        if isinstance(rate, int | float) and 1e-6 < rate < 1e9:
            return float(rate)
    return None


def timeline_of(name: object, numbers: Any, seconds: Any, fps: float | None) -> Timeline:
    """The frames from the lowest of the rows' `numbers` to the highest, at the file's own step.

    Frames 0, 5, 10 follow each other, and 0, 5, 20 lack two. The step is the lower quartile of
    the gaps, so that neither lost frames nor a little jitter change it.
    """
    known, rows = np.unique(numbers, return_index=True)
    gaps = np.diff(known)
    step = np.sort(gaps)[len(gaps) // 4] if len(gaps) > 1 else 1
    places = np.r_[0, np.maximum((2 * gaps + step - 1) // (2 * step), 1).cumsum()]
    if places[-1] >= _SPARSEST * len(known):
        raise ValueError(
            f"{name} numbers {len(known)} frames from {known[0]} to {known[-1]}; if these are "
            "times, number the frames 0, 1, 2, ..."
        )
    frames = np.interp(np.arange(places[-1] + 1), places, known).round().astype(np.int64)
    times = np.full(len(rows), np.nan) if seconds is None else seconds[rows]
    timed, times = known[np.isfinite(times)], times[np.isfinite(times)]
    if len(timed) > 1 and (np.diff(times) > 0).all():
        fps = fps or float(f"{(timed[-1] - timed[0]) / (times[-1] - times[0]):.6g}")
        beyond = frames - frames.clip(timed[0], timed[-1])
        return Timeline(frames, fps, np.interp(frames, timed, times) + beyond / fps)
    return Timeline(frames, fps, frames / fps if fps else None)


def numbers_in(names: Sequence[str]) -> list[int] | None:
    """The frame's number in each name. Of a camera's number and a frame's, it takes more values."""
    found = [re.findall(r"[0-9]{1,100}", name)[::-1] for name in names]
    columns = [list(map(int, column)) for column in zip(*found, strict=False)]
    numbers = max(columns, key=lambda column: len(set(column)), default=None)
    return numbers if numbers and max(numbers) < _LARGEST else None
