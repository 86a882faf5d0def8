"""A plan in the making: the steps so far, and the factors that remain to be multiplied."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tenskern._arrays import Array, matmul
from tenskern._plans import _products, _symmetric
from tenskern._plans._equation import Equation, bracketed
from tenskern._plans._plan import Layout, Step, steps_behind
from tenskern._plans._simplex import simplex_size

# What it costs to write one entry of a result, and to read or rearrange one, in multiply-adds.
WRITE, READ = 48, 12
# The name of a packed factor's last axis.
SIMPLEX = "("


class Factor(NamedTuple):
    """One use of the array in `slot`. Its last `packed` indices are stored as a simplex."""

    slot: int
    indices: str
    packed: int = 0
    origin: tuple["Factor", ...] = ()  # the factors that it was made of, for fusing two steps

    @property
    def lead(self) -> str:
        return self.indices[: len(self.indices) - self.packed]

    @property
    def symmetric(self) -> str:
        return self.indices[len(self.lead) :]

    @property
    def axes(self) -> str:
        return self.lead + SIMPLEX * bool(self.packed)

    def layout(self, groups: Sequence[str]) -> Layout:
        """This array with one axis for each group of indices."""
        merged = tuple(tuple(map(self.axes.index, group)) for group in groups)
        axes = sum(merged, ())
        return Layout(
            self.slot,
            None if axes == tuple(range(len(axes))) else axes,
            None if all(len(group) == 1 for group in merged) else merged,
        )


Input: TypeAlias = tuple[Factor, Sequence[str]]  # a factor, and the groups of its `layout`


class Work(NamedTuple):
    """What a step does. It costs its `products`, its `overhead` and the writing of its result."""

    routine: Callable[..., Array]
    text: str
    options: tuple[Hashable, ...] = ()
    products: int = 0  # multiply-adds
    overhead: int = 0
    scratch: int = 0  # the numbers that it may hold beside its result
    results: str = ""  # how to show them, if there are several


def among(indices: str, others: Iterable[str]) -> str:
    return "".join([index for index in indices if index in others])


def without(indices: str, others: Iterable[str]) -> str:
    return "".join([index for index in indices if index not in others])


@dataclass
class Draft:
    """Every index of a factor also stands in another factor, or in the result."""

    equation: Equation
    room: float  # the working memory, in numbers
    first_slot: int
    factors: list[Factor] = field(default_factory=list)
    # Keyed by what they compute, so that nothing is computed twice.
    steps: dict[Hashable, Step] = field(default_factory=dict)

    def copy(self) -> "Draft":
        return Draft(self.equation, self.room, self.first_slot, [*self.factors], {**self.steps})

    def size(self, indices: str) -> int:
        return math.prod(map(self.equation.sizes.__getitem__, indices))

    def entries(self, factor: Factor) -> int:
        side = self.size(factor.indices[-1:])
        return self.size(factor.lead) * (simplex_size(side, factor.packed) if side else 0)

    def others(self, *taken: Factor) -> list[Factor]:
        rest = list(self.factors)
        for factor in taken:
            rest.remove(factor)
        return rest

    def needed(self, *taken: Factor) -> str:
        """The indices that must outlive the product of the `taken` factors."""
        return self.equation.output + "".join(factor.indices for factor in self.others(*taken))

    def live_steps(self) -> tuple[Step, ...]:
        """The steps, less those that were fused into later ones."""
        return steps_behind(tuple(self.steps.values()), {factor.slot for factor in self.factors})

    def cost(self) -> int:
        return sum(step.cost for step in self.live_steps())

    def maker(self, factor: Factor) -> Callable[..., Array] | None:
        """The routine whose result `factor` is."""
        return next((x.routine for x in self.steps.values() if x.slot == factor.slot), None)

    def add(
        self,
        work: Work,
        taken: Sequence[Factor],
        inputs: Sequence[Input],
        indices: str,
        *,
        packed: int = 0,
        fused: Sequence[Factor] = (),
    ) -> Factor:
        """Replace the `taken` factors by the result of a step, which may have been made before.

        A step that also does the work behind `taken` names the factors that it has `fused`.
        """
        layouts = tuple(factor.layout(groups) for factor, groups in inputs)
        key = work.routine, layouts, work.options
        slot = self.steps[key].slot if key in self.steps else self.first_slot + len(self.steps)
        result = Factor(slot, indices, packed, tuple(taken))
        self.factors = [*self.others(*taken), result]
        if key in self.steps:
            return result
        sources = {x: (f.slot, axis) for f, _ in inputs for axis, x in enumerate(f.lead)}
        count, entries = len(result.axes), self.entries(result)
        lengths = tuple(sources.get(x, (slot, i - count)) for i, x in enumerate(result.axes))
        shapes = [[self.size(group.strip(SIMPLEX)) for group in groups] for _, groups in inputs]
        terms = ",".join(bracketed(x.indices, x.packed) for x in fused or taken)
        self.steps[key] = Step(
            slot=slot,
            routine=work.routine,
            inputs=layouts,
            options=work.options,
            lengths=lengths if any(layout.groups is not None for layout in layouts) else None,
            shapes=tuple(map(tuple, shapes)),
            indices=indices,
            entries=entries,
            scratch=work.scratch,
            products=work.products,
            cost=work.products + work.overhead + WRITE * entries,
            text=f"{terms}->{work.results or bracketed(indices, packed)}  as {work.text}",
        )
        return result

    def reduce(self, factor: Factor, broadcast: tuple[int, ...], needed: str) -> Factor:
        """Rid an operand of its `broadcast` axes, and of repeated or unneeded indices."""
        term = "".join(x for axis, x in enumerate(factor.indices) if axis not in broadcast)
        diagonals = []
        while index := next((index for index in term if term.count(index) > 1), None):
            first = term.index(index)
            diagonals.append((first, term.index(index, first + 1)))
            term = term.replace(index, "", 2) + index
        summed = tuple(axis for axis, index in enumerate(term) if index not in needed)
        if not (broadcast or diagonals or summed):
            return factor
        options = broadcast, tuple(diagonals), summed
        work = Work(_products.reduced, "a sum" if summed else "a view", options)
        return self.add(work, [factor], [(factor, ())], among(term, needed), packed=factor.packed)

    def dense(self, factor: Factor) -> Factor:
        """`factor` with all its entries. Symmetric indices come in the order of the result's."""
        if not factor.packed:
            return factor
        symmetric = "".join(sorted(factor.symmetric, key=self.equation.output.find))
        work = Work(_symmetric.unpacked, "copies of the distinct entries", (factor.packed,))
        return self.add(work, [factor], [(factor, (factor.lead, SIMPLEX))], factor.lead + symmetric)

    def split(self, left: Factor, right: Factor, needed: str) -> tuple[str, str, str, str]:
        """The indices of a matrix product: those of its batch, rows, inner sum and columns."""
        shared = among(left.indices, right.indices)
        rows, columns = without(left.indices, shared), without(right.indices, shared)
        return among(shared, needed), rows, without(shared, needed), columns

    def multiply(self, *pair: Factor) -> Factor:
        """The product of two dense factors: half of it, if it is the Gram matrix of one."""

        # The larger factor goes first and sets the order of the indices, so it is seldom copied.
        # Ties are settled without regard to letters, so that a repeated product is recognised.
        def precedence(factor: Factor) -> tuple[object, ...]:
            other = pair[factor is pair[0]].indices
            shared, output = [other.find(x) for x in factor.indices], self.equation.output
            places = [output.find(x) for x in factor.indices]
            return -self.size(factor.indices), factor.slot, shared, places, factor.indices

        left, right = sorted(pair, key=precedence)
        batch, rows, inner, columns = self.split(left, right, self.needed(*pair))
        b, r, k, c = map(self.size, (batch, rows, inner, columns))
        inputs: list[Input] = [(left, (batch, rows, inner)), (right, (batch, inner, columns))]
        indices, text = batch + rows + columns, f"{b} x ({r} x {k}) @ ({k} x {c})"
        routine = matmul if inner else _products.outer_product
        work = Work(routine, text, products=b * r * k * c, overhead=READ * b * k * (r + c))
        mirror = right, (batch, columns, inner)
        if rows and inner and left.layout(inputs[0][1]) == right.layout(mirror[1]):
            inputs[1], text = mirror, f"{b} x half Gram of ({r} x {k})"
            half = b * k * r * (r + 1) // 2
            work = Work(_products.half_gram, text, products=half, overhead=READ * b * k * r)
        elif left.indices and not (inner or columns):
            indices = left.indices
            inputs = [(left, indices), (right, [among(index, right.indices) for index in indices])]
            work = work._replace(routine=operator.mul, text="an entrywise product")
        return self.add(work, (left, right), inputs, indices)
