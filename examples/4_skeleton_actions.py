"""
Recognising actions in skeletons
================================

`ActionClassifier` goes from raw sequences of any length to labels. These sequences are generated,
so the accuracy says nothing about recorded ones; the loaders in `tenskern.datasets` return the
same kind of object.
"""

import matplotlib.pyplot as plt

from tenskern import plot
from tenskern.datasets import make_actions
from tenskern.learn import SCK, ActionClassifier

train = make_actions(n_subjects=4, n_repeats=1, frames=(16, 30), noise=0.01)
test = make_actions(n_subjects=2, n_repeats=1, frames=(16, 30), noise=0.01, seed=1)

model = ActionClassifier(train.layout).fit(train.sequences, train.labels, groups=train.subjects)
print(f"accuracy on new subjects: {model.score(test.sequences, test.labels):.0%}")

sequence = test.sequences[6]
(label,) = model.predict([sequence])
plot.skeleton_strip(sequence, test.layout).set_title(f"taken for: {test.class_names[label]}")

# %%
# The same sequence in motion.

animation = plot.skeleton_animation(sequence, test.layout, fps=15)

# %%
# A sequence is a tensor. The factors of its motion show when, in which joints and along which
# axes it moves: here in the right knee, ankle and foot, which are joints 14, 16 and 18.

plot.mode_factors(sequence - sequence.mean(axis=0), 2, names=["frame", "joint", "coordinate"])

# %%
# The SCK descriptor makes a vector of each sequence, for any other learner.

rows = SCK(train.layout, align="sequence").fit_transform(train.sequences)
plot.kernel_embedding(rows @ rows.T, train.labels, class_names=train.class_names)
plt.show()
