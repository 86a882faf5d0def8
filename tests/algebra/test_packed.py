"""Products of packed tensors, against the same products of dense ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern import config_context
from tenskern.algebra import packed_contract, packed_transform
from tests.support.memory import traced
from tests.support.oracles import multiply, pack, symmetrize


@pytest.mark.parametrize(("order", "weighted"), [(1, True), (2, False), (3, True), (4, True)])
def test_the_dense_products_with_broadcast_batches(be, rng, order, weighted):
    tensors = [symmetrize(rng.normal(size=(3,) * order)) for _ in range(3)]
    packed = be.array([pack(x, weighted) for x in tensors])
    options = {"order": order, "weighted": weighted}
    for rows in (1, 5):
        matrices = rng.normal(size=(2, 1, rows, 3))
        with config_context(working_memory=1000):
            actual = packed_transform(packed, be.array(matrices), **options)
        expected = [
            [pack(multiply(x, [m] * order), weighted) for x in tensors] for (m,) in matrices
        ]
        assert_allclose(be.numpy(actual), expected, atol=1e-11)
    vector = rng.normal(size=3)
    for times in range(order + 1):
        expected = [pack(x, weighted) if np.ndim(x) else [x] for x in tensors]
        actual = packed_contract(packed, be.array(vector), times, **options)
        assert_allclose(be.numpy(actual), expected, atol=1e-12)
        tensors = [x @ vector for x in tensors if np.ndim(x)]


def test_gradients(pt, rng):
    from torch.autograd import gradcheck, gradgradcheck

    packed = pt.leaf(rng.normal(size=(2, 10)))
    for function, shape in [(packed_transform, (2, 3)), (packed_contract, (2, 3))]:
        for check in (gradcheck, gradgradcheck):
            assert check(function, (packed, pt.leaf(rng.normal(size=shape))), fast_mode=True)


@pytest.mark.parametrize(
    ("function", "shape"), [(packed_transform, (4, 16)), (packed_contract, (16,))]
)
def test_the_batch_is_never_dense(rng, function, shape):
    packed, operand = rng.normal(size=(400, 816)), rng.normal(size=shape)  # 13 MB when dense
    with config_context(working_memory=2**20, compiled=False):
        function(packed[:1], operand)
        result, peak = traced(lambda: function(packed, operand))
    assert peak - result.nbytes < 1.5 * 2**20


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (packed_transform, [np.ones((2, 4))], "last axis must have length 3"),
        (packed_transform, [np.full((2, 3), np.nan)], r"matrix\[0, 0\] is nan"),
        (packed_transform, [np.ones((3, 2, 3))], "broadcast"),
        (packed_contract, [np.ones(4)], "last axis must have length 3"),
        (packed_contract, [np.ones(3), 4], "times must be at most"),
    ],
)
def test_bad_operands(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(np.ones((2, 10)), *arguments)
