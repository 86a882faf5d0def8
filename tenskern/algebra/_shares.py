"""Ranks that are given as shares of the variance.

Each tensor takes the rank that it needs, and the columns beyond it are zero. So a tensor's result
is the same in any batch, apart from how many zeros follow it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TypeGuard

import tensorly as tl

from tenskern._arrays import Array, Rank, Shape, indices, ops
from tenskern._engine import EPS, check_ranks, values_may_shape
from tenskern.algebra._modes import unfolding


def has_share(rank: Rank | Array) -> bool:
    """Whether `rank`, which has not been checked yet, is or lists a float."""
    return any(map(_is_fraction, _entries(rank, 1)))


def _entries(rank: Array, order: int) -> list[Array]:
    """Those of a sequence or an array, or else one rank for each of `order` modes."""
    several = isinstance(rank, Sequence) or getattr(rank, "ndim", 0) > 0
    return list(rank) if several else [rank] * order


def _is_fraction(rank: object) -> TypeGuard[Real]:
    return isinstance(rank, Real) and not isinstance(rank, Integral)


def share_of(rank: object) -> float | None:
    """The share of the variance that `rank` asks for, or None if it is no fraction."""
    if not _is_fraction(rank):
        return None
    if not 0 < float(rank) < 1:
        raise ValueError(
            "rank must be a whole number, or a share of the variance above 0 and below 1; "
            f"got {rank!r}"
        )
    return float(rank)


@dataclass(frozen=True)
class ModeRanks:
    """For each mode, the most columns that a factor needs, and its share if it has one."""

    most: Shape
    shares: tuple[float | None, ...]

    @classmethod
    def checked(cls, rank: Rank | Array, shape: Shape) -> "ModeRanks":
        given = _entries(rank, len(shape))
        shares = tuple(map(share_of, given))
        whole = check_ranks([None if s else r for r, s in zip(given, shares, strict=True)], shape)
        size = math.prod(shape)
        most = (min(r, size // r) if s else r for r, s in zip(whole, shares, strict=True))
        return cls(tuple(most), shares)

    def needed(self, x: Array, factors: Sequence[Array]) -> list[Array]:
        """`factors`, the singular vectors of a chunk, with zeros for the columns past a share."""
        return [
            factor * within_share(factor.swapaxes(1, 2) @ unfolding(x, mode), share)
            if share
            else factor
            for mode, (factor, share) in enumerate(zip(factors, self.shares, strict=True))
        ]

    def counted(self, factors: Sequence[Array]) -> Shape:
        """The whole ranks, and for each share the columns that its mode's factors have in use."""
        each = zip(factors, self.most, self.shares, strict=True)
        return tuple(_count_used(factor) if share else most for factor, most, share in each)

    def settled(self, core: Array, factors: list[Array]) -> tuple[Array, list[Array]]:
        """A whole batch's results, without the columns that none of its tensors needs."""
        if not any(self.shares):
            return core, factors
        cuts = [
            slice(columns_in_use(factor) if share else None)
            for factor, share in zip(factors, self.shares, strict=True)
        ]
        factors = [ops.contiguous(x[..., cut]) for x, cut in zip(factors, cuts, strict=True)]
        return ops.contiguous(core[..., *cuts]), factors


def within_share(rows: Array, share: float) -> Array:
    """An (n, 1, r) mask of the fewest leading rows, one at least, that hold `share` of the squares.

    The (n, r, m) `rows` must have been scaled to about 1.
    """
    squares = tl.sum(ops.detach(rows) ** 2, axis=2)
    before = tl.cumsum(squares, axis=1) - squares
    # The slack keeps rounding from adding a row where the share is met exactly.
    wanted = share * (1 - 64 * EPS[ops.dtype(rows)]) * ops.sum(squares, 1)
    return ((before < wanted) | (indices(rows, rows.shape[1]) == 0))[:, None, :]


def columns_in_use(factor: Array) -> int:
    """How many leading columns are not zero throughout a batch; all, if that cannot be read."""
    if not values_may_shape(factor):
        return int(factor.shape[-1])
    return _count_used(factor)


def _count_used(factor: Array) -> int:
    used = (factor != 0).reshape(-1, factor.shape[-1]).any(0)
    return max(1, int(used.sum()))
