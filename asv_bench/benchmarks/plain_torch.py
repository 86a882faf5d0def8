"""Pooling layers in plain PyTorch, through autograd: the yardsticks for training speed.

Each takes (batch, vectors, channels), works in that dtype, and checks nothing.
"""

from functools import cache

import numpy as np
import torch

from .plain import upper_triples


def _unit_trace_moment(vectors):
    second = vectors.mT @ vectors / vectors.shape[1]
    trace = second.diagonal(dim1=1, dim2=2).sum(dim=1).view(-1, 1, 1)
    return (
        second / trace,
        trace,
        torch.eye(len(second[0]), dtype=second.dtype, device=second.device),
    )


def newton_schulz_pool(vectors, steps=5):
    """The upper triangle of a rough square root of the second moment, as in iSQRT-COV.

    The coupled iteration leaves out the products with the identity in its first step, and the
    inverse root in its last.
    """
    moment, trace, identity = _unit_trace_moment(vectors)
    inverse = 1.5 * identity - 0.5 * moment
    root = moment @ inverse
    for remaining in reversed(range(steps - 1)):
        correction = 1.5 * identity - 0.5 * (inverse @ root)
        root = root @ correction
        if remaining:
            inverse = correction @ inverse
    upper = torch.triu_indices(len(identity), len(identity), device=identity.device)
    return (trace.sqrt() * root)[:, upper[0], upper[1]]


@cache
def _packing(side, dtype, device):
    triples, weights = upper_triples(side)
    places = np.ravel_multi_index(triples, (side,) * 3)
    return torch.tensor(places, device=device), torch.tensor(weights, dtype=dtype, device=device)


def whitened_pool(vectors, gamma=0.5, ridge=1e-4, steps=16):
    """The packed third moment of vectors whitened by the second's power ``(gamma - 1) / 2``.

    That power is an inverse root of whole degree, found by the coupled Newton iteration.
    """
    moment, trace, identity = _unit_trace_moment(vectors)
    degree = round(2 / (1 - gamma))
    whitener, residual = identity, moment + ridge * identity
    for _ in range(steps):
        correction = ((degree + 1) * identity - residual) / degree
        whitener = whitener @ correction
        residual = torch.linalg.matrix_power(correction, degree) @ residual
    white = vectors @ (whitener * trace.pow(-1 / degree))
    dense = (white.unsqueeze(3) * white.unsqueeze(2)).flatten(2).mT @ white
    places, weights = _packing(len(identity), white.dtype, white.device)
    return dense.flatten(1).gather(1, places.expand(len(dense), -1)) * (weights / white.shape[1])
