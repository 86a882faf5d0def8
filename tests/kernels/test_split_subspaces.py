"""Lists of single tensors' `ModeSubspaces`, as scikit-learn's splitters make them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tensorly.cp_tensor import CPTensor

from tenskern.backend import to_numpy
from tenskern.grassmann import ModeSubspaces, mode_subspaces
from tenskern.kernels import median_bandwidth, nystroem_features, soft_kmeans, sum_kernel

TENSORS = np.random.default_rng(0).normal(size=(8, 4, 5, 3))


def split(subspaces):
    return [subspaces[i] for i in range(len(subspaces))]


def test_the_halves_of_a_split_give_a_block_of_the_gram_matrix(be):
    selection = pytest.importorskip("sklearn.model_selection")
    tensors = be.array(TENSORS)
    subspaces = mode_subspaces(tensors, 2, order=3)
    train, test, columns, rows = selection.train_test_split(subspaces, range(8), random_state=0)
    expected = to_numpy(sum_kernel(tensors, rank=2))[np.ix_(rows, columns)]
    assert_allclose(to_numpy(sum_kernel(test, train)), expected, atol=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum_kernel(x) * median_bandwidth(x, sum_kernel),
        lambda x: nystroem_features(x, x[:3], kernel=sum_kernel),
        lambda x: nystroem_features(x, 3, kernel=sum_kernel, selection="soft-kmeans"),
        lambda x: soft_kmeans(x, x[:3])[0].bases[1],
    ],
    ids=["median", "given-pivots", "found-pivots", "soft-kmeans"],
)
def test_a_list_is_as_good_as_the_stack(be, function):
    subspaces = mode_subspaces(be.array(TENSORS), 2, order=3)
    assert_allclose(to_numpy(function(split(subspaces))), to_numpy(function(subspaces)), atol=1e-10)


def test_a_list_on_the_host_stays_host_data(be):
    subspaces = mode_subspaces(be.array(TENSORS, "float32"), 2, order=3)
    host = ModeSubspaces([to_numpy(basis).astype(float) for basis in subspaces.bases])
    gram, like = sum_kernel(subspaces, split(host)), sum_kernel(subspaces, host)
    assert (gram.dtype, gram.device) == (like.dtype, like.device)


def test_gradients_pass_through_the_list(pt):
    gradients = []
    for form in (split, lambda subspaces: subspaces):
        tensors = pt.array(TENSORS).requires_grad_()
        sum_kernel(form(mode_subspaces(tensors, 2, order=3))).sum().backward()
        gradients.append(to_numpy(tensors.grad))
    assert gradients[0].any()
    assert_allclose(*gradients, atol=1e-10)


def test_the_odd_item_is_named():
    subspaces = mode_subspaces(TENSORS, 2, order=3)
    for items, message in [
        ([subspaces[0], mode_subspaces(TENSORS[1], 1)], r"X\[1\] has bases of shapes \[\(4, 1\)"),
        ([subspaces[0], TENSORS[1]], r"X\[1\] is ndarray"),
        ([subspaces, subspaces], "subspaces of single tensors"),
        (subspaces[0], r"as \[X\]"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            sum_kernel(items)


def test_decompositions_have_no_soft_means():
    items = [CPTensor((None, [np.ones((3, 1)), np.ones((2, 1))]))] * 3
    with pytest.raises(TypeError, match="pass the tensors"):
        soft_kmeans(items, 2)
