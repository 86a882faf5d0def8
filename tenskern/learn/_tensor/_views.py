"""The views: each turns a tensor into features, whose distances make one factor of the kernel."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import tensorly as tl

from tenskern._arrays import Array
from tenskern._engine import run_tasks, thread_count
from tenskern.algebra import mode_product, unfold
from tenskern.epn import pool
from tenskern.learn._base import Place
from tenskern.learn._stored import record
from tenskern.learn._tensor import _signals
from tenskern.learn._tensor._axes import principal_axes
from tenskern.learn._tensor._input import Batch
from tenskern.learn._tensor._patterns import patterns
from tenskern.learn._tensor._preparation import Preparation, shrunk
from tenskern.learn._tensor._ranks import needs_ranks, ranked
from tenskern.learn._tensor._statistics import Statistics

ENTRIES, DECORRELATED, WEIGHTED = "entries", "decorrelated entries", "weighted entries"
RANKED = "ranked entries"
GAINS = f"{WEIGHTED}/gains"  # the one statistic that is learnt from the targets

_MOST_COMPARED = 8192  # entries; a larger tensor is averaged before they are compared one by one
_MOST_THREADS = 4  # each holds one view's intermediate arrays
_MODE_AXES, _PATH_AXES, _SHORTEST_PATH = 48, 12, 4


@record("tensor-views")
@dataclass(frozen=True)
class Views:
    """All that is needed to describe new tensors."""

    preparation: Preparation
    mode_names: tuple[str, ...]
    statistics: dict[str, Array]

    def features(
        self, batch: Batch, place: Place, names: Iterable[str] | None = None
    ) -> dict[str, Array]:
        """(n, size) features on the device, for the views of these `names` or else for all."""
        batch, statistics = self.preparation(batch), Statistics(self.statistics)
        makers = _Description(self, statistics, batch, place).makers()
        chosen = list(names or makers)

        def describe(name: str) -> Array:
            return statistics.centred_rows(name, makers[name](name))

        found = run_tasks(describe, chosen, threads_for(batch.tensors.size))
        return dict(zip(chosen, found, strict=True))

    @property
    def entries_shape(self) -> tuple[int, ...]:
        """The shape in which entries are compared."""
        return tuple(self.statistics[f"{ENTRIES}/mean"].shape)


class _Description:
    """One batch, and the intermediate arrays that its views share."""

    def __init__(self, views: Views, statistics: Statistics, batch: Batch, place: Place) -> None:
        self.statistics, self.batch, self.place = statistics, batch, place
        self.x, self.mode_names = place(batch.tensors), views.mode_names
        self.order, self.shape = batch.tensors.ndim - 1, batch.tensors.shape[1:]
        self.ordered = tuple(
            mode for mode in views.preparation.ordered if self.shape[mode] >= _SHORTEST_PATH
        )
        self.small = shrunk(self.x, self.ordered, _MOST_COMPARED)
        self.locks: dict[str, threading.Lock] = {}
        self.results: dict[str, Array] = {}

    def shared(self, name: str, compute: Callable[[], Array]) -> Array:
        """An intermediate array, which the first view to need it computes, on whichever thread."""
        with self.locks.setdefault(name, threading.Lock()):
            if name not in self.results:
                self.results[name] = compute()
        return self.results[name]

    def makers(self) -> dict[str, Callable[[str], Array]]:
        """For each view that suits these tensors, a function from its name to its features."""
        makers: dict[str, Callable[[str], Array]] = {ENTRIES: lambda name: self.entries}
        if GAINS in self.statistics.values:
            makers[WEIGHTED] = self.weighted
        if self.statistics.on_host(f"{RANKED}/needed", self.small, needs_ranks):
            makers[RANKED] = partial(ranked, self.statistics, x=self.small)
        wide = [mode for mode, side in enumerate(self.shape) if side > 1]
        if wide:
            makers[DECORRELATED] = partial(self.decorrelated, modes=wide)
        for mode in wide if len(wide) > 1 else []:
            makers[f"covariance of {self.mode_names[mode]}"] = partial(self.covariance, mode=mode)
        for mode in self.ordered:
            makers |= self.makers_along(mode)
        if modes := tuple(sorted(sorted(self.ordered, key=lambda mode: self.shape[mode])[-3:])):
            along = _listed([self.mode_names[mode] for mode in modes])
            makers[f"local patterns along {along}"] = partial(
                patterns, self.statistics, x=self.x, modes=modes
            )
        if self.batch.lengths is not None:
            standardised = self.statistics.standardised
            makers["length"] = partial(standardised, x=self.place(self.batch.lengths))
            makers["spectrum at the original rate"] = partial(
                standardised, x=self.place(self.batch.spectra)
            )
        return makers

    def makers_along(self, mode: int) -> dict[str, Callable[[str], Array]]:
        def of_path(view: Callable[..., Array], **options: int) -> Callable[[str], Array]:
            return lambda name: view(self.statistics, name, self.path(mode), **options)

        steps = self.shape[mode]
        channels = min(_PATH_AXES, int(np.prod(self.shape)) // steps)
        slow = steps // (8 * (_signals.copies_of(channels, steps) - 1))
        makers: dict[str, Callable[[str], Array]] = {
            "changes": partial(self.changes, mode=mode),
            "dynamics": of_path(_signals.dynamics, lag=1),
            **({"slow dynamics": of_path(_signals.dynamics, lag=slow)} if slow > 1 else {}),
            "trajectory": of_path(_signals.trajectory),
            "spectrum": of_path(_signals.spectrum),
            "quantiles": of_path(_signals.quantiles),
        }
        return {f"{kind} along {self.mode_names[mode]}": maker for kind, maker in makers.items()}

    @property
    def entries(self) -> Array:
        return self.shared(ENTRIES, lambda: self.statistics.standardised(ENTRIES, self.small))

    def weighted(self, name: str) -> Array:
        return self.entries * self.place(self.statistics.values[GAINS])

    def decorrelated(self, name: str, modes: Sequence[int]) -> Array:
        """The entries under each mode's covariance to the power -1/4."""
        x = self.entries
        for mode in modes:
            shrinking = self.statistics.of(f"{name}/{mode}", x, partial(_shrinking, axis=mode + 1))
            if shrinking.shape[0] == shrinking.shape[1]:
                eye = tl.eye(shrinking.shape[0], **tl.context(x))
                x = mode_product(x, eye - shrinking.T @ shrinking, mode, order=self.order)
            else:
                part = mode_product(x, shrinking, mode, order=self.order)
                x = x - mode_product(part, shrinking, mode, order=self.order, transpose=True)
        return x

    def covariance(self, name: str, mode: int) -> Array:
        """The square root of one mode's Gram matrix, as in the sum-product kernel."""
        x = self.statistics.whitened(
            name, self.entries, mode, power=0.25, ridge=0.01, most=_MODE_AXES
        )
        vectors = unfold(x, mode, order=self.order).swapaxes(1, 2)
        return pool(vectors, 0.5, order=2, method="whiten", ridge=1e-4)

    def changes(self, name: str, mode: int) -> Array:
        before = (slice(None),) * (mode + 1)
        steps = self.small[(*before, slice(1, None))] - self.small[(*before, slice(-1))]
        return self.statistics.standardised(name, steps)

    def path(self, mode: int) -> Array:
        """The tensor read along a mode, with all the others reduced to their leading axes."""
        name, statistics = f"path {mode}", self.statistics

        def compute() -> Array:
            path = unfold(self.x, mode, order=self.order).swapaxes(1, 2)
            path = path - statistics.of(name, path, lambda x: x.mean((0, 2))[:, None])
            path = statistics.whitened(name, path, 0, power=0.25, ridge=1e-3, most=_PATH_AXES)
            return statistics.unit(name, path)

        return self.shared(name, compute)


def threads_for(numbers: int) -> int:
    """How many views to work on at once, for a batch of so many numbers."""
    return min(thread_count(), _MOST_THREADS) if numbers >= 2**14 else 1


def _shrinking(x: Array, axis: int) -> Array:
    """S, such that I - S'S shrinks the strong axes of a mode and leaves the weakest as they are."""
    values, axes = principal_axes(x, axis)
    gains = ((values + 0.1) / (values.min() + 0.1)) ** -0.25
    return axes * np.sqrt((1 - gains).clip(0))[:, None]


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
