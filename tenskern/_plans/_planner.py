"""Choosing a plan: every route that the rules offer is finished by opt_einsum, and costed."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TypeAlias

import opt_einsum

from tenskern._arrays import Array
from tenskern._plans._blocks import BlockMeasure
from tenskern._plans._draft import SIMPLEX, Draft, Factor, Work
from tenskern._plans._equation import Lengths, read_equation
from tenskern._plans._plan import ContractionPlan, Layout, Step
from tenskern._plans._rules import TUNED_RULES, fuse_mode_grams, reduce_blocks, shared_products
from tenskern._plans._simplex import cut, simplex_size

Path: TypeAlias = tuple[tuple[int, ...], ...]
Strategy: TypeAlias = str | Path | None

# The strategy of a formula that counts on the memory and the rounding of the tuned steps. Where
# those alone can do the contraction, it chooses only among them.
TUNED = None

# After so many drafts, the search follows only the first rule that applies.
_MOST_DRAFTS = 48


def plan_for(
    subscripts: str,
    arrays: Sequence[Array],
    optimize: Strategy = "auto",
    room: float = math.inf,
    measure: BlockMeasure | None = None,
    *,
    traced: bool = False,
) -> ContractionPlan:
    """The cached plan for these arrays, among which plain numbers may stand."""
    shapes = [getattr(x, "shape", ()) for x in arrays]
    if traced:
        shapes = [tuple(n if type(n) is int else None for n in shape) for shape in shapes]
    return cached_plan(subscripts, tuple(shapes), slots_of(arrays), optimize, room, measure)


def slots_of(operands: Sequence[object]) -> tuple[int, ...]:
    """For each operand, where the same object first stands."""
    names = list(map(id, operands))
    return tuple(map(names.index, names))


@lru_cache(maxsize=2048)
def cached_plan(
    subscripts: str,
    shapes: tuple[Lengths, ...],
    slots: tuple[int, ...],
    optimize: Strategy,
    room: float,
    measure: BlockMeasure | None,
) -> ContractionPlan:
    """The plan for operands that are one array wherever their `slots` agree.

    Several equations, parted by semicolons, share the operands and any steps that they can. A
    `measure` takes the place of the result's last two indices.
    """
    drafts: list[Draft] = []
    for part in subscripts.split(";"):
        draft = Draft(read_equation(part, tuple(map(tuple, shapes))), room, len(slots))
        draft.steps = dict(drafts[-1].steps) if drafts else {}
        _load(draft, slots)
        drafts.append(_cheapest(draft, optimize))
    results, equation = [_result(draft, measure) for draft in drafts], drafts[0].equation
    draft, shape = drafts[-1], equation.extent(equation.output[: -2 if measure else None])
    draft.factors = [each.factors[0] for each in drafts]
    if order := equation.packed[-1]:
        shape = (*shape[:-order], simplex_size(shape[-1], order))
    if len(drafts) > 1 and not any(x.axes for x in results) and fuse_mode_grams(draft):
        results = [draft.factors[0].layout(())]
    steps = draft.live_steps()
    return ContractionPlan(
        subscripts=";".join(str(each.equation) for each in drafts),
        shape=shape,
        flops=2 * sum(step.products for step in steps),
        largest=max([math.prod(shape), *(step.entries for step in steps)]),
        _equation=equation,
        _slots=slots,
        _steps=steps,
        _spent=_spent(steps, results),
        _results=tuple(results),
    )


def _load(draft: Draft, slots: tuple[int, ...]) -> None:
    equation = draft.equation
    draft.factors = operands = list(map(Factor, slots, equation.terms, equation.packed))
    broadcast = [
        tuple(axis for axis, x in enumerate(term) if shape[axis] == 1 != equation.sizes[x])
        for term, shape in zip(equation.terms, equation.shapes, strict=True)
    ]
    terms = [
        "".join(x for axis, x in enumerate(term) if axis not in axes)
        for term, axes in zip(equation.terms, broadcast, strict=True)
    ]
    order = []
    for i, operand in enumerate(operands):
        needed = equation.output + "".join(terms[:i] + terms[i + 1 :])
        order.append(draft.reduce(operand, broadcast[i], needed))
    draft.factors = order  # as a caller's path numbers them


def _cheapest(draft: Draft, optimize: Strategy) -> Draft:
    if isinstance(optimize, tuple):
        return _finished(draft, optimize)
    level = [draft] if optimize == TUNED else []
    while level := [move for each in level for move in _moves(each, TUNED_RULES)]:
        if whole := [each for each in level if len(each.factors) == 1]:
            return _finished(min(whole, key=Draft.cost), "auto")
    routes, pending, seen = [], [draft], 0
    while pending:
        current = pending.pop(0)
        moves = _moves(current, (*TUNED_RULES, shared_products))
        pending += moves if (seen := seen + len(moves)) < _MOST_DRAFTS else moves[:1]
        many = current is not draft and len(current.factors) > 4
        routes.append(_finished(current.copy(), "greedy" if many else optimize or "auto"))
    return min(routes, key=Draft.cost)


def _moves(draft: Draft, rules: Sequence[Callable[[Draft], Iterator[Draft]]]) -> list[Draft]:
    """A draft for each different step that may come next, taken wherever else it fits too."""
    found: dict[object, Draft] = {}
    for rule in rules:
        for move in rule(draft):
            if (key := frozenset(move.steps)) not in found:
                while again := next((x for x in rule(move) if x.steps == move.steps), None):
                    move = again
                found[key] = move
    return list(found.values())


def _finished(draft: Draft, optimize: str | Path) -> Draft:
    """`draft` with what remains multiplied a pair at a time, in opt_einsum's order."""
    if len(draft.factors) == 1 and draft.equation.packed[-1]:
        return draft
    factors = [draft.dense(factor) for factor in list(draft.factors)]
    path: Sequence[tuple[int, ...]] = [tuple(range(len(factors)))]
    if len(factors) > 2:
        equation = f"{','.join(x.indices for x in factors)}->{draft.equation.output}"
        shapes = [draft.equation.extent(x.indices) for x in factors]
        strategy = optimize if isinstance(optimize, str) else list(optimize)
        try:
            path, _ = opt_einsum.contract_path(equation, *shapes, shapes=True, optimize=strategy)
        except (IndexError, KeyError) as error:
            raise ValueError(f"optimize={optimize!r} is no strategy or path: {error}") from None
    for step in path:
        product, *others = (factors.pop(i) for i in sorted(step, reverse=True))
        for other in others:
            product = draft.multiply(product, other)
        factors.append(product)
    if len(factors) > 1:
        raise ValueError(f"optimize={optimize!r} leaves {len(factors)} operands uncontracted")
    return draft


def _result(draft: Draft, measure: BlockMeasure | None) -> Layout:
    """The layout that turns the one remaining factor into the result."""
    (factor,), output, order = draft.factors, draft.equation.output, draft.equation.packed[-1]
    if measure:
        reduce_blocks(draft, measure, factor)
        return draft.factors[0].layout(output[:-2])
    if not order:
        return factor.layout(output)
    lead, symmetric = output[:-order], output[-order:]
    if set(factor.symmetric) != set(symmetric):
        factor = draft.dense(factor)
        work = Work(cut, "the distinct entries")
        factor = draft.add(work, [factor], [(factor, (lead, *symmetric))], output, packed=order)
    return factor.layout(lead + SIMPLEX)


def _spent(steps: Sequence[Step], results: Sequence[Layout]) -> tuple[tuple[int, ...], ...]:
    last = {layout.slot: i for i, step in enumerate(steps) for layout in step.inputs}
    kept = {layout.slot for layout in results}
    return tuple(
        tuple(slot for slot, at in last.items() if at == i and slot not in kept)
        for i in range(len(steps))
    )
