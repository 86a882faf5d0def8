"""From the pivots' features to a kernel: which views count, and how much."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from tenskern._arrays import Array
from tenskern._engine import run_tasks
from tenskern.backend import to_numpy
from tenskern.learn._base import Place
from tenskern.learn._tensor._evidence import Evidence, distances_within, packed, tuned
from tenskern.learn._tensor._model import PivotKernel
from tenskern.learn._tensor._relevance import entry_gains
from tenskern.learn._tensor._views import DECORRELATED, ENTRIES, GAINS, WEIGHTED, Views, threads_for

_PAIRS_SAMPLED = 8192
_LEAST_SHARE = 0.005  # a view with less is not worth computing
# Weighted entries have seen the targets, which flatters them. They must cut the held-out error by
# this share, and in classification by this many tensors.
_LEAST_CUT, _FEWEST_CORRECTED = 0.15, 6


@dataclass(frozen=True)
class _Candidate:
    """A tuned kernel, every view's share, its loss, and its Gram matrix on the tuned rows."""

    kernel: PivotKernel
    shares: dict[str, float]
    loss: float
    gram: Array


@dataclass(frozen=True)
class Tuning:
    """Tunes a kernel on those `rows` of the pivots whose targets are in `evidence`."""

    evidence: Evidence
    rows: Array
    place: Place
    classifies: bool

    def kernel(
        self, views: Views, features: dict[str, Array], advance: Callable[[], None]
    ) -> tuple[PivotKernel, dict[str, float], Array | None]:
        """The kernel, every view's share, and the pivots' Gram matrix if all were tuned on."""
        distances, gains = self._distances(features.values())
        best = self._candidate(views, features, distances[:-1], gains, advance)
        entrywise = best.shares[ENTRIES] + best.shares.get(DECORRELATED, 0)
        if entrywise > 0.5 / len(features):  # or else other views clearly do better than entries
            best = self._with_weighted_entries(best, features, distances, gains) or best
        return best.kernel, best.shares, best.gram if len(self.rows) == best.kernel.count else None

    def _with_weighted_entries(
        self, plain: _Candidate, features: dict[str, Array], distances: Array, gains: Array
    ) -> _Candidate | None:
        """The kernel with that view too, if it is clearly better."""
        views, error = plain.kernel.views, self._error(plain)
        needed = min(error * (1 - _LEAST_CUT), error - _FEWEST_CORRECTED * self.classifies)
        shape, ordered = views.entries_shape, views.preparation.ordered
        entries = features[ENTRIES]
        found = needed > 0 and entry_gains(self.evidence, entries[self.rows], shape, ordered)
        if not found:
            return None
        weights, price = found
        centre = views.statistics[f"{ENTRIES}/centre"] * weights.ravel()
        learnt = {GAINS: weights, f"{WEIGHTED}/centre": centre}
        features = features | {WEIGHTED: entries * weights.ravel()}
        (distances[-1], _), gain = self._distances([features[WEIGHTED]])
        views = replace(views, statistics=views.statistics | learnt)
        other = self._candidate(views, features, distances, np.r_[gains, gain], lambda: None)
        return other if other.loss + price < plain.loss and self._error(other) < needed else None

    def _candidate(
        self,
        views: Views,
        features: dict[str, Array],
        distances: Array,
        gains: Array,
        advance: Callable[[], None],
    ) -> _Candidate:
        weights, shares, loss = tuned(self.evidence, distances, advance)
        names, kept = list(features), np.flatnonzero(shares >= _LEAST_SHARE)
        weights = replace(weights, summed=weights.summed[kept], rates=weights.rates[kept])
        pivots = {names[i]: features[names[i]] for i in kept}
        kernel = PivotKernel(views, pivots, gains[kept], weights)
        shares = np.where(shares >= _LEAST_SHARE, shares / shares[kept].sum(), 0)
        ranked = {names[i]: float(shares[i]) for i in np.argsort(-shares, kind="stable")}
        gram, upper = np.empty((len(self.rows),) * 2), np.triu_indices(len(self.rows))
        gram[upper] = gram.T[upper] = kernel.of_distances(self.place(distances[i]) for i in kept)
        return _Candidate(kernel, ranked, loss, gram)

    def _error(self, candidate: _Candidate) -> float:
        """How many held-out tensors get the wrong class, or the sum of their squared errors."""
        evidence, targets = self.evidence, self.evidence.targets
        inverse = evidence.inverse(candidate.gram, candidate.kernel.weights.noise)[0]
        scores = evidence.held_out(inverse)[0]
        if self.classifies:  # a column's least target is minus its class's share
            wrong = (scores - targets.min(0)).argmax(1) != targets.argmax(1)
            return float(evidence.weights @ wrong)
        return float(evidence.weights @ np.sum((scores - targets) ** 2, axis=1))

    def _distances(self, features: Collection[Array]) -> tuple[Array, Array]:
        """Each view's packed squared distances over their median, and 1 over that median.

        The distances have a spare row at the end, for one more view.
        """
        count, dtype = len(self.rows), next(iter(features)).dtype
        found = np.empty((len(features) + 1, count * (count + 1) // 2), dtype)
        gains = np.zeros(len(features))

        def measure(task: tuple[int, Array]) -> None:
            i, x = task
            x = self.place(x if len(x) == count else x[self.rows])
            products = to_numpy(x @ x.T)
            distances = packed(distances_within(products)).clip(0)
            # Equal tensors do not count, and a view that varies only by rounding is switched off.
            apart = distances[:: len(distances) // _PAIRS_SAMPLED + 1]
            apart = apart[apart > max(1e-5 * np.median(np.diag(products)), 1e-8 * x.shape[1])]
            gains[i] = 1 / np.median(apart) if len(apart) else 0
            found[i] = distances * float(gains[i])

        widest_first = sorted(enumerate(features), key=lambda task: -task[1].shape[1])
        run_tasks(measure, widest_first, threads_for(count**2))
        return found, gains
