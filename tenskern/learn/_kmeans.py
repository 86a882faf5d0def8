"""k-means in a kernel's feature space, and on the manifold itself."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from tenskern.backend._ops import Array
from tenskern.backend._options import choice, whole
from tenskern.kernels._nystrom import subset
from tenskern.learn._geometry import checked_bases, distances, mean_of, stack_means
from tenskern.learn._items import ItemsEstimator, at_most
from tenskern.learn._kernel import KernelEstimator
from tenskern.learn._means import FeatureMeans


class KernelKMeans(ClusterMixin, KernelEstimator):  # type: ignore[misc]
    """Lloyd's algorithm in a kernel's feature space, from k-means++ starts.

    Parameters
    ----------
    n_clusters
    kernel, kernel_params, repair, backend, device
        See `tenskern.learn`. The kernel must be conditionally definite at least.
    n_init
        How many starts; the one that ends with the least inertia is kept.
    max_iter
        For each start.
    random_state

    Attributes
    ----------
    labels_ : (n,)
    inertia_
        The sum of the items' squared distances to their centres.
    n_iter_

    Examples
    --------
    >>> angles = np.radians([0, 175, 85, 90])
    >>> lines = np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, :, None]
    >>> labels = KernelKMeans(2, random_state=0).fit_predict(lines)
    >>> (labels == labels[0]).tolist()
    [True, True, False, False]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        kernel: Any = "projection",
        kernel_params: dict[str, Any] | None = None,
        n_init: int = 10,
        max_iter: int = 300,
        repair: str | None = None,
        random_state: Any = None,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.repair = kernel, kernel_params, repair
        self.n_clusters, self.n_init, self.max_iter = n_clusters, n_init, max_iter
        self.random_state, self.backend, self.device = random_state, backend, device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster `X`."""
        with self._placement(X) as place:
            items = self._validate(X, reset=True)
            search = _Search.of(self, len(items))
            gram = self._fit_gram(items, place)
        own = gram.diagonal()[:, None]

        def update(labels: Array) -> tuple[FeatureMeans, Array]:
            means, scores = FeatureMeans.of(gram, labels, search.clusters)
            return means, own + scores

        best = search.run(lambda chosen: own + own[chosen].T - 2 * gram[chosen].T, update)
        self._means, self.labels_, self.inertia_, self.n_iter_ = best
        return self

    def predict(self, X: Any) -> Array:
        """The nearest centre."""
        return self._map_rows(X, lambda rows: self._means.nearest(rows))


class IntrinsicKMeans(ClusterMixin, ItemsEstimator):  # type: ignore[misc]
    """Lloyd's algorithm on (n, d, p) bases or `ModeSubspaces`, whose centres are subspaces too.

    Parameters
    ----------
    n_clusters, n_init, max_iter, random_state
        As for `KernelKMeans`.
    metric
        "geodesic", with Karcher means, or "projection", whose means have a closed form.
    backend, device
        Where to compute; by default on the active backend.

    Attributes
    ----------
    cluster_centers_
        In the form of `X`.
    labels_, inertia_, n_iter_

    Examples
    --------
    >>> angles = np.radians([10, 170, 80, 100])
    >>> lines = np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, :, None]
    >>> round(IntrinsicKMeans(2, random_state=0).fit(lines).inertia_ / math.radians(10) ** 2, 6)
    4.0
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "geodesic",
        n_init: int = 3,
        max_iter: int = 100,
        random_state: Any = None,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters, self.n_init, self.max_iter = n_clusters, n_init, max_iter
        self.metric, self.random_state = metric, random_state
        self.backend, self.device = backend, device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster `X`."""
        metric = choice("metric", self.metric, ("geodesic", "projection"))
        known: dict[int, tuple[Array, list[Array]]] = {}  # most clusters stop changing early

        def update(labels: Array) -> tuple[Any, Array]:
            for cluster in range(search.clusters):
                members = np.flatnonzero(labels == cluster)
                if cluster not in known or not np.array_equal(known[cluster][0], members):
                    known[cluster] = members, mean_of(placed, members, metric)
            centres = stack_means(items, [mean for _, mean in known.values()])
            return centres, distances(placed, place(centres), metric) ** 2

        with self._placement(X) as place:
            items = checked_bases(self._validate(X, reset=True))
            search, placed = _Search.of(self, len(items)), place(items)
            best = search.run(lambda i: distances(placed, subset(placed, i), metric) ** 2, update)
        self.cluster_centers_, self.labels_, self.inertia_, self.n_iter_ = best
        return self

    def predict(self, X: Any) -> Array:
        """The nearest centre."""
        check_is_fitted(self)
        with self._placement(X) as place:
            items = checked_bases(self._validate(X, reset=False), self.cluster_centers_)
            return distances(place(items), place(self.cluster_centers_), self.metric).argmin(1)


@dataclass(frozen=True)
class _Search:
    """Lloyd's algorithm, for any notion of a centre."""

    size: int
    clusters: int
    starts: int
    steps: int
    random: Any

    @classmethod
    def of(cls, estimator: Any, size: int) -> "_Search":
        clusters = at_most("n_clusters", whole("n_clusters", estimator.n_clusters), size)
        starts, steps = whole("n_init", estimator.n_init), whole("max_iter", estimator.max_iter)
        return cls(size, clusters, starts, steps, check_random_state(estimator.random_state))

    def run(
        self, to_items: Callable[[Array], Array], update: Callable[[Array], tuple[Any, Array]]
    ) -> tuple[Any, Array, float, int]:
        """The best start's centres, labels, inertia and number of steps.

        ``to_items(indices)`` gives all the items' squared distances to some of them, and
        ``update(labels)`` the centres and the squared distances to those.
        """
        runs = (self._descend(self._seed(to_items), update) for _ in range(self.starts))
        centres, squares, steps, settled = min(runs, key=lambda run: run[1].min(axis=1).sum())
        if not settled:
            message = f"k-means was still moving after {steps} iterations; raise max_iter"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return centres, squares.argmin(axis=1), float(squares.min(axis=1).sum()), steps

    def _seed(self, to_items: Callable[[Array], Array]) -> Array:
        """Greedy k-means++: of a few draws for each seed, the one that lowers the inertia most."""
        columns = [to_items(self.random.randint(self.size, size=1))[:, 0]]
        nearest = columns[0].astype(float).clip(0)
        for _ in range(self.clusters - 1):
            odds = nearest / nearest.sum() if nearest.any() else None
            trials = to_items(
                self.random.choice(self.size, 2 + int(math.log(self.clusters)), p=odds)
            )
            columns.append(trials[:, np.minimum(nearest[:, None], trials).sum(axis=0).argmin()])
            nearest = np.minimum(nearest, columns[-1]).clip(0)
        return np.stack(columns, axis=1)

    def _descend(
        self, squares: Array, update: Callable[[Array], tuple[Any, Array]]
    ) -> tuple[Any, Array, int, bool]:
        labels, inertia = self._assign(squares), math.inf
        for step in range(1, self.steps + 1):
            centres, squares = update(labels)
            before, labels = (labels, inertia), self._assign(squares)
            inertia = squares.min(axis=1).sum(dtype=float)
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
