"""The angles of one small pair of bases, where each array operation costs more than its work."""

import math
from functools import cache

import numpy as np

from tenskern._arrays import Array
from tenskern._engine import EPS, Call, Policy, are_small

_WIDE = 0.9  # up to this cosine, the sine that follows from it loses under one digit


def is_one_small_pair(policy: Policy, call: Call, X: Array, Y: Array, *rest: object) -> bool:
    return X.ndim == 2 and are_small(X, Y) and X.shape == Y.shape


def angles_of_one_pair(X: Array, Y: Array) -> tuple[list[float], list[float]] | None:
    """The angles' sines and cosines, or None unless both bases are orthonormal to rounding.

    One product holds the check of both bases, which then need no polishing, and their cosines.
    """
    rank, both = X.shape[1], np.concatenate((X, Y), axis=1)
    products, (identity, own) = both.T @ both, _blocks(rank)
    errors, cross = (products - identity) * own, products[:rank, rank:]
    if not np.vdot(errors, errors) <= rank * (8 * EPS["float64"]) ** 2:  # NaN fails too
        return None
    cosines = np.linalg.svd(cross, compute_uv=False).tolist()
    if cosines[0] <= _WIDE:
        return [math.sqrt(1 - cosine * cosine) for cosine in cosines], cosines
    return np.linalg.svd(Y - X @ cross, compute_uv=False).tolist()[::-1], cosines


@cache
def _blocks(rank: int) -> tuple[Array, Array]:
    """The identity of side ``2 rank``, and ones where a basis meets itself."""
    return np.eye(2 * rank), np.kron(np.eye(2), np.ones((rank, rank)))
