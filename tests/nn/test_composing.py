"""The pooling layers with the rest of PyTorch: compilers, exporters, vmap and loss scalers."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

from tenskern.datasets import load_msr_action3d
from tenskern.nn import SCK, HigherOrderPooling, SCKPlus
from tenskern.skeleton import preprocess, resample
from tests.support.oracles import relative
from tests.support.whitening import whitened_pool

SMALL = {"n_coordinates": 2, "n_pivots": 2, "n_time_pivots": 2}
LAYERS = {
    "pooling": (partial(HigherOrderPooling, 5, n_components=3, normalize=True), (7, 5)),
    "sck": (partial(SCK, 2, **SMALL), (7, 2, 2)),
    "sck-plus": (partial(SCKPlus, 2, window_lengths=(3, 4), **SMALL), (7, 2, 2)),
}
each = pytest.mark.parametrize(("build", "shape"), LAYERS.values(), ids=LAYERS)
methods = pytest.mark.parametrize("method", ["tepn", "whiten"])


def sample(*shape, dtype=torch.float64):
    return torch.rand(shape, dtype=dtype, generator=torch.Generator().manual_seed(0)) - 0.5


def with_gradients(layer, call, x, *more):
    rows = call(x := x.clone().requires_grad_(), *more)
    return rows, torch.autograd.grad(rows.sin().sum(), [x, *layer.parameters()])


@each
@methods
def test_a_batch_of_no_samples_has_an_empty_gradient(build, shape, method):
    layer = build(method=method, learn="gamma").double()
    rows, (empty, *others) = with_gradients(layer, layer, sample(0, *shape))
    assert (rows.shape, rows.dtype) == ((0, layer.out_features), torch.float64)
    assert empty.shape == (0, *shape)
    assert not any(x.any() for x in others)


@each
@methods
@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
def test_under_autocast_an_overflow_makes_the_scaler_skip_the_step(build, shape, method, bad):
    layer, x = build(method=method), sample(3, *shape, dtype=torch.float32)
    head = torch.nn.Linear(layer.out_features, 1)
    x[1, 2, 0], before, scaler = bad, head.weight.clone(), torch.amp.GradScaler("cpu", 4.0)
    with pytest.raises(ValueError, match="must be finite"):
        layer(x)
    with torch.autocast("cpu", torch.float16):
        rows = layer(x.requires_grad_())
        loss = head(rows).float().square().sum()
    assert rows.isfinite().all(1).tolist() == [True, False, True]
    scaler.scale(loss).backward()
    scaler.step(torch.optim.SGD(head.parameters(), 1.0))
    assert torch.equal(head.weight, before)


def test_under_autocast_scores_count_and_padding_does_not():
    layer, poses, scores = SCKPlus(2, n_scores=2, **SMALL), sample(2, 7, 2, 2), sample(2, 7, 2)
    poses[0, 6] = scores[:, 5] = -torch.inf
    with torch.autocast("cpu", torch.float16):
        assert layer(poses, [5, 7], scores=scores).isfinite().all(1).tolist() == [True, False]


@each
@methods
def test_vmap_gives_each_batch_its_own_values_and_gradients(build, shape, method):
    layer, x = build(method=method, learn="gamma").double(), sample(2, 2, *shape)
    expected = with_gradients(layer, lambda x: torch.stack([layer(y) for y in x]), x)
    torch.testing.assert_close(with_gradients(layer, torch.vmap(layer), x), expected)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pooling", {"method": "whiten"}),
        ("sck", {"learn": ("gamma", "bandwidth")}),
        ("sck-plus", {"method": "whiten", "gamma": 0.5, "ridge": 0.1}),
    ],
)
def test_one_graph_with_its_backward_pass_and_an_export(name, options):
    torch.compiler.reset()
    build, shape = LAYERS[name]
    layer, x = build(**options).double(), sample(2, *shape)
    more = torch.arange(7) >= torch.tensor([[7], [5]]) if len(shape) == 2 else [7, 5]
    expected = with_gradients(layer, layer, x, more)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(with_gradients(layer, compiled, x, more), expected)
    exported = torch.export.export(layer, (0.5 * x, more)).module()
    torch.testing.assert_close(exported(x, more), expected[0])


@pytest.mark.thorough
def test_lengths_as_a_tensor_cannot_be_traced():
    torch.compiler.reset()
    layer, x, lengths = SCK(2, method="whiten", **SMALL), sample(2, 7, 2, 2), torch.tensor([7, 5])
    for traced in (
        lambda: torch.vmap(layer)(x[None], lengths[None]),
        lambda: torch.export.export(layer, (x, lengths)),
        lambda: torch.compile(layer, fullgraph=True, backend="eager")(x, lengths),
    ):
        with pytest.raises((ValueError, RuntimeError), match="pass lengths as a list of ints"):
            traced()
    in_pieces = torch.compile(layer, backend="eager")
    torch.testing.assert_close(in_pieces(x, lengths), layer(x, lengths))


@pytest.mark.thorough
def test_an_export_before_any_eager_call_leaves_no_fake_constant():
    code = """
import torch
from tenskern import config_context
from tenskern.nn import HigherOrderPooling
x = torch.randn(2, 9, 8)
with config_context(check_values=False):
    exported = torch.export.export(HigherOrderPooling(8, order=2), (x,))
rows = HigherOrderPooling(8, order=2)(x)
assert type(rows) is torch.Tensor
torch.testing.assert_close(rows, exported.module()(x))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("masked", "options"),
    [
        (False, {"gamma": 0.5}),
        (True, {"gamma": 0.36, "centre": True, "learn": "gamma"}),
    ],
)
def test_onnxruntime_gives_the_same_values_at_any_batch_size(tmp_path, masked, options):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    layer = HigherOrderPooling(6, n_components=4, method="whiten", normalize=masked, **options)

    def inputs(count):
        x = sample(count, 6, 3, 3, dtype=torch.float32)
        x[1:2] = 0
        padding = torch.arange(9).view(3, 3) >= 9 - torch.arange(count)[:, None, None]
        return {"x": x} | ({"padding_mask": padding} if masked else {})

    shapes, file = {name: {0: "batch"} for name in inputs(3)}, tmp_path / "layer.onnx"
    torch.onnx.export(layer.eval(), (), file, kwargs=inputs(3), dynamic_shapes=shapes)
    session = runtime.InferenceSession(file, providers=["CPUExecutionProvider"])
    for given in map(inputs, (1, 6)):
        (rows,) = session.run(None, {name: x.numpy() for name, x in given.items()})
        assert relative(rows, layer(**given).detach().numpy()) < 1e-4


def test_a_learned_reduction_serves_at_a_backbones_width():
    layer = HigherOrderPooling(2048, n_components=16, method="whiten", centre=True, ridge=0.01)
    maps = sample(2, 2048, 7, 7, dtype=torch.float32).relu()
    rows, gradients = with_gradients(layer, layer, maps)
    reduced = (layer.reduction.weight.detach().double() @ maps.flatten(2).double()).mT.numpy()
    expected = [whitened_pool(x, centre=True, ridge=0.01) for x in reduced]
    assert relative(rows.detach().numpy(), expected) < 1e-4
    assert all(x.isfinite().all() and x.any() for x in gradients)


@pytest.mark.thorough
def test_no_real_sequence_rules_the_gradient_of_whitened_sck(real_data):
    data = load_msr_action3d(real_data("msr_action3d"))
    poses = preprocess(data.sequences[::17][:32], data.layout)
    poses = torch.tensor(np.array(resample(poses, 30)), dtype=torch.float32)
    matrices = torch.eye(3).repeat(32, 1, 1, 1).requires_grad_()  # one for each sequence
    rows = SCK(20, method="whiten")(poses @ matrices)
    (rows @ sample(rows.shape[1], dtype=torch.float32)).sum().backward()
    norms = matrices.grad.flatten(1).norm(dim=1)
    assert 0 < norms.max() <= 3 * norms.median()
