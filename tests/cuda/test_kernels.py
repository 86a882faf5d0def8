"""The CUDA kernels against their formulas: on a GPU if there is one, or else on the host."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import config_context, descriptors, epn, grassmann, kernels
from tenskern._linalg import eigh, log_abs_det
from tenskern.backend import routes_taken
from tests.support import oracles
from tests.support.operators import on_numpy
from tests.support.oracles import orthonormal, relative
from tests.support.subspaces import METRICS, at_angles, cluster

pytestmark = pytest.mark.thorough
# A root turns the rounding of a core's zeros, some 1e-14, into 1e-14 ** 0.36.
EXACT, AMPLIFIED = 1e-9, 3e-4


def by_route(route, function, *arguments):
    """The function's result, once it is seen to have taken this route."""
    results = []
    taken = routes_taken(lambda: results.append(function(*arguments)))
    assert taken[route.removeprefix("cuda_")] == [route]
    return results[0]


def by_formula(function, host):
    with config_context(compiled=False):
        return on_numpy(function, host)


def worst(found, expected):
    """The largest relative error of an item."""
    return max(map(relative, found, expected))


def spectra(rng, side):
    steps = np.arange(side)
    return [
        rng.normal(size=side),
        1.0 + steps // 3,  # ties
        (steps < 2) * 1.0,  # a low rank
        10.0 ** (-15 * steps / side),
        (-1.0) ** steps,
    ]


@pytest.mark.parametrize(
    ("side", "dtype"), [(1, "float64"), (7, "float64"), (64, "float64"), (22, "float32")]
)
def test_eigenvectors_at_ties_low_rank_and_any_scale(cuda, rng, side, dtype):
    axes, eps = orthonormal(rng, side, side), np.finfo(dtype).eps
    host = np.array([(axes * x) @ axes.T for x in spectra(rng, side)] + [np.eye(side)[::-1]])
    for scale in (1, np.finfo(dtype).max / 1e3, np.finfo(dtype).tiny / eps):
        x = cuda.array(host * float(scale), dtype)
        values, vectors = (cuda.numpy(y, dtype) for y in by_route("cuda_descending_eigh", eigh, x))
        values, vectors = values / scale, vectors.astype(float)
        assert worst(values, np.linalg.eigvalsh(host)[:, ::-1]) < 16 * eps
        assert worst((vectors * values[:, None]) @ vectors.swapaxes(1, 2), host) < 32 * eps
        assert abs(vectors.swapaxes(1, 2) @ vectors - np.eye(side)).max() < 32 * eps


def test_the_small_eigenvalues_of_a_graded_matrix_keep_their_digits(cuda, rng):
    """Their product is the determinant, which the grading multiplies by a known factor."""
    grades, rows = 10.0 ** -rng.permutation(np.linspace(0, 15, 7)), rng.normal(size=(7, 30))
    values = cuda.numpy(eigh(cuda.array([grades[:, None] * (rows @ rows.T) * grades]))[0])
    assert_allclose(values.prod(), np.linalg.det(rows @ rows.T) * grades.prod() ** 2, rtol=1e-13)


def test_a_matrix_that_is_not_finite_gives_nan_and_spares_the_others(cuda):
    host = np.stack([np.diag(np.arange(7.0))] * 4)
    host[0, 1, 5], host[2, 3, 3], host[3] = np.nan, np.inf, 0
    values, vectors = map(cuda.numpy, eigh(cuda.array(host)))
    assert_array_equal(values, [[np.nan] * 7, np.arange(7)[::-1], [np.nan] * 7, [0] * 7])
    assert_array_equal(vectors[[0, 2, 3]], [np.eye(7)] * 3)


def shifted(rng, low):
    """Every cyclic shift of two vectors, so that singular values tie in pairs."""
    vectors = rng.uniform(low, 1, (6, 2, 7))
    return np.concatenate([np.roll(vectors, k, 2) for k in range(7)], axis=1)


def tied_twice(rng):
    """A ring of vectors in a plane where the rule's first diagonal matrix ties too."""
    share = (2**0.5 - 1) / (3**0.5 - 1)
    plane = np.zeros((2, 7))
    plane[0, 1], plane[1, 0], plane[1, 2] = 1, (1 - share) ** 0.5, share**0.5
    turns = rng.random((6, 1)) + 2 * np.pi * np.arange(3) / 3
    return np.stack([np.cos(turns), np.sin(turns)], axis=2) @ plane


def graded(rng, decades=9):
    return rng.normal(size=(6, 40, 7)) * np.logspace(0, -decades, 7) @ orthonormal(rng, 7, 7)


def hidden_grades(rng):
    """Vectors that cancel rule the second moment, whose axes then do not sort the third's rows."""
    pairs = rng.normal(size=(6, 9, 7))
    return np.concatenate([pairs, -pairs, graded(rng, decades=14)], axis=1)


FEATURES = {
    "signed": (lambda rng: rng.normal(size=(6, 70, 7)), EXACT),
    "positive": (lambda rng: rng.random((6, 33, 7)), EXACT),
    "tied": (partial(shifted, low=0), EXACT),
    "tied and signed": (partial(shifted, low=-1), AMPLIFIED),
    "tied twice": (tied_twice, EXACT),
    "one vector": (lambda rng: rng.normal(size=(50, 1, 7)), EXACT),
    "one vector repeated": (lambda rng: rng.random((6, 1, 7)).repeat(100, 1), EXACT),
    "three vectors": (lambda rng: rng.normal(size=(6, 3, 7)), EXACT),
    "cancelling": (lambda rng: np.r_["1", (x := rng.random((6, 9, 7))), -x, x[:, :1] / 9], EXACT),
    "graded": (graded, 1e-6),
    "graded under cancelling": (hidden_grades, 1e-5),
    "huge": (lambda rng: 1e200 * rng.normal(size=(6, 9, 7)), EXACT),
}
METHODS = {"tepn": {}, "whiten": {"method": "whiten"}, "order 2": {"method": "whiten", "order": 2}}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", FEATURES)
def test_pooling_at_ties_low_rank_and_graded_spectra(cuda, rng, name, method):
    (make, bound), pool = FEATURES[name], partial(epn.pool, gamma=0.36, **METHODS[method])
    host = make(rng)
    found = cuda.numpy(by_route("cuda_pooled_vectors", pool, cuda.array(host)))
    size = abs(expected := by_formula(pool, host)).max()
    assert worst(found / size, expected / size) < (bound if method == "tepn" else EXACT)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "options",
    [
        {"weighted": np.False_},  # as a grid of options may hand it on
        {"entry_gamma": 0.5},
        {"centre": True},
        {"ridge": 0.0},
        {"gamma": 1.5},
    ],
    ids=str,
)
def test_pooling_with_weights_and_each_option(cuda, rng, method, options):
    host, weights = rng.normal(size=(4, 40, 7)), rng.random((4, 40)) * (rng.random((4, 40)) < 0.7)
    pool = partial(epn.pool, **{"gamma": 0.36} | METHODS[method] | options, weights=weights)
    route = "cuda_pooled" if "centre" in options else "cuda_pooled_vectors"
    found = cuda.numpy(by_route(route, pool, cuda.array(host)))
    assert worst(found, by_formula(pool, host)) < EXACT


def test_pooling_against_the_definition(cuda, rng):
    host = rng.normal(size=(2, 49, 21))
    expected = [oracles.pack(oracles.tepn(oracles.moment(x), 0.36)) for x in host]
    assert worst(cuda.numpy(epn.pool(cuda.array(host), 0.36)), expected) < EXACT


def test_float32_is_whitened_in_float64_unless_the_precision_is_single(cuda, rng):
    host, pool = graded(rng).astype("float32"), partial(epn.pool, gamma=0.36, method="whiten")
    x, expected = cuda.array(host, "float32"), by_formula(pool, host.astype(float))
    assert worst(cuda.numpy(by_route("cuda_pooled_vectors", pool, x), "float32"), expected) < 2e-7
    with config_context(precision="single"):
        assert routes_taken(pool, x)["pooled"] == ["formula"]


@pytest.mark.parametrize("method", METHODS)
def test_unchecked_features_that_are_not_finite_give_nan_and_zeros_give_zeros(cuda, rng, method):
    host, pool = rng.normal(size=(4, 9, 7)), partial(epn.pool, gamma=0.36, **METHODS[method])
    host[0, 3, 2], host[1, 8, 0], host[2] = np.nan, np.inf, 0
    with config_context(check_values=False):
        found = cuda.numpy(pool(cuda.array(host)))
    assert np.isnan(found[:2]).all()
    assert not found[2].any()
    assert relative(found[3], by_formula(pool, host[3])) < EXACT


@pytest.mark.parametrize(
    ("options", "dtype", "bound"),
    [
        ({}, "float64", AMPLIFIED),
        ({"bandwidth": 0.4, "time_weight": 0.2, "time_pivot_range": (-1, 2)}, "float64", AMPLIFIED),
        (
            {"pivot_range": (-0.7, 0.9), "time_bandwidth": 0.3, "weighted": np.False_},
            "float16",
            1e-3,
        ),
        ({"method": "whiten", "n_pivots": 3, "n_time_pivots": 2}, "float32", 2e-7),
    ],
    ids=str,
)
def test_sck_of_ragged_sequences_and_still_joints_in_any_parts(cuda, rng, options, dtype, bound):
    host = [rng.uniform(-0.6, 0.6, (n, 3, 3)).astype(dtype) for n in (29, 1, 70, 2, 32)]
    host[0][:, 0], host[0][:, 1] = 0, host[0][:1, 1]
    sck, x = partial(descriptors.sck, **options), cuda.arrays(host, dtype)
    found = cuda.numpy(by_route("cuda_joint_descriptors", sck, x), dtype)
    assert worst(found, by_formula(sck, [y.astype(float) for y in host])) < bound
    with config_context(working_memory=2**18):
        assert_array_equal(cuda.numpy(sck(x), dtype), found)
    assert_array_equal(cuda.numpy(sck(x[2][None]), dtype), found[2:3])


ANGLES = [
    [0.3, 0.3, 0.3],
    [0, 0, 0],
    [1e-14, 1e-9, 1e-4],
    [0, 1e-12, 1.2],
    [0.5, np.pi / 2 - 1e-10, np.pi / 2],
    [np.pi / 2] * 3,
]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_every_principal_angle_is_right_to_a_few_roundings(cuda, rng, dtype):
    pairs = [at_angles(x, turn, surplus=1) for x in ANGLES for turn in (rng, None)]
    X, Y = (cuda.array(side, dtype) for side in zip(*pairs, strict=True))
    with config_context(precision="single"):
        for bases in (X, Y), (Y, X):
            found = by_route("cuda_sines_and_cosines", grassmann.principal_angles, *bases)
            error = cuda.numpy(found, dtype) - np.repeat(ANGLES, 2, axis=0)
            assert abs(error).max() < 8 * np.finfo(dtype).eps


@pytest.mark.parametrize("metric", [x for x in METRICS if x != "projection"])
def test_pairwise_distances_keep_small_angles_without_a_look_at_them(cuda, rng, metric):
    angles = np.sort(rng.random((5, 3))) * np.array([[1e-12, 1e-7, 1e-3, 0.02, 1.5]]).T
    X, Y = zip(*(at_angles(x, rng, surplus=1) for x in angles), strict=True)
    distances = partial(grassmann.pairwise_distances, metric=metric)
    with config_context(check_values=False):
        found = by_route("cuda_angle_measures", distances, cuda.array(Y), cuda.array(X))
    assert_allclose(cuda.numpy(found).diagonal(), METRICS[metric](angles), rtol=1e-11, atol=3e-15)


def test_distances_within_one_stack_in_any_tiles(cuda, rng):
    host = np.concatenate([cluster(rng, 12, 20, 8, spread) for spread in (1e-8, 0.01, 3)])
    expected = by_formula(grassmann.pairwise_distances, host)
    for memory in (None, 2**18):
        with config_context(working_memory=memory):
            found = cuda.numpy(grassmann.pairwise_distances(cuda.array(host)))
        assert_allclose(found, expected, rtol=1e-11, atol=1e-14)
        assert_array_equal(found, found.T)
        assert not found.diagonal().any()


def test_determinants_of_singular_graded_and_permuted_matrices(cuda, rng):
    host = rng.normal(size=(6, 8, 8))
    host[1], host[2] = np.eye(8)[::-1], np.logspace(0, -200, 8)[:, None] * host[2]
    host[3, :, 2], host[4], host[5, 7, 7] = 0, 0, np.nan
    found = cuda.numpy(by_route("cuda_log_abs_det", log_abs_det, cuda.array(host)))
    assert_allclose(found, [*np.linalg.slogdet(host[:3])[1], -np.inf, -np.inf, np.nan], rtol=1e-12)
    bases = orthonormal(rng, 20, 20, 8)
    kernel = partial(kernels.grassmann_kernel, embedding="binet-cauchy")
    found = cuda.numpy(by_route("cuda_log_abs_det", kernel, cuda.array(bases)))
    assert_allclose(found, by_formula(kernel, bases), rtol=1e-8)
