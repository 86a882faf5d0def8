"""
UKTL and its uncertainty
========================

UKTL, for uncertainty-driven kernel tensor learning, is a network that classifies skeleton
sequences. A very small one learns generated actions, and then tells which directions of its
features it trusts. For real data, ``tenskern train`` adds schedules, validation and checkpoints.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch

from tenskern import plot
from tenskern.datasets import make_actions
from tenskern.nn import UKTL
from tenskern.skeleton import resample

data = make_actions(n_subjects=12, n_repeats=1, noise=0.01)
x = torch.tensor(np.stack(resample(data.sequences, 24))).float()
y, held_out = torch.tensor(data.labels - 1), torch.tensor(data.subjects > 8)
x_train, y_train, x_test, y_test = x[~held_out], y[~held_out], x[held_out], y[held_out]

torch.manual_seed(0)
timing = {"n_frames": 24, "block_length": 12, "stride": 3}
sizes = {"hidden": 64, "channels": 16, "n_heads": 2, "n_triplets": 40, "rank": 4, "n_pivots": 32}
model = UKTL(20, 8, centre=data.layout.centre, **timing, **sizes)

# %%
# Given labels, the model returns its loss too. The pivots of its kernel follow the encoder by
# being clustered anew now and then.

optimiser = torch.optim.Adam(model.parameters(), 0.01)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 15)
for epoch in range(15):
    if epoch % 3 == 0:
        model.refresh([x_train])
    for batch in torch.randperm(len(x_train)).split(16):
        optimiser.zero_grad()
        loss, _ = model(x_train[batch], y_train[batch])
        loss.backward()
        optimiser.step()
    schedule.step()

model.eval()
accuracy = (model(x_test).argmax(1) == y_test).float().mean()
print(f"accuracy on new subjects after 60 steps: {accuracy:.0%}; chance is 12.5%")

# %%
# Each direction starts at an uncertainty of about 1. The kernel listens less to those that
# training has moved up.

plot.uncertainty(model.uncertainty(x_test), names=["channels", "joint triplets", "blocks"])
plt.show()
