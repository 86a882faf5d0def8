"""Where singular values tie, an item has one result: alone, in a batch, and on every route."""

from functools import partial

import numpy as np
import pytest
import tensorly as tl
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tenskern import algebra, config_context, descriptors, epn, extend, grassmann, kernels
from tenskern._arrays import using_backend
from tenskern.backend import to_numpy

# A root turns the rounding of a core's zeros, some 1e-14, into 1e-14 ** 0.36.
EXACT, AMPLIFIED = 1e-10, 3e-4


def sparse(*shape):
    return lambda rng: 1.0 * (rng.random((12, *shape)) < 12 / np.prod(shape))


def shifted(low):
    def make(rng):
        vectors = rng.uniform(low, 1, (12, 2, 7))
        return np.concatenate([np.roll(vectors, k, 2) for k in range(7)], axis=1)

    return make


def shifted_moments(rng):
    vectors = shifted(-1)(rng)
    return np.einsum("nti,ntj,ntk->nijk", vectors, vectors, vectors)


def still_joints(rng):
    """One joint rests at the origin and one elsewhere. 29 frames make SCK+'s windows symmetric."""
    sequences = rng.uniform(-0.6, 0.6, (3, 29, 3, 3))
    sequences[:, :, 0], sequences[:, :, 1] = 0, sequences[:, :1, 1]
    return sequences


def _joined(arrays):
    return tl.concatenate([x.reshape(x.shape[0], -1) for x in arrays], axis=1)


def _hosvd(x, rank):
    core, factors = algebra.hosvd(x, rank, order=3)
    return _joined([core, *factors])


def _subspaces(x):
    return _joined(grassmann.mode_subspaces(x, 2, order=3, deficient="zero").bases)


def _kernel(x):
    fixed = np.random.default_rng(0).normal(size=(3, *x.shape[1:]))
    return kernels.sum_product_kernel(x, fixed, rank=2, deficient="zero")


tepn, pool = partial(epn.tepn, gamma=0.36), partial(epn.pool, gamma=0.36)
CASES = {
    "kernel": (sparse(5, 6, 7), _kernel, EXACT),
    "hosvd": (sparse(5, 6, 7), partial(_hosvd, rank=None), EXACT),
    "hosvd-tall": (sparse(20, 3, 4), partial(_hosvd, rank=3), EXACT),
    "subspace": (sparse(30, 5), partial(grassmann.subspace, rank=2, deficient="zero"), EXACT),
    "mode_subspaces": (sparse(5, 6, 7), _subspaces, EXACT),
    "mode_subspaces-tall": (sparse(20, 3, 4), _subspaces, EXACT),
    "eigh": (sparse(6, 6), lambda x: extend.ops.eigh(x)[1], EXACT),
    "tepn": (sparse(5, 6, 7), tepn, AMPLIFIED),
    "tepn-symmetric": (shifted_moments, tepn, AMPLIFIED),
    "sepn": (shifted_moments, partial(epn.sepn, gamma=0.36), AMPLIFIED),
    "pool-positive": (shifted(0), pool, AMPLIFIED),
    "pool-signed": (shifted(-1), pool, AMPLIFIED),
    "pool-sparse": (sparse(6, 9), pool, AMPLIFIED),
    **{
        name: (still_joints, getattr(descriptors, name), AMPLIFIED)
        for name in ("sck", "sck_plus", "dck", "dck_plus")
    },
}


def assert_same(found, expected, bound):
    found, expected = (to_numpy(x).reshape(len(expected), -1) for x in (found, expected))
    errors = np.linalg.norm(found - expected, axis=1)
    assert (errors <= bound * np.linalg.norm(expected, axis=1)).all(), errors


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=3)
@given(seed=st.integers(0, 2**16))
def test_one_result_alone_in_a_batch_and_without_numba(be, name, seed):
    make, call, bound = CASES[name]
    host = make(np.random.default_rng(seed))
    with using_backend("numpy"), config_context(compiled=False):
        expected = call(host)
    assert_same(call(be.array(host)), expected, bound)
    assert_same(call(be.array(host[1:2])), expected[1:2], bound)


@pytest.mark.parametrize("name", CASES)
def test_one_result_with_gradients_and_under_vmap(pt, rng, name):
    import torch

    make, call, bound = CASES[name]
    host = make(rng)
    expected, leaf = call(pt.array(host)), pt.leaf(host)
    assert_same(torch.vmap(call)(pt.array(host[None]))[0], expected, bound)
    assert_same(result := call(leaf), expected, bound)
    assert torch.autograd.grad(result.sum(), leaf)[0].isfinite().all()


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["kernel", "pool-positive"])
def test_one_result_under_jit(rng, name):
    jax = pytest.importorskip("jax")
    make, call, bound = CASES[name]
    expected = call(host := make(rng))
    with using_backend("jax"):
        assert_same(jax.jit(call)(host), expected, bound)


@pytest.mark.parametrize("name", ["kernel", "hosvd-tall", "mode_subspaces-tall"])
def test_float32_input_makes_the_same_choice(be, rng, name):
    make, call, _ = CASES[name]
    host = make(rng)
    assert_same(call(be.array(host, "float32")), call(be.array(host)), 1e-5)


@pytest.mark.parametrize("columns", [3, 9])
def test_the_rule_itself(rng, columns):
    span = np.linalg.qr(rng.normal(size=(6, 3)))[0]
    matrix = span @ np.linalg.qr(rng.normal(size=(columns, 3)))[0].T
    turn = np.linalg.eigh(span.T @ np.diag(np.sqrt(np.arange(1, 7))) @ span)[1]
    expected = (span @ turn)[:, :0:-1]
    assert_allclose(abs(grassmann.subspace(matrix, 2).T @ expected), np.eye(2), atol=1e-12)


def test_a_tie_under_the_rule_is_settled_too(rng):
    """The mean of sqrt(1) and sqrt(9) is sqrt(4)."""
    span = np.zeros((9, 2))
    span[[0, 8], 0], span[3, 1] = 0.5**0.5, 1
    turns = np.linalg.qr(rng.normal(size=(8, 12, 2)))[0].swapaxes(1, 2)
    assert_allclose(grassmann.subspace(span @ turns, 1)[:, :, 0], [span[:, 1]] * 8, atol=1e-12)


def test_tepn_of_a_long_matrix_is_the_power_of_its_singular_values(rng):
    left, right = (np.linalg.qr(rng.normal(size=(side, 3)))[0] for side in (200, 3))
    found = epn.tepn((left * [4, 4, 1]) @ right.T, 0.5, order=2)
    assert_allclose(found, (left * [2, 2, 1]) @ right.T, atol=1e-7)


@pytest.mark.parametrize("right_angles", [1, 2, 3])
def test_one_shortest_path_at_right_angles(be, rng, right_angles):
    frames = np.linalg.qr(rng.normal(size=(40, 7, 7)))[0]
    turns = np.linalg.qr(rng.normal(size=(2, 40, 3, 3)))[0]
    x, y = frames[:, :, :3] @ turns[0], frames[:, :, right_angles:][:, :, :3] @ turns[1]
    with using_backend("numpy"), config_context(compiled=False):
        expected = grassmann.log(x, y)
    assert_same(grassmann.log(be.array(x), be.array(y)), expected, EXACT)
