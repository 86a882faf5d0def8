"""Plans for repeated operands: their values, their steps, and the operators that run them."""

import tracemalloc
from functools import partial
from itertools import cycle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tenskern import algebra, config_context, contract, descriptors, epn, grassmann, kernels
from tenskern._arrays import using_backend
from tenskern._plans import _run, _tiles
from tenskern.backend import plan_contraction, routes_taken, to_backend, to_numpy
from tests.support import oracles

OVERLAP = "adp,bdq,aep,beq->ab"
# An equation, a name for each operand, each name's shape, and a step that its plan must have.
STRUCTURES = [
    ("bni,bnj,bnk->bijk", "vvv", {"v": (6, 20, 7)}, "packed moment"),
    ("ztq,xtq,ytq->yxqz", "vvv", {"v": (7, 20, 6)}, "packed moment"),
    ("ni,n,nj,nk->ijk", "vwvv", {"v": (600, 7), "w": (600,)}, "n->(ijk)"),
    ("bn,bni,bnj,bnk,bnl->bijkl", "wvvvv", {"v": (3, 20, 5), "w": (3, 20)}, "bn->b(ijkl)"),
    ("n,bni,bnj,bnk->bijk", "wvvv", {"v": (3, 600, 5), "w": (600,)}, "n->b(ijk)"),
    ("nc,ni,nj,nk->cijk", "wvvv", {"v": (600, 6), "w": (600, 40)}, "nc->c(ijk)"),
    ("bni,bnk,bnj->bijk", "vuv", {"v": (4, 90, 12), "u": (4, 90, 14)}, "bnk->bk(ij)"),
    ("bni,bnj->bij", "vv", {"v": (9, 40, 5)}, "half Gram"),
    ("ad,bd->ab", "xx", {"x": (150, 300)}, "half Gram"),
    ("bijk,bilk->bjl", "xx", {"x": (5, 6, 7, 8)}, "half Gram"),
    (OVERLAP, "UUUU", {"U": (40, 90, 3)}, "norms of half of"),
    ("eyq,dxp,dyq,exp->yx", "VUVU", {"U": (90, 30, 3), "V": (90, 20, 2)}, "squared norms"),
    (OVERLAP, "UUUU", {"U": (400, 8, 6)}, "roots of their multiplicities"),
    (OVERLAP, "UVUV", {"U": (400, 8, 6), "V": (300, 8, 5)}, "roots of their multiplicities"),
    ("zadp,zbdq,zaep,zbeq->zab", "UUUU", {"U": (2, 30, 60, 3)}, "norms of half of"),
    ("adp,bdq,aep,beq,ap,bq->ab", "UUUUww", {"U": (40, 90, 3), "w": (40, 3)}, "weighted squared"),
    ("adp,bdq,aep,beq,d,e->ab", "UUUUww", {"U": (40, 90, 3), "w": (90,)}, "squared norms"),
    ("ad,bd,ae,be,af,bf->ab", "x" * 6, {"x": (50, 30)}, "half Gram"),
    ("ani,anj,ank,bmi,bmj,bmk->ab", "v" * 6, {"v": (30, 20, 4)}, "packed moment"),
    ("bni,bnj,bnk,bml,bmj,bmk->bil", "v" * 6, {"v": (6, 8, 9)}, "Gram of a moment"),
    ("bni,bnj,bnk,bml,bmj,bmk->bil", "v" * 6, {"v": (3, 200, 5)}, "packed unfolding"),
    ("zijk,ai,bj,ck->zabc", "xMMM", {"x": (9, 5, 5, 5), "M": (4, 5)}, "along 3 modes"),
    ("ni,nj,nk,ai,bj,ck->abc", "vvvMMM", {"v": (300, 4), "M": (9, 4)}, "packed products along"),
    ("ni,nj,nk,ai,bj,ck->abc", "vvvMMM", {"v": (30, 12), "M": (4, 12)}, "of 30 vectors of 4"),
]


def structure(rng, names, shapes):
    arrays = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    return arrays, lambda given: [given[name] for name in names]


def einsum(subscripts, *operands):
    return np.einsum(subscripts, *operands, optimize=("greedy", 10**8))


def assert_close(result, expected, bound=1e-12):
    assert result.shape == expected.shape
    assert_allclose(result, expected, rtol=0, atol=bound * (1 + abs(expected).max(initial=0)))


@st.composite
def repeating_equations(draw):
    """Terms are copies of earlier ones with a few indices renamed, as in structured equations."""
    lengths = draw(st.lists(st.sampled_from([1, 2, 3, 5, 8]), min_size=4, max_size=4))
    families = dict(zip(["abc", "def", "ghi", "jkl"], lengths, strict=True))
    family = {index: name for name in families for index in name}
    uses = []
    for name in range(draw(st.integers(1, 3))):
        term = draw(st.lists(st.sampled_from("adgjbe"), max_size=3))
        uses.append((name, "".join(term)))
    for _ in range(draw(st.integers(1, 2))):
        renamed = draw(st.lists(st.sampled_from("adgjbe"), max_size=2))
        names = {index: draw(st.sampled_from(family[index])) for index in renamed}
        copied = draw(st.lists(st.sampled_from(uses), min_size=1, max_size=2))
        uses += [(name, "".join(names.get(x, x) for x in term)) for name, term in copied]
    uses = draw(st.permutations(uses))
    used = draw(st.permutations(sorted({index for _, term in uses for index in term})))
    shapes = {name: [families[family[index]] for index in term] for name, term in uses}
    output = "".join(used[: draw(st.integers(0, 4))])
    return f"{','.join(term for _, term in uses)}->{output}", [name for name, _ in uses], shapes


@settings(max_examples=80)
@given(equation=repeating_equations(), working_memory=st.sampled_from([4000, 10**6, None]))
def test_random_equations_with_repeated_operands_equal_einsum(rng, equation, working_memory):
    subscripts, names, shapes = equation
    arrays, operands = structure(rng, names, shapes)
    with config_context(working_memory=working_memory):
        result = contract(subscripts, *operands(arrays))
    assert_close(result, einsum(subscripts, *operands(arrays)))


@pytest.mark.parametrize(("subscripts", "names", "shapes", "step"), STRUCTURES)
def test_a_structure_is_recognised_and_gives_einsums_result(rng, subscripts, names, shapes, step):
    arrays, operands = structure(rng, names, shapes)
    plan = plan_contraction(subscripts, *operands(arrays))
    assert step in str(plan)
    apart = plan_contraction(subscripts, *(x.shape for x in operands(arrays)))
    assert plan.flops < apart.flops or "along 3" in step
    expected = einsum(subscripts, *operands(arrays))
    for settings_ in ({}, {"compiled": False}, {"compiled": False, "working_memory": 300_000}):
        with config_context(**settings_):
            assert_close(contract(subscripts, *operands(arrays)), expected)


@pytest.mark.thorough
@pytest.mark.parametrize(("subscripts", "names", "shapes", "step"), STRUCTURES)
def test_structures_on_every_backend(be, rng, subscripts, names, shapes, step):
    arrays, operands = structure(rng, names, shapes)
    result = contract(subscripts, *operands({name: be.array(x) for name, x in arrays.items()}))
    assert_close(to_numpy(result), einsum(subscripts, *operands(arrays)))


@pytest.mark.parametrize(("subscripts", "names", "shapes", "step"), STRUCTURES)
def test_gradients_and_vmap_equal_einsums(pt, rng, subscripts, names, shapes, step):
    import torch

    arrays, operands = structure(rng, names, shapes)
    leaves = [pt.array(x).requires_grad_() for x in arrays.values()]

    def run(function, *given):
        return function(subscripts, *operands(dict(zip(arrays, given, strict=True))))

    found, expected = (run(f, *leaves) for f in (contract, torch.einsum))
    direction = pt.array(rng.normal(size=expected.shape))
    gradients = [torch.autograd.grad(x, leaves, direction) for x in (found, expected)]
    for ours, theirs in zip(*gradients, strict=True):
        assert_close(to_numpy(ours), to_numpy(theirs))
    mapped = torch.vmap(partial(run, contract))(*(torch.stack([0 * x, x]) for x in leaves))
    assert_close(to_numpy(mapped[1]), to_numpy(expected))


def test_equal_values_in_different_arrays_are_not_taken_for_one(rng):
    u, v = rng.normal(size=(2, 30, 9, 3))
    assert "norms" not in str(plan_contraction(OVERLAP, u, u, v, v))
    assert_close(contract(OVERLAP, u, u, v, v), einsum(OVERLAP, u, u, v, v))


def test_a_result_that_only_looks_symmetric_is_computed_whole(rng):
    x, m = rng.normal(size=(300, 8)), rng.normal(size=(8, 8))
    with config_context(working_memory=200_000):
        assert_close(contract("ad,de,be->ab", x, m, x), x @ m @ x.T)


def test_a_shared_intermediate_is_computed_once():
    a = np.ones((50, 50))
    assert plan_contraction("ij,jk,kl,lm->im", a, a, a, a).flops == 2 * 2 * 50**3


def test_a_users_contraction_runs_the_compiled_routines(rng):
    pytest.importorskip("numba")
    v, u = rng.normal(size=(20, 30, 6)), rng.normal(size=(40, 90, 3))
    assert routes_taken(contract, "bni,bnj,bnk->bijk", v, v, v) == {
        "packed_moment": ["compiled_moment"]
    }
    assert routes_taken(contract, OVERLAP, u, u, u, u) == {"block_measures": ["compiled_blocks"]}


@pytest.mark.parametrize("subscripts", ["(ij)->i", "ij->i;ij->j"])
def test_the_formulas_own_notation_is_refused(subscripts):
    with pytest.raises(ValueError, match="only letters"):
        contract(subscripts, np.ones((3, 3)))


def _operators(rng):
    features, bases = rng.normal(size=(9, 20, 6)), oracles.orthonormal(rng, 30, 40, 3)
    cubes, walks = rng.normal(size=(20, 4, 4, 4)), rng.uniform(-1, 1, (2, 9, 3, 2))
    moments = np.ascontiguousarray([oracles.moment(v) for v in features])
    return {
        "moment": (algebra.moment, features),
        "hosvd": (lambda x: algebra.hosvd(x, order=3)[0], cubes),
        "hosvd in lanes": (
            lambda x: algebra.hosvd(x, order=3)[0],
            rng.normal(size=(5, 10, 10, 11)),
        ),
        "tepn": (partial(epn.tepn, gamma=0.5), cubes),
        "tepn of moments": (partial(epn.tepn, gamma=0.5), moments),
        "pool": (partial(epn.pool, gamma=0.5), features),
        "sck": (partial(descriptors.sck, n_pivots=2, n_time_pivots=2, bandwidth=1.0), walks),
        "projection": (kernels.grassmann_kernel, bases),
        "binet-cauchy": (partial(kernels.grassmann_kernel, embedding="binet-cauchy"), bases),
        "geodesic": (grassmann.pairwise_distances, bases),
        "sum-product": (partial(kernels.sum_product_kernel, rank=2), cubes),
    }


@pytest.mark.parametrize("name", list(_operators(np.random.default_rng(0))))
@pytest.mark.parametrize("compiled", [True, False])
def test_plans_do_an_operators_work(monkeypatch, rng, name, compiled):
    """Spoiling what the plans' steps return must spoil what the operator returns."""
    (operator, x), run_step, tile = _operators(rng)[name], _run.run_step, _tiles.ContractionTiles

    def spoilt(function, *arguments):
        result = function(*arguments)
        return result if isinstance(result, tuple) else 0.9 * result

    with config_context(compiled=compiled, check_values=False):
        expected = operator(x)
        monkeypatch.setattr(_run, "run_step", partial(spoilt, run_step))
        monkeypatch.setattr(tile, "__call__", lambda *given, f=tile.__call__: spoilt(f, *given))
        assert oracles.relative(operator(x), expected) > 1e-3


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("subscripts", "names", "shapes", "step", "transform"),
    [(*row, x) for row, x in zip(STRUCTURES, cycle(["compile", "export", "jit"]))],
)
def test_a_trace_takes_the_same_steps(caplog, rng, subscripts, names, shapes, step, transform):
    library = pytest.importorskip("jax" if transform == "jit" else "torch")
    arrays, operands = structure(rng, names, shapes)

    def run(*given):
        return contract(subscripts, *operands(dict(zip(arrays, given, strict=True))))

    with using_backend("jax" if transform == "jit" else "pytorch"):
        given = tuple(map(to_backend, arrays.values()))
        with caplog.at_level("DEBUG", "tenskern"):
            result = to_numpy(_traced(library, transform, run, given)(*given))
    assert step in caplog.text
    assert_close(result, einsum(subscripts, *operands(arrays)))


def _traced(library, transform, function, given, **options):
    if transform == "jit":
        return library.jit(function)
    if transform == "compile":
        library.compiler.reset()
        return library.compile(function, fullgraph=True, backend="aot_eager", **options)
    module = type("Run", (library.nn.Module,), {"forward": lambda _, *x: function(*x)})()
    return library.export.export(module, given, **options).module()


@pytest.mark.thorough
@pytest.mark.parametrize("subscripts", ["bni,bnj,bnk,bnl->bijkl", OVERLAP])
def test_an_exported_contraction_takes_any_number_of_items(rng, subscripts):
    torch = pytest.importorskip("torch")
    first, second = (torch.tensor(rng.normal(size=(n, 30, 4))) for n in (6, 90))
    shapes = {"x": ({0: torch.export.Dim("items", min=2)},)}
    with using_backend("pytorch"):
        run = _traced(
            torch,
            "export",
            lambda x: contract(subscripts, x, x, x, x),
            (first,),
            dynamic_shapes=shapes,
        )
    assert_close(run(second).numpy(), einsum(subscripts, *[second.numpy()] * 4))


@pytest.mark.parametrize(
    ("subscripts", "shape"),
    [(OVERLAP, (300, 400, 4)), (OVERLAP, (400, 24, 12)), ("bni,bnj,bnk,bnl->bijkl", (60, 300, 6))],
)
@pytest.mark.parametrize("compiled", [True, False])
def test_repeated_operands_keep_to_the_working_memory(rng, subscripts, shape, compiled):
    x = rng.normal(size=shape)
    with config_context(working_memory=2**21, compiled=compiled):
        expected = contract(subscripts, x, x, x, x)  # builds the tables
        tracemalloc.start()
        try:
            contract(subscripts, x, x, x, x)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak - expected.nbytes < 2**21
    assert_close(expected, contract(subscripts, x, x, x, x))
