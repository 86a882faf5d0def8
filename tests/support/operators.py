"""The one table of operators: a small call of each, and the rules that the tests hold it to."""

from collections.abc import Callable
from enum import Flag, auto
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import tensorly as tl

from tenskern import algebra, contract, descriptors, epn, extend, grassmann, kernels
from tests.support import oracles
from tests.support.subspaces import cluster


class Rule(Flag):
    INTERFACE = auto()  # dtypes, devices, host data, chunks and precision (test_interface.py)
    BATCH = auto()  # empty and constant batches; outside kernels, a batch equals a loop (likewise)
    FINITE = auto()  # an item that is not finite is refused by its index (likewise)
    TRANSFORMS = auto()  # vmap, higher derivatives, compilers and exporters (test_transforms.py)
    GPU = auto()  # few launches, no waits, the data's device (test_gpu_rules.py, test_devices.py)


INTERFACE, BATCH, FINITE, TRANSFORMS, GPU = Rule
EVERY = ~Rule(0)
USUAL = INTERFACE | TRANSFORMS | GPU


class Operator(NamedTuple):
    make: Callable  # make(rng, n) is a batch of n items
    call: Callable
    rules: Rule = EVERY


def tensors(rng, n):
    return rng.normal(size=(n, 3, 4, 5))


def listed_tensors(rng, n):
    return list(tensors(rng, n))


def features(rng, n):
    return rng.normal(size=(n, 9, 4))


def few_features(rng, n):
    return rng.normal(size=(n, 3, 5))


def symmetric(rng, n):
    return np.stack([oracles.moment(v) for v in features(rng, n)])


def definite(rng, n):
    return np.stack([oracles.moment(v, 2) for v in features(rng, n)])


def bases(rng, n, side=6, rank=2):
    return oracles.orthonormal(rng, n, side, rank)


def near_bases(rng, n):
    return cluster(rng, n, 5, 2, 0.7)


def sequences(rng, n, frames=7):
    return rng.uniform(-1, 1, (n, frames, 2, 2))


def ragged(rng, n, longest=20):
    """At least 8 sequences, with more distinct lengths in a larger batch."""
    return [rng.uniform(-1, 1, (longest - i % min(longest - 1, n // 8), 2, 2)) for i in range(n)]


@extend.operator(item_axes=2)
def own_operator(chunk, power=1.5):
    return extend.ops.svdvals(chunk) ** power


@extend.kernel(item_axes=2, definiteness="definite")
def own_kernel(x, y):
    return (x.reshape(-1, 36) @ y.reshape(-1, 36).T) ** 2


def _own_eigh(x):
    values, vectors = extend.ops.eigh(x)
    return vectors * values[:, None, :]


def _rebuilt(decomposition):
    return algebra.multi_mode_product(*decomposition, order=3)


def _euclidean_centres(x):
    return kernels.soft_kmeans(x[1:], x[:2] / 2, n_iter=1, temperature=2, space="euclidean")[1]


EYE = np.eye(4).tolist()
ELSEWHERE = [[0.6, 0], [0, 0.8], [0.8, 0], [0, 0.6], [0, 0]]
FEW = {"n_pivots": 2, "n_time_pivots": 2, "gamma": 0.8}
POWERS = {"gamma": 0.4, "bandwidth": 3.0}
MASKED = {"order": 3, "max_iter": 2, "mask": (np.arange(20).reshape(4, 5) % 7 > 0).tolist()}
kernel, distances = kernels.grassmann_kernel, grassmann.pairwise_distances

# A row's name is its operator's, and after a hyphen whatever sets it apart from the first row.
_ROWS = {
    # These only rearrange and multiply, and so check no values.
    "contract": (features, lambda x: contract("bni,bnj,bnk->bijk", x, x, x), ~FINITE),
    "unfold": (tensors, lambda x: algebra.unfold(x, 1, order=3), ~FINITE),
    "fold": (features, lambda x: algebra.fold(x, 0, (9, 2, 2)), ~FINITE),
    "concatenate": (tensors, lambda x: algebra.concatenate([x, x], 3, order=3), ~FINITE),
    "mode_product": (tensors, lambda x: algebra.mode_product(x, EYE, 1, order=3), ~FINITE),
    "multi_mode_product": (
        tensors,
        lambda x: algebra.multi_mode_product(x, [x[0, 0]], [2], order=3),
        USUAL,
    ),
    # algebra
    "hosvd": (tensors, lambda x: algebra.hosvd(x, 2, order=3)[0]),
    "hosvd-share": (tensors, lambda x: _rebuilt(algebra.hosvd(x, 0.7, order=3))),
    "tucker": (tensors, lambda x: algebra.tucker(x, 2, order=3, max_iter=2)[0]),
    "tucker-masked": (tensors, lambda x: algebra.tucker(x, 2, **MASKED)[1][1], TRANSFORMS),
    "tucker-share": (
        tensors,
        lambda x: _rebuilt(algebra.tucker(x, 0.7, order=3, max_iter=1)),
        TRANSFORMS,
    ),
    "cp": (tensors, lambda x: algebra.cp(x, 2, order=3, max_iter=2)[1][2]),
    "cp-masked": (tensors, lambda x: algebra.cp(x, 2, **MASKED)[0], TRANSFORMS),
    "moment": (features, algebra.moment),
    "moment-centred": (features, partial(algebra.moment, order=2, centre=True), TRANSFORMS),
    "packed_moment": (features, lambda x: algebra.packed_moment(x, weights=list(range(9)))),
    "pack": (symmetric, algebra.pack),
    "unpack": (features, algebra.unpack),
    "symmetrize": (symmetric, algebra.symmetrize),
    "packed_transform": (
        features,
        lambda x: algebra.packed_transform(x[:, 0], x[:, 1:4, :2]),
        USUAL,
    ),
    "packed_contract": (features, lambda x: algebra.packed_contract(x[:, 0], x[0, 1, :2]), USUAL),
    "matrix_power": (definite, lambda x: algebra.matrix_power(x, 0.5)),
    "inverse_sqrt": (definite, algebra.inverse_sqrt),
    "matrix_log": (definite, algebra.matrix_log, USUAL),
    # epn
    "signed_power": (tensors, lambda x: epn.signed_power(x, 0.5)),
    "maxexp": (tensors, lambda x: epn.maxexp(x, 3)),
    "asinhe": (tensors, partial(epn.asinhe, gamma=2), USUAL),
    "sigme": (tensors, partial(epn.sigme, eta=2), USUAL),
    "matrix_maxexp": (definite, lambda x: epn.matrix_maxexp(x, 5)),
    "tepn": (tensors, lambda x: epn.tepn(x, 0.8)),
    "tepn-symmetric": (symmetric, lambda x: epn.tepn(x, 0.8, symmetric=True)),
    "tepn-matrices": (features, lambda x: epn.tepn(x, 0.8, order=2)),
    "tepn-maxexp": (tensors, partial(epn.tepn, gamma=4, function="maxexp"), TRANSFORMS),
    "sepn": (symmetric, lambda x: epn.sepn(x, 3, function="sigme")),
    "pool": (features, lambda x: epn.pool(x, 0.8)),
    "pool-weighted": (features, lambda x: epn.pool(x, 0.8, weights=list(range(9)))),
    "pool-slices": (features, lambda x: epn.pool(x, 0.8, method="sepn")),
    "pool-whiten": (features, partial(epn.pool, gamma=0.5, method="whiten"), USUAL),
    "pool-whiten-few": (
        few_features,
        partial(epn.pool, gamma=0.36, order=2, method="whiten"),
        TRANSFORMS,
    ),
    "pool-log": (
        features,
        partial(epn.pool, gamma=1, order=2, method="log", centre=True),
        TRANSFORMS,
    ),
    "pool-learnt": (
        features,
        lambda x: epn.pool(x, 0.5 + x[0, 0, 0] / 20, method="whiten"),
        TRANSFORMS,
    ),
    "power_euclidean_distance": (
        tensors,
        lambda x: epn.power_euclidean_distance(x, [[[1] * 5] * 4] * 3, 0.8),
    ),
    "power_euclidean_product": (
        tensors,
        lambda x: epn.power_euclidean_product(x, x[0], 0.8),
        TRANSFORMS | GPU,
    ),
    # grassmann
    "subspace": (features, lambda x: grassmann.subspace(x, 2)),
    "mode_subspaces": (tensors, lambda x: grassmann.mode_subspaces(x, 2, order=3).bases[2]),
    "mode_subspaces-zero": (
        features,
        lambda x: grassmann.mode_subspaces(x, 2, order=2, deficient="zero").bases[0],
        TRANSFORMS,
    ),
    "principal_angles": (
        near_bases,
        lambda x: grassmann.principal_angles(x[1:, None], x[:1]),
        USUAL,
    ),
    "distance": (bases, lambda x: grassmann.distance(x[1:], x[0]), TRANSFORMS | GPU),
    "distance-host": (
        near_bases,
        lambda x: grassmann.distance(ELSEWHERE, x, metric="fubini-study"),
        INTERFACE,
    ),
    "pairwise_distances": (near_bases, distances, USUAL),
    "pairwise_distances-projection": (near_bases, partial(distances, metric="projection"), USUAL),
    "pairwise_distances-martin": (bases, partial(distances, metric="martin"), TRANSFORMS | GPU),
    "pairwise_distances-asimov": (bases, partial(distances, metric="asimov"), GPU),
    "pairwise_distances-plucker": (
        near_bases,
        lambda x: distances(x[:2], x, metric="plucker"),
        INTERFACE,
    ),
    "pairwise_distances-ranks": (bases, lambda x: distances(x, x[:, :, :1]), GPU),
    "exp": (bases, lambda x: grassmann.exp(x[1:], x[0]), TRANSFORMS | GPU),
    "log": (bases, lambda x: grassmann.log(x[0], x[1:]), TRANSFORMS | GPU),
    "geodesic": (near_bases, lambda x: grassmann.geodesic(x[0], x[1:], 0.3), USUAL),
    "parallel_transport": (
        near_bases,
        lambda x: grassmann.parallel_transport(x[0], x[1:], x[1:]),
        USUAL,
    ),
    "mean-projection": (near_bases, partial(grassmann.mean, metric="projection"), USUAL),
    "mean-items": (bases, partial(grassmann.mean, max_iter=1), GPU),
    "mean-sets": (bases, lambda x: grassmann.mean(x.reshape(-1, 4, 6, 2), max_iter=1), GPU),
    "plucker_coordinates": (partial(bases, side=5, rank=3), grassmann.plucker_coordinates, USUAL),
    "projection_embedding": (bases, grassmann.projection_embedding, USUAL),
    # kernels
    "grassmann_kernel": (bases, kernel),
    "grassmann_kernel-polynomial": (bases, partial(kernel, kind="polynomial"), GPU),
    "grassmann_kernel-rbf": (bases, partial(kernel, kind="rbf"), TRANSFORMS),
    "grassmann_kernel-median": (bases, partial(kernel, kind="rbf", bandwidth="median"), GPU),
    "grassmann_kernel-laplace": (near_bases, partial(kernel, kind="laplace"), USUAL),
    "grassmann_kernel-volume": (near_bases, partial(kernel, embedding="binet-cauchy"), USUAL),
    "grassmann_kernel-volume-median": (
        bases,
        partial(kernel, embedding="binet-cauchy", kind="rbf", bandwidth="median"),
        GPU,
    ),
    "grassmann_kernel-volume-laplace": (
        bases,
        partial(kernel, embedding="binet-cauchy", kind="laplace"),
        GPU,
    ),
    "grassmann_kernel-wide": (
        partial(bases, side=14, rank=13),
        partial(kernel, embedding="plucker"),
        GPU,
    ),
    "sum_product_kernel": (tensors, lambda x: kernels.sum_product_kernel(x, rank=2)),
    "sum_product_kernel-gamma": (tensors, partial(kernels.sum_product_kernel, **POWERS), USUAL),
    "sum_product_kernel-learnt": (
        lambda rng, n: rng.normal(size=(n, 9, 2)),
        lambda x: kernels.sum_product_kernel(x, gamma=0.5 + x[0, 0, 0] / 20, bandwidth=3.0),
        TRANSFORMS,
    ),
    "sum_product_kernel-gamma-median": (
        tensors,
        partial(kernels.sum_product_kernel, gamma=0.5, bandwidth="median"),
        GPU,
    ),
    "sum_product_kernel-paired": (
        tensors,
        lambda x: kernels.sum_product_kernel(x[1:], x[:-1], **POWERS, diag=True, normalize=True),
        TRANSFORMS | GPU,
    ),
    "sum_kernel": (
        tensors,
        partial(kernels.sum_kernel, rank=2, modes=[2, 0], mode_weights=[1, 2]),
        TRANSFORMS,
    ),
    "sum_kernel-listed": (
        listed_tensors,
        partial(kernels.sum_kernel, rank=2, bandwidth="median"),
        GPU,
    ),
    "sum_kernel-plucker": (
        near_bases,
        lambda x: kernels.sum_kernel(x * x, rank=1, embedding="plucker", kind="laplace"),
        INTERFACE,
    ),
    "product_kernel": (
        features,
        lambda x: kernels.product_kernel(x, rank=2, uncertainty=[1 + x[:, 0, :2] ** 2] * 2),
        TRANSFORMS,
    ),
    "product_kernel-laplace": (
        tensors,
        partial(kernels.product_kernel, rank=2, kind="laplace"),
        GPU,
    ),
    "pooling_kernel": (few_features, kernels.pooling_kernel, TRANSFORMS),
    "pooling_kernel-normalized": (
        features,
        partial(kernels.pooling_kernel, normalize=True),
        TRANSFORMS | GPU,
    ),
    "pooling_kernel-many": (features, kernels.pooling_kernel, GPU),
    "dusk_kernel": (tensors, partial(kernels.dusk_kernel, rank=2, max_iter=1), TRANSFORMS),
    "dusk_kernel-median": (
        tensors,
        partial(kernels.dusk_kernel, rank=2, max_iter=2, bandwidth="median"),
        GPU,
    ),
    "nystroem_features": (bases, lambda x: kernels.nystroem_features(x, x[:2]), TRANSFORMS),
    "nystroem_features-drawn": (bases, lambda x: kernels.nystroem_features(x, 3), GPU),
    "soft_kmeans": (bases, _euclidean_centres, TRANSFORMS),
    "soft_kmeans-drawn": (
        bases,
        lambda x: kernels.soft_kmeans(x, 3, n_iter=2, space="grassmann")[0],
        GPU,
    ),
    "repair_gram": (
        features,
        lambda x: kernels.repair_gram(x[:, :4] + x[:, :4].swapaxes(1, 2)),
        TRANSFORMS,
    ),
    "repair_gram-definite": (definite, kernels.repair_gram, GPU),
    # descriptors
    "pivot_map": (tensors, descriptors.pivot_map),
    "sck": (partial(sequences, frames=12), partial(descriptors.sck, **FEW)),
    "sck-whiten": (sequences, partial(descriptors.sck, **FEW, method="whiten"), TRANSFORMS),
    "sck-ragged": (ragged, partial(descriptors.sck, **FEW), GPU),
    "sck-ragged-whiten": (ragged, partial(descriptors.sck, **FEW, method="whiten"), GPU),
    "sck_kernel": (partial(sequences, frames=12), descriptors.sck_kernel, ~GPU),
    "sck_kernel-ragged": (partial(ragged, longest=3), descriptors.sck_kernel, GPU),
    "sck_plus": (
        sequences,
        partial(descriptors.sck_plus, **FEW, window_lengths=[3, 5], method="whiten"),
        TRANSFORMS,
    ),
    "sck_plus-ragged": (ragged, partial(descriptors.sck_plus, **FEW), GPU),
    "dck": (
        partial(sequences, frames=6),
        partial(descriptors.dck, **FEW, bandwidth=1.0),
        TRANSFORMS,
    ),
    "dck-ragged": (ragged, partial(descriptors.dck, **FEW), GPU),
    "dck_plus": (
        sequences,
        partial(descriptors.dck_plus, **FEW, bandwidth=1.0, n_start_pivots=2),
        TRANSFORMS,
    ),
    "dck_plus-ragged": (ragged, partial(descriptors.dck_plus, **FEW), GPU),
    "dck_kernel": (partial(sequences, frames=3), descriptors.dck_kernel, TRANSFORMS),
    "dck_kernel-ragged": (partial(ragged, longest=3), descriptors.dck_kernel, GPU),
    # A user's own, through tenskern.extend.
    "own_operator": (features, own_operator, TRANSFORMS),
    "own_kernel": (features, own_kernel, TRANSFORMS),
    "own_kernel-normalized": (features, lambda x: own_kernel(x, x * x, normalize=True), TRANSFORMS),
    "own_eigh": (definite, _own_eigh, TRANSFORMS),
}
OPERATORS = {name: Operator(*row) for name, row in _ROWS.items()}

# One operator of each family meets every rule by default, and the others do so in CI.
FAMILIES = (
    *("contract", "pack", "matrix_power", "pool", "pool-whiten", "pairwise_distances"),
    *("sum_product_kernel", "sck"),
)


def names(rule):
    return [name for name, operator in OPERATORS.items() if rule in operator.rules]


def each_operator(rule, *, default=FAMILIES, leaving_out=()):
    """Runs a test for the `name` of each row with this rule, unless it holds a word left out."""
    kept = [name for name in names(rule) if not any(word in name for word in leaving_out)]
    cases = [pytest.param(x, marks=[pytest.mark.thorough] * (x not in default)) for x in kept]
    return pytest.mark.parametrize("name", cases)


def on_numpy(call, x):
    active = tl.get_backend()
    tl.set_backend("numpy")
    try:
        return call(x)
    finally:
        tl.set_backend(active)
