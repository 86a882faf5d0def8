"""Grassmann kernels, distances, geodesics and means."""

from functools import partial

import numpy as np

from tenskern import grassmann, kernels

from . import common, inputs, plain

SHAPES = [(731, 1024, 3), (500, 2304, 6), (1000, 20, 8)]
MATRICES = {
    "projection": kernels.grassmann_kernel,
    "binet-cauchy": partial(kernels.grassmann_kernel, embedding="binet-cauchy"),
    "geodesic": grassmann.pairwise_distances,
}


def bases(*shape):
    return np.linalg.qr(inputs.normal(*shape))[0]


def all_products(stack):
    """Every X_i' X_j, from one symmetric matrix product."""
    count, _, rank = stack.shape
    columns = np.vstack(stack.swapaxes(1, 2))
    return (columns @ columns.T).reshape(count, rank, count, rank).swapaxes(1, 2)


def plain_binet_cauchy(stack):
    return np.square(np.linalg.det(all_products(stack)))


def plain_geodesic(stack):
    """By arccos, which loses angles below 1e-8."""
    angles = np.arccos(np.minimum(np.linalg.svdvals(all_products(stack)), 1))
    return np.sqrt(np.square(angles).sum(axis=2))


PLAIN = {
    "projection": plain.projection_kernel,
    "binet-cauchy": plain_binet_cauchy,
    "geodesic": plain_geodesic,
}


class Matrix(common.Operator):
    """All pairs of 731 bases of 1,024 x 3."""

    params = [common.TARGETS, ["float64"], list(MATRICES)]
    param_names = ["target", "dtype", "matrix"]
    track_working_memory = None  # LargeGram tracks it

    def prepare(self, matrix):
        return partial(MATRICES[matrix], self.array(bases(*SHAPES[0])))


class PrincipalAngles(common.Operator):
    """4,000 pairs of bases of 100 x 5."""

    params = [common.TARGETS, ["float64"]]
    track_working_memory = None

    def prepare(self):
        return partial(grassmann.principal_angles, *self.array(bases(2, 4000, 100, 5)))


class KarcherMean(common.Operator):
    """8 sets of 50 bases of 200 x 5, about a radian from their centres."""

    params = [common.TARGETS, ["float64"]]
    track_working_memory = None

    def prepare(self):
        scattered = np.eye(200, 5) + 0.04 * inputs.normal(8, 50, 200, 5)
        return partial(grassmann.mean, self.array(np.linalg.qr(scattered)[0]))


class LargeGram(common.Operator):
    """The projection kernel of 20,000 bases of 20 x 8: 3.2 GB of output."""

    params = [["numpy-cpu", "pytorch-cuda", "cupy-cuda"], ["float64"]]
    time_call = None

    def prepare(self):
        return partial(kernels.grassmann_kernel, self.array(bases(20_000, 20, 8)))


class AgainstPlain(common.Comparison):
    """Random bases of shape (n, d, p)."""

    params = [list(PLAIN), SHAPES]
    param_names = ["matrix", "shape"]
    track_baseline_seconds = None  # the geodesic baselines are too slow to run twice

    def prepare(self, matrix, shape):
        stack = bases(*shape)
        return partial(PLAIN[matrix], stack), partial(MATRICES[matrix], stack)
