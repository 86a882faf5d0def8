"""The lasso on a Gram matrix, for many targets at once.

Each target p has the code y that minimises ``y'Ky / 2 - p.y + penalty |y|_1``. The alternating
direction method of multipliers (ADMM) comes near it for the whole batch, in matrix products. An
active-set method then goes from there to the exact minimum, which takes a few exchanges of atoms
where a path from zero would take thousands.
"""

import warnings

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from sklearn.exceptions import ConvergenceWarning

from tenskern.backend._ops import Array

_EPS = float(np.finfo(float).eps)
_BATCH = 128  # targets whose iterates stay in the cache together
_ROUNDS, _STEPS = 40, 15  # of ADMM; between rounds, targets that have settled leave the batch
_RELAXATION = 1.8
_C = 1.0
_SETTLED = 1
STAT = [0, 0]


def lasso(gram: Array, values: Array, vectors: Array, targets: Array, penalty: float) -> Array:
    """The (m, n) codes of (m, n) targets, with exact zeros for the atoms that are not used.

    `gram` is ``vectors diag(values) vectors'``, with positive values and entries of about 1 at
    most. The part of a target that lies outside its range is left out, since along that part
    there would be no minimum.
    """
    targets = targets @ vectors @ vectors.T
    codes, sizes = np.zeros_like(targets), np.abs(targets).max(axis=1)
    coded = np.flatnonzero(sizes > penalty)
    single = values.astype(np.float32), vectors.astype(np.float32)
    for batch in np.split(coded, range(_BATCH, len(coded), _BATCH)):
        units, penalties = targets[batch] / sizes[batch, None], penalty / sizes[batch]
        starts = _admm(*single, units, penalties)
        for i, *problem in zip(batch, units, penalties, starts, strict=True):
            codes[i] = sizes[i] * _finish(gram, *problem)
    return codes


def _admm(values: Array, vectors: Array, targets: Array, penalties: Array) -> Array:
    """Sparse codes that use nearly the right atoms, in float32."""
    starts, moving = np.zeros(targets.shape), np.arange(len(targets))
    pulls = targets.astype(np.float32) @ vectors
    limits = np.full((len(targets), 1), 0.02, np.float32)  # the penalty over ADMM's step
    code, dual = np.zeros((2, *targets.shape), np.float32)
    for _ in range(_ROUNDS):
        step = (penalties[moving, None] / limits).astype(np.float32)
        offset, gain = (_RELAXATION * x / (values + step) for x in (pulls[moving], values))
        signs = np.sign(code)
        STAT[0] += len(moving) * _STEPS
        for _ in range(_STEPS):
            total = (offset - (code - dual) @ vectors * gain) @ vectors.T
            total += code
            total -= (_RELAXATION - 1) * dual
            dual = np.clip(total, -limits, limits)
            code = total - dual
        starts[moving] = code
        unsettled = (np.sign(code) != signs).sum(axis=1) > _SETTLED
        # Soft thresholding sorts the atoms fastest at about the size of a typical coefficient.
        used = np.count_nonzero(code, axis=1, keepdims=True).astype(np.float32)
        typical = _C * np.abs(code).sum(axis=1, keepdims=True) / used.clip(1)
        change = np.clip(typical / limits, 0.25, 4)
        moving, code, dual, limits = (
            x[unsettled] for x in (moving, code, dual * change, limits * change)
        )
        if not len(moving):
            break
    return starts


def _finish(gram: Array, target: Array, penalty: float, start: Array) -> Array:
    """The exact minimum, by exchanges of atoms that each lower the objective."""
    support = _Support(gram, start)
    for _ in range(10 * len(gram)):
        support.minimise(target, penalty)
        code = support.code()
        row = sparse.csr_array(
            (support.weights, support.atoms, [0, len(support.atoms)]), (1, len(gram))
        )
        slopes = target - (row @ gram)[0]
        slopes[support.atoms] = 0
        atom = int(np.abs(slopes).argmax())
        excess = abs(slopes[atom]) - penalty
        if excess <= 1e-9 * penalty + 16 * _EPS * (1 + np.abs(code).sum()):
            return code
        if not support.enter(atom, np.sign(slopes[atom]), excess):
            return code
    message = "a sparse code is short of its minimum; raise alpha, or drop atoms that are alike"
    warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return code


class _Support:
    """Independent atoms with their coefficients, and the Cholesky factor R of their products."""

    def __init__(self, gram: Array, start: Array) -> None:
        self.gram, atoms = gram, np.flatnonzero(start)
        atoms = atoms[np.argsort(-np.abs(start[atoms]))]  # the likeliest to leave cost least
        block = gram.take(atoms, 0).take(atoms, 1)
        factor, failed = lapack.dpotrf(block.T)
        weak = factor.diagonal() ** 2 <= 1e-10 * block.diagonal()
        count = min([*np.flatnonzero(weak), failed - 1 if failed else len(atoms)])
        self.atoms, self.factor = atoms[:count], np.asfortranarray(factor[:count, :count])
        self.weights = start[self.atoms]
        self.signs = np.sign(self.weights)

    def code(self) -> Array:
        code = np.zeros(len(self.gram))
        code[self.atoms] = self.weights
        return code

    def minimise(self, target: Array, penalty: float) -> None:
        while len(self.atoms):
            half = self._solve(target[self.atoms] - penalty * self.signs, transposed=True)
            if self._move(self._solve(half) - self.weights, 1.0) == 1.0:
                return

    def enter(self, atom: int, sign: float, excess: float) -> bool:
        weight = 0.0
        while True:
            column = self._solve(self.gram[atom, self.atoms], transposed=True)
            curvature = max(self.gram[atom, atom] - column @ column, _EPS * self.gram[atom, atom])
            count = len(self.atoms)
            step = self._move(-sign * self._solve(column), max(excess, 0) / curvature)
            weight, excess = weight + step, excess - step * curvature
            if len(self.atoms) == count:
                break
        factor = np.zeros((count + 1, count + 1), order="F")
        factor[:-1, :-1], factor[:-1, -1], factor[-1, -1] = self.factor, column, curvature**0.5
        self.factor, self.atoms = factor, np.append(self.atoms, atom)
        self.weights, self.signs = (
            np.append(self.weights, sign * weight),
            np.append(self.signs, sign),
        )
        return True

    def _move(self, direction: Array, most: float) -> float:
        STAT[1] += 1
        falling = np.flatnonzero(direction * self.signs < 0)
        reach = -self.weights[falling] / direction[falling]
        if not len(reach) or reach.min() >= most:
            self.weights += most * direction
            return most
        step = max(reach.min(), 0.0)
        self.weights += step * direction
        self._drop(falling[reach.argmin()])
        return step

    def _drop(self, i: int) -> None:
        old, count = self.factor, len(self.atoms) - 1
        self.factor = new = np.zeros((count, count), order="F")
        new[:i, :i], new[:i, i:] = old[:i, :i], old[:i, i + 1 :]
        if i < count:
            new[i:, i:] = lapack.dtpqrt(
                0, min(8, count - i), old[i + 1 :, i + 1 :], old[i : i + 1, i + 1 :]
            )[0]
        kept = np.arange(count + 1) != i
        self.atoms, self.weights, self.signs = (
            self.atoms[kept],
            self.weights[kept],
            self.signs[kept],
        )

    def _solve(self, right: Array, *, transposed: bool = False) -> Array:
        return lapack.dtrtrs(self.factor, right, trans=transposed)[0] if len(right) else right
