"""The door of the tensor kernels: tensors or `ModeSubspaces` in, weighted mode bases out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import (
    LARGEST,
    Call,
    Collection,
    as_array,
    check_finite,
    check_items,
    checking,
    listed,
    validate_types,
)
from tenskern.algebra._internal import check_ranks
from tenskern.grassmann import ModeSubspaces
from tenskern.grassmann._internal import check_bases, collection_subspaces


def mode_bases(
    X: Any, Y: Any, rank: Any, uncertainty: Any, uncertainty_y: Any, deficient: str, progress: bool
) -> tuple[Call, list[list[Array]]]:
    """The call, and for X (and Y, if given) one (n, d_m, rank_m) array of bases for each mode.

    The bases are in the call's working dtype, their columns divided by sqrt(uncertainty).
    """
    if Y is None and uncertainty_y is not None:
        raise ValueError("uncertainty_y was given without Y; X's own goes in uncertainty")
    if Y is not None and (uncertainty is None) != (uncertainty_y is None):
        raise ValueError("with Y, give both uncertainty (for X) and uncertainty_y, or neither")
    data = {"X": gathered("X", X)} | ({} if Y is None else {"Y": gathered("Y", Y)})
    weights = {"uncertainty": uncertainty, "uncertainty_y": uncertainty_y}
    named = [(name, x.bases if isinstance(x, ModeSubspaces) else x) for name, x in data.items()]
    call = validate_types([*named, *weights.items()], spectral=True)

    sources = {
        name: _given(call, name, x) if isinstance(x, ModeSubspaces) else _tensors(call, name, x)
        for name, x in data.items()
    }
    shapes = [
        x.common_shape() if isinstance(x, Collection) else tuple(basis.shape[1] for basis in x)
        for x in sources.values()
    ]
    if shapes[0] != shapes[-1]:
        raise ValueError(f"X holds tensors of shape {shapes[0]} but Y of shape {shapes[1]}")
    known = [tuple(b.shape[2] for b in x) for x in sources.values() if isinstance(x, list)]
    if rank is None and not known:
        raise TypeError("rank is needed: one for all modes, or one for each")
    ranks = check_ranks(known[0] if rank is None else rank, shapes[0])
    if any(own != ranks for own in known):
        raise ValueError(
            f"the subspaces have ranks {' and '.join(map(str, known))}, but the kernel's are "
            f"{ranks}; compute them at one rank, and leave rank= out"
        )

    # Only finding the subspaces needs float64; comparing them loses nothing in float32.
    result = replace(call, work="float64" if call.dtype == "float64" else "float32")
    sides = []
    for source, (name, sigma) in zip(sources.values(), weights.items(), strict=False):
        bases: Sequence[Array]
        if isinstance(source, Collection):
            bases = collection_subspaces(call, source, ranks, deficient, progress)
        else:
            bases = source
        loaded = [result.load(basis) for basis in bases]
        sides.append(loaded if sigma is None else _weighted(result, name, loaded, sigma))
    return result, sides


def gathered(name: str, x: Any) -> Any:
    """`listed`, with the single tensors' `ModeSubspaces` that splitters hand on as one stack."""
    x = listed(x)
    if not isinstance(x, list | tuple) or not x or not isinstance(x[0], ModeSubspaces):
        return x
    shapes = []
    for i, item in enumerate(x):
        if not isinstance(item, ModeSubspaces):
            raise TypeError(
                f"{name}[0] is ModeSubspaces but {name}[{i}] is {type(item).__name__}; "
                "pass all the items in one form"
            )
        shapes.append([tuple(np.shape(basis)) for basis in item.bases])
        if shapes[i] != shapes[0] or any(len(shape) != 2 for shape in shapes[i]):
            raise ValueError(
                f"{name}[{i}] has bases of shapes {shapes[i]}, but a list must hold the subspaces "
                f"of single tensors, with the same (d, rank) throughout; {name}[0] has {shapes[0]}"
            )
    modes = zip(*(item.bases for item in x), strict=True)
    return ModeSubspaces(tuple(_stack(name, bases) for bases in modes))


def _stack(name: str, bases: Sequence[Array]) -> Array:
    if all(isinstance(basis, np.ndarray) for basis in bases):
        return np.stack(bases)  # still host data, which takes the dtype and device of the call
    return as_array(name, bases, validate_types([(name, bases)]))


def _tensors(call: Call, name: str, x: Any) -> Collection:
    tensors = Collection(name, x, call)
    if not tensors.rest:
        raise ValueError(
            f"{name} holds vectors of shape {tensors.common_shape()}, but must be (n, *shape) "
            f"with at least two modes; pass a single matrix as {name}[None]"
        )
    return tensors


def _given(call: Call, name: str, subspaces: ModeSubspaces) -> list[Array]:
    bases = [as_array(f"{name}.bases[{m}]", x, call) for m, x in enumerate(subspaces.bases)]
    if not bases or any(basis.ndim != 3 or len(basis) != len(bases[0]) for basis in bases):
        raise ValueError(
            f"{name}.bases has shapes {[tuple(basis.shape) for basis in bases]}, but kernels need "
            "(n, d, rank) for each mode; call mode_subspaces(x, rank, order=x.ndim - 1), or "
            f"pass a single tensor's as [{name}]"
        )
    for mode, basis in enumerate(bases):
        check_bases(call, f"{name}.bases[{mode}]", basis, zero_columns=True)
    return bases


def _weighted(call: Call, name: str, bases: list[Array], uncertainty: Any) -> list[Array]:
    if not hasattr(uncertainty, "__len__") or len(uncertainty) != len(bases):
        raise ValueError(f"{name} must list one (n, rank) array for each of the {len(bases)} modes")
    weighted = []
    for mode, (basis, given) in enumerate(zip(bases, uncertainty, strict=True)):
        label, (count, _, rank) = f"{name}[{mode}]", basis.shape
        sigma = call.load(as_array(label, given, call))
        if tuple(sigma.shape) not in ((count, rank), (rank,), ()):
            raise ValueError(
                f"{label} has shape {tuple(sigma.shape)}; it needs {(count, rank)}, one value "
                f"for each column of each basis, or {(rank,)} for all bases alike"
            )
        check_finite(label, sigma)
        sigma = ops.broadcast_to(sigma, (count, rank))
        if checking():
            least = LARGEST[call.work] ** -0.25
            complaint = f"must be positive (at least {least:.0e})"
            check_items(ops.min(sigma, 1) < least, (count,), label, complaint)
        weighted.append(basis / tl.sqrt(sigma)[:, None, :])
    return weighted
