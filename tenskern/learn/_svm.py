"""The support vector machine."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.svm import SVC

from tenskern.backend._ops import Array
from tenskern.learn._items import gallery_allowed, in_batches
from tenskern.learn._kernel import KernelEstimator


class KernelSVC(ClassifierMixin, KernelEstimator):  # type: ignore[misc]
    """scikit-learn's `SVC` on subspaces or tensors.

    With this library's kernels, it keeps and compares only the support vectors.

    Parameters
    ----------
    kernel, kernel_params, repair, backend, device
        See `tenskern.learn`. The kernel must be conditionally definite at least.
    C, class_weight, tol
        As for `sklearn.svm.SVC`.

    Attributes
    ----------
    classes_
    support_
        The indices of the support vectors.

    Examples
    --------
    >>> lines = [[[1], [0]], [[0], [1]]]
    >>> KernelSVC().fit(lines, ["flat", "upright"]).predict([[[0.6], [0.8]]]).tolist()
    ['upright']
    """

    def __init__(
        self,
        kernel: Any = "projection",
        *,
        kernel_params: dict[str, Any] | None = None,
        C: float = 1.0,
        class_weight: Any = None,
        tol: float = 1e-3,
        repair: str | None = None,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.repair = kernel, kernel_params, repair
        self.C, self.class_weight, self.tol = C, class_weight, tol
        self.backend, self.device = backend, device

    def fit(self, X: Any, y: Any) -> Self:
        """Solve the machine, one class against one."""
        with self._placement(X) as place:
            items = self._validate(X, reset=True)
            codes = self._encode(y, len(items))
            gram = self._fit_gram(items, place)
        solver = SVC(kernel="precomputed", C=self.C, class_weight=self.class_weight, tol=self.tol)
        with gallery_allowed():
            self.solver_ = solver.fit(gram, self.classes_[codes])
        self.support_ = solver.support_
        if self._correction is None and self._own_kernel():
            self._keep(self.X_fit_, np.sort(self.support_))
        return self

    def predict(self, X: Any) -> Array:
        """The labels."""
        return self._solve(X, "predict")

    def decision_function(self, X: Any) -> Array:
        """A score for each class, or one in all for two classes."""
        return self._solve(X, "decision_function")

    def _solve(self, X: Any, method: str) -> Array:
        def compute(rows: Array) -> Array:
            if rows.shape[1] == self.solver_.shape_fit_[0]:
                return getattr(self.solver_, method)(rows)
            return in_batches(widened, rows, self.solver_.shape_fit_[0])

        def widened(rows: Array) -> Array:
            full = np.zeros((len(rows), self.solver_.shape_fit_[0]))
            full[:, np.sort(self.support_)] = rows
            return getattr(self.solver_, method)(full)

        return self._map_rows(X, compute)
