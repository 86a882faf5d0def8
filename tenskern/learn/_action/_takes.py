"""`ActionClassifier`'s methods for untrimmed takes."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from tenskern._arrays import ArrayLike, HostArray, LabelsLike, Sequences
from tenskern._utils import check_number, check_positive, progress_bar
from tenskern.learn._action._counting import bouts, repetitions, surroundings
from tenskern.learn._action._detection import FUSED_THRESHOLD, HIGHEST_DEFAULT, WindowFinder
from tenskern.learn._action._frames import FrameScorer, fit_frame_scorer
from tenskern.learn._action._inputs import checked_frame, checked_sequences, frames_of
from tenskern.learn._action._labels import encoded, encoded_classes
from tenskern.learn._action._recognizer import Recognizer
from tenskern.learn._action._ridge import Examples
from tenskern.learn._action._runs import RunFinder
from tenskern.learn._action._scorer import Predictions
from tenskern.learn._action._spans import Span, frame_labels, spans_of_takes
from tenskern.learn._action._stream import Finder, Segment, Stream
from tenskern.learn._saved import SavedModel
from tenskern.skeleton import Layout
from tenskern.skeleton._internal import Poses, Tree, check_layout, lost_as_nan, main_actor, occupied

# Windows are judged as clips only if the spans validate so well, and if a class's long spans are
# at most so many times as long as its short ones. Other spans are states, which last any time.
_RELIABLE, _ELASTIC = 0.8, 5.0
_LONGEST_CLIP = 1000  # frames; a longer span stands for itself by its middle
_RUN_THRESHOLD = 0.01


class TakeMethods(SavedModel):
    """They build on the classifier of clips, which provides what is declared here."""

    layout: Layout
    coordinates: int | None
    random_state: Any
    progress: bool
    classes_: HostArray
    threshold_: float
    validation_accuracy_: float
    _frame_scorer: FrameScorer | None

    def _fit(
        self, sequences: list[Poses], classes: HostArray, examples: Examples, X: Sequences
    ) -> Self:
        raise NotImplementedError

    def _recognizer(self, use: str) -> Recognizer:
        raise NotImplementedError

    def _predictions(self, recognizer: Recognizer, sequences: list[Poses]) -> Predictions:
        raise NotImplementedError

    def fit_recordings(
        self,
        takes: Sequences,
        spans: Sequence[Iterable[tuple[int, int, Hashable]]],
        groups: LabelsLike = None,
        *,
        unlabelled: bool = False,
    ) -> Self:
        """Learn from whole takes, in which spans mark the actions.

        It fits the classifier of clips to the spans. It also fits a score for each frame, by kernel
        ridge regression on the postures, speeds and distances in windows around that frame.

        Parameters
        ----------
        takes
            Arrays of (frames, joints, coordinates), after any axis of bodies.
        spans
            For each take, its (start, stop, label), where `stop` is the first frame after the
            action. A span outside its take, a reversed one, and two that overlap with different
            labels raise ValueError. One label is enough, if there is background.
        groups
            Each take's subject. Without it, validation leaves out one take at a time.
        unlabelled
            Whether the time between spans may hold any action. By default it is background, which
            holds none.

        See Also
        --------
        label_frames, detect, count
        """
        check_layout(self.layout)
        clean = checked_sequences(takes, self.layout, self.coordinates, fitted=False)
        clean = [x.reshape(-1, *x.shape[-3:]) for x in clean]
        marked = spans_of_takes(spans, [occupied(x).any(axis=0) for x in clean])
        folds = (
            np.arange(len(clean)) if groups is None else encoded("groups", groups, len(clean))[1]
        )
        rows = [(i, *span) for i, own in enumerate(marked) for span in own]
        clips = [_clip(clean[i][:, start:stop]) for i, start, stop, _ in rows]
        y, subjects = [row[3] for row in rows], folds[[row[0] for row in rows]]
        if not rows:
            raise ValueError("no span shows anybody; give each take's (start, stop, label)")
        classes, labels = encoded_classes("the labels of spans", y, len(y))
        shown = sum(int(occupied(x).any(axis=0).sum()) for x in clean)
        within = sum(int(occupied(clean[i][:, a:b]).any(axis=0).sum()) for i, a, b, _ in rows)
        if len(classes) == 1 and (unlabelled or within == shown):
            raise ValueError(
                f"every span has the label {y[0]!r}, and there is no background to tell it from; "
                "mark a second class, or leave time between the spans that is not unlabelled"
            )
        if len(np.unique([labels, subjects], axis=1)[0]) == len(classes):
            subjects = 0 * labels  # no class is in two groups, so none could be held out
        self._fit(clips, classes, Examples(labels, np.ones(len(y)), subjects, len(classes)), takes)

        recognizer, numbers = self._recognizer("takes"), iter(labels.tolist())
        pivots = recognizer.pivots
        marked = [[span._replace(label=next(numbers)) for span in own] for own in marked]
        seed = self.random_state
        rng = np.random.default_rng(seed.randint(2**31) if hasattr(seed, "randint") else seed)
        with progress_bar(self.progress, len(clean), "take") as advance:
            self._frame_scorer = fit_frame_scorer(
                clean if pivots.several else [x[[main_actor(x)]] for x in clean],
                marked,
                pivots.camera,
                recognizer.scorer.sided,
                rng,
                advance,
                background=not unlabelled,
                several=pivots.several,
            )
        return self

    def detect(
        self, sequence: ArrayLike, *, threshold: float | None = None, rate: float = 1.0
    ) -> list[Segment]:
        """Find the actions in an untrimmed take.

        Parameters
        ----------
        sequence
            (frames, joints, coordinates), after any axis of bodies; or a list of frames, as the
            `stream` takes them.
        threshold
            The least score of a segment, from 0 to 1. The default is the `stream`'s.
        rate
            The take's frame rate divided by that of the training data.

        Returns
        -------
        Segments, each body's in order of time. Each has a `start` and a `stop`, which are a
        half-open range of frames, a `label`, a `score`, the index of the `body` that acted, and
        its number of `repetitions`.

        See Also
        --------
        stream : The same, a frame at a time.
        """
        recognizer = self._recognizer("detection")
        return self._found(recognizer, sequence, threshold, rate, by_runs=self._prefers_runs)[0]

    def label_frames(self, take: ArrayLike, *, rate: float = 1.0) -> HostArray:
        """Each frame's label, or None for the background, in an array of objects.

        After `fit_recordings` the frames' own scores decide, and after `fit` the segments of
        `detect`. Where people do different things at once, the better score stands.

        Parameters
        ----------
        take
            A whole take, in any form that `detect` accepts.
        rate
            The take's frame rate divided by that of the training data.
        """
        recognizer = self._recognizer("detection")
        by_runs = self._frame_scorer is not None
        found, n_frames = self._found(recognizer, take, None, rate, by_runs=by_runs)
        return frame_labels((Span(*x[:3]) for x in sorted(found, key=lambda x: x.score)), n_frames)

    def count(
        self, take: ArrayLike, *, threshold: float | None = None, rate: float = 1.0
    ) -> dict[Hashable, int]:
        """How often each action is done in a take, with or without pauses, by its label.

        It adds up the `repetitions` of `detect`'s segments, which are the swings of the pose away
        from rest and back. An action that is not found has no entry.

        Parameters
        ----------
        take
            A whole take, in any form that `detect` accepts.
        threshold
            The least score of a segment, from 0 to 1.
        rate
            The take's frame rate divided by that of the training data.
        """
        counts: dict[Hashable, int] = {}
        for x in self.detect(take, threshold=threshold, rate=rate):
            counts[x.label] = counts.get(x.label, 0) + (x.repetitions or 0)
        return counts

    def stream(self, *, threshold: float | None = None, rate: float = 1.0) -> Stream:
        """Start to find actions in frames that arrive one at a time, in bounded memory.

        Parameters
        ----------
        threshold
            The least score of a segment, from 0 to 1. After `fit`, a score is a `familiarity`, and
            the default is `threshold_`, up to a limit: a window fits an action less well than a
            trimmed clip does. The stream's `threshold` tells the value.
        rate
            The camera's frame rate divided by that of the training data.

        Returns
        -------
        A stream. Its ``push(frame)`` returns the segments that have just ended, at most `delay`
        frames ago, and its ``close()`` returns the rest. Its `current` is the segment in progress,
        or None. A frame is (joints, coordinates), or (bodies, joints, coordinates) in any order,
        or None if nobody is in it.

        See Also
        --------
        detect : The same segments, of a whole take.
        """
        recognizer = self._recognizer("detection")
        return self._stream(recognizer, threshold, rate, by_runs=self._prefers_runs, live=True)

    @property
    def _prefers_runs(self) -> bool:
        """Whether the frames' scores alone find the actions, since spans make poor clips."""
        if self._frame_scorer is None:
            return False
        short, long = self._frame_scorer.durations.T
        return bool(self.validation_accuracy_ < _RELIABLE or np.median(long / short) > _ELASTIC)

    def _stream(
        self,
        recognizer: Recognizer,
        threshold: float | None,
        rate: float,
        *,
        by_runs: bool,
        live: bool,
    ) -> Stream:
        if not 0.01 <= check_positive("rate", rate) <= 100:
            raise ValueError(f"rate is a ratio of frame rates, from 0.01 to 100; got {rate}")
        scorer = None if self._frame_scorer is None else self._frame_scorer.at_rate(rate)
        if scorer is not None and not (by_runs or scorer.background):
            scorer = None  # it takes every frame for some action
        if threshold is None:
            usual = min(self.threshold_, HIGHEST_DEFAULT) if scorer is None else FUSED_THRESHOLD
            threshold = _RUN_THRESHOLD if by_runs else usual
        if not 0 < (threshold := check_number("threshold", threshold)) <= 1:
            raise ValueError(f"threshold must be above 0 and at most 1, got {threshold}")
        predict, durations = partial(self._predictions, recognizer), recognizer.scorer.durations
        finder: Callable[[], Finder] = partial(
            WindowFinder, predict, durations, threshold, rate, scorer
        )
        if by_runs and scorer is not None:
            finder = partial(RunFinder, scorer, threshold, live=live)
        pivots = recognizer.pivots
        check = partial(checked_frame, layout=pivots.camera.layout, coordinates=pivots.coordinates)
        return Stream(finder, self.classes_.tolist(), check, threshold, together=pivots.several)

    def _found(
        self,
        recognizer: Recognizer,
        take: ArrayLike,
        threshold: float | None,
        rate: float,
        *,
        by_runs: bool,
    ) -> tuple[list[Segment], int]:
        """A whole take's segments with their repetitions, and its number of frames."""
        layout, coordinates = recognizer.pivots.camera.layout, recognizer.pivots.coordinates
        frames = frames_of(take, layout, coordinates)
        # Several people's segments come in the stream's order only at the stream's pace.
        crowded = by_runs and any(np.ndim(x) == 3 and len(x) > 1 for x in frames)
        live = crowded and not recognizer.pivots.several
        stream = self._stream(recognizer, threshold, rate, by_runs=by_runs, live=live)
        found, places, distinct = [], [], dict[tuple[tuple[int, int], ...], dict[int, int]]()
        with progress_bar(self.progress, len(frames), "frame") as advance:
            for frame in frames:
                found += stream.push(frame)
                own = stream.tracker.places
                places.append(distinct.setdefault(tuple(own.items()), own))
                advance(1)
        found += stream.close()

        def track(body: int, some: range) -> Poses:
            poses = np.full((len(some), len(layout.names), coordinates), np.nan)
            for i in (i for i in some if body in places[i]):
                if (bodies := checked_frame(frames[i], layout, coordinates)) is not None:
                    poses[i - some.start] = bodies[places[i][body]]
            return lost_as_nan(poses)

        for x in found:
            x.repetitions = 1
        for body in set() if by_runs or recognizer.pivots.several else {x.body for x in found}:
            own_segments = [x for x in found if x.body == body]
            self._count(own_segments, partial(track, body), len(frames), recognizer, rate)
        return found, len(frames)

    def _count(
        self,
        segments: list[Segment],
        track: Callable[[range], Poses],
        n_frames: int,
        recognizer: Recognizer,
        rate: float,
    ) -> None:
        """Set the `repetitions` of one body's segments, except for still poses."""
        index = {label: i for i, label in enumerate(self.classes_.tolist())}
        durations, tree = rate * recognizer.scorer.durations, Tree(recognizer.pivots.camera.layout)
        groups = list(bouts(segments, lambda x: durations[index[x.label], 1]))
        borders = [(a[-1].stop + b[0].start) // 2 for a, b in pairwise(groups)]
        for bout, free in zip(groups, pairwise([0, *borders, n_frames]), strict=True):
            if recognizer.scorer.least_motions[label := index[bout[0].label]]:
                some = surroundings(bout, range(*free), durations[label, 1])
                spans = np.array([x[:2] for x in bout])
                counts = repetitions(track, some, spans, durations[label], tree)
                for x, count in zip(bout, counts, strict=True):
                    x.repetitions = count


def _clip(span: Poses) -> Poses:
    """The frames of a span that show somebody, or the middle ones of very many."""
    frames = np.flatnonzero(occupied(span).any(axis=0))
    spare = max(len(frames) - _LONGEST_CLIP, 0) // 2
    return span[:, frames[spare] : frames[-1 - spare] + 1]
