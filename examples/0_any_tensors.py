"""
Learning from any tensors
=========================

`learn.TensorClassifier` and `learn.TensorRegressor` tune themselves, and say what mattered. Here a
tensor is one blood sample's antibody response: 6 antigens by 11 receptors. The data are those of
Tan, Murphy, Alpay, Taylor and Meyer (2021), which TensorLy ships.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import train_test_split
from tensorly.datasets import load_covid19_serology

from tenskern import learn, plot

data = load_covid19_serology()
status, antigens, receptors = data.ticks
train, test, y_train, y_test = train_test_split(
    data.tensor, np.array(status), stratify=status, random_state=0
)

# %%
# The probabilities are calibrated, so the mean confidence is near the accuracy.

model = learn.TensorClassifier(mode_names=["antigens", "receptors"]).fit(train, y_train)
confidence = model.predict_proba(test).max(axis=1).mean()
print(f"accuracy {model.score(test, y_test):.0%}, mean confidence {confidence:.0%}")

plot.importance(model, test, index_names={"antigens": antigens, "receptors": receptors})

# %%
# As a number, severity gets an error bar. A tenth of the test entries are missing here.

levels = ["Negative", "Mild", "Moderate", "Severe", "Deceased"]
severity, truth = (np.array([levels.index(x) for x in y]) for y in (y_train, y_test))
gappy = np.where(np.random.default_rng(0).random(test.shape) < 0.1, np.nan, test)
mean, std = learn.TensorRegressor().fit(train, severity).predict(gappy, return_std=True)
print(f"the 90% intervals hold {np.mean(np.abs(truth - mean) < 1.645 * std):.0%} of the targets")
plt.show()
