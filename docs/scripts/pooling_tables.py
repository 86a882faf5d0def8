"""Pooling on ETH-80's single images: the figures of the manual's page on pooling.

    python docs/scripts/pooling_tables.py network gray32.npz
    python docs/scripts/pooling_tables.py backbone gray32.npz

The file holds `images`, (80 objects, 41 views, 32, 32) in grey, and `labels`. "network" trains a
small network from scratch. "backbone" compares kernels on a frozen ResNet-18, and needs timm.
Every view of an object that is not trained on is a test image.

The small network has two stride-2 convolutions of 16 channels with BatchNorm and ReLU, then the
pooling, LayerNorm and a linear layer. It trains for eight epochs, and each seed has its own split.
The backbone sees each image enlarged to 96 pixels.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.svm import SVC
from torch import nn

from tenskern.epn import pool
from tenskern.grassmann import subspace
from tenskern.kernels import grassmann_kernel, pooling_kernel
from tenskern.nn import HigherOrderPooling

POOLINGS = ("average", "whiten", "tepn")


def load(path):
    """(objects, views, 1, height, width) images from 0 to 1, and the objects' labels."""
    with np.load(path) as data:
        images, labels = torch.tensor(data["images"]).float(), data["labels"]
    return images[:, :, None] / images.max(), labels


def split(labels, views, objects, seed):
    """Which images are for training: all views of so many random objects of each class."""
    rng, train = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for label in np.unique(labels):
        train[rng.permutation(np.flatnonzero(labels == label))[:objects]] = True
    return train.repeat(views)


def small_network(method, classes):
    if method == "average":
        pooling, size = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), 16
    else:
        pooling = HigherOrderPooling(16, method=method)
        size = pooling.out_features
    blocks = [
        nn.Sequential(nn.Conv2d(channels, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU())
        for channels in (1, 16)
    ]
    return nn.Sequential(*blocks, pooling, nn.LayerNorm(size), nn.Linear(size, classes))


def trained_accuracy(method, images, labels, seed):
    train = torch.tensor(split(labels, images.shape[1], 5, seed))
    x, y = images.flatten(0, 1), torch.tensor(labels.repeat(images.shape[1])).long()
    x = (x - x[train].mean()) / x[train].std()
    torch.manual_seed(seed)
    network = small_network(method, int(y.max()) + 1)
    optimiser, rows = torch.optim.Adam(network.parameters(), 0.01), train.nonzero()[:, 0]
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 8)
    for _ in range(8):
        for batch in rows[torch.randperm(len(rows))].split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
            optimiser.step()
        schedule.step()  # so that BatchNorm's running statistics can settle
    with torch.no_grad():
        return (network.eval()(x[~train]).argmax(1) == y[~train]).float().mean().item()


def backbone_sets(images, weights):
    """The (images, 36, 256) outputs of the third stage, for images enlarged to 96 pixels."""
    import timm

    name = f"local-dir:{weights}" if Path(weights).is_dir() else weights
    network = timm.create_model(name, pretrained=True, features_only=True, out_indices=[3]).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[x])[:, None, None] for x in ("mean", "std"))
    with torch.no_grad():
        maps = [
            network((nn.functional.interpolate(x, 96, mode="bilinear") - mean) / std)[0]
            for x in images
        ]
    return torch.cat(maps).flatten(2).mT.contiguous().numpy()


def dot_products(rows):
    return rows @ rows.T


KERNELS = {
    "average": lambda sets: dot_products(sets.mean(axis=1)),
    "covariance, whitened": lambda sets: dot_products(
        pool(sets, 0.5, order=2, method="whiten", centre=True)
    ),
    "subspace of rank 8": lambda sets: grassmann_kernel(subspace(sets.swapaxes(1, 2), 8)),
    "third order, whitened": pooling_kernel,
}


def svm_accuracy(gram, labels, objects, seed):
    views = len(gram) // len(labels)
    train, y = split(labels, views, objects, seed), labels.repeat(views)
    svm = SVC(kernel="precomputed", C=100).fit(gram[np.ix_(train, train)], y[train])
    return svm.score(gram[np.ix_(~train, train)], y[~train])


def print_row(name, *columns):
    cells = [f"{100 * np.mean(scores):.1f} ± {100 * np.std(scores):.1f}" for scores in columns]
    print("|", " | ".join([name, *cells]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=("network", "backbone"))
    parser.add_argument("path", type=Path, help="an .npz file")
    parser.add_argument("--poolings", nargs="+", choices=POOLINGS, default=POOLINGS)
    parser.add_argument("--weights", default="resnet18.a1_in1k", help="timm's name, or a folder")
    options = parser.parse_args()
    if not options.path.is_file():
        parser.error(f"{options.path} is not a file")
    images, labels = load(options.path)
    if options.table == "network":
        print("| pooling | accuracy, % |\n|---|--:|")
        for method in options.poolings:
            print_row(method, [trained_accuracy(method, images, labels, seed) for seed in range(5)])
        return
    sets = backbone_sets(images, options.weights)
    print("| kernel | one object a class | five |\n|---|--:|--:|")
    for name, kernel in KERNELS.items():
        gram = kernel(sets).astype(float)
        gram /= np.sqrt(np.outer(gram.diagonal(), gram.diagonal()))
        print_row(
            name, *([svm_accuracy(gram, labels, n, seed) for seed in range(10)] for n in (1, 5))
        )


if __name__ == "__main__":
    main()
