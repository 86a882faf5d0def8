"""Choosing a plan: every route that the rules offer is finished by opt_einsum, and costed."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import opt_einsum

from tenskern._arrays import Array
from tenskern._plans import _products
from tenskern._plans._blocks import BlockMeasure
from tenskern._plans._draft import SIMPLEX, Draft, Factor, among
from tenskern._plans._equation import Lengths, read_equation
from tenskern._plans._plan import ContractionPlan, Layout, Step
from tenskern._plans._rules import RULES, reduce_blocks
from tenskern._plans._simplex import cut, simplex_size

Path: TypeAlias = tuple[tuple[int, ...], ...]
Strategy: TypeAlias = str | Path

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
    names, shapes = list(map(id, arrays)), [getattr(x, "shape", ()) for x in arrays]
    if traced:
        shapes = [tuple(n if type(n) is int else None for n in shape) for shape in shapes]
    slots = tuple(map(names.index, names))
    return cached_plan(subscripts, tuple(shapes), slots, optimize, room, measure)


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
    if len(drafts) > 1 and _fuse_mode_grams(drafts, results):
        results = [Layout(draft.factors[0].slot, None, None)]
    steps = draft.live_steps()
    return ContractionPlan(
        ";".join(str(each.equation) for each in drafts),
        shape,
        2 * sum(step.products for step in steps),
        max([math.prod(shape), *(step.entries for step in steps)]),
        *(equation, slots, steps, _spent(steps, results), tuple(results)),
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
    if not isinstance(optimize, str):
        return _finished(draft, optimize)
    # A formula that speaks of packed tensors counts on the memory and the rounding of their steps.
    for rule in RULES if any(draft.equation.packed) else ():
        if whole := next((x for x in rule(draft) if len(x.factors) == 1), None):
            return whole
    routes, pending, seen = [], [draft], 0
    while pending:
        current = pending.pop(0)
        moves = _distinct_moves(current)
        pending += moves if (seen := seen + len(moves)) < _MOST_DRAFTS else moves[:1]
        many = current is not draft and len(current.factors) > 4
        routes.append(_finished(current.copy(), "greedy" if many else optimize))
    return min(routes, key=Draft.cost)


def _distinct_moves(draft: Draft) -> list[Draft]:
    """A draft for each different step that may come next, taken wherever else it fits too."""
    found: dict[object, Draft] = {}
    for rule in RULES if len(draft.factors) > 1 else ():
        for move in rule(draft):
            if (key := frozenset(move.steps)) not in found:
                while again := next((x for x in rule(move) if x.steps == move.steps), None):
                    move = again
                found[key] = move
    return list(found.values())


def _finished(draft: Draft, optimize: Strategy) -> Draft:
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
        inputs = [(factor, (lead, *symmetric))]
        factor = draft.add(cut, [factor], inputs, output, "a cut", packed=order)
    return factor.layout(lead + SIMPLEX)


def _fuse_mode_grams(drafts: list[Draft], results: list[Layout]) -> bool:
    """Make one step of results that are the Gram matrices of all a tensor's unfoldings, in turn."""
    draft = drafts[-1]
    grams = list(draft.factors)
    if any(draft.maker(x) is not _products.half_gram for x in grams) or any(
        x.axes for x in results
    ):
        return False
    tensors = [x.origin[0] for x in grams]
    for mode, (gram, tensor) in enumerate(zip(grams, tensors, strict=True), 1):
        kept = among(tensor.indices, gram.indices)
        if tensor.slot != tensors[0].slot or len(tensor.indices) != len(grams) + 1:
            return False
        if kept != tensor.indices[0] + tensor.indices[mode] or len(gram.indices) != 3:
            return False
    apart, tensor = draft.live_steps(), tensors[-1]
    fused = draft.add(
        *(_products.mode_grams, grams, [(tensor, tensor.indices)], ""), "",
        products=sum(step.products for step in apart),
    )  # fmt: skip
    key, step = draft.steps.popitem()
    equations = ";".join(step.text.partition(" ")[0] for step in apart)
    text = f"{equations}  as {draft.size(tensor.indices[0])} x half Grams of all unfoldings"
    draft.steps[key] = step._replace(text=text, entries=sum(x.entries for x in apart))
    return bool(fused)


def _spent(steps: Sequence[Step], results: Sequence[Layout]) -> tuple[tuple[int, ...], ...]:
    last = {layout.slot: i for i, step in enumerate(steps) for layout in step.inputs}
    kept = {layout.slot for layout in results}
    return tuple(
        tuple(slot for slot, at in last.items() if at == i and slot not in kept)
        for i in range(len(steps))
    )
