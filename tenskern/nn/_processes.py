"""Training in several processes, if torch.distributed has been started; else in this one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tenskern._arrays import primitives


def rank() -> int:
    """This process's number. The first alone writes and reports."""
    return dist.get_rank() if _joined() else 0


def world_size() -> int:
    """How many processes there are."""
    return dist.get_world_size() if _joined() else 1


def own_device(name: str | torch.device | None) -> torch.device:
    """The named device; under torchrun, plain "cuda" means this process's own."""
    if str(name) == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    return primitives("pytorch").find_device(None if name is None else str(name))


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the processes that torchrun started, if it did."""
    if _joined() or "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) < 2:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group(dist.get_default_backend_for_device(device))
    try:
        yield
    finally:
        dist.destroy_process_group()


def replicated(model: nn.Module) -> nn.Module:
    """The model, wrapped so that all processes average their gradients."""
    return DistributedDataParallel(model) if world_size() > 1 else model


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()
