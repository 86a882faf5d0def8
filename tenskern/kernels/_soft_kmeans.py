"""Soft k-means on tensors and on subspaces, which finds Nyström pivots."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, identity, ops
from tenskern._engine import (
    EPS,
    LARGEST,
    Call,
    Collection,
    as_array,
    budget,
    ensure_fits,
    even_slices,
    max_abs,
    safe_divisor,
    tolerance,
    validate_types,
)
from tenskern._utils import check_choice, check_int, check_positive
from tenskern.algebra._internal import gram
from tenskern.grassmann import ModeSubspaces
from tenskern.grassmann._internal import check_bases
from tenskern.kernels._cp import is_cp
from tenskern.kernels._mode_bases import gathered

# How strongly a pivot holds on to its own subspace, so that a step never loses rank.
_INERTIA = 0.01


def soft_kmeans(
    X: Any,
    pivots: Any,
    *,
    temperature: float | None = None,
    n_iter: int = 20,
    space: str = "auto",
    seed: Any = 0,
) -> tuple[Any, Array]:
    """Cluster centres, each item being shared among them by ``softmax(-distance^2 / T)``.

    A pivot of tensors is their weighted mean. Subspaces are compared by the projection
    distance, summed in squares over the modes, and at each iteration their pivots take one
    step of subspace iteration towards the weighted projection mean, so they stay orthonormal.
    Gradients flow through every iteration.

    Parameters
    ----------
    X : (n, *shape) tensors, (n, d, p) bases, or `ModeSubspaces`
    pivots
        How many to find, starting by k-means++; or the pivots to start from, in the form of `X`.
    temperature
        T, in units of squared distance. Pivots merge when it is high. By default it is half
        the mean squared distance to the nearest starting pivot, over the most directions that
        the items can span, which keeps them apart.
    n_iter
        The number of iterations. There is no early stop, for which a GPU would have to wait.
    space
        "euclidean" or "grassmann". "auto" reads the values once, and takes (n, d, p) with
        orthonormal columns for bases.
    seed
        For k-means++: whatever `numpy.random.default_rng` takes.

    Returns
    -------
    pivots : in the form of `X`
    assignments : (n, pivots), each row summing to 1

    Examples
    --------
    >>> pivots, assignments = soft_kmeans([[0], [1], [10], [11]], [[0], [10]])
    >>> pivots.round(6).tolist(), assignments.argmax(1).tolist()
    ([[0.5], [10.5]], [0, 0, 1, 1])
    """
    n_iter = check_int("n_iter", n_iter, least=0)
    check_choice("space", space, ("auto", "euclidean", "grassmann"))
    heat = None if temperature is None else check_positive("temperature", temperature)
    X = gathered("X", X)
    if is_cp(X):
        raise TypeError("X holds CP decompositions, which have no mean; pass the tensors instead")
    data = {"X": X} | ({} if is_count(pivots) else {"pivots": gathered("pivots", pivots)})
    call = validate_types((name, getattr(x, "bases", x)) for name, x in data.items())
    with ops.scope(call.device):
        items, *given = (_modes(call, name, x) for name, x in data.items())
        geometry = _geometry(call, items, given, space, isinstance(X, ModeSubspaces))
        count = len(given[0][0]) if given else check_count(pivots, len(items[0]))
        ensure_fits(call, [(len(items[0]), count)], 4 * count * geometry.size)
        centres = geometry.enter(given[0]) if given else _seeds(call, geometry, count, seed)
        parts = _parts(call, geometry, count)
        if heat is None:
            nearest = sum(tl.sum(ops.min(geometry.compare(p, centres)[0], 1)) for p in parts)
            scaled = 0.5 * nearest / geometry.count / min(geometry.count, geometry.size)
        else:
            scaled = heat / geometry.unit / geometry.unit
        scaled = tl.clip(scaled, EPS[call.work], LARGEST[call.work])
        for _ in range(n_iter):
            centres = _step(geometry, centres, parts, scaled)
        shares = [_softmax(geometry.compare(part, centres)[0], scaled) for part in parts]
        found = [call.finish(x) for x in geometry.leave(centres)]
        assignments = call.finish(tl.concatenate(shares, axis=0))
    return (ModeSubspaces(tuple(found)) if isinstance(X, ModeSubspaces) else found[0]), assignments


def is_count(pivots: Any) -> bool:
    """Whether `pivots` says how many there are to be, rather than what they are."""
    return isinstance(pivots, Integral | float | str) or pivots is None


def check_count(pivots: Any, items: int) -> int:
    """The number of pivots to choose among `items`."""
    count = check_int("pivots", pivots)
    if count > items:
        raise ValueError(f"pivots is {count}, but X holds {items} items; ask for at most that many")
    return count


class _Euclidean:
    """Tensors as centred rows scaled to about 1, so that their squares lose nothing."""

    def __init__(self, items: list[Array]) -> None:
        (x,) = items
        self.count, self.shape = len(x), tuple(x.shape[1:])
        self.size, self.pair_cost = math.prod(self.shape), 4
        rows = x.reshape(self.count, -1)
        self.unit = safe_divisor(max_abs(rows, 2))
        self.origin = ops.sum(ops.detach(rows) / self.unit, 0) / self.count
        rows = rows / self.unit - self.origin
        self.spread = safe_divisor(max_abs(rows, 2))
        self.scale, self.unit = self.unit, self.unit * self.spread
        self.items = [rows / self.spread]
        self.squares = ops.sum(self.items[0] ** 2, 1)

    def enter(self, pivots: list[Array]) -> list[Array]:
        return [(pivots[0].reshape(-1, self.size) / self.scale - self.origin) / self.spread]

    def leave(self, centres: list[Array]) -> list[Array]:
        return [((centres[0] * self.spread + self.origin) * self.scale).reshape(-1, *self.shape)]

    def compare(self, part: slice, centres: list[Array]) -> tuple[Array, list[Array]]:
        squares = self.squares[part] + tl.sum(centres[0] ** 2, axis=1)
        return tl.clip(squares - 2 * (self.items[0][part] @ centres[0].T), 0.0), []

    def pull(self, part: slice, shares: Array, crosses: list[Array]) -> list[Array]:
        return [shares.T @ self.items[0][part]]

    def move(self, centres: list[Array], pulls: list[Array], mass: Array) -> list[Array]:
        hold = EPS[ops.dtype(mass)]  # a pivot that nothing is assigned to stays where it is
        return [(pulls[0] + hold * centres[0]) / (mass[:, None] + hold)]


class _Grassmann:
    """One (n, p, d) array of transposed bases for each mode."""

    def __init__(self, items: list[Array]) -> None:
        self.items, self.count = self.enter(items), len(items[0])
        self.unit = ops.constant(np.ones(1), items[0])
        self.size = sum(x.shape[1] * x.shape[2] for x in items)
        self.pair_cost = 4 + 3 * sum(x.shape[2] ** 2 for x in items)
        self.squares = self._ranks(self.items)[:, None]

    def enter(self, pivots: list[Array]) -> list[Array]:
        return [ops.contiguous(x.swapaxes(1, 2)) for x in pivots]

    leave = enter

    def compare(self, part: slice, centres: list[Array]) -> tuple[Array, list[Array]]:
        squares, crosses = 0.5 * (self.squares[part] + self._ranks(centres)), []
        for x, z in zip(self.items, centres, strict=True):
            count, rank, side = z.shape
            cross = x[part].reshape(-1, side) @ z.reshape(-1, side).T
            crosses.append(cross.reshape(-1, rank, count, rank))
            squares = squares - tl.sum(tl.sum(crosses[-1] ** 2, axis=1), axis=2)
        return tl.clip(squares, 0.0), crosses

    def pull(self, part: slice, shares: Array, crosses: list[Array]) -> list[Array]:
        pulls = []
        for x, cross in zip(self.items, crosses, strict=True):
            _, rank, side = x.shape
            weighted = (cross * shares[:, None, :, None]).reshape(len(cross) * rank, -1)
            pulls.append((weighted.T @ x[part].reshape(-1, side)).reshape(-1, rank, side))
        return pulls

    def move(self, centres: list[Array], pulls: list[Array], mass: Array) -> list[Array]:
        moved = []
        for z, pull in zip(centres, pulls, strict=True):
            z = pull / (mass[:, None, None] + EPS[ops.dtype(z)]) + _INERTIA * z
            for _ in range(2):  # Cholesky QR, which leaves a zero column zero
                products = gram(z)
                products = products + identity(z, z.shape[1]) * (products == 0)
                z = ops.inv(ops.cholesky(products)) @ z
            moved.append(z)
        return moved

    @staticmethod
    def _ranks(modes: list[Array]) -> Array:
        return sum(tl.sum(x * x, axis=(1, 2)) for x in modes)


def _modes(call: Call, name: str, x: Any) -> list[Array]:
    if not isinstance(x, ModeSubspaces):
        tensors = Collection(name, x, call)
        tensors.common_shape()
        return [tensors.stacked(slice(0, len(tensors)))]
    return [call.load(as_array(f"{name}.bases[{m}]", b, call)) for m, b in enumerate(x.bases)]


def _geometry(
    call: Call, items: list[Array], given: list[list[Array]], space: str, by_mode: bool
) -> _Euclidean | _Grassmann:
    shapes = [[tuple(x.shape[1:]) for x in modes] for modes in (items, *given)]
    if shapes[0] != shapes[-1]:
        raise ValueError(f"X holds items of shape {shapes[0]} but pivots of shape {shapes[1]}")
    if by_mode and space == "euclidean":
        raise ValueError('ModeSubspaces have no Euclidean mean; pass space="grassmann"')
    if not (by_mode or space == "grassmann" or (space == "auto" and _are_bases(call, items[0]))):
        return _Euclidean(items)
    for name, modes in zip(("X", "pivots"), (items, *given), strict=False):
        for x in modes:
            check_bases(call, name, x, zero_columns=True)
            if x.ndim != 3:
                raise ValueError(f"{name} has shape {tuple(x.shape)}, but needs (n, d, p) bases")
    return _Grassmann(items)


def _are_bases(call: Call, x: Array) -> bool:
    if x.ndim != 3 or x.shape[2] > x.shape[1]:
        return False
    products = gram(tl.clip(ops.detach(x), -2.0, 2.0).swapaxes(1, 2))
    stray = products - identity(x, x.shape[2]) * (products != 0)
    return bool(max_abs(stray, 3)[0, 0, 0] <= tolerance(call))


def _parts(call: Call, geometry: _Euclidean | _Grassmann, count: int) -> Sequence[slice]:
    cost = count * geometry.pair_cost
    return even_slices(geometry.count, budget(call, cost).numbers // cost)


def _seeds(call: Call, geometry: _Euclidean | _Grassmann, count: int, seed: Any) -> list[Array]:
    """k-means++. Each draw is a race of exponential clocks, run on the device."""
    rng, like, parts = np.random.default_rng(seed), geometry.items[0], _parts(call, geometry, 1)
    nearest, chosen = None, []
    for _ in range(count):
        speeds = ops.constant(1 / (rng.exponential(size=geometry.count) + 1e-30), like)
        chosen.append((speeds if nearest is None else speeds * nearest).argmax().reshape(1))
        centre = [ops.take(x, chosen[-1], 0) for x in geometry.items]
        latest = [ops.detach(geometry.compare(part, centre)[0][:, 0]) for part in parts]
        distances = tl.concatenate(latest, axis=0)
        nearest = distances if nearest is None else ops.xp.minimum(nearest, distances)
    return [ops.take(x, tl.concatenate(chosen, axis=0), 0) for x in geometry.items]


def _softmax(squares: Array, temperature: Array) -> Array:
    weights = tl.exp((ops.detach(ops.min(squares, 1)) - squares) / temperature)
    return weights / ops.sum(weights, 1)


def _step(
    geometry: _Euclidean | _Grassmann, centres: list[Array], parts: Sequence[slice], heat: Array
) -> list[Array]:
    mass, pulls = 0.0, [0.0] * len(centres)
    for part in parts:
        squares, crosses = geometry.compare(part, centres)
        shares = _softmax(squares, heat)
        mass = mass + tl.sum(shares, axis=0)
        pulls = [a + b for a, b in zip(pulls, geometry.pull(part, shares, crosses), strict=True)]
    return geometry.move(centres, pulls, mass)
