"""Lloyd's algorithm, for any notion of a centre."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from tenskern._arrays import Array
from tenskern._utils import check_int
from tenskern.learn._items import at_most


@dataclass(frozen=True)
class Search:
    """The best of several descents from k-means++ starts."""

    weights: Array  # the items', all positive
    clusters: int
    starts: int
    steps: int
    random: Any

    @classmethod
    def of(cls, estimator: Any, weights: Array) -> "Search":
        clusters = at_most(
            "n_clusters", check_int("n_clusters", estimator.n_clusters), len(weights)
        )
        starts, steps = (
            check_int("n_init", estimator.n_init),
            check_int("max_iter", estimator.max_iter),
        )
        return cls(weights, clusters, starts, steps, check_random_state(estimator.random_state))

    def run(
        self, to_items: Callable[[Array], Array], update: Callable[[Array], tuple[Any, Array]]
    ) -> tuple[Any, Array, float, int]:
        """The best start's centres, labels, inertia and number of steps.

        ``to_items(indices)`` gives all the items' squared distances to some of them, and
        ``update(labels)`` the centres and the squared distances to those.
        """
        runs = (self._descend(self._seed(to_items), update) for _ in range(self.starts))
        centres, squares, steps, settled = min(runs, key=lambda run: self._inertia(run[1]))
        if not settled:
            message = f"k-means was still moving after {steps} iterations; raise max_iter"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return centres, squares.argmin(axis=1), self._inertia(squares), steps

    def _inertia(self, squares: Array) -> float:
        return float(self.weights @ squares.min(axis=1))

    def _seed(self, to_items: Callable[[Array], Array]) -> Array:
        """Greedy k-means++: of a few draws for each seed, the one that lowers the inertia most."""
        columns = [to_items(self._draw(self.weights, 1))[:, 0]]
        nearest = columns[0].astype(float).clip(0)
        for _ in range(self.clusters - 1):
            odds = self.weights * nearest if nearest.any() else self.weights
            trials = to_items(self._draw(odds, 2 + int(math.log(self.clusters))))
            inertias = self.weights @ np.minimum(nearest[:, None], trials)
            columns.append(trials[:, inertias.argmin()])
            nearest = np.minimum(nearest, columns[-1]).clip(0)
        return np.stack(columns, axis=1)

    def _draw(self, odds: Array, count: int) -> Array:
        if (odds == odds[0]).all():
            return self.random.randint(len(odds), size=count)
        return self.random.choice(len(odds), count, p=odds / odds.sum())

    def _descend(
        self, squares: Array, update: Callable[[Array], tuple[Any, Array]]
    ) -> tuple[Any, Array, int, bool]:
        labels, inertia = self._assign(squares), math.inf
        for step in range(1, self.steps + 1):
            centres, squares = update(labels)
            before, labels = (labels, inertia), self._assign(squares)
            inertia = self._inertia(squares)
            # The second test ends the cycles that ties and indefinite kernels can cause.
            if np.array_equal(before[0], labels) or inertia >= before[1]:
                return centres, squares, step, True
        return centres, squares, self.steps, False

    def _assign(self, squares: Array) -> Array:
        """The nearest centres; an empty cluster takes the farthest item that can be spared."""
        labels = squares.argmin(axis=1)
        counts = np.bincount(labels, minlength=self.clusters)
        for cluster in np.flatnonzero(counts == 0):
            item = np.where(counts[labels] > 1, squares.min(axis=1), -np.inf).argmax()
            counts[labels[item]] -= 1
            labels[item], counts[cluster] = cluster, 1
        return labels
