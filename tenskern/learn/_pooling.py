"""Higher-order pooling of sets of vectors as a transformer."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from tenskern._arrays import Array, ItemsLike, LabelsLike, using_backend
from tenskern._engine import Collection, ensure_fits, validate_types, working_numbers
from tenskern._linalg import safe_divisor
from tenskern._utils import check_flag, check_int
from tenskern.datasets import ImageSets
from tenskern.epn import pool
from tenskern.epn._internal import RIDGE, Pooling
from tenskern.learn._base import BackendEstimator, to_host

_OF_POOL = ("gamma", "order", "method", "function", "entry_gamma", "weighted", "ridge", "centre")


@dataclass(eq=False, repr=False)
class HigherOrderPooling(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BackendEstimator):  # type: ignore[misc]
    r"""A transformer from sets of vectors, of any sizes, to their packed, normalised moments.

    `X` is a list of (count, d) sets, or one (n, count, d) array: the positions of feature maps,
    the tokens of texts, local descriptors. By default a set with second moment :math:`M` becomes
    the distinct entries of

    .. math:: \frac{1}{\text{count}} \sum_i (W v_i)^{\otimes r}, \qquad
        W = (M + \epsilon \operatorname{tr}(M) I)^{-(1 - \gamma) / 2} .

    Without `n_components` the transformer needs no fitting.

    Parameters
    ----------
    gamma : float
        :math:`\gamma`, the exponent of the spectrum; 1 leaves it as it is.
    order : int
        :math:`r`: 2 pools d channels into d(d+1)/2 values, 3 into d(d+1)(d+2)/6.
    n_components : int, optional
        First project the vectors on this many principal axes of the training sets. The axes are
        those of the sets' mean second moment, or with `centre` of their mean covariance.
    normalize : bool
        Scale each output to unit length.
    method : str
        "whiten", as above; the papers' "tepn", "sepn" or "sepn-cut", which normalise the moment
        once it is formed; or, at order 2, the matrix "log".
    function : str
        "power", or for tEPN and sEPN one of "maxexp", "maxexp-kappa", "sigme" and "asinhe", whose
        parameter `gamma` then is.
    entry_gamma : float
        A signed power for each entry, taken last; 1 leaves them alone.
    weighted : bool
        Weight each distinct entry by how often it occurs, so that dot products are the tensors'.
    ridge : float
        :math:`\epsilon`, for "whiten" and "log".
    centre : bool
        Subtract each set's mean from its vectors first. At order 2 that pools the covariance.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    n_channels_ : int
        d, the length of the vectors that `fit` saw.
    components_ : (n_components, d), or None
        The principal axes; a vector v becomes ``components_ @ v``.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> sets = [rng.normal(size=(count, 64)) for count in (40, 9, 25)]
    >>> HigherOrderPooling(n_components=8).fit_transform(sets).shape
    (3, 120)

    See Also
    --------
    tenskern.epn.pool : The same on any backend, with gradients.
    tenskern.kernels.pooling_kernel : The outputs' dot products, at any number of channels.
    """

    gamma: float = 0.5
    _: KW_ONLY
    order: int = 3
    n_components: int | None = None
    normalize: bool = False
    method: str = "whiten"
    function: str = "power"
    entry_gamma: float = 1.0
    weighted: bool = True
    ridge: float = RIDGE
    centre: bool = False
    backend: str | None = None
    device: str | None = None

    def fit(self, X: ItemsLike, y: LabelsLike = None) -> Self:
        """Check the options and `X`, and find the principal axes if `n_components` is set."""
        pooling = Pooling.checked(**self._options())
        with self._placement(X):
            sets = _sets(X)
        self.components_ = None if self.n_components is None else self._principal_axes(sets)
        self.n_channels_ = sets.rest[0]
        self._n_features_out = pooling.size(self.n_components or self.n_channels_)
        return self

    def transform(self, X: ItemsLike) -> Array:
        """The (n, size) pooled sets."""
        check_is_fitted(self)
        options, axes = self._options(), getattr(self, "components_", None)
        with self._placement(X) as place:
            sets = _sets(X)
            (channels,), call = sets.rest, sets.call
            if channels != getattr(self, "n_channels_", channels):
                raise ValueError(
                    f"X holds vectors of length {channels}, but fit saw {self.n_channels_}"
                )
            size = Pooling.checked(**options).size(channels if axes is None else len(axes))
            with using_backend("numpy"):
                ensure_fits(call, [(len(sets), size)], size)
                parts = sets.parts_by_length(
                    working_numbers(call) // 2, lambda count: 3 * count * channels + 2 * size
                )
            rows = np.empty((len(sets), size), call.dtype)
            for part in parts:
                with using_backend("numpy"):
                    vectors = sets.padded(part)
                vectors = vectors if axes is None else vectors @ axes.T.astype(vectors.dtype)
                real = np.arange(vectors.shape[1]) < sets.lengths[part][:, None]
                weights = None if real.all() else place(real.astype(vectors.dtype))
                rows[part] = self._scaled(to_host(pool(place(vectors), weights=weights, **options)))
        return rows

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The (size,) names of the outputs. Their number depends on `X`, so this needs `fit`."""
        if not hasattr(self, "_n_features_out"):
            raise NotFittedError(f"{type(self).__name__} learns its size in fit; call that first")
        return super().get_feature_names_out(input_features)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _OF_POOL}

    def _scaled(self, rows: Array) -> Array:
        if check_flag("normalize", self.normalize):
            rows = rows / safe_divisor(np.abs(rows).max(axis=1, keepdims=True))
            rows /= safe_divisor(np.linalg.norm(rows, axis=1, keepdims=True))
        return rows

    def _principal_axes(self, sets: Collection) -> Array:
        count, (channels,) = check_int("n_components", self.n_components), sets.rest
        if count > channels:
            raise ValueError(f"n_components={count} is too many for vectors of length {channels}")
        second = np.zeros((channels, channels))
        with using_backend("numpy"):
            for part in sets.parts_by_length(
                working_numbers(sets.call), lambda length: 6 * length * channels
            ):
                vectors, lengths = sets.padded(part).astype(float), sets.lengths[part, None, None]
                real = np.arange(vectors.shape[1])[:, None] < lengths
                if self.centre:
                    vectors -= np.mean(vectors, axis=1, keepdims=True, where=real)
                vectors *= real / np.sqrt(lengths)
                second += vectors.reshape(-1, channels).T @ vectors.reshape(-1, channels)
        axes = np.linalg.eigh(second)[1].T[::-1][:count]
        largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1)
        return axes * np.sign(largest)  # the same signs from every LAPACK

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.n_components is not None
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _sets(X: ItemsLike) -> Collection:
    """`X` on the host, as a collection of (count, d) sets."""
    if isinstance(X, ImageSets):
        raise TypeError("X is a whole ImageSets; pass its .sets, with each image as one vector")
    items = to_host(X)
    with using_backend("numpy"):
        sets = Collection("X", items, validate_types([("X", items)]))
    if len(sets.rest) != 1:
        raise ValueError(
            f"X[0] has shape {(int(sets.lengths[0]), *sets.rest)}, but a set of vectors is "
            "(count, d); pass a single set as [X], and feature maps as (n, positions, channels)"
        )
    return sets
