"""The evidence for what the manual's page of departures says that the papers get wrong."""

import numpy as np
from numpy.testing import assert_allclose

from tenskern import algebra, epn


def test_slice_wise_epn_does_not_keep_super_symmetry(rng):
    x = algebra.moment(rng.uniform(size=(30, 6)))  # of positive features, as SCK's are
    values, vectors = np.linalg.eigh(x)
    y = np.einsum("kia,ka,kja->ijk", vectors, values**0.36, vectors)
    assert_allclose(epn.sepn(x, 0.36), y, atol=1e-8)
    assert np.linalg.norm(y - y.transpose(0, 2, 1)) > 0.3 * np.linalg.norm(y)


def test_the_plain_simplex_changes_the_kernel(rng):
    x = algebra.moment(rng.uniform(size=(30, 6)))
    plain, weighted = algebra.pack(x, weighted=False), algebra.pack(x)
    assert_allclose(weighted @ weighted, np.sum(x * x))
    assert plain @ plain < np.sum(x * x) / 3


def test_tepn_is_not_one_function_where_singular_values_tie():
    tied = np.zeros((2, 2, 2))
    tied[0, 0, 0] = tied[1, 1, 1] = 1
    assert_allclose(algebra.unfold(tied, 0) @ algebra.unfold(tied, 0).T, np.eye(2))

    def through(A):
        core = np.einsum("ijk,ia,jb,kc->abc", tied, A, A, A)
        return np.einsum("abc,ia,jb,kc->ijk", epn.signed_power(core, 0.36), A, A, A)

    assert np.linalg.norm(through(np.eye(2)) - through(np.array([[0.6, -0.8], [0.8, 0.6]]))) > 0.5


def test_kappa_does_not_bound_the_whole_core():
    core, _ = algebra.hosvd(algebra.moment([[0.6, 0.8]]))  # of one unit vector
    assert np.abs(core).max() > 5 * 3**-1.5


def test_sparse_coding_has_no_minimum_with_the_plucker_kernel():
    turns = np.radians([0, 45, 90, 135])
    K = np.abs(np.cos(turns[:, None] - turns))  # between lines in the plane
    codes = np.array([1, -1, 1, -1]) * np.array([[10], [100], [1000]])
    objective = [K[0, 0] - 2 * y @ K[0] + y @ K @ y + np.abs(y).sum() for y in codes]
    assert objective[2] < 50 * objective[1] < 2500 * objective[0] < 0


def test_equation_22_rewards_uncertainties_that_grow_together(rng):
    def equation_22(sigma):
        return np.log((sigma + 1) / (sigma.sum() + 1)).sum()

    sigma = rng.uniform(0.25, 1, 32)  # one direction, over a batch
    assert equation_22(2 * sigma) < equation_22(sigma)
