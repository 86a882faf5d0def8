"""The training sequences that `ActionClassifier` keeps, and the distances to them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from tenskern._engine import even_slices
from tenskern.learn._action_ridge import Distances, Model
from tenskern.learn._action_views import Bodies, Camera, describe, mirrors
from tenskern.learn._base import Place, to_host
from tenskern.learn._stored import record
from tenskern.skeleton import Layout

_BATCH = 256  # sequences described, or compared with, at a time
_LEAST_VARIANCE = 1e-6  # of unit descriptors; below it a view is blank, and must stay so
_LEAST_DURATION_VARIANCE = 0.05  # of log lengths, lest clips of one length make length matter


@record("action-pivots")
@dataclass(eq=False)
class KeptSequences:
    """Descriptors, centred and scaled so that two of them are 1 apart on average, in float32."""

    camera: Camera
    coordinates: int
    durations: Any  # log lengths
    rows: list[Any] = field(default_factory=list)  # like the next two, one for each view
    centres: list[Any] = field(default_factory=list)
    scales: list[Any] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        sequences: list[Any],
        layout: Layout,
        vertical: int,
        place: Place,
        advance: Callable[[int], None],
    ) -> Self:
        camera = Camera.fitted(Bodies.of(sequences, layout), layout, vertical)
        kept = cls(camera, sequences[0].shape[-1], np.empty(len(sequences)))
        kept.rows = [np.empty((len(sequences), len(index)), "float32") for index, _ in kept.mirrors]
        for some in even_slices(len(sequences), _BATCH):
            views, kept.durations[some] = kept._described(sequences[some], place)
            for rows, view in zip(kept.rows, views, strict=True):
                rows[some] = view
            advance(some.stop - some.start)

        for rows, (index, sign) in zip(kept.rows, kept.mirrors, strict=True):
            mean = rows.mean(axis=0, dtype=np.float64)
            variance = np.einsum("ij,ij->", rows, rows, dtype=np.float64) / len(rows) - mean @ mean
            # A centre that is its own mirror image keeps mirroring a permutation.
            kept.centres.append(((mean + sign * mean[index]) / 2).astype("float32"))
            kept.scales.append(np.float32(2 * max(variance, _LEAST_VARIANCE)) ** 0.5)
            rows -= kept.centres[-1]
            rows /= kept.scales[-1]
        return kept

    @cached_property
    def mirrors(self) -> list[tuple[Any, Any]]:
        return mirrors(self.camera.partners, self.coordinates)

    def own_distances(self, place: Place) -> Distances:
        return self._distances(self.rows, self.durations, place)

    def kernel_rows(
        self, sequences: list[Any], model: Model, place: Place, advance: Callable[[int], None]
    ) -> Iterator[tuple[slice, Any]]:
        """Batches of `sequences`, each with its kernel values against the kept ones."""
        for some in even_slices(len(sequences), _BATCH):
            views, durations = self._described(sequences[some], place)
            scaled = [(x - c) / s for x, c, s in zip(views, self.centres, self.scales, strict=True)]
            yield some, model.kernel(self._distances(scaled, durations, place))
            advance(some.stop - some.start)

    def _described(self, sequences: list[Any], place: Place) -> tuple[list[Any], Any]:
        bodies = Bodies.of(sequences, self.camera.layout)
        return describe(bodies, self.camera, place), np.log(bodies.frames[bodies.main])

    def _distances(self, views: list[Any], durations: Any, place: Place) -> Distances:
        sided = bool(self.camera.lefts)
        result = np.empty((1 + sided, len(views), len(durations), len(self.durations)))
        for v, (index, sign) in enumerate(self.mirrors):
            for some in even_slices(len(durations), _BATCH):
                x = views[v][some].astype(np.float64)
                sides = place(np.vstack([x, sign * x.take(index, axis=1)]) if sided else x)
                for kept in even_slices(len(self.durations), _BATCH):
                    y = self.rows[v][kept].astype(np.float64)
                    products = to_host(sides @ place(y).T).reshape(-1, len(x), len(y))
                    result[:, v, some, kept] = _squares(x)[:, None] + _squares(y) - 2 * products
        spread = 2 * max(float(self.durations.var()), _LEAST_DURATION_VARIANCE)
        return Distances(result, (durations[:, None] - self.durations) ** 2 / spread)


def _squares(rows: Any) -> Any:
    return np.einsum("ij,ij->i", rows, rows)
