"""Whitened and logarithmic pooling, literally. They share no code with the library."""

import numpy as np

from tests.support.oracles import moment, pack


def _prepared(vectors, weights, centre, ridge):
    """The vectors, and the eigenpairs of their second moment with its ridge."""
    vectors = vectors - centre * np.average(vectors, axis=0, weights=weights)
    values, axes = np.linalg.eigh(moment(vectors, 2, weights))
    return vectors, values.clip(0) + ridge * values.sum(), axes


def whitened_pool(vectors, gamma=0.5, order=3, *, weights=None, ridge=1e-4, centre=False):
    """Of one (count, d) set. Without a ridge, directions that the set lacks stay empty."""
    vectors, values, axes = _prepared(vectors, weights, centre, ridge)
    kept = values > 1e-13 * values.max()
    whitener = axes[:, kept] * values[kept] ** ((gamma - 1) / 2) @ axes[:, kept].T
    return pack(moment(vectors @ whitener, order, weights))


def log_pool(vectors, *, weights=None, ridge=1e-4, centre=False):
    _, values, axes = _prepared(vectors, weights, centre, ridge)
    return pack(axes * np.log(values) @ axes.T)
