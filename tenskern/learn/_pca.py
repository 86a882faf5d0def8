"""Kernel principal component analysis."""

from typing import Any, Self

import numpy as np
from sklearn import decomposition
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from tenskern._arrays import Array
from tenskern._utils import check_int
from tenskern.learn._kernel import KernelEstimator


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):  # type: ignore[misc]
    """The leading principal components in a kernel's feature space, by scikit-learn's solver.

    With ``H K H = V diag(l) V'`` the centred Gram matrix, an item's coordinates are
    ``diag(l)^(-1/2) V' H (k(x) - mean_i k(X_i))``.

    Parameters
    ----------
    kernel, kernel_params, repair, backend, device
        See `tenskern.learn`. The kernel must be conditionally definite at least; one that is
        not is clipped after the warning, since a variance cannot be negative.
    n_components
        None keeps all whose variance is not zero.
    random_state
        For the iterative eigensolver, which finds few components of many items.

    Attributes
    ----------
    eigenvalues_ : (components,)
        Of the centred Gram matrix, largest first.

    Examples
    --------
    >>> from tenskern.grassmann import subspace
    >>> X = subspace(np.random.default_rng(0).normal(size=(10, 6, 2)), 2)
    >>> KernelPCA(n_components=3).fit_transform(X).shape
    (10, 3)
    """

    def __init__(
        self,
        kernel: Any = "projection",
        n_components: int | None = None,
        *,
        kernel_params: dict[str, Any] | None = None,
        repair: str | None = None,
        random_state: Any = 0,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.repair = kernel, kernel_params, repair
        self.n_components, self.random_state = n_components, random_state
        self.backend, self.device = backend, device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """`fit`, and the coordinates of the same items."""
        count = None if self.n_components is None else check_int("n_components", self.n_components)
        with self._placement(X) as place:
            gram = self._fit_gram(self._validate(X, reset=True), place, fallback="clip")
        options = {"kernel": "precomputed", "random_state": self.random_state}
        solver = decomposition.KernelPCA(count, **options).fit(gram)
        # The solver takes the matrix for data, and would keep it. These are all that is needed.
        values = solver.eigenvalues_.astype(float)
        real = values > len(gram) * np.finfo(gram.dtype).eps * np.abs(gram).max()
        axes = solver.eigenvectors_ * real / np.sqrt(np.where(real, values, 1))
        kept = real if count is None else slice(None)
        self.eigenvalues_, self._axes = (values * real)[kept], (axes - axes.mean(axis=0))[:, kept]
        self._origin, self._n_features_out = gram.mean(axis=0, dtype=float), self._axes.shape[1]
        return self._coordinates(gram)

    def transform(self, X: Any) -> Array:
        """The (n, components) coordinates."""
        return self._map_rows(X, self._coordinates)

    def _coordinates(self, rows: Array) -> Array:
        return ((rows - self._origin) @ self._axes).astype(rows.dtype, copy=False)
