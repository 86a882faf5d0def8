"""From a user's tensors, in any units and with gaps, to whole tensors of size near 1."""

import math
from dataclasses import dataclass

import numpy as np

from tenskern._arrays import Array, Shape
from tenskern.learn._stored import record
from tenskern.learn._tensor._axes import ordered_modes
from tenskern.learn._tensor._input import Batch
from tenskern.learn._tensor._missing import Completion, mean_filled

_MOST_IN_FLOAT64 = 64  # entries of a tensor; larger ones are described in float32
_MOST_ENTRIES = 2**16  # a larger tensor is averaged along its ordered modes
_UNIT_RATIO = 2.5  # how far a channel's spread may lie from the median channel's
_MOST_OFFSET = 4  # how many of its spreads a channel's mean may lie from zero
_MOST_BACKGROUND = 16  # how many of those spreads an entry's mean may lie from its channel's
_OUTLIER = 20  # ranges beyond the middle nine tenths of an entry, at which it is clipped


@record("tensor-preparation")
@dataclass(frozen=True)
class Preparation:
    """Clips wild values, brings channels to like units, and fills gaps.

    A channel is one index of every unordered mode. Along an ordered mode the unit is the same.
    An entry that was never observed has NaN for its bounds, so it is missing in new tensors too.
    """

    shape: Shape
    ordered: tuple[int, ...]
    uneven: tuple[int, ...]
    low: Array
    high: Array
    offset: Array
    unit: Array
    completion: Completion

    @classmethod
    def fitted(
        cls, x: Array, ordered: tuple[int, ...] | None, uneven: tuple[int, ...]
    ) -> "Preparation":
        """From a sample of (n, ...) tensors. If `ordered` is None, the sample decides."""
        missing = np.isnan(x)
        if missing.all():
            raise ValueError("every entry of X is NaN, so there is nothing to learn from")
        low, high = _middle(x, missing)
        filled = mean_filled(x, missing)
        if ordered is None:
            tame = np.where(high > low, filled.clip(2 * low - high, 2 * high - low), filled)
            ordered = ordered_modes(_near_one(tame - tame[0], axis=0).astype(np.float32))
        ordered = tuple(sorted({*ordered, *uneven}))
        along = tuple(mode + 1 for mode in ordered)
        reach = _OUTLIER * np.max((high - low)[None], axis=along, keepdims=True)[0]
        reach = np.where(reach > 0, reach, np.inf)
        low, high = low - reach, high + reach
        seen = ~missing.all(0)
        offset, unit = _units(filled.clip(low, high), seen, along)
        low, high = np.where(seen, low, np.nan), np.where(seen, high, np.nan)
        scaled = _scaled(x.clip(low, high), offset, unit, ordered)
        completion = Completion.fitted(scaled)
        return cls(x.shape[1:], ordered, uneven, low, high, offset, unit, completion)

    def __call__(self, batch: Batch) -> Batch:
        x = _scaled(batch.tensors.clip(self.low, self.high), self.offset, self.unit, self.ordered)
        x = self.completion.completed(x)
        if batch.lengths is None or batch.spectra is None:
            return Batch(x)
        spectra = np.log(batch.spectra / self.unit.min() + 1e-4)
        return Batch(x, batch.lengths.astype(x.dtype), spectra.astype(x.dtype))


def shrunk(x: Array, ordered: tuple[int, ...], most: int) -> Array:
    """(n, ...) tensors, halved along their longest ordered mode until they have `most` entries."""
    while math.prod(x.shape[1:]) > most and ordered:
        axis = max((mode + 1 for mode in ordered), key=lambda axis: x.shape[axis])
        if x.shape[axis] < 16:
            break
        x = halved(x, axis)
    return x


def halved(x: Array, axis: int) -> Array:
    """The means of neighbours along an axis."""
    before, stop = (slice(None),) * axis, x.shape[axis] // 2 * 2
    return (x[(*before, slice(0, stop, 2))] + x[(*before, slice(1, stop, 2))]) / 2


def _scaled(x: Array, offset: Array, unit: Array, ordered: tuple[int, ...]) -> Array:
    dtype = np.float64 if math.prod(x.shape[1:]) <= _MOST_IN_FLOAT64 else np.float32
    x -= offset
    x /= unit
    return shrunk(x.clip(-1e4, 1e4, out=x).astype(dtype), ordered, _MOST_ENTRIES)


def _middle(x: Array, missing: Array) -> tuple[Array, Array]:
    """Each entry's 5th and 95th percentiles; zero if it is never observed."""
    ranked, last = np.sort(x, axis=0), ((~missing).sum(0, keepdims=True) - 1).clip(0)
    cut = np.minimum(-(-last // 20), last // 3)
    low, high = (np.take_along_axis(ranked, place, 0)[0] for place in (cut, last - cut))
    return np.nan_to_num(low), np.nan_to_num(high)


def _near_one(x: Array, axis: int) -> Array:
    top = np.abs(x).max(axis)
    return x / np.where(top > 0, top, 1)


def _units(x: Array, seen: Array, along: tuple[int, ...]) -> tuple[Array, Array]:
    """Each entry's offset and each channel's unit. Like channels keep their ratios and their zero.

    Entries that were never `seen` must be constant in `x`, and do not count.
    """
    axes, means = (0, *along), x.mean(0, keepdims=True)
    mean = np.sum(means * seen / seen[None].sum(axes, keepdims=True).clip(1), axes, keepdims=True)
    x = x - x[0]  # a constant is then exactly zero
    top = np.abs(x).max(axes, keepdims=True)
    x /= np.where(top > 0, top, 1)  # squares neither overflow nor vanish
    spread = top * np.sqrt(x.var(0, keepdims=True).mean(axes, keepdims=True))
    live = spread > 1e-13 * np.abs(mean)
    if not live.any():
        return means[0], np.where(mean[0] != 0, np.abs(mean[0]), 1)
    typical = np.exp(np.median(np.log(spread[live])))
    unit = spread / (spread / typical).clip(1 / _UNIT_RATIO, _UNIT_RATIO)
    offset = mean - mean.clip(-_MOST_OFFSET * spread, _MOST_OFFSET * spread)
    # A background that all the tensors share is toned down, or it would drown how they differ.
    background = (means - mean) * seen
    height = np.abs(background).max(axes, keepdims=True)
    excess = (height - _MOST_BACKGROUND * spread).clip(0) / np.where(height > 0, height, 1)
    offset = offset + excess * background
    return offset[0], np.where(live, unit, np.maximum(typical, np.abs(mean)))[0]
