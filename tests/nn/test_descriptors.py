import copy

import numpy as np
import pytest
import torch

from tenskern._arrays._ops import using_backend
from tenskern.descriptors import sck, sck_plus
from tenskern.nn import SCK, SCKPlus

SMALL = {"n_pivots": 2, "n_time_pivots": 2}
WHITENED = {"method": "whiten", **SMALL}
LENGTHS = [9, 4, 1]
both = pytest.mark.parametrize("kind", [SCK, SCKPlus])


@pytest.mark.parametrize(("kind", "function"), [(SCK, sck), (SCKPlus, sck_plus)])
def test_a_padded_batch_gives_each_sequences_own_descriptor(be, rng, kind, function):
    poses = rng.uniform(-1, 1, (3, 9, 4, 2))
    with using_backend("numpy"):
        alone = [function([x[:n]], **WHITENED)[0] for x, n in zip(poses, LENGTHS, strict=True)]
    padding = torch.arange(9) >= torch.tensor(LENGTHS)[:, None]
    x = torch.tensor(poses).masked_fill(padding[..., None, None], torch.nan).requires_grad_()
    layer = copy.deepcopy(kind(4, n_coordinates=2, **SMALL))
    rows = layer(x, torch.tensor(LENGTHS))
    assert rows.shape == (3, layer.out_features)
    np.testing.assert_allclose(rows.detach(), alone, atol=1e-5)
    torch.testing.assert_close(layer([y[:n] for y, n in zip(x, LENGTHS, strict=True)]), rows)
    rows.sum().backward()
    assert x.grad[~padding].abs().min() > 0 == x.grad[padding].abs().max()


def test_scores_are_cut_too_and_carry_gradients(rng):
    poses, scores = torch.tensor(rng.uniform(-1, 1, (2, 4, 1, 2))), rng.uniform(1, 2, (2, 4, 2))
    options = {"order": 2, "window_lengths": (2, 3), **SMALL}
    layer = SCKPlus(1, n_coordinates=2, n_scores={"rgb": 2}, **options)
    rows = layer(poses, [4, 3], scores={"rgb": torch.tensor(scores)})
    expected = sck_plus([poses[1, :3].numpy()], scores=[scores[1, :3]], method="whiten", **options)
    np.testing.assert_allclose(rows[1:], expected, atol=1e-7)
    assert rows.shape[1] == layer.out_features
    assert torch.autograd.gradcheck(
        lambda x: layer(poses, [4, 3], scores={"rgb": x}),
        torch.tensor(scores, requires_grad=True),
        fast_mode=True,
    )


@both
@pytest.mark.parametrize("autocast", [False, True])
def test_degenerate_input_trains_beside_another_network(device, rng, kind, autocast):
    base = torch.tensor(rng.uniform(-1, 1, (8, 2, 3)), dtype=torch.float32, device=device)
    padded = torch.cat([base[:2], 0 * base[2:]])
    x = torch.stack([0 * base, 0 * base + 0.3, padded, base[:2].repeat(4, 1, 1)]).requires_grad_()
    layer, other = kind(2, normalize=True), torch.nn.Linear(48, 5, device=device)
    classifier = torch.nn.Linear(layer.out_features + 5, 2, device=device)
    with torch.autocast(device, enabled=autocast):
        rows = layer(x)
        logits = classifier(torch.cat([rows, other(x.flatten(1))], dim=1))
    logits.float().square().sum().backward()
    assert rows.norm(dim=1).tolist() == pytest.approx([1] * 4, abs=1e-5)
    assert x.grad.isfinite().all()


@both
@pytest.mark.parametrize(
    ("shape", "lengths", "message"),
    [
        ((2, 5, 3, 3), None, r"built for \(frames, 4, 3\)"),
        ((5, 4, 3), None, "pass a batch"),
        ((2, 5, 4, 3), [5], "lengths has shape"),
        ((2, 5, 4, 3), [5, 6], r"lengths\[1\] is 6"),
        ((2, 5, 4, 3), [5, 0], r"lengths\[1\] must be at least 1"),
    ],
)
def test_bad_input(kind, shape, lengths, message):
    with pytest.raises(ValueError, match=message):
        kind(4, **SMALL)(torch.zeros(shape), lengths)


def test_options_and_streams_are_checked():
    with pytest.raises(TypeError, match="n_pivot"):
        SCK(4, n_pivot=3)
    with pytest.raises(ValueError, match="n_scores= and scores= agree"):
        SCKPlus(4, **SMALL)(torch.zeros(1, 5, 4, 3), scores=torch.zeros(1, 5, 2))
