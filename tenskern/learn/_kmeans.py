"""k-means in a kernel's feature space, and on the manifold itself."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from tenskern._arrays import Array, ArrayLike, ItemsLike, KernelLike, LabelsLike, RandomStateLike
from tenskern._utils import check_choice
from tenskern.kernels._internal import subset
from tenskern.learn._geometry import MEAN_METRICS, checked_bases, distances, mean_of, stack_means
from tenskern.learn._items import ItemsEstimator, weights_of
from tenskern.learn._kernel import KernelEstimator
from tenskern.learn._lloyd import Search
from tenskern.learn._means import FeatureMeans


class KernelKMeans(ClusterMixin, KernelEstimator):  # type: ignore[misc]
    r"""k-means clustering in a kernel's feature space.

    With :math:`\phi(x) \cdot \phi(y) = k(x, y)`, Lloyd's algorithm from k-means++ starts lowers

    .. math:: \sum_i w_i\, \lVert \phi(x_i) - c_i \rVert^2 ,

    where :math:`c_i` is the weighted mean of item i's cluster. The kernel must be conditionally
    definite at least.

    Parameters
    ----------
    n_clusters : int
        How many clusters to find.
    kernel : str or callable
        On bases "projection", "binet-cauchy", "plucker" or "geometric-mean"; on tensors
        "sum-product", "sum", "product" or "dusk"; on sets of vectors "pooling"; a function
        ``k(X, Y)``; or "precomputed".
    kernel_params : dict, optional
        The kernel's options, such as ``{"kind": "rbf"}``. Without a bandwidth among them, it is
        the training set's median.
    n_init : int
        How many times to start; the result with the least inertia is kept.
    max_iter : int
        The most iterations from one start.
    random_state : int or RandomState, optional
        Seeds the starts.
    repair : {"clip", "flip", None}
        If the kernel is less definite than needed: zero or flip the negative eigenvalues, or warn.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    labels_ : (n,)
        Each training item's cluster.
    inertia_ : float
        The sum above.
    n_iter_ : int
        The iterations that the best start took.

    Examples
    --------
    >>> angles = np.radians([0, 175, 85, 90])
    >>> lines = np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, :, None]
    >>> labels = KernelKMeans(2, random_state=0).fit_predict(lines)
    >>> (labels == labels[0]).tolist()
    [True, True, False, False]

    See Also
    --------
    IntrinsicKMeans : Clusters whose centres are subspaces.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        kernel: KernelLike = "projection",
        kernel_params: dict[str, Any] | None = None,
        n_init: int = 10,
        max_iter: int = 300,
        repair: str | None = "clip",
        random_state: RandomStateLike = None,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.repair = kernel, kernel_params, repair
        self.n_clusters, self.n_init, self.max_iter = n_clusters, n_init, max_iter
        self.random_state, self.backend, self.device = random_state, backend, device

    def fit(self, X: ItemsLike, y: LabelsLike = None, sample_weight: ArrayLike = None) -> Self:
        """Cluster `X`, under the (n,) weights if given."""
        with self._placement(X) as place:
            items = self._validate(X, reset=True)
            weights = weights_of(sample_weight, len(items))
            kept = np.flatnonzero(weights)
            search, gram = Search.of(self, weights[kept]), self._fit_gram(items, place, kept)
        gram = gram.astype(float, copy=False)
        own = gram.diagonal()[:, None]

        def update(labels: Array) -> tuple[FeatureMeans, Array]:
            means, scores = FeatureMeans.of(gram, labels, search.weights)
            return means, own + scores

        best = search.run(lambda chosen: own + own[chosen].T - 2 * gram[chosen].T, update)
        self._means, labels, self.inertia_, self.n_iter_ = best
        self.labels_ = labels if weights.all() else self.predict(X)
        return self

    def predict(self, X: ItemsLike) -> Array:
        """The (n,) indices of the nearest centres."""
        return self._map_rows(X, lambda rows: self._means.nearest(rows))


class IntrinsicKMeans(ClusterMixin, ItemsEstimator):  # type: ignore[misc]
    r"""k-means clustering of subspaces, with subspaces for centres.

    `X` is (n, d, p) bases, or `ModeSubspaces`. Lloyd's algorithm from k-means++ starts lowers

    .. math:: \sum_i w_i\, d(X_i, C_i)^2 ,

    where :math:`C_i` is the weighted `tenskern.grassmann.mean` of item i's cluster.

    Parameters
    ----------
    n_clusters : int
        How many clusters to find.
    metric : {"geodesic", "projection"}
        The distance d. Geodesic means are found by iteration, and projection means in one step.
    n_init : int
        How many times to start; the result with the least inertia is kept.
    max_iter : int
        The most iterations from one start.
    random_state : int or RandomState, optional
        Seeds the starts.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    cluster_centers_
        The centres, in the form of `X`.
    labels_ : (n,)
        Each training item's cluster.
    inertia_ : float
        The sum above.
    n_iter_ : int
        The iterations that the best start took.

    Examples
    --------
    >>> angles = np.radians([10, 170, 80, 100])
    >>> lines = np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, :, None]
    >>> centres = IntrinsicKMeans(2, random_state=0).fit(lines).cluster_centers_
    >>> sorted(abs(centres[:, :, 0]).round(6).tolist())
    [[0.0, 1.0], [1.0, 0.0]]

    See Also
    --------
    KernelKMeans : Clusters in a kernel's feature space.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "geodesic",
        n_init: int = 3,
        max_iter: int = 100,
        random_state: RandomStateLike = None,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters, self.n_init, self.max_iter = n_clusters, n_init, max_iter
        self.metric, self.random_state = metric, random_state
        self.backend, self.device = backend, device

    def fit(self, X: ItemsLike, y: LabelsLike = None, sample_weight: ArrayLike = None) -> Self:
        """Cluster `X`, under the (n,) weights if given."""
        metric = check_choice("metric", self.metric, MEAN_METRICS)
        known: dict[int, tuple[Array, list[Array]]] = {}  # most clusters stop changing early

        def update(labels: Array) -> tuple[Any, Array]:
            for cluster in range(search.clusters):
                members = np.flatnonzero(labels == cluster)
                if cluster not in known or not np.array_equal(known[cluster][0], members):
                    known[cluster] = members, mean_of(placed, members, search.weights, metric)
            centres = stack_means(items, [mean for _, mean in known.values()])
            return centres, distances(placed, place(centres), metric) ** 2

        with self._placement(X) as place:
            items = checked_bases(self._validate(X, reset=True))
            weights = weights_of(sample_weight, len(items))
            kept = np.flatnonzero(weights)
            search, placed = Search.of(self, weights[kept]), place(subset(items, kept))
            best = search.run(lambda i: distances(placed, subset(placed, i), metric) ** 2, update)
        self.cluster_centers_, labels, self.inertia_, self.n_iter_ = best
        self.labels_ = labels if weights.all() else self.predict(X)
        return self

    def predict(self, X: ItemsLike) -> Array:
        """The (n,) indices of the nearest centres."""
        check_is_fitted(self)
        with self._placement(X) as place:
            items = checked_bases(self._validate(X, reset=False), self.cluster_centers_)
            return distances(place(items), place(self.cluster_centers_), self.metric).argmin(1)
