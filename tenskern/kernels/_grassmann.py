"""Kernels between subspaces."""

from typing import Any

from tenskern.backend._call import admit
from tenskern.backend._ops import Array
from tenskern.backend._options import choice
from tenskern.backend._tiles import map_tiles
from tenskern.grassmann._bases import check_bases
from tenskern.grassmann._overlap import Overlap


def grassmann_kernel(
    X: Any,
    Y: Any = None,
    *,
    embedding: str = "projection",
    kind: str = "linear",
    progress: bool = False,
) -> Array:
    """The projection kernel ``|X_i' Y_j|_F^2``: the sum of the squared principal cosines.

    Parameters
    ----------
    X : (n, d, p)
        Orthonormal bases, as `tenskern.grassmann.subspace` makes them.
    Y : (m, d, q), optional
        By default `X`.
    embedding, kind
        "projection" and "linear".
    progress
        Show a progress bar.

    Returns
    -------
    (n, m)

    Examples
    --------
    >>> lines = [[[1], [0]], [[0.6], [0.8]]]
    >>> grassmann_kernel(lines)
    array([[1.  , 0.36],
           [0.36, 1.  ]])
    """
    choice("embedding", embedding, ("projection",))
    choice("kind", kind, ("linear",))
    call, (X, Y) = admit(X=X, Y=Y)
    for name, bases in (("X", X), ("Y", Y)):
        if bases is not None:
            check_bases(call, name, bases)
            if bases.ndim != 3 or bases.shape[1] != X.shape[1]:
                raise ValueError(
                    f"{name} has shape {tuple(bases.shape)}; kernels take stacks (n, d, p) of "
                    "bases with one d, so pass a single basis as basis[None]"
                )
    overlap = Overlap(call, X, Y)
    return map_tiles(
        call,
        overlap,
        len(X),
        None if Y is None else len(Y),
        pair_cost=overlap.pair_cost,
        item_cost=overlap.item_cost,
        progress=progress,
    )
