"""Work on a Gram matrix in place, or a strip at a time, so that a fit holds few of them.

A matrix that belongs to the caller travels as a read-only view, and is copied only when needed.
"""

from typing import Any

import numpy as np
from scipy import linalg

from tenskern._arrays import Array, using_backend
from tenskern._engine import Call, checking, even_slices, inverse_floor, tolerance
from tenskern._linalg import repair_slopes
from tenskern.kernels._internal import definiteness_of, slack, validate_gram

ENOUGH = {"definite": ("definite",), "conditional": ("definite", "conditional")}
WORDS = {"conditional": "only conditionally definite", "indefinite": "indefinite"}


def strips(side: int) -> list[slice]:
    """Runs of rows, each a small part of a large square matrix."""
    return even_slices(side, max(side // 32, 32))


def borrowed(name: str, gram: Array) -> Array:
    """A read-only view of the caller's finite, square matrix, if that is symmetric."""
    if checking():
        gap = max(np.abs(gram[rows] / 2 - gram[:, rows].T / 2).max() for rows in strips(len(gram)))
        if gap > tolerance(_call(gram)) * largest(gram) / 2:
            raise ValueError(
                f"{name} is not symmetric; it must be k(X, X), of one collection with itself"
            )
    view = gram.view()
    view.flags.writeable = False
    return view


def owned(gram: Array) -> Array:
    """`gram` as a float64 matrix that may be overwritten: itself, or else a copy."""
    return np.require(gram, float, ("C", "W", "E"))


def largest(gram: Array) -> float:
    """The largest magnitude among the entries."""
    return float(max(gram.max(), -gram.min()))


def rounding(gram: Array) -> float:
    """The fraction of the largest eigenvalue below which the others are rounding."""
    return inverse_floor(_call(gram), len(gram))


def centre(gram: Array) -> Array:
    """Subtract the items' mean in feature space, in place."""
    gram -= gram.mean(axis=1, keepdims=True)
    gram -= gram.mean(axis=0)
    return gram


def standardise(gram: Array, weights: Array) -> tuple[Array, float]:
    """Give the items of an owned matrix zero mean and unit variance in feature space, in place.

    Returns each item's kernel value with the weighted mean, and the variance. Items that do not
    vary count as having a variance of 1.
    """
    shares, floor = weights / weights.sum(), 64 * np.finfo(float).eps * largest(gram)
    means = gram @ shares
    gram -= means[:, None]
    gram -= shares @ gram
    variance = abs(float(shares @ gram.diagonal()))
    variance = variance if variance > floor else 1.0
    gram /= variance
    return means, variance


def first_copies(gram: Array) -> Array:
    """For each item, the index of the first item that the kernel cannot tell from it."""
    own, first = gram.diagonal(), np.empty(len(gram), int)
    for rows in strips(len(gram)):
        norms = own[rows, None] + own
        same = np.abs(norms - 2 * gram[rows]) <= 64 * np.finfo(gram.dtype).eps * np.abs(norms)
        first[rows] = same.argmax(axis=1)
    return first


def spectrum(gram: Array, **options: Any) -> Any:
    """`scipy.linalg.eigh` of an owned matrix, which it overwrites. The values ascend."""
    return linalg.eigh(gram.T, overwrite_a=True, check_finite=False, **options)


def leading_spectrum(gram: Array, count: int) -> tuple[Array, Array]:
    """The last `count` values and vectors of the `spectrum`."""
    side, diagonal = len(gram), gram.diagonal().copy()
    values, vectors = spectrum(gram, subset_by_index=(side - count, side - 1))
    if len(values) < count:  # LAPACK may lose values that tie; it has spared the lower triangle
        np.fill_diagonal(gram, diagonal)
        values, vectors = spectrum(gram, lower=False)
    return values[-count:], vectors[:, -count:]


def positive_spectrum(gram: Array, floor: float) -> tuple[Array, Array]:
    """The `spectrum`, less the values up to `floor` times the largest magnitude."""
    values, vectors = spectrum(gram)
    first = np.searchsorted(values, floor * np.abs(values).max(), side="right")
    return values[first:], vectors[:, first:]


def compose(values: Array, vectors: Array, out: Array) -> Array:
    """Write ``vectors diag(values) vectors'`` into `out`."""
    for rows in strips(len(out)):
        out[rows, : rows.stop] = vectors[rows] * values @ vectors[: rows.stop].T
        out[: rows.start, rows] = out[rows, : rows.start].T
    return out


def whitener(gram: Array, floor: float) -> Array:
    """Turn an owned matrix into its inverse square root, on its `positive_spectrum`."""
    values, vectors = positive_spectrum(gram, floor)
    return compose(values**-0.5, vectors, gram)


def repair(gram: Array, method: str) -> Array:
    """Clip or flip the negative eigenvalues of an owned matrix, in place.

    Returns the matrix F with which the repaired kernel's rows are ``k - k F F'``.
    """
    values, vectors = spectrum(gram)
    with using_backend("numpy"):
        slopes = repair_slopes(values, method)
    compose(values * slopes, vectors, gram)
    negative = np.searchsorted(values, 0)
    return vectors[:, :negative] * np.sqrt(1 - slopes[:negative])


def flaw(gram: Array, needs: str) -> str | None:
    """What keeps this matrix from being what is needed, in words, as `check_gram` judges it."""
    allowed, trial = slack(_call(gram)), np.array(gram, float, order="C")
    if needs != "definite":
        centre(trial)
    trial[np.diag_indices(len(gram))] += allowed * np.abs(trial.diagonal()).max()
    # A Cholesky factor proves it, at a fraction of the cost of the eigenvalues.
    if not linalg.lapack.dpotrf(trial.T, overwrite_a=True)[1]:
        return None
    trial[:] = gram
    plain = spectrum(trial, eigvals_only=True)
    trial[:] = gram
    centred = spectrum(centre(trial), eigvals_only=True)
    if (found := definiteness_of(_call(gram), plain, centred)) in ENOUGH[needs]:
        return None
    return (
        f"is {WORDS[found]} on this data, with eigenvalues from {plain[0]:.4g} to {plain[-1]:.4g}"
    )


def _call(gram: Array) -> Call:
    """The precision in which the operators would take this matrix."""
    with using_backend("numpy"):
        return validate_gram("the Gram matrix", gram[:1, :1])[0]
