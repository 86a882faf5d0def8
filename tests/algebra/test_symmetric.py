import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import config_context
from tenskern.algebra import moment, pack, packed_moment, packed_size, symmetrize, unpack
from tests.support import oracles

sides, orders = st.integers(1, 4), st.integers(1, 5)


@given(side=sides, order=orders, weighted=st.booleans())
def test_packs_in_lexicographic_order_and_unpacks(be, rng, side, order, weighted):
    x = oracles.symmetrize(rng.normal(size=(side,) * order))
    packed = pack(be.array([x, -x]), order=order, weighted=weighted)
    assert packed.shape == (2, packed_size(side, order=order))
    assert_allclose(be.numpy(packed)[0], oracles.pack(x, weighted))
    assert_allclose(be.numpy(unpack(packed, order=order, weighted=weighted)), [x, -x], atol=1e-14)


@given(side=sides, order=orders)
def test_packed_dot_products_are_inner_products(be, rng, side, order):
    x, y = (oracles.symmetrize(rng.normal(size=(side,) * order)) for _ in range(2))
    a, b = be.numpy(pack(be.array([x, y]), order=order))
    assert_allclose(a @ b, np.sum(x * y))


@given(side=sides, order=orders)
def test_symmetrize_averages_all_permutations(be, rng, side, order):
    x = rng.normal(size=(side,) * order)
    result = be.numpy(symmetrize(be.array(x), order=order))
    assert_allclose(result, oracles.symmetrize(x), atol=1e-14)


def test_an_asymmetric_tensor_is_packed_only_on_request(be, rng):
    x = rng.normal(size=(3, 3, 3))
    with pytest.raises(ValueError, match=r"x\[1\] is not super-symmetric"):
        pack(be.array([oracles.symmetrize(x), 1e-20 * x]))
    assert_allclose(be.numpy(pack(be.array(x), asymmetric="cut")), oracles.pack(x))
    averaged = be.numpy(pack(be.array(x), asymmetric="average"))
    assert_allclose(averaged, oracles.pack(oracles.symmetrize(x)))


@given(side=sides, order=orders, count=st.sampled_from([1, 7, 600]), weigh=st.booleans())
def test_moments(be, rng, side, order, count, weigh):
    features = rng.normal(size=(count, side))
    weights = rng.uniform(size=count) if weigh else None
    expected = oracles.moment(features, order, weights)
    dense = be.numpy(moment(be.array(features), order=order, weights=weights))
    assert_allclose(dense, expected, atol=1e-12)
    assert_array_equal(dense, dense.T)
    for weighted in (True, False):
        packed = packed_moment(be.array(features), order=order, weights=weights, weighted=weighted)
        assert_allclose(be.numpy(packed), oracles.pack(expected, weighted), atol=1e-11)


def test_weights_broadcast_and_mask(be, rng):
    features = rng.normal(size=(5, 3))
    result = be.numpy(moment(be.array(features), weights=np.tri(5, dtype=bool)))
    assert_allclose(result, [oracles.moment(features[: n + 1]) for n in range(5)])


def test_unchecked_weights_that_are_all_zero_give_a_zero_moment(be):
    with config_context(check_values=False):
        result = moment(be.array(np.ones((2, 2, 3))), order=1, weights=be.array([[1, 1], [0, 0]]))
    assert_allclose(be.numpy(result), [[1, 1, 1], [0, 0, 0]])


def test_moment_gradcheck_with_weights(pt, rng):
    from torch.autograd import gradcheck

    inputs = pt.leaf(rng.normal(size=(4, 3))), pt.leaf(rng.uniform(0.5, 1, 4))
    assert gradcheck(lambda v, w: packed_moment(v, weights=w), inputs)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pack(np.ones((2, 3, 3))), "last 3 axes must have one length"),
        (lambda: unpack(np.ones(11)), "pack into 10 or 20"),
        (lambda: moment(np.ones(3)), r"must be \(..., n, d\)"),
        (lambda: moment(np.ones((0, 3))), "at least one vector"),
        (lambda: moment(np.ones((2, 3)), order=0), "order must be at least 1"),
        (lambda: moment(np.ones((2, 3)), weights=[1, 1, 1]), "one weight for each of the 2"),
        (lambda: moment(np.ones((2, 3)), weights=[1, -1]), "negative"),
        (lambda: moment(np.ones((2, 3)), weights=[[1, 1], [0, 0]]), r"weights\[1\] is all zeros"),
        (lambda: moment(np.float32([[1e20], [-1e20]])), "overflows float32"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
