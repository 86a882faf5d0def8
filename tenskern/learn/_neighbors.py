"""Classification by the nearest neighbours."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from tenskern._arrays import Array, ItemsLike, LabelsLike
from tenskern._utils import check_int
from tenskern.kernels._internal import subset
from tenskern.learn._geometry import checked_bases, distances
from tenskern.learn._items import at_most, in_batches
from tenskern.learn._kernel import KernelEstimator


class NeighborsClassifier(ClassifierMixin, KernelEstimator):  # type: ignore[misc]
    r"""A classifier that gives the commonest label among the nearest training items.

    Of tied labels the first wins. Without a kernel, `X` is (n, d, p) bases or `ModeSubspaces`. With
    one, which need not be definite, the squared distance is

    .. math:: k(x, x) + k(y, y) - 2\, k(x, y) .

    Parameters
    ----------
    n_neighbors : int
        How many items vote.
    metric : str
        "geodesic", or another that `tenskern.grassmann.distance` names. A kernel replaces it.
    kernel : str or callable
        On bases "projection", "binet-cauchy", "plucker" or "geometric-mean"; on tensors
        "sum-product", "sum", "product" or "dusk"; on sets of vectors "pooling"; a function
        ``k(X, Y)``; or "precomputed".
    kernel_params : dict, optional
        The kernel's options, such as ``{"kind": "rbf"}``. Without a bandwidth among them, it is
        the training set's median.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    classes_ : (classes,)

    Examples
    --------
    >>> lines = [[[1], [0]], [[0.8], [0.6]], [[0], [1]]]
    >>> NeighborsClassifier().fit(lines, [3, 5, 7]).predict([[[0.6], [0.8]]])
    array([5])

    See Also
    --------
    KernelLSH : Approximate neighbours in a large collection.
    """

    _needs = None

    def __init__(
        self,
        n_neighbors: int = 1,
        *,
        metric: str = "geodesic",
        kernel: Any = None,
        kernel_params: dict[str, Any] | None = None,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.n_neighbors, self.metric = n_neighbors, metric
        self.kernel, self.kernel_params = kernel, kernel_params
        self.backend, self.device = backend, device

    def fit(self, X: ItemsLike, y: LabelsLike) -> Self:
        """Keep the training items."""
        with self._placement(X) as place:
            items = self._validate(X, reset=True)
            self._codes, everyone = self._encode(y, len(items)), np.arange(len(items))
            at_most("n_neighbors", check_int("n_neighbors", self.n_neighbors), len(items))
            if self._uses_kernel():
                items = self._bind(items, place)
                self._keep(items)
                blocks = (
                    self._gram(items, place, everyone[i]) for i in gen_batches(len(items), 64)
                )
                self._norms: Array = np.concatenate([x.diagonal().astype(float) for x in blocks])
            else:
                self._norms, self.X_fit_ = None, subset(checked_bases(items), everyone)
                first = place(self.X_fit_[:1])
                distances(first, first, self.metric)  # refuses a wrong metric now
        return self

    def kneighbors(self, X: ItemsLike, n_neighbors: int | None = None) -> tuple[Array, Array]:
        """The distances and indices of the nearest training items, each (n, neighbours).

        With a kernel the first is ``k(y, y) - 2 k(x, y)``: the squared distance less the query's
        own k(x, x), which a precomputed matrix does not hold.
        """
        check_is_fitted(self)
        asked = self.n_neighbors if n_neighbors is None else n_neighbors
        count = at_most("n_neighbors", check_int("n_neighbors", asked), len(self._codes))

        def nearest(far: Array) -> Array:
            found = np.sort(np.argpartition(far, count - 1, axis=1)[:, :count], axis=1)
            found = np.take_along_axis(found, _at(far, found).argsort(axis=1, kind="stable"), 1)
            return np.rec.fromarrays([_at(far, found), found])

        if self._norms is not None:
            pairs = self._map_rows(X, lambda rows: nearest(self._norms - 2 * rows))
        else:
            with self._placement(X) as place:
                items = checked_bases(self._validate(X, reset=False), self.X_fit_)
                kept = place(self.X_fit_)
                pairs = in_batches(
                    lambda batch: nearest(distances(place(batch), kept, self.metric)),
                    items,
                    4 * len(kept),
                )
        return np.array(pairs["f0"]), np.array(pairs["f1"])

    def predict_proba(self, X: ItemsLike) -> Array:
        """(n, classes): each class's share of the neighbours."""
        indices = self.kneighbors(X)[1]
        votes = np.zeros((len(indices), len(self.classes_)))
        np.add.at(votes, (np.arange(len(indices))[:, None], self._codes[indices]), 1)
        return votes / indices.shape[1]

    def predict(self, X: ItemsLike) -> Array:
        """The (n,) labels."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]


def _at(values: Array, indices: Array) -> Array:
    return np.take_along_axis(values, indices, axis=1)
