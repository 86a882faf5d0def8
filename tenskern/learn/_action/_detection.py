"""Actions in an untrimmed take: windows of several lengths, of which the best ones stand."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tenskern._arrays import ArrayLike
from tenskern.learn._action._inputs import stacked
from tenskern.learn._action._scorer import Predictions
from tenskern.skeleton._internal import Poses, lost_as_nan, occupied

# Clips that are all alike set a threshold near 1, which a window half a step off cannot reach.
HIGHEST_DEFAULT = 0.7
_LENGTH_RATIO = 1.4  # from one length of window to the next
_MOST_LENGTHS = 5
_SHORTEST = 8  # frames; a briefer action is found in a window of this length
_HOPS = (1 / 6, 1 / 3)  # a window's step, as a share of its length
_WINDOWS = 0.36  # for each frame; steps grow within `_HOPS` to keep to it, which bounds the time
_STRETCH = 1.5  # how much shorter or longer than its class's clips an action may be
_OVERLAP = 0.25  # of the shorter of two windows; any more, and they claim the same action
_STRADDLE = (0.3, 0.7)  # the share of a window that lies within the segment which it extends
_ALIKE = 0.7  # of that segment's score, which the window needs
_WEAK = 0.7  # of a segment's score; a neighbour with less is the way into or out of it


class Segment(NamedTuple):
    """One detected action, in the frames from `start` up to, but not including, `stop`."""

    start: int
    stop: int
    label: Any
    score: float


@dataclass(frozen=True)
class _Candidate:
    score: float
    start: int
    stop: int
    label: int

    def shared(self, other: "_Candidate") -> int:
        """The frames that both cover, or minus those between them."""
        return min(self.stop, other.stop) - max(self.start, other.start)

    def beats(self, other: "_Candidate", aside: int) -> bool:
        """Whether `other`, which scores no higher, shows this action or the way into or out of it.

        A hand goes right before it swipes left, so a much weaker action within `aside` frames of
        this one is taken for a part of it.
        """
        shared, shorter = self.shared(other), min(self.stop - self.start, other.stop - other.start)
        return shared > _OVERLAP * shorter or (shared > -aside and other.score < _WEAK * self.score)

    def extended(self, others: list["_Candidate"]) -> "_Candidate":
        """With the windows that straddle an end and still show the action.

        A held pose or a walk thus makes one segment, however long. Repetitions stay apart, since
        the end of one and the start of the next do not look like the action.
        """
        alike = [x for x in others if x.label == self.label and x.score >= _ALIKE * self.score]
        for x in alike:
            if _STRADDLE[0] <= self.shared(x) / (x.stop - x.start) <= _STRADDLE[1]:
                start, stop = min(self.start, x.start), max(self.stop, x.stop)
                return replace(self, start=start, stop=stop).extended(alike)
        return self


class Stream:
    """Finds actions in frames that arrive one at a time. `ActionClassifier.stream` makes one.

    Attributes
    ----------
    delay
        A segment is returned at most so many frames after its `stop`.
    threshold
        The least score of a segment.
    """

    def __init__(
        self,
        predict: Callable[[list[Poses]], Predictions],
        durations: Any,
        classes: list[Any],
        check_frame: Callable[[Any], Poses | None],
        threshold: float,
    ) -> None:
        self._predict, self._classes, self._check_frame = predict, classes, check_frame
        self.threshold = threshold
        self._allowed = durations * [1 / _STRETCH, _STRETCH]
        self._windows = _windows(durations)
        self._longest = max(self._windows)
        self._period = max(8, self._longest // 6)  # windows are judged together, which is faster
        self._aside = min(self._windows) // 2
        self.delay = self._longest + self._aside + self._period

        self._frames: deque[Any] = deque(maxlen=self._longest + self._period)
        self._count = self._judged = 0
        self._candidates: list[_Candidate] = []
        self._free = 0  # the first frame after the last segment
        self._closed = False

    def push(self, frame: ArrayLike) -> list[Segment]:
        """Take the next frame, and return the segments that are now known to have ended.

        A frame is (joints, coordinates) or (bodies, joints, coordinates). One with nobody in it
        is None, or an empty array, or all NaN or all zeros. A frame that is refused with an error
        is not counted, and the stream carries on. A window that is over three quarters empty is
        not judged.
        """
        if self._closed:
            raise ValueError("this stream is closed; call the classifier's stream() for a new one")
        self._frames.append(self._check_frame(frame))
        self._count += 1
        if self._count % self._period:
            return []
        self._judge_windows(final=False)
        return self._decided(self._count + 1 - self._longest - self._aside)

    def close(self) -> list[Segment]:
        """End the take, and return the segments that are left."""
        if self._closed:
            return []
        self._closed = True
        self._judge_windows(final=True)
        self._frames.clear()
        return self._decided(np.inf)

    def _judge_windows(self, *, final: bool) -> None:
        """Add the candidates among the windows that have ended since the last call."""
        bounds = {
            (max(stop - length, 0), stop)
            for length, hop in self._windows.items()
            for stop in range(self._judged + 1, self._count + 1)
            if stop % hop == 0
        }
        if final:
            bounds |= {(max(self._count - length, 0), self._count) for length in self._windows}
        self._judged, origin = self._count, self._count - len(self._frames)
        if (take := stacked(self._frames)) is None:
            return
        shown = occupied(take := lost_as_nan(take)).any(axis=0)
        bounds = {
            (a, b) for a, b in bounds if shown[a - origin : b - origin].sum() >= max((b - a) / 4, 1)
        }
        if not bounds:
            return
        ordered = sorted(bounds)
        found = self._predict([take[:, a - origin : b - origin] for a, b in ordered])
        labels = found.scores.argmax(axis=1)
        for (offset, _), span, label, score in zip(
            ordered, found.spans.tolist(), labels.tolist(), found.familiarity, strict=True
        ):
            shortest, longest = self._allowed[label]
            if score >= self.threshold and shortest <= span[1] - span[0] <= longest:
                start, stop = offset + span[0], offset + span[1]
                self._candidates.append(_Candidate(float(score), start, stop, label))

    def _decided(self, horizon: float) -> list[Segment]:
        """The segments that end by `horizon`, which no window to come can change."""
        winners: list[_Candidate] = []
        left = sorted(self._candidates, key=lambda x: -x.score)
        while left:
            winners.append(winner := left[0].extended(left))
            left = [x for x in left if not winner.beats(x, self._aside)]
        ended = sorted((x for x in winners if x.stop <= horizon), key=lambda x: x.stop)
        losers = [x for x in self._candidates if x.stop > horizon and x not in winners]
        self._candidates = [
            x
            for x in (*(x for x in winners if x.stop > horizon), *losers)
            if not any(winner.beats(x, self._aside) for winner in ended)
        ]
        segments = []
        for x in ended:
            start, self._free = max(x.start, self._free), x.stop
            segments.append(Segment(start, x.stop, self._classes[x.label], x.score))
        return segments


def _windows(durations: Any) -> dict[int, int]:
    """The lengths of window that cover the classes' `durations`, each with its step."""
    longest = max(durations.max(), 2)
    shortest = min(max(durations.min(), _SHORTEST), longest)
    count = min(1 + round(np.log(longest / shortest) / np.log(_LENGTH_RATIO)), _MOST_LENGTHS)
    lengths = np.unique(np.geomspace(longest, shortest, count).round().astype(int))
    hops = np.ceil(lengths * np.clip((1 / lengths).sum() / _WINDOWS, *_HOPS)).astype(int)
    return dict(zip(lengths.tolist(), hops.tolist(), strict=True))
