"""A linear classifier for descriptors, or a Gram matrix, that memory cannot hold."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from tenskern._arrays import Array, ItemsLike, LabelsLike
from tenskern._engine import even_slices
from tenskern._store import (
    TiledCholesky,
    claimed,
    ensure_disk,
    strip_products,
    tile_side,
    working_bytes,
)
from tenskern._utils import check_choice, check_positive, progress_bar
from tenskern.learn._base import Place
from tenskern.learn._items import ItemsEstimator


class OutOfCoreRidgeClassifier(ClassifierMixin, ItemsEstimator):  # type: ignore[misc]
    r"""A linear classifier, solved exactly, for a matrix that stays on disk.

    It is ridge regression on the classes. With targets T of +1 and -1, it minimises

    .. math:: \lVert X W^\top + b - T \rVert^2 + \text{ridge} \cdot v\, \lVert W \rVert^2 ,

    where v is the mean squared distance of the training items from their mean. That is
    scikit-learn's ``RidgeClassifier(alpha=ridge * v)``.

    `X` is an (n, size) `tenskern.distributed.StoredMatrix`, or a NumPy, memory-mapped, Zarr or
    HDF5 array. The system has side s = min(n, size), and is factored in tiles by Cholesky's
    method, so its cost depends on neither the penalty nor the conditioning. Beyond the working
    memory, only arrays with a column for each class are held.

    Parameters
    ----------
    ridge : float
        The penalty, relative to v, so that the scale of `X` does not matter. Validation on the
        training subjects of three small action data sets is flat on average from 0.001 to 1; the
        default stays clear of a float32 Gram matrix's rounding.
    kernel : {"linear", "precomputed"}
        With "precomputed", `fit` takes ``k(train, train)`` of a kernel that is at least
        conditionally definite, and the other methods ``k(X, train)``.
    scratch : path, optional
        A folder for the factor's ``4 s^2`` bytes of tiles, which are removed at the end. With one,
        an interrupted `fit` resumes under the same working memory. By default they go to the
        system's temporary folder, which may be small or held in memory, and nothing resumes.
    progress : bool
        Show a progress bar.
    backend, device : str, optional
        Where the products of rows are formed, in their own dtype. The factorisation runs on the
        host, in float64.

    Attributes
    ----------
    classes_ : (classes,)
    coef_ : (classes, size), or (classes, n) for a precomputed kernel
        W; it has one row for two classes.
    intercept_ : (classes,)

    Examples
    --------
    >>> model = OutOfCoreRidgeClassifier().fit([[0, 1], [1, 1], [4, 0], [5, 1]], list("aabb"))
    >>> model.predict([[0.5, 0], [6, 1]]).tolist()
    ['a', 'b']

    See Also
    --------
    tenskern.distributed.lazy_descriptors : Puts descriptors on disk.
    tenskern.distributed.lazy_gram : Puts a Gram matrix on disk.
    """

    def __init__(
        self,
        *,
        ridge: float = 0.01,
        kernel: str = "linear",
        scratch: str | PathLike[str] | None = None,
        progress: bool = False,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.ridge, self.kernel, self.scratch = ridge, kernel, scratch
        self.progress, self.backend, self.device = progress, backend, device

    def fit(self, X: ItemsLike, y: LabelsLike) -> Self:
        """Solve for the coefficients."""
        ridge = check_positive("ridge", self.ridge)
        precomputed = (
            check_choice("kernel", self.kernel, ("linear", "precomputed")) == "precomputed"
        )
        if self.scratch is not None and not Path(self.scratch).is_dir():
            raise ValueError(f"scratch must be a folder that exists, got {self.scratch!r}")
        with self._placement(X) as place:
            X = self._matrix(X, reset=True)
            count, size = X.shape
            if precomputed and count != size:
                raise ValueError(
                    f'with kernel="precomputed", fit takes the square Gram matrix; got {X.shape}'
                )
            codes = self._encode(y, count)
            if len(self.classes_) < 2:
                raise ValueError("y has only one class; a classifier needs two or more")
            wanted = np.arange(len(self.classes_))[len(self.classes_) == 2 :]
            targets = np.where(codes[:, None] == wanted, 1.0, -1.0)
            offset = targets.mean(axis=0)
            targets -= offset

            data = _Centred(X, precomputed, self.scratch is not None, self.progress)
            tile = data.gram_tile if precomputed else partial(data.product_tile, place)
            if precomputed or count <= size:
                dual = self._solved(data, tile, ridge, targets)
                dual -= dual.mean(axis=0)
                weights = dual if precomputed else data.transposed_times(dual)
            else:
                weights = self._solved(data, tile, ridge, data.transposed_times(targets))
        self.coef_, self.intercept_ = weights.T, offset - data.mean @ weights
        return self

    def decision_function(self, X: ItemsLike) -> Array:
        """The (n, classes) scores; for two classes (n,), positive for the second."""
        check_is_fitted(self, "coef_")
        X = self._matrix(X, reset=False)
        scores = np.empty((X.shape[0], len(self.coef_)))
        for rows, block in _blocks(X, self.progress):
            scores[rows] = block @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ItemsLike) -> Array:
        """The class of the highest score."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.three_d_array = False
        return tags

    def _takes_rows(self) -> bool:
        return True

    def _matrix(self, X: ItemsLike, *, reset: bool) -> Any:
        """`X` checked, but not read if it is on disk."""
        if hasattr(X, "store") and not hasattr(X, "__getitem__"):
            raise TypeError("X is yet to be computed; pass what its .store(path) returns")
        if isinstance(X, np.memmap) or hasattr(X, "chunks"):
            if reset:
                self.__dict__.pop("feature_names_in_", None)
        else:
            X = self._validate(X, reset=reset)
        if getattr(X, "ndim", 0) != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
            found = f"{X.dtype} of shape {X.shape}" if hasattr(X, "shape") else type(X).__name__
            raise ValueError(f"X must be a matrix of numbers with a row for each item, got {found}")
        if reset:
            self.n_features_in_ = X.shape[1]
        elif X.shape[1] != self.n_features_in_:
            raise ValueError(f"X has {X.shape[1]} columns, but fit saw {self.n_features_in_}")
        return X

    def _solved(
        self, data: "_Centred", tile: Callable[[slice, slice], Array], ridge: float, right: Array
    ) -> Array:
        def regularized(rows: slice, columns: slice) -> Array:
            block = tile(rows, columns)
            if not np.isfinite([block.min(), block.max()]).all():
                raise ValueError(f"the products of X overflow {data.dtype}; scale X down")
            if rows == columns:
                block[np.diag_indices(len(block))] += ridge * data.variance
            return block

        side = tile_side()
        parts = even_slices(len(right), side)
        with self._folder(data, (ridge, parts)) as folder:
            cholesky = TiledCholesky(parts, folder if len(parts) > 1 else None)
            if len(parts) > 1:
                size = 8 * len(cholesky.missing) * parts[0].stop ** 2
                ensure_disk(folder, size, "the factor (see scratch=)")
            try:
                with progress_bar(self.progress, len(cholesky.missing), "tile") as advance:
                    cholesky.factor(regularized, advance)
            except np.linalg.LinAlgError:
                shutil.rmtree(folder)
                raise ValueError(
                    f"the centred Gram matrix is indefinite, by more than ridge={ridge:g} makes up "
                    "for; raise ridge, or use a definite kernel"
                ) from None
            return cholesky.solve(right)

    @contextmanager
    def _folder(self, data: "_Centred", options: Any) -> Iterator[Path]:
        """Named after the data and the options, so that only the same problem resumes from it."""
        with ExitStack() as stack:
            if self.scratch is not None:
                data.digest.update(repr((self.kernel, data.X.shape, data.dtype, options)).encode())
                folder = Path(self.scratch, f"tenskern-ridge-{data.digest.hexdigest()[:32]}")
                if stack.enter_context(claimed(folder)):  # parallel fits may differ in y alone
                    folder.mkdir(exist_ok=True)
                    yield folder
                    shutil.rmtree(folder)
                    return
            with tempfile.TemporaryDirectory(prefix="tenskern-ridge-", dir=self.scratch) as name:
                yield Path(name)


class _Centred:
    """A matrix less its mean row or, for a Gram matrix, its items' mean in feature space."""

    def __init__(self, X: ItemsLike, gram: bool, hashed: bool, progress: bool) -> None:
        self.X, self.progress, self.digest = X, progress, hashlib.sha256()
        self.dtype = "float32" if X.dtype.kind == "f" and X.dtype.itemsize <= 4 else "float64"
        count, size = X.shape
        origin, total, squares, trace, across = None, np.zeros(size), 0.0, 0.0, np.empty(count)
        for rows, block in _blocks(X, progress):
            if hashed:
                self.digest.update(block.data)
            if gram:
                trace += block[:, rows].trace()
                across[rows] = block.mean(axis=1)
            origin = block[0].copy() if origin is None else origin
            block -= origin  # so that a large mean does not cancel the variance
            total += block.sum(axis=0)
            squares += np.vdot(block, block)
        shift = total / count
        self.mean = origin + shift
        if gram and not np.allclose(
            across, self.mean, 0, 1e-4 * np.abs(self.mean).max() + 1e-4 * abs(trace) / count
        ):
            raise ValueError("X is not symmetric; fit takes k(train, train), in one order")
        variance = trace / count - self.mean.mean() if gram else squares / count - shift @ shift
        self.variance = abs(float(variance)) or 1.0

    def gram_tile(self, rows: slice, columns: slice) -> Array:
        block = np.array(np.asarray(self.X[rows, columns]), dtype=float)
        block -= self.mean[rows, None]
        block -= self.mean[columns] - self.mean.mean()
        return block

    def product_tile(self, place: Place, first: slice, second: slice) -> Array:
        """A tile of ``Z Z'`` or of ``Z' Z``, whichever is smaller."""
        wide = self.X.shape[0] <= self.X.shape[1]

        def read(part: slice, strip: slice) -> Array:
            rows, columns = (part, strip) if wide else (strip, part)
            centre = self.mean[columns].astype(self.dtype)
            block = np.subtract(np.asarray(self.X[rows, columns]), centre, dtype=self.dtype)
            return block if wide else block.T

        readers = [
            partial(read, part) for part in ([first] if first == second else [first, second])
        ]
        return strip_products(readers, second.stop - second.start, max(self.X.shape), place)

    def transposed_times(self, right: Array) -> Array:
        """``Z' right``."""
        result = np.zeros((self.X.shape[1], right.shape[1]))
        strips = even_slices(len(result), tile_side())
        for rows, block in _blocks(self.X, self.progress):
            block -= self.mean
            for strip in strips:
                result[strip] += block[:, strip].T @ right[rows]
        return result


def _blocks(X: ItemsLike, progress: bool) -> Iterator[tuple[slice, Array]]:
    """Runs of rows, each as a finite float64 array of its own."""
    count, size = X.shape
    with progress_bar(progress, count, "row") as advance:
        for rows in even_slices(count, working_bytes() // (40 * size)):
            block = np.array(np.asarray(X[rows]), dtype=float, order="C")
            if not np.isfinite([block.min(), block.max()]).all():
                row = rows.start + int(np.isfinite(block).all(axis=1).argmin())
                raise ValueError(f"X[{row}] holds NaN or infinity; X must be finite")
            yield rows, block
            advance(len(block))
