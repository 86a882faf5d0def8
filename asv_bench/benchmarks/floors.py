"""What this machine can do, and from that the least time that each headline operator could take.

A floor is ``max(arithmetic + eigenproblems + exponentials, traffic)``, each at its measured rate
on all cores. The counts are those of the method with every symmetry used, and nothing for
checks, copies or Python. The rate of products is BLAS's, which a compiled routine can slightly
beat.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
from threadpoolctl import threadpool_limits

from tenskern import config_context
from tenskern._linalg import eigh

from . import common, inputs


@dataclass(frozen=True)
class Work:
    """What an operator cannot avoid."""

    flops: float = 0  # two for each multiply-add
    numbers: float = 0  # float64 values read from the input or written to the output
    eigenproblems: dict[int, float] = field(default_factory=dict)  # side: how many
    exponentials: float = 0  # a logarithm counts as one, and a power as two

    def seconds(self):
        solving = sum(n * eigenproblem_seconds(side) for side, n in self.eigenproblems.items())
        computing = self.flops / product_rate() + self.exponentials / exponential_rate()
        return max(computing + solving, 8 * self.numbers / bandwidth())


def projection(bases):
    """Half the pairs, by the cheaper of the product of the bases and that of the projectors."""
    n, d, p = bases.shape
    pairs, packed = n * (n + 1) / 2, d * (d + 1) / 2
    steps = min(pairs * p * p * (d + 1), (pairs + n * p) * packed)
    return Work(2 * steps, bases.size + n * n)


def binet_cauchy(bases):
    """For half the pairs: X'Y, and its LU decomposition."""
    n, d, p = bases.shape
    return Work(n * (n + 1) / 2 * (2 * d * p**2 + 2 / 3 * p**3), bases.size + n * n)


def geodesic(bases):
    """For half the pairs: X'Y, its bidiagonal form, and p arccosines."""
    n, d, p = bases.shape
    pairs = n * (n + 1) / 2
    return Work(pairs * (2 * d * p**2 + 8 / 3 * p**3), bases.size + n * n, exponentials=pairs * p)


def sum_product(tensors, rank=4):
    """For each mode: half of the Gram matrix, its eigenproblem, and a factor kernel."""
    n, *shape = tensors.shape
    flops = sum(tensors.size * (d + 1) + projection(np.empty((n, d, rank))).flops for d in shape)
    eigenproblems = {d: n * shape.count(d) for d in shape}
    return Work(flops, tensors.size + n * n, eigenproblems, len(shape) * n * (n + 1) / 2)


def hosvd(tensors):
    """For each mode: half of the unfolding's Gram matrix, its eigenproblem, and a mode product."""
    n, *shape = tensors.shape
    eigenproblems = {d: n * shape.count(d) for d in shape}
    return Work(sum(tensors.size * (3 * d + 1) for d in shape), 2 * tensors.size, eigenproblems)


def contract(vectors):
    """One multiply-add for each vector and entry; the contraction does not know of symmetry."""
    n, count, d = vectors.shape
    return Work(2 * n * count * math.prod([d] * 3), vectors.size + n * d**3)


def _tepn_of_simplices(count, d, steps, turns, eigenproblems, numbers, exponentials=0):
    """`steps` multiply-adds, then for each tensor `turns` mode products and the signed power.

    A product on all three modes takes only distinct pairs in two modes, and triples in the last.
    """
    pairs, size = math.comb(d + 1, 2), math.comb(d + 2, 3)
    steps += count * turns * (2 * pairs * d + size) * d
    return Work(2 * steps, numbers, {d: eigenproblems * count}, exponentials + 2 * count * size)


def tepn(tensors):
    """Well-conditioned and super-symmetric: one Gram matrix, one eigenproblem, there and back."""
    n, d = tensors.shape[:2]
    return _tepn_of_simplices(n, d, n * math.comb(d + 1, 2) ** 2, 2, 1, 2 * tensors.size)


def pool(features):
    """The moment, its Gram matrix and factor; the moment of the rotated features; and back."""
    n, count, d = features.shape
    pairs, size = math.comb(d + 1, 2), math.comb(d + 2, 3)
    steps = n * (count * (2 * (pairs + size) + d * d) + pairs**2)
    return _tepn_of_simplices(n, d, steps, 1, 1, features.size + n * size)


def _frames(sequences):
    """The joints, the frames of all sequences, and their pairs of frames."""
    lengths = np.array([len(x) for x in sequences])
    return sequences[0].shape[1], int(lengths.sum()), int((lengths**2).sum())


def sck(sequences, d=21):
    """For each joint: the pivot map, the features' principal basis, the graded Gram matrix through
    the frames' own, its inverse and eigenvectors, the moment of the rotated features, and back."""
    joints, frames, frame_pairs = _frames(sequences)
    count, pairs, size = joints * len(sequences), math.comb(d + 1, 2), math.comb(d + 2, 3)
    steps = joints * (frames * (3 * pairs + 2 * d * d + size) + 1.5 * frame_pairs * d)
    numbers = 3 * joints * frames + count * size
    return _tepn_of_simplices(
        count, d, steps + 1.5 * count * d**3, 1, 2, numbers, 15 * joints * frames
    )


def sck_plus(sequences, d=28, time_side=13):
    """For each joint: the pivot map, the entries of two moments that are not of time alone, a first
    basis, the graded Gram matrix, its inverse and eigenvectors, there and back."""
    joints, frames, _ = _frames(sequences)
    count, pairs, size = joints * len(sequences), math.comb(d + 1, 2), math.comb(d + 2, 3)
    mixed = size + pairs - math.comb(time_side + 2, 3) - math.comb(time_side + 1, 2)
    steps = joints * frames * mixed + count * (pairs * d * d + pairs**2 + 1.5 * d**3)
    numbers = 3 * joints * frames + count * size
    return _tepn_of_simplices(count, d, steps, 2, 2, numbers, 15 * joints * frames)


def dck(sequences):
    """For each pair of joints and coordinate: one Gaussian for each pair of frames, summed against
    5 pivots and 6 time pivots, then 6 more. Then tEPN of a tensor of 15 x 6 x 6."""
    joints, frames, frame_pairs = _frames(sequences)
    pairs = math.comb(joints + 1, 2)
    count = pairs * len(sequences)
    steps = 3 * pairs * (31 * frame_pairs + 180 * frames) + count * 2.5 * 540 * (15 + 6 + 6)
    exponentials = 3 * pairs * frame_pairs + 2 * 540 * count
    return Work(
        2 * steps, 3 * joints * frames + 540 * count, {15: count, 6: 2 * count}, exponentials
    )


# For an operator of cases.py, by its name up to any "/": its `Work` on a given input.
COUNTS = {
    "backend.contract": contract,
    "algebra.hosvd": hosvd,
    "epn.tepn": tepn,
    "epn.pool": pool,
    "descriptors.sck": sck,
    "descriptors.sck_plus": sck_plus,
    "descriptors.dck": dck,
    "kernels.projection": projection,
    "kernels.binet_cauchy": binet_cauchy,
    "grassmann.geodesic_distances": geodesic,
    "kernels.sum_product_kernel": sum_product,
}


def floor(name, data):
    """The least seconds for an operator on this input; NaN if nobody has counted its work."""
    count = COUNTS.get(name.partition("/")[0])
    return math.nan if count is None else count(data).seconds()


def _calls_a_second(make, calls):
    """With every core repeating a call of its own, which ``make()`` gives; the best of five."""
    cores, calls = common.cores(), common.scaled(calls, least=1)
    tasks = [make() for _ in range(cores)]

    def repeat(task):
        with config_context(threads=1):
            for _ in range(calls):
                task()

    with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
        return cores * calls / common.seconds(lambda: list(pool.map(repeat, tasks)), 5)


@cache
def product_rate():
    """Float64 operations a second in BLAS's product of matrices of side 960."""
    x = inputs.normal(960, 960)
    return 2 * 960**3 * _calls_a_second(lambda: partial(np.matmul, x, x, np.empty_like(x)), 3)


@cache
def bandwidth():
    """Bytes read and written a second, in copying 128 MB a core."""
    size = common.scaled(2**24)
    return 16 * size * _calls_a_second(lambda: partial(np.copyto, *np.ones((2, size))), 2)


@cache
def exponential_rate():
    """Values a second of NumPy's float64 `exp`, in cache."""
    x = inputs.normal(2**16)
    return x.size * _calls_a_second(lambda: partial(np.exp, x, np.empty_like(x)), 200)


@cache
def eigenproblem_seconds(side):
    """What one symmetric eigenproblem adds to a batch, with the library's fastest solver."""
    x = inputs.normal(256, side, 2 * side)
    x = x @ x.swapaxes(1, 2)
    return 1 / (len(x) * _calls_a_second(lambda: partial(eigh, x), 4))


class Machine:
    """The rates behind the floors."""

    def track_product_rate(self):
        return product_rate() / 1e9

    track_product_rate.unit = "GFLOP/s"

    def track_bandwidth(self):
        return bandwidth() / 1e9

    track_bandwidth.unit = "GB/s"

    def track_exponential_rate(self):
        return exponential_rate() / 1e9

    track_exponential_rate.unit = "billions a second"

    def track_eigenproblem(self, side):
        return 1e6 * eigenproblem_seconds(side)

    track_eigenproblem.params, track_eigenproblem.param_names = [6, 15, 21, 28], ["side"]
    track_eigenproblem.unit = "µs"
