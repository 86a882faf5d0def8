"""CP factors in one canonical form, from tensors or from TensorLy's `CPTensor`."""

import tensorly as tl
from tensorly.cp_tensor import CPTensor

from tenskern._arrays import Array, ArrayLike, ItemsLike, ops
from tenskern._engine import Call, Collection, Part, as_array, check_finite, noise_floor
from tenskern._linalg import safe_divisor
from tenskern.algebra._internal import check_terms, cp_cost, cp_terms, signed_terms


def is_cp(x: ArrayLike) -> bool:
    """Whether `x` is a list of decompositions."""
    return isinstance(x, list | tuple) and len(x) > 0 and all(isinstance(i, CPTensor) for i in x)


def given_factors(call: Call, name: str, items: ItemsLike) -> list[Array]:
    """One (n, d_m, rank) array for each mode; the first carries the weights."""
    for i, item in enumerate(items):
        if (item.shape, item.rank) != (items[0].shape, items[0].rank):
            raise ValueError(
                f"{name}[{i}] has shape {item.shape} and rank {item.rank}, but {name}[0] has "
                f"{items[0].shape} and {items[0].rank}; decompose them at one shape and rank"
            )
    parts = zip(*([item.weights, *item.factors] for item in items), strict=True)
    weights, first, *rest = (call.load(as_array(name, list(part), call)) for part in parts)
    factors = [first * weights[:, None, :], *rest]
    for mode, factor in enumerate(factors):
        check_finite(f"the factors of {name} in mode {mode}", factor)
    return factors


def decomposed(
    call: Call, tensors: Collection, rank: int, max_iter: int, tol: float, progress: bool
) -> list[Array]:
    """As `given_factors`, from `tenskern.algebra.cp`."""
    shape = tensors.common_shape()
    terms = check_terms(rank, shape)

    def compute(part: Part) -> list[Array]:
        weights, first, *rest = cp_terms(call, tensors.stacked(part), None, terms, max_iter, tol)
        return [first * weights[:, None, :], *rest]

    shapes, cost = [(side, terms) for side in shape], cp_cost(shape, terms)
    return tensors.map(compute, shapes, lambda _: cost, call=call.wide, progress=progress)


def balanced(call: Call, factors: list[Array]) -> list[Array]:
    """The same tensors, with each term's weight spread evenly and its signs fixed.

    In every mode but the last, a factor's largest entry is positive; the last takes the sign
    that is left. Terms at the level of rounding become zero, since the root would amplify them.
    """
    units, roots, order = [], [], len(factors)
    for factor in factors:
        scale = ops.max(tl.abs(ops.detach(factor)), 1)
        factor = factor / safe_divisor(scale)
        length = tl.sqrt(safe_divisor(ops.sum(factor * factor, 1)))
        units.append(factor / length)
        roots.append(scale ** (1 / order) * length ** (1 / order))
    size = tl.prod(tl.stack(roots, axis=0), axis=0)
    size = size * (size > noise_floor(call) ** (1 / order) * ops.max(ops.detach(size), 2))
    return [unit * size for unit in signed_terms(units)]
