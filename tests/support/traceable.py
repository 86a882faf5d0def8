"""Every public operator as a function of one small stacked array, for transforms to act on."""

from functools import partial

import numpy as np

from tenskern import algebra, descriptors, epn, extend, grassmann, kernels
from tests.support import operators

tensors, features, definite, bases, symmetric = (
    operators.ALL[name][0]
    for name in ("hosvd", "moment", "matrix_power", "grassmann_kernel", "pack")
)
FEW = {"n_pivots": 2, "n_time_pivots": 2, "gamma": 0.8}
_MASKED = {"order": 3, "max_iter": 2, "mask": (np.arange(20).reshape(4, 5) % 7 > 0).tolist()}


def sequences(rng, n):
    return rng.uniform(-1, 1, (n, 7, 2, 2))


def wide(rng, n):
    return rng.normal(size=(n, 3, 5))


def ranks(rng, n):
    return np.linalg.qr(rng.normal(size=(n, 5, 3)))[0]


@extend.operator(item_axes=2)
def own_operator(chunk, power=1.5):
    return extend.ops.svdvals(chunk) ** power


@extend.kernel(item_axes=2, definiteness="definite")
def own_kernel(x, y):
    return (x.reshape(-1, 36) @ y.reshape(-1, 36).T) ** 2


def _eigh(x):
    values, vectors = extend.ops.eigh(x)
    return vectors * values[:, None, :]


# name: (how to make a batch of n inputs, the call)
CASES = {
    **operators.ALL,
    "multi_mode_product": (
        tensors,
        lambda x: algebra.multi_mode_product(x, [x[0, 0]], [2], order=3),
    ),
    "tucker-masked": (tensors, lambda x: algebra.tucker(x, 2, **_MASKED)[1][1]),
    "tucker-share": (
        tensors,
        lambda x: algebra.multi_mode_product(*algebra.tucker(x, 0.7, order=3, max_iter=1), order=3),
    ),
    "cp-masked": (tensors, lambda x: algebra.cp(x, 2, **_MASKED)[0]),
    "moment-centred": (features, partial(algebra.moment, order=2, centre=True)),
    "matrix_log": (definite, algebra.matrix_log),
    "packed_transform": (features, lambda x: algebra.packed_transform(x[:, 0], x[:, 1:4, :2])),
    "packed_contract": (features, lambda x: algebra.packed_contract(x[:, 0], x[:, 1, :2])),
    "asinhe": (tensors, partial(epn.asinhe, gamma=2)),
    "sigme": (tensors, partial(epn.sigme, eta=2)),
    "tepn-maxexp": (tensors, partial(epn.tepn, gamma=4, function="maxexp")),
    "pool-whiten": (features, partial(epn.pool, gamma=0.5, method="whiten")),
    "pool-whiten-few": (wide, partial(epn.pool, gamma=0.36, order=2, method="whiten")),
    "pool-log": (features, partial(epn.pool, gamma=1, order=2, method="log", centre=True)),
    "pool-learnt": (features, lambda x: epn.pool(x, 0.5 + x[0, 0, 0] / 20, method="whiten")),
    "power_euclidean_distance": operators.ALL["power_euclidean"],
    "power_euclidean_product": (tensors, lambda x: epn.power_euclidean_product(x, x[0], 0.8)),
    "mode_subspaces-zero": (
        features,
        lambda x: grassmann.mode_subspaces(x, 2, order=2, deficient="zero").bases[0],
    ),
    "principal_angles": (bases, lambda x: grassmann.principal_angles(x[1:], x[0])),
    "distance": (bases, lambda x: grassmann.distance(x[1:], x[0])),
    **{
        f"pairwise_distances-{metric}": (
            bases,
            partial(grassmann.pairwise_distances, metric=metric),
        )
        for metric in ("geodesic", "projection", "martin")
    },
    "exp": (bases, lambda x: grassmann.exp(x[1:], x[0])),
    "log": (bases, lambda x: grassmann.log(x[0], x[1:])),
    "geodesic": (bases, lambda x: grassmann.geodesic(x[0], x[1:], 0.3)),
    "parallel_transport": (bases, lambda x: grassmann.parallel_transport(x[0], x[1:], x[1:])),
    "mean-projection": (bases, partial(grassmann.mean, metric="projection")),
    "plucker_coordinates": (ranks, grassmann.plucker_coordinates),
    "projection_embedding": (bases, grassmann.projection_embedding),
    "grassmann_kernel-rbf": (bases, partial(kernels.grassmann_kernel, kind="rbf")),
    "grassmann_kernel-volume": (bases, partial(kernels.grassmann_kernel, embedding="binet-cauchy")),
    "grassmann_kernel-laplace": (bases, partial(kernels.grassmann_kernel, kind="laplace")),
    "sum_kernel": (tensors, partial(kernels.sum_kernel, rank=2, modes=[2, 0], mode_weights=[1, 2])),
    "product_kernel": (
        features,
        lambda x: kernels.product_kernel(x, rank=2, uncertainty=[1 + x[:, 0, :2] ** 2] * 2),
    ),
    "pooling_kernel": (wide, kernels.pooling_kernel),
    "dusk_kernel": (tensors, partial(kernels.dusk_kernel, rank=2, max_iter=1)),
    "nystroem_features": (bases, lambda x: kernels.nystroem_features(x, x[:2])),
    "soft_kmeans": (
        bases,
        lambda x: kernels.soft_kmeans(x[1:], x[:2] / 2, n_iter=1, temperature=2, space="euclidean")[
            1
        ],
    ),
    "repair_gram": (features, lambda x: kernels.repair_gram(x[:, :4] + x[:, :4].swapaxes(1, 2))),
    "sck": (sequences, partial(descriptors.sck, **FEW)),
    "sck-whiten": (sequences, partial(descriptors.sck, **FEW, method="whiten")),
    "sck_plus": (
        sequences,
        partial(descriptors.sck_plus, **FEW, window_lengths=[3, 5], method="whiten"),
    ),
    "dck": (sequences, partial(descriptors.dck, **FEW, bandwidth=1.0)),
    "dck_plus": (sequences, partial(descriptors.dck_plus, **FEW, bandwidth=1.0, n_start_pivots=2)),
    "dck_kernel": (lambda rng, n: sequences(rng, n)[:, :3], descriptors.dck_kernel),
    "own-operator": (features, own_operator),
    "own-kernel": (features, own_kernel),
    "own-eigh": (definite, _eigh),
}
del CASES["power_euclidean"]
# One of each family runs by default; the others are behind the marker `thorough`.
FAMILIES = ["pack", "matrix_power", "pool", "pool-whiten", "distance", "sum_product_kernel"]
