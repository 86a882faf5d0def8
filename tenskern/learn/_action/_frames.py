"""A score for each class in each frame: kernel ridge regression on the statistics around it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tenskern._arrays import HostArray
from tenskern._engine import even_slices
from tenskern.learn._action._camera import Camera
from tenskern.learn._action._spans import Span
from tenskern.learn._action._statistics import WindowStatistics, medians
from tenskern.learn._stored import record
from tenskern.skeleton._internal import Poses, occupied

BLOCK = 2048  # frames whose statistics are held at a time

_MOST_FRAMES = 24_000  # to fit to; neighbouring frames say much the same
_MOST_PIVOTS = 1200
_BALANCE = 0.7  # a class weighs as this power of its frames, so that a rare one is not left out
_DIRECTIONS = 128  # of the statistics, in which frames are compared
_RIDGE = 3e-4  # for each frame that is fitted
_WIDEST = 0.4  # of a typical span: the radius of the widest window
_RADII = (9, 240)  # the limits of that radius
_BACKGROUND = 0.6  # the factor of its score at best, since marked spans tend to be tight
_UNLABELLED = -1


@record("action-frame-scorer")
@dataclass(frozen=True, eq=False)
class FrameScorer:
    """The last column of scores is the background's, if there is `background`."""

    statistics: WindowStatistics
    centres: HostArray  # of the statistics, like the next
    spreads: HostArray
    projection: HostArray  # (statistics, directions), after which frames are 1 apart on average
    pivots: HostArray  # (pivots, directions): some training frames
    coefficients: HostArray  # (pivots, classes)
    background: bool  # whether frames were shown that are none of the actions
    durations: HostArray  # (classes, 2): the frames of each one's short and long spans
    gaps: HostArray  # (classes,): two spans of one class are seldom closer than so many frames
    least_rest: float  # the frames of a short stretch of background

    def scores(self, take: Poses, frames: HostArray) -> HostArray:
        """(frames, classes), near 1 for the right class, of a take with NaN for its gaps."""
        rows = _squashed(self.statistics.at(take, frames), self.centres, self.spreads)
        return _kernel(rows.astype(np.float64) @ self.projection, self.pivots) @ self.coefficients

    def at_rate(self, rate: float) -> "FrameScorer":
        """For takes whose frame rate is so many times that of the training takes."""
        radii = tuple(max(round(rate * x), 1) for x in self.statistics.radii)
        statistics = replace(self.statistics, radii=radii, rate=rate)
        times = {name: rate * getattr(self, name) for name in ("durations", "gaps", "least_rest")}
        return replace(self, statistics=statistics, **times)


def with_gaps_as_nan(take: Poses) -> Poses:
    """A float64 copy of (bodies, frames, joints, coordinates) in which empty frames are NaN."""
    return np.where(occupied(take)[..., None, None], take, np.nan).astype(np.float64, copy=False)


def fit_frame_scorer(
    takes: list[Poses],
    spans: list[list[Span]],
    camera: Camera,
    sided: HostArray,
    rng: np.random.Generator,
    advance: Callable[[int], None],
    *,
    background: bool,
    several: bool,
) -> FrameScorer:
    """Of clean (bodies, frames, joints, coordinates) takes, whose spans' labels count from 0.

    It also learns from their mirror images, except in the classes that are `sided`.
    """
    every = np.array([span for own in spans for span in own])
    lengths, classes = every[:, 1] - every[:, 0], every[:, 2].max() + 1
    widest = int(np.clip(_WIDEST * np.median(lengths), *_RADII))
    clips = [x[:, a:b] for x, own in zip(takes, spans, strict=True) for a, b, _ in own]
    statistics = WindowStatistics.of(
        clips, camera, (max(widest // 9, 2), widest // 3, widest), several=several
    )

    labels = [np.full(x.shape[1], classes if background else _UNLABELLED) for x in takes]
    for own, painted in zip(spans, labels, strict=True):
        for start, stop, label in own:
            painted[start:stop] = label
    joined = np.concatenate(labels)
    unmarked = joined == classes
    joined[~np.concatenate([occupied(x).any(axis=0) for x in takes])] = _UNLABELLED
    sources = [(take, False) for take in takes]
    if camera.sided:
        sources += [(take, True) for take in takes]
        joined = np.r_[
            joined, np.where(np.isin(joined, np.flatnonzero(sided)), _UNLABELLED, joined)
        ]
    chosen, weights = _drawn(joined, rng)
    offsets, blocks = np.cumsum([0, *(x.shape[1] for x, _ in sources)]), list[HostArray]()
    for (take, mirrored), start, stop in zip(sources, offsets, offsets[1:], strict=False):
        frames = chosen[(start <= chosen) & (chosen < stop)] - start
        blocks += _statistics(statistics, take, frames, mirrored=mirrored)
        advance(not mirrored)
    rows = np.vstack(blocks)
    sample = rows[:: len(rows) // 4000 + 1]
    centres = medians(sample)
    spreads = 2 * np.ma.masked_invalid(abs(sample - centres)).mean(axis=0).filled(1) + 1e-3
    rows = _squashed(rows, centres, spreads)

    targets, order = np.eye(joined.max() + 1)[joined[chosen]], rng.permutation(len(rows))
    pilot = order[: _MOST_FRAMES // 3]
    projection = _telling_directions(rows[pilot], targets[pilot], weights[pilot])
    rows = rows @ projection
    pivots = rows[order[:_MOST_PIVOTS]]
    coefficients = _regression(rows, targets, weights, pivots)
    durations = np.array(
        [np.quantile(lengths[every[:, 2] == x], [0.1, 0.9]) for x in range(classes)]
    )
    gaps = _least_gaps(spans, classes, 1.5 * float(np.median(lengths)))
    if background := bool(joined.max() == classes):
        # A background that looks like the actions even in training must not take their frames.
        idle = rows[joined[chosen] == classes]
        recalled = _kernel(idle[:: len(idle) // BLOCK + 1], pivots) @ coefficients[:, -1]
        coefficients[:, -1] *= _BACKGROUND * recalled.mean() ** 2
    times = durations, gaps, _least_rest(unmarked, 3 * float(np.median(lengths)))
    return FrameScorer(
        statistics, centres, spreads, projection, pivots, coefficients, background, *times
    )


def _drawn(labels: HostArray, rng: np.random.Generator) -> tuple[HostArray, HostArray]:
    """The frames to fit to, in order, and their weights, whose mean is 1."""
    counts = np.bincount(labels[labels != _UNLABELLED])
    shares = counts**_BALANCE / (counts**_BALANCE).sum()
    quotas = np.minimum(counts, np.ceil(_MOST_FRAMES * shares).astype(int))
    drawn = (rng.permutation(np.flatnonzero(labels == i))[:n] for i, n in enumerate(quotas))
    chosen = np.sort(np.concatenate(list(drawn)))
    return chosen, len(chosen) * shares[labels[chosen]] / quotas[labels[chosen]]


def _statistics(
    statistics: WindowStatistics, take: Poses, frames: HostArray, *, mirrored: bool
) -> Iterator[HostArray]:
    """Those of the `frames`, which are in order, a block of the take at a time."""
    for block in np.unique(frames // BLOCK):
        start = max(block * BLOCK - statistics.history, 0)
        part = with_gaps_as_nan(take[:, start : (block + 1) * BLOCK + statistics.context])
        if mirrored:
            part = part[:, :, list(statistics.camera.partners)]
            part[..., int(statistics.camera.x_up)] *= -1
        yield statistics.at(part, frames[frames // BLOCK == block] - start)


def _telling_directions(rows: HostArray, targets: HostArray, weights: HostArray) -> HostArray:
    """The projection onto the directions in which a first regression's scores change most.

    They are the main axes of its gradients, as in the recursive feature machines of Radhakrishnan
    and others. Most statistics say nothing of the classes, and would only blur the distances.
    """
    scaled = rows / _mean_distance(rows)
    pivots = scaled[: _MOST_PIVOTS // 2]
    coefficients, gram = _regression(scaled, targets, weights, pivots), _kernel(pivots, pivots)
    scatter = np.zeros((rows.shape[1],) * 2)
    for column in coefficients.T:
        gradients = (gram * column) @ pivots - (gram @ column)[:, None] * pivots
        scatter += gradients.T @ gradients
    values, vectors = np.linalg.eigh(scatter)
    gains = (values[-_DIRECTIONS:].clip(0) / (values[-1] or 1)) ** 0.25
    projection = (vectors[:, -_DIRECTIONS:] * gains).astype(np.float32)
    return projection / _mean_distance(rows @ projection)


def _mean_distance(rows: HostArray) -> float:
    """The root mean square of the distances between rows."""
    return max(2 * float(rows.var(axis=0).sum()), 1e-6) ** 0.5


def _regression(
    rows: HostArray, targets: HostArray, weights: HostArray, pivots: HostArray
) -> HostArray:
    """The pivots' coefficients, by Nyström's method."""
    gram = _kernel(pivots, pivots).astype(np.float64)
    normal = _RIDGE * len(rows) * (gram + 1e-3 * np.eye(len(gram)))
    right = np.zeros((len(gram), targets.shape[1]))
    for some in even_slices(len(rows), BLOCK):
        roots = np.sqrt(weights[some, None])
        features = _kernel(rows[some], pivots) * roots
        normal += features.T @ features
        right += features.T @ (targets[some] * roots)
    return np.linalg.solve(normal, right)


def _least_gaps(spans: list[list[Span]], classes: int, most: float) -> HostArray:
    """Half the first decile of the time until a class comes again, or `most` if that is less."""
    gaps: list[list[int]] = [[] for _ in range(classes)]
    for own in spans:
        stops: dict[object, int] = {}
        for start, stop, label in own:
            if label in stops:
                gaps[label].append(start - stops[label])  # type: ignore[call-overload]
            stops[label] = stop
    return np.array([min(np.quantile(x, 0.1) / 2, most) if x else most for x in gaps])


def _least_rest(idle: HostArray, most: float) -> float:
    """The first decile of the runs of `idle` frames, or `most` if that is less."""
    starts, stops = np.flatnonzero(np.diff(idle, prepend=False, append=False)).reshape(-1, 2).T
    return min(float(np.quantile(stops - starts, 0.1)), most) if len(starts) else 0.0


def _squashed(statistics: HostArray, centres: HostArray, spreads: HostArray) -> HostArray:
    """From -1 to 1. A statistic of joints that are not seen takes its usual value."""
    return np.nan_to_num(np.tanh((statistics - centres) / spreads), copy=False)


def _kernel(rows: HostArray, pivots: HostArray) -> HostArray:
    squares = np.vecdot(rows, rows)[:, None] + np.vecdot(pivots, pivots) - 2 * rows @ pivots.T
    return np.exp(-squares)
