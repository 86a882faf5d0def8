"""Draws the README's picture: ``python docs/scripts/overview.py``."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from tenskern import algebra, datasets, grassmann, kernels, plot

digits, actions = load_digits(), datasets.make_actions(n_subjects=1, n_repeats=1, noise=0.005)
figure, (left, middle, right) = plt.subplots(
    1, 3, figsize=(11, 3.4), width_ratios=(1, 1, 1.25), layout="constrained"
)

rows = digits.images[digits.target == 3].reshape(-1, 8)[:, 1:7]
plot.spectrum(algebra.moment(rows), 0.36, ax=left)
left.set_title("Pool features\nthe spectrum of a moment")

sets = np.concatenate([digits.data[digits.target == x][:100].reshape(10, 10, 64) for x in range(6)])
gram = kernels.grassmann_kernel(grassmann.subspace(sets.swapaxes(1, 2), 3))
plot.gram_matrix(gram, np.repeat(range(6), 10), ax=middle)
middle.set_title("Compare subspaces\na kernel on sets of digits")

plot.skeleton_strip(actions.sequences[0], actions.layout, n_frames=5, ax=right)
right.set_title("Recognise actions\na generated sequence")

figure.savefig(Path(__file__).parents[1] / "_static" / "overview.png", dpi=110)
