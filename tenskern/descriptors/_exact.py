"""What the exact kernels share."""

import tensorly as tl

from tenskern._arrays import Array, Sequences, ops
from tenskern._engine import (
    LARGEST,
    Collection,
    Parameter,
    is_fixed,
    kernel_arguments,
    validate_types,
)
from tenskern.descriptors._sequences import sequence_collection


def validate_collections(X: Sequences, Y: Sequences) -> tuple[Collection, Collection]:
    """The collections of a Gram matrix's rows and of its columns, which are X's if Y is None."""
    named = kernel_arguments(X, Y).items()
    call = validate_types(named)
    sides = [sequence_collection(name, x, call) for name, x in named]
    left, right = sides[0], sides[-1]
    if left.rest != right.rest:
        raise ValueError(f"X has (joints, coordinates) = {left.rest} but Y has {right.rest}")
    return left, right


def gaussian(a: Array, b: Array, width: Parameter) -> Array:
    """``exp(-(a - b)^2 / (2 width^2))`` of (n, s) and (m, t) arrays, as (n, s, m, t)."""
    limit = 40 * width  # it is exactly zero beyond
    limit = min(limit, LARGEST[ops.dtype(a)]) if is_fixed(limit) else ops.detach(limit)
    offsets = tl.clip(a[:, :, None, None] - b, -limit, limit) / width
    return tl.exp(-0.5 * offsets * offsets)
