import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import config_context
from tenskern.kernels import grassmann_kernel
from tests.support import oracles


def literal(X, Y):
    return np.array([[np.sum((x.T @ y) ** 2) for y in Y] for x in X])


@pytest.mark.parametrize(("n", "side", "p", "q"), [(9, 200, 2, 3), (150, 8, 4, 4), (5, 3, 1, 3)])
@pytest.mark.parametrize("working_memory", [60_000, None])
def test_equals_the_definition(be, rng, n, side, p, q, working_memory):
    X, Y = oracles.orthonormal(rng, n, side, p), oracles.orthonormal(rng, n - 2, side, q)
    with config_context(working_memory=working_memory):
        own = be.numpy(grassmann_kernel(be.array(X)))
        assert_allclose(be.numpy(grassmann_kernel(*be.arrays([X, Y]))), literal(X, Y), atol=1e-13)
    assert_allclose(own, literal(X, X), atol=1e-13)
    assert_array_equal(own, own.T)


@given(seed=st.integers(0, 99))
def test_is_definite_and_blind_to_the_choice_of_basis(be, seed):
    rng = np.random.default_rng(seed)
    X = oracles.orthonormal(rng, 20, 4, 2)
    gram = be.numpy(grassmann_kernel(be.array(X)))
    turned = be.array(X @ oracles.orthonormal(rng, 20, 2, 2))
    assert_allclose(be.numpy(grassmann_kernel(turned)), gram, atol=1e-13)
    assert np.linalg.eigvalsh(gram)[0] > -1e-12


def test_what_is_no_basis_points_to_subspace(be, rng):
    X = oracles.orthonormal(rng, 3, 5, 2)
    for bad in (X.swapaxes(1, 2), rng.normal(size=X.shape), 0 * X, 1e200 * X):
        with pytest.raises(ValueError, match=r"Y.*subspace\(x, rank\)"):
            grassmann_kernel(be.array(X), be.array(bad))


@pytest.mark.parametrize("working_memory", [200_000, None, 2**40])
def test_forms_no_large_projectors(rng, working_memory):
    X = oracles.orthonormal(rng, 40, 200, 2)
    with config_context(working_memory=working_memory):
        grassmann_kernel(X)
        tracemalloc.start()
        grassmann_kernel(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1e6
