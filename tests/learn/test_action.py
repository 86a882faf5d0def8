import pickle
from enum import Enum
from functools import partial

import numpy as np
import pytest
import sklearn
import tensorly as tl
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, cross_val_score, cross_validate

from tenskern.cli._evaluate import BENCHMARKS, accuracies_of, classifier_guesses
from tenskern.datasets import protocol_splits
from tenskern.learn import ActionClassifier
from tenskern.learn._action._camera import Camera
from tenskern.learn._action._clips import Clips
from tenskern.learn._action._ridge import Examples, Settings, held_out
from tenskern.learn._action._views import Anatomy, describe, mirrors
from tenskern.skeleton import MEDIAPIPE_HAND, Layout, mirror, resample
from tenskern.skeleton._internal import Tree
from tests.support.actions import ACTIONS, UPPER, gestures, meetings, people
from tests.support.oracles import relative


@pytest.fixture(scope="module")
def train():
    return people(0, 4)


@pytest.fixture(scope="module")
def test():
    return people(1, 2)[:2]


@pytest.fixture(scope="module")
def model(train):
    return ActionClassifier(UPPER).fit(*train)


def test_labels_scores_and_probabilities_agree(model, test):
    X, y = test
    scores, chances = model.decision_function(X), model.predict_proba(X)
    assert model.classes_.tolist() == sorted(ACTIONS)
    assert_array_equal(model.predict(X), y)
    assert_array_equal(model.classes_[scores.argmax(axis=1)], y)
    assert_array_equal(model.classes_[chances.argmax(axis=1)], y)
    assert_allclose(chances.sum(axis=1), 1)
    assert 0.6 < chances.max(axis=1).mean() < 0.999
    assert model.validation_accuracy_ == 1
    assert model.score(X, ["bow"] * len(y), sample_weight=y == "bow") == 1


def test_runs_on_every_backend(be, train, test, model):
    expected = ActionClassifier(UPPER, backend="numpy").fit(*train).decision_function(test[0])
    fitted = ActionClassifier(UPPER).fit(be.arrays(train[0]), *train[1:])
    assert_allclose(fitted.decision_function(be.arrays(test[0])), expected, atol=1e-4)
    tl.set_backend("numpy")
    restored = pickle.loads(pickle.dumps(fitted)).set_params(backend=be.name, device=be.device)
    assert_allclose(restored.decision_function(test[0]), expected, atol=1e-4)
    tl.set_backend(be.name)


def test_a_prediction_depends_on_neither_company_unit_place_nor_empty_frames(model, test):
    x = test[0][0]
    expected = model.decision_function(test[0])[0]
    absent = np.full_like(x, np.nan)
    variants = [x, 1000 * x + 50, np.concatenate([0 * x[:3], x, absent]), np.stack([absent, x])]
    assert_allclose(model.decision_function(variants), [expected] * 4, atol=1e-4)


@pytest.mark.parametrize("degrees", [120, 180])
def test_a_camera_may_stand_elsewhere(model, test, degrees):
    turn = Rotation.from_euler("y", degrees, degrees=True).as_matrix()
    assert model.score([x @ turn for x in test[0]], test[1]) == 1


def test_scattered_viewpoints_are_all_undone(train, test, rng):
    def turned(X):
        return [x @ Rotation.from_euler("y", rng.uniform(0, 6.3)).as_matrix() for x in X]

    fitted = ActionClassifier(UPPER).fit(turned(train[0]), *train[1:])
    first, second = (fitted.decision_function(turned(test[0])) for _ in range(2))
    assert_allclose(first, second, atol=1e-4)


def test_z_may_be_up(train, test, model):
    upright = ActionClassifier(UPPER, vertical=2).fit(
        [x[..., [0, 2, 1]] for x in train[0]], *train[1:]
    )
    actual = upright.decision_function([x[..., [0, 2, 1]] for x in test[0]])
    assert_allclose(actual, model.decision_function(test[0]), atol=1e-4)


def test_damaged_sequences_get_finite_scores(model, test, rng):
    x, y = test[0][:2]
    holes = np.where(rng.random((*x.shape[:2], 1)) < 0.1, np.nan, x)
    crowd = np.stack([x, np.repeat(y[:1], len(x), axis=0)])
    assert model.predict([holes, crowd]).tolist() == [test[1][0]] * 2
    odd = [x[:1], x[:2], np.ones_like(x), 1e300 * x, x.astype("float16"), (99 * x).astype(int)]
    assert np.isfinite(model.predict_proba(odd)).all()


def test_learns_pixels_and_layouts_without_sides(train, test):
    plain = Layout(list("abcdef"), UPPER.bones, UPPER.centre)
    for layout in (UPPER, plain):
        fitted = ActionClassifier(layout).fit([-200 * x[..., :2] for x in train[0]], train[1])
        assert fitted.score([-90 * x[..., :2] for x in test[0]], test[1]) >= 0.875
    assert fitted.settings_["mirror"] == 0


def test_either_hand_will_do_unless_the_labels_tell_them_apart(train, test):
    X, y, groups = train
    everyone = [*X[:8], *mirror(X[8:], UPPER)]
    assert (
        ActionClassifier(UPPER).fit(everyone, y, groups).score(mirror(test[0], UPPER), test[1]) == 1
    )

    def sided(X, y):
        right = [x for x, label in zip(X, y, strict=True) if label == "punch"]
        return right + mirror(right, UPPER), ["right"] * len(right) + ["left"] * len(right)

    fitted = ActionClassifier(UPPER).fit(*sided(X, y))
    assert fitted.score(*sided(*test)) == 1
    assert (fitted.decision_function(sided(*test)[0]) > 0).tolist() == [True, True, False, False]


@pytest.mark.parametrize(("coordinates", "centre"), [(2, 5), (3, 5), (3, 1)])
def test_mirroring_permutes_the_descriptors(coordinates, centre):
    layout = Layout(UPPER.names, UPPER.bones, centre)  # from a shoulder, the tree is lopsided
    X, camera = [x[..., :coordinates] for x in meetings(0, 1)[0]], Camera.of(layout, 1)
    anatomy = Anatomy.of(camera)
    views, images = (
        describe(Clips.of(x, Tree(UPPER), several=True), camera, anatomy, True, lambda x: x)
        for x in (X, mirror(X, layout))
    )
    for view, image, (index, sign) in zip(
        views, images, mirrors(anatomy, coordinates, True), strict=True
    ):
        assert relative(sign * view[:, index], image) < 1e-4 < relative(view, image)


def test_hands_are_mirrored_and_turned_as_hands(rng):
    fitted, (X, y) = ActionClassifier(MEDIAPIPE_HAND).fit(*gestures(rng, 3)), gestures(rng, 1)
    turn = Rotation.from_euler("y", 150, degrees=True).as_matrix()
    for hands in (X, mirror(X, MEDIAPIPE_HAND)):
        assert fitted.predict(hands).tolist() == y
        assert fitted.familiarity(hands).min() > 0.4
        assert_allclose(
            fitted.decision_function([x @ turn for x in hands]),
            fitted.decision_function(hands),
            atol=0.05,
        )


def test_two_people_are_told_by_what_lies_between_them_in_either_order():
    fitted, (X, y) = ActionClassifier(UPPER).fit(*meetings(0, 3)), meetings(1, 2)
    scores = fitted.decision_function(X)
    assert fitted.predict(X).tolist() == y
    assert abs(scores).min() > 0.5
    assert_allclose(fitted.decision_function([x[::-1] for x in X]), scores, atol=1e-4)
    X[0][1, 3:6] = np.nan
    assert fitted.predict([X[0], X[0][0]])[0] == y[0]


def test_idle_ends_and_frame_rates_hardly_move_the_scores(model, test, rng):
    def padded(before, after):
        def held(frame, count):
            return frame + rng.normal(0, 0.005, (count, *frame.shape))

        return [np.concatenate([held(x[0], before), x, held(x[-1], after)]) for x in X]

    X = test[0]
    for base, variant in [
        (padded(20, 20), padded(300, 40)),
        (X, [resample([x], 3 * len(x))[0] for x in X]),
    ]:
        assert abs(model.decision_function(variant) - model.decision_function(base)).mean() < 0.04
        assert model.score(variant, test[1]) == 1


def test_length_counts_where_nothing_else_tells_the_classes_apart(model):
    X = people(0, 6, ["punch"])[0]
    X, y = resample(X, 20) + resample(X, 60), ["quick"] * 6 + ["slow"] * 6
    fitted = ActionClassifier(UPPER).fit(X, y, [*range(6)] * 2)
    assert fitted.validation_accuracy_ == 1
    assert fitted.settings_["duration"] > 0 == model.settings_["duration"]


def test_unknown_and_motionless_clips_are_not_known(test, rng):
    model, bows = ActionClassifier(UPPER).fit(*people(0, 4, ACTIONS[:3])), test[1] == "bow"
    frozen = [x[len(x) // 2] + rng.normal(0, 0.003, (30, 6, 3)) for x in test[0]]
    known = model.is_known(test[0])
    assert known.dtype == bool
    assert known[~bows].mean() > 0.8
    assert not known[bows].any()
    assert not model.familiarity(frozen).any()


def test_a_still_pose_may_be_a_class(train, test, rng):
    def still(X):
        return [x[0] + rng.normal(0, 0.003, (30, 6, 3)) for x in X[::4]]

    X, y, groups = train
    fitted = ActionClassifier(UPPER).fit(X + still(X), [*y, *["rest"] * 4], [*groups, *groups[::4]])
    assert fitted.predict(still(test[0])).tolist() == ["rest"] * 2
    assert fitted.is_known(still(test[0])).all()


def test_a_weight_says_how_much_a_clip_counts(train, test, model):
    X, y, groups = train
    more = [*X, X[0]], [*y, "mistake"], [*groups, groups[0]]
    dropped = ActionClassifier(UPPER).fit(*more, sample_weight=[7] * len(y) + [0])
    assert_allclose(dropped.decision_function(test[0]), model.decision_function(test[0]), atol=1e-6)
    for weights, expected in (([3, 1, 1], "a"), ([1, 3, 1], "b")):
        rivals = ActionClassifier(UPPER).fit([X[0], X[0], X[1]], list("abc"), sample_weight=weights)
        assert rivals.predict(X[:1]) == [expected]
        assert_allclose(rivals.decision_function(X[:1])[0, :2], np.array(weights[:2]) / 4, 0.05)


def test_a_rare_class_gets_higher_scores(train, test):
    X, y, groups = train
    kept = np.flatnonzero((y != "punch") | (groups == groups[0]))
    few, rare = ([X[i] for i in kept], y[kept], groups[kept]), sorted(ACTIONS).index("punch")
    boosted, plain = (
        ActionClassifier(UPPER, boost_rare=x).fit(*few).decision_function(test[0])
        for x in (True, False)
    )
    assert (boosted[test[1] == "punch", rare] > 1.4 * plain[test[1] == "punch", rare]).all()
    assert_allclose(np.delete(boosted, rare, 1), np.delete(plain, rare, 1))


def test_held_out_scores_are_those_of_refitting(rng):
    rows, folds = rng.normal(size=(9, 20)), np.array([0, 1, 1, 1, 0, 2, 2, 2, 2])
    gram, examples = rows @ rows.T, Examples(np.arange(9) % 2, np.ones(9), folds, 2)
    for fold in (folds == x for x in range(3)):
        fit = np.linalg.solve(gram[~fold][:, ~fold], examples.targets[~fold])
        assert_allclose(held_out(gram, examples)[fold], gram[fold][:, ~fold] @ fit)


def test_validation_leaves_out_whole_groups(train, rng):
    X, y = train[0] * 2, np.tile(rng.permutation(train[1]), 2)  # only a twin can tell the label
    assert ActionClassifier(UPPER).fit(X, y).validation_accuracy_ < 0.6
    assert ActionClassifier(UPPER).fit(X, y, np.tile(train[2], 2)).validation_accuracy_ < 0.6
    assert np.isnan(ActionClassifier(UPPER).fit(X[:2], ["a", "b"]).validation_accuracy_)


def test_sequences_beyond_the_pivots_still_train(train, test, monkeypatch):
    X, y, groups = train
    monkeypatch.setattr("tenskern.learn._action._classifier._MOST_TUNED", 12)
    few = ActionClassifier(UPPER, max_pivots=8).fit(X, y, groups)
    assert few.score(*test) == 1
    every = ActionClassifier(UPPER).fit(X, y)
    assert (every.validation_confusion_.sum(), every.score(*test)) == (12, 1)
    assert len(pickle.dumps(few)) < 0.75 * len(pickle.dumps(every))

    def scores(copies):
        twins = ActionClassifier(UPPER, max_pivots=2).fit(X[:2] * copies, [0, 1] * copies)
        return twins.decision_function(X[:2])

    # A twin that is no pivot halves what the ridge takes from a score.
    assert_allclose((scores(2) - [-1, 1]) / (scores(1) - [-1, 1]), 0.5, atol=0.05)
    monkeypatch.setattr("tenskern.learn._action._ridge.Settings", partial(Settings, ridge=1e-3))
    assert_allclose(scores(2), [-1, 1], atol=7e-4)


Mood = Enum("Mood", "A B C D")


@pytest.mark.parametrize(
    "names",
    [
        [7, -1, 3, 0],
        [0.0, 1.0, 2, 3],
        [(0, 1), (1, 0), (1, 1), (0, 0)],
        [None, "1", 1, ()],
        [*Mood],
        [2**63 + 1, 2**63 + 2, -1, 0],
    ],
)
def test_labels_of_any_type_come_back(train, names):
    X, y = train[0][:4], list(names)
    fitted = ActionClassifier(UPPER).fit(X, y, groups=[("one",)] * 4)
    assert fitted.predict(X).tolist() == y
    assert fitted.score(X, y) == 1


def test_labels_and_groups_may_be_lists_of_scalar_tensors(be, train):
    X, y = train[0][:4], list(be.arrays([np.array([0.0, 1, 0, 1])])[0])
    fitted = ActionClassifier(UPPER).fit(X, y, groups=[("subject", label) for label in y])
    assert fitted.classes_.tolist() == [0, 1]
    assert np.isnan(fitted.validation_accuracy_)  # each class is in one group
    assert fitted.score(X, y) == 1


def test_works_inside_scikit_learn(train):
    X, y, groups = train
    options = {"groups": groups, "params": {"groups": groups}, "cv": GroupKFold(2)}
    assert cross_val_score(clone(ActionClassifier(UPPER)), X, y, **options).mean() > 0.9
    with sklearn.config_context(enable_metadata_routing=True):
        routed = ActionClassifier(UPPER).set_fit_request(groups=True)
        options = {"params": {"groups": groups}, "cv": GroupKFold(2), "return_estimator": True}
        fitted = cross_validate(routed, X, y, **options)["estimator"][0]
    seen = next(GroupKFold(2).split(X, y, groups))[0]
    alone = ActionClassifier(UPPER).fit([X[i] for i in seen], y[seen], groups[seen])
    assert fitted.settings_ == alone.settings_


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": []}, "X is empty"),
        ({"X": [np.ones((3, 6, 3)), np.ones((3, 5, 3))]}, r"sequences\[1\] has shape"),
        ({"X": [np.ones((3, 6, 3)), np.ones((3, 6, 2))]}, r"sequences\[1\] has 2 coordinates"),
        ({"X": [np.ones((3, 6, 3)), np.zeros((3, 6, 3))]}, r"sequences\[1\] has no frame"),
        ({"y": ["a", "a"]}, "one class 'a'; a classifier needs two or more"),
        ({"y": [1]}, "y has 1 values, but there are 2"),
        ({"y": np.eye(2)}, r"y has shape \(2, 2\)"),
        ({"y": [1, np.nan]}, r"y\[1\] is nan"),
        ({"y": [[1], [2]]}, "hashable"),
        ({"y": None}, "y must be a list"),
        ({"groups": [1, 2, 3]}, "groups has 3 values"),
        ({"sample_weight": [1]}, r"sample_weight has shape \(1,\), but there are 2"),
        ({"sample_weight": [1, -1]}, "finite, not negative"),
        ({"sample_weight": [0, 1]}, "one class 1 of any weight"),
    ],
)
def test_names_what_is_wrong(change, message):
    model = ActionClassifier(UPPER)
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(**{"X": np.ones((2, 3, 6, 3)), "y": [0, 1]} | change)
    with pytest.raises(NotFittedError):
        model.predict(np.ones((1, 3, 6, 3)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "least"), [("florence3d", 0.949), ("utkinect", 0.973), ("msr-action3d", 0.93)]
)
def test_accuracy_on_the_benchmarks(real_data, name, least):
    data = BENCHMARKS[name].load(real_data(name.replace("-", "_")), progress=False)
    splits = protocol_splits(data)
    assert np.mean(accuracies_of(data, splits, classifier_guesses(data, splits))) >= least
