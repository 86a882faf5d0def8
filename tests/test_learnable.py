"""The numbers that one would learn may be arrays: same values, right gradients, same errors."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern import algebra, descriptors, epn, kernels
from tests.support.oracles import moment, orthonormal

RNG = np.random.default_rng(0)
SETS, BASES, TENSORS = RNG.normal(size=(2, 6, 3)), orthonormal(RNG, 3, 5, 2), RNG.random((3, 4, 3))
MOMENTS, MATRICES = (np.array([moment(x, order) for x in SETS]) for order in (3, 2))
POSES = RNG.uniform(-1, 1, (2, 7, 2, 2))
SMALL = {"n_pivots": 2, "n_time_pivots": 2}
WHITE = {"method": "whiten", **SMALL}
POOLED = {"gamma": 0.5, "entry_gamma": 0.9, "ridge": 0.01}
WIDTHS = {"bandwidth": 0.7, "time_bandwidth": 0.4}

CASES = {
    "matrix_log": (algebra.matrix_log, MATRICES, {"ridge": 0.1}),
    "tepn": (epn.tepn, MOMENTS, {"gamma": 0.5, "entry_gamma": 0.8}),
    "sepn": (epn.sepn, MOMENTS, {"gamma": 0.5, "entry_gamma": 0.8}),
    "pool": (epn.pool, SETS, {"gamma": 1.0, "entry_gamma": 1.0}),
    "pool-maxexp": (partial(epn.pool, function="maxexp"), SETS, {"gamma": 4.0}),
    "pool-sigme": (partial(epn.pool, function="sigme", order=2), SETS, {"gamma": 4.0}),
    "pool-whiten": (partial(epn.pool, method="whiten"), SETS, POOLED),
    "pool-few": (partial(epn.pool, method="whiten", order=2), SETS[:, :2], {"gamma": 1.0}),
    "pool-log": (partial(epn.pool, method="log", order=2), SETS, POOLED),
    "pivot_map": (descriptors.pivot_map, SETS, {"bandwidth": 0.7}),
    "sck": (partial(descriptors.sck, **WHITE), POSES, POOLED | WIDTHS | {"time_weight": 0.3}),
    "sck-tepn": (partial(descriptors.sck, **SMALL), POSES, {"gamma": 0.5, "bandwidth": 0.7}),
    "sck_plus": (partial(descriptors.sck_plus, **WHITE), POSES, POOLED | {"bandwidth": 0.7}),
    "dck": (partial(descriptors.dck, **SMALL), POSES, {"gamma": 0.8, "bandwidth": 0.7}),
    "rbf": (partial(kernels.grassmann_kernel, kind="rbf"), BASES, {"bandwidth": 0.7}),
    "polynomial": (partial(kernels.grassmann_kernel, kind="polynomial"), BASES, {"offset": 0.7}),
    "pooling_kernel": (kernels.pooling_kernel, SETS, {"gamma": 0.5, "ridge": 0.01}),
    "sum_product": (
        partial(kernels.sum_product_kernel, rank=2),
        TENSORS,
        {"mu": 0.3, "bandwidth": [0.7, 1.5], "mode_weights": [1.0, 0.4]},
    ),
}
each = pytest.mark.parametrize(("function", "data", "numbers"), CASES.values(), ids=CASES)


@each
def test_gradients_are_the_slopes_of_the_calls_with_plain_numbers(pt, function, data, numbers):
    x, leaves = pt.array(data), {name: pt.leaf(value) for name, value in numbers.items()}
    result = function(x, **leaves)
    assert_allclose(pt.numpy(result), pt.numpy(function(x, **numbers)), atol=1e-9)
    probe = pt.array(np.cos(np.arange(result.numel())).reshape(result.shape))
    (result * probe).sum().backward()
    for name, value in numbers.items():
        step = 1e-6 * (1 + np.arange(np.size(value)).reshape(np.shape(value)))
        ends = [function(x, **numbers | {name: (value + h).tolist()}) for h in (step, -step)]
        change = float(((ends[0] - ends[1]) * probe).sum()) / 2
        assert (pt.numpy(leaves[name].grad) * step).sum() == pytest.approx(change, rel=1e-5), name


@each
def test_a_bad_array_gets_the_error_of_a_bad_number(be, function, data, numbers):
    x = be.array(data)
    for name, value in numbers.items():
        for bad in (-1.0, np.nan):
            with pytest.raises(ValueError, match=name) as of_number:
                function(x, **numbers | {name: bad})
            with pytest.raises(ValueError, match=name) as of_array:
                function(x, **numbers | {name: be.array(np.full_like(value, bad))})
            assert str(of_array.value).split("got")[0] == str(of_number.value).split("got")[0]
        with pytest.raises((TypeError, ValueError), match=name):
            function(x, **numbers | {name: be.array(np.full(5, 0.5))})


@each
def test_the_data_decides_the_dtype(pt, function, data, numbers):
    leaves = {name: pt.leaf(value) for name, value in numbers.items()}
    result = pt.numpy(function(pt.array(data, "float32"), **leaves), "float32")
    assert_allclose(result, pt.numpy(function(pt.array(data), **numbers)), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["time_bandwidth", "time_weight"])
def test_a_number_that_has_no_gradient_refuses_to_lose_one_silently(pt, name):
    with pytest.raises((TypeError, ValueError), match=name):
        descriptors.sck_plus(pt.array(POSES), **SMALL, **{name: pt.leaf(0.4)})
