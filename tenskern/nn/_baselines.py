"""What the UKTL paper puts in place of its kernel head, for comparison."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from tenskern.algebra import multi_mode_product, unfold
from tenskern.grassmann import subspace
from tenskern.nn._collective import share_buffers
from tenskern.nn._nystroem import PivotFeatures, ensure_pivots_fit, random_bases, trusted
from tenskern.nn._pooling import call_operator
from tenskern.nn._statistics import Centring, closest_rotation, sample, widened

# The items that the bases of a PCA are fitted on, at the least.
_PCA_ITEMS = 64


class MeanHead(nn.Module):
    """The backbone alone: (channels, triplets, blocks) averaged over the triplets."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.size = shape[0] * shape[2]
        self.centring = Centring(self.size)

    def forward(self, x: Tensor) -> Tensor:
        return self.centring(x.mean(2).flatten(1))

    def refresh(self, batches: Iterable[Tensor]) -> None:
        self.centring.fit(*sample(([x.mean(2).flatten(1)] for x in batches), _PCA_ITEMS))
        share_buffers(self)


class TensorPCAHead(nn.Module):
    """The core of each tensor on the truncated HOSVD factors of the centred training data."""

    def __init__(self, shape: Sequence[int], ranks: Sequence[int]) -> None:
        super().__init__()
        self.size, self._names = math.prod(ranks), [f"basis_{m}" for m in range(len(shape))]
        for name, side, rank in zip(self._names, shape, ranks, strict=True):
            self.register_buffer(name, random_bases(side, rank))
        self.centring = Centring(self.size)

    def forward(self, x: Tensor) -> Tensor:
        return self.centring(call_operator(self._cores, x)).to(self.centring.mean.dtype)

    def refresh(self, batches: Iterable[Tensor]) -> None:
        (x,) = sample(([x] for x in batches), _PCA_ITEMS)
        centred = x - x.mean(0)
        with trusted(x):
            for mode, name in enumerate(self._names):
                _follow(self.get_buffer(name), unfold(centred, mode + 1))
        self.centring.fit(self._cores(x))
        share_buffers(self)

    def _cores(self, x: Tensor) -> Tensor:
        bases = [widened(self.get_buffer(name)).clone() for name in self._names]
        with trusted(x):
            cores = multi_mode_product(widened(x), bases, order=len(bases), transpose=True)
        return cores.flatten(1)


class KernelPCAHead(PivotFeatures):
    """Kernel PCA of flattened tensors: the leading half of an RBF kernel's Nyström features."""

    components: Tensor
    _space = "euclidean"

    def __init__(self, shape: Sequence[int], n_pivots: int) -> None:
        ensure_pivots_fit(n_pivots, math.prod(shape))
        super().__init__([torch.randn(n_pivots, math.prod(shape))], _Gaussian(), 1e-3)
        self.size = (n_pivots + 1) // 2
        self.register_buffer("components", torch.eye(n_pivots, self.size))

    def forward(self, x: Tensor) -> Tensor:
        return call_operator(self._centred, [_rows(x)]) @ self.components.clone()

    def refresh(self, batches: Iterable[Tensor]) -> None:
        parts = sample(([_rows(x)] for x in batches), self.n_pivots)
        with trusted(self.components):
            features = self._cluster(parts)
            _follow(self.components, (features - features.mean(0)).T)
        share_buffers(self)

    def _items(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0]


class _Gaussian(nn.Module):
    """``exp(-mean((x - y)^2))`` between rows."""

    def forward(self, X: Tensor, Y: Tensor) -> Tensor:
        squares = X.square().sum(1)[:, None] + Y.square().sum(1) - 2 * X @ Y.T
        return torch.exp(-squares.clamp(min=0) / X.shape[1])


def _rows(x: Tensor) -> Tensor:
    """Flattened and standardised, so that one bandwidth serves whatever the encoder's scale."""
    rows = widened(x).flatten(1)
    return nn.functional.layer_norm(rows, rows.shape[1:])


def _follow(basis: Tensor, columns: Tensor) -> None:
    """Set `basis` to the principal subspace of `columns`, turned to lie near its old self."""
    found = subspace(columns, basis.shape[1], deficient="zero")
    basis.copy_(found @ closest_rotation(found, basis))
