import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tenskern.algebra import hosvd
from tests.support import oracles


def decompose(be, x, *args, **options):
    core, factors = hosvd(be.array(x), *args, **options)
    return be.numpy(core), [be.numpy(factor) for factor in factors]


def assert_orthonormal(factors):
    for factor in factors:
        assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-13)


@given(shape=st.lists(st.integers(1, 6), min_size=1, max_size=4))
def test_full_decomposition_is_exact_and_all_orthogonal(be, rng, shape):
    x = rng.normal(size=shape)
    core, factors = decompose(be, x)
    assert core.shape == x.shape
    assert_orthonormal(factors)
    assert_allclose(oracles.multiply(core, factors), x, atol=1e-12)
    for mode, side in enumerate(shape):
        values = np.linalg.svd(oracles.unfold(x, mode), compute_uv=False)
        rows = oracles.unfold(core, mode)
        assert_allclose(
            rows @ rows.T, np.diag(np.pad(values, (0, side - len(values))) ** 2), atol=1e-10
        )


@pytest.mark.parametrize("shape", [(4, 5, 6), (40, 3, 2)])
def test_truncation_keeps_the_leading_singular_vectors(be, rng, shape):
    x = rng.normal(size=(2, *shape))
    core, factors = decompose(be, x, (3, 2, None), order=3)
    for i in range(2):
        for factor, expected in zip(factors, oracles.factors(x[i]), strict=True):
            expected = expected[:, : factor.shape[2]]
            signs = np.sign(expected[abs(expected).argmax(0), range(expected.shape[1])])
            assert_allclose(factor[i], expected * signs, atol=1e-10)
        assert_allclose(core[i], oracles.multiply(x[i], [f[i].T for f in factors]), atol=1e-12)


@pytest.mark.parametrize("side", [21, 26, 33])
def test_resolves_singular_values_over_twelve_decades(be, rng, side):
    values = np.logspace(0, -12, side)
    diagonal = np.zeros((side,) * 3)
    diagonal[(np.arange(side),) * 3] = values
    x = oracles.multiply(diagonal, oracles.orthonormal(rng, 3, side, side))
    core, _ = decompose(be, x)
    assert_allclose(np.linalg.norm(oracles.unfold(core, 0), axis=1), values, rtol=1e-3)


@pytest.mark.parametrize("scale", [0.0, 1e-200, 1.0, 1e200])
@pytest.mark.parametrize("rank", [None, (4, 2, 2)])
def test_rank_deficient_tensors_of_any_scale(be, rng, scale, rank):
    x = oracles.outer(np.r_[rng.normal(size=2), np.zeros(28)], rng.normal(size=2), np.ones(3))
    core, factors = decompose(be, scale * x, rank)
    assert_orthonormal(factors)
    assert_allclose(oracles.multiply(core, factors), scale * x, atol=1e-13 * scale)


def test_a_rank_above_the_size_names_the_mode(be):
    with pytest.raises(ValueError, match="mode 0, of size 3"):
        hosvd(be.array(np.ones((3, 50, 60))), (4, 4, 4))
    with pytest.raises(ValueError, match="rank has 2 entries"):
        hosvd(be.array(np.ones((3, 4, 5))), (2, 2))


@pytest.mark.parametrize(("shape", "rank"), [((3, 3, 2), None), ((7, 2, 2), (3, 2, 1))])
def test_gradcheck(pt, rng, shape, rank):
    from torch.autograd import gradcheck

    def flat(x):
        core, factors = hosvd(x, rank)
        return core, *factors

    assert gradcheck(flat, pt.leaf(rng.normal(size=shape)), fast_mode=True)


def test_a_very_tall_matrix_may_ask_for_more_columns_than_it_has(be, rng):
    x = rng.normal(size=(200_000, 3))
    core, factors = decompose(be, x, (4, 3))
    assert_orthonormal(factors)
    assert_allclose(oracles.multiply(core, factors), x, atol=1e-11)
