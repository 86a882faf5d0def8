import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from scipy.spatial.transform import Rotation

from tenskern.backend import TooLargeError
from tenskern.datasets import load_florence3d
from tenskern.skeleton import (
    FLORENCE3D,
    NTU_RGBD,
    Layout,
    estimate_bone_lengths,
    mirror,
    preprocess,
    resample,
    split_bodies,
    temporal_blocks,
)

NAN = np.nan
ARM = Layout(["shoulder", "elbow", "hand"], [(0, 1), (1, 2)], 0)
OPTIONS = st.fixed_dictionaries(
    {
        "centre": st.sampled_from(["frame", "sequence", None]),
        "bones": st.booleans(),
        "align": st.sampled_from(["frame", "sequence", None]),
        "scale": st.sampled_from(["skeleton", "extent", None]),
    }
)


def one(x, layout, **options):
    return preprocess([x], layout, **options)[0]


def poses(seed=0, frames=6):
    return np.random.default_rng(seed).normal(size=(frames, 15, 3))


def test_florence_matches_its_published_normalisation(real_data):
    folder = real_data("florence3d")
    data = load_florence3d(folder)
    records = loadmat(folder / "skeletal_data.mat", simplify_cells=True)["skeletal_data"]
    ours = preprocess(data.sequences, data.layout, align="frame")
    for x, label, subject, record in zip(ours, data.labels, data.subjects, records, strict=True):
        assert (label, subject) == (record["action"], record["subject"])
        assert_allclose(x, record["joint_locations"].T[..., [0, 2, 1]], atol=1e-7)


@pytest.mark.parametrize("align", ["frame", "sequence"])
@pytest.mark.parametrize("centre", ["frame", "sequence"])
@pytest.mark.parametrize("vertical", [1, 2])
def test_place_heading_and_unit_do_not_matter(align, centre, vertical):
    x, turn = poses(), Rotation.from_rotvec(2.5 * np.eye(3)[vertical]).as_matrix()
    options = {"align": align, "centre": centre, "vertical": vertical}
    moved = 1000 * x @ turn.T + (5, -7, 9)
    assert_allclose(one(moved, FLORENCE3D, **options), one(x, FLORENCE3D, **options), atol=1e-11)


def test_alignment_is_a_turn_that_puts_the_hips_along_x():
    x = poses()
    x[2, 12] = x[2, 9]  # no heading of its own
    plain, turned = one(x, FLORENCE3D, bones=False), one(x, FLORENCE3D, bones=False, align="frame")
    across = np.delete(turned[:, 12] - turned[:, 9], 2, axis=0)
    assert (across[:, 0] > 0).all()
    assert_allclose(across[:, 2], 0, atol=1e-14)
    assert_array_equal(turned[..., 1], plain[..., 1])
    assert_allclose(np.linalg.det(turned[:, 3:6]), np.linalg.det(plain[:, 3:6]))
    assert_array_equal(one(x[..., :2], FLORENCE3D, align="frame"), one(x[..., :2], FLORENCE3D))


def test_centring_and_scaling():
    x = np.array([[[2, 0], [2, 3], [6, 3]], [[4, 0], [4, 3], [4, 7]]])
    assert_array_equal(one(x, ARM, centre=None), x)
    assert_array_equal(one(x, ARM, centre="sequence", scale=None), x - (3, 0))
    assert_allclose(one(x, ARM, scale="skeleton"), (x - x[:, :1]) / 7)
    assert_allclose(one(x, ARM, centre="sequence", scale="extent"), (x - (3, 0)) / 7)
    half = Layout(ARM.names, ARM.bones, 0, bone_lengths=[1.5, 2])
    assert_allclose(one(x, half, centre="sequence"), (x - (3, 0)) / 2)


def test_a_lost_joint_follows_its_parent():
    x = np.array([[[t * t, 1], [t * t, 2 + t], [t * t + 1, 2 + t]] for t in range(5)], dtype=float)
    holes = x.copy()
    holes[1:3, 1] = holes[0, 2, 0] = holes[4, 2] = NAN
    assert_allclose(one(holes, ARM, centre=None), x)
    holes = x.copy()
    holes[2, 0] = NAN
    assert_allclose(one(holes, ARM, centre=None), x)
    holes[:, 1] = NAN
    assert_allclose(one(holes, ARM, centre=None), x[:, [0, 0, 2]])
    holes[:, 0] = NAN
    assert_allclose(one(holes, ARM, centre=None), x[:, [2, 2, 2]])


@given(OPTIONS, st.integers(1, 5), st.floats(0, 0.98), st.sampled_from([1e-200, 1, 1e200]))
def test_the_result_is_finite_whatever_is_missing(options, frames, lost, unit):
    x = unit * poses(frames=frames)
    x[np.random.default_rng(1).random(x.shape[:2]) < lost] = NAN
    x[0, 4] = unit
    before = x.copy()
    result = one(x, FLORENCE3D, **options)
    assert result.shape == ((~np.isnan(x).all(axis=(1, 2))).sum(), 15, 3)
    assert np.isfinite(result).all()
    assert_array_equal(x, before)


@given(OPTIONS)
def test_mirroring_commutes_with_preprocessing(options):
    x = [poses()]
    expected = mirror(preprocess(x, FLORENCE3D, **options), FLORENCE3D)
    assert_allclose(preprocess(mirror(x, FLORENCE3D), FLORENCE3D, **options), expected, atol=1e-12)


def test_empty_frames_and_bodies():
    x = poses().astype(np.float32)
    padded = np.concatenate([0 * x[:1], x[:3], NAN * x[:2], x[3:]])
    bodies = np.stack([0 * padded, padded, NAN * padded, padded + 1])
    assert one(bodies, FLORENCE3D).dtype == np.float32
    assert_array_equal(one(bodies, FLORENCE3D), one(x, FLORENCE3D))
    tracks, owners = split_bodies([x, bodies])
    assert owners.tolist() == [0, 1, 1]
    assert_array_equal(tracks[2], padded + 1)
    with pytest.raises(ValueError, match=r"sequences\[1\] has no frame with a body"):
        preprocess([x, bodies[::2]], FLORENCE3D)


def test_estimated_bones_are_symmetric_medians():
    layout = Layout(["left_hand", "neck", "right_hand", "tail"], [(0, 1), (1, 2), (1, 3)], 1)

    def frame(left, right):
        return [[1 - left, 1], [1, 1], [1 + right, 1], [NAN, NAN]]

    sequences = [
        [frame(2, 4), frame(2, NAN), frame(90, 4)],
        [frame(1, 1)],
        [frame(50, 50)],
        [frame(NAN, NAN)],
    ]
    assert_allclose(estimate_bone_lengths(sequences, layout).bone_lengths, [3, 3, 3e-9])
    with pytest.raises(ValueError, match="no bone of any length"):
        estimate_bone_lengths([np.ones((2, 4, 2))], layout)


def test_mirror_keeps_bodies_and_gaps(rng):
    x = rng.normal(size=(2, 4, 25, 3))
    x[1, 2] = NAN
    (image,) = mirror([x], NTU_RGBD)
    assert_array_equal(image[:, :, 7], x[:, :, 11] * (-1, 1, 1))
    assert_array_equal(mirror([image], NTU_RGBD)[0], x)


@given(st.integers(1, 9), st.integers(2, 12))
def test_resampling_is_linear_interpolation(frames, count):
    x, times = poses(frames=frames), np.linspace(0, frames - 1, count)
    expected = np.apply_along_axis(lambda v: np.interp(times, np.arange(frames), v), 0, x)
    assert_allclose(resample([x], count)[0], expected, atol=1e-14)
    assert_allclose(resample([np.stack([x, -x])], count)[0][1], -expected, atol=1e-14)


def test_resampling_never_blends_with_a_gap():
    x = np.array([[[4, 4], [8, 8]], [[0, 0], [0, 0]], [[4, 4], [NAN, NAN]], [[7, 7], [9, 9]]])
    (result,) = resample([x], 10)
    assert_allclose(result[:, 0, 0], [4, 4, 0, 0, 0, 4, 4, 5, 6, 7])
    assert_allclose(result[:, 1, 0], [8, 8, 0, 0, 0, NAN, NAN, NAN, 9, 9])
    assert_array_equal(resample([x[[0, 3]]], 1)[0], [[[5.5, 5.5], [8.5, 8.5]]])


@pytest.mark.parametrize(
    ("frames", "length", "stride", "expected"),
    [
        (4, 2, None, [[0, 1], [2, 3]]),
        (5, 2, None, [[0, 1], [2, 3], [4, 4]]),
        (5, 3, 1, [[0, 1, 2], [1, 2, 3], [2, 3, 4]]),
        (1, 3, 2, [[0, 0, 0]]),
        (6, 1, 4, [[0], [4]]),
    ],
)
def test_temporal_blocks(frames, length, stride, expected):
    x = poses(frames=frames)
    assert_array_equal(temporal_blocks([x], length, stride=stride)[0], x[np.array(expected)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: one(poses()[:, :3], ARM, align="frame"), "needs joints named left_hip"),
        (lambda: one(poses(), FLORENCE3D, scale="unit"), "scale must be one of"),
        (lambda: one(poses(), FLORENCE3D, vertical=3), "vertical must be 0"),
        (lambda: one(poses() + np.inf, FLORENCE3D), r"sequences\[0\]\[0, 0, 0\] is inf"),
        (lambda: one(np.ones((2, 15, 4)), FLORENCE3D), "drop any column of confidences"),
        (lambda: resample(poses(), 4), r"as \[sequence\]"),
        (lambda: resample([poses()[:0]], 4), "has no frames"),
        (lambda: estimate_bone_lengths([], ARM), "sequences is empty"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_more_frames_than_memory_holds_are_refused():
    for function in (resample, temporal_blocks):
        with pytest.raises(TooLargeError, match=r"\(1000000000000, 20, 3\) takes 480,000\.0 GB"):
            function([np.ones((9, 20, 3))], 10**12)
