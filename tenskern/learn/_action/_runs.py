"""Actions as runs of frames that a `FrameScorer` gives one class."""

from collections import deque
from dataclasses import replace

import numpy as np

from tenskern._arrays import HostArray
from tenskern.learn._action._detection import Candidate
from tenskern.learn._action._frames import BLOCK, FrameScorer, with_gaps_as_nan
from tenskern.learn._action._inputs import stacked
from tenskern.learn._action._statistics import RunningSums
from tenskern.skeleton._internal import Poses, lost_as_nan, occupied

_PERIOD = 8  # frames that a live stream judges together
_BRIEFEST = 0.3  # of a class's short spans: a briefer run joins the one before it


class RunFinder:
    """Follows one person, or one group. If it need not be `live`, it works in faster, larger steps.

    The steps change when the segments come, but not what they are.
    """

    def __init__(self, scorer: FrameScorer, threshold: float, *, live: bool) -> None:
        self._scorer, self._threshold, self._none = scorer, threshold, len(scorer.durations)
        briefest = np.ceil(_BRIEFEST * scorer.durations[:, 0]).astype(int).tolist()
        self._briefest = [*briefest, max(min(briefest), int(_BRIEFEST * scorer.least_rest))]
        self._radius = int(min(scorer.statistics.radii[-1] // 3, scorer.durations.min()))
        self._reach = self._radius + scorer.statistics.context
        self._period = _PERIOD if live else BLOCK
        self.delay = self._reach + max(self._briefest) + _PERIOD

        held = self._radius + scorer.statistics.history + self._period + self._reach
        self._frames: deque[Poses | None] = deque(maxlen=held)
        self._count = self._judged = 0
        self._open = self._rival = Candidate(0, 0, 0, self._none)  # scores are sums until they end

    def push(self, frame: Poses | None) -> list[Candidate]:
        """The runs that are now known to have ended."""
        self._frames.append(frame)
        self._count += 1
        return [] if self._count % self._period else self._advance(self._count - self._reach)

    def close(self) -> list[Candidate]:
        """The runs that are left."""
        ended = self._advance(self._count)
        self._frames.clear()
        rival = self._rival  # the take's end may have cut a rest short
        rests = rival.label == self._none and rival.stop - rival.start >= min(self._briefest)
        return ended + self._ended(rival.start if rests else self._count)

    def current(self) -> Candidate | None:
        """The run that the latest frame seems to belong to, without the frames to come."""
        if not self._count:
            return None
        labels, scores = self._labelled(self._judged, self._count)
        if not labels or labels[-1] == self._none or scores[-1] < self._threshold:
            return None
        others = np.flatnonzero(np.not_equal(labels, labels[-1]))
        start = self._judged + (int(others[-1]) + 1 if len(others) else 0)
        if start == self._judged and self._open.label == labels[-1]:
            start = self._open.start
        return Candidate(scores[-1], start, self._count, labels[-1])

    def _advance(self, stop: int) -> list[Candidate]:
        if stop <= (start := self._judged):
            return []
        self._judged, ended = stop, []
        for frame, label, score in zip(
            range(start, stop), *self._labelled(start, stop), strict=True
        ):
            rival = self._rival
            if label != rival.label:
                rival = Candidate(0, frame, frame, label)
            self._rival = rival = Candidate(rival.score + score, rival.start, frame + 1, label)
            if label == self._open.label:
                self._open = Candidate(self._open.score + score, self._open.start, frame + 1, label)
            elif not frame or rival.stop - rival.start >= self._briefest[label]:
                ended += self._ended(rival.start)
                self._open = rival
        return ended

    def _ended(self, stop: int) -> list[Candidate]:
        """The open run up to `stop`, if it is an action."""
        run = self._open
        if run.label == self._none:
            return []
        score = round(run.score / (stop - run.start), 4)
        return [replace(run, score=score, stop=stop)] if score >= self._threshold else []

    def _labelled(self, start: int, stop: int) -> tuple[list[int], list[float]]:
        """The class and the score of each of these frames, from the mean scores around it."""
        if (take := stacked(self._frames)) is None:
            return [self._none] * (stop - start), [0.0] * (stop - start)
        take, origin = with_gaps_as_nan(lost_as_nan(take)), self._count - len(self._frames)
        first, last = max(start - self._radius, 0), min(stop + self._radius, self._count)
        frames = np.arange(first, last) - origin
        shown: HostArray = occupied(take).any(axis=0)[frames, None]
        scores = np.where(shown, self._scorer.scores(take, frames), np.nan)
        middles = np.arange(start, stop) - first
        means = RunningSums(np.c_[scores, shown]).means(
            middles - self._radius, middles + self._radius + 1
        )
        scores, presence = np.nan_to_num(means[:, :-1]), means[:, -1]
        nobody = (presence < 0.5) & ~shown[middles, 0] if self._scorer.background else presence == 0
        labels = np.where(nobody, self._none, scores.argmax(axis=1))
        return labels.tolist(), scores.max(axis=1).clip(0, 1).tolist()
