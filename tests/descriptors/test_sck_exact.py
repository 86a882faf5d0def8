import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern import config_context
from tenskern.descriptors import sck, sck_kernel
from tests.support import oracles
from tests.support.oracles import relative


def literal(x, y, order=3):
    total = 0
    for s, a in zip(oracles.spread(len(x)), x, strict=True):
        for t, b in zip(oracles.spread(len(y)), y, strict=True):
            place = np.exp(-((a - b) ** 2) / (2 * 0.6**2)).sum(axis=1)
            total += np.sum((0.7 * place + 0.3 * np.exp(-((s - t) ** 2) / (2 * 0.5**2))) ** order)
    return total / (len(x) * len(y))


@pytest.mark.parametrize(("coordinates", "order"), [(2, 2), (3, 3)])
@pytest.mark.parametrize("working_memory", [1, None])
def test_equals_the_literal_sum(be, rng, coordinates, order, working_memory):
    X = [rng.uniform(-1, 1, (n, 2, coordinates)) for n in (5, 1, 8)]
    expected = np.array([[literal(x, y, order) for y in X] for x in X])
    X = be.arrays(X)
    with config_context(working_memory=working_memory):
        assert_allclose(be.numpy(sck_kernel(X, time_weight=0.3, order=order)), expected)
        assert_allclose(
            be.numpy(sck_kernel(X, X[1:], time_weight=0.3, order=order)), expected[:, 1:]
        )


def test_descriptors_converge_to_it_with_more_and_wider_pivots(be, rng):
    X = be.arrays([rng.uniform(-1, 1, (n, 2, 2)) for n in (6, 9)])
    exact = be.numpy(sck_kernel(X))
    few = be.numpy(sck(X, gamma=1))
    many = be.numpy(
        sck(
            X, gamma=1, n_pivots=21, pivot_range=(-3, 3), n_time_pivots=19, time_pivot_range=(-2, 3)
        )
    )
    assert relative(many @ many.T, exact) < 1e-6 < relative(few @ few.T, exact) < 0.3


def test_refuses_other_skeletons():
    with pytest.raises(ValueError, match=r"but Y has \(3, 2\)"):
        sck_kernel(np.ones((1, 4, 2, 2)), np.ones((1, 4, 3, 2)))


def test_gradcheck(pt, rng):
    from torch.autograd import gradcheck

    assert gradcheck(
        lambda *x: sck_kernel(x), [pt.leaf(rng.normal(size=(n, 1, 2))) for n in (2, 3)]
    )
