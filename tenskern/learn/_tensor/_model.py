"""A fitted Gaussian process on the views of tensors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import even_slices, run_tasks, thread_count
from tenskern._store import working_bytes
from tenskern.backend import to_numpy
from tenskern.learn._base import Place
from tenskern.learn._stored import record
from tenskern.learn._tensor._evidence import Weights
from tenskern.learn._tensor._input import Batch, Tensors
from tenskern.learn._tensor._views import Views

_MOST_ROWS, _FEWEST_ROWS = 1024, 48


@record("tensor-kernel")
@dataclass(frozen=True)
class PivotKernel:
    """The learnt kernel between any tensors and the pivots, whose features it keeps.

    `gains` bring each view's squared distances to a median of 1.
    """

    views: Views
    pivots: dict[str, Array]
    gains: Array
    weights: Weights

    @property
    def count(self) -> int:
        return len(next(iter(self.pivots.values())))

    def blocks(self, tensors: Tensors, place: Place) -> Iterator[tuple[slice, Array]]:
        """Runs of the tensors, and the (rows, pivots) kernel of each, on the host."""
        placed, preparation = self.placed(place), self.views.preparation
        size = sum(x.shape[1] for x in self.pivots.values())
        most = rows_at_once(preparation.shape, 8 * size + 48 * self.count)
        for rows in even_slices(tensors.count, most):
            batch = tensors.read(rows, preparation.shape, preparation.uneven)
            yield rows, self.of_batch(batch, place, placed)

    def placed(self, place: Place) -> list[tuple[Array, Array]]:
        """Each view's pivots on the device, and their squared norms."""
        return [(place(x), place(np.einsum("ij,ij->i", x, x))) for x in self.pivots.values()]

    def of_batch(self, batch: Batch, place: Place, placed: list[tuple[Array, Array]]) -> Array:
        """The (rows, pivots) kernel of one batch, which the threads share out."""
        count = len(batch.tensors)
        block, threads = np.empty((count, self.count)), thread_count()

        def compute(rows: slice) -> None:
            features = self.views.features(batch.part(rows), place, self.pivots).values()
            block[rows] = self.of_distances(
                squared_distances(x, *pivots) * float(gain)
                for x, pivots, gain in zip(features, placed, self.gains, strict=True)
            )

        run_tasks(compute, even_slices(count, max(_FEWEST_ROWS, -(-count // threads))), threads)
        return block

    def of_distances(self, distances: Iterator[Array]) -> Array:
        """The kernel on the host, from each view's distances in turn."""
        weights, total, exponent = self.weights, 1.0, 0.0
        for d, weight, rate in zip(distances, weights.summed, weights.rates, strict=True):
            total += float(weight) * _decay(0.5 * d)
            exponent += float(rate) * d
        return to_numpy(total + weights.product * _decay(exponent))


@record("tensor-model")
@dataclass(frozen=True)
class Model:
    """Scores are ``mean + unit * k @ dual``, with k the kernel against the pivots.

    The targets explain ``k @ explained @ k.T`` of the prior variance; None if it is not needed.
    """

    kernel: PivotKernel
    dual: Array
    mean: Array
    unit: Array
    explained: Array | None

    def scores(self, block: Array) -> Array:
        return self.mean + self.unit * (block @ self.dual)

    def variances(self, block: Array) -> Array:
        """Of a new target, with its noise, in the units of the kernel."""
        weights = self.kernel.weights
        left = weights.diagonal - np.einsum("ij,ij->i", block @ self.explained, block)
        return left.clip(0) + weights.noise


def squared_distances(x: Array, pivots: Array, squares: Array) -> Array:
    distances = x @ pivots.T
    distances *= -2
    distances += squares
    distances += ops.sum(x * x, 1)
    return tl.clip(distances, 0.0)


def rows_at_once(shape: tuple[int, ...], more_bytes: int = 0) -> int:
    """How many tensors of a shape a quarter of the working memory can describe."""
    each = 120 * math.prod(shape) + 600 * min(max(shape), 1536) + 20_000 + more_bytes
    return max(1, min(_MOST_ROWS, working_bytes() // 4 // each))


def _decay(x: Array) -> Array:
    return tl.exp(-tl.clip(x, None, 60.0))  # subnormal results would be slow
