"""The view of local patterns: how often random filters fire, by region and by scale."""

import math
from functools import partial, reduce

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, Shape, constant_table, ops
from tenskern._engine import even_slices
from tenskern.learn._tensor._axes import fibres, principal_axes
from tenskern.learn._tensor._preparation import halved
from tenskern.learn._tensor._statistics import Statistics

_FILTERS, _MOST_PLACES = 64, 768
# By the number of ordered modes: a window's side, the channels, and the regions along a mode.
_SIDE, _CHANNELS, _REGIONS = (9, 4, 3), (12, 4, 4), (4, 4, 2)
_CACHED_WINDOWS = 1536  # so many windows' responses stay in a core's cache
_SHARPNESS = 8  # a filter goes from off to on within 2 / _SHARPNESS of its usual response


def patterns(statistics: Statistics, name: str, x: Array, modes: tuple[int, ...]) -> Array:
    """Features of (n, ...) tensors, from windows along up to three `modes` together."""
    count, order = x.shape[0], len(modes)
    others = [mode for mode in range(x.ndim - 1) if mode not in modes]
    x = tl.transpose(x, [0, *(mode + 1 for mode in (*modes, *others))])
    x = x.reshape(*x.shape[: order + 1], -1)
    x = x - statistics.of(f"{name}/level", x, lambda x: x.mean(tuple(range(order + 1))))
    x = statistics.whitened(name, x, order, power=0.25, ridge=1e-3, most=_CHANNELS[order - 1])
    found: list[Array] = []
    while not found or min(x.shape[1:-1]) > _SIDE[order - 1]:
        grid, channels, key = tuple(x.shape[1:-1]), x.shape[-1], f"{name}/{len(found)}"
        windows = ops.take(x.reshape(count, -1, channels), _windows(x, grid), 1)
        windows = windows.reshape(-1, math.prod(_window_shape(grid)) * channels)
        filters = statistics.of(f"{key}/filters", windows, partial(_filters, channels=channels))
        thresholds = partial(_thresholds, filters=statistics.values[f"{key}/filters"])
        levels = statistics.of(f"{key}/levels", windows, thresholds)
        windows = windows.reshape(count, -1, windows.shape[1])
        found.append(_firing_rates(windows, filters, levels, _regions(x, grid)))
        x = reduce(halved, range(1, order + 1), x)
    return statistics.standardised(name, tl.concatenate(found, 1))


def _firing_rates(windows: Array, filters: Array, levels: Array, regions: Array) -> Array:
    """For (n, places, size) windows, a row of each filter's mean state in each region."""
    count, places, size = windows.shape
    step = max(1, _CACHED_WINDOWS // places) if isinstance(windows, np.ndarray) else count
    rates = []
    for rows in even_slices(count, step):
        fired = tl.clip(windows[rows].reshape(-1, size) @ filters - levels, -1.0, 1.0)
        rates.append(regions @ fired.reshape(-1, places, _FILTERS))
    return tl.concatenate(rates, 0).reshape(count, -1)


def _filters(windows: Array, channels: int) -> Array:
    """Random directions among the windows, once they are nearly white and have no mean."""
    rows = fibres(windows, 1).reshape(-1, windows.shape[1] // channels, channels)
    values, axes = principal_axes((rows - rows.mean(1, keepdims=True)).reshape(len(rows), -1), 1)
    random = np.random.RandomState(0).normal(size=(axes.shape[1], _FILTERS))
    filters = ((axes.T * (values + 0.01) ** -0.35) @ axes @ random).reshape(*rows.shape[1:], -1)
    filters = (filters - filters.mean(0)).reshape(-1, _FILTERS)
    # The median suits signals that are quiet between bursts, and the mean those that are flat.
    sizes = np.abs(rows.reshape(len(rows), -1) @ filters)
    usual = np.maximum(np.median(sizes, axis=0), 1e-3 * sizes.mean(0))
    return filters * _SHARPNESS / usual.clip(1e-4)


def _thresholds(windows: Array, filters: Array) -> Array:
    """Another quantile of its responses for each filter."""
    ranked = np.sort(filters.T @ fibres(windows, 1).T, axis=1)
    places = np.linspace(0.03, 0.97, _FILTERS) * ranked.shape[1]
    return ranked[np.arange(_FILTERS), places.astype(int)]


def _window_shape(grid: Shape) -> Shape:
    return tuple(min(side, _SIDE[len(grid) - 1]) for side in grid)


def _starts(grid: Shape) -> list[Array]:
    """Where windows start along each mode: everywhere, or at evenly spaced places."""
    room = np.subtract(grid, _window_shape(grid)) + 1
    share = min(1.0, (_MOST_PLACES / room.prod()) ** (1 / len(grid)))
    return [np.linspace(0, side - 1, math.ceil(side * share)).round().astype(int) for side in room]


@constant_table
def _windows(grid: Shape) -> Array:
    """The flat indices of the entries of one window after another."""
    starts = np.ravel_multi_index(np.ix_(*_starts(grid)), grid)
    within = np.ravel_multi_index(np.ix_(*map(np.arange, _window_shape(grid))), grid)
    return np.add.outer(starts.ravel(), within.ravel()).ravel()


@constant_table
def _regions(grid: Shape) -> Array:
    """(regions, windows): the weights of overlapping regions."""
    along = []
    for starts in _starts(grid):
        count = min(_REGIONS[len(grid) - 1], len(starts))
        gaps = np.linspace(0, count, len(starts)) - np.arange(count)[:, None] - 0.5
        weights = np.exp(-((1.3 * gaps) ** 2))
        along.append(weights / weights.sum(1, keepdims=True))
    return reduce(np.kron, along)
