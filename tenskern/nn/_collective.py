"""Keeping buffers equal across the processes of `torch.distributed`; no-ops in one process."""

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tenskern.nn._processes import rank, world_size


def summed(x: Tensor) -> Tensor:
    """The sum of every process's `x`, without a gradient."""
    x = x.detach()
    if world_size() > 1:
        x = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(x)
    return x


def joined(x: Tensor) -> Tensor:
    """Every process's rows, in order of rank and without a gradient. Their counts may differ."""
    if world_size() == 1:
        return x.detach()
    counts = torch.zeros(world_size(), dtype=torch.int64, device=x.device)
    counts[rank()] = len(x)
    sizes = summed(counts).tolist()
    rows = x.new_zeros(sum(sizes), *x.shape[1:])
    rows.narrow(0, sum(sizes[: rank()]), len(x)).copy_(x.detach())
    dist.all_reduce(rows)
    return rows


def share_buffers(module: nn.Module) -> None:
    """Give every process the first one's buffers, which rounding could otherwise set apart."""
    if world_size() > 1:
        for buffer in module.buffers():
            dist.broadcast(buffer, 0)
