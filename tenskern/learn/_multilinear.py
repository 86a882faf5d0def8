"""Multilinear principal component analysis."""

import math
from typing import Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from tenskern._arrays import Array, ItemsLike, LabelsLike, Rank, Shape
from tenskern._linalg import safe_divisor
from tenskern._utils import check_int, check_number
from tenskern.algebra import hosvd, multi_mode_product, unfold
from tenskern.algebra._internal import ModeRanks
from tenskern.grassmann import subspace
from tenskern.learn._base import to_host
from tenskern.learn._items import ItemsEstimator, features_of, tensors_of


class MultilinearPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ItemsEstimator):  # type: ignore[misc]
    r"""Multilinear principal component analysis: PCA of tensors, with one basis for each axis.

    The features of a tensor x are its core

    .. math:: (x - \bar x) \times_0 U_0^\top \times_1 U_1^\top \cdots ,

    where :math:`\times_m` multiplies along axis m. The bases start from the higher-order SVD of the
    centred data, and are improved one at a time to keep the most variance. On vectors it is PCA.

    Parameters
    ----------
    rank : int, float or a list of them, optional
        The size of the core: one for all axes, or one for each. None keeps an axis whole.
        A float below 1 keeps the fewest directions that hold this share of the training variance
        along the axis. The losses of the axes add up; see `explained_variance_ratio_`.
    flatten : bool
        Give (n, product of the ranks), for learners that take vectors, rather than (n, *ranks).
    max_iter : int
        The most sweeps over the axes.
    tol : float
        Stop once a sweep gains less than this share of the variance.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    mean_ : shape
    components_ : list of (d_m, rank_m)
        The bases: orthonormal, but for columns of zeros where the data has no variance left.
    explained_variance_ratio_ : float
        The share of the training variance that the cores keep.
    n_iter_ : int
        The sweeps that were made.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(10, 4, 5, 6))
    >>> MultilinearPCA((2, 2, 3)).fit_transform(X).shape
    (10, 12)

    See Also
    --------
    tenskern.algebra.hosvd : The decomposition of a single tensor.

    References
    ----------
    Lu et al., 2008.
    """

    def __init__(
        self,
        rank: Rank = None,
        *,
        flatten: bool = True,
        max_iter: int = 20,
        tol: float = 1e-6,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.rank, self.flatten, self.max_iter, self.tol = rank, flatten, max_iter, tol
        self.backend, self.device = backend, device

    def _takes_rows(self) -> bool:
        return True

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the table that `transform` returns. Cores that are not flat stay an array."""
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}
        return self

    def fit(self, X: ItemsLike, y: LabelsLike = None) -> Self:
        """Find the mean and the bases of (n, *shape) tensors."""
        sweeps, tol = check_int("max_iter", self.max_iter), check_number("tol", self.tol, least=0)
        with self._placement(X) as place:
            tensors = tensors_of(self._validate(X, reset=True))
            asked = ModeRanks.checked(self.rank, tensors.shape[1:])
            mean = tensors.mean(axis=0, dtype=float)
            centred = tensors - mean
            centred /= safe_divisor(np.abs(centred).max())
            total = safe_divisor(np.vdot(centred, centred))
            x = place(centred.astype(np.result_type(tensors, np.float32), copy=False))
            ranks = _ranks(x, asked)
            bases = [_leading(x, mode, rank) for mode, rank in enumerate(ranks)]
            kept, self.n_iter_ = _energy(x, bases) / total, 0
            while self.n_iter_ < sweeps:
                for mode, rank in enumerate(ranks):
                    bases[mode] = _leading(_project(x, bases, skip=mode), mode, rank)
                before, kept, self.n_iter_ = kept, _energy(x, bases) / total, self.n_iter_ + 1
                if kept - before <= tol:
                    break
        self.mean_, self.components_ = mean, to_host(bases)
        self.explained_variance_ratio_, self._n_features_out = float(kept), math.prod(ranks)
        return self

    def transform(self, X: ItemsLike) -> Array:
        """The cores."""
        check_is_fitted(self)
        with self._placement(X) as place:
            x = tensors_of(self._validate(X, reset=False))
            if x.shape[1:] != self.mean_.shape:
                raise ValueError(
                    f"X holds tensors of shape {x.shape[1:]}, but MultilinearPCA was fitted on "
                    f"{self.mean_.shape}"
                )
            bases = [place(basis.astype(x.dtype)) for basis in self.components_]
            cores = to_host(_project(place((x - self.mean_).astype(x.dtype, copy=False)), bases))
        return cores.reshape(len(x), -1) if self.flatten else cores

    def inverse_transform(self, X: ItemsLike) -> Array:
        """The tensors that cores, flat or not, stand for."""
        check_is_fitted(self)
        ranks = [basis.shape[1] for basis in self.components_]
        with self._placement(X) as place:
            cores = features_of(X, self._n_features_out).reshape(-1, *ranks)
            bases = [place(basis) for basis in self.components_]
            tensors = to_host(multi_mode_product(place(cores), bases, order=len(ranks)))
        return (tensors + self.mean_).astype(cores.dtype, copy=False)


# scikit-learn puts the results of these methods in tables. It sets the name as a class is made.
MultilinearPCA._sklearn_auto_wrap_output_keys = property(
    lambda self: {"transform"} if self.flatten else set()
)


def _ranks(x: Array, asked: ModeRanks) -> Shape:
    """Whole ranks, from the spectrum of all the tensors together along each axis with a share."""
    factors = [
        hosvd(unfold(x, mode + 1), (share, 1))[1][0] if share else None
        for mode, share in enumerate(asked.shares)
    ]
    return asked.counted(factors)


def _leading(x: Array, mode: int, rank: int) -> Array:
    return subspace(unfold(x, mode + 1), rank, deficient="zero")


def _project(x: Array, bases: list[Array], skip: int | None = None) -> Array:
    modes = [mode for mode in range(len(bases)) if mode != skip]
    if not modes:
        return x
    return multi_mode_product(x, [bases[m] for m in modes], modes, order=len(bases), transpose=True)


def _energy(x: Array, bases: list[Array]) -> float:
    return float((_project(x, bases) ** 2).sum())
