import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenskern import config_context
from tenskern.datasets import load_msr_action3d, make_actions
from tenskern.descriptors import sck_plus
from tenskern.skeleton import preprocess
from tests.support import oracles, window_oracles
from tests.support.oracles import pack, relative, tepn
from tests.support.window_oracles import joint_features, window_moment

SMALL = {"n_pivots": 2, "n_time_pivots": 2}


@pytest.fixture(scope="module", params=["generated", "real"])
def smooth(request):
    """Sequences whose tensors have singular values over a dozen decades, with the SVD's answer."""
    if request.param == "real":
        data = load_msr_action3d(request.getfixturevalue("real_data")("msr_action3d"))
    else:
        data = make_actions(n_subjects=1, n_repeats=1, noise=0.001)
    x, y = (x[:, [6, 12, 19]] for x in preprocess(data.sequences[:2], data.layout))
    sequences = [x, y[::4], x[:6], y[:3], y[:1]]
    return sequences, [window_oracles.sck_plus(x) for x in sequences]


@pytest.mark.parametrize(("dtype", "bound"), [("float64", 2e-4), ("float32", 1e-3)])
def test_agrees_with_listed_windows_and_an_svd(be, smooth, dtype, bound):
    sequences, expected = smooth
    actual = be.numpy(sck_plus(be.arrays(sequences, dtype)), dtype)
    assert max(map(relative, actual, expected)) < bound


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("stride", [1, 3])
def test_window_options_at_every_order(be, rng, order, stride):
    sequences = [rng.uniform(-1, 1, (n, 2, 2)) for n in (12, 600, 4, 2)]
    counts, widths, weights = (2, 3, 2), (0.4, 0.6, 0.7), (0.1, 0.25, 0.05)
    actual = sck_plus(
        be.arrays(sequences),
        gamma=0.9,
        order=order,
        window_lengths=[7, 3, 4],
        stride=stride,
        n_pivots=2,
        n_time_pivots=counts,
        time_bandwidth=widths,
        time_weight=weights,
    )
    windows = {"lengths": [3, 4, 7], "counts": counts, "widths": widths, "weights": weights}
    for row, x in zip(be.numpy(actual), sequences, strict=True):
        moments = [
            window_moment(f, order, stride=stride, **windows) for f in joint_features(x, 2, 0.6)
        ]
        assert relative(row, np.concatenate([pack(tepn(m, 0.9)) for m in moments])) < 1e-9


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"gamma": 1}, pack),
        ({"gamma": 1, "weighted": False}, lambda x: pack(x, weighted=False)),
        ({"method": "sepn"}, lambda x: pack(oracles.symmetrize(oracles.sepn(x, 0.36)))),
        ({"method": "sepn-cut"}, lambda x: pack(oracles.sepn(x, 0.36))),
        ({"function": "sigme", "gamma": 20}, lambda x: pack(tepn(x, 20, "sigme"))),
        ({"entry_gamma": 0.5}, lambda x: pack(oracles.spow(tepn(x, 0.36), 0.5))),
    ],
)
def test_pooling_options(be, rng, options, expected):
    x = rng.uniform(-1, 1, (40, 1, 2))
    moment = window_moment(joint_features(x, 2)[0], counts=(2, 2, 2))
    assert (
        relative(be.numpy(sck_plus(be.arrays([x]), **SMALL, **options))[0], expected(moment)) < 1e-8
    )


@pytest.mark.parametrize("rectify", [True, False])
@pytest.mark.parametrize("scale", [1, 30])
def test_scores_alone(be, rng, rectify, scale):
    scores = [scale * rng.normal(size=(n, 4)) for n in (30, 19)]
    actual = be.numpy(sck_plus(scores=be.arrays(scores), rectify=rectify, n_time_pivots=2))
    for row, x in zip(actual, scores, strict=True):
        moment = window_moment(0.5**0.5 * (x.clip(0) if rectify else x), counts=(2, 2, 2))
        assert relative(row, pack(tepn(moment, 0.36))) < 1e-6


def test_joints_with_two_weighted_streams(be, rng):
    x, rgb, flow = rng.uniform(-1, 1, (25, 2, 2)), rng.random((25, 3)), rng.random((25, 2))
    actual = sck_plus(
        be.arrays([x]),
        scores={"rgb": be.arrays([rgb]), "flow": [flow]},
        modality_weights={"flow": 1, "joints": 5, "rgb": 4},
        **SMALL,
    )
    features = [
        np.hstack([f, 0.2**0.5 * rgb, 0.05**0.5 * flow]) for f in joint_features(x, 2, 0.25)
    ]
    expected = [pack(tepn(window_moment(f, counts=(2, 2, 2)), 0.36)) for f in features]
    assert relative(be.numpy(actual)[0], np.concatenate(expected)) < 1e-8


@pytest.mark.parametrize(
    ("shape", "options", "size"),
    [
        ((15, 3), {}, 60900),
        ((20, 3), {}, 81200),
        ((25, 3), {}, 101500),
        ((18, 2), {"n_pivots": 10}, 117810),
    ],
)
def test_has_the_papers_sizes(shape, options, size):
    assert sck_plus(np.zeros((1, 7, *shape)), **options).shape == (1, size)


def test_scores_have_the_papers_size(rng):
    assert sck_plus(scores=rng.random((1, 7, 60))).shape == (1, 67525)


@pytest.mark.parametrize("working_memory", [1, 300_000])
def test_a_sequence_does_not_depend_on_its_company_or_on_chunks(be, rng, working_memory):
    sequences = be.arrays([rng.uniform(-1, 1, (n, 3, 2)) for n in (20, 31, 20, 17)])
    alone = np.vstack([be.numpy(sck_plus([x], **SMALL)) for x in sequences])
    with config_context(working_memory=working_memory):
        assert_allclose(be.numpy(sck_plus(sequences, **SMALL)), alone, atol=1e-9)


def test_refuses_millimetres_and_warns_of_less(be, rng):
    x = rng.normal(size=(6, 3, 3))
    with pytest.raises(ValueError, match="far outside the pivots' range"):
        sck_plus(be.arrays([1e3 * x]))
    with pytest.warns(UserWarning, match="far outside the pivots' range") as caught:
        sck_plus(be.arrays([3 * x]))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sequences": None}, "nothing to describe"),
        ({"scores": np.ones((3, 7, 2))}, "scores has 3 items but sequences has 2"),
        ({"scores": [np.ones((7, 2)), np.ones((5, 2))]}, r"scores\[1\] has 5 frames"),
        ({"scores": {"rgb": np.ones((7, 2))}}, r"scores\['rgb'\]\[0\] has shape \(2,\)"),
        ({"scores": {"joints": np.ones((2, 7, 2))}}, "pass joints as sequences"),
        ({"scores": np.full((2, 7, 2), np.nan)}, r"scores\[0\]\[0, 0\] is nan"),
        ({"scores": np.full((2, 7, 2), 1e200)}, "rescale it"),
        ({"modality_weights": {"rgb": 1}}, r"keys \['joints'\]"),
        ({"modality_weights": {"joints": 0}}, "all zero"),
        ({"window_lengths": []}, "window_lengths"),
        ({"window_lengths": [4, 4]}, "each once"),
        ({"window_lengths": [0]}, "window_lengths"),
        ({"stride": 0}, "stride"),
        ({"time_weight": (0.5, 0.5, 0.5)}, "sum to at most 1"),
        ({"n_time_pivots": (5, 5)}, "one number or three"),
    ],
)
def test_names_what_is_wrong(arguments, message):
    with pytest.raises(ValueError, match=message):
        sck_plus(**{"sequences": np.zeros((2, 7, 1, 2))} | arguments)


@pytest.mark.parametrize("working_memory", [1, None])
def test_gradcheck(pt, rng, working_memory):
    from torch.autograd import gradcheck

    inputs = [pt.leaf(rng.uniform(0.1, 1, s)) for s in ((9, 2, 2), (12, 2, 2), (9, 2), (12, 2))]

    def describe(*x):
        return sck_plus(x[:2], scores=x[2:], gamma=0.7, window_lengths=(3, 5), **SMALL)

    with config_context(working_memory=working_memory):
        assert gradcheck(describe, inputs, fast_mode=True)


def test_unequal_time_weights_untie_a_still_joint_of_29_frames(be):
    still, weights = np.zeros((29, 1, 3)), (0.15, 0.2, 0.15)
    expected = pack(tepn(window_moment(joint_features(still)[0], weights=weights), 0.36))
    assert relative(be.numpy(sck_plus(be.arrays([still]), time_weight=weights))[0], expected) < 5e-4
