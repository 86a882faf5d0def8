"""The steps that do better than one plain product at a time, and the structures that they fit.

A rule looks at slots and at which indices coincide, never at their letters. It yields a new draft
for each place where it applies, and the planner compares what they cost.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, count

from opt_einsum import get_symbol

from tenskern._arrays import matmul
from tenskern._plans import _products, _symmetric
from tenskern._plans._blocks import NORMS, WEIGHTED_NORMS, BlockMeasure, measured_blocks
from tenskern._plans._draft import READ, SIMPLEX, WRITE, Draft, Factor, Input, Work, among, without
from tenskern._plans._simplex import simplex_size

# Packed tensors that are only a means to the result must fit the memory so many at a time.
_FEWEST_PACKED = 64


def moments(draft: Draft) -> Iterator[Draft]:
    """One array several times, alike but for one index, and perhaps weights: a packed moment."""
    equation = draft.equation
    copies: dict[tuple[int, int, str], dict[str, Factor]] = {}
    for factor in draft.factors:
        for axis, index in enumerate("" if factor.packed else factor.indices):
            key = factor.slot, axis, without(factor.indices, index)
            copies.setdefault(key, {})[index] = factor
    for (*_, shared), group in copies.items():
        free, vectors = "".join(group), list(group.values())
        side, order = draft.size(free[0]), len(free)
        asked = equation.packed[-1] == order and set(free) == set(equation.output[-order:])
        held = side**order * (_FEWEST_PACKED if without(free, equation.output) else 1)
        # The tables of a simplex would fix a symbolic side for good.
        if not side or (
            not asked and (order < 2 or held > draft.room or among(free, equation.symbolic))
        ):
            continue
        others = [x for x in draft.others(*vectors) if not (x.packed or among(x.indices, free))]
        weights = [x for x in others if not without(x.indices, shared)][:1]
        for taken in [weights, *([x] for x in others if without(x.indices, shared))]:
            batch = among(shared, draft.needed(*vectors, *taken))
            summed = without(shared, batch)
            if (
                (summed or asked)
                and draft.size(summed)
                and all(_spans(x, batch, summed) for x in taken)
            ):
                yield from _moment(draft.copy(), vectors, taken, (batch, free, summed))


def _moment(
    draft: Draft, vectors: list[Factor], weights: list[Factor], groups: tuple[str, str, str]
) -> Iterator[Draft]:
    """Weights that have indices of their own give a moment for each value of those."""
    (batch, free, summed), order = groups, len(vectors)
    own = "".join(without(x.indices, batch + summed) for x in weights)
    inputs: list[Input] = [(vectors[0], (batch, free[0], summed))]
    inputs += [(x, (among(batch, x.indices), own, among(summed, x.indices))) for x in weights]
    b, side, terms = map(draft.size, (batch, free[0], summed))
    high, low, size = (simplex_size(side, k) for k in (order - order // 2, order // 2, order))
    work = Work(
        _symmetric.packed_moment,
        f"{b * draft.size(own)} x packed moment of {terms} vectors of {side}",
        options=(order,),
        products=b * terms * (high * low if weights or order % 2 else low * (low + 1) // 2),
        overhead=b * (READ * terms * (high + low) + WRITE * high * low),
        scratch=b * _symmetric.moment_cost(side, order, terms),
    )
    if own:
        if not among(summed, weights[0].indices):
            return
        work = work._replace(
            routine=_symmetric.packed_moments,
            products=b * terms * size * draft.size(own),
            overhead=b * terms * size * (WRITE + READ),
            scratch=b * 3 * size * (min(terms, _symmetric.VECTOR_BLOCK) + draft.size(own)),
        )
    draft.add(work, vectors + weights, inputs, batch + own + free, packed=order)
    yield draft


def _spans(factor: Factor, *groups: str) -> bool:
    """Whether `factor` has all of each group of indices or none, so that it broadcasts."""
    return all(among(group, factor.indices) in (group, "") for group in groups)


def _matrices_on(draft: Draft, taken: Sequence[Factor], modes: str, batch: str) -> list[Input]:
    """For each of `modes` the (batch, new, old) matrix that alone sums over it, or else nothing."""
    inputs: list[Input] = []
    known = batch + "".join(factor.indices for factor in taken)
    for mode in modes:
        users = [factor for factor in draft.others(*taken) if mode in factor.indices]
        if len(users) != 1 or mode in draft.equation.output or users[0].packed:
            return []
        new = without(users[0].indices, batch + mode)
        if len(new) != 1 or new in known or not _spans(users[0], batch):
            return []
        inputs.append((users[0], (among(batch, users[0].indices), new, mode)))
        known += new
    return inputs if batch == among(batch, draft.needed(*taken, *(x for x, _ in inputs))) else []


def _is_one_matrix(matrices: Sequence[Input]) -> bool:
    return len({factor.layout(groups) for factor, groups in matrices}) == 1


def mode_products(draft: Draft) -> Iterator[Draft]:
    """A matrix along every mode of a tensor. One matrix keeps a packed tensor packed."""
    for x in dict.fromkeys(draft.factors):
        modes = x.symmetric or without(x.indices, draft.equation.output)
        batch = without(x.indices, modes)
        matrices = _matrices_on(draft, [x], modes, batch)
        if not (_is_one_matrix(matrices) if x.packed else len(matrices) > 2):
            continue
        taken, sides = [x, *(m for m, _ in matrices)], "".join(groups[1] for _, groups in matrices)
        b, order, largest = draft.size(batch), len(modes), max(map(draft.size, sides + modes))
        sizes = [b * draft.size(sides[: m + 1] + modes[m + 1 :]) for m in range(order)]
        products = sum(size * draft.size(mode) for size, mode in zip(sizes, modes, strict=True))
        inputs: list[Input] = [(x, (batch, *modes)), *matrices]
        work = Work(
            _products.mode_products,
            f"{b} x products along {order} modes",
            products=products,
            overhead=WRITE * sum(sizes[:-1]),
            scratch=2 * max(sizes) + b * order * largest**2,
        )
        if x.packed:
            inputs = [(x, (batch, SIMPLEX)), matrices[0]]
            work = work._replace(
                routine=_symmetric.packed_mode_products,
                text=f"{b} x packed products along {order} modes",
                options=(order,),
                products=products // 2,
                overhead=work.overhead // 2,
            )
        (new := draft.copy()).add(work, taken, inputs, batch + sides, packed=x.packed)
        yield new


def packed_products(draft: Draft) -> Iterator[Draft]:
    """Two packed tensors, summed over all their symmetric indices or over all but one."""
    for x, y in combinations([factor for factor in draft.factors if factor.packed], 2):
        needed, summed = draft.needed(x, y), among(x.symmetric, y.symmetric)
        if x.packed != y.packed or among(summed, needed):
            continue
        if len(summed) == x.packed:
            yield _inner_products(draft.copy(), x, y)
        alike = (x.slot, x.lead) == (y.slot, y.lead) and not without(x.lead, needed)
        if alike and len(summed) == x.packed - 1:
            yield from _unfolding_grams(draft, x, y, without(x.symmetric + y.symmetric, summed))


def _inner_products(draft: Draft, *pair: Factor) -> Draft:
    """Weighed by the roots of their multiplicities, distinct entries do as well as all."""
    sizes, order = draft.equation.sizes, pair[0].packed
    index = next(x for x in map(get_symbol, count()) if x not in sizes)
    sizes = sizes | {index: simplex_size(sizes[pair[0].indices[-1]], order)}
    draft.equation = draft.equation._replace(sizes=sizes)
    text = "distinct entries times the roots of their multiplicities"
    work = Work(_symmetric.weighed, text, options=(order,))
    draft.multiply(*[draft.add(work, [x], [(x, (x.lead, SIMPLEX))], x.lead + index) for x in pair])
    return draft


def _unfolding_grams(draft: Draft, x: Factor, y: Factor, free: str) -> Iterator[Draft]:
    """The Gram matrix of a packed tensor's unfolding, whose rows a matrix may first turn."""
    b, side, order = draft.size(x.lead), draft.size(free[0]), x.packed
    taken, inputs, indices = [x, y], list[Input]([(x, (x.lead, SIMPLEX))]), x.lead + free
    turns = _matrices_on(draft, taken, free, x.lead)
    if _is_one_matrix(turns) and draft.size(turns[0][1][1]) == side:
        taken, inputs = taken + [turn for turn, _ in turns], [*inputs, turns[0]]
        indices = x.lead + "".join(groups[1] for _, groups in turns)
    columns = b * side * simplex_size(side, order - 1)
    work = Work(
        _symmetric.packed_gram,
        f"{b} x half Gram of a packed unfolding of side {side}",
        options=(order,),
        products=columns * (side * (len(taken) - 1) + 1) // 2,
        overhead=WRITE * columns,
        scratch=3 * columns,
    )
    (new := draft.copy()).add(work, taken, inputs, indices)
    yield new

    if draft.maker(x) is not _symmetric.packed_moment or len(x.origin) != order or order < 2:
        return
    vectors = x.origin[0]
    summed = without(vectors.indices, x.indices)
    if 4 * (terms := draft.size(summed)) <= side ** (order - 1):
        work = Work(
            _symmetric.gram_of_moment,
            f"{b} x Gram of a moment, through that of its {terms} vectors of {side}",
            options=(order,),
            products=b * side * terms * (3 * terms + side) // 2,
            scratch=b * 2 * terms * (terms + side),
        )
        inputs = [(vectors, (x.lead, among(vectors.indices, x.symmetric), summed))]
        (new := draft.copy()).add(work, [x, y], inputs, x.lead + free, fused=x.origin + y.origin)
        yield new


def block_norms(draft: Draft) -> Iterator[Draft]:
    """A matrix product times itself, and perhaps weights, summed over blocks of its entries."""
    for x, y in combinations(draft.factors, 2):
        if x[:2] == y[:2] and draft.maker(x) in (matmul, _products.half_gram):
            new = draft.copy()
            if reduce_blocks(new, NORMS, x, y):
                yield new


def reduce_blocks(draft: Draft, measure: BlockMeasure, *uses: Factor) -> bool:
    """Fuse a product with a `measure` of each of its blocks, if they fit."""
    (left, right), output = uses[0].origin, draft.equation.output
    batch, rows, inner, columns = draft.split(left, right, uses[0].indices)
    # A side's weights have all its indices, and the two sides have weights or neither has.
    weights = [
        next((x for x in draft.others(*uses) if set(x.axes) == set(batch + side)), None)
        for side in (rows, columns)
    ]
    taken = [*uses, *(x for x in weights if x and all(weights) and rows and columns)]
    needed = draft.needed(*taken) if len(uses) > 1 else output[:-2]
    if without(batch, needed):
        return False
    groups = [(batch, among(side, needed), without(side, needed)) for side in (rows, columns)]
    inputs: list[Input] = [(left, (*groups[0], inner)), (right, (*groups[1], inner))]
    mirrored = left.layout(inputs[0][1]) == right.layout(inputs[1][1])
    inputs += zip(taken[len(uses) :], groups, strict=False)
    (b, n, p), (_, m, q), depth = *(map(draft.size, side) for side in groups), draft.size(inner)
    pairs = b * (n * (n + 1) // 2 if mirrored else n * m)
    measure = WEIGHTED_NORMS if len(taken) > len(uses) else measure
    blocks = f"{'half of ' * mirrored}{n} x {m} blocks ({p} x {depth}) @ ({depth} x {q})"
    work = Work(
        measured_blocks,
        f"{b} x {measure.name} of {blocks}",
        options=(measure,),
        products=pairs * p * q * (depth + 1),
        overhead=pairs * p * q * WRITE,
        scratch=b * n * m * p * q,
    )
    fused = [*(x for use in uses for x in use.origin), *taken[len(uses) :]]
    draft.add(work, taken, inputs, batch + groups[0][1] + groups[1][1], fused=fused)
    return True


def fuse_mode_grams(draft: Draft) -> bool:
    """Make one step of results that are the Gram matrices of all a chunk's unfoldings, in turn."""
    grams = list(draft.factors)
    for mode, gram in enumerate(grams, 1):
        if draft.maker(gram) is not _products.half_gram or len(gram.indices) != 3:
            return False
        tensor = gram.origin[0]
        whole = tensor.slot == grams[0].origin[0].slot and len(tensor.indices) == len(grams) + 1
        if not whole or gram.indices[:2] != tensor.indices[0] + tensor.indices[mode]:
            return False
    text = f"{draft.size(tensor.indices[0])} x half Grams of all its unfoldings"
    products, results = sum(x.products for x in draft.live_steps()), [x.indices for x in grams]
    work = Work(_products.mode_grams, text, products=products, results=";".join(results))
    draft.add(work, grams, [(tensor, tensor.indices)], "", fused=[tensor])
    return True


def shared_products(draft: Draft) -> Iterator[Draft]:
    """Plain products that cost less than they seem: Gram matrices, and those needed twice.

    Factors with the same indices are joined too, so that several weights become one.
    """
    slots = [x.slot for factor in draft.factors for x in (factor, *factor.origin)]
    for x, y in combinations([factor for factor in draft.factors if not factor.packed], 2):
        twice = min(slots.count(x.slot), slots.count(y.slot)) > 1
        own, other = set(x.indices), set(y.indices)
        sums = without(among(x.indices, other), draft.needed(x, y))
        if own == other or (twice and (sums or own < other or other < own)):
            (new := draft.copy()).multiply(x, y)
            yield new


TUNED_RULES = moments, packed_products, mode_products, block_norms
