"""UKTL's preprocessing and its transformer, against literal loops."""

from itertools import combinations

import numpy as np
import pytest
import torch
from torch.testing import assert_close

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
