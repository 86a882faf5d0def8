"""Lazy matrices with a row for each item."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tenskern._arrays import Array, ItemsLike, Sequences
from tenskern._engine import BoundKernel
from tenskern._store import INCIDENTAL, Grid, as_json, significant, working_bytes
from tenskern.descriptors import dck, dck_plus, sck, sck_plus
from tenskern.distributed._items import Items, loaded
from tenskern.distributed._lazy import LazyMatrix, checked_dtype, chunk_length
from tenskern.distributed._plan import Plan
from tenskern.distributed._task import Placement, Recipe
from tenskern.learn._internal import Place

_MOST_ROWS = 1024  # in a chunk, which is the work that a kill can lose

_PACKED = "joint after joint; in each, the index tuples i1 <= i2 <= ..., in lexicographic order, of"
_PAIRS = (
    "the pairs i <= k of joints, in lexicographic order; in each, C order over (coordinate, "
    "pivot, time of i, time of k{}); for i = k, only time of i > time of k"
)
_ENTRIES: dict[Any, str] = {
    sck: f"{_PACKED} the channels: each coordinate's pivots, then time's",
    sck_plus: f"{_PACKED} the channels: each coordinate's pivots, each stream's classes, then the "
    "pivots of place in the window, of its start and of its length",
    dck: _PAIRS.format(""),
    dck_plus: _PAIRS.format(", the window's start"),
}


def lazy_descriptors(
    sequences: Sequences,
    descriptor: Any = sck,
    *,
    names: Sequence[str] | None = None,
    dtype: Any = None,
    chunk_size: int | None = None,
    backend: str | None = None,
    device: str | None = None,
) -> LazyMatrix:
    """A plan for a matrix with one descriptor in each row, to be computed a chunk at a time.

    Only the first sequence is described now, which checks the options and gives the size.

    Parameters
    ----------
    sequences
        A list or an array; the sequences of `tenskern.datasets.open_sequences`; a memory-mapped,
        Zarr or Dask array; a stored or lazy matrix; or any object with a length and items by
        index, which is read once more to be fingerprinted.
    descriptor : callable or transformer
        A function from a collection, on the backend and device, to one row for each item, with
        its options bound by `functools.partial`. Or a transformer: ``SCKPlus(layout)`` of
        `tenskern.learn` preprocesses raw sequences too. A row must depend on its item alone.
    names : list of str, optional
        One for each row, to be stored with it. By default those of opened files.
    chunk_size : int, optional
        Rows in a chunk. By default they and their items take an eighth of the working memory.
    dtype : {"float32", "float64"}, optional
        The results are cast to it; by default they keep the first one's.
    backend, device : str, optional
        Where chunks are computed: by default on the active backend, and on the inputs' device.

    Returns
    -------
    LazyMatrix
        Of shape (n, size).

    Examples
    --------
    >>> from functools import partial
    >>> from tenskern.descriptors import sck
    >>> sequences = np.random.default_rng(0).uniform(-1, 1, (500, 30, 15, 3))
    >>> lazy_descriptors(sequences, partial(sck, gamma=0.5), dtype="float32", chunk_size=100)
    LazyMatrix(500 x 26565 float32, in 5 x 1 chunks)

    See Also
    --------
    lazy_gram : The dot products of the rows.
    tenskern.learn.OutOfCoreRidgeClassifier : Trains on the stored rows.
    """
    if not callable(getattr(descriptor, "transform", descriptor)) or isinstance(descriptor, type):
        raise TypeError(
            f"descriptor must be a function such as sck, or a transformer; got {descriptor!r}"
        )
    if unwrapped(descriptor)[2].get("scores") is not None:
        raise ValueError(
            "scores cannot be bound to the descriptor, since they go with the sequences; pass "
            'items such as {"joints": x, "scores": s}, and the transformer SCKPlus()'
        )
    items = Items("sequences", sequences)
    if hasattr(descriptor, "_settled"):
        descriptor = descriptor._settled(items.count, items.take)
    method = getattr(descriptor, "transform", descriptor)
    block = partial(_transformed if hasattr(descriptor, "transform") else _described, method)
    return lazy_rows(
        items,
        block,
        Placement.of(sequences, backend, device),
        settings_of("descriptor", descriptor),
        identity(descriptor),
        names=names,
        dtype=dtype,
        chunk_size=chunk_size,
    )


def lazy_rows(
    items: Items,
    block: Callable[[Any, Place], Array],
    placement: Placement,
    settings: dict[str, Any],
    function: Any,
    *,
    names: Sequence[str] | None = None,
    dtype: Any = None,
    chunk_size: int | None = None,
) -> LazyMatrix:
    """The rows ``block(host items, place)``. `function` stands for it in the fingerprint."""
    dtype = checked_dtype(dtype)
    if isinstance(names, str) or (names is not None and len(names) != items.count):
        raise ValueError(f"names must list {items.count} names, one for each item")
    recipe = Recipe(placement, _as_it_is, partial(_rows, block), "the descriptor")
    trial = recipe.trial(items.first, None)
    dtype = dtype or trial.dtype.name
    row_bytes = trial.size * max(trial.itemsize, np.dtype(dtype).itemsize) + items.item_bytes
    rows = chunk_length(items.count, chunk_size, min(working_bytes() // 8 // row_bytes, _MOST_ROWS))
    grid = Grid((items.count, trial.size), (rows, trial.size), dtype)
    names = items.names if names is None else list(map(str, names))
    return LazyMatrix._of(Plan(recipe, items, None, grid), trial, settings, names, function)


def settings_of(role: str, function: Any) -> dict[str, Any]:
    """A function's name and every option, so that the record outlives a change of defaults."""
    function, _, options = unwrapped(function)
    name = getattr(function, "__name__", type(function).__name__)
    settings = {role: name, "parameters": as_json(options)}
    with suppress(KeyError, TypeError):
        settings["entries"] = _ENTRIES[getattr(type(function), "_operator", function)]
    return settings


def unwrapped(function: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The function within any partials, its arguments, and the options that bear on its values."""
    arguments: tuple[Any, ...] = ()
    options: dict[str, Any] = {}
    if callable(function):
        bound = BoundKernel.of(function)
        function, arguments, options = bound.function, bound.arguments, bound.options
    if hasattr(function, "get_params"):
        options = function.get_params(deep=False)
    elif inspect.isfunction(function):
        declared = inspect.signature(function).parameters.values()
        options = {p.name: p.default for p in declared if p.kind is p.KEYWORD_ONLY} | options
    names = sorted(options.keys() - INCIDENTAL)
    return function, arguments, {name: options[name] for name in names}


def identity(function: Any) -> Any:
    """What stands for a function with its options in a fingerprint."""
    function, arguments, options = unwrapped(function)
    owner = type(function) if hasattr(function, "get_params") else function
    return function, arguments, significant(owner, options)


def _as_it_is(part: ItemsLike, place: Place) -> Any:
    return part


def _rows(
    block: Callable[[Any, Place], Array], part: ItemsLike, columns: None, place: Place
) -> Array:
    return block(loaded(part), place)


def _described(function: Callable[[Any], Array], items: ItemsLike, place: Place) -> Array:
    return function(place(items))


def _transformed(transform: Callable[[Any], Array], items: ItemsLike, place: Place) -> Array:
    """scikit-learn's transformers take host data. This library's follow it to its device."""
    own = hasattr(getattr(transform, "__self__", None), "_placement")
    return transform(place(items) if own else items)
