import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern.descriptors import pivot_map
from tests.support import oracles


@pytest.mark.parametrize("shape", [(), (4, 3)])
def test_equals_the_formula(be, rng, shape):
    x = rng.normal(size=shape)
    result = pivot_map(be.array(x), n_pivots=7, bandwidth=0.3, pivot_range=(0, 2))
    assert_allclose(be.numpy(result), oracles.pivot_map(x, 7, 0.3, 0, 2), rtol=1e-12)


def test_dot_products_tend_to_the_gaussian(be):
    u = np.linspace(-1, 1, 9)
    features = be.numpy(pivot_map(be.array(u), n_pivots=40, pivot_range=(-4, 4)))
    assert_allclose(features @ features.T, np.exp(-((u[:, None] - u) ** 2) / 0.72), atol=1e-10)
