import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern import config_context
from tenskern.grassmann import ConvergenceWarning, distance, mean
from tests.support import emulated_cupy
from tests.support.oracles import orthonormal
from tests.support.subspaces import all_angles, assert_gradient, at_angles, cluster, projector

both_means = pytest.mark.parametrize("metric", ["geodesic", "projection"])


def mean_tangent(centre, bases, weights):
    """By the textbook logarithm, which needs every angle below pi/2."""
    total = 0
    for Y, weight in zip(bases, weights, strict=True):
        slope = (Y - projector(centre) @ Y) @ np.linalg.inv(centre.T @ Y)
        U, tangents, Vt = np.linalg.svd(slope, full_matrices=False)
        total = total + weight * (U * np.arctan(tangents)) @ Vt
    return total / sum(weights)


@pytest.mark.parametrize("share", [0.0, 0.25, 0.5])
def test_two_subspaces_meet_on_their_geodesic(be, share):
    angles = np.array([0.3, 0.9, 1.4])
    centre = be.numpy(mean(be.array(at_angles(angles)), weights=[1 - share, share]))
    assert_allclose(projector(centre), projector(at_angles(share * angles)[1]), atol=1e-9)


@pytest.mark.parametrize("spread", [1e-8, 0.5, 100])
@pytest.mark.parametrize(("dtype", "bound"), [("float64", 2e-10), ("float32", 1e-5)])
def test_karcher_mean_balances_the_tangents(be, rng, spread, dtype, bound):
    bases, weights = cluster(rng, 12, 15, 3, spread), rng.uniform(size=12)
    centre = be.numpy(mean(be.array(bases, dtype), weights=be.array(weights, dtype)), dtype)
    assert_allclose(centre.T @ centre, np.eye(3), atol=bound)
    assert np.linalg.norm(mean_tangent(centre, bases, weights)) < bound


def test_karcher_mean_improves_on_the_projection_mean(rng):
    bases = orthonormal(rng, 40, 30, 4)
    karcher, chordal = (mean(bases, metric=name)[None] for name in ("geodesic", "projection"))
    assert (all_angles(karcher, bases) ** 2).sum() < (all_angles(chordal, bases) ** 2).sum()


@pytest.mark.parametrize("count", [2, 20])
def test_projection_mean_is_the_leading_eigenspace(be, rng, count):
    bases, weights = cluster(rng, count, 9, 3, 1.0), rng.uniform(size=count)
    leading = np.linalg.eigh(np.tensordot(weights, projector(bases), 1))[1][:, -3:]
    centre = be.numpy(mean(be.array(bases), weights=weights, metric="projection"))
    assert_allclose(projector(centre), projector(leading), atol=1e-13)


@both_means
def test_degenerate_sets(be, metric):
    axes = np.eye(4)
    alone = be.numpy(mean(be.array([axes[:, :2]]), metric=metric))
    assert_allclose(projector(alone), np.diag([1, 1, 0, 0]), atol=1e-15)
    whole = be.numpy(mean(be.array([axes, -axes]), metric=metric))
    assert_allclose(projector(whole), axes, atol=1e-15)


def test_planes_at_a_right_angle_meet_half_way(be):
    bases = be.array([np.eye(3)[:, [0, 1]], np.eye(3)[:, [0, 2]]])
    assert_allclose(be.numpy(distance(mean(bases), bases)), np.pi / 4, atol=1e-9)


@both_means
@pytest.mark.parametrize("memory", [None, 4000])
def test_batches_and_weights_broadcast(be, rng, metric, memory):
    bases = np.stack([cluster(rng, 5, 6, 2, spread) for spread in (0.1, 1.0)])
    weights = np.array([[[1, 1, 1, 1, 1]], [[0, 3e300, 3e300, 0, 6e300]]])
    with config_context(working_memory=memory):
        centres = projector(be.numpy(mean(be.array(bases), weights=weights, metric=metric)))
    for i, members in enumerate([[0, 1, 2, 3, 4], [1, 2, 4, 4]]):
        for j in range(2):
            expected = be.numpy(mean(be.array(bases[j, members]), metric=metric))
            assert_allclose(centres[i, j], projector(expected), atol=1e-9)


def test_running_out_of_steps_is_reported(be, rng):
    bases = be.array(orthonormal(rng, 10, 12, 3))
    with pytest.warns(ConvergenceWarning, match="1 of 1 .* in 2 steps.*raise max_iter"):
        centre = be.numpy(mean(bases, max_iter=2))
    assert_allclose(centre.T @ centre, np.eye(3), atol=1e-14)
    mean(bases, max_iter=2, tol=1.0)


def test_a_gpu_need_not_wait(emulated, rng):
    bases = cluster(rng, 6, 8, 2, 0.5)
    on_device = emulated.array(bases)
    emulated_cupy.counts.clear()
    with config_context(check_values=False):
        centre = mean(on_device, max_iter=20)
    assert emulated_cupy.counts["waits"] == 0
    assert np.linalg.norm(mean_tangent(emulated.numpy(centre), bases, np.ones(6))) < 2e-10


@both_means
@pytest.mark.parametrize(("count", "spread"), [(1, 0.0), (2, 1.0), (3, 0.0), (6, 1.5)])
def test_gradient(pt, rng, metric, count, spread):
    def centre(bases, weights):
        return projector(mean(bases, weights=weights, metric=metric, tol=1e-13))

    assert_gradient(pt, centre, cluster(rng, count, 7, 3, spread), rng.uniform(1, 2, count))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"weights": [1, 2]}, r"weights has shape \(2,\).*each of the 3 bases"),
        ({"weights": [1, -1, 1]}, "weights has a negative entry"),
        ({"weights": [[1, 1, 1], [0, 0, 0]]}, r"weights\[1\] is all zeros"),
        ({"weights": [1, np.nan, 1]}, r"weights\[1\] is nan"),
        ({"metric": "asimov"}, "metric must be one of 'geodesic', 'projection'"),
        ({"tol": 0}, "tol must be positive"),
        ({"max_iter": 0}, "max_iter must be at least 1"),
    ],
)
def test_bad_options(rng, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        mean(orthonormal(rng, 3, 5, 2), **options)


@pytest.mark.parametrize("shape", [(5, 2), (0, 5, 2)])
def test_a_mean_needs_a_set(rng, shape):
    with pytest.raises(ValueError, match=r"a mean needs \(..., n, d, p\) with n >= 1"):
        mean(orthonormal(rng, *shape))


@pytest.mark.parametrize("metric", ["geodesic", "projection"])
def test_a_weight_of_zero_has_its_one_sided_gradient(pt, rng, metric):
    X, probe = pt.arrays([cluster(rng, 3, 7, 3, 0.4), rng.normal(size=(7, 7))])

    def score(weights):
        return (projector(mean(X, weights=weights, metric=metric, tol=1e-13)) * probe).sum()

    weights = pt.leaf([1, 2, 0])
    score(weights).backward()
    slope = (score(pt.array([1, 2, 1e-6])) - score(pt.array([1, 2, 0]))) / 1e-6
    assert_allclose(pt.numpy(weights.grad)[2], float(slope), rtol=1e-4)
