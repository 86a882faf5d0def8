"""`fit_stored`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern.distributed import fit_stored
from tenskern.learn import KernelSVC, TensorRegressor

X = np.random.default_rng(0).normal(size=(150, 1, 3))
Y, GROUPS = X[:, 0].sum(1) + np.cos(np.arange(150)), np.arange(150) % 7


def test_a_file_gives_the_model_of_its_array(tmp_path):
    np.save(tmp_path / "X.npy", X)
    expected = TensorRegressor(max_pivots=30).fit(X, Y, GROUPS)
    model = fit_stored(TensorRegressor(max_pivots=30), tmp_path / "X.npy", Y, GROUPS)
    assert_allclose(model.predict(X, True), expected.predict(X, True), atol=1e-6)
    with pytest.raises(TypeError, match="TensorClassifier"):
        fit_stored(KernelSVC(), X, Y)
