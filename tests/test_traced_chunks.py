"""Traces and their derivatives work a chunk at a time, and eager JAX at a few sizes of chunk."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern import algebra, config_context, descriptors, epn, grassmann, kernels
from tenskern.backend import to_backend
from tenskern.epn import _pool
from tests.support import operators, oracles
from tests.support.compilations import compilations
from tests.support.operators import on_numpy

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit.script|performance drop)")

POOL = partial(epn.pool, gamma=0.5, order=2, method="whiten")
SETS = np.random.default_rng(0).normal(size=(50, 9, 4))
ROOM = 8 * 300 * 8 * 8  # bytes: eight sets of 300 numbers each, eight times over for a derivative


@pytest.fixture
def sizes(monkeypatch):
    """The size of each chunk that `pool` meets outside NumPy."""
    seen, pooled = [], _pool.pooled_vectors

    def counted(pooling, vectors, *rest):
        seen.extend([len(vectors)] * (not isinstance(vectors, np.ndarray)))
        return pooled(pooling, vectors, *rest)

    monkeypatch.setattr(_pool, "pooled_vectors", counted)
    return seen


def slope(call, x, direction):
    """The derivative of ``sin(call(x)).sum()`` along a direction, by differences on NumPy."""

    def at(step):
        moved = [a + step * b for a, b in zip(x, direction, strict=True)]
        return np.sin(on_numpy(call, moved if isinstance(x, list) else np.stack(moved))).sum()

    return (at(1e-6) - at(-1e-6)) / 2e-6


def test_pytorchs_gradient_computes_each_chunk_again(torch, sizes):
    with config_context(working_memory=ROOM):
        gradient = torch.func.grad(lambda x: POOL(x).sin().sum())(to_backend(SETS))
    assert max(sizes) <= 8
    assert sum(sizes) == 2 * len(SETS)
    assert_allclose((gradient.numpy() * SETS).sum(), slope(POOL, SETS, SETS), rtol=1e-6)


def test_pytorchs_traced_formula_counts_the_samples_of_a_vmap(torch, sizes):
    x = to_backend(SETS.reshape(2, 25, 9, 4))
    with config_context(working_memory=ROOM):
        _, tangent = torch.func.jvp(torch.vmap(POOL), (x,), (x,))
    assert max(sizes) == 4
    assert_allclose(tangent, POOL(x), rtol=1e-9)  # the result is homogeneous of degree 1


@pytest.mark.thorough
def test_jaxs_gradient_traces_one_chunk_and_keeps_none(jax, sizes):
    def reserved(x):
        step = jax.jit(jax.vmap(jax.grad(lambda x: POOL(x).sum())))
        return step.lower(x).compile().memory_analysis().temp_size_in_bytes

    many = np.zeros((2, 2000, 9, 4))
    with config_context(working_memory=ROOM):
        assert reserved(many) < ROOM + 2 * many.nbytes
    assert sizes == [4]


@pytest.mark.thorough
def test_jax_maps_many_samples_a_group_at_a_time(jax):
    def loss(x, scale):
        return jax.numpy.sin(scale * algebra.packed_moment(x * scale, order=4)).sum()

    x, axes = SETS / 4, (0, None)
    transforms = [
        jax.vmap(jax.grad(loss, (0, 1)), axes),
        jax.grad(lambda x, scale: jax.vmap(loss, axes)(x, scale).sum(), (0, 1)),
        jax.vmap(jax.hessian(loss, 1), axes),
    ]
    for transform in transforms:
        whole = jax.jit(partial(transform)).lower(x, 1.5).compile()
        with config_context(working_memory=2**16):
            grouped = jax.jit(partial(transform)).lower(x, 1.5).compile()
        jax.tree.map(partial(assert_allclose, atol=1e-12), grouped(x, 1.5), whole(x, 1.5))
        sizes = [each.memory_analysis().temp_size_in_bytes for each in (grouped, whole)]
        assert sizes[0] < sizes[1] / 3


def _small_features(rng, count):
    return operators.features(rng, count) / 4


def _ragged(rng, count):
    return [rng.uniform(-1, 1, (3 + i % 2, 2, 2)) for i in range(count)]


SCK = partial(descriptors.sck, n_pivots=2, n_time_pivots=2, order=2, gamma=1)
# name: (the input, the call, a working memory that holds about two items)
LOOPS = {
    "broadcast": (
        operators.features,
        lambda x: algebra.packed_contract(x[:, :2], x[0, 1, :2]),
        6e3,
    ),
    "symmetric tiles": (_small_features, operators.own_kernel, 8e4),
    "tiles": (_small_features, lambda x: operators.own_kernel(x, x[2:] / 2), 8e4),
    "contraction": (operators.bases, kernels.grassmann_kernel, 12e3),
    "sequences": (partial(operators.sequences, frames=3), SCK, 1e5),
    "ragged": (_ragged, SCK, 9e4),
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", LOOPS)
def test_jaxs_loops_give_the_values_and_the_gradient(jax, rng, name):
    make, call, room = LOOPS[name]
    x, direction = make(rng, 5), make(rng, 5)
    step = jax.value_and_grad(lambda x: (jax.numpy.sin(y := call(x)).sum(), y), has_aux=True)
    with config_context(working_memory=int(room)):
        traced = jax.jit(step).trace(x)
    assert "scan" in str(traced.jaxpr)
    (_, result), gradient = traced.lower().compile()(x)
    assert_allclose(result, on_numpy(call, x), atol=1e-9)
    found = sum((a * b).sum() for a, b in zip(gradient, direction, strict=True))
    assert_allclose(found, slope(call, x, direction), rtol=1e-5)


@pytest.mark.thorough
def test_a_check_within_jaxs_loop_still_gives_nan(jax):
    sequences = np.zeros((4, 3, 2, 2))
    with config_context(working_memory=20_000, compiled=False):
        call = jax.jit(partial(SCK))
        assert np.isfinite(call(sequences)).all()
        sequences[3, 0, 0, 0] = np.inf
        assert np.isnan(call(sequences)).all()


@pytest.mark.parametrize(
    ("make", "call", "formula"),
    [
        pytest.param(
            operators.features,
            partial(epn.pool, gamma=0.5),
            "pooled_vectors",
            marks=pytest.mark.thorough,
        ),
        pytest.param(
            operators.bases,
            grassmann.pairwise_distances,
            "sines_and_cosines",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            operators.tensors,
            partial(kernels.sum_product_kernel, rank=2),
            "leading_subspaces",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_eager_jax_compiles_a_formula_once_for_many_batch_sizes(jax, rng, make, call, formula):
    """What is left to compile is single operations, which cut the input and join the result."""
    found = []
    for size in (150, 171):
        x = to_backend(host := make(rng, size))
        with compilations(jax) as events, config_context(compiled=False):
            result = call(x)
        found.append(events)
        assert oracles.relative(np.asarray(result), on_numpy(call, host)) < 1e-7
    assert [events.count(f"jit({formula})") for events in found] == [1, 0]
    assert len(found[1]) <= 30
