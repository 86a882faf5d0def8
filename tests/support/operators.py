"""One small call of every core operator, for the rules that all of them must keep."""

import numpy as np

from tenskern import algebra, contract, descriptors, epn, grassmann, kernels
from tests.support import oracles


def _tensors(rng, n):
    return rng.normal(size=(n, 3, 4, 5))


def _features(rng, n):
    return rng.normal(size=(n, 9, 4))


def _symmetric(rng, n):
    return np.stack([oracles.moment(v) for v in _features(rng, n)])


def _definite(rng, n):
    return np.stack([oracles.moment(v, 2) for v in _features(rng, n)])


def _sequences(rng, n):
    return rng.uniform(-1, 1, (n, 12, 2, 2))


def _bases(rng, n):
    return oracles.orthonormal(rng, n, 6, 2)


def _rebuilt(decomposition):
    return algebra.multi_mode_product(*decomposition, order=3)


_IDENTITY = np.eye(4).tolist()
# name: (how to make a batch of n inputs, the call)
REARRANGING = {
    "contract": (_features, lambda x: contract("bni,bnj,bnk->bijk", x, x, x)),
    "unfold": (_tensors, lambda x: algebra.unfold(x, 1, order=3)),
    "fold": (_features, lambda x: algebra.fold(x, 0, (9, 2, 2))),
    "concatenate": (_tensors, lambda x: algebra.concatenate([x, x], 3, order=3)),
    "mode_product": (_tensors, lambda x: algebra.mode_product(x, _IDENTITY, 1, order=3)),
}
CHECKED = {
    "hosvd": (_tensors, lambda x: algebra.hosvd(x, 2, order=3)[0]),
    "hosvd-share": (_tensors, lambda x: _rebuilt(algebra.hosvd(x, 0.7, order=3))),
    "tucker": (_tensors, lambda x: algebra.tucker(x, 2, order=3, max_iter=2)[0]),
    "cp": (_tensors, lambda x: algebra.cp(x, 2, order=3, max_iter=2)[1][2]),
    "moment": (_features, algebra.moment),
    "packed_moment": (_features, lambda x: algebra.packed_moment(x, weights=list(range(9)))),
    "pack": (_symmetric, algebra.pack),
    "unpack": (_features, algebra.unpack),
    "symmetrize": (_symmetric, algebra.symmetrize),
    "matrix_power": (_definite, lambda x: algebra.matrix_power(x, 0.5)),
    "inverse_sqrt": (_definite, algebra.inverse_sqrt),
    "signed_power": (_tensors, lambda x: epn.signed_power(x, 0.5)),
    "maxexp": (_tensors, lambda x: epn.maxexp(x, 3)),
    "matrix_maxexp": (_definite, lambda x: epn.matrix_maxexp(x, 5)),
    "tepn": (_tensors, lambda x: epn.tepn(x, 0.8)),
    "tepn-symmetric": (_symmetric, lambda x: epn.tepn(x, 0.8, symmetric=True)),
    "tepn-matrices": (_features, lambda x: epn.tepn(x, 0.8, order=2)),
    "sepn": (_symmetric, lambda x: epn.sepn(x, 3, function="sigme")),
    "pool": (_features, lambda x: epn.pool(x, 0.8)),
    "pool-weighted": (_features, lambda x: epn.pool(x, 0.8, weights=list(range(9)))),
    "pool-slices": (_features, lambda x: epn.pool(x, 0.8, method="sepn")),
    "power_euclidean": (
        _tensors,
        lambda x: epn.power_euclidean_distance(x, [[[1] * 5] * 4] * 3, 0.8),
    ),
    "subspace": (_features, lambda x: grassmann.subspace(x, 2)),
    "mode_subspaces": (_tensors, lambda x: grassmann.mode_subspaces(x, 2, order=3).bases[2]),
    "grassmann_kernel": (_bases, kernels.grassmann_kernel),
    "sum_product_kernel": (_tensors, lambda x: kernels.sum_product_kernel(x, rank=2)),
    "pivot_map": (_tensors, descriptors.pivot_map),
    "sck": (_sequences, lambda x: descriptors.sck(x, n_pivots=2, n_time_pivots=2, gamma=0.8)),
    "sck_kernel": (_sequences, descriptors.sck_kernel),
}
ALL = REARRANGING | CHECKED
