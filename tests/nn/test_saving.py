"""A state_dict carries the options that decide what the weights after a layer mean."""

import copy
import pickle
from functools import partial

import pytest

torch = pytest.importorskip("torch")

from tenskern import learn, nn  # noqa: E402
from tenskern.backend import TooLargeError  # noqa: E402

POSES = torch.rand(2, 9, 2, 3, generator=torch.Generator().manual_seed(0)) - 0.5
LAYERS = {
    "pooling": partial(nn.HigherOrderPooling, 3, channel_axis=-1),
    "sck": partial(nn.SCK, 2, n_pivots=2, n_time_pivots=2),
    "sck-plus": partial(nn.SCKPlus, 2, n_pivots=2, n_time_pivots=(2, 2, 2)),
}
each_layer = pytest.mark.parametrize("build", LAYERS.values(), ids=LAYERS)


@each_layer
def test_layers_whiten_unless_the_function_needs_tepn(build):
    assert torch.equal(build()(POSES), build(method="whiten")(POSES))
    maxexp = {"gamma": 5.0, "function": "maxexp"}
    assert torch.equal(build(**maxexp)(POSES), build(method="tepn", **maxexp)(POSES))


def test_the_namesakes_agree():
    tokens = POSES.flatten(1, 2).double()
    expected = torch.as_tensor(learn.HigherOrderPooling().fit_transform(tokens.numpy()))
    torch.testing.assert_close(nn.HigherOrderPooling(3)(tokens), expected)


@each_layer
@pytest.mark.parametrize(
    "options",
    [
        {"method": "tepn", "gamma": 0.7, "normalize": True},
        {"function": "maxexp", "gamma": 4.0, "learn": "gamma"},
        {"ridge": 0.1, "centre": True},
    ],
)
def test_weights_bring_their_options(build, options):
    trained, fresh = build(**options), build(learn=options.get("learn", ()))
    weights = trained.state_dict()
    assert all(isinstance(x, torch.Tensor) for x in weights.values())
    fresh.load_state_dict({key: (x + x + x) / 3 for key, x in weights.items()})  # as if averaged
    for layer in (fresh, copy.deepcopy(fresh), pickle.loads(pickle.dumps(fresh))):
        torch.testing.assert_close(layer(POSES), trained(POSES))


@each_layer
def test_weights_of_another_length_or_with_a_damaged_record_are_refused(build):
    with pytest.raises(ValueError, match="with order=2, whose output has another length"):
        build().load_state_dict(build(order=2).state_dict())
    with pytest.raises(ValueError, match="is damaged"):
        build().load_state_dict({key: x // 2 for key, x in build().state_dict().items()})


def test_weights_of_other_layers_leave_the_method_alone():
    layer = nn.HigherOrderPooling(3, n_components=2)
    layer.load_state_dict({}, strict=False)
    assert layer.options["method"] == "whiten"


@each_layer
@pytest.mark.parametrize("names", [("backbone", "pool", "head"), ("backbone", "head", "pool")])
def test_a_backbones_weights_are_told_from_those_of_an_old_model(build, names):
    def method_after(*loads):
        layers = {name: build() if name == "pool" else torch.nn.Linear(2, 2) for name in names}
        model = torch.nn.ModuleDict(layers)
        saved = model.state_dict()
        for parts in loads:
            model.load_state_dict({k: saved[k] for k in saved if k.startswith(parts)}, strict=False)
        return model["pool"].options["method"]

    assert method_after("backbone") == "whiten"
    assert method_after(("backbone", "head")) == "tepn"
    assert method_after("pool", ("backbone", "head")) == "whiten"  # shards of a new model


def test_a_layer_that_nothing_could_follow_is_refused():
    with pytest.raises(TooLargeError, match=r"5\.7 GB .* limit is 1\.1 GB; pass n_components"):
        nn.HigherOrderPooling(2048)
    assert nn.HigherOrderPooling(2048, order=2).out_features == 2048 * 2049 // 2
