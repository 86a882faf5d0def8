"""The kernels of single modes, of which the tensor kernels are sums and products."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from tenskern._arrays import Array, Shape
from tenskern._engine import Parameter, TileFunction, check_parameter, entry_point, is_fixed
from tenskern.kernels._family import GrassmannKernel, check_bandwidth
from tenskern.kernels._mode_bases import ModeOptions, SubspaceModes, per_mode, subspace_modes
from tenskern.kernels._mode_powers import PowerModes, power_modes

Modes: TypeAlias = SubspaceModes | PowerModes
Bandwidths: TypeAlias = Parameter | str | Sequence[Parameter | str]


def compared_modes(
    X: Array, Y: Array | None, family: GrassmannKernel, options: ModeOptions
) -> Modes:
    """The subspaces of the tensors' modes or, with `gamma`, the powers of their Gram matrices."""
    if options.gamma is None:
        return subspace_modes(X, Y, options)
    if family.embedding != "projection":
        raise ValueError(
            f"the embedding {family.embedding!r} needs subspaces; pass a rank in place of gamma"
        )
    return power_modes(X, Y, options)


def mode_bandwidths(
    modes: Modes, family: GrassmannKernel, bandwidth: Bandwidths
) -> list[Parameter]:
    """One "median" is that of all the modes together, and one in a list its mode's own."""
    given = per_mode("bandwidth", bandwidth, modes.modes, modes.order)
    widths = [check_bandwidth(x) for x in given]
    if not family.radial:
        return [1.0] * len(widths)
    if isinstance(bandwidth, str):
        return [modes.median(family, range(len(widths)))] * len(widths)
    return [modes.median(family, [i]) if s is None else s for i, s in enumerate(widths)]


class ModeKernels:
    """The kernel ``k_m`` of each of some `modes`, with its weight ``w_m``."""

    def __init__(
        self,
        modes: Modes,
        family: GrassmannKernel,
        bandwidth: Bandwidths,
        weights: Parameter | Sequence[Parameter] | None,
        *,
        multiplied: bool = True,
    ) -> None:
        if isinstance(modes, SubspaceModes):
            ranks = [pair.ranks[0] for pair in modes.pairs]
            family.check_range(modes.call, ranks if multiplied else [max(ranks)])
        weights = 1.0 if weights is None else weights
        given = per_mode("mode_weights", weights, modes.modes, modes.order)
        self.modes, self.family = modes, family
        self.weights = [check_parameter("mode_weights", weight, least=0) for weight in given]
        self.sources = [
            modes.source(i, replace(family, bandwidth=width))
            for i, width in enumerate(mode_bandwidths(modes, family, bandwidth))
        ]

    def matrix(
        self, combine: Callable[[list[Array], list[Array]], Array], *, progress: bool = False
    ) -> Array:
        """The Gram matrix of ``combine(terms, factors)``: lists of ``w_m k_m`` and ``k_m^w_m``."""
        call = self.modes.call

        def tile(rows: slice, columns: slice) -> Array:
            terms, factors = [], []
            for (source, kernel, rank), weight in zip(self.sources, self.weights, strict=True):
                x = source(rows, columns)
                values = kernel.of(call, x, rank)
                unweighted = is_fixed(weight) and weight == 1
                terms.append(values if unweighted else weight * values)
                factors.append(values if unweighted else kernel.of(call, x, rank, weight))
            return combine(terms, factors)

        tiles = TileFunction.drawing_on(tile, *(source for source, _, _ in self.sources))
        tiles.pair_cost += 2 * len(self.sources)
        return self.modes.matrix(tiles, self.family, progress)


@entry_point()
def fused_power_kernel(
    X: Array,
    Y: Array | None,
    shapes: Sequence[Shape],
    *,
    gamma: Parameter,
    bandwidth: Parameter | None,
    mu: Parameter,
) -> Array:
    """The sum-product kernel with `gamma`, over the modes of several tensors an item.

    Each row of X and Y holds flattened tensors of these `shapes`, end to end. Without a
    `bandwidth` it takes the `PowerModes.spread` of Y, or of X without one.
    """
    pairs, start = [], 0
    for shape in shapes:
        part = slice(start, start := start + math.prod(shape))
        left, right = (None if x is None else x[:, part].reshape(-1, *shape) for x in (X, Y))
        found = power_modes(left, right, ModeOptions(None, gamma))
        pairs += found.pairs
    modes = PowerModes(found.call, list(range(len(pairs))), len(pairs), pairs)
    family = GrassmannKernel("projection", "rbf", 1.0, 1.0, 1.0)
    k = ModeKernels(modes, family, modes.spread() if bandwidth is None else bandwidth, None)
    return k.matrix(lambda terms, factors: mu * sum(terms) + math.prod(factors, start=1 - mu))
