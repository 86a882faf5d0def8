"""Missing entries, estimated from a tensor's others and from how the training tensors vary.

The training tensors share one Tucker basis, in which the entries of the core are taken to be
independent and Gaussian. A missing entry is its mean under that model, given those observed.
"""

from dataclasses import dataclass

import numpy as np

from tenskern._arrays import Array, flattened, using_backend
from tenskern.algebra import multi_mode_product
from tenskern.learn._stored import record
from tenskern.learn._tensor._axes import principal_axes

_ROUNDS, _STEPS, _NOISE = 3, 16, 0.02


@record("tensor-completion")
@dataclass(frozen=True)
class Completion:
    """Each entry's mean and spread, each mode's axes, and the variances of the core."""

    mean: Array
    spread: Array
    axes: list[Array]
    variances: Array

    @classmethod
    def fitted(cls, x: Array) -> "Completion":
        """From (n, ...) tensors, which may have gaps themselves."""
        missing = np.isnan(x)
        filled = mean_filled(x, missing)
        mean, spread = filled.mean(0), filled.std(0)
        spread = np.maximum(spread, 0.1 * spread.mean() or 1)
        for remaining in reversed(range(_ROUNDS if missing.any() else 1)):
            z = (filled - mean) / spread
            axes = [principal_axes(z, axis)[1].astype(x.dtype) for axis in range(1, x.ndim)]
            model = cls(mean, spread, axes, np.mean(_transformed(z, axes) ** 2, axis=0))
            if remaining:
                filled = model.completed(x)
        return model

    def completed(self, x: Array) -> Array:
        """The tensors with an estimate for every NaN."""
        gappy = np.flatnonzero(flattened(np.isnan(x)).any(1))
        if not len(gappy):
            return x
        x, part = x.copy(), x[gappy]
        seen = ~np.isnan(part)
        known = np.where(seen, (part - self.mean) / self.spread, 0)
        estimate = self._times_covariance(self._solved(known, seen))
        x[gappy] = np.where(seen, part, self.mean + self.spread * estimate)
        return x

    def _times_covariance(self, z: Array) -> Array:
        core = _transformed(z, self.axes) * self.variances
        return _transformed(core, [axes.T for axes in self.axes])

    def _solved(self, residual: Array, seen: Array) -> Array:
        """Each tensor's observed entries over their covariance, by conjugate gradients."""

        def dot(a: Array, b: Array) -> Array:
            return np.sum(a * b, axis=tuple(range(1, a.ndim)), keepdims=True)

        solution, direction, size = np.zeros_like(residual), residual, dot(residual, residual)
        for _ in range(_STEPS):
            image = self._times_covariance(direction) * seen + _NOISE * direction
            step = size / (dot(direction, image) + 1e-20)
            solution, residual = solution + step * direction, residual - step * image
            size, previous = dot(residual, residual), size
            direction = residual + size / (previous + 1e-20) * direction
        return solution


def mean_filled(x: Array, missing: Array) -> Array:
    """The tensors with each entry's mean in its gaps; zero for an entry that is never observed."""
    if not missing.any():
        return x
    means = np.where(missing, 0, x).sum(0) / (~missing).sum(0).clip(1)
    return np.where(missing, means.astype(x.dtype), x)


def _transformed(x: Array, matrices: list[Array]) -> Array:
    with using_backend("numpy"):
        return multi_mode_product(x, matrices, order=len(matrices))
