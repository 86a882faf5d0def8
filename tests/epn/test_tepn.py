import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tenskern.algebra import pack
from tenskern.epn import pool, power_euclidean_distance, power_euclidean_product, tepn
from tests.support import oracles
from tests.support.oracles import relative

FUNCTIONS = [("power", 0.4), ("maxexp", 20), ("maxexp-kappa", 3.5), ("sigme", 30), ("asinhe", 9)]


@pytest.mark.parametrize(("function", "gamma"), FUNCTIONS)
@pytest.mark.parametrize("shape", [(5,), (3, 5), (200, 2), (3, 4, 5), (15, 3, 2), (2, 3, 2, 3)])
def test_equals_the_definition(be, rng, function, gamma, shape):
    x = 0.05 * rng.normal(size=shape)
    result = be.numpy(tepn(be.array(x), gamma, order=len(shape), function=function))
    assert relative(result, oracles.tepn(x, gamma, function, floor=1e-13)) < 1e-10


def test_closing_entrywise_power(be, rng):
    x = 50 * rng.normal(size=(3, 4, 5))
    expected = oracles.spow(oracles.tepn(x, 0.5), 0.7)
    assert relative(be.numpy(tepn(be.array(x), 0.5, entry_gamma=0.7)), expected) < 1e-11


@pytest.mark.parametrize("gamma", [0.36, 0.1])
@pytest.mark.parametrize(("dtype", "bound"), [("float64", 1e-13), ("float32", 1e-6)])
@pytest.mark.parametrize("symmetric", [True, False])
def test_unit_rank_one_tensors_come_back_unchanged(be, rng, gamma, dtype, bound, symmetric):
    vectors = rng.normal(size=(40, 3, 21))
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    x = np.stack([oracles.outer(*([v[0]] * 3 if symmetric else v)) for v in vectors])
    assert relative(be.numpy(tepn(be.array(x, dtype), gamma), dtype), x) < bound


@pytest.mark.parametrize(("function", "gamma"), FUNCTIONS)
@pytest.mark.parametrize("order", [2, 3])
def test_zeros_stay_zeros(be, function, gamma, order):
    assert not be.numpy(
        tepn(be.array(np.zeros((4, 4, 4))), gamma, function=function, order=order)
    ).any()


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_scales(be, rng, scale):
    x = rng.normal(size=(3, 3, 3))
    assert (
        relative(be.numpy(tepn(be.array(scale * x), 0.5)) / scale**0.5, oracles.tepn(x, 0.5))
        < 1e-11
    )


@given(seed=st.integers(0, 99))
def test_commutes_with_rotating_the_modes(be, seed):
    rng = np.random.default_rng(seed)
    x, turns = rng.normal(size=(3, 4, 2)), [oracles.orthonormal(rng, d, d) for d in (3, 4, 2)]
    plain, turned = be.numpy(tepn(be.array([x, oracles.multiply(x, turns)]), 0.5))
    assert relative(turned, oracles.multiply(plain, turns)) < 1e-9


@pytest.mark.parametrize("side", [21, 26, 33])
def test_ill_conditioned_moments_stay_accurate_and_symmetric(be, side):
    x = oracles.moment(oracles.pivot_map(np.linspace(-1, 0.5, 50) ** 3, side, 0.4))
    result = tepn(be.array(x), 0.36)
    assert relative(be.numpy(result), oracles.tepn(x, 0.36)) < 2e-4
    assert_array_equal(be.numpy(result), be.numpy(result).transpose(1, 2, 0))
    assert pack(result).ndim == 1


def test_a_tied_symmetric_tensor_stays_symmetric_in_any_company(be, rng):
    a, b = oracles.orthonormal(rng, 4, 2).T
    tied = oracles.outer(a, a, a) + oracles.outer(b, b, b)
    result = be.numpy(tepn(be.array([tied, rng.normal(size=(4, 4, 4))]), 0.5))[0]
    assert_array_equal(result, result.transpose(1, 0, 2))


def test_ties_do_not_disturb_matrices(be, rng):
    turn = oracles.orthonormal(rng, 5, 3)
    assert_allclose(be.numpy(tepn(be.array(9 * turn), 0.5, order=2)), 3 * turn, atol=1e-13)


def test_a_false_promise_of_symmetry_is_refused(be, rng):
    with pytest.raises(ValueError, match="not super-symmetric"):
        tepn(be.array(rng.normal(size=(3, 3, 3))), 0.5, symmetric=True)


@pytest.mark.parametrize(("function", "gamma"), FUNCTIONS)
@pytest.mark.parametrize("shape", [(3, 2), (3, 2, 3), (5, 2, 2), "symmetric"])
def test_gradcheck(pt, rng, function, gamma, shape):
    from torch.autograd import gradcheck

    symmetric = shape == "symmetric"
    x = oracles.moment(rng.normal(size=(8, 3))) if symmetric else rng.normal(size=shape)
    assert gradcheck(
        lambda x: tepn(x, gamma, order=x.ndim, function=function, entry_gamma=0.9),
        pt.leaf(0.05 * x),
        fast_mode=True,
    )


def test_power_euclidean_product_and_distance(be, rng):
    x, y = rng.normal(size=(3, 2, 3, 4)), rng.normal(size=(3, 2, 3, 4))
    a, b = (np.array([oracles.tepn(t, 0.5).ravel() for t in z]) for z in (x, y))
    x, y = be.arrays([x, y])
    assert_allclose(be.numpy(power_euclidean_product(x[:, None], y, 0.5)), a @ b.T)
    assert_allclose(be.numpy(power_euclidean_distance(x, y, 0.5)), np.linalg.norm(a - b, axis=1))
    assert not be.numpy(power_euclidean_distance(x, x, 0.5)).any()
    with pytest.raises(ValueError, match="but y of shape"):
        power_euclidean_distance(x, y[..., :2], 0.5)


def test_distance_gradient_is_right_and_zero_at_the_cusp(pt, rng):
    from torch.autograd import gradcheck

    x, y = pt.leaf(rng.normal(size=(2, 2, 3))), pt.leaf(rng.normal(size=(2, 2, 2, 3)))
    assert gradcheck(lambda x, y: power_euclidean_distance(x, y, 0.6), (x, y), fast_mode=True)
    power_euclidean_distance(x, x.detach(), 0.6).backward()
    assert not x.grad.any()


@pytest.mark.parametrize("scale", [1.0, 1e-12, 1e30, 1e-80])
def test_one_small_item_has_the_result_that_it_has_in_a_batch(rng, scale):
    vectors = scale * rng.normal(size=(30, 5))
    cube = np.einsum("ti,tj,tk->ijk", vectors, vectors, vectors)
    others = cube * (1 + 1e-13 * rng.normal(size=cube.shape)), scale * rng.normal(size=(3, 4, 5))
    cases = [(tepn, x) for x in (cube, *others, cube[:, :1, :2], 0 * cube)]
    for operator, x in [*cases, (pool, vectors), (pool, vectors[:3])]:
        expected = operator(x[None], 0.36)[0]
        assert abs(operator(x, 0.36) - expected).max() <= 1e-11 * abs(expected).max()
