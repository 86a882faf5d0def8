"""The options that tEPN, sEPN and pooling share, and how they act on a spectrum."""

import math
from dataclasses import dataclass
from typing import Any

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import EPS, LARGEST, checking, extent, max_abs, safe_divisor, times_power
from tenskern._linalg import eigh
from tenskern._utils import check_choice, check_int, check_number, check_positive
from tenskern.algebra._internal import recompose
from tenskern.epn._functions import ASINHE, MAXEXP, POWER, SIGME, Curve

_CURVES = {
    "power": POWER,
    "maxexp": MAXEXP,
    "maxexp-kappa": MAXEXP,
    "sigme": SIGME,
    "asinhe": ASINHE,
}


@dataclass(frozen=True)
class Normalization:
    """Checked EPN options.

    Its methods take chunks that were divided by ``scale**degree`` to keep them near 1, and give
    results that `rescaled` brings back. A scale of None is 1.
    """

    function: str
    gamma: float
    entry_gamma: float
    order: int

    @classmethod
    def checked(
        cls, function: str, gamma: float, entry_gamma: float, order: int
    ) -> "Normalization":
        check_choice("function", function, _CURVES)
        if _CURVES[function] is MAXEXP:
            check_number("gamma, which is MaxExp's eta,", gamma, least=1)
        return cls(
            function,
            check_positive("gamma", gamma),
            check_positive("entry_gamma", entry_gamma),
            check_int("order", order),
        )

    @property
    def curve(self) -> Curve:
        return _CURVES[self.function]

    @property
    def divides_by_sum(self) -> bool:
        return self.function not in ("power", "maxexp-kappa")

    def of_core(
        self, core: Array, floor: Array, scale: Array, degree: int = 1, counts: Array = None
    ) -> Array:
        """The function of every entry of (n, size) cores, zero at or below the (n, 1) `floor`.

        `counts` says how many entries of the tensor each one stands for.
        """
        if self.divides_by_sum:
            sizes = tl.abs(core) * (tl.abs(ops.detach(core)) > floor)
            total = safe_divisor(ops.sum(sizes if counts is None else sizes * counts, 1))
            core, floor = core / total, floor / ops.detach(total)
        elif self.function == "maxexp-kappa":
            gain = self._kappa_gain(scale, degree)
            core, floor = core * gain, floor * gain
        return self.curve(core, self.gamma, floor)

    def of_matrices(
        self,
        matrices: Array,
        relative: float,
        scale: Array,
        degree: int = 1,
        *,
        floor: Any = 0.0,
        copies: int = 1,
    ) -> Array:
        """The function of the eigenvalues of (n, d, d) symmetric matrices; `scale` is (n, 1).

        Eigenvalues count as zero up to `relative` times the largest, or up to `floor`. Each
        magnitude appears `copies` times in the spectrum.
        """
        values, vectors = eigh(matrices)
        sizes = tl.abs(values)
        values = values * ((sizes > relative * ops.max(sizes, 1)) & (sizes > floor))
        if self.function != "power":
            if self.divides_by_sum:
                total = ops.sum(tl.abs(values), 1)
                if ops.tracks(matrices):
                    signs = (vectors * tl.sign(values)[:, None, :]) @ vectors.swapaxes(1, 2)
                    total = ops.sum(matrices * signs, (1, 2))[:, :, 0]
                gain = copies / safe_divisor(total)
            else:
                gain = self._kappa_gain(scale, degree) + 0 * values[:, :1]
            matrices, values = matrices * gain[:, :, None], values * ops.detach(gain)
        mapped = self.curve.values(values, self.gamma)
        return recompose(matrices, vectors, values, mapped, self.curve.slopes(values, self.gamma))

    def rescaled(self, result: Array, scale: Array, degree: int = 1) -> Array:
        """(n, size) results at the input's scale, after the closing entrywise power."""
        if self.entry_gamma != 1:
            noise = 64 * EPS[ops.dtype(result)] * max_abs(result, 1)
            result = POWER(result, self.entry_gamma, noise)
        if self.function != "power" or scale is None:
            return result
        return times_power(result, scale, degree * self.gamma * self.entry_gamma)

    def check_overflow(
        self, result: Array, name: str, largest: float, size: int, degree: int = 1
    ) -> None:
        """Refuse results that overflowed, from tensors of `size` entries up to largest^degree.

        They are read only if a bound allows it: each rotation, and packing, enlarges an entry by
        at most sqrt(size).
        """
        dtype, growth = ops.dtype(result), 0.5 * math.log(size)
        if self.function == "power":
            log_core = self.gamma * (growth + degree * math.log(max(largest, 1)))
        else:
            log_core = math.log(max(math.asinh(self.gamma), 1))
        safe = self.entry_gamma * (log_core + growth) + growth < math.log(LARGEST[dtype])
        if checking() and not safe and not all(map(math.isfinite, extent(result))):
            raise ValueError(
                f"the result overflows {dtype}, with entries of {name} up to {largest:.3g} and "
                f"gamma={self.gamma:g}; rescale {name}, lower gamma, or use a wider dtype"
            )

    def _kappa_gain(self, scale: Array, degree: int) -> Array:
        """What turns a scaled core into core / kappa, with kappa = r^(-r/2)."""
        gain = self.order ** (self.order / 2)
        if scale is None:
            return gain
        ceiling = LARGEST[ops.dtype(scale)] ** (0.5 / degree)  # far beyond MaxExp's clip at 1
        return gain * tl.clip(scale, None, ceiling) ** degree
