"""The constants that views learn from the training tensors."""

from collections.abc import Callable

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, flattened, ops
from tenskern.algebra import mode_product
from tenskern.backend import to_numpy
from tenskern.learn._tensor._axes import whitener


class Statistics:
    """Named NumPy arrays. The first batch that asks for one defines it, and later ones reuse it.

    So a view is one function, which serves both `fit` and `predict`.
    """

    def __init__(self, values: dict[str, Array]) -> None:
        self.values = values

    def of(self, name: str, x: Array, measure: Callable[[Array], Array]) -> Array:
        """The statistic `name`, on the device of `x`. If it is new, it is `measure` of `x`."""
        return ops.constant(self.on_host(name, x, measure), x)

    def on_host(self, name: str, x: Array, measure: Callable[[Array], Array]) -> Array:
        """The same statistic, as a NumPy array."""
        if name not in self.values:
            host = to_numpy(x)
            self.values[name] = np.array(measure(host), dtype=host.dtype, order="C")
        return self.values[name]

    def standardised(self, name: str, x: Array) -> Array:
        """Each entry less its mean and over its spread, with long tails drawn in."""
        x = x - self.of(f"{name}/mean", x, lambda x: x.mean(0))
        x = x * self.of(f"{name}/gain", x, lambda x: 0.5 / floored_spread(x))
        return 2 * tl.arcsinh(x)

    def unit(self, name: str, x: Array) -> Array:
        """`x` over the root mean square of all its entries."""
        return x / self.of(f"{name}/size", x, lambda x: [np.sqrt(np.mean(x**2)).clip(1e-6)])

    def whitened(
        self, name: str, x: Array, mode: int, *, power: float, ridge: float, most: int | None = None
    ) -> Array:
        """One mode in its `most` leading axes, each divided by a `power` of its second moment."""
        matrix = self.of(f"{name}/axes", x, lambda x: whitener(x, mode + 1, power, ridge, most))
        return mode_product(x, matrix, mode, order=x.ndim - 1)

    def centred_rows(self, name: str, x: Array) -> Array:
        """A row for each tensor. Centring keeps the rounding of their products small."""
        x = flattened(x)
        return x - self.of(f"{name}/centre", x, lambda x: x.mean(0))


def floored_spread(centred: Array) -> Array:
    """Each entry's unit. One that hardly varies beside the others is taken for background."""
    spread = np.sqrt(np.mean(centred**2, axis=0))
    return np.maximum(spread, max(0.1 * spread.mean(), 1e-4))
