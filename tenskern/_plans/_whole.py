"""Contractions of whole operands, cut into chunks or tiles that fit the working memory."""

import math
from collections.abc import Sequence
from functools import lru_cache

import tensorly as tl

from tenskern._arrays import Array, ops
from tenskern._engine import (
    Call,
    at_once,
    budget,
    ensure_fits,
    even_slices,
    map_parts,
    policy,
    working_numbers,
)
from tenskern._plans._plan import ContractionPlan, held_numbers
from tenskern._plans._planner import Strategy, plan_for
from tenskern._plans._run import execute
from tenskern._plans._tiles import ContractionTiles, has_one_item_axis, item_axes

_CORE_NUMBERS = 2**19
# The search for a symmetry may try every pairing of the terms.
_MOST_MATCHED = 8


def route_room(call: Call) -> int:
    """The numbers that a route may keep, as `ContractionTiles` counts them."""
    return working_numbers(call) // 2


def map_contraction(
    call: Call, subscripts: str, arrays: Sequence[Array], optimize: Strategy = "auto"
) -> Array:
    """`contract` on validated arrays."""
    traced = policy(*arrays).traced
    plan = plan_for(subscripts, arrays, optimize, route_room(call), traced=traced)
    if at_once(held_numbers(plan)) or not all(plan.shape):
        return _in_one_piece(call, plan, arrays)
    ensure_fits(call, [plan.shape])
    terms, output = plan._equation.terms, plan._equation.output
    index = next((x for x, length in zip(output, plan.shape, strict=True) if length > 1), "")
    if len(set(plan._slots)) < len(arrays):
        if _is_matrix_of_pairs(plan):
            tiles = ContractionTiles(call, plan.subscripts, *arrays, optimize=optimize)
            return tiles.matrix(symmetric=_is_symmetric(plan))
        # Cutting along any other index would part the uses of a repeated operand.
        batch = next((x for x in output if _is_batch(plan, x)), None)
        if batch is None and held_numbers(plan) <= working_numbers(call) + 2 * math.prod(
            plan.shape
        ):
            index = ""
        elif batch not in (None, index):
            moved = batch + output.replace(batch, "")
            result = map_contraction(call, f"{','.join(terms)}->{moved}", arrays, optimize)
            return tl.transpose(result, [moved.index(x) for x in output])
    if index:
        return _in_chunks(call, plan, arrays, index, optimize)
    ensure_fits(call, [plan.shape], plan.largest)
    return _in_one_piece(call, plan, arrays)


def _in_one_piece(call: Call, plan: ContractionPlan, arrays: Sequence[Array]) -> Array:
    loaded = {slot: ops.astype(arrays[slot], call.work) for slot in set(plan._slots)}
    return call.finish(execute(plan, [loaded[slot] for slot in plan._slots]))


def _in_chunks(
    call: Call, plan: ContractionPlan, arrays: Sequence[Array], index: str, optimize: Strategy
) -> Array:
    """The result, cut along `index`, which is its first that is longer than 1."""
    lead, count = plan._equation.output.index(index), plan._equation.sizes[index]
    cuts = list(zip(plan._slots, _axes_of(plan, index), strict=True))
    held = [(2 * math.prod(arrays[slot].shape), bool(axes)) for slot, axes in set(cuts)]
    held += [(max(2 * x.entries, x.entries + x.scratch), index in x.indices) for x in plan._steps]
    cost = -(-sum(size for size, is_cut in held if is_cut) // count)
    allowed = budget(call, cost)
    # Every chunk meets the uncut arrays again, so it must be large enough to repay that.
    least = 2 * sum(size for size, is_cut in held if not is_cut)
    # NumPy's plain steps each make a pass over memory, unless a chunk stays in a core's own cache.
    passes = not (ops.own_threads() or call.gpu or any(x.scratch for x in plan._steps))
    most = min(allowed.numbers, _CORE_NUMBERS) if passes and ops.mutable else allowed.numbers
    parts = even_slices(count, max(most, least) // max(cost, 1), allowed.threads)
    if len(parts) < 2:
        ensure_fits(call, [plan.shape], plan.largest)
        return _in_one_piece(call, plan, arrays)
    too_large = cost > max(working_numbers(call), least)

    def compute(part: slice) -> Array:
        cut = {}
        for slot, axes in set(cuts):
            where = [part if i in axes else slice(None) for i in range(arrays[slot].ndim)]
            cut[slot, axes] = arrays[slot][tuple(where)] if axes else arrays[slot]
        pieces = [cut[key] for key in cuts]
        if too_large:  # one slice is too large: cut its next index
            return map_contraction(call, plan.subscripts, pieces, optimize)
        chosen = plan_for(plan.subscripts, pieces, optimize, route_room(call))
        return _in_one_piece(call.wide, chosen, pieces)

    (result,) = map_parts(call, compute, parts, [plan.shape[lead + 1 :]], allowed.threads)
    return result.reshape(plan.shape)


def _axes_of(plan: ContractionPlan, index: str) -> list[tuple[int, ...]]:
    """The axes of each operand that have `index`, and do not broadcast."""
    equation = plan._equation
    return [
        tuple(i for i, x in enumerate(term) if x == index and shape[i] == equation.sizes[x])
        for term, shape in zip(equation.terms, equation.shapes, strict=True)
    ]


def _is_batch(plan: ContractionPlan, index: str) -> bool:
    """Whether `index` can be cut, and stands at the same axes in all the uses of each array."""
    cuts = set(zip(plan._slots, _axes_of(plan, index), strict=True))
    return plan._equation.sizes[index] > 1 and len(cuts) == len(set(plan._slots))


@lru_cache(maxsize=256)
def _is_matrix_of_pairs(plan: ContractionPlan) -> bool:
    """Whether the result is one matrix, whose two indices each number the items of operands."""
    if len(plan.shape) < 2 or math.prod(plan.shape[:-2]) > 1 or min(plan.shape[-2:]) < 2:
        return False
    return has_one_item_axis(plan, item_axes(plan, plan._equation.output[-2:]))


@lru_cache(maxsize=256)
def _is_symmetric(plan: ContractionPlan) -> bool:
    """Whether swapping the result's last two indices only renames the summed ones."""
    *batch, a, b = list(plan._equation.output)
    uses = list(zip(plan._slots, plan._equation.terms, strict=True))

    def matches(left: int, free: list[tuple[int, str]], names: dict[str, str]) -> bool:
        if left == len(uses):
            return len(set(names.values())) == len(names)
        slot, term = uses[left]
        for i, (other_slot, other) in enumerate(free):
            more = dict(names)
            fits = other_slot == slot and all(
                map(str.__eq__, map(more.setdefault, term, other), other)
            )
            if fits and matches(left + 1, free[:i] + free[i + 1 :], more):
                return True
        return False

    return len(uses) <= _MOST_MATCHED and matches(0, uses, {x: x for x in batch} | {a: b, b: a})
