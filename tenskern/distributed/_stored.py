"""Reading a stored matrix, a part at a time."""

from collections.abc import Iterator
from copy import copy
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from tenskern._arrays import Array, using_backend
from tenskern._engine import Call, ensure_fits
from tenskern._store import Folder, Index, Location, draft_of, fingerprint, located, read_metadata
from tenskern._utils import needs_extra, printable_errors


class StoredMatrix:
    """A matrix on disk, opened but not read.

    Indexing by slices, index arrays, masks or `numpy.ix_` selects without reading, so
    scikit-learn's splitters keep the data on disk. `read`, `numpy.asarray` and an integer index
    read. Ascending indices read fastest.

    The folder is an uncompressed Zarr version 3 array. Its ``zarr.json`` holds these under
    ``attributes.tenskern``:

    - ``format_version``, which is 1, and ``names``, one for each row or null.
    - ``settings``: the library's version; ``descriptor`` or ``kernel``, and all its
      ``parameters``; ``entries``, the order of a descriptor's entries; ``dtype``, ``precision``,
      and the ``backend`` and ``device`` of the first run. ``tenskern describe`` adds ``layout``,
      ``preprocess``, ``bodies`` and ``reading``. A matrix made from stored inputs has their
      settings as ``X`` and ``Y``.
    - ``fingerprint`` and ``sample``, which resuming compares, and ``run``, which names the run
      that wrote the matrix.

    Parameters
    ----------
    path : str or Path
        A folder that `LazyMatrix.store` or ``tenskern describe`` wrote. One that is unfinished,
        lacks a chunk or has a newer format is refused.

    Attributes
    ----------
    shape, dtype
        The numbers of rows and columns, and "float32" or "float64".
    chunks
        The shape of the blocks in which it is computed and stored.
    settings
        The function, all its options, the order of a descriptor's entries, and where it ran.
    names
        Each row's name, or None if the items had none.
    ndim
        Always 2.
    path
        The folder.

    Examples
    --------
    >>> import tempfile
    >>> from tenskern.distributed import lazy_gram
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = lazy_gram([[1, 0], [1, 2], [0, 3]]).store(f"{folder}/gram.zarr")
    ...     StoredMatrix(f"{folder}/gram.zarr")[[0, 2], 1:].read()
    array([[1., 0.],
           [6., 9.]])

    See Also
    --------
    tenskern.learn.OutOfCoreRidgeClassifier : Trains on it without loading it.
    """

    ndim = 2

    @printable_errors()
    def __init__(self, path: Location) -> None:
        self.path = located(path)
        _ensure_finished(self.path)
        grid, record = read_metadata(self.path / "zarr.json")
        self._folder = Folder(self.path, grid, record.run)
        if file := self._folder.first_lost():
            raise ValueError(f"{file} is absent or cut short; copy or store the matrix again")
        self._axes: tuple[Any, Any] = range(grid.shape[0]), range(grid.shape[1])
        self._content = record.fingerprint, record.sample
        self.dtype, self.chunks, self.settings = np.dtype(grid.dtype), grid.chunks, record.settings

    @property
    def shape(self) -> Index:
        return len(self._axes[0]), len(self._axes[1])

    @property
    def names(self) -> list[str] | None:
        self._folder.ensure_present()
        names = read_metadata(self.path / "zarr.json")[1].names
        return None if names is None else [names[i] for i in self._axes[0]]

    def __len__(self) -> int:
        return len(self._axes[0])

    def __repr__(self) -> str:
        return f"StoredMatrix({self.shape[0]} x {self.shape[1]} {self.dtype}, in {self.path})"

    def __getitem__(self, key: Any) -> Any:
        keys = _two_keys(key)
        view = self._selected(*map(_chosen, self._axes, keys))
        whole = [isinstance(k, int | np.integer) for k in keys]
        return view.read()[tuple(0 if w else slice(None) for w in whole)] if any(whole) else view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a StoredMatrix cannot become an array without being read")
        return self.read().astype(dtype or self.dtype, copy=False)

    def read(self) -> Array:
        """The selected values, as a NumPy array."""
        with using_backend("numpy"):
            ensure_fits(Call(self.dtype.name, "float64", "cpu", tracked=False), [self.shape])
        self._folder.ensure_present()
        result = np.empty(self.shape, self.dtype)
        columns = list(_by_chunk(self._axes[1], self.chunks[1]))
        for i, rows_to, rows_from in _by_chunk(self._axes[0], self.chunks[0]):
            for j, columns_to, columns_from in columns:
                both = not (isinstance(rows_to, slice) or isinstance(columns_to, slice))
                place = np.ix_(rows_to, columns_to) if both else (rows_to, columns_to)
                result[place] = _read_chunk(self._folder, (i, j), rows_from, columns_from)
        self._folder.ensure_present()  # lest some chunks be those of its replacement
        return result

    def to_dask(self) -> Any:
        """The selected values as a Dask array, whose workers read them from `path`."""
        with needs_extra("dask", "to_dask"):
            import dask.array

        name, meta = (
            f"stored-{fingerprint(self, str(self.path), self.chunks)}",
            np.empty((0, 0), self.dtype),
        )
        return dask.array.from_array(
            self, self.chunks, name=name, asarray=True, fancy=False, meta=meta
        )

    def _selected(self, rows: Any, columns: Any) -> Self:
        view = copy(self)
        view._axes = rows, columns
        return view

    def _identity(self) -> Any:
        return self._content, self._axes


def _ensure_finished(path: Path) -> None:
    if (path / "zarr.json").is_file():
        return
    if any((folder / "job").is_file() for folder in (draft_of(path), path, path.parent)):
        raise ValueError(f"{path} is unfinished; run what began it again, and it will resume")
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    raise ValueError(f"{path} is no stored matrix: those are folders with a zarr.json")


def _two_keys(key: Any) -> list[Any]:
    keys = list(key) if isinstance(key, tuple) else [key]
    keys = [slice(None) if k is Ellipsis else k for k in keys]
    if len(keys) not in (1, 2):
        raise IndexError(f"a StoredMatrix has 2 axes, but the index has {len(keys)}")
    if len(keys) == 2 and all(np.ndim(k) for k in keys):
        rows, columns = map(np.asarray, keys)
        if rows.shape != (rows.size, 1) or columns.shape not in (
            (columns.size,),
            (1, columns.size),
        ):
            raise IndexError("to select rows and columns by index, use numpy.ix_(rows, columns)")
        return [rows.ravel(), columns.ravel()]
    return [*keys, slice(None)][:2]


def _chosen(axis: Any, key: Any) -> Any:
    """The places on disk that `key` selects among those of `axis`."""
    if isinstance(key, slice):
        return axis[key]
    index = np.asarray(key)
    if index.ndim > 1 or (index.size and index.dtype.kind not in "iub") or isinstance(key, bool):
        raise IndexError(f"an index must be a slice, integers or a mask, got {key!r}")
    return _places(axis)[np.atleast_1d(index) if index.size else []]


def _places(axis: Any) -> Any:
    return np.arange(axis.start, axis.stop, axis.step) if isinstance(axis, range) else axis


def _by_chunk(axis: Any, size: int) -> Iterator[tuple[int, Any, Any]]:
    """Each chunk that `axis` touches, with its entries' places in the result and in the chunk."""
    chunk, offset = np.divmod(_places(axis), size)
    order = np.argsort(chunk, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(chunk[order])) + 1):
        if len(members):
            yield int(chunk[members[0]]), _as_slice(members), offset[members]


def _as_slice(index: Any) -> Any:
    return slice(index[0], index[-1] + 1) if (np.diff(index) == 1).all() else index


def _read_chunk(folder: Folder, index: Index, rows: Any, columns: Any) -> Array:
    """Plain reads, since the pages of a memory map would count as the process's own."""
    low, width, dtype = int(columns.min()), folder.grid.chunks[1], folder.grid.disk_dtype
    block = np.empty((len(rows), int(columns.max()) + 1 - low), dtype)
    breaks = (np.diff(rows) != 1) | (block.shape[1] < width)
    offsets = ((rows * width + low) * dtype.itemsize).tolist()
    stream: Any = folder.file(index).open("rb", buffering=0 if block.shape[1] < width else -1)
    with stream:
        for start, stop in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(rows)]):
            run = block[start:stop]
            stream.seek(offsets[start])
            if stream.readinto(run.data) != run.nbytes:
                raise OSError(f"{folder.file(index)} is cut short; copy or store the matrix again")
    return block[:, _as_slice(columns - low)]
