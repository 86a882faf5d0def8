"""From raw skeleton sequences to labels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from tenskern._arrays import HostArray, Sequences
from tenskern._engine import even_slices
from tenskern._utils import check_int, progress_bar
from tenskern.learn._action._camera import Camera
from tenskern.learn._action._explanation import Explanation, explained
from tenskern.learn._action._inputs import checked_sequences, checked_weights
from tenskern.learn._action._labels import encoded, encoded_classes, spread_over_classes
from tenskern.learn._action._partial import MOST_CLIPS, TrainingPoses
from tenskern.learn._action._pivots import BATCH, KeptSequences
from tenskern.learn._action._recognizer import Recognizer
from tenskern.learn._action._ridge import Examples
from tenskern.learn._action._room import ensure_room
from tenskern.learn._action._scorer import Predictions, fit_scorer
from tenskern.learn._action._takes import TakeMethods
from tenskern.learn._action._version1 import FirstPivots
from tenskern.learn._action._views import VIEWS
from tenskern.skeleton import Layout
from tenskern.skeleton._internal import Poses, Tree, check_layout, vertical_axis

_MOST_TUNED = 1500


class ActionClassifier(ClassifierMixin, TakeMethods):  # type: ignore[misc]
    r"""Recognises actions in raw skeleton sequences, with one set of defaults for every layout.

    It cuts a sequence's idle ends, and pools whitened moments of its features over time, in five
    views: each bone's direction and velocity; each joint's path; all bones together; the
    distances between hands, feet, head and trunk; and those between two people. Kernel ridge
    regression gives each class a score, with the kernel

    .. math:: k(x, y) = 1 + g(x, y) + m\, g(\bar x, y), \qquad
        g(x, y) = \exp\Big(-\tfrac14 \sum_v w_v\, d_v(x, y)^2\Big),

    where :math:`\bar x` is the mirror image of x, and :math:`d_v` is the distance between the
    descriptors of view v in units of the training set's spread. `fit` tunes the weights w and m,
    the ridge, the probabilities and the threshold of `is_known` by leaving out one group at a time.

    Sequences are (frames, joints, 2 or 3) or (bodies, frames, joints, 2 or 3), of any lengths and
    in any unit. Lost joints and confidences are read as `tenskern.skeleton.preprocess` reads them.
    A sequence is judged as its mirror image if that is more familiar, unless left and right are
    different classes. A person who is partly out of view is judged by the joints that are seen.

    Parameters
    ----------
    layout
        The joints. Names with "left" and "right", or a hand's with "index" and "pinky" or
        "little", enable mirroring, and turning to the front.
    vertical
        The axis that points up or down in 3-D: 0, 1 or 2. By default the training bodies tell.
    coordinates
        2 if a third column holds confidences, and 3 if it is a depth. By default the values tell.
    max_pivots
        The most training sequences to keep, which bounds memory and the size of the file. Of a
        larger training set the classifier keeps `max_pivots` sequences, drawn evenly from the
        classes, and the others only fit their coefficients.
    boost_rare
        Raise the scores of classes that have under half the usual number of sequences.
    random_state
        The seed of the draw of pivots.
    progress
        Show progress bars.
    backend, device
        Where the pooling and the descriptors' products run: by default on the active backend.

    Attributes
    ----------
    classes_
        The labels, sorted if they can be.
    settings_
        What was tuned: each view's weight, "mirror", "duration", "ridge" and "sharpness".
    validation_accuracy_
        The accuracy on the held-out groups. It chose the settings, so it leans high. NaN if no
        class is in two groups, or if `fit_recordings` was given one class.
    validation_confusion_
        (classes, classes): how many held-out sequences of each class were taken for each class.
    vertical_
        The axis that was taken to point up or down.
    threshold_
        The least `familiarity` of a sequence that `is_known`.

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> train, test = (make_actions(n_subjects=3, n_repeats=1, seed=seed) for seed in (0, 1))
    >>> model = ActionClassifier(train.layout).fit(train.sequences, train.labels, train.subjects)
    >>> model.score(test.sequences, test.labels) > 0.9
    True

    See Also
    --------
    SCK : The descriptor that the views grew from, for any other learner.
    tenskern.plot.timeline : Draws what `detect` finds.
    """

    _poses: TrainingPoses | None

    def __init__(
        self,
        layout: Layout,
        *,
        vertical: int | None = None,
        coordinates: int | None = None,
        max_pivots: int = 4096,
        boost_rare: bool = True,
        random_state: Any = 0,
        progress: bool = False,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.layout = layout
        self.vertical = vertical
        self.coordinates = coordinates
        self.max_pivots = max_pivots
        self.boost_rare = boost_rare
        self.random_state = random_state
        self.progress = progress
        self.backend = backend
        self.device = device

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn from clips that each hold one action.

        Memory grows with the squares of the counts of pivots and of joints. A fit that clearly
        exceeds the process's limit raises `tenskern.backend.TooLargeError` before it starts.

        Parameters
        ----------
        X
            The raw sequences.
        y
            Their labels, of any hashable type. Numbers must be whole, as in scikit-learn.
        groups
            Each sequence's subject. Without it, validation leaves out each sequence together with
            the fifth of its class that is most like it, which stands for that person's other takes.
        sample_weight
            How much each sequence's error counts; only the ratios matter. A weight of zero leaves
            the sequence out. Weights settle conflicts between similar clips, but favour no class.
        """
        check_layout(self.layout)
        sequences = checked_sequences(X, self.layout, self.coordinates, fitted=False)
        classes, labels = encoded_classes("y", y, len(sequences))
        folds = 0 * labels if groups is None else encoded("groups", groups, len(labels))[1]
        weights = checked_weights(sample_weight, len(labels))
        used = np.flatnonzero(weights)
        present, labels = np.unique(labels[used], return_inverse=True)
        if len(classes := classes[present]) < 2:
            (only,) = classes.tolist()
            weighted = " of any weight" if len(used) < len(weights) else ""
            raise ValueError(
                f"y has the one class {only!r}{weighted}; a classifier needs two or more"
            )
        examples = Examples(labels, weights[used], folds[used], len(classes))
        return self._fit([sequences[i] for i in used], classes, examples, X)

    def _fit(
        self, sequences: list[Poses], classes: HostArray, examples: Examples, X: Sequences
    ) -> Self:
        """Fit to clean `sequences`, on the device of the user's `X`."""
        if not np.ptp(examples.folds):
            examples = replace(examples, folds=np.arange(len(sequences)))
        most = check_int("max_pivots", self.max_pivots, least=len(classes))
        drawn = spread_over_classes(examples.labels, self.random_state)
        kept, others = np.sort(drawn[:most]), np.sort(drawn[most:])
        chosen = [sequences[i] for i in kept]
        vertical = vertical_axis(chosen, self.layout, self.vertical)
        camera = Camera.of(self.layout, vertical)
        ensure_room(chosen, camera, len(others))

        with (
            self._placement(X) as place,
            progress_bar(self.progress, len(sequences), "item") as advance,
        ):
            pivots = KeptSequences.of(chosen, camera, place, advance)
            tuning = np.searchsorted(kept, np.sort(drawn[: min(most, _MOST_TUNED)]))
            more = [sequences[i] for i in others], examples.among(others)
            scorer, confusion = fit_scorer(
                pivots,
                examples.among(kept),
                tuning,
                more,
                place,
                advance,
                boosting=bool(self.boost_rare),
            )

        self.__dict__.pop("_coefficients", None)  # of a classifier from version 1, fitted again
        self._pivots: KeptSequences | FirstPivots = pivots
        self._model: Any = scorer
        self._notes, self._frame_scorer, self._poses = {}, None, None
        if not pivots.several:
            index = np.searchsorted(
                kept, np.sort(drawn[: min(most, max(MOST_CLIPS, len(classes)))])
            )
            self._poses = TrainingPoses.of(
                chosen,
                index,
                examples.among(kept),
                Tree(self.layout),
                boosting=bool(self.boost_rare),
            )
        self.classes_, self.threshold_, self.vertical_ = classes, scorer.threshold, vertical
        self.validation_confusion_ = confusion
        judged = confusion.sum() * (len(classes) > 1)
        self.validation_accuracy_ = float(confusion.trace() / (judged or np.nan))
        tuned = dict(vars(scorer.settings))
        shares = np.divide(tuned.pop("weights"), sum(scorer.settings.weights)).tolist()
        self.settings_ = dict(zip(VIEWS, shares, strict=False)) | tuned
        return self

    def predict(self, X: Any) -> Any:
        """The (n,) labels."""
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def decision_function(self, X: Any) -> Any:
        """(n, classes) scores, near 1 for the right class and 0 for the others.

        Of two classes it is (n,), and positive for ``classes_[1]``.
        """
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> Any:
        """(n, classes) probabilities: a softmax of the scores, calibrated on held-out groups."""
        return self._probabilities(self._scores(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, for labels of any type."""
        predicted = self.predict(X)
        classes, labels = encoded("y", y, len(predicted))
        return float(np.average(predicted == classes[labels], weights=sample_weight))

    def familiarity(self, X: Any) -> Any:
        """(n,) values from 0 to 1: how like the training clips of its class each sequence is.

        It is the predicted class's score under a narrower kernel without an intercept, less a
        quarter of the norm of the other classes' scores. Unlike a probability it falls to 0 far
        from every class. It is also 0 for a sequence that hardly moves, unless that class is a
        still pose.
        """
        return np.concatenate([x.familiarity for x in self._batches(X, "familiarity")])

    def is_known(self, X: Any) -> Any:
        """(n,) bools: whether each sequence shows one of the actions that were learnt.

        They are ``familiarity(X) >= threshold_``. `fit` sets the threshold so that just over 90%
        of the held-out groups' sequences pass; it needs no examples of the unknown.
        """
        return self._probabilities_and_known(X)[1]

    def explain(self, X: Sequences) -> list[Explanation]:
        """Say which joints and which frames gave each clip its class.

        A part is what the class's score loses when that joint is held still on the body, or when
        the pose is held through that stretch of time. A still pose has no such parts.

        Returns
        -------
        For each clip, an object with its `label`, and with `joints` and `frames`: arrays of
        shares that add up to 1.

        See Also
        --------
        tenskern.plot.explanation : Draws one on the skeleton.
        """
        recognizer, found = self._recognizer("explanations"), []
        sequences = checked_sequences(X, self.layout_, self.n_coordinates_)
        with (
            self._placement(X) as place,
            progress_bar(self.progress, len(sequences), "item") as bar,
        ):
            predict = partial(recognizer.predict, place=place)
            for x in sequences:
                acting = x if recognizer.pivots.several else recognizer.actors([x], place)[0][0]
                found.append(explained(acting, predict, Tree(self.layout_), self.classes_))
                bar(1)
        return found

    def predict_all(self, X: Sequences) -> dict[str, HostArray]:
        """`predict_proba` and `is_known` from one pass, under "probabilities" and "known".

        A classifier that the first release fitted gives only the probabilities.
        """
        if not hasattr(self, "threshold_"):
            return {"probabilities": self.predict_proba(X)}
        return dict(zip(("probabilities", "known"), self._probabilities_and_known(X), strict=True))

    @property
    def layout_(self) -> Layout:
        """The joints that it was fitted to."""
        return self._pivots.camera.layout

    @property
    def n_coordinates_(self) -> int:
        """2 or 3, as in the sequences that it was fitted to."""
        return self._pivots.coordinates

    def _recognizer(self, use: str) -> Recognizer:
        check_is_fitted(self)
        if isinstance(self._pivots, FirstPivots):
            raise ValueError(
                f"this ActionClassifier was fitted by a release that had no {use}; it still "
                "predicts, but for that it must be fitted again"
            )
        if self._model.sided is None:  # the release that stored it did not work this out
            with self._placement(None) as place:
                self._model = self._model.with_sides(self._pivots, place)
        return Recognizer(self._pivots, self._model, self._poses)

    def _scores(self, X: Any) -> Any:
        check_is_fitted(self)
        if not isinstance(pivots := self._pivots, FirstPivots):
            return np.concatenate([x.scores for x in self._batches(X, "scores")])
        sequences = checked_sequences(X, pivots.camera.layout, pivots.coordinates)
        with (
            self._placement(X) as place,
            progress_bar(self.progress, len(sequences), "item") as bar,
        ):
            return pivots.kernel(sequences, self._model, place, bar) @ self._coefficients

    def _probabilities(self, scores: Any) -> Any:
        return softmax(self.settings_["sharpness"] * scores, axis=1)

    def _probabilities_and_known(self, X: Any) -> tuple[Any, Any]:
        """`predict_proba` and `is_known`, from one pass over the sequences."""
        batches = [(x.scores, x.familiarity) for x in self._batches(X, "is_known")]
        scores, familiarity = map(np.concatenate, zip(*batches, strict=True))
        return self._probabilities(scores), familiarity >= self.threshold_

    def _batches(self, X: Any, use: str) -> Iterator[Predictions]:
        recognizer = self._recognizer(use)
        sequences = checked_sequences(X, self._pivots.camera.layout, self._pivots.coordinates)
        with progress_bar(self.progress, len(sequences), "item") as advance:
            for some in even_slices(len(sequences), BATCH):
                yield self._predictions(recognizer, sequences[some], X)
                advance(some.stop - some.start)

    def _predictions(
        self, recognizer: Recognizer, sequences: list[Poses], X: Any = None
    ) -> Predictions:
        """Of clean `sequences`, on the device of the user's `X`."""
        with self._placement(X) as place:
            return recognizer.predict(sequences, place)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.allow_nan = True
        return tags
