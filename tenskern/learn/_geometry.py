"""Distances and means for the estimators that work on the manifold itself.

`ModeSubspaces` are points of the product of their modes' manifolds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenskern._arrays import Array, ItemsLike, using_backend
from tenskern._engine import validate
from tenskern.grassmann import ModeSubspaces, mean, pairwise_distances
from tenskern.grassmann._internal import check_bases
from tenskern.kernels._internal import subset
from tenskern.learn._base import to_host

MEAN_METRICS = ("geodesic", "projection")


def modes_of(items: ItemsLike) -> list[Array]:
    """One stack of bases for each mode."""
    return list(items.bases) if isinstance(items, ModeSubspaces) else [items]


def like(items: ItemsLike, modes: Sequence[Array]) -> Any:
    """These stacks of bases in the form of `items`."""
    return ModeSubspaces(tuple(modes)) if isinstance(items, ModeSubspaces) else modes[0]


def checked_bases(items: ItemsLike, fitted: Any = None) -> Any:
    """Host `items`, if they are bases, and of the space that the `fitted` ones are."""
    modes = []
    for given in modes_of(items):
        with using_backend("numpy"):
            call, (bases,) = validate(X=given)
            check_bases(call, "X", bases)
        if bases.ndim != 3:
            raise ValueError(
                f"X has shape {bases.shape}, but must be a stack (n, d, p) of bases, as "
                "tenskern.grassmann.subspace makes them; pass a single basis as X[None]"
            )
        modes.append(bases)
    if fitted is not None:
        sides = [[x.shape[1] for x in each] for each in (modes, modes_of(fitted))]
        if sides[0] != sides[1]:
            raise ValueError(
                f"X holds subspaces of spaces of dimension {sides[0]}, but the estimator was "
                f"fitted on {sides[1]}"
            )
    return like(items, modes)


def distances(items: ItemsLike, others: ItemsLike, metric: str) -> Array:
    """All the distances between two placed collections, on the host."""
    pairs = zip(modes_of(items), modes_of(others), strict=True)
    first, *rest = (to_host(pairwise_distances(x, y, metric=metric)) for x, y in pairs)
    return np.sqrt(first**2 + sum(x**2 for x in rest)) if rest else first


def mean_of(items: ItemsLike, members: Any, weights: Array, metric: str) -> list[Array]:
    """For each mode, the weighted mean of the placed items at `members`, on the host."""
    shares = weights[members] / weights[members].max()
    shares = None if (shares == 1).all() else shares.tolist()  # Python's numbers promote nothing
    modes = modes_of(subset(items, members))
    return [to_host(mean(bases, weights=shares, metric=metric)) for bases in modes]


def stack_means(items: ItemsLike, means: Sequence[list[Array]]) -> Any:
    """Results of `mean_of` as one collection, in the form of `items`."""
    return like(items, [np.stack(mode) for mode in zip(*means, strict=True)])
