"""Subspaces built at known angles, and what the definitions make of those angles."""

import numpy as np

from tests.support.oracles import orthonormal

METRICS = {
    "geodesic": lambda t: np.linalg.norm(t, axis=-1),
    "projection": lambda t: np.linalg.norm(np.sin(t), axis=-1),
    "binet-cauchy": lambda t: np.sqrt(-np.expm1(2 * log_volume(t))),
    "plucker": lambda t: np.sqrt(-2 * np.expm1(log_volume(t))),
    "asimov": lambda t: t.max(axis=-1),
    "fubini-study": lambda t: 2 * np.arcsin(np.sqrt(-0.5 * np.expm1(log_volume(t)))),
    "martin": lambda t: np.sqrt(-2 * log_volume(t)),
    "procrustes": lambda t: 2 * np.linalg.norm(np.sin(t / 2), axis=-1),
    "spectral": lambda t: 2 * np.sin(t.max(axis=-1) / 2),
}
EMBEDDINGS = ["projection", "binet-cauchy", "plucker", "geometric-mean"]
KINDS = ["linear", "polynomial", "rbf", "laplace", "binomial", "log"]


def log_volume(angles):
    """The log of the product of the cosines, through ``cos t = 1 - 2 sin^2(t / 2)``."""
    return np.log1p(-2 * np.sin(angles / 2) ** 2).sum(axis=-1)


def at_angles(angles, rng=None, *, side=None, surplus=0):
    """Bases X and Y at these angles; X has `surplus` more columns. `rng` hides the axes."""
    angles = np.asarray(angles, dtype=float)
    rank = len(angles)
    axes = np.eye(side or 2 * rank + surplus + 1)
    X = axes[:, : rank + surplus]
    Y = axes[:, :rank] * np.cos(angles) + axes[:, -rank:] * np.sin(angles)
    if rng is None:
        return X, Y
    turn = orthonormal(rng, *axes.shape)
    return tuple(turn @ B @ orthonormal(rng, B.shape[1], B.shape[1]) for B in (X, Y))


def cluster(rng, count, side, rank, spread):
    """Bases scattered about one random subspace, each in a basis of its own."""
    noise = spread * rng.normal(size=(count, side, rank)) / np.sqrt(side)
    bases = np.linalg.qr(orthonormal(rng, side, rank) + noise)[0]
    return bases @ orthonormal(rng, count, rank, rank)


def all_angles(X, Y):
    """The (n, m, min(p, q)) angles by ``arccos``: good for none below about 1e-4."""
    cosines = np.linalg.svd(X.swapaxes(1, 2)[:, None] @ Y, compute_uv=False)
    return np.arccos(cosines.clip(max=1))


def projector(bases):
    return bases @ bases.swapaxes(-1, -2)


def similarity(A, B, embedding):
    cross = A.T @ B
    if embedding == "projection":
        return (cross**2).sum()
    volume = np.linalg.svd(cross, compute_uv=False).prod()
    return volume ** {"binet-cauchy": 2, "plucker": 1}.get(embedding, 2 / min(cross.shape))


def kernel(X, Y, embedding, kind, bandwidth=1.0, degree=None, offset=1.0):
    """A Grassmann kernel, pair by pair. Columns may be weighted if the ranks are equal."""
    s = np.array([[similarity(A, B, embedding) for B in Y] for A in X])
    own = [np.array([similarity(A, A, embedding) for A in side]) for side in (X, Y)]
    most = np.minimum.outer(*own) if X.shape[2] != Y.shape[2] else np.add.outer(*own) / 2
    squares = np.where(most - s < 1e-13, 0, most - s) / bandwidth**2
    return {
        "linear": lambda: s,
        "polynomial": lambda: (offset + s) ** (degree or 2),
        "rbf": lambda: np.exp(-squares),
        "laplace": lambda: np.exp(-np.sqrt(squares)),
        "binomial": lambda: (1 + squares) ** -(degree or 1),
        "log": lambda: -np.log(1 + squares),
    }[kind]()


def assert_gradient(pt, function, *inputs, step=1e-6, tolerance=1e-6):
    """Autograd agrees with central differences, along random directions in every input."""
    rng = np.random.default_rng(1)
    leaves = [pt.leaf(x) for x in inputs]
    result = function(*leaves)
    probe = rng.normal(size=tuple(result.shape))
    (result * pt.array(probe)).sum().backward()
    for i, leaf in enumerate(leaves):
        for _ in range(2):
            direction = rng.normal(size=tuple(leaf.shape))
            ends = [
                pt.numpy(function(*pt.arrays([*inputs[:i], moved, *inputs[i + 1 :]])))
                for moved in (inputs[i] + step * direction, inputs[i] - step * direction)
            ]
            expected = ((ends[0] - ends[1]) * probe).sum() / (2 * step)
            actual = (pt.numpy(leaf.grad) * direction).sum()
            assert abs(actual - expected) <= tolerance * (1 + abs(expected)), (i, actual, expected)
