"""Graph-embedding discriminant analysis."""

from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.metrics import pairwise_distances_argmin

from tenskern._arrays import Array, using_backend
from tenskern._engine import safe_divisor
from tenskern._utils import check_int, check_number, check_positive
from tenskern.kernels._internal import centered
from tenskern.learn._items import at_most
from tenskern.learn._kernel import KernelEstimator


class GGDA(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, KernelEstimator):  # type: ignore[misc]
    """Grassmannian graph-embedding discriminant analysis, after Harandi et al. (CVPR 2011).

    As this library defines it: the graphs W_w and W_b link each item, both ways, with its
    nearest neighbours of the same and of other classes, by the kernel's distance. With D their
    degrees, the embedding ``A' k(x)`` holds the leading solutions of
    ``K (D_b - W_b + beta W_w) K a = lambda (K D_w K + r I) a``. An item takes the label of its
    nearest neighbour there. The kernel need not be definite.

    Parameters
    ----------
    kernel, kernel_params, backend, device
        See `tenskern.learn`.
    n_components
        By default one fewer than the classes.
    n_neighbors
        In each graph; fewer where a class has too few.
    beta
        The weight of keeping a class together, against that of pushing classes apart. Well
        below `n_neighbors`, the leading solutions split the classes.
    ridge
        r, as a fraction of the mean eigenvalue of ``K K`` for the centred K.

    Attributes
    ----------
    classes_
    components_ : (n, components)
        A.
    eigenvalues_ : (components,)
    embedding_ : (n, components)
        The training items' own.

    Examples
    --------
    >>> angles = np.radians([0, 10, 20, 80, 90, 100])
    >>> lines = np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, :, None]
    >>> GGDA().fit(lines, [0, 0, 0, 1, 1, 1]).predict([[[0.28], [0.96]]])
    array([1])
    """

    _needs = None

    def __init__(
        self,
        kernel: Any = "projection",
        n_components: int | None = None,
        *,
        kernel_params: dict[str, Any] | None = None,
        n_neighbors: int = 5,
        beta: float = 100.0,
        ridge: float = 1e-2,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.n_components = kernel, kernel_params, n_components
        self.n_neighbors, self.beta, self.ridge = n_neighbors, beta, ridge
        self.backend, self.device = backend, device

    def fit(self, X: Any, y: Any) -> Self:
        """Find the embedding."""
        neighbours, ridge = (
            check_int("n_neighbors", self.n_neighbors),
            check_positive("ridge", self.ridge),
        )
        beta = check_number("beta", self.beta, least=0)
        with self._placement(X) as place:
            items = self._validate(X, reset=True)
            size, self._codes = len(items), self._encode(y, len(items))
            asked = self.n_components
            count = (
                max(len(self.classes_) - 1, 1)
                if asked is None
                else check_int("n_components", asked)
            )
            at_most("n_components", count, size)
            gram = self._fit_gram(items, place).astype(float)
        scale = safe_divisor(np.abs(gram).max())
        unit = gram / scale
        squares = unit.diagonal()[:, None] + unit.diagonal() - 2 * unit
        same = self._codes[:, None] == self._codes
        within = _graph(squares, same & ~np.eye(size, dtype=bool), neighbours)
        between = _graph(squares, ~same, neighbours)
        pull = sparse.diags_array(between.sum(axis=1)) - between + beta * within
        spread = unit * within.sum(axis=1) @ unit
        floor = size * np.finfo(float).eps * spread.trace()  # keeps the Cholesky factor real
        spread[np.diag_indices(size)] += safe_divisor(max(ridge * _centred_power(unit), floor))
        top = (size - count, size - 1)
        values, vectors = linalg.eigh(unit @ (pull @ unit), spread, subset_by_index=top)
        vectors = vectors[:, ::-1] / scale
        signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])
        self.eigenvalues_, self.components_ = values[::-1], vectors * signs
        self.embedding_, self._n_features_out = gram @ self.components_, count
        return self

    def transform(self, X: Any) -> Array:
        """The (n, components) embedding."""
        return self._map_rows(X, lambda rows: (rows @ self.components_).astype(rows.dtype))

    def predict(self, X: Any) -> Array:
        """The label of the nearest training item in the embedding."""
        embedded = self._map_rows(X, lambda rows: rows @ self.components_)
        origin = self.embedding_.mean(axis=0)
        nearest = pairwise_distances_argmin(embedded - origin, self.embedding_ - origin)
        return self.classes_[self._codes[nearest]]


def _graph(squares: Array, allowed: Array, neighbours: int) -> Any:
    """Links each item with its nearest `allowed` ones, and those with it."""
    order = np.argsort(np.where(allowed, squares, np.inf), axis=1, kind="stable")[:, :neighbours]
    links = np.zeros_like(allowed)
    np.put_along_axis(links, order, True, axis=1)
    links &= allowed
    return sparse.csr_array(links | links.T, dtype=float)


def _centred_power(gram: Array) -> float:
    with using_backend("numpy"):
        return float(np.sum(centered(gram) ** 2)) / len(gram)
