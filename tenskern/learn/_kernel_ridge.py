"""Kernel ridge regression, with a penalty that leave-one-out validation chooses."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array

from tenskern._arrays import Array, ItemsLike
from tenskern._utils import check_positive
from tenskern.learn._base import to_host
from tenskern.learn._gram import first_copies, owned, rounding, spectrum, standardise, strips
from tenskern.learn._items import weights_of
from tenskern.learn._kernel import KernelEstimator
from tenskern.learn._named import KernelFunction

_RIDGES = np.logspace(2, -8, 41)  # of equally good ones, the first and strongest is taken


class KernelRidge(MultiOutputMixin, RegressorMixin, KernelEstimator):  # type: ignore[misc]
    r"""Ridge regression on subspaces, tensors or whatever its kernel compares.

    The prediction :math:`f(x) = \sum_i a_i\, k(x, x_i) + b` minimises

    .. math:: \operatorname{mean}_i\, (f(x_i) - y_i)^2 + \text{ridge} \cdot v\, a^\top K a ,

    where the mean is under the items' weights, and v is their variance in the kernel's feature
    space. So neither the kernel's unit nor that of the targets matters. The kernel must be
    conditionally definite at least.

    Parameters
    ----------
    kernel : str or callable
        On bases "projection", "binet-cauchy", "plucker" or "geometric-mean"; on tensors
        "sum-product", "sum", "product" or "dusk"; on sets of vectors "pooling"; a function
        ``k(X, Y)``; or "precomputed".
    kernel_params : dict, optional
        The kernel's options, such as ``{"kind": "rbf"}``. Without a bandwidth among them, it is
        the training set's median.
    ridge : float, optional
        The penalty. By default each target gets the one, from 1e-8 to 100, with the least error
        when each training item is left out in turn, together with any copies of it.
    repair : {"clip", "flip", None}
        If the kernel is less definite than needed: zero or flip the negative eigenvalues, or warn.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    dual_coef_ : (n,) or (n, targets)
        The coefficients a of the training items that have weight.
    intercept_, ridge_ : float or (targets,)
        b, and the penalty that was used.

    Examples
    --------
    >>> angles = np.radians(np.arange(0, 180, 20))
    >>> lines = np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, :, None]
    >>> KernelRidge().fit(lines, np.cos(angles) ** 2).predict([[[0.6], [0.8]]]).round(4)
    array([0.36])

    See Also
    --------
    KernelSVC : A classifier on the same kernels.
    """

    _matrices = 3

    def __init__(
        self,
        kernel: str | KernelFunction = "projection",
        *,
        kernel_params: dict[str, Any] | None = None,
        ridge: float | None = None,
        repair: str | None = "clip",
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.repair = kernel, kernel_params, repair
        self.ridge, self.backend, self.device = ridge, backend, device

    def fit(self, X: ItemsLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Solve for (n,) or (n, targets) numbers `y`, under the (n,) weights if given."""
        ridges = _RIDGES if self.ridge is None else np.array([check_positive("ridge", self.ridge)])
        with self._placement(X) as place:
            items = self._validate(X, reset=True)
            targets, weights = _targets(y, len(items)), weights_of(sample_weight, len(items))
            kept = np.flatnonzero(weights)
            gram = self._fit_gram(items, place, kept, fallback="clip")
        columns, weights = targets.reshape(len(targets), -1)[kept], weights[kept] / weights.sum()

        # Copies of an item act as one item with their total weight and their mean target.
        distinct, group = np.unique(first_copies(gram), return_inverse=True)
        shares, merged = np.bincount(group, weights), np.zeros((len(distinct), columns.shape[1]))
        np.add.at(merged, group, columns * (weights / shares[group])[:, None])
        floor = rounding(gram)
        gram = owned(gram if len(distinct) == len(gram) else gram[np.ix_(distinct, distinct)])
        means, variance = standardise(gram, shares)
        offset = shares @ merged
        dual, chosen = _solve(gram, shares, merged - offset, ridges, floor)

        coefficients = np.zeros(columns.shape)
        coefficients[distinct] = dual / variance
        self.dual_coef_ = coefficients.reshape(len(kept), *targets.shape[1:])
        self.intercept_ = (offset - means @ dual / variance).reshape(targets.shape[1:])[()]
        self.ridge_ = chosen.reshape(targets.shape[1:])[()]
        return self

    def predict(self, X: ItemsLike) -> Array:
        """The (n,) or (n, targets) predictions, in float64 as the targets are."""
        return self._map_rows(X, lambda rows: rows @ self.dual_coef_ + self.intercept_)


def _targets(y: ArrayLike | None, count: int) -> Array:
    if y is None:
        raise ValueError("KernelRidge requires y to be passed, but the target y is None")
    targets = check_array(to_host(y), ensure_2d=False, dtype=np.float64, input_name="y")
    if len(targets) != count:
        raise ValueError(f"X holds {count} items but y {len(targets)} targets; give one for each")
    return targets


def _solve(
    gram: Array, shares: Array, targets: Array, ridges: Array, floor: float
) -> tuple[Array, Array]:
    """The coefficients and the best ridge for each column of the centred `targets`.

    `gram` is standardised under the `shares`, and is overwritten. Its eigenvalues count as zero
    up to `floor`.
    """
    if len(gram) == 1:
        return np.zeros(targets.shape), np.full(targets.shape[1], ridges[0])
    roots = np.sqrt(shares)
    # The intercept's direction has no penalty. Adding 2 to every entry makes it the eigenvector
    # of the largest eigenvalue, since the others add up to 1, and so it can be dropped.
    gram += 2
    gram *= roots
    gram *= roots[:, None]
    values, vectors = spectrum(gram)
    values, vectors = values[:-1] * (values[:-1] > floor), vectors[:, :-1]
    inverses = 1 / (values[:, None] + ridges)
    diagonals = np.concatenate([vectors[rows] ** 2 @ inverses for rows in strips(len(vectors))])
    rotated = vectors.T @ (roots[:, None] * targets)
    best = np.zeros(targets.shape[1], int)
    for column, target in enumerate(rotated.T):
        left_out = (
            vectors @ (inverses * target[:, None] / (np.abs(target).max() or 1.0)) / diagonals
        )
        errors = np.sum(left_out**2, axis=0)
        best[column] = np.argmax(errors <= errors.min() * (1 + 1e-9))
    # Directions without variance add nothing to a prediction but the rounding of large numbers.
    dual = roots[:, None] * (vectors @ (inverses[:, best] * (values > 0)[:, None] * rotated))
    return dual - shares[:, None] * dual.sum(axis=0), ridges[best]
