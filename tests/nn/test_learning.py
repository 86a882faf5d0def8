"""Options that the layers learn."""

import pickle
from functools import partial

import pytest
import torch

from tenskern import nn
from tenskern.kernels import sum_product_kernel

torch.manual_seed(0)
TOKENS, POSES = torch.randn(3, 7, 4), torch.rand(2, 8, 2, 3) - 0.5
SUBSPACES = nn.ModeSubspaceLayer(2)(torch.randn(4, 5, 6))
WHITE = {"method": "whiten", "n_pivots": 2, "n_time_pivots": 2}
POOLED = {"gamma": 0.4, "entry_gamma": 1.0, "ridge": 1e-3}
CASES = {
    "whiten": (partial(nn.HigherOrderPooling, 4, method="whiten"), TOKENS, POOLED),
    "maxexp": (partial(nn.HigherOrderPooling, 4, function="maxexp"), TOKENS, {"gamma": 5.0}),
    "sck": (
        partial(nn.SCK, 2, **WHITE),
        POSES,
        POOLED | {"bandwidth": 0.7, "time_bandwidth": 0.4, "time_weight": 0.3},
    ),
    "sck-plus": (partial(nn.SCKPlus, 2, **WHITE), POSES, POOLED | {"bandwidth": 0.7}),
    "kernel": (
        partial(nn.SumProductKernel, combine="product"),
        SUBSPACES,
        {"bandwidth": 2.0, "mode_weights": [1.0, 0.5]},
    ),
}
each = pytest.mark.parametrize(("build", "x", "starts"), CASES.values(), ids=CASES)


@each
def test_options_start_as_given_move_and_are_saved(build, x, starts):
    fixed, layer = build(**starts), build(**starts, learn=list(starts))
    assert not list(fixed.parameters())
    assert not fixed.learned()
    assert list(dict(layer.named_parameters())) == [f"raw_{name}" for name in starts]
    torch.testing.assert_close(layer(x), fixed(x), atol=1e-4, rtol=1e-4)
    layer(x).square().sum().backward()
    torch.optim.Adam(layer.parameters(), 0.1).step()
    now = {name: value.tolist() for name, value in layer.learned().items()}
    assert all(now[name] != pytest.approx(starts[name], rel=0.01) for name in starts)
    restored = build(**starts, learn=list(starts))
    restored.load_state_dict(layer.state_dict())
    for other in (build(**now), restored, pickle.loads(pickle.dumps(layer))):
        torch.testing.assert_close(other(x), layer(x), atol=1e-4, rtol=1e-4)


@each
def test_no_step_leaves_the_valid_range(build, x, starts):
    for name in starts:
        layer = build(**starts, learn=name)
        for raw in (-1e4, 1e4 if name == "time_weight" else 3):
            layer.get_parameter(f"raw_{name}").data.fill_(raw)
            layer(x).sum().backward()  # the operator checks the range
            assert layer.get_parameter(f"raw_{name}").grad.isfinite().all(), (name, raw)


def test_a_descriptors_defaults_are_the_start():
    learned = nn.SCK(2, learn=("gamma", "bandwidth")).half().learned()
    assert [x.item() for x in learned.values()] == pytest.approx([0.36, 0.6], rel=1e-3)


def test_the_kernel_hands_on_a_bandwidth_and_a_weight_for_each_mode(pt):
    options = {"bandwidth": [1.0, 2.0], "mode_weights": [0.0, 3.0]}
    expected = sum_product_kernel(SUBSPACES, **options)
    torch.testing.assert_close(nn.SumProductKernel(**options)(SUBSPACES), expected)


@pytest.mark.parametrize("name", ["maxexp", "sck", "kernel"])
def test_a_pickle_from_before_these_options_still_runs(name):
    build, x, _ = CASES[name]
    layer = build(gamma=5.0) if name == "maxexp" else build()
    expected = layer(x)
    del layer._ranges
    for key in ("ridge", "centre"):
        getattr(layer, "options", {}).pop(key, None)
    old = pickle.loads(pickle.dumps(layer))
    torch.testing.assert_close(old(x), expected)
    assert "learn" not in repr(old)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (
            partial(nn.HigherOrderPooling, 4, method="tepn"),
            {"learn": "ridge"},
            "one of 'gamma', 'entry_gamma'",
        ),
        (partial(nn.HigherOrderPooling, 4), {"learn": True}, "learn must name some of gamma"),
        (CASES["whiten"][0], {"learn": "ridge", "ridge": 0}, "ridge must start strictly between"),
        (CASES["sck"][0], {"learn": "time_weight", "time_weight": 1}, "between 0 and 1, got 1"),
        (nn.SumProductKernel, {"learn": "mode_weights"}, "pass mode_weights="),
        (nn.SumProductKernel, {"bandwidth": [1, 0]}, "bandwidth must"),
    ],
)
def test_what_cannot_be_learnt_is_refused(build, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(**options)
