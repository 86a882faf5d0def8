"""The training sequences that `ActionClassifier` keeps, and the distances to them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from tenskern._arrays import HostArray, LabelsLike
from tenskern._engine import even_slices, thread_count
from tenskern.learn._action._aspect import Proportions
from tenskern.learn._action._camera import Camera
from tenskern.learn._action._clips import Clips
from tenskern.learn._action._pooling import Mirror
from tenskern.learn._action._ridge import Distances
from tenskern.learn._action._threads import on_threads
from tenskern.learn._action._views import VIEWS, Anatomy, describe, mirrors, parts
from tenskern.learn._base import Place, to_host
from tenskern.learn._stored import record
from tenskern.skeleton._internal import Tree

BATCH = 128  # sequences that are compared with the kept ones at a time
DESCRIBED = 80  # sequences that a thread describes at a time
_FEW_ROWS = 16
_SMALL_PRODUCT = 900_000  # multiplications
_LEAST_VARIANCE = 1e-4  # of unit descriptors; below it a descriptor is blank, and must stay so
_LEAST_DURATION_VARIANCE = 0.05  # of log lengths, lest clips of one length make length matter


@dataclass(frozen=True)
class Descriptors:
    """Some sequences, ready to be compared with the kept ones."""

    rows: list[Any]  # (sequences, size) for each part
    spans: Any  # as in `Clips`, like the next
    motions: Any

    @property
    def durations(self) -> Any:
        return self.spans[:, 1] - self.spans[:, 0]

    def among(self, index: Any) -> "Descriptors":
        return Descriptors([x[index] for x in self.rows], self.spans[index], self.motions[index])


@record("action-kept-sequences")
@dataclass(eq=False)
class KeptSequences:
    """Descriptors, centred and scaled so that two of them are 1 apart on average.

    They are rounded to a byte an entry, which moves a distance by about a thousandth. The entries
    that mirroring leaves alone come first, and then those that it negates, so one pass over the
    descriptors gives the distances both to a sequence and to its mirror image.
    """

    camera: Camera
    anatomy: Anatomy
    coordinates: int
    several: bool  # whether the actions are of several bodies
    spans: Any = None
    motions: Any = None
    codes: list[Any] = field(default_factory=list)  # like the next three, one for each part
    steps: list[Any] = field(default_factory=list)  # what a code of 1 stands for in each row
    centres: list[Any] = field(default_factory=list)
    scales: list[float] = field(default_factory=list)
    proportions: Proportions | None = None

    @classmethod
    def of(
        cls, sequences: list[Any], camera: Camera, place: Place, advance: Callable[[int], None]
    ) -> Self:
        """Of clean sequences, and a camera that has not seen them yet."""
        tree = Tree(camera.layout)
        clips = Clips.of(camera.upright(sequences), tree, several=True)
        camera = camera.fitted(clips.poses[clips.first])
        several = len(clips.poses) > len(sequences)
        kept = cls(camera, Anatomy.of(camera), sequences[0].shape[-1], several)
        kept.spans, kept.motions = clips.spans, clips.motions
        kept.proportions = Proportions.of(sequences, camera.layout)
        tables = kept._rows(clips, place, advance)
        alone = np.mean(np.diff(clips.first, append=len(clips.poses)) == 1)
        # A second body in a few clips must not make one in a new clip seem far from all.
        least = [_LEAST_VARIANCE + float(alone) * (x.view == "between") for x in parts(several)]
        rounded = on_threads(
            lambda i: _rounded(tables[i], kept._bases[i].even, least[i]), range(len(tables))
        )
        kept.codes, kept.steps, kept.centres, kept.scales = map(list, zip(*rounded, strict=True))
        return kept

    @cached_property
    def own(self) -> Descriptors:
        """The kept sequences themselves."""
        rows = on_threads(lambda i: self.codes[i] * self.steps[i][:, None], range(len(self.codes)))
        return Descriptors(rows, self.spans, self.motions)

    def describe(self, sequences: list[Any], place: Place) -> Descriptors:
        """Of clean sequences."""
        clips = Clips.of(self.camera.upright(sequences), self._tree, several=self.several)
        tables = self._rows(clips, place, lambda _: None)
        for rows, centre, scale in zip(tables, self.centres, self.scales, strict=True):
            rows -= centre
            rows /= scale
        return Descriptors(tables, clips.spans, clips.motions)

    def distances(self, items: Descriptors, place: Place, among: Any = slice(None)) -> Distances:
        """From `items` to the kept sequences, or to those `among` them."""
        own = self.own.among(among)
        shape = (len(VIEWS) - (not self.several), len(items.spans), len(own.spans))
        even, odd = np.zeros((2, *shape), "float32")
        squares = [np.zeros((shape[0], count), "float32") for count in shape[1:]]
        bases, own_squares = self._bases, self._own_squares

        def fill(view: int) -> None:
            for i, part in enumerate(parts(self.several)):
                if part.view == VIEWS[view]:
                    x, y, cut = place(items.rows[i]), place(own.rows[i]), bases[i].even
                    even[view] -= 2 * part.weight * _products(x[:, :cut], y[:, :cut])
                    odd[view] += 2 * part.weight * _products(x[:, cut:], y[:, cut:])
                    squares[0][view] += part.weight * _squares(items.rows[i])
                    squares[1][view] += part.weight * own_squares[i][among]

        # BLAS's own threads would go on spinning, and slow the steps that follow.
        on_threads(fill, range(shape[0]), worthwhile=shape[1] > _FEW_ROWS)
        even += squares[0][:, :, None] + squares[1][:, None]
        views = np.stack([even - odd, even + odd]) if self.camera.sided else even[None]
        spread = 2 * max(float(np.log(self.own.durations).var()), _LEAST_DURATION_VARIANCE)
        ratios = np.log(items.durations[:, None]) - np.log(own.durations)
        return Distances(views, ratios**2 / spread)

    def _rows(self, clips: Clips, place: Place, advance: Callable[[int], None]) -> list[HostArray]:
        """A (sequences, size) table for each part, in its parity basis."""
        bases = self._bases
        tables = [np.empty((len(clips.first), x.size), "float32") for x in bases]

        def fill(some: slice) -> None:
            found = describe(clips.part(some), self.camera, self.anatomy, self.several, place)
            for table, basis, rows in zip(tables, bases, found, strict=True):
                basis.express(rows, table[some])
            advance(some.stop - some.start)

        on_threads(fill, even_slices(len(clips.first), DESCRIBED, thread_count()))
        return tables

    @cached_property
    def _tree(self) -> Tree:
        return Tree(self.camera.layout)

    @cached_property
    def _bases(self) -> list["_ParityBasis"]:
        found = mirrors(self.anatomy, self.coordinates, self.several)
        return [_ParityBasis(mirror, self.camera.sided) for mirror in found]

    @cached_property
    def _own_squares(self) -> list[Any]:
        return [_squares(rows) for rows in self.own.rows]


class _ParityBasis:
    """An orthonormal basis in which a mirror leaves `even` entries alone and negates the rest."""

    def __init__(self, mirror: Mirror, sided: bool) -> None:
        index, sign = mirror
        own = np.arange(len(index))
        if not sided:
            index, sign = own, np.ones_like(sign)
        even, odd = (np.flatnonzero((own < index) | (own == index) & (sign == x)) for x in (1, -1))
        self.size, self.even, self._first = len(index), len(even), np.r_[even, odd]
        self._second, self._signs = index[self._first], np.r_[sign[even], -sign[odd]]
        self._gains = np.where(self._first == self._second, 0.5, 0.5**0.5).astype("float32")

    def express(self, rows: HostArray, out: HostArray) -> None:
        """Write the coordinates of the `rows` in this basis to `out`."""
        for row, target in zip(rows, out, strict=True):
            row.take(self._second, out=target, mode="wrap")
            target *= self._signs
            target += row.take(self._first, mode="wrap")
            target *= self._gains


def _rounded(
    rows: HostArray, even: int, least_variance: float
) -> tuple[HostArray, HostArray, HostArray, float]:
    """One part's codes, steps, centre and scale. It overwrites the `rows`."""
    centre = np.full(len(rows), 1 / len(rows), "float32") @ rows
    rows -= centre
    scale = (2 * max(float(_squares(rows).mean()), least_variance)) ** 0.5
    # A centre that is its own mirror image keeps mirroring a change of signs.
    rows[:, even:] += centre[even:]
    centre[even:] = 0
    steps = np.maximum(np.maximum(rows.max(axis=1), -rows.min(axis=1)), 1e-12) / 127
    rows /= steps[:, None]
    return np.rint(rows, out=rows).astype("int8"), steps / scale, centre, scale


def _products(x: HostArray, y: LabelsLike) -> Any:
    """``x @ y.T``, on the host.

    For a few rows of x, BLAS spends most of its time copying y, which it skips for small products.
    """
    if not (isinstance(y, np.ndarray) and 1 < len(x) <= _FEW_ROWS and y.size):
        return to_host(x @ y.T)
    rows = max(min(16, _SMALL_PRODUCT // x.size), 1)
    whole = len(y) - len(y) % rows
    blocks = y[:whole].reshape(-1, rows, y.shape[1]) @ x.T
    return np.vstack([blocks.reshape(-1, len(x)), y[whole:] @ x.T]).T


def _squares(rows: HostArray) -> Any:
    return np.vecdot(rows, rows)
