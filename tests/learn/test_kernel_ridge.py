"""Kernel ridge regression, against ridge regression on explicit features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge, RidgeCV

from tenskern import learn
from tests.support.clusters import clustered_bases, embedded

BASES = clustered_bases(70, side=5, noise=1.0)[0]
TRAIN, TEST = BASES[:50], BASES[50:]
F, G = embedded(TRAIN), embedded(TEST)
RNG = np.random.default_rng(0)
TARGETS = 7 + F @ RNG.normal(size=(25, 2)) + [0.1, 1.5] * RNG.normal(size=(50, 2))


def test_a_given_ridge_is_relative_to_the_weighted_variance():
    weights = np.arange(50) % 4
    alpha = 0.03 * weights.sum() * np.cov(F.T, fweights=weights, ddof=0).trace()
    fitted = learn.KernelRidge(ridge=0.03).fit(TRAIN, TARGETS, weights)
    assert_allclose(fitted.predict(TEST), Ridge(alpha).fit(F, TARGETS, weights).predict(G))


def test_each_target_gets_the_ridge_that_leaving_one_out_prefers():
    unit = 50 * F.var(axis=0).sum()
    expected = RidgeCV(unit * np.logspace(-8, 2, 41), alpha_per_target=True).fit(F, TARGETS)
    fitted = learn.KernelRidge().fit(TRAIN, TARGETS)
    assert_allclose(unit * fitted.ridge_, expected.alpha_)
    assert fitted.ridge_[0] < fitted.ridge_[1]
    assert_allclose(fitted.predict(TEST), expected.predict(G))
    assert_allclose(
        fitted.fit(TRAIN, 1e-9 * TARGETS[:, 0]).predict(TEST) * 1e9, expected.predict(G)[:, 0]
    )


def test_copies_of_an_item_do_not_vouch_for_each_other():
    model = learn.KernelRidge(kernel_params={"kind": "laplace", "bandwidth": 1})
    expected = model.fit(TRAIN, TARGETS).predict(TEST)
    assert_allclose(model.fit(TRAIN.repeat(2, 0), TARGETS.repeat(2, 0)).predict(TEST), expected)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (TARGETS[1:], "50 items but y 49"),
        (np.nan * TARGETS, "y contains NaN"),
        (None, "requires y"),
    ],
)
def test_bad_targets(targets, message):
    with pytest.raises(ValueError, match=message):
        learn.KernelRidge().fit(TRAIN, targets)


def test_float32_items_do_not_round_the_targets():
    train, test = TRAIN.astype("float32"), TEST.astype("float32")
    expected = learn.KernelRidge().fit(train, TARGETS).predict(test)
    shifted = learn.KernelRidge().fit(train, TARGETS + 1e9).predict(test)
    assert_allclose(shifted - 1e9, expected, atol=1e-4)
