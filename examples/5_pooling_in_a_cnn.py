"""
Third-order pooling in a small CNN
==================================

`HigherOrderPooling` takes the place of global average pooling. It keeps how a feature map's
channels occur together, where the average keeps only how much of each there is. Two networks with
the same two convolutions, of eight channels at the end, learn scikit-learn's digits. The average
has only eight features here, so expect a smaller gap elsewhere: :doc:`../pooling` measures some.
"""

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_digits
from torch import nn

from tenskern.nn import HigherOrderPooling

digits = load_digits()
images, labels = torch.tensor(digits.images / 16).float()[:, None], torch.tensor(digits.target)
train, test = torch.arange(1200), torch.arange(1200, len(images))


def network(pooling, size):
    torch.manual_seed(0)
    convolutions = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 8, 3)]
    return nn.Sequential(*convolutions, pooling, nn.BatchNorm1d(size), nn.Linear(size, 10))


third = HigherOrderPooling(8, gamma=0.5, order=3, method="whiten")
average = nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
models = {"average": network(average, 8), "third order": network(third, third.out_features)}

# %%
# Nothing in the training loop is special: gradients flow through the whitening.

_, ax = plt.subplots(layout="constrained")
for name, model in models.items():
    optimiser, accuracies = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(6):
        model.train()
        for batch in train[torch.randperm(len(train))].split(60):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
        with torch.no_grad():
            right = model.eval()(images[test]).argmax(1) == labels[test]
        accuracies.append(100 * right.float().mean().item())
    ax.plot(range(1, 7), accuracies, "o-", label=f"{name}: {model[-1].in_features} features")
ax.set(xlabel="epoch", ylabel="test accuracy, %", ylim=(0, 100))
ax.legend()
plt.show()
