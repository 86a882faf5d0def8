"""A matrix that is yet to be computed, and its way to disk."""

import errno
import uuid
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

import tenskern
from tenskern._arrays import Array
from tenskern._engine import even_slices
from tenskern._store import DTYPES, Index, Location, Record, claimed, draft_of, fingerprint, located
from tenskern._utils import check_choice, check_int, needs_extra, printable_errors, progress_bar
from tenskern.distributed._folder import Draft, drop_spent_draft, holds_already
from tenskern.distributed._plan import Plan, run_here
from tenskern.distributed._stored import StoredMatrix
from tenskern.distributed._task import InMemory

_SAMPLED = 64


class LazyMatrix:
    """A matrix of descriptors, kernel values or features that is yet to be computed.

    `lazy_descriptors`, `lazy_gram` and `lazy_nystroem_features` make one. `store` computes it to
    disk, `numpy.asarray` into memory, and `to_dask` makes it a Dask array.

    It keeps the backend, the device and the `tenskern.config_context` settings of the moment when
    it was made, and every chunk is computed with them, in whichever process. Results are NumPy
    arrays, with no gradient.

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

    Examples
    --------
    >>> from tenskern.distributed import lazy_gram
    >>> lazy_gram(np.ones((1000, 8)), chunk_size=250)
    LazyMatrix(1000 x 1000 float64, in 4 x 4 chunks)

    See Also
    --------
    StoredMatrix : What `store` returns.
    """

    shape: Index
    chunks: Index
    dtype: np.dtype[Any]
    names: list[str] | None
    settings: dict[str, Any]
    _plan: Plan
    _trial: Array
    _function: Any

    def __init__(self) -> None:
        raise TypeError("lazy_descriptors, lazy_gram and lazy_nystroem_features make a LazyMatrix")

    @classmethod
    def _of(
        cls, plan: Plan, trial: Array, settings: dict[str, Any], names: Any, function: Any
    ) -> Self:
        """`function` stands for the computation in the fingerprint."""
        self = cls.__new__(cls)
        self._plan, self._trial, self._function = plan, trial, function
        self.shape, self.chunks = plan.grid.shape, plan.grid.chunks
        self.dtype, self.names = np.dtype(plan.grid.dtype), names
        self.settings = {
            "tenskern": tenskern.__version__,
            **settings,
            "dtype": plan.grid.dtype,
            **plan.recipe.placement.settings,
        }
        return self

    def __repr__(self) -> str:
        (rows, columns), (down, across) = self.shape, self._plan.grid.counts
        return f"LazyMatrix({rows} x {columns} {self.dtype}, in {down} x {across} chunks)"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a LazyMatrix cannot become an array without being computed")
        plan, sink = self._plan, InMemory(self._plan.grid)
        if plan.delayed:
            self.to_dask().store(sink.matrix, lock=False, scheduler="synchronous")
        else:
            run_here(plan, sink, plan.needed(plan.grid.indices()), lambda count: None)
        return sink.matrix.astype(dtype or self.dtype, copy=False)

    @printable_errors()
    def store(
        self,
        path: Location,
        *,
        client: Any = None,
        overwrite: bool = False,
        progress: bool = False,
    ) -> StoredMatrix:
        """Compute the chunks that are not yet on disk, and open the finished matrix.

        The chunks gather in ``path.partial``, and `path` appears with the last one. After an
        interruption the same call resumes; once the matrix is finished it only opens it. A
        matrix or a draft of other inputs or options is refused. The backend, the device, the
        working memory and `client` may change between runs. A second job on `path` is refused
        while the first one runs. A finished matrix that has lost a chunk is computed again.

        Inputs are compared by a digest of their values, so each run first reads every file. A
        Dask array is compared by its name, which ignores the files behind it: pass a Zarr array
        itself, not ``from_zarr`` of it.

        A function of your own is compared by its code and by all that it names; installed
        packages count by name. An edit, or another minor version of Python, makes it another
        job. A change in what it reads from elsewhere is noticed only if that moves the first
        item's result by 1%. A function that is random, or keeps a changing count or cache,
        cannot resume.

        Parameters
        ----------
        path
            The folder to make: a Zarr array, by custom named ``*.zarr``.
        client
            A `dask.distributed.Client` whose workers all see `path`. By default this process
            does the work, and needs no extra.
        overwrite
            Replace a matrix or a draft of other inputs or options. The old matrix lasts until
            the new one is finished. Nothing else is ever replaced.
        progress
            Show a progress bar.
        """
        if client is not None and not hasattr(client, "scheduler_info"):
            raise TypeError(f"client must be a dask.distributed.Client or None, got {client!r}")
        target = located(path)
        record = Record(
            uuid.uuid4().hex, self._fingerprint, self._sample, self.settings, self.names
        )
        if holds_already(target, record, overwrite) and not draft_of(target).exists():
            return StoredMatrix(target)
        with claimed(target) as alone:
            if not alone:
                raise FileExistsError(f"another job is writing {target}; wait for it, or stop it")
            if holds_already(target, record, overwrite):
                drop_spent_draft(target, record)
            else:
                self._write(Draft(target, self._plan.grid, record, overwrite), client, progress)
            return StoredMatrix(target)

    def to_dask(self) -> Any:
        """The matrix as a Dask array of NumPy chunks. It needs the ``dask`` extra."""
        return _graphs().array(self._plan, self._token)

    def _write(self, draft: Draft, client: Any, progress: bool) -> None:
        plan = replace(self._plan, grid=draft.folder.grid)
        todo, total = plan.needed(draft.missing), len(plan.needed(plan.grid.indices()))
        try:
            with progress_bar(progress, total, "chunk") as advance:
                advance(total - len(todo))
                if client is None and not plan.delayed:
                    run_here(plan, draft.folder, todo, advance)
                else:
                    _graphs().write(plan, self._token, draft.folder, todo, client, advance)
        except BaseException as error:
            if client is None:
                draft.drop_if_empty()
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                cure = f"{error.strerror} for {draft.path}; make room, and the job will resume"
                raise OSError(error.errno, cure) from error
            raise
        draft.finish()

    @cached_property
    def _fingerprint(self) -> str:
        plan, precision = self._plan, self._plan.recipe.placement.config.precision
        columns = "rows" if plan.symmetric else plan.columns and plan.columns.identified()
        sides = plan.rows.identified(), columns
        return fingerprint(*sides, self._function, self.names, plan.grid.dtype, precision)

    @property
    def _sample(self) -> list[float]:
        return self._trial[0, :: -(-self._trial.size // _SAMPLED)].tolist()

    @property
    def _token(self) -> str:
        return fingerprint(self._fingerprint, self._sample, self._plan.recipe.placement)

    def _identity(self) -> Any:
        return self._fingerprint

    def _first_row(self) -> Array:
        whole_rows = self._plan.columns is None
        return self._trial.astype(self.dtype) if whole_rows else self.to_dask()[:1].compute()


def checked_dtype(dtype: Any) -> str | None:
    """The name of the `dtype` option."""
    if dtype is not None and not isinstance(dtype, str):
        dtype = getattr(dtype, "__name__", None) or str(dtype)
    return None if dtype is None else check_choice("dtype", dtype, DTYPES)


def chunk_length(count: int, chunk_size: int | None, most: int) -> int:
    """The items in a chunk: those asked for, or an even share of at most `most`."""
    if chunk_size is None:
        return even_slices(count, most)[0].stop
    return min(check_int("chunk_size", chunk_size), count)


def _graphs() -> Any:
    with needs_extra("dask", "computing with Dask"):
        from tenskern.distributed import _graphs
    return _graphs
