"""`ActionClassifier`'s kernel, and its tuning by ridge regression's closed-form validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from tenskern.learn._stored import record

WEIGHTS = (2, 1, 1)
_MIXES = [(6, 1, 1), (2, 4, 1), (2, 1, 3), (1, 8, 1)]
_WIDTH = 0.25
_DURATION_WEIGHT = 0.03
_LOG_SHARPNESS = (-2.0, 4.0)


@dataclass(frozen=True)
class Distances:
    """Squared distances between two sets of sequences, in units of the training set's mean."""

    views: Any  # (sides, views, n, m): to each sequence and then, if any, to its mirror image
    duration: Any  # (n, m)

    def among(self, index: Any) -> "Distances":
        rows = index[:, None]
        return Distances(self.views[:, :, rows, index], self.duration[rows, index])


@record("action-model")
@dataclass(frozen=True)
class Model:
    """All that is tuned."""

    weights: tuple[float, ...]  # of the views
    mirror: float  # of the kernel with the mirror image; under 1, so that left differs from right
    ridge: float = 1e-3
    sharpness: float = 8.0  # of the softmax that turns scores into probabilities

    def kernel(self, distances: Distances) -> Any:
        """A Gaussian of the weighted distances; the added 1 stands for an intercept."""
        mean = np.tensordot(np.divide(self.weights, sum(self.weights)), distances.views, (0, 1))
        sides = np.exp(-_WIDTH * (mean + _DURATION_WEIGHT * distances.duration))
        return 1 + sides[0] + self.mirror * sides[-1]

    def regularized(self, gram: Any) -> tuple[Any, float]:
        """The Gram matrix with the ridge, which is relative to its variance; and that ridge."""
        ridge = self.ridge * max(float(gram.diagonal().mean() - gram.mean()), 1e-3)
        return gram + ridge * np.eye(len(gram)), ridge


def tuned(start: Model, distances: Distances, targets: Any, folds: Any) -> tuple[Model, float]:
    """The model that predicts held-out folds best, and its accuracy on them.

    One setting changes at a time, and only for a gain in log loss of over one standard error.
    Items whose class is in no other fold are not scored; if that is all, `start` is kept.
    """
    labels = targets.argmax(axis=1)
    members = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    scored = np.bincount(np.unique([labels, folds], axis=1)[0])[labels] > 1
    if not scored.any():
        return start, float("nan")

    def validated(model: Model) -> tuple[Model, Any, float]:
        scores = _held_out(model.regularized(model.kernel(distances))[0], targets, members)[scored]
        sharpness, losses = _calibrated(scores, targets[scored])
        accuracy = float(np.mean(scores.argmax(axis=1) == labels[scored]))
        return replace(model, sharpness=sharpness), losses, accuracy

    best, losses, accuracy = validated(start)
    for changes in _changes(start):
        rivals = [validated(replace(best, **change)) for change in changes]
        rival = min(rivals, key=lambda result: result[1].sum())
        gains = losses - rival[1]
        if gains.mean() > gains.std() / np.sqrt(len(gains)) + 1e-3:
            best, losses, accuracy = rival
    return best, accuracy


def _changes(start: Model) -> Iterator[list[dict[str, Any]]]:
    if start.mirror:
        yield [{"mirror": 0.0}, {"mirror": 0.9}]
    yield [{"weights": mix} for mix in _MIXES]
    yield [{"ridge": 0.1}, {"ridge": 1.0}]


def _held_out(gram: Any, targets: Any, members: list[Any]) -> Any:
    """Each fold's scores from a fit to the other folds, all from one inverse."""
    inverse = np.linalg.inv(gram)
    coefficients, scores = inverse @ targets, targets.copy()
    for fold in members:
        scores[fold] -= np.linalg.solve(inverse[fold[:, None], fold], coefficients[fold])
    return scores


def _calibrated(scores: Any, targets: Any) -> tuple[float, Any]:
    """The softmax's best sharpness, and each item's log loss at it.

    As in Platt's method the targets hold a little doubt, lest no error mean certainty.
    """
    doubt = 1 / (len(targets) + 2)
    soft = (1 - doubt) * targets + doubt / targets.shape[1]

    def losses(log_sharpness: float) -> Any:
        return -(soft * log_softmax(np.exp(log_sharpness) * scores, axis=1)).sum(axis=1)

    best = minimize_scalar(lambda x: losses(x).sum(), bounds=_LOG_SHARPNESS, method="bounded").x
    return float(np.exp(best)), losses(best)
