"""A sum or mean in low precision is as accurate over a million terms as over a few."""

from functools import partial

import numpy as np
import pytest

from tenskern import algebra, contract, descriptors, epn, extend, kernels
from tenskern.backend import to_numpy
from tests.support.oracles import relative

COUNT = 100_001


def _weighted(operator, **options):
    return lambda x: operator(x, weights=abs(x[:, 0]), **options)


# Most terms are equal, so that their roundings do not cancel.
VECTORS = np.where(np.random.default_rng(0).random((COUNT, 2)) < 0.9, 0.7, 1.3).astype("float32")
CALLS = {
    **{f"moment-{r}": partial(algebra.moment, order=r) for r in (1, 2, 3, 4)},
    **{f"weighted-{r}": _weighted(algebra.packed_moment, order=r) for r in (1, 2)},
    "centred": _weighted(algebra.moment, order=2, centre=True),
    "whitened": partial(epn.pool, gamma=0.5, order=2, method="whiten"),
    "whitened-weighted": _weighted(epn.pool, gamma=0.5, method="whiten", centre=True),
    "contract-sum": lambda x: contract("ni->i", x),
    "contract-dot": lambda x: contract("ni,ni->", x, x),
    "contract-products": lambda x: contract("ni,nj->ij", x, x),
    "mode_product": lambda x: algebra.mode_product(x, x.T, 0),
    "pooling_kernel": lambda x: kernels.pooling_kernel(x[None], x[None, :2], gamma=1),
    "soft_kmeans": lambda x: kernels.soft_kmeans(x, x[:1], n_iter=1, temperature=1.0)[0],
    "sck_kernel": lambda x: descriptors.sck_kernel([x[:, None]], [x[:2, None]]),
    "own": extend.operator(item_axes=2)(lambda chunk: extend.ops.sum(chunk, 1)),
}


@pytest.mark.parametrize("name", CALLS)
def test_float32_agrees_with_float64(be, name):
    found = be.numpy(CALLS[name](be.array(VECTORS, "float32")), "float32")
    assert relative(found, to_numpy(CALLS[name](be.array(VECTORS)))) < 1e-5


@pytest.mark.parametrize("name", ["moment-1", "moment-3", "centred", "whitened", "contract-dot"])
def test_so_does_it_under_vmap(pt, name):
    import torch

    found = torch.vmap(CALLS[name])(pt.array(VECTORS[None], "float32"))[0]
    assert relative(to_numpy(found), to_numpy(CALLS[name](pt.array(VECTORS)))) < 1e-5


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_mean_of_ones_is_one(dtype):
    assert algebra.moment(np.ones((100_000, 3), dtype), order=1) == pytest.approx(1, rel=2e-7)


@pytest.mark.thorough
def test_the_mean_and_variance_of_eight_million_values():
    x = (200 + np.arange(8_000_000, dtype="float32") % 10).reshape(-1, 1).repeat(2, 1)
    assert algebra.moment(x, order=1) == pytest.approx(204.5, rel=2e-7)
    assert algebra.moment(x, order=2, centre=True) == pytest.approx(8.25, rel=2e-6)


@pytest.mark.parametrize("embedding", ["projection", "binet-cauchy"])
def test_kernels_of_long_bases(be, embedding):
    lines = (VECTORS / np.linalg.norm(VECTORS.astype(float), axis=0)).T[:, :, None]
    found = kernels.grassmann_kernel(be.array(lines, "float32"), embedding=embedding)
    assert relative(be.numpy(found, "float32"), (lines[:, :, 0] @ lines[:, :, 0].T) ** 2) < 1e-5
