"""The input of the tensor kernels: tensors or `ModeSubspaces` in, a pair of bases a mode out."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from tenskern._arrays import Array, ItemsLike, Shape, ops
from tenskern._engine import (
    LARGEST,
    Call,
    Collection,
    Options,
    Parameter,
    Tiles,
    as_array,
    as_one_array,
    broadcast_batches,
    check_finite,
    check_items,
    check_mode,
    check_ranks,
    kernel_arguments,
    objects_as_list,
    split_filled,
    validate_types,
)
from tenskern.grassmann import ModeSubspaces
from tenskern.grassmann._internal import BasisPair, check_bases, collection_subspaces
from tenskern.kernels._family import GrassmannKernel
from tenskern.kernels._median import median_distance


@dataclass(frozen=True)
class ModeOptions:
    """The options of a tensor kernel that say what to take from each tensor."""

    rank: int | Sequence[int] | None
    gamma: Parameter | Sequence[Parameter] | None
    modes: int | Sequence[int] | None = None
    order: int | None = None
    uncertainty: Sequence[Array] | None = None
    uncertainty_y: Sequence[Array] | None = None
    deficient: str = "raise"
    progress: bool = False

    @classmethod
    def named_by(cls, options: Options) -> "ModeOptions":
        return cls(**{field.name: options[field.name] for field in fields(cls)})


@dataclass(frozen=True)
class SubspaceModes:
    """The `modes` that a tensor kernel compares, of `order` in all, with the bases of each."""

    call: Call
    modes: list[int]
    order: int
    pairs: list[BasisPair]

    @property
    def batch(self) -> Shape:
        return tuple(self.pairs[0].left.shape[:-3])

    def median(self, family: GrassmannKernel, which: Sequence[int]) -> Parameter:
        bases = [self.pairs[i].checked().given[-1] for i in which]
        return median_distance(self.call, family, bases, weighted=True)

    def source(self, i: int, kernel: GrassmannKernel) -> tuple[Tiles, GrassmannKernel, int]:
        """Tiles for mode `i`, and the kernel and the rank with which `GrassmannKernel.of` goes."""
        return kernel.source(self.pairs[i], weighted=True), kernel, self.pairs[i].ranks[0]

    def matrix(self, tiles: Tiles, family: GrassmannKernel, progress: bool) -> Array:
        return self.pairs[0].matrix(tiles, progress)


def subspace_modes(X: ItemsLike, Y: ItemsLike, options: ModeOptions) -> SubspaceModes:
    """The validated input of a tensor kernel with ranks, in the working dtype of its call."""
    data = {name: gathered(name, x) for name, x in kernel_arguments(X, Y).items()}
    sigmas = {
        name: getattr(options, name) for name in ("uncertainty", "uncertainty_y")[: len(data)]
    }
    if Y is None and options.uncertainty_y is not None:
        raise ValueError("uncertainty_y was given without Y; X's own goes in uncertainty")
    if len({sigma is None for sigma in sigmas.values()}) > 1:
        raise ValueError("with Y, give both uncertainty (for X) and uncertainty_y, or neither")
    named = [(name, x.bases if isinstance(x, ModeSubspaces) else x) for name, x in data.items()]
    call = validate_types([*named, *sigmas.items()], spectral=True)

    sides = [_Side(call, name, x, options.order) for name, x in data.items()]
    shape = sides[0].shape
    if shape != sides[-1].shape:
        raise ValueError(f"X holds tensors of shape {shape} but Y of shape {sides[-1].shape}")
    modes = chosen_modes(options.modes, len(shape))
    ranks = _ranks(options.rank, modes, shape, [side.bases for side in sides if side.bases])
    batch = broadcast_batches(**{side.name: side.lead[:-1] for side in sides})

    # Only finding the subspaces needs float64; comparing them loses nothing in float32.
    result = replace(call, work="float64" if call.dtype == "float64" else "float32")
    bases, weights = [], []
    for side, (name, sigma) in zip(sides, sigmas.items(), strict=True):
        found = map(result.load, side.subspaces(ranks, options.deficient, options.progress))
        bases.append([ops.broadcast_to(x, (*batch, *x.shape[-3:])) if batch else x for x in found])
        if sigma is not None:
            if not hasattr(sigma, "__len__") or isinstance(sigma, str):
                raise ValueError(
                    f"{name} must list one (n, rank) array for each of the {len(modes)} modes"
                )
            given = zip(modes, per_mode(name, sigma, modes, len(shape)), bases[-1], strict=True)
            weights.append([_weights(result, f"{name}[{m}]", x, basis) for m, x, basis in given])
    pairs = [
        BasisPair(result, x, y, shares=len(modes), weights=tuple(w[i] for w in weights))
        for i, (x, y) in enumerate(zip_longest(bases[0], [] if Y is None else bases[1]))
    ]
    return SubspaceModes(result, modes, len(shape), pairs)


def per_mode(name: str, value: Any, modes: Sequence[int], order: int) -> list[Any]:
    """An entry for each of `modes`, from one for all, one for each, or one for every mode."""
    if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
        return [value] * len(modes)
    if len(value) not in (len(modes), order):
        raise ValueError(
            f"{name} must list one entry for each of the {len(modes)} modes, but has {len(value)}"
        )
    return [value[i] for i in (range(len(modes)) if len(value) == len(modes) else modes)]


def gathered(name: str, x: ItemsLike) -> Any:
    """`objects_as_list`, which also stacks the single `ModeSubspaces` that splitters hand on."""
    x = objects_as_list(x)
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


class _Side:
    """X or Y: tensors of `shape`, or their `bases`, behind the axes `lead`, which end in n."""

    def __init__(self, call: Call, name: str, x: ItemsLike, order: int | None) -> None:
        self.call, self.name = call, name
        self.bases: list[Array] = []
        if isinstance(x, ModeSubspaces):
            self.bases = _given(call, name, x)
            self.lead = tuple(self.bases[0].shape[:-2])
            self.shape = tuple(basis.shape[-2] for basis in self.bases)
            return
        if order is not None:
            x = as_one_array(name, x, call)
            self.lead, shape = split_filled(name, x, order)
            if not self.lead:
                raise ValueError(f"{name} is one tensor of order {order}; pass it as {name}[None]")
            x = x.reshape(-1, *shape)
        self.tensors = Collection(name, x, call)
        self.shape = self.tensors.common_shape()
        self.lead = (len(self.tensors),) if order is None else self.lead
        if len(self.shape) < 2:
            raise ValueError(
                f"{name} holds vectors of shape {self.shape}, but must be (n, *shape) "
                f"with at least two modes; pass a single matrix as {name}[None]"
            )

    def subspaces(self, ranks: dict[int, int], deficient: str, progress: bool) -> list[Array]:
        if self.bases:
            return [self.bases[mode] for mode in ranks]
        found = collection_subspaces(self.call, self.tensors, ranks, deficient, progress)
        return [x.reshape(*self.lead, *x.shape[1:]) for x in found]


def _given(call: Call, name: str, subspaces: ModeSubspaces) -> list[Array]:
    bases = [as_array(f"{name}.bases[{m}]", x, call) for m, x in enumerate(subspaces.bases)]
    if not bases or any(x.ndim < 3 or x.shape[:-2] != bases[0].shape[:-2] for x in bases):
        raise ValueError(
            f"{name}.bases has shapes {[tuple(basis.shape) for basis in bases]}, but kernels need "
            "(n, d, rank) for each mode; call mode_subspaces(x, rank, order=x.ndim - 1), or "
            f"pass a single tensor's as [{name}]"
        )
    for mode, basis in enumerate(bases):
        check_bases(call, f"{name}.bases[{mode}]", basis, zero_columns=True)
    return bases


def chosen_modes(modes: Any, order: int) -> list[int]:
    """The modes to compare, counted from 0."""
    if modes is None:
        return list(range(order))
    chosen = [check_mode(mode, order) for mode in (modes if hasattr(modes, "__len__") else [modes])]
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"modes must name one mode or more, each once; got {modes!r}")
    return chosen


def _ranks(rank: Any, modes: list[int], shape: Shape, given: list[list[Array]]) -> dict[int, int]:
    """The rank of each chosen mode, which subspaces that were `given` must have too."""
    own = [tuple(bases[mode].shape[-1] for mode in modes) for bases in given]
    if rank is None and not own:
        raise TypeError("rank is needed, one for all modes or one for each, or else gamma")
    if rank is None:
        ranks = own[0]
    else:
        every = hasattr(rank, "__len__") and np.ndim(rank) and len(rank) == len(shape) > len(modes)
        chosen = [rank[m] for m in modes] if every else rank
        ranks = check_ranks(chosen, tuple(shape[m] for m in modes))
    if any(each != ranks for each in own):
        raise ValueError(
            f"the subspaces have ranks {' and '.join(map(str, own))}, but the kernel's are "
            f"{ranks}; compute them at one rank, and leave rank= out"
        )
    return dict(zip(modes, ranks, strict=True))


def _weights(call: Call, name: str, uncertainty: Any, bases: Array) -> Array:
    """The inverse of the checked uncertainty of each column."""
    sigma = call.load(as_array(name, uncertainty, call))
    shape = (*bases.shape[:-2], bases.shape[-1])
    if tuple(sigma.shape) != shape[len(shape) - sigma.ndim :]:
        raise ValueError(
            f"{name} has shape {tuple(sigma.shape)}; it needs {shape}, one value "
            f"for each column of each basis, or {shape[-1:]} for all bases alike"
        )
    check_finite(name, sigma)
    sigma, least = ops.broadcast_to(sigma, shape), LARGEST[call.work] ** -0.25
    complaint = f"must be positive (at least {least:.0e})"
    check_items(ops.min(sigma, -1) < least, shape[:-1], name, complaint)
    return 1 / sigma
