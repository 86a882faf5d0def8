import numpy as np
import pytest

from tenskern.nn._training._presets import recipe_for
from tenskern.nn._training._samples import Preprocessor, augmented
from tenskern.skeleton import Layout

ARMS = Layout(["neck", "left_hand", "right_hand"], [(0, 1), (0, 2)], 0)


def draws(sample, **options):
    recipe = recipe_for("paper", options)
    return [augmented(sample, ARMS, recipe, np.random.default_rng(i)) for i in range(40)]


@pytest.fixture
def sample(rng):
    return rng.normal(size=(2, 20, 3, 3)).astype("float32")


def test_passers_by_are_dropped_and_shorter_bodies_repeat(rng):
    bodies = rng.normal(size=(4, 8, 3, 2))
    bodies[1, 1:] = bodies[2, 3:] = np.nan
    (found,) = Preprocessor(ARMS, 2, 2, {"scale": None})([bodies])
    centred = bodies - bodies[:, :, :1]
    np.testing.assert_allclose(found, [centred[0], centred[2, [0, 1, 2] * 3][:8]], atol=1e-6)


@pytest.mark.parametrize("vertical", [1, 2])
def test_rotation_is_about_the_vertical(sample, vertical):
    angles, depth = [], 3 - vertical
    for x in draws(sample, rotation=30, vertical=vertical):
        np.testing.assert_array_equal(x[..., vertical], sample[..., vertical])
        ratio = (x[..., 0] + 1j * x[..., depth]) / (sample[..., 0] + 1j * sample[..., depth])
        np.testing.assert_allclose(ratio, ratio.mean() / abs(ratio.mean()), atol=1e-5)
        angles.append(np.angle(ratio.mean(), deg=True))
    assert -30 <= min(angles) < -20
    assert 20 < max(angles) <= 30


def test_mirror_swaps_sides_by_chance(sample):
    image = sample[:, :, [0, 2, 1]] * [-1, 1, 1]
    found = draws(sample, mirror=0.5)
    swapped, kept = (sum(np.array_equal(x, y) for x in found) for y in (image, sample))
    assert 10 < swapped == 40 - kept < 30


def test_timing_and_noise_keep_their_bounds(sample):
    cropped = draws(sample, crop=0.2)
    assert {x.shape[1] for x in cropped} == set(range(16, 21))
    assert all(x[0].tobytes() in sample[0].tobytes() for x in cropped)
    assert {x.shape[1] for x in draws(sample, stretch=0.1)} == set(range(18, 23))
    assert np.std(np.array(draws(sample, noise=0.1)) - sample) == pytest.approx(0.1, rel=0.05)
