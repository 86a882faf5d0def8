"""The family of Grassmann kernels: six kinds on four embeddings, a tile at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import LARGEST, Call, safe_divisor
from tenskern._utils import check_choice, check_int, check_number, check_positive
from tenskern.grassmann._internal import (
    Chords,
    Determinants,
    Overlap,
    Sides,
    Tiles,
    cusp,
    root,
    unit_columns,
    volumes,
)

EMBEDDINGS = ("projection", "binet-cauchy", "plucker", "geometric-mean")
KINDS = ("linear", "polynomial", "rbf", "laplace", "binomial", "log")
# Below these bandwidths the rounding of cosines would show, so near pairs are measured again.
_NARROW = {"float64": 0.01, "float32": 0.05}


@dataclass(frozen=True)
class Member:
    """One kernel of the family, with checked options.

    A `bandwidth` of None awaits the data; where a device may not wait, it then stays an array.
    """

    embedding: str
    kind: str
    bandwidth: float | Array | None
    degree: float
    offset: float

    @classmethod
    def checked(
        cls, embedding: Any, kind: Any, bandwidth: Any, degree: Any, offset: Any
    ) -> "Member":
        check_choice("embedding", embedding, EMBEDDINGS)
        if check_choice("kind", kind, KINDS) == "polynomial":
            degree = 2 if degree is None else check_int("degree (of a polynomial kernel)", degree)
        else:
            degree = 1.0 if degree is None else check_positive("degree", degree)
        if isinstance(bandwidth, str) and bandwidth != "median":
            raise ValueError(f"bandwidth must be a positive number or 'median', got {bandwidth!r}")
        width = None if isinstance(bandwidth, str) else check_positive("bandwidth", bandwidth)
        member = cls(embedding, kind, 1.0, degree, check_number("offset", offset, least=0))
        return replace(member, bandwidth=width) if member.radial else member

    @property
    def radial(self) -> bool:
        """Whether the kernel is a function of the squared distance ``m - s``, with a bandwidth."""
        return self.kind not in ("linear", "polynomial")

    @property
    def definiteness(self) -> str:
        if self.embedding in ("plucker", "geometric-mean"):
            return "indefinite"
        return "conditional" if self.kind == "log" else "definite"

    def check_range(self, call: Call, ranks: Sequence[int]) -> None:
        """Refuse a polynomial whose product over factors of these ranks would overflow."""
        if self.kind != "polynomial":
            return
        peaks = [self.offset + (rank if self.embedding == "projection" else 1) for rank in ranks]
        digits = self.degree * sum(map(math.log10, peaks))
        if digits > math.log10(LARGEST[call.dtype]):
            raise ValueError(
                f"degree {self.degree} with offset {self.offset:g} gives values up to "
                f"1e{digits:.0f}, beyond {call.dtype}; lower them, or pass kind='rbf'"
            )

    def of(self, call: Call, x: Array, rank: int) -> Array:
        """The kernel's values, from the squared distances if it is radial, and else from s."""
        if not self.radial:
            return x if self.kind == "linear" else (self.offset + x) ** self.degree
        assert self.bandwidth is not None
        gain = 1 / self.bandwidth / self.bandwidth
        if isinstance(gain, float):  # a median lies above rounding, and cannot overflow
            gain = min(gain, LARGEST[call.work] ** 0.4)
        if self.kind == "rbf":
            return tl.exp(-gain * x)
        if self.kind == "laplace":
            return tl.exp(-(gain**0.5) * root(x, cusp(call, rank)))
        logarithm = ops.log1p(gain * x)
        return 0.0 - logarithm if self.kind == "log" else tl.exp(-self.degree * logarithm)

    def source(self, sides: Sides, *, weighted: bool = False) -> Tiles:
        """Tiles of what `of` takes. `weighted` bases have columns of any lengths, even 0."""
        least = _NARROW[sides.call.work]
        narrow = sides.call.may_wait and (self.bandwidth is None or self.bandwidth < least)
        exact = self.kind == "laplace" or (self.radial and narrow)
        if self.embedding != "projection":
            return _Powers(sides, self, exact, weighted)
        return Chords(sides, exact=exact, weighted=weighted) if self.radial else Overlap(sides)


class _Powers:
    """Tiles of ``s = |det A'B|^(2 power)``, or of ``(s(A, A) + s(B, B)) / 2 - s(A, B)``."""

    def __init__(self, sides: Sides, member: Member, exact: bool, weighted: bool) -> None:
        p, q = sides.ranks
        self.power = {"binet-cauchy": 1.0, "plucker": 0.5}.get(member.embedding, 1 / min(p, q))
        self.radial, self.lengths = member.radial, []
        if weighted:
            with ops.scope(sides.call.device):
                units, lengths = zip(*map(unit_columns, sides.given), strict=True)
                self.lengths = [self._length(sides.call, x[:, 0]) for x in lengths]
            sides = replace(sides, **dict(zip(("left", "right"), units, strict=False)))
        plain = p == q and not self.radial
        self.volumes = Determinants(sides) if plain else volumes(sides, exact=exact)
        self.pair_cost, self.item_cost = self.volumes.pair_cost, self.volumes.item_cost

    def _length(self, call: Call, columns: Array) -> Array:
        """The embedded bases' lengths, from their columns'; their fourth powers stay finite."""
        logs = 2 * self.power * tl.sum(tl.log(safe_divisor(columns)), axis=1)
        full = ops.min(columns, 1)[:, 0] > 0
        return tl.exp(tl.clip(logs, None, math.log(LARGEST[call.work]) / 4)) * full

    def __call__(self, rows: slice, columns: slice) -> Array:
        exponent = -self.power * self.volumes(rows, columns)
        values = -ops.expm1(exponent) if self.radial else tl.exp(exponent)
        if not self.lengths:
            return values
        a, b = self.lengths[0][rows, None], self.lengths[-1][None, columns]
        return a * b * values + 0.5 * (a - b) ** 2 if self.radial else a * b * values
