"""One call of each operator, with its input and, where there is one, its plain counterpart."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import opt_einsum
from threadpoolctl import threadpool_limits

from tenskern import algebra, contract, descriptors, epn, grassmann, kernels

from . import common, inputs, plain

SIZES = {"base": 1, "tenfold": 10}
SHAPES = [(731, 1024, 3), (500, 2304, 6), (1000, 20, 8)]


@dataclass(frozen=True)
class Case:
    """`call` on ``make(count, *shape)``. A plain counterpart takes one item, or the whole batch."""

    call: Callable
    make: Callable
    count: int
    shape: tuple[int, ...] = ()
    each: Callable | None = None
    whole: Callable | None = None
    pairs: bool = False  # whether the size is that of a matrix of pairs
    view: Callable = common.first_rows  # what of its result should be the same on every target

    @cache  # noqa: B019 (asv sets a benchmark up again for each of its samples)
    def input(self, size="base"):
        count = self.count * SIZES[size] ** (0.5 if self.pairs else 1)
        return self.make(common.scaled(count), *self.shape)

    @property
    def has_baseline(self):
        return bool(self.each or self.whole)

    def baseline(self, data):
        return self.whole(data) if self.whole else [self.each(item) for item in data]

    def baseline_seconds(self, data, every=1):
        """At the better BLAS thread setting. A loop takes `every` so many items, scaled up."""
        patience = common.SCALE / 2
        if self.whole:
            return common.best_seconds(partial(self.whole, data), 5, patience)
        sample, threads = data[::every], {}
        probe = partial(self.baseline, sample[::10])
        for count in (1, common.cores()):  # a tenth of the items shows which setting is better
            with threadpool_limits(count):
                threads[count] = common.seconds(probe, 2, patience)
        with threadpool_limits(min(threads, key=threads.get)):
            seconds = common.seconds(partial(self.baseline, sample))
        return seconds * _entries(data) / _entries(sample)


def _entries(data):
    return sum(item.size for item in data)


THIRD = "bni,bnj,bnk->bijk"
normal, bases, near, moments = inputs.normal, inputs.bases, inputs.near_bases, inputs.moments
MATRICES = {
    "kernels.projection": (kernels.grassmann_kernel, plain.projection_kernel),
    "kernels.binet_cauchy": (
        partial(kernels.grassmann_kernel, embedding="binet-cauchy"),
        plain.binet_cauchy_kernel,
    ),
    "grassmann.geodesic_distances": (grassmann.pairwise_distances, plain.geodesic_distances),
}

CASES = {
    "backend.contract": Case(
        lambda v: contract(THIRD, v, v, v),
        normal,
        512,
        (100, 24),
        whole=lambda v: opt_einsum.contract(THIRD, v, v, v),
    ),
    "algebra.packed_moment": Case(
        algebra.packed_moment, normal, 4000, (49, 21), each=lambda v: plain.pack(plain.moment(v))
    ),
    "algebra.hosvd": Case(
        partial(algebra.hosvd, order=3),
        normal,
        500,
        (21, 21, 21),
        each=lambda x: plain.hosvd(x, x.shape),
        view=lambda result: abs(common.first_rows(result[0])),
    ),
    "algebra.tucker": Case(
        lambda x: algebra.tucker(x, (5, 5, 3), order=3),  # found late: an older checkout lacks it
        inputs.msr_tensors,
        557,
        view=lambda result: common.first_rows(result[0]),
    ),
    "algebra.cp": Case(
        lambda x: algebra.cp(x, 3, order=3, max_iter=20),
        inputs.msr_tensors,
        557,
        view=lambda result: common.first_rows(result[0]),
    ),
    "algebra.matrix_power": Case(
        partial(algebra.matrix_power, exponent=0.5),
        moments,
        4000,
        (2, 24),
        whole=plain.square_roots,
    ),
    "epn.tepn": Case(
        partial(epn.tepn, gamma=0.36), moments, 500, (3, 21), each=partial(plain.tepn, gamma=0.36)
    ),
    "epn.sepn": Case(partial(epn.sepn, gamma=0.36), moments, 200, (3, 21)),
    "epn.pool": Case(
        partial(epn.pool, gamma=0.36), normal, 1000, (49, 21), each=partial(plain.pool, gamma=0.36)
    ),
    "grassmann.subspace": Case(
        partial(grassmann.subspace, rank=5),
        normal,
        400,
        (1024, 41),
        whole=lambda x: np.linalg.svd(x, full_matrices=False).U[..., :5],
        view=common.span,
    ),
    "grassmann.principal_angles": Case(
        lambda x: grassmann.principal_angles(x[:, 0], x[:, 1]),
        bases,
        4000,
        (2, 100, 5),
        whole=lambda x: plain.angles(x[:, 0].swapaxes(1, 2) @ x[:, 1]),
    ),
    "grassmann.geodesic": Case(
        lambda x: grassmann.geodesic(x[:, 0], x[:, 1], 0.5),
        bases,
        4000,
        (2, 100, 5),
        view=common.span,
    ),
    "grassmann.mean": Case(grassmann.mean, near, 8, (50, 200, 5), view=common.span),
    **{
        f"{name}/{d}x{p}": Case(call, bases, n, (d, p), whole=baseline, pairs=True)
        for name, (call, baseline) in MATRICES.items()
        for n, d, p in SHAPES
    },
    "kernels.sum_product_kernel": Case(
        partial(kernels.sum_product_kernel, rank=4),
        normal,
        1000,
        (16, 25, 30),
        whole=partial(plain.sum_product_kernel, rank=4),
        pairs=True,
    ),
    "kernels.sum_product_kernel/gamma": Case(
        partial(kernels.sum_product_kernel, gamma=0.5, bandwidth="median"),
        normal,
        1000,
        (16, 25, 30),
        pairs=True,
    ),
    "kernels.projection/diagonal": Case(
        partial(kernels.grassmann_kernel, diag=True), bases, 5000, (20, 8)
    ),
    "kernels.dusk_kernel": Case(
        partial(kernels.dusk_kernel, rank=3, max_iter=20), normal, 200, (10, 12, 8), pairs=True
    ),
    "kernels.nystroem_features": Case(
        lambda x: kernels.nystroem_features(x, x[:200]), near, 5000, (64, 4)
    ),
    "kernels.soft_kmeans": Case(
        lambda x: kernels.soft_kmeans(x, min(50, len(x)), n_iter=10),
        near,
        2000,
        (64, 4),
        view=lambda result: common.span(result[0]),
    ),
    "kernels.repair_gram": Case(
        lambda x: kernels.repair_gram(x + x.T), lambda n: normal(n, n), 600, pairs=True
    ),
    "descriptors.sck": Case(descriptors.sck, inputs.msr_sized, 557, each=plain.sck),
    "descriptors.sck_plus": Case(descriptors.sck_plus, inputs.msr_sized, 557, each=plain.sck_plus),
    "descriptors.dck": Case(descriptors.dck, inputs.msr_limbs, 557, each=plain.dck),
    "descriptors.dck_plus": Case(descriptors.dck_plus, inputs.msr_limbs, 100),
    "descriptors.sck_kernel": Case(descriptors.sck_kernel, inputs.msr_sized, 30, pairs=True),
}
# The rows of the manual's performance table.
HEADLINE = [
    *(f"descriptors.{name}" for name in ("sck", "sck_plus", "dck")),
    *("epn.tepn", "epn.pool", "algebra.hosvd", "backend.contract", "kernels.sum_product_kernel"),
    *(f"{name}/{d}x{p}" for name in reversed(MATRICES) for _, d, p in SHAPES),
]

if common.FORKING:
    inputs.msr_sized()
