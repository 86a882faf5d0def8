"""Keeping buffers equal across the processes of `torch.distributed`; no-ops in one process."""

import torch
import torch.distributed as dist
from torch import Tensor, nn


def _several() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def summed(x: Tensor) -> Tensor:
    """The sum of every process's `x`, without a gradient."""
    x = x.detach()
    if _several():
        x = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(x)
    return x


def joined(x: Tensor) -> Tensor:
    """Every process's rows, in order of rank and without a gradient. Their counts may differ."""
    if not _several():
        return x.detach()
    counts = torch.zeros(dist.get_world_size(), dtype=torch.int64, device=x.device)
    counts[dist.get_rank()] = len(x)
    sizes = summed(counts).tolist()
    rows = x.new_zeros(sum(sizes), *x.shape[1:])
    rows.split(sizes)[dist.get_rank()].copy_(x.detach())
    dist.all_reduce(rows)
    return rows


def share_buffers(module: nn.Module) -> None:
    """Give every process the first one's buffers, which rounding could otherwise set apart."""
    if _several():
        for buffer in module.buffers():
            dist.broadcast(buffer, 0)
