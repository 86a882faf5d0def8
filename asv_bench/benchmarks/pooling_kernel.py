"""The third-order kernel at a ResNet-50's width, where one tensor would have 1.4e9 entries."""

import numpy as np

from tenskern import kernels
from tenskern.backend import config_context, to_backend, to_numpy

from .common import TARGETS, Skip, activate, scaled, seconds
from .memory import working_memory

WORKING_MEMORY = 2**28


class PoolingKernel:
    """The Gram matrix of 1,000 images of 49 x 2,048, in float32."""

    params = [[target for target in TARGETS if target.startswith(("numpy", "pytorch", "cupy"))]]
    param_names = ["target"]
    timeout = 1800

    def setup(self, target):
        if not hasattr(kernels, "pooling_kernel"):
            raise Skip("there is no pooling_kernel at this commit")
        self.place = activate(target)
        maps = np.random.default_rng(0).standard_normal((scaled(1000), 49, 2048), dtype=np.float32)
        self.sets = to_backend(maps.clip(0, out=maps), device=self.place[1])
        kernels.pooling_kernel(self.sets[:2])

    def run(self):
        return kernels.pooling_kernel(self.sets)

    def track_seconds(self, target):
        return seconds(lambda: to_numpy(self.run()))

    track_seconds.unit = "seconds"

    def track_share_of_working_memory(self, target):
        """The peak beyond the input and the result, over a setting of 256 MiB: at most 1."""
        with config_context(working_memory=WORKING_MEMORY):
            return 1e6 * working_memory(self.run, *self.place) / WORKING_MEMORY

    track_share_of_working_memory.unit = "share"
