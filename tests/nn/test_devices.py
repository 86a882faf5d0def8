"""The layers and training on a GPU, real or emulated, against the same on the CPU."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tenskern import nn
from tests.support.training import MODEL, OPTIONS, actions

FEW = {"n_pivots": 2, "n_time_pivots": 2}
PADDING = torch.arange(6) >= torch.tensor([[6], [4], [5]])
# name: (the layer, the shape of its input, its other arguments)
LAYERS = {
    "pooling": (lambda: nn.HigherOrderPooling(5, n_components=3), (3, 6, 5), [PADDING]),
    "covariance": (lambda: nn.HigherOrderPooling(3, order=2, normalize=True), (3, 3, 2, 4), []),
    "sck": (lambda: nn.SCK(2, n_coordinates=1, **FEW), (3, 9, 2, 1), [torch.tensor([9, 7, 8])]),
    "sck+": (lambda: nn.SCKPlus(1, n_coordinates=1, order=2, **FEW), (3, 9, 1, 1), []),
    "head": (lambda: nn.KernelHead((4, 7, 3), 2, 3), (5, 4, 7, 3), []),
    "uktl": (lambda: nn.UKTL(6, 3, **MODEL | {"dropout": 0.0}), (8, 9, 6, 3), []),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_the_cpus_values_and_gradients(torch_gpu, name):
    torch.manual_seed(0)
    build, shape, others = LAYERS[name]
    layer, host, found = build().double(), torch.rand(shape, dtype=torch.float64) * 2 - 1, []
    for device in (torch_gpu.device, "cpu"):
        moved, x = copy.deepcopy(layer).to(device), host.to(device, copy=True).requires_grad_()
        rows = moved(x, *(other.to(device) for other in others))
        rows.sin().sum().backward()
        assert rows.device == x.device
        found.append([rows, x.grad, *(weight.grad for weight in moved.parameters())])
    assert_close(*found, check_device=False, rtol=1e-4, atol=1e-6)


def fit(device, **options):
    sequences, labels, subjects, layout = actions(n_subjects=3)
    options = OPTIONS | {"model": MODEL | {"dropout": 0.0}, "groups": subjects} | options
    return nn.train(sequences, labels, layout, device=device, **options), sequences


@pytest.mark.thorough
def test_training_follows_the_cpus_and_its_file_predicts_on_either(torch_gpu, tmp_path):
    file, options = tmp_path / "run.pt", {"optimizer": "sgd", "validation_groups": [2]}
    fit(torch_gpu.device, checkpoint=file, epochs=1, **options)
    trained, sequences = fit(torch_gpu.device, checkpoint=file, resume=True, **options)
    assert next(trained.model.parameters()).device.type == torch_gpu.device
    for ours, cpus in zip(trained.history, fit("cpu", **options)[0].history, strict=True):
        assert ours | {"seconds": 0} == pytest.approx(cpus | {"seconds": 0}, abs=0.02)
    expected = trained.predict_proba(sequences)
    for device in ("cpu", torch_gpu.device):
        found = nn.load_model(file, device=device).predict_proba(sequences)
        np.testing.assert_allclose(found, expected, atol=5e-3)


@pytest.mark.thorough
def test_the_float16_scaler_backs_off_until_the_gradients_fit(torch_gpu, tmp_path, monkeypatch):
    start = torch.GradScaler.__init__
    monkeypatch.setattr(  # far too large a scale, which falls a thousandfold at each overflow
        torch.GradScaler,
        "__init__",
        lambda self, *args, **kwargs: start(self, *args, 2.0**30, 2.0, 2.0**-10, **kwargs),
    )
    file, before = tmp_path / "run.pt", []

    def weights(record):
        before.append(nn.load_model(file).model.classifier.state_dict())

    options = {"autocast": "float16", "batch_size": 9, "epochs": 4, "keep": "last"}
    trained, _ = fit(torch_gpu.device, checkpoint=file, callback=weights, **options)
    assert 1 <= torch.load(file, weights_only=True)["latest"]["scaler"]["scale"] < 2**30
    assert not all(map(torch.equal, before[0].values(), before[-1].values()))
    assert all(weight.isfinite().all() for weight in trained.model.parameters())
