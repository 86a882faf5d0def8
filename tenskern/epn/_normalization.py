"""The options that tEPN, sEPN and pooling share, and how they act on a spectrum."""

from dataclasses import dataclass

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import EPS, LARGEST, Parameter, check_parameter, is_fixed
from tenskern._linalg import (
    constant_where,
    eigenvalues,
    eigh,
    floored_power,
    map_spectrum,
    max_abs,
    safe_divisor,
    signs,
    simplices,
    times_power,
)
from tenskern._utils import check_choice
from tenskern.epn._functions import ASINHE, MAXEXP, POWER, SIGME

_CURVES = {
    "power": POWER,
    "maxexp": MAXEXP,
    "maxexp-kappa": MAXEXP,
    "sigme": SIGME,
    "asinhe": ASINHE,
}
# Under this fraction of the largest, core entries and singular values have no derivative.
_GRADIENT_FLOOR = 1e-9
# Nor have the entries under this fraction, in a core that has a hundredth of them under the other.
_GRADED_FLOOR = 1e-6


@dataclass(frozen=True)
class Normalization:
    """Checked EPN options.

    Its methods take chunks that were divided by ``scale**degree`` to keep them near 1, and give
    results that `rescaled` brings back. A scale of None is 1.
    """

    function: str
    gamma: Parameter
    entry_gamma: Parameter
    order: int

    @classmethod
    def checked(
        cls, function: str, gamma: Parameter, entry_gamma: Parameter, order: int
    ) -> "Normalization":
        if _CURVES[check_choice("function", function, _CURVES)] is MAXEXP:
            check_parameter("gamma, which is MaxExp's eta,", gamma, least=1)
        return cls(
            function,
            check_parameter("gamma", gamma, positive=True),
            check_parameter("entry_gamma", entry_gamma, positive=True),
            simplices.checked_order(order),
        )

    @property
    def is_identity(self) -> bool:
        """Whether the spectrum stays as it is."""
        return self.function == "power" and is_fixed(self.gamma) and self.gamma == 1

    @property
    def is_root(self) -> bool:
        """Whether the spectrum is raised to a fixed power under 1, with no closing power."""
        fixed = self.function == "power" and is_fixed(self.gamma, self.entry_gamma)
        return fixed and self.gamma < 1 and self.entry_gamma == 1

    @property
    def gradient_floor(self) -> float:
        """The fraction of the largest under which a core entry or a singular value is a constant.

        The slope of a root grows without bound towards zero, so such entries would rule the
        gradient, with terms that are mostly rounding.
        """
        steep = self.function == "power" and not (is_fixed(self.gamma) and self.gamma >= 1)
        return _GRADIENT_FLOOR if steep else 0.0

    def constant_entries(self, core: Array, floor: Array) -> Array:
        """Which entries of (n, size) cores, which are rounding up to `floor`, have no derivative.

        In a steeply graded core, the few entries that happen to lie near zero would also rule.
        """
        sizes, top = tl.abs(core), max_abs(core, 1)
        tiny = sizes < self.gradient_floor * top
        count = ops.sum(ops.astype(tiny & (sizes > floor), ops.dtype(core)), 1)
        return tiny | ((count > core.shape[1] / 100) & (sizes < _GRADED_FLOOR * top))

    def of_core(
        self, core: Array, floor: Array, scale: Array, degree: int = 1, counts: Array = 1
    ) -> Array:
        """The function of every entry of (n, size) cores, zero at or below the (n, 1) `floor`.

        `counts` says how many entries of the tensor each one stands for.
        """
        core = constant_where(core, lambda values: self.constant_entries(values, floor))
        if self.function != "power":
            gain = self._gain(core, floor, scale, degree, counts)
            core, floor = core * gain, floor * ops.detach(gain)
        return _CURVES[self.function].value(core, self.gamma, floor)

    def of_matrices(
        self,
        matrices: Array,
        relative: float,
        scale: Array,
        degree: int = 1,
        *,
        floor: Array = 0.0,
        copies: int = 1,
    ) -> Array:
        """The function of the eigenvalues of (n, d, d) symmetric matrices; `scale` is (n, 1).

        Eigenvalues count as zero up to `relative` times the largest, or up to `floor`. Each
        magnitude appears `copies` times in the spectrum.
        """
        curve, (values, vectors) = _CURVES[self.function], eigh(matrices)
        sizes = tl.abs(values)
        values = values * ((sizes > relative * ops.max(sizes, 1)) & (sizes > floor))
        spectrum = eigenvalues(matrices, values, vectors)
        gain = 1 if curve is POWER else self._gain(spectrum, 0.0, scale, degree, 1 / copies)
        slopes = curve.slope(values * gain, self.gamma) * gain

        def function(x: Array) -> Array:
            return curve.value(x * gain, self.gamma, 0.0)

        return map_spectrum(matrices, values, vectors, spectrum, function, slopes)

    def rescaled(self, result: Array, scale: Array, degree: int = 1) -> Array:
        """(n, size) results at the input's scale, after the closing entrywise power."""
        if not (is_fixed(self.entry_gamma) and self.entry_gamma == 1):
            noise = 64 * EPS[ops.dtype(result)] * max_abs(result, 1)
            result = floored_power(result, self.entry_gamma, noise)
        if self.function != "power" or scale is None:
            return result
        return times_power(result, scale, degree * self.gamma * self.entry_gamma)

    def _gain(
        self, spectrum: Array, floor: Array, scale: Array, degree: int, counts: Array
    ) -> Array:
        """What divides by the sum of magnitudes, or by ``kappa = r^(-r/2)`` at true scale."""
        if self.function != "maxexp-kappa":
            sizes = signs(spectrum) * spectrum
            return 1 / safe_divisor(ops.sum(sizes * (sizes > floor) * counts, 1))
        scale = 1 + 0 * ops.detach(spectrum[:, :1]) if scale is None else scale
        ceiling = LARGEST[ops.dtype(scale)] ** (0.5 / degree)  # far beyond MaxExp's clip at 1
        return self.order ** (self.order / 2) * tl.clip(scale, None, ceiling) ** degree
