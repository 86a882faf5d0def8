"""Views of a path: the tensor read along one ordered mode, as (n, channels, steps)."""

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, constant_table, flattened, ops
from tenskern.epn import pool
from tenskern.learn._tensor._statistics import Statistics

_LONGEST_FRAME, _BANDS, _TIME_PIVOTS = 512, 32, 5


def copies_of(channels: int, steps: int) -> int:
    """How many delayed copies `dynamics` compares. A path of few channels needs more."""
    return max(3, min(12, 24 // channels, steps // 3))


def dynamics(statistics: Statistics, name: str, path: Array, *, lag: int) -> Array:
    """The logarithm of the second moment of delayed copies of the path."""
    count, channels, steps = path.shape
    copies = copies_of(channels, steps)
    kept = steps - (copies - 1) * lag
    delayed = tl.concatenate([path[:, :, k * lag : k * lag + kept] for k in range(copies)], 1)
    delayed = statistics.whitened(name, delayed, 0, power=0.5, ridge=1e-3)
    # Constant vectors along the axes add a multiple of the identity to the second moment, so
    # a path that never moves has a logarithm too.
    side = channels * copies
    floor = ops.broadcast_to(_floor(path, side, kept), (count, side, side))
    vectors = tl.concatenate([delayed, floor], 2).swapaxes(1, 2)
    return pool(vectors, 1.0, order=2, method="log", ridge=1e-6)


@constant_table
def _floor(side: int, count: int) -> Array:
    return np.sqrt(0.05 * count) * np.eye(side)


def trajectory(statistics: Statistics, name: str, path: Array) -> Array:
    """Whitened third-order pooling of the path, its slope and the time: SCK for any signal."""
    count, _, steps = path.shape
    padded = tl.concatenate([path[:, :, :1], path, path[:, :, -1:]], 2)
    slope = statistics.unit(name, padded[:, :, 2:] - padded[:, :, :-2])
    clock = ops.broadcast_to(_clock(path, steps), (count, _TIME_PIVOTS, steps))
    vectors = tl.concatenate([path, slope, clock], 1).swapaxes(1, 2)
    return pool(vectors, 1 / 3, order=3, method="whiten", ridge=1e-3)


@constant_table
def _clock(steps: int) -> Array:
    gaps = np.linspace(0, 1, steps) - np.linspace(0, 1, _TIME_PIVOTS)[:, None]
    clock = np.exp(-((gaps / 0.3) ** 2))
    return clock / clock.std()


def spectrum(statistics: Statistics, name: str, path: Array) -> Array:
    """The logarithm of each channel's power in bands, over frames that overlap by half."""
    count, channels, steps = path.shape
    length = min(steps, _LONGEST_FRAME)
    starts = np.linspace(0, steps - length, -(-2 * steps // length) - 1).astype(int)
    frames = tl.concatenate([path[:, :, None, i : i + length] for i in starts.tolist()], 2)
    power = (frames.reshape(-1, length) @ _waves(path, length)) ** 2 @ _bands(path, length)
    power = tl.mean(power.reshape(count, channels, len(starts), -1), axis=2)
    floor = statistics.of(f"{name}/floor", power, lambda x: 0.01 * np.median(x, axis=0) + 1e-7)
    return statistics.standardised(name, tl.log(power + floor))


@constant_table
def _waves(length: int) -> Array:
    """Tapered cosines and then sines, as columns, which ignore a frame's mean."""
    angles = 2 * np.pi * np.outer(np.arange(length), np.arange(length // 2 + 1)) / length
    taper = np.sqrt(np.hanning(length + 2)[1:-1, None] / length)
    waves = taper * np.hstack([np.cos(angles), np.sin(angles)])
    return waves - waves.mean(0)


@constant_table
def _bands(length: int) -> Array:
    """Which band each of the `_waves` is in. Low bands are the narrowest."""
    places = np.sqrt(np.arange(length // 2 + 1) / (length // 2 + 1))
    band = np.tile((places * _BANDS).astype(int), 2)
    return (band[:, None] == np.unique(band)).astype(float)


def quantiles(statistics: Statistics, name: str, path: Array) -> Array:
    """Quantiles of the path and of its first two differences, over halves of halves of it."""
    count, channels, _ = path.shape
    found = []
    for _ in range(3):
        for parts in (1, 2, 4, 8):
            length = path.shape[2] // parts
            if length >= 4:
                pieces = path[:, :, : parts * length].reshape(count, channels, parts, length)
                ranks = _ranks(path, length, min(length // 2, max(3, 16 // parts)))
                found.append((tl.sort(pieces, 3).reshape(-1, length) @ ranks).reshape(count, -1))
        path = path[:, :, 1:] - path[:, :, :-1]
    return statistics.standardised(name, flattened(tl.concatenate(found, 1)))


@constant_table
def _ranks(length: int, count: int) -> Array:
    """Columns that pick `count` evenly spaced entries."""
    return (np.arange(length)[:, None] == np.linspace(0, length - 1, count).round()).astype(float)
