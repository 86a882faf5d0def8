"""Which formulas have a Numba kernel, and in which of the engine's modules it is."""

from tenskern._arrays import get_config
from tenskern._engine import (
    LARGEST_SIDE,
    MOST_DECLINED,
    Call,
    Policy,
    budget,
    compiled_path,
    may_compile,
    working_numbers,
)
from tenskern._linalg import (
    column_products,
    descending_eigh,
    floored_power,
    inv_definite,
    simplices,
)
from tenskern.algebra._internal import (
    half_gaps,
    moment_gram,
    on_every_mode,
    simplex_gram,
    simplex_moment,
    transform_simplex,
)
from tenskern.descriptors._internal import joined_moment
from tenskern.epn._internal import Pooling, pooled


def lanes_cost(policy: Policy, call: Call, pooling: Pooling, side: int, count: int) -> int | None:
    """The cost of `pooled` if kernels do the work: they hold no unfoldings and no monomials."""
    suits = (
        pooling.method in ("tepn", "whiten") and pooling.rule.order == 3 and side <= LARGEST_SIDE
    )
    double = call.work == "float64" or get_config().precision == "double"
    if not (suits and double and may_compile(policy)):
        return None
    inner = 2 * count**2 if 4 * count <= side**2 else 0
    cost = 3 * side * count + 8 * side**2 + max(inner, 4 * pooling.size(side))
    if call.tracked:  # the backward pass's own arrays are not bounded by the working memory
        return cost
    allowed = budget(call, cost)
    assert pooled.plain_cost is not None
    declined = allowed.threads * MOST_DECLINED * pooled.plain_cost(call, pooling, side, count)
    return cost if allowed.numbers >= 16 * cost and declined <= working_numbers(call) else None


def _joined_cost(
    policy: Policy, call: Call, pooling: Pooling, side: int, time_side: int, frames: int
) -> int | None:
    if (
        call.tracked
        or call.work != "float64"
        or not lanes_cost(policy, call, pooling, side + time_side, frames)
    ):
        return None
    return frames * (5 * (side + time_side) + simplices.simplex_size(time_side, 2))


compiled_path(descending_eigh, "_eigen")
compiled_path(inv_definite, "_eigen")
compiled_path(floored_power, "_entrywise")
compiled_path(half_gaps, "_entrywise")
compiled_path(on_every_mode, "_dense")
compiled_path(simplex_moment, "_moments")
compiled_path(moment_gram, "_moments")
compiled_path(joined_moment, "_moments", _joined_cost)
compiled_path(simplex_gram, "_symmetric")
compiled_path(transform_simplex, "_symmetric")
compiled_path(column_products, "_crosses")
