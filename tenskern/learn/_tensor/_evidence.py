"""Choosing the kernel's numbers, by how well they explain the training targets.

Without groups the measure is a Gaussian process's marginal likelihood. With groups it is the
error on each group when it is left out, so nothing is gained by recognising a group.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import LinAlgError, get_lapack_funcs
from scipy.linalg.lapack import dpotrf, dpotri
from scipy.optimize import minimize

from tenskern._arrays import Array
from tenskern.learn._stored import record

STEPS = 12
LEAST_NOISE = 2e-5  # of the kernel's diagonal: well above the rounding of float32 distances
_BOUND, _FIRST_STEP = 9.0, 30.0
# The priors on the logarithms: towards their starting values, and towards those of other views.
_PRIOR, _PRIOR_ALIKE, _PRIOR_ALIKE_WITH_GROUPS = 0.02, 0.05, 0.5
_USUAL_SPREAD = 0.15  # of distances, over their median
_FEW = 25  # with about so few tensors, the starting values count for more


@record("tensor-weights")
@dataclass(frozen=True)
class Weights:
    """k = 1 + sum(summed * exp(-D / 2)) + product * exp(-sum(rates * D)), over the views."""

    summed: Array
    rates: Array
    product: float
    noise: float

    @classmethod
    def of(cls, logs: Array) -> "Weights":
        """At zero, the sum and the product weigh the same, and so do the views."""
        values, count = np.exp(logs), len(logs) // 2 - 1
        summed, rates = values[:count] / count, values[count:-2] / (2 * count)
        product, noise = float(values[-2]), 0.05 * float(values[-1])
        return cls(summed, rates, product, noise + LEAST_NOISE * float(summed.sum() + product))

    @property
    def diagonal(self) -> float:
        return float(1 + self.summed.sum() + self.product)


@dataclass(frozen=True)
class Evidence:
    """Centred (n, columns) targets, their weights, and their groups' numbers or None."""

    targets: Array
    weights: Array
    groups: Array | None

    def subset(self, rows: Array) -> "Evidence":
        groups = None if self.groups is None else self.groups[rows]
        return Evidence(self.targets[rows], self.weights[rows], groups)

    @cached_property
    def independent(self) -> float:
        """How many independent tensors these are worth. A group of equal targets is worth one."""
        count = len(self.targets)
        if self.groups is None:
            return count
        sums = np.zeros((self.groups.max() + 1, self.targets.shape[1]))
        np.add.at(sums, self.groups, self.targets)
        return count / max(1.0, float(np.sum(sums**2) / (np.sum(self.targets**2) + 1e-12)))

    def inverse(self, kernel: Array, noise: float) -> tuple[Array, float]:
        """The noisy kernel's inverse, from its lower triangle, and half its log-determinant."""
        kernel = np.array(kernel, dtype=float, order="F")
        kernel[np.diag_indices_from(kernel)] += noise / self.weights
        root, failed = dpotrf(kernel, lower=True, overwrite_a=True)
        if failed:
            raise LinAlgError("the kernel is not positive definite")
        half_log = float(np.log(np.diag(root)).sum())
        lower = dpotri(root, lower=True, overwrite_c=True)[0]
        inverse = lower + lower.T
        inverse[np.diag_indices_from(inverse)] /= 2
        return inverse, half_log

    def loss(self, kernel: Array, noise: float) -> tuple[float, Array, float]:
        """The loss in nats for a column of targets, and its slopes in the kernel and the noise."""
        (inverse, half_log), count = self.inverse(kernel, noise), self.independent
        dual = inverse @ self.targets
        if self.groups is None:
            fit = np.vdot(self.targets, dual) + 1e-12
            value, slope = count / 2 * np.log(fit) + half_log, dual @ (dual.T * (-count / fit))
            slope += inverse
        else:
            errors, pulls, spread = np.empty_like(dual), np.empty_like(dual), np.empty_like(inverse)
            for rows, block in self.left_out(inverse):
                errors[rows] = block @ dual[rows]
                pulls[rows] = block @ (self.weights[rows, None] * errors[rows])
                spread[rows] = errors[rows] @ pulls[rows].swapaxes(1, 2) @ inverse[rows]
            fit = np.vdot(self.weights[:, None] * errors, errors) + 1e-12
            slope = inverse @ spread - dual @ (inverse @ pulls).T
            value, slope = count / 2 * np.log(fit), (slope + slope.T) * (count / fit)
        slope /= 2
        return float(value), slope, float(np.diag(slope) @ (1 / self.weights))

    def held_out(self, inverse: Array) -> tuple[Array, Array]:
        """Each tensor's scores and variance, given the groups that it is not in."""
        dual, scores, variances = inverse @ self.targets, self.targets.copy(), self.weights.copy()
        for rows, covariances in self.left_out(inverse):
            scores[rows] -= covariances @ dual[rows]
            variances[rows] = np.einsum("gii->gi", covariances)
        return scores, variances

    def left_out(self, inverse: Array) -> list[tuple[Array, Array]]:
        """Groups of one size: their (groups, size) rows, and their covariances given the rest."""
        return [
            (rows, np.linalg.inv(inverse[rows[:, :, None], rows[:, None]]))
            for rows in self._rows_by_size
        ]

    @cached_property
    def _rows_by_size(self) -> list[Array]:
        if self.groups is None:
            return [np.arange(len(self.targets))[:, None]]
        order = np.argsort(self.groups, kind="stable")
        sizes = np.bincount(self.groups)[self.groups[order]]
        return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]


def distances_within(products: Array) -> Array:
    """The squared distances between vectors, from the matrix of their inner products."""
    squares = np.diag(products)
    return squares + squares[:, None] - 2 * products


def packed(matrix: Array) -> Array:
    """One triangle of a symmetric matrix, which halves the work of tuning."""
    return get_lapack_funcs("trttp", [matrix])(matrix.T, uplo="L")[0]


def tuned(
    evidence: Evidence, distances: Array, advance: Callable[[], None]
) -> tuple[Weights, Array, float]:
    """The best weights for (views, pairs) `packed` distances, each view's share, and the loss."""
    views, count, dtype = len(distances), len(evidence.targets), distances.dtype
    factors = distances * dtype.type(-0.5)
    np.exp(factors, out=factors)
    unpack = get_lapack_funcs("tpttr", [distances])
    copies = packed(2 - np.eye(count, dtype=dtype))
    prior = _PRIOR + (_FEW / evidence.independent) ** 2
    alike = _PRIOR_ALIKE if evidence.groups is None else _PRIOR_ALIKE_WITH_GROUPS

    # In a view of very many noisy features, distances are nearly equal and tell by their small
    # differences. Such a view starts with more weight, or the others would drown it.
    spreads = np.array([d[copies > 1].std() if count > 2 else 1 for d in distances])
    start = np.r_[np.log((_USUAL_SPREAD / spreads.clip(0.01)).clip(1)) * 1.5, np.zeros(views + 2)]

    def product_of(weights: Weights) -> Array:
        return weights.product * np.exp(-(weights.rates.astype(dtype) @ distances).clip(max=60))

    def loss(logs: Array) -> tuple[float, Array]:
        weights = Weights.of(logs)
        product = product_of(weights)
        kernel = unpack(count, weights.summed.astype(dtype) @ factors + product + 1, uplo="L")[0]
        value, slope, in_noise = evidence.loss(kernel, weights.noise)
        slope = packed(slope.astype(dtype)) * copies
        in_product, floor = slope * product, LEAST_NOISE * in_noise
        slopes = np.r_[
            weights.summed * (factors @ slope + floor),
            -weights.rates * (distances @ in_product),
            in_product.sum(dtype=float) + floor * weights.product,
            in_noise * 0.05 * np.exp(logs[-1]),
        ]
        logs = logs - start
        pairs = logs[:-2].reshape(2, views)
        pull = prior * logs + alike * np.r_[(pairs - pairs.mean(1)[:, None]).ravel(), 0, 0]
        return value + pull @ logs, slopes + 2 * pull

    logs, value = minimised(loss, start, evidence.independent, STEPS, advance)
    weights = Weights.of(logs)
    # A term's share is the variance that it gives the targets. The product's is split by rate.
    rates = weights.rates * distances.mean(1, dtype=float)
    shares = weights.summed * (1 - factors.mean(1, dtype=float)).clip(0)
    shares += max(weights.product - product_of(weights).mean(), 0) * rates / (rates.sum() or 1)
    return weights, shares / shares.sum() if shares.any() else np.full(views, 1 / views), value


def minimised(
    loss: Callable[[Array], tuple[float, Array]],
    start: Array,
    count: float,
    steps: int,
    advance: Callable[[], None] = lambda: None,
) -> tuple[Array, float]:
    """Some steps of L-BFGS on a loss over `count` tensors, and the value that they reach."""
    scale = _FIRST_STEP / max(count, _FIRST_STEP)

    def scaled(logs: Array) -> tuple[float, Array]:
        try:
            value, slopes = loss(logs)
        except LinAlgError:  # rounding, far out along a line search
            return 1e6, np.zeros_like(logs)
        return scale * value, scale * slopes

    result = minimize(
        scaled,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=[(-_BOUND, _BOUND)] * len(start),
        callback=lambda logs: advance(),
        options={"maxiter": steps, "maxfun": 2 * steps, "ftol": 1e-6},
    )
    return result.x, float(result.fun / scale)
