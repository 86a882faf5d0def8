import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern.backend import to_numpy
from tenskern.grassmann import mode_subspaces, subspace
from tests.support import oracles
from tests.support.oracles import relative


def with_singular_values(rng, shape, values):
    left, right = (oracles.orthonormal(rng, side, len(values)) for side in shape)
    return left, left * values @ right.T


@pytest.mark.parametrize("shape", [(8, 30), (300, 8), (40, 40)])
@pytest.mark.parametrize("smallest", [1e-1, 1e-5, 1e-10])
def test_is_as_accurate_as_the_data_allows(be, rng, shape, smallest):
    left, x = with_singular_values(rng, shape, np.r_[np.geomspace(1, smallest, 4), smallest / 9])
    basis = be.numpy(subspace(be.array(x), 4))
    assert_allclose(basis.T @ basis, np.eye(4), atol=1e-13)
    assert np.linalg.norm(basis - left[:, :4] @ (left[:, :4].T @ basis)) < 1e-13 / smallest


@pytest.mark.parametrize("shape", [(8, 30), (300, 8), (3, 9)])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_more_than_the_numerical_rank(be, rng, shape, dtype):
    left, x = with_singular_values(rng, shape, [2, 1])
    batch = be.array([rng.normal(size=shape), x], dtype)
    with pytest.raises(ValueError, match=r"x\[1\] has numerical rank 2, below the rank 3"):
        subspace(batch, 3)
    basis = be.numpy(subspace(batch, 3, deficient="zero"), dtype)[1]
    assert not basis[:, 2].any()
    assert_allclose(basis @ basis.T, left @ left.T, atol=1e-6)


def test_rank_errors_quote_the_shape(be):
    with pytest.raises(ValueError, match="3 samples of dimension 9"):
        subspace(be.array(np.ones((9, 3))), 4)
    with pytest.raises(ValueError, match="mode 0, of size 3"):
        mode_subspaces(be.array(np.ones((3, 50, 60))), (4, 4, 4))
    with pytest.raises(ValueError, match="numerical rank 1 in mode 0"):
        mode_subspaces(be.array(np.ones((3, 4, 5))), 2)


def test_mode_subspaces_span_the_hosvd_factors_and_index_by_item(be, rng):
    x = rng.normal(size=(4, 3, 4, 20))
    found = mode_subspaces(be.array(x), (1, 2, 3), order=3)
    assert (len(found), len(found[1:])) == (4, 3)
    for basis, factor, rank in zip(found[2].bases, oracles.factors(x[2]), (1, 2, 3), strict=True):
        assert_allclose(abs(factor[:, :rank].T @ be.numpy(basis)), np.eye(rank), atol=1e-10)


def projector(x, rank=2):
    basis = subspace(x, rank)
    return basis @ basis.T


@pytest.mark.parametrize(
    ("values", "entries"),
    [((3, 3, 1), {(0, 2): 1 / 8, (2, 0): 3 / 8}), ((3, 2, 0, 0), {(2, 0): 1 / 3})],
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_projector_gradient_where_the_svds_own_is_nan(pt, values, entries, dtype):
    x, expected = pt.leaf(np.diag(values), dtype), np.zeros((len(values),) * 2)
    projector(x)[0, 2].backward()
    for index, value in entries.items():
        expected[index] = value
    assert_allclose(pt.numpy(x.grad, dtype), expected, atol=1e-7)


@pytest.mark.parametrize("shape", [(4, 6), (7, 4)])
@pytest.mark.parametrize("values", [(4, 3, 2, 1), (3, 3, 1, 1), (3, 3 - 1e-9, 1, 0), (3, 3, 0, 0)])
def test_projector_gradcheck_at_repeated_singular_values(pt, rng, shape, values):
    from torch.autograd import gradcheck

    assert gradcheck(projector, pt.leaf(with_singular_values(rng, shape, values)[1]))


@pytest.mark.parametrize("shape", [(4, 6), (7, 4)])
def test_float32_projector_gradient_at_a_tie(pt, rng, shape):
    host = with_singular_values(rng, shape, (3, 3, 1, 1))[1]
    weights, gradients = rng.normal(size=(shape[0],) * 2), []
    for dtype in ("float32", "float64"):
        x = pt.leaf(host, dtype)
        (projector(x) * pt.array(weights, dtype)).sum().backward()
        gradients.append(to_numpy(x.grad))
    assert relative(*gradients) < 1e-2


def test_gradient_is_finite_when_the_gap_closes(pt, rng):
    x = pt.leaf(np.eye(4))
    (projector(x) * pt.array(rng.normal(size=(4, 4)))).sum().backward()
    assert x.grad.isfinite().all()
