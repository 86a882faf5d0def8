"""Nyström features: an explicit map whose inner products approximate a kernel."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tenskern._arrays import Array, ArrayLike, ItemsLike, Parameter, Seed, identity, ops
from tenskern._engine import (
    as_array,
    check_finite,
    check_parameter,
    checking,
    defer,
    describe,
    entry_point,
    own_gram,
    validate,
)
from tenskern._linalg import inverse_root
from tenskern._utils import check_choice
from tenskern.grassmann import ModeSubspaces
from tenskern.kernels._grassmann import grassmann_kernel
from tenskern.kernels._mode_bases import gathered
from tenskern.kernels._repair import slack, validate_gram
from tenskern.kernels._soft_kmeans import check_count, is_count, soft_kmeans

CURE = (
    'use a definite kernel (the "projection" and "binet-cauchy" embeddings are, in every kind '
    'but "log"; the "plucker" one never is), or pass repair="clip"'
)


def nystroem_features(
    X: ItemsLike,
    pivots: Any,
    *,
    kernel: Callable[..., Any] = grassmann_kernel,
    selection: str = "random",
    repair: str | None = None,
    ridge: Parameter = 0.0,
    mean: ArrayLike = None,
    seed: Seed = 0,
) -> Array:
    r"""Nyström features: vectors whose dot products approximate a kernel, from a few pivot items.

    .. math:: Z = k(X, C) \, k(C, C)^{-1/2}, \qquad Z Z^\top \approx k(X, X)

    The inverse is the pseudo-inverse, so pivots may repeat; with every item a pivot, the product
    is exact. Gradients reach `X`, the pivots and the kernel's own parameters, and are finite
    at repeated eigenvalues.

    Parameters
    ----------
    X
        n items, in any form that `kernel` takes.
    pivots
        :math:`C`, in that form too, or how many to find. Features compare only under the same
        pivots: for a test set, pass those of the training set or use `tenskern.learn.Nystroem`.
    kernel : callable
        A definite kernel ``k(X, Y)``. Bind its options with `functools.partial`.
    selection : str
        How to find pivots: "random" items, or the centres of "soft-kmeans".
    repair : str, optional
        "clip" negative eigenvalues of :math:`k(C, C)`, or "flip" them. Else they are an error.
    ridge : float or differentiable 0-d array
        The share of its mean diagonal entry that is added to the diagonal of :math:`k(C, C)`. It
        bounds the gradient where pivots nearly coincide.
    mean : (pivots,), optional
        The training set's mean feature, to subtract. The batch's own mean is never used, since
        an item's features would then depend on its company.
    seed
        For `selection`: whatever `numpy.random.default_rng` takes.

    Returns
    -------
    (n, pivots)

    References
    ----------
    *Subspace Kernel Learning on Tensor Sequences*, Eq. 17-20.

    Examples
    --------
    >>> lines = [[[1], [0]], [[0.6], [0.8]]]
    >>> features = nystroem_features(lines, lines)
    >>> (features @ features.T).round(6)
    array([[1.  , 0.36],
           [0.36, 1.  ]])
    """
    check_choice("selection", selection, ("random", "soft-kmeans"))
    if repair is not None:
        check_choice("repair", repair, ("clip", "flip"))
    if not callable(kernel):
        raise TypeError(f"kernel must be a callable k(X, Y), got {kernel!r}")
    X, pivots = gathered("X", X), gathered("pivots", pivots)
    if is_count(pivots) and selection == "soft-kmeans":
        pivots = soft_kmeans(X, pivots, seed=seed)[0]
    elif is_count(pivots):
        count = check_count(pivots, len(X))
        pivots = subset(X, np.random.default_rng(seed).choice(len(X), count, replace=False))

    rows = kernel(X, pivots)
    among = own_gram(kernel, _placed(pivots, rows))
    items = X.bases[0] if isinstance(X, ModeSubspaces) else X
    size = items.shape[0] if ops.owns(items) else len(items)  # `len` would fix an export's batch
    features, lowest = _features(rows, among, size, ridge, repair, mean)
    if repair is None and checking(lowest) and float(lowest) < 0:
        raise ValueError(
            f"the kernel {describe(kernel)} is not definite on these pivots, where an "
            f"eigenvalue is {float(lowest):.3g} times the largest; {CURE}"
        )
    return features


@entry_point()
def _features(
    rows: Any, among: Any, items: int, ridge: Parameter, repair: str | None, mean: ArrayLike
) -> tuple[Array, Array]:
    """The features from the kernel's two matrices, and any eigenvalue that shows it indefinite."""
    ridge = check_parameter("ridge", ridge, least=0)
    outer, (rows,) = validate(rows=rows)
    call, among, batch, count = validate_gram("kernel(pivots, pivots)", among)
    call = replace(call, device=outer.device, work=max(call.work, outer.work))
    if batch or tuple(rows.shape) != (items, count):
        raise ValueError(
            f"kernel(X, pivots) has shape {tuple(rows.shape)}, but must be {(items, count)}"
        )
    check_finite("kernel(X, pivots)", rows)
    among = call.load(among)
    among = among + ridge * ops.diagonal(among).mean() * identity(among, count)
    root, lowest = inverse_root(call, among, repair or "clip")
    if repair is None:
        defer(lowest < -slack(call))
    features = call.load(rows) @ root
    if mean is not None:
        centre = as_array("mean", mean, outer)
        if tuple(centre.shape) != (count,):
            raise ValueError(f"mean has shape {tuple(centre.shape)}, but must be {(count,)}")
        check_finite("mean", centre)
        features = features - call.load(centre)
    return outer.finish(features), lowest * (lowest < -slack(call))


def subset(items: ItemsLike, indices: Any) -> Any:
    """The items at host `indices` of an array, a list or `ModeSubspaces`."""
    if isinstance(items, ModeSubspaces):
        return ModeSubspaces(tuple(subset(basis, indices) for basis in items.bases))
    if isinstance(items, list | tuple):
        return [items[i] for i in indices]
    if isinstance(items, np.ndarray) or not ops.owns(items):
        return items[indices]
    with ops.scope(ops.device(items)):
        return ops.take(items, ops.constant(indices, items), 0)


def _placed(pivots: Any, rows: Any) -> Any:
    """Pivots that are host data, on the device and in the dtype of the items."""
    if isinstance(pivots, ModeSubspaces):
        return ModeSubspaces(tuple(_placed(basis, rows) for basis in pivots.bases))
    if isinstance(pivots, list | tuple):
        return [_placed(item, rows) for item in pivots]
    numeric = isinstance(pivots, np.ndarray) and pivots.dtype.kind == "f"
    return validate(rows=rows)[0].place(pivots) if numeric else pivots
