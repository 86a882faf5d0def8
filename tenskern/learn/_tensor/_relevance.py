"""A weight for each index along each mode, for targets that depend on a few entries only."""

import math
from functools import reduce

import numpy as np

from tenskern._arrays import Array, Shape
from tenskern.learn._tensor._evidence import Evidence, distances_within, minimised

_PRIOR, _STEPS, _KNOTS = 0.2, 20, 16
_MOST_ROWS, _MOST_WORK = 600, 4e8
# In nats: what each weight must earn, beyond its prior, to be believed. A held-out error is easier
# to lower by chance than a likelihood is to raise.
_COST, _COST_WITH_GROUPS = 0.5, 1.5


def ramps(length: int, count: int) -> Array:
    """(length, count): overlapping triangles along an ordered mode, which add up to 1."""
    count = min(length, count)
    return (1 - np.abs(np.linspace(0, count - 1, length)[:, None] - np.arange(count))).clip(0)


def weight_counts(shape: Shape, ordered: tuple[int, ...]) -> list[int]:
    """How many weights each mode has. Along an ordered mode, neighbours share theirs."""
    return [min(side, _KNOTS) if mode in ordered else side for mode, side in enumerate(shape)]


def entry_gains(
    evidence: Evidence, entries: Array, shape: Shape, ordered: tuple[int, ...]
) -> tuple[Array, float] | None:
    """Gains for (n, size) entries and their price in nats, or None if equal gains do as well."""
    counts = weight_counts(shape, ordered)
    most = min(_MOST_ROWS, math.isqrt(int(_MOST_WORK / entries.shape[1])))
    rows = np.sort(np.random.default_rng(0).permutation(len(entries))[:most])
    size = np.sqrt(2 * np.mean(entries[rows] ** 2) * entries.shape[1])
    evidence = evidence.subset(rows)
    if not 1 < sum(counts) <= evidence.independent or not size:
        return None
    entries, worth = entries[rows] / size, evidence.independent
    bases = [ramps(side, count) for side, count in zip(shape, counts, strict=True)]

    def gains_of(logs: Array) -> Array:
        parts = np.split(logs[2:], np.cumsum(counts)[:-1])
        total = reduce(np.add.outer, map(np.matmul, bases, parts)) + logs[0]
        return np.exp(total.clip(max=12) / 2).astype(entries.dtype)

    def fit(distances: Array, log_noise: float) -> tuple[float, Array, float]:
        """The loss, and its slopes in minus the distances and in the noise's logarithm."""
        kernel, noise = np.exp(-distances.clip(0, 60)), 0.1 * np.exp(log_noise)
        value, slope, in_noise = evidence.loss(kernel + 1, noise + 1e-4)
        return value, slope.astype(kernel.dtype) * kernel, noise * in_noise

    def loss(logs: Array) -> tuple[float, Array]:
        z = entries * gains_of(logs).ravel()
        value, slope, in_noise = fit(distances_within(z @ z.T), logs[1])
        each = 2 * np.sum(z * (slope @ z - slope.sum(1)[:, None] * z), axis=0).reshape(shape)
        along = [np.moveaxis(each, m, 0).reshape(side, -1).sum(1) for m, side in enumerate(shape)]
        slopes = np.concatenate([[each.sum(), in_noise], *map(np.matmul, along, bases)])
        pull = np.r_[0.02 * logs[:2], _PRIOR * logs[2:]]
        return value + pull @ logs, slopes + 2 * pull

    def equal_loss(logs: Array) -> tuple[float, Array]:
        distances = plain * math.exp(logs[0])
        value, slope, in_noise = fit(distances, logs[1])
        slopes = np.array([-np.sum(slope * distances, dtype=float), in_noise])
        return value + 0.02 * logs @ logs, slopes + 0.04 * logs

    plain = distances_within(entries @ entries.T)
    start, equal = minimised(equal_loss, np.zeros(2), worth, 4)
    logs = np.r_[start, np.zeros(sum(counts))]
    price = (_COST if evidence.groups is None else _COST_WITH_GROUPS) * sum(counts) + 3
    # A few steps show whether the rest are worth taking.
    for steps, needed in ((5, price / 2), (_STEPS, price)):
        logs, value = minimised(loss, logs, worth, steps)
        if equal - value < needed:
            return None
    return gains_of(logs), price + _PRIOR * float(logs[2:] @ logs[2:])
