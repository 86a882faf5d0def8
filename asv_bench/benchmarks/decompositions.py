"""`tucker` and `cp` on MSR-Action3D's tensors, beside a loop over TensorLy's."""

from functools import partial

import numpy as np
from tensorly import decomposition
from tensorly.cp_tensor import cp_to_tensor
from tensorly.tucker_tensor import tucker_to_tensor
from threadpoolctl import threadpool_limits

from tenskern import algebra

from . import common, inputs

# Ours, TensorLy's, what rebuilds a tensor, and the step between the tensors that the loop takes.
METHODS = {
    "tucker": (algebra.tucker, decomposition.tucker, tucker_to_tensor, 4),
    "cp": (algebra.cp, decomposition.parafac, cp_to_tensor, 28),
}


class Decompositions:
    params = [["tucker-2", "tucker-5", "tucker-8", "tucker-12", "cp-1", "cp-3", "cp-10"]]
    param_names = ["method"]
    timeout = 300

    def setup(self, name):
        common.activate("numpy-cpu")
        method, rank = name.split("-")
        ours, theirs, self.rebuild, self.step = METHODS[method]
        self.x = inputs.msr_tensors(common.scaled(557))
        rank = int(rank) if method == "cp" else [min(int(rank), n) for n in self.x.shape[1:]]
        self.ours = partial(ours, self.x, rank, order=3)
        self.theirs = lambda: [theirs(x, rank) for x in self.x[:: self.step]]

    def track_speedup(self, name):
        """The loop is quickest on one BLAS thread."""
        self.ours()
        own = common.seconds(self.ours, 5, patience=common.SCALE)
        with threadpool_limits(1):
            loop = common.seconds(self.theirs)
        return loop * len(self.x) / len(self.x[:: self.step]) / own

    track_speedup.unit = "times"

    def track_error_over_tensorlys(self, name):
        first, factors = self.ours()
        ours = [(first[i], [f[i] for f in factors]) for i in range(0, len(first), self.step)]
        return self._error(ours) / self._error(self.theirs())

    track_error_over_tensorlys.unit = "times"

    def _error(self, found):
        pairs = zip(self.x[:: self.step], map(self.rebuild, found), strict=True)
        return float(np.mean([np.linalg.norm(x - y) / np.linalg.norm(x) for x, y in pairs]))
