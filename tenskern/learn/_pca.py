"""Kernel principal component analysis."""

from typing import Any, Self

import numpy as np
from scipy.sparse.linalg import eigsh
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state

from tenskern._arrays import Array
from tenskern._utils import check_int
from tenskern.learn._base import is_single
from tenskern.learn._gram import centre, largest, leading_spectrum, owned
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

    _matrices = 2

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
        single = is_single(gram) or is_single(self.X_fit_)
        # Rounding in the matrix, or else in the items, whose square shows in the variances.
        eps = max(np.finfo(gram.dtype).eps, single * (8 * float(np.finfo(np.float32).eps)) ** 2)
        floor, gram = len(gram) * eps * largest(gram), owned(gram)
        self._origin = gram.mean(axis=0)
        values, vectors = self._leading(centre(gram), count)
        del gram
        kept = np.count_nonzero(values > floor) if count is None else len(values)
        self.eigenvalues_ = np.where(values > floor, values, 0)[:kept]
        vectors = vectors[:, :kept].copy()
        vectors *= [np.sign(x[np.abs(x).argmax()]) for x in vectors.T]
        roots = np.sqrt(self.eigenvalues_)
        coordinates = np.multiply(vectors, roots, dtype=np.float32 if single else float)
        vectors *= (roots > 0) / np.where(roots > 0, roots, 1)
        vectors -= vectors.mean(axis=0)
        self._axes, self._n_features_out = vectors, kept
        return coordinates

    def _leading(self, gram: Array, count: int | None) -> tuple[Array, Array]:
        """The largest eigenvalues first, with their vectors. Lanczos finds few of many sooner."""
        side, random = len(gram), check_random_state(self.random_state)
        if count is not None and count < 10 and side > 200 and largest(gram):
            values, vectors = eigsh(gram, count, which="LA", v0=random.uniform(-1, 1, side))
        else:
            values, vectors = leading_spectrum(gram, min(count or side, side))
        return values[::-1], vectors[:, ::-1]

    def transform(self, X: Any) -> Array:
        """The (n, components) coordinates."""
        return self._map_rows(X, lambda rows: (rows - self._origin) @ self._axes, like=True)
