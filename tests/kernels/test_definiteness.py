from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, hadamard

from tenskern.descriptors import dck_kernel, sck_kernel
from tenskern.grassmann import ModeSubspaces, pairwise_distances
from tenskern.kernels import (
    definiteness,
    grassmann_kernel,
    product_kernel,
    sum_kernel,
    sum_product_kernel,
)
from tests.support.oracles import orthonormal
from tests.support.subspaces import EMBEDDINGS, KINDS


def lines(*degrees):
    angles = np.radians(degrees)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, :, None]


FOUR_LINES = lines(0, 45, 90, 135)
AXES_AND_HADAMARD = np.concatenate([np.eye(16), hadamard(16) / 4])[:, :, None]
COUNTER_EXAMPLES = {
    "linear": (FOUR_LINES, -0.4142),
    "polynomial": (FOUR_LINES, -0.8284),
    "rbf": (FOUR_LINES, -0.3379 / np.e),  # exp(b - 1)
    "laplace": (AXES_AND_HADAMARD, -0.2117),
    "binomial": (FOUR_LINES, -0.0469),
    "log": (FOUR_LINES, -0.1794),
}


def lowest(K, centred=False):
    centring = np.eye(len(K)) - centred / len(K)
    return np.linalg.eigvalsh(centring @ K @ centring)[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("embedding", ["plucker", "geometric-mean"])
def test_indefinite_kernels_have_counter_examples(be, embedding, kind):
    X, expected = COUNTER_EXAMPLES[kind]
    if embedding == "geometric-mean":  # planes through one axis: (b^2)^(1/2) is the lines' b
        X = np.stack([block_diag(line, 1) for line in X])
    K = be.numpy(grassmann_kernel(be.array(X), embedding=embedding, kind=kind))
    assert_allclose(lowest(K, centred=True), expected, atol=1e-4)
    assert definiteness(embedding=embedding, kind=kind) == "indefinite"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("embedding", ["projection", "binet-cauchy"])
@given(seed=st.integers(0, 99), side=st.integers(2, 5), bandwidth=st.floats(0.2, 5))
def test_the_other_kernels_keep_their_word(embedding, kind, seed, side, bandwidth):
    options = {"embedding": embedding, "kind": kind, "bandwidth": bandwidth}
    word = definiteness(**options)
    assert word == ("conditional" if kind == "log" else "definite")
    crowded = orthonormal(np.random.default_rng(seed), 30, side, 1 + seed % (side - 1))
    for X in (crowded, FOUR_LINES, AXES_AND_HADAMARD):
        assert lowest(grassmann_kernel(X, **options), word == "conditional") > -1e-10


def test_the_log_kernel_is_no_more_than_conditional():
    assert lowest(grassmann_kernel(FOUR_LINES, kind="log")) < -1


def test_a_gaussian_of_the_geodesic_distance_is_indefinite():
    assert lowest(np.exp(-(pairwise_distances(lines(*range(0, 180, 15))) ** 2))) < -1e-3


@pytest.mark.parametrize("embedding", EMBEDDINGS[:2])
@pytest.mark.parametrize("kind", KINDS)
def test_tensor_kernels_inherit_it_even_with_weights(rng, embedding, kind):
    X, sigma = rng.normal(size=(40, 3, 3, 3)), rng.uniform(0.5, 2, size=(3, 40, 2))
    kernel = sum_kernel if kind == "log" else sum_product_kernel
    options = {"rank": 2, "embedding": embedding, "kind": kind, "uncertainty": sigma}
    assert definiteness(kernel, **options) == definiteness(embedding=embedding, kind=kind)
    assert lowest(kernel(X, **options), kind == "log") > -1e-8


def test_products_of_conditional_factors_are_indefinite():
    K = product_kernel(ModeSubspaces([FOUR_LINES, FOUR_LINES]), kind="log")
    assert lowest(K, centred=True) < -0.1
    assert definiteness(product_kernel, kind="log") == "indefinite"
    assert definiteness(sum_product_kernel, kind="log") == "indefinite"
    assert definiteness(sum_product_kernel, kind="log", mu=1) == "conditional"
    assert definiteness(sum_kernel, embedding="plucker") == "indefinite"


def test_partials_and_declarations():
    plucker = partial(grassmann_kernel, embedding="plucker")
    assert definiteness(plucker) == "indefinite"
    assert definiteness(plucker, embedding="projection") == "definite"

    def foreign(X, Y=None, *, signed=False):
        return X @ X.T

    assert definiteness(foreign) == definiteness(partial(foreign, signed=True)) == "unknown"
    foreign.definiteness = "conditional"
    assert definiteness(partial(foreign, signed=True)) == "conditional"
    foreign.definiteness = lambda signed=False: "indefinite" if signed else "definite"
    assert definiteness(foreign) == "definite"
    assert definiteness(partial(foreign, signed=True)) == "indefinite"
    foreign.definiteness = "yes"
    with pytest.raises(ValueError, match="definiteness attribute must be one of"):
        definiteness(foreign)


def test_mistakes_are_not_answered():
    with pytest.raises(TypeError, match="grassmann_kernel.*unexpected keyword argument 'embeding'"):
        definiteness(embeding="plucker")
    with pytest.raises(ValueError, match="kind must be one of"):
        definiteness(kind="gaussian")
    with pytest.raises(TypeError, match="kernel must be a function"):
        definiteness("rbf")


@pytest.mark.parametrize(
    "exact",
    [sck_kernel, partial(sck_kernel, order=2), dck_kernel, partial(dck_kernel, past_only=True)],
)
def test_the_exact_sequence_kernels_are_definite(rng, exact):
    # One still pose at many lengths leaves only the terms in time, DCK's erf among them.
    still = [np.zeros((frames, 2, 3)) for frames in range(2, 8)]
    moving = [0.2 * rng.normal(size=(frames, 2, 3)) for frames in rng.integers(2, 6, 20)]
    values = np.linalg.eigvalsh(exact(still + moving))
    assert definiteness(exact) == "definite"
    assert values[0] > -1e-13 * values[-1]


def test_mu_is_checked_whatever_the_factor():
    with pytest.raises(ValueError, match="mu must be from 0 to 1"):
        definiteness(sum_product_kernel, mu=3)
