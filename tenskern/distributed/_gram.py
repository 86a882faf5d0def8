"""Lazy Gram matrices and Nyström features."""

from functools import partial
from typing import Any

import numpy as np

from tenskern._arrays import Array, ItemsLike
from tenskern._engine import BoundKernel, check_tiles_agree, even_slices, own_gram
from tenskern._store import Grid, strip_products, tile_side, working_bytes
from tenskern.distributed._descriptors import _as_it_is, identity, lazy_rows, settings_of
from tenskern.distributed._items import Items, loaded
from tenskern.distributed._lazy import LazyMatrix, checked_dtype, chunk_length
from tenskern.distributed._plan import Plan
from tenskern.distributed._stored import StoredMatrix
from tenskern.distributed._task import Placement, Recipe
from tenskern.kernels._internal import SAMPLE, check_count, is_count
from tenskern.learn import Nystroem
from tenskern.learn._internal import (
    KernelEstimator,
    Place,
    median_sample,
    to_host,
    with_own_bandwidth,
)

_PROBED = 6  # items on each side, on which a caller's kernel is tried


def lazy_gram(
    X: ItemsLike,
    Y: ItemsLike = None,
    *,
    kernel: Any = None,
    dtype: Any = None,
    chunk_size: int | None = None,
    backend: str | None = None,
    device: str | None = None,
) -> LazyMatrix:
    """A plan for a Gram matrix, to be computed in square tiles.

    .. math:: K_{ij} = k(X_i, Y_j)

    Without `Y` only half of the tiles are computed, and the matrix is exactly symmetric. Dot
    products of stored rows read them in strips, so the rows may be of any length. Mode subspaces
    and CP factors are found once for each item while they fit an eighth of the working memory,
    and again for each tile beyond that.

    Parameters
    ----------
    X, Y
        n and m items: lists, arrays in memory or on disk, `ModeSubspaces`, opened sequences, or
        stored or lazy matrices. `Y` is `X` by default.
    kernel : callable, optional
        A function ``k(X, Y)``, with its options bound by `functools.partial`; by default the dot
        product, which is the kernel of descriptors. A ``bandwidth="median"`` that is bound in this
        way is measured now, once for all tiles. A function whose value for a pair depends on the
        other items, as when it hides such a median, is refused if that shows on a few of them. So
        is ``uncertainty``, which belongs to the items.
    chunk_size : int, optional
        The side of a tile. By default the largest that the working memory holds.
    dtype : {"float32", "float64"}, optional
        The results are cast to it; by default they keep the first one's.
    backend, device : str, optional
        Where chunks are computed: by default on the active backend, and on the inputs' device.

    Returns
    -------
    LazyMatrix
        Of shape (n, m).

    Examples
    --------
    >>> from functools import partial
    >>> from tenskern.kernels import sum_kernel
    >>> tensors = np.random.default_rng(0).normal(size=(100, 4, 5, 6))
    >>> lazy_gram(tensors, tensors[:20], kernel=partial(sum_kernel, rank=2), chunk_size=50)
    LazyMatrix(100 x 20 float64, in 2 x 1 chunks)

    See Also
    --------
    lazy_nystroem_features : A smaller matrix that approximates this one.
    """
    dtype, placement, rows = checked_dtype(dtype), Placement.of(X, backend, device), Items("X", X)
    columns = rows if Y is None else Items("Y", Y)
    if kernel is None:
        _check_rows(rows.first, columns.first)
        recipe = Recipe(placement, _as_it_is, partial(_dot_tile, dtype), "the dot product")
        settings: dict[str, Any] = {"kernel": "dot"}
    else:
        bound = _Kernel(kernel, columns, placement)
        recipe = Recipe(placement, bound.prepare, bound.tile, "the kernel")
        settings = settings_of("kernel", bound.kernel_)
    trial = recipe.trial(rows.first, None if Y is None else columns.first)
    if trial.size != 1:
        raise ValueError(f"the kernel gave shape {trial.shape} for one pair; it must give (1, 1)")

    side = tile_side()
    for items in (rows, columns):
        if kernel is not None or not isinstance(items.source, StoredMatrix | np.ndarray):
            side = min(side, working_bytes() // 8 // max(items.item_bytes, 1))
    chunks = (
        chunk_length(rows.count, chunk_size, side),
        chunk_length(columns.count, chunk_size, side),
    )
    grid = Grid((rows.count, columns.count), chunks, dtype or trial.dtype.name)
    settings |= _origins(X=X, Y=Y)
    plan = Plan(recipe, rows, columns, grid)
    if kernel is not None and BoundKernel.of(kernel).foreign:
        _check_tiles_agree(plan)
    return LazyMatrix._of(plan, trial, settings, rows.names, identity(kernel))


def lazy_nystroem_features(
    X: ItemsLike,
    pivots: Any,
    *,
    kernel: Any = None,
    repair: str | None = None,
    seed: Any = 0,
    dtype: Any = None,
    chunk_size: int | None = None,
    backend: str | None = None,
    device: str | None = None,
) -> LazyMatrix:
    r"""A plan for Nyström features, whose dot products approximate a kernel.

    .. math:: Z = k(X, P)\, k(P, P)^{-1/2}

    The pivots P are read, and their inverse root is found, once and now. Both stay in memory,
    beside the working memory.

    Parameters
    ----------
    X
        n items: a list, an array in memory or on disk, `ModeSubspaces`, opened sequences, or a
        stored or lazy matrix.
    pivots : items or int
        Items like those of `X`, or how many of them to draw at random. Features compare only
        under the same pivots.
    kernel : callable, optional
        A definite kernel ``k(X, Y)``, with its options bound by `functools.partial`; by default the
        dot product.
    repair : {None, "clip", "flip"}
        If the kernel is less definite than needed: warn, or zero or flip the negative eigenvalues.
    seed
        For the draw: whatever `numpy.random.default_rng` takes.
    chunk_size : int, optional
        Rows in a chunk. By default they and their items take an eighth of the working memory.
    dtype : {"float32", "float64"}, optional
        The results are cast to it; by default they keep the first one's.
    backend, device : str, optional
        Where chunks are computed: by default on the active backend, and on the inputs' device.

    Returns
    -------
    LazyMatrix
        Of shape (n, pivots).

    Examples
    --------
    >>> lazy_nystroem_features(np.random.default_rng(0).normal(size=(5000, 300)), 100)
    LazyMatrix(5000 x 100 float64, in 5 x 1 chunks)

    See Also
    --------
    tenskern.learn.Nystroem : The same in memory, as a transformer.
    """
    placement, items = Placement.of(X, backend, device), Items("X", X)
    if is_count(pivots):
        count = check_count(pivots, items.count)
        chosen = items.take(np.random.default_rng(seed).choice(items.count, count, replace=False))
    else:
        given = Items("pivots", pivots)
        chosen = given.take(np.arange(given.count))
    if kernel is None:
        _check_rows(items.first, chosen)
    else:
        _check_kernel(kernel)
    with placement.here().active():
        function = with_own_bandwidth(kernel or _dot)
        model = Nystroem(function, pivots=range(len(chosen)), repair=repair).fit(chosen)
    model.components_ = None  # X_fit_ has the pivots too, and tasks need only one copy
    settings = {"kernel": "dot"} if kernel is None else settings_of("kernel", model.kernel_)
    settings |= {"nystroem": {"pivots": len(chosen), "repair": repair}, **_origins(X=X)}
    block, options = partial(_features, model), {"dtype": dtype, "chunk_size": chunk_size}
    job = identity(kernel), chosen, repair
    features = lazy_rows(items, block, placement, settings, job, **options)
    if kernel is not None and BoundKernel.of(kernel).foreign:
        _check_tiles_agree(features._plan)
    return features


class _Kernel(KernelEstimator):
    """A kernel with its median bandwidth fixed, and its work on single items set apart."""

    _needs = backend = device = None

    def __init__(self, kernel: Any, columns: Items, placement: Placement) -> None:
        _check_kernel(kernel)
        self.kernel, self.kernel_params, self.kernel_ = kernel, None, kernel
        self.X_fit_, bound = None, BoundKernel.of(kernel)
        if not bound.wants_median:
            return
        with placement.here().active() as place:
            chosen = median_sample(kernel, columns.count)
            if len(chosen) > SAMPLE:  # only their decompositions are held
                parts = (columns.take(chosen[span]) for span in even_slices(len(chosen), SAMPLE))
                sample = [item for part in parts for item in self.prepare(part, place)]
            else:
                sample = self._stacked("X", columns.take(chosen))
            self._bind(sample, place)

    def prepare(self, part: ItemsLike, place: Place) -> Any:
        return self._prepared(self._stacked("X", loaded(part)), place)

    def tile(self, rows: ItemsLike, columns: ItemsLike, place: Place) -> Array:
        if columns is not None:
            return self.kernel_(place(rows), place(columns))
        tile = np.asarray(to_host(own_gram(self.kernel_, place(rows))))
        return _symmetric(tile) if tile.shape == tile.shape[::-1] else tile


def _check_kernel(kernel: Any) -> None:
    if not callable(kernel):
        raise TypeError(f"kernel must be a callable k(X, Y), or None, got {kernel!r}")
    if BoundKernel.of(kernel).options.get("uncertainty") is not None:
        raise ValueError("uncertainty belongs to the items, so a kernel in tiles cannot take it")


def _check_tiles_agree(plan: Plan) -> None:
    """Refuse a kernel whose values depend on the other items of a tile.

    A few items are computed together, and then cut along each axis that the tiles cut.
    """
    if plan.grid.counts == (1, 1):
        return

    def sample(items: Items | None, cut: bool) -> tuple[Any, list[Any]]:
        if items is None:
            return None, [None]
        last = min(items.count, _PROBED) if items.delayed else items.count
        chosen = np.unique(np.linspace(0, last - 1, _PROBED).astype(int))
        some = items.take(chosen)
        return some, [some[:1], some[1:]] if cut else [some]

    down, across = (count > 1 for count in plan.grid.counts)
    (rows, row_parts), (columns, column_parts) = (
        sample(plan.rows, down),
        sample(plan.columns, across),
    )
    together = plan.recipe.trial(rows, columns)
    apart = np.block([[plan.recipe.trial(x, y) for y in column_parts] for x in row_parts])
    example = 'functools.partial(sum_kernel, rank=2, bandwidth="median")'
    check_tiles_agree(together, apart, f", or bind the option in the open: {example}")


def _check_rows(*sides: Any) -> None:
    shapes = [np.shape(x[0]) if isinstance(x, list | np.ndarray) else () for x in sides]
    if any(len(shape) != 1 for shape in shapes) or shapes[0] != shapes[1]:
        raise ValueError(
            f"the dot product takes rows of one length, but the items have shapes {shapes[0]} and "
            f"{shapes[1]}; for subspaces or tensors, pass kernel="
        )


def _origins(**inputs: Any) -> dict[str, Any]:
    """The settings of the inputs that have some."""
    known = StoredMatrix | LazyMatrix
    return {name: x.settings for name, x in inputs.items() if isinstance(x, known)}


def _dot(X: Array, Y: Array) -> Array:
    return X @ Y.T


_dot.definiteness = "definite"  # type: ignore[attr-defined]


def _dot_tile(dtype: str | None, rows: ItemsLike, columns: ItemsLike, place: Place) -> Array:
    sides = [
        x if isinstance(x, StoredMatrix) else np.asarray(loaded(x))
        for x in (rows, columns)
        if x is not None
    ]
    if kinds := [x.dtype for x in sides if x.dtype.kind not in "biuf"]:
        raise TypeError(f"the dot product takes real numbers, got {kinds[0]}")
    single = dtype != "float64" and all(
        x.dtype.kind == "f" and x.dtype.itemsize <= 4 for x in sides
    )
    work = "float32" if single else "float64"
    readers = [lambda strip, x=x: np.asarray(x[:, strip], dtype=work) for x in sides]
    tile = strip_products(readers, max(map(len, sides)), sides[0].shape[1], place)
    with np.errstate(over="ignore"):
        return (_symmetric(tile) if columns is None else tile).astype(work, copy=False)


def _symmetric(tile: Array) -> Array:
    return np.where(np.tri(len(tile), dtype=bool), tile, tile.T)


def _features(model: Nystroem, items: ItemsLike, place: Place) -> Array:
    return model.transform(place(items))
