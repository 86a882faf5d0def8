"""The view of ranked entries: where each entry stands among its values in the training set.

The other views hardly see an entry whose usual variation is dwarfed by its own long tail, as with
concentrations, or by other entries along an ordered mode, as in a decay.
"""

import numpy as np
import tensorly as tl
from scipy.special import ndtr

from tenskern._arrays import Array, flattened
from tenskern.learn._tensor._statistics import Statistics, floored_spread

_LEVELS = ndtr(np.linspace(-2.5, 2.5, 11))  # evenly spaced for a normal distribution
_ENTRIES_SAMPLED = 256
_DWARFED = 0.4  # an interquartile range over its entry's unit; 1.35 for a normal distribution
_LEAST_DWARFED = 0.1  # of the entries


def needs_ranks(x: Array) -> bool:
    """Whether enough entries of (n, ...) tensors are dwarfed."""
    x = flattened(x)
    x = x[:, np.random.default_rng(0).permutation(x.shape[1])[:_ENTRIES_SAMPLED]]
    middle = _gaps(_quantiles(x, np.array([0.25, 0.75])))[0]
    dwarfed = (middle > 0) & (middle < _DWARFED * floored_spread(x - x.mean(0)))
    return bool(dwarfed.mean() >= _LEAST_DWARFED)


def ranked(statistics: Statistics, name: str, x: Array) -> Array:
    """Each entry's normal score, interpolated between its quantiles."""
    ramps = statistics.of(f"{name}/ramps", x, _ramps)
    steps = (tl.clip((x - start) * slope, 0.0, 1.0) for start, slope in ramps)
    return statistics.standardised(name, sum(steps))


def _quantiles(x: Array, levels: Array) -> Array:
    return np.sort(x, axis=0)[(levels * (len(x) - 1)).round().astype(int)]


def _gaps(knots: Array) -> Array:
    """The steps between quantiles; zero where they differ only by rounding."""
    gaps = np.diff(knots, axis=0)
    return np.where(gaps > 16 * np.finfo(knots.dtype).eps * np.abs(knots[1:]) + 1e-30, gaps, 0)


def _ramps(x: Array) -> Array:
    """(steps, 2, ...): the start and the slope of a rise of 1 from each quantile to the next."""
    knots = _quantiles(x, _LEVELS)
    gaps = _gaps(knots)
    return np.stack([knots[:-1], 1 / np.where(gaps > 0, gaps, np.inf)], axis=1)
