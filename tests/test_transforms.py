"""Every public operator under every transform, with default settings."""

import zlib
from functools import partial

import numpy as np
import pytest
import tensorly as tl
from numpy.testing import assert_allclose

from tenskern import algebra, backend, descriptors, epn, grassmann, kernels
from tests.support.operators import FAMILIES, OPERATORS, TRANSFORMS, each_operator, names, on_numpy
from tests.support.oracles import relative

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit.script|performance drop)")


def compiled_cases(turn):
    """Every row, for the three transforms that take seconds, which each have a `turn` of 0 to 2.

    They run the same formulas. So CI gives `FAMILIES` to all three and the first row of any other
    operator to one of them, and the remaining cases are `slow`.
    """
    first = {name.split("-")[0]: name for name in reversed(names(TRANSFORMS))}.values()
    in_ci = {*FAMILIES, *(name for name in first if zlib.crc32(name.encode()) % 3 == turn)}
    marks = {True: pytest.mark.thorough, False: pytest.mark.slow}
    cases = [pytest.param(name, marks=marks[name in in_ci]) for name in names(TRANSFORMS)]
    return pytest.mark.parametrize("name", cases)


@pytest.fixture
def torch():
    library = pytest.importorskip("torch")
    tl.set_backend("pytorch")
    yield library
    tl.set_backend("numpy")


@pytest.fixture
def jax():
    library = pytest.importorskip("jax")
    tl.set_backend("jax")
    yield library
    tl.set_backend("numpy")


class Case:
    """A call, two inputs, and a loss whose derivatives come from differences on NumPy."""

    def __init__(self, name):
        (make, self.call, _), rng = OPERATORS[name], np.random.default_rng(1)
        self.x, self.other = make(rng, 3), make(rng, 3)
        self.expected = self.on_numpy(self.x)
        self.weights = rng.normal(size=self.expected.shape)
        self.direction = rng.normal(size=self.x.shape)
        if name in ("tepn-symmetric", "sepn"):  # which read one of each set of mirrored entries
            self.direction = self.other

    def on_numpy(self, x):
        return on_numpy(self.call, x)

    def loss(self, x):
        result = self.call(x)
        return (result * backend.to_backend(self.weights) + result**2).sum()

    def tangent(self, step=1e-6):
        ends = [self.on_numpy(self.x + s * self.direction) for s in (step, -step)]
        return (ends[0] - ends[1]) / (2 * step)

    def check_gradient(self, gradient):
        slope = (self.tangent() * (self.weights + 2 * self.expected)).sum()
        found = (backend.to_numpy(gradient) * self.direction).sum()
        assert_allclose(found, slope, rtol=1e-5, atol=1e-6)


def close(result, expected, bound=1e-9):
    assert tuple(result.shape) == expected.shape
    assert relative(backend.to_numpy(result), expected) < bound


@each_operator(TRANSFORMS, default=["pack", "matrix_power", "pool", "distance"])
def test_vmap_and_the_gradient_through_it(torch, name):
    case = Case(name)
    both = torch.tensor(np.stack([case.x, case.other]), requires_grad=True)
    result = torch.vmap(case.call)(both)
    close(result, np.stack([case.expected, case.on_numpy(case.other)]))
    (result[0] * torch.tensor(case.weights) + result[0] ** 2).sum().backward()
    case.check_gradient(both.grad[0])
    assert not both.grad[1].any()


@each_operator(TRANSFORMS, default=["tepn"])
def test_batched_gradients(torch, name):
    case = Case(name)
    x = torch.tensor(case.x, requires_grad=True)
    seeds = torch.tensor([1.0, -2.0], dtype=x.dtype)
    (gradients,) = torch.autograd.grad(case.loss(x), x, seeds, is_grads_batched=True)
    case.check_gradient(gradients[0])
    case.check_gradient(gradients[1] / -2)


@each_operator(TRANSFORMS, default=["pack", "matrix_power", "pool", "distance"])
def test_forward_mode(torch, name):
    case = Case(name)
    result, tangent = torch.func.jvp(
        case.call, *((torch.tensor(x),) for x in (case.x, case.direction))
    )
    close(result, case.expected)
    close(tangent, case.tangent(), 1e-5)


@each_operator(TRANSFORMS, default=["pack", "matrix_power", "pool", "distance"])
def test_second_derivatives_in_both_modes(torch, name):
    case = Case(name)
    x, direction = torch.tensor(case.x), torch.tensor(case.direction)

    def gradient(x, **options):
        return torch.autograd.grad(case.loss(x), x, **options)[0]

    def slope(x):
        return torch.func.jvp(case.loss, (x,), (direction,))[1]

    ends = [gradient((x + step * direction).requires_grad_()) for step in (1e-6, -1e-6)]
    expected, leaf = ((ends[0] - ends[1]) / 2e-6).numpy(), x.clone().requires_grad_()
    first = gradient(leaf, create_graph=True)
    case.check_gradient(first)
    close(torch.autograd.grad(first, leaf, direction)[0], expected, 1e-4)
    twice = torch.func.jvp(slope, (x,), (direction,))[1]
    assert_allclose(twice, (expected * case.direction).sum(), rtol=1e-4)


@compiled_cases(0)
def test_compile_as_one_graph_with_its_backward_pass(torch, name):
    case = Case(name)
    torch.compiler.reset()
    x = torch.tensor(case.x, requires_grad=True)
    result = torch.compile(lambda x: case.call(x), fullgraph=True, backend="aot_eager")(x)
    close(result, case.expected)
    (result * torch.tensor(case.weights) + result**2).sum().backward()
    case.check_gradient(x.grad)


@pytest.mark.slow
@pytest.mark.parametrize("name", names(TRANSFORMS))
def test_the_default_compiler_and_another_batch_size(torch, name):
    """Inductor builds C++ from the graphs of the test above, which takes up to minutes a case."""
    make, call, _ = OPERATORS[name]
    torch.compiler.reset()
    compiled = torch.compile(lambda x: call(x), fullgraph=True)
    for count in (3, 7):
        x = torch.tensor(make(np.random.default_rng(count), count), requires_grad=True)
        results = compiled(x), call(x)
        torch.testing.assert_close(*results)
        weights = torch.randn_like(results[1])
        torch.testing.assert_close(*(torch.autograd.grad(y, x, weights)[0] for y in results))


@compiled_cases(1)
def test_export_on_other_input_and_the_gradient_of_the_program(torch, name):
    case = Case(name)
    layer = type("Layer", (torch.nn.Module,), {"forward": lambda self, x: case.call(x)})()
    program = torch.export.export(layer, (torch.tensor(case.other),)).module()
    x = torch.tensor(case.x, requires_grad=True)
    close(result := program(x), case.expected)
    (result * torch.tensor(case.weights) + result**2).sum().backward()
    case.check_gradient(x.grad)
    close(case.call(x), case.expected)  # nothing that the trace made was kept


@compiled_cases(2)
def test_jax_jit_of_vmap_of_grad(jax, name):
    case = Case(name)

    def both(x):
        return case.call(x), jax.grad(case.loss)(x)

    results, gradients = jax.jit(jax.vmap(both))(np.stack([case.x, case.other]))
    close(results, np.stack([case.expected, case.on_numpy(case.other)]))
    case.check_gradient(gradients[0])


TIED = {
    "matrix_power": (np.diag([2.0, 2.0, 2.0, 0.0]), partial(algebra.matrix_power, exponent=0.5)),
    "sepn": (
        np.diag([1.0, 1.0, -1.0, 0.0]),
        partial(epn.sepn, gamma=3, order=2, function="maxexp"),
    ),
    "whiten": (np.eye(4)[:3], partial(epn.pool, gamma=0.36, method="whiten")),
    "zeros": (np.zeros((5, 3)), partial(epn.pool, gamma=0.5)),
    "distance": (np.eye(4)[:, :2], lambda x: grassmann.distance(x, np.eye(4)[:, 1:3])),
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", TIED)
def test_jax_has_pytorchs_finite_gradients_at_ties(torch, jax, name):
    host, call = TIED[name]
    weights = np.random.default_rng(0).normal(size=jax.eval_shape(call, host).shape)
    found = jax.jit(jax.grad(lambda x: (call(x) * weights).sum()))(host)
    tl.set_backend("pytorch")
    x = torch.tensor(host, requires_grad=True)
    (call(x) * torch.tensor(weights)).sum().backward()
    assert_allclose(found, x.grad, atol=1e-9, equal_nan=False)


@pytest.mark.thorough
def test_jax_differentiates_twice_and_keeps_no_tracer(jax):
    case = Case("matrix_power")
    gradient = jax.jit(jax.grad(case.loss))
    ends = [gradient(case.x + step * case.direction) for step in (1e-6, -1e-6)]
    twice = jax.jit(lambda x: jax.jvp(gradient, (x,), (case.direction,))[1])(case.x)
    close(twice, np.asarray(ends[0] - ends[1]) / 2e-6, 1e-5)
    fixed = backend.to_backend(case.x)
    close(jax.jit(lambda: case.call(fixed))(), case.expected)
    close(case.call(fixed), case.expected)


def test_a_third_derivative_is_right(torch):
    case = Case("matrix_power")
    x, direction = torch.tensor(case.x), torch.tensor(case.direction)

    def derivative(order, at):
        step = torch.tensor(at, dtype=torch.float64, requires_grad=True)
        value = case.loss(x + step * direction)
        for _ in range(order):
            (value,) = torch.autograd.grad(value, step, create_graph=True)
        return value.item()

    assert_allclose(derivative(3, 0.0), (derivative(2, 1e-6) - derivative(2, -1e-6)) / 2e-6, 1e-5)


def test_the_karcher_mean_has_a_gradient_and_refuses_other_derivatives(torch):
    x = torch.tensor(Case("distance").x, requires_grad=True)
    (first,) = torch.autograd.grad(grassmann.mean(x)[0].square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="first derivatives in reverse mode only"):
        first.sum().backward()
    with pytest.raises(RuntimeError, match="first derivatives in reverse mode only"):
        torch.func.jvp(partial(grassmann.mean, max_iter=1), (x,), (x,))


def test_the_karcher_mean_has_batched_gradients(torch):
    x = torch.tensor(Case("distance").x, requires_grad=True)
    loss, seeds = grassmann.mean(x)[0].square().sum(), torch.tensor([1.0, -2.0], dtype=x.dtype)
    (both,) = torch.autograd.grad(loss, x, seeds, retain_graph=True, is_grads_batched=True)
    (one,) = torch.autograd.grad(loss, x)
    assert one.any()
    torch.testing.assert_close(both, torch.stack([one, -2 * one]))


@pytest.mark.parametrize(
    ("call", "cure"),
    [
        (lambda x: kernels.soft_kmeans(x, 2), 'space="euclidean"'),
        (kernels.median_bandwidth, 'bandwidth="median"'),
        (lambda x: kernels.check_gram(x[0].T @ x[0]), "gram"),
    ],
)
def test_what_depends_on_values_names_its_cure(torch, call, cure):
    with pytest.raises(ValueError, match=cure):
        torch.vmap(call)(torch.tensor(Case("distance").x)[None])


def test_a_median_bandwidth_and_mode_subspaces_pass_through_vmap(torch, rng):
    x = torch.tensor(rng.normal(size=(2, 4, 5, 6)))
    kernel = partial(kernels.sum_product_kernel, bandwidth="median")
    subspaces = torch.vmap(partial(grassmann.mode_subspaces, rank=2, order=2))(x)
    expected = torch.stack([kernel(episode, rank=2) for episode in x])
    torch.testing.assert_close(torch.vmap(kernel)(subspaces), expected)


@pytest.mark.thorough
def test_jax_without_float64_works_in_float32(jax):
    case = Case("pool")
    jax.config.update("jax_enable_x64", False)
    try:
        close(jax.jit(case.call)(case.x.astype("float32")), case.expected, 1e-3)
    finally:
        jax.config.update("jax_enable_x64", True)


@pytest.mark.thorough
def test_more_operators_compile_directly_than_one_function_may_have_variants(torch):
    torch.compiler.reset()
    x = torch.ones(2, 2, 2, dtype=torch.float64)
    for operator, *rest in [
        *((f, 2.0) for f in (epn.signed_power, epn.maxexp, epn.sigme, epn.asinhe)),
        *((f,) for f in (algebra.pack, algebra.symmetrize, algebra.moment, algebra.packed_moment)),
        (algebra.unfold, 1),
        (descriptors.pivot_map,),
    ]:
        compiled = torch.compile(operator, fullgraph=True, backend="eager")
        torch.testing.assert_close(compiled(x, *rest), operator(x, *rest))
