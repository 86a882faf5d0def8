import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern.algebra import inverse_sqrt, matrix_power
from tests.support import oracles
from tests.support.oracles import relative


def with_spectrum(basis, values):
    return basis * np.asarray(values, dtype=float) @ basis.T


@pytest.mark.parametrize("exponent", [-2, -0.5, 0, 0.1, 0.5, 1, 3])
@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
def test_powers_act_on_the_range(be, rng, exponent, scale):
    basis, values = oracles.orthonormal(rng, 6, 4), scale * np.array([5, 2, 2, 0.01])
    result = be.numpy(matrix_power(be.array(with_spectrum(basis, values)), exponent))
    assert (
        relative(result / scale**exponent, with_spectrum(basis, (values / scale) ** exponent))
        < 1e-11
    )


def test_the_floor_is_relative(be):
    result = be.numpy(matrix_power(be.array(np.diag([4e-6, 1e-6]), "float32"), 0.5), "float32")
    assert_allclose(result, np.diag([2e-3, 1e-3]), rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_inverse_root_of_a_projector_is_itself(be, rng, dtype):
    projector = with_spectrum(oracles.orthonormal(rng, 60, 3), np.ones(3))
    assert relative(be.numpy(inverse_sqrt(be.array(projector, dtype)), dtype), projector) < 1e-6


@pytest.mark.parametrize("exponent", [-1, 0, 0.5, 2])
def test_zero_stays_zero(be, exponent):
    assert not be.numpy(matrix_power(be.array(np.zeros((3, 3))), exponent)).any()


def test_refuses_other_matrices(be):
    with pytest.raises(ValueError, match=r"x\[1\] is not symmetric"):
        matrix_power(be.array([np.eye(2), [[1, 1], [0, 1]]]), 0.5)
    with pytest.raises(ValueError, match="negative eigenvalue"):
        matrix_power(be.array([[1, 2], [2, 1]]), 0.5)
    with pytest.raises(ValueError, match="one length"):
        matrix_power(be.array(np.ones((2, 3))), 0.5)


def test_gradient_of_the_root_of_nine_times_the_identity(pt):
    x = pt.leaf(9 * np.eye(2))
    matrix_power(x, 0.5).sum().backward()
    assert_allclose(pt.numpy(x.grad), np.full((2, 2), 1 / 6))


@pytest.mark.parametrize("values", [(3, 2, 1), (2, 2, 1), (2, 2, 2), (2, 2 + 1e-9, 1)])
@pytest.mark.parametrize("exponent", [-0.5, 0.5, 1, 2.5])
def test_gradcheck_at_repeated_eigenvalues(pt, rng, values, exponent):
    from torch.autograd import gradcheck

    x = pt.leaf(with_spectrum(oracles.orthonormal(rng, 3, 3), values))
    assert gradcheck(lambda x: matrix_power(x, exponent), x)


@pytest.mark.parametrize("exponent", [-0.5, 0.5, 1])
def test_gradcheck_along_matrices_of_one_rank(pt, rng, exponent):
    from torch.autograd import gradcheck

    assert gradcheck(lambda a: matrix_power(a @ a.T, exponent), pt.leaf(rng.normal(size=(4, 2))))
