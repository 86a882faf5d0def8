"""`KernelHead` with a learned power in place of ranks."""

import copy

import pytest

torch = pytest.importorskip("torch")

from tenskern.nn import KernelHead  # noqa: E402


def refreshed(x, count=6, **options):
    torch.manual_seed(0)
    head = KernelHead([each.shape[1:] for each in x], n_pivots=count, gamma=0.5, **options).double()
    head.refresh([x])
    return head.eval()


def modalities(rng, count=6):
    return [torch.tensor(rng.normal(size=(count, *shape))) for shape in ((3, 4, 2), (5, 3))]


def test_features_give_the_kernel_over_the_modes_of_all_modalities(rng):
    from tenskern.kernels import product_kernel, sum_kernel

    x = modalities(rng)
    head, options = refreshed(x, bandwidth=2.0), {"gamma": 0.5, "bandwidth": 2.0}
    sums, products = ([k(m.numpy(), **options) for m in x] for k in (sum_kernel, product_kernel))
    centre = torch.eye(6, dtype=torch.float64) - 1 / 6
    expected = centre @ torch.tensor(sum(sums) / 2 + products[0] * products[1] / 2) @ centre
    torch.testing.assert_close(head(x) @ head(x).T, expected, atol=5e-3, rtol=0)


def test_the_default_bandwidth_is_free_of_the_scale_and_of_the_batch(rng):
    x = modalities(rng)
    features, large = refreshed(x)(x), [1e4 * each for each in x]
    found = refreshed(large)(large)
    torch.testing.assert_close(found @ found.T, features @ features.T)
    torch.testing.assert_close(refreshed(x)([each[:1] for each in x]), features[:1])


def test_gamma_has_its_true_gradient(rng):
    x = modalities(rng)
    head = refreshed(x, 4)
    head(x).square().sum().backward()
    ends = []
    for step in (1e-6, -1e-6):
        moved = copy.deepcopy(head)
        moved.nystroem.kernel.raw_gamma.data += step
        ends.append(moved(x).square().sum().item())
    slope = head.nystroem.kernel.raw_gamma.grad.item()
    assert slope == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-5)


def test_it_learns_classes_that_differ_only_in_size(device):
    torch.manual_seed(0)
    y = torch.arange(32, device=device) % 2
    x = torch.randn(32, 4, 5).to(device) * (1 + 2 * y[:, None, None])
    head = KernelHead((4, 5), n_pivots=8, gamma=0.5)
    model = torch.nn.Sequential(head, torch.nn.Linear(8, 2)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(12):
        optimizer.zero_grad()
        (torch.nn.functional.cross_entropy(model(x), y) + head.penalty(x)).backward()
        optimizer.step()
    assert (model.eval()(x).argmax(1) == y).float().mean() > 0.9
    assert abs(head.nystroem.kernel.gamma.item() - 0.5) > 0.01


@pytest.mark.thorough
def test_it_compiles_and_exports_for_any_batch_size(rng):
    x = modalities(rng)[:1]
    head, (x,) = refreshed(x, 4), x
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(head, fullgraph=True, backend="eager")(x), head(x))
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(head, (x,), dynamic_shapes=shapes).module()
    torch.testing.assert_close(program(x[:3]), head(x[:3]))


@pytest.mark.parametrize("options", [{}, {"rank": 2, "gamma": 0.5}])
def test_it_needs_a_rank_or_gamma(options):
    with pytest.raises(TypeError, match="a rank or"):
        KernelHead((4, 5), **options)
