"""Work on a Gram matrix in place, or a strip at a time, so that a fit holds few of them.

A matrix that belongs to the caller travels as a read-only view, and is copied only when needed.
"""

from typing import Any

import numpy as np
from scipy import linalg

from tenskern._arrays import Array, using_backend
from tenskern._engine import Call, checking, even_slices, inverse_floor, tolerance
from tenskern.kernels._internal import slack, validate_gram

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
    negative, removed = np.searchsorted(values, 0), 2.0 if method == "flip" else 1.0
    values[:negative] *= 1 - removed
    compose(values, vectors, gram)
    return vectors[:, :negative] * removed**0.5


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
    if plain[0] >= -allowed * largest(plain):
        return None
    trial[:] = gram
    centred = spectrum(centre(trial), eigvals_only=True)
    conditional = centred[0] >= -max(allowed * largest(centred), rounding(gram) * largest(plain))
    if (found := "conditional" if conditional else "indefinite") in ENOUGH[needs]:
        return None
    return (
        f"is {WORDS[found]} on this data, with eigenvalues from {plain[0]:.4g} to {plain[-1]:.4g}"
    )


def _call(gram: Array) -> Call:
    """The precision in which the operators would take this matrix."""
    with using_backend("numpy"):
        return validate_gram("the Gram matrix", gram[:1, :1])[0]
