"""Half precision keeps the small part of a spectrum."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern import algebra, epn, grassmann, kernels
from tenskern.backend import to_numpy
from tests.support.oracles import relative

SPECTRAL = {
    "matrix_power": (2, partial(algebra.matrix_power, exponent=0.5)),
    "tepn": (3, partial(epn.tepn, gamma=0.5)),
    "tepn-matrices": (2, partial(epn.tepn, gamma=0.5, order=2)),
    "sepn": (3, partial(epn.sepn, gamma=0.5)),
    "maxexp": (2, partial(epn.sepn, gamma=20, order=2, function="maxexp")),
}


@pytest.mark.parametrize("name", ["matrix_power", "tepn-matrices"])
def test_a_small_eigenvalue_survives(be, name):
    found = SPECTRAL[name][1](be.array(np.diag([1, 0.005]), "float16"))
    assert_allclose(be.numpy(found, "float16"), np.diag([1, 0.0707]), rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("exponent", [-0.5, 0])
def test_an_inverse_keeps_the_floor_of_its_dtype(exponent):
    found = algebra.matrix_power(np.diag([1, 0.005]).astype("float16"), exponent)
    assert_allclose(found, np.diag([1, 0]))


@pytest.mark.parametrize("name", SPECTRAL)
def test_moments_of_rectified_features_under_autocast(pt, rng, name):
    import torch

    order, call = SPECTRAL[name]
    moments = algebra.moment(pt.array(rng.normal(1, size=(196, 16)).clip(0)), order=order)
    with torch.autocast(torch.device(pt.device).type, torch.bfloat16):
        found = call(moments.bfloat16())
    assert found.dtype == torch.bfloat16
    assert relative(to_numpy(found), to_numpy(call(moments.bfloat16().float()))) < 0.004


def test_a_weak_direction_counts_towards_the_rank_but_rounding_does_not(pt, rng):
    left, right = (np.linalg.qr(rng.normal(size=(side, 3)))[0] for side in (12, 30))
    x = pt.array((left * [1, 0.2, 0.02]) @ right.T).bfloat16()
    for bases in grassmann.subspace(x, 3), grassmann.mode_subspaces(x, 3).bases[0]:
        assert_allclose(abs(left.T @ to_numpy(bases)), np.eye(3), atol=0.05)
    with pytest.raises(ValueError, match="numerical rank 3"):
        grassmann.subspace(x, 4)


def test_near_subspaces_keep_their_gradient_and_set_the_median(pt):
    angles = np.array([0, 0.02, 0.04])
    lines = pt.array(np.stack([np.cos(angles), np.sin(angles)], 1)[:, :, None]).bfloat16()
    assert_allclose(kernels.median_bandwidth(lines), 0.02, rtol=0.05)
    grassmann.distance(lines.requires_grad_()[0], lines[1]).backward()
    assert_allclose(float(lines.grad[1, 1, 0]), 1, rtol=0.02)
