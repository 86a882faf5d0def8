"""`mode_subspaces` with deficient="zero", which takes one pass where that is accurate."""

import numpy as np
import pytest

from tenskern.backend import config_context
from tenskern.grassmann import mode_subspaces

# A long mode in each place, none, a matrix, and Gram matrices large enough to come in strips.
SHAPES = [(40, 3, 4), (3, 40, 4), (3, 4, 40), (4, 5, 6), (9, 4), (2, 30, 3, 2), (12, 150, 12)]


def graded(rng, shape):
    return rng.normal(size=(2, *shape)) * np.geomspace(1, 0.05, shape[-1])


def projectors(x, rank):
    """By PyTorch's or NumPy's own SVD."""
    xp = np if isinstance(x, np.ndarray) else pytest.importorskip("torch")
    for mode in range(1, x.ndim):
        matrix = xp.moveaxis(x, mode, 1).reshape(len(x), x.shape[mode], -1)
        basis = xp.linalg.svd(matrix, full_matrices=False)[0][..., :rank]
        yield basis @ basis.swapaxes(1, 2)


def bases_of(x, rank):
    return mode_subspaces(x, rank, order=x.ndim - 1, deficient="zero").bases


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_float32_bases_span_what_an_svd_does(be, rng, shape, scale):
    x = (graded(rng, shape) * scale).astype("float32")
    found = [be.numpy(basis, "float32") for basis in bases_of(be.array(x, "float32"), 2)]
    for basis, expected in zip(found, projectors(x.astype(float), 2), strict=True):
        np.testing.assert_allclose(basis @ basis.swapaxes(1, 2), expected, atol=5e-7)
        assert (basis.max(axis=1) >= -basis.min(axis=1)).all()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-11)])
def test_gradients_are_those_of_an_svd(pt, rng, shape, dtype, tolerance):
    host = graded(rng, shape).astype(dtype)
    x, reference = pt.leaf(host, dtype), pt.leaf(host)
    weights = [pt.array(rng.normal(size=(side, side))) for side in shape]
    own = [basis.double() @ basis.double().mT for basis in bases_of(x, 2)]
    for found in (own, projectors(reference, 2)):
        sum((p * w).sum() for p, w in zip(found, weights, strict=True)).backward()
    assert (x.grad - reference.grad).norm() < tolerance * reference.grad.norm()


@pytest.mark.parametrize("shape", [(2, 9, 3), (3, 3, 4)])
def test_the_gradient_of_single_columns(pt, rng, shape):
    torch = pytest.importorskip("torch")
    assert torch.autograd.gradcheck(lambda x: bases_of(x, 2), pt.leaf(graded(rng, shape)[:1]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [4, 9])
@pytest.mark.parametrize(
    ("values", "entries"), [([3, 3, 1, 0], (1 / 8, 3 / 8)), ([3, 2, 0, 0], (0, 1 / 3))]
)
def test_gradients_at_repeated_singular_values(pt, dtype, rows, values, entries):
    x = pt.leaf([np.eye(rows, 4) * values], dtype)
    basis = bases_of(x, 2)[0][0]
    (basis @ basis.T)[0, 2].backward()
    expected = np.zeros((rows, 4))
    expected[0, 2], expected[2, 0] = entries
    np.testing.assert_allclose(pt.numpy(x.grad[0], dtype), expected, atol=1e-6)


@pytest.mark.parametrize("precision", ["double", "single"])
def test_columns_beyond_the_rank_are_zero_with_a_finite_gradient(pt, rng, precision):
    rank_one = np.einsum("i,j,k->ijk", *(rng.normal(size=n) for n in (2, 20, 2)))
    x = pt.leaf([rank_one, 0 * rank_one, rng.normal(size=(2, 20, 2))], "float32")
    with config_context(precision=precision):
        bases = bases_of(x, (2, 6, 2))
    lengths = pt.numpy(bases[1].detach().norm(dim=1), "float32")
    np.testing.assert_allclose(lengths, np.arange(6) < np.array([[1], [0], [4]]), atol=1e-6)
    sum(basis.sum() for basis in bases).backward()
    assert x.grad.isfinite().all()
    assert not x.grad[1].any()


def test_a_graded_float64_spectrum_keeps_its_small_directions(pt, rng):
    left, right = (np.linalg.qr(rng.normal(size=(n, 4)))[0] for n in (20, 4))
    x = pt.leaf([left * [1, 1e-5, 1e-9, 1e-13] @ right.T])
    basis = pt.numpy(bases_of(x, 3)[0][0].detach())
    np.testing.assert_allclose(basis @ basis.T, left[:, :3] @ left[:, :3].T, atol=1e-6)
