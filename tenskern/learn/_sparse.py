"""Kernel sparse coding, and its classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from tenskern._arrays import Array, ItemsLike, KernelLike, LabelsLike
from tenskern._utils import check_flag, check_positive
from tenskern.learn._base import Place
from tenskern.learn._gram import compose, first_copies, largest, owned, positive_spectrum, rounding
from tenskern.learn._kernel import KernelEstimator
from tenskern.learn._lasso import lasso


class _Coder(KernelEstimator):
    _needs, _matrices = "definite", 2

    def __init__(
        self,
        kernel: KernelLike = "projection",
        *,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 0.01,
        scale: bool = True,
        repair: str | None = "clip",
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.repair = kernel, kernel_params, repair
        self.alpha, self.scale, self.backend, self.device = alpha, scale, backend, device

    def _fit_atoms(self, items: ItemsLike, place: Place) -> None:
        check_positive("alpha", self.alpha)
        gram = self._fit_gram(items, place)
        self._atoms = np.flatnonzero(first_copies(gram) == np.arange(len(gram)))
        relative, floor = check_flag("scale", self.scale), rounding(gram)
        self._unit = (abs(float(gram.diagonal().mean(dtype=float))) or 1.0) if relative else 1.0
        if len(self._atoms) < len(gram):
            gram = gram[np.ix_(self._atoms, self._atoms)]
        self._scale, gram = largest(gram) or 1.0, owned(gram)
        gram /= self._scale
        self._values, self._vectors = positive_spectrum(gram, floor)
        self._products = compose(self._values, self._vectors, gram)

    def _encode_rows(self, rows: Array) -> Array:
        penalty = 0.5 * check_positive("alpha", self.alpha) * self._unit / self._scale
        codes, targets = np.zeros(rows.shape), rows[:, self._atoms].astype(float) / self._scale
        codes[:, self._atoms] = lasso(self._products, self._values, self._vectors, targets, penalty)
        return codes


class KernelSparseCoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Coder):  # type: ignore[misc]
    r"""Kernel sparse coding: each item as a combination of few training items, the atoms.

    With K the atoms' Gram matrix, the code of x is the y that minimises

    .. math:: k(x, x) - 2\, y \cdot k(x) + y^\top K y + \alpha \lVert y \rVert_1 .

    The minimum is exact, and many items at once cost less each than one. Of atoms that repeat, only
    the first is used. An indefinite kernel gives no minimum, so only K's positive eigenvalues
    are used.

    Parameters
    ----------
    kernel : str or callable
        On bases "projection", "binet-cauchy", "plucker" or "geometric-mean"; on tensors
        "sum-product", "sum", "product" or "dusk"; on sets of vectors "pooling"; a function
        ``k(X, Y)``; or "precomputed".
    kernel_params : dict, optional
        The kernel's options, such as ``{"kind": "rbf"}``. Without a bandwidth among them, it is
        the training set's median.
    alpha : float
        The penalty, which `scale` makes relative. Larger values use fewer atoms.
    scale : bool
        Divide the kernel by the atoms' mean k(x, x), so that its unit does not matter.
    repair : {"clip", "flip", None}
        If the kernel is less definite than needed: zero or flip the negative eigenvalues, or warn.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Examples
    --------
    >>> lines = [[[1], [0]], [[0], [1]]]
    >>> KernelSparseCoder(alpha=1.0).fit(lines).transform([[[0.6], [0.8]]]).round(6)
    array([[0.  , 0.14]])

    See Also
    --------
    SparseCodingClassifier : Labels from these codes.

    References
    ----------
    Harandi et al., *Expanding the Family of Grassmannian Kernels: An Embedding Perspective*.
    """

    def fit(self, X: ItemsLike, y: LabelsLike = None) -> Self:
        """Take `X` for the atoms."""
        with self._placement(X) as place:
            self._fit_atoms(self._validate(X, reset=True), place)
        self._n_features_out = self._width
        return self

    def transform(self, X: ItemsLike) -> Array:
        """The (n, atoms) codes."""
        return self._map_rows(X, self._encode_rows, like=True)


class SparseCodingClassifier(ClassifierMixin, _Coder):  # type: ignore[misc]
    r"""A classifier that gives the label of the strongest atom in an item's sparse code.

    The atoms are the training items, and the kernel must be definite. With K their Gram matrix,
    the label is that of the largest coefficient in

    .. math:: \arg\min_y\; y^\top K y - 2\, y \cdot k(x) + \alpha \lVert y \rVert_1 .

    Where no coefficient is positive, the atom with the largest kernel value decides: the first
    that a smaller `alpha` would let in.

    Parameters
    ----------
    kernel : str or callable
        On bases "projection", "binet-cauchy", "plucker" or "geometric-mean"; on tensors
        "sum-product", "sum", "product" or "dusk"; on sets of vectors "pooling"; a function
        ``k(X, Y)``; or "precomputed".
    kernel_params : dict, optional
        The kernel's options, such as ``{"kind": "rbf"}``. Without a bandwidth among them, it is
        the training set's median.
    alpha : float
        The penalty, which `scale` makes relative. Larger values use fewer atoms.
    scale : bool
        Divide the kernel by the atoms' mean k(x, x), so that its unit does not matter.
    repair : {"clip", "flip", None}
        If the kernel is less definite than needed: zero or flip the negative eigenvalues, or warn.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    classes_ : (classes,)

    Examples
    --------
    >>> lines = [[[1], [0]], [[0], [1]]]
    >>> SparseCodingClassifier().fit(lines, [3, 7]).predict([[[0.6], [0.8]]])
    array([7])

    See Also
    --------
    KernelSparseCoder : The codes themselves.

    References
    ----------
    Harandi et al., *Expanding the Family of Grassmannian Kernels: An Embedding Perspective*.
    """

    def fit(self, X: ItemsLike, y: LabelsLike) -> Self:
        """Take `X` for the atoms, and `y` for their labels."""
        with self._placement(X) as place:
            items = self._validate(X, reset=True)
            self._codes = self._encode(y, len(items))
            self._fit_atoms(items, place)
        return self

    def predict(self, X: ItemsLike) -> Array:
        """The (n,) labels."""

        def strongest(rows: Array) -> Array:
            codes = self._encode_rows(rows)
            return np.where(codes.max(axis=1) > 0, codes.argmax(axis=1), rows.argmax(axis=1))

        atoms = self._map_rows(X, strongest)
        return self.classes_[self._codes[atoms]]
