"""UKTL's encoder: a per-joint MLP on temporal blocks, then a higher-order transformer."""

import math
from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tenskern._engine import ensure_host_room
from tenskern.nn._all_triplets import all_triplets, suits
from tenskern.nn._room import ensure_room

# What Python's own objects take: for a layer, in 4-byte numbers, and for a listed triplet.
_LAYER_NUMBERS, _TRIPLET_BYTES = 5000, 128


class Encoder(nn.Module):
    """Maps (n, frames, joints, coordinates) to (n, channels, triplets, blocks)."""

    triplets: Tensor

    def __init__(
        self,
        n_joints: int,
        n_coordinates: int,
        *,
        block_length: int,
        stride: int,
        hidden: int,
        channels: int,
        n_layers: int,
        n_heads: int,
        n_triplets: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.block_length, self.stride = block_length, stride
        weights = hidden * (block_length * n_coordinates + n_joints + hidden + channels)
        weights += n_layers * (_LAYER_NUMBERS + 11 * channels**2)
        ensure_room("the encoder", weights, "lower hidden, channels or n_layers")
        self.register_buffer("triplets", torch.tensor(choose_triplets(n_joints, n_triplets)))
        self.first = nn.Linear(block_length * n_coordinates, hidden)
        self.joints = nn.Parameter(0.1 * torch.randn(n_joints, hidden))
        self.mlp = nn.Sequential(
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(hidden, channels),
        )
        self.layers = nn.ModuleList(HoTLayer(channels, n_heads, 1) for _ in range(n_layers - 1))
        self.last = HoTLayer(channels, n_heads, 3)

    def forward(self, bodies: Tensor) -> Tensor:
        blocks = bodies.unfold(1, self.block_length, self.stride).flatten(3)
        nodes = self.mlp(self.first(blocks) + self.joints).flatten(0, 1)
        for layer in self.layers:
            nodes = layer(nodes)
        edges = self.last(nodes, self.triplets)
        return edges.unflatten(0, blocks.shape[:2]).permute(0, 3, 2, 1)


class HoTLayer(nn.Module):
    """A higher-order transformer layer (Kim et al., 2021), from nodes to nodes or hyper-edges.

    With h = LayerNorm(x), an edge (a, b, c) has ``[q, r] = h_a W1 + h_b W2 + h_c W3 + bias``.
    q attends over all nodes, ``y = r + attention Wo``, and the output is
    ``y + MLP(LayerNorm(y))``.
    """

    def __init__(self, channels: int, n_heads: int, members: int) -> None:
        super().__init__()
        self.n_heads, self.members = n_heads, members
        self.norm = nn.LayerNorm(channels)
        self.queries = nn.Linear(channels, members * 2 * channels)
        self.keys_values = nn.Linear(channels, 2 * channels, bias=False)
        self.out = nn.Linear(channels, channels)
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, channels),
            nn.ReLU(),
            nn.Linear(channels, channels),
        )

    def forward(self, nodes: Tensor, edges: Tensor | None = None) -> Tensor:
        """(n, nodes, channels) to (n, edges, channels), for (edges, members) nodes, in order."""
        h = self.norm(nodes)
        mixed = self.queries(h)
        keys, values = map(self._heads, self.keys_values(h).chunk(2, -1))
        if edges is not None:
            shares = mixed.unflatten(2, (self.members, -1))
            fast = self.members == 3 and suits(self, nodes, edges)
            if fast and (output := all_triplets(self, shares, keys, values, edges)) is not None:
                return output
            # A product with the incidence matrix is faster than three gathers.
            incidence = functional.one_hot(edges, nodes.shape[1]).mT.flatten(1).to(mixed.dtype)
            mixed = incidence.expand(h.shape[0], -1, -1) @ shares.flatten(1, 2)
        queries, skip = mixed.chunk(2, -1)
        attention = functional.scaled_dot_product_attention(self._heads(queries), keys, values)
        y = skip + self.out(attention.transpose(1, 2).flatten(2))
        return y + self.mlp(y)

    def _heads(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, 2, (self.n_heads, -1)).transpose(1, 2)


def choose_triplets(n_joints: int, count: int) -> list[tuple[int, ...]]:
    """`count` triplets a < b < c, in order. A subset covers the pairs of joints evenly."""
    listing = _TRIPLET_BYTES * math.comb(n_joints, 3)
    ensure_host_room(f"listing the triplets of {n_joints:,} joints", listing, "use fewer joints")
    every = np.array(list(combinations(range(n_joints), 3)))
    if count < len(every):
        pairs = every[:, [0, 0, 1]] * n_joints + every[:, [1, 2, 2]]
        cost = np.random.default_rng(0).random(len(every))  # it settles ties
        pair_uses, joint_uses = np.zeros(n_joints**2), np.zeros(n_joints)
        for _ in range(count):
            best = np.argmin(cost + pair_uses[pairs].sum(1) + joint_uses[every].sum(1))
            cost[best] = np.inf
            pair_uses[pairs[best]] += 1
            joint_uses[every[best]] += 1
        every = every[np.isinf(cost)]
    return list(map(tuple, every.tolist()))
