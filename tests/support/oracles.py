"""Literal implementations of the definitions. They share no code with the library."""

from functools import reduce
from itertools import combinations_with_replacement, permutations

import numpy as np


def relative(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    return np.linalg.norm(np.ravel(actual - expected)) / np.linalg.norm(np.ravel(expected))


def orthonormal(rng, *shape):
    return np.linalg.qr(rng.normal(size=shape))[0]


def spow(x, gamma):
    return np.sign(x) * np.abs(x) ** gamma


def outer(*vectors):
    return reduce(np.multiply.outer, vectors)


def unfold(x, mode):
    return np.moveaxis(x, mode, 0).reshape(x.shape[mode], -1)


def multiply(x, matrices):
    for mode, matrix in enumerate(matrices):
        x = np.moveaxis(np.tensordot(matrix, x, (1, mode)), 0, mode)
    return x


def factors(x):
    return [np.linalg.svd(unfold(x, m), full_matrices=False)[0] for m in range(x.ndim)]


def moment(features, order=3, weights=None):
    weights = np.ones(len(features)) if weights is None else weights
    return sum(w * outer(*[v] * order) for w, v in zip(weights, features, strict=True)) / sum(
        weights
    )


def symmetrize(x):
    return np.mean([x.transpose(axes) for axes in permutations(range(x.ndim))], axis=0)


def pack(x, weighted=True):
    tuples = list(combinations_with_replacement(range(len(x)), x.ndim))
    counts = [len(set(permutations(t))) if weighted else 1 for t in tuples]
    return x[tuple(np.array(tuples).T)] * np.sqrt(counts)


def flatten_spectrum(values, gamma, function, order=3):
    if function == "power":
        return spow(values, gamma)
    values = values / (order ** (-order / 2) if function == "maxexp-kappa" else abs(values).sum())
    if function.startswith("maxexp"):
        return np.sign(values) * (1 - (1 - np.minimum(abs(values), 1)) ** gamma)
    return np.tanh(gamma * values / 2) if function == "sigme" else np.arcsinh(gamma * values)


def tepn(x, gamma, function="power", floor=0.0):
    bases = factors(x)
    core = multiply(x, [basis.T for basis in bases])
    core = core * (abs(core) > floor * abs(core).max())
    return multiply(flatten_spectrum(core, gamma, function, x.ndim), bases)


def sepn(x, gamma, function="power"):
    result = np.empty_like(x)
    for index in np.ndindex(x.shape[2:]):
        values, vectors = np.linalg.eigh(x[:, :, *index])
        mapped = flatten_spectrum(values, gamma, function, x.ndim)
        result[:, :, *index] = vectors * mapped @ vectors.T
    return result


def pivot_map(u, count, bandwidth, low=-1.0, high=1.0):
    pivots = np.linspace(low, high, count)
    c = (pivots[1] - pivots[0]) * np.sqrt(2 / np.pi) / bandwidth
    return np.sqrt(c) * np.exp(-((np.asarray(u)[..., None] - pivots) ** 2) / bandwidth**2)


def spread(count):
    return np.linspace(0, 1, count) if count > 1 else np.array([0.5])


def sck_features(sequence, joint, n_pivots=5, n_time_pivots=6, time_weight=0.5):
    place = pivot_map(sequence[:, joint], n_pivots, 0.6).reshape(len(sequence), -1)
    time = pivot_map(spread(len(sequence)), n_time_pivots, 0.5, low=0.0)
    return np.hstack([np.sqrt(1 - time_weight) * place, np.sqrt(time_weight) * time])


def sck(sequence, gamma=0.36, order=3, **pivots):
    moments = [moment(sck_features(sequence, j, **pivots), order) for j in range(sequence.shape[1])]
    return np.concatenate([pack(tepn(x, gamma)) for x in moments])
