"""Repetitions, counted as the swings of a pose along its first principal component."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from tenskern._arrays import HostArray
from tenskern._engine import even_slices
from tenskern.learn._action._stream import Segment
from tenskern.skeleton._internal import Poses, Tree, binary_unit, bridged, filled, occupied

_BLOCK = 4096  # frames whose poses are held at a time
_COMPONENTS = 8  # of the poses, which are kept for every frame
_SWING = 0.3  # of the range of the pose: a lesser peak is no repetition
_QUICKEST = 0.5  # of the class's short clips: quicker swings are parts of one action, as in a wave
_AGAIN = 0.8  # of the same: within a span of the usual length, so are swings that are quicker
_SEARCHED = 3.0  # of its long clips: so far from its segments may a bout go on
# A swing that the segments passed over rises to this share of the range, and its pose is within
# one of these of the pose at their peaks: the second, if `_SERIES` peaks show a run of repetitions.
_FULL, _ALIKE, _SERIES = 0.5, (0.3, 0.9), 3


def bouts(segments: list[Segment], longest: Callable[[Segment], float]) -> Iterator[list[Segment]]:
    """One body's segments, in runs of one label that no long pause divides."""
    bout: list[Segment] = []
    for x in segments:
        if bout and (x.label != bout[-1].label or x.start - bout[-1].stop > _SEARCHED * longest(x)):
            yield bout
            bout = []
        bout.append(x)
    if bout:
        yield bout


def surroundings(bout: list[Segment], free: range, longest: float) -> range:
    """The frames in which to count a bout, among those that are `free` of other bouts."""
    reach = int(_SEARCHED * longest)
    return range(max(bout[0].start - reach, free.start), min(bout[-1].stop + reach, free.stop))


def repetitions(
    track: Callable[[range], Poses],
    frames: range,
    spans: HostArray,
    durations: HostArray,
    tree: Tree,
) -> list[int]:
    """How many repetitions each of a bout's (start, stop) `spans` among the `frames` stands for.

    A swing between or beside the spans counts for the nearest one, if it reaches the same pose.
    """
    (shortest, longest), once, spans = durations, [1] * len(spans), spans - frames.start
    inside = np.zeros(len(frames), bool)
    for start, stop in spans:
        inside[start:stop] = True
    poses = gaussian_filter1d(_components(track, frames, inside, tree), shortest / 24, axis=0)
    signal = poses[:, -1]
    low, high = np.quantile(signal[inside], [0.02, 0.98])
    if signal[spans[0, 0]] + signal[spans[-1, 1] - 1] > low + high:  # a bout's ends are at rest
        signal, low, high = -signal, -high, -low
    peaks = find_peaks(signal, prominence=_SWING * (high - low))[0]
    own = peaks[inside[peaks]]
    if not len(own) or (len(own) > 1 and np.median(np.diff(own)) < _QUICKEST * shortest):
        return once
    distances = np.linalg.norm(poses[peaks] - np.median(poses[own], axis=0), axis=1)
    near = distances < _ALIKE[len(own) >= _SERIES] * (high - low)
    alike = near & (signal[peaks] > low + _FULL * (high - low))
    peaks = peaks[inside[peaks] | alike]
    borders = (spans[1:, 0] + spans[:-1, 1]) / 2
    counts = np.bincount(np.searchsorted(borders, peaks), minlength=len(spans))
    # A span far from every peak is an action all the same, whose swing the take's end may have cut.
    gaps = np.maximum(spans[:, :1] - peaks, peaks - spans[:, 1:]).min(axis=1)
    counts = np.maximum(counts, gaps > _QUICKEST * shortest)
    # A span of the class's usual length is one action, even if that swings twice in a short time.
    owners = np.searchsorted(borders, own)
    again = (np.diff(owners) == 0) & (np.diff(own) < _AGAIN * shortest)
    usual = spans[:, 1] - spans[:, 0] <= min(longest, 1.5 * shortest)
    return list(map(int, counts - usual * np.bincount(owners[1:][again], minlength=len(spans))))


def _components(
    track: Callable[[range], Poses], frames: range, inside: HostArray, tree: Tree
) -> HostArray:
    """The poses along the principal axes of those `inside` the spans, with the first one last."""
    unit = 0.0

    def poses(some: slice) -> HostArray:
        nonlocal unit
        block = track(frames[some])
        centred, shown = np.zeros_like(block), occupied(block)
        if shown.any():
            unit = unit or binary_unit(block[shown])
            centred[shown] = filled(block[shown] / unit, tree)
        return bridged((centred - centred[:, [tree.centre]]).reshape(len(block), -1), shown)

    blocks = even_slices(len(frames), _BLOCK)
    # A column of ones makes the products hold the sums too.
    extended = (np.c_[poses(some), inside[some]][inside[some]] for some in blocks)
    products = np.asarray(sum(x.T @ x for x in extended)) / inside.sum()
    covariance = products[:-1, :-1] - np.outer(products[-1, :-1], products[-1, :-1])
    axes = np.linalg.eigh(covariance)[1][:, -_COMPONENTS:]
    return np.vstack([poses(some) @ axes for some in blocks])
