"""Under a transform, valid input gives the eager values, and what that would refuse gives NaN."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern import algebra, config_context, descriptors, epn, extend, grassmann, kernels
from tenskern._arrays import using_backend
from tenskern._engine import without_checks
from tests.support import operators, oracles

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit.script|performance drop)")

BASES = oracles.orthonormal(np.random.default_rng(0), 4, 6, 2)
DEFINITE, SKEW = np.array([[2.0, 1], [1, 2]]), np.array([[2.0, 1], [0, 2]])
INDEFINITE, ONES = np.array([[1.0, 2], [2, 1]]), np.ones(4)
TURNS = np.radians([0, 45, 90, 135])
LINES = np.stack([np.cos(TURNS), np.sin(TURNS)], 1)[:, :, None]


def _on_bases(call):
    return call, BASES, 3 * BASES


# name: (the call, valid input, invalid input)
CASES = {
    "grassmann_kernel": _on_bases(kernels.grassmann_kernel),
    "distance": _on_bases(lambda x: grassmann.distance(x[0], x[1:])),
    "pairwise_distances": _on_bases(grassmann.pairwise_distances),
    "log": _on_bases(lambda x: grassmann.log(x[0], x[1:])),
    "mean": _on_bases(partial(grassmann.mean, metric="projection")),
    "embedding": _on_bases(grassmann.projection_embedding),
    "given-subspaces": _on_bases(lambda x: kernels.sum_kernel(grassmann.ModeSubspaces([x]))),
    "soft_kmeans": _on_bases(lambda x: kernels.soft_kmeans(x, x[:2], space="grassmann")[1]),
    "reach": (lambda x: grassmann.exp(BASES[0], x), BASES[1], 1e9 * BASES[1]),
    "rank": (partial(grassmann.subspace, rank=2), DEFINITE, np.ones((2, 2))),
    "tensor-rank": (partial(kernels.sum_kernel, rank=2), DEFINITE[None], np.ones((1, 2, 2))),
    "negative": (partial(algebra.matrix_power, exponent=0.5), DEFINITE, INDEFINITE),
    "logarithm": (algebra.matrix_log, DEFINITE, INDEFINITE),
    "matrix_maxexp": (partial(epn.matrix_maxexp, eta=4), DEFINITE, INDEFINITE),
    "asymmetric": (partial(algebra.pack, order=2), DEFINITE, SKEW),
    "slices": (partial(epn.sepn, gamma=0.5, order=2), DEFINITE, SKEW),
    "gram": (kernels.repair_gram, DEFINITE, SKEW),
    "weights": (lambda w: algebra.moment(BASES[:, 0], weights=w), ONES, ONES - [0, 0, 0, 2]),
    "no-weights": (lambda w: epn.pool(BASES[:, 0], 0.5, weights=w), ONES, 0 * ONES),
    "gamma": (lambda x: epn.pool(BASES[0], x[0]), ONES, -ONES),
    "mu": (lambda x: kernels.sum_product_kernel(BASES, rank=1, mu=x[0]), ONES, 2 * ONES),
    "bandwidth": (lambda x: descriptors.pivot_map(ONES, bandwidth=x[0]), ONES, -ONES),
    "indefinite-kernel": (
        lambda x: kernels.nystroem_features(
            x, x, kernel=partial(kernels.grassmann_kernel, embedding="plucker")
        ),
        LINES[[0, 0, 2, 2]],
        LINES,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_only_the_invalid_sample_of_a_vmap_is_nan(pt, name):
    call, valid, invalid = CASES[name]
    with pytest.raises(ValueError, match=r"\w"):
        call(pt.array(invalid))
    good, bad = torch.vmap(call)(pt.array([valid, invalid]))
    torch.testing.assert_close(good, call(pt.array(valid)))
    assert bad.isnan().all()


@operators.each_operator(operators.FINITE)
def test_input_that_is_not_finite_gives_nan(pt, rng, name):
    make, call = operators.OPERATORS[name][:2]
    host = make(rng, 3)
    host.flat[-1] = np.inf
    assert torch.vmap(call)(pt.array(host[None])).isnan().all()


def test_the_gradient_is_nan_too_unless_checks_are_off(pt):
    gradient = torch.func.grad(lambda x: kernels.grassmann_kernel(x).sum())
    assert gradient(pt.array(3 * BASES)).isnan().all()
    with config_context(check_values=False):
        assert gradient(pt.array(3 * BASES)).isfinite().all()


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["grassmann_kernel", "negative", "gamma"])
@pytest.mark.parametrize("backend", ["pytorch", "jax"])
def test_compilers_keep_the_checks(backend, name):
    call, valid, invalid = CASES[name]
    expected = call(valid)
    if backend == "jax":
        compiled, convert = pytest.importorskip("jax").jit(call), np.asarray
    else:
        torch.compiler.reset()
        call = partial(CASES[name][0]) if name != "gamma" else lambda x: epn.pool(features, x[0])
        compiled, convert = torch.compile(call, fullgraph=True, backend="aot_eager"), torch.tensor
        features = torch.tensor(BASES[0])
    with using_backend(backend):
        assert_allclose(compiled(convert(valid)), expected, atol=1e-9)
        assert np.isnan(np.asarray(compiled(convert(invalid)))).all()


@pytest.mark.thorough
def test_a_compiler_follows_a_layer_that_turns_the_checks_off():
    def both(x):
        with without_checks():
            unchecked = algebra.pack(x, order=2)
        return unchecked, algebra.pack(x, order=2)

    with using_backend("pytorch"):
        found = torch.compile(both, fullgraph=True, backend="aot_eager")(torch.tensor(SKEW))
    assert found[0].isfinite().all()
    assert found[1].isnan().all()


@pytest.mark.thorough
def test_a_compiled_operator_of_ones_own_checks_its_input():
    positives = extend.operator(item_axes=1)(lambda chunk: (1.0 * (chunk > 0)).sum(1))
    with using_backend("pytorch"):
        compiled = torch.compile(positives, fullgraph=True, backend="eager")
        assert compiled(torch.tensor([[1.0, 2.0]])) == 2
        assert compiled(torch.tensor([[1.0, np.nan]])).isnan().all()


@pytest.mark.parametrize("embedding", ["projection", "binet-cauchy"])
@pytest.mark.parametrize(("dtype", "apart"), [("float32", 1e-3), ("float64", 1e-8)])
def test_median_and_learnt_bandwidths_keep_small_angles(pt, rng, embedding, dtype, apart):
    x = pt.array(np.linalg.qr(BASES[0] + apart * rng.normal(size=(8, 6, 2)))[0], dtype)
    kernel = partial(kernels.grassmann_kernel, kind="rbf", embedding=embedding)
    for call in (
        partial(kernel, bandwidth="median"),
        lambda x: kernel(x, bandwidth=4 * apart + 0 * x[0, 0, 0]),
        lambda x: kernels.sum_product_kernel(x, rank=2, bandwidth="median", embedding=embedding),
    ):
        torch.testing.assert_close(torch.vmap(call)(x[None])[0], call(x), atol=5e-4, rtol=0)
