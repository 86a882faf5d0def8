"""The inner products of whitened, pooled tensors, without forming them."""

import math
from collections.abc import Callable

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ItemsLike, Parameter, ops
from tenskern._engine import (
    Call,
    Collection,
    TileFunction,
    as_one_array,
    broadcast_batches,
    cached_reader,
    check_finite,
    entry_point,
    kernel_arguments,
    map_tiles,
    registered,
    validate_types,
)
from tenskern._linalg import unit_scaled
from tenskern._plans import contract_chunk
from tenskern.algebra._internal import centred
from tenskern.epn._internal import RIDGE, Pooling, whitened


@registered("sets", "definite", block=8)
@entry_point(overflow="any")
def pooling_kernel(
    X: ItemsLike,
    Y: ItemsLike = None,
    *,
    gamma: Parameter = 0.5,
    order: int = 3,
    ridge: Parameter = RIDGE,
    centre: bool = False,
    progress: bool = False,
) -> Array:
    r"""The exact kernel of whitened pooling, at any number of channels.

    It equals the dot products of ``pool(X, gamma, method="whiten")`` with those of `Y`. For sets
    of vectors :math:`v_i` and :math:`u_j`, each whitened by its own :math:`W`, that is

    .. math:: k(X, Y) = \frac{1}{n_X n_Y} \sum_{i, j} (W_X v_i \cdot W_Y u_j)^r

    so its cost grows with the channels, and not with their r-th power. It is positive definite.

    Parameters
    ----------
    X : (..., n, count, d), or a list of (count, d) sets of any sizes
        Sets of vectors, such as the positions of a feature map.
    Y : (..., m, count, d) or a list likewise, optional
        By default `X`. The leading axes broadcast, and each has a Gram matrix of its own.
    gamma : float or differentiable 0-d array
        The exponent in :math:`W = (M + \epsilon \operatorname{tr}(M) I)^{-(1 - \gamma) / 2}`, where
        :math:`M` is the set's second moment. 1 turns whitening off.
    order : int
        :math:`r`, the order of the pooled tensors.
    ridge : float or differentiable 0-d array
        :math:`\epsilon`.
    centre : bool
        Subtract each set's mean from its vectors first.
    progress : bool
        Show a progress bar.

    Returns
    -------
    (..., n, m)

    See Also
    --------
    tenskern.epn.pool : The tensors themselves.

    Examples
    --------
    >>> from tenskern.epn import pool
    >>> X = np.random.default_rng(0).normal(size=(4, 9, 16))
    >>> pooled = pool(X, 0.5, method="whiten")
    >>> np.allclose(pooling_kernel(X), pooled @ pooled.T)
    True
    """
    pooling = Pooling.checked(
        gamma, order, "whiten", "power", 1.0, weighted=True, ridge=ridge, centre=centre
    )
    data = kernel_arguments(X, Y)
    call = validate_types(data.items(), spectral=pooling.needs_float64)
    sides = [_Sets(call, name, x, pooling, len(data)) for name, x in data.items()]
    left, right = sides[0], sides[-1]
    if left.side != right.side:
        raise ValueError(f"X holds vectors of length {left.side} but Y of length {right.side}")
    batch = broadcast_batches(**{name: side.batch for name, side in zip(data, sides, strict=True)})

    def tile(rows: slice, columns: slice) -> Array:
        a = left.read(rows)
        b = a if right is left and rows == columns else right.read(columns)
        products = contract_chunk("...nsd,...mtd->...nsmt", a, b)
        powers = products
        for _ in range(order - 1):  # products are several times faster than a general power
            powers = powers * products
        return ops.sum(ops.sum(powers, -3), -1)[..., 0, :, 0]

    tiles = TileFunction(tile, 3 * left.longest * right.longest, max(left.cost, right.cost) // 2)
    return map_tiles(call, tiles, *(x.count for x in sides), batch=batch, progress=progress)


class _Sets:
    """Sets of vectors. `read` gives ``W v / count^(1 / r)``, zero-padded: (..., n, longest, d)."""

    def __init__(self, call: Call, name: str, x: ItemsLike, pooling: Pooling, shares: int) -> None:
        self.pooling, self.batch = pooling, tuple(getattr(x, "shape", ())[:-3])
        if self.batch:  # the sets of all episodes at one position make one item
            x = as_one_array(name, x, call)
            check_finite(name, call.place(x))  # while its indices are still the caller's
            x = x.reshape(-1, *x.shape[-3:]).swapaxes(0, 1)
        self.sets = Collection(name, x, call)
        if len(self.sets.rest) != 1 + bool(self.batch):
            raise ValueError(
                f"{name}[0] has shape {(int(self.sets.lengths[0]), *self.sets.rest)}, but a set of "
                f"vectors is (count, d); pass a single set as [{name}]"
            )
        self.count, self.side = len(self.sets), self.sets.rest[-1]
        self.longest = self.sets.rest[0] if self.batch else int(self.sets.lengths.max())
        self.cost = 4 * self.longest * self.side + 12 * min(self.longest, self.side) ** 2
        shape, episodes = (*self.batch, self.longest, self.side), math.prod(self.batch)
        self._whitened: Callable[[slice], Array] = cached_reader(
            call, self._whiten, self.count, shape, episodes * self.cost, shares=shares
        )

    def read(self, part: slice) -> Array:
        x = self._whitened(part)
        return tl.transpose(x, [*range(1, x.ndim - 2), 0, x.ndim - 2, x.ndim - 1])

    def _whiten(self, part: slice) -> Array:
        rule = self.pooling.rule
        vectors = self.sets.padded(part, None if self.batch else self.longest)
        vectors = vectors.reshape(-1, self.longest, self.side)
        counts = np.array([self.longest]) if self.batch else self.sets.lengths_of(part)
        present = ops.constant(1.0 * (np.arange(self.longest) < counts[:, None, None]), vectors)
        counts = ops.sum(present, 2)
        columns, scale = unit_scaled(vectors.swapaxes(1, 2), 2)
        if self.pooling.centre:
            columns = centred(columns, present / counts)
        if self.sets.lengths.min() < self.sets.lengths.max():
            columns = columns * present
        if not rule.is_identity:  # under weights of 1, which differs from the mean by one factor
            columns = whitened(columns, 1.0, rule.gamma, self.pooling.ridge)
        factor = scale**rule.gamma * counts ** ((1 - rule.gamma) / 2 - 1 / rule.order)
        vectors = ops.contiguous(columns.swapaxes(1, 2) * factor)
        return vectors.reshape(-1, *self.batch, self.longest, self.side)
