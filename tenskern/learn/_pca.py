"""Kernel principal component analysis."""

from typing import Any, Self

import numpy as np
from scipy.sparse.linalg import eigsh
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state

from tenskern._arrays import Array, ItemsLike, KernelLike, LabelsLike, RandomStateLike
from tenskern._utils import check_int
from tenskern.learn._base import is_single
from tenskern.learn._gram import centre, largest, leading_spectrum, owned
from tenskern.learn._kernel import KernelEstimator


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):  # type: ignore[misc]
    r"""Kernel principal component analysis: the directions of most variance in feature space.

    Let H subtract the mean, and :math:`H K H = V \Lambda V^\top` be the centred Gram matrix. An
    item's coordinates are

    .. math:: \Lambda^{-1/2} V^\top H \Big(k(x) - \frac1n \sum_i k(x_i)\Big) .

    The kernel must be conditionally definite at least. One that is not is always
    repaired, since a variance cannot be negative.

    Parameters
    ----------
    kernel : str or callable
        On bases "projection", "binet-cauchy", "plucker" or "geometric-mean"; on tensors
        "sum-product", "sum", "product" or "dusk"; on sets of vectors "pooling"; a function
        ``k(X, Y)``; or "precomputed".
    n_components : int, optional
        How many to keep; by default all whose variance is not zero.
    kernel_params : dict, optional
        The kernel's options, such as ``{"kind": "rbf"}``. Without a bandwidth among them, it is
        the training set's median.
    repair : {"clip", "flip", None}
        If the kernel is less definite than needed: zero or flip the negative eigenvalues, or warn.
    random_state : int or RandomState
        Seeds the iterative eigensolver, which finds few components of many items.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    eigenvalues_ : (components,)
        Those of the centred Gram matrix, largest first.

    Examples
    --------
    >>> from tenskern.grassmann import subspace
    >>> X = subspace(np.random.default_rng(0).normal(size=(10, 6, 2)), 2)
    >>> KernelPCA(n_components=3).fit_transform(X).shape
    (10, 3)

    See Also
    --------
    tenskern.plot.kernel_embedding : Draws the first two components.
    """

    _matrices = 2

    def __init__(
        self,
        kernel: KernelLike = "projection",
        n_components: int | None = None,
        *,
        kernel_params: dict[str, Any] | None = None,
        repair: str | None = "clip",
        random_state: RandomStateLike = 0,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.repair = kernel, kernel_params, repair
        self.n_components, self.random_state = n_components, random_state
        self.backend, self.device = backend, device

    def fit(self, X: ItemsLike, y: LabelsLike = None) -> Self:
        """Find the components."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: ItemsLike, y: LabelsLike = None) -> Array:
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

    def transform(self, X: ItemsLike) -> Array:
        """The (n, components) coordinates."""
        return self._map_rows(X, lambda rows: (rows - self._origin) @ self._axes, like=True)
