import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tenskern import config_context, contract
from tenskern.backend import TooLargeError, plan_contraction, to_numpy

SIZES = dict(zip("abcde", (2, 3, 4, 1, 5), strict=True))


@st.composite
def equations(draw):
    terms = draw(st.lists(st.text("abcde", max_size=4), min_size=1, max_size=4))
    used = draw(st.permutations(sorted(set("".join(terms)))))
    return terms, "".join(used[: draw(st.integers(0, len(used)))])


@settings(max_examples=120)
@given(equation=equations(), working_memory=st.sampled_from([1, None]))
def test_equals_einsum(be, rng, equation, working_memory):
    terms, output = equation
    subscripts = f"{','.join(terms)}->{output}"
    operands = [rng.normal(size=[SIZES[index] for index in term]) for term in terms]
    with config_context(working_memory=working_memory):
        result = to_numpy(contract(subscripts, *be.arrays(operands)))
    assert_allclose(result, np.einsum(subscripts, *operands), atol=1e-11)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ba", [(2, 3)]),
        ("...ij, ...jk -> ...ik", [(5, 1, 2, 3), (4, 3, 2)]),
        ("bi,bi,bj->bj", [(1, 3), (4, 1), (4, 2)]),
        ("i...,i->...", [(3, 2, 2), (3,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("iii,ij->ij", [(3, 3, 3), (3, 2)]),
    ],
)
@pytest.mark.parametrize("working_memory", [1, None])
def test_implicit_results_ellipses_and_broadcasting(be, rng, subscripts, shapes, working_memory):
    operands = [rng.normal(size=shape) for shape in shapes]
    with config_context(working_memory=working_memory):
        result = be.numpy(contract(subscripts, *be.arrays(operands)))
    assert_allclose(result, np.einsum(subscripts, *operands), atol=1e-12)


@pytest.mark.parametrize("optimize", ["greedy", "optimal", [(0, 2), (0, 1)], [(0, 1, 2)]])
def test_strategies_and_paths(rng, optimize):
    a, b, c = rng.normal(size=(3, 4, 4))
    assert_allclose(contract("ij,jk,kl->il", a, b, c, optimize=optimize), a @ b @ c)


def test_plans_are_cached_cheap_and_printable():
    shapes = (100, 100), (100, 100), (100,)
    plan = plan_contraction("ij,jk,k->i", *shapes)
    assert plan is plan_contraction("ij,jk,k->i", *map(np.ones, shapes))
    assert plan.flops == 2 * 2 * 100 * 100
    assert "1. jk,k->j  as 1 x (100 x 100) @ (100 x 1)" in str(plan)


def test_batched_steps_are_matrix_products(emulated):
    from tests.support.emulated_cupy import counts

    x, a = emulated.array(np.ones((6, 4, 4, 4))), emulated.array(np.ones((6, 4, 3)))
    counts.clear()
    contract("bijk,bia,bjc->back", x, a, a)
    assert (counts["__matmul__"], counts["einsum"]) == (2, 0)


@pytest.mark.parametrize(
    ("subscripts", "message"),
    [
        ("ij,ik->jk", "index 'i' has length 3 in operands.1."),
        ("ij->i", "do not fit"),
        ("ijk,jk->i", "one letter for each axis"),
        ("ij,jk->iz", "do not fit"),
        ("ij,jk->ii", "do not fit"),
        ("ii,jk->j", "index 'i'"),
    ],
)
def test_bad_subscripts(subscripts, message):
    with pytest.raises(ValueError, match=message):
        contract(subscripts, np.ones((2, 3)), np.ones((3, 4)))


def test_refuses_a_result_that_cannot_fit(be):
    v = be.array(np.ones(10**5))
    with pytest.raises(TooLargeError, match="8,000,000.0 GB"):
        contract("i,j,k->ijk", v, v, v)
