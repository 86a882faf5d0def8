import numpy as np
import pytest

from tenskern.learn import ActionClassifier
from tests.support.actions import UPPER, people, take_of

FRAMES = (22, 30)


@pytest.fixture(scope="module")
def model():
    return ActionClassifier(UPPER).fit(*people(0, 4, frames=FRAMES))


@pytest.fixture(scope="module")
def take():
    clips, labels, _ = people(1, 1, frames=FRAMES)
    return *take_of(clips), labels.tolist()


def assert_found(segments, spans, labels):
    assert [x.label for x in segments] == labels
    for x, (start, stop) in zip(segments, spans, strict=True):
        assert min(x.stop, stop) - max(x.start, start) > 0.6 * max(stop - start, x.stop - x.start)


def test_a_stream_gives_detects_segments_within_its_delay(model, take):
    frames, spans, labels = take
    expected = model.detect(frames)
    assert_found(expected, spans, labels)
    stream, found, buffer = model.stream(), [], np.empty_like(frames[0])
    for count, frame in enumerate(frames, 1):
        buffer[:] = frame  # a camera reuses its memory
        for segment in stream.push(None if np.isnan(frame).all() else buffer):
            assert 0 <= count - segment.stop <= stream.delay
            found.append(segment)
    assert len(found) >= 2
    assert found + stream.close() == expected
    assert len(held := stream._finders[0]._frames) == 0 < held.maxlen <= 2 * stream.delay
    assert stream.close() == []
    with pytest.raises(ValueError, match="closed"):
        stream.push(frames[0])


def test_rests_lost_frames_and_bystanders_are_no_actions(model, take, rng):
    frames, spans, labels = take
    frames = frames.copy()
    for start, _ in spans:
        frames[start - 25 : start] = frames[start] + rng.normal(0, 0.005, (25, 6, 3))
    frames[::5] = 0
    bystander = np.full_like(frames, np.nan)
    bystander[40:90] = frames[1] + 1
    assert_found(model.detect(np.stack([frames, bystander])), spans, labels)


def test_a_segment_does_not_leap_over_empty_frames(model, take):
    frames, ((start, stop), *_), labels = take
    clip = frames[start:stop]
    glimpse = np.concatenate([clip[[0, 0]], np.full((6, 6, 3), np.nan), clip])
    assert [(x.label, x.start >= 8) for x in model.detect(glimpse)] == [(labels[0], True)]


def test_another_frame_rate_is_stated(model, take):
    frames, spans, labels = take
    slow = frames[: spans[1][1]].repeat(3, axis=0)
    assert_found(model.detect(slow, rate=3), 3 * np.array(spans[:2]), labels[:2])


def test_clips_that_are_all_alike_are_found_between_the_windows_steps(rng):
    rest = people(0, 1, frames=FRAMES)[0][0][0]

    def reach(joint, frames):
        x = rest + rng.normal(0, 0.002, (frames, 6, 3))
        x[:, joint, 1] += 0.5 * np.sin(np.linspace(0, np.pi, frames)) * (joint > 0)
        return x

    y = [3, 4] * 6
    model = ActionClassifier(UPPER).fit(
        [reach(j, rng.integers(28, 42)) for j in y], y, np.arange(12) // 4
    )
    take = np.concatenate([reach(joint, 35) for joint in (0, 3, 0, 4, 0)])
    assert not model.detect(take, threshold=model.threshold_)
    assert [x.label for x in model.detect(take)] == [3, 4]


def test_a_held_pose_is_one_segment(rng):
    X, y, groups = people(0, 3, ["raise both arms", "bow"], FRAMES)
    poses = [x[len(x) // 2] + rng.normal(0, 0.003, (26, 6, 3)) for x in X]
    model = ActionClassifier(UPPER).fit(poses, y, groups)
    held = poses[0][0] + rng.normal(0, 0.003, (150, 6, 3))
    assert_found(model.detect(held), [(0, 150)], [y[0]])


def test_detect_takes_the_frames_that_a_stream_does(model, take):
    frames, nobody = take[0][15:55], (None, np.array([]))
    listed = [nobody[i % 2] if np.isnan(x).all() else x for i, x in enumerate(frames)]
    assert model.detect(listed) == model.detect(frames) != []
    assert model.detect(list(nobody)) == []


def test_short_and_empty_takes(model, take):
    frames, ((start, stop), *_), labels = take
    assert_found(model.detect(frames[start:stop]), [(0, stop - start)], labels[:1])
    assert model.detect(frames[start : stop - 9], threshold=0.99) == []
    for nothing in (frames[:0], frames[:start], frames[start : start + 1], np.zeros((0, 9, 6, 3))):
        assert model.detect(nothing) == []


def test_a_bad_frame_is_refused_and_not_counted(model):
    stream = model.stream()
    for frame, message in [
        (np.ones((6, 2)), r"shape \(6, 2\), but this model needs \(6, 3\)"),
        (np.full((6, 3), np.inf), "infinity"),
        ([[1, 2, 3], [1]], "one array"),
        ("frame", "array of numbers"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            stream.push(frame)
    assert stream.push([]) == stream.push(np.empty((0, 6, 3))) == []
    assert stream._count == 2
    for options in ({"threshold": 0}, {"threshold": np.nan}, {"rate": 0}, {"rate": 1e6}):
        with pytest.raises(ValueError, match=next(iter(options))):
            model.stream(**options)
