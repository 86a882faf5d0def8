import numpy as np
import pytest
import tensorly as tl
import torch

from tenskern._arrays import _ops, config_context
from tenskern.nn import HigherOrderPooling


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


def literal(vectors, order, gamma):
    """The dense normalised moment of (n, d) vectors, by NumPy's SVD."""
    letters = "ijk"[:order]
    moment = np.einsum(",".join("n" + x for x in letters) + "->" + letters, *[vectors] * order)
    basis = np.linalg.svd(moment.reshape(len(moment), -1))[0]
    turn = {2: "ij,ia,jb->ab", 3: "ijk,ia,jb,kc->abc"}[order]
    core = np.einsum(turn, moment / len(vectors), *[basis] * order)
    core = np.where(np.abs(core) > 1e-13, np.sign(core) * np.abs(core) ** gamma, 0)
    return np.einsum(turn, core, *[basis.T] * order)


@pytest.mark.parametrize("order", [2, 3])
def test_dot_products_are_those_of_the_normalised_moments(order):
    maps, layer = randn(3, 4, 5, 6), HigherOrderPooling(4, 0.4, order=order, method="tepn")
    rows = layer(maps).numpy()
    dense = np.stack([literal(x.reshape(4, -1).T, order, 0.4).ravel() for x in maps.numpy()])
    assert rows.shape == (3, layer.out_features) == (3, {2: 10, 3: 20}[order])
    np.testing.assert_allclose(rows @ rows.T, dense @ dense.T, atol=1e-10)


def test_every_arrangement_of_the_axes_agrees():
    maps = randn(2, 4, 3, 6)
    expected = HigherOrderPooling(4)(maps)
    for x, axis in [
        (maps.flatten(2).mT, None),
        (maps.flatten(2), 1),
        (maps.movedim(1, -1), -1),
        (maps.reshape(2, 4, 3, 2, 3), None),
    ]:
        torch.testing.assert_close(HigherOrderPooling(4, channel_axis=axis)(x), expected)


@pytest.mark.parametrize("order", [2, 3])
def test_a_padded_sample_gives_what_it_does_alone(order):
    layer = HigherOrderPooling(6, order=order, n_components=4, normalize=True).double()
    lengths = [9, 5, 2, 0]
    padding = torch.arange(9) >= torch.tensor(lengths)[:, None]
    tokens = randn(4, 9, 6).masked_fill(padding[..., None], torch.nan).requires_grad_()
    rows = layer(tokens, padding)
    for i, length in enumerate(lengths[:-1]):
        torch.testing.assert_close(rows[i], layer(tokens[i : i + 1, :length])[0])
    assert rows.norm(dim=1).tolist() == pytest.approx([1, 1, 1, 0])
    rows.sum().backward()
    assert tokens.grad[~padding].abs().min() > 0 == tokens.grad[padding].abs().max()
    assert layer.reduction.weight.grad.isfinite().all()


@pytest.mark.parametrize("order", [2, 3])
def test_gradient_against_finite_differences(order):
    layer = HigherOrderPooling(3, order=order, normalize=True)
    padding = torch.arange(6) >= torch.tensor([[6], [4]])
    assert torch.autograd.gradcheck(lambda x: layer(x, padding), randn(2, 6, 3).requires_grad_())


@pytest.mark.parametrize("autocast", [None, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("order", [2, 3])
def test_degenerate_input_has_finite_gradients(device, order, autocast):
    base = randn(8, 6, dtype=torch.float32)
    padded = torch.cat([base[:2], torch.zeros(6, 6)])
    cases = [base * 0, base * 0 + 1, padded, base[:2].repeat(4, 1), base[:, :3].repeat(1, 2)]
    for components in (None, 5):
        x = torch.stack(cases).to(device).requires_grad_()
        layer = HigherOrderPooling(6, order=order, n_components=components, normalize=True)
        with torch.autocast(device, autocast, enabled=autocast is not None):
            rows = layer.to(device)(x)
        rows.float().sum().backward()
        assert all(
            y.isfinite().all() for y in (rows, x.grad, *(p.grad for p in layer.parameters()))
        )


def test_float16_overflows_neither_under_autocast_nor_when_normalised(device):
    x = torch.full((1, 5, 1), 4096.0, dtype=torch.float16, device=device)
    torch.testing.assert_close(HigherOrderPooling(1, normalize=True)(x), x.new_ones(1, 1))
    with torch.autocast(device, torch.float16):
        rows = HigherOrderPooling(1, ridge=0)(x)
    assert rows.item() == pytest.approx(4096**1.5)


def test_compiling_leaves_the_operator_alone():
    graphs, layer, x = [], HigherOrderPooling(4, n_components=3).double(), randn(2, 6, 4)
    compiled = torch.compile(layer, backend=lambda graph, _: graphs.append(graph) or graph)
    torch.testing.assert_close(compiled(x), layer(x))
    assert 1 <= len(graphs) <= 2


def test_the_global_backend_does_not_matter(be):
    x = randn(2, 7, 3).requires_grad_()
    rows = HigherOrderPooling(3, 1.0, order=2, weighted=False)(x)
    rows.sum().backward()
    torch.testing.assert_close(rows[:, 0], x[..., 0].square().mean(1))
    assert tl.get_backend() == be.name


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_to_sets_the_dtype(dtype):
    layer = HigherOrderPooling(5, n_components=3).to(dtype)
    assert layer(randn(2, 5, 3, 3, dtype=dtype)).dtype == dtype
    assert list(layer.state_dict()) == ["_extra_state", "reduction.weight"]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ([torch.ones(2, 4, 9)], ValueError, "9 channels on axis -1.*channel_axis="),
        ([torch.ones(2, 4)], ValueError, "at least one axis to pool over"),
        ([np.ones((2, 9, 4))], TypeError, "must be a torch.Tensor"),
        ([torch.ones(2, 9, 4), torch.ones(2, 9, dtype=int)], TypeError, "pass mask == 0"),
        ([torch.ones(2, 9, 4), torch.ones(9, dtype=bool)], ValueError, r"needs \(2, 9\)"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        HigherOrderPooling(4)(*arguments)


@pytest.mark.parametrize("option", [{"gamma": -1}, {"n_components": 0}, {"channel_axis": 0}])
def test_bad_options_fail_when_built(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        HigherOrderPooling(4, **option)


def test_an_emulated_gpu_is_never_waited_for():
    from torch._subclasses.fake_tensor import FakeTensorMode

    try:
        with FakeTensorMode(allow_non_fake_inputs=True), config_context(check_values=False):
            with torch.device("meta"):
                layer = HigherOrderPooling(6, n_components=4, normalize=True)
                x, padding = torch.empty(2, 9, 6), torch.empty(2, 9, dtype=bool)
            layer(x, padding).sum().backward()
    finally:
        _ops._table.cache_clear()
    assert layer.reduction.weight.grad.device == x.device
