"""
Classifying image sets
======================

Several pictures of one thing span a subspace, and a Grassmann kernel compares subspaces. Here a
set holds five to nine of scikit-learn's handwritten digits. For your own pictures,
`datasets.load_image_sets` reads a folder of folders.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline

from tenskern import learn, plot
from tenskern.kernels import grassmann_kernel

digits, rng = load_digits(), np.random.default_rng(0)
sets, labels = [], []
for digit in range(10):
    images = rng.permutation(digits.images[digits.target == digit])
    for members in np.split(images, np.cumsum(rng.integers(5, 10, 18)))[:-1]:
        sets.append(members)
        labels.append(digit)
train, test, y_train, y_test = train_test_split(
    sets, np.array(labels), test_size=0.5, stratify=labels, random_state=0
)

# %%
# The estimators take sets of unequal size. The training sets choose the rank.

pipeline = make_pipeline(learn.ImageSetSubspaces(), learn.KernelSVC("projection"))
search = GridSearchCV(pipeline, {"imagesetsubspaces__rank": [3, 4, 5]}, cv=3).fit(train, y_train)
print(search.best_params_, f"test accuracy {search.score(test, y_test):.1%}")

# %%
# The kernel is the sum of the squared cosines of the principal angles, and those are smaller
# within a class than between classes.

bases = search.best_estimator_[0].transform(test)
i, j = np.triu_indices(len(bases), 1)
same = y_test[i] == y_test[j]

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
plot.gram_matrix(grassmann_kernel(bases), y_test, ax=left).set_title("Projection kernel")
plot.principal_angles(bases[i[same]], bases[j[same]], label="same digit", ax=right)
plot.principal_angles(bases[i[~same]], bases[j[~same]], label="other digits", ax=right)
plt.show()
