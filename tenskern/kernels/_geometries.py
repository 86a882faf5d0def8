"""The two spaces in which soft k-means works. Items and centres are lists, with an array a mode."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ItemsLike, flattened, ops
from tenskern._engine import (
    EPS,
    Call,
    Collection,
    Part,
    cached_reader,
    check_items,
    checking,
    deferring,
    require_values,
    slices,
    tolerance,
)
from tenskern._linalg import cholesky_qr, gram, max_abs, orthogonality_error, safe_divisor
from tenskern.grassmann import ModeSubspaces
from tenskern.grassmann._internal import NOT_ORTHONORMAL

# How strongly a pivot holds on to its own subspace, so that a step never loses rank.
_INERTIA = 0.01


class Geometry(ABC):
    """The items to cluster, read a part at a time. A distance of 1 between them is `unit`."""

    unit: Array
    pair_cost = 4

    def __init__(self, call: Call, modes: list[Collection]) -> None:
        self.call, self.modes, self.count = call, modes, len(modes[0])
        self.size = sum(math.prod(mode.common_shape()) for mode in modes)

    def parts(self, centres: int) -> list[slice]:
        return slices(self.call, self.count, 2 * (centres * self.pair_cost + 3 * self.size))

    def prepare(self) -> None:
        """Bring the items into the form that `enter` gives, once if they fit."""
        self.readers = [self._reader(mode) for mode in self.modes]

    def _reader(self, mode: Collection) -> Callable[[slice], Array]:
        def read(part: slice) -> Array:
            return self.enter(mode.stacked(part))

        shape = tuple(read(slice(0, 1)).shape[1:])
        return cached_reader(
            self.call, read, self.count, shape, 3 * self.size, shares=len(self.modes)
        )

    def read(self, part: slice) -> list[Array]:
        return [read(part) for read in self.readers]

    @abstractmethod
    def enter(self, x: Array) -> Array:
        """One mode of some items or pivots, in the form that the other methods take."""

    @abstractmethod
    def leave(self, centres: list[Array]) -> list[Array]:
        """The inverse of `enter`."""

    @abstractmethod
    def compare(self, items: list[Array], centres: list[Array]) -> tuple[Array, list[Array]]:
        """The squared distances, and what `pull` can use again."""

    @abstractmethod
    def pull(self, items: list[Array], shares: Array, crosses: list[Array]) -> list[Array]:
        """What these items add to the sums from which `move` finds the new pivots."""

    @abstractmethod
    def move(self, centres: list[Array], pulls: list[Array], mass: Array) -> list[Array]:
        """The next centres."""


class _Euclidean(Geometry):
    """Tensors as centred rows scaled to about 1, so that their squares lose nothing."""

    def __init__(self, call: Call, modes: list[Collection]) -> None:
        super().__init__(call, modes)

        def rows() -> Iterator[Array]:
            return (flattened(ops.detach(modes[0].stacked(part))) for part in self.parts(0))

        def largest(pieces: Iterator[Array]) -> Array:
            return safe_divisor(reduce(ops.maximum, (max_abs(x, 2) for x in pieces)))

        self.scale = largest(rows())
        self.origin = sum(ops.sum(x / self.scale, 0) for x in rows()) / self.count
        self.spread = largest(x / self.scale - self.origin for x in rows())
        self.unit = self.scale * self.spread

    def enter(self, x: Array) -> Array:
        return (flattened(x) / self.scale - self.origin) / self.spread

    def leave(self, centres: list[Array]) -> list[Array]:
        rows = (centres[0] * self.spread + self.origin) * self.scale
        return [rows.reshape(-1, *self.modes[0].common_shape())]

    def compare(self, items: list[Array], centres: list[Array]) -> tuple[Array, list[Array]]:
        squares = ops.sum(items[0] ** 2, 1) + tl.sum(centres[0] ** 2, axis=1)
        return tl.clip(squares - 2 * (items[0] @ centres[0].T), 0.0), []

    def pull(self, items: list[Array], shares: Array, crosses: list[Array]) -> list[Array]:
        return [shares.T @ items[0]]

    def move(self, centres: list[Array], pulls: list[Array], mass: Array) -> list[Array]:
        hold = EPS[ops.dtype(mass)]  # a pivot that nothing is assigned to stays where it is
        return [(pulls[0] + hold * centres[0]) / (mass[:, None] + hold)]


class _Grassmann(Geometry):
    """One (n, p, d) array of transposed bases for each mode."""

    def __init__(self, call: Call, modes: list[Collection]) -> None:
        super().__init__(call, modes)
        self.unit = ops.constant(np.ones(1), modes[0].stacked(slice(0, 1)))
        self.pair_cost = 4 + 3 * sum(mode.rest[0] ** 2 for mode in modes)

    def enter(self, x: Array) -> Array:
        return ops.contiguous(x.swapaxes(1, 2))

    def leave(self, centres: list[Array]) -> list[Array]:
        return list(map(self.enter, centres))

    def compare(self, items: list[Array], centres: list[Array]) -> tuple[Array, list[Array]]:
        squares: Array = 0.0
        crosses = []
        for x, z in zip(items, centres, strict=True):
            count, rank, side = z.shape
            cross = x.reshape(-1, side) @ z.reshape(-1, side).T
            crosses.append(cross.reshape(-1, rank, count, rank))
            ranks = tl.sum(x * x, axis=(1, 2))[:, None] + tl.sum(z * z, axis=(1, 2))
            squares = squares + 0.5 * ranks - tl.sum(tl.sum(crosses[-1] ** 2, axis=1), axis=2)
        return tl.clip(squares, 0.0), crosses

    def pull(self, items: list[Array], shares: Array, crosses: list[Array]) -> list[Array]:
        pulls = []
        for x, cross in zip(items, crosses, strict=True):
            _, rank, side = x.shape
            weighted = (cross * shares[:, None, :, None]).reshape(len(cross) * rank, -1)
            pulls.append((weighted.T @ x.reshape(-1, side)).reshape(-1, rank, side))
        return pulls

    def move(self, centres: list[Array], pulls: list[Array], mass: Array) -> list[Array]:
        mass = mass[:, None, None] + EPS[ops.dtype(mass)]
        return [cholesky_qr(x / mass + _INERTIA * z) for z, x in zip(centres, pulls, strict=True)]


def geometry_of(call: Call, data: dict[str, Any], space: str) -> tuple[Geometry, list[Array]]:
    """The geometry of ``data["X"]``, and any ``data["pivots"]`` in its form."""
    sides = {name: _modes(call, name, x) for name, x in data.items()}
    shapes = [[mode.common_shape() for mode in modes] for modes in sides.values()]
    if shapes[0] != shapes[-1]:
        raise ValueError(f"X holds items of shape {shapes[0]} but pivots of shape {shapes[1]}")
    by_mode = isinstance(data["X"], ModeSubspaces)
    if by_mode and space == "euclidean":
        raise ValueError('ModeSubspaces have no Euclidean mean; pass space="grassmann"')
    geometry: Geometry
    if by_mode or space == "grassmann" or (space == "auto" and _are_bases(sides["X"][0])):
        for name, modes in sides.items():
            for mode in modes:
                _check(name, mode)
        geometry = _Grassmann(call, sides["X"])
    else:
        geometry = _Euclidean(call, sides["X"])
    geometry.prepare()
    return geometry, [geometry.enter(x.stacked(slice(0, len(x)))) for x in sides.get("pivots", [])]


def _modes(call: Call, name: str, x: ItemsLike) -> list[Collection]:
    if not isinstance(x, ModeSubspaces):
        return [Collection(name, x, call)]
    return [Collection(f"{name}.bases[{m}]", bases, call) for m, bases in enumerate(x.bases)]


def _errors(bases: Collection) -> Array:
    def compute(part: Part) -> Array:
        clipped = tl.clip(ops.detach(bases.stacked(part)), -2.0, 2.0)
        return orthogonality_error(gram(clipped.swapaxes(1, 2)), zero_columns=True)

    return bases.map(compute, [()], lambda side: 4 * side * bases.rest[0])[0]


def _are_bases(x: Collection) -> bool:
    if len(x.rest) != 1 or x.rest[0] > x.lengths[0]:
        return False
    require_values('space="auto"', 'pass space="euclidean" or space="grassmann"')
    return bool((_errors(x) <= tolerance(x.call)).all())


def _check(name: str, bases: Collection) -> None:
    shape = (len(bases), *bases.common_shape())
    if len(shape) != 3 or shape[2] > shape[1]:
        raise ValueError(f"{name} has shape {shape}, but needs (n, d, p) bases with p <= d")
    if checking() or deferring():
        check_items(_errors(bases) > tolerance(bases.call), shape[:1], name, NOT_ORTHONORMAL)
