"""The support vector machine."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.svm import SVC

from tenskern._arrays import Array, ArrayLike, ItemsLike, KernelLike, LabelsLike
from tenskern._utils import check_flag
from tenskern.learn._gram import owned, standardise
from tenskern.learn._items import gallery_allowed, in_batches
from tenskern.learn._kernel import KernelEstimator


class KernelSVC(ClassifierMixin, KernelEstimator):  # type: ignore[misc]
    r"""A support vector machine on subspaces, tensors or whatever its kernel compares.

    Each pair of classes has a duel, which the sign of

    .. math:: f(x) = \sum_i a_i\, k(x, x_i) + b

    decides, summed over their support vectors. The class that wins most duels is the label.
    scikit-learn's `SVC` finds the coefficients. The kernel must be conditionally definite at least.

    Parameters
    ----------
    kernel : str or callable
        On bases "projection", "binet-cauchy", "plucker" or "geometric-mean"; on tensors
        "sum-product", "sum", "product" or "dusk"; on sets of vectors "pooling"; a function
        ``k(X, Y)``; or "precomputed".
    kernel_params : dict, optional
        The kernel's options, such as ``{"kind": "rbf"}``. Without a bandwidth among them, it is
        the training set's median.
    C : float
        The cost of a training mistake. Lower values give a smoother boundary.
    scale : bool
        Divide the kernel by the training items' variance in its feature space, so that one `C`
        suits every kernel and every unit of the data.
    class_weight : dict or "balanced", optional
        Multiplies `C` for each class. A class of weight zero is left out. "balanced" weighs the
        classes in inverse proportion to their sizes.
    tol : float
        The solver's stopping tolerance.
    repair : {"clip", "flip", None}
        If the kernel is less definite than needed: zero or flip the negative eigenvalues, or warn.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    classes_ : (classes,)
    support_ : (vectors,)
        The indices of the support vectors, class by class.
    n_support_ : (classes,)
        How many each class has.
    dual_coef_ : (classes - 1, vectors)
        Each vector's coefficient a in the duels of its class with each other class.
    intercept_ : (pairs,)
        Each duel's b.

    Examples
    --------
    >>> lines = [[[1], [0]], [[0], [1]]]
    >>> KernelSVC().fit(lines, ["flat", "upright"]).predict([[[0.6], [0.8]]]).tolist()
    ['upright']

    See Also
    --------
    Nystroem : Features for a linear model, where the Gram matrix is too large.
    GGDA : A classifier that gives an embedding too.
    """

    _overwrites = True
    _subtracts = False  # libsvm keeps the kernel in float32 whatever it is given

    def __init__(
        self,
        kernel: KernelLike = "projection",
        *,
        kernel_params: dict[str, Any] | None = None,
        C: float = 100.0,
        scale: bool = True,
        class_weight: Any = None,
        tol: float = 1e-3,
        repair: str | None = "clip",
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.repair = kernel, kernel_params, repair
        self.C, self.scale, self.class_weight, self.tol = C, scale, class_weight, tol
        self.backend, self.device = backend, device

    def fit(self, X: ItemsLike, y: LabelsLike, sample_weight: ArrayLike = None) -> Self:
        """Solve the machine. An item's weight, of the (n,) given, multiplies its `C`."""
        by_class = self.class_weight if isinstance(self.class_weight, dict) else None
        with self._placement(X) as place:
            items = self._validate(X, reset=True)
            kept, codes, weights = self._encode_weighted(y, sample_weight, len(items), by_class)
            gram = owned(self._fit_gram(items, place, kept))
        means, variance = np.zeros(len(gram)), 1.0
        if check_flag("scale", self.scale):
            means, variance = standardise(gram, weights)
        balance = self.class_weight if by_class is None else None
        options = {"C": self.C, "class_weight": balance, "tol": self.tol}
        # Under a tolerance that rounding cannot reach, the solver would never stop by itself.
        solver = SVC(kernel="precomputed", max_iter=max(10**7, 1000 * len(gram)), **options)
        with gallery_allowed():
            solver.fit(gram, self.classes_[codes], sample_weight=weights)
        self.support_, self.n_support_ = kept[solver.support_], solver.n_support_
        # A duel's coefficients add up to zero, so centring has moved only its intercept.
        self.dual_coef_ = solver.dual_coef_ / variance
        self.intercept_ = solver.intercept_ - self._duel_sums(means[None, solver.support_])[0]
        self._support_columns = solver.support_
        if self._correction is None and self._pairwise():
            self._keep(self.X_fit_, solver.support_)
            self._support_columns = np.arange(self._width)
        return self

    def predict(self, X: ItemsLike) -> Array:
        """The (n,) labels: the class that wins most duels; of tied ones, the first."""
        winners = self._map_duels(X, lambda duels: self._votes(duels > 0).argmax(axis=1))
        return self.classes_[winners]

    def decision_function(self, X: ItemsLike) -> Array:
        """(n, classes) scores: the duels won, plus under 1/3 for the margins of all its duels.

        Of two classes it is (n,), and positive for ``classes_[1]``.
        """

        def scores(duels: Array) -> Array:
            if len(self.classes_) == 2:
                return -duels[:, 0]
            margins = self._tally(duels, -duels)
            return self._votes(duels >= 0) + margins / (3 * (np.abs(margins) + 1))

        return self._map_duels(X, scores)

    def _map_duels(self, X: ItemsLike, function: Callable[[Array], Array]) -> Array:
        """`function` of the (n, pairs) margins by which each class beats each later one."""

        def duels(rows: Array) -> Array:
            margins = self._duel_sums(rows[:, self._support_columns]) + self.intercept_
            lone = len(self.classes_) == 2  # SVC flips a lone duel's sign
            return function(-margins if lone else margins)

        return self._map_rows(X, lambda rows: in_batches(duels, rows, 4 * len(self.classes_) ** 2))

    def _duel_sums(self, rows: Array) -> Array:
        """The (n, pairs) sums of kernel values with the support vectors, times their a."""
        stops = np.cumsum(self.n_support_)[:-1]
        values, coefficients = (np.split(x, stops, axis=1) for x in (rows, self.dual_coef_))
        sums = np.stack([k @ a.T for k, a in zip(values, coefficients, strict=True)], axis=1)
        first, second = np.triu_indices(len(self.classes_), 1)
        return sums[:, first, second - 1] + sums[:, second, first]

    def _votes(self, wins: Array) -> Array:
        return self._tally(wins, ~wins)

    def _tally(self, to_first: Array, to_second: Array) -> Array:
        """(n, classes) sums of what each of the (n, pairs) duels gives its two classes."""
        count = len(self.classes_)
        first, second = np.triu_indices(count, 1)
        table = np.zeros((len(to_first), count, count))
        table[:, first, second], table[:, second, first] = to_first, to_second
        return table.sum(axis=2)
