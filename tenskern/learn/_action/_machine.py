"""From distances to scores, and to a verdict on whether an action is known at all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenskern._engine import even_slices
from tenskern.learn._action._pivots import BATCH, Described, KeptSequences
from tenskern.learn._action._ridge import (
    Distances,
    Examples,
    Regression,
    Settings,
    held_out,
    held_out_with_neighbours,
    tuned,
)
from tenskern.learn._base import Place
from tenskern.learn._stored import record

_REJECTED = 0.08  # the share of held-out sequences that `is_known` turns away
_UNTUNED_THRESHOLD = 0.2
_GIVEN_UP = 0.015  # the share of the common classes' held-out sequences that rare ones may take
_STILL = 0.06  # body sizes; a class whose calmer clips move less than this may be a held pose
_CALMEST = 0.4  # of those clips' motion: any less, and a clip of a moving class is not known


@dataclass(frozen=True)
class Verdicts:
    """What a `Machine` makes of some sequences."""

    scores: Any  # (n, classes)
    familiarity: Any  # (n,): near 1 for a training sequence, and 0 for nothing like its best class


@record("action-machine")
@dataclass(frozen=True, eq=False)
class Machine:
    """Two kernel ridge regressions: one names the class, and a narrower one says how sure to be."""

    settings: Settings
    coefficients: Any  # (pivots, classes)
    narrow_coefficients: Any
    boosts: Any  # (classes,): the factor of each one's scores
    threshold: float  # the least familiarity of a known sequence
    least_motions: Any  # (classes,): 0 for a pose that is held still
    durations: Any  # (classes, 2): the frames of each one's short and long sequences

    def verdicts(self, distances: Distances, motions: Any) -> Verdicts:
        scores = self.settings.kernel(distances) @ self.coefficients * self.boosts
        narrow = self.settings.narrow_kernel(distances) @ self.narrow_coefficients * self.boosts
        best = scores.argmax(axis=1)
        return Verdicts(scores, _familiarity(narrow, best) * (motions >= self.least_motions[best]))


def fitted_machine(
    pivots: KeptSequences,
    examples: Examples,
    tuning: Any,
    more: tuple[list[Any], Examples],
    boosting: bool,
    place: Place,
    advance: Callable[[int], None],
) -> tuple[Machine, Any]:
    """A machine, and the weighted (true, predicted) counts of its validation.

    `examples` are the pivots', and `tuning` indexes those to validate on. `more` are the training
    sequences that are not pivots.
    """
    own, (others, extra) = pivots.own, more
    whole = len(tuning) == len(examples.labels)
    tuning = slice(None) if whole else tuning
    distances, judged = pivots.distances(own.among(tuning), place, tuning), examples.among(tuning)
    settings = tuned(distances, judged)
    counts = np.bincount(np.r_[examples.labels, extra.labels])
    boosts, threshold, confusion = _validated(settings, distances, judged, counts * boosting)

    kernels = settings.kernel, settings.narrow_kernel
    blocks = (pivots.distances(own.among(x), place) for x in even_slices(len(own.spans), 4 * BATCH))
    grams = np.hstack([[k(block) for k in kernels] for block in ([distances] if whole else blocks)])
    regressions = [Regression(settings, gram, examples, bool(others)) for gram in grams]
    for some in even_slices(len(others), BATCH):
        distances = pivots.distances(pivots.described(others[some], place), place)
        for regression, kernel in zip(regressions, kernels, strict=True):
            regression.add(kernel(distances), extra.among(some))
        advance(some.stop - some.start)
    wide, narrow = (regression.coefficients() for regression in regressions)
    return Machine(settings, wide, narrow, boosts, threshold, *_habits(own, examples)), confusion


def _validated(
    settings: Settings, distances: Distances, examples: Examples, counts: Any
) -> tuple[Any, float, Any]:
    """The boosts, the threshold and the confusion matrix, all from held-out scores."""
    wide, narrow = (
        settings.regularized(kernel(distances), examples.weights)
        for kernel in (settings.kernel, settings.narrow_kernel)
    )
    scored, scores = examples.scored, held_out(wide, examples)
    judged = examples.among(scored)
    boosts = _boosts(scores[scored], judged, counts)
    confusion = np.zeros((examples.classes, examples.classes))
    np.add.at(confusion, (judged.labels, (scores * boosts)[scored].argmax(axis=1)), judged.weights)
    if not scored.any():
        return boosts, _UNTUNED_THRESHOLD, confusion

    grouped = len(np.unique(examples.folds)) < len(examples.folds)
    leave_out = held_out if grouped else held_out_with_neighbours
    scores = scores if grouped else leave_out(wide, examples)
    values = _familiarity(leave_out(narrow, examples) * boosts, (scores * boosts).argmax(axis=1))
    # As in conformal prediction, the rank allows for the new sequence itself.
    rank = _REJECTED * (scored.sum() + 1)
    share = max(rank - 1, 0) / scored.sum()
    threshold = np.quantile(values[scored], share, weights=judged.weights, method="inverted_cdf")
    # Too few sequences to hold that rank say little of how low a known one may fall.
    return boosts, max(float(threshold) * min(0.5 + rank / 2, 1), 1e-3), confusion


def _boosts(scores: Any, examples: Examples, counts: Any) -> Any:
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


def _familiarity(narrow: Any, best: Any) -> Any:
    """The narrow score of the `best` class, less half the norm of the other classes' scores."""
    own = narrow[np.arange(len(best)), best]
    rest = np.sqrt(np.maximum((narrow**2).sum(axis=1) - own**2, 0))
    return np.clip(own - rest / 2, 0, 1)


def _habits(own: Described, examples: Examples) -> tuple[Any, Any]:
    """Each class's least motion, and its range of lengths."""
    members = [examples.labels == label for label in range(examples.classes)]
    calm = np.array([np.quantile(own.motions[x], 0.1) for x in members])
    durations = np.array([np.quantile(own.durations[x], [0.1, 0.9]) for x in members])
    return np.where(calm < _STILL, 0, _CALMEST * calm), durations
