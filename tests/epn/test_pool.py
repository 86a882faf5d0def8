import numpy as np
import pytest

from tenskern import config_context
from tenskern.algebra import moment, pack
from tenskern.epn import pool, sepn, tepn
from tests.support import oracles
from tests.support.oracles import relative

FUNCTIONS = [("power", 0.4), ("maxexp", 20), ("maxexp-kappa", 3.5), ("sigme", 30), ("asinhe", 9)]


@pytest.mark.parametrize(("function", "gamma"), FUNCTIONS)
@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("count", [3, 20])
def test_equals_the_definition(be, rng, function, gamma, order, count):
    features, weights = 0.3 * rng.normal(size=(count, 5)), rng.uniform(size=count)
    expected = oracles.tepn(oracles.moment(features, order, weights), gamma, function, floor=1e-13)
    result = pool(be.array(features), gamma, order=order, weights=weights, function=function)
    assert relative(be.numpy(result), oracles.pack(expected)) < 1e-9


def test_equals_the_three_calls_with_every_option(be, rng):
    features = be.array(9 * rng.normal(size=(2, 3, 30, 6)))
    expected = pack(tepn(moment(features), 0.5, entry_gamma=0.8), weighted=False)
    result = pool(features, 0.5, entry_gamma=0.8, weighted=False)
    assert relative(be.numpy(result), be.numpy(expected)) < 1e-10


@pytest.mark.parametrize("side", [21, 26, 33])
@pytest.mark.parametrize(("dtype", "bound"), [("float64", 2e-4), ("float32", 1e-3)])
def test_ill_conditioned_features(be, side, dtype, bound):
    features = oracles.pivot_map(np.linspace(-1, 0.5, 50) ** 3, side, 0.4)
    expected = oracles.pack(oracles.tepn(oracles.moment(features), 0.36))
    assert relative(be.numpy(pool(be.array(features, dtype), 0.36), dtype), expected) < bound


@pytest.mark.parametrize("count", [1, 30, 1000])
@pytest.mark.parametrize("order", [2, 3])
def test_one_unit_vector_comes_back_as_its_outer_power(be, rng, count, order):
    vectors = oracles.orthonormal(rng, 40, 21, 1).swapaxes(1, 2)
    expected = np.array([oracles.pack(oracles.outer(*[v] * order)) for (v,) in vectors])
    result = pool(be.array(np.repeat(vectors, count, axis=1)), 0.1, order=order)
    assert relative(be.numpy(result), expected) < 1e-12


@pytest.mark.parametrize("method", ["tepn", "sepn"])
def test_features_that_cancel_give_zero_rather_than_amplified_rounding(be, rng, method):
    half = rng.normal(size=(10, 5))
    assert not be.numpy(pool(be.array(np.vstack([half, -half])), 0.2, method=method)).any()


@pytest.mark.parametrize("check_values", [True, False])
def test_signed_features_that_nearly_cancel_or_nearly_lack_rank(be, rng, check_values):
    half = rng.normal(size=(20, 6))
    cancelling = np.vstack([half, -half, rng.normal(size=(1, 6)), 0.01 * rng.normal(size=(5, 6))])
    flat = rng.normal(size=(50, 3)) @ rng.normal(size=(3, 8)) + 1e-3 * rng.normal(size=(50, 8))
    for features in (cancelling, flat):
        expected = oracles.pack(oracles.tepn(oracles.moment(features), 0.36))
        with config_context(check_values=check_values):
            assert relative(be.numpy(pool(be.array(features), 0.36)), expected) < 2e-5


@pytest.mark.parametrize("padding", [0.0, 7.0, 1e250])
def test_masked_vectors_do_not_count(be, rng, padding):
    features = rng.normal(size=(9, 4))
    padded = np.vstack([features, np.full((3, 4), padding)])
    result = pool(be.array(padded), 0.5, weights=np.arange(12) < 9)
    assert relative(be.numpy(result), be.numpy(pool(be.array(features), 0.5))) < 1e-10


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_features_whose_cubes_leave_the_range_of_floats(be, rng, scale):
    features = rng.normal(size=(9, 4))
    plain, scaled = be.numpy(pool(be.array([features, scale * features]), 1 / 3))
    assert relative(scaled / scale, plain) < 1e-10


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"order": 1, "function": "sigme"},
        {"order": 2},
        {"order": 4},
        {"method": "sepn"},
        {"function": "sigme"},
        {"entry_gamma": 0.7},
    ],
    ids=str,
)
def test_gradcheck(pt, rng, options):
    from torch.autograd import gradcheck

    inputs = pt.leaf(rng.normal(size=(7, 3))), pt.leaf(rng.uniform(0.5, 1, 7))
    assert gradcheck(lambda v, w: pool(v, 0.6, weights=w, **options), inputs, fast_mode=True)


def test_second_order_gradcheck_at_repeated_eigenvalues(pt):
    from torch.autograd import gradcheck

    assert gradcheck(lambda v: pool(v, 0.5, order=2), pt.leaf(np.eye(3)))


@pytest.mark.parametrize(
    ("dtype", "size"), [("float16", 1e3), ("float32", 1e30), ("float64", 1e300)]
)
@pytest.mark.parametrize("operator", [pool, tepn, sepn])
def test_only_a_result_that_overflows_is_refused(be, operator, dtype, size):
    x = be.array(np.full((2, 2, 2), size), dtype)
    with pytest.raises(ValueError, match=f"overflows {dtype}.*rescale"):
        operator(x, 0.9 if operator is pool else 2)
    assert np.isfinite(be.numpy(operator(x, 0.3), dtype)).all()


def test_packing_weights_can_overflow_too():
    features = np.full((1, 3), 35, dtype="float16")
    assert np.isfinite(pool(features, 1, weighted=False)).all()
    with pytest.raises(ValueError, match="overflows float16"):
        pool(features, 1)
