"""
One-shot learning on a frozen backbone
======================================

A pretrained ResNet-18 turns each image into a set of vectors, one for each position of a feature
map. `pooling_kernel` compares the sets' whitened moments on all 256 channels, where a third-order
tensor would have 2.8 million distinct entries. Nothing is trained: each of scikit-learn's digits
gets the class of the most similar of ten examples.

This example needs ``pip install timm``, and downloads 47 MB of weights, so the manual does not run
it, and shows the picture of an earlier run. To use other weights, pass timm's name for them, or a
folder that holds ``config.json`` and ``model.safetensors``::

    python examples/8_pretrained_backbone.py my_weights/

.. image:: /_static/one_shot.png
   :alt: Bars of the one-shot accuracy of average, covariance and third-order pooling
"""

# sphinx_gallery_thumbnail_path = "_static/one_shot.png"

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import timm
import torch
from sklearn.datasets import load_digits

from tenskern.kernels import pooling_kernel

parser = argparse.ArgumentParser(description="One-shot learning on a frozen backbone.")
parser.add_argument("weights", nargs="?", default="resnet18.a1_in1k", help="a name, or a folder")
weights = parser.parse_args().weights
name = f"local-dir:{weights}" if Path(weights).is_dir() else weights
backbone = timm.create_model(name, pretrained=True, features_only=True, out_indices=[3]).eval()
mean, std = (torch.tensor(backbone.pretrained_cfg[x])[:, None, None] for x in ("mean", "std"))

digits = load_digits()
chosen = np.concatenate([np.flatnonzero(digits.target == digit)[:30] for digit in range(10)])
images = torch.tensor(digits.images[chosen, None] / 16).float()
with torch.no_grad():
    (maps,) = backbone((torch.nn.functional.interpolate(images, 96, mode="bilinear") - mean) / std)
sets = maps.flatten(2).mT.numpy()  # (images, positions, channels)

# %%
# An episode draws one example and one query of each digit. Episodes are a leading batch axis, so
# all of them are one call.

rng = np.random.default_rng(0)
draws = np.array([rng.permuted(np.arange(300).reshape(10, 30), axis=1) for _ in range(100)])
examples, queries = draws[:, :, 0], draws[:, :, 1]  # (episodes, 10)
kernels = {
    "average": {"order": 1, "gamma": 1},
    "covariance": {"order": 2, "centre": True},
    "third order": {"order": 3},
}

accuracies = {}
for label, options in kernels.items():
    similarity = pooling_kernel(sets[queries], sets[examples], normalize=True, **options)
    guesses = similarity.argmax(axis=2)  # (episodes, 10)
    accuracies[label] = 100 * np.mean(guesses == np.arange(10))
    print(f"{label}: {accuracies[label]:.1f}%")

_, ax = plt.subplots(layout="constrained")
ax.bar_label(ax.bar(list(accuracies), list(accuracies.values())), fmt="%.1f")
ax.set(xlabel="pooling", ylabel="one-shot accuracy, %", ylim=(0, 100))
plt.show()
