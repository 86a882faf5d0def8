"""The kernel head's features where a learned power of each mode's Gram matrix replaces a rank."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from tenskern._arrays import Shape
from tenskern._utils import check_choice, check_int, check_positive
from tenskern.kernels._internal import fused_power_kernel
from tenskern.nn._collective import share_buffers
from tenskern.nn._learning import POSITIVE, LearnsOptions
from tenskern.nn._nystroem import PivotFeatures, trusted
from tenskern.nn._pooling import call_operator
from tenskern.nn._statistics import sample
from tenskern.nn._subspaces import COMBINATIONS

_RIDGE = 1e-3


class PowerKernel(LearnsOptions):
    """The sum-product kernel with a learned `gamma`, on rows of flattened tensors of `shapes`."""

    def __init__(
        self, shapes: Sequence[Shape], gamma: float, bandwidth: float | None, combine: str
    ) -> None:
        super().__init__()
        self.shapes, self.combine = list(shapes), check_choice("combine", combine, COMBINATIONS)
        self.bandwidth = None if bandwidth is None else check_positive("bandwidth", bandwidth)
        if combine == "both":
            self.logit = nn.Parameter(torch.tensor(0.0))
        self._learn("gamma", {"gamma": check_positive("gamma", gamma)}, {"gamma": POSITIVE})

    @property
    def gamma(self) -> Tensor:
        """The present exponent."""
        return self.learned()["gamma"]

    @property
    def mu(self) -> Tensor | float:
        """The share of the sum."""
        return self.logit.sigmoid() if self.combine == "both" else float(self.combine == "sum")

    def forward(self, X: Tensor, Y: Tensor | None = None) -> Tensor:
        options = {"gamma": self.gamma, "bandwidth": self.bandwidth, "mu": self.mu}
        return call_operator(fused_power_kernel, X, Y, self.shapes, **options)

    def extra_repr(self) -> str:
        return self._shown({"bandwidth": self.bandwidth, "combine": self.combine})


class PowerNystroem(PivotFeatures):
    """Nyström features under a `PowerKernel`. The pivots are tensors, so they follow its gamma."""

    def __init__(self, kernel: PowerKernel, n_pivots: int) -> None:
        size = sum(map(math.prod, kernel.shapes))
        super().__init__([torch.randn(check_int("n_pivots", n_pivots), size)], kernel, _RIDGE)

    def forward(self, tensors: Sequence[Tensor]) -> Tensor:
        return call_operator(self._centred, _as_rows(tensors))

    def refresh(self, batches: Iterable[Sequence[Tensor]]) -> None:
        """Choose the pivots anew, and reset the mean."""
        parts = sample(map(_as_rows, batches), self.n_pivots)
        with trusted(self.rotation):
            self._cluster(parts)
        share_buffers(self)

    def _items(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0]

    def _centres(self, parts: Sequence[Tensor], count: int) -> Sequence[Tensor]:
        """Items spread through the sample. A mean would be smaller than they, and sizes count."""
        total = len(parts[0])
        return [parts[0][torch.arange(count, device=parts[0].device) * total // count]]


def _as_rows(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [torch.cat([x.flatten(1) for x in tensors], dim=1)]
