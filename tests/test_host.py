"""NumPy runs the calls on JAX's and PyTorch's CPU arrays, eagerly and under their transforms."""

from functools import partial

import numpy as np
import pytest
import tensorly as tl
from numpy.testing import assert_allclose
from tensorly.tucker_tensor import TuckerTensor

from tenskern import algebra, config_context, contract, epn, extend, grassmann, kernels, learn
from tenskern._engine import _entry, _host, _policy
from tenskern.backend import routes_taken, to_backend, to_numpy
from tests.support import operators, oracles
from tests.support.compilations import compilations
from tests.support.operators import OPERATORS, TRANSFORMS, each_operator, on_numpy

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit.script|performance drop)")

POOL = partial(epn.pool, gamma=0.5)
FEATURES = np.random.default_rng(0).normal(size=(2, 3, 9, 4))
BASES = oracles.orthonormal(np.random.default_rng(0), 4, 6, 2)


@pytest.fixture(params=["jax", "torch"])
def vmap(request):
    return request.getfixturevalue(request.param).vmap


@pytest.fixture
def calls(monkeypatch):
    """Lends even tiny calls under a transform to NumPy, and lists those that it makes."""
    made, attempt = [], _host.HostCall._attempt

    def counted(self, *arguments):
        made.append(self.operator.key)
        return attempt(self, *arguments)

    monkeypatch.setattr(_host, "TINY", 0)
    monkeypatch.setattr(_host.HostCall, "_attempt", counted)
    return made


def close(result, expected, bound=1e-9):
    assert tuple(result.shape) == expected.shape
    assert oracles.relative(to_numpy(result), expected) <= bound


def moved(x):
    return [*map(to_backend, x)] if isinstance(x, list) else to_backend(x)


class TestEager:
    @pytest.mark.parametrize("name", OPERATORS)
    @pytest.mark.filterwarnings("ignore:.*did not converge")
    def test_jax_gives_numpys_result(self, jax, rng, name):
        make, call, _ = OPERATORS[name]
        host = make(rng, 8)
        result = call(moved(host))
        assert isinstance(result, jax.Array)
        close(result, on_numpy(call, host))

    @pytest.mark.parametrize("name", [*operators.FAMILIES, "sck-ragged", "dck-ragged"])
    def test_jax_compiles_nothing(self, jax, rng, name):
        make, call, _ = OPERATORS[name]
        call(moved(make(rng, 8)))  # the very first call compiles a test for tracing
        x = moved(make(rng, 11))
        with compilations(jax) as events:
            call(x)
        assert not events

    def test_jax_compiles_nothing_for_a_kernel_given_as_an_argument(self, jax):
        call = partial(kernels.median_bandwidth, kernel=kernels.grassmann_kernel)
        POOL(FEATURES)
        with compilations(jax) as events:
            assert call(to_backend(BASES)) == on_numpy(call, BASES)
        assert not events

    def test_jax_runs_its_own_formula_on_request(self, jax, rng):
        x = to_backend(rng.normal(size=(13, 2)))
        with compilations(jax) as events, config_context(compiled=False):
            result = algebra.moment(x, order=2)
        assert events
        close(result, on_numpy(partial(algebra.moment, order=2), np.asarray(x)))

    def test_host_data_takes_the_dtype_of_the_backends_arrays(self, jax):
        single, weights = FEATURES.astype("float32"), np.arange(9.0)
        assert POOL(to_backend(single), weights=weights).dtype == "float32"
        assert POOL(FEATURES, weights=to_backend(weights)).dtype == "float64"
        assert epn.pool(FEATURES, to_backend(np.float32(0.5))).dtype == "float64"

    def test_containers_go_in_and_come_out(self, jax):
        found = grassmann.mode_subspaces(to_backend(FEATURES), 2, order=3)
        assert all(isinstance(x, jax.Array) for x in found.bases)
        close(kernels.sum_kernel(found), on_numpy(partial(kernels.sum_kernel, rank=2), FEATURES))
        whole = algebra.unfold(TuckerTensor(algebra.hosvd(to_backend(FEATURES[0]))), 0)
        close(whole, FEATURES[0].reshape(3, -1))

    def test_jax_takes_over_no_memory_that_the_caller_can_change(self, jax):
        host = on_numpy(algebra.moment, np.ones((100, 2, 12)))  # large results are aligned
        result = algebra.unfold(host, 0)
        host[...] = 0
        assert np.asarray(result).all()

    def test_an_error_is_numpys_and_leaves_the_backend_active(self, jax):
        with pytest.raises(ValueError, match=r"features\[0, 0\] is nan"):
            POOL(to_backend(np.full((3, 2), np.nan)))
        assert tl.get_backend() == "jax"

    @pytest.mark.parametrize("place", [np.asarray, to_backend])
    def test_pytorch_takes_numpys_routes(self, torch, rng, place):
        host = oracles.orthonormal(rng, _policy.TINY // 4, 6, 2)
        call = partial(routes_taken, grassmann.pairwise_distances)
        assert call(place(host)) == on_numpy(call, host)
        assert isinstance(grassmann.pairwise_distances(place(host)), torch.Tensor)

    @pytest.mark.parametrize("repeated", [True, False])
    def test_pytorch_lends_a_contraction_of_repeats(self, torch, monkeypatch, rng, repeated):
        lent, back = [], _entry.from_host
        monkeypatch.setattr(_entry, "from_host", lambda *given: lent.append(1) or back(*given))
        host = rng.normal(size=(_policy.TINY, 3, 2))
        x = to_backend(host)
        close(contract("bni,bnj->bij", x, x if repeated else 1 * x), host.swapaxes(1, 2) @ host)
        assert len(lent) == repeated

    @pytest.mark.parametrize(
        ("make", "estimator"),
        [
            (operators.bases, learn.KernelSVC(partial(kernels.grassmann_kernel, kind="rbf"))),
            (operators.bases, learn.IntrinsicKMeans(2, random_state=0)),
            (operators.ragged, learn.SCK()),
        ],
    )
    def test_an_estimator_compiles_nothing_on_jax(self, jax, rng, make, estimator):
        def fitted(x):
            estimator.fit(x, np.arange(len(x)) % 2)
            return getattr(estimator, "transform", None) or estimator.predict

        host = make(rng, 17)
        expected, x = on_numpy(lambda x: fitted(x)(x), host), moved(host)
        with compilations(jax) as events:
            close(fitted(x)(x), expected)
        assert not events

    def test_a_users_kernel_still_gets_jaxs_arrays(self, jax):
        @extend.kernel(item_axes=1, definiteness="definite")
        def linear(x, y):
            assert isinstance(x, jax.Array)
            return x @ y.T

        x, labels = np.array([[-1.0], [1.0]]), [0, 1]
        assert learn.KernelSVC(linear).fit(x, labels).predict(x).tolist() == labels


class TestTransforms:
    @each_operator(TRANSFORMS, default=["pool", "distance", "sum_product_kernel", "hosvd-share"])
    def test_torch_vmap(self, torch, calls, rng, name):
        make, call, _ = OPERATORS[name]
        both = np.stack([make(rng, 3), make(rng, 3)])
        close(torch.vmap(call)(to_backend(both)), np.stack([on_numpy(call, x) for x in both]))

    @pytest.mark.parametrize(
        "name",
        [
            pytest.param(x, marks=getattr(pytest.mark, "thorough" if "hosvd" in x else "slow"))
            for x in operators.names(TRANSFORMS)
        ],
    )
    def test_jax_jit_of_vmap(self, jax, calls, rng, name):
        make, call, _ = OPERATORS[name]
        both = np.stack([make(rng, 3), make(rng, 3)])
        close(jax.jit(jax.vmap(call))(both), np.stack([on_numpy(call, x) for x in both]))

    def test_nested_and_partial_maps_are_one_call(self, vmap, calls):
        x, pairs = to_backend(BASES), grassmann.distance
        expected = on_numpy(grassmann.pairwise_distances, BASES)
        assert_allclose(vmap(lambda a: vmap(partial(pairs, a))(x))(x), expected, atol=1e-12)
        assert_allclose(vmap(partial(pairs, x))(x), expected, atol=1e-12)
        across = vmap(POOL, 1)(to_backend(FEATURES))
        close(across, on_numpy(POOL, FEATURES.swapaxes(0, 1)))
        assert len(calls) == 3

    def test_a_mapped_option_takes_a_call_for_each_sample(self, vmap, calls):
        found = vmap(partial(epn.pool, FEATURES[0]))(to_backend([0.5, 0.8]))
        expected = [on_numpy(partial(epn.pool, gamma=x), FEATURES[0]) for x in (0.5, 0.8)]
        close(found, np.stack(expected))
        assert len(calls) == 2

    def test_only_a_refused_sample_is_nan(self, vmap, calls):
        x = to_backend(np.stack([BASES, 3 * BASES]))
        good, bad = vmap(grassmann.projection_embedding)(x)
        close(good, on_numpy(grassmann.projection_embedding, BASES))
        assert np.isnan(to_numpy(bad)).all()
        assert np.isnan(to_numpy(vmap(grassmann.projection_embedding)(x[1:]))).all()
        assert calls

    def test_shapes_and_refusals_are_those_of_a_trace(self, torch, calls):
        x = to_backend(FEATURES)
        assert torch.vmap(partial(algebra.hosvd, rank=0.1))(x)[0].shape == (2, 3, 9, 4)
        with pytest.raises(ValueError, match='bandwidth="median"'):
            torch.vmap(kernels.median_bandwidth)(to_backend(BASES[None]))

    @pytest.mark.thorough
    def test_torch_compile_runs_numpy_and_export_does_not(self, torch, calls):
        call, x = grassmann.pairwise_distances, to_backend(BASES)
        torch.compiler.reset()
        compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
        for count in (4, 3, 2):
            close(compiled(x[:count]), on_numpy(call, BASES[:count]))
        assert compiled(3 * x).isnan().all()
        assert len(calls) == 4
        layer = type("Layer", (torch.nn.Module,), {"forward": lambda self, x: call(x)})()
        for strict in (False, True):
            program = torch.export.export(layer, (x,), strict=strict)
            assert not any("tenskern" in str(node.target) for node in program.graph.nodes)

    @pytest.mark.thorough
    def test_options_may_change_between_calls_of_a_compiled_operator(self, torch, calls):
        x = to_backend(FEATURES)
        for operator, options in [
            (grassmann.subspace, [{"rank": rank} for rank in (1, 2)]),
            (algebra.moment, [{"order": np.int64(order)} for order in (1, 2)]),
            (epn.signed_power, [{"gamma": 0.4}, {"gamma": 0.6}]),
            (algebra.unfold, [{"mode": mode, "order": 3} for mode in (0, 1, 2)]),
            (algebra.mode_product, [{"matrix": [[a] * 4], "mode": 3} for a in (1.0, 2.0, 3.0)]),
            (algebra.fold, [{"mode": 0, "shape": (9, k, 4 // k)} for k in (1, 2)]),
        ]:
            torch.compiler.reset()
            compiled = torch.compile(operator, fullgraph=True, backend="aot_eager")
            for each in options:
                torch.testing.assert_close(compiled(x, **each), operator(x, **each))

    @pytest.mark.thorough
    def test_jax_jit_runs_numpy_and_export_does_not(self, jax, calls):
        call = jax.jit(grassmann.projection_embedding)
        expected = on_numpy(grassmann.projection_embedding, BASES)
        close(call(BASES), expected)
        assert np.isnan(call(3 * BASES)).all()
        close(jax.export.export(call)(BASES).call(BASES), expected)
        assert len(calls) == 2

    @pytest.mark.thorough
    def test_jax_differentiates_the_formula_around_a_jit(self, jax, calls, rng):
        def loss(x, exponent):
            return (jax.jit(jax.vmap(algebra.matrix_power, (0, None)))(x, exponent) ** 2).sum()

        x = operators.definite(rng, 3)
        close(jax.jit(jax.grad(loss))(x, 0.5), np.broadcast_to(np.eye(4), x.shape))
        values = np.linalg.eigvalsh(x)
        curvature = jax.jit(jax.hessian(loss, 1))(x, 0.5)
        assert_allclose(curvature, (4 * values * np.log(values) ** 2).sum())


class TestGradients:
    """PyTorch's gradient of a lent call is a second eager call."""

    @pytest.fixture
    def loss(self, torch):
        def loss(x, gamma):
            return epn.pool(x, gamma, order=2, method="log").sin().sum()

        return loss

    @staticmethod
    def eagerly(torch, loss, *arguments):
        leaves = [x.detach().requires_grad_() for x in arguments]
        return torch.autograd.grad(loss(*leaves), leaves)

    @pytest.mark.parametrize(
        "name",
        [
            pytest.param(
                x, marks=getattr(pytest.mark, "thorough" if x in operators.FAMILIES else "slow")
            )
            for x in operators.names(TRANSFORMS)
        ],
    )
    def test_every_operator(self, torch, calls, rng, name):
        make, call, _ = OPERATORS[name]
        x = to_backend(make(rng, 3))
        weights = torch.tensor(rng.normal(size=call(x).shape))
        (expected,) = self.eagerly(torch, lambda x: (call(x) * weights).sum(), x)
        with config_context(working_memory=40_000):
            torch.testing.assert_close(torch.func.vjp(call, x)[1](weights)[0], expected)

    def test_samples_share_a_gradient_or_have_their_own(self, torch, calls, loss):
        x, gamma = to_backend(FEATURES), to_backend(0.6)
        each = [self.eagerly(torch, loss, sample, gamma) for sample in x]
        by_x, by_gamma = map(torch.stack, zip(*each, strict=True))
        found = torch.vmap(torch.func.grad(loss, (0, 1)), (0, None))(x, gamma)
        torch.testing.assert_close(found, (by_x, by_gamma))
        calls.clear()
        found = self.eagerly(torch, lambda *x: torch.vmap(loss, (0, None))(*x).sum(), x, gamma)
        torch.testing.assert_close(found, (by_x, by_gamma.sum()))
        assert len(calls) == 2

    def test_jacobians_and_second_derivatives(self, torch, calls, loss):
        x, gamma = to_backend(FEATURES[0, 0]).requires_grad_(), to_backend(0.6)
        jacobian = torch.autograd.functional.jacobian(POOL, x)
        torch.testing.assert_close(torch.func.jacrev(POOL)(x), jacobian)
        seeds = torch.eye(len(jacobian), dtype=x.dtype)[:, None]
        batched = torch.autograd.grad(torch.vmap(POOL)(x[None]), x, seeds, is_grads_batched=True)
        torch.testing.assert_close(batched[0], jacobian)
        first = (
            torch.func.grad(loss)(x, gamma),
            *torch.autograd.grad(loss(x, gamma), x, create_graph=True),
        )
        torch.testing.assert_close(*(torch.autograd.grad((y**2).sum(), x) for y in first))
        assert calls

    def test_only_a_refused_sample_has_a_gradient_of_nan(self, torch, calls):
        def loss(x):
            return grassmann.projection_embedding(x).sin().sum()

        good, bad = torch.vmap(torch.func.grad(loss))(to_backend(np.stack([BASES, 3 * BASES])))
        torch.testing.assert_close(good, self.eagerly(torch, loss, to_backend(BASES))[0])
        assert bad.isnan().all()

    def test_a_call_that_draws_anew_each_time_is_not_lent(self, torch, calls):
        torch.func.vjp(partial(kernels.nystroem_features, pivots=2, seed=None), to_backend(BASES))
        assert not any("nystroem" in key for key in calls)

    @pytest.mark.thorough
    def test_under_a_compiler(self, torch, calls, loss):
        x, gamma = to_backend(FEATURES), to_backend(0.6)
        expected = self.eagerly(torch, loss, x, gamma)
        compiled = partial(torch.compile, fullgraph=True, backend="aot_eager")
        torch.compiler.reset()
        torch.testing.assert_close(self.eagerly(torch, compiled(loss), x, gamma), expected)
        each = compiled(torch.vmap(torch.func.grad(loss), (0, None)))
        torch.testing.assert_close(each(x, gamma), expected[0])
        assert len(calls) == 4

        def held_constant(x, gamma):
            with torch.no_grad():
                constant = loss(x, gamma)
            return constant * loss(x, gamma)

        found = self.eagerly(torch, compiled(held_constant), x, gamma)
        torch.testing.assert_close(found, self.eagerly(torch, held_constant, x, gamma))
