"""What one would write with NumPy and TensorLy alone: the yardstick for every speed ratio.

In float64, with BLAS for the products and cached index tables, and with no checks. Tensors and
sequences go one at a time; stacks of matrices go to NumPy whole.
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
    pairs = (vectors[:, :, None] * vectors[:, None]).reshape(count, side * side)
    return (pairs.T @ vectors).reshape((side,) * 3) / count


@cache
def upper_triples(side):
    """The sorted index triples, as three arrays, and the root of how often each occurs."""
    triples = list(combinations_with_replacement(range(side), 3))
    return tuple(np.transpose(triples)), np.sqrt([len(set(permutations(t))) for t in triples])


def pack(tensor):
    where, factors = upper_triples(len(tensor))
    return tensor[where] * factors


def pool(vectors, gamma):
    return pack(tepn(moment(vectors), gamma))


def square_roots(matrices):
    values, vectors = np.linalg.eigh(matrices)
    return vectors * np.sqrt(values.clip(0))[:, None] @ vectors.swapaxes(1, 2)


def gaussians(values, pivots, width):
    gain = ((pivots[1] - pivots[0]) / width) ** 0.5 * (2 / np.pi) ** 0.25
    return gain * np.exp(-np.square((values[..., None] - pivots) / width))


def _pool_joints(poses, time, n_pivots=5):
    blocks = []
    for track in poses.swapaxes(0, 1):
        place = gaussians(track, np.linspace(-1, 1, n_pivots), 0.6).reshape(len(track), -1)
        blocks.append(pool(np.hstack([place * 0.5**0.5, time]), 0.36))
    return np.concatenate(blocks)


def sck(sequence, n_pivots=5, n_time_pivots=6):
    clock = gaussians(np.linspace(0, 1, len(sequence)), np.linspace(0, 1, n_time_pivots), 0.5)
    return _pool_joints(sequence, clock * 0.5**0.5, n_pivots)


def sck_plus(sequence):
    """Lists every frame of every window."""
    frames, positions = [], []
    for rank, length in enumerate(range(6, min(len(sequence), 24) + 1, 2)):
        count = len(sequence) - length + 1
        start, offset = np.indices((count, length)).reshape(2, -1)
        where = start / (count - 1) if count > 1 else start + 0.5
        frames.append(start + offset)
        positions.append([offset / (length - 1), where, np.full(len(start), rank / 9)])
    clocks = zip(np.hstack(positions), (5, 5, 3), strict=True)
    time = np.hstack([gaussians(x, np.linspace(0, 1, z), 0.5) for x, z in clocks])
    return _pool_joints(sequence[np.concatenate(frames)], time / 6**0.5)


def dck(sequence):
    """One exponential for each pair of frames and each pivot."""
    times = np.linspace(0, 1, len(sequence))
    clock = gaussians(times, np.linspace(0, 1, 6), 0.3)
    weights = np.exp(-8 * np.subtract.outer(times, times) ** 2)
    np.fill_diagonal(weights, 0)
    weights /= weights.sum()
    blocks, lower = [], np.tri(6, k=-1, dtype=bool)
    for i, k in combinations_with_replacement(range(sequence.shape[1]), 2):
        moves = gaussians(sequence[:, i, None] - sequence[:, k], np.linspace(-1, 1, 5), 0.3)
        slices = moves.reshape(*weights.shape, -1).transpose(2, 0, 1) * weights
        tensor = 2**0.5 * tepn(clock.T @ slices @ clock, 0.85)
        blocks.append(tensor[:, lower] if i == k else tensor)
    return np.concatenate(blocks, axis=None)


def _all_products(bases):
    """Every X_i' X_j, from one symmetric matrix product."""
    count, side, rank = bases.shape
    columns = bases.swapaxes(1, 2).reshape(-1, side)
    return (columns @ columns.T).reshape(count, rank, count, rank).swapaxes(1, 2)


def projection_kernel(bases):
    products = _all_products(bases)
    return np.einsum("ijkl,ijkl->ij", products, products)


def binet_cauchy_kernel(bases):
    return np.square(np.linalg.det(_all_products(bases)))


def angles(products):
    """By arccos, which loses angles below 1e-8."""
    return np.arccos(np.minimum(np.linalg.svdvals(products), 1))


def geodesic_distances(bases):
    return np.linalg.norm(angles(_all_products(bases)), axis=2)


def sum_product_kernel(tensors, rank):
    factors = [hosvd(tensor, [rank] * tensor.ndim).factors for tensor in tensors]
    modes = [np.exp(projection_kernel(np.array(x)) - rank) for x in zip(*factors, strict=True)]
    return (sum(modes) + np.prod(modes, axis=0)) / 2
