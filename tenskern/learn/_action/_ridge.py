"""`ActionClassifier`'s kernel, and its tuning by ridge regression's closed-form validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri
from scipy.optimize import minimize_scalar

from tenskern._arrays import HostArray
from tenskern._engine import serial_blas
from tenskern.learn._action._threads import on_threads
from tenskern.learn._stored import record

WEIGHTS = (2.5, 1.5, 2.25, 3.0, 4.0)  # of the views
# Factors of those weights in the narrow kernel. An unknown action often shares a known one's
# coordination and reach, but seldom its bones' directions and its joints' paths.
_EMPHASIS = (1.3, 2.3, 0.4, 0.55, 1.0)
_WIDTH = 0.25
_NARROW_WIDTH = 1.6
_LOG_SHARPNESS = (-2.0, 4.0)


@dataclass(frozen=True)
class Distances:
    """Squared distances between two sets of sequences, in units of the training set's mean."""

    views: Any  # (sides, views, n, m): to each sequence and then, if any, to its mirror image
    duration: Any  # (n, m)

    @property
    def mirrored(self) -> "Distances":
        """Those of the first set's mirror images."""
        return Distances(self.views[::-1], self.duration)


@dataclass(frozen=True)
class Examples:
    """What is known of some training sequences."""

    labels: Any  # indices of classes
    weights: Any  # positive, and about 1
    folds: Any
    classes: int

    def among(self, index: Any) -> "Examples":
        return Examples(self.labels[index], self.weights[index], self.folds[index], self.classes)

    @property
    def targets(self) -> Any:
        return np.eye(self.classes)[self.labels]

    @property
    def scored(self) -> Any:
        """Which can be validated, because their class is in another fold too."""
        return np.bincount(np.unique([self.labels, self.folds], axis=1)[0])[self.labels] > 1


@record("action-settings")
@dataclass(frozen=True)
class Settings:
    """All that is tuned, and the constants that differ between releases."""

    weights: tuple[float, ...]  # of the views
    mirror: float  # of the kernel with the mirror image; under 1, so that left differs from right
    duration: float = 0.0  # of the distance between log lengths
    ridge: float = 0.01
    sharpness: float = 8.0  # of the softmax that turns scores into probabilities
    emphasis: tuple[float, ...] = _EMPHASIS
    rivalry: float = 0.25  # the share of the other classes' narrow scores that a margin loses

    def kernel(self, distances: Distances) -> Any:
        """A Gaussian of the weighted distances; the added 1 stands for an intercept."""
        return 1 + self._gaussian(distances, self.weights, _WIDTH)

    def narrow_kernel(self, distances: Distances) -> Any:
        """One whose scores fall to zero away from the training set, and so tell what is known."""
        weights = tuple(x * factor for x, factor in zip(self.weights, self.emphasis, strict=False))
        return self._gaussian(distances, weights, _NARROW_WIDTH)

    def margins(self, narrow: HostArray, best: HostArray) -> HostArray:
        """The `narrow` score of the `best` class, less a share of the norm of the others'."""
        own = narrow[np.arange(len(best)), best]
        return own - self.rivalry * np.sqrt(np.maximum((narrow**2).sum(axis=1) - own**2, 0))

    def penalty(self, gram: HostArray) -> float:
        """The ridge in the units of this Gram matrix: relative to its variance."""
        return self.ridge * max(float(gram.diagonal().mean() - gram.mean()), 0.01)

    def regularized(self, gram: HostArray, weights: HostArray) -> Any:
        """The Gram matrix with the ridge. A sequence of twice the weight gets half of it."""
        result = gram.copy()
        result[np.diag_indices_from(gram)] += self.penalty(gram) / weights
        return result

    def _gaussian(self, distances: Distances, weights: tuple[float, ...], width: float) -> Any:
        shares = np.array(weights, "float32") / np.float32(sum(weights))
        mean = np.einsum("v,svnm->snm", shares, distances.views)
        sides = np.add(mean, self.duration * distances.duration)
        np.exp(np.multiply(sides, -width, out=sides), out=sides)
        return sides[0] + self.mirror * sides[-1]


def tuned(distances: Distances, examples: Examples) -> Settings:
    """The settings that predict held-out folds best.

    One setting changes at a time, and only for a gain in log loss of over one standard error.
    Sequences whose class is in no other fold are not scored; if that is all, nothing is tuned.
    """
    sides, views = distances.views.shape[:2]
    start, scored = Settings(WEIGHTS[:views], 0.5 if sides > 1 else 0.0), examples.scored
    if not scored.any():
        return start
    judged = examples.among(scored)

    def validated(settings: Settings) -> tuple[Settings, Any]:
        gram = settings.regularized(settings.kernel(distances), examples.weights)
        sharpness, losses = calibrated(held_out(gram, examples)[scored], judged)
        return replace(settings, sharpness=sharpness), losses

    best, losses = validated(start)
    for changes in _changes(start):
        rivals = on_threads(validated, [replace(best, **change) for change in changes])
        rival = min(rivals, key=lambda result: result[1].sum())
        gains = losses - rival[1]
        # Length ties a model to one frame rate, so it counts only if it saves much of the loss.
        needed = losses.mean() / 3 if "duration" in changes[0] else 1e-3
        if gains.mean() > gains.std() / np.sqrt(len(gains)) + needed:
            best, losses = rival
    return best


def held_out(gram: HostArray, examples: Examples) -> Any:
    """Each fold's scores from a fit to the other folds, all from one inverse."""
    inverse, scores = _inverse(gram), examples.targets
    coefficients = inverse @ scores
    order, sizes = np.argsort(examples.folds, kind="stable"), np.bincount(examples.folds)
    for size in np.unique(sizes[sizes > 0]):
        members = order[sizes[examples.folds[order]] == size].reshape(-1, size)
        blocks = inverse[members[:, :, None], members[:, None]]
        scores[members] -= np.linalg.solve(blocks, coefficients[members])
    return scores


def held_out_with_neighbours(gram: HostArray, examples: Examples) -> Any:
    """Each sequence's scores from a fit without the fifth of its class that is most like it.

    Where the groups are not known, those stand for the same person's other takes.
    """
    inverse, scores = _inverse(gram), examples.targets
    coefficients = inverse @ scores
    for i, label in enumerate(examples.labels):
        peers = np.flatnonzero(examples.labels == label)
        likeness = np.where(peers == i, np.inf, gram[i, peers])
        members = peers[np.argsort(-likeness)[: min(-(-len(peers) // 5), 30)]]
        scores[i] -= np.linalg.solve(inverse[members[:, None], members], coefficients[members])[0]
    return scores


def _inverse(gram: HostArray) -> HostArray:
    """Cholesky's method takes a third of the work, unless rounding has outweighed the ridge."""
    with serial_blas():
        factor, failed = dpotrf(gram.T)
        if failed:
            return np.linalg.inv(gram)
        upper = dpotri(factor, overwrite_c=True)[0]
    inverse = upper + upper.T
    np.fill_diagonal(inverse, upper.diagonal())
    return inverse


class Regression:
    """The pivots' coefficients, fitted to their own targets and to those of any more sequences."""

    def __init__(
        self, settings: Settings, gram: HostArray, pivots: Examples, *, more: bool
    ) -> None:
        if not more:
            self._normal, self._right = settings.regularized(gram, pivots.weights), pivots.targets
            return
        # Pivots that repeat each other leave directions that only rounding would decide.
        penalty, largest = settings.penalty(gram), gram.sum() / len(gram)
        self._normal, self._right = penalty * gram, np.zeros((len(gram), pivots.classes))
        self._normal[np.diag_indices_from(gram)] += (1e-6 * largest) ** 2 + 1e-4 * penalty
        self.add(gram, pivots)

    def add(self, rows: HostArray, examples: Examples) -> None:
        """Fit these sequences too, given their kernel values against the pivots."""
        roots = np.sqrt(examples.weights)[:, None]
        rows = rows * roots
        self._normal += rows.T @ rows
        self._right += rows.T @ (examples.targets * roots)

    def coefficients(self) -> Any:
        """(pivots, classes)."""
        return np.linalg.solve(self._normal, self._right)


def _changes(start: Settings) -> Iterator[list[dict[str, Any]]]:
    if start.mirror:
        yield [{"mirror": 0.2}, {"mirror": 0.95}]
    mixes = np.multiply(start.weights, 1 + 2 * np.eye(len(start.weights)))
    yield [{"weights": tuple(mix)} for mix in mixes.tolist()]
    yield [{"ridge": 0.2}, {"ridge": 1.0}]
    yield [{"duration": 0.3}]


def calibrated(scores: HostArray, examples: Examples) -> tuple[float, Any]:
    """The softmax's best sharpness, and each sequence's weighted log loss at it.

    As in Platt's method the targets hold a little doubt, lest no error mean certainty.
    """
    doubt = 1 / (len(scores) + 2)
    soft = (1 - doubt) * examples.targets + doubt / examples.classes
    soft *= examples.weights[:, None] / examples.weights.mean()
    scores = scores - scores.max(axis=1, keepdims=True)
    totals, expected = soft.sum(axis=1), np.vecdot(soft, scores)

    def losses(log_sharpness: float) -> Any:
        sharpness = np.exp(log_sharpness)
        return totals * np.log(np.exp(sharpness * scores).sum(axis=1)) - sharpness * expected

    best = minimize_scalar(
        lambda x: losses(x).sum(), bounds=_LOG_SHARPNESS, options={"xatol": 1e-3}
    ).x
    return float(np.exp(best)), losses(best)
