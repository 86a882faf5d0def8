import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tenskern.kernels import check_gram, repair_gram

ANGLES = np.radians([0, 45, 90, 135])
COSINES = np.abs(np.cos(ANGLES[:, None] - ANGLES))  # the Plücker kernel of four lines


def with_spectrum(values, seed=0):
    basis = np.linalg.qr(np.random.default_rng(seed).normal(size=(len(values),) * 2))[0]
    return basis * values @ basis.T


@pytest.mark.parametrize(
    ("gram", "verdict", "smallest", "rank"),
    [
        (COSINES, "indefinite", 1 - 2**0.5, 4),
        (COSINES**2, "definite", 0, 3),
        (COSINES**2 - 2, "conditional", -6, 3),
        (np.zeros((2, 2)), "definite", 0, 0),
    ],
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_verdicts(be, gram, verdict, smallest, rank, dtype):
    report = check_gram(be.array(gram, dtype))
    assert (report.definiteness, report.rank) == (verdict, rank)
    assert report.smallest == pytest.approx(smallest, abs=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_the_verdict_is_relative(scale):
    report = check_gram(scale * with_spectrum([3, 1, -1e-6]))
    assert report.definiteness != "definite"
    assert report.largest == pytest.approx(3 * scale, rel=1e-12, abs=0)
    assert report.negative_share == pytest.approx(1e-6 / 4, rel=1e-3)


@pytest.mark.parametrize(
    ("method", "expected"), [("clip", [3, 1, 0]), ("flip", [3, 1, 2]), ("shift", [5, 3, 0])]
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_repairs_change_only_the_spectrum(be, method, expected, dtype):
    grams = [with_spectrum([3, 1, -2]), with_spectrum([3, 2, 1], 1)]
    actual = be.numpy(repair_gram(be.array(grams, dtype), method=method), dtype)
    assert_allclose(actual, [with_spectrum(expected), grams[1]], atol=1e-5)


@given(st.integers(0, 99), st.integers(1, 6), st.sampled_from(["clip", "flip", "shift"]))
def test_a_repaired_matrix_is_definite_and_stays_put(seed, side, method):
    x = np.random.default_rng(seed).normal(size=(side, side))
    repaired = repair_gram(x + x.T, method=method)
    assert np.linalg.eigvalsh(repaired)[0] > -1e-12
    assert_allclose(repair_gram(repaired, method=method), repaired, atol=1e-12)


@pytest.mark.parametrize("method", ["clip", "flip", "shift"])
def test_gradient_at_repeated_eigenvalues(pt, method):
    import torch

    x = pt.leaf(with_spectrum([2, 2, 1, -1]))
    assert torch.autograd.gradcheck(lambda x: repair_gram(x + x.T, method=method), [x])


@pytest.mark.parametrize("function", [check_gram, repair_gram])
@pytest.mark.parametrize(
    ("gram", "message"),
    [
        (np.ones((2, 3)), "one length"),
        ([[1, 0], [1, 1]], "gram is not symmetric"),
        ([[1, np.nan], [0, 1]], r"gram\[0, 1\] is nan"),
    ],
)
def test_bad_matrices(function, gram, message):
    with pytest.raises(ValueError, match=message):
        function(gram)
