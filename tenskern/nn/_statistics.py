"""What layers keep of the training data outside their parameters, and how it is refitted."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tenskern.nn._collective import joined, summed

_MOMENTUM = 0.1
# A sample holds up to this many items for each that is needed, and about this many numbers.
_OVERSAMPLING, _SAMPLE_NUMBERS = 16, 2**27


class Centring(nn.Module):
    """Subtracts a running mean of (batch, size) features, which training batches then update."""

    mean: Tensor
    n_batches: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("n_batches", torch.tensor(0))

    def forward(self, features: Tensor) -> Tensor:
        centred = features - self.mean
        if updating(self):
            rows = widened(centred.detach())
            totals = summed(torch.cat([rows.sum(0), rows.new_full((1,), len(rows))]))
            self.n_batches += 1
            step = (totals[:-1] / totals[-1]).nan_to_num(0.0, 0.0, 0.0)  # an overflowed batch
            self.mean += step * (1 / self.n_batches).clamp(min=_MOMENTUM)
        return centred

    def fit(self, features: Tensor) -> None:
        self.mean.copy_(features.mean(0))
        self.n_batches.clamp_(min=round(1 / _MOMENTUM))


def updating(module: nn.Module) -> bool:
    """Whether a forward pass is to move statistics.

    It is not when checkpointing repeats it, or under `torch.func`, which forbids side effects.
    """
    internals: Any = torch._C
    if internals._are_functorch_transforms_active():
        return False
    first = torch.compiler.is_compiling() or internals._current_graph_task_id() < 0
    return module.training and first


def widened(x: Tensor) -> Tensor:
    """`x` in float32 if it is narrower."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


@contextmanager
def refitting(module: nn.Module, batches: object) -> Iterator[None]:
    """Evaluation mode without gradients; each submodule gets its own mode back."""
    if isinstance(batches, Tensor | np.ndarray) or not hasattr(batches, "__iter__"):
        raise TypeError(
            f"batches must be an iterable of input batches, got {type(batches).__name__}; "
            "pass a single batch as [x]"
        )
    modes = [(each, each.training) for each in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for each, training in modes:
            each.training = training


def sample(batches: Iterable[Sequence[Tensor]], needed: int) -> list[Tensor]:
    """A bounded, uniform sample of the items of every process's batches, each a list of parts."""
    rng, keys = np.random.default_rng(0), np.empty(0)
    items: list[list[Tensor]] = []
    for parts in batches:
        size = sum(part.shape[1:].numel() for part in parts)
        most = max(needed, min(_OVERSAMPLING * needed, _SAMPLE_NUMBERS // size))
        items += [[widened(x).clone() for x in item] for item in zip(*parts, strict=True)]
        keys = np.concatenate([keys, rng.random(len(items) - len(keys))])
        kept = np.sort(keys.argsort()[:most])
        items, keys = [items[i] for i in kept], keys[kept]
    if not items:
        raise ValueError("batches is empty; pass an iterable of input batches, such as [x]")
    return [joined(torch.stack(part)) for part in zip(*items, strict=True)]


def closest_rotation(new: Tensor, old: Tensor) -> Tensor:
    """The orthogonal R that brings ``new @ R`` closest to `old` (Procrustes).

    Refitted features are turned by it, so that the layers after them keep what they have learnt.
    """
    left, _, right = torch.linalg.svd(widened(new).T @ widened(old))
    return left @ right
