"""Linear subspaces, held as orthonormal (..., d, p) bases."""

from tenskern.grassmann._angles import principal_angles
from tenskern.grassmann._distances import distance, pairwise_distances
from tenskern.grassmann._embeddings import plucker_coordinates, projection_embedding
from tenskern.grassmann._geodesics import exp, geodesic, log, parallel_transport
from tenskern.grassmann._means import ConvergenceWarning, mean
from tenskern.grassmann._random import random_subspaces
from tenskern.grassmann._subspace import ModeSubspaces, mode_subspaces, subspace

__all__ = [
    "ConvergenceWarning",
    "ModeSubspaces",
    "distance",
    "exp",
    "geodesic",
    "log",
    "mean",
    "mode_subspaces",
    "pairwise_distances",
    "parallel_transport",
    "plucker_coordinates",
    "principal_angles",
    "projection_embedding",
    "random_subspaces",
    "subspace",
]
