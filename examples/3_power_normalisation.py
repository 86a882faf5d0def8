"""
Eigenvalue power normalisation
==============================

A moment counts features, so a burst of one feature buries the others. EPN flattens the moment's
spectrum, and the result tells which features occur more than how often.

Each bag here holds about 30 vectors of its class's pattern, and as many of each of three patterns
that all classes share. One of those three, at random, comes in a burst five times as long.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from tenskern import plot
from tenskern.algebra import moment
from tenskern.epn import pool

rng = np.random.default_rng(0)
patterns = np.linalg.qr(rng.normal(size=(10, 10)))[0]
labels = np.arange(120) % 4
bags = []
for label in labels:
    counts = rng.integers(20, 40, 4)
    counts[rng.integers(1, 4)] *= 5
    which = np.repeat([label, 4, 5, 6], counts)
    bags.append(patterns[which] + 0.02 * rng.normal(size=(len(which), 10)))

plot.spectrum(moment(bags[0]), 0.3)

# %%
# `pool` forms the moment, normalises it and packs it. A ``gamma`` of 1 leaves it as it is. The
# score is the adjusted Rand index of the clusters: 1 if they are the classes, 0 by chance.

_, panels = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
for ax, gamma in zip(panels, (1, 0.3), strict=True):
    rows = np.stack([pool(bag, gamma) for bag in bags])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    clusters = KMeans(4, n_init=5, random_state=0).fit_predict(rows)
    plot.gram_matrix(rows @ rows.T, labels, ax=ax)
    ax.set_title(f"gamma = {gamma}: k-means scores {adjusted_rand_score(labels, clusters):.2f}")
plt.show()
