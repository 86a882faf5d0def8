import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import expm

from tenskern import grassmann
from tenskern.grassmann import distance, exp, geodesic, log, parallel_transport
from tenskern.kernels import grassmann_kernel
from tests.support.oracles import orthonormal
from tests.support.subspaces import assert_gradient, at_angles, projector

RIGHT = np.pi / 2
ANGLES = [
    [0.4],
    [0, 0],
    [3e-9, 4e-9],
    [0, RIGHT],
    [RIGHT, RIGHT, RIGHT],
    [1e-11, 0.8, 0.8, RIGHT - 1e-7, RIGHT - 1e-13, RIGHT],
]


def tangent_at(X, rng):
    noise = rng.normal(size=X.shape)
    return noise - projector(X) @ noise


def rotation(X, tangent):
    """The rotation of the whole space that carries X, and its tangents, along the geodesic."""
    return expm(tangent @ X.T - X @ tangent.T)


@pytest.mark.parametrize("scale", [0, 1e-9, 0.3, 4])
@pytest.mark.parametrize(("dtype", "bound"), [("float64", 1e-13), ("float32", 1e-5)])
def test_exp_is_the_matrix_exponential(be, rng, scale, dtype, bound):
    X = orthonormal(rng, 7, 3)
    tangent = scale * tangent_at(X, rng)
    actual = be.numpy(exp(*be.arrays([X, tangent], dtype)), dtype)
    assert_allclose(actual, rotation(X, tangent) @ X, atol=bound)


def test_exp_drops_what_moves_no_subspace(be, rng):
    X = orthonormal(rng, 7, 3)
    tangent = tangent_at(X, rng)
    actual = exp(be.array(X), tangent + X @ rng.normal(size=(3, 3)))
    assert_allclose(be.numpy(actual), rotation(X, tangent) @ X, atol=1e-13)


def test_exp_of_a_huge_tangent_is_a_basis_or_an_error(be, rng):
    X = orthonormal(rng, 5, 3)
    moved = be.numpy(exp(be.array(X), 1e5 * tangent_at(X, rng)))
    assert_allclose(moved.T @ moved, np.eye(3), atol=1e-12)
    with pytest.raises(ValueError, match="tangent has an entry of .*scale it down"):
        exp(be.array(X), 1e200 * tangent_at(X, rng))


@pytest.mark.parametrize("angles", ANGLES, ids=str)
@pytest.mark.parametrize("hidden", [False, True])
def test_log_is_a_shortest_tangent_that_arrives(be, rng, angles, hidden):
    X, Y = at_angles(angles, rng if hidden else None)
    tangent = be.numpy(log(*be.arrays([X, Y])))
    assert_allclose(X.T @ tangent, 0, atol=3e-15)
    assert_allclose(np.linalg.svd(tangent, compute_uv=False)[::-1], angles, rtol=0, atol=1e-14)
    assert_allclose(projector(rotation(X, tangent) @ X), projector(Y), atol=1e-14)


@given(st.integers(0, 99), st.integers(1, 5), st.floats(1e-6, 1.57))
def test_log_inverts_exp(seed, rank, length):
    rng = np.random.default_rng(seed)
    X = orthonormal(rng, 6, rank)
    tangent = tangent_at(X, rng)
    tangent *= length / np.linalg.norm(tangent, 2)
    Y = exp(X, tangent) @ orthonormal(rng, rank, rank)
    assert_allclose(log(X, Y), tangent, atol=1e-11)


@pytest.mark.parametrize("angles", ANGLES, ids=str)
def test_geodesics_have_constant_speed(be, rng, angles):
    X, Y = be.arrays(at_angles(angles, rng))
    times, length = np.linspace(0, 1, 5), np.linalg.norm(angles)
    path = geodesic(X, Y, times)
    assert_allclose(be.numpy(path)[0], be.numpy(X), atol=1e-15)
    assert_allclose(be.numpy(distance(X, path)), times * length, rtol=0, atol=1e-14)
    assert_allclose(be.numpy(distance(path, Y)), (1 - times) * length, rtol=0, atol=1e-14)


def test_times_broadcast_and_keep_the_dtype(be, rng):
    X, Y = be.arrays(orthonormal(rng, 2, 3, 6, 2), "float32")
    paths = be.numpy(geodesic(X, Y[0], [[0.5], [-2]]), "float32")
    assert paths.shape == (2, 3, 6, 2)
    assert_allclose(paths[1, 2], be.numpy(geodesic(X[2], Y[0], -2), "float32"), atol=1e-6)


@pytest.mark.parametrize("angles", ANGLES, ids=str)
def test_transport_is_the_geodesics_rotation(be, rng, angles):
    X, Y = at_angles(angles, rng)
    tangent = tangent_at(X, rng)
    turn = rotation(X, be.numpy(log(*be.arrays([X, Y]))))
    moved = be.numpy(parallel_transport(*be.arrays([X, Y, tangent])))
    assert_allclose(moved, turn @ tangent @ (turn @ X).T @ Y, atol=1e-13)


def test_transport_turns_the_way_there_into_the_way_back(be, rng):
    X, Y = be.arrays(orthonormal(rng, 2, 4, 8, 3))
    assert_allclose(be.numpy(parallel_transport(X, Y, log(X, Y))), -be.numpy(log(Y, X)), atol=1e-12)


@pytest.mark.parametrize("angles", [[0.2, 1.3], [0.7, 0.7], [0, 0], [1e-7, 2e-3]], ids=str)
def test_gradients(pt, rng, angles):
    X, Y = at_angles(angles, rng)
    assert_gradient(pt, log, X, Y)
    assert_gradient(pt, exp, X, pt.numpy(log(*pt.arrays([X, Y]))))
    assert_gradient(pt, geodesic, X, Y, np.array([0.3, 1.2]))
    assert_gradient(pt, parallel_transport, X, Y, tangent_at(X, rng))


def test_gradients_at_a_right_angle_are_finite(pt):
    X, Y = pt.leaf(np.eye(6)[:, :3]), pt.leaf(np.eye(6)[:, [0, 3, 4]])
    (geodesic(X, Y, 0.5) + parallel_transport(X, Y, log(X, Y))).sum().backward()
    assert np.abs(pt.numpy(X.grad)).max() < 100 > np.abs(pt.numpy(Y.grad)).max()


def test_bad_shapes_and_values(rng):
    X = orthonormal(rng, 5, 2)
    with pytest.raises(ValueError, match="X has rank 2 and Y rank 3"):
        log(X, orthonormal(rng, 5, 3))
    with pytest.raises(ValueError, match=r"tangent has shape \(2, 5\)"):
        exp(X, X.T)
    with pytest.raises(ValueError, match="tangent must be finite"):
        parallel_transport(X, X, np.full((5, 2), np.inf))
    with pytest.raises(ValueError, match="t is nan"):
        geodesic(X, X, np.nan)


TAKERS = {
    "principal_angles": grassmann.principal_angles,
    "distance": distance,
    "pairwise_distances": grassmann.pairwise_distances,
    "exp": lambda good, bad: exp(bad, 0 * bad),
    "log": log,
    "geodesic": lambda good, bad: geodesic(bad, good, 0.5),
    "parallel_transport": lambda good, bad: parallel_transport(good, bad, 0 * good),
    "mean": lambda good, bad: grassmann.mean(bad),
    "plucker_coordinates": lambda good, bad: grassmann.plucker_coordinates(bad),
    "projection_embedding": lambda good, bad: grassmann.projection_embedding(bad),
    "projection kernel": grassmann_kernel,
    "determinant kernel": lambda good, bad: grassmann_kernel(bad, embedding="plucker"),
}


@pytest.mark.parametrize("name", TAKERS)
def test_whatever_takes_bases_refuses_other_matrices(be, rng, name):
    good = orthonormal(rng, 3, 5, 2)
    stretched, broken = good.copy(), good.copy()
    stretched[1] *= 1.01
    broken[2, 0, 1] = np.nan
    for bad, complaint in [
        (stretched, r"\[1\] does not have orthonormal columns.*subspace\(x, rank\)"),
        (good.swapaxes(1, 2), r"transposed.*subspace\(x, rank\)"),
        (broken, r"\[2, 0, 1\] is nan"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            TAKERS[name](be.array(good), be.array(bad))
