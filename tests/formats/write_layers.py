"""Saves every layer in the current version: ``python -m tests.formats.write_layers``.

One archive holds, for each case, what ``torch.save`` made of the whole module and of its
``state_dict``, and the module's output. An existing file is left alone.
"""

import io
from functools import partial
from pathlib import Path

import numpy as np
import torch

from tenskern import nn
from tenskern.kernels import sum_kernel

FOLDER = Path(__file__).parent / "layers"
SHAPE = (4, 5, 3)
NETWORK = {
    "n_frames": 8, "block_length": 4, "stride": 2, "hidden": 4, "channels": 4, "n_layers": 1,
    "n_heads": 1, "n_triplets": 4, "rank": 2, "n_pivots": 3,
}  # fmt: skip


def cases():
    """For each name: a function that builds the module as a user's program would, and its input."""
    rng, small = np.random.default_rng(0), {"n_pivots": 2, "n_time_pivots": 2}
    tokens, tensors, poses = (
        torch.tensor(rng.uniform(-1, 1, shape), dtype=torch.float32)
        for shape in [(3, 9, 4), (4, *SHAPE), (4, 9, 4, 3)]
    )
    pooling = partial(nn.HigherOrderPooling, 4)

    def before_a_linear_layer(layer):
        return torch.nn.Sequential(layer, torch.nn.Linear(layer.out_features, 2))

    def on_subspaces(layer):
        return torch.nn.Sequential(nn.ModeSubspaceLayer(2), layer)

    networks = {
        f"uktl-{variant}": (partial(nn.UKTL, 4, 3, variant=variant, **NETWORK), poses)
        for variant in ("backbone", "kernel-pca", "tensor-pca", "ktl", "uktl", "whitened")
    }
    return networks | {
        "pooling": (lambda: before_a_linear_layer(pooling()), tokens),
        "pooling-learnt": (lambda: pooling(n_components=3, learn="gamma"), tokens),
        "pooling-maxexp": (lambda: pooling(5.0, function="maxexp", normalize=True), tokens),
        "pooling-whiten": (lambda: pooling(order=2, method="whiten", learn="ridge"), tokens),
        "sck": (lambda: before_a_linear_layer(nn.SCK(4, **small)), poses),
        "sck-whiten": (lambda: nn.SCK(4, method="whiten", learn="bandwidth", **small), poses),
        "sck-plus": (lambda: nn.SCKPlus(4, order=2, n_pivots=2, learn="gamma"), poses),
        "sigma-net": (lambda: on_subspaces(nn.SigmaNet(SHAPE, 2)), tensors),
        "sum-product": (lambda: on_subspaces(nn.SumProductKernel(learn="bandwidth")), tensors),
        "nystroem": (lambda: on_subspaces(nn.Nystroem(SHAPE, 2, 3)), tensors),
        "nystroem-function": (
            lambda: on_subspaces(nn.Nystroem(SHAPE, 2, 3, kernel=sum_kernel)),
            tensors,
        ),
        "kernel-head": (lambda: nn.KernelHead(SHAPE, 2, 3), tensors),
    }


def output(module, x):
    with torch.no_grad():
        found = module.eval()(x)
    return (torch.cat(found, 1) if isinstance(found, tuple) else found).numpy()


def saved(x):
    torch.save(x, stream := io.BytesIO())
    return np.frombuffer(stream.getvalue(), np.uint8)


def write(file):
    content = {}
    for name, (build, x) in cases().items():
        torch.manual_seed(0)
        module = build()
        with torch.no_grad():
            for parameter in module.parameters():
                parameter += 0.1 * torch.randn_like(parameter)
            module(x)  # in training mode, which takes pivots and means from the data
        content[f"{name}/output"] = output(module, x)
        content[f"{name}/module"] = saved(module)
        content[f"{name}/weights"] = saved(module.state_dict())
    file.parent.mkdir(exist_ok=True)
    np.savez_compressed(file, **content)


def main():
    from tenskern._store import VERSIONS

    if not (file := FOLDER / f"v{VERSIONS['object']}.npz").exists():
        write(file)


if __name__ == "__main__":
    main()
