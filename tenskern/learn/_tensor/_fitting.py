"""Fitting: describe the pivots, tune the kernel on some of them, and solve for all the tensors."""

import hashlib
import math
from dataclasses import dataclass, replace

import numpy as np

from tenskern._arrays import Array
from tenskern._engine import even_slices
from tenskern._store import working_bytes
from tenskern._utils import progress_bar
from tenskern.backend import to_numpy
from tenskern.learn._base import Place
from tenskern.learn._tensor._evidence import STEPS
from tenskern.learn._tensor._input import Tensors
from tenskern.learn._tensor._model import Model, PivotKernel, rows_at_once, squared_distances
from tenskern.learn._tensor._preparation import Preparation
from tenskern.learn._tensor._relevance import weight_counts
from tenskern.learn._tensor._solving import (
    HeldOut,
    Problem,
    Summing,
    solved_exactly,
    solved_through_pivots,
)
from tenskern.learn._tensor._tuning import Tuning
from tenskern.learn._tensor._views import ENTRIES, WEIGHTED, Views

_MOST_PIVOTS, _FEWEST_PIVOTS, _MOST_TUNED, _FEWEST_SAMPLED = 2048, 64, 1000, 32
_FEW_PLACES = 20
_TUNED_ON_HELD_OUT = 6  # about how many of the kernel's numbers the groups' errors determine


@dataclass(frozen=True)
class Options:
    """An estimator's checked parameters."""

    ordered: tuple[int, ...] | None
    mode_names: tuple[str, ...]
    max_pivots: int | None
    generator: np.random.RandomState
    progress: bool


def fitted(
    tensors: Tensors, problem: Problem, options: Options, place: Place, summing: Summing
) -> tuple[Model, HeldOut, dict[str, float]]:
    """The model, its held-out predictions for training tensors, and the views' shares."""
    order = _drawing_order(problem, options.generator)
    views, features = _described(tensors, order, options, place)
    chosen = order[: len(features[ENTRIES])]
    pivots, problem = np.sort(chosen), problem.standardised(np.sort(order))

    most = min(_MOST_TUNED, math.isqrt(working_bytes() // (24 * len(features) + 240)))
    rows = np.searchsorted(pivots, np.sort(chosen[: max(most, _FEWEST_PIVOTS)]))
    with progress_bar(options.progress, STEPS, "step") as advance:
        tuning = Tuning(problem.evidence(pivots[rows]), rows, place, problem.classes is not None)
        kernel, shares, gram = tuning.kernel(views, features, lambda: advance(1))
    features.clear()  # only the views that the kernel kept stay in memory
    gram = _gram(kernel, place) if gram is None else gram
    if len(pivots) < len(order):
        model, held = solved_through_pivots(kernel, gram, tensors, problem, summing)
    else:
        model, held = solved_exactly(kernel, gram, problem, pivots)
    numbers = 0 if problem.groups is None else _TUNED_ON_HELD_OUT
    if WEIGHTED in shares:
        numbers += sum(weight_counts(views.entries_shape, views.preparation.ordered))
    worth = tuning.evidence.independent * len(order) / len(rows)
    return model, replace(held, optimism=numbers / worth), shares


def merged(tensors: Tensors, problem: Problem) -> Problem:
    """Copies of a tensor, target and group become one of more weight.

    They would pass for proof that there is no noise. Large sets keep them, as they seldom meet in
    the tuned subset. So do discrete tensors, whose repeats are draws in their own right: they take
    a few values many times over, or equal ones often differ in their targets.
    """
    if tensors.count > 16 * _MOST_PIVOTS:
        return problem
    first: dict[tuple[object, ...], int] = {}
    weights = np.zeros(tensors.count)
    for rows in even_slices(tensors.count, rows_at_once(tensors.shape)):
        for i, x in enumerate(tensors.raw(rows), rows.start):
            if problem.weights[i]:
                digest = hashlib.sha256(repr(x.shape).encode() + x.tobytes()).digest()
                group = None if problem.groups is None else problem.groups[i]
                key = digest, problem.targets[i].tobytes(), group
                weights[first.setdefault(key, i)] += problem.weights[i]
    places = len({(digest, group) for digest, _, group in first})
    few = places < _FEW_PLACES and np.count_nonzero(problem.weights) > 8 * places
    return problem if few or len(first) > 1.1 * places else replace(problem, weights=weights)


def _drawing_order(problem: Problem, generator: np.random.RandomState) -> Array:
    """The tensors that have weight, shuffled, with a few of every class first."""
    order = generator.permutation(np.flatnonzero(problem.weights))
    if problem.classes is None:
        return order
    by_class = np.argsort(problem.targets[order], kind="stable")
    labels = problem.targets[order[by_class]]
    turns = np.empty(len(order), dtype=int)
    turns[by_class] = np.arange(len(order)) - np.searchsorted(labels, labels)
    return order[np.argsort(turns.clip(max=16), kind="stable")]


def _described(
    tensors: Tensors, order: Array, options: Options, place: Place
) -> tuple[Views, dict[str, Array]]:
    """The views, and the features of as many of the first tensors in `order` as may be pivots.

    The features are in the order of the tensors in X.
    """
    shape, uneven = tensors.shape, tensors.uneven
    step = rows_at_once(shape)
    sample = np.sort(order[: min(max(2 * step, _FEWEST_SAMPLED), options.max_pivots or len(order))])
    batch = tensors.read(sample, shape, uneven)
    views = Views(
        Preparation.fitted(batch.tensors, options.ordered, uneven), options.mode_names, {}
    )
    known = {name: to_numpy(x) for name, x in views.features(batch, place).items()}
    views = replace(views, statistics=dict(sorted(views.statistics.items())))  # threads raced
    del batch

    memory, each = working_bytes(), sum(x[0].nbytes for x in known.values())
    most = min(_MOST_PIVOTS, math.isqrt(memory // 128), memory // 3 // each)
    pivots = np.sort(order[: options.max_pivots or max(most, _FEWEST_PIVOTS, len(sample))])
    if len(pivots) == len(sample):
        return views, known
    features, sampled = {}, np.isin(pivots, sample)
    for name in list(known):
        features[name] = np.empty((len(pivots), known[name].shape[1]), known[name].dtype)
        features[name][sampled] = known.pop(name)
    others = np.flatnonzero(~sampled)
    with progress_bar(options.progress, len(others), "tensor") as advance:
        for part in even_slices(len(others), step):
            batch = tensors.read(pivots[others[part]], shape, uneven)
            for name, x in views.features(batch, place).items():
                features[name][others[part]] = to_numpy(x)
            advance(part.stop - part.start)
    return views, features


def _gram(kernel: PivotKernel, place: Place) -> Array:
    placed, gram = kernel.placed(place), np.empty((kernel.count, kernel.count))
    for rows in even_slices(kernel.count, 256):
        gram[rows] = kernel.of_distances(
            squared_distances(x[rows], x, squares) * float(gain)
            for (x, squares), gain in zip(placed, kernel.gains, strict=True)
        )
    return gram
