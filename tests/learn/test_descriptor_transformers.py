import inspect
import pickle

import numpy as np
import pytest
import tensorly as tl
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from tenskern.datasets import make_actions
from tenskern.descriptors import dck, dck_plus, sck, sck_plus
from tenskern.learn import DCK, SCK, DCKPlus, DescriptorScaler, SCKPlus, make_fusion
from tenskern.skeleton import COCO17, FLORENCE3D, NTU_RGBD, Layout, preprocess
from tenskern.skeleton._limbs import limb_joints
from tests.support.oracles import relative

PAIRS = pytest.mark.parametrize(
    ("transformer", "function"), [(SCK, sck), (SCKPlus, sck_plus), (DCK, dck), (DCKPlus, dck_plus)]
)
SMALL = {"n_pivots": 2, "n_time_pivots": 2}


@pytest.fixture(scope="module")
def data():
    return make_actions(n_subjects=3, n_repeats=1, frames=(10, 14), noise=0.005)


@PAIRS
def test_has_the_functions_options_and_defaults(transformer, function):
    declared = inspect.signature(function).parameters
    options = {k: p.default for k, p in declared.items() if k not in ("sequences", "scores")}
    assert options.items() <= transformer().get_params().items()


@PAIRS
def test_gives_the_functions_values_on_any_backend(be, rng, transformer, function):
    X = [rng.uniform(-1, 1, (n, 2, 2)) for n in (9, 14)]
    tl.set_backend("numpy")
    model = transformer(gamma=0.7, backend=be.name, device=be.device, **SMALL)
    actual = make_pipeline(pickle.loads(pickle.dumps(clone(model)))).fit(X).transform(X)
    assert type(actual) is np.ndarray
    assert relative(actual, function(X, gamma=0.7, **SMALL)) < 1e-8
    tl.set_backend(be.name)
    assert relative(transformer(gamma=0.7, **SMALL).transform(be.arrays(X)), actual) < 1e-8


@PAIRS
def test_features_are_named_once_their_number_is_known(data, transformer, function):
    model, X = transformer(data.layout, **SMALL), data.sequences[:2]
    with pytest.raises(NotFittedError, match="learns its size in fit"):
        model.get_feature_names_out()
    names = [f"{transformer.__name__.lower()}{i}" for i in range(model.transform(X).shape[1])]
    assert clone(model).fit(X).get_feature_names_out().tolist() == names
    fusion = make_fusion(model)
    assert fusion.fit_transform(X).shape[1] == len(set(fusion.get_feature_names_out()))


def test_a_layout_prepares_raw_sequences(data):
    raw, layout = data.sequences[:2], data.layout
    posed = preprocess(raw, layout, align="frame")
    assert_allclose(SCK(layout, align="frame", **SMALL).transform(raw), sck(posed, **SMALL))
    sized = preprocess(raw, layout, centre=None, bones=False, scale="body")
    assert_allclose(DCK(layout).transform(raw), dck(sized, joints=[7, 8, 11, 12, 13, 14, 17, 18]))
    as_given = DCK(layout, joints=["head", 3], scale=None)
    assert_allclose(as_given.transform(raw), dck(raw, joints=[19, 3]))


@pytest.mark.parametrize("transformer", [SCK, DCK])
def test_a_layout_without_bone_lengths_takes_any_unit(rng, transformer):
    x, model = rng.normal(size=(9, 17, 2)), transformer(COCO17, **SMALL)
    assert relative(model.transform([512 * x]), model.transform([x])) < 1e-9


def test_alignment_turns_about_the_given_vertical(data):
    raw, swap = data.sequences[:2], [0, 2, 1]
    posed = [x[..., swap] for x in preprocess(raw, data.layout, align="frame")]
    model = SCK(data.layout, align="frame", vertical=2, gamma=1, **SMALL)
    assert (
        relative(model.transform([x[..., swap] for x in raw]), sck(posed, gamma=1, **SMALL)) < 1e-8
    )


def test_more_components_than_scores_are_refused(rng):
    with pytest.raises(ValueError, match="4 scores in 'rgb'; pass at most 4"):
        SCKPlus(n_components=9).fit([{"rgb": rng.random((20, 4))}])


def test_limb_joints():
    assert limb_joints(FLORENCE3D) == [4, 5, 7, 8, 10, 11, 13, 14]
    assert limb_joints(NTU_RGBD) == [5, 7, 9, 11, 13, 15, 17, 19]
    assert limb_joints(Layout(["a", "b"], [(0, 1)], 0)) == [0, 1]


def test_modalities_travel_with_their_items(data, rng):
    poses = [x.copy() for x in data.sequences[:2]]
    scores = [rng.normal(size=(len(x), 3)) for x in poses]
    expected = sck_plus(scores=scores, **SMALL)
    assert_allclose(SCKPlus(**SMALL).transform(scores), expected)
    assert_allclose(SCKPlus(**SMALL).transform([{"rgb": x} for x in scores]), expected)

    poses[1][4] = 0
    items = [{"rgb": s, "joints": x} for s, x in zip(scores, poses, strict=True)]
    kept = [scores[0], np.delete(scores[1], 4, axis=0)]
    expected = sck_plus(preprocess(poses, data.layout), scores=kept, **SMALL)
    assert_allclose(SCKPlus(data.layout, **SMALL).transform(items), expected)


def test_scores_are_reduced_by_the_training_sets_components(rng):
    train, test = ([rng.normal(size=(n, 6)) * np.arange(6) for n in (20, 25)] for _ in range(2))
    model = SCKPlus(n_components=2, gamma=1, **SMALL)
    with pytest.raises(NotFittedError):
        model.transform(test)
    frames = np.vstack(train).clip(0)
    axes = np.linalg.svd(frames - frames.mean(axis=0))[2][:2].T
    reduced = [(x.clip(0) - frames.mean(axis=0)) @ axes for x in test]
    expected = sck_plus(scores=reduced, rectify=False, gamma=1, **SMALL)
    actual = model.fit(train).transform(test)
    assert_allclose(actual @ actual.T, expected @ expected.T)
    with pytest.raises(ValueError, match=r"frames of shape \(1,\) in 'scores', but fit saw \(6,"):
        model.transform([x[:, :1] for x in test])


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (SCK(align="frame"), np.ones((1, 3, 2, 2)), "needs a layout"),
        (DCK(COCO17, joints=["tail"]), np.ones((1, 3, 17, 2)), "joints has 'tail'"),
        (SCKPlus(), [{"a": np.ones((3, 2))}, {"b": np.ones((3, 2))}], r"X\[1\] must be a dict"),
        (SCKPlus(n_components=1), np.ones((1, 3, 2, 2)), "X has none"),
        (SCKPlus(COCO17), [{"joints": np.ones((3, 17, 2)), "a": np.ones((4, 2))}], "4 frames"),
    ],
)
def test_names_what_is_wrong(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.fit_transform(X)


def test_the_scaler_is_a_conforming_estimator():
    check_estimator(DescriptorScaler(), on_skip=None)


def test_fused_products_are_the_weighted_mean_of_standardised_ones(data):
    parts, grams = [SCK(data.layout, **SMALL), DCK(data.layout, **SMALL)], []
    for part in parts:
        rows = part.transform(data.sequences)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        rows -= rows.mean(axis=0)
        grams.append(rows @ rows.T / np.mean(np.sum(rows**2, axis=1)))
    fused = make_fusion(*parts, weights=[3, 1]).fit_transform(data.sequences)
    assert_allclose(fused @ fused.T, 0.75 * grams[0] + 0.25 * grams[1], atol=1e-12)
    for weights in ([1], [0, 0], [-1, 2]):
        with pytest.raises(ValueError, match="weight"):
            make_fusion(*parts, weights=weights)


def test_a_fusion_is_searched_by_subject(data):
    fusion = make_fusion(SCK(data.layout, **SMALL), DCK(data.layout, **SMALL))
    pipeline = make_pipeline(fusion, SVC(kernel="linear", C=100))
    grid = {"featureunion__sck__describe__gamma": [0.5, 1]}
    search = GridSearchCV(pipeline, grid, cv=GroupKFold(3), error_score="raise")
    assert search.fit(data.sequences, data.labels, groups=data.subjects).best_score_ > 0.7


def test_every_descriptor_takes_the_joints_of_clips_with_scores(rng):
    data = make_actions(n_subjects=1, n_repeats=1, frames=(6, 8))
    clips = [{"joints": x, "rgb": rng.random((len(x), 3))} for x in data.sequences[:3]]
    small = {"n_pivots": 2, "n_time_pivots": 2}
    plus = SCKPlus(data.layout, **small)
    for cls in (SCK, DCK, DCKPlus):
        other = cls(data.layout, **small)
        parts = other.transform(data.sequences[:3]), plus.transform(clips)
        expected = np.hstack([DescriptorScaler().fit_transform(x) for x in parts]) / 2**0.5
        assert_allclose(make_fusion(other, plus).fit(clips).transform(clips), expected)
        with pytest.raises(ValueError, match=r"X\[1\] has no 'joints'"):
            other.transform([clips[0], {"rgb": clips[1]["rgb"]}])
