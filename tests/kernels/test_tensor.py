import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import config_context
from tenskern.grassmann import ModeSubspaces, mode_subspaces
from tenskern.kernels import product_kernel, sum_kernel, sum_product_kernel
from tests.support import oracles


def factor_kernels(X, Y, ranks, bandwidth=1.0, sigmas=None):
    """(modes, n, m), from whole projectors."""

    def projectors(tensors, mode, side):
        bases = np.array([oracles.factors(x)[mode][:, : ranks[mode]] for x in tensors])
        if sigmas is not None:
            bases = bases / np.sqrt(sigmas[side][mode])[:, None]
        return bases @ bases.swapaxes(1, 2)

    gaps = [projectors(X, m, 0)[:, None] - projectors(Y, m, -1) for m in range(len(ranks))]
    return np.array([np.exp(-(gap**2).sum((2, 3)) / (2 * bandwidth**2)) for gap in gaps])


@pytest.mark.parametrize(
    ("n", "shape", "ranks"),
    [(6, (4, 5, 6), (2, 3, 1)), (120, (5, 6), (3, 3)), (5, (60, 2, 3, 2), (4, 1, 2, 2))],
)
@pytest.mark.parametrize("working_memory", [100_000, None])
def test_equal_the_definitions(be, rng, n, shape, ranks, working_memory):
    X, Y = rng.normal(size=(n, *shape)), rng.normal(size=(n - 2, *shape))
    k = factor_kernels(X, Y, ranks, 0.8)
    X, Y = be.arrays([X, Y])
    with config_context(working_memory=working_memory):
        for kernel, options, expected in [
            (sum_kernel, {}, k.sum(0)),
            (product_kernel, {}, k.prod(0)),
            (sum_product_kernel, {"mu": 0.3}, 0.3 * k.sum(0) + 0.7 * k.prod(0)),
        ]:
            result = kernel(X, Y, rank=ranks, bandwidth=0.8, **options)
            assert_allclose(be.numpy(result), expected, rtol=1e-10)


@pytest.mark.parametrize("bandwidth", [1e-200, 1.0, 1e200])
def test_gram_is_symmetric_definite_and_exact_on_its_diagonal(be, rng, bandwidth):
    X = be.array(rng.normal(size=(30, 3, 4, 5)))
    with config_context(working_memory=20_000):
        gram = be.numpy(sum_product_kernel(X, rank=2, bandwidth=bandwidth))
    assert_array_equal(gram, gram.T)
    assert_array_equal(gram.diagonal(), 2)
    assert np.linalg.eigvalsh(gram)[0] > -1e-12


@pytest.mark.parametrize("n", [5, 100])
def test_uncertainty_scales_the_columns(be, rng, n):
    X, Y, ranks = rng.normal(size=(n, 4, 5, 6)), rng.normal(size=(n - 1, 4, 5, 6)), (2, 3, 3)
    sigmas = [[rng.uniform(0.25, 2, (len(x), r)) for r in ranks] for x in (X, Y)]
    cross = sum_kernel(
        *be.arrays([X, Y]), rank=ranks, uncertainty=sigmas[0], uncertainty_y=sigmas[1]
    )
    assert_allclose(be.numpy(cross), factor_kernels(X, Y, ranks, sigmas=sigmas).sum(0), rtol=1e-9)
    own = sum_kernel(be.array(X), rank=ranks, uncertainty=sigmas[0])
    assert_allclose(be.numpy(own), factor_kernels(X, X, ranks, sigmas=sigmas[:1]).sum(0), rtol=1e-9)


def test_takes_subspaces_computed_earlier_and_lists(be, rng):
    X = be.array(rng.normal(size=(6, 4, 5, 6)))
    expected = be.numpy(sum_product_kernel(X, rank=2))
    earlier = mode_subspaces(X, 2, order=3)
    assert_allclose(be.numpy(sum_product_kernel(earlier)), expected)
    assert_allclose(be.numpy(sum_product_kernel(list(X[:2]), earlier[1:])), expected[:2, 1:])
    with pytest.raises(ValueError, match="have ranks"):
        sum_product_kernel(earlier, rank=3)
    with pytest.raises(ValueError, match=r"X.bases\[0\]\[0\] does not have orthonormal"):
        sum_product_kernel(ModeSubspaces([2 * basis for basis in earlier.bases]))


def test_zeroed_columns_compare_the_subspaces_that_exist(be):
    X = be.array([np.diag([1, 0, 0]), np.diag([2, 1, 0])])
    assert_allclose(be.numpy(product_kernel(X, rank=2, deficient="zero"))[0], [1, np.exp(-1)])
    with pytest.raises(ValueError, match=r"X\[0\] has numerical rank 1 in mode 0"):
        product_kernel(X, rank=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": (4, 4, 4)}, "mode 0, of size 3"),
        ({}, "rank is needed"),
        ({"rank": 2, "mu": 1.5}, "mu must be from 0 to 1"),
        ({"rank": 2, "bandwidth": 0}, "bandwidth must be positive"),
        ({"rank": 2, "Y": np.ones((2, 3, 5, 5))}, "but Y of shape"),
        ({"rank": 2, "uncertainty": [np.ones((2, 2))]}, "each of the 3 modes"),
        ({"rank": 2, "uncertainty": np.ones((3, 2, 3))}, r"uncertainty\[0\] has shape"),
        ({"rank": 2, "uncertainty": np.zeros((3, 2, 2))}, "must be positive"),
        ({"rank": 2, "uncertainty_y": np.ones((3, 2, 2))}, "without Y"),
    ],
)
def test_errors(rng, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sum_product_kernel(rng.normal(size=(2, 3, 5, 6)), **options)


def test_gradcheck_through_tensors_and_uncertainty(pt, rng):
    from torch.autograd import gradcheck

    inputs = pt.leaf(rng.normal(size=(3, 3, 7, 2))), pt.leaf(rng.uniform(0.5, 2, (3, 3, 2)))
    assert gradcheck(
        lambda x, s: sum_product_kernel(x, rank=2, uncertainty=s), inputs, fast_mode=True
    )


def test_gradcheck_at_repeated_singular_values_and_duplicates(pt, rng):
    from torch.autograd import gradcheck

    left, right = oracles.orthonormal(rng, 2, 2, 3, 3)
    X = (left * [3, 3, 1] @ right)[[0, 1, 1]]
    assert gradcheck(lambda x: sum_product_kernel(x, rank=2), pt.leaf(X))
