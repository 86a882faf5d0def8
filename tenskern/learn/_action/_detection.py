"""Actions in an untrimmed take: windows of several lengths, of which the best ones stand."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tenskern._arrays import HostArray
from tenskern.learn._action._frames import FrameScorer, with_gaps_as_nan
from tenskern.learn._action._inputs import stacked
from tenskern.learn._action._scorer import Predictions
from tenskern.learn._action._statistics import RunningSums
from tenskern.skeleton._internal import Poses, lost_as_nan, occupied

# Clips that are all alike set a threshold near 1, which a window half a step off cannot reach.
HIGHEST_DEFAULT = 0.4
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
_PERIOD = 8  # frames whose windows are judged together, which is faster
_REST = 14  # frames without motion, after which what came before is settled
_CALM = 0.2  # of a segment's own motion: a body that moves less is at rest
_UNDER_WAY = (0.8, 0.6)  # the shares of the least score and length that an unfinished action needs
# `_STRETCH` and `_WEAK` where the frames have scores too. Those know the ways in, and any length.
_FUSED_LIMITS = (2.5, 0.5)
_LOOK_AHEAD = 4  # frames beyond a window that the scores of its own frames wait for
FUSED_THRESHOLD = 0.45  # the default where those scores make up half of the window's


@dataclass(frozen=True)
class Candidate:
    """A range of frames that may show the class with the index `label`."""

    score: float
    start: int
    stop: int
    label: int

    def shared(self, other: "Candidate") -> int:
        """The frames that both cover, or minus those between them."""
        return min(self.stop, other.stop) - max(self.start, other.start)

    def beats(self, other: "Candidate", aside: int, weak: float) -> bool:
        """Whether `other`, which scores no higher, shows this action or the way into or out of it.

        A hand goes right before it swipes left, so a much weaker action within `aside` frames of
        this one is taken for a part of it.
        """
        shared, shorter = self.shared(other), min(self.stop - self.start, other.stop - other.start)
        return shared > _OVERLAP * shorter or (shared > -aside and other.score < weak * self.score)

    def extended(self, others: list["Candidate"]) -> "Candidate":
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


class WindowFinder:
    """Follows one person, or one group. A window that is over three quarters empty is not judged.

    With a `frame_scorer`, a window's score is mixed with those of its frames. If the training takes
    never had two segments of a class so close, they join, or the better one stands where another
    class lies between them.
    """

    def __init__(
        self,
        predict: Callable[[list[Poses]], Predictions],
        durations: HostArray,
        threshold: float,
        rate: float,
        frame_scorer: FrameScorer | None,
    ) -> None:
        self._predict, self._threshold, self._frame_scorer = predict, threshold, frame_scorer
        stretch, self._weak = (_STRETCH, _WEAK) if frame_scorer is None else _FUSED_LIMITS
        self._allowed = rate * durations * [1 / stretch, stretch]
        self._windows = _windows(rate * durations)
        self._longest, self._aside = max(self._windows), min(self._windows) // 2
        self._rest = max(round(_REST * rate), 2)
        self._lag = 0 if frame_scorer is None else round(_LOOK_AHEAD * rate)
        history = 0 if frame_scorer is None else frame_scorer.statistics.history
        self._gaps = np.full(len(durations), -np.inf) if frame_scorer is None else frame_scorer.gaps
        self._wait = self._longest + self._lag + int(max(self._aside, self._gaps.max()))
        self.delay = self._wait + _PERIOD

        self._frames: deque[Poses | None] = deque(maxlen=self.delay + history + self._rest)
        self._count = self._judged = 0
        self._candidates: list[Candidate] = []
        self._last = Candidate(0, 0, 0, 0)  # the last segment
        self._rested = False  # whether a rest settled it early
        self._quiet = 0  # the frame up to which that rest is known to last

    def push(self, frame: Poses | None) -> list[Candidate]:
        """The segments that are now known to have ended."""
        self._frames.append(frame)
        self._count += 1
        if self._count % _PERIOD:
            return []
        if self._rested and self._quiet == self._count - _PERIOD and self._rests_after(self._last):
            self._quiet = self._count
        self._judge_windows(self._count - self._lag, final=False)
        return self._decided(self._count + 1 - self._wait)

    def close(self) -> list[Candidate]:
        """The segments that are left."""
        self._judge_windows(self._count, final=True)
        ended = self._decided(np.inf)
        self._frames.clear()
        return ended

    def current(self) -> Candidate | None:
        """The best of the windows that end now, from where the same action is thought to begin."""
        lengths = {*self._windows, round(min(self._windows) / _LENGTH_RATIO)}
        bounds = {(max(self._count - n, self._last.stop), self._count) for n in lengths}
        found = self._candidates_in(bounds, *_UNDER_WAY)
        recent, winners = self._count - max(self._rest // 2, 1), self._winners()

        def stands(x: Candidate) -> bool:
            """Whether it is more than a late view of an action that is over."""
            over = (
                y
                for y in (self._last, *winners)
                if y.stop <= recent and y.beats(x, self._aside, self._weak)
            )
            stale = any(x.score < (_ALIKE if x.label == y.label else 1) * y.score for y in over)
            return x.stop > recent and not stale

        if (best := max(filter(stands, found), key=lambda x: x.score, default=None)) is None:
            return None
        earlier = [x for x in winners if x.label == best.label and x.shared(best) > 0]
        return replace(best, start=max(min(x.start for x in (best, *earlier)), self._last.stop))

    def _judge_windows(self, end: int, *, final: bool) -> None:
        """Add the candidates among the windows that have ended since the last call, up to `end`."""
        bounds = {
            (max(stop - length, 0), stop)
            for length, hop in self._windows.items()
            for stop in range(self._judged + 1, end + 1)
            if stop % hop == 0
        }
        if final:
            bounds |= {(max(end - length, 0), end) for length in self._windows}
        self._judged = max(end, 0)
        found = self._candidates_in(bounds)
        self._candidates += [x for x in found if not self._repeats_the_last(x)]

    def _repeats_the_last(self, x: Candidate) -> bool:
        """Whether a window is a late view of the last segment, or a pose held on from it."""
        last, gap = self._last, max(self._rest / 2, self._gaps[x.label])
        held = x.start < last.stop + gap or (x.start + x.stop) / 2 < self._quiet + _PERIOD
        if self._rested and x.label == last.label and held:
            return True
        return last.stop > 0 and (x.stop <= last.stop or last.beats(x, self._aside, self._weak))

    def _candidates_in(
        self, bounds: set[tuple[int, int]], score_share: float = 1, length_share: float = 1
    ) -> list[Candidate]:
        """The windows that have these shares of the least score, and of their class's length."""
        if not bounds or (take := stacked(self._frames)) is None:
            return []
        shown, origin = occupied(take := lost_as_nan(take)).any(axis=0), self._origin
        ends = [(a - origin, b - origin) for a, b in sorted(bounds)]
        if not (ends := [(a, b) for a, b in ends if shown[a:b].sum() >= max((b - a) / 4, 1)]):
            return []
        found = self._predict([take[:, a:b] for a, b in ends])
        spans = found.spans + np.array(ends)[:, :1]
        labels, scores = found.scores.argmax(axis=1), found.familiarity
        if self._frame_scorer is not None:
            frames = np.arange(first := spans.min(), spans.max())
            each = self._frame_scorer.scores(with_gaps_as_nan(take), frames)
            means = RunningSums(each).means(*(spans - first).T)[:, : len(self._allowed)]
            mixed = (np.eye(len(self._allowed))[labels] * scores[:, None] + means) / 2
            labels, scores = mixed.argmax(axis=1), mixed.max(axis=1).clip(0, 1) * found.lively
        rows = zip(scores.tolist(), (spans + origin).tolist(), labels.tolist(), strict=True)
        return [
            Candidate(score, start, stop, label)
            for score, (start, stop), label in rows
            if score >= score_share * self._threshold
            and length_share * self._allowed[label, 0] <= stop - start <= self._allowed[label, 1]
        ]

    @property
    def _origin(self) -> int:
        """The number of the earliest frame that is still held."""
        return self._count - len(self._frames)

    def _winners(self) -> list[Candidate]:
        """The candidates that no better one beats, in the order of their ends."""
        winners: list[Candidate] = []
        left = sorted(self._candidates, key=lambda x: -x.score)
        while left:
            winners.append(winner := left[0].extended(left))
            left = [x for x in left if not winner.beats(x, self._aside, self._weak)]
        joined: list[Candidate] = []
        for x in sorted(winners, key=lambda x: x.stop):
            if joined and self._recurs(x, joined[-1]):
                before = joined.pop()
                x = replace(x, start=min(x.start, before.start), score=max(x.score, before.score))
            joined.append(x)
        return [
            x for x in joined if not any(y.score > x.score and self._recurs(x, y) for y in joined)
        ]

    def _recurs(self, x: Candidate, y: Candidate) -> bool:
        """Whether both are of one class, and closer than the training takes ever had two."""
        return x.label == y.label and bool(-x.shared(y) <= self._gaps[x.label])

    def _decided(self, horizon: float) -> list[Candidate]:
        """The segments that end by `horizon`, which no window to come can change, or by a rest."""
        winners = self._winners()
        if rested := bool(
            winners and winners[-1].stop > horizon and self._rests_after(winners[-1])
        ):
            horizon = winners[-1].stop
        ended = [x for x in winners if x.stop <= horizon]
        losers = [x for x in self._candidates if x.stop > horizon and x not in winners]
        self._candidates = [
            x
            for x in (*(x for x in winners if x.stop > horizon), *losers)
            if not any(winner.beats(x, self._aside, self._weak) for winner in ended)
            and not any(self._recurs(x, winner) and x.score < winner.score for winner in ended)
        ]
        segments = []
        for x in ended:
            if x.stop > self._last.stop:
                self._last = replace(x, start=max(x.start, self._last.stop))
                self._rested, self._quiet = rested, self._count
                segments.append(self._last)
        self._candidates = [
            x for x in self._candidates if not (rested and self._repeats_the_last(x))
        ]
        return segments

    def _rests_after(self, x: Candidate) -> bool:
        """Whether the latest frames follow `x`, and show nobody or far less motion than it does."""
        if x.stop > self._count - self._rest or (take := stacked(self._frames)) is None:
            return False
        take = with_gaps_as_nan(lost_as_nan(take))
        own = take[:, max(x.start - self._origin, 0) : max(x.stop - self._origin, 0)]
        return _motion(take[:, -self._rest :]) < _CALM * _motion(own)


def _motion(take: Poses) -> float:
    """How far the busiest joint strays. A covariance of consecutive frames leaves jitter out."""
    seen = np.maximum(np.sum(~np.isnan(take), axis=1, keepdims=True), 1)
    offsets = np.nan_to_num(take - np.nansum(take, axis=1, keepdims=True) / seen)
    covariances = (offsets[:, 1:] * offsets[:, :-1] / seen).sum(axis=(1, 3))
    return float(np.sqrt(covariances.max(initial=0)))


def _windows(durations: Any) -> dict[int, int]:
    """The lengths of window that cover the classes' `durations`, each with its step."""
    longest = max(durations.max(), 2)
    shortest = min(max(durations.min(), _SHORTEST), longest)
    count = min(1 + round(np.log(longest / shortest) / np.log(_LENGTH_RATIO)), _MOST_LENGTHS)
    lengths = np.unique(np.geomspace(longest, shortest, count).round().astype(int))
    hops = np.ceil(lengths * np.clip((1 / lengths).sum() / _WINDOWS, *_HOPS)).astype(int)
    return dict(zip(lengths.tolist(), hops.tolist(), strict=True))
