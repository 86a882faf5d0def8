"""The kernel head and its four layers."""

import copy

import numpy as np
import pytest
import tensorly as tl
import torch
from torch.testing import assert_close

from tenskern.backend import config_context
from tenskern.grassmann import ModeSubspaces
from tenskern.kernels import nystroem_features, sum_product_kernel
from tenskern.nn import KernelHead, ModeSubspaceLayer, Nystroem, SigmaNet, SumProductKernel

SHAPE, RANK = (4, 14, 3), (2, 3, 2)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def tensors(count, shape=SHAPE):
    return torch.randn(count, *shape, dtype=torch.float64)


def subspaces(count):
    return ModeSubspaceLayer(RANK)(tensors(count))


def shaken(module):
    """In float64, with its parameters away from their start."""
    with torch.no_grad():
        for parameter in module.double().parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return module


def literal_sigma(net, mode, basis):
    """The paper's fully connected layer on the whole projector."""
    branch = net.branches[mode]
    dense = (branch.gain[:, None, None] * branch.weight.mT @ branch.weight).flatten(1)
    return 0.25 + 1.75 * torch.sigmoid(dense @ (basis @ basis.T).flatten() + branch.bias)


def literal_kernel(x, y, net, mu, bandwidth):
    """The paper's Eq. 25 for two tensors."""
    factors = []
    for mode, rank in enumerate(RANK):
        sides = []
        for tensor in (x, y):
            basis = torch.linalg.svd(tensor.movedim(mode, 0).flatten(1), False).U[:, :rank]
            sides.append(basis / (literal_sigma(net, mode, basis) if net else 1) @ basis.T)
        factors.append(torch.exp(-(sides[0] - sides[1]).square().sum() / (2 * bandwidth**2)))
    return mu * sum(factors) + (1 - mu) * torch.stack(factors).prod()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("combine", "mu"), [("both", 0.3), ("sum", 1), ("product", 0)])
def test_the_kernel_is_the_papers(combine, mu, weighted):
    x, y, layer = tensors(3), tensors(2), ModeSubspaceLayer(RANK)
    net = shaken(SigmaNet(SHAPE, RANK)) if weighted else None
    kernel = SumProductKernel(bandwidth=1.5, mu=0.3, combine=combine, uncertainty=net).double()
    expected = torch.stack([literal_kernel(a, b, net, mu, 1.5) for a in x for b in y])
    assert_close(kernel(layer(x), layer(y)), expected.reshape(3, 2))
    assert_close(kernel(layer(x)), kernel(layer(x), layer(x)))


def test_mu_learns_the_difference_of_sum_and_product():
    kernel, items = SumProductKernel().double(), subspaces(4)
    kernel(items).sum().backward()
    total, product = (SumProductKernel(combine=word)(items).sum() for word in ("sum", "product"))
    assert_close(kernel.logit.grad, (total - product) / 4)
    assert not list(SumProductKernel(combine="sum").parameters())


def test_a_learned_mu_is_checked_and_keeps_its_gradient_across_tiles(pt):
    items, gradients = subspaces(12), []
    items = ModeSubspaces([basis.to(pt.device) for basis in items.bases])
    for memory in (None, 20_000):
        mu = pt.leaf(0.4)
        with config_context(working_memory=memory):
            sum_product_kernel(items, mu=mu).sum().backward()
        gradients.append(mu.grad)
    assert_close(*gradients)
    with pytest.raises(ValueError, match="mu must be from 0 to 1, got 1.5"):
        sum_product_kernel(items, mu=pt.leaf(1.5))


def test_the_ridge_of_nystroem_features(rng):
    x, z = rng.normal(size=(5, 3)), rng.normal(size=(4, 3))
    features = nystroem_features(x, z, kernel=lambda a, b: a @ b.T, ridge=0.1)
    among = z @ z.T + 0.1 * np.mean(np.sum(z * z, axis=1)) * np.eye(4)
    np.testing.assert_allclose(features @ features.T, x @ z.T @ np.linalg.solve(among, z @ x.T))


def test_uncertainty_starts_near_one_and_ignores_the_choice_of_basis():
    net, items = SigmaNet(SHAPE, RANK).double(), subspaces(5)
    assert all((sigma - 1).abs().max() < 0.15 for sigma in net(items))
    turns = [torch.linalg.qr(tensors(5, (rank, rank))).Q for rank in RANK]
    turned = ModeSubspaces([u @ q for u, q in zip(items.bases, turns, strict=True)])
    assert_close(shaken(net)(turned), net(items))


def test_both_penalties():
    net, items = shaken(SigmaNet(SHAPE, RANK)), subspaces(3)
    columns = torch.cat(net(items), 1).T.tolist()
    batch = sum(np.log((s + 1) / (sum(column) + 1)) for column in columns for s in column)
    assert net.penalty(items).item() == pytest.approx(batch / 3)
    assert net.penalty(items, kind="likelihood").item() == pytest.approx(np.log(columns).sum() / 3)


def test_with_every_item_a_pivot_the_features_give_the_centred_kernel():
    items, layer = subspaces(6), Nystroem(SHAPE, RANK, 6, ridge=0).double().eval()
    layer.refresh([items[:4], items[4:]])
    features, centre = layer(items), torch.eye(6, dtype=torch.float64) - 1 / 6
    assert_close(features @ features.T, centre @ layer.kernel(items) @ centre)


def test_pivots_are_the_centres_of_clusters():
    centres, layer = tensors(3), Nystroem(SHAPE, RANK, 3).double()
    items = ModeSubspaceLayer(RANK)(centres.repeat(40, 1, 1, 1) + 0.01 * tensors(120))
    layer.refresh(items[i : i + 10] for i in range(0, 120, 10))  # more than the sample holds
    similarity = SumProductKernel(combine="product")(ModeSubspaceLayer(RANK)(centres), layer.pivots)
    assert similarity.amax(1).min() > 0.99


def test_a_refresh_keeps_the_features_that_a_classifier_knows():
    items, layer = subspaces(8), Nystroem(SHAPE, RANK, 8).double().eval()
    layer.refresh([items])
    before, pivots = layer(items), layer.pivots.bases[1].clone()
    layer.refresh([items[torch.arange(8).flip(0)]])
    assert (layer.pivots.bases[1] - pivots).abs().max() > 0.1
    assert_close(layer(items), before)


def test_until_a_refresh_the_first_training_items_are_the_pivots():
    items, layer = subspaces(9), Nystroem(SHAPE, RANK, 5).double()
    layer.eval()(items[6:])
    total = sum(layer.train()(items[i : i + 3]).sum() for i in (0, 3, 6))
    total.backward()  # although the buffers changed after the first two calls
    assert_close(layer.pivots.bases, items[:5].bases)


def test_the_running_mean_follows_training_and_never_the_batch_at_hand():
    layer, items = Nystroem(SHAPE, RANK, 4).double(), subspaces(6)
    layer.refresh([subspaces(10)])
    before = copy.deepcopy(layer).eval()(items)
    assert_close(layer(items), before)
    assert_close(layer.eval()(items), before - 0.1 * before.mean(0))
    assert_close(layer(items[2:3]), layer(items)[2:3])


def test_the_heads_gradients_are_right():
    head = shaken(KernelHead((3, 7, 2), (2, 2, 1), 3)).eval()
    head.refresh([tensors(6, (3, 7, 2))])
    names, weights = zip(*head.named_parameters(), strict=True)

    def features(x, *values):
        return torch.func.functional_call(head, dict(zip(names, values, strict=True)), x)

    x = tensors(2, (3, 7, 2)).requires_grad_()
    assert torch.autograd.gradcheck(features, (x, *weights), fast_mode=True)


def test_modalities_are_fused_over_all_their_modes():
    head = KernelHead([SHAPE, (5, 6)], [RANK, 2], 4, bandwidth=2.0, uncertainty=False).double()
    x, y = tensors(4).requires_grad_(), tensors(4, (5, 6)).requires_grad_()
    apart = [ModeSubspaceLayer(RANK)(x), ModeSubspaceLayer(2)(y)]
    sums, products = (
        [SumProductKernel(bandwidth=2.0, combine=word)(each) for each in apart]
        for word in ("sum", "product")
    )
    expected = (sums[0] + sums[1] + products[0] * products[1]) / 2
    assert_close(head.nystroem.kernel(head.subspaces((x, y))), expected)
    head([x, y]).square().sum().backward()
    assert min(x.grad.abs().max(), y.grad.abs().max()) > 0
    assert head.penalty([x, y]) == 0


def test_the_head_learns_on_a_convolutional_encoder():
    labels = torch.arange(24) % 2
    stripes = torch.arange(8).sin().expand(8, 8)
    images = torch.stack([stripes, stripes.T])[labels, None] + 0.3 * torch.randn(24, 1, 8, 8)
    layers = torch.nn.Conv2d(1, 4, 3), KernelHead((4, 6, 6), 2, 8), torch.nn.Linear(8, 2)
    network = torch.nn.Sequential(*layers)
    optimizer = torch.optim.Adam(network.parameters(), 0.05)
    for _ in range(10):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(images[:16]), labels[:16]).backward()
        optimizer.step()
    assert network.eval()(images[16:]).argmax(1).tolist() == labels[16:].tolist()


def test_any_backend_gives_the_same_features(be):
    head, x = KernelHead(SHAPE, RANK, 4).double().eval(), tensors(6).requires_grad_()
    head.refresh([x])
    found = head(x)
    (found.sum() + head.penalty(x)).backward()
    assert tl.get_backend() == be.name
    with tl.backend_context("pytorch"):
        assert_close(found, head(x))


@pytest.mark.thorough
def test_evaluation_stays_on_the_device_and_reads_nothing_back():
    from torch._subclasses.fake_tensor import FakeTensorMode

    from tenskern._arrays._ops import _table

    head = KernelHead(SHAPE, RANK, 4).eval().to("meta")
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), config_context(check_values=False):
            x = torch.empty(5, *SHAPE, device="meta", requires_grad=True)
            assert torch.autograd.grad(head(x).sum(), x)[0].device.type == "meta"
    finally:
        _table.cache_clear()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: KernelHead((3, 50, 60), 4), ValueError, "mode 0, of size 3"),
        (lambda: KernelHead((8,), 2), ValueError, "at least two modes"),
        (lambda: KernelHead(8, 2), TypeError, "shape must list"),
        (lambda: KernelHead([SHAPE, SHAPE], RANK), ValueError, "2 modalities"),
        (lambda: KernelHead(SHAPE, 2, 0), ValueError, "n_pivots must be at least 1"),
        (lambda: KernelHead(SHAPE, 2, 3)(tensors(2)[0]), ValueError, "batch axis comes first"),
        (lambda: KernelHead(SHAPE, 2, 3)(tensors(2).numpy()), TypeError, "torch tensor"),
        (lambda: KernelHead(SHAPE, 2, 3)(tensors(2) / 0), ValueError, "must be finite"),
        (lambda: KernelHead([SHAPE] * 2, 2, 3)([tensors(2), tensors(3)]), ValueError, "one batch"),
        (lambda: KernelHead(SHAPE, 2, 3).refresh(tensors(2)), TypeError, r"as \[x\]"),
        (lambda: KernelHead(SHAPE, 2, 3).refresh([]), ValueError, "batches is empty"),
        (lambda: KernelHead(SHAPE, 2, uncertainty=False).uncertainty(None), ValueError, "=True"),
        (lambda: SumProductKernel(mu=1), ValueError, 'combine="sum"'),
        (lambda: SigmaNet(SHAPE, 2)(subspaces(2)), ValueError, "built for a batch"),
        (lambda: Nystroem(SHAPE, 2, 3)(tensors(2)), TypeError, "ModeSubspaceLayer first"),
        (lambda: ModeSubspaceLayer(2)(torch.ones(3, 3)), ValueError, r"x\[None\]"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def _refreshed_head():
    torch.manual_seed(0)
    head, x = KernelHead((4, 5), 2, 3).double(), torch.randn(6, 4, 5, dtype=torch.float64)
    head.refresh([x])
    return head, x.flip(0)[:4].mul(1 + torch.rand(4, 4, 5)).requires_grad_()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_moves_the_running_mean_once(reentrant):
    from torch.utils.checkpoint import checkpoint

    (plain, x), (repeated, y) = _refreshed_head(), _refreshed_head()
    plain(x)[:, 0].sum().backward()
    checkpoint(repeated, y, use_reentrant=reentrant)[:, 0].sum().backward()
    torch.testing.assert_close(repeated.state_dict(), plain.state_dict())
    torch.testing.assert_close(y.grad, x.grad)


def test_under_autocast_an_overflow_passes_through_for_the_loss_scaler():
    head, x = _refreshed_head()
    before, x = head.float().nystroem.centring.mean.clone(), x.detach().half()
    x[1, 0, 0] = torch.inf
    with torch.autocast("cpu", dtype=torch.float16):
        assert head(x).isfinite().all(1).tolist() == [True, False, True, True]
    torch.testing.assert_close(head.nystroem.centring.mean, before)


@pytest.mark.thorough
def test_the_head_compiles_in_training_mode_and_exports():
    (plain, x), (head, y) = _refreshed_head(), _refreshed_head()
    for each in (plain, head):
        each.nystroem.n_seen.fill_(1)
    results = plain(x), torch.compile(head, fullgraph=True, backend="aot_eager")(y)
    torch.testing.assert_close(*results)
    sum(result[:, 0].sum() for result in results).backward()
    torch.testing.assert_close((y.grad, head.state_dict()), (x.grad, plain.state_dict()))
    program = torch.export.export(head.eval(), (y.detach(),)).module()
    torch.testing.assert_close(program(2 + y), plain.eval()(2 + x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_in_training_mode_a_transform_gives_the_same_and_moves_no_statistics():
    (head, x), (plain, y) = _refreshed_head(), _refreshed_head()
    x, expected = x.detach(), plain.eval()(y)
    (expected**2).sum().backward()
    each = torch.vmap(torch.func.grad(lambda item: (head(item[None]) ** 2).sum()))(x)
    assert_close(each, y.grad)
    features, change = torch.func.jvp(head, (x,), (y.grad,))
    assert_close(features, expected)
    assert_close((2 * features * change).sum(), (y.grad**2).sum())
    assert_close(head.state_dict(), plain.state_dict())


@pytest.mark.thorough
def test_an_exported_head_takes_any_batch_size():
    head, x = _refreshed_head()
    sizes = ({0: torch.export.Dim("batch", min=2)},)
    program = torch.export.export(head.eval(), (x.detach()[:3],), dynamic_shapes=sizes).module()
    assert_close(program(torch.cat([x, 2 + x])), head(torch.cat([x, 2 + x])))
