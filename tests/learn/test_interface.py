"""What every estimator promises: backends, forms of input, pipelines, pickles and refusals."""

import pickle
import pickletools
from functools import partial

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

from tenskern import config_context, learn
from tenskern.datasets._image_sets import ImageSets
from tenskern.grassmann import mode_subspaces
from tenskern.kernels import (
    dusk_kernel,
    grassmann_kernel,
    median_bandwidth,
    sum_kernel,
    sum_product_kernel,
)
from tests.support.clusters import LINES, clustered_bases, clustered_tensors

MACHINES = [
    learn.Nystroem(n_components=4, centre=True, random_state=0),
    learn.KernelPCA(n_components=2),
    learn.KernelSVC(tol=1e-9),
    learn.KernelRidge(),
    learn.GGDA(),
    learn.KernelKMeans(2, random_state=0),
    learn.KernelLSH(n_bits=16, random_state=0),
    learn.KernelSparseCoder(alpha=0.1),
    learn.SparseCodingClassifier(alpha=0.1),
    learn.NearestMean(kernel="projection"),
    learn.NeighborsClassifier(kernel="projection"),
]
ON_BASES = [
    *MACHINES,
    learn.Nystroem(n_components=3, pivots="soft-kmeans", random_state=0),
    learn.TangentSpace(),
    learn.NearestMean(),
    learn.NeighborsClassifier(3),
    learn.IntrinsicKMeans(3, n_init=1, random_state=0),
]
ALL = [*ON_BASES, learn.MultilinearPCA(2), learn.ImageSetSubspaces(1), learn.TensorSubspaces(1)]
X, Y = clustered_bases(15)


def each(estimators):
    return pytest.mark.parametrize("estimator", estimators, ids=lambda e: type(e).__name__)


def data_for(estimator):
    return X if estimator in ON_BASES else X * [2, 1]  # a basis's singular values all tie


def changed(estimator, **parameters):
    return clone(estimator).set_params(**parameters)


def apply(estimator, items):
    result = getattr(estimator, "transform", None) or estimator.predict
    result = result(items)
    return result.bases[0] if hasattr(result, "bases") else result


@each(ALL)
def test_every_backend_gives_numpy_results_and_a_portable_pickle(be, estimator):
    items = data_for(estimator)
    expected = apply(changed(estimator, backend="numpy").fit(items[:9], Y[:9]), items[9:])
    fitted = clone(estimator).fit(be.array(items[:9]), Y[:9])
    stored = pickle.dumps(fitted)
    words = [word for _, word, _ in pickletools.genops(stored) if isinstance(word, str)]
    assert not [word for word in words if word.startswith(("torch", "cupy", "tests"))]
    actual = apply(pickle.loads(stored), be.array(items[9:]))
    assert type(actual) is np.ndarray
    assert_allclose(actual, expected, atol=1e-7)


def test_backend_and_device_are_the_estimators_own(be):
    import tensorly as tl

    seen = []

    def kernel(A, B):
        seen.append((type(A), A.device, type(B), B.device))
        return grassmann_kernel(A, B)

    like = be.array([0])
    tl.set_backend("numpy")
    learn.KernelSVC(kernel, backend=be.name, device=be.device).fit(X, Y).predict(list(X))
    assert tl.get_backend() == "numpy"
    tl.set_backend(be.name)
    assert seen == [(type(like), like.device) * 2] * 2


def test_a_foreign_array_names_the_cure(pt):
    with pytest.raises(TypeError, match=r'backend="pytorch".*tl.set_backend\("pytorch"\)'):
        learn.KernelSVC(backend="numpy").fit(pt.array(X), Y)


@each(ALL)
def test_batches_float32_and_later_changes_to_the_input(estimator):
    items = data_for(estimator)
    train = items[:9].copy()
    fitted = clone(estimator).fit(train, Y[:9])
    assert_array_equal(train, items[:9])
    expected = apply(fitted, items[9:])
    train[:] = 0
    with config_context(working_memory=600):
        assert_allclose(apply(fitted, list(items[9:])), expected, atol=1e-9)
    single = apply(clone(estimator).fit(items[:9].astype("f4"), Y[:9]), items[9:].astype("f4"))
    features = expected.dtype == float and not is_regressor(estimator)
    assert single.dtype == ("f4" if features else expected.dtype)
    assert_allclose(single, expected, atol=1e-3)


@each(MACHINES)
@pytest.mark.parametrize("name", ["projection", "sum-product", "dusk"])
def test_named_callable_and_precomputed_kernels_agree(estimator, name):
    function, options, items = {
        "projection": (grassmann_kernel, {"kind": "laplace"}, X),
        "sum-product": (sum_product_kernel, {"rank": 2}, clustered_tensors(15)[0]),
        "dusk": (dusk_kernel, {"rank": 1, "bandwidth": 3, "max_iter": 2}, clustered_tensors(15)[0]),
    }[name]
    width = {"bandwidth": median_bandwidth(items[:9], function, **options)}
    gram = function(items, **width | options)
    expected = apply(
        changed(estimator, kernel="precomputed").fit(gram[:9, :9], Y[:9]), gram[9:, :9]
    )
    for way in (
        {"kernel": name, "kernel_params": options},
        {"kernel": lambda A, B: function(A, B, **width | options)},
    ):
        fitted = changed(estimator, **way).fit(items[:9], Y[:9])
        assert_allclose(apply(fitted, items[9:]), expected, atol=1e-7)


def test_a_median_bandwidth_is_that_of_the_whole_training_set():
    options = {"kind": "rbf", "bandwidth": "median"}
    fitted = learn.Nystroem(n_components=3, kernel_params=options).fit(X)
    assert fitted.kernel_.keywords["bandwidth"] == median_bandwidth(X)
    assert options["bandwidth"] == "median"


@pytest.mark.parametrize("kernel", ["dusk", "sum", "wrapped"])
def test_a_median_bandwidth_does_not_shift_to_the_support_vectors(kernel):
    tensors, options = clustered_tensors(15, noise=0.3)[0], {"rank": 1, "bandwidth": "median"}
    function = partial(dusk_kernel if kernel == "dusk" else sum_kernel, **options)
    svm = learn.KernelSVC((lambda A, B: function(A, B)) if kernel == "wrapped" else function, C=99)
    gram = function(tensors)
    expected = changed(svm, kernel="precomputed").fit(gram, Y).decision_function(gram)
    assert_allclose(svm.fit(tensors, Y).decision_function(tensors), expected, atol=1e-6)
    assert len(svm.support_) < 15


@pytest.mark.thorough
def test_bases_pass_through_nystroem_in_a_parallel_grid_search():
    bases, labels = clustered_bases(6, side=5, classes=2)
    features = learn.Nystroem(grassmann_kernel, 6).fit_transform(bases)
    assert_allclose(features @ features.T, grassmann_kernel(bases), atol=1e-12)
    pipeline = make_pipeline(learn.Nystroem(grassmann_kernel, 2, random_state=0), RidgeClassifier())
    grid = [{"nystroem__n_components": [3, 4]}]
    grid += [{"nystroem": ["passthrough"], "ridgeclassifier": [learn.KernelSVC(), learn.GGDA()]}]
    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2, error_score="raise").fit(bases, labels)
    assert search.cv_results_["mean_test_score"].tolist() == [1] * 4


def test_splitters_handle_ragged_sets_mode_subspaces_and_gram_matrices(rng):
    sets = [(x @ rng.normal(size=(2, 4 + i))).T.reshape(-1, 2, 4) for i, x in enumerate(X)]
    tensors, labels = clustered_tensors(15)
    assert_array_equal(labels, Y)
    for estimator, items in [
        (make_pipeline(learn.ImageSetSubspaces(2), learn.TangentSpace(), RidgeClassifier()), sets),
        (make_pipeline(learn.TensorSubspaces(2), learn.KernelSVC("product")), tensors),
        (learn.NearestMean(), mode_subspaces(tensors, 2, order=3)),
        (learn.NeighborsClassifier(), mode_subspaces(tensors, 2, order=3)),
        (learn.KernelSVC("precomputed"), grassmann_kernel(X)),
    ]:
        assert cross_val_score(estimator, items, Y, cv=2, error_score="raise").mean() == 1


NEED_DEFINITE = [estimator for estimator in MACHINES if "repair" in estimator.get_params()]
PLUCKER = partial(grassmann_kernel, embedding="plucker")


@each(NEED_DEFINITE)
@pytest.mark.parametrize(
    ("kernel", "named"),
    [
        ("plucker", r"kernel grassmann_kernel\(embedding='plucker'\) is indefinite"),
        (lambda A, B: PLUCKER(A, B), "kernel <lambda> is indefinite on this data.* -0.4142"),
        ("precomputed", "precomputed kernel is indefinite on this data.* -0.4142"),
    ],
)
def test_an_indefinite_kernel_is_named_with_its_cure(estimator, kernel, named):
    items, labels = PLUCKER(LINES) if kernel == "precomputed" else LINES, [0, 0, 1, 1]
    with pytest.warns(UserWarning, match=f'{named}.*"binet-cauchy".*repair="clip"'):
        fitted = changed(estimator, kernel=kernel, repair=None).fit(items, labels)
    assert np.isfinite(apply(fitted, items)).all()
    changed(estimator, kernel=kernel).fit(items, labels)  # warnings are errors


@each(NEED_DEFINITE)
def test_the_warning_points_at_the_callers_line(estimator):
    with pytest.warns(UserWarning, match="is indefinite") as caught:
        make_pipeline(changed(estimator, kernel="plucker", repair=None)).fit(X, Y)
    assert [warning.filename for warning in caught] == [__file__]


@each([estimator for estimator in MACHINES if is_classifier(estimator)])
def test_a_gallery_of_one_item_for_each_class_draws_no_warning(estimator):
    gallery, names = clustered_bases(24, classes=24)[0], [f"s{i}" for i in range(24)]
    assert clone(estimator).fit(gallery, names).predict(gallery).tolist() == names


def test_a_range_indexes_pivots():
    assert_array_equal(learn.Nystroem(pivots=range(1, 4)).fit(X).components_, X[1:4])


@pytest.mark.parametrize(("repair", "last"), [("clip", 0), ("flip", 2**0.5 - 1)])
def test_new_rows_are_repaired_like_the_gram_matrix(repair, last):
    features = learn.Nystroem("plucker", 4, repair=repair).fit(LINES).transform(LINES)
    assert_allclose(np.linalg.eigvalsh(features @ features.T), [last, 1, 1, 1 + 2**0.5], atol=1e-12)


@pytest.mark.parametrize("kernel", ["projection", "precomputed"])
def test_a_conditionally_definite_kernel_warns_only_where_that_is_too_little(kernel):
    options = {"kernel": kernel, "kernel_params": {"kind": "log"}, "repair": None}
    items = grassmann_kernel(X, kind="log") if kernel == "precomputed" else X
    assert learn.KernelSVC(**options).fit(items, Y).score(items, Y) == 1
    with pytest.warns(UserWarning, match="only conditionally definite"):
        learn.KernelSparseCoder(**options).fit(items)


@each(ON_BASES)
@pytest.mark.parametrize("wrong", [2 * X, X.swapaxes(1, 2)], ids=["scaled", "transposed"])
def test_matrices_that_are_not_bases_are_pointed_to_subspace(estimator, wrong):
    with pytest.raises(ValueError, match=r"subspace\("):
        clone(estimator).fit(wrong, Y)
    with pytest.raises(ValueError, match=r"subspace\("):
        apply(clone(estimator).fit(X, Y), wrong)


@each(ALL)
def test_one_item_no_item_and_nan(estimator):
    fitted, broken = clone(estimator).fit(X, Y), X.copy()
    broken[4, 0, 1] = np.nan
    for items, message in [(X[0], r"X\[None\]"), ([], "empty"), (broken, r"X\[4, 0, 1\] is nan")]:
        with pytest.raises(ValueError, match=message):
            apply(fitted, items)


def test_items_of_the_wrong_kind():
    with pytest.raises(ValueError, match='X holds tensors.*kernel="sum-product"'):
        learn.KernelSVC().fit(*clustered_tensors(6))
    with pytest.raises(ValueError, match=r"dimension \[5\], but .* fitted on \[8\]"):
        learn.KernelSVC().fit(X, Y).predict(clustered_bases(2, side=5)[0])
    with pytest.raises(ValueError, match=r"must be the matrix k\(X, X_train\)"):
        learn.GGDA("precomputed").fit(grassmann_kernel(X), Y).predict(X)
    subspaces = mode_subspaces(clustered_tensors(15)[0], 2, order=3)
    with pytest.raises(ValueError, match=r"single tensor; pass it as \[X\]"):
        learn.KernelSVC("sum").fit(subspaces, Y).predict(subspaces[0])
    with pytest.raises(ValueError, match='"dusk" takes the tensors themselves'):
        learn.KernelSVC("dusk", kernel_params={"rank": 2}).fit(subspaces, Y)
    with pytest.raises(TypeError, match=r"pass its \.sets"):
        learn.ImageSetSubspaces().fit(ImageSets(list(X), Y, []))
    with pytest.raises(TypeError, match="masked array"):
        learn.KernelSVC().fit(np.ma.masked_less(X, 0), Y)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (learn.KernelSVC("rbf"), "must be one of 'projection'"),
        (learn.KernelSVC("precomputed"), "square Gram matrix"),
        (learn.KernelSVC("dusk"), "rank is needed"),
        (learn.KernelSVC(lambda A, B: 1.0), "return their Gram matrix"),
        (learn.KernelSVC(lambda A, B: np.tri(len(A))), "not symmetric"),
        (learn.KernelSVC(kernel_params="rbf"), "must be a dict"),
        (learn.KernelSVC(repair="shift"), "repair must be one of"),
        (learn.KernelSVC(backend="torch"), "backend must be one of"),
        (learn.KernelSVC(device="cuda"), "no device 'cuda'"),
        (learn.NearestMean(kernel_params={"kind": "rbf"}), "without a kernel"),
        (learn.NeighborsClassifier(metric="cosine"), "metric must be one of"),
        (learn.NeighborsClassifier(16), "n_neighbors is 16"),
        (learn.KernelKMeans(16), "n_clusters is 16"),
        (learn.KernelLSH(subset_size=15), "below 15 pivots"),
        (learn.Nystroem(pivots=[0, 15]), "from 0 to 14"),
        (learn.Nystroem(pivots=3), "a count is n_components"),
        (learn.Nystroem(pivots=Y == 0), "pivots must be whole-number indices, or items"),
        (learn.Nystroem(pivots=2 * X[:3]), r"Y=pivots, says: Y\[0\] .* orthonormal"),
        (learn.Nystroem(pivots=LINES), "or items like those of X"),
        (learn.MultilinearPCA(3), "too large for mode 1"),
    ],
)
def test_bad_parameters(estimator, message):
    with pytest.raises((TypeError, ValueError), match=message):
        estimator.fit(X, Y)


@each([learn.ImageSetSubspaces(1), learn.TensorSubspaces(1), learn.MultilinearPCA(flatten=False)])
def test_steps_that_give_no_table_pass_through_a_pipeline_of_tables(estimator):
    pytest.importorskip("pandas")
    last = learn.MultilinearPCA() if hasattr(estimator, "flatten") else learn.TangentSpace()
    pipeline, items = make_pipeline(estimator, last), data_for(estimator)
    expected = clone(pipeline).fit_transform(items)
    table = clone(clone(pipeline).set_output(transform="pandas")).fit(items).transform(items)
    assert table.columns[0] == f"{type(last).__name__.lower()}0"
    assert_allclose(table, expected)
    with sklearn.config_context(transform_output="pandas"):
        assert clone(pipeline).fit_transform(items).equals(table)
