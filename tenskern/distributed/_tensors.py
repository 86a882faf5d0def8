"""Fitting `TensorClassifier` and `TensorRegressor` to a stored array, on a Dask cluster."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tenskern._arrays import Array, ArrayLike, ItemsLike, LabelsLike
from tenskern._engine import even_slices
from tenskern._utils import needs_extra, progress_bar
from tenskern.distributed._task import Placement
from tenskern.learn._internal import PivotKernel, Rows, Sums, TensorEstimator, Tensors

Model = TypeVar("Model", bound=TensorEstimator)

_MOST_ROWS = 100_000  # in a task, which is the work that a lost worker costs


def fit_stored(
    model: Model,
    X: ItemsLike | str | os.PathLike[str],
    y: LabelsLike,
    groups: LabelsLike | None = None,
    sample_weight: ArrayLike | None = None,
    *,
    client: Any = None,
) -> Model:
    """Fit a model of tensors to an array that need not fit in memory.

    This process tunes the kernel on the pivots. The workers then each read a part of the array
    and return sums whose size depends on the pivots alone. The model is that of ``model.fit``.

    Parameters
    ----------
    model : TensorClassifier or TensorRegressor
        Its `backend` and `device` serve here and on the workers.
    X : path or (n, ...) array
        A ``.npy`` file or a Zarr array that every worker can open; or a Zarr, Dask or NumPy array.
    y, groups, sample_weight
        As in ``model.fit``. They stay in memory.
    client : dask.distributed.Client, optional
        By default this process reads the array itself, a part at a time.

    Returns
    -------
    The model, fitted.

    Examples
    --------
    >>> from tenskern.learn import TensorRegressor
    >>> X = np.random.default_rng(0).normal(size=(300, 2, 3))
    >>> model = fit_stored(TensorRegressor(max_pivots=64), X, X[:, 0, 0])
    >>> model.validation_score_ > 0.99
    True

    See Also
    --------
    tenskern.learn.TensorClassifier : The model.
    """
    if not isinstance(model, TensorEstimator):
        raise TypeError(f"model must be a TensorClassifier or a TensorRegressor, got {model!r}")
    path = Path(X).absolute() if isinstance(X, str | os.PathLike) else None
    summing = None if client is None else partial(_summed_on, client, model, path)
    return model._fit(X if path is None else opened(path), y, groups, sample_weight, summing)


def opened(path: Path) -> Array:
    """The array of a ``.npy`` file or a Zarr folder, unread."""
    if path.is_dir():
        with needs_extra("dask", "reading a Zarr array"):
            import zarr
        return zarr.open_array(path, mode="r")
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers ({error})") from None


@dataclass(frozen=True)
class _Part:
    """Some rows of a stored array, which a worker reads as it needs them."""

    source: Any
    rows: slice
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks = None  # as Zarr's and Dask's arrays have, which marks an array that is read in parts

    def __getitem__(self, rows: slice) -> Array:
        source = opened(self.source) if isinstance(self.source, Path) else self.source
        part = source[self.rows.start + rows.start : self.rows.start + rows.stop]
        return part.compute(scheduler="synchronous") if hasattr(part, "compute") else part


def _summed_on(
    client: Any,
    model: TensorEstimator,
    path: Path | None,
    kernel: PivotKernel,
    tensors: Tensors,
    rows: Rows,
) -> Sums:
    items, placement = tensors.items, Placement.of(None, model.backend, model.device)

    def part_of(span: slice) -> Any:
        if path is None and isinstance(items, list | np.ndarray):
            return client.scatter([items[span]], hash=False)[0]
        shape = (span.stop - span.start, *tensors.shape)
        return _Part(items if path is None else path, span, shape, items.dtype)

    threads = max(1, sum(client.nthreads().values()))
    spans = even_slices(tensors.count, min(_MOST_ROWS, -(-tensors.count // threads)), threads)
    (shared,) = client.scatter([kernel], broadcast=True, hash=False)
    futures = [
        client.submit(_sums, shared, placement, part_of(span), rows.part(span), pure=False)
        for span in spans
    ]
    total = Sums.empty(kernel, rows)
    try:
        with progress_bar(model.progress, tensors.count, "tensor") as advance:
            for span in spans:
                total.add(futures[0].result())
                del futures[0]  # which frees the worker's copy
                advance(span.stop - span.start)
    finally:
        client.cancel(futures)
    return total


def _sums(kernel: PivotKernel, placement: Placement, part: Any, rows: Rows) -> Sums:
    with placement.active() as place:
        return Sums.of(kernel, Tensors(part), rows, place, lambda count: None)
