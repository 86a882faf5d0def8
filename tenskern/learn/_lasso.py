"""The lasso on a Gram matrix, for many targets at once.

Each target p has the code y that minimises ``y'Ky / 2 - p.y + penalty |y|_1``. The alternating
direction method of multipliers (ADMM) comes near it for a whole batch, in matrix products. An
active-set method goes on from there to the exact minimum. That takes a few exchanges of atoms,
where a path from zero would take thousands.
"""

import warnings

import numpy as np
from scipy.linalg import blas, lapack
from sklearn.exceptions import ConvergenceWarning

from tenskern._arrays import Array
from tenskern._engine import even_slices

_EPS = float(np.finfo(float).eps)
_BATCH = 128  # targets whose iterates stay in the cache together
_ROUNDS, _STEPS = 40, 15  # of ADMM; after each round, the targets that have settled leave
_RELAXATION = 1.8


def lasso(gram: Array, values: Array, vectors: Array, targets: Array, penalty: float) -> Array:
    """The (m, n) codes of (m, n) targets, with exact zeros for the atoms that are not used.

    `gram` is ``vectors diag(values) vectors'``, with positive values and entries of at most
    about 1. The part of a target outside its range is left out, since along that part there
    would be no minimum.
    """
    targets = targets @ vectors @ vectors.T
    codes, sizes = np.zeros_like(targets), np.abs(targets).max(axis=1)
    coded = np.flatnonzero(sizes > penalty)
    spectrum = values.astype(np.float32), vectors.astype(np.float32)
    for batch in (coded[part] for part in even_slices(len(coded), _BATCH)):
        units, penalties = targets[batch] / sizes[batch, None], penalty / sizes[batch]
        starts = _admm(*spectrum, units, penalties)
        for i, target, weight, start in zip(batch, units, penalties, starts, strict=True):
            codes[i] = sizes[i] * _minimum(gram, target, weight, start)
    return codes


def _admm(values: Array, vectors: Array, targets: Array, penalties: Array) -> Array:
    """Codes that use nearly the right atoms, found in float32.

    Each target has its own threshold, which is the penalty over ADMM's step. The iterates are
    kept in units of it. It follows the size of a typical coefficient, where ADMM is fastest.
    """
    starts, moving = np.zeros(targets.shape), np.arange(len(targets))
    pulls, thresholds = targets.astype(np.float32) @ vectors, np.full((len(targets), 1), 0.02)
    code, dual = np.zeros((2, *targets.shape), np.float32)
    for _ in range(_ROUNDS):
        damping = _RELAXATION / (values + penalties[moving, None] / thresholds)
        offset = (pulls[moving] * damping / thresholds).astype(np.float32)
        gain, signs = (values * damping).astype(np.float32), np.sign(code)
        for _ in range(_STEPS):
            total = (offset - (code - dual) @ vectors * gain) @ vectors.T
            total += code
            total -= (_RELAXATION - 1) * dual
            dual = total.clip(-1, 1, out=dual)
            code = np.subtract(total, dual, out=total)
        starts[moving] = code * thresholds
        used = np.count_nonzero(code, axis=1, keepdims=True).clip(1)
        growth = (1.3 * np.abs(code).sum(axis=1, keepdims=True) / used).clip(0.25, 4)
        code /= growth
        unsettled = np.count_nonzero(np.sign(code) != signs, axis=1) > 1
        moving, code, dual, thresholds = (
            x[unsettled] for x in (moving, code, dual, thresholds * growth)
        )
        if not len(moving):
            break
    return starts


def _minimum(gram: Array, target: Array, penalty: float, start: Array) -> Array:
    """The code at which no unused atom's slope passes the penalty, reached from `start`."""
    support = _Support(gram, start)
    for _ in range(10 * len(gram)):
        support.descend(target, penalty)
        code = np.zeros(len(gram))
        code[support.atoms] = support.weights
        if 5 * len(support.atoms) < len(gram):
            slopes = target - support.weights @ gram[support.atoms]
        else:
            slopes = target - blas.dsymv(1.0, gram.T, code)
        slopes[support.atoms] = 0
        atom = int(np.abs(slopes).argmax())
        excess, rounding = abs(slopes[atom]) - penalty, 16 * _EPS * (1 + np.abs(code).sum())
        if excess <= 1e-9 * penalty + rounding:
            return code
        support.enter(atom, np.sign(slopes[atom]), excess)
    message = "a sparse code is short of its minimum; raise alpha, or drop atoms that are alike"
    warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return code


class _Support:
    """Independent atoms, their signed weights, and the upper Cholesky factor of their products.

    Every move lowers the objective, and ends where a weight reaches zero; that atom then leaves.
    """

    def __init__(self, gram: Array, start: Array) -> None:
        atoms = np.flatnonzero(start)
        atoms = atoms[np.argsort(-np.abs(start[atoms]))]  # the last are the cheapest to drop
        factor, failed = lapack.dpotrf(gram.take(atoms, 0).take(atoms, 1).T, overwrite_a=True)
        count = failed - 1 if failed else len(atoms)
        dependent = factor.diagonal()[:count] ** 2 <= 1e-10 * gram.diagonal()[atoms[:count]]
        count = int(dependent.argmax()) if dependent.any() else count
        self.gram, self.factor = gram, np.asfortranarray(factor[:count, :count])
        self.atoms, self.weights = atoms[:count], start[atoms[:count]]
        self.signs = np.sign(self.weights)

    def descend(self, target: Array, penalty: float) -> None:
        """Go to the minimum over these atoms with these signs, or over those that remain."""
        while len(self.atoms):
            half = self._solve(target[self.atoms] - penalty * self.signs, transposed=True)
            if self._move(self._solve(half) - self.weights, 1.0) == 1.0:
                return

    def enter(self, atom: int, sign: float, excess: float) -> None:
        """Give `atom` weight, keeping the others' slopes, until its own slope has no `excess`.

        An atom that depends on the others has no curvature, so it enters only as one leaves.
        """
        weight, own, count = 0.0, self.gram[atom, atom], -1
        while count != len(self.atoms):
            count = len(self.atoms)
            column = self._solve(self.gram[atom, self.atoms], transposed=True)
            curvature = max(own - column @ column, _EPS * own)
            step = self._move(-sign * self._solve(column), max(excess, 0) / curvature)
            weight, excess = weight + step, excess - step * curvature
        factor = np.zeros((count + 1, count + 1), order="F")
        factor[:-1, :-1], factor[:-1, -1], factor[-1, -1] = self.factor, column, curvature**0.5
        self.factor, self.atoms = factor, np.append(self.atoms, atom)
        self.weights = np.append(self.weights, sign * weight)
        self.signs = np.append(self.signs, sign)

    def _move(self, direction: Array, most: float) -> float:
        """Step along `direction`, by `most` or until a weight is zero; returns the step."""
        (falling,) = (direction * self.signs < 0).nonzero()
        reach = -self.weights[falling] / direction[falling]
        step = max(float(reach.min(initial=most)), 0.0)
        self.weights += step * direction
        if step < most:
            self._drop(falling[reach.argmin()])
        return step

    def _drop(self, i: int) -> None:
        old, count = self.factor, len(self.atoms) - 1
        self.factor = new = np.zeros((count, count), order="F")
        new[:i, :i], new[:i, i:] = old[:i, :i], old[:i, i + 1 :]
        if i < count:  # the QR factorisation of the triangle below, with row i set under it
            rest = old[i:, i + 1 :]
            new[i:, i:] = lapack.dtpqrt(0, min(8, count - i), rest[1:], rest[:1])[0]
        kept = np.arange(count + 1) != i
        self.atoms, self.weights = self.atoms[kept], self.weights[kept]
        self.signs = self.signs[kept]

    def _solve(self, right: Array, *, transposed: bool = False) -> Array:
        return blas.dtrsv(self.factor, right, trans=transposed) if len(right) else right
