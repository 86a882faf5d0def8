"""A head for UKTL's encoder that keeps each mode's whole spectrum, in place of a subspace."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from tenskern.nn._collective import share_buffers
from tenskern.nn._pooling import HigherOrderPooling
from tenskern.nn._statistics import Centring, sample, widened

# The features grow with the square of the triplets.
_MOST_TRIPLETS = 256
# The features' mean is refitted on a sample of up to 16 times this many items.
_MEAN_ITEMS = 64


class WhitenedHead(nn.Module):
    """The square roots of the channels' and the triplets' second moments, packed.

    A subspace counts a mode's leading directions alike and drops the rest, so it jumps when two
    of them change places. The root only evens them out, and needs no pivots.
    """

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        if shape[1] > _MOST_TRIPLETS:
            raise ValueError(
                f"variant 'whitened' has a feature for each pair of triplets, and {shape[1]} "
                f"triplets are too many; set n_triplets to {_MOST_TRIPLETS} or fewer"
            )
        poolings = [
            HigherOrderPooling(
                shape[mode], 0.5, order=2, method="whiten", channel_axis=mode + 1, normalize=True
            )
            for mode in (0, 1)
        ]
        self.poolings = nn.ModuleList(poolings)
        self.size = sum(pooling.out_features for pooling in poolings)
        self.centring = Centring(self.size)

    def forward(self, x: Tensor) -> Tensor:
        return self.centring(self._pooled(x)).to(self.centring.mean.dtype)

    def refresh(self, batches: Iterable[Tensor]) -> None:
        self.centring.fit(*sample(([self._pooled(x)] for x in batches), _MEAN_ITEMS))
        share_buffers(self)

    def _pooled(self, x: Tensor) -> Tensor:
        return torch.cat([pooling(widened(x)) for pooling in self.poolings], 1)
