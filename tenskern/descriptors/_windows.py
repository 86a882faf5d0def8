"""Sliding windows: where they start, and what SCK+ needs to know of them at each frame.

None of this depends on the data, so it is worked out on the host.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tenskern._arrays import HostArray, using_backend
from tenskern._engine import even_slices
from tenskern._plans import moment_cost
from tenskern._utils import check_int, check_number
from tenskern.algebra._internal import simplex_moment
from tenskern.descriptors._pivots import Pivots

_BLOCK_NUMBERS = 2**20
_LONGEST_CACHED = 512


def spread(index: Any, count: Any) -> Any:
    """Where point `index` of `count` evenly spaced ones lies on [0, 1]; a lone one is at 0.5."""
    return np.where(count > 1, index / np.maximum(count - 1, 1), 0.5)


def window_starts(starts: Any, frames: Any, length: Any, stride: int) -> tuple[Any, Any, Any]:
    """Whether a window begins at frame `starts`, its place among the windows, and their number."""
    count = (frames - length) // stride + 1
    index, between = np.divmod(starts, stride)
    return (between == 0) & (index >= 0) & (index < count), spread(index, count), count


def host_features(pivots: Pivots, positions: HostArray, weight: float = 1.0) -> Any:
    """`Pivots.features` of a host array, whatever the backend."""
    with using_backend("numpy"):
        return pivots.features(np.asarray(positions, dtype=np.float64), weight)


@dataclass(frozen=True)
class Windows:
    """SCK+'s checked windows, with pivots and weights for (place in window, start, length)."""

    lengths: tuple[int, ...]
    stride: int
    pivots: tuple[Pivots, ...]
    weights: tuple[float, ...]

    @classmethod
    def checked(
        cls, lengths: Any, stride: int, counts: Any, bandwidths: Any, span: Any, weights: Any
    ) -> "Windows":
        listed = list(lengths) if np.ndim(lengths) else [lengths]
        sizes = sorted(check_int("each of window_lengths", length) for length in listed)
        if not sizes or len(set(sizes)) < len(sizes):
            raise ValueError(f"window_lengths must hold one length or more, each once; got {sizes}")
        counts, widths = _three("n_time_pivots", counts), _three("time_bandwidth", bandwidths)
        share = partial(check_number, "time_weight", least=0, most=1)
        shares = list(map(share, _three("time_weight", weights)))
        if not np.ndim(weights):
            shares = [x / 3 for x in shares]
        if sum(shares) > 1 + 1e-12:
            raise ValueError(f"time_weight must sum to at most 1, got {weights!r}")
        pivots = tuple(Pivots.fixed("time_", *x, span) for x in zip(counts, widths, strict=True))
        return cls(tuple(sizes), check_int("stride", stride), pivots, tuple(shares))

    @property
    def side(self) -> int:
        return sum(pivots.count for pivots in self.pivots)

    def moments(self, frames: int, order: int) -> list[Any]:
        """The simplices of the time features' moments of order 0 to `order`.

        The last is that of all frames of all windows. The others are (frames, size): the part of
        the moment that each frame of the sequence contributes.
        """
        build = _cached_moments if frames <= _LONGEST_CACHED else _moments
        return build(self, frames, order)


def _three(name: str, value: Any) -> list[Any]:
    if np.shape(value) not in ((), (3,)):
        raise ValueError(
            f"{name} must be one number or three, for a frame's place in its window, the window's "
            f"start and its length; got {value!r}"
        )
    return list(value) if np.ndim(value) else [value] * 3


def _moments(windows: Windows, frames: int, order: int) -> list[Any]:
    lengths = np.array([length for length in windows.lengths if length <= frames] or [frames])
    ranks = spread(np.arange(len(lengths)), len(windows.lengths)) * (windows.lengths[0] <= frames)
    length, rank = np.repeat(lengths, lengths), np.repeat(ranks, lengths)
    offset = np.concatenate([np.arange(size) for size in lengths])
    total = (lengths * window_starts(0, frames, lengths, windows.stride)[2]).sum()

    blocks = []
    most = _BLOCK_NUMBERS // moment_cost(windows.side, max(1, order - 1), len(offset))
    for some in even_slices(frames, most):
        starts = np.arange(some.start, some.stop)[:, None] - offset
        present, start, _ = window_starts(starts, frames, length, windows.stride)
        positions = spread(offset, length), start * present, rank
        features = [
            np.broadcast_to(x, (len(starts), *x.shape[-2:]))
            for x in map(host_features, windows.pivots, positions, windows.weights)
        ]
        columns, shares = np.concatenate(features, axis=1), present[:, None, :] / total
        with using_backend("numpy"):
            lower = [simplex_moment(columns, k, shares) for k in range(1, order)]
            listed = np.ascontiguousarray(columns.swapaxes(0, 1)[:, present])
            top = simplex_moment(listed[None], order)[0] / total
        blocks.append([shares.sum(axis=2), *lower, top])
    *lower, top = zip(*blocks, strict=True)
    return [*map(np.concatenate, lower), sum(top)]


_cached_moments = lru_cache(maxsize=256)(_moments)
