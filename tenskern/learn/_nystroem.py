"""Nyström's explicit features of a kernel."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state

from tenskern._arrays import Array, ItemsLike, KernelLike, LabelsLike, RandomStateLike
from tenskern._utils import check_choice, check_int
from tenskern.kernels import soft_kmeans
from tenskern.kernels._internal import subset
from tenskern.learn._base import Place, to_host, warn
from tenskern.learn._gram import owned, rounding, whitener
from tenskern.learn._kernel import KernelEstimator


class Nystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):  # type: ignore[misc]
    r"""Nyström features: a vector for each item, whose dot products approximate a kernel.

    Items are compared with a few pivots P only:

    .. math:: Z = k(X, P)\, k(P, P)^{-1/2} .

    A linear model on Z then stands in for a kernel machine. With every training item a pivot,
    :math:`Z Z^\top` is the Gram matrix. The kernel must be definite.

    Parameters
    ----------
    kernel : str or callable
        On bases "projection", "binet-cauchy", "plucker" or "geometric-mean"; on tensors
        "sum-product", "sum", "product" or "dusk"; on sets of vectors "pooling"; a function
        ``k(X, Y)``; or "precomputed".
    n_components : int
        How many pivots to find, which is the number of features.
    kernel_params : dict, optional
        The kernel's options, such as ``{"kind": "rbf"}``. Without a bandwidth among them, it is
        the training set's median.
    pivots : str, items or indices
        "random" training items, the centres of "soft-kmeans", or the pivots themselves: items like
        those of `X`, or the indices of training items.
    centre : bool
        Subtract the training set's mean feature.
    temperature : float, optional
        How softly "soft-kmeans" shares an item among the centres; lower values are nearer to
        k-means.
    repair : {"clip", "flip", None}
        If the kernel is less definite than needed: zero or flip the negative eigenvalues, or warn.
    random_state : int or RandomState, optional
        Seeds the choice of pivots.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    components_
        The pivots; None for a precomputed kernel.
    component_indices_ : (pivots,)
        Their places in the training set; None if they are not training items.
    normalization_ : (pivots, pivots)
        The inverse square root above.
    mean_ : (pivots,)
        What `centre` subtracts.

    Examples
    --------
    >>> from tenskern.kernels import grassmann_kernel
    >>> lines = [[[1], [0]], [[0.6], [0.8]]]
    >>> features = Nystroem(grassmann_kernel, 2).fit_transform(lines)
    >>> (features @ features.T).round(6)
    array([[1.  , 0.36],
           [0.36, 1.  ]])

    See Also
    --------
    tenskern.kernels.nystroem_features : The same on any backend, with gradients.
    tenskern.distributed.lazy_nystroem_features : The same for more items than memory holds.
    """

    _needs, _matrices, _subtracts = "definite", 2, False

    def __init__(
        self,
        kernel: KernelLike = "projection",
        n_components: int = 100,
        *,
        kernel_params: dict[str, Any] | None = None,
        pivots: Any = "random",
        centre: bool = False,
        temperature: float | None = None,
        repair: str | None = "clip",
        random_state: RandomStateLike = None,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.repair = kernel, kernel_params, repair
        self.n_components, self.pivots, self.centre = n_components, pivots, centre
        self.temperature, self.random_state = temperature, random_state
        self.backend, self.device = backend, device

    def fit(self, X: ItemsLike, y: LabelsLike = None) -> Self:
        """Choose the pivots."""
        self._fit(X)
        return self

    def fit_transform(self, X: ItemsLike, y: LabelsLike = None) -> Array:
        """`fit`, and the features of the same items."""
        features = self._fit(X)
        return self.transform(X) if features is None else features

    def transform(self, X: ItemsLike) -> Array:
        """The (n, pivots) features."""
        return self._map_rows(X, self._features, like=True)

    def _features(self, rows: Array) -> Array:
        features = rows @ self.normalization_
        features -= self.mean_
        return features

    def _fit(self, X: ItemsLike) -> Array:
        """Returns the training features if it had to compute them."""
        with self._placement(X) as place:
            items = self._bind(self._validate(X, reset=True), place, prepare=False)
            self.components_, self.component_indices_ = self._choose(items, place)
            if self._precomputed:
                source, chosen = items, self.component_indices_
            else:
                source, chosen = self._prepared(self.components_, place), None
                if self.component_indices_ is None and not isinstance(self.pivots, str):
                    self._check_given(items, source, place)
            self._keep(source, chosen)
            self._ensure_room(self._width)
            gram = self._vetted(self._gram(source, place, chosen))
            floor, gram = rounding(gram), owned(gram)
            self.normalization_ = whitener(gram, floor)
            self._n_features_out, self.mean_ = self._width, np.zeros(self._width)
            if not self.centre:
                return None
            features = self._map_items(items, place, self._features, like=True)
        self.mean_ = features.mean(axis=0, dtype=float)
        features -= self.mean_
        return features

    def _choose(self, items: ItemsLike, place: Place) -> tuple[Any, Any]:
        """The pivots, and their indices."""
        if isinstance(self.pivots, str):
            check_choice(
                "pivots (if not the pivots themselves)", self.pivots, ("random", "soft-kmeans")
            )
            count, random = self._count(len(items)), check_random_state(self.random_state)
            if self.pivots == "random":
                given = np.sort(random.permutation(len(items))[:count])
            elif not self._precomputed:
                options = {"temperature": self.temperature, "seed": random.randint(2**31 - 1)}
                return to_host(soft_kmeans(place(items), count, **options)[0]), None
            else:
                given = None
        else:
            pivots = list(self.pivots) if isinstance(self.pivots, range) else self.pivots
            given = self._stacked("pivots", pivots)
        if isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype.kind in "iu":
            if not (len(given) and given.min() >= 0 and given.max() < len(items)):
                raise ValueError(f"the indices in pivots must be from 0 to {len(items) - 1}")
            return None if self._precomputed else subset(items, given), given.copy()
        if self._precomputed:
            raise ValueError('with kernel="precomputed", pivots must be "random" or indices')
        if not hasattr(given, "__len__"):
            raise TypeError(f"pivots must hold items, got {given!r}; a count is n_components")
        return given, None

    def _check_given(self, items: ItemsLike, pivots: Any, place: Place) -> None:
        """Refuse the caller's pivots now and by name, rather than at the first `transform`."""
        try:
            self.kernel_(place(items[:1]), place(pivots))
        except ValueError as error:
            raise ValueError(
                "pivots must be whole-number indices, or items like those of X; the kernel, "
                f"given X and Y=pivots, says: {error}"
            ) from error

    def _count(self, items: int) -> int:
        count = check_int("n_components", self.n_components)
        if count > items:
            warn(f"n_components is {count}, but X has {items} items; using {items} pivots")
        return min(count, items)
