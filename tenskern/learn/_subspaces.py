"""Transformers from data to subspaces, and from subspaces to tangent vectors."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from tenskern.backend._call import survey
from tenskern.backend._collection import Collection
from tenskern.backend._ops import Array, using_backend
from tenskern.backend._options import choice, whole
from tenskern.backend._schedule import Part, working_numbers
from tenskern.backend._values import nonzero
from tenskern.grassmann import ModeSubspaces, exp, log, mode_subspaces, subspace
from tenskern.learn._base import to_host
from tenskern.learn._geometry import checked_bases, like, mean_of, modes_of
from tenskern.learn._items import ItemsEstimator


class _Stateless(TransformerMixin, ItemsEstimator):  # type: ignore[misc]
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check `X`. There is nothing to learn."""
        with self._placement(X):
            self._validate(X, reset=True)
        return self


class ImageSetSubspaces(_Stateless):
    """Image sets of any sizes, as the (n, pixels, rank) bases that best fit their images.

    `X` is a list of (images, *image shape) arrays, or one such array for all sets. Any vectors
    will do for images.

    Parameters
    ----------
    rank
        The dimension of the subspaces; every set needs that many independent images.
    centre
        Subtract each set's mean image first.
    normalize
        Scale each image to unit length before that, so that bright ones do not weigh more.
    backend, device
        Where to compute; by default on the active backend.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> sets = [rng.random((count, 8, 6)) for count in (4, 9, 5)]
    >>> ImageSetSubspaces(rank=3).fit_transform(sets).shape
    (3, 48, 3)
    """

    def __init__(
        self,
        rank: int = 3,
        *,
        centre: bool = False,
        normalize: bool = False,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.rank, self.centre, self.normalize = rank, centre, normalize
        self.backend, self.device = backend, device

    def transform(self, X: Any) -> Array:
        """The (n, pixels, rank) bases."""
        rank = whole("rank", self.rank)
        with self._placement(X) as place:
            items = self._validate(X, reset=False)
            with using_backend("numpy"):
                call = survey([("X", items)])
                sets, numbers = Collection("X", items, call), working_numbers(call)
            pixels = self._check_sizes(sets, rank)
            bases = np.empty((len(sets), pixels, rank), call.dtype)
            for part in sets.parts_by_length(numbers, lambda length: 4 * length * pixels):
                columns = place(self._images(sets, part)).swapaxes(1, 2)
                bases[part] = to_host(subspace(columns, rank, deficient="zero"))
        for i in np.flatnonzero(~bases[:, :, -1].any(axis=1))[:1]:
            raise ValueError(
                f"X[{i}] spans only {bases[i].any(axis=0).sum()} dimensions, below the rank "
                f"{rank}: its images repeat or are blank; lower rank, or drop the set"
            )
        return bases

    def _check_sizes(self, sets: Collection, rank: int) -> int:
        if not sets.rest:
            raise ValueError("X must hold sets of shape (images, *image shape); pass one as [X]")
        pixels, shortest = math.prod(sets.rest), int(sets.lengths.argmin())
        if rank > pixels:
            raise ValueError(f"rank {rank} is too large for images of {pixels} pixels; lower it")
        if sets.lengths[shortest] < rank + bool(self.centre):
            raise ValueError(
                f"X[{shortest}] has {sets.lengths[shortest]} images, but rank {rank} needs "
                f"{rank + bool(self.centre)}; lower rank, or drop the set"
            )
        return pixels

    def _images(self, sets: Collection, part: Part) -> Array:
        """The sets as (n, longest, pixels). Rows of zeros pad them, and change no subspace."""
        lengths = sets.lengths[part][:, None, None]
        with using_backend("numpy"):
            images = sets.padded(part).reshape(len(lengths), lengths.max(), -1)
        real = np.arange(lengths.max())[:, None] < lengths
        if self.normalize:
            images = images / nonzero(np.abs(images).max(axis=2, keepdims=True))
            images /= nonzero(np.linalg.norm(images, axis=2, keepdims=True))
        if self.centre:
            images = images - images[:, :1]  # exact for equal images, which then span nothing
            images -= np.mean(images, axis=1, keepdims=True, where=real)
        return images if real.all() else images * real


class TensorSubspaces(_Stateless):
    """(n, *shape) tensors as their `ModeSubspaces`, which the later steps of a pipeline take.

    Parameters
    ----------
    rank, deficient
        As for `tenskern.grassmann.mode_subspaces`.
    backend, device
        Where to compute; by default on the active backend.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(10, 4, 5, 6))
    >>> [basis.shape for basis in TensorSubspaces((1, 2, 3)).fit_transform(X).bases]
    [(10, 4, 1), (10, 5, 2), (10, 6, 3)]
    """

    def __init__(
        self,
        rank: Any = 2,
        *,
        deficient: str = "raise",
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.rank, self.deficient, self.backend, self.device = rank, deficient, backend, device

    def transform(self, X: Any) -> ModeSubspaces:
        """The subspaces of every mode."""
        with self._placement(X) as place:
            x = tensors_of(self._validate(X, reset=False))
            if x.ndim < 3:
                raise ValueError(f"X has shape {x.shape}; pass a single matrix as X[None]")
            options = {"order": x.ndim - 1, "deficient": self.deficient}
            return to_host(mode_subspaces(place(x), self.rank, **options))


class TangentSpace(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ItemsEstimator):  # type: ignore[misc]
    """Subspaces as the flat vectors ``log(reference, X)``, for any Euclidean learner.

    A vector's length is its subspace's geodesic distance from the reference, the training mean.
    `X` is (n, d, p) bases, or `ModeSubspaces`, whose modes' vectors are set end to end.

    Parameters
    ----------
    metric
        Of the mean: "geodesic" (Karcher's) or "projection".
    backend, device
        Where to compute; by default on the active backend.

    Attributes
    ----------
    reference_ : (d, p), or the `ModeSubspaces` of one tensor

    Examples
    --------
    >>> lines = [[[1], [0]], [[0.6], [0.8]]]
    >>> np.linalg.norm(TangentSpace().fit_transform(lines), axis=1).round(3)
    array([0.464, 0.464])
    """

    def __init__(
        self, *, metric: str = "geodesic", backend: str | None = None, device: str | None = None
    ) -> None:
        self.metric, self.backend, self.device = metric, backend, device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the reference."""
        choice("metric", self.metric, ("geodesic", "projection"))
        with self._placement(X) as place:
            items = checked_bases(self._validate(X, reset=True))
            means = mean_of(place(items), np.arange(len(items)), self.metric)
        self.reference_, self._n_features_out = like(items, means), sum(x.size for x in means)
        return self

    def transform(self, X: Any) -> Array:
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

    def inverse_transform(self, X: Any) -> Any:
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


def tensors_of(items: Any) -> Array:
    """Validated items, if they are tensors of one shape."""
    if isinstance(items, np.ndarray):
        return items
    if isinstance(items, list):
        with using_backend("numpy"):
            Collection("X", items, survey([("X", items)])).common_shape()  # names the odd one
    raise TypeError(f"X must hold tensors of one shape, got {type(items).__name__}")


def features_of(X: Any, count: int) -> Array:
    """What `inverse_transform` was given, as (n, count)."""
    features = check_array(to_host(X), dtype=(np.float64, np.float32), allow_nd=True)
    if features[0].size != count:
        raise ValueError(f"X has shape {features.shape}, but transform gives {count} features")
    return features.reshape(-1, count)
