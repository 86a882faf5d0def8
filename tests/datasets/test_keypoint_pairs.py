"""Keypoints in JSON that are (x, y) pairs: eighteen of them must not become twelve triples."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tenskern.datasets import read_openpose, read_sequences
from tenskern.skeleton import COCO17, OPENPOSE18
from tests.support.skeleton_files import write_openpose


def standing(rng, joints):
    """Three frames of a narrow, tall body in the middle of the image, in fractions of it."""
    return rng.uniform((0.45, 0.1), (0.55, 0.9), (3, joints, 2))


def results(file, people, **more):
    entries = [
        {"image_id": t, "keypoints": x.tolist(), **{key: y[t].tolist() for key, y in more.items()}}
        for t, x in enumerate(people)
    ]
    file.write_text(json.dumps(entries))
    return file


@pytest.mark.parametrize("scale", [1, 64, 640])
@pytest.mark.parametrize("joints", [17, 18, 21, 26, 33])
def test_pairs_and_triples_are_told_apart(tmp_path, rng, joints, scale):
    x, scores = scale * standing(rng, joints), rng.uniform(0.3, 1, (3, joints, 1))
    for people in (x, np.dstack([x, scores])):
        for form in (people, people.reshape(3, -1)):
            found = read_sequences(results(tmp_path / "a.json", form))
            assert_array_equal(found.sequences, [x[None]])
            assert found.layout == (COCO17 if joints == 17 else None)


def test_lost_joints_and_separate_scores(tmp_path, rng):
    x, scores = standing(rng, 18), rng.uniform(size=(3, 18))
    x[:, 14:] = scores[:, 14:] = 0
    found = read_sequences(results(tmp_path / "a.json", x.reshape(3, -1)))
    assert_array_equal(found.sequences, [[np.where(x, x, np.nan)]])
    file = results(tmp_path / "a.json", x, keypoint_scores=scores)
    found = read_sequences(file, min_confidence=0.5)
    assert_array_equal(found.sequences, [[np.where(scores[..., None] > 0.5, x, np.nan)]])
    with pytest.raises(ValueError, match="entry 0: keypoint_scores has 17 numbers for 18 joints"):
        read_sequences(results(file, x, keypoint_scores=scores[:, 1:]))


def test_doubt_is_named_and_options_settle_it(tmp_path, rng):
    file = results(tmp_path / "a.json", flat := rng.uniform(0.1, 0.9, (9, 36)))
    pairs, triples = flat.reshape(1, 1, 9, 18, 2), flat.reshape(1, 1, 9, 12, 3)[..., :2]
    with pytest.warns(UserWarning, match=r"a\.json: .* 12 triples .* 18 \(x, y\) pairs.*columns="):
        assert_array_equal(read_sequences(file).sequences, triples)
    assert_array_equal(read_sequences(file, columns="x,y,confidence").sequences, triples)
    assert_array_equal(read_sequences(file, columns="x,y").sequences, pairs)
    assert_array_equal(read_sequences(file, layout=OPENPOSE18).sequences, pairs)
    results(tmp_path / "b.json", standing(rng, 18))
    with pytest.raises(ValueError, match=r"has 18 joints .* could be 18 \(x, y\) pairs"):
        read_sequences(tmp_path)
    with pytest.raises(ValueError, match=r"entry 0: .* is no confidence.*columns='x,y'"):
        read_sequences(results(file, 640 * flat))


def test_columns_that_are_meant_for_arrays_leave_plain_triples_alone(tmp_path, rng):
    x = standing(rng, 18)
    file = results(tmp_path / "a.json", np.dstack([x, np.ones((3, 18))]).reshape(3, -1))
    for columns in ("x,y", "y,x,confidence"):
        assert_array_equal(read_sequences(file, columns=columns).sequences, [x[None]])


@pytest.mark.parametrize("joints", [17, 33])
def test_four_numbers_a_joint_are_not_taken_for_pairs(tmp_path, rng, joints):
    rest = rng.uniform((-0.3, 0.9), (0.3, 1), (3, joints, 2))
    file = results(tmp_path / "a.json", np.dstack([standing(rng, joints), rest]).reshape(3, -1))
    with pytest.raises(ValueError, match=f"4 numbers for each of {joints} joints"):
        read_sequences(file)


def test_an_entry_that_lacks_a_number_is_blamed(tmp_path, rng):
    first, *others = rng.uniform(size=(3, 51))
    with pytest.raises(ValueError, match="entry 0: keypoints has 50 numbers, not 3"):
        read_sequences(results(tmp_path / "a.json", [first[:-1], *others]))


@pytest.mark.parametrize("joints", [18, 21])
def test_pairs_in_the_form_of_openpose_are_refused(tmp_path, rng, joints):
    write_openpose(tmp_path, dict(enumerate(standing(rng, joints)[:, None])))
    for read in (read_openpose, read_sequences):
        with pytest.raises(ValueError, match=rf"seems to hold {joints} \(x, y\) pairs"):
            read(tmp_path)


def test_twelve_doubtful_triples_in_the_form_of_openpose_are_read_with_a_warning(tmp_path, rng):
    people = rng.uniform(0.1, 0.9, (9, 1, 12, 3))
    write_openpose(tmp_path, dict(enumerate(people)))
    for read in (read_openpose, lambda path: read_sequences(path).sequences[0]):
        with pytest.warns(UserWarning, match=r"12 triples .* could be 18 \(x, y\) pairs"):
            assert_array_equal(read(tmp_path), people[..., :2].swapaxes(0, 1))


def test_the_count_of_separate_scores_settles_the_doubt(tmp_path, rng):
    flat = rng.uniform(0.1, 0.9, (9, 36))
    file = results(tmp_path / "a.json", flat, keypoint_scores=np.ones((9, 18)))
    assert_array_equal(read_sequences(file).sequences, flat.reshape(1, 1, 9, 18, 2))


def test_triples_with_separate_scores(tmp_path, rng):
    x, scores = standing(rng, 17), rng.uniform(size=(3, 17))
    for thirds in (scores, np.full_like(scores, 2)):
        file = results(tmp_path / "a.json", np.dstack([x, thirds]), keypoint_scores=scores)
        found = read_sequences(file, min_confidence=0.5)
        assert_array_equal(found.sequences, [[np.where(scores[..., None] > 0.5, x, np.nan)]])


def test_depths_are_not_taken_for_confidences_in_silence(tmp_path, rng):
    people = np.dstack([standing(rng, 17), rng.uniform(-0.3, 0.3, (3, 17))])
    with pytest.raises(ValueError, match=r"entry 0: .* keypoint_scores has 1; .* are depths"):
        read_sequences(results(tmp_path / "a.json", people, keypoint_scores=np.ones((3, 17))))
    with pytest.warns(UserWarning, match=r"entry 0: -0\.\d+ is read as a confidence.* are depths"):
        read_sequences(results(tmp_path / "a.json", people))
