"""Kernel sparse coding, and its classifier."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path_gram, lasso_path

from tenskern._arrays import Array
from tenskern._engine import safe_divisor
from tenskern._utils import check_positive
from tenskern.learn._base import Place
from tenskern.learn._kernel import KernelEstimator, whitener


class _Coder(KernelEstimator):
    _needs = "definite"

    def __init__(
        self,
        kernel: Any = "projection",
        *,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 0.01,
        repair: str | None = None,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.repair = kernel, kernel_params, repair
        self.alpha, self.backend, self.device = alpha, backend, device

    def _fit_atoms(self, items: Any, place: Place) -> None:
        check_positive("alpha", self.alpha)
        gram = self._fit_gram(items, place)
        self._atoms = atoms = _distinct(gram)
        gram = gram[np.ix_(atoms, atoms)]
        self._scale = float(safe_divisor(np.abs(gram).max()))
        self._whitener = whitener(gram / self._scale)
        self._design = np.asfortranarray(gram / self._scale @ self._whitener)
        self._products = np.ascontiguousarray(self._design.T @ self._design)

    def _encode_rows(self, rows: Array) -> Array:
        """The lasso with design ``K^(1/2)`` and target ``K^(-1/2) k(x)``.

        It is posed in units in which K and the penalty are about 1, since the solvers' own
        thresholds are absolute.
        """
        penalty = 0.5 * check_positive("alpha", self.alpha)
        codes = np.zeros_like(rows)
        for code, target in zip(codes, rows[:, self._atoms] @ self._whitener, strict=True):
            code[self._atoms] = self._lasso(target / penalty) * (penalty / self._scale)
        return codes

    def _lasso(self, target: Array) -> Array:
        """Least-angle regression is exact where atoms are alike and coordinate descent crawls,
        but may stray at ties. Descent from its answer proves that optimal, or mends it.
        """
        size, pull = len(target), target @ self._design
        path = {"n_samples": 1, "alpha_min": 1.0, "method": "lasso", "max_iter": 10 * size}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            start = lars_path_gram(pull, self._products, return_path=False, **path)[2]
        descent = {"alphas": np.array([1 / size]), "tol": 1e-8, "max_iter": 10000}
        known = {"precompute": self._products, "Xy": pull, "check_input": False}
        code = lasso_path(self._design, target, coef_init=start, **known, **descent)[1][:, 0]
        # An atom that left the path keeps a crumb of rounding, which is not part of the support.
        return np.where(np.abs(code) > size * np.finfo(float).eps * np.abs(code).max(), code, 0.0)


def _distinct(gram: Array) -> Array:
    """The atoms that repeat no earlier one."""
    norms = gram.diagonal()[:, None] + gram.diagonal()
    same = np.abs(norms - 2 * gram) <= 64 * np.finfo(gram.dtype).eps * np.abs(norms)
    return np.flatnonzero(~np.tril(same, -1).any(axis=1))


class KernelSparseCoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Coder):  # type: ignore[misc]
    """The code y that minimises ``k(x, x) - 2 y.k(x) + y'Ky + alpha |y|_1``.

    The training items are the atoms, and K their Gram matrix. scikit-learn's lasso solves it.
    Of atoms that repeat, only the first is used.

    Parameters
    ----------
    kernel, kernel_params, repair, backend, device
        See `tenskern.learn`. The kernel must be definite: otherwise there is no minimum, and
        only K's positive eigenvalues are used.
    alpha
        The paper's lambda, in the kernel's units. From ``2 max |k(x)|`` up, the code is zero.

    Examples
    --------
    >>> lines = [[[1], [0]], [[0], [1]]]
    >>> KernelSparseCoder(alpha=1.0).fit(lines).transform([[[0.6], [0.8]]]).round(6)
    array([[0.  , 0.14]])
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Take `X` for the atoms."""
        with self._placement(X) as place:
            self._fit_atoms(self._validate(X, reset=True), place)
        self._n_features_out = self._width
        return self

    def transform(self, X: Any) -> Array:
        """The (n, atoms) codes."""
        return self._map_rows(X, self._encode_rows)


class SparseCodingClassifier(ClassifierMixin, _Coder):  # type: ignore[misc]
    """The label of the atom with the largest coefficient in an item's sparse code.

    It takes the parameters of `KernelSparseCoder`. Where no coefficient is positive, the atom
    with the largest kernel value decides: the first that a smaller `alpha` would let in.

    Attributes
    ----------
    classes_

    Examples
    --------
    >>> lines = [[[1], [0]], [[0], [1]]]
    >>> SparseCodingClassifier().fit(lines, [3, 7]).predict([[[0.6], [0.8]]])
    array([7])
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Take `X` for the atoms, and `y` for their labels."""
        with self._placement(X) as place:
            items = self._validate(X, reset=True)
            self._codes = self._encode(y, len(items))
            self._fit_atoms(items, place)
        return self

    def predict(self, X: Any) -> Array:
        """The (n,) labels."""

        def strongest(rows: Array) -> Array:
            codes = self._encode_rows(rows)
            return np.where(codes.max(axis=1) > 0, codes.argmax(axis=1), rows.argmax(axis=1))

        atoms = self._map_rows(X, strongest)
        return self.classes_[self._codes[atoms]]
