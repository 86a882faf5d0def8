"""From data to subspaces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tenskern._arrays import CONTAINERS, Array, ArrayLike, Rank, Shape, ops
from tenskern._engine import (
    Call,
    Collection,
    Part,
    Policy,
    check_finite,
    check_ranks,
    checking,
    defer,
    entry_point,
    formula,
    map_batch,
    rank_floor,
    route,
    split_filled,
    validate,
)
from tenskern._linalg import singular_cost, unit_scaled
from tenskern._utils import check_choice, check_int
from tenskern.algebra._internal import factors_in_lanes, fits_lanes, hosvd_cost, unfolding
from tenskern.grassmann._leading import leading, of_one_matrix
from tenskern.grassmann._one_pass import one_pass


@dataclass(frozen=True, eq=False)
class ModeSubspaces:
    """The mode subspaces of tensors, which the tensor kernels take in place of the tensors.

    ``len`` and indexing act on the first batch axis, as they would on the tensors.

    Attributes
    ----------
    bases
        One (..., d_m, rank_m) array for each mode.

    See Also
    --------
    mode_subspaces : Finds them.

    Examples
    --------
    >>> found = mode_subspaces(np.random.default_rng(0).normal(size=(10, 4, 5)), 2, order=2)
    >>> len(found), [basis.shape for basis in found[:3].bases]
    (10, [(3, 4, 2), (3, 5, 2)])
    """

    bases: Sequence[Array]

    def __len__(self) -> int:
        if self.bases[0].ndim < 3:
            raise TypeError("these are the subspaces of one tensor; .bases lists its modes")
        return len(self.bases[0])

    def __getitem__(self, index: Any) -> "ModeSubspaces":
        len(self)
        return ModeSubspaces(tuple(basis[index] for basis in self.bases))


CONTAINERS.append(ModeSubspaces)


@entry_point(item_axes={"x": 2})
def subspace(x: ArrayLike, rank: int, *, deficient: str = "raise") -> Array:
    r"""An orthonormal basis of the directions that best fit the columns of a matrix.

    .. math:: \arg\min_{U^\top U = I} \| X - U U^\top X \|_F

    These are the leading left singular vectors, each with its largest entry positive. Tied ones,
    A, are turned by the eigenvectors of :math:`A^\top \operatorname{diag}(\sqrt{1}, \sqrt{2},
    \dots) A`, largest first. The gradient of the projector :math:`U U^\top` is right at repeated
    singular values, unless they straddle `rank`: there it is a finite surrogate.

    Parameters
    ----------
    x : (..., d, n)
        n samples, as columns. They are not centred.
    rank : int
        The dimension of the subspace.
    deficient : str
        What to do where the data's numerical rank is lower: "raise", or "zero" the extra columns.

    Returns
    -------
    (..., d, rank)

    See Also
    --------
    mode_subspaces : One subspace for each mode of a tensor.

    Examples
    --------
    >>> subspace([[3, 6], [4, 8]], 1)
    array([[0.6],
           [0.8]])
    """
    rank = check_int("rank", rank)
    zero = _zeroes(deficient)
    call, (x,) = validate(x=x, spectral=True)
    batch, shape = split_filled("x", x, 2)
    if rank > (shape[0] if zero else min(shape)):
        raise ValueError(
            f"rank {rank} is too large for x of shape {batch + shape}, which holds {shape[1]} "
            f"samples of dimension {shape[0]} as columns; pass a rank of at most {min(shape)}"
        )
    return leading_bases(call, x, rank, zero=zero)


@formula(of_one_matrix)
def leading_bases(call: Call, x: Array, rank: int, zero: bool) -> Array:
    """The bases of matrices behind any batch axes, whose values are yet to be checked."""
    batch, shape = split_filled("x", x, 2)
    check_finite("x", x)

    def compute(chunk: Array) -> list[Array]:
        return leading(call, unit_scaled(chunk, 2)[0], rank, zero)

    cost = math.prod(shape) + singular_cost(shape[0], shape[1], rank)
    basis, missing = map_batch(call, compute, [x], batch, [(shape[0], rank), ()], cost)
    if not zero:
        _check_rank("x", missing, rank, "")
    return basis


def mode_subspaces(
    x: ArrayLike, rank: Rank, *, order: int | None = None, deficient: str = "raise"
) -> ModeSubspaces:
    r"""The mode subspaces of tensors: the leading left singular vectors of every unfolding.

    .. math:: \arg\min_{U_m^\top U_m = I} \| X_{(m)} - U_m U_m^\top X_{(m)} \|_F

    Parameters
    ----------
    x : (..., d_0, ..., d_r-1)
        The tensors.
    rank : int or sequence of int
        One rank for all modes, or one for each.
    order : int, optional
        How many trailing axes make one tensor; by default all of them.
    deficient : str
        What to do where a mode's numerical rank is lower: "raise", or "zero" the extra columns.

    Returns
    -------
    `ModeSubspaces`, with one (..., d_m, rank_m) basis for each mode.

    References
    ----------
    *Subspace Kernel Learning on Tensor Sequences*, Eq. 5 and 8.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(10, 4, 5, 6))
    >>> [basis.shape for basis in mode_subspaces(x, (2, 3, 3), order=3).bases]
    [(10, 4, 2), (10, 5, 3), (10, 6, 3)]
    """
    return ModeSubspaces(_mode_bases(x, rank, order, deficient))


@entry_point(item_axes={"x": "order"})
def _mode_bases(x: ArrayLike, rank: Rank, order: int | None, deficient: str) -> tuple[Array, ...]:
    zero = _zeroes(deficient)
    call, (x,) = validate(x=x, spectral=True)
    batch, shape = split_filled("x", x, order)
    ranks = dict(enumerate(check_ranks(rank, shape)))
    check_finite("x", x)

    def compute(chunk: Array) -> list[Array]:
        return leading_subspaces(call, chunk, ranks, zero)

    narrow = replace(call, work="float64" if call.dtype == "float64" else "float32")
    shapes, cost = _shapes(shape, ranks), hosvd_cost(shape, tuple(ranks.values()))
    return _checked("x", map_batch(narrow, compute, [x], batch, shapes, cost), ranks, zero)


def collection_subspaces(
    call: Call, tensors: Collection, ranks: dict[int, int], deficient: str, progress: bool
) -> tuple[Array, ...]:
    """The bases of the modes that `ranks` names, for a collection, in the call's working dtype."""
    zero, shape = _zeroes(deficient), tensors.common_shape()
    cost = hosvd_cost(shape, tuple(ranks.get(mode, 1) for mode in range(len(shape))))

    def compute(part: Part) -> list[Array]:
        return leading_subspaces(call, tensors.stacked(part), ranks, zero)

    results = tensors.map(
        compute, _shapes(shape, ranks), lambda _: cost, call=call.wide, progress=progress
    )
    return _checked(tensors.name, results, ranks, zero)


def _every_mode_fits(policy: Policy, call: Call, x: Array, ranks: dict[int, int], _: bool) -> bool:
    return list(ranks) == list(range(x.ndim - 1)) and fits_lanes(policy, call, x)


@route(_every_mode_fits)
def compiled_subspaces(call: Call, x: Array, ranks: dict[int, int], zero: bool) -> list[Array]:
    floor = rank_floor(call, x[0].size // min(x.shape[1:]))
    bases, left = factors_in_lanes(x, tuple(ranks.values()), floor)
    results = [y for basis in bases for y in (basis, np.zeros(len(x)))]
    if left.any():
        found = leading_subspaces.definition(call, x[left], ranks, zero)
        for result, own in zip(results, found, strict=True):
            result[left] = own
    return results


@formula(compiled_subspaces, one_pass)
def leading_subspaces(call: Call, x: Array, ranks: dict[int, int], zero: bool) -> list[Array]:
    """`leading` of each unfolding that `ranks` names, in one list. `x` need not be loaded yet."""
    x = unit_scaled(call.load(x), x.ndim - 1)[0]
    return [y for m, rank in ranks.items() for y in leading(call, unfolding(x, m), rank, zero)]


def _zeroes(deficient: str) -> bool:
    return check_choice("deficient", deficient, ("raise", "zero")) == "zero"


def _shapes(shape: Shape, ranks: dict[int, int]) -> list[Shape]:
    return [each for mode, rank in ranks.items() for each in ((shape[mode], rank), ())]


def _checked(name: str, results: list[Array], ranks: dict[int, int], zero: bool) -> Any:
    if not zero:
        for missing, (mode, rank) in zip(results[1::2], ranks.items(), strict=True):
            _check_rank(name, missing, rank, f" in mode {mode}")
    return tuple(results[::2])


def _check_rank(name: str, missing: Array, rank: int, where: str) -> None:
    defer(missing > 0)
    if checking() and bool(missing.any()):
        counts = ops.to_numpy(missing)
        index = np.unravel_index(counts.argmax(), counts.shape)
        item = f"{name}[{', '.join(map(str, index))}]" if index else name
        raise ValueError(
            f"{item} has numerical rank {rank - int(counts.max())}{where}, below the rank {rank} "
            'asked for; lower rank, or pass deficient="zero" to zero the extra columns'
        )
