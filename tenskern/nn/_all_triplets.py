"""The transformer's last layer on all triplets of joints, several times as fast on a CPU.

A triplet's query is a sum, so its attention is a product: that of its first joint times that of
the other two, normalised anew. Matrix products then take the place of an exponential for each
triplet and key. The triplets lie along the last axis, since a few channels fill no vector
register, and the items pass in groups that fit the cache.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# The entries of the output that each thread makes at a time.
_CHUNK_ENTRIES = 2**18
# Two attentions that overlap by less than this may have lost terms of their product to underflow.
_LEAST_OVERLAP = 1e-15


def attend_all(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor | None:
    """The (n, channels, triplets) attention of all a < b < c, or None if it is too sharp for this.

    `queries` is (n, joints, 3, channels): each joint's share as a first, second and third member.
    `keys` and `values` are (n, heads, joints, channels of a head).
    """
    n, heads, joints, width = keys.shape
    queries = torch.unflatten(queries.permute(2, 0, 3, 1), 2, (heads, width)) / math.sqrt(width)
    pairs = torch.triu_indices(joints - 1, joints - 1, 1, device=keys.device).T + 1
    shares = torch.cat([queries[1], queries[2]], 3)
    members = functional.one_hot(pairs, joints).flatten(1).T.to(keys.dtype)
    first = (queries[0, ..., :-2].mT @ keys.mT).softmax(3)
    others = (keys @ (shares @ members)).softmax(2)
    values = functional.pad(values, (0, 1), value=1.0).mT  # the ones sum the weights
    sums = (first[:, :, None] * values[:, :, :, None]).flatten(2, 3) @ others
    sums = _Ascending.apply(sums.unflatten(2, (width + 1, -1)))  # type: ignore[no-untyped-call]
    sums, overlap = torch.split(sums, [width, 1], 2)
    if not overlap.detach().min() > _LEAST_OVERLAP:
        return None
    return (sums * overlap.reciprocal()).view(n, heads * width, -1)


def all_triplets(
    layer: Any, shares: Tensor, keys: Tensor, values: Tensor, triplets: Tensor
) -> Tensor | None:
    """A `HoTLayer`'s (n, triplets, channels) output, or None where `attend_all` gives none.

    `shares` is (n, joints, 3, 2 channels): each joint's share of the queries and the skip path.
    """
    queries, skips = shares.chunk(2, 3)
    joints, channels = skips.shape[1], skips.shape[3]
    skips = (skips + layer.out.bias / 3).permute(0, 3, 2, 1).flatten(2)
    members = functional.one_hot(triplets, joints).flatten(1).to(skips.dtype).T
    norm, widen, _, narrow = layer.mlp
    weight, bias = widen.weight * norm.weight, widen.bias + widen.weight @ norm.bias
    size = max(1, _CHUNK_ENTRIES * torch.get_num_threads() // (channels * len(triplets)))
    outputs = []
    for skip, *parts in zip(*(x.split(size) for x in (skips, queries, keys, values)), strict=True):
        if (attention := attend_all(*parts)) is None:
            return None
        y = _affine(skip @ members, layer.out.weight, attention)
        hidden = _affine(bias[:, None], weight, _Standardised.apply(y, norm.eps)).relu_()  # type: ignore[no-untyped-call]
        outputs.append(_affine(y, narrow.weight, hidden).add_(narrow.bias[:, None]))
    return torch.cat(outputs).mT


def suits(layer: nn.Module, nodes: Tensor, triplets: Tensor) -> bool:
    """Whether `all_triplets` gives what the layer's own modules would, and pays."""
    if torch.compiler.is_compiling():
        return False
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return False
    return (
        len(triplets) == math.comb(nodes.shape[1], 3) >= 200
        and nodes.device.type == "cpu"
        and nodes.dtype in (torch.float32, torch.float64)
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
        and all(
            map(_unaltered, [*layer.get_submodule("mlp").modules(), layer.get_submodule("out")])
        )
    )


def _unaltered(module: nn.Module) -> bool:
    """Pruning, quantisation and adapters add hooks to a module or replace it; it must then run."""
    hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    return type(module) in (nn.Sequential, nn.LayerNorm, nn.Linear, nn.ReLU) and not hooks


def _affine(offset: Tensor, weight: Tensor, x: Tensor) -> Tensor:
    return torch.baddbmm(offset, weight.expand(len(x), -1, -1), x)


class _Standardised(torch.autograd.Function):
    """Layer normalisation along axis 1. It keeps its output, which the next product keeps too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: float) -> Tensor:
        centred = x - x.mean(1, keepdim=True)
        scale = ((centred * centred).mean(1, keepdim=True) + eps).rsqrt()
        ctx.save_for_backward(centred.mul_(scale), scale)
        return centred

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        output, scale = ctx.saved_tensors
        along = (gradient * output).mean(1, keepdim=True)
        centred = gradient - gradient.mean(1, keepdim=True)
        return centred.addcmul_(output, along, value=-1).mul_(scale), None


class _Ascending(torch.autograd.Function):
    """From (..., first joints a, pairs b < c) to (..., triplets): the entries with a < b.

    They end each row. Autograd's own slices would each fill a whole gradient with zeros.
    """

    @staticmethod
    def forward(ctx: Any, table: Tensor) -> Tensor:
        ctx.shape = table.shape
        ctx.counts = [math.comb(later + 1, 2) for later in range(table.shape[-2], 0, -1)]
        return torch.cat([table[..., a, -count:] for a, count in enumerate(ctx.counts)], -1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        table = gradient.new_zeros(ctx.shape)
        for a, part in enumerate(torch.split(gradient, ctx.counts, -1)):
            table[..., a, -part.shape[-1] :] = part
        return table
