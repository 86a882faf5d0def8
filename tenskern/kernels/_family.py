"""The family of Grassmann kernels: six kinds on four embeddings, a tile at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, Bandwidth, ops
from tenskern._engine import (
    LARGEST,
    Call,
    Parameter,
    TileFunction,
    Tiles,
    check_parameter,
    float_if_readable,
    is_fixed,
)
from tenskern._linalg import floored_power, root, safe_divisor
from tenskern._utils import check_choice, check_int
from tenskern.grassmann._internal import (
    BasisPair,
    Determinants,
    cusp,
    log_volumes,
    overlaps,
    squared_chords,
    unit_columns,
)

EMBEDDINGS = ("projection", "binet-cauchy", "plucker", "geometric-mean")
KINDS = ("linear", "polynomial", "rbf", "laplace", "binomial", "log")
# Below these bandwidths the rounding of cosines would show, so near pairs are measured again.
_NARROW = {"float64": 0.01, "float32": 0.05}
_LEAST = {dtype: LARGEST[dtype] ** -0.2 for dtype in _NARROW}  # narrower ones would overflow


def check_bandwidth(bandwidth: Bandwidth) -> Parameter | None:
    """A positive parameter, or None for "median"."""
    if not isinstance(bandwidth, str):
        return check_parameter("bandwidth", bandwidth, positive=True)
    if bandwidth != "median":
        raise ValueError(f"bandwidth must be a positive number or 'median', got {bandwidth!r}")
    return None


@dataclass(frozen=True)
class GrassmannKernel:
    """One kernel of the family, with checked options. A `bandwidth` of None awaits the data."""

    embedding: str
    kind: str
    bandwidth: Parameter
    degree: Parameter
    offset: Parameter

    @classmethod
    def checked(
        cls, embedding: Any, kind: Any, bandwidth: Bandwidth, degree: Parameter, offset: Parameter
    ) -> "GrassmannKernel":
        check_choice("embedding", embedding, EMBEDDINGS)
        if check_choice("kind", kind, KINDS) == "polynomial":
            degree = 2 if degree is None else check_int("degree (of a polynomial kernel)", degree)
        else:
            degree = 1.0 if degree is None else check_parameter("degree", degree, positive=True)
        width = check_bandwidth(bandwidth)
        kernel = cls(embedding, kind, 1.0, degree, check_parameter("offset", offset, least=0))
        return replace(kernel, bandwidth=width) if kernel.radial else kernel

    @classmethod
    def named_by(cls, options: dict[str, Any]) -> "GrassmannKernel":
        """The kernel of these options, with its bandwidth left open."""
        names = "embedding", "kind", "degree", "offset"
        return cls.checked(bandwidth="median", **{name: options[name] for name in names})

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
        if self.kind != "polynomial" or not is_fixed(offset := float_if_readable(self.offset)):
            return
        peaks = [offset + (rank if self.embedding == "projection" else 1) for rank in ranks]
        digits = self.degree * sum(map(math.log10, peaks))
        if digits > math.log10(LARGEST[call.dtype]):
            raise ValueError(
                f"degree {self.degree} with offset {offset:g} gives values up to "
                f"1e{digits:.0f}, beyond {call.dtype}; lower them, or pass kind='rbf'"
            )

    def of(self, call: Call, x: Array, rank: int, power: Parameter = 1) -> Array:
        """The values to a `power`, from the squared distances if radial, and else from s."""
        if not self.radial:
            return _raised(x if self.kind == "linear" else (self.offset + x) ** self.degree, power)
        width = (max if is_fixed(self.bandwidth) else tl.clip)(self.bandwidth, _LEAST[call.work])
        if self.kind == "rbf":
            return tl.exp(-power / width / width * x)
        if self.kind == "laplace":
            return tl.exp(-power / width * root(x, cusp(call, rank)))
        logarithm = ops.log1p(1 / width / width * x)
        if self.kind == "log":
            return _raised(0.0 - logarithm, power)
        return tl.exp(-power * self.degree * logarithm)

    def source(self, pair: BasisPair, *, weighted: bool = False) -> Tiles:
        """Tiles of what `of` takes. `weighted` bases have columns of any lengths, even 0."""
        width = self.bandwidth
        if not is_fixed(width) and 0 not in width.shape:  # each of a batch has its own median
            width = float_if_readable(width.min())
        narrow = width < _NARROW[pair.call.work] if is_fixed(width) else None
        exact = self.kind == "laplace" or narrow
        if self.embedding != "projection":
            return _powers(pair, self, exact, weighted)
        return squared_chords(pair, exact, weighted) if self.radial else overlaps(pair)


def _raised(values: Array, power: Parameter) -> Array:
    if is_fixed(power) and power == round(power):
        return values if power == 1 else values**power
    return tl.where((values == 0) & (power == 0), 1.0, floored_power(values, power, 0.0))


def _powers(pair: BasisPair, kernel: GrassmannKernel, exact: bool | None, weighted: bool) -> Tiles:
    """Tiles of ``s = |det A'B|^(2 power)``, or of ``(s(A, A) + s(B, B)) / 2 - s(A, B)``."""
    (p, q), lengths = pair.ranks, []
    power = {"binet-cauchy": 1.0, "plucker": 0.5}.get(kernel.embedding, 1 / min(p, q))
    if weighted:
        units = [unit_columns(bases) for bases in pair.checked().given]
        lengths = [_embedded_length(columns[..., 0, :], power) for _, columns in units]
        pair = pair.with_bases([bases for bases, _ in units])
    volumes = Determinants(pair) if p == q and not kernel.radial else log_volumes(pair, exact)

    def tile(rows: slice, columns: slice) -> Array:
        exponent = -power * volumes(rows, columns)
        values = -ops.expm1(exponent) if kernel.radial else tl.exp(exponent)
        if not lengths:
            return values
        a, b = lengths[0][..., rows, None], lengths[-1][..., None, columns]
        return a * b * values + 0.5 * (a - b) ** 2 if kernel.radial else a * b * values

    return TileFunction.drawing_on(tile, volumes)


def _embedded_length(columns: Array, power: float) -> Array:
    """The embedded bases' lengths, from their columns'; their fourth powers stay finite."""
    logs = 2 * power * tl.sum(tl.log(safe_divisor(columns)), axis=-1)
    full = ops.min(columns, -1)[..., 0] > 0
    return tl.exp(tl.clip(logs, None, math.log(LARGEST[ops.dtype(logs)]) / 4)) * full
