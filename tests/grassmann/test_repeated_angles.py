"""Second derivatives where principal angles, or eigenvalues, repeat."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern import algebra, epn, grassmann, kernels

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

ANGLES = {
    "equal": [0.6, 0.6, 1.1],
    "nearly": [0.6, 0.6 + 1e-7, 1.1],
    "all-wide": [1.2, 1.2, 1.2],
    "two-zero": [0, 0, 0.9],
}
SUMS = ["geodesic", "procrustes", "binet-cauchy", "plucker", "fubini-study", "martin", "projection"]


def _kernel(**options):
    return lambda x, y: kernels.grassmann_kernel(x[None], y[None], **options)


def _pairwise(x, y, metric):
    return grassmann.pairwise_distances(x[None], y[None], metric=metric) ** 2


CALLS = {
    **{m: lambda x, y, m=m: grassmann.distance(x, y, metric=m) ** 2 for m in SUMS},
    **{f"pairwise-{m}": partial(_pairwise, metric=m) for m in ("geodesic", "procrustes", "martin")},
    "laplace": _kernel(kind="laplace", embedding="binet-cauchy"),
    "narrow": _kernel(kind="log", embedding="plucker", bandwidth=0.005),
    "lower-rank": lambda x, y: _kernel(embedding="geometric-mean")(x, y[:, :2]),
    "log": lambda x, y: grassmann.log(x, y)[3:5, :2],
    "geodesic-path": lambda x, y: grassmann.geodesic(x, y, 0.4)[:4, :2],
}


def check_second_derivative(function, pt, step=1e-3):
    """Of a function of one number at 0, in reverse and forward mode, against differences."""
    import torch

    def total(t):
        return function(t).sum()

    values = [float(total(pt.array(k * step))) for k in range(-2, 3)]
    expected = np.dot(values, [-1, 16, -30, 16, -1]) / (12 * step**2)
    zero = pt.leaf(0.0)
    (first,) = torch.autograd.grad(total(zero), zero, create_graph=True)
    assert_allclose(float(torch.autograd.grad(first, zero)[0]), expected, rtol=1e-5, atol=1e-6)
    found = torch.func.jacfwd(torch.func.grad(total))(pt.array(0.0))
    assert_allclose(float(found), expected, rtol=1e-5, atol=1e-6)


def along_a_curve(call, angles, pt, rng):
    """`call` of two bases at these angles, as the second one turns in a random plane."""
    import torch

    frame = np.linalg.qr(rng.normal(size=(7, 7)))[0]
    x = frame[:, :3]
    y = (x * np.cos(angles) + frame[:, 3:6] * np.sin(angles)) @ np.linalg.qr(frame[:3, :3])[0]
    spin = 0.3 * rng.normal(size=(7, 7))
    x, y, spin = pt.arrays([x, y, spin - spin.T])
    return lambda t: call(x, torch.linalg.matrix_exp(t * spin) @ y)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("angles", ANGLES)
def test_at_repeated_angles(pt, rng, name, angles):
    check_second_derivative(along_a_curve(CALLS[name], np.array(ANGLES[angles]), pt, rng), pt)


@pytest.mark.parametrize("metric", ["asimov", "spectral"])
def test_the_largest_angle_where_others_repeat(pt, rng, metric):
    call = partial(grassmann.distance, metric=metric)
    check_second_derivative(along_a_curve(call, np.array(ANGLES["equal"]), pt, rng), pt)


@pytest.mark.parametrize("embedding", ["projection", "binet-cauchy"])
@pytest.mark.parametrize("bandwidth", [1.0, 0.009])
def test_a_gaussian_kernel_between_equal_subspaces(pt, rng, embedding, bandwidth):
    call = _kernel(kind="rbf", embedding=embedding, bandwidth=bandwidth)
    check_second_derivative(along_a_curve(call, np.zeros(3), pt, rng), pt, 1e-3 * bandwidth)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, t: algebra.matrix_power(x, 0.5 + t),
        lambda x, t: algebra.matrix_log(x),
        lambda x, t: epn.sepn(x, 3 + t, order=2, function="maxexp"),
        lambda x, t: epn.pool(x, 0.36, method="whiten"),
    ],
)
def test_matrix_functions_at_repeated_eigenvalues(pt, rng, call):
    frame, change = np.linalg.qr(rng.normal(size=(4, 4)))[0], rng.normal(size=(4, 4))
    x, change = pt.arrays([(frame * [2, 2, 2, 0.7]) @ frame.T, change + change.T])
    weights = pt.array(rng.normal(size=call(x, 0.0).shape))
    check_second_derivative(lambda t: call(x + t * change, t) * weights, pt)
