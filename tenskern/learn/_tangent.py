"""From subspaces to tangent vectors, and back."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from tenskern._arrays import Array, ArrayLike, ItemsLike, LabelsLike
from tenskern._utils import check_choice
from tenskern.grassmann import ModeSubspaces, exp, log
from tenskern.learn._base import to_host
from tenskern.learn._geometry import MEAN_METRICS, checked_bases, like, mean_of, modes_of
from tenskern.learn._items import ItemsEstimator, features_of, weights_of


class TangentSpace(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ItemsEstimator):  # type: ignore[misc]
    r"""A transformer from subspaces to flat vectors, for learners that take only those.

    With M the mean of the training subspaces, X becomes the flattened tangent vector

    .. math:: \log_M(X) ,

    which points from M towards X, and is as long as their geodesic distance. `X` is (n, d, p)
    bases, or `ModeSubspaces`, whose modes' vectors are set end to end.

    Parameters
    ----------
    metric : {"geodesic", "projection"}
        The distance whose sum of squares the mean minimises.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    reference_ : (d, p), or the `ModeSubspaces` of one tensor
        The mean M.

    Examples
    --------
    >>> lines = [[[1], [0]], [[0.6], [0.8]]]
    >>> np.linalg.norm(TangentSpace().fit_transform(lines), axis=1).round(3)
    array([0.464, 0.464])

    See Also
    --------
    tenskern.grassmann.log : The map to the tangent space.
    tenskern.grassmann.exp : The map back.
    """

    def __init__(
        self, *, metric: str = "geodesic", backend: str | None = None, device: str | None = None
    ) -> None:
        self.metric, self.backend, self.device = metric, backend, device

    def fit(self, X: ItemsLike, y: LabelsLike = None, sample_weight: ArrayLike = None) -> Self:
        """Find the reference: the mean of `X`, under the (n,) weights if given."""
        check_choice("metric", self.metric, MEAN_METRICS)
        with self._placement(X) as place:
            items = checked_bases(self._validate(X, reset=True))
            weights = weights_of(sample_weight, len(items))
            means = mean_of(place(items), np.flatnonzero(weights), weights, self.metric)
        self.reference_, self._n_features_out = like(items, means), sum(x.size for x in means)
        return self

    def transform(self, X: ItemsLike) -> Array:
        """The (n, d p) tangent vectors."""
        check_is_fitted(self)
        references = modes_of(self.reference_)
        fitted = ModeSubspaces([x[None] for x in references])
        with self._placement(X) as place:
            modes = modes_of(checked_bases(self._validate(X, reset=False), fitted))
            tangents = [
                to_host(log(place(reference), place(x))).reshape(len(x), -1)
                for reference, x in zip(references, modes, strict=True)
            ]
        return np.concatenate(tangents, axis=1, dtype=modes[0].dtype)

    def inverse_transform(self, X: ItemsLike) -> Any:
        """The subspaces that tangent vectors lead to."""
        check_is_fitted(self)
        references = modes_of(self.reference_)
        with self._placement(X) as place:
            vectors = features_of(X, self._n_features_out)
            pieces = np.split(vectors, np.cumsum([x.size for x in references[:-1]], dtype=int), 1)
            modes = [
                to_host(exp(place(reference), place(piece.reshape(-1, *reference.shape))))
                for reference, piece in zip(references, pieces, strict=True)
            ]
        return like(self.reference_, modes)
