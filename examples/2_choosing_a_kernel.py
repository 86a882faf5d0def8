"""
Choosing and repairing a kernel
===============================

Subspaces scatter about four centres. Cross-validation picks among kernels, and an indefinite one
is repaired for a learner that cannot do without definiteness.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import cross_val_score

from tenskern import grassmann, kernels, learn, plot

labels = np.arange(160) % 4
centres = grassmann.random_subspaces((4, 12, 3), seed=0)
bases = grassmann.geodesic(centres[labels], grassmann.random_subspaces((160, 12, 3), seed=1), 0.66)

for embedding in ("projection", "binet-cauchy", "plucker"):
    for kind in ("linear", "rbf", "log"):
        options = {"kind": kind}
        model = learn.KernelSVC(embedding, kernel_params=options)
        accuracy = cross_val_score(model, bases, labels, cv=4).mean()
        promise = kernels.definiteness(embedding=embedding, kind=kind)
        print(f"{embedding:13} {kind:7} {promise:12} {accuracy:.1%}")

# %%
# An embedding shows how a kernel sees the classes.

_, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, embedding in zip(panels, ("projection", "binet-cauchy"), strict=True):
    gram = kernels.grassmann_kernel(bases, embedding=embedding)
    plot.kernel_embedding(gram, labels, ax=ax).set_title(embedding)

# %%
# The Plücker kernel's negative eigenvalues show where many subspaces crowd into few dimensions.
# Clipping them gives the nearest definite matrix, which is what ``KernelSVC`` did above.

gram = kernels.grassmann_kernel(grassmann.random_subspaces((60, 4, 2), seed=0), embedding="plucker")
repaired = kernels.repair_gram(gram, method="clip")

_, ax = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
for matrix, marker in ((gram, "o"), (repaired, ".")):
    verdict = kernels.check_gram(matrix).definiteness
    ax.plot(np.linalg.eigvalsh(matrix)[::-1], marker, label=verdict)
ax.set_yscale("symlog", linthresh=0.1)
ax.set(xlabel="eigenvalue, largest first")
ax.legend()
plt.show()
