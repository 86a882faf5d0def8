import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from tenskern import config_context, learn
from tenskern.datasets import load_image_sets
from tenskern.grassmann import mode_subspaces
from tests.support.clusters import clustered_bases, clustered_tensors, embedded, lines, projectors

BASES = clustered_bases(20, noise=0.6)[0]


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("memory", [None, 10000])
def test_image_sets_of_unequal_size(rng, centre, normalize, memory):
    sets = [rng.integers(0, 256, (count, 4, 3), dtype="uint8") for count in (4, 20, 7, 4)]
    with config_context(working_memory=memory):
        bases = learn.ImageSetSubspaces(3, centre=centre, normalize=normalize).transform(sets)
    for images, basis in zip(sets, bases, strict=True):
        x = images.reshape(len(images), -1).astype(float)
        x = x / np.linalg.norm(x, axis=1, keepdims=True) if normalize else x
        expected = np.linalg.svd((x - centre * x.mean(0)).T)[0][:, :3]
        assert_allclose(projectors(basis), projectors(expected), atol=1e-10)


@pytest.mark.parametrize(
    ("odd", "options", "message"),
    [
        (np.ones((2, 6)), {}, r"X\[1\] has 2 images, but rank 3"),
        (np.eye(6)[:3], {"centre": True}, r"X\[1\] has 3 images, but rank 3 needs 4"),
        (np.ones((5, 6)), {}, r"X\[1\] spans only 1 dim"),
        (np.full((7, 6), 0.1), {"centre": True}, r"X\[1\] spans only 0 dim"),
        (np.ones((5, 7)), {}, r"X\[1\] has shape \(5, 7\)"),
        (np.full((5, 6), np.nan), {}, r"X\[1\]\[0, 0\] is nan"),
    ],
)
def test_a_bad_set_is_named(odd, options, message):
    with pytest.raises(ValueError, match=message):
        learn.ImageSetSubspaces(3, **options).transform([np.eye(6), odd])


def test_orl_faces_are_recognised_from_half_their_images(real_data):
    pytest.importorskip("PIL")
    data = load_image_sets(real_data("orl_faces"), size=(28, 23))
    pipeline = make_pipeline(
        learn.ImageSetSubspaces(3), learn.NeighborsClassifier(metric="projection")
    )
    pipeline.fit([images[:6] for images in data.sets], data.labels)
    assert pipeline.score([images[6:] for images in data.sets], data.labels) > 0.8


def test_tensor_subspaces_are_the_unfoldings_leading_vectors():
    tensors = clustered_tensors(4)[0]
    found = learn.TensorSubspaces((1, 3, 2)).fit_transform(tensors)
    for mode, rank in enumerate((1, 3, 2)):
        unfolded = np.moveaxis(tensors, mode + 1, 1).reshape(4, tensors.shape[mode + 1], -1)
        expected = np.linalg.svd(unfolded)[0][:, :, :rank]
        assert_allclose(projectors(found.bases[mode]), projectors(expected), atol=1e-10)


def test_tangent_vectors_are_centred_measure_angles_and_lead_back():
    vectors = learn.TangentSpace().fit_transform(lines(0, 10, 50))
    assert_allclose(np.linalg.norm(vectors, axis=1), np.radians([20, 10, 30]))
    space = learn.TangentSpace().fit(BASES)
    assert_allclose(space.transform(BASES).mean(0), 0, atol=1e-9)
    back = space.inverse_transform(space.transform(BASES))
    assert_allclose(projectors(back), projectors(BASES), atol=1e-10)
    items = mode_subspaces(clustered_tensors(6, classes=1)[0], 2, order=3)
    back = space.fit(items).inverse_transform(space.transform(items))
    for actual, expected in zip(back.bases, items.bases, strict=True):
        assert_allclose(projectors(actual), projectors(expected), atol=1e-10)


@pytest.mark.parametrize("pivots", [[1, 4, 7], BASES[[1, 4, 7]]], ids=["indices", "items"])
@pytest.mark.parametrize("centre", [False, True])
def test_nystroem_projects_on_the_span_of_given_pivots(pivots, centre):
    fitted, features = learn.Nystroem(pivots=pivots, centre=centre), embedded(BASES)
    actual = np.vstack([fitted.fit_transform(BASES[:12]), fitted.transform(BASES[12:])])
    expected = (features - centre * features[:12].mean(0)) @ np.linalg.qr(features[[1, 4, 7]].T)[0]
    assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-12)


@pytest.mark.parametrize(
    ("items", "options"),
    [
        (clustered_bases(40, classes=4, noise=0.3)[0], {}),
        (clustered_tensors(40, classes=4)[0], {"kernel": "sum", "kernel_params": {"rank": 1}}),
    ],
)
def test_soft_kmeans_pivots_keep_more_of_the_kernel_than_random_ones(items, options):
    def kept(pivots, seed):
        features = learn.Nystroem(n_components=4, pivots=pivots, random_state=seed, **options)
        return np.sum(features.fit_transform(items) ** 2)

    assert np.mean([kept("soft-kmeans", s) - kept("random", s) for s in range(3)]) > 0


def test_nystroem_says_when_there_are_too_few_items():
    with pytest.warns(UserWarning, match="using 20 pivots"):
        assert learn.Nystroem().fit_transform(BASES).shape == (20, 20)


@pytest.mark.parametrize(("count", "kept"), [(3, 3), (None, 11)])
def test_kernel_pca_is_pca_of_the_projectors(count, kept):
    fitted, features = learn.KernelPCA(n_components=count).fit(BASES[:12]), embedded(BASES)
    expected = PCA(kept).fit(features[:12])
    assert_allclose(fitted.eigenvalues_, expected.singular_values_**2)
    assert_allclose(
        np.abs(fitted.transform(BASES)), np.abs(expected.transform(features)), atol=1e-9
    )


def test_multilinear_pca_of_vectors_is_pca(rng):
    x = rng.normal(size=(20, 5))
    fitted, expected = learn.MultilinearPCA(2).fit(x), PCA(2).fit(x)
    assert_allclose(np.abs(fitted.transform(x)), np.abs(expected.transform(x)))
    assert fitted.explained_variance_ratio_ == pytest.approx(
        expected.explained_variance_ratio_.sum()
    )


def test_multilinear_pca_recovers_a_tucker_model(rng):
    factors = [rng.normal(size=shape) for shape in ((5, 2), (6, 3), (4, 1))]
    x = 7 + np.einsum("nabc,ia,jb,kc->nijk", rng.normal(size=(12, 2, 3, 1)), *factors)
    fitted = learn.MultilinearPCA((2, 3, 1), flatten=False).fit(x[:9])
    assert fitted.transform(x).shape == (12, 2, 3, 1)
    assert_allclose(fitted.inverse_transform(fitted.transform(x)), x)


def test_multilinear_pca_ends_where_no_mode_can_improve(rng):
    x = rng.normal(size=(15, 5, 6))
    _, right = bases = learn.MultilinearPCA(2, tol=0, max_iter=200).fit(x).components_
    best = np.linalg.eigh(projectors((x - x.mean(0)) @ right).sum(0))[1][:, -2:]
    assert_allclose(projectors(bases[0]), projectors(best), atol=1e-6)


def test_image_sets_must_keep_the_shape_they_were_fitted_on(rng):
    sets = [rng.random((count, 4, 6)) for count in (5, 7)]
    fitted = learn.ImageSetSubspaces(2).fit(sets)
    with pytest.raises(ValueError, match=r"shape \(6, 4\), but .* \(4, 6\)"):
        fitted.transform([x.swapaxes(1, 2) for x in sets])
