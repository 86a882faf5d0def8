"""The learners, against the same algorithm on explicit features or against literal loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path_gram
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.svm import SVC

from tenskern import learn
from tenskern.kernels import grassmann_kernel
from tests.support.clusters import clustered_bases, embedded, lines, projectors

BASES, LABELS = clustered_bases(60, noise=1.0)
TRAIN, Y, TEST = BASES[:30], LABELS[:30], BASES[30:]
F, G = embedded(TRAIN), embedded(TEST)


def geodesic(A, B):
    cosines = np.linalg.svd(np.einsum("ida,jdb->ijab", A, B), compute_uv=False)
    return np.linalg.norm(np.arccos(cosines.clip(max=1)), axis=2)


def test_the_svm_is_a_linear_one_on_projectors_and_keeps_only_its_support():
    options = {"C": 5, "tol": 1e-9, "class_weight": {0: 0.1}}
    bases, labels = clustered_bases(60, noise=0.4)
    fitted = learn.KernelSVC(**options).fit(bases, labels)
    spread = np.cov(embedded(bases).T, aweights=np.where(labels, 1, 0.1), ddof=0).trace() ** 0.5
    expected = SVC(kernel="linear", **options).fit(embedded(bases) / spread, labels)
    scores = expected.decision_function(G / spread)
    assert_allclose(fitted.decision_function(TEST), scores, atol=1e-6)
    assert len(fitted.X_fit_) == len(expected.support_) < 60


@pytest.mark.parametrize("classes", [2, 3, 7])
@pytest.mark.parametrize("kernel", ["projection", "precomputed"])
def test_the_svm_votes_as_libsvm_does(classes, kernel):
    labels, options = np.arange(30) % classes, {"C": 5, "tol": 1e-9}  # noise, so that votes tie
    train, test = (F @ F.T, G @ F.T) if kernel == "precomputed" else (TRAIN, TEST)
    fitted = learn.KernelSVC(kernel, scale=False, **options).fit(train, labels)
    expected = SVC(kernel="linear", **options).fit(F, labels)
    assert_array_equal(fitted.predict(test), expected.predict(G))
    assert_allclose(fitted.decision_function(test), expected.decision_function(G), atol=1e-5)


def test_ggda_solves_its_eigenproblem():
    K, far = F @ F.T, cdist(F, F)
    within, between = np.zeros((2, 30, 30))
    for i in range(30):
        for graph, same in ((within, True), (between, False)):
            for j in [j for j in np.argsort(far[i]) if j != i and (Y[j] == Y[i]) == same][:3]:
                graph[i, j] = graph[j, i] = 1
    H = np.eye(30) - 1 / 30
    left = K @ (np.diag(between.sum(1)) - between + 2 * within) @ K
    right = K @ np.diag(within.sum(1)) @ K + 0.1 * np.sum((H @ K @ H) ** 2) / 30 * np.eye(30)
    values = np.sort(np.linalg.eigvals(np.linalg.solve(right, left)).real)[::-1][:4]
    fitted = learn.GGDA(n_components=4, n_neighbors=3, beta=2, ridge=0.1).fit(TRAIN, Y)
    A = fitted.components_
    assert_allclose(fitted.eigenvalues_, values)
    assert_allclose(left @ A, right @ A * values, atol=1e-9)
    assert_array_equal(fitted.predict(TEST), Y[cdist(G @ F.T @ A, K @ A).argmin(1)])


def test_ggda_takes_classes_of_one_item():
    assert learn.GGDA().fit(TRAIN[:3], list("abc")).predict(TRAIN[:3]).tolist() == list("abc")


@pytest.mark.parametrize(
    "atoms",
    [TRAIN, TRAIN[np.arange(40) % 20], clustered_bases(90, noise=0.01)[0], BASES],
    ids=["plain", "repeated", "alike", "singular"],
)
@pytest.mark.parametrize("alpha", [1e-3, 0.3])
def test_sparse_codes_meet_the_conditions_of_the_minimum(atoms, alpha):
    coder, D = learn.KernelSparseCoder(alpha=alpha / 2), embedded(atoms)  # k(x, x) is 2
    codes = coder.fit(atoms).transform(TEST[:4])
    slope, used = 2 * (G[:4] - codes @ D) @ D.T / alpha, np.abs(codes) > 1e-10
    assert used.any(axis=1).all()
    assert_allclose(slope[used], np.sign(codes[used]), atol=1e-5)
    assert np.abs(slope).max() < 1 + 1e-5


@pytest.mark.parametrize("kind", ["linear", "rbf"])
def test_sparse_codes_of_many_items_are_those_of_least_angle_regression(kind):
    bases = clustered_bases(260, side=9, noise=1.0)[0]
    gram = grassmann_kernel(bases, kind=kind)
    options = {"kernel_params": {"kind": kind, "bandwidth": 1}, "scale": False}
    codes = learn.KernelSparseCoder(alpha=0.05, **options).fit(bases[:120]).transform(bases[120:])
    for i in (0, 139):  # of two batches
        path = {"n_samples": 1, "alpha_min": 0.025, "method": "lasso", "return_path": False}
        expected = lars_path_gram(gram[120 + i, :120], gram[:120, :120], **path)[2]
        assert_allclose(codes[i], expected, atol=1e-9)


def test_sparse_codes_hold_no_crumbs_of_rounding():
    bases = clustered_bases(60, noise=0.8)[0]
    codes = learn.KernelSparseCoder().fit(bases[:40]).transform(bases[40:])
    assert np.abs(codes[codes != 0]).min() > 1e-10


def test_the_strongest_atom_decides_and_else_the_most_similar():
    codes = learn.KernelSparseCoder(alpha=0.1).fit(TRAIN).transform(TEST)
    for alpha, atoms in ((0.1, codes.argmax(1)), (100, (G @ F.T).argmax(1))):
        fitted = learn.SparseCodingClassifier(alpha=alpha).fit(TRAIN, np.arange(30) // 2)
        assert_array_equal(fitted.predict(TEST), atoms // 2)


def test_hamming_distance_follows_the_angle_in_feature_space():
    bases = clustered_bases(120, side=4, noise=2.0)[0]
    keys = learn.KernelLSH(n_bits=4000, random_state=0).fit(bases[:100]).transform(bases[100:])
    centred = embedded(bases[100:]) - embedded(bases[:100]).mean(0)
    angles = np.arccos((1 - cdist(centred, centred, "cosine")).clip(-1, 1))
    assert_allclose(cdist(keys, keys, "hamming"), angles / np.pi, atol=0.04)


@pytest.mark.parametrize("bits", [5, 64, 700])
def test_the_query_returns_the_nearest_keys(bits):
    index = learn.KernelLSH(n_bits=bits, n_pivots=20, random_state=0)
    stored = index.fit_transform(TRAIN)
    far = (index.transform(TEST)[:, None] != stored).sum(2)
    distances, indices = index.kneighbors(TEST, 30)
    assert_array_equal(indices, far.argsort(axis=1, kind="stable"))
    assert_array_equal(distances, np.sort(far, axis=1))
    assert_array_equal(index.kneighbors(TEST, 3)[1], indices[:, :3])


def test_kernel_kmeans_ends_at_a_fixed_point_of_lloyds_algorithm():
    fitted = learn.KernelKMeans(4, random_state=0).fit(TRAIN)
    centres = np.array([F[fitted.labels_ == k].mean(0) for k in range(4)])
    assert_array_equal(fitted.labels_, cdist(F, centres).argmin(1))
    assert_array_equal(fitted.predict(TEST), cdist(G, centres).argmin(1))
    assert fitted.inertia_ == pytest.approx(np.sum(cdist(F, centres).min(1) ** 2))
    assert fitted.inertia_ < learn.KernelKMeans(4, n_init=1, random_state=0).fit(TRAIN).inertia_


def test_intrinsic_centres_are_means_of_angles():
    fitted = learn.IntrinsicKMeans(2, random_state=0).fit(lines(170, 0, 25, 80, 110))
    assert_allclose(
        projectors(fitted.cluster_centers_[fitted.predict(lines(0, 90))]),
        projectors(lines(5, 95)),
        atol=1e-9,
    )
    assert fitted.inertia_ == pytest.approx(np.sum(np.radians([15, 5, 20, 15, 15]) ** 2))


@pytest.mark.parametrize(
    "make",
    [
        learn.KernelKMeans,
        learn.IntrinsicKMeans,
        lambda *a, **k: learn.IntrinsicKMeans(*a, metric="projection", **k),
    ],
)
def test_kmeans_finds_clusters_survives_repeats_and_reports_a_cut(make):
    bases, labels = clustered_bases(24, classes=4)
    assert adjusted_rand_score(labels, make(4, random_state=0).fit_predict(bases)) == 1
    repeats = make(3, random_state=0).fit(bases[[0, 1, 0, 1, 0]])
    assert repeats.inertia_ == pytest.approx(0, abs=1e-12)
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        make(5, n_init=1, max_iter=1, random_state=0).fit(lines(*np.linspace(0, 9, 200) ** 2))


def test_nearest_mean():
    fitted = learn.NearestMean(kernel="projection").fit(TRAIN, Y)
    assert_array_equal(fitted.predict(TEST), NearestCentroid().fit(F, Y).predict(G))
    fitted = learn.NearestMean().fit(lines(0, 10, 50, 90), list("aaab"))
    assert_allclose(projectors(fitted.means_), projectors(lines(20, 90)), atol=1e-9)
    assert fitted.predict(lines(54.9, 55.1)).tolist() == ["a", "b"]


def test_nearest_neighbours():
    oracle = KNeighborsClassifier(4, metric="precomputed").fit(geodesic(TRAIN, TRAIN), Y)
    fitted, far = learn.NeighborsClassifier(4).fit(TRAIN, Y), geodesic(TEST, TRAIN)
    assert_allclose(fitted.kneighbors(TEST), oracle.kneighbors(far))
    assert_array_equal(fitted.predict(TEST), oracle.predict(far))
    scaled = F * np.linspace(0.5, 2, 30)[:, None]  # so that the items' own norms matter
    fitted = learn.NeighborsClassifier(4, kernel="precomputed").fit(scaled @ scaled.T, Y)
    expected = KNeighborsClassifier(4).fit(scaled, Y).predict_proba(G)
    assert_allclose(fitted.predict_proba(G @ scaled.T), expected)
