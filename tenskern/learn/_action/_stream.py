"""Frames in, segments out: the stream tracks the bodies, and has a finder follow each person."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

from tenskern._arrays import ArrayLike
from tenskern.learn._action._detection import Candidate
from tenskern.learn._action._tracker import Tracker
from tenskern.skeleton._internal import Poses


class _Fields(NamedTuple):
    start: int
    stop: int
    label: Any
    score: float


class Segment(_Fields):
    """One detected action, in the frames from `start` up to, but not including, `stop`.

    It unpacks as (start, stop, label, score). Its `body` tells who acted, and `detect` also counts
    its `repetitions`.
    """

    body: int = 0
    repetitions: int | None = None


class Finder(Protocol):
    """Finds the actions of one person or group, in frames that count from its own first one."""

    delay: int

    def push(self, frame: Poses | None) -> list[Candidate]: ...
    def close(self) -> list[Candidate]: ...
    def current(self) -> Candidate | None: ...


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
        new_finder: Callable[[], Finder],
        classes: list[Hashable],
        check_frame: Callable[[ArrayLike], Poses | None],
        threshold: float,
        *,
        together: bool,
    ) -> None:
        self._new_finder, self._classes, self._check_frame = new_finder, classes, check_frame
        self._finders, self._origins = [new_finder()], [0]
        self._together, self.tracker = together, Tracker()
        self.threshold, self.delay = threshold, self._finders[0].delay
        self._count, self._closed = 0, False

    @property
    def current(self) -> Segment | None:
        """The segment in progress, as it is now believed, or None. Of several people's, the best.

        It is worked out when it is asked for, and may change with the next frame.
        """
        guesses = [] if self._closed else [finder.current() for finder in self._finders]
        segments = [self._segment(x, body) for body, x in enumerate(guesses) if x is not None]
        return max(segments, key=lambda x: x.score, default=None)

    def push(self, frame: ArrayLike) -> list[Segment]:
        """Take the next frame, and return the segments that are now known to have ended.

        A frame is (joints, coordinates) or (bodies, joints, coordinates), with the bodies in any
        order. One with nobody in it is None, or an empty array, or all NaN or all zeros. A frame
        that is refused with an error is not counted, and the stream carries on.
        """
        if self._closed:
            raise ValueError("this stream is closed; call the classifier's stream() for a new one")
        bodies = self.tracker.ordered(self._check_frame(frame))
        shares: list[Poses | None] = [bodies] * len(self._finders)
        if bodies is not None and not self._together:
            shares = list(bodies[:, None])
        for _ in shares[len(self._finders) :]:
            self._finders.append(self._new_finder())
            self._origins.append(self._count)
        self._count += 1
        pairs = enumerate(zip(self._finders, shares, strict=True))
        return [self._segment(x, body) for body, (finder, own) in pairs for x in finder.push(own)]

    def close(self) -> list[Segment]:
        """End the take, and return the segments that are left."""
        if self._closed:
            return []
        self._closed = True
        return [
            self._segment(x, body) for body, own in enumerate(self._finders) for x in own.close()
        ]

    def _segment(self, x: Candidate, body: int) -> Segment:
        origin = self._origins[body]
        segment = Segment(origin + x.start, origin + x.stop, self._classes[x.label], x.score)
        segment.body = body
        return segment
