"""`plot.importance`."""

import numpy as np
import pytest

from tenskern import plot
from tenskern.learn import TensorRegressor


def test_it_draws_the_models_shares_and_weights_under_the_users_names():
    X = np.random.default_rng(0).normal(size=(20, 1, 3))
    model = TensorRegressor(mode_names=["one", "$dose$"]).fit(X, X[:, 0, 2])
    views, doses = plot.importance(model, X, index_names={"$dose$": "abc"}).child_axes
    shares = [x for x in model.view_shares_.values() if x]
    assert [bar.get_width() for bar in views.patches] == pytest.approx(shares)
    assert [bar.get_height() for bar in doses.patches] == pytest.approx(model.index_weights(X)[1])
    assert [x.get_text() for x in doses.get_xticklabels()] == list("abc")
    assert not doses.title.get_parse_math()
    with pytest.raises(ValueError, match="each index"):
        plot.importance(model, X, index_names={1: ["a"]})


def test_long_names_stay_within_the_figure():
    X = np.random.default_rng(0).normal(size=(20, 2, 3))
    names = ["wavelength of the light that the sample emits", "dose"]
    ax = plot.importance(TensorRegressor(mode_names=names).fit(X, X.var((1, 2))), X)
    ax.figure.draw_without_rendering()
    labels = ax.child_axes[0].get_yticklabels()
    assert any("wavelength" in x.get_text() for x in labels)
    assert min(x.get_window_extent().x0 for x in labels) >= 0
