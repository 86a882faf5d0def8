import copy
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, pad
from torch.testing import assert_close

from tenskern.nn import UKTL

VARIANTS = ["backbone", "kernel-pca", "tensor-pca", "ktl", "uktl", "whitened"]
SMALL = {
    "n_frames": 12, "block_length": 4, "stride": 2, "hidden": 16, "channels": 8, "n_heads": 2,
    "rank": 3, "n_pivots": 8, "dropout": 0.0,
}  # fmt: skip
EXTRAS = {
    "timing": "motion", "scale": "body", "motion_gain": 3, "centre_channels": True,
    "inputs": ["joints", "bones", "velocities"], "parents": [0, 0, 1, 0, 3, 3],
}  # fmt: skip

every_variant = pytest.mark.parametrize("variant", VARIANTS)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def small(**options):
    return UKTL(6, 3, **SMALL | options)


def motions(count, frames=12):
    """Poses in which the joint after the label's number swings."""
    labels = torch.arange(count) % 3
    x = torch.arange(18.0).view(6, 3).sin() + 0.02 * torch.randn(count, frames, 6, 3)
    x[torch.arange(count), :, labels + 1] += torch.linspace(0, 6, frames).sin()[:, None]
    return x, labels


def fitted(**options):
    model = small(**options)
    model.refresh([motions(12)[0]])
    return model.eval()


def assert_finite_step(model, x):
    loss, logits = model(x, torch.arange(len(x)) % 3)
    loss.backward()
    results = [loss, logits, *model.buffers(), *(p.grad for p in model.parameters())]
    assert all(each.isfinite().all() for each in results)
    return logits


def test_the_defaults_are_the_ntu_configuration():
    model = UKTL(25, 60)
    assert model.shape == (16, 2300, 18)
    assert [basis.shape for basis in model.head.nystroem.pivots.bases] == [
        (180, side, 8) for side in model.shape
    ]
    assert sum(p.numel() for p in model.parameters()) <= 1_500_000


def test_small_skeletons_lower_the_triplets_and_ranks():
    model = UKTL(3, 3, n_triplets=40, n_frames=50, n_pivots=4)
    assert [x.shape[1] for x in model.uncertainty(torch.randn(2, 9, 3, 3))] == [8, 1, 3]
    assert_finite_step(model, torch.randn(2, 9, 3, 3))


@every_variant
def test_a_plain_loop_learns_without_a_refresh(variant):
    model, (x, labels) = small(variant=variant), motions(24)
    assert model.eval()(x).isfinite().all()
    optimizer = torch.optim.Adam(model.train().parameters(), 0.01)
    for _ in range(20):
        optimizer.zero_grad()
        cross_entropy(model(x[:12]), labels[:12]).backward()
        optimizer.step()
    assert model.eval()(x[12:]).argmax(1).tolist() == labels[12:].tolist()


@pytest.mark.parametrize("options", [EXTRAS, *({"variant": word} for word in VARIANTS)])
def test_a_prediction_is_the_same_alone_listed_or_padded(options):
    model = fitted(**options)
    sequences = [motions(3, frames)[0][i] for i, frames in enumerate([5, 12, 31])]
    alone = torch.cat([model(x[None]) for x in sequences])
    padded = torch.stack([pad(x, (0, 0, 0, 0, 0, 31 - len(x))) for x in sequences])
    absent = torch.stack([torch.full_like(padded, torch.nan), padded], 1)
    for batch in (sequences, [x.double().numpy() for x in sequences], padded, absent):
        assert_close(model(batch), alone, atol=2e-4, rtol=0)


def test_bodies_are_encoded_apart_and_averaged():
    model, (a, b, c) = fitted(), motions(3)[0]
    each = model.encode([a, b, c])
    together = model.encode([torch.stack([a, 5 * b + 1]), c])
    assert_close(together, torch.stack([(each[0] + each[1]) / 2, each[2]]))


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{}, EXTRAS])
def test_it_compiles_whole_and_exports_with_any_batch_and_length(options):
    model = fitted(variant="backbone", **options)
    x, other = motions(6)[0].view(3, 2, 12, 6, 3), motions(10, 17)[0].view(5, 2, 17, 6, 3)
    other[0, 0] = other[1, :, 9:] = other[2] = 0
    other[3, 1, 4, 2] = torch.nan
    free = {0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}
    exported = torch.export.export(model, (x,), dynamic_shapes=[free]).module()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    for traced in (exported, compiled):
        assert_close(traced(other), model(other), atol=2e-4, rtol=0)


def test_motion_gain_and_centred_channels():
    plain, changed, x = fitted(), fitted(motion_gain=3, centre_channels=True), motions(3)[0]
    changed.load_state_dict(plain.state_dict())
    x = x - x[:, :, :1]
    x = x / x.abs().amax((1, 2), keepdim=True)
    tensors = plain.encoder(3 * x - 2 * x.mean(1, keepdim=True))
    assert_close(changed.encode(x), tensors - tensors.mean(3, keepdim=True))


def test_bones_and_velocities_are_inputs_in_the_order_given():
    parents, x = EXTRAS["parents"], motions(1)[0].double()
    model = small(inputs=("velocities", "bones"), parents=np.array(parents)).double()
    pose = (x - x[:, :, :1])[0].numpy()
    pose /= np.abs(pose).max(axis=(0, 1))
    steps = np.array([pose[min(t + 1, 11)] - pose[max(t - 1, 0)] for t in range(12)])
    bones = np.zeros_like(pose)
    for joint in range(1, 6):
        bone = pose[:, joint] - pose[:, parents[joint]]
        bones[:, joint] = bone / np.linalg.norm(bone, axis=1, keepdims=True)
    expected = np.concatenate([steps / (2 * np.sqrt(np.mean(steps**2))), bones], axis=2)
    assert_close(model.encode(x), model.encoder(torch.tensor(expected)[None]))


def test_the_whitened_head_compares_the_roots_of_two_modes_moments():
    head = small(variant="whitened").double().eval().head
    tensors, rows = torch.randn(4, 8, 20, 5, dtype=torch.float64), []
    for mode in (1, 2):
        unfolded = tensors.movedim(mode, 1).flatten(2)
        values, vectors = torch.linalg.eigh(unfolded @ unfolded.mT)
        values = values / (values + 1e-4 * values.sum(1, keepdim=True)).sqrt()
        roots = (vectors * values[:, None] @ vectors.mT).flatten(1)
        rows.append(roots / roots.norm(dim=1, keepdim=True))
    head.refresh([tensors])
    expected, features = torch.cat(rows, 1) - torch.cat(rows, 1).mean(0), head(tensors)
    assert_close(features @ features.T, expected @ expected.T)


@every_variant
@pytest.mark.parametrize("refresh", [False, True])
def test_degenerate_input_is_finite(device, variant, refresh):
    x = motions(3)[0]
    for batch in (
        torch.zeros(2, 2, 5, 6, 3),
        torch.ones(3, 5, 6, 3),
        x[:, :1].expand(-1, 20, -1, -1),
        x[:1].expand(9, -1, -1, -1),
        [pad(x[0, :2], (0, 0, 0, 0, 0, 30)), x[1] * torch.tensor([1, 0, 0]), x[2] * torch.nan],
        [x[0] * 1e38, x[1] * 1e-42],
    ):
        model = small(variant=variant, **EXTRAS if refresh else {}).to(device)
        if refresh:
            model.refresh([batch])
        for _ in range(2):
            assert_finite_step(model, batch)


@every_variant
def test_config_and_state_dict_rebuild_the_model(variant):
    model, (x, labels) = fitted(variant=variant, rank=(2, 4, 3), n_triplets=9), motions(6)
    model.train()(x, labels)
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    rebuilt = UKTL(**json.loads(json.dumps(model.config)))
    rebuilt.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(rebuilt.eval()(x), copy.deepcopy(model).eval()(x))


@every_variant
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_dtypes_and_autocast(device, variant, dtype):
    x, model = motions(9)[0].to(device), small(variant=variant).to(device, dtype)
    model.refresh([x])
    assert assert_finite_step(model, x).dtype == dtype
    if dtype != torch.float64:
        model = small(variant=variant).to(device)
        with torch.autocast(device, dtype):
            model.refresh([x])
            assert_finite_step(model, x)


@pytest.mark.parametrize("penalty", ["batch", "likelihood"])
def test_the_loss_adds_the_uncertainty_term(penalty):
    model = fitted(penalty=penalty, penalty_weight=0.3, label_smoothing=0.1)
    x, labels = motions(5)
    loss, logits = model(x, labels.tolist())
    sigma = torch.cat(model.uncertainty(x), 1)
    ratio = sigma if penalty == "likelihood" else (sigma + 1) / (sigma.sum(0) + 1)
    assert sigma.shape == (5, 9)
    assert_close(logits, model(x))
    expected = cross_entropy(logits, labels, label_smoothing=0.1) + 0.3 * ratio.log().sum() / 5
    assert_close(loss, expected)


@pytest.mark.parametrize(("combine", "mu"), [("sum", 1), ("product", 0), ("both", 0.5)])
def test_the_kernels_combinations(combine, mu):
    model = small(combine=combine)
    assert model.head.nystroem.kernel.mu == mu
    assert_finite_step(model, motions(4)[0])


def test_tensor_pca_keeps_the_leading_directions_of_each_mode():
    model, x = small(variant="tensor-pca").double().eval(), motions(10)[0]
    model.refresh([x[:4], x[4:]])
    tensors = model.encode(x).detach().numpy()
    centred = tensors - tensors.mean(axis=0)
    unfoldings = [np.moveaxis(centred, m, 0).reshape(centred.shape[m], -1) for m in (1, 2, 3)]
    bases = [np.linalg.svd(each, full_matrices=False)[0][:, :3] for each in unfoldings]
    cores = np.einsum("nijk,ia,jb,kc->nabc", centred, *bases, optimize=True).reshape(10, -1)
    features = model.head(model.encode(x)).detach().numpy()
    np.testing.assert_allclose(features @ features.T, cores @ cores.T, atol=1e-9)


def test_kernel_pca_agrees_with_scikit_learns():
    decomposition = pytest.importorskip("sklearn.decomposition")
    head = small(variant="kernel-pca").double().eval().head
    tensors = torch.randn(8, 8, 20, 5, dtype=torch.float64) + torch.randn(8, 8, 1, 1)
    head.refresh([tensors])
    rows = tensors.flatten(1).numpy()
    rows = (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)
    expected, features = decomposition.KernelPCA(4, kernel="rbf").fit_transform(rows), head(tensors)
    np.testing.assert_allclose(features @ features.T, expected @ expected.T, atol=2e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["int64", "uint8", "uint16", "uint64"])
def test_labels_may_be_any_array_of_whole_numbers(dtype):
    model, (x, labels) = fitted(), motions(5)
    given = labels.flip(0).numpy().astype(dtype)[::-1]
    given.flags.writeable = False
    assert model(x, given)[0] == model(x, labels)[0]


def test_a_refresh_leaves_modes_and_weights_alone():
    model = small(dropout=0.5)
    model.classifier.eval()
    twin, x = copy.deepcopy(model), motions(10)[0]
    model.refresh([x])
    with torch.inference_mode():
        twin.refresh(iter([x]))
    assert (model.encoder.training, model.classifier.training) == (True, False)
    assert_close(twin.state_dict(), model.state_dict())
    assert_finite_step(twin, x)


WORKER = """
import sys
import torch
import torch.distributed as dist
from tenskern.nn import UKTL

rank, folder = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
jobs, results = torch.load(f"{folder}/jobs.pt"), []
for config, state, x, labels in jobs:
    model = UKTL(**config).double()
    model.load_state_dict(state)
    network = torch.nn.parallel.DistributedDataParallel(model)
    for _ in range(2):
        own = slice(0, 2) if rank == 0 else slice(2, 5)
        model.zero_grad()
        (network(x[own], labels[own])[0] * len(x[own]) * 2 / 5).backward()
    trained = {name: value.clone() for name, value in model.state_dict().items()}
    model.refresh([x[:7]] if rank == 0 else [x[7:9], x[9:]])
    results.append((trained, [p.grad for p in model.parameters()], model.state_dict()))
torch.save(results, f"{folder}/{rank}.pt")
dist.destroy_process_group()
"""


@pytest.mark.thorough
def test_two_processes_do_what_one_does(tmp_path):
    models = [small(variant=word, penalty="likelihood").double() for word in VARIANTS]
    x, labels = motions(12)
    torch.save([(m.config, m.state_dict(), x, labels) for m in models], tmp_path / "jobs.pt")
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, rank, tmp_path], env=os.environ | loopback)
        for rank in "01"
    ]
    try:
        assert [worker.wait(600) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    assert_close(first, second, rtol=0, atol=0)
    for model, (trained, gradients, refreshed) in zip(models, first, strict=True):
        for _ in range(2):
            model.zero_grad()
            model(x[:5], labels[:5])[0].backward()
        assert_close(trained, model.state_dict())
        assert_close(gradients, [p.grad for p in model.parameters()])
        model.refresh([x])
        twin = copy.deepcopy(model).eval()
        twin.load_state_dict(refreshed)
        found, expected = (m.head(m.encode(x)) for m in (twin, model.eval()))
        assert_close(found @ found.T, expected @ expected.T)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: UKTL(2, 3), ValueError, "n_joints must be at least 3"),
        (lambda: small(centre=6), ValueError, "centre is 6, but must be at most 5"),
        (lambda: small(n_frames=3), ValueError, "block_length is 4.*n_frames"),
        (lambda: small(n_frames=4, centre_channels=True), ValueError, "makes one block"),
        (lambda: small(n_heads=3), ValueError, "multiple of n_heads"),
        (lambda: small(rank=(3, 3)), ValueError, "give one, or three"),
        (lambda: small(inputs="bone"), ValueError, "inputs must be one of"),
        (lambda: small(inputs=["joints"] * 2), ValueError, "each once"),
        (lambda: small(inputs="bones"), ValueError, "needs parents="),
        (lambda: small(parents=[0, 0, 1, 2, 3, 6]), ValueError, "an index below 6"),
        (lambda: UKTL(25, 3, variant="whitened"), ValueError, "set n_triplets to 256"),
        (lambda: small(variant="kpca"), ValueError, "'kernel-pca'"),
        (lambda: small()(torch.ones(5, 6, 3)), ValueError, r"one sequence as \[x\]"),
        (lambda: small()([torch.ones(5, 6, 3), torch.ones(5, 7, 3)]), ValueError, r"x\[1\] has"),
        (lambda: small()([torch.ones(0, 6, 3)]), ValueError, "no empty axis"),
        (lambda: small()([]), ValueError, "no sequences"),
        (lambda: small()("walk"), TypeError, "got str"),
        (lambda: small()(torch.ones(2, 5, 6, 3) / 0), ValueError, r"x\[0\] holds infinity"),
        (lambda: small()(torch.ones(2, 5, 6, 3), [1, 3]), ValueError, "from 0 to 2"),
        (lambda: small()(torch.ones(2, 5, 6, 3), [1]), ValueError, "each of the 2 sequences"),
        (lambda: small()(torch.ones(1, 5, 6, 3), ["wave"]), TypeError, "labels is .*'wave'"),
        (lambda: small()(torch.ones(1, 5, 6, 3), np.array(["wave"])), TypeError, "numpy.unique"),
        (lambda: small()(torch.ones(1, 5, 6, 3), [1j]), ValueError, "labels is torch.complex64"),
        (lambda: small()(np.empty(2, object)), TypeError, "ndarray of object.*as a list"),
        (lambda: small().refresh(torch.ones(2, 2, 5, 6, 3)), TypeError, r"as \[x\]"),
        (lambda: small(variant="ktl").uncertainty(None), ValueError, "variant='uktl'"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
