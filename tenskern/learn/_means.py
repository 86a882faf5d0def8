"""Classification by the nearest class mean."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from tenskern.backend._ops import Array
from tenskern.backend._options import choice
from tenskern.learn._geometry import checked_bases, distances, mean_of, stack_means
from tenskern.learn._kernel import KernelEstimator


@dataclass(frozen=True, eq=False)
class FeatureMeans:
    """The means of groups of items in a kernel's feature space."""

    weights: Any  # sparse (groups, items)
    norms: Array  # squared

    @classmethod
    def of(cls, gram: Array, labels: Array, groups: int) -> tuple["FeatureMeans", Array]:
        """The means, and the items' squared distances to them less their own k(x, x)."""
        shares = (1 / np.bincount(labels, minlength=groups)[labels]).astype(gram.dtype)
        everyone = np.arange(len(labels))
        weights = sparse.csr_array((shares, (labels, everyone)), shape=(groups, len(labels)))
        products = (weights @ gram).T
        norms = np.bincount(labels, shares * products[everyone, labels], groups)
        return cls(weights, norms), norms - 2 * products

    def nearest(self, rows: Array) -> Array:
        """The nearest mean to each item whose kernel values these are."""
        return (self.norms - 2 * (self.weights @ rows.T).T).argmin(axis=1)


class NearestMean(ClassifierMixin, KernelEstimator):  # type: ignore[misc]
    """The class whose mean is nearest: on the manifold, or in a kernel's feature space.

    Parameters
    ----------
    metric
        For (n, d, p) bases or `ModeSubspaces`: "geodesic", with Karcher means, or "projection".
    kernel, kernel_params, repair, backend, device
        See `tenskern.learn`. A kernel, conditionally definite at least, replaces `metric`.

    Attributes
    ----------
    classes_
    means_
        One subspace for each class, in the form of `X`; None with a kernel.

    Examples
    --------
    >>> lines = [[[1], [0]], [[0.8], [0.6]], [[0], [1]]]
    >>> NearestMean().fit(lines, [3, 3, 7]).predict([[[0.6], [0.8]], [[0.28], [0.96]]])
    array([3, 7])
    """

    def __init__(
        self,
        *,
        metric: str = "geodesic",
        kernel: Any = None,
        kernel_params: dict[str, Any] | None = None,
        repair: str | None = None,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.repair = kernel, kernel_params, repair
        self.metric, self.backend, self.device = metric, backend, device

    def fit(self, X: Any, y: Any) -> Self:
        """Find the means."""
        choice("metric", self.metric, ("geodesic", "projection"))
        with self._placement(X) as place:
            items = self._validate(X, reset=True)
            codes, count = self._encode(y, len(items)), len(self.classes_)
            if self._uses_kernel():
                gram = self._fit_gram(items, place)
                self.means_, self._means = None, FeatureMeans.of(gram, codes, count)[0]
            else:
                placed = place(checked_bases(items))
                groups = [np.flatnonzero(codes == code) for code in range(count)]
                self.means_ = stack_means(items, [mean_of(placed, g, self.metric) for g in groups])
        return self

    def predict(self, X: Any) -> Array:
        """The labels."""
        check_is_fitted(self)
        if self.means_ is None:
            return self.classes_[self._map_rows(X, self._means.nearest)]
        with self._placement(X) as place:
            items = checked_bases(self._validate(X, reset=False), self.means_)
            return self.classes_[distances(place(items), place(self.means_), self.metric).argmin(1)]
