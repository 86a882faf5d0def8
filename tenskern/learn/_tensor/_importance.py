"""How much a model's scores depend on each index along each mode."""

from dataclasses import replace

import numpy as np

from tenskern._arrays import Array
from tenskern._engine import even_slices
from tenskern.learn._base import Place
from tenskern.learn._tensor._input import Tensors
from tenskern.learn._tensor._missing import mean_filled
from tenskern.learn._tensor._model import Model, rows_at_once
from tenskern.learn._tensor._relevance import ramps

_MOST_TENSORS, _MOST_RUNS, _MOST_RAMPS = 64, 64, 24


def index_weights(model: Model, tensors: Tensors, place: Place) -> list[Array]:
    """The mean squared change of the scores when a slice comes from another tensor, as shares."""
    kernel, preparation = model.kernel, model.kernel.views.preparation
    placed, shape = kernel.placed(place), preparation.shape
    generator = np.random.default_rng(0)
    count = min(_MOST_TENSORS, max(8, rows_at_once(shape)))
    rows = np.sort(generator.permutation(tensors.count)[:count])
    batch = tensors.read(rows, shape, preparation.uneven)
    order = generator.permutation(len(rows))
    own, other = batch.tensors, batch.tensors[np.roll(order, 1)[np.argsort(order)]]
    change = np.nan_to_num(other - own)

    def scores(x: Array) -> Array:
        return kernel.of_batch(replace(batch, tensors=x), place, placed) @ model.dual

    before, found = scores(own), []
    for mode, side in enumerate(shape):
        # A sudden change along an ordered mode would itself be a pattern, so it fades in and out.
        masks = ramps(side, _MOST_RAMPS).T if mode in preparation.ordered else _runs(side)
        view = (side, *[1] * (len(shape) - mode - 1))
        effects = [np.mean((scores(own + m.reshape(view) * change) - before) ** 2) for m in masks]
        weights = (effects / masks.sum(1)) @ masks
        if mode not in preparation.ordered and side > _MOST_RUNS:
            within = _associations(own, before, mode) + 1e-12
            weights = (effects / (masks @ within)) @ masks * within
        found.append(weights / weights.sum() if weights.any() else np.full(side, 1 / side))
    return found


def _runs(side: int) -> Array:
    """A mask for each index, or in a wide mode for each run of indices."""
    runs = even_slices(side, -(-side // _MOST_RUNS))
    return np.array([(np.arange(side) >= run.start) & (np.arange(side) < run.stop) for run in runs])


def _associations(x: Array, scores: Array, mode: int) -> Array:
    """How strongly each index's entries go with the scores, which divides a run's weight."""
    x = np.moveaxis(mean_filled(x, np.isnan(x)), mode + 1, 1)
    x = x - x.mean(0)
    x = x / np.abs(x).max(0).clip(1e-300)
    x = x / np.linalg.norm(x, axis=0).clip(1e-300)
    strength = np.tensordot(x, scores - scores.mean(0), (0, 0)) ** 4
    return strength.reshape(len(strength), -1).sum(1) / (strength.max() or 1)
