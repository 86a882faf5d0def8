import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import config_context
from tenskern.grassmann import distance, pairwise_distances, principal_angles
from tests.support import emulated_cupy
from tests.support.oracles import orthonormal
from tests.support.subspaces import METRICS, all_angles, assert_gradient, at_angles, cluster

every_metric = pytest.mark.parametrize("metric", METRICS)
# One metric for each way of computing a tile.
every_route = pytest.mark.parametrize("metric", ["geodesic", "projection", "martin", "asimov"])


def all_three(be, X, Y, metric, dtype="float64"):
    """One pair's distance: paired, within a symmetric matrix, and within a rectangular one."""
    X, Y = be.arrays([X, Y], dtype)
    results = [distance(X, Y, metric=metric), pairwise_distances([X], [Y], metric=metric)[0, 0]]
    if X.shape == Y.shape:
        results.append(pairwise_distances([X, Y], metric=metric)[0, 1])
    return [float(x) for x in results]


@every_metric
@pytest.mark.parametrize("surplus", [0, 1])
def test_constructed_angles(be, rng, metric, surplus):
    for angles in ([0.3], [0.2, 1.4], [0, 0.7, 0.7], [1e-10, 2e-7, 3e-5], [1e-9, 0.1, 0.4, 1.5]):
        expected = METRICS[metric](np.array(angles))
        X, Y = at_angles(angles, rng, surplus=surplus)
        assert_allclose(all_three(be, X, Y, metric), expected, rtol=1e-13, atol=2e-15)
        assert_allclose(all_three(be, Y, X, metric), expected, rtol=1e-13, atol=2e-15)


@every_metric
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_angles_that_cosines_cannot_see(be, metric, dtype):
    expected = 4e-9 if metric in ("asimov", "spectral") else 5e-9
    assert_allclose(all_three(be, *at_angles([3e-9, 4e-9]), metric, dtype), expected, rtol=1e-6)


@pytest.mark.parametrize("rank", [2, 3, 6])
@pytest.mark.parametrize("metric", ["geodesic", "asimov", "procrustes"])
def test_angles_near_a_right_angle(be, rng, metric, rank):
    for short in (0, 1e-9, 1e-5, 1e-3):
        angles = np.linspace(0.3, np.pi / 2 - short, rank)
        X, Y = at_angles(angles, rng)
        assert_allclose(all_three(be, X, Y, metric), METRICS[metric](angles), rtol=0, atol=2e-12)


@every_metric
def test_planes_that_share_a_line(be, metric):
    axes, root = np.eye(3), np.sqrt(2)
    expected = {"projection": 1, "binet-cauchy": 1, "martin": np.inf}
    expected |= dict.fromkeys(["plucker", "procrustes", "spectral"], root)
    actual = all_three(be, axes[:, [0, 1]], axes[:, [0, 2]], metric)
    assert_allclose(actual, expected.get(metric, np.pi / 2), rtol=1e-15)


@every_metric
@pytest.mark.parametrize(("dtype", "bound"), [("float64", 4e-15), ("float32", 1e-6)])
def test_a_subspace_is_at_rounding_level_from_itself(be, rng, metric, dtype, bound):
    X = orthonormal(rng, 40, 4)
    assert max(all_three(be, X, X @ orthonormal(rng, 4, 4), metric, dtype)) < bound


@every_metric
@pytest.mark.parametrize(("dtype", "bound"), [("float64", 1e-11), ("float32", 2e-4)])
def test_matrices_match_the_definition(be, rng, metric, dtype, bound):
    X, Y = cluster(rng, 7, 12, 3, 1.0), cluster(rng, 5, 12, 3, 1.0)
    actual = pairwise_distances(*be.arrays([X, Y], dtype), metric=metric)
    assert_allclose(be.numpy(actual, dtype), METRICS[metric](all_angles(X, Y)), rtol=bound)


@pytest.mark.parametrize("rank", [1, 2, 3, 4, 5, 8, 12, 20])
@pytest.mark.parametrize("metric", ["geodesic", "asimov", "martin"])
def test_many_pairs_of_every_rank(rng, metric, rank):
    X, Y = orthonormal(rng, 70, 25, rank), orthonormal(rng, 60, 25, rank)
    expected = METRICS[metric](all_angles(X, Y))
    assert_allclose(pairwise_distances(X, Y, metric=metric), expected, rtol=1e-9)


@every_route
@pytest.mark.parametrize("settings", [{"working_memory": 60_000}, {"check_values": False}], ids=str)
def test_tiles_and_settings_change_nothing(be, rng, metric, settings):
    X = be.array(np.concatenate([cluster(rng, 4, 10, 2, size) for size in (1e-9, 1e-3, 1.0)]))
    expected = be.numpy(distance(X[:, None], X, metric=metric))
    with config_context(**settings):
        square = be.numpy(pairwise_distances(X, metric=metric))
        wide = be.numpy(pairwise_distances(X[:5], X, metric=metric))
    assert_array_equal(square, square.T)
    assert_array_equal(square.diagonal(), 0)
    assert_allclose(square, expected, rtol=1e-11, atol=2e-15)
    assert_allclose(wide, expected[:5], rtol=1e-11, atol=2e-15)


@given(st.integers(0, 99), st.integers(1, 4), st.sampled_from(sorted(set(METRICS) - {"martin"})))
def test_triangle_inequality_and_choice_of_basis(seed, rank, metric):
    rng = np.random.default_rng(seed)
    X = orthonormal(rng, 6, 6, rank)
    D = pairwise_distances(X, metric=metric)
    assert (D[:, None, :] <= D[:, :, None] + D[None] + 1e-12).all()
    moved = orthonormal(rng, 6, 6) @ X @ orthonormal(rng, 6, rank, rank)
    assert_allclose(pairwise_distances(moved, metric=metric), D, atol=1e-11)


@every_metric
def test_gradients(pt, rng, metric):
    X, Y = cluster(rng, 3, 7, 2, 1.0), orthonormal(rng, 2, 7, 3)
    assert_gradient(pt, lambda x, y: distance(x, y, metric=metric), X, Y[0])
    assert_gradient(pt, lambda x, y: pairwise_distances(x, y, metric=metric), X, Y)
    mixed = np.concatenate([X, cluster(rng, 2, 7, 2, 3e-3)])
    assert_gradient(pt, lambda x: pairwise_distances(x, metric=metric), mixed, step=1e-7)


@pytest.mark.parametrize("angles", [[np.pi / 4] * 3, [0, 0, 0.9]], ids=str)
def test_gradient_at_repeated_angles(pt, rng, angles):
    X, Y = at_angles(angles, rng)
    assert_gradient(pt, distance, X, Y)
    assert_gradient(pt, pairwise_distances, X[None], Y[None])


@every_metric
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_gradient_between_equal_subspaces_is_zero(pt, rng, metric, dtype):
    bases = orthonormal(rng, 1, 30, 3)
    X, Y = pt.leaf(bases, dtype), pt.leaf(bases, dtype)
    for other in (Y, None):
        D = pairwise_distances(X, other, metric=metric) + distance(X, Y, metric=metric)
        (D + D**2).sum().backward()
    assert_array_equal(pt.numpy(X.grad, dtype), 0)
    assert_array_equal(pt.numpy(Y.grad, dtype), 0)


@every_metric
def test_gradient_at_a_right_angle_is_finite(pt, metric):
    X = pt.leaf([np.eye(4)[:, columns] for columns in ([0, 1], [0, 2], [2, 3])])
    (pairwise_distances(X, metric=metric) + distance(X[:, None], X, metric=metric)).sum().backward()
    assert np.isfinite(pt.numpy(X.grad)).all()


@every_route
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_gpu_neither_waits_nor_loops(emulated, rng, metric, dtype):
    operations = []
    for count in (5, 5, 40):  # the first call uploads constants
        X = emulated.array(orthonormal(rng, count, 8, 2), dtype)
        emulated_cupy.counts.clear()
        with config_context(check_values=False):
            pairwise_distances(X, X, metric=metric)
            distance(X, X[0], metric=metric)
        assert emulated_cupy.counts["waits"] == 0
        operations.append(emulated_cupy.counts["operations"])
    assert operations[2] <= 1.2 * operations[1]


def test_empty_stacks(be, rng):
    X = be.array(orthonormal(rng, 3, 5, 2))
    for metric in METRICS:
        assert pairwise_distances(X[:0], X, metric=metric).shape == (0, 3)
        assert pairwise_distances(X[:0], metric=metric).shape == (0, 0)


def test_bad_options(rng):
    X = orthonormal(rng, 3, 5, 2)
    with pytest.raises(ValueError, match="metric must be one of 'geodesic'.*got 'chordal'"):
        distance(X, X, metric="chordal")
    with pytest.raises(ValueError, match=r"\(3,\) of X and \(2,\) of Y do not broadcast"):
        distance(X, X[:2])
    with pytest.raises(ValueError, match="need one d"):
        distance(X, np.eye(4, 2))
    with pytest.raises(ValueError, match=r"basis\[None\]"):
        pairwise_distances(X[0])
    with pytest.raises(TypeError, match="Y must be an array of numbers, got None"):
        distance(X, None)


@pytest.mark.parametrize(("rank", "surplus"), [(2, 0), (2, 5), (5, 0), (12, 0), (13, 0)])
def test_pairwise_geodesics_hold_their_digits_at_any_mixture_of_angles(be, rng, rank, surplus):
    shorts = 10 ** rng.uniform(-17, 0.19, size=(30, rank))
    shorts[0], shorts[1], shorts[2, 1:] = 0, np.pi / 2 - 0.02, np.pi / 2
    pairs = [at_angles(np.pi / 2 - short, rng, surplus=surplus) for short in shorts]
    X, Y = (be.array(side) for side in zip(*pairs, strict=True))
    actual = be.numpy(pairwise_distances(X, Y)).diagonal()
    assert_allclose(actual, np.linalg.norm(np.pi / 2 - shorts, axis=1), rtol=0, atol=1e-12)


@pytest.mark.parametrize("cosine", [0, 1e-160, 1e-140])
def test_cosines_that_underflow(be, rng, cosine):
    axes = np.eye(24)
    X, Y = axes[:, :12], axes[:, 12:] + cosine * axes[:, :12] @ orthonormal(rng, 12, 12)
    assert_allclose(all_three(be, X, Y, "geodesic"), np.sqrt(12) * np.pi / 2, rtol=1e-14)
    Y[:, 1:] = axes[:, 1:12] @ orthonormal(rng, 11, 11)
    assert_allclose(all_three(be, X, Y, "geodesic"), np.pi / 2, rtol=1e-13)


def test_pairwise_distances_name_both_shapes_when_the_spaces_differ():
    with pytest.raises(ValueError, match=r"\(1, 4, 2\) and Y \(1, 5, 2\).* one space"):
        pairwise_distances([np.eye(4, 2)], [np.eye(5, 2)])


def test_one_pair_alone_gives_what_it_gives_in_a_batch(rng):
    first, other = orthonormal(rng, 2, 9, 3)
    near = [np.linalg.qr(first + step * other)[0] for step in (1e-9, 1e-3, 0.4)]
    for second in (other, *near, other * (1 + 1e-6)):
        pair, batch = (first, second), (first[None], second[None])
        assert_allclose(principal_angles(*pair), principal_angles(*batch)[0], 1e-12, 2e-15)
        for metric in METRICS:
            found, expected = (distance(*x, metric=metric) for x in (pair, batch))
            assert found.shape == ()
            assert_allclose(found, expected[0], 1e-12, 2e-15)
    for bad, message in [(2 * other, "Y does not have orthonormal"), (np.nan * other, "finite")]:
        with pytest.raises(ValueError, match=message):
            distance(first, bad)
