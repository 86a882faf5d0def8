"""Every kind of kernel and item, in the estimators and in lazy matrices."""

import pickle
from functools import partial

import numpy as np
import pytest
import tensorly as tl
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from tensorly.cp_tensor import CPTensor
from tensorly.tucker_tensor import TuckerTensor

from tenskern import config_context, extend, kernels, learn
from tenskern._store import fingerprint
from tenskern.cli import main
from tenskern.distributed import StoredMatrix, lazy_gram, lazy_nystroem_features
from tests.support.kernels import brownian, gaussian

pytestmark = pytest.mark.usefixtures("portable")

MACHINES = [
    learn.Nystroem(n_components=4, random_state=0),
    learn.KernelPCA(n_components=2),
    learn.KernelSVC(tol=1e-9),
    learn.KernelRidge(),
    learn.GGDA(),
    learn.KernelKMeans(2, n_init=1, random_state=0),
    learn.KernelLSH(n_bits=16, random_state=0),
    learn.KernelSparseCoder(),
    learn.SparseCodingClassifier(),
    learn.NearestMean(),
    learn.NeighborsClassifier(),
]
RNG, Y = np.random.default_rng(0), np.arange(11) % 2
TENSORS = RNG.normal(size=(11, 4, 3, 3))
CASES = {
    "matrices": (partial(gaussian, width=4.0), TENSORS[:, 0]),
    "numbers": (brownian, RNG.random(11)),
    "sets": (partial(kernels.pooling_kernel, order=2), TENSORS[:, :, 0]),
    "ragged sets": (kernels.pooling_kernel, [RNG.normal(size=(3 + i % 4, 3)) for i in range(11)]),
    "modes": (
        partial(kernels.sum_product_kernel, rank=1, modes=[2, 0], bandwidth=["median", 2.0]),
        TENSORS,
    ),
}


@pytest.fixture
def portable():
    with config_context(compiled=False):
        yield


def results(estimator, train, test):
    fitted = pickle.loads(pickle.dumps(estimator.fit(train, Y[:8])))
    methods = ("transform", "decision_function", "predict")
    return next(getattr(fitted, name) for name in methods if hasattr(fitted, name))(test)


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_gives_what_its_gram_matrix_gives(name):
    kernel, X = CASES[name]
    gram, rows = kernel(X[:8]), kernel(X[8:], X[:8])
    for estimator in MACHINES:
        expected = results(clone(estimator).set_params(kernel="precomputed"), gram, rows)
        actual = results(clone(estimator).set_params(kernel=kernel), X[:8], X[8:])
        assert_allclose(actual, expected, atol=1e-7, err_msg=repr(estimator))
    assert_allclose(lazy_gram(X[:8], kernel=kernel, chunk_size=3), gram, atol=1e-9)
    assert_allclose(lazy_gram(X[8:], X[:8], kernel=kernel, chunk_size=3), rows, atol=1e-9)
    features = np.asarray(lazy_nystroem_features(X[:8], X[:8], kernel=kernel, chunk_size=3))
    assert_allclose(features @ features.T, gram, atol=1e-7)


def test_ragged_sets_are_split_and_kept_as_copies(be):
    X = [x.astype("f4") for x in CASES["ragged sets"][1]]
    model = learn.NeighborsClassifier(kernel=kernels.pooling_kernel, device=be.device)
    assert len(cross_val_score(model, X, Y, cv=2, error_score="raise")) == 2
    model.fit(given := [x.copy() for x in X], Y)
    given[0][:] = given[1][0]
    assert model.score(be.arrays(X, "float32"), Y) == 1


@pytest.mark.parametrize("kernel", [gaussian, kernels.pooling_kernel])
def test_items_with_other_axes_are_refused(kernel):
    with pytest.raises(ValueError, match=r"shape \(11, 4, 3, 3\), but .* takes 3 axes"):
        learn.KernelSVC(kernel).fit(TENSORS, Y)


def decompositions(kind, put):
    rng, items, full = np.random.default_rng(0), [], []
    for _ in range(8):
        factors = [rng.normal(size=(side, 2)) for side in (4, 3, 3)]
        head = rng.random((2, 2, 2) if kind is TuckerTensor else 2)
        core = "abc" if kind is TuckerTensor else "aaa"
        terms = ",".join(
            ["abc" if kind is TuckerTensor else "a", *map("".join, zip("ijk", core, strict=True))]
        )
        full.append(np.einsum(f"{terms}->ijk", head, *factors))
        items.append(kind((put(head), [put(x) for x in factors])))
    return items, np.array(full)


@pytest.mark.parametrize("kind", [TuckerTensor, CPTensor])
def test_decompositions_stand_for_their_tensors(be, kind):
    (X, full), kernel = decompositions(kind, be.array), partial(kernels.sum_kernel, rank=1)
    for estimator in (learn.KernelPCA(kernel, 2), learn.MultilinearPCA(1)):
        assert_allclose(results(estimator, X, X[:2]), results(estimator, full, full[:2]), atol=1e-8)
    gram = np.asarray(lazy_gram(X, kernel=kernel, chunk_size=5))
    assert_allclose(gram, be.numpy(kernel(be.array(full))), atol=1e-9)


def test_one_decomposition_may_hold_all_the_items():
    X, full = (x[0] for x in decompositions(TuckerTensor, np.asarray))
    expected = learn.KernelPCA(gaussian, 2).fit_transform(full)
    assert_allclose(learn.KernelPCA(gaussian, 2).fit_transform(X), expected, atol=1e-9)
    assert_allclose(lazy_gram(X, kernel=gaussian), gaussian(full))


def test_dusk_takes_cp_terms_as_they_are_and_a_tucker_tensor_in_full():
    terms, (tucker, full) = (
        decompositions(CPTensor, np.asarray)[0],
        decompositions(TuckerTensor, np.asarray),
    )
    dusk = partial(kernels.dusk_kernel, bandwidth="median")
    assert_allclose(lazy_gram(terms, kernel=dusk, chunk_size=5), dusk(terms), atol=1e-9)
    assert isinstance(learn.NearestMean(kernel=dusk).fit(terms, Y[:8]).X_fit_[0], CPTensor)
    dusk = partial(dusk, rank=1, max_iter=2)
    assert_allclose(lazy_gram(tucker, kernel=dusk, chunk_size=5), dusk(full), atol=1e-9)


def test_a_users_kernel_counts_by_its_own_code():
    def made(power, **options):
        return extend.kernel(item_axes=1, **options)(eval(f"lambda x, y: (x @ y.T) ** {power}"))

    assert fingerprint(made(2)) == fingerprint(made(2, cost=4)) != fingerprint(made(3))


def test_a_users_formula_that_depends_on_its_chunk_is_refused():
    scaled = extend.kernel(item_axes=1)(lambda x, y: x @ y.T / abs(y).max())
    with pytest.raises(ValueError, match="tiles would not fit together"):
        lazy_gram(TENSORS[:, 0, 0], kernel=scaled, chunk_size=4)


SCRIPT = """
from tenskern import extend

@extend.kernel(item_axes=1, definiteness="definite")
def intersection(x, y):
    return extend.ops.minimum(x[:, None], y[None]).sum(2)
"""


def test_a_kernel_from_a_script_can_travel_to_worker_processes():
    """joblib and Dask send what a script defines by value, with cloudpickle."""
    cloudpickle = pytest.importorskip("cloudpickle")
    exec(SCRIPT, names := {"__name__": "__main__"})
    kernel = pickle.loads(cloudpickle.dumps(sent := names["intersection"]))
    assert kernel is not sent
    assert fingerprint(kernel) == fingerprint(sent)
    model = learn.KernelSVC(kernel).fit(np.eye(2), [0, 1])
    assert (model._pairwise(), model.score(np.eye(2), [0, 1])) == (True, 1)


@pytest.mark.thorough
def test_jax(tmp_path):
    jax = pytest.importorskip("jax")
    bases = np.linalg.qr(TENSORS[:8, :, 0, :2])[0]
    cases = [
        (learn.KernelPCA(n_components=2), bases),
        (learn.OutOfCoreRidgeClassifier(), bases[:, 0]),
    ]
    with jax.enable_x64(True):
        for estimator, X in cases:
            actual = results(clone(estimator).set_params(backend="jax"), X, jax.numpy.asarray(X))
            assert type(actual) is np.ndarray
            assert_allclose(actual, results(estimator, X, X), atol=1e-9)
        lazy = lazy_gram(jax.numpy.asarray(bases), kernel=gaussian, backend="jax", chunk_size=4)
        gram = lazy.store(tmp_path / "gram.zarr")
    assert (gram.settings["device"], tl.get_backend()) == ("cpu:0", "numpy")
    assert_allclose(gram, gaussian(bases))


@pytest.mark.thorough
def test_the_describe_command_on_jax(tmp_path):
    jax = pytest.importorskip("jax")
    np.save(clip := tmp_path / "clip.npy", 0.3 * TENSORS[:5, 0, :2])
    options = [str(clip), "--set", "n_pivots=2", "--set", "n_time_pivots=2", "--no-progress"]
    with jax.enable_x64(True):
        for name in ("numpy", "jax"):
            assert not main(["describe", *options, "--backend", name, "-o", f"{tmp_path}/{name}"])
    assert_allclose(StoredMatrix(tmp_path / "jax"), StoredMatrix(tmp_path / "numpy"), atol=1e-5)
