import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tenskern.algebra import concatenate, fold, mode_product, multi_mode_product, unfold
from tests.support import oracles

shapes = st.lists(st.integers(1, 4), min_size=1, max_size=4)


@pytest.mark.parametrize(
    ("convention", "row"), [("tensorly", [0, 1, 2, 3, 4, 5]), ("kolda", [0, 2, 4, 1, 3, 5])]
)
def test_both_conventions(be, convention, row):
    x = np.arange(12).reshape(2, 3, 2)
    matrix = unfold(be.array(x), 0, convention=convention)
    assert_array_equal(be.numpy(matrix)[0], row)
    assert_array_equal(be.numpy(fold(matrix, 0, x.shape, convention=convention)), x)


@given(
    shape=shapes,
    batch=st.sampled_from([(), (2,), (2, 3)]),
    mode=st.integers(0, 3),
    kolda=st.booleans(),
)
def test_unfolds_each_item_and_folds_back(be, rng, shape, batch, mode, kolda):
    x, mode = rng.normal(size=(*batch, *shape)), mode % len(shape)
    convention = "kolda" if kolda else "tensorly"
    matrix = unfold(be.array(x), mode - len(shape), order=len(shape), convention=convention)
    for index in np.ndindex(batch):
        moved = np.moveaxis(x[index], mode, 0)
        expected = moved.reshape(shape[mode], -1, order="F" if kolda else "C")
        assert_array_equal(be.numpy(matrix)[index], expected)
    assert_array_equal(be.numpy(fold(matrix, mode, shape, convention=convention)), x)


@given(shape=shapes, transpose=st.booleans(), shared=st.booleans())
def test_multi_mode_product_equals_one_mode_at_a_time(be, rng, shape, transpose, shared):
    x = rng.normal(size=(3, *shape))
    matrices = [rng.normal(size=(3, 2, side)) for side in shape]
    expected = [oracles.multiply(x[i], [m[0 if shared else i] for m in matrices]) for i in range(3)]
    given = [m.swapaxes(1, 2) if transpose else m for m in matrices]
    given = be.arrays([m[0] if shared else m for m in given])
    result = multi_mode_product(be.array(x), given, order=len(shape), transpose=transpose)
    assert_allclose(be.numpy(result), expected, atol=1e-12)


def test_products_on_some_modes(be, rng):
    x, a, b = rng.normal(size=(2, 3, 4)), rng.normal(size=(5, 4)), rng.normal(size=(6, 2))
    assert_allclose(be.numpy(mode_product(be.array(x), be.array(a), -1)), x @ a.T)
    result = multi_mode_product(be.array(x), be.arrays([a, b]), modes=[2, 0])
    assert_allclose(be.numpy(result), oracles.multiply(x, [b, np.eye(3), a]))


def test_concatenates_along_old_and_new_modes(be, rng):
    a, b, wide = rng.normal(size=(5, 2, 3)), rng.normal(size=(5, 2, 3)), rng.normal(size=(2, 4))
    for mode, options, expected in [
        (0, {}, np.concatenate([a, b], 0)),
        (0, {"order": 2}, np.concatenate([a, b], 1)),
        (2, {"order": 2}, np.stack([a, b], 3)),
        (0, {"order": 2, "new": True}, np.stack([a, b], 1)),
        (-1, {"new": True}, np.stack([a, b], 3)),
    ]:
        assert_array_equal(be.numpy(concatenate(be.arrays([a, b]), mode, **options)), expected)
    joined = be.numpy(concatenate(be.arrays([a, wide]), 1, order=2))
    assert_array_equal(joined[3], np.hstack([a[3], wide]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: unfold(x, 3), "mode must be from -3 to 2"),
        (lambda x: unfold(x, 0, order=4), "too few axes"),
        (lambda x: unfold(x, 0, convention="fortran"), "convention must be one of"),
        (lambda x: fold(x, 0, (2, 3, 4)), "leave out the batch axes"),
        (lambda x: concatenate([x, x[:, :2]], 0), r"tensors\[1\] has shape \(2, 2, 4\)"),
        (lambda x: concatenate([], 0), "tensors is empty"),
        (lambda x: mode_product(x, np.ones((3, 5)), 1), "needs 3 columns"),
        (lambda x: mode_product(x, np.ones((5, 3, 3)), 0, order=2), "do not broadcast"),
        (lambda x: multi_mode_product(x, [np.eye(3), np.eye(4)]), "set order="),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((2, 3, 4)))
