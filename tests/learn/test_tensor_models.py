"""`TensorClassifier` and `TensorRegressor`."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from tenskern import config_context
from tenskern.learn import TensorClassifier, TensorRegressor
from tenskern.learn._tensor._evidence import Evidence

pytestmark = pytest.mark.usefixtures("portable")


@pytest.fixture
def portable():
    with config_context(compiled=False):
        yield


def waves(count, lengths=(40, 41), seed=0):
    """Two channels: a sine of the class's frequency, in any phase, and noise."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 3
    steps = [np.arange(rng.integers(*lengths)) for _ in y]
    X = [0.3 * rng.normal(size=(2, len(t))) for t in steps]
    for x, t, label in zip(X, steps, y, strict=True):
        x[0] += np.sin((0.5 + 0.35 * label) * t + rng.uniform(0, 7))
    return (np.array(X) if lengths[0] + 1 == lengths[1] else X), y


def smooth(count, seed=0):
    """(3, 4) tensors of two hidden factors, and a noisy function of those."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(count, 2))
    X = np.einsum("nk,ki,kj->nij", z, [[1, 2, -1], [2, -1, 1]], [[1, 1, 2, -1], [1, -2, 1, 1]])
    y = np.sin(z[:, 0]) + z[:, 1]
    return X + 0.05 * rng.normal(size=X.shape), y + 0.2 * rng.normal(size=count)


@pytest.mark.thorough
@pytest.mark.parametrize("cls", [TensorClassifier, TensorRegressor])
def test_passes_scikit_learns_checks(cls):
    results = check_estimator(cls(), on_skip=None, on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


def test_it_finds_the_ordered_mode_and_says_what_mattered():
    (X, y), test = waves(45), waves(30, seed=1)
    model = TensorClassifier(mode_names=["sensor", "time"]).fit(X, y)
    assert model.ordered_ == (1,)
    assert model.score(*test) == 1
    assert sum(model.view_shares_.values()) == pytest.approx(1)
    assert next(iter(model.view_shares_)).endswith("along time")
    sensors, times = model.index_weights(test[0])
    assert sensors[0] > 0.9
    assert times.sum() == pytest.approx(1)


@pytest.mark.parametrize(("ordered", "modes"), [((), ()), (-1, (1,)), (["time"], (1,))])
def test_the_user_may_name_the_ordered_modes(ordered, modes):
    model = TensorClassifier(ordered=ordered, mode_names=["sensor", "time"]).fit(*waves(9))
    assert model.ordered_ == modes
    assert ("spectrum along time" in model.view_shares_) == bool(modes)


def test_a_few_entries_that_matter_are_found(rng):
    X = rng.normal(size=(200, 6, 5))
    y = np.sin(2 * X[:, 4, 1]) + 0.1 * rng.normal(size=200)
    model = TensorRegressor().fit(X[:100], y[:100])
    assert model.score(X[100:], y[100:]) > 0.85
    assert [x.argmax() for x in model.index_weights(X)] == [4, 1]


def test_a_mode_wider_than_the_sample_serves_new_tensors(rng):
    y = np.arange(60) % 2
    X = rng.normal(size=(60, 3, 600)) + 0.3 * rng.normal(size=(2, 3, 600))[y]
    assert TensorClassifier().fit(X[:20], y[:20]).score(X[20:], y[20:]) == 1


def test_an_index_of_a_wide_mode_is_found(rng):
    X = rng.normal(size=(150, 70))
    assert TensorRegressor().fit(X, X[:, 37]).index_weights(X)[0].argmax() == 37


@pytest.mark.thorough
def test_every_backend_gives_the_same_model(be):
    (X, y), new = waves(12, (10, 11)), waves(12, (10, 11), seed=1)[0]
    X[:, 1], new[:, 1] = X[:, 1] ** 5, new[:, 1] ** 5  # long tails bring in the ranked entries
    expected = TensorClassifier(backend="numpy").fit(X, y).predict_proba(new)
    model = TensorClassifier(backend=be.name, device=be.device).fit(X, y)
    assert_allclose(model.predict_proba(new), expected, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_do_not_matter(unit):
    X, y = smooth(50)
    expected = TensorRegressor().fit(X[:40], y[:40]).predict(X[40:], return_std=True)
    model = TensorRegressor().fit(unit * X[:40], y[:40] / unit)
    assert_allclose(np.multiply(model.predict(unit * X[40:], True), unit), expected, atol=1e-5)


def test_a_loud_channel_an_offset_and_a_wild_value_do_not_hide_the_signal():
    (X, y), (new, truth) = waves(45), waves(30, seed=1)
    X[3, 0, 7] = 1e12
    X, new = (x * [[1e-3], [1e4]] + [[300], [0]] for x in (X, new))
    assert TensorClassifier().fit(X, y).score(new, truth) > 0.95


def test_a_shared_background_does_not_hide_the_signal(rng):
    (X, y), (new, truth) = waves(45), waves(30, seed=1)
    background = 1e7 * rng.normal(size=X.shape[1:])
    assert TensorClassifier(ordered=1).fit(X + background, y).score(new + background, truth) > 0.9


def test_an_entry_that_was_never_observed_is_ignored_in_new_tensors():
    (X, y), (new, truth) = waves(45), waves(30, seed=1)
    X[:, 0, 11] = np.nan
    model = TensorClassifier().fit(X + 1e6, y)
    assert model.score(new + 1e6, truth) == 1
    expected = model.predict_proba(new + 1e6)
    new[:, 0, 11] = np.nan
    assert_array_equal(model.predict_proba(new + 1e6), expected)


@pytest.mark.parametrize("dwarfed_by", ["its tail", "other entries"])
def test_entries_are_ranked_where_their_usual_variation_is_dwarfed(rng, tmp_path, dwarfed_by):
    y = np.arange(500) % 2
    X = rng.normal(size=(500, 3, 8)) + 1.5 * y[:, None, None] * (np.arange(8) > 5)
    plain = TensorClassifier(ordered=1).fit(X[:150], y[:150])
    assert "ranked entries" not in plain.view_shares_
    undistorted = plain.score(X[150:], y[150:])
    X = np.exp(4 * X) if dwarfed_by == "its tail" else X * 0.1 ** np.arange(8)
    TensorClassifier(ordered=1).fit(X[:150], y[:150]).save(tmp_path / "model")
    model = TensorClassifier.load(tmp_path / "model")
    assert next(iter(model.view_shares_)) == "ranked entries"
    assert model.score(X[150:], y[150:]) > undistorted - 0.05 > 0.8


def test_the_weight_of_a_class_multiplies_its_odds():
    X, value = smooth(120)
    y = value > 1.5
    plain = TensorClassifier().fit(X[:80], y[:80]).predict_log_proba(X[80:])
    model = TensorClassifier().fit(X[:80], y[:80], sample_weight=np.where(y[:80], 9, 1))
    assert_allclose(np.diff(model.predict_log_proba(X[80:]) - plain), np.log(9), rtol=1e-6)


@pytest.mark.parametrize("gappy_training", [False, True])
def test_missing_entries_are_estimated_from_the_others(rng, gappy_training):
    X, y = smooth(250)
    gappy = np.where(rng.random(X.shape) < 0.4, np.nan, X)
    model = TensorRegressor().fit((gappy if gappy_training else X)[:100], y[:100])
    assert model.score(gappy[100:], y[100:]) > 0.88
    assert np.isfinite(model.predict(np.full((1, 3, 4), np.nan))).all()
    masked = np.ma.masked_array(X[100:], np.isnan(gappy[100:]))
    assert_array_equal(model.predict(masked), model.predict(gappy[100:]))


def test_signals_of_different_lengths_keep_their_frequencies():
    (X, y), (new, truth) = waves(45, (25, 90)), waves(30, (25, 90), seed=1)
    X[0][0, 5] = np.nan
    model = TensorClassifier().fit(X, y)
    assert model.score(new, truth) > 0.95
    assert_allclose(model.predict_proba(new[1][None]), model.predict_proba(new)[1:2], atol=1e-4)


@pytest.mark.parametrize("max_pivots", [None, 40])
def test_intervals_and_probabilities_are_calibrated(max_pivots):
    X, y = smooth(1700)
    model = TensorRegressor(max_pivots=max_pivots).fit(X[:200], y[:200])
    mean, std = model.predict(X[200:], return_std=True)
    assert model.score(X[200:], y[200:]) > 0.93
    assert 0.85 < np.mean(np.abs(mean - y[200:]) < 1.645 * std) < 0.95
    labels = y + np.random.default_rng(9).normal(size=len(y)) > 1
    model = TensorClassifier(max_pivots=max_pivots).fit(X[:200], labels[:200])
    confidence = model.predict_proba(X[200:]).max(1).mean()
    assert confidence == pytest.approx(model.score(X[200:], labels[200:]), abs=0.05)


@pytest.mark.parametrize("max_pivots", [None, 80])
def test_with_groups_recognising_a_person_earns_no_confidence(rng, max_pivots):
    groups = np.arange(320) // 4
    X, y = rng.normal(size=(80, 3, 3))[groups] + 0.05 * rng.normal(size=(320, 3, 3)), groups % 2
    flattered = TensorClassifier(max_pivots=max_pivots).fit(X[:160], y[:160])
    honest = TensorClassifier(max_pivots=max_pivots).fit(X[:160], y[:160], groups[:160])
    assert flattered.validation_score_ > 0.9
    assert honest.validation_score_ < 0.75
    assert honest.predict_proba(X[160:]).max(1).mean() < 0.7


@pytest.mark.parametrize("groups", [None, np.array([0, 1, 0, 2, 2, 2, 3])])
def test_the_evidence_has_the_slopes_and_held_out_scores_of_its_definition(rng, groups):
    points, targets, weights = rng.normal(size=(7, 9)), rng.normal(size=(7, 2)), rng.random(7) + 1
    evidence, kernel, bump = Evidence(targets, weights, groups), points @ points.T, np.cov(points)
    _, slope, in_noise = evidence.loss(kernel, 0.3)
    numeric = approx_fprime([0, 0.3], lambda p: evidence.loss(kernel + p[0] * bump, p[1])[0])
    assert_allclose([np.vdot(slope, bump), in_noise], numeric, rtol=1e-4)
    rest = np.arange(7) != 3 if groups is None else groups != 2
    dual = np.linalg.solve((kernel + np.diag(0.3 / weights))[rest][:, rest], targets[rest])
    assert_allclose(
        evidence.held_out(evidence.inverse(kernel, 0.3)[0])[0][3], kernel[3, rest] @ dual
    )


def test_the_repeats_of_discrete_tensors_are_evidence(rng):
    X = rng.integers(2, size=(120, 2))
    assert TensorClassifier().fit(X, X[:, 0] ^ X[:, 1]).predict_proba(X).max(1).min() > 0.9
    y = rng.random(120) < 0.15 + 0.7 * X[:, 0]
    chances = TensorClassifier().fit(X, y).predict_proba([[0, 0], [1, 1]])[:, 1]
    assert_allclose(chances, [0.15, 0.85], atol=0.12)


def test_copies_are_weights(rng):
    (X, y), copies = smooth(40), rng.integers(3, size=40)
    repeated = TensorRegressor().fit(X.repeat(copies, 0), y.repeat(copies))
    weighted = TensorRegressor().fit(X, y, sample_weight=10 * copies)
    assert_allclose(repeated.predict(X, True), weighted.predict(X, True), atol=1e-8)


@pytest.mark.parametrize(
    "shape", [(1,), (1, 1), (1, 12), (2, 1, 3), (9, 9, 2), (4, 4, 4, 4), (400,)]
)
def test_two_tensors_of_any_shape_give_a_sound_model(rng, shape):
    X = rng.normal(size=(2, *shape))
    model = TensorClassifier(ordered=range(len(shape))).fit(X, ["a", "b"])
    assert model.predict(X).tolist() == ["a", "b"]
    assert np.isnan(model.validation_score_)


def test_constants_and_a_class_of_one_give_sound_models():
    X, y = waves(31)
    X[:, 1], X[:, :, 0], y[30] = 7, np.nan, 9
    assert TensorClassifier().fit(X, y).score(X[:30], y[:30]) == 1
    blank = TensorClassifier(ordered=1).fit(np.ones_like(X), np.arange(31) < 8)
    assert_allclose(blank.predict_proba(X[:2])[:, 1], 8 / 31, atol=0.06)
    mean, std = TensorRegressor().fit(X, np.c_[np.full(31, 0.1), y]).predict(X, return_std=True)
    assert_allclose([mean[:, 0] - 0.1, std[:, 0]], 0, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, {"X": np.full((4, 3), np.inf)}, "infinity"),
        ({}, {"X": np.full((4, 3), np.nan)}, "every entry"),
        ({}, {"X": [np.ones(3)] * 3 + [np.ones((2, 2))]}, "number of modes"),
        ({}, {"y": [0, 1]}, "2 targets, but X has 4"),
        ({}, {"y": [1] * 4}, "one class"),
        ({}, {"groups": [5] * 4}, "one group"),
        ({}, {"sample_weight": [1, -1, 1, 1]}, "not negative"),
        ({"ordered": 1}, {}, "from 0 to 0"),
        ({"mode_names": "ab"}, {}, "1 different names"),
        ({}, {"y": ["a", None, "b", "a"]}, r"y\[1\] is None"),
    ],
)
def test_bad_input_is_named(options, change, message):
    with pytest.raises(ValueError, match=message):
        TensorClassifier(**options).fit(**{"X": np.eye(4, 3), "y": [0, 1, 0, 1]} | change)


def test_a_saved_model_is_the_same_and_refuses_other_shapes(tmp_path, capsys):
    X, y = smooth(30)
    model = TensorRegressor(max_pivots=20, progress=True).fit(X, y)
    assert "30/30" in capsys.readouterr().err
    model.save(tmp_path / "model")
    opened = TensorRegressor.load(tmp_path / "model")
    assert_array_equal(opened.predict(X, True), model.predict(X, True))
    with pytest.raises(ValueError, match=r"for one tensor, pass \[x\]"):
        opened.predict(X[0])
    with pytest.raises(ValueError, match="TensorRegressor.load"):
        TensorClassifier.load(tmp_path / "model")


@pytest.mark.thorough
def test_a_large_fit_stays_within_the_working_memory():
    X, y = waves(4000)
    TensorClassifier().fit(X[:9], y[:9])  # imports and tables are not the fit's
    with config_context(working_memory=2**24):
        tracemalloc.start()
        model = TensorClassifier().fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**24
    assert model.validation_score_ > 0.99


@pytest.mark.slow
def test_real_data(real_data):
    def score(model, name, change):
        with np.load(real_data("tensors") / f"{name}.npz") as data:
            X, y = change(data["X"], data["y"])
            return cross_val_score(model, X, y, cv=PredefinedSplit(data["fold"])).mean()

    def removed(X, y):
        return np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X), y

    assert score(TensorClassifier(), "japanese_vowels", removed) >= 0.95
    assert score(TensorRegressor(), "covid", lambda X, y: (X, np.take([4, 1, 2, 0, 3], y))) >= 0.28
