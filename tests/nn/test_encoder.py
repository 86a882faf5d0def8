"""UKTL's preprocessing and its transformer, against literal loops."""

from itertools import combinations

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tenskern.nn import _all_triplets
from tenskern.nn._encoder import HoTLayer, choose_triplets
from tenskern.nn._skeletons import normalised
from tenskern.skeleton import resample


def prepared(x, n_frames, timing="repeat", scale="axis"):
    return normalised(torch.tensor(x)[None, None], n_frames, 1, timing, scale)[0][0].numpy()


def scaled(x):
    x = x - x[:, 1:2]
    return x / np.abs(x).max(axis=(0, 1))


@pytest.mark.parametrize(
    ("frames", "taken"),
    [(1, [0] * 5), (3, [0, 1, 2, 0, 1]), (5, [0, 1, 2, 3, 4]), (13, [0, 3, 6, 9, 12])],
)
def test_short_sequences_repeat_and_long_ones_are_sampled(rng, frames, taken):
    x = rng.normal(size=(frames, 4, 3)) * [1, 10, 100]
    np.testing.assert_allclose(prepared(x, 5), scaled(x[taken]), atol=1e-12)


@pytest.mark.parametrize("frames", [1, 4, 23])
def test_stretching_interpolates(rng, frames):
    x = rng.normal(size=(frames, 4, 2))
    np.testing.assert_allclose(prepared(x, 7, "stretch"), scaled(resample([x], 7)[0]), atol=1e-12)


def test_motion_timing_follows_the_smoothed_path(rng):
    x = rng.normal(size=(12, 4, 3))
    x[:6] = x[0]  # a pause
    x -= x[:, 1:2]
    smooth = np.array([x[np.clip([t - 1, t, t + 1], 0, 11)].mean(axis=0) for t in range(12)])
    path = np.cumsum([0, *map(np.linalg.norm, np.diff(smooth, axis=0))])
    clock = np.linspace(0, 1, 12)
    progress = 0.9 * path / path[-1] + 0.1 * clock
    expected = np.apply_along_axis(lambda values: np.interp(clock, progress, values), 0, x)
    expected /= 2 * np.sqrt(np.mean(expected**2))
    np.testing.assert_allclose(prepared(x, 12, "motion", "body"), expected, atol=1e-12)


def test_missing_joints_and_frames(rng):
    x = rng.normal(size=(5, 4, 3))
    gaps, filled = x.copy(), x.copy()
    gaps[0, 2, 0], filled[0, 2] = np.nan, x[0, 1]
    gaps[1, 1], filled[1, 1] = np.nan, x[1, [0, 2, 3]].mean(axis=0)
    gaps[2], gaps[3] = np.nan, 0
    np.testing.assert_allclose(prepared(gaps, 3), scaled(filled[[0, 1, 4]]), atol=1e-12)


@pytest.mark.parametrize("members", [1, 3])
def test_a_transformer_layer(members):
    torch.manual_seed(0)
    layer, nodes = HoTLayer(6, 2, members).double(), torch.randn(2, 5, 6, dtype=torch.float64)
    edges = list(combinations(range(5), members))
    found = layer(nodes, torch.tensor(edges) if members > 1 else None)
    for h, rows in zip(layer.norm(nodes), found, strict=True):
        keys, values = layer.keys_values(h).view(5, 2, 2, 3).unbind(1)
        for edge, row in zip(edges, rows, strict=True):
            q, r = sum(layer.queries(h[j]).chunk(members)[i] for i, j in enumerate(edge)).chunk(2)
            heads = [
                (keys[:, n] @ part / 3**0.5).softmax(0) @ values[:, n]
                for n, part in enumerate(q.chunk(2))
            ]
            y = r + layer.out(torch.cat(heads))
            assert_close(row, y + layer.mlp(y))


def test_triplets_are_all_there_or_evenly_spread():
    every = list(combinations(range(20), 3))
    assert choose_triplets(20, 1140) == every
    some = choose_triplets(20, 40)
    assert len(set(some) & set(every)) == 40
    assert np.ptp(np.bincount(np.ravel(some))) <= 2


@pytest.mark.parametrize(
    ("dtype", "sharpness", "tolerance"),
    [(torch.float64, 1, 1e-12), (torch.float32, 3, 1e-5), (torch.float32, 1000, 1e-5)],
)
def test_the_route_for_all_triplets_gives_the_layers_values_and_gradients(
    monkeypatch, dtype, sharpness, tolerance
):
    monkeypatch.setattr(_all_triplets, "_CHUNK_ENTRIES", 4000)
    torch.manual_seed(0)
    layer, edges = HoTLayer(8, 2, 3).to(dtype), torch.tensor(choose_triplets(12, 220))
    with torch.no_grad():
        for parameter in layer.mlp[0].parameters():
            parameter.normal_()
        layer.keys_values.weight *= sharpness  # at 1000 the product of attentions underflows
    nodes = torch.randn(5, 12, 8, dtype=dtype, requires_grad=True)

    def results():
        y = layer(nodes, edges)
        return y, *torch.autograd.grad(y.sin().sum(), [nodes, *layer.parameters()])

    found, calls = results(), []
    layer.out.register_forward_hook(lambda *_: calls.append(1))  # so the modules must run
    expected = results()
    assert calls
    assert torch.equal(found[0], expected[0]) == (sharpness == 1000)
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() <= tolerance * other.norm()
