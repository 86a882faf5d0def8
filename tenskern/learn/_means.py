"""Classification by the nearest class mean."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from tenskern._arrays import Array, ArrayLike, ItemsLike, LabelsLike
from tenskern._utils import check_choice
from tenskern.kernels._internal import subset
from tenskern.learn._geometry import MEAN_METRICS, checked_bases, distances, mean_of, stack_means
from tenskern.learn._kernel import KernelEstimator
from tenskern.learn._stored import record


@record("feature-means")
@dataclass(frozen=True, eq=False)
class FeatureMeans:
    """The weighted means of groups of items in a kernel's feature space."""

    groups: Array  # each item's
    shares: Array  # each item's, of its group's mean
    norms: Array  # the means', squared

    @classmethod
    def of(cls, gram: Array, groups: Array, weights: Array) -> tuple["FeatureMeans", Array]:
        """The means, and the items' squared distances to them less their own k(x, x)."""
        shares = weights / np.bincount(groups, weights)[groups]
        products = _averaged(gram, groups, shares)
        norms = np.bincount(groups, shares * products[np.arange(len(groups)), groups])
        return cls(groups, shares, norms), norms - 2 * products

    def nearest(self, rows: Array) -> Array:
        """The nearest mean to each item whose kernel values these are."""
        return (self.norms - 2 * _averaged(rows.T, self.groups, self.shares)).argmin(axis=1)


def _averaged(columns: Array, groups: Array, shares: Array) -> Array:
    """(m, groups) kernel values of the means, from the (items, m) of their items."""
    return (sparse.csr_array((shares, (groups, np.arange(len(groups))))) @ columns).T


class NearestMean(ClassifierMixin, KernelEstimator):  # type: ignore[misc]
    r"""A classifier that gives the class whose mean is nearest.

    Without a kernel, `X` is (n, d, p) bases or `ModeSubspaces`, and a class's mean is the subspace

    .. math:: \arg\min_M \sum_i w_i\, d(M, X_i)^2

    over its items. With a kernel it is their weighted mean in feature space.

    Parameters
    ----------
    metric : {"geodesic", "projection"}
        The distance d. A kernel, which must be conditionally definite at least, replaces it.
    kernel : str or callable
        On bases "projection", "binet-cauchy", "plucker" or "geometric-mean"; on tensors
        "sum-product", "sum", "product" or "dusk"; on sets of vectors "pooling"; a function
        ``k(X, Y)``; or "precomputed".
    kernel_params : dict, optional
        The kernel's options, such as ``{"kind": "rbf"}``. Without a bandwidth among them, it is
        the training set's median.
    repair : {"clip", "flip", None}
        If the kernel is less definite than needed: zero or flip the negative eigenvalues, or warn.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    classes_ : (classes,)
    means_
        One subspace for each class, in the form of `X`; None with a kernel.

    Examples
    --------
    >>> lines = [[[1], [0]], [[0.8], [0.6]], [[0], [1]]]
    >>> NearestMean().fit(lines, [3, 3, 7]).predict([[[0.6], [0.8]], [[0.28], [0.96]]])
    array([3, 7])

    See Also
    --------
    NeighborsClassifier : Compares with every training item instead.
    tenskern.grassmann.mean : The mean of subspaces.
    """

    def __init__(
        self,
        *,
        metric: str = "geodesic",
        kernel: Any = None,
        kernel_params: dict[str, Any] | None = None,
        repair: str | None = "clip",
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.repair = kernel, kernel_params, repair
        self.metric, self.backend, self.device = metric, backend, device

    def fit(self, X: ItemsLike, y: LabelsLike, sample_weight: ArrayLike = None) -> Self:
        """Find the classes' means, under the (n,) weights if given."""
        check_choice("metric", self.metric, MEAN_METRICS)
        with self._placement(X) as place:
            items = self._validate(X, reset=True)
            kept, codes, weights = self._encode_weighted(y, sample_weight, len(items))
            if self._uses_kernel():
                gram = self._fit_gram(items, place, kept)
                self.means_, self._means = None, FeatureMeans.of(gram, codes, weights)[0]
            else:
                placed = place(subset(checked_bases(items), kept))
                groups = [np.flatnonzero(codes == code) for code in range(len(self.classes_))]
                means = [mean_of(placed, group, weights, self.metric) for group in groups]
                self.means_ = stack_means(items, means)
        return self

    def predict(self, X: ItemsLike) -> Array:
        """The (n,) labels."""
        check_is_fitted(self)
        if self.means_ is None:
            return self.classes_[self._map_rows(X, self._means.nearest)]
        with self._placement(X) as place:
            items = checked_bases(self._validate(X, reset=False), self.means_)
            return self.classes_[distances(place(items), place(self.means_), self.metric).argmin(1)]
