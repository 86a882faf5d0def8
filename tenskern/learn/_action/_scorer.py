"""From distances to scores, and to whether an action is known at all."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tenskern._arrays import HostArray
from tenskern._engine import even_slices
from tenskern.learn._action._labels import spread_over_classes
from tenskern.learn._action._pivots import BATCH, Descriptors, KeptSequences
from tenskern.learn._action._ridge import (
    Distances,
    Examples,
    Regression,
    Settings,
    calibrated,
    held_out,
    held_out_with_neighbours,
    tuned,
)
from tenskern.learn._action._threads import on_threads
from tenskern.learn._base import Place
from tenskern.learn._stored import record
from tenskern.skeleton._internal import Poses

_REJECTED = 0.095  # the share of held-out sequences that `is_known` turns away
_UNTUNED_THRESHOLD = 0.2
_BLOCK = 4 * BATCH  # rows of a Gram matrix that a thread computes at a time
_GIVEN_UP = 0.015  # the share of the common classes' held-out sequences that rare ones may take
_STILL = 0.06  # body sizes; a class whose calmer clips move less than this may be a held pose
# A mirror image changes the class only if it is clearly more familiar than the sequence, or if the
# sequence's own familiarity is under `_STRANGE` of the threshold. The lead that counts as clear is
# a share of that familiarity: `_LEAD` times the settings' rivalry, which spreads the margins.
_LEAD, _STRANGE = 1.5, 0.5
_SIDE_VOTERS = 10  # pivots of each class whose mirror images tell whether it has a side
_SIDE_LEAST = 0.3  # of the threshold: a mirror image that is less familiar passes for nothing
_CALMEST = 0.4  # of those clips' motion: any less, and a clip of a moving class is not known
LEAST_MOTION = _CALMEST * _STILL  # that any moving class asks for


@dataclass(frozen=True)
class Predictions:
    """What a `Scorer` makes of some sequences."""

    scores: Any  # (n, classes)
    margins: Any  # (n,): near 1 for a training sequence, and 0 or less for nothing like its class
    lively: Any  # (n,): whether it moves enough for its class
    mirrored: Any  # (n,): whether the scores are those of its mirror image
    spans: Any  # (n, 2): the half-open range of frames between its idle ends

    def among(self, index: HostArray) -> "Predictions":
        return Predictions(*(values[index] for values in vars(self).values()))

    @property
    def familiarity(self) -> Any:
        """(n,), from 0 to 1."""
        return np.clip(self.margins, 0, 1) * self.lively


@record("action-machine")
@dataclass(frozen=True, eq=False)
class Scorer:
    """Two kernel ridge regressions: one names the class, and a narrower one says how sure to be."""

    settings: Settings
    coefficients: Any  # (pivots, classes)
    narrow_coefficients: Any
    boosts: Any  # (classes,): the factor of each one's scores
    threshold: float  # the least familiarity of a known sequence
    least_motions: Any  # (classes,): 0 for a pose that is held still
    durations: Any  # (classes, 2): the frames of each one's short and long sequences
    sided: Any = None  # (classes,): whether each one's mirror image is another class

    def predict(self, distances: Distances, items: Descriptors, *, several: bool) -> Predictions:
        """Of each item, or of its mirror image if that is clearly more familiar.

        An image of a `sided` class does not count. One of the item's own class lends it its margin.
        `several` people seldom all change hands, so their image must also be known.
        """
        scores, margins = self._scores(distances)
        mirrored = np.zeros(len(scores), bool)
        if len(distances.views) > 1:
            image_scores, image_margins = self._scores(distances.mirrored)
            best = image_scores.argmax(axis=1)
            better = (image_margins > margins) & ~self.sided[best]
            agreed = best == scores.argmax(axis=1)
            clear = image_margins > (1 + _LEAD * self.settings.rivalry) * margins
            strange, known = margins < _STRANGE * self.threshold, image_margins >= self.threshold
            mirrored = better & np.where(agreed | several, clear & known, clear | strange)
            scores[mirrored] = image_scores[mirrored]
            margins = np.where(mirrored | better & agreed, image_margins, margins)
        lively = items.motions >= self.least_motions[scores.argmax(axis=1)]
        return Predictions(scores, margins, lively, mirrored, items.spans)

    def with_sides(self, pivots: KeptSequences, place: Place) -> "Scorer":
        """With `sided` set, from what the pivots' mirror images are taken for.

        Two classes are each other's mirror images if each one's mostly pass for the other.
        """
        classes = len(self.boosts)
        if not pivots.camera.sided:
            return replace(self, sided=np.zeros(classes, bool))
        # A pivot's largest coefficient is nearly always its class's, so this samples every class.
        order = spread_over_classes(self.narrow_coefficients.argmax(axis=1), 0)
        distances = pivots.distances(pivots.own.among(order[: _SIDE_VOTERS * classes]), place)
        own, (scores, margins) = self._scores(distances)[0], self._scores(distances.mirrored)
        labels, passing = own.argmax(axis=1), np.zeros((classes, classes))
        np.add.at(passing, (labels, scores.argmax(axis=1)), margins >= _SIDE_LEAST * self.threshold)
        mostly = 2 * passing >= np.bincount(labels, minlength=classes).clip(1)[:, None]
        np.fill_diagonal(mostly, False)
        return replace(self, sided=(mostly & mostly.T).any(axis=1))

    def _scores(self, distances: Distances) -> tuple[Any, Any]:
        """The scores, and the best class's margin."""
        scores = self.settings.kernel(distances) @ self.coefficients * self.boosts
        narrow = self.settings.narrow_kernel(distances) @ self.narrow_coefficients * self.boosts
        return scores, self.settings.margins(narrow, scores.argmax(axis=1))


def fit_scorer(
    pivots: KeptSequences,
    examples: Examples,
    tuning: Any,
    more: tuple[list[Any], Examples],
    place: Place,
    advance: Callable[[int], None],
    *,
    boosting: bool,
) -> tuple[Scorer, Any]:
    """A scorer, and the weighted (true, predicted) counts of its validation.

    `examples` are the pivots', and `tuning` indexes those to validate on. `more` are the training
    sequences that are not pivots.
    """
    own, (others, extra) = pivots.own, more
    whole = len(tuning) == len(examples.labels)
    tuning = slice(None) if whole else tuning
    distances, judged = pivots.distances(own.among(tuning), place, tuning), examples.among(tuning)
    settings = tuned(distances, judged)
    counts = np.bincount(np.r_[examples.labels, extra.labels])
    settings, boosts, leniencies, threshold, confusion = _validate(
        settings, distances, judged, counts * boosting
    )

    grams = _kernels(settings, distances) if whole else _grams(settings, pivots, place)
    del distances
    regressions = [Regression(settings, gram, examples, more=bool(others)) for gram in grams]
    del grams

    def kernels(sequences: list[Poses]) -> HostArray:
        rows = _kernels(settings, pivots.distances(pivots.describe(sequences, place), place))
        advance(len(sequences))
        return rows

    for some in even_slices(len(others), 4 * _BLOCK):
        batches = [others[some][x] for x in even_slices(some.stop - some.start, _BLOCK)]
        for regression, rows in zip(
            regressions, np.hstack(on_threads(kernels, batches)), strict=True
        ):
            regression.add(rows, extra.among(some))
    wide, narrow = on_threads(Regression.coefficients, regressions)
    scorer = Scorer(settings, wide, narrow * leniencies, boosts, threshold, *_habits(own, examples))
    return scorer.with_sides(pivots, place), confusion


def _kernels(settings: Settings, distances: Distances) -> HostArray:
    """(2, n, m): the wide kernel, and the narrow one."""
    return np.stack([settings.kernel(distances), settings.narrow_kernel(distances)])


def _grams(settings: Settings, pivots: KeptSequences, place: Place) -> HostArray:
    """The `_kernels` between all pivots, from the blocks on and above the diagonal."""
    own = pivots.own
    grams = np.empty((2, len(own.spans), len(own.spans)))

    def fill(some: slice) -> None:
        later = slice(some.start, None)
        block = _kernels(settings, pivots.distances(own.among(some), place, later))
        grams[:, some, later], grams[:, later, some] = block, block.swapaxes(1, 2)

    on_threads(fill, even_slices(len(own.spans), _BLOCK))
    return grams


def _validate(
    settings: Settings, distances: Distances, examples: Examples, counts: HostArray
) -> tuple[Settings, HostArray, HostArray, float, HostArray]:
    """The calibrated settings, the boosts, the leniencies, the threshold and the confusion matrix.

    All come from held-out scores. Without groups, a sequence is held out with its neighbours.
    """
    wide, narrow = (
        settings.regularized(kernel(distances), examples.weights)
        for kernel in (settings.kernel, settings.narrow_kernel)
    )
    grouped = len(np.unique(examples.folds)) < len(examples.folds)
    leave_out = held_out if grouped else held_out_with_neighbours
    scored, scores = examples.scored, leave_out(wide, examples)
    judged = examples.among(scored)
    boosts = _boosts(scores[scored], judged, counts)
    best, confusion = (scores * boosts).argmax(axis=1), np.zeros((examples.classes,) * 2)
    np.add.at(confusion, (judged.labels, best[scored]), judged.weights)
    if not scored.any():
        return settings, boosts, np.ones(len(boosts)), _UNTUNED_THRESHOLD, confusion

    settings = replace(settings, sharpness=calibrated(scores[scored], judged)[0])
    narrow = (leave_out(narrow, examples) * boosts)[scored]
    leniencies = _leniencies(settings.margins(narrow, judged.labels), judged)
    values = settings.margins(narrow * leniencies, best[scored]).clip(0, 1)
    # As in conformal prediction, the rank allows for the new sequence itself.
    rank = _REJECTED * (scored.sum() + 1)
    share = max(rank - 1, 0) / scored.sum()
    threshold = np.quantile(values, share, weights=judged.weights, method="inverted_cdf")
    # Too few sequences to hold that rank say little of how low a known one may fall.
    threshold = max(float(threshold) * min(0.5 + rank / 2, 1), 1e-3)
    return settings, boosts, leniencies, threshold, confusion


def _boosts(scores: HostArray, examples: Examples, counts: HostArray) -> Any:
    """Factors for the scores of the classes with under half the usual count of sequences.

    Regression gives a class of few sequences low scores. They are raised as far as they can be
    before they take more than `_GIVEN_UP` of the other classes' held-out sequences.
    """
    if not counts.any():
        return np.ones(len(counts))
    usual = np.median(np.repeat(counts, counts))
    rarity = np.maximum(1 / counts - 2 / usual, 0)
    common = rarity[examples.labels] == 0
    scores, labels = scores[common], examples.labels[common]
    needed = np.sum(scores.argmax(axis=1) == labels) - _GIVEN_UP * len(labels)
    for strength in np.geomspace(max(usual**0.5, 1.2), 1.2, 12):
        boosts = 1 + strength * rarity
        if np.sum((scores * boosts).argmax(axis=1) == labels) >= needed:
            break
    return boosts


def _leniencies(margins: HostArray, examples: Examples) -> HostArray:
    """Factors for the narrow scores, which ask less of a class whose held-out `margins` are low.

    They go only halfway to making the classes alike, since each has few margins to go by.
    """
    present, factors = np.unique(examples.labels), np.ones(examples.classes)
    usual = 0.1 + np.array([np.median(margins[examples.labels == x]) for x in present]).clip(0)
    factors[present] = np.sqrt(usual.mean() / usual).clip(0.7, 1.5)
    return factors


def _habits(own: Descriptors, examples: Examples) -> tuple[Any, Any]:
    """Each class's least motion, and its range of lengths."""
    members = [examples.labels == label for label in range(examples.classes)]
    calm = np.array([np.quantile(own.motions[x], 0.1) for x in members])
    durations = np.array([np.quantile(own.durations[x], [0.1, 0.9]) for x in members])
    return np.where(calm < _STILL, 0, _CALMEST * calm), durations
