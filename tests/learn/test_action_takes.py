"""Learning from takes, labelling frames, counting, several people, and explanations."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern.datasets import make_actions
from tenskern.learn import ActionClassifier
from tenskern.skeleton import mirror
from tests.support.actions import ACTIONS, ANIMAL, UPPER, animals, marked_take, people

FRAMES = (22, 30)


def painted(spans, count):
    labels = np.full(count, None)
    for start, stop, label in spans:
        labels[start:stop] = label
    return labels


def streamed(model, frames):
    stream, found = model.stream(), []
    for count, frame in enumerate(frames, 1):
        for segment in stream.push(frame):
            assert 0 <= count - segment.stop <= stream.delay
            found.append(segment)
    return found + stream.close()


@pytest.fixture(scope="module")
def of_clips():
    return ActionClassifier(UPPER).fit(*people(0, 4, frames=FRAMES))


@pytest.fixture(scope="module")
def of_takes():
    return ActionClassifier(UPPER).fit_recordings(*zip(*map(marked_take, range(4)), strict=True))


@pytest.fixture(scope="module")
def of_animals():
    takes, spans = zip(*map(animals, range(2)), strict=True)
    return ActionClassifier(ANIMAL).fit_recordings(takes, spans, unlabelled=True)


def test_time_between_spans_is_background(of_takes, tmp_path):
    take, spans = marked_take(9)
    of_takes.save(tmp_path / "model")
    model = ActionClassifier.load(tmp_path / "model")
    labels = model.label_frames(take)
    assert labels.dtype == object
    assert np.mean(labels == painted(spans, len(take))) > 0.8
    assert (labels == of_takes.label_frames(take)).all()
    found = model.detect(take)
    assert [x.label for x in found] == [x[2] for x in spans]
    assert streamed(model, take) == found
    slow = model.label_frames(1000 * take.repeat(2, axis=0), rate=2)
    assert np.mean(slow[::2] == labels) > 0.9


def test_behaviours_of_any_length_are_labelled_whoever_is_listed_first(of_animals):
    take, spans = animals(5)
    labels = of_animals.label_frames(take)
    assert None not in labels.tolist()
    assert np.mean(labels == painted(spans, take.shape[1])) > 0.85
    shuffled = [x[:: (-1) ** i] for i, x in enumerate(take.swapaxes(0, 1))]
    assert (of_animals.label_frames(shuffled) == labels).all()
    assert [x[:3] for x in streamed(of_animals, shuffled)] == [
        x[:3] for x in of_animals.detect(take)
    ]
    assert of_animals.label_frames([None] * 3).tolist() == [None] * 3
    assert of_animals.label_frames(take[:, :0]).tolist() == []


def test_frames_are_labelled_for_the_other_hand_too(of_takes):
    take, spans = marked_take(9)
    (mirrored,) = mirror([take], UPPER)
    assert np.mean(of_takes.label_frames(mirrored) == painted(spans, len(take))) > 0.8
    assert [x.label for x in of_takes.detect(mirrored)] == [x[2] for x in spans]


def test_frames_are_labelled_at_a_desk_that_hides_the_centre(rng):
    data = make_actions(n_subjects=4, n_repeats=1, frames=FRAMES, noise=0.01)
    takes, spans = [], []
    for subject in np.unique(data.subjects):
        take, own = np.zeros((0, 20, 3)), []
        for i in np.flatnonzero(data.subjects == subject):
            if (label := data.class_names[data.labels[i]]) in ACTIONS[:3]:
                clip = data.sequences[i]
                take = np.r_[take, clip[0] + rng.normal(0, 0.01, (25, 20, 3)), clip]
                own.append((len(take) - len(clip), len(take), label))
        takes.append(take)
        spans.append(own)
    model = ActionClassifier(data.layout).fit_recordings(takes[:3], spans[:3])
    below = [any(x in name for x in ("hip", "knee", "ankle", "foot")) for name in data.layout.names]
    assert below[data.layout.centre]
    take[:, below] = np.nan
    labels = model.label_frames(take)
    assert [labels[(a + b) // 2] for a, b, _ in own] == [x[2] for x in own]
    assert np.mean(labels == painted(own, len(take))) > 0.75
    assert streamed(model, take) == model.detect(take)


def test_one_marked_class_is_told_from_the_background(tmp_path):
    takes, spans = zip(*map(marked_take, [0, 1, 2, 9]), strict=True)
    bows = [[x for x in own if x[2] == "bow"] for own in spans]
    ActionClassifier(UPPER).fit_recordings(takes[:3], bows[:3]).save(tmp_path / "model")
    model = ActionClassifier.load(tmp_path / "model")
    assert np.mean(model.label_frames(takes[3]) == painted(bows[3], len(takes[3]))) > 0.9
    ((start, stop, label, _),) = model.detect(takes[3])
    assert (label, bows[3][0][0] < (start + stop) / 2 < bows[3][0][1]) == ("bow", True)
    with pytest.raises(ValueError, match="no background"):
        model.fit_recordings(takes, bows, unlabelled=True)
    with pytest.raises(ValueError, match="no span"):
        model.fit_recordings(takes, [[]] * 4)


def test_a_fit_to_clips_forgets_the_takes(of_takes):
    model = pickle.loads(pickle.dumps(of_takes)).fit(*people(0, 2, ["punch", "bow"], FRAMES))
    assert set(model.label_frames(marked_take(9)[0][:120])) <= {None, "punch", "bow"}


@pytest.mark.parametrize(
    ("span", "message"),
    [
        ((20, 41, "b"), "outside its take of 40 frames"),
        ((-1, 2, "b"), "outside its take"),
        ((30, 20, "b"), "stop must come after"),
        ((9, 20, "b"), r"overlaps spans\[1\]\[0\]"),
        ((10.5, 20, "b"), "whole frames"),
        ((10, 20), r"\(start, stop, label\)"),
        ((10, 20, None), "no label"),
        ((10, 20, np.float32("nan")), "no label"),
        (np.array((30, 20, "b"), "i8,i8,U1")[()], "stop must come after"),
    ],
)
def test_a_bad_span_is_named(span, message):
    take = marked_take(0)[0][:40]
    with pytest.raises(ValueError, match=rf"spans\[1\]\[1\] .*{message}"):
        ActionClassifier(UPPER).fit_recordings([take, take], [[], [(2, 10, "a"), span]])


def test_a_take_without_a_list_of_spans_is_named():
    take = marked_take(0)[0][:40]
    with pytest.raises(ValueError, match=r"spans\[1\] must be a list"):
        ActionClassifier(UPPER).fit_recordings([take, take], [[(2, 10, "a")], None])


@pytest.mark.parametrize("pause", [0, 20])
def test_repetitions_are_counted(of_clips, pause, rng, monkeypatch):
    monkeypatch.setattr("tenskern.learn._action._counting._BLOCK", 50)
    (clip,), _, _ = people(1, 1, ["raise both arms"], FRAMES)
    take = np.concatenate([clip, clip[-1:].repeat(pause, axis=0)] * 5)
    assert of_clips.count(take + rng.normal(0, 0.003, take.shape)) == {"raise both arms": 5}


def test_a_stream_names_an_action_at_once_and_settles_it_at_a_rest(of_clips, rng):
    (clip,), _, _ = people(1, 1, ["bow"], FRAMES)
    stream = of_clips.stream()
    assert stream.current is None
    assert not [x for frame in clip for x in stream.push(frame)]
    assert (stream.current.label, stream.current.stop > len(clip) - 8) == ("bow", True)
    rest = clip[-1] + rng.normal(0, 0.003, (30, 6, 3))
    assert [x.label for frame in rest for x in stream.push(frame)] == ["bow"]
    assert stream.delay > 40
    assert (stream.current, stream.close()) == (None, [])


def test_each_person_has_their_own_segments(of_clips, rng):
    clips, labels, _ = people(1, 1, ["punch", "bow"], (26, 26))
    frames = np.stack([clips[0], clips[1] + [2, 0, 0]], axis=1)
    frames[1:] = [rng.permutation(x) for x in frames[1:]]
    assert sorted((x.body, x.label) for x in of_clips.detect(list(frames))) == [*enumerate(labels)]


def in_any_order(bodies, rng):
    return np.stack([rng.permutation(frame) for frame in bodies.swapaxes(0, 1)], axis=1)


def test_a_person_who_changes_places_in_the_training_takes_stays_one_person(of_takes, rng):
    takes, spans = zip(*map(marked_take, range(4)), strict=True)
    takes = [in_any_order(np.stack([x, 0 * x]), rng) for x in takes]
    model, take = ActionClassifier(UPPER).fit_recordings(takes, spans), marked_take(9)[0]
    assert [x[:3] for x in model.detect(take)] == [x[:3] for x in of_takes.detect(take)]
    assert model.label_frames(take).tolist() == of_takes.label_frames(take).tolist()


def test_a_walker_who_is_listed_first_is_passed_over(of_clips, rng):
    clips, labels, _ = people(1, 1, frames=FRAMES)
    pairs = [
        np.stack([x[0] + np.linspace([-3, 0, 1], [3, 0, 1], len(x))[:, None], x]) for x in clips
    ]
    assert of_clips.predict(pairs).tolist() == labels.tolist()
    shuffled = [in_any_order(x, rng) for x in pairs]
    assert_allclose(of_clips.familiarity(shuffled), of_clips.familiarity(pairs), atol=1e-4)


def test_people_without_legs_are_judged_by_the_joints_that_are_seen(tmp_path):
    train, test = (make_actions(n_subjects=n, n_repeats=1, seed=n) for n in (4, 2))
    ActionClassifier(train.layout).fit(train.sequences, train.labels, train.subjects).save(
        tmp_path / "m"
    )
    model = ActionClassifier.load(tmp_path / "m")
    arms = [i for i, x in enumerate(test.labels) if "arm" in test.class_names[x]]
    legs = [any(x in name for x in ("knee", "ankle", "foot")) for name in test.layout.names]
    seated = [np.where(np.array(legs)[:, None], np.nan, test.sequences[i]) for i in arms]
    assert model.score(seated, test.labels[arms]) >= 0.75
    assert model.is_known(seated).mean() >= 0.75
    assert not model.is_known([seated[0][:1].repeat(30, axis=0)])[0]
    whole = test.sequences[0]
    mixed = model.decision_function([seated[0], whole, seated[1]])
    assert_allclose(mixed[1], model.decision_function([whole])[0], atol=1e-4)


def test_an_explanation_points_at_the_moving_arm_and_its_frames(of_clips):
    (clip,), _, _ = people(1, 1, ["raise arm"], FRAMES)
    padded = np.concatenate([clip[:1].repeat(40, axis=0), clip])
    (parts,) = of_clips.explain([padded])
    assert (parts.label, parts.frames.shape) == ("raise arm", (len(padded),))
    assert parts.joints.argmax() == clip.var(axis=0).sum(axis=1).argmax()
    assert_allclose([parts.joints.sum(), parts.frames.sum()], 1)
    assert parts.frames[:30].sum() < 0.1
