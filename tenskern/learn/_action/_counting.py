"""Repetitions, counted as the swings of a pose along its first principal component."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from tenskern._arrays import HostArray
from tenskern.learn._action._stream import Segment
from tenskern.skeleton._internal import Poses, Tree, binary_unit, bridged, filled, occupied

_SWING = 0.3  # of the range of the pose: a lesser peak is no repetition
_QUICKEST = 0.5  # of the class's short clips: quicker swings are parts of one action, as in a wave
_AGAIN = 0.8  # of the same: within a span of the usual length, so are swings that are quicker
_SEARCHED = 3.0  # of its long clips: so far from its segments may a bout go on
# A swing that the segments passed over rises to this share of the range, and its pose is within
# that share of the pose at their peaks.
_FULL, _ALIKE = 0.5, 0.9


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


def repetitions(track: Poses, spans: HostArray, durations: HostArray, tree: Tree) -> list[int]:
    """How many repetitions each of a bout's (start, stop) `spans` in the `track` stands for.

    A swing between or beside the spans counts for the nearest one, if it reaches the same pose.
    """
    (shortest, longest), once = durations, [1] * len(spans)
    inside = np.zeros(len(track), bool)
    for start, stop in spans:
        inside[start:stop] = True
    if not (shown := occupied(track)).any():
        return once
    poses = np.zeros_like(track)
    poses[shown] = filled(track[shown] / binary_unit(track[shown]), tree)
    poses = bridged((poses - poses[:, [tree.centre]]).reshape(len(track), -1), shown)
    poses = gaussian_filter1d(poses - poses[inside].mean(axis=0), shortest / 24, axis=0)
    signal = poses @ np.linalg.eigh(poses[inside].T @ poses[inside])[1][:, -1]
    low, high = np.quantile(signal[inside], [0.02, 0.98])
    if signal[spans[0, 0]] + signal[spans[-1, 1] - 1] > low + high:  # a bout's ends are at rest
        signal = -signal
    peaks = find_peaks(signal, prominence=_SWING * (high - low))[0]
    own = peaks[inside[peaks]]
    if not len(own) or (len(own) > 1 and np.median(np.diff(own)) < _QUICKEST * shortest):
        return once
    distances = np.linalg.norm(poses[peaks] - np.median(poses[own], axis=0), axis=1)
    alike = (distances < _ALIKE * (high - low)) & (signal[peaks] > low + _FULL * (high - low))
    peaks = peaks[inside[peaks] | alike]
    borders = (spans[1:, 0] + spans[:-1, 1]) / 2
    counts = np.bincount(np.searchsorted(borders, peaks), minlength=len(spans))
    # A span of the class's usual length is one action, even if that swings twice in a short time.
    owners = np.searchsorted(borders, own)
    again = (np.diff(owners) == 0) & (np.diff(own) < _AGAIN * shortest)
    usual = spans[:, 1] - spans[:, 0] <= min(longest, 1.5 * shortest)
    return list(map(int, counts - usual * np.bincount(owners[1:][again], minlength=len(spans))))
