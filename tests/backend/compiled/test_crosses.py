"""The fused measures of all pairs of bases: against definitions, and against the portable route."""

import os
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tenskern import config_context
from tenskern._linalg import _planes
from tenskern._plans import contract_chunk
from tenskern._plans._blocks import NORMS, measured_blocks
from tenskern._plans._numba import _crosses
from tenskern.grassmann import _blocks, pairwise_distances
from tenskern.kernels import grassmann_kernel
from tests.support.oracles import orthonormal
from tests.support.subspaces import at_angles, cluster

MATRICES = {
    "projection": grassmann_kernel,
    "binet-cauchy": partial(grassmann_kernel, embedding="binet-cauchy"),
    "geometric-mean": partial(grassmann_kernel, embedding="geometric-mean", kind="laplace"),
    "geodesic": pairwise_distances,
    "martin": partial(pairwise_distances, metric="martin"),
    "asimov": partial(pairwise_distances, metric="asimov"),
}


def both_routes(function, *arguments):
    with config_context(compiled=False):
        portable = function(*arguments)
    return function(*arguments), portable


def measured(measure, left, right, *further):
    stacks = {id(x): x[None] for x in (left, right)}
    return measured_blocks(measure, stacks[id(left)], stacks[id(right)], *further)[0]


norms, log_determinants = partial(measured, NORMS), partial(measured, _blocks.LOG_DETERMINANTS)


def arcs(left, right):
    rank = min(left.shape[1], right.shape[1])
    rules = _planes.arc_rule(left, rank), _planes.short_arc_rule(left, rank), _planes.LEAST_SQUARE
    return measured(_blocks.SUMS_OF_RATIOS, left, right, *rules)


# Counts and ranks that leave lanes, passes and cached blocks partly filled; m = 0 is mirrored.
@pytest.mark.parametrize(
    ("n", "m", "side", "p", "q"),
    [
        (1, 1, 1, 1, 1),
        (137, 0, 5, 1, 1),
        (43, 0, 300, 3, 3),
        (21, 35, 513, 6, 6),
        (75, 0, 20, 8, 8),
        (20, 13, 9, 2, 5),
        (9, 7, 16, 12, 7),
        (17, 0, 70, 32, 32),
    ],
)
@pytest.mark.parametrize("layout", [np.asarray, np.ascontiguousarray], ids=["columns", "rows"])
def test_blocks_match_their_singular_values(rng, n, m, side, p, q, layout):
    X = orthonormal(rng, n, side, p)
    Y = orthonormal(rng, m, side, q) if m else X
    cosines = np.linalg.svd(X.swapaxes(1, 2)[:, None] @ Y, compute_uv=False).clip(max=1)
    left = layout(X.swapaxes(1, 2))
    arguments = left, layout(Y.swapaxes(1, 2)) if m else left
    for result in both_routes(norms, *arguments):
        assert_allclose(result, (cosines**2).sum(2), rtol=1e-14, atol=1e-15)
    if p == q:
        for result in both_routes(log_determinants, *arguments):
            assert (abs(result - np.log(cosines).sum(2)) < 4e-15 * (1 / cosines).sum(2)).all()
    if p <= _planes.LARGEST_PLANES:
        for result in both_routes(arcs, *arguments):
            assert_allclose(result, (np.arccos(cosines) ** 2).sum(2), rtol=0, atol=3e-14)


@pytest.mark.parametrize("rank", [1, 3, 12])
def test_arcs_hold_at_every_cosine(rank):
    cosines = np.r_[0, np.logspace(-20, 0, 200), np.linspace(0, 1, 200)]
    left = cosines[:, None, None] * np.eye(rank)
    for result in both_routes(arcs, left, np.eye(rank)[None]):
        assert_allclose(result[:, 0] / rank, np.arccos(cosines) ** 2, rtol=0, atol=5e-15)


def test_arcs_hold_on_either_side_of_the_short_rules_range(rng):
    cosines = np.c_[np.geomspace(1e-6, 1e-2, 500), 10 ** rng.uniform(-4, 0, (500, 11))]
    left, eye = cosines[:, None, :] * np.eye(12), np.eye(12)[None]
    result = arcs(left, eye)
    assert_allclose(result[:, 0], (np.arccos(cosines) ** 2).sum(1), rtol=0, atol=12 * 5e-15)
    assert_array_equal(arcs(left[253:], eye), result[253:])


def test_logs_of_determinants_far_below_the_smallest_number(rng):
    sizes = 10 ** rng.uniform(-250, 0, (40, 6))
    sizes[0], sizes[1], sizes[2, 3] = 1, 1e-24, 0
    left = orthonormal(rng, 40, 6, 6) * sizes[:, None, :]
    result = log_determinants(left, np.eye(6)[None])
    with np.errstate(divide="ignore"):
        assert_allclose(result[:, 0], np.log(sizes).sum(1), rtol=1e-14, atol=1e-14)


@pytest.mark.parametrize("function", [norms, log_determinants, arcs])
def test_nan_stays_in_its_own_pairs(rng, function):
    rows = orthonormal(rng, 12, 7, 3).swapaxes(1, 2).copy()
    rows[5, 1, 2] = np.nan
    spoilt = np.arange(12) == 5
    assert_array_equal(np.isnan(function(rows, rows)), spoilt | spoilt[:, None])


@pytest.mark.parametrize("shape", [(1, 1, 1), (19, 130, 3), (8, 20, 16), (3, 20, 17), (0, 4, 2)])
def test_column_products(rng, shape):
    x = rng.normal(size=shape)
    for result in both_routes(contract_chunk, "nki,nkj->nij", x, x):
        assert_allclose(result, np.einsum("nki,nkj->nij", x, x), rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("form", ["float64", "float32", "round trip", "strided"])
def test_operators_agree_with_the_portable_route(be, rng, name, form):
    X = np.concatenate([cluster(rng, 12, 30, 3, spread) for spread in (1e-9, 1e-2, 1.0, 9.0)])
    dtype = "float32" if form == "float32" else "float64"
    X = be.array(X.astype("float32") if form == "round trip" else X, dtype)
    X = X[::2] if form == "strided" else X
    for Y in (None, X[:5]):
        compiled, portable = (be.numpy(x, dtype) for x in both_routes(MATRICES[name], X, Y))
        bound = 1e-4 if form == "float32" else 1e-11
        assert_allclose(compiled, portable, rtol=bound, atol=bound * 1e-2)


@pytest.mark.parametrize("name", ["projection", "binet-cauchy", "geodesic"])
def test_operators_reach_the_kernel_in_tiles_and_copy_no_basis(rng, monkeypatch, name):
    X, seen, measure = orthonormal(rng, 400, 40, 2), [], _crosses.measure

    def spy(left, *others):
        seen.append(np.shares_memory(left, X))
        return measure(left, *others)

    monkeypatch.setattr(_crosses, "measure", spy)
    with config_context(threads=2):
        compiled, portable = both_routes(MATRICES[name], X)
    assert len(seen) > 1
    assert all(seen)
    assert_array_equal(compiled, compiled.T)
    assert_allclose(compiled, portable, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("name", ["projection", "binet-cauchy"])
@pytest.mark.parametrize(
    ("shape", "rank"), [((40, 8000, 4), 3), ((3, 150, 100), 100)], ids=["sliced", "wide"]
)
def test_sliced_and_wide_bases_keep_to_the_working_memory(rng, name, shape, rank):
    X = orthonormal(rng, *shape)[:, :, :rank]
    with config_context(working_memory=2**22):
        compiled, portable = both_routes(MATRICES[name], X)
        tracemalloc.start()
        try:
            MATRICES[name](X)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 2**22
    assert_allclose(compiled, portable, rtol=1e-12, atol=1e-14)


def test_bases_a_little_off_are_still_polished(rng):
    X, Y = at_angles([0.02, 0.03], rng)
    actual = pairwise_distances([X * (1 + 1e-13), Y])[0, 1]
    assert_allclose(actual, np.hypot(0.02, 0.03), rtol=0, atol=2e-13)


@pytest.mark.slow
def test_narrow_lanes(tmp_path):
    """The same tests as compiled for a processor without AVX-512."""
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__]
    subprocess.run(command, env=os.environ | settings, check=True)
