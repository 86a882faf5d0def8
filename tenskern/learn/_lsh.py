"""Kernelised locality-sensitive hashing."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from tenskern._arrays import Array, ItemsLike, KernelLike, LabelsLike, RandomStateLike
from tenskern._engine import ensure_host_room
from tenskern._utils import check_int
from tenskern.learn._gram import centre, owned, rounding, whitener
from tenskern.learn._items import at_most, in_batches
from tenskern.learn._kernel import KernelEstimator


class KernelLSH(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):  # type: ignore[misc]
    r"""Kernelised locality-sensitive hashing: short binary keys for finding similar items quickly.

    Let K be the centred Gram matrix of some training items, the pivots, and let e mark a random
    few of them. With :math:`k(x)` centred alike, one bit of a key is whether

    .. math:: (K^{-1/2} e) \cdot k(x) > 0 .

    The share of bits in which two keys differ follows the items' angle in feature space. Only the
    pivots and the keys are kept, so a query costs one kernel value for each pivot. The kernel must
    be conditionally definite at least.

    Parameters
    ----------
    kernel : str or callable
        On bases "projection", "binet-cauchy", "plucker" or "geometric-mean"; on tensors
        "sum-product", "sum", "product" or "dusk"; on sets of vectors "pooling"; a function
        ``k(X, Y)``; or "precomputed".
    n_bits : int
        The length of a key.
    kernel_params : dict, optional
        The kernel's options, such as ``{"kind": "rbf"}``. Without a bandwidth among them, it is
        the training set's median.
    n_pivots : int
        The most training items to draw as pivots.
    subset_size : int, optional
        How many pivots e marks; by default a quarter of them, and at most 30.
    repair : {"clip", "flip", None}
        If the kernel is less definite than needed: zero or flip the negative eigenvalues, or warn.
    random_state : int or RandomState, optional
        Seeds the pivots and the marks.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    pivot_indices_ : (pivots,)
        Their places in the training set.
    hyperplanes_ : (pivots, bits)
        One column for each bit.

    Examples
    --------
    >>> from tenskern.grassmann import subspace
    >>> X = subspace(np.random.default_rng(0).normal(size=(30, 6, 2)), 2)
    >>> KernelLSH(random_state=0).fit(X).kneighbors(X[[4, 7]], 1)
    (array([[0],
           [0]]), array([[4],
           [7]]))

    See Also
    --------
    NeighborsClassifier : Exact neighbours, at one kernel value for each training item.

    References
    ----------
    Kulis and Grauman introduced the method. Its use on subspaces follows
    Harandi et al., *Expanding the Family of Grassmannian Kernels: An Embedding Perspective*.
    """

    _matrices = 2

    def __init__(
        self,
        kernel: KernelLike = "projection",
        n_bits: int = 128,
        *,
        kernel_params: dict[str, Any] | None = None,
        n_pivots: int = 300,
        subset_size: int | None = None,
        repair: str | None = "clip",
        random_state: RandomStateLike = None,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel, self.kernel_params, self.repair = kernel, kernel_params, repair
        self.n_bits, self.n_pivots, self.subset_size = n_bits, n_pivots, subset_size
        self.random_state, self.backend, self.device = random_state, backend, device

    def fit(self, X: ItemsLike, y: LabelsLike = None) -> Self:
        """Draw the hyperplanes, and index `X`."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: ItemsLike, y: LabelsLike = None) -> Array:
        """`fit`, and the keys of the same items."""
        bits, random = check_int("n_bits", self.n_bits), check_random_state(self.random_state)
        with self._placement(X) as place:
            items = self._bind(self._validate(X, reset=True), place)
            count = min(check_int("n_pivots", self.n_pivots, least=2), len(items))
            marked = self._subset_size(count)
            self.pivot_indices_ = chosen = np.sort(random.permutation(len(items))[:count])
            self._ensure_room(count)
            needed = (24 * count + 2 * len(items)) * bits
            ensure_host_room(f"hashing to {bits:,} bits", needed, "lower n_bits")
            self._keep(items, chosen)
            gram = self._vetted(self._gram(items, place, chosen))
            # Taking out its mean changes no e.k, and keeps rounding in K's null space out.
            marks = (random.random_sample((count, bits)).argsort(axis=0) < marked) - marked / count
            floor, gram = rounding(gram), owned(gram)
            origin, planes = gram.mean(axis=0), whitener(centre(gram), floor) @ marks
            del gram
            self.hyperplanes_ = planes - planes.mean(axis=0)
            self._offsets = origin @ self.hyperplanes_
            keys = self._map_items(items, place, self._bits)
        self._keys, self._n_features_out = _packed(keys), bits
        return keys

    def transform(self, X: ItemsLike) -> Array:
        """The (n, bits) keys, as zeros and ones."""
        return self._map_rows(X, self._bits)

    def kneighbors(self, X: ItemsLike, n_neighbors: int = 5) -> tuple[Array, Array]:
        """The Hamming distances and indices of the nearest training items, each (n, neighbours).

        The nearest comes first; of equally near ones, the earlier.
        """
        check_is_fitted(self)
        size = self._keys.shape[1]
        count = at_most("n_neighbors", check_int("n_neighbors", n_neighbors), size)

        def search(keys: Array) -> Array:
            ranks = np.zeros((len(keys), size), np.min_scalar_type(self._n_features_out))
            for queries, words in zip(keys.T, self._keys, strict=True):
                ranks += np.bitwise_count(queries[:, None] ^ words)
            ranks = ranks * np.int64(size) + np.arange(size)
            ranks.partition(count - 1, axis=1)
            return np.sort(ranks[:, :count], axis=1)

        keys = _packed(self._map_rows(X, self._bits)).T
        # Far smaller batches than would fit, so that they stay in the cache.
        return np.divmod(in_batches(search, keys, 256 * size), size)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _bits(self, rows: Array) -> Array:
        return (rows @ self.hyperplanes_ > self._offsets).astype(np.uint8)

    def _subset_size(self, pivots: int) -> int:
        if pivots < 2:
            raise ValueError("KernelLSH needs at least 2 items, got n_samples=1")
        if self.subset_size is None:
            return min(30, max(1, pivots // 4))
        if check_int("subset_size", self.subset_size) >= pivots:
            raise ValueError(f"subset_size is {self.subset_size}; keep it below {pivots} pivots")
        return int(self.subset_size)


def _packed(bits: Array) -> Array:
    """Keys as (words, n) 64-bit words."""
    padded = np.ascontiguousarray(np.pad(bits, [(0, 0), (0, -bits.shape[1] % 64)]))
    return np.ascontiguousarray(np.packbits(padded, axis=1).view(np.uint64).T)
