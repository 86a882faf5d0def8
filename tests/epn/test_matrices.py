import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern.epn import asinhe, matrix_maxexp, maxexp, sepn, sigme, signed_power
from tests.support import oracles
from tests.support.oracles import relative

FUNCTIONS = [("power", 0.4), ("maxexp", 5), ("maxexp-kappa", 3.5), ("sigme", 7), ("asinhe", 9)]


@pytest.mark.parametrize(("function", "gamma"), FUNCTIONS)
@pytest.mark.parametrize("shape", [(4, 4), (4, 4, 4), (3, 3, 5), (3, 3, 2, 2)])
def test_sepn_equals_the_definition(be, rng, function, gamma, shape):
    x = 0.02 * rng.normal(size=(2, *shape))
    x = x + x.swapaxes(1, 2)
    result = be.numpy(sepn(be.array(x), gamma, order=len(shape), function=function))
    assert relative(result, np.array([oracles.sepn(t, gamma, function) for t in x])) < 1e-12


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sepn_does_not_amplify_rounding(be, rng, dtype):
    (v,) = oracles.orthonormal(rng, 21, 1).T
    expected = oracles.outer(v, v, oracles.spow(v, 0.1))
    result = sepn(be.array(oracles.outer(v, v, v), dtype), 0.1)
    assert relative(be.numpy(result, dtype), expected) < 1e-6


def test_sepn_refuses_other_slices(be, rng):
    with pytest.raises(ValueError, match="not symmetric"):
        sepn(be.array(rng.normal(size=(3, 3, 3))), 0.5)
    with pytest.raises(ValueError, match="not square"):
        sepn(be.array(np.ones((2, 3, 3))), 0.5)
    with pytest.raises(ValueError, match="MaxExp's eta"):
        sepn(be.array(np.ones((3, 3, 3))), 0.5, function="maxexp")


@pytest.mark.parametrize(("function", "gamma"), FUNCTIONS)
@pytest.mark.parametrize("values", [(2, 2, -1), (1, 1, 1), (2, -2, 1)])
def test_sepn_gradcheck_at_repeated_eigenvalues(pt, rng, function, gamma, values):
    from torch.autograd import gradcheck

    basis = oracles.orthonormal(rng, 3, 3)
    x = pt.leaf(0.1 * basis * values @ basis.T)
    assert gradcheck(lambda x: sepn(x, gamma, order=2, function=function), x)


@pytest.mark.parametrize("eta", [1, 2, 7, 64, 101])
def test_fast_maxexp_equals_the_spectral_one(be, rng, eta):
    x = oracles.moment(rng.normal(size=(4, 6)), 2)
    assert (
        relative(be.numpy(matrix_maxexp(be.array(x), eta)), oracles.sepn(x, eta, "maxexp")) < 1e-12
    )


def test_fast_maxexp_keeps_small_eigenvalues_and_refuses_indefinite_matrices(be):
    assert_allclose(be.numpy(matrix_maxexp(be.array(np.diag([1, 1e-20])), 10))[1, 1], 1e-19)
    for bad in ([[1, 0], [0, -1]], [[1, 3], [3, 1]]):
        with pytest.raises(ValueError, match="not positive semi-definite"):
            matrix_maxexp(be.array(bad), 5000)


def test_fast_maxexp_gradcheck_at_the_identity(pt):
    from torch.autograd import gradcheck

    assert gradcheck(lambda x: matrix_maxexp(x, 5), pt.leaf(np.eye(3)))


SCALARS = [
    (signed_power, 0.3, lambda x: oracles.spow(x, 0.3)),
    (maxexp, 2.5, lambda x: np.sign(x) * (1 - (1 - np.minimum(abs(x), 1)) ** 2.5)),
    (sigme, 3, lambda x: 2 / (1 + np.exp(-3 * x)) - 1),
    (asinhe, 3, lambda x: np.log(3 * x + np.sqrt(1 + 9 * x**2))),
]


@pytest.mark.parametrize(("function", "parameter", "formula"), SCALARS)
def test_scalar_functions(be, function, parameter, formula):
    x = np.array([-2, -1, -0.3, 0, 0.01, 0.6, 1])
    assert_allclose(be.numpy(function(be.array(x), parameter)), formula(x), rtol=1e-12)


@pytest.mark.parametrize(("function", "parameter"), [case[:2] for case in SCALARS])
def test_scalar_gradients(pt, function, parameter):
    from torch.autograd import gradcheck

    assert gradcheck(lambda x: function(x, parameter), pt.leaf([-2, -0.3, 0.01, 0.6]))
    x = pt.leaf([0, 1e-45, 1, 3e38], "float32")
    function(x, parameter).sum().backward()
    assert x.grad.isfinite().all()
