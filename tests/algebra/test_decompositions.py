"""Tucker and CP decompositions, missing entries, and ranks as shares of the variance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tensorly import backend_context, decomposition

from tenskern import config_context
from tenskern.algebra import cp, hosvd, tucker
from tests.support.oracles import relative


def rebuilt(core, factors, host=np.asarray):
    terms = "nr,nir,njr,nkr->nijk" if core.ndim == 2 else "nabc,nia,njb,nkc->nijk"
    return np.einsum(terms, host(core), *map(host, factors), optimize=True)


def low_rank(rng, count, rank, shape=(8, 7, 6)):
    factors = [np.linalg.qr(rng.normal(size=(count, side, rank)))[0] for side in shape]
    return rebuilt(rng.uniform(1, 2, (count, rank)), factors)


def errors(x, model):
    return np.linalg.norm((x - model).reshape(len(x), -1), axis=1)


def test_tucker_is_as_close_as_tensorlys_and_in_canonical_form(be, rng):
    x = low_rank(rng, 5, 4) + 0.05 * rng.normal(size=(5, 8, 7, 6))
    core, factors = tucker(be.array(x), (3, 2, 3), order=3)
    found = errors(x, rebuilt(core, factors, be.numpy))
    with backend_context("numpy"):
        theirs = [decomposition.tucker(item, (3, 2, 3)).to_tensor() for item in x]
    assert (found < 1.002 * errors(x, np.stack(theirs))).all()
    for mode, factor in enumerate(map(be.numpy, factors)):
        rank = factor.shape[2]
        assert_allclose(factor.swapaxes(1, 2) @ factor - np.eye(rank), 0, atol=1e-12)
        assert (factor.max(1) > -factor.min(1)).all()
        slices = np.moveaxis(be.numpy(core), mode + 1, 1).reshape(5, rank, -1)
        products = slices @ slices.swapaxes(1, 2)
        assert_allclose(products * (1 - np.eye(rank)), 0, atol=1e-12)
        assert (np.diff(products.diagonal(0, 1, 2)) < 0).all()


def test_cp_finds_the_terms_in_canonical_form(be, rng):
    x = low_rank(rng, 4, 3)
    weights, factors = cp(be.array(x), 3, order=3)
    assert relative(rebuilt(weights, factors, be.numpy), x) < 1e-6
    assert_allclose(be.numpy(weights), np.linalg.svd(x.reshape(4, 8, -1))[1][:, :3], rtol=1e-5)
    for factor in map(be.numpy, factors[:-1]):
        assert_allclose(np.linalg.norm(factor, axis=1), 1)
        assert (factor.max(1) > -factor.min(1)).all()


@pytest.mark.parametrize("decompose", [tucker, cp])
@pytest.mark.parametrize("rank", [2, 0.999])
def test_missing_entries_are_recovered_whatever_stands_in_them(be, rng, decompose, rank):
    x, mask = low_rank(rng, 3, 2), rng.random((3, 8, 7, 6)) > 0.25
    found = [
        decompose(be.array(np.where(mask, x, gap)), rank, order=3, mask=mask)
        for gap in (np.nan, 1e300)
    ]
    assert found[0][0].shape[-1] == 2
    assert relative(rebuilt(*found[0], be.numpy), x) < 1e-4
    assert_array_equal(be.numpy(found[0][0]), be.numpy(found[1][0]))


@pytest.mark.parametrize("decompose", [tucker, cp])
def test_missing_entries_get_no_gradient_and_spoil_none(pt, rng, decompose):
    mask = rng.random((2, 8, 7, 6)) > 0.25
    mask[1] = False
    x = pt.leaf(np.where(mask, low_rank(rng, 2, 2), np.nan))
    core = decompose(x, 2, order=3, mask=pt.array(mask) > 0, max_iter=3)[0]
    core.square().sum().backward()
    assert not core[1].any()
    assert_array_equal(pt.numpy(x.grad) != 0, mask)


@pytest.mark.parametrize("decompose", [hosvd, tucker, cp])
def test_a_share_gives_each_tensor_its_own_rank_and_pads_with_zeros(be, rng, decompose):
    x = np.concatenate([low_rank(rng, 1, rank) for rank in (1, 3, 2)])
    x += 1e-3 * rng.normal(size=x.shape)
    core, factors = decompose(be.array(x), 0.99, order=3)
    for factor in map(be.numpy, factors):
        assert_array_equal(factor.any(1), [[1, 0, 0], [1, 1, 1], [1, 1, 0]])
    alone = decompose(be.array(x[2:]), 0.99, order=3)
    assert alone[0].shape[-1] == 2
    assert relative(rebuilt(*alone, be.numpy), rebuilt(core, factors, be.numpy)[2:]) < 1e-9


def test_a_share_takes_the_fewest_vectors_and_mixes_with_whole_ranks():
    x = 1e200 * np.diag(np.sqrt([5.0, 3, 1.5, 0.5]))
    shapes = [hosvd(x, (share, 4))[0].shape for share in (0.1, 0.5, 0.51, 0.8, 0.96)]
    assert shapes == [(1, 4), (1, 4), (2, 4), (2, 4), (4, 4)]


@pytest.mark.parametrize(
    ("shape", "rank"), [((9,), 1), ((9, 2), (4, 2)), ((6, 1, 5), (3, 1, 2)), ((3, 2, 4, 3), 2)]
)
def test_tucker_keeps_orthonormal_factors_beyond_the_rank_of_the_data(rng, shape, rank):
    x = np.ones((300, *shape)) * np.arange(300).reshape(-1, *[1] * len(shape))
    core, factors = tucker(x, rank, order=len(shape))
    assert_allclose(core.reshape(300, -1)[:, 0], np.linalg.norm(x.reshape(300, -1), axis=1))
    for factor in factors:
        assert_allclose(factor.swapaxes(1, 2) @ factor - np.eye(factor.shape[2]), 0, atol=1e-9)


@pytest.mark.parametrize("decompose", [tucker, cp])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 1.5}, "share of the variance"),
        ({"mask": np.ones((3, 3), bool)}, "does not fit"),
        ({"mask": np.full(4, 0.5)}, "True .* where x is observed"),
        ({"mask": np.ones(4, bool)}, r"x\[1, 2, 3\] is nan"),
    ],
)
def test_bad_arguments_name_their_cause(decompose, options, message):
    x = np.ones((2, 3, 4))
    x[1, 2, 3] = np.nan
    with pytest.raises(ValueError, match=message):
        decompose(x, **{"rank": 1} | options)


def test_transformers_fix_the_ranks_of_a_share_as_they_fit(rng):
    from tenskern.learn import MultilinearPCA, TensorSubspaces

    x = np.concatenate([low_rank(rng, 1, rank) for rank in (1, 3, 2)])
    model = TensorSubspaces((0.99, 0.99, 1)).fit(x)
    assert model.ranks_ == (3, 3, 1)
    assert_allclose(model.transform(x[2:]).bases[0], model.transform(x).bases[0][2:], atol=1e-12)
    factors = [np.linalg.qr(rng.normal(size=(side, r)))[0] for side, r in ((8, 4), (3, 2))]
    x = factors[0] @ rng.normal(size=(50, 4, 2)) @ factors[1].T + 1e-3 * rng.normal(size=(50, 8, 3))
    model = MultilinearPCA(0.99, flatten=False).fit(x + 7)
    assert model.transform(x).shape == (50, 4, 2)
    assert model.explained_variance_ratio_ > 0.99


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("decompose", "shape", "rank"),
    [
        (tucker, (9, 4), (4, 3)),
        (tucker, (5, 7, 3), 0.7),
        (tucker, (3, 5, 2, 4), (2, 4, 1, 2)),
        (cp, (9, 4), 2),
        (cp, (3, 5, 2, 4), 4),
    ],
)
def test_compiled_sweeps_follow_the_formula(rng, decompose, shape, rank, masked):
    pytest.importorskip("numba")
    x = rng.normal(size=(31, *shape))
    options = {"order": len(shape), "max_iter": 6, "tol": 1e-2}
    options["mask"] = rng.random(x.shape) > 0.2 if masked else None
    core, factors = decompose(x, rank, **options)
    with config_context(compiled=False):
        expected = decompose(x, rank, **options)
    assert relative(core, expected[0]) < 1e-8
    assert relative(factors[-1], expected[1][-1]) < 1e-6


def test_weak_terms_are_not_spent_on_the_pattern_of_the_gaps(rng):
    factors = [np.linalg.qr(rng.normal(size=(20, side, 3)))[0] for side in (12, 10, 8)]
    x, mask = rebuilt(np.tile([1, 0.2, 0.04], (20, 1)), factors), rng.random((20, 12, 10, 8)) > 0.3
    assert np.median(errors(x, rebuilt(*tucker(x, 3, order=3, mask=mask)))) < 1e-3
