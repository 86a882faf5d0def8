"""The inputs of a lazy matrix, cut into parts that a task can carry and read."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tenskern._arrays import ItemsLike
from tenskern._store import fingerprint, is_array
from tenskern.datasets._internal import OpenedSequences
from tenskern.distributed._stored import StoredMatrix
from tenskern.grassmann import ModeSubspaces
from tenskern.learn._internal import DECOMPOSITIONS, expanded, to_host

# Their slices hold, or can find, their own items and no others.
_SLICED = (list, np.ndarray, ModeSubspaces, StoredMatrix, OpenedSequences)
_HASHED_BYTES = 2**24


@dataclass(frozen=True)
class Window:
    """Some items of a collection that loads them on demand."""

    source: Any
    span: slice

    def read(self) -> Any:
        if hasattr(self.source, "shape"):
            return np.asarray(self.source[self.span])
        return to_host([self.source[i] for i in range(self.span.start, self.span.stop)])


def loaded(part: ItemsLike) -> Any:
    """A part's items, in memory."""
    if isinstance(part, StoredMatrix | Window):
        return part.read()
    return list(part) if isinstance(part, OpenedSequences) else part


def n_bytes(x: ItemsLike) -> int:
    x = x.bases if isinstance(x, ModeSubspaces) else getattr(x, "factors", x)
    return sum(map(n_bytes, x)) if isinstance(x, list | tuple) else getattr(x, "nbytes", 8)


class Items:
    """A collection in memory, on disk, or still to be computed."""

    def __init__(self, name: str, source: Any) -> None:
        self.origin = None
        if hasattr(source, "_first_row"):  # a LazyMatrix
            self.origin, source = source, source.to_dask()
        self.delayed = hasattr(source, "to_delayed")
        source = np.asarray(source) if hasattr(source, "iloc") else source
        if isinstance(source, DECOMPOSITIONS):  # of all the items together
            source = expanded(to_host(source))
        if is_array(source) or isinstance(source, list | tuple | np.ndarray | ModeSubspaces):
            source = to_host(source)
        sized = hasattr(source, "__len__") or hasattr(source, "shape")
        unordered = isinstance(source, str | bytes | Mapping) or not hasattr(source, "__getitem__")
        if unordered or not sized or getattr(source, "ndim", 1) == 0:
            hint = "; pass its .sequences" if hasattr(source, "sequences") else ""
            raise TypeError(
                f"{name} must be an array, a list, or have a length and items by index; got "
                f"{type(source).__name__}{hint}"
            )
        self.source = source
        self.count: int = source.shape[0] if hasattr(source, "shape") else len(source)
        if not self.count > 0:
            raise ValueError(f"{name} is empty, or of unknown length; pass at least one item")

    @cached_property
    def first(self) -> Any:
        """The first item, as a collection of one."""
        return self.take([0]) if self.origin is None else self.origin._first_row()

    @property
    def item_bytes(self) -> int:
        """The size of the first item, as a full tensor if it is a decomposition."""
        return n_bytes(expanded(self.first))

    @property
    def names(self) -> list[str] | None:
        named = self.origin or self.source
        known = self.origin or isinstance(named, StoredMatrix | OpenedSequences)
        return named.names if known else None

    def part(self, span: slice) -> Any:
        return self.source[span] if isinstance(self.source, _SLICED) else Window(self.source, span)

    def take(self, indices: Any) -> Any:
        """The items at `indices`, in memory."""
        if self.delayed or isinstance(self.source, StoredMatrix):
            return np.asarray(self.source[indices])
        if isinstance(self.source, np.ndarray | ModeSubspaces):
            return self.source[indices]
        return to_host([self.source[int(i)] for i in indices])

    def identified(self) -> "Items":
        """Read what stands for the items now, since a fingerprint would hide an error in that."""
        self._content  # noqa: B018
        return self

    def _identity(self) -> Any:
        return self._content

    @cached_property
    def _content(self) -> Any:
        if self.delayed:
            return self.origin or self.source.name
        if isinstance(self.source, _SLICED):
            return self.source
        size = max(1, _HASHED_BYTES // max(n_bytes(self.first), 1))
        spans = (slice(i, min(i + size, self.count)) for i in range(0, self.count, size))
        return [fingerprint(self.part(span).read()) for span in spans]
