import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tenskern import config_context
from tenskern.grassmann import principal_angles
from tests.support.oracles import orthonormal
from tests.support.subspaces import all_angles, assert_gradient, at_angles

RIGHT = np.pi / 2
HARD = [
    [1e-12],
    [1e-12, 3e-12, 1e-11],
    [1e-12, 1e-9, 1e-6, 1e-3, 1.0, RIGHT - 1e-6, RIGHT - 1e-12, RIGHT],
    [0, 0, np.pi / 4, np.pi / 4, RIGHT, RIGHT],
    [1e-12, 2e-12, RIGHT - 2e-12, RIGHT - 1e-12],
    np.geomspace(1e-12, RIGHT, 33),
]


@pytest.mark.parametrize("angles", HARD, ids=len)
@pytest.mark.parametrize("surplus", [0, 2])
def test_every_angle_is_right_to_rounding(be, rng, angles, surplus):
    X, Y = be.arrays(at_angles(angles, rng, surplus=surplus))
    for pair in ((X, Y), (Y, X)):
        assert_allclose(be.numpy(principal_angles(*pair)), angles, rtol=0, atol=5e-15)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_small_angles_of_exact_bases_keep_their_digits(be, dtype):
    angles = [1e-12, 3e-9, 4e-9, 0.5]
    actual = principal_angles(*be.arrays(at_angles(angles), dtype))
    assert_allclose(be.numpy(actual, dtype), angles, rtol=1e-6)


@given(st.lists(st.floats(-13, 0), min_size=1, max_size=7), st.integers(0, 3), st.data())
def test_any_mixture_of_scales(exponents, surplus, data):
    steep = data.draw(st.lists(st.booleans(), min_size=len(exponents), max_size=len(exponents)))
    angles = np.sort(np.abs(RIGHT * np.array(steep) - 10 ** np.array(exponents)))
    X, Y = at_angles(angles, np.random.default_rng(surplus), surplus=surplus)
    assert_allclose(principal_angles(X, Y), angles, rtol=0, atol=2e-14)


def test_subspaces_that_must_meet_have_zero_angles(be, rng):
    angles = be.numpy(principal_angles(*be.arrays(orthonormal(rng, 2, 5, 4))))
    assert angles[:3].max() < 2e-15 < 0.01 < angles[3]


def test_rounding_of_a_basis_is_not_an_angle(be, rng):
    X = orthonormal(rng, 30, 4).astype("float32").astype("float64")
    assert be.numpy(principal_angles(be.array(X), be.array(X))).max() < 2e-15


@pytest.mark.parametrize("memory", [None, 20_000])
def test_leading_axes_broadcast(be, rng, memory):
    X, Y = orthonormal(rng, 5, 9, 3), orthonormal(rng, 4, 9, 2)
    with config_context(working_memory=memory):
        every = be.numpy(principal_angles(be.array(X)[:, None], be.array(Y)))
        one = be.numpy(principal_angles(be.array(X), Y[0]))
    assert_allclose(every, all_angles(X, Y), atol=1e-13)
    assert_allclose(one, every[:, 0], atol=1e-14)
    assert principal_angles(be.array(X[:0]), Y[0]).shape == (0, 2)


def test_gradient(pt, rng):
    assert_gradient(pt, principal_angles, orthonormal(rng, 3, 8, 3), orthonormal(rng, 8, 2))


def test_gradient_of_a_tiny_angle_is_a_unit_turn(pt):
    X, Y = map(pt.leaf, at_angles([1e-10, 1.0]))
    principal_angles(X, Y)[0].backward()
    expected = np.zeros((5, 2))
    expected[3, 0] = 1
    assert_allclose(pt.numpy(Y.grad), expected, atol=1e-9)
    assert_allclose(pt.numpy(X.grad), -expected, atol=1e-9)
