"""Graph-embedding discriminant analysis."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.metrics import pairwise_distances_argmin

from tenskern._arrays import Array, ItemsLike, KernelLike, LabelsLike
from tenskern._engine import even_slices
from tenskern._utils import check_int, check_number, check_positive
from tenskern.learn._gram import largest, leading_spectrum, owned, strips
from tenskern.learn._items import at_most
from tenskern.learn._kernel import KernelEstimator


class GGDA(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, KernelEstimator):  # type: ignore[misc]
    r"""Grassmannian graph-embedding discriminant analysis: an embedding that separates classes.

    Two graphs link each training item, both ways, with its nearest neighbours by the kernel's
    distance: :math:`W_w` within its class, and :math:`W_b` between classes. With D their degrees
    and K the Gram matrix, the columns of A are the leading solutions of

    .. math:: K (D_b - W_b + \beta W_w) K a = \lambda (K D_w K + r I) a .

    An item x lies at :math:`A^\top k(x)`, and takes the label of its nearest neighbour there. The
    kernel need not be definite.

    Parameters
    ----------
    kernel : str or callable
        On bases "projection", "binet-cauchy", "plucker" or "geometric-mean"; on tensors
        "sum-product", "sum", "product" or "dusk"; on sets of vectors "pooling"; a function
        ``k(X, Y)``; or "precomputed".
    n_components : int, optional
        The embedding's dimension; by default one fewer than the classes.
    kernel_params : dict, optional
        The kernel's options, such as ``{"kind": "rbf"}``. Without a bandwidth among them, it is
        the training set's median.
    n_neighbors : int
        Each item's neighbours in each graph; fewer where a class has too few.
    beta : float
        The weight of keeping a class together, against that of pushing classes apart. Well below
        `n_neighbors`, the leading solutions split the classes.
    ridge : float
        r, as a fraction of the mean eigenvalue of ``K K`` for the centred K.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    classes_ : (classes,)
    components_ : (n, components)
        The matrix A.
    eigenvalues_ : (components,)
    embedding_ : (n, components)
        Where the training items lie.

    Examples
    --------
    >>> angles = np.radians([0, 10, 20, 80, 90, 100])
    >>> lines = np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, :, None]
    >>> GGDA().fit(lines, [0, 0, 0, 1, 1, 1]).predict([[[0.28], [0.96]]])
    array([1])

    See Also
    --------
    KernelPCA : An embedding that needs no labels.

    References
    ----------
    Harandi et al., CVPR 2011. The eigenproblem above is this library's reading of the method.
    """

    _needs, _matrices = None, 3

    def __init__(
        self,
        kernel: KernelLike = "projection",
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

    def fit(self, X: ItemsLike, y: LabelsLike) -> Self:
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
            unit = owned(self._fit_gram(items, place))
        scale = largest(unit) or 1.0
        unit /= scale
        within, between = _graphs(unit, self._codes, neighbours)
        pull = sparse.diags_array(between.sum(axis=1)) - between + beta * within

        # With R'R the right-hand matrix and C = K R^-1, the solutions are a = R^-1 v for the
        # leading eigenvectors v of C' pull C. Each step reuses the memory of the one before.
        factor = _spread_factor(unit, within.sum(axis=1), ridge * _centred_power(unit))
        reduced = blas.dtrsm(1.0, factor, unit.T, trans_a=True, overwrite_b=True).T
        packed = lapack.dtrttp(factor)[0]
        values, vectors = leading_spectrum(_congruence(reduced, pull, factor.T), count)
        del factor
        embedding = reduced @ vectors
        del reduced, unit
        vectors = blas.dtrsm(1 / scale, lapack.dtpttr(size, packed)[0], vectors)
        signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])
        self.eigenvalues_, self._n_features_out = values[::-1], count
        self.components_, self.embedding_ = (x[:, ::-1] * signs[::-1] for x in (vectors, embedding))
        return self

    def transform(self, X: ItemsLike) -> Array:
        """The (n, components) embedding."""
        return self._map_rows(X, lambda rows: rows @ self.components_, like=True)

    def predict(self, X: ItemsLike) -> Array:
        """The label of the nearest training item in the embedding."""
        embedded = self._map_rows(X, lambda rows: rows @ self.components_)
        origin = self.embedding_.mean(axis=0)
        nearest = pairwise_distances_argmin(embedded - origin, self.embedding_ - origin)
        return self.classes_[self._codes[nearest]]


def _graphs(gram: Array, codes: Array, neighbours: int) -> list[Any]:
    """Links of each item, both ways, with its nearest ones of its own class and of the others."""
    own, side = gram.diagonal(), len(gram)
    pieces: tuple[list[Any], list[Any]] = [], []
    for rows in strips(side):
        squares, same = own[rows, None] + own - 2 * gram[rows], codes[rows, None] == codes
        others = ~np.eye(len(same), side, rows.start, dtype=bool)
        for found, allowed in zip(pieces, (same & others, ~same), strict=True):
            order = np.argsort(np.where(allowed, squares, np.inf), axis=1, kind="stable")
            links = np.zeros_like(allowed)
            np.put_along_axis(links, order[:, :neighbours], True, axis=1)
            found.append(sparse.csr_array(links & allowed, dtype=float))
    return [graph.maximum(graph.T) for graph in map(sparse.vstack, pieces)]


def _spread_factor(gram: Array, degrees: Array, ridge: float) -> Array:
    """The upper triangular R with ``R'R = K diag(degrees) K + ridge I``.

    It comes from a QR factorisation, since that product would lose what tells near items apart.
    """
    side = len(gram)
    floor = (side * np.finfo(float).eps) ** 2 * (degrees @ np.einsum("ij,ij->i", gram, gram))
    factor = np.zeros((side, side), order="F")
    np.fill_diagonal(factor, (max(ridge, floor) or 1.0) ** 0.5)
    for rows in even_slices(side, max(side // 8, 32)):
        below = np.multiply(degrees[rows, None] ** 0.5, gram[rows], order="F")
        factor = lapack.dtpqrt(0, min(side, 32), factor, below, overwrite_a=1, overwrite_b=1)[0]
    return factor


def _congruence(x: Array, middle: Any, out: Array) -> Array:
    """Write ``x' middle x`` into `out`, for a sparse, symmetric `middle`."""
    for rows in strips(len(x)):
        out[rows, : rows.stop] = (middle @ x[:, rows]).T @ x[:, : rows.stop]
        out[: rows.start, rows] = out[rows, : rows.start].T
    return out


def _centred_power(gram: Array) -> float:
    """The mean squared eigenvalue of the centred matrix."""
    means = gram.mean(axis=0)
    parts = (gram[rows] - means[rows, None] - (means - means.mean()) for rows in strips(len(gram)))
    return sum(float(np.vdot(x, x)) for x in parts) / len(gram)
