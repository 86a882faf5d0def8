"""Training steps in float32: their time, their peak memory, and their lead over plain PyTorch."""

import numpy as np

from tenskern import epn

from . import common, inputs
from .nn import BATCH, Layer, with_backward


class Steps(Layer):
    """Forward and backward through a layer, and for UKTL the optimiser's update too."""

    params = [*Layer.params, ["SCK", "HigherOrderPooling", "UKTL"]]
    param_names = [*Layer.param_names, "layer"]

    def prepare(self, name):
        from tenskern import nn

        if name == "UKTL":  # 8 sequences of 200 frames
            return self.uktl_step(self.random(common.scaled(8), 200, 25, 3).detach())
        if name == "SCK":  # 16 sequences of 60 frames
            sequences = inputs.ntu_sized(common.scaled(16))
            poses = [x[np.linspace(0, len(x) - 1, 60).astype(int)] for x in sequences]
            return self.through(nn.SCK(25, method="tepn"), self.array(poses).requires_grad_())
        return self.through(
            nn.HigherOrderPooling(32, method="tepn"), self.random(BATCH, 32, 14, 14)
        )


class Whitened(Layer):
    """Forward and backward through ``pool(method="whiten")``, on 32 sets of 196 vectors."""

    params = [*Layer.params, [(2, 64), (2, 256), (3, 32), (3, 64)]]
    param_names = [*Layer.param_names, "order, channels"]

    def prepare(self, size):
        common.needs_whitening(epn.pool)
        self.x = self.random(BATCH, 196, size[1])
        return self.through(lambda x: epn.pool(x, 0.5, order=size[0], method="whiten"), self.x)

    def track_speedup(self, target, dtype, size):
        """Over plain_torch.py, at the better of one thread and all."""
        from .plain_torch import newton_schulz_pool, whitened_pool

        plain = {2: newton_schulz_pool, 3: whitened_pool}[size[0]]
        baseline, repeats = with_backward(lambda x: [plain(x)], self.x), common.scaled(3, 1)
        turns = [
            (self.best_seconds(baseline, repeats), common.seconds(self.run, 2 * repeats))
            for _ in range(repeats)
        ]
        theirs, ours = np.min(turns, axis=0)
        return float(theirs / ours)

    track_speedup.unit = "times"
