"""Collections: one array, or a list of arrays that may differ in length, read a part at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, HostArray, ItemsLike, Shape, ops
from tenskern._engine._budget import at_once, budget, chunk_slices, ensure_fits
from tenskern._engine._call import Call, are_plain_arrays, as_array, as_one_array
from tenskern._engine._chunks import Part, map_parts, part_length
from tenskern._engine._deferred import defer_finite
from tenskern._engine._policy import policy
from tenskern._engine._values import check_finite, checking, extent, is_finite


def objects_as_list(x: ItemsLike) -> Any:
    """An object array of arrays, as scikit-learn and pandas hand them on, as a list."""
    if not ops.compiling() and getattr(x, "dtype", None) == np.dtype(object):
        return list(x)
    return x


def kernel_arguments(X: ItemsLike, Y: ItemsLike) -> dict[str, Any]:
    """A kernel's `X`, and its `Y` if it has one, by name; object arrays become lists."""
    return {"X": objects_as_list(X)} | ({} if Y is None else {"Y": objects_as_list(Y)})


class Collection:
    """Items of shape (length, *rest), where only the length may vary.

    Nothing is copied, moved to the device or checked for finiteness until a part is read, so
    a collection costs no memory of its own. `extent` is the range of the values read so far,
    while value checks are on and if the collection is `ranged`.
    """

    def __init__(self, name: str, items: ItemsLike, call: Call, *, ranged: bool = False) -> None:
        """`items` must have been validated for `call`."""
        self.name, self.call, self._extents = name, call, [(math.inf, -math.inf)]
        self.ranged = ranged
        if isinstance(items, list | tuple):
            converted = (as_one_array(f"{name}[{i}]", x, call) for i, x in enumerate(items))
            self.items = list(items if are_plain_arrays(items) else converted)
            shapes = [tuple(x.shape) for x in self.items]
        else:
            self.items = array = as_one_array(name, items, call)
            if array.ndim == 0:
                raise ValueError(f"{name} must be a list of arrays or an array, got one number")
            shapes = [tuple(map(ops.concrete, array.shape[1:]))] * len(array)
        if not shapes:
            raise ValueError(f"{name} is empty; pass at least one item")
        self.rest: tuple[int, ...] = shapes[0][1:]
        for i, shape in enumerate(shapes):
            if not shape or 0 in shape:
                raise ValueError(f"{name}[{i}] has shape {shape}; it needs axes that are not empty")
            if shape[1:] != self.rest:
                raise ValueError(self._mismatch(i, shape, shapes[0]))
        self.lengths = np.array([shape[0] for shape in shapes])
        self._ragged = bool(self.lengths.min() < self.lengths.max())

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def extent(self) -> tuple[float, float]:
        lows, highs = zip(*self._extents, strict=True)
        return min(lows), max(highs)

    def common_shape(self) -> tuple[int, ...]:
        """The shape of the items, which must all be the same."""
        first = (int(self.lengths[0]), *self.rest)
        for i in np.flatnonzero(self.lengths != first[0])[:1]:
            raise ValueError(self._mismatch(int(i), (int(self.lengths[i]), *self.rest), first))
        return first

    def lengths_of(self, part: Part) -> HostArray:
        """The lengths of the items of `part`. If all are equal, its start may be traced."""
        return self.lengths[part] if self._ragged else self.lengths[: part_length(part)]

    def concatenated(self, part: Part) -> Array:
        """The items of `part` end to end, in the working dtype, checked to be finite."""
        if not isinstance(part, slice | np.ndarray) and not self._ragged:  # its start is traced
            joined = as_array(self.name, self.items, self.call)[part].reshape(-1, *self.rest)
        elif isinstance(self.items, list):
            joined = self._join([self.items[i] for i in _indices(part)])
        else:
            on_device = not isinstance(part, slice) and ops.owns(self.items)
            joined = self.items[ops.constant(part, self.items) if on_device else part]
            joined = joined.reshape(-1, *self.rest)
        loaded = self.call.load(joined)
        defer_finite(loaded)
        if checking():
            span = extent(loaded) if self.ranged else (0.0, 0.0)
            if not (all(map(math.isfinite, span)) if self.ranged else is_finite(loaded)):
                for i in _indices(part):
                    check_finite(f"{self.name}[{i}]", self.call.place(self.items[i]))
            self._extents.append(span)
        return loaded

    def stacked(self, part: Part) -> Array:
        """The items of `part`, which share one length, along a new first axis."""
        return self.concatenated(part).reshape(-1, int(self.lengths[0]), *self.rest)

    def padded(self, part: Part, length: int | None = None) -> Array:
        """As `stacked`, with items repeating their last row up to `length`, or a common one."""
        lengths = self.lengths_of(part)
        rows, longest = self.concatenated(part), length or self._common_length(int(lengths.max()))
        if lengths.min() < longest:
            starts = np.cumsum(lengths) - lengths
            index = starts[:, None] + np.minimum(np.arange(longest), lengths[:, None] - 1)
            rows = ops.take(rows, ops.constant(index.reshape(-1), rows), 0)
        return rows.reshape(len(lengths), longest, *self.rest)

    def parts_by_length(self, numbers: int, cost: Callable[[int], int]) -> list[Part]:
        """Groups of similar length, longest first, that each hold at most `numbers` numbers.

        An item padded to n rows holds ``cost(n)`` of them.
        """
        order = np.argsort(-self.lengths, kind="stable")
        parts: list[Part] = []
        start = 0
        while start < len(order):
            count = max(1, numbers // cost(int(self.lengths[order[start]])))
            stop = min(start + count, len(order))
            parts.append(order[start:stop] if self._ragged else slice(start, stop))
            start = stop
        return parts

    def map(
        self,
        function: Callable[[Part], Any],
        shapes: Sequence[Shape],
        cost: Callable[[int], int],
        *,
        call: Call | None = None,
        least: int | None = None,
        blocks: int = 1,
        progress: bool = False,
    ) -> list[Array]:
        """Gather ``function(part)``, of these item `shapes`, over groups of similar length.

        An item padded to n rows holds ``cost(n)`` numbers, or `least` if it must. The results
        take the dtype of `call`, by default the collection's own. `function` can itself cut an
        item into as many `blocks`.
        """
        call, longest = call or self.call, cost(int(self.lengths.max()))
        parts, threads = [slice(0, len(self))], 1
        if not at_once(len(self) * longest):
            ensure_fits(call, [(len(self), *shape) for shape in shapes], least or longest)
            allowed = budget(call, least or longest)
            parts, threads = self.parts_by_length(allowed.numbers, cost), allowed.threads
            if isinstance(parts[0], slice) or not ops.mutable:  # JAX compiles for each count
                # It also traces each ragged part by itself, so those are made as large as can be.
                larger = blocks if self._ragged and policy().traced else 1
                parts = chunk_slices(len(self), larger * allowed.numbers // longest, threads)
        return map_parts(call, function, parts, shapes, threads, progress=progress)

    def _common_length(self, least: int) -> int:
        """Eager JAX compiles for each length, so there it is rounded up to 4, 6, 8, 12, 16, ..."""
        if ops.mutable or policy().traced or not self._ragged:
            return least
        step = 1 << max(0, least.bit_length() - 2)
        return -(-least // step) * step

    def _join(self, items: list[Array]) -> Array:
        if len(items) == 1:
            return items[0]
        if all(isinstance(x, np.ndarray) for x in items):
            return np.concatenate(items)  # so that host data crosses to a GPU in one transfer
        owns = ops.owns
        if not all(owns(x) and x.dtype == items[0].dtype for x in items):
            items = [self.call.load(x) for x in items]
        return tl.concatenate(items, axis=0)

    def _mismatch(self, i: int, shape: tuple[int, ...], first: tuple[int, ...]) -> str:
        return f"{self.name}[{i}] has shape {shape}, which does not match {self.name}[0]'s {first}"


def _indices(part: Part) -> list[int]:
    return (np.r_[part] if isinstance(part, slice) else np.asarray(part)).tolist()
