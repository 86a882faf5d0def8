"""What one would write with NumPy and TensorLy alone: the yardstick for every speed ratio.

One item at a time, in float64, with BLAS for the products and cached index tables.
"""

from functools import cache
from itertools import combinations_with_replacement, permutations

import numpy as np
from tensorly.decomposition import tucker
from tensorly.tenalg import multi_mode_dot


def hosvd(tensor, ranks):
    return tucker(tensor, rank=list(ranks), init="svd", n_iter_max=0)


def tepn(tensor, gamma):
    core, factors = hosvd(tensor, tensor.shape)
    return multi_mode_dot(np.copysign(abs(core) ** gamma, core), factors)


def moment(vectors):
    count, side = vectors.shape
    pairs = (vectors[:, None] * vectors[..., None]).reshape(count, side * side)
    return (vectors.T @ pairs).reshape((side,) * 3) / count


@cache
def _upper(side):
    triples = list(combinations_with_replacement(range(side), 3))
    return tuple(np.transpose(triples)), np.sqrt([len(set(permutations(t))) for t in triples])


def pool(vectors, gamma):
    where, factors = _upper(vectors.shape[1])
    return tepn(moment(vectors), gamma)[where] * factors


def gaussians(values, pivots, width):
    gain = ((pivots[1] - pivots[0]) / width) ** 0.5 * (2 / np.pi) ** 0.25
    return gain * np.exp(-np.square((values[..., None] - pivots) / width))


def sck(sequence, n_pivots=5, n_time_pivots=6):
    frames, joints, _ = sequence.shape
    clock = gaussians(np.linspace(0, 1, frames), np.linspace(0, 1, n_time_pivots), 0.5)
    places = gaussians(sequence, np.linspace(-1, 1, n_pivots), 0.6).reshape(frames, joints, -1)
    return np.hstack([pool(0.5**0.5 * np.c_[places[:, j], clock], 0.36) for j in range(joints)])


def projection_kernel(bases):
    count, _, rank = bases.shape
    columns = np.vstack(bases.swapaxes(1, 2))
    products = (columns @ columns.T).reshape(count, rank, count, rank)
    return np.einsum("iajb,iajb->ij", products, products)


def sum_product_kernel(tensors, rank):
    factors = [hosvd(tensor, [rank] * tensor.ndim).factors for tensor in tensors]
    modes = [np.exp(projection_kernel(np.array(x)) - rank) for x in zip(*factors, strict=True)]
    return (sum(modes) + np.prod(modes, axis=0)) / 2
