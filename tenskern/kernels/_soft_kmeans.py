"""Soft k-means on tensors and on subspaces, which finds Nyström pivots."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ItemsLike, Parameter, Seed, ops
from tenskern._engine import (
    EPS,
    LARGEST,
    check_parameter,
    ensure_fits,
    entry_point,
    map_parts,
    validate_types,
)
from tenskern._utils import check_choice, check_int
from tenskern.grassmann import ModeSubspaces
from tenskern.kernels._cp import is_cp
from tenskern.kernels._geometries import Geometry, geometry_of
from tenskern.kernels._mode_bases import gathered


@entry_point()
def soft_kmeans(
    X: ItemsLike,
    pivots: Any,
    *,
    temperature: Parameter = None,
    n_iter: int = 20,
    space: str = "auto",
    seed: Seed = 0,
) -> tuple[Any, Array]:
    r"""Soft k-means: cluster centres, with each item shared among them by its distances.

    .. math:: a_{ic} = \operatorname{softmax}_c(-d(x_i, z_c)^2 / T)

    A pivot of tensors is their weighted mean. Subspaces are compared by the projection
    distance, summed in squares over the modes, and at each iteration their pivots take one
    step of subspace iteration towards the weighted projection mean, so they stay orthonormal.
    Gradients flow through every iteration.

    Parameters
    ----------
    X : (n, *shape) tensors, (n, d, p) bases, or `ModeSubspaces`
        The items.
    pivots
        How many to find, starting by k-means++; or the pivots to start from, in the form of `X`.
    temperature : float or differentiable 0-d array, optional
        :math:`T`, in units of squared distance. Pivots merge when it is high. By default it is half
        the mean squared distance to the nearest starting pivot, over the most directions that
        the items can span, which keeps them apart.
    n_iter : int
        The number of iterations. There is no early stop, for which a GPU would have to wait.
    space : str
        "euclidean" or "grassmann". "auto" reads the values once, and takes (n, d, p) with
        orthonormal columns for bases.
    seed
        For k-means++: whatever `numpy.random.default_rng` takes.

    Returns
    -------
    pivots : in the form of `X`
    assignments : (n, pivots), each row summing to 1

    References
    ----------
    *Subspace Kernel Learning on Tensor Sequences*, Eq. 16.

    Examples
    --------
    >>> pivots, assignments = soft_kmeans([[0], [1], [10], [11]], [[0], [10]])
    >>> pivots.round(6).tolist(), assignments.argmax(1).tolist()
    ([[0.5], [10.5]], [0, 0, 1, 1])
    """
    n_iter = check_int("n_iter", n_iter, least=0)
    check_choice("space", space, ("auto", "euclidean", "grassmann"))
    if temperature is not None:
        temperature = check_parameter("temperature", temperature, positive=True)
    X = gathered("X", X)
    if is_cp(X):
        raise TypeError("X holds CP decompositions, which have no mean; pass the tensors instead")
    data = {"X": X} | ({} if is_count(pivots) else {"pivots": gathered("pivots", pivots)})
    call = validate_types((name, getattr(x, "bases", x)) for name, x in data.items())
    geometry, centres = geometry_of(call, data, space)
    count = len(centres[0]) if centres else check_count(pivots, geometry.count)
    ensure_fits(call, [(geometry.count, count)], 4 * count * geometry.size)
    centres, parts = centres or _seeds(geometry, count, seed), geometry.parts(count)

    def distances(part: slice) -> Array:
        return geometry.compare(geometry.read(part), centres)[0]

    if temperature is None:
        nearest = sum(tl.sum(ops.min(distances(part), 1)) for part in parts)
        scaled = 0.5 * nearest / geometry.count / min(geometry.count, geometry.size)
    else:
        scaled = temperature / geometry.unit / geometry.unit
    scaled = tl.clip(scaled, EPS[call.work], LARGEST[call.work])
    for _ in range(n_iter):
        centres = _step(geometry, centres, parts, scaled)
    (shares,) = map_parts(call, lambda x: _softmax(distances(x), scaled), parts, [(count,)], 1)
    found = [call.finish(x) for x in geometry.leave(centres)]
    return (ModeSubspaces(tuple(found)) if isinstance(X, ModeSubspaces) else found[0]), shares


def is_count(pivots: Any) -> bool:
    """Whether `pivots` says how many there are to be, rather than what they are."""
    return isinstance(pivots, Integral | float | str) or pivots is None


def check_count(pivots: Any, items: int) -> int:
    """The number of pivots to choose among `items`."""
    count = check_int("pivots", pivots)
    if count > items:
        raise ValueError(f"pivots is {count}, but X holds {items} items; ask for at most that many")
    return count


def _seeds(geometry: Geometry, count: int, seed: Seed) -> list[Array]:
    """k-means++. Each draw is a race of exponential clocks, run on the device."""
    rng, parts, nearest, centres = np.random.default_rng(seed), geometry.parts(1), None, []
    for _ in range(count):
        speeds = ops.constant(1 / (rng.exponential(size=geometry.count) + 1e-30), geometry.unit)
        winner = (speeds if nearest is None else speeds * nearest).argmax()
        centres.append(_item(geometry, parts, winner))
        latest = [geometry.compare(geometry.read(part), centres[-1])[0] for part in parts]
        distances = ops.detach(tl.concatenate(latest, axis=0)[:, 0])
        nearest = distances if nearest is None else ops.xp.minimum(nearest, distances)
    return [tl.concatenate(mode, axis=0) for mode in zip(*centres, strict=True)]


def _item(geometry: Geometry, parts: Sequence[slice], index: Array) -> list[Array]:
    """The item at an index that stays on the device."""
    found: list[Array] = []
    for part in parts:
        within = tl.clip(index - part.start, 0, part.stop - part.start - 1).reshape(1)
        items = [ops.take(x, within, 0) for x in geometry.read(part)]
        found = list(map(partial(tl.where, index < part.start), found, items)) or items
    return found


def _softmax(squares: Array, temperature: Array) -> Array:
    weights = tl.exp((ops.detach(ops.min(squares, 1)) - squares) / temperature)
    return weights / ops.sum(weights, 1)


def _step(geometry: Geometry, centres: list[Array], parts: list[slice], heat: Array) -> list[Array]:
    mass, pulls = 0.0, [0.0] * len(centres)
    for items in map(geometry.read, parts):
        squares, crosses = geometry.compare(items, centres)
        shares = _softmax(squares, heat)
        mass = mass + tl.sum(shares, axis=0)
        pulls = [a + b for a, b in zip(pulls, geometry.pull(items, shares, crosses), strict=True)]
    return geometry.move(centres, pulls, mass)
