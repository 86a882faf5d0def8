"""The coefficients of a tuned kernel: exact for few tensors, and through pivots for many."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky
from scipy.linalg.blas import dsyrk
from scipy.linalg.lapack import dpotri
from scipy.ndimage import median

from tenskern._arrays import Array
from tenskern.learn._base import Place
from tenskern.learn._tensor._evidence import Evidence
from tenskern.learn._tensor._input import Tensors
from tenskern.learn._tensor._model import Model, PivotKernel

_FOLDS = 4


@dataclass(frozen=True)
class Problem:
    """What is known of each training tensor, apart from its entries.

    `targets` are the numbers of so many `classes`, or else (n, columns) values. The model is
    fitted to ``(targets - mean) / unit``, with a class as a row of zeros and a one.
    """

    targets: Array
    classes: int | None
    weights: Array
    groups: Array | None
    mean: Array = 0.0
    unit: Array = 1.0

    def standardised(self, rows: Array) -> "Problem":
        """With the mean and unit of the `rows` that count, whose weights then average 1.

        The `class_weights` are taken out, since a heavier class is no less noisy than the others.
        """
        usual = 1 if self.classes is None else self.class_weights()[self.targets]
        weights = self.weights / usual
        weights /= weights[rows].mean()
        if self.classes is not None:
            mean = np.bincount(self.targets, weights, self.classes) / len(rows)
            return replace(self, weights=weights, mean=mean, unit=np.ones(self.classes))
        mean = weights[rows] @ self.targets[rows] / len(rows)
        top = np.abs(self.targets[rows] - mean).max(0)
        top = np.where(np.ptp(self.targets[rows], axis=0) > 0, top, np.inf)
        spread = np.sqrt(weights[rows] @ ((self.targets[rows] - mean) / top) ** 2 / len(rows))
        return replace(self, weights=weights, mean=mean, unit=np.where(spread > 0, top, 0) * spread)

    def class_weights(self) -> Array:
        """The median weight of each class's tensors that count; 1 if none does."""
        live, medians = self.weights > 0, np.ones(self.targets.max() + 1)
        present = np.unique(self.targets[live])
        medians[present] = median(self.weights[live], self.targets[live], present)
        return medians

    def values(self, rows: slice | Array) -> Array:
        """The (n, columns) values that the model is fitted to."""
        targets = self.targets[rows]
        if self.classes is not None:
            targets = targets[:, None] == np.arange(self.classes)
        return (targets - self.mean) / np.where(self.unit > 0, self.unit, np.inf)

    def evidence(self, rows: Array) -> Evidence:
        groups = None if self.groups is None else self.groups[rows]
        return Evidence(self.values(rows), self.weights[rows], groups)

    def part(self, rows: slice) -> "Problem":
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, targets=self.targets[rows], weights=self.weights[rows], groups=groups)


@dataclass(frozen=True)
class HeldOut:
    """Scores and variances of some training `rows`, from models that had not seen their groups.

    `optimism` is how many numbers were fitted to these very tensors, for each independent one.
    """

    rows: Array
    scores: Array
    variances: Array
    weights: Array
    optimism: float = 0.0


@dataclass(frozen=True)
class Rows:
    """Training tensors' targets, the fold of each, and whether it is to be scored when held out."""

    problem: Problem
    folds: Array
    scored: Array

    def part(self, rows: slice) -> "Rows":
        return Rows(self.problem.part(rows), self.folds[rows], self.scored[rows])


@dataclass
class Sums:
    """With K the kernel against the pivots: each fold's K'WK (its lower triangle) and K'WY.

    `scored` holds the rows of K that are to be scored.
    """

    squares: list[Array]
    products: Array
    scored: list[Array]

    @classmethod
    def empty(cls, kernel: PivotKernel, rows: Rows) -> "Sums":
        side, columns = kernel.count, len(rows.problem.mean)
        squares = [np.zeros((side, side), order="F") for _ in range(_FOLDS)]
        return cls(squares, np.zeros((_FOLDS, side, columns)), [])

    @classmethod
    def of(
        cls,
        kernel: PivotKernel,
        tensors: Tensors,
        rows: Rows,
        place: Place,
        advance: Callable[[int], None],
    ) -> "Sums":
        sums, problem = cls.empty(kernel, rows), rows.problem
        for part, block in kernel.blocks(tensors, place):
            sums.scored.append(block[rows.scored[part]])
            roots = np.sqrt(problem.weights[part, None])
            block *= roots
            values = problem.values(part) * roots
            for fold in np.unique(rows.folds[part]):
                inside = rows.folds[part] == fold
                members = block[inside].T
                dsyrk(1.0, members, beta=1.0, c=sums.squares[fold], lower=True, overwrite_c=True)
                sums.products[fold] += members @ values[inside]
            advance(len(block))
        return sums

    def add(self, later: "Sums") -> None:
        """Take in the sums of the tensors that follow."""
        for square, more in zip(self.squares, later.squares, strict=True):
            square += more
        self.products += later.products
        self.scored += later.scored


# Finds the sums of all the tensors, in this process or on a cluster.
Summing: TypeAlias = Callable[[PivotKernel, Tensors, Rows], Sums]


def solved_exactly(
    kernel: PivotKernel, gram: Array, problem: Problem, rows: Array
) -> tuple[Model, HeldOut]:
    """The model whose pivots are all the training `rows`."""
    evidence, noise = problem.evidence(rows), kernel.weights.noise
    inverse = evidence.inverse(gram, noise)[0]
    dual = inverse @ evidence.targets
    scores, variances = evidence.held_out(inverse)
    variances += noise - noise / evidence.weights
    explained = inverse if problem.classes is None else None
    model = Model(kernel, dual, problem.mean, problem.unit, explained)
    scores = problem.mean + problem.unit * scores
    return model, HeldOut(rows, scores, variances.clip(noise), evidence.weights)


def solved_through_pivots(
    kernel: PivotKernel, gram: Array, tensors: Tensors, problem: Problem, summing: Summing
) -> tuple[Model, HeldOut]:
    """The best model within the span of the pivots, from one pass over all the tensors."""
    generator, live = np.random.default_rng(0), np.flatnonzero(problem.weights)
    groups = np.arange(tensors.count) if problem.groups is None else problem.groups
    folds = (generator.permutation(groups.max() + 1) % _FOLDS)[groups]
    scored = np.zeros(tensors.count, dtype=bool)
    scored[generator.permutation(live)[: max(kernel.count, 1024)]] = True
    sums = summing(kernel, tensors, Rows(problem, folds, scored))

    noise, diagonal = kernel.weights.noise, np.diag_indices(kernel.count)
    gram[diagonal] += 1e-5 * kernel.weights.diagonal
    rows, block = np.flatnonzero(scored), np.concatenate(sums.scored)
    sums.scored.clear()
    # The second term covers the rounding of the sums.
    ridge = 1e-15 * kernel.count * sum(np.diag(square).max() for square in sums.squares)
    prior = cholesky(gram, lower=True) if problem.classes is None else None

    def solved(kept: list[int]) -> Model:
        system = np.asfortranarray(gram.T * noise)
        system[diagonal] += ridge
        for fold in kept:
            system += sums.squares[fold]
        root = cho_factor(system, lower=True, overwrite_a=True)
        dual, explained = cho_solve(root, sums.products[kept].sum(0)), None
        if prior is not None:
            explained = np.tril(dpotri(root[0], lower=True, overwrite_c=True)[0])
            explained *= -noise
            explained += prior
            explained += np.tril(explained, -1).T
        return Model(kernel, dual, problem.mean, problem.unit, explained)

    if prior is not None:
        prior = dpotri(prior, lower=True, overwrite_c=True)[0]
    scores, variances = np.empty((len(rows), len(problem.mean))), np.ones(len(rows))
    for fold in np.unique(folds[rows]):
        model, inside = solved([f for f in range(_FOLDS) if f != fold]), folds[rows] == fold
        scores[inside] = model.scores(block[inside])
        if prior is not None:
            variances[inside] = model.variances(block[inside])
        del model
    del block
    return solved(list(range(_FOLDS))), HeldOut(rows, scores, variances, problem.weights[rows])
