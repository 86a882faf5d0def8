"""The kernel machines at the limits of memory and of float32."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from tenskern import config_context, learn
from tenskern.backend import TooLargeError
from tenskern.kernels import check_gram, grassmann_kernel
from tenskern.learn._action import _classifier, _room
from tenskern.learn._action._camera import Camera
from tenskern.learn._gram import flaw
from tenskern.skeleton import Layout
from tests.support.clusters import LINES, clustered_bases, embedded, lines
from tests.support.memory import traced

SIDE = 400
MACHINES = [
    learn.KernelSVC(),
    learn.KernelKMeans(3, n_init=1, random_state=0),
    learn.NearestMean(),
    learn.KernelPCA(),
    learn.KernelSparseCoder(),
    learn.Nystroem(n_components=SIDE),
    learn.KernelLSH(n_bits=8, n_pivots=SIDE),
    learn.GGDA(),
    learn.KernelRidge(),
]
KERNELS = {
    "named": {"kernel": "projection", "kernel_params": {"kind": "laplace", "bandwidth": 1}},
    "precomputed": {"kernel": "precomputed"},
    "repaired": {"kernel": "plucker", "repair": "flip"},
}


def each(estimators):
    return pytest.mark.parametrize("estimator", estimators, ids=lambda e: type(e).__name__)


def configured(estimator, options):
    known = estimator.get_params()
    return clone(estimator).set_params(**{k: x for k, x in options.items() if k in known})


@pytest.mark.parametrize(
    ("estimator", "way"),
    [
        pytest.param(x, way, id=f"{way}-{type(x).__name__}", marks=marks)
        for way in KERNELS
        for x in MACHINES
        for marks in [() if (way, type(x)) == ("named", learn.GGDA) else pytest.mark.thorough]
    ],
)
def test_a_fit_holds_at_most_three_gram_matrices_and_says_so(estimator, way):
    X, y = clustered_bases(SIDE, side=3, rank=1, noise=1.0)
    X = grassmann_kernel(X, kind="laplace") if way == "precomputed" else X
    model, before = configured(estimator, KERNELS[way]), X.copy()
    with config_context(working_memory=2**18, compiled=False):
        peak = traced(partial(model.fit, X, y))[1] / (8 * SIDE**2)
    assert_array_equal(X, before)
    with pytest.raises(TooLargeError, match=r"holds [1-4] x 10,000,000 x .*Nystroem") as refusal:
        model._ensure_room(10**7)
    counted = int(str(refusal.value).split()[2])
    # At this size, strips and LAPACK's workspace come to half a matrix.
    assert peak < min(3.25, counted + 0.6 + (way == "precomputed"))


@each([x for x in MACHINES if type(x) not in (learn.Nystroem, learn.KernelLSH)])
def test_a_fit_that_cannot_be_held_is_refused_before_the_kernel_runs(estimator):
    X, y = np.ones((400_000, 1), "f4"), np.arange(400_000, dtype="u1") % 2
    with pytest.raises(TooLargeError, match=f"{type(estimator).__name__} holds"):
        configured(estimator, {"kernel": lambda A, B: 1 / 0}).fit(X, y)


def star(joints):
    return Layout([str(i) for i in range(joints)], [(0, i) for i in range(1, joints)], 0)


@pytest.mark.parametrize(
    ("count", "bodies", "joints"),
    [(2_000, 1, 2), (2, 1, 200), (2, 1_000, 6)],
    ids=["pivots", "joints", "bodies"],
)
def test_an_action_classifier_that_cannot_be_held_is_refused(monkeypatch, count, bodies, joints):
    monkeypatch.setattr(_room, "host_memory", lambda: 1e7)
    monkeypatch.setattr(_classifier, "KeptSequences", None)
    X, y = np.ones((count, bodies, 2, joints, 3), "f4"), np.arange(count) % 2
    message = rf"GB to fit {count:,} pivots of {joints:,} joints, .* may use 0\.01 GB; .*max_pivots"
    with pytest.raises(TooLargeError, match=message):
        learn.ActionClassifier(star(joints), max_pivots=10**6).fit(X, y)


def test_fewer_pivots_cure_that_refusal(monkeypatch, rng):
    monkeypatch.setattr(_room, "host_memory", lambda: 7.5e5)  # between the two fits' counts
    X, y = rng.normal(size=(60, 5, 2, 2)), np.arange(60) % 2
    with pytest.raises(TooLargeError):
        learn.ActionClassifier(star(2)).fit(X, y)
    assert learn.ActionClassifier(star(2), max_pivots=8).fit(X, y).classes_.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("count", "pivots", "bodies", "joints"),
    [
        (2, 2, 30, 6),
        (4, 4, 1, 60),
        pytest.param(130, 2, 1, 30, marks=pytest.mark.thorough),
        pytest.param(1200, 1200, 1, 2, marks=pytest.mark.thorough),
    ],
)
def test_an_action_classifier_counts_what_it_holds(monkeypatch, rng, count, pivots, bodies, joints):
    monkeypatch.setattr(_classifier, "_MOST_TUNED", 100)
    X, layout = rng.normal(size=(count, bodies, 5, joints, 3)), star(joints)
    model = learn.ActionClassifier(layout, max_pivots=pivots)
    with config_context(threads=1):  # each further thread holds a batch of its own
        peak = traced(partial(model.fit, X, np.arange(count) % 2))[1]
    counted = _room.peak_bytes(list(X[:pivots]), Camera.of(layout, 1), count - pivots)
    assert 0.3 * peak < counted <= peak


@pytest.mark.parametrize(
    "options", [{}, {"kind": "log"}, {"embedding": "plucker"}], ids=["definite", "log", "plucker"]
)
def test_the_estimators_judge_a_matrix_as_check_gram_does(options):
    gram = grassmann_kernel(LINES, **options)
    found = check_gram(gram).definiteness
    assert (flaw(gram, "definite") is None) == (found == "definite")
    assert (flaw(gram, "conditional") is None) == (found != "indefinite")


def near(shape):
    """float32 items in three groups that are 1e-4 apart, where ``1 - cos`` is under rounding."""
    rng, y = np.random.default_rng(0), np.arange(24) % 3
    offsets = 1e-4 * rng.normal(size=(3, *shape))[y] + 1e-5 * rng.normal(size=(24, *shape))
    x = rng.normal(size=shape) + offsets
    return (np.linalg.qr(x)[0] if len(shape) == 2 else x).astype("f4"), y


NEAR = {
    "projection": ({"kernel": "projection"}, (8, 2)),
    "rbf": ({"kernel": "binet-cauchy", "kernel_params": {"kind": "rbf"}}, (8, 2)),
    "tensors": ({"kernel": "sum-product", "kernel_params": {"rank": 1}}, (4, 3, 3)),
    "callable": ({"kernel": lambda A, B: A @ B.T}, (5,)),
}


@each([learn.NeighborsClassifier(), learn.NearestMean(), learn.GGDA(), MACHINES[1]])
@pytest.mark.parametrize("name", NEAR)
def test_near_neighbours_stay_apart_in_float32(estimator, name):
    options, shape = NEAR[name]
    X, y = near(shape)
    predicted = configured(estimator, options).fit(X[:15], y[:15]).predict(X[15:])
    assert adjusted_rand_score(y[15:], predicted) == 1


def test_distances_between_near_neighbours_in_float32(be):
    X, y = near((8, 2))
    exact = embedded(X.astype(float))
    far, items = cdist(exact, exact, "sqeuclidean"), be.array(X, "float32")
    partial_squares, order = (
        learn.NeighborsClassifier(kernel="projection").fit(items, y).kneighbors(items, 5)
    )
    assert_array_equal(order, far.argsort(axis=1)[:, :5])
    assert_allclose(
        partial_squares + np.sum(exact**2, axis=1)[:, None], np.sort(far)[:, :5], atol=1e-13
    )
    points = learn.KernelPCA().fit(items).transform(items)
    assert points.dtype == "f4"
    assert_allclose(cdist(points, points), np.sqrt(far), atol=2e-6)


def test_near_atoms_and_keys_stay_apart_in_float32():
    X, y = near((8, 2))
    keys = learn.KernelLSH(random_state=0).fit(X[:15])
    assert_array_equal(y[keys.kneighbors(X[15:], 1)[1][:, 0]], y[15:])
    atoms = lines(0, 0.05, 0.1).astype("f4")
    assert learn.SparseCodingClassifier().fit(atoms, [0, 1, 2]).score(atoms, [0, 1, 2]) == 1


def test_a_kernel_that_takes_only_float32_gets_it():
    def kernel(A, B):
        return np.matmul(A, B.T, dtype="f4", casting="no")

    X = np.eye(3, dtype="f4")
    assert learn.NeighborsClassifier(kernel=kernel).fit(X, [0, 1, 2]).score(X, [0, 1, 2]) == 1
