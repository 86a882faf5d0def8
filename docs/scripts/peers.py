"""Compare tenskern with UQpy and pymanopt, on ordinary and on hard input.

    python docs/scripts/peers.py

It prints Markdown tables, and fails if the values disagree. asv_bench/peers.py says how to install
the peers, and times them.
"""

import sys
from itertools import combinations

import numpy as np
from pymanopt.manifolds import Grassmann
from UQpy.dimension_reduction.grassmann_manifold.GrassmannOperations import GrassmannOperations
from UQpy.utilities import distances, kernels
from UQpy.utilities.GrassmannPoint import GrassmannPoint

from tenskern import grassmann
from tenskern.kernels import grassmann_kernel

DISTANCES = {
    "geodesic": distances.GeodesicDistance,
    "projection": distances.ProjectionDistance,
    "binet-cauchy": distances.BinetCauchyDistance,
    "asimov": distances.AsimovDistance,
    "fubini-study": distances.FubiniStudyDistance,
    "martin": distances.MartinDistance,
    "procrustes": distances.ProcrustesDistance,
    "spectral": distances.SpectralDistance,
}
KERNELS = {"projection": kernels.ProjectionKernel, "binet-cauchy": kernels.BinetCauchyKernel}


def points(bases):
    return [GrassmannPoint(basis) for basis in bases]


def uqpy_kernel(embedding, items):
    return KERNELS[embedding]().calculate_kernel_matrix(items, items)


def pymanopt_distances(bases):
    manifold = Grassmann(*bases.shape[1:])
    return np.array([manifold.dist(a, b) for a, b in combinations(bases, 2)])


def table(*rows):
    head, *body = ("| " + " | ".join(row) + " |" for row in rows)
    print(head, "|---" * len(rows[0]) + "|", *body, "", sep="\n", flush=True)


def comparisons():
    """(what, ours, theirs), on bases scattered about a radian from one centre."""
    noise = np.random.default_rng(0).normal(size=(20, 30, 4))
    X = np.linalg.qr(np.eye(30, 4) + 0.1 * noise)[0]
    items, upper, manifold = points(X), np.triu_indices(len(X), 1), Grassmann(30, 4)
    for name in KERNELS:
        yield f"UQpy's {name} kernel", grassmann_kernel(X, embedding=name), uqpy_kernel(name, items)
    for name, metric in DISTANCES.items():
        theirs = [metric().compute_distance(a, b) for a, b in combinations(items, 2)]
        yield f"UQpy's {name} distance", grassmann.pairwise_distances(X, metric=name)[upper], theirs
    tangents = grassmann.log(X[0], X[1:])
    ends = grassmann.exp(X[0], tangents)
    yield "UQpy's log", tangents, GrassmannOperations.log_map(items[1:], items[0])
    yield "UQpy's exp", ends, [x.data for x in GrassmannOperations.exp_map([*tangents], items[0])]
    centre = GrassmannOperations.karcher_mean(
        items, "GradientDescent", distances.GeodesicDistance(), tolerance=1e-13
    )
    ours = grassmann.mean(X, tol=1e-13)
    yield "UQpy's Karcher mean", ours @ ours.T, centre.data @ centre.data.T
    yield "pymanopt's distance", grassmann.pairwise_distances(X)[upper], pymanopt_distances(X)
    yield "pymanopt's log", tangents, [manifold.log(X[0], Y) for Y in X[1:]]
    yield "pymanopt's exp", ends, [manifold.exp(X[0], tangent) for tangent in tangents]


def values():
    errors = {what: np.abs(ours - np.array(theirs)).max() for what, ours, theirs in comparisons()}
    table(("against", "largest difference"), *((what, f"{x:.0e}") for what, x in errors.items()))
    if not all(error < 1e-11 for error in errors.values()):
        sys.exit("the values disagree")


def outcome(function, *arguments):
    try:
        return f"{np.linalg.norm(function(*arguments)):.4g}"
    except np.linalg.LinAlgError as error:
        return type(error).__name__


def hard():
    axes, manifold = np.eye(4), Grassmann(4, 2)
    plane, geodesic = axes[:, :2], distances.GeodesicDistance()
    measures = {
        "distance": (
            grassmann.distance,
            lambda *pair: geodesic.compute_distance(*points(pair)),
            manifold.dist,
        ),
        "norm of log": (
            grassmann.log,
            lambda X, Y: GrassmannOperations.log_map(points([Y]), GrassmannPoint(X)),
            manifold.log,
        ),
    }
    rows = [("input", "tenskern", "UQpy", "pymanopt")]
    for measure, what, Y in [
        ("distance", "angles 3e-9 and 4e-9", plane + axes[:, 2:] * [3e-9, 4e-9]),
        ("norm of log", "angles 0 and pi/2", axes[:, [0, 2]]),
    ]:
        rows.append((f"{measure} at {what}", *(outcome(f, plane, Y) for f in measures[measure])))
    table(*rows)


if __name__ == "__main__":
    values()
    hard()
