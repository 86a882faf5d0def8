"""scikit-learn's own checks, which feed two-dimensional arrays.

Kernel machines meet them with a kernel on vectors and with a precomputed one. The estimators
that take only bases or sets meet them in subclasses that turn each validated row into one.
"""

import numpy as np
import pytest
from sklearn.base import is_clusterer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import (
    check_clustering,
    check_estimator,
    check_estimators_dtypes,
)

from tenskern import learn
from tenskern.learn._items import ItemsEstimator


class OnRows:
    def _takes_rows(self):
        return True

    def _validate(self, X, *, reset):
        return self.lift(super()._validate(X, reset=reset))

    @staticmethod
    def lift(rows):
        """The lines through (5, row)."""
        points = np.hstack([np.full_like(rows[:, :1], 5), rows])
        return (points / np.linalg.norm(points, axis=1, keepdims=True))[:, :, None]


class TangentsOfRows(OnRows, learn.TangentSpace):
    pass


class MeansOfRows(OnRows, learn.NearestMean):
    pass


class NeighborsOfRows(OnRows, learn.NeighborsClassifier):
    pass


class ClustersOfRows(OnRows, learn.IntrinsicKMeans):
    pass


class SetsOfRows(OnRows, learn.ImageSetSubspaces):
    def lift(self, rows):
        return super().lift(rows).swapaxes(1, 2)

    def transform(self, X):
        return super().transform(X)[:, :, 0]


class TensorsOfRows(OnRows, learn.TensorSubspaces):
    def transform(self, X):
        return super().transform(X).bases[0][:, :, 0]


def gaussian(X, Y):
    return rbf_kernel(X, Y, gamma=0.5)


MACHINES = [
    (learn.Nystroem, {"n_components": 5, "centre": True}),
    (learn.KernelPCA, {"n_components": 2}),
    (learn.KernelSVC, {"C": 1, "tol": 1e-12}),
    (learn.KernelRidge, {}),
    (learn.GGDA, {}),
    (learn.KernelKMeans, {"n_clusters": 2, "n_init": 2}),
    (learn.KernelLSH, {}),
    (learn.KernelSparseCoder, {}),
    (learn.SparseCodingClassifier, {}),
    (learn.NearestMean, {}),
    (learn.NeighborsClassifier, {}),
]
CHECKED = [
    *(cls(kernel=k, **options) for cls, options in MACHINES for k in (gaussian, "precomputed")),
    learn.Nystroem(gaussian, 5, pivots="soft-kmeans"),
    learn.MultilinearPCA(1),
    learn.OutOfCoreRidgeClassifier(),
    learn.OutOfCoreRidgeClassifier(kernel="precomputed"),
    TangentsOfRows(),
    MeansOfRows(),
    NeighborsOfRows(),
    ClustersOfRows(2, n_init=1),
    SetsOfRows(1),
    TensorsOfRows(1),
]


def label(estimator):
    kernel = getattr(estimator, "kernel", None)
    return "-".join(filter(None, [type(estimator).__name__, getattr(kernel, "__name__", kernel)]))


# The checks ask for more pivots than items.
@pytest.mark.filterwarnings("ignore:n_components is")
@pytest.mark.parametrize("estimator", CHECKED, ids=label)
def test_passes_the_checks(estimator):
    excused = {}
    if is_clusterer(estimator):  # as for scikit-learn's KMeans; test_weights.py compares centres
        excused["check_sample_weight_equivalence_on_dense_data"] = "the starts are random"
    if label(estimator) == "KernelKMeans-precomputed":  # run below, on a Gram matrix
        excused["check_clustering"] = "it ignores the pairwise tag, and passes plain rows"
    if label(estimator) == "OutOfCoreRidgeClassifier-precomputed":  # run below, with more ridge
        excused["check_estimators_dtypes"] = "its rounded Gram matrix is rightly refused"
    results = check_estimator(estimator, expected_failed_checks=excused, on_skip=None, on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert sum(r["status"] == "passed" for r in results) >= 40


def test_precomputed_clusters_pass_the_clustering_check():
    class OnTheirGram(learn.KernelKMeans):
        def fit(self, X, y=None):
            return super().fit(gaussian(X, X))

    check_clustering("KernelKMeans", OnTheirGram(kernel="precomputed"))


def test_precomputed_ridge_passes_the_dtype_check_once_its_matrix_is_definite():
    model = learn.OutOfCoreRidgeClassifier(kernel="precomputed")
    with pytest.raises(ValueError, match="indefinite"):
        check_estimators_dtypes("ridge", model)
    check_estimators_dtypes("ridge", model.set_params(ridge=10))


def test_every_estimator_is_checked():
    public = [getattr(learn, name) for name in learn.__all__ if name[0].isupper()]
    for cls in (cls for cls in public if issubclass(cls, ItemsEstimator)):
        assert any(isinstance(estimator, cls) for estimator in CHECKED), cls
