"""Which body is which, when a pose estimator lists them in any order."""

from itertools import permutations

import numpy as np
from scipy.optimize import linear_sum_assignment

from tenskern._arrays import HostArray
from tenskern.datasets._internal import body_gaps
from tenskern.skeleton._internal import Poses, occupied

_OWN_PLACE = 0.5  # a body keeps its place in the list unless another is so much nearer
_STEADY = 0.3  # of the smallest body's extent: bodies whose joints all moved less kept their places
_LARGEST = 1e100  # coordinates are cut to this for comparing, so that their squares stay finite
_SAMPLED = 256  # steps from one frame to the next, which tell whether bodies keep their places
_SHUFFLED = 0.05  # the share of those steps with a change of places; fewer are a tracker's slips


class Tracker:
    """Gives each body the track that was last nearest to it, as the readers of files do."""

    def __init__(self) -> None:
        self._latest: HostArray = np.zeros(0)  # (tracks, joints, coordinates)
        self._started: HostArray = np.zeros(0, bool)
        self.places: dict[int, int] = {}  # in the last frame, of each track that it showed
        self._order: HostArray | None = None  # those places, if that frame showed every track
        self._step = 0.0

    def ordered(self, frame: Poses | None) -> Poses | None:
        """The (bodies, joints, coordinates) in the order of the tracks, with NaN for the absent."""
        if frame is not None and self._order is not None and len(frame) == len(self._order):
            same = frame.take(self._order, axis=0)
            if np.fmax.reduce(abs(same - self._latest), axis=(1, 2)).max() < self._step:
                self._latest = same
                return same
        self._order, self.places = None, {}
        if frame is None or not len(places := np.flatnonzero(_present(frame))):
            return None
        if not len(self._latest):
            self._latest = frame[:0]
        if (more := len(frame) - len(self._latest)) > 0:
            self._latest = np.concatenate([self._latest, np.zeros_like(frame[:more])])
            self._started = np.r_[self._started, np.zeros(more, bool)]
        bodies, tracks = frame[places], places
        near = bodies.clip(-_LARGEST, _LARGEST)
        extents = np.fmax.reduce(np.fmax.reduce(near, 1) - np.fmin.reduce(near, 1), 1)
        if len(self._latest) > 1:
            costs = body_gaps(near, self._latest)
            costs[:, ~self._started] = extents[:, None]  # a body that is farther from all is new
            costs[np.arange(len(places)), places] *= _OWN_PLACE
            tracks = linear_sum_assignment(costs)[1]
        self._latest = self._latest.copy()  # it may be a frame that was handed out
        self._latest[tracks], self._started[tracks] = near, True
        self.places = dict(zip(tracks.tolist(), places.tolist(), strict=True))
        if len(places) == len(self._latest):
            self._order, self._step = places[np.argsort(tracks)], _STEADY * float(extents.min())
        result = np.full_like(self._latest, np.nan)
        result[tracks] = bodies
        return result


def tracked(sequence: Poses) -> Poses:
    """A clean sequence with each body in one place, if its frames list them in any order."""
    # With more bodies than frames the axes are mixed up, and comparing all pairs would take long.
    several = sequence.ndim == 4 and 1 < len(sequence) < sequence.shape[1]
    if not (several and _is_shuffled(sequence)):
        return sequence
    tracker, tracks = Tracker(), np.full_like(sequence, np.nan)
    for i in range(sequence.shape[1]):
        if (bodies := tracker.ordered(sequence[:, i].astype(np.float64))) is not None:
            tracks[:, i] = bodies
    return tracks if occupied(tracks).any() else sequence


def _is_shuffled(sequence: Poses) -> bool:
    """Whether bodies often follow on far better from another's last pose than from their own."""
    steps = np.arange(1, sequence.shape[1], sequence.shape[1] // _SAMPLED + 1)
    before, after = (
        np.where(occupied(x)[..., None, None], x.astype(np.float64), np.nan).clip(
            -_LARGEST, _LARGEST
        )
        for x in (sequence[:, steps - 1], sequence[:, steps])
    )
    own, swaps = _gaps(after, before), np.zeros(len(steps), bool)
    for i, j in permutations(range(len(sequence)), 2):
        swaps |= _gaps(after[i], before[j]) < _OWN_PLACE * np.minimum(own[i], own[j])
    return bool(swaps.sum() > _SHUFFLED * occupied(after).any(axis=0).sum())


def _gaps(x: Poses, y: Poses) -> HostArray:
    """The mean gap in the coordinates that two poses share, or infinity if they share none."""
    gaps = abs(x - y)
    counts = np.sum(~np.isnan(gaps), axis=(-2, -1))
    return np.where(counts, np.nansum(gaps, axis=(-2, -1)) / counts.clip(1), np.inf)


def _present(frame: Poses) -> HostArray:
    """Which bodies are there. One with all its joints on one point, such as (-1, -1), is not."""
    collapsed = (frame == frame[:, :1]).all(axis=(1, 2)) & (frame.shape[1] > 1)
    return occupied(frame) & ~collapsed
