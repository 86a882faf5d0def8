"""The routines that fuse several steps of pooling, tEPN and the HOSVD, against the formulas."""

from functools import partial

import numpy as np
import pytest

from tenskern import config_context
from tenskern.algebra import hosvd, moment
from tenskern.backend import routes_taken
from tenskern.epn import pool, tepn
from tenskern.epn._numba import _pooling, _tensors
from tenskern.grassmann import mode_subspaces
from tests.support.scratch import poison_scratch


def _mixed(rng, count, side):
    """Sets of vectors at many scales: well-conditioned, graded, of rank one, and zero."""
    x = rng.normal(size=(1 + 1024 // (count * side) + 10, count, side))
    x[1::3] = x[1::3] * np.logspace(0, -2, side) @ np.linalg.qr(rng.normal(size=(side, side)))[0]
    x[2], x[5] = x[2, :1], 0
    return x * 10 ** rng.uniform(-30, 30, (len(x), 1, 1))


def _weights(x):
    return np.arange(x.shape[1]) % 3 + np.eye(1, x.shape[1])[0]


OPERATORS = {
    "signed": lambda x: pool(x, 0.36, weights=_weights(x)),
    "positive": lambda x: pool(abs(x), 0.5, weighted=False),
    "whitened": lambda x: pool(x, 0.36, method="whiten", weights=_weights(x)),
    "tensors": lambda x: tepn(np.ascontiguousarray(moment(x)), 0.36),
    "simplices": lambda x: tepn(np.asfortranarray(moment(x)), 0.7, symmetric=True),
}


def _assert_close(found, expected, bound):
    found, expected = (x.reshape(len(x), -1) for x in (found, expected))
    assert (abs(found - expected).max(1) <= bound * abs(expected).max(1)).all()


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize(("count", "side"), [(20, 9), (1, 1), (1, 2), (3, 3), (200, 6), (30, 26)])
def test_a_routine_gives_the_formulas_result_within_its_scratch(
    rng, monkeypatch, name, count, side
):
    x, operator = _mixed(rng, count, side), OPERATORS[name]
    found = operator(x)
    with config_context(compiled=False):
        _assert_close(found, operator(x), 1e-11 if name == "whitened" else 2e-6)
    poison_scratch(monkeypatch)
    np.testing.assert_array_equal(operator(x), found)


@pytest.mark.parametrize("name", OPERATORS)
def test_an_item_does_not_depend_on_its_neighbours(rng, name):
    x, operator = _mixed(rng, 30, 8), OPERATORS[name]
    np.testing.assert_array_equal(operator(x[3:]), operator(x)[3:])


@pytest.mark.parametrize("tied", [2, 12])
@pytest.mark.parametrize("formed", [False, True])
def test_only_tied_items_are_left_to_the_formula(rng, monkeypatch, formed, tied):
    x, module = rng.normal(size=(20, 14, 7)), _tensors if formed else _pooling
    x[:tied] = np.concatenate([np.roll(x[:tied, :2], k, 2) for k in range(7)], axis=1)
    x, operator = (np.ascontiguousarray(moment(x)), tepn) if formed else (x, pool)
    note, left = module.launch, []

    def spy(function, inputs, outputs, *shared, **sizes):
        note(function, inputs, outputs, *shared, **sizes)
        left.append(np.flatnonzero(outputs[-1]).tolist())

    monkeypatch.setattr(module, "launch", spy)
    found = operator(x, 0.36)
    assert left[0] == list(range(tied))
    with config_context(compiled=False):
        _assert_close(found, operator(x, 0.36), 1e-4)


@pytest.mark.parametrize("entry", [(0, 0, 1), (1, 0, 0), (5, 4, 5)])
def test_one_spoilt_entry_in_a_batch_is_noticed(rng, entry):
    x, root = np.ascontiguousarray(moment(rng.normal(size=(19, 20, 6)))), partial(tepn, gamma=0.5)
    assert routes_taken(root, x)["normalize_batch"] == ["in_one_read_and_one_write"]
    x[(9, *entry)] += 1e-9
    assert routes_taken(root, x)["normalize_batch"] == ["formula"]
    x[(9, *entry)] = np.nan
    with pytest.raises(ValueError, match=r"NaN|finite"):
        root(x)


def test_float32_vectors_are_whitened_by_the_routine_too(rng):
    x, whiten = rng.normal(size=(9, 20, 6)).astype("float32"), partial(pool, method="whiten")
    assert routes_taken(whiten, x, 0.5)["pooled"] == ["compiled_pooling"]
    assert whiten(x, 0.5).dtype == "float32"
    _assert_close(whiten(x, 0.5), whiten(x.astype("float64"), 0.5), 1e-5)


def _tensors_of(rng, shape):
    """Plain ones, two that are graded in a mode, and those that the routine leaves to a formula."""
    x = rng.normal(size=(19, *shape))
    turn = np.linalg.qr(rng.normal(size=(shape[-1],) * 2))[0]
    x[[3, 18]] = x[[3, 18]] * np.logspace(0, -7, shape[-1]) @ turn
    x[4], x[9], x[10], x[11] = 0, 1e-200 * x[9], 1e200 * x[10], 0
    x[11][(np.arange(min(shape)),) * len(shape)] = 1
    return x


def _hosvd(x, rank):
    core, factors = hosvd(x, rank, order=x.ndim - 1)
    return core, *factors


def _subspaces(x, rank):
    return mode_subspaces(x, rank, order=x.ndim - 1, deficient="zero").bases


@pytest.mark.parametrize("operator", [_hosvd, _subspaces])
@pytest.mark.parametrize(
    ("shape", "rank"),
    [((9, 12, 10), None), ((17, 25, 3), (2, 9, 3)), ((6, 5, 7, 9), 1), ((8, 1, 16, 9), None)],
)
def test_a_decomposition_is_the_formulas_within_its_scratch(
    rng, monkeypatch, operator, shape, rank
):
    x, rank = _tensors_of(rng, shape), rank or shape
    assert "compiled_factors" in str(routes_taken(_hosvd, x, rank))
    assert "compiled_subspaces" in str(routes_taken(_subspaces, x, rank))
    found = operator(x, rank)
    with config_context(compiled=False):
        for result, wanted in zip(found, operator(x, rank), strict=True):
            _assert_close(result, wanted, 1e-8)
    for part, whole in zip(operator(x[2:], rank), found, strict=True):
        np.testing.assert_array_equal(part, whole[2:])
    poison_scratch(monkeypatch)
    np.testing.assert_equal(operator(x, rank), found)


def test_a_decomposition_names_the_tensor_that_it_refuses(rng):
    x = rng.normal(size=(19, 9, 12, 10))
    x[13, 2:] = 0
    with pytest.raises(ValueError, match=r"x\[13\] has numerical rank 2"):
        mode_subspaces(x, 3, order=3)
    x[13, 8, 11, 9] = np.inf
    with pytest.raises(ValueError, match=r"x\[13"):
        hosvd(x, order=3)
