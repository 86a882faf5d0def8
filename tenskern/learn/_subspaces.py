"""Transformers from data to subspaces."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from tenskern._arrays import Array, ItemsLike, LabelsLike, Rank, using_backend
from tenskern._engine import Collection, Part, validate_types, working_numbers
from tenskern._linalg import safe_divisor
from tenskern._utils import check_int
from tenskern.algebra import hosvd
from tenskern.algebra._internal import ModeRanks, has_share
from tenskern.grassmann import ModeSubspaces, mode_subspaces, subspace
from tenskern.learn._base import to_host
from tenskern.learn._items import ItemsEstimator, tensors_of


class _Stateless(TransformerMixin, ItemsEstimator):  # type: ignore[misc]
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept a pipeline's choice of table. Subspaces are no table, so they stay as they are."""
        return self

    def fit(self, X: ItemsLike, y: LabelsLike = None) -> Self:
        """Check `X`. There is nothing to learn."""
        with self._placement(X):
            self._validate(X, reset=True)
        return self


class ImageSetSubspaces(_Stateless):
    r"""A transformer from sets of images to the subspaces that fit them best.

    `X` is a list of (images, *image shape) arrays, or one such array for all sets; any vectors
    will do for images. A set whose flattened images are the columns of A becomes the orthonormal
    (pixels, rank) basis

    .. math:: \arg\min_U \lVert A - U U^\top A \rVert_F ,

    which does not depend on the images' order, and has one size however many they are.

    Parameters
    ----------
    rank : int
        The dimension of the subspaces; every set needs that many independent images.
    centre : bool
        Subtract each set's mean image first.
    normalize : bool
        Scale each image to unit length before that, so that bright ones do not weigh more.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> sets = [rng.random((count, 8, 6)) for count in (4, 9, 5)]
    >>> ImageSetSubspaces(rank=3).fit_transform(sets).shape
    (3, 48, 3)

    See Also
    --------
    tenskern.datasets.load_image_sets : Reads sets from folders.
    KernelSVC : Classifies the subspaces.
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

    def fit(self, X: ItemsLike, y: LabelsLike = None) -> Self:
        """Note the images' shape, as `image_shape_`; `transform` then refuses any other."""
        with self._placement(X):
            items = self._validate(X, reset=True)
        self.image_shape_ = tuple(np.shape(items[0])[1:])
        return self

    def transform(self, X: ItemsLike) -> Array:
        """The (n, pixels, rank) bases."""
        rank = check_int("rank", self.rank)
        with self._placement(X) as place:
            items = self._validate(X, reset=False)
            with using_backend("numpy"):
                call = validate_types([("X", items)])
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
        if sets.rest != getattr(self, "image_shape_", sets.rest):
            raise ValueError(
                f"X has images of shape {sets.rest}, but those that it was fitted on had "
                f"{self.image_shape_}; read or resize them to that (height, width)"
            )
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
            images = images / safe_divisor(np.abs(images).max(axis=2, keepdims=True))
            images /= safe_divisor(np.linalg.norm(images, axis=2, keepdims=True))
        if self.centre:
            images = images - images[:, :1]  # exact for equal images, which then span nothing
            images -= np.mean(images, axis=1, keepdims=True, where=real)
        return images if real.all() else images * real


class TensorSubspaces(_Stateless):
    r"""A transformer from (n, *shape) tensors to their `ModeSubspaces`, for later steps to compare.

    A mode is one axis of a tensor. Its subspace is spanned by the leading left singular vectors of
    the unfolding :math:`X_{(m)}`, the matrix with a row for each index of that axis:

    .. math:: \arg\min_U \lVert X_{(m)} - U U^\top X_{(m)} \rVert_F .

    Parameters
    ----------
    rank : int, float or a list of them
        The subspaces' dimension: one for all modes, or one for each. A float below 1 is a share of
        the variance: `fit` finds the least dimension that holds this share of the unfolding's sum
        of squares in every training tensor, and `transform` gives it to all tensors.
    deficient : {"raise", "zero"}
        Where a mode spans fewer dimensions than that: refuse, or pad its basis with zero columns.
        With a share, it is always padded.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    ranks_ : tuple of int
        The dimension in each mode, where `rank` has a share.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(10, 4, 5, 6))
    >>> [basis.shape for basis in TensorSubspaces((1, 2, 3)).fit_transform(X).bases]
    [(10, 4, 1), (10, 5, 2), (10, 6, 3)]

    See Also
    --------
    tenskern.grassmann.mode_subspaces : The same on any backend, with gradients.
    tenskern.kernels.sum_product_kernel : Compares the results.
    """

    def __init__(
        self,
        rank: Rank = 2,
        *,
        deficient: str = "raise",
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.rank, self.deficient, self.backend, self.device = rank, deficient, backend, device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = has_share(self.rank)
        return tags

    def fit(self, X: ItemsLike, y: LabelsLike = None) -> Self:
        """Check `X`, and find the dimensions that any shares ask for."""
        if not has_share(self.rank):
            return super().fit(X)
        with self._placement(X) as place:
            x = self._tensors(X, reset=True)
            asked = ModeRanks.checked(self.rank, x.shape[1:])
            factors = hosvd(place(x), [share or 1 for share in asked.shares], order=x.ndim - 1)[1]
            self.ranks_ = asked.counted(factors)
        return self

    def transform(self, X: ItemsLike) -> ModeSubspaces:
        """The subspaces of every mode."""
        rank, deficient = self.rank, self.deficient
        if has_share(rank):
            check_is_fitted(self, "ranks_")
            rank, deficient = self.ranks_, "zero"
        with self._placement(X) as place:
            x = self._tensors(X, reset=False)
            return to_host(mode_subspaces(place(x), rank, order=x.ndim - 1, deficient=deficient))

    def _tensors(self, X: ItemsLike, *, reset: bool) -> Array:
        x = tensors_of(self._validate(X, reset=reset))
        if x.ndim < 3:
            raise ValueError(f"X has shape {x.shape}; pass a single matrix as X[None]")
        return x
