"""One chunk's computation, with all that another process needs to repeat it."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorly as tl

from tenskern._arrays import (
    BACKENDS,
    Array,
    Config,
    Device,
    ItemsLike,
    config_context,
    get_config,
    ops,
    primitives,
    using_backend,
)
from tenskern._engine import Call, TooLargeError, ensure_fits, library_of
from tenskern._store import Folder, Grid, Index, is_array, working_bytes
from tenskern._utils import check_choice
from tenskern.learn._internal import Place, _first_device_array, _moved, to_host


@dataclass(frozen=True)
class Placement:
    """A backend, a device and settings. Workers start on NumPy, with the default settings."""

    backend: str
    device: str | None
    config: Config

    @classmethod
    def of(cls, items: ItemsLike, backend: str | None, device: str | None) -> "Placement":
        """By default the active backend, and the device that `items` are on."""
        backend = check_choice(
            "backend", tl.get_backend() if backend is None else backend, BACKENDS
        )
        if not isinstance(device, str | None):
            raise TypeError(f"device must be a name such as 'cuda:0', got {device!r}")
        own = _first_device_array(items)
        if device is None and is_array(own) and library_of(own) == backend:
            found = primitives(backend).device(own)
            device = _device_name(found)
        if backend == "numpy":
            primitives(backend).find_device(device)
        return cls(backend, device, get_config())

    @property
    def settings(self) -> dict[str, Any]:
        return {"backend": self.backend, "device": self.device, "precision": self.config.precision}

    def here(self) -> "Placement":
        """This one, or NumPy's on a machine that leaves the backend or device to its workers."""
        try:
            primitives(self.backend).find_device(self.device)
        except (ImportError, ValueError):
            return replace(self, backend="numpy", device=None)
        return self

    @contextmanager
    def active(self) -> Iterator[Place]:
        """Yields a mover to the device. Operators get half the memory, and the chunk the rest."""
        with using_backend(self.backend), config_context(**asdict(self.config)):
            device, memory = ops.find_device(self.device), self.config.working_memory
            if memory is not None or not ops.is_gpu(device):
                memory = max(1, working_bytes() // 2)
            with ops.scope(device), config_context(working_memory=memory):
                yield partial(_moved, device=device)


class InMemory:
    """Takes chunks as a `Folder` does, into one NumPy array."""

    def __init__(self, grid: Grid) -> None:
        try:
            with using_backend("numpy"):
                ensure_fits(Call(grid.dtype, "float64", "cpu", tracked=False), [grid.shape])
        except TooLargeError as error:
            raise TooLargeError(f"{error}, or put the matrix on disk with .store(path)") from None
        self.grid, self.matrix = grid, np.empty(grid.shape, grid.dtype)

    def write(self, index: Index, block: Array) -> None:
        self.matrix[self.grid.span(0, index[0]), self.grid.span(1, index[1])] = block


Sink: TypeAlias = Folder | InMemory


@dataclass(frozen=True)
class Recipe:
    """How to turn parts of the inputs into chunks.

    ``prepare(part, place)`` does what depends on one part alone. ``block(rows, columns, place)``
    takes prepared parts; `columns` is None for whole rows, and on a Gram matrix's diagonal.
    """

    placement: Placement
    prepare: Callable[[Any, Place], Any]
    block: Callable[[Any, Any, Place], Array]
    what: str  # the caller's function, for messages

    def prepared(self, part: ItemsLike, span: slice) -> Any:
        with self.placement.active() as place, _counted_from(span, span):
            return self.prepare(part, place)

    def trial(self, rows: ItemsLike, columns: ItemsLike) -> Array:
        """The result for a few items. A real chunk will repeat its warnings."""
        recipe, span = replace(self, placement=self.placement.here()), slice(0, len(rows))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            sides = [None if x is None else recipe.prepared(x, span) for x in (rows, columns)]
            return recipe.chunk(sides[0], sides[1], (span, None), None)

    def chunk(
        self,
        rows: ItemsLike,
        columns: ItemsLike,
        spans: tuple[slice, slice | None],
        dtype: str | None,
    ) -> Array:
        """A checked host array. The trial has no `dtype` yet, and no span of columns."""
        with self.placement.active() as place, _counted_from(spans[0], spans[1] or spans[0]):
            block = np.asarray(to_host(self.block(rows, columns, place)))
        if block.dtype.kind not in "biuf":
            raise TypeError(f"{self.what} must return real numbers, got {block.dtype}")
        height, width = (span.stop - span.start if span else None for span in spans)
        if block.ndim != 2 or not block.size or block.shape != (height, width or block.shape[1]):
            raise ValueError(
                f"{self.what} gave shape {block.shape} for the {height} items from "
                f"{spans[0].start}, but must give ({height}, {width or 'size'})"
            )
        single = block.dtype.kind == "f" and block.itemsize <= 4
        with np.errstate(over="ignore"):
            block = block.astype(dtype or ("float32" if single else "float64"), copy=False)
        if not np.isfinite([block.min(), block.max()]).all():
            row = spans[0].start + int(np.isfinite(block).all(axis=1).argmin())
            raise ValueError(
                f"{self.what} gave a value in row {row} that is no finite {block.dtype}"
            )
        return block

    def write(
        self, sink: Sink, index: Index, mirrored: bool, rows: ItemsLike, columns: ItemsLike
    ) -> None:
        """Compute a chunk and store it, with its mirror image if it has one."""
        grid = sink.grid
        spans = grid.span(0, index[0]), grid.span(1, index[1])
        block = self.chunk(rows, columns, spans, grid.dtype)
        sink.write(index, block)
        if mirrored:
            sink.write((index[1], index[0]), block.T)


def _device_name(device: Device) -> str | None:
    """The name by which another process finds a device. CuPy's is a number, and JAX's an object."""
    if hasattr(device, "platform"):
        return f"{device.platform}:{device.id}"
    return f"cuda:{device}" if isinstance(device, int) else device and str(device)


@contextmanager
def _counted_from(rows: slice, columns: slice) -> Iterator[None]:
    """An operator names a bad item by its place in the chunk; give its place in the whole."""

    def moved(match: re.Match[str]) -> str:
        return f"{match[1]}[{int(match[2]) + (columns if match[1] == 'Y' else rows).start}"

    try:
        yield
    except (TypeError, ValueError) as error:
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (re.sub(r"\b(sequences|x|X|Y)\[(\d+)", moved, error.args[0]),)
        raise
